"""A member's new context and another's leaving one, where the first would take the room of the second."""

import signal
import time

import pytest
from harness import wait_until
from moments.staging import Hold
from scenario.helpers import fill_gpu, put_to_sleep
from share.members import BLOCK, PATIENCE, Member, check_and_finish

pytestmark = pytest.mark.exclusive

# With the stacks that a sleep drops first, a new context fits and leaves about 12 MiB.
TIGHT_MIB = 276


def holder_and_newcomer(lab, free_mib, holder_env=None, newcomer_env=None):
    holder, newcomer = Member(lab, BLOCK, env=holder_env), Member(lab, starts=False, env=newcomer_env)
    # It answers once it has joined.
    newcomer.steps()
    fill_gpu(lab, free_mib - BLOCK * holder.unit)
    return holder, newcomer


def begin_checkpoint(lab, member):
    sleep = lab.start(lab.command, "sleep", member.pid, shim=False)
    wait_until(member.is_checkpointing, "a checkpoint", PATIENCE, interval=0.001)
    return sleep


def during_a_checkpoint(lab, free_mib=TIGHT_MIB):
    """Only the simulator can be held there. On a GPU the newcomer starts as the checkpoint begins."""
    hold = Hold(lab, "CHECKPOINT")
    holder, newcomer = holder_and_newcomer(lab, free_mib, holder_env=hold.env)
    sleep = begin_checkpoint(lab, holder)
    if not lab.on_gpu:
        hold.await_arrival(holder.process)
    newcomer.send("start")
    # For it to take all that it is going to.
    time.sleep(0.5)
    return holder, newcomer, hold, sleep


def during_a_creation(lab, holder_env=None):
    hold = Hold(lab, "CONTEXT")
    holder, newcomer = holder_and_newcomer(lab, TIGHT_MIB, holder_env, hold.env)
    newcomer.send("start")
    hold.await_arrival(newcomer.process)
    assert newcomer.entry().context_begun_at
    return holder, newcomer, hold


def expect_both_to_succeed(holder, newcomer, sleep):
    sleep.finish(timeout=PATIENCE)
    newcomer.expect()
    assert not holder.has_context() and not holder.warnings()
    assert not holder.is_checkpointing() and not newcomer.entry().context_begun_at
    newcomer.process.finish(timeout=PATIENCE)
    check_and_finish(holder)


@pytest.mark.concurrent
def test_a_new_context_waits_for_a_checkpoint(lab):
    holder, newcomer, hold, sleep = during_a_checkpoint(lab)
    hold.release()
    expect_both_to_succeed(holder, newcomer, sleep)


@pytest.mark.sim_only
@pytest.mark.concurrent
def test_a_checkpoint_waits_for_a_new_context(lab):
    checkpoint = Hold(lab, "CHECKPOINT")
    holder, newcomer, creation = during_a_creation(lab, checkpoint.env)
    sleep = begin_checkpoint(lab, holder)
    # For each to get as far as it is going to.
    time.sleep(0.5)
    creation.release()
    time.sleep(0.5)
    checkpoint.release()
    expect_both_to_succeed(holder, newcomer, sleep)


@pytest.mark.sim_only
def test_a_new_context_that_waits_is_in_no_checkpoints_way(lab):
    _, newcomer, _, _ = during_a_checkpoint(lab)
    assert not any(newcomer.entry().context_begun_at for _ in range(5000))
    assert newcomer.process.device_bytes() == 0


@pytest.mark.sim_only
def test_after_its_wait_a_new_context_leaves_the_room_of_a_restore_that_has_stopped(lab):
    restore = Hold(lab, "RESTORE")
    restorer = Member(lab, env=restore.env)
    put_to_sleep(lab, restorer.pid)
    # Room for the restore beside the checkpoint, but not for a new context too.
    holder, newcomer, _, _ = during_a_checkpoint(lab, 860)
    restorer.send("take 2 2 plain")
    restore.await_arrival(restorer.process)
    for member in (restorer, holder):
        member.process.send_signal(signal.SIGSTOP)
    newcomer.await_reason("stopped")
    assert newcomer.process.device_bytes() == 0


@pytest.mark.sim_only
@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_new_context_goes_on_without_a_checkpoint(lab, mishap):
    holder, newcomer, _, _ = during_a_checkpoint(lab)
    holder.process.send_signal(mishap)
    # Well before it would give up waiting.
    assert newcomer.process.read_line(PATIENCE / 2) == "ok"


@pytest.mark.sim_only
def test_a_new_context_gives_up_on_a_checkpoint_that_hangs(lab):
    _, newcomer, _, _ = during_a_checkpoint(lab)
    assert newcomer.process.read_line(2 * PATIENCE) == "ok"


@pytest.mark.sim_only
@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP, 0], ids=["killed", "stopped", "hung"])
def test_a_checkpoint_goes_on_without_a_new_context(lab, mishap):
    holder, newcomer, _ = during_a_creation(lab)
    newcomer.process.send_signal(mishap)
    lab.vacate("sleep", holder.pid, timeout=PATIENCE)
    assert not holder.has_context()
