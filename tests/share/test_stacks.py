"""Members give their contexts' stacks before their contexts, and give what they offer."""

import pytest
from harness import wait_until
from share.members import (
    BLOCK,
    MODEL,
    ROOM_FOR_ONE,
    SPARE_STACKS_MIB,
    Member,
    check_and_finish,
    holder_and_newcomer,
    leave_free,
    settle,
    take_the_rest,
    variables,
)
from sleep.ranks import start_ring
from tracking.helpers import expect, fill_gpu

pytestmark = pytest.mark.exclusive


def test_a_context_that_cannot_leave_does_not_hold_back_the_stacks(lab):
    holder, newcomer = Member(lab), Member(lab)
    holder.do("host_memory 2")
    fill_gpu(lab, 64)
    settle(holder)
    expect(newcomer, "take 384 384 vmm", "out of memory")
    newcomer.do("take 160 160 vmm")


def test_a_context_that_cannot_leave_does_not_hold_back_later_memory(lab):
    holder, newcomer = Member(lab), Member(lab)
    holder.do("host_memory 2")
    leave_free(lab, ROOM_FOR_ONE)
    settle(holder)
    size = ROOM_FOR_ONE * holder.unit + 320
    expect(newcomer, f"take {size} {size} vmm", "out of memory")
    holder.take(MODEL)
    settle(holder)
    newcomer.take(MODEL)
    check_and_finish(holder, newcomer)


@pytest.mark.sim_only
def test_ranks_whose_stacks_stay_are_not_asked_for_ever(lab):
    fault = {"SIM_FAULT": "call=cuCtxSetLimit,thread=vacate,repeat=1,error=999"}
    job, server = start_ring(lab, 2, BLOCK, variables(sleep_context="keep") | fault), Member(lab)
    job.await_being_one()
    fill_gpu(lab, 64)
    settle()
    expect(server, "take 256 256 vmm", "out of memory")
    job.run_and_check(1)


def test_a_member_gives_no_more_stacks_than_it_can_get_back(lab):
    first, second = (Member(lab, sleep_context="keep") for _ in range(2))
    fill_gpu(lab, 64)
    settle(first, second)
    # Arrays can't move, so stacks are all that either has to give.
    while second.ask("array 16") == "ok":
        pass
    assert first.status()["sleep"]["yields"]
    assert first.ask("read_stack_limit") == "1024"


@pytest.mark.parametrize("model", [0, BLOCK])
def test_stacks_leave_before_a_context_and_the_last_of_them_make_its_room(lab, model):
    holder, newcomer, outsider = Member(lab, model), Member(lab), Member(lab, share="no")
    fill_gpu(lab, 64)
    settle(holder)
    size = model * holder.unit + 160
    newcomer.do(f"take {size} {size} vmm")
    holder.await_yield()
    assert holder.has_context()
    take_the_rest(outsider)
    newcomer.do("take 128 128 vmm")
    assert not holder.has_context()
    newcomer.do("drop")
    holder.do("check")
    assert holder.ask("read_stack_limit") == "1024"
    check_and_finish(holder, newcomer)


def without_stacks_and_with_just_their_room(lab, **options):
    """The simulated driver needs a little more than that. So does an H200, but not an H100."""
    holder, newcomer, outsider = Member(lab), Member(lab, **options), Member(lab, share="no")
    fill_gpu(lab, 64)
    settle(holder)
    newcomer.do("take 160 160 vmm")
    holder.await_yield()
    newcomer.do("drop")
    take_the_rest(outsider, SPARE_STACKS_MIB)
    settle(newcomer)
    return holder, newcomer, outsider


@pytest.mark.sim_only
def test_a_wake_that_runs_out_with_all_of_its_room_asks_for_more(lab):
    holder, newcomer, _ = without_stacks_and_with_just_their_room(lab)
    holder.do("check")
    assert holder.ask("read_stack_limit") == "1024"
    assert newcomer.status()["sleep"]["yields"] and newcomer.has_context()
    check_and_finish(holder, newcomer)


@pytest.mark.sim_only
def test_a_wake_that_runs_out_once_waits_for_no_turn_and_moves_nobody(lab):
    outsider = Member(lab, share="no")
    holder, newcomer = holder_and_newcomer(lab)
    newcomer.take(MODEL)
    newcomer.do("drop")
    holder.await_yield()
    # What has left the holder, in whole blocks.
    take_the_rest(outsider, 6 * BLOCK)
    newcomer.make_busy()
    holder.do("fail_wait 1 2")
    holder.do("check")
    assert "injected error 2" in holder.process.stderr
    assert not newcomer.yielded()


@pytest.mark.sim_only
def test_a_wake_whose_stacks_are_refused_holds_what_it_did_before(lab):
    holder, newcomer, outsider = without_stacks_and_with_just_their_room(lab, pin="yes")
    free = outsider.figures("free_memory")[0]
    assert lab.vacate("wake", holder.pid, "--timeout", "1s", status=None).returncode
    wait_until(lambda: holder.status()["state"] == "asleep", "the wake to be given up")
    assert outsider.figures("free_memory")[0] == pytest.approx(free, abs=8)
    outsider.do("drop")
    check_and_finish(holder, newcomer)


def test_a_pair_that_has_lost_its_spare_room_takes_turns_and_keeps_its_contexts(lab):
    """On a GPU, pinning the copies on the host takes some of the card."""
    outsider = Member(lab, share="no")
    members = first, second = holder_and_newcomer(lab)
    second.take(MODEL)
    # The second has less than the first, so all of its memory is too little for it.
    first.do("take 32 32 vmm")
    settle(first)
    second.do("check")
    take_the_rest(outsider)
    for member in members * 2:
        member.do("check")
        member.do("change")
        assert first.has_context() and second.has_context()
        settle(member)
    check_and_finish(*members)
