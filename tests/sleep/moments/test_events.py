"""Events on streams with nothing to do are not work."""

import time

import pytest
from harness import wait_until
from share.members import MODEL, ROOM_FOR_ONE, Member, leave_free, variables
from sleep.moments.staging import PATIENCE, await_status, cases_of, run_case
from sleep.sleepers import FAST, KEEP
from tracking.helpers import expect, status_of

CONTEXTS = pytest.mark.parametrize("env", [FAST, KEEP], ids=["checkpoint", "keep"])


def counts_of(lab, server):
    sleep = status_of(lab, server.pid)["sleep"]
    return sleep["sleeps"], sleep["wakes"]


def start_loop(lab, env):
    server = lab.start("sleep/moments/events", "loop_for_ever", env=env)
    server.wait_stdout("ready")
    return server


@CONTEXTS
@pytest.mark.parametrize("case", cases_of("events"))
def test_asleep(lab, case, env):
    run_case(lab, "events", case, env=env)


@pytest.mark.concurrent
@CONTEXTS
def test_a_loop_that_never_pauses_sleeps_until_there_is_work(lab, env):
    server = start_loop(lab, env | {"VACATE_IDLE_SLEEP": "200ms"})
    for wakes in range(2):
        wait_until(lambda: counts_of(lab, server)[0] > wakes, "a sleep", PATIENCE)  # noqa: B023
        await_status(lab, server, "state", "asleep")
        assert counts_of(lab, server) == (wakes + 1, wakes)
        expect(server, "work", "done")
    server.finish()


@pytest.mark.exclusive
def test_a_member_in_such_a_loop_does_not_take_the_gpu_back(lab):
    looper, neighbour = start_loop(lab, variables(turn="50ms")), Member(lab, turn="50ms")
    lab.vacate("sleep", looper.pid)
    leave_free(lab, ROOM_FOR_ONE)
    neighbour.take(MODEL)
    neighbour.make_busy().await_step()
    assert counts_of(lab, looper) == (1, 0)
    assert neighbour.yielded() == 0


def test_waiting_for_another_process_is_work(lab):
    env = FAST | {"VACATE_IDLE_SLEEP": "300ms"}
    server = lab.start("sleep/moments/events", "wait_for_another_process", env=env)
    server.wait_stdout("ready")
    time.sleep(1)
    assert counts_of(lab, server) == (0, 0)
    server.finish()
