"""Jobs that don't share, and don't fit together. Their ranks wake one by one.

The long form: JOB_TRIALS=40 scripts/test tests/share/test_jobs_in_queue.py -k random
"""

import signal
import time
from collections import Counter

import pytest
from harness import wait_until
from share.members import BLOCK, MODEL, PATIENCE, Member, check_and_finish, leave_free_on, seeing
from sleep.ranks import Job, call, new_chance, outcome, setting
from tracking.helpers import figure, logged

pytestmark = pytest.mark.exclusive

# What a rank gives up: its model, and its context's stacks.
RANK_MIB = MODEL + 266
LONGEST_DEFERENCE = 15
SMALL_NEEDS_HEAD_START = 2
GPUS = 3
BY_COMMAND = {"VACATE_IDLE_SLEEP": "1h"}
# As in a container for each rank, which was given only its own GPUs.
IN_CONTAINERS = {"SIM_HIDE_CARDS": 1}
NO_MEMORY = {"SIM_FAULT": "call=cuMemCreate,thread=vacate,repeat=1,error=2"}
TWO_LAYOUTS = pytest.mark.parametrize("gpus, room", [((0, 1), 1), ((0, 0), 2)], ids=["two GPUs", "one GPU"])


def await_states(job, *states):
    wait_until(lambda: tuple(status["state"] for status in job.statuses()) == states, states, PATIENCE)


def start_job(lab, name, gpus, env=None):
    """Each rank has one of `gpus`, which may be a pair."""
    if lab.on_gpu and set(gpus) != {0}:
        pytest.skip("needs the simulated driver's GPUs")

    def start(index, name):
        own = gpus[index]
        place = seeing(*own) | {"RANK_ON_TWO_GPUS": 1} if isinstance(own, tuple) else seeing(own)
        options = {"VACATE_IDLE_SLEEP": "500ms", "VACATE_FAST_SLEEP": "yes", "VACATE_NAME": name}
        return lab.start("sleep/rank", name, index, len(gpus), MODEL, env=options | place | (env or {}))

    lab.env["SIM_DEVICES"] = GPUS
    return Job(lab, len(gpus), start, name)


def sleeping_job(lab, name, gpus, env=None):
    job = start_job(lab, name, gpus, env).await_start()
    job.await_being_one()
    if BY_COMMAND.items() <= (env or {}).items():
        job.sleep()
    job.await_sleep()
    return job


def leave_room_for(lab, ranks, *gpus):
    leave_free_on(lab, ranks * RANK_MIB + MODEL // 2, *set(gpus))


def sleeping_jobs(lab, gpus, ranks_that_fit, env=None):
    jobs = [sleeping_job(lab, name, gpus, env) for name in ("first", "second")]
    leave_room_for(lab, ranks_that_fit, *gpus)
    return jobs


def wake(job, index):
    job.lab.vacate("wake", job.ranks[index].pid, "--timeout", f"{LONGEST_DEFERENCE // 2}s")


def finish(*jobs):
    for job in jobs:
        job.ask("until 1")
    for job in jobs:
        assert job.ask("check") == ["1"] * len(job.ranks)


@TWO_LAYOUTS
def test_a_job_that_has_begun_to_wake_keeps_the_room_of_its_other_ranks(lab, gpus, room):
    first, second = sleeping_jobs(lab, gpus, room)
    assert call(first, 0) == "awake"
    state = call(second, 1)
    finish(first, second)
    assert f"reserved for {first.name} (pid {first.ranks[1].pid})" in state


def test_a_rank_that_falls_asleep_keeps_its_room_while_its_job_is_awake(lab):
    first, second = sleeping_jobs(lab, (0, 1), 1)
    assert call(first, 0) == "awake" != call(second, 0)
    first.ranks[1].ask("until 2")
    await_states(first, "asleep", "awake")
    first.ranks[0].ask("until 2")
    assert first.ask("check") == ["2"] * 2
    finish(second)


def test_a_rank_that_has_never_slept_keeps_the_room_of_its_job(lab):
    second = sleeping_job(lab, "second", (0, 1))
    first = start_job(lab, "first", (0, 1))
    first.ranks[0].send("until 1")
    first.await_start()
    assert first.ranks[0].read_line(PATIENCE) == "0"
    first.await_being_one()
    await_states(first, "awake", "asleep")
    assert first.statuses()[0]["sleep"]["sleeps"] == 0
    leave_room_for(lab, 0, 0)
    leave_room_for(lab, 1, 1)
    call(second, 1)
    finish(first, second)


def test_a_job_never_passes_for_a_lack_of_room_that_no_call_has_shown(lab):
    first, second = sleeping_jobs(lab, (0, 1), 1)
    assert call(first, 0) == "awake"
    call(second, 1)
    time.sleep(LONGEST_DEFERENCE + 2)
    finish(first, second)


def test_a_job_never_passes_while_a_rank_lacks_room_on_its_second_gpu(lab):
    first, second = sleeping_job(lab, "first", (0, 1, 1)), sleeping_job(lab, "second", ((1, 0), 1))
    leave_room_for(lab, 1, 0)
    leave_room_for(lab, 2, 1)
    assert call(first, 0) == "awake"
    second.ask("until 1")
    time.sleep(LONGEST_DEFERENCE + 2)
    finish(first, second)


@pytest.mark.parametrize("stopped", [None, 0, 1], ids=["busy", "awake rank stopped", "sleeper stopped"])
def test_a_job_that_fits_does_not_wait_for_one_that_is_partly_awake(lab, stopped):
    first, second = sleeping_jobs(lab, (0, 0, 0), 4)
    assert [call(first, 0), call(second, 0)] == ["awake"] * 2
    if stopped is not None:
        first.ranks[stopped].send_signal(signal.SIGSTOP)
    assert call(second, 1) == "awake"
    if stopped is not None:
        first.ranks[stopped].send_signal(signal.SIGCONT)
    assert "reserved for" in call(first, 1)
    finish(second, first)


def test_a_job_that_has_begun_does_not_queue_behind_one_that_needs_its_room(lab):
    first, second = sleeping_job(lab, "first", (1, 0)), sleeping_job(lab, "second", ((1, 0), 2))
    leave_room_for(lab, 1, 0, 1)
    assert call(first, 0) == "awake"
    second.ranks[0].ask("until 1")
    assert outcome(second, 0) != "awake" == call(first, 1)
    finish(first, second)


def test_ranks_that_never_fit_together_can_take_turns(lab):
    job, _ = sleeping_jobs(lab, (0, 0), 1, BY_COMMAND)
    for index in (0, 1):
        wake(job, index)
        lab.vacate("sleep", job.ranks[index].pid)


@pytest.mark.parametrize("way", ["descriptor", "ipc"])
def test_ranks_that_share_one_way_take_turns_beside_a_job_that_stays_partly_awake(lab, way):
    """As a trainer and the server that maps its weights, which never fit together."""
    pair = sleeping_job(lab, "pair", (0, 0), BY_COMMAND | {"RANK_WAY": way})
    wake(pair, 0)
    assert pair.ranks[0].ask("close") == "ok"
    lab.vacate("sleep", pair.ranks[0].pid)
    other = sleeping_job(lab, "other", (0, 0), BY_COMMAND)
    leave_room_for(lab, 2, 0)
    wake(other, 0)
    for index in (0, 1):
        wake(pair, index)
        lab.vacate("sleep", pair.ranks[index].pid)
    pair.await_being_one()
    finish(other)


@pytest.mark.parametrize("way", ["file", "ipc", "pool"])
def test_ranks_keep_each_others_room_however_they_share(lab, way):
    first, second = sleeping_jobs(lab, (0, 1), 1, {"RANK_WAY": way})
    assert call(first, 0) == "awake"
    assert "reserved for" in call(second, 1)
    finish(first, second)


def test_ranks_that_share_more_files_than_an_entry_lists_keep_each_others_room(lab):
    first, second = sleeping_jobs(lab, (0, 1), 1, {"RANK_WAY": "file", "RANK_SPARE_FILES": 19})
    assert call(first, 0) == "awake"
    assert "reserved for" in call(second, 1)
    finish(first, second)


def give_up_wake(job, index):
    job.lab.start(job.lab.command, "wake", job.ranks[index].pid, "--timeout", "3s", shim=False)
    wait_until(lambda: outcome(job, index) == "room on the GPU", "the wake to run out of memory", PATIENCE)
    wait_until(lambda: job.statuses()[index]["phase"] == "asleep", "it to be given up", PATIENCE)


@pytest.mark.sim_only
def test_no_room_is_kept_for_a_job_whose_wake_was_given_up(lab):
    first = sleeping_job(lab, "first", (0, 0), BY_COMMAND | NO_MEMORY)
    second = sleeping_job(lab, "second", (0, 0, 0), BY_COMMAND)
    leave_room_for(lab, 2, 0)
    give_up_wake(first, 0)
    wake(second, 0)


@pytest.mark.sim_only
@pytest.mark.parametrize(
    "fault",
    # The wake's last such call, so that one GPU is done. The sleep has set two limits before.
    [f"call=cuMemCreate,nth={MODEL // BLOCK + 2}", "call=cuCtxSetLimit,nth=4"],
    ids=["memory", "stacks"],
)
@pytest.mark.parametrize("ending", ["wake", "sleep"])
def test_room_is_kept_for_a_job_whose_wake_was_given_up_with_one_gpu_back(lab, fault, ending):
    env = BY_COMMAND | {"SIM_FAULT": f"{fault},thread=vacate,repeat=1,error=2"}
    first = sleeping_job(lab, "first", ((0, 1), 2), env)
    second = sleeping_job(lab, "second", (0, 1))
    leave_room_for(lab, 1, 0, 1)
    give_up_wake(first, 0)
    first.ask("mend")
    assert "awake" not in [call(second, index) for index in (0, 1)]
    if ending == "wake":
        finish(first)
    first.sleep()
    finish(second)
    if ending == "sleep":
        finish(first)


@pytest.mark.sim_only
def test_a_wake_that_was_given_up_leaves_no_stacks_in_the_way_of_another_job(lab):
    first = sleeping_job(lab, "first", (0, 1), NO_MEMORY)
    second = sleeping_job(lab, "second", (0, 1))
    leave_free_on(lab, RANK_MIB + 2 * BLOCK, 0, 1)
    give_up_wake(first, 0)
    first.ask("mend")
    for index in (0, 1):
        call(second, index)
    finish(first, second)


def test_a_rank_that_is_called_often_leaves_the_others_asleep_and_their_room_to_a_job_that_fits(lab):
    first, second = sleeping_job(lab, "first", (0, 1)), sleeping_job(lab, "second", (1, 1))
    leave_room_for(lab, 2, 1)
    assert first.ranks[0].ask("check") == "0"
    second.ask("until 1")
    wait_until(lambda: first.ranks[0].ask("check") and second.steps(), "a step", LONGEST_DEFERENCE // 2)
    assert first.statuses()[1]["sleep"]["wakes"] == 0


@pytest.mark.parametrize("mishap", ["kill", "exit"])
def test_no_room_is_kept_for_a_rank_that_is_gone(lab, mishap):
    first, second = sleeping_jobs(lab, (0, 1), 1, BY_COMMAND)
    assert call(first, 0) == "awake"
    assert "reserved for" in call(second, 1)
    first.ranks[1].kill() if mishap == "kill" else first.ranks[1].ask("exit")
    wake(second, 1)


def test_a_rank_whose_peer_is_stopped_wakes_if_its_job_fits(lab):
    first, second = sleeping_jobs(lab, (0, 0), 3)
    assert call(first, 0) == "awake"
    second.ranks[1].send_signal(signal.SIGSTOP)
    second.ranks[0].ask("until 1")
    wake(second, 0)
    second.ranks[1].send_signal(signal.SIGCONT)
    finish(first, second)


@pytest.mark.parametrize("rival_gpu, state", [(1, "reserved for"), (2, "awake")])
def test_a_rank_that_cannot_see_the_gpu_of_another_waits_only_for_a_job_that_is_there(lab, rival_gpu, state):
    """As in a container that was given one GPU."""

    def start(index, name):
        env = {"VACATE_IDLE_SLEEP": "500ms"} | (seeing(1) if index else {"SIM_DEVICES": 1})
        return lab.start("sleep/rank", name, index, 2, MODEL, env=env)

    first = sleeping_job(lab, "first", (0, rival_gpu))
    second = Job(lab, 2, start, "second").await_start()
    second.await_being_one()
    second.await_sleep()
    leave_room_for(lab, 1, 0, 1)
    assert call(first, 1) == "awake"
    assert state in call(second, 0)
    finish(second, first)


@pytest.mark.parametrize("called", [(0, 1), (0,)], ids=["both called", "one called"])
def test_a_job_in_containers_that_fits_does_not_wait_for_one_that_stays_partly_awake(lab, called):
    first = sleeping_job(lab, "first", (0, 1, 0, 1), BY_COMMAND)
    second = sleeping_job(lab, "second", (0, 1), IN_CONTAINERS)
    leave_room_for(lab, 2, 0, 1)
    for index in (0, 1):
        wake(first, index)
    for index in called:
        second.ranks[index].ask("until 1")
    wait_until(lambda: second.statuses()[0]["state"] == "awake", "a wake", PATIENCE)
    finish(second)


def test_jobs_that_never_fit_as_a_whole_take_turns_while_a_rank_of_each_stays_awake(lab):
    jobs = [sleeping_job(lab, name, (0, 1, 1), BY_COMMAND) for name in ("first", "second")]
    leave_room_for(lab, 1, 1)
    for job in jobs:
        wake(job, 0)
    for index in (1, 2):
        for job in jobs:
            wake(job, index)
            lab.vacate("sleep", job.ranks[index].pid)


def partly_awake_jobs(lab, env=None):
    """Both fit, and each is awake on the GPU where the other sleeps."""
    jobs = sleeping_jobs(lab, (0, 1), 2, BY_COMMAND | (env or {}))
    for index, job in enumerate(jobs):
        wake(job, index)
    return jobs


def jobs_after_first_has_grown(lab, env=None):
    """The second job then lacks room where the first is awake."""
    first, second = partly_awake_jobs(lab, env)
    assert first.ranks[0].ask("grow") == "ok"
    return first, second


def await_held_growth(job, index):
    job.ranks[index].send("grow")
    return wait_until(lambda: job.statuses()[index]["sleep"]["waiting_for"], "the growth to wait", PATIENCE)


@pytest.mark.parametrize("env", [{}, IN_CONTAINERS], ids=["all GPUs seen", "in containers"])
def test_a_rank_does_not_grow_into_the_room_of_the_job_that_its_own_waits_for(lab, env):
    first, second = jobs_after_first_has_grown(lab, env)
    assert f"{first.name} (pid {first.ranks[1].pid})" in await_held_growth(second, 1)
    finish(first)
    first.sleep()
    assert second.ranks[1].read_line(PATIENCE) == "ok"
    finish(second)
    assert not second.statuses()[1]["sleep"]["waiting_for"]


def test_held_growth_goes_on_when_the_other_job_is_gone(lab):
    first, second = jobs_after_first_has_grown(lab)
    await_held_growth(second, 1)
    first.kill()
    assert second.ranks[1].read_line(PATIENCE) == "ok"
    finish(second)


def test_a_rank_whose_growth_is_held_sleeps_until_that_can_go_on(lab):
    first, second = jobs_after_first_has_grown(lab)
    await_held_growth(second, 1)
    lab.vacate("sleep", second.ranks[1].pid)
    assert first.name in outcome(second, 1)
    finish(first)
    first.sleep()
    assert second.ranks[1].read_line(PATIENCE) == "ok"
    finish(second)


def test_growth_in_an_exit_handler_goes_on(lab):
    first, second = jobs_after_first_has_grown(lab)
    assert second.ranks[1].ask("quit") == "ok"


def test_a_block_that_a_pool_has_idle_is_no_growth(lab):
    """Only the smaller job fits, and it would not with the block counted twice."""
    large, small = (
        sleeping_job(lab, name, gpus, BY_COMMAND) for name, gpus in (("large", (0, 0, 0)), ("small", (0, 0)))
    )
    leave_free_on(lab, 3 * RANK_MIB + MODEL + MODEL // 2, 0)
    for job in (large, small):
        wake(job, 0)
    assert small.ranks[0].ask("cycle") == "ok"
    finish(small)


def test_a_rank_that_only_observes_grows_freely(lab):
    def start(index, name):
        mode = {"VACATE_MODE": "observe"} if index else {"VACATE_FAST_SLEEP": "yes"}
        return lab.start("sleep/rank", name, index, 2, MODEL, env=mode | seeing(index))

    first = sleeping_job(lab, "first", (0, 1), BY_COMMAND)
    wake(first, 0)
    second = Job(lab, 2, start, "second").await_start()
    second.await_being_one()
    lab.vacate("sleep", second.ranks[0].pid)
    leave_room_for(lab, 0, 0)
    leave_room_for(lab, 1, 1)
    # Its worker reads the entries after a request.
    lab.vacate("mark", second.ranks[1].pid, "now")
    assert second.ranks[1].ask("grow") == "ok"


@pytest.mark.sim_only
def test_held_growth_fails_when_its_rank_is_lost(lab):
    second_wake_fails = f"call=cuMemCreate,thread=vacate,nth={MODEL // BLOCK + 2},repeat=1,error=1"
    first, second = jobs_after_first_has_grown(lab, {"SIM_FAULT": second_wake_fails})
    await_held_growth(second, 1)
    lab.vacate("sleep", second.ranks[1].pid)
    first.kill()
    second.ranks[1].wait_stderr("beyond repair")
    second.ranks[1].wait_stderr("cuMemAlloc")


def test_held_growth_fails_after_the_wait_that_is_set(lab):
    first, second = jobs_after_first_has_grown(lab, {"VACATE_WAIT": "300ms"})
    second.ranks[1].send("grow")
    (warning,) = wait_until(lambda: logged(second.ranks[1], "warning"), "a warning", PATIENCE)
    assert "fails as out of memory" in warning and first.name in warning
    finish(first)


@pytest.mark.concurrent
def test_jobs_that_grow_at_once_both_get_their_turns(lab):
    jobs = partly_awake_jobs(lab)
    for index, job in enumerate(jobs):
        job.ranks[index].send("grow")
    winner = wait_until(
        lambda: [index for index, job in enumerate(jobs) if "ok" in job.ranks[index].stdout],
        "a growth",
        PATIENCE,
    )[0]
    for index in (winner, 1 - winner):
        assert jobs[index].ranks[index].read_line(PATIENCE) == "ok"
        finish(jobs[index])
        jobs[index].sleep()


def test_jobs_that_have_crept_into_each_others_room_say_so(lab):
    jobs = first, second = partly_awake_jobs(lab)
    for index, job in enumerate(jobs):
        assert job.ranks[index].ask("creep") == "ok"
    for job in jobs:
        job.ask("until 1")
    for waiter, holder in ((first.ranks[1], second.ranks[1]), (second.ranks[0], first.ranks[0])):
        (warning,) = wait_until(lambda rank=waiter: logged(rank, "warning"), "a warning", PATIENCE)
        assert f"(pid {holder.pid}), whose job is waiting too" in warning
    assert "whose job is waiting too" in outcome(first, 1)
    second.kill()
    finish(first)


@pytest.mark.sim_only
def test_a_member_does_not_wait_behind_a_rank_that_waits_for_another_job(lab):
    lab.env["SIM_DEVICES"] = GPUS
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


def random_job(lab, chance, name, room):
    """It fits while the others sleep."""
    while True:
        gpus = chance.choices([*range(GPUS), (0, 1), (2, 0)], [3] * GPUS + [1, 1], k=chance.choice([2, 2, 3]))
        uses = Counter(gpu for own in gpus for gpu in (own if isinstance(own, tuple) else [own]))
        if all(uses[gpu] <= room[gpu] for gpu in uses):
            print(name, gpus)
            env = {"VACATE_IDLE_SLEEP": f"{chance.choice([100, 300])}ms"} | chance.choice([{}, IN_CONTAINERS])
            return sleeping_job(lab, name, gpus, env)


def call_in_random_order(lab, chance, jobs, step):
    """With other requests, and stops, between the calls."""
    ranks = [rank for job in jobs for rank in job.ranks]
    stopped = set()
    for called in chance.sample(ranks, len(ranks)):
        called.send(f"until {step}")
        rank = chance.choice(ranks)
        (event,) = chance.choices(["sleep", "wake", "stop", "continue", None], [2, 2, 2, 2, 4])
        if event in ("sleep", "wake"):
            lab.start(lab.command, event, rank.pid, shim=False)
        time.sleep(chance.choice([0, 0, 0.01, 0.1, 0.4]) * chance.random())
        if event == "stop":
            stopped.add(rank)
            rank.send_signal(signal.SIGSTOP)
        while stopped and event == "continue":
            stopped.pop().send_signal(signal.SIGCONT)
    for rank in stopped:
        rank.send_signal(signal.SIGCONT)


def await_step(jobs, step):
    try:
        wait_until(lambda: all(job.steps() == step for job in jobs), "all to step", 2 * PATIENCE, 0.1)
    except AssertionError:
        for job in jobs:
            for rank, status in zip(job.ranks, job.statuses(), strict=True):
                print(job.name, rank.pid, status["state"], status["sleep"]["waiting_for"])
        raise


@pytest.mark.sim_only
@pytest.mark.concurrent
@pytest.mark.parametrize("trial", range(setting("JOB_TRIALS", 1)))
def test_jobs_never_wait_for_each_other_under_random_calls_and_mishaps(lab, trial):
    chance, steps = new_chance(), setting("JOB_STEPS", 3 if lab.sanitizers else 6)
    room = [chance.choice([1, 1, 2]) for _ in range(GPUS)]
    print("room", room)
    jobs = [random_job(lab, chance, f"job{number}", room) for number in range(2 if lab.sanitizers else 4)]
    for gpu, ranks in enumerate(room):
        leave_room_for(lab, ranks, gpu)
    for step in range(1, steps + 1):
        call_in_random_order(lab, chance, jobs, step)
        # Late, since the room that it leaves makes the rest easier.
        if step == steps - 1:
            victim = jobs.pop(chance.randrange(len(jobs)))
            chance.choice(victim.ranks).kill()
            time.sleep(chance.random())
            victim.kill()
        for job in jobs:
            assert [rank.read_line(PATIENCE) for rank in job.ranks] == [str(step - 1)] * len(job.ranks)
        await_step(jobs, step)
    for job in jobs:
        assert job.ask("check") == [str(steps)] * len(job.ranks)
    wakes = [
        int(line.split()[2]) for job in jobs for rank in job.ranks for line in logged(rank, "awake after")
    ]
    figure(f"the longest of {len(wakes)} wakes took {max(wakes)} ms with its wait")
