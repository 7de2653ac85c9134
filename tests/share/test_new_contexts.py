"""A member's new context and another's leaving one, where the first would take the room of the second."""

import signal
import time

import pytest
from harness import wait_until
from moments.staging import Hold
from scenario.helpers import fill_gpu, put_to_sleep
from share.members import BLOCK, PATIENCE, Member, check_and_finish
from sleep.sleepers import said_by

pytestmark = pytest.mark.exclusive

# With the stacks that a sleep drops first, a new context fits and leaves about 12 MiB.
TIGHT_MIB, AMPLE_MIB = 276, 4096


def holder_and_newcomer(lab, free_mib, holder_env=None, newcomer_env=None):
    holder, newcomer = Member(lab, BLOCK, env=holder_env), Member(lab, starts=False, env=newcomer_env)
    fill_gpu(lab, free_mib - BLOCK * holder.unit)
    return holder, newcomer


def begin_sleep(lab, member):
    return lab.start(lab.command, "sleep", member.pid, shim=False)


def during_a_checkpoint(lab, free_mib):
    """Only the simulator can be held there. On a GPU the newcomer starts as the context begins to leave."""
    hold = Hold(lab, "CHECKPOINT")
    holder, newcomer = holder_and_newcomer(lab, free_mib, holder_env=hold.env)
    sleep = begin_sleep(lab, holder)
    if lab.on_gpu:
        wait_until(lambda: holder.entry().checkpoint_room, "a leaving context", PATIENCE, interval=0)
    else:
        hold.await_arrival(holder.process)
    newcomer.send("start")
    return holder, newcomer, hold, sleep


def during_a_creation(lab, free_mib, holder_env=None):
    hold = Hold(lab, "CONTEXT")
    holder, newcomer = holder_and_newcomer(lab, free_mib, holder_env, hold.env)
    newcomer.send("start")
    hold.await_arrival(newcomer.process)
    assert newcomer.is_making_context()
    return holder, newcomer, hold


@pytest.mark.concurrent
def test_a_new_context_waits_for_a_checkpoint(lab):
    holder, newcomer, hold, sleep = during_a_checkpoint(lab, TIGHT_MIB)
    # For it to take all that it is going to.
    time.sleep(0.5)
    hold.release()
    sleep.finish(timeout=PATIENCE)
    newcomer.expect()
    assert not holder.has_context() and not holder.warnings()
    check_and_finish(newcomer, holder)


@pytest.mark.sim_only
def test_a_new_context_that_waits_is_in_no_checkpoints_way(lab):
    _, newcomer, _, _ = during_a_checkpoint(lab, TIGHT_MIB)
    time.sleep(0.5)
    assert not any(newcomer.is_making_context() for _ in range(5000))


@pytest.mark.sim_only
def test_after_its_wait_a_new_context_leaves_the_room_of_a_restore_that_has_stopped(lab):
    restore = Hold(lab, "RESTORE")
    restorer = Member(lab, env=restore.env)
    put_to_sleep(lab, restorer.pid)
    # Room for the restore beside the checkpoint, but not for a new context too.
    holder, newcomer, _, _ = during_a_checkpoint(lab, 860)
    time.sleep(0.5)
    restorer.send("take 2 2 plain")
    restore.await_arrival(restorer.process)
    for member in (restorer, holder):
        member.process.send_signal(signal.SIGSTOP)
    newcomer.await_reason("stopped")
    assert newcomer.process.device_bytes() == 0


@pytest.mark.sim_only
@pytest.mark.concurrent
def test_a_checkpoint_waits_for_a_new_context_and_is_not_tried_without_room(lab):
    checkpoint = Hold(lab, "CHECKPOINT")
    holder, newcomer, creation = during_a_creation(lab, TIGHT_MIB, checkpoint.env)
    sleep = begin_sleep(lab, holder)
    wait_until(lambda: holder.entry().checkpoint_room, "a leaving context")
    # For it to get as far as it is going to.
    time.sleep(0.5)
    creation.release()
    newcomer.expect()
    checkpoint.release()
    assert "too full" in said_by(sleep.finish())
    newcomer.process.finish()
    put_to_sleep(lab, holder.pid)
    check_and_finish(holder)


@pytest.mark.sim_only
def test_a_context_stays_for_now_if_a_new_one_takes_too_long(lab):
    holder, newcomer, hold = during_a_creation(lab, TIGHT_MIB)
    assert "too full" in said_by(lab.vacate("sleep", holder.pid))
    hold.release()
    newcomer.expect()
    newcomer.process.finish()
    put_to_sleep(lab, holder.pid)


@pytest.mark.sim_only
def test_a_member_that_has_its_context_keeps_no_checkpoint_waiting(lab):
    holder, newcomer = holder_and_newcomer(lab, 1024)
    newcomer.do("start")
    put_to_sleep(lab, holder.pid)


@pytest.mark.sim_only
@pytest.mark.parametrize("mishap", [None, signal.SIGKILL, signal.SIGSTOP], ids=["room", "killed", "stopped"])
class TestNobodyWaitsInVain:
    def test_for_a_checkpoint(self, lab, mishap):
        holder, newcomer, _, _ = during_a_checkpoint(lab, TIGHT_MIB if mishap else AMPLE_MIB)
        if mishap:
            holder.process.send_signal(mishap)
        # Well before it would give up waiting.
        assert newcomer.process.read_line(PATIENCE / 2) == "ok"

    def test_for_a_new_context(self, lab, mishap):
        holder, newcomer, _ = during_a_creation(lab, TIGHT_MIB if mishap else AMPLE_MIB)
        if mishap:
            newcomer.process.send_signal(mishap)
        put_to_sleep(lab, holder.pid)
