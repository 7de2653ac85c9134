"""Who gives up what when a member lacks room."""

import json
import re
import signal
import time

import pytest
from harness import MIB
from python.pythons import run, start_app
from share.members import (
    BLOCK,
    CONTEXT_MIB,
    EXCESS,
    MODEL,
    NEVER,
    ROOM_FOR_ONE,
    SPARE_STACKS_MIB,
    Member,
    check_and_finish,
    holder_and_newcomer,
    leave_free,
    settle,
    variables,
)
from share.watched import check_top
from tracking.helpers import expect, fill_gpu, logged, report_of, status_of

pytestmark = pytest.mark.exclusive
# More than any launch of the tests needs for its local memory.
LARGE_MIB = 6144


def test_two_members_with_room_for_one_answer_in_turn(lab):
    first, second = holder_and_newcomer(lab)
    second.take(MODEL)
    for member in (first, second) * 2:
        settle()
        member.do("check")
        member.do("change")
    assert first.has_context() and second.has_context()
    assert first.status()["sleep"]["wakes"] == 2
    check_and_finish(first, second)
    assert not first.warnings() + second.warnings()


def test_contexts_that_have_left_once_stay_when_they_fit_again(lab):
    """The card has less to spare than the margin of a restore."""
    first, second = members = Member(lab), Member(lab)
    model = 320 // first.unit
    leave_free(lab, model + ROOM_FOR_ONE - MODEL)
    for member in members:
        member.take(model)
    for member in members:
        lab.vacate("sleep", member.pid)
    for member in members * 2:
        member.do("check")
        settle(member)
    assert first.has_context() and second.has_context()


def test_top_agrees_with_the_driver_and_wakes_nobody(lab):
    members = [Member(lab) for _ in range(3)]
    leave_free(lab, ROOM_FOR_ONE)
    for member in members:
        member.take(MODEL)
        settle(member)
    lab.vacate("sleep", members[0].pid)
    check_top(lab, [member.pid for member in members])


def test_members_that_fit_together_move_nothing(lab):
    members = [Member(lab, turn="10ms") for _ in range(3)]
    leave_free(lab, 3 * MODEL + EXCESS)
    for member in members:
        member.take(MODEL)
        member.make_busy()
    for member in members:
        member.await_step()
        member.ask("rest")
    assert [(member.yielded(), member.status()["sleep"]["sleeps"]) for member in members] == [(0, 0)] * 3


def test_a_members_own_idle_pool_goes_before_anything_of_a_neighbours(lab):
    holder, newcomer = holder_and_newcomer(lab, MODEL + ROOM_FOR_ONE)
    newcomer.do(f"idle_pool {MODEL * newcomer.unit}")
    newcomer.take(MODEL)
    assert holder.yielded() == 0


@pytest.mark.sim_only
@pytest.mark.unsanitized
def test_no_allocation_fails_on_purpose_and_the_frameworks_cache_goes_afterwards(lab):
    holder = Member(lab)
    app = start_app(lab, "import torch", "kept.append(tensor(4 * MIB))", env=variables())
    leave_free(lab, MODEL + MODEL // 2 + BLOCK)
    holder.take(MODEL)
    # In segments that are each too small for what follows.
    run(app, f"[tensor({BLOCK} * MIB) for _ in range({MODEL // 2 // BLOCK})] and None")
    settle(holder)
    assert run(app, f"bool(torch.library.tensor_allocate({3 * BLOCK} * MIB))")
    app.wait_stderr(r"trim: released 64(\.0)? MiB")
    assert "out of" not in app.stderr


@pytest.mark.sim_only
@pytest.mark.unsanitized
def test_an_idle_members_cache_may_be_all_that_it_has_to_give(lab):
    app = start_app(lab, "import torch", "kept.append(tensor(4 * MIB))", env=variables())
    newcomer = Member(lab)
    leave_free(lab, MODEL + BLOCK)
    run(app, f"tensor({MODEL} * MIB) and None")
    settle(Member(lab, starts=False, process=app))
    newcomer.take(MODEL // 2, block=MODEL // 2)
    app.wait_stderr("yielded 128 MiB")
    assert status_of(lab, app.pid)["sleep"]["sleeps"] == 0


def test_a_neighbours_trim_goes_before_any_move(lab):
    holder, newcomer, pooler = Member(lab), Member(lab), Member(lab)
    leave_free(lab, MODEL + ROOM_FOR_ONE)
    holder.take(MODEL)
    pooler.do(f"idle_pool {MODEL * pooler.unit}")
    pooler.make_busy()
    settle(holder)
    pooler.await_offer_of_trim()
    newcomer.take(MODEL, block=MODEL)
    assert holder.yielded() == 0
    pooler.process.wait_stderr("trim: released")
    assert pooler.status()["sleep"]["sleeps"] == 0


@pytest.mark.sim_only
def test_a_member_that_grows_while_it_compiles_is_waited_for(lab):
    hold = lab.folder / "hold"
    holder, newcomer = Member(lab, env={"SIM_HOLD_LOAD": str(hold)}), Member(lab)
    leave_free(lab, ROOM_FOR_ONE)
    hold.touch()
    holder.take(BLOCK)
    holder.process.wait_stderr("held by SIM_HOLD_LOAD")
    holder.take(MODEL - BLOCK)
    newcomer.send(newcomer.taking(MODEL, block=MODEL))
    settle()
    hold.unlink()
    newcomer.expect()
    check_and_finish(newcomer, holder)


@pytest.mark.parametrize("block", [BLOCK, MODEL // 2])
def test_only_the_shortfall_leaves(lab, block):
    holder, newcomer = holder_and_newcomer(lab, MODEL + 2 * BLOCK)
    newcomer.take(MODEL // 2, block)
    shortfall = MODEL // 2 - 2 * BLOCK
    assert shortfall <= holder.yielded() <= shortfall + EXCESS
    assert holder.has_context()
    check_and_finish(newcomer, holder)


@pytest.mark.parametrize(("lack", "leaves"), [(BLOCK, 3 * BLOCK), (6 * BLOCK, 3 * MODEL)])
def test_a_large_handle_of_the_servers_leaves_only_if_nothing_smaller_will_do(lab, lack, leaves):
    holder, newcomer = Member(lab), Member(lab)
    for units in (4 * MODEL, 3 * MODEL):
        holder.take(units, block=units, kind="vmm")
    holder.take(4 * BLOCK)
    fill_gpu(lab, 64)
    settle(holder)
    size = lack * holder.unit + 64
    newcomer.do(f"take {size} {size} vmm")
    holder.await_yield()
    assert leaves - EXCESS <= holder.yielded() <= leaves + BLOCK
    newcomer.do("drop")
    check_and_finish(holder, newcomer)


@pytest.mark.sim_only
def test_a_large_handle_that_has_its_copy_leaves_if_the_host_has_no_room_for_smaller_ones(lab):
    holder, newcomer = Member(lab, host_limit="448M"), Member(lab)
    holder.take(4 * MODEL, block=4 * MODEL, kind="vmm")
    leave_free(lab, ROOM_FOR_ONE)
    settle(holder)
    newcomer.take(2 * MODEL, block=2 * MODEL, kind="vmm")
    newcomer.do("drop")
    holder.take(MODEL)
    settle(holder)
    newcomer.take(MODEL, block=MODEL, kind="vmm")
    check_and_finish(newcomer, holder)


@pytest.mark.parametrize("priority", ["normal", "low"])
def test_the_lowest_priority_moves_first_and_then_the_least_used(lab, priority):
    popular, seldom, newcomer = Member(lab, priority=priority), Member(lab), Member(lab)
    leave_free(lab, 2 * MODEL + BLOCK)
    for member in (popular, seldom):
        member.take(MODEL)
    for _ in range(10):
        settle(popular)
        popular.do("check")
    # So it is not the longest idle.
    seldom.do("check")
    settle(popular, seldom)
    newcomer.take(MODEL // 2, block=MODEL // 2)
    mover, stayer = (popular, seldom) if priority == "low" else (seldom, popular)
    mover.await_yield()
    assert stayer.yielded() == 0


def test_a_busy_member_yields_before_an_idle_one_of_higher_priority(lab):
    busy, idle, newcomer = Member(lab, priority="low"), Member(lab), Member(lab)
    leave_free(lab, 2 * MODEL + BLOCK)
    for member in (busy, idle):
        member.take(MODEL)
    busy.make_busy()
    settle(idle)
    newcomer.take(MODEL // 2, block=MODEL // 2)
    newcomer.process.wait_stderr(rf"got .* from member \(pid {busy.pid}\)")
    assert f"pid {idle.pid}" not in newcomer.process.stderr


def test_a_context_leaves_when_its_memory_is_not_enough(lab):
    holder, newcomer = Member(lab, BLOCK), Member(lab)
    fill_gpu(lab, 64)
    settle()
    size = BLOCK * holder.unit + CONTEXT_MIB - 64
    newcomer.do(f"take {size} {size} vmm")
    assert not holder.has_context()
    newcomer.do("drop")
    check_and_finish(holder, newcomer)


def test_a_context_that_is_to_be_kept_stays_and_nothing_moves_in_vain(lab):
    holder, newcomer = Member(lab, BLOCK, sleep_context="keep"), Member(lab)
    fill_gpu(lab, 64)
    settle()
    size = BLOCK * holder.unit + CONTEXT_MIB - 64
    expect(newcomer, f"take {size} {size} vmm", "out of memory")
    assert holder.yielded() == 0


@pytest.mark.parametrize("kind", ["pitch", "pool", "vmm", "array", "graph", "threads"])
def test_an_allocation_of_any_kind_finds_room(lab, kind):
    holder, newcomer = holder_and_newcomer(lab, MODEL + BLOCK)
    size = MODEL // 2 * newcomer.unit
    others = {"array": f"array {size}", "graph": f"graph {size}", "threads": f"threads 4 {size // 4}"}
    newcomer.do(others.get(kind) or newcomer.taking(MODEL // 2, kind=kind))
    holder.await_yield()
    newcomer.do("check")
    newcomer.process.finish()
    check_and_finish(holder)


def test_a_first_context_finds_room(lab):
    holder = Member(lab, MODEL)
    fill_gpu(lab, 64)
    settle()
    newcomer = Member(lab)
    holder.await_yield()
    newcomer.take(BLOCK)
    check_and_finish(newcomer, holder)


@pytest.mark.parametrize("is_repeated", [False, True])
@pytest.mark.parametrize("command", ["large_frame", "large_frame 0 0 configured", "stack_limit 16384"])
def test_local_memory_finds_room(lab, command, is_repeated):
    holder, newcomer = Member(lab), Member(lab)
    # A kernel that has run before takes another way through the gate.
    if is_repeated:
        newcomer.do(command)
        newcomer.do("stack_limit 1024")
    # Arrays leave with the context, which costs the simulator nothing.
    holder.do(f"array {LARGE_MIB // 2}")
    holder.do(f"array {LARGE_MIB // 2}")
    fill_gpu(lab, 64)
    settle()
    newcomer.do(command)
    holder.await_yield()


@pytest.mark.gpu_only
def test_new_streams_find_room(lab):
    holder, newcomer = Member(lab, MODEL), Member(lab)
    fill_gpu(lab, 4)
    settle()
    newcomer.do("streams 1024")
    holder.await_yield()


@pytest.mark.parametrize(
    "command", ["take 1048576 1048576 plain", "take 4096 4096 pool", "take 4096 4096 vmm"]
)
def test_a_block_that_nothing_could_make_room_for_fails_and_evicts_nobody(lab, command):
    holder, newcomer = holder_and_newcomer(lab)
    expect(newcomer, command, "out of memory")
    assert holder.yielded() == 0
    assert not newcomer.warnings()
    newcomer.take(MODEL)


def test_a_model_too_large_for_the_card_fails_and_both_go_on(lab):
    holder, newcomer = holder_and_newcomer(lab, sleep_context="keep")
    # A holder that keeps its context can still give up the half of it that is stacks.
    expect(newcomer, newcomer.taking(ROOM_FOR_ONE + CONTEXT_MIB), "out of memory")
    holder.do("check")
    newcomer.take(MODEL)
    check_and_finish(holder, newcomer)


def test_local_memory_too_large_for_the_card_gives_the_drivers_error(lab):
    holder, newcomer = holder_and_newcomer(lab)
    expect(newcomer, "large_frame", "out of memory")
    check_and_finish(holder, newcomer)


@pytest.mark.parametrize("command", ["array", "idle_pool"])
def test_what_a_neighbour_has_only_just_taken_is_within_reach(lab, command):
    holder, newcomer = Member(lab), Member(lab)
    fill_gpu(lab, 2200)
    settle()
    holder.do(f"{command} 2048")
    newcomer.do("idle_pool 1024")
    holder.await_yield()


@pytest.mark.sim_only
def test_a_neighbour_that_is_slow_to_tell_what_it_has_taken_is_waited_for(lab):
    holder, newcomer = Member(lab), Member(lab)
    fill_gpu(lab, 2200)
    settle(holder)
    holder.do("idle_pool 2048")
    holder.process.send_signal(signal.SIGSTOP)
    newcomer.send("idle_pool 1024")
    time.sleep(0.5)
    holder.process.send_signal(signal.SIGCONT)
    newcomer.expect()


@pytest.mark.concurrent
def test_two_members_that_grow_at_once_do_not_deadlock(lab):
    members = [Member(lab, sleep_context="keep", turn="300ms") for _ in range(2)]
    leave_free(lab, 3 * BLOCK - 2)
    for member in members:
        member.take(BLOCK)
    for member in members:
        member.send(member.taking(BLOCK))
    for member in members:
        member.expect()
    check_and_finish(*members)


def test_a_process_that_does_not_share_is_never_asked_and_asks_nobody(lab):
    outsider, member = Member(lab, share="no", fast_sleep="yes"), Member(lab, turn=NEVER)
    leave_free(lab, ROOM_FOR_ONE)
    outsider.take(MODEL)
    # Having slept, it has an entry in the folder.
    lab.vacate("sleep", outsider.pid)
    outsider.do("check")
    settle()
    expect(member, member.taking(MODEL), "out of memory")
    assert outsider.status()["sleep"]["sleeps"] == 1

    outsider.do("drop")
    member.take(MODEL)
    settle()
    expect(outsider, outsider.taking(MODEL), "out of memory")
    assert member.yielded() == 0


@pytest.mark.parametrize("obstacle", ["a green context", "no host memory"])
def test_a_member_that_cannot_yield_says_why_and_another_yields_instead(lab, obstacle):
    limit = {"host_limit": "1M", "sleep_context": "keep"} if obstacle == "no host memory" else {}
    stuck, willing, newcomer = Member(lab, priority="low", **limit), Member(lab), Member(lab)
    leave_free(lab, 2 * MODEL + BLOCK)
    for member in (stuck, willing):
        member.take(MODEL)
    if obstacle == "a green context":
        stuck.do("green_context")
    settle(stuck, willing)
    newcomer.take(MODEL // 2)
    assert stuck.yielded() == 0
    willing.await_yield()
    words = "green context" if obstacle == "a green context" else "(?i)host"
    assert re.search(words, stuck.status()["sleep"]["cannot_yield"])
    stuck.do("check")


def test_a_yield_is_logged_on_both_sides_and_shows_in_the_timeline_and_the_metrics(lab):
    holder, newcomer = holder_and_newcomer(lab)
    newcomer.take(MODEL, block=MODEL)
    gave = holder.process.wait_stderr(rf"yielded ([\d.,]+ .iB) to member \(pid {newcomer.pid}\) in \d+ ms")
    newcomer.process.wait_stderr(rf"got {gave[1]} from member \(pid {holder.pid}\)", 5)
    assert len(logged(holder.process, "(?:yielded|asleep)")) == 1

    for member, kind, other in ((holder, "yield", newcomer), (newcomer, "room_from", holder)):
        (event,) = (event for event in report_of(lab, member.pid)["events"] if event["kind"] == kind)
        assert f"pid {other.pid}" in json.dumps(event)
    metrics = "\n".join(
        line for line in lab.vacate("metrics").stdout.splitlines() if f'"{holder.pid}"' in line
    )
    assert re.search(r"^vacate_yields_total\S* 1$", metrics, re.MULTILINE)
    yielded = float(re.search(r"^vacate_yielded_bytes_total\S* (\S+)$", metrics, re.MULTILINE)[1])
    assert yielded / MIB / holder.unit == pytest.approx(holder.yielded(), rel=0.01)


def test_a_sleep_after_a_yield_has_its_own_event_and_time(lab):
    holder, newcomer = holder_and_newcomer(lab)
    newcomer.take(MODEL, block=MODEL)
    holder.await_yield()
    before = holder.status()["sleep"]
    reply = json.loads(lab.vacate("sleep", holder.pid, "--json").stdout)
    after, event = holder.status()["sleep"], report_of(lab, holder.pid)["events"][-1]
    assert (event["kind"], event["bytes"]) == ("sleep", reply["before_bytes"] - reply["after_bytes"])
    said = int(holder.process.wait_stderr(r"asleep after (\d+) ms")[1])
    assert said == pytest.approx(event["duration"] * 1000, abs=1)
    assert after["sleeps"] == before["sleeps"]
    assert 0 < after["total_sleep_seconds"] - before["total_sleep_seconds"] <= event["duration"] + 2e-6
    assert after["last_sleep_seconds"] == after["total_sleep_seconds"]


@pytest.mark.parametrize(
    ("name", "shown"),
    [("a\x1b[2J\n", "a?[2J?"), ("\x9bé\u202e\u2066", "?é??"), ("a\udc9b", "a?")],
    ids=["escape", "unicode controls", "not UTF-8"],
)
def test_a_neighbours_name_stays_text_in_the_log(lab, name, shown):
    holder, newcomer = holder_and_newcomer(lab, name=name)
    newcomer.take(MODEL, block=MODEL)
    assert newcomer.process.wait_stderr(rf"got .* from (.*) \(pid {holder.pid}\)")[1] == shown


@pytest.mark.parametrize("answer", ["obtainable", "real"])
def test_a_member_is_told_what_it_could_get(lab, answer):
    holder, asker = Member(lab, sleep_context="keep"), Member(lab, share_free=answer)
    outsider = Member(lab, share="no")
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    settle(holder)
    real = outsider.told_free()[0]
    assert real <= ROOM_FOR_ONE - MODEL + 2
    obtainable = MODEL + SPARE_STACKS_MIB / holder.unit if answer == "obtainable" else 0
    assert asker.told_free() == pytest.approx([real + obtainable] * 3, abs=4)
    assert holder.yielded() == 0


def test_a_member_that_has_yielded_answers_a_health_check_without_a_switch(lab):
    holder, newcomer = holder_and_newcomer(lab, sleep_context="keep")
    newcomer.take(MODEL)
    settle(newcomer)
    by_cuda, *by_nvml = holder.told_free()
    assert by_nvml == pytest.approx([by_cuda] * 2, abs=EXCESS)
    assert newcomer.yielded() == 0
