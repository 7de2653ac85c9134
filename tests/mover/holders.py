"""What the mover's tests share."""

import json
import os
from pathlib import Path

from harness import KIB
from sleep.sleepers import FAST, KEEP
from tracking.helpers import expect

CACHE = {"VACATE_HOST_CACHE": "auto"}
# Seconds. On a GPU each wake queues behind those of the other tests, whose folders differ.
MANY_WAKES = 170
# What 2 MiB come to off the GPU, if they hold weights or one repeated word.
PACKED_PAGE = 1552 * KIB


def settings(lab, name):
    on_disk = {"VACATE_SLEEP_DIR": lab.folder, "VACATE_HOST_LIMIT": 0}
    return {"no cache": KEEP, "pageable": FAST | CACHE, "pinned": KEEP | CACHE, "file": KEEP | on_disk}[name]


def start_holder(lab, env, *mebibytes, kind="plain", **options):
    holder = lab.start("mover/holder", kind, *mebibytes, env=env, **options)
    holder.wait_stdout("ready")
    return holder


def sleep(lab, process, status=0):
    return json.loads(lab.vacate("sleep", process.pid, "--json", status=status).stdout)


def check(holder):
    expect(holder, "check", "intact")


def sleep_file(lab, process):
    """A path to the process's file, which has no name, or None."""
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        target = Path(os.path.realpath(link))
        if target.parent == lab.folder and target.name.endswith("(deleted)"):
            return link
    return None
