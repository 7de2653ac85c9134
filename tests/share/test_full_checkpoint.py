"""A checkpoint needs some free GPU memory, and one that lacks it is the process's last."""

import signal
import time

import pytest
from harness import wait_until
from share.members import BLOCK, CONTEXT_MIB, Member, check_and_finish, settle
from sleep.moments.staging import Hold
from sleep.sleepers import said_by
from tracking.helpers import fill_gpu, put_to_sleep

pytestmark = pytest.mark.exclusive
CUDA_ERRORS = {"out of memory": 2, "unknown": 999}


@pytest.mark.sim_only
def test_none_is_tried_on_a_full_gpu(lab):
    # Its stacks would make the room.
    holder = Member(lab, BLOCK, env={"SIM_FAULT": "call=cuCtxSetLimit,thread=vacate,repeat=1,error=999"})
    filler = fill_gpu(lab, 0)
    assert "too full" in said_by(lab.vacate("sleep", holder.pid))
    filler.finish()
    put_to_sleep(lab, holder.pid)
    check_and_finish(holder)


@pytest.mark.sim_only
def test_a_wake_leaves_room_for_the_checkpoint_that_it_asks_for(lab):
    hold = Hold(lab, "CHECKPOINT")
    waker = Member(lab, 512, sleep_context="keep")
    fill_gpu(lab, 128)
    settle(waker)
    # With so little room, the waker can't come back beside any context.
    holder = Member(lab, BLOCK, env=hold.env)
    settle(holder)
    waker.send("check")
    hold.await_arrival(holder.process)
    # For the waker to take all that it is going to.
    time.sleep(0.5)
    hold.release()
    waker.expect()
    assert not holder.has_context() and not holder.warnings()


def holder_of_an_array(lab, **options):
    """It has little to give but its context, and beside it 150 MiB are free."""
    holder = Member(lab, **options)
    fill_gpu(lab, 2200)
    holder.do("array 2048")
    holder.do("take 2 2 plain")
    settle(holder)
    return holder


def release_and_check(hold, holder, *takers):
    # For them to take all that they are going to.
    time.sleep(0.5)
    hold.release()
    for taker in takers:
        taker.expect()
    assert not holder.has_context() and not holder.warnings()


@pytest.mark.sim_only
@pytest.mark.parametrize(
    "command", ["idle_pool 1024", "take 512 4 plain", "take 512 1 plain", "take 512 4 vmm"]
)
def test_a_load_in_many_blocks_leaves_room_for_the_checkpoint_that_it_asks_for(lab, command):
    hold, newcomer = Hold(lab, "CHECKPOINT"), Member(lab)
    holder = holder_of_an_array(lab, env=hold.env)
    newcomer.send(command)
    hold.await_arrival(holder.process)
    release_and_check(hold, holder, newcomer)


@pytest.mark.sim_only
def test_a_member_that_is_stopped_in_its_checkpoint_keeps_no_free_memory(lab):
    hold, newcomer = Hold(lab, "CHECKPOINT"), Member(lab)
    holder = holder_of_an_array(lab, env=hold.env)
    newcomer.send("take 384 384 vmm")
    hold.await_arrival(holder.process)
    holder.process.send_signal(signal.SIGSTOP)
    newcomer.expect()
    holder.process.send_signal(signal.SIGCONT)
    hold.release()
    check_and_finish(newcomer, holder)


@pytest.mark.sim_only
@pytest.mark.parametrize("error", CUDA_ERRORS)
def test_a_member_whose_checkpoint_fails_still_gives_its_memory(lab, error):
    fault = f"call=cuCheckpointProcessCheckpoint,repeat=1,error={CUDA_ERRORS[error]}"
    holder, newcomer = Member(lab, BLOCK, env={"SIM_FAULT": fault}), Member(lab)
    fill_gpu(lab, 64)
    settle(holder)
    assert newcomer.ask(f"take {CONTEXT_MIB} {CONTEXT_MIB} vmm") == "out of memory"
    holder.do("check")
    settle(holder)
    before = holder.yielded()
    newcomer.do("take 72 72 vmm")
    wait_until(lambda: holder.yielded() > before, "another yield")
    assert not holder.status()["sleep"]["cannot_yield"]


@pytest.mark.sim_only
def test_a_sleep_that_failed_is_tried_again_by_one_that_is_partly_asleep(lab):
    holder = Member(lab, 4 * BLOCK, env={"SIM_FAULT": "call=cuCheckpointProcessLock,error=999"})
    newcomer = Member(lab)
    fill_gpu(lab, 64)
    settle(holder)
    newcomer.do("take 72 72 vmm")
    holder.await_yield()
    assert "checkpoint failed" in said_by(lab.vacate("sleep", holder.pid, status=1))
    put_to_sleep(lab, holder.pid)
