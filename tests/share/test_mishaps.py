"""Members that are killed, stopped or ended, and calls in the middle of another's restore."""

import re
import signal
import time

import pytest
from harness import wait_until
from share.members import (
    BLOCK,
    CONTEXT_MIB,
    MODEL,
    NEVER,
    PATIENCE,
    ROOM_FOR_ONE,
    Member,
    check_and_finish,
    leave_free,
    settle,
)
from sleep.moments.staging import Hold
from tracking.helpers import fill_gpu

pytestmark = pytest.mark.exclusive
# A launch with a large frame takes nearly all of this.
LOCAL_MEMORY_MIB = 4200


@pytest.mark.parametrize("fate", ["killed", "continued"])
def test_a_stopped_member_holds_up_only_one_that_needs_its_memory(lab, fate):
    stopped, needy = (Member(lab, sleep_context="keep") for _ in range(2))
    # Or its stacks would make the room.
    modest = Member(lab, pin="yes")
    leave_free(lab, ROOM_FOR_ONE)
    stopped.take(MODEL)
    settle(stopped)
    stopped.process.send_signal(signal.SIGSTOP)
    needy.send(needy.taking(MODEL, block=MODEL))
    assert f"pid {stopped.pid}" in needy.await_reason("stopped")
    modest.take(BLOCK)
    modest.process.finish()
    stopped.process.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGCONT)
    needy.expect()
    needy.process.finish()
    if fate == "continued":
        check_and_finish(stopped)


@pytest.mark.sim_only
def test_the_memory_of_a_killed_member_may_come_late(lab):
    killed, needy = (Member(lab, sleep_context="keep") for _ in range(2))
    # It stands in for the driver, which takes a while to free what a process held.
    lingering = Member(lab, process=lab.start("share/member", shim=False))
    leave_free(lab, ROOM_FOR_ONE)
    killed.take(MODEL)
    settle(killed)
    killed.process.send_signal(signal.SIGSTOP)
    needy.send(needy.taking(MODEL, block=MODEL))
    needy.await_reason("stopped")
    needy.process.send_signal(signal.SIGSTOP)
    killed.process.kill()
    lingering.do(f"array {MODEL + CONTEXT_MIB}")
    needy.process.send_signal(signal.SIGCONT)
    time.sleep(1)
    lingering.process.finish()
    needy.expect()


@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_waiter_that_is_killed_or_stopped_loses_its_place(lab, mishap):
    holder, first, second = (Member(lab, turn=NEVER, sleep_context="keep") for _ in range(3))
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    holder.make_busy()
    for member in (first, second):
        member.send(member.taking(MODEL, block=MODEL))
        member.await_reason()
    first.process.send_signal(mishap)
    holder.ask("rest")
    second.expect()
    if mishap == signal.SIGSTOP:
        first.process.send_signal(signal.SIGCONT)
        first.expect()
    check_and_finish(second, holder)


def test_a_member_that_has_yielded_ends_without_taking_its_room_back(lab):
    holder, newcomer = Member(lab), Member(lab)
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    newcomer.take(MODEL)
    holder.do("drop")
    holder.process.finish(timeout=PATIENCE)
    assert newcomer.yielded() == 0
    newcomer.process.finish()
    assert not [path for path in lab.vacate_dir.iterdir() if path.suffix in (".member", ".notice")]


@pytest.mark.sim_only
@pytest.mark.parametrize("nth", [1, 2], ids=["before the first round", "after the last"])
def test_a_wake_in_rounds_survives_a_failed_wait(lab, nth):
    members = [Member(lab, sleep_context="keep", turn="1ms", log="debug") for _ in range(2)]
    leave_free(lab, ROOM_FOR_ONE)
    for member in members:
        member.take(MODEL)

    # A waker that is slow to look finds all of its room at once.
    def fails_in_rounds():
        waker = members[0]
        members.reverse()
        before = len(waker.process.stderr)
        waker.do(f"fail_wait {nth}")
        waker.do("check")
        waker.do("fail_wait 0")
        waker.do("change")
        return re.search(
            "(?s)(?=.*injected error)(.*waking -> waiting_for_room){2}", waker.process.stderr[before:]
        )

    wait_until(fails_in_rounds, "a wake in rounds")
    check_and_finish(*members)


def restorer_and_runner(lab, **options):
    """The first is in the middle of its restore. There is room for that, or for the second's call."""
    hold = Hold(lab, "RESTORE")
    restorer, runner = Member(lab, BLOCK, env=hold.env, **options), Member(lab, wait="1s")
    lab.vacate("sleep", restorer.pid)
    fill_gpu(lab, LOCAL_MEMORY_MIB)
    restorer.send("check")
    hold.await_arrival(restorer.process)
    return restorer, runner, hold


@pytest.mark.sim_only
@pytest.mark.concurrent
def test_a_restore_asks_for_the_room_that_a_launch_took_in_its_middle(lab):
    restorer, runner, hold = restorer_and_runner(lab)
    runner.do("large_frame")
    runner.do("take 200 1 plain")
    hold.release()
    restorer.expect()
    restorer.process.wait_stderr("the restore waited")
    assert runner.yielded()
    restorer.process.finish()
    check_and_finish(runner)


@pytest.mark.sim_only
def test_an_allocation_behind_a_restore_that_cannot_ask_gives_up(lab):
    restorer, runner, hold = restorer_and_runner(lab, share="no")
    runner.do("large_frame")
    runner.do("take 128 1 plain")
    hold.release()
    restorer.await_reason("middle of its restore")
    # An idle member hears of a reservation when it turns busy.
    runner.make_busy().ask("rest")
    assert runner.ask("take 16 16 vmm") == "out of memory"
    assert "whose restore is waiting too" in runner.warnings()[0]
    runner.process.finish()
    restorer.expect()


@pytest.mark.sim_only
@pytest.mark.parametrize("mishap", [0, signal.SIGKILL, signal.SIGSTOP], ids=["hung", "killed", "stopped"])
def test_the_others_run_beside_a_restore_that_does_not_end(lab, mishap):
    restorer, runner, _ = restorer_and_runner(lab)
    restorer.process.send_signal(mishap)
    runner.take(BLOCK)
    assert runner.yielded() == 0
    check_and_finish(runner)


@pytest.mark.sim_only
def test_the_room_of_a_member_that_is_stopped_in_its_restore_can_be_used(lab):
    restorer, runner, hold = restorer_and_runner(lab)
    restorer.process.send_signal(signal.SIGSTOP)
    ballast = fill_gpu(lab, 4 * BLOCK)
    # It knows of the reservation once it is busy.
    runner.make_busy().take(BLOCK)
    runner.ask("rest")
    ballast.finish()
    restorer.process.send_signal(signal.SIGCONT)
    hold.release()
    restorer.expect()
    restorer.process.finish()
    check_and_finish(runner)


@pytest.mark.sim_only
def test_a_pool_block_that_needs_no_room_does_not_wait_for_a_restore(lab):
    restorer, runner, _ = restorer_and_runner(lab, share="no")
    runner.do(f"idle_pool {2 * BLOCK}")
    fill_gpu(lab, 4 * BLOCK)
    runner.make_busy().await_offer_of_trim()
    runner.take(BLOCK, kind="pool")


@pytest.mark.sim_only
def test_a_stopped_member_does_not_prevent_a_restore(lab):
    sleeper, stopped = Member(lab, BLOCK), Member(lab)
    lab.vacate("sleep", sleeper.pid)
    stopped.process.send_signal(signal.SIGSTOP)
    check_and_finish(sleeper)
