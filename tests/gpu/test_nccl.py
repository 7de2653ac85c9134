"""Two NCCL ranks of a tensor-parallel PyTorch model, on one GPU.

TEST_NCCL names a libnccl.so.2 to preload in place of PyTorch's.
"""

import statistics
import time

import pytest
from gpu.helpers import Checks, start_script
from harness import GIB, MIB, nvidia_smi
from share.members import Member, variables
from sleep.ranks import (
    LONGEST_WAIT,
    Job,
    call,
    in_time,
    kill_a_rank,
    new_chance,
    setting,
    stop_a_rank,
    take_turns,
)
from tracking.helpers import figure, fill_gpu, mib

pytestmark = [pytest.mark.gpu_only, pytest.mark.unsanitized, pytest.mark.exclusive, pytest.mark.timeout(600)]

RANKS = 2
RANK_MIB = setting("JOB_MIB", 8192)
NCCL_SETTINGS = {
    "NCCL_MULTI_RANK_GPU_ENABLE": 1,
    "NCCL_NVLS_ENABLE": 0,
    "NCCL_IB_DISABLE": 1,
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_RAS_ENABLE": 0,
    "NCCL_MAX_CTAS": 4,
}
# On one GPU NCCL never goes through host memory, whatever it is told.
TRANSPORTS = {"vmm": {}, "ipc": {"NCCL_CUMEM_ENABLE": 0}}
QUICKEST = {"VACATE_FAST_SLEEP": "yes", "VACATE_HOST_CACHE": "auto", "VACATE_SLEEP_CONTEXT": "keep"}


def start_job(lab, name, env, shim=True, mib=RANK_MIB):
    preloads = f"{lab.shim if shim else ''} {setting('TEST_NCCL', '')}"
    env = env | NCCL_SETTINGS | {"LD_PRELOAD": preloads}

    def start(index, name):
        words = (index, RANKS, mib, lab.folder / f"{name}.store")
        return start_script(lab, "nccl_rank.py", *words, needs=["torch"], env=env | {"VACATE_NAME": name})

    return Job(lab, RANKS, start, name)


def test_ranks_are_one_job_and_sleep_by_idleness_however_nccl_joins_them(lab):
    jobs = {
        name: start_job(lab, name, settings | {"VACATE_IDLE_SLEEP": "1s"}, mib=256)
        for name, settings in TRANSPORTS.items()
    }
    with Checks() as check:
        for name, job in jobs.items():
            with check(name):
                job.await_start().await_being_one()
                job.await_sleep()
                job.run_and_check(2)
                figure(f"ranks that are joined by {name} sleep and wake")
    assert len({job.await_being_one() for job in jobs.values()}) == len(jobs)


def card_bytes():
    return int(nvidia_smi("--query-gpu=memory.used")[0][0]) * MIB


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_job_that_has_begun_to_wake_keeps_the_room_of_its_other_rank(lab, transport):
    env = TRANSPORTS[transport] | {"VACATE_IDLE_SLEEP": "1h"}
    first, second = jobs = [start_job(lab, name, env, mib=1024) for name in ("first", "second")]
    for job in jobs:
        job.await_start().await_being_one()
    awake = card_bytes()
    for job in jobs:
        job.sleep()
    job_mib = (awake - card_bytes()) // len(jobs) // MIB
    fill_gpu(lab, job_mib * 5 // 4)

    lab.vacate("wake", first.ranks[0].pid)
    assert f"reserved for {first.name}" in call(second, 0)
    second.ask("until 1")
    first.run_and_check(2)
    first.sleep()
    assert second.ask("check") == ["1"] * RANKS


def sleep_and_wake(job):
    """Gives what the card had in use while the job slept, and the seconds of the wake."""
    job.sleep()
    asleep = card_bytes()
    job.run_and_check(2)
    return asleep, max(map(float, job.ask("launch")))


def test_ranks_give_up_their_memory_and_give_the_same_output(lab):
    empty = card_bytes()
    bare, job = start_job(lab, "bare", {}, shim=False), start_job(lab, "model", QUICKEST)
    assert job.await_start().ask("output") == bare.await_start().ask("output")
    bare.kill()
    job.await_being_one()
    job.run_and_check(2)
    held = card_bytes() - empty
    one_copy = float(job.ranks[0].ask("copy")) * RANKS * RANK_MIB * MIB / GIB
    job.ask("launch")

    # The cache is pinned in the background after the first sleep.
    deadline = time.monotonic() + setting("JOB_PINNING_SECONDS", 30)
    first = latest = sleep_and_wake(job)[1]
    while latest > 1.3 * one_copy and time.monotonic() < deadline:
        time.sleep(1)
        latest = sleep_and_wake(job)[1]

    left, wakes = zip(*(sleep_and_wake(job) for _ in in_time(setting("JOB_SLEEPS", 50))), strict=True)
    given_up, wake = 1 - (max(left) - empty) / held, statistics.median(wakes)
    figure(
        f"{len(wakes)} sleeps of {RANKS} ranks gave up at least {given_up:.1%} of {mib(held)}; "
        f"the median wake took {wake:.3f} s, {wake / one_copy:.2f}x of one copy, "
        f"the slowest {max(wakes):.3f} s and the first {first:.3f} s"
    )
    assert given_up >= 0.85
    assert wake <= 1.3 * one_copy


def test_the_busy_job_takes_turns_with_a_third_server(lab):
    job = start_job(lab, "model", variables(turn="100ms"))
    server = Member(lab, turn="100ms")
    job.await_start().await_being_one()
    job.run_and_check(2)
    fill_gpu(lab, 768)
    job.make_busy()
    units = RANKS * RANK_MIB // server.unit
    server.take(units, block=units)

    waits = take_turns(job, server, setting("JOB_SWITCHES", 100) // 2)
    figure(
        f"in {2 * len(waits)} switches the server waited {statistics.median(waits):.2f} s in the median, and "
        f"at most {max(waits):.2f} s"
    )
    chance = new_chance()
    after_stops = [stop_a_rank(job, server, chance) for _ in range(setting("JOB_STOPS", 5))]
    job.run_and_check()
    job.make_busy()
    after_kill = kill_a_rank(job, server, chance)
    figure(
        f"it waited at most {max(after_stops):.2f} s after each of {len(after_stops)} stops of a rank, and "
        f"{after_kill:.2f} s after a kill"
    )
    server.do("check")
    assert max(*waits, *after_stops, after_kill) < LONGEST_WAIT
