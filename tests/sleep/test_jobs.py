"""Ranks that share memory are one job, for the command too."""

import re

import pytest
from harness import GIB, MIB, wait_until
from share.members import BLOCK, MODEL, settle, unit_of
from sleep.ranks import setting, start_ring
from sleep.sleepers import FAST

WAYS = {way: FAST | {"RANK_WAY": way} for way in ("descriptor", "fabric", "ipc", "pool", "file")} | {
    "ipc of the driver's": {"RANK_WAY": "ipc"}
}


@pytest.mark.parametrize("way", WAYS)
def test_ranks_are_one_job_for_as_long_as_they_share_memory(lab, way):
    # Opposite ranks of the first share nothing directly.
    job, other = start_ring(lab, 4, BLOCK, WAYS[way]), start_ring(lab, 2, BLOCK, WAYS[way], "other")
    assert job.await_being_one() != other.await_being_one()
    job.run_and_check(1)
    if FAST.items() <= WAYS[way].items():
        job.sleep()
        assert not any(status["sleep"]["checkpointed"] for status in job.statuses())
    else:
        assert "is shared with another process" in lab.vacate("sleep", job.name, status=1).stderr
    job.run_and_check(1)

    job.ask("close")
    job.ask("leave")
    wait_until(lambda: not any(status["job"] for status in job.statuses()), "the end of the job")
    for rank in job.ranks:
        lab.vacate("sleep", rank.pid)
    assert all(status["sleep"]["checkpointed"] for status in job.statuses())
    other.ranks.pop(0).kill()
    wait_until(lambda: not other.statuses()[0]["job"], "the last rank to be alone")


@pytest.mark.parametrize("way", WAYS)
def test_a_job_ends_with_its_last_import_whatever_else_is_shared(lab, way):
    """As when a trainer has sent its weights to a server, and each has ranks of its own."""
    job = start_ring(lab, 2, BLOCK, WAYS[way])
    name = job.await_being_one()
    job.ask("hoard")
    job.ranks[0].ask("close")
    settle()
    assert job.await_being_one() == name
    job.ranks[1].ask("close")
    wait_until(lambda: not any(status["job"] for status in job.statuses()), "the end of the job")


@pytest.mark.sim_only
def test_ps_and_top_show_a_job_as_one(lab):
    job = start_ring(lab, 2, BLOCK, FAST)
    job.await_being_one()
    first, second = sorted(rank.pid for rank in job.ranks)
    held = f"{sum(status['held_bytes'] for status in job.statuses()) / GIB:.2f} GiB"
    lines = [" ".join(line.split()) for line in lab.vacate("ps").stdout.splitlines()]
    lines = [line for line in lines if line.split()[1:2] == [job.name]]
    assert [line.split()[0] for line in lines] == ["job", str(first), str(second)]
    assert re.fullmatch(rf"job {job.name} awake 0 {held} .* 2 ranks", lines[0])

    (row,) = re.findall(rf"^ *(\d+) +{job.name} (.*)", lab.vacate("top", "--once").stdout, re.MULTILINE)
    assert int(row[0]) == first
    assert re.match(rf"\(2 ranks\) +(0 +)?awake +{held} +{2 * (BLOCK + 3)} MiB ", row[1])


def test_one_command_puts_a_job_to_sleep_and_its_next_step_wakes_it(lab):
    job = start_ring(lab, 2, MODEL, FAST)
    job.await_being_one()
    for _ in range(setting("JOB_SLEEPS", 3)):
        job.run_and_check(2)
        job.sleep()
        assert all(status["sleep"]["moved_bytes"] >= MODEL * unit_of(lab) * MIB for status in job.statuses())
    job.run_and_check(2)


def test_idle_ranks_sleep_and_one_that_wakes_first_waits_for_the_other(lab):
    job = start_ring(lab, 2, BLOCK, {"VACATE_IDLE_SLEEP": "300ms"})
    first, second = job.ranks
    job.await_sleep()
    first.ask("until 1")
    wait_until(lambda: job.statuses()[0]["state"] == "awake", "the first to wake")
    assert "did not drain" in lab.vacate("sleep", first.pid, status=1).stderr
    assert (first.ask("steps"), job.statuses()[1]["state"]) == ("0", "asleep")
    job.run_and_check()
    assert second.ask("steps") == "1"
