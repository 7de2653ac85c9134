"""Members that are pinned, can't answer, can't leave again or can't join."""

import time

import pytest
from harness import wait_until
from share.members import (
    BLOCK,
    MODEL,
    PATIENCE,
    ROOM_FOR_ONE,
    Member,
    check_and_finish,
    leave_free,
    settle,
    variables,
)
from tracking.helpers import expect, logged

pytestmark = pytest.mark.exclusive


def test_a_pinned_member_never_yields(lab):
    pinned, newcomer = Member(lab, pin="yes", priority="low"), Member(lab, priority="high")
    leave_free(lab, ROOM_FOR_ONE)
    pinned.take(MODEL)
    settle(pinned)
    assert newcomer.told_free()[0] < MODEL
    expect(newcomer, newcomer.taking(MODEL), "out of memory")
    assert pinned.yielded() == 0
    assert "VACATE_PIN" in pinned.status()["sleep"]["cannot_yield"]


@pytest.mark.parametrize("priority", ["high", "normal"])
def test_only_a_high_priority_comes_back_by_itself(lab, priority):
    holder, newcomer = Member(lab, priority=priority), Member(lab)
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    settle(holder)
    newcomer.take(MODEL, block=MODEL)
    holder.await_yield()
    newcomer.process.finish()
    if priority == "high":
        holder.process.wait_stderr("awake after .* for its priority", PATIENCE)
        # A sleep that was asked for lasts.
        lab.vacate("sleep", holder.pid)
    time.sleep(2.5)
    assert holder.status()["sleep"]["wakes"] == (priority == "high")


def test_a_member_that_could_not_leave_again_does_not_evict_a_higher_priority(lab):
    limit = f"{MODEL * 3 // 4 * (8 if lab.on_gpu else 1)}M"
    low = Member(lab, priority="low", host_limit=limit, sleep_context="keep")
    high = Member(lab, priority="high")
    leave_free(lab, MODEL + 4 * BLOCK)
    low.take(MODEL)
    settle(low)
    high.take(5 * BLOCK, block=5 * BLOCK)
    low.await_yield()
    settle(high)
    low.send("check")
    assert f"pid {high.pid}" in low.await_reason("higher priority")
    assert high.yielded() == 0
    check_and_finish(high)
    low.expect()


def test_a_member_is_not_promised_what_the_host_could_not_hold(lab):
    holder = Member(lab, host_limit=f"{MODEL // 2 * (8 if lab.on_gpu else 1)}M", sleep_context="keep")
    asker = Member(lab)
    leave_free(lab, MODEL + BLOCK)
    holder.take(MODEL)
    settle(holder)
    assert BLOCK < asker.told_free()[0] <= BLOCK + MODEL // 2 + 2


@pytest.mark.unsanitized
def test_a_holder_without_descriptors_is_given_up_on(lab):
    holder, asker, behind = Member(lab), Member(lab, wait="1s"), Member(lab, pin="yes")
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    settle(holder)
    holder.do("lose_descriptors")
    asker.send(asker.taking(MODEL, block=MODEL))
    asker.await_reason()
    # It would fit, but for what the asker wants.
    behind.do(f"graph {2 * BLOCK * behind.unit}")
    asker.expect("out of memory")
    asker.process.wait_stderr(rf"VACATE_WAIT.*pid {holder.pid}\), which does not answer", PATIENCE)


@pytest.mark.unsanitized
def test_a_process_without_a_worker_is_no_member(lab):
    preloads = f"{lab.shim} {lab.program('share/libone_thread.so')}"
    broken = Member(lab, env={"LD_PRELOAD": preloads})
    broken.process.wait_stderr("can't start a thread")
    assert not list(lab.vacate_dir.glob(f"{broken.pid}-*.member"))
    sleeper = Member(lab, BLOCK)
    lab.vacate("sleep", sleeper.pid)
    check_and_finish(sleeper, broken)


@pytest.mark.sim_only
def test_a_process_under_mig_does_not_join(lab):
    lab.env["SIM_MIG"] = "1"
    member = Member(lab, BLOCK)
    member.process.wait_stderr("not sharing the GPU, because under MIG")
    assert not list(lab.vacate_dir.glob("*.member"))
    check_and_finish(member)


def test_members_that_may_be_waiting_for_each_other_both_say_so(lab):
    holder, waiter = Member(lab), Member(lab)
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    holder.do("begin_kernel")
    waiter.send(waiter.taking(MODEL))
    waiter.process.wait_stderr(rf"is waiting for .*pid {holder.pid}.*work that does not end", PATIENCE)
    holder.process.wait_stderr(rf"pid {waiter.pid}\) is waiting for room .* neither goes on", PATIENCE)
    holder.do("end_kernel")
    waiter.expect()


@pytest.mark.sim_only
def test_a_module_load_and_a_restore_hold_up_no_third_member(lab):
    load, restore = lab.folder / "load", lab.folder / "restore"
    restorer = Member(lab, BLOCK, env={"SIM_HOLD_RESTORE": restore})
    loader, third = Member(lab, starts=False, env={"SIM_HOLD_LOAD": load}), Member(lab, BLOCK).make_busy()
    lab.vacate("sleep", restorer.pid)
    for member, hold, command in ((loader, load, "start"), (restorer, restore, "check")):
        hold.touch()
        member.send(command)
        member.process.wait_stderr("held by SIM_HOLD")
    before = third.steps()
    wait_until(lambda: third.steps() > before + 100, "a hundred steps", PATIENCE)


def test_heartbeats_do_not_follow_the_wall_clock(lab):
    before = time.monotonic_ns()
    assert before < Member(lab).entry().heartbeat < time.monotonic_ns()


@pytest.mark.sim_only
def test_a_lack_of_host_memory_evicts_nobody(lab):
    holder, asker = Member(lab), Member(lab, env={"SIM_FAULT": "call=cuMemCreate,repeat=1,error=2"})
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    settle(holder)
    expect(asker, f"host_memory {MODEL}", "out of memory")
    assert holder.yielded() == 0


@pytest.mark.unsanitized
@pytest.mark.parametrize("program", [["env"], ["bash", "-c", "env"]], ids=["plain", "a shell"])
def test_sharing_turns_arenas_off_unless_the_user_has_chosen(lab, program):
    def settings(**options):
        unset = {"XLA_PYTHON_CLIENT_PREALLOCATE": None, "TF_FORCE_GPU_ALLOW_GROWTH": "false"}
        lines = lab.run(*program, env=variables(**options) | unset).stdout.splitlines()
        return {line for line in lines if line.split("=")[0] in unset}

    assert settings() == {"XLA_PYTHON_CLIENT_PREALLOCATE=false", "TF_FORCE_GPU_ALLOW_GROWTH=false"}
    assert settings(share="no") == {"TF_FORCE_GPU_ALLOW_GROWTH=false"}


def test_a_member_says_which_arenas_it_turned_off(lab):
    member = Member(lab, env={"XLA_PYTHON_CLIENT_PREALLOCATE": None, "TF_FORCE_GPU_ALLOW_GROWTH": "false"})
    member.process.finish()
    (line,) = logged(member.process, "sharing sets")
    assert "XLA_PYTHON_CLIENT_PREALLOCATE=false" in line and "TF_FORCE" not in line
