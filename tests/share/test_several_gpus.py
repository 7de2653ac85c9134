"""Members on a machine with several GPUs. Each sees them in an order of its own."""

import signal

import pytest
from harness import wait_until
from share.members import (
    BLOCK,
    CONTEXT_MIB,
    EXCESS,
    MODEL,
    NEVER,
    PATIENCE,
    ROOM_FOR_ONE,
    SPARE_STACKS_MIB,
    Member,
    check_and_finish,
    leave_free_on,
    seeing,
    settle,
    take_the_rest,
)

pytestmark = [pytest.mark.exclusive, pytest.mark.sim_only]


@pytest.fixture(autouse=True)
def two_gpus(lab):
    lab.env["SIM_DEVICES"] = 2


def member_on(lab, *gpus, **options):
    """It has a context on each of these, and sees no others."""
    member = Member(lab, starts=False, env=seeing(*gpus), **options)
    for device in range(len(gpus)):
        member.do(f"start {device}")
    return member


def take_on(member, *devices, units=MODEL):
    for device in devices:
        member.do(f"start {device}")
        member.take(units)


def wakes(member):
    return member.status()["sleep"]["wakes"]


def test_a_member_asks_only_on_the_gpu_that_it_lacks(lab):
    first, second, both = member_on(lab, 0), member_on(lab, 1), member_on(lab, 1, 0)
    leave_free_on(lab, ROOM_FOR_ONE, 0, 1)
    first.take(MODEL)
    second.take(MODEL)
    settle(first, second)
    take_on(both, 0)
    second.await_yield()
    assert first.yielded() == 0
    second.do("check")
    both.do("check")
    assert first.yielded() == 0
    check_and_finish(first, second, both)


def test_a_member_gives_only_on_the_gpu_that_is_asked_for(lab):
    both, newcomer = member_on(lab, 1, 0), member_on(lab, 0)
    leave_free_on(lab, ROOM_FOR_ONE, 0, 1)
    take_on(both, 0, 1)
    settle(both)
    newcomer.take(MODEL // 2)
    both.await_yield()
    assert both.yielded() <= MODEL // 2 - (ROOM_FOR_ONE - MODEL) + EXCESS
    check_and_finish(both, newcomer)


@pytest.mark.parametrize("kind", ["pool", "vmm"])
def test_room_is_asked_for_where_the_block_is_and_not_where_the_context_is(lab, kind):
    first, second, both = member_on(lab, 0), member_on(lab, 1), member_on(lab, 0, 1)
    leave_free_on(lab, ROOM_FOR_ONE, 0, 1)
    first.take(MODEL)
    second.take(MODEL)
    settle(first, second)
    both.do(f"take_afar {MODEL} 0 {kind}")
    first.await_yield()
    assert second.yielded() == 0


def test_a_context_gets_its_room_on_its_own_gpu(lab):
    first, second = member_on(lab, 0), member_on(lab, 1)
    both = Member(lab, env=seeing(0, 1))
    leave_free_on(lab, ROOM_FOR_ONE, 0)
    leave_free_on(lab, CONTEXT_MIB - MODEL // 4, 1)
    first.take(MODEL)
    second.take(MODEL)
    settle(first, second)
    both.do("start 1")
    second.await_yield()
    assert first.yielded() == 0


def test_each_gpu_is_told_what_can_be_had_there(lab):
    holder, both = member_on(lab, 1, sleep_context="keep"), member_on(lab, 1, 0)
    leave_free_on(lab, ROOM_FOR_ONE, 0, 1)
    holder.take(MODEL)
    settle(holder)
    for device, gpu in ((0, 1), (1, 0)):
        both.do(f"start {device}")
        room = ROOM_FOR_ONE + SPARE_STACKS_MIB * (gpu == 1)
        assert both.figures(f"free_memory {gpu}") == pytest.approx([room] * 3, abs=16)


def displaced_from_both(lab, **options_of_second):
    both, first = member_on(lab, 0, 1), member_on(lab, 0)
    second = member_on(lab, 1, **options_of_second)
    leave_free_on(lab, ROOM_FOR_ONE, 0, 1)
    take_on(both, 0, 1)
    settle(both)
    first.take(MODEL)
    second.take(MODEL)
    settle(first, second)
    return both, first, second


def test_nobody_gives_until_all_gpus_can_be_had(lab):
    both, idle, busy = displaced_from_both(lab, turn=NEVER)
    busy.make_busy()
    both.send("check")
    both.await_reason(f"its turn on GPU 1, after .*{busy.pid}")
    settle()
    assert idle.yielded() == 0
    busy.ask("rest")
    both.expect()
    idle.await_yield()
    check_and_finish(both, idle, busy)


def test_one_that_is_blocked_on_one_gpu_is_in_nobodys_way_on_the_other(lab):
    newcomer = member_on(lab, 0)
    both, idle, stopped = displaced_from_both(lab)
    stopped.process.send_signal(signal.SIGSTOP)
    both.send("check")
    both.await_reason("GPU 1 .* is stopped")
    idle.do("check")
    newcomer.take(MODEL)
    stopped.process.send_signal(signal.SIGCONT)
    both.expect()
    check_and_finish(both, idle, stopped, newcomer)


def test_two_that_each_hold_one_gpu_and_want_the_other_both_get_on(lab):
    members = member_on(lab, 0, 1, turn="10ms"), member_on(lab, 1, 0, turn="10ms")
    leave_free_on(lab, ROOM_FOR_ONE, 0, 1)
    for member in members:
        take_on(member, 0)
        member.do("start 1")
    for member in members:
        member.send(member.taking(MODEL))
    for member in members:
        member.expect()
        member.do("busy 2")
    for member in members:
        wait_until(lambda member=member: wakes(member) >= 2, "two turns", 2 * PATIENCE, interval=0.2)
    for member in members:
        member.ask("rest")
    check_and_finish(*members)


def test_members_on_different_gpus_do_not_wait_for_each_other(lab):
    """All of them see both GPUs."""
    busy, waiter = (Member(lab, env=seeing(0, 1), turn=NEVER) for _ in range(2))
    others = [Member(lab, env=seeing(1, 0)) for _ in range(2)]
    leave_free_on(lab, ROOM_FOR_ONE, 0, 1)
    busy.take(MODEL)
    busy.make_busy()
    waiter.send(waiter.taking(MODEL))
    waiter.await_reason("its turn on GPU 0")
    for member in others:
        member.take(MODEL)
    for member in others:
        member.do("check")
        assert wakes(member) == 1
    assert busy.yielded() == 0
    busy.ask("rest")
    waiter.expect()
    check_and_finish(busy, waiter, *others)


def test_one_that_yields_after_a_call_keeps_none_of_the_room_that_the_call_was_given(lab):
    hold = lab.folder / "hold"
    holder = member_on(lab, 0, turn=NEVER, sleep_context="keep")
    pinned = member_on(lab, 1, pin="yes", priority="high")
    both = Member(lab, env=seeing(1, 0) | {"SIM_HOLD_CONTEXT": hold})
    leave_free_on(lab, ROOM_FOR_ONE, 0, 1)
    holder.take(MODEL)
    both.take(MODEL)
    holder.make_busy()
    both.make_busy()
    both.send("start 1")
    both.await_reason("its turn on GPU 1")
    hold.touch()
    holder.ask("rest")
    both.process.wait_stderr("SIM_HOLD_CONTEXT")
    pinned.send(pinned.taking(MODEL, MODEL))
    pinned.await_reason("to give up room")
    hold.unlink()
    pinned.expect()
    check_and_finish(holder, pinned)


@pytest.mark.parametrize("pin", ["no", "yes"])
@pytest.mark.parametrize("short", [0, 1])
def test_a_wake_asks_for_more_only_on_the_gpu_where_it_ran_out(lab, short, pin):
    """It has just the room of its stacks on one GPU, which is too little, and of its memory on the other."""
    other = 1 - short
    both, giver, bystander = member_on(lab, 0, 1), member_on(lab, short), member_on(lab, other, pin=pin)
    outsiders = [member_on(lab, gpu, share="no") for gpu in (0, 1)]
    leave_free_on(lab, 64, short)
    leave_free_on(lab, ROOM_FOR_ONE, other)
    take_on(both, other)
    settle(both, giver, bystander)
    giver.do("take 160 160 vmm")
    bystander.take(MODEL)
    giver.do("drop")
    bystander.do("drop")
    take_the_rest(outsiders[short], SPARE_STACKS_MIB)
    # What has left it there, in whole blocks.
    take_the_rest(outsiders[other], 6 * BLOCK)
    settle(giver, bystander)
    both.do("check")
    assert giver.yielded() and not bystander.yielded()


def test_a_try_that_fails_leaves_the_stacks_on_a_gpu_that_gave_none(lab):
    """That GPU is full, and stacks need a little more room to come back than they leave."""
    both, newcomer, outsider = member_on(lab, 0, 1), member_on(lab, 1), member_on(lab, 0, share="no")
    leave_free_on(lab, ROOM_FOR_ONE, 0, 1)
    take_on(both, 1)
    settle(both)
    newcomer.take(MODEL)
    newcomer.do("drop")
    both.await_yield()
    take_the_rest(outsider, 0)
    both.do("fail_wait 1")
    both.do("check")
    assert "injected error" in both.process.stderr
