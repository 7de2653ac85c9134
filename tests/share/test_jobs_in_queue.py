"""Jobs that don't share, and don't fit together. Their ranks wake one by one."""

import signal
import time

import pytest
from harness import wait_until
from share.members import MODEL, PATIENCE, Member, check_and_finish, leave_free_on, seeing
from sleep.ranks import Job

pytestmark = [pytest.mark.exclusive, pytest.mark.sim_only]

# What a rank gives up: its model, and its context's stacks.
RANK_MIB = MODEL + 266
LONGEST_DEFERENCE = 15
SMALL_NEEDS_HEAD_START = 2


def await_states(job, *states):
    wait_until(lambda: tuple(status["state"] for status in job.statuses()) == states, states, PATIENCE)


def sleeping_jobs(lab, gpus, ranks_that_fit):
    def start(index, name):
        env = {"VACATE_IDLE_SLEEP": "500ms"} | seeing(gpus[index])
        return lab.start("sleep/rank", name, index, len(gpus), MODEL, env=env)

    lab.env["SIM_DEVICES"] = 2
    jobs = [Job(lab, len(gpus), start, name) for name in ("first", "second")]
    for job in jobs:
        job.await_start().await_being_one()
        await_states(job, *["asleep"] * len(gpus))
    leave_free_on(lab, ranks_that_fit * RANK_MIB + MODEL // 2, *set(gpus))
    return jobs


def call(job, index):
    """Gives the state in which the rank then stays."""
    job.ranks[index].ask("until 1")

    def state():
        status = job.statuses()[index]
        return "awake" if status["state"] == "awake" else status["sleep"]["waiting_for"]

    return wait_until(state, "a wake or a wait", PATIENCE)


def finish(*jobs):
    for job in jobs:
        job.ask("until 1")
    for job in jobs:
        assert job.ask("check") == ["1"] * len(job.ranks)


@pytest.mark.parametrize("gpus, room", [((0, 1), 1), ((0, 0), 2)], ids=["two GPUs", "one GPU"])
def test_a_job_that_has_begun_to_wake_keeps_the_room_of_its_other_ranks(lab, gpus, room):
    first, second = sleeping_jobs(lab, gpus, room)
    assert call(first, 0) == "awake"
    state = call(second, 1)
    finish(first, second)
    assert f"reserved for rank (pid {first.ranks[1].pid})" in state


def test_of_two_jobs_that_have_begun_the_earlier_goes_on_and_passes_the_queue(lab):
    later, earlier = sleeping_jobs(lab, (0, 0, 0), 4)
    assert [call(earlier, 0), call(later, 0)] == ["awake"] * 2
    assert "reserved for" in call(later, 1)
    assert [call(earlier, 1), call(earlier, 2)] == ["awake"] * 2
    finish(earlier, later)


def test_a_rank_that_falls_asleep_keeps_its_room_while_its_job_is_awake(lab):
    first, second = sleeping_jobs(lab, (0, 1), 1)
    assert call(first, 0) == "awake" != call(second, 0)
    first.ranks[1].ask("until 2")
    await_states(first, "asleep", "awake")
    first.ranks[0].ask("until 2")
    assert first.ask("check") == ["2"] * 2
    finish(second)


@pytest.mark.parametrize("stopped", [None, 0, 1], ids=["busy", "awake rank stopped", "sleeper stopped"])
def test_a_job_that_fits_passes_one_that_stays_partly_awake_and_is_then_the_earlier(lab, stopped):
    first, second = sleeping_jobs(lab, (0, 0, 0), 4)
    assert [call(first, 0), call(second, 0)] == ["awake"] * 2
    if stopped is not None:
        first.ranks[stopped].send_signal(signal.SIGSTOP)
    assert "reserved for" in call(second, 1)
    await_states(second, "awake", "awake", "asleep")
    if stopped is not None:
        first.ranks[stopped].send_signal(signal.SIGCONT)
    assert "reserved for" in call(first, 1)
    finish(second, first)


@pytest.mark.parametrize("gpus, room", [((0, 1), 1), ((0, 0), 2)], ids=["two GPUs", "one GPU"])
def test_a_job_that_fits_only_in_part_never_passes(lab, gpus, room):
    first, second = sleeping_jobs(lab, gpus, room)
    assert call(first, 0) == "awake"
    second.ask("until 1")
    time.sleep(LONGEST_DEFERENCE + 2)
    await_states(second, "waking", "waking")
    finish(first, second)


def test_a_member_does_not_wait_behind_a_rank_that_waits_for_another_job(lab):
    lab.env["SIM_DEVICES"] = 2
    member = Member(lab, MODEL, env=seeing(1), sleep_context="keep")
    lab.vacate("sleep", member.pid)
    first, second = sleeping_jobs(lab, (0, 1), 1)
    assert call(first, 0) == "awake" != call(second, 0)
    assert "reserved for" in call(second, 1)
    time.sleep(SMALL_NEEDS_HEAD_START)
    check_and_finish(member)
    finish(first, second)


@pytest.mark.concurrent
def test_jobs_that_are_called_at_once_both_get_their_turns(lab):
    first, second = jobs = sleeping_jobs(lab, (0, 1), 1)
    for step in range(1, 4):
        for rank in (first.ranks[0], second.ranks[1], second.ranks[0], first.ranks[1]):
            rank.send(f"until {step}")
        for job in jobs:
            assert [rank.read_line(PATIENCE) for rank in job.ranks] == [str(step - 1)] * 2
            wait_until(lambda job=job, step=step: job.steps() == step, "a step", PATIENCE)
        for job in jobs:
            await_states(job, "asleep", "asleep")
