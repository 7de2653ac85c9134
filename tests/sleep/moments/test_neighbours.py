"""Wakes beside others: together where they fit, in order where they don't, and a folder at a time."""

import fcntl
import signal
import time

import pytest
from sleep.moments.staging import PATIENCE, Hold, await_delay, await_status
from sleep.sleepers import start_server, start_server_seeing, work, write_files
from tracking.helpers import fill_gpu, status_of

# A server needs about 580 MiB, and its wake a margin of 256 MiB.
ROOM_FOR_ONE, NO_ROOM = 1000, 64


def start_asleep(lab, env=None):
    server = start_server(lab, env)
    lab.vacate("sleep", server.pid)
    return server


def expect_done(lab, server):
    assert server.read_line(PATIENCE) == "done"


def stop_in_mid_wake(server, hold):
    server.send("work")
    hold.await_arrival(server)
    server.send_signal(signal.SIGSTOP)
    hold.release()


@pytest.mark.sim_only
def test_a_server_stopped_in_mid_wake_does_not_block_one_that_also_fits(lab):
    hold = Hold(lab, "RESTORE")
    stopped, other = start_asleep(lab, hold.env), start_asleep(lab)
    stop_in_mid_wake(stopped, hold)
    other.send("work")
    expect_done(lab, other)
    stopped.send_signal(signal.SIGCONT)
    expect_done(lab, stopped)


@pytest.mark.sim_only
@pytest.mark.parametrize("fate", ["continued", "killed"])
def test_a_server_stopped_in_mid_wake_keeps_its_room(lab, fate):
    hold = Hold(lab, "RESTORE")
    stopped, other = start_asleep(lab, hold.env), start_asleep(lab)
    fill_gpu(lab, ROOM_FOR_ONE)
    stop_in_mid_wake(stopped, hold)
    other.send("work")
    await_delay(lab, other)
    time.sleep(0.5)
    assert other.device_bytes() == 0
    if fate == "continued":
        stopped.send_signal(signal.SIGCONT)
        expect_done(lab, stopped)
    stopped.kill()
    expect_done(lab, other)


@pytest.mark.sim_only
def test_a_server_stopped_in_the_queue_loses_its_place(lab):
    stopped, other = start_asleep(lab), start_asleep(lab)
    fill_gpu(lab, ROOM_FOR_ONE)
    blocker = fill_gpu(lab, NO_ROOM)
    for server in (stopped, other):
        server.send("work")
        await_delay(lab, server)
    stopped.send_signal(signal.SIGSTOP)
    blocker.finish()
    expect_done(lab, other)


@pytest.mark.sim_only
def test_wakes_that_do_not_fit_together_go_in_order_of_arrival(lab):
    servers = [start_asleep(lab) for _ in range(5)]
    queue = [servers[number] for number in (3, 0, 4, 2, 1)]
    fill_gpu(lab, ROOM_FOR_ONE)
    occupant = fill_gpu(lab, NO_ROOM)
    for server in queue:
        server.send("work")
        await_delay(lab, server)
    for server in queue:
        occupant.kill()
        expect_done(lab, server)
        occupant = server


def start_asleep_with_node(lab, env):
    """The simulator's device node is a file of the test's."""
    nodes = lab.folder / "dev"
    if not nodes.exists():
        write_files(nodes, {"nvidia0": "", "null": ""})
    server = start_server_seeing(lab, {"/dev": nodes}, env)
    lab.vacate("sleep", server.pid)
    return server


@pytest.mark.sim_only
def test_folders_wake_one_at_a_time(lab):
    hold = Hold(lab, "RESTORE")
    first, neighbour = start_asleep_with_node(lab, hold.env), start_asleep_with_node(lab, {})
    stranger = start_asleep_with_node(lab, {"VACATE_DIR": lab.folder / "other"})
    first.send("work")
    hold.await_arrival(first)
    work(neighbour)
    stranger.send("work")
    stranger.wait_stderr("waiting for another process to finish waking")
    hold.release()
    expect_done(lab, first)
    expect_done(lab, stranger)


@pytest.mark.sim_only
@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])
def test_no_lock_on_the_device_keeps_a_server_asleep(lab, lock):
    server = start_asleep_with_node(lab, {})
    with (lab.folder / "dev/nvidia0").open("r+b") as node:
        lock(node, fcntl.LOCK_EX)
        work(server)


@pytest.mark.sim_only
def test_the_phase_follows_a_sleep_and_a_wake(lab):
    checkpoint, restore = Hold(lab, "CHECKPOINT"), Hold(lab, "RESTORE")
    server = start_server(lab, checkpoint.env | restore.env)
    await_status(lab, server, "phase", "awake")
    command = lab.start(lab.command, "sleep", server.pid, shim=False)
    checkpoint.await_arrival(server)
    assert status_of(lab, server.pid)["phase"] == "falling_asleep"
    checkpoint.release()
    command.finish()
    assert status_of(lab, server.pid)["phase"] == "asleep"
    filler = fill_gpu(lab, NO_ROOM)
    server.send("work")
    await_status(lab, server, "phase", "waiting_for_room")
    filler.finish()
    restore.await_arrival(server)
    assert status_of(lab, server.pid)["phase"] == "waking"
    restore.release()
    expect_done(lab, server)
    assert status_of(lab, server.pid)["phase"] == "awake"


@pytest.mark.sim_only
def test_the_phase_is_lost_once_a_restore_that_cannot_wait_has_lacked_room(lab):
    hold = Hold(lab, "RESTORE")
    unproven = {"VACATE_SLEEP_CONTEXT": "release", "SIM_FAULT": "call=cuMemCreate,thread=vacate,error=2"}
    server = start_asleep(lab, hold.env | unproven)
    command = lab.start(lab.command, "wake", server.pid, shim=False)
    hold.await_arrival(server)
    filler = fill_gpu(lab, NO_ROOM)
    hold.release()
    await_status(lab, server, "phase", "waiting_for_room")
    filler.finish()
    assert command.finish(status=None, timeout=PATIENCE).returncode != 0
    status = status_of(lab, server.pid)
    assert status["phase"] == "lost"
    # Not the error of the later tries, which says nothing of the cause.
    assert "CUDA_ERROR_OUT_OF_MEMORY" in status["sleep"]["waiting_for"]
    server.wait_stderr("beyond repair with CUDA_ERROR_OUT_OF_MEMORY.*too little room.*--sleep-context auto")
