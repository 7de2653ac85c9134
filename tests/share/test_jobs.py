"""Under --share a job yields and wakes as a whole."""

import signal

import pytest
from harness import wait_until
from share.members import (
    BLOCK,
    MODEL,
    NEVER,
    PATIENCE,
    Member,
    leave_free,
    leave_free_on,
    seeing,
    settle,
    variables,
)
from sleep.ranks import (
    LONGEST_WAIT,
    Job,
    kill_a_rank,
    new_chance,
    setting,
    start_ring,
    stop_a_rank,
    take_turns,
)

pytestmark = pytest.mark.exclusive

TURN = "100ms"


def busy_job_and_server(lab, count, env=None):
    """The card has room for the memory of one of them."""
    size = count * MODEL // 2
    # Or a slow machine would spend many switches on one of its commands.
    server = Member(lab, turn=NEVER)
    job = start_ring(lab, count, MODEL // 2, variables(turn=TURN) | (env or {}))
    job.await_being_one()
    leave_free(lab, 3 * BLOCK)
    job.make_busy()
    server.take(size, block=size)
    return job, server


@pytest.mark.concurrent
@pytest.mark.parametrize("count", [2, 4])
def test_a_busy_job_takes_turns_as_a_whole(lab, count):
    job, server = busy_job_and_server(lab, count)
    rounds = setting("JOB_SWITCHES", 6 if lab.sanitizers else 20) // 2
    take_turns(job, server, rounds)
    job.run_and_check()
    server.do("check")
    assert all(status["sleep"]["sleeps"] >= rounds for status in job.statuses())


@pytest.mark.sim_only
def test_ranks_whose_graphs_end_at_different_times_stop_together(lab):
    job, server = busy_job_and_server(lab, 2, {"RANK_GRAPH_MS": 40})
    take_turns(job, server, 3)
    job.run_and_check()


def test_a_rank_is_not_left_asleep_while_another_cannot_drain(lab):
    job, server = start_ring(lab, 2, MODEL // 2, variables(turn=TURN)), Member(lab)
    job.await_being_one()
    leave_free(lab, 3 * BLOCK)
    ahead, behind = job.ranks
    ahead.ask("until 1")
    server.send(server.taking(MODEL, block=MODEL))
    server.await_reason("work that does not end")
    assert [status["sleep"]["sleeps"] for status in job.statuses()] == [0, 0]
    behind.ask("until 1")
    server.expect()
    job.run_and_check(1)
    server.do("check")


def test_a_rank_that_dies_releases_the_others(lab):
    job, server = start_ring(lab, 2, MODEL // 2, variables(turn=TURN)), Member(lab)
    job.await_being_one()
    leave_free(lab, 3 * BLOCK)
    job.ranks[0].ask("until 1")
    server.send(server.taking(2 * MODEL // 3, block=MODEL))
    server.await_reason("work that does not end")
    job.ranks.pop(0).send_signal(signal.SIGKILL)
    assert server.process.read_line(PATIENCE) == "ok"
    job.run_and_check()


def test_ranks_that_are_stopped_or_killed_hold_up_nobody_afterwards(lab):
    chance = new_chance()
    job, server = busy_job_and_server(lab, 2)
    for _ in range(setting("JOB_STOPS", 3)):
        assert stop_a_rank(job, server, chance) < LONGEST_WAIT
    job.run_and_check()
    job.make_busy()
    assert kill_a_rank(job, server, chance) < LONGEST_WAIT
    server.do("check")


@pytest.mark.parametrize("options", [{"pin": "yes"}, {"share": "no"}], ids=["pinned", "no member"])
def test_no_rank_yields_if_one_would_not_stop(lab, options):
    def start(index, name):
        env = variables(**(options if index else {}))
        return lab.start("sleep/rank", name, index, 2, MODEL * server.unit, env=env)

    server = Member(lab)
    job = Job(lab, 2, start, "ring").await_start()
    leave_free(lab, 3 * BLOCK)
    refusal = wait_until(lambda: job.statuses()[0]["sleep"]["cannot_yield"], "the first rank to refuse")
    assert f"(pid {job.ranks[1].pid}), another rank" in refusal
    assert server.ask(server.taking(MODEL, block=MODEL)) == "out of memory"
    job.run_and_check(1)


def job_across(lab, gpus, name="ring", **options):
    """Each rank has one of these GPUs."""

    def start(index, name):
        env = variables(**options) | seeing(gpus[index])
        return lab.start("sleep/rank", name, index, len(gpus), MODEL, env=env)

    lab.env["SIM_DEVICES"] = 2
    job = Job(lab, len(gpus), start, name).await_start()
    job.await_being_one()
    return job


def states(job):
    return [status["state"] for status in job.statuses()]


@pytest.mark.sim_only
def test_a_rank_on_another_gpu_stops_with_its_job_and_waits_for_it(lab):
    job = job_across(lab, (0, 1), turn=TURN)
    server = Member(lab, env=seeing(1), turn=NEVER)
    leave_free_on(lab, 3 * BLOCK, 1)
    job.make_busy()
    server.take(MODEL, block=MODEL)
    server.make_busy()
    wait_until(lambda: "its turn" in (job.statuses()[1]["sleep"]["waiting_for"] or ""), "the job to wait")
    settle()
    assert states(job) == ["waking"] * 2
    assert job.statuses()[0]["sleep"]["yielded_bytes"] == 0
    server.ask("rest")
    job.await_step()
    job.run_and_check()
    server.do("check")


@pytest.mark.sim_only
def test_all_ranks_wake_when_one_is_called(lab):
    job = job_across(lab, (0, 1))
    for rank in job.ranks:
        lab.vacate("sleep", rank.pid)
    job.ranks[0].ask("until 1")
    wait_until(lambda: states(job) == ["awake"] * 2, "both to wake")
    assert job.statuses()[1]["sleep"]["woken_by"] == "its job"
    job.run_and_check()


@pytest.mark.sim_only
@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP])
def test_a_rank_does_not_wait_for_one_that_is_gone(lab, mishap):
    job = job_across(lab, (0, 1))
    for rank in job.ranks:
        lab.vacate("sleep", rank.pid)
    job.ranks[1].send_signal(mishap)
    lab.vacate("wake", job.ranks[0].pid)


@pytest.mark.sim_only
@pytest.mark.concurrent
def test_two_busy_jobs_take_turns_on_two_gpus(lab):
    """The first rank of each is on the GPU of the other's second."""
    first = job_across(lab, (0, 1), "first", turn=TURN)
    for rank in first.ranks:
        lab.vacate("sleep", rank.pid)
    second = job_across(lab, (1, 0), "second", turn=TURN)
    # With room for the stacks of the first.
    leave_free_on(lab, 320, 0, 1)
    for job in (first, second):
        job.make_busy()
    rounds = setting("JOB_SWITCHES", 20) // 2
    for job in (first, second):
        wait_until(
            lambda job=job: min(status["sleep"]["yields"] for status in job.statuses()) >= rounds,
            "the turns",
            rounds * PATIENCE,
            interval=0.2,
        )
    # Or the one would have to end its step in the other's short turns.
    for job in (first, second):
        job.ask(f"until {max(map(int, job.ask('until 0')))}")
    for job in (first, second):
        job.run_and_check(1)
        assert not any("can't give it up" in rank.stderr for rank in job.ranks)
