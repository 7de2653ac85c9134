"""Sleep where the driver, NVML or the host offer less."""

import os
import signal
from pathlib import Path

import pytest
from harness import MIB, is_alive, wait_until
from mover.holders import sleep
from sleep.sleepers import FAST, KEEP, said_by, start_server, start_server_in_cgroup, work
from tracking.helpers import SLEEP_PATHS, expect, fill_gpu, logged, put_to_sleep, status_of

# The model's plain blocks, rounded up to pages, and its two mappings.
MOVABLE = 20 * MIB
# What the copy's streams add to a context on a GPU.
COPY_STREAMS = 4 * MIB
CPU_QUOTAS = {
    "v2": lambda quota: ("0::/pod/server", {"pod/cpu.max": f"{quota} 100000\n"}),
    "v1": lambda quota: (
        "2:cpu,cpuacct:/pod",
        {"cpu,cpuacct/pod/cpu.cfs_quota_us": f"{quota}\n", "cpu,cpuacct/pod/cpu.cfs_period_us": "100000\n"},
    ),
}


def expect_only_unmapping(lab, server, reason):
    awake = server.device_bytes()
    assert reason in said_by(lab.vacate("sleep", server.pid))
    assert status_of(lab, server.pid)["state"] == "asleep"
    assert 0 < server.device_bytes() <= awake - MOVABLE + lab.on_gpu * COPY_STREAMS
    work(server)


def helpers_of(lab):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"{lab.shim}\0nvml-helper".encode() in (process / "cmdline").read_bytes():
                if f"={lab.vacate_dir}\0".encode() in (process / "environ").read_bytes():
                    found.append(int(process.name))
        except OSError:
            continue
    return found


@pytest.mark.own_memory
def test_the_context_stays_when_asked_to(lab):
    expect_only_unmapping(lab, start_server(lab, KEEP), "VACATE_SLEEP_CONTEXT is keep")


@pytest.mark.own_memory
def test_the_context_stays_while_there_is_managed_memory(lab):
    server = start_server(lab, FAST)
    expect(server, "allocate managed", "done")
    expect_only_unmapping(lab, server, "managed memory")
    expect(server, "free managed", "done")
    put_to_sleep(lab, server.pid)
    work(server)


@pytest.mark.sim_only
@pytest.mark.parametrize("version", [12020, 12060])
def test_the_context_stays_on_an_old_driver(lab, version):
    server = start_server(lab, FAST | {"SIM_DRIVER_VERSION": version})
    expect_only_unmapping(lab, server, "before version 570")


@pytest.mark.sim_only
def test_the_context_stays_if_the_driver_declines_to_checkpoint(lab):
    server = start_server(lab, FAST | {"SIM_FAULT": "call=cuCheckpointProcessCheckpoint,repeat=1,error=801"})
    expect_only_unmapping(lab, server, "can't checkpoint this process")


@pytest.mark.sim_only
def test_the_context_stays_if_a_wake_could_not_check_for_room(lab):
    server = start_server(
        lab, FAST | {"SIM_FAULT": "call=nvmlDeviceGetMemoryInfo,thread=vacate-nvml,repeat=1"}
    )
    expect_only_unmapping(lab, server, "could not check for room")


@pytest.mark.sim_only
@pytest.mark.parametrize("path", SLEEP_PATHS)
@pytest.mark.parametrize("quirk", ["SIM_HIDE_PIDS", "SIM_CONFUSE_PIDS"])
def test_a_wake_waits_for_room_where_nvml_does_not_know_our_pid(lab, quirk, path):
    server = start_server(lab, SLEEP_PATHS[path] | {quirk: 1})
    # The first sleep brings the mover's kernel.
    put_to_sleep(lab, server.pid)
    work(server)
    needed = server.device_bytes()
    put_to_sleep(lab, server.pid)
    filler = fill_gpu(lab, needed // MIB - 64)
    server.send("work")
    wait_until(lambda: "room" in (status_of(lab, server.pid)["sleep"]["waiting_for"] or ""), "the reason")
    filler.finish()
    assert server.read_line() == "done"
    assert server.device_bytes() == needed


def test_a_killed_helper_is_replaced_and_the_last_ends_with_the_server(lab):
    server = start_server(lab)
    lab.vacate("sleep", server.pid)
    (first,) = helpers_of(lab)
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: not is_alive(first), "the helper's end")
    work(server)
    (second,) = helpers_of(lab)
    lab.vacate("sleep", server.pid)
    server.send_signal(signal.SIGKILL)
    wait_until(lambda: not is_alive(second), "the second helper's end")


@pytest.mark.parametrize("quota, threads", [(50000, 1), (100000, 1), (150000, 2)])
@pytest.mark.parametrize("version", CPU_QUOTAS)
def test_copy_threads_follow_the_cgroups_cpus(lab, version, quota, threads):
    if threads > len(os.sched_getaffinity(0)):
        pytest.skip(f"needs {threads} CPUs")
    server = start_server_in_cgroup(lab, *CPU_QUOTAS[version](quota), KEEP)
    expect(server, "grow", "done")
    lab.vacate("sleep", server.pid)
    # The shim's worker is one of them.
    expect(server, "count copy threads", str(threads - 1))
    work(server)


def start_in_small_cgroup(lab, env, free_mib, total_mib=2048):
    files = {"memory.max": str(total_mib * MIB), "memory.current": str((total_mib - free_mib) * MIB)}
    return start_server_in_cgroup(lab, "0::/", files, env)


def host_copy_bytes(lab, server):
    return status_of(lab, server.pid)["sleep"]["host_copy_bytes"]


def expect_too_little_host_memory(lab, server):
    assert "host memory" in said_by(lab.vacate("sleep", server.pid, status=1))
    work(server)


def test_zeros_need_no_host_memory(lab):
    server = start_in_small_cgroup(lab, KEEP, free_mib=400)
    expect(server, "add zeros", "done")
    assert sleep(lab, server)["copied_bytes"] == MOVABLE
    work(server)


def test_without_the_kernel_zeros_count_as_data(lab):
    no_kernel = {"SIM_FAULT": "call=cuModuleLoadData,thread=vacate", "CUDA_DISABLE_PTX_JIT": 1}
    server = start_in_small_cgroup(lab, KEEP | no_kernel | {"CUDA_CACHE_DISABLE": 1}, free_mib=400)
    assert sleep(lab, server)["copied_bytes"] == MOVABLE
    expect(server, "add zeros", "done")
    expect_too_little_host_memory(lab, server)
    assert len(logged(server, "warning.*copies everything")) == 1


def test_a_sleep_leaves_room_for_the_servers_own_peak(lab):
    server = start_in_small_cgroup(lab, KEEP, free_mib=480)
    expect(server, "use host memory", "done")
    expect_too_little_host_memory(lab, server)


def test_earlier_sleeps_are_no_part_of_that_peak(lab):
    server = start_in_small_cgroup(lab, KEEP, free_mib=480)
    expect(server, "grow", "done")
    for _ in range(3):
        sleep(lab, server)
        work(server)


def test_a_sleep_leaves_a_sixteenth_of_the_cgroup(lab):
    expect_too_little_host_memory(lab, start_in_small_cgroup(lab, KEEP, free_mib=500, total_mib=8192))


def test_the_cache_gives_way_to_the_servers_own_peak(lab):
    server = start_in_small_cgroup(lab, KEEP | {"VACATE_HOST_CACHE": "1G"}, free_mib=400)
    sleep(lab, server)
    work(server)
    assert 0.75 * MOVABLE < host_copy_bytes(lab, server) <= MOVABLE
    expect(server, "use host memory", "done")
    wait_until(lambda: not host_copy_bytes(lab, server), "the cache to go", 10)
