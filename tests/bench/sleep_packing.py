"""What packing saves on weights, and what it costs on bytes that it can't pack."""

import json
import time
from pathlib import Path
from typing import NamedTuple

from bench.sleep_mover import (
    CACHE,
    FAST,
    KEEP,
    compare,
    figures,
    medians,
    show,
    size_of,
    time_floor,
    time_peer,
)
from harness import GIB
from tracking.helpers import mib, status_of


class Run(NamedTuple):
    changed: list
    beside_neighbour: list
    host_bytes: int


def time_beside_neighbour(lab, process):
    neighbour = lab.start("bench/sleep_cycles", "plain", 0, shim=False)
    figures(neighbour, "compute")
    cycle = medians(process, "cycle 100")
    neighbour.kill()
    return cycle


def measure(lab, label, gib, contents=(), env=None):
    process = lab.start("bench/sleep_cycles", "plain", gib, *contents, env=CACHE | KEEP | (env or {}))
    figures(process, "ready")
    # For the kernels to load, and then for the cache to be pinned.
    time.sleep(0.7)
    before = process.anonymous_bytes()
    show(f"{label}, first", figures(process, "cycle 0"))
    time.sleep(0.15 * gib)
    host_bytes = process.anonymous_bytes() - before
    changed = show(f"{label}, all changed", medians(process, "cycle 100"))
    beside = show(f"{label}, beside a computing neighbour", time_beside_neighbour(lab, process))
    figures(process, "check")
    process.kill()
    return Run(changed, beside, host_bytes)


def sleep_to_file(lab, contents):
    """The share of 1 GiB that the file takes."""
    env = FAST | KEEP | {"VACATE_HOST_LIMIT": 0, "VACATE_SLEEP_DIR": Path.cwd()}
    process = lab.start("bench/sleep_cycles", "plain", 1, *contents, env=env)
    figures(process, "ready")
    answer = json.loads(lab.vacate("sleep", process.pid, "--json").stdout)
    file_bytes = status_of(lab, process.pid)["sleep"]["file_bytes"]
    figures(process, "check")
    process.kill()
    print("  to a file:", *(f"{key} {mib(answer[key])}" for key in ("copied_bytes", "transferred_bytes")))
    return file_bytes / GIB


def packing(lab, options):
    """--weights and random bytes, beside the floor, torch_memory_saver and --baseline: sleep / wake"""
    gib, contents = size_of(lab, options), [options.weights.resolve() if options.weights else "bf16"]
    floor = time_floor(lab, gib)
    weights = measure(lab, "weights", gib, contents)
    random = measure(lab, "random bytes", gib)
    for way, name in enumerate(("sleep with all changed", "wake")):
        compare(f"weights: {name}, against one pinned copy", weights.changed[way] / floor[way], "<= 0.85")
    compare(
        "weights: wake beside a neighbour, against random bytes",
        weights.beside_neighbour[1] / random.beside_neighbour[1],
        "<= 1",
    )
    compare("weights: growth of the process", weights.host_bytes / (gib * GIB), "<= 0.78")
    compare("weights: the file", sleep_to_file(lab, contents), "<= 0.78")
    if options.baseline:
        earlier = measure(lab, "baseline", gib, env={"LD_PRELOAD": options.baseline.resolve()})
        for way, name in enumerate(("sleep with all changed", "wake")):
            compare(
                f"random bytes: {name}, against the baseline",
                random.changed[way] / earlier.changed[way],
                "<= 1.03",
            )
        compare(
            "random bytes: growth, against the baseline", random.host_bytes / earlier.host_bytes, "<= 1.03"
        )
    time_peer(lab, gib)
