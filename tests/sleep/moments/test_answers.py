"""What a server is told, and when it counts as idle."""

import time

import pytest
from harness import MIB
from sleep.moments.staging import PATIENCE, await_status, cases_of, run_case
from sleep.sleepers import KEEP, start_server
from tracking.helpers import fill_gpu, logged, status_of


@pytest.mark.parametrize("case", cases_of("polls"))
def test_polls_do_not_wake(lab, case):
    run_case(lab, "polls", case)


@pytest.mark.sim_only
def test_nvml_lists_the_neighbours_of_a_sleeping_server(lab):
    neighbours = [start_server(lab) for _ in range(3)]
    listed = run_case(lab, "polls", "list_neighbours").stdout.splitlines()
    assert sorted(listed) == sorted(f"{other.pid} {other.device_bytes()}" for other in neighbours)


@pytest.mark.exclusive
@pytest.mark.parametrize("case", cases_of("free_memory"))
def test_free_memory_awake(lab, case):
    run_case(lab, "free_memory", case)


@pytest.mark.exclusive
def test_free_memory_is_the_drivers_under_observe(lab):
    run_case(lab, "free_memory", "observe", env={"VACATE_MODE": "observe"})


@pytest.mark.exclusive
@pytest.mark.parametrize("env", [{}, KEEP], ids=["checkpoint", "keep"])
def test_free_memory_asleep_is_what_the_server_would_see_awake_now(lab, env):
    server = lab.start("sleep/moments/free_memory", "answer_each_line", env=env)
    server.wait_stdout("ready")
    alone = int(server.ask(""))
    lab.vacate("sleep", server.pid)
    assert int(server.ask("")) == pytest.approx(alone, abs=48 * MIB)
    fill_gpu(lab, 4096)
    time.sleep(0.3)  # an answer may be that old
    crowded = int(server.ask(""))
    assert status_of(lab, server.pid)["state"] == "asleep"
    lab.vacate("wake", server.pid)
    assert crowded == pytest.approx(int(server.ask("")), abs=48 * MIB)


def counts_of(lab, server):
    sleep = status_of(lab, server.pid)["sleep"]
    return sleep["sleeps"], sleep["wakes"]


def test_unfinished_work_is_activity(lab):
    server = lab.start("sleep/moments/idleness", "await_a_long_job", env={"VACATE_IDLE_SLEEP": "1s"})
    server.wait_stdout("done", PATIENCE)
    await_status(lab, server, "state", "asleep")
    assert counts_of(lab, server) == (1, 0)


@pytest.mark.parametrize("case", ["poll_the_pool", "synchronize_with_nothing"])
def test_a_server_that_only_polls_sleeps_once(lab, case):
    server = lab.start("sleep/moments/idleness", case, env={"VACATE_IDLE_SLEEP": "300ms"})
    server.wait_stdout("ready")
    await_status(lab, server, "state", "asleep")
    time.sleep(0.5)
    assert counts_of(lab, server) == (1, 0)
    server.finish()


def test_a_call_that_keeps_waking_it_is_named_once_and_the_sleeps_back_off(lab):
    env = {"VACATE_IDLE_SLEEP": "50ms", "VACATE_LOG": "warn"}
    server = lab.start("sleep/moments/idleness", "poll_what_needs_the_driver", env=env)
    server.wait_stderr("cuPointerGetAttribute", PATIENCE)
    _, wakes_before = counts_of(lab, server)
    time.sleep(2)
    _, wakes = counts_of(lab, server)
    assert wakes - wakes_before <= 6  # where 30 would fit
    assert len(logged(server, ".*cuPointerGetAttribute")) == 1
    server.finish()
