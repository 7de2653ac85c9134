"""Hosts that hide or forbid something: hardened services, and network file systems."""

import json
import os
import re
from pathlib import Path

import pytest
from cli.tenants import NOBODY, needs_root
from harness import GIB, KIB, MIB
from tracking.conditions.serving import Server, record_of, with_mounts

GROUP = 61000


def can_read(lab, path, group):
    user = [f"--reuid={NOBODY['user']}", f"--regid={group}", "--clear-groups"]
    return lab.run("setpriv", *user, "test", "-r", path, shim=False, status=None).returncode == 0


@needs_root
@pytest.mark.parametrize("mode", [0o2775, 0o775], ids=["setgid", "plain"])
def test_a_groups_share_folder_where_chown_is_forbidden(lab, mode):
    lab.folder.chmod(0o755)
    folder = lab.folder / "meeting"
    folder.mkdir()
    os.chown(folder, 0, GROUP)
    folder.chmod(mode)
    env = {"VACATE_SHARE": "yes", "VACATE_SHARE_DIR": folder}
    server = Server(lab, under=[lab.program("tracking/conditions/filtered")], env=env)
    server.check_sleep()
    (entry,) = folder.glob("*.member")
    assert can_read(lab, entry, GROUP)
    assert not can_read(lab, entry, os.getgid())
    server.finish()


def available_bytes():
    return int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) * KIB


@needs_root
@pytest.mark.sim_only
def test_host_memory_is_known_where_proc_shows_only_processes(lab):
    too_much = 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") + 16 * GIB
    lab.env["SIM_CAPACITY_MIB"] = 2 * too_much // MIB
    under = with_mounts("mount -t proc -o subset=pid proc /proc; mount -t tmpfs none /sys/fs/cgroup")
    server = Server(lab, under=under)
    server.check_sleep()
    server.tell(f"allocate_by_lookup {too_much}")
    figure = re.search(r"the host has ([\d.]+) (GiB|MiB)", server.process.ask("sleep"))
    assert float(figure[1]) * {"GiB": GIB, "MiB": MIB}[figure[2]] == pytest.approx(available_bytes(), rel=0.2)


@pytest.mark.unsanitized
def test_the_end_of_a_server_shows_on_nfs(lab):
    nfs = lab.program("tracking/conditions/libnfs_locks.so")
    server = Server(lab, preload=[lab.shim, nfs])
    record = record_of(server)

    def state():
        shown = lab.run(lab.command, "status", server.pid, "--json", shim=False, env={"LD_PRELOAD": nfs})
        return json.loads(shown.stdout)["state"]

    assert state() == "awake"
    server.process.kill()
    assert state() == "ended"
    Server(lab, preload=[lab.shim, nfs]).finish()
    assert not record.with_suffix(".sock").exists()
