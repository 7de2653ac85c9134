"""Each reason not to sleep is given, and leaves the server running."""

import pytest
from harness import GIB, KIB, MIB
from sleep.sleepers import (
    FAST,
    cases_of,
    said_by,
    start_server,
    start_server_in_cgroup,
    start_server_seeing,
    work,
    write_files,
)
from tracking.helpers import SLEEP_PATHS, status_of

# Membership, the limit's folder (above the server's own), and the names of limit, use and cached files.
CGROUPS = {
    "v2": ("0::/pod/server", "pod", "memory.max", "memory.current", "inactive_file"),
    "v1": (
        "4:memory:/pod/server",
        "memory/pod",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ),
}


def expect_refusal(lab, server, *reasons):
    message = said_by(lab.vacate("sleep", server.pid, status=1))
    assert all(reason in message for reason in reasons), message
    status = status_of(lab, server.pid)
    assert (status["state"], status["sleep"]["sleeps"]) == ("awake", 0)
    work(server)


def expect_sleep(lab, server):
    lab.vacate("sleep", server.pid)
    assert status_of(lab, server.pid)["state"] == "asleep"
    work(server)
    server.finish()


@pytest.mark.parametrize("case", cases_of("refusals"))
def test_what_the_server_has_done(lab, case):
    lab.run("sleep/refusals", case, env=FAST)


@pytest.mark.sim_only
def test_a_linked_function_that_the_shim_does_not_export(lab):
    lab.run("sleep/newer")


def test_observe_mode(lab):
    server = start_server(lab, {"VACATE_MODE": "observe"} | FAST)
    expect_refusal(lab, server, "VACATE_MODE=observe")
    assert server.ask("share") == "0"
    server.finish()


@pytest.mark.sim_only
@pytest.mark.parametrize("device", ["infiniband/uverbs0", "gdrdrv", "harmless"])
def test_an_open_rdma_device(lab, device):
    devices = write_files(lab.folder / "dev", {device: "", "null": ""})
    server = start_server_seeing(lab, {"/dev": devices}, {"OPEN": f"/dev/{device}"})
    if device == "harmless":
        expect_sleep(lab, server)
    else:
        expect_refusal(lab, server, "RDMA device")


@pytest.mark.parametrize("path", SLEEP_PATHS)
def test_too_little_host_memory(lab, path):
    def make_available(size):
        write_files(lab.folder, {"meminfo": f"MemTotal: 4194304 kB\nMemAvailable:   {size // KIB} kB\n"})

    make_available(400 * MIB)
    server = start_server_seeing(lab, {"/proc/meminfo": lab.folder / "meminfo"}, SLEEP_PATHS[path])
    expect_refusal(lab, server, "host memory", "the host has 400")
    make_available(64 * GIB)
    expect_sleep(lab, server)


@pytest.mark.parametrize("version", CGROUPS)
def test_too_little_cgroup_memory(lab, version):
    membership, folder, limit, used, cached = CGROUPS[version]
    files = {f"{folder}/{limit}": f"{8 * GIB}\n", f"{folder}/{used}": f"{8 * GIB - 400 * MIB}\n"}
    server = start_server_in_cgroup(lab, membership, files, FAST)
    expect_refusal(lab, server, "host memory", "the cgroup has 400")
    # The kernel would drop cached files to make room.
    write_files(lab.folder / "cgroup", {f"{folder}/memory.stat": f"cache 0\n{cached} {4 * GIB}\n"})
    expect_sleep(lab, server)
