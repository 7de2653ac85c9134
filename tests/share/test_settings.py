"""Changing a running member, and seeing who delays whom."""

import re

import pytest
from cli.tenants import Island, samples_in, unwrapped
from harness import GIB, MIB, wait_until
from share.members import CONTEXT_MIB, MODEL, NEVER, ROOM_FOR_ONE, Member, leave_free, variables
from tracking.helpers import status_of

pytestmark = pytest.mark.exclusive


def test_a_pin_holds_until_it_is_taken_away(lab):
    holder, newcomer = Member(lab), Member(lab)
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    assert "--pin is now yes" in lab.vacate("set", holder.pid, "--pin").stdout
    assert newcomer.ask(newcomer.taking(MODEL, block=MODEL)) != "ok" and holder.yielded() == 0
    lab.vacate("set", holder.pid, "--pin=no")
    newcomer.take(MODEL, block=MODEL)
    holder.await_yield()


@pytest.mark.parametrize("change", [["--priority", "low"], ["--turn", "100ms"]])
@pytest.mark.concurrent
def test_a_new_priority_or_turn_ends_a_wait(lab, change):
    holder, newcomer = Member(lab, turn=NEVER), Member(lab, turn=NEVER)
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    holder.make_busy()
    newcomer.send(newcomer.taking(MODEL, block=MODEL))
    newcomer.await_reason()
    assert holder.yielded() == 0
    lab.vacate("set", holder.pid, *change)
    newcomer.expect()


@pytest.mark.sim_only
def test_thrashing_is_named_with_its_cause_and_counted(lab):
    lab.env["SIM_CAPACITY_MIB"] = str(2 * CONTEXT_MIB + ROOM_FOR_ONE)
    island = Island(lab)
    chat, images = (
        Member(
            lab,
            process=island.start(
                "env",
                f"LD_PRELOAD={lab.shim}",
                lab.program("share/member"),
                env=variables(name=name, turn="1ms"),
            ),
        )
        for name in ("chat", "images")
    )
    chat.take(MODEL)
    images.take(MODEL)
    assert "thrashing" not in island.vacate("doctor").stdout + island.vacate("top", "--once").stdout
    for member in (chat, images):
        member.send("busy 2")
    named = r"thrashing: it left \d+ times in a minute, most for images \(pid \d+\)"
    wait_until(lambda: re.search(named, unwrapped(island.vacate("doctor").stdout)), "thrashing")
    assert re.search(named, unwrapped(island.vacate("top", "--once", env={"COLUMNS": 100}).stdout))
    island.vacate("set", "chat", "--pin")
    own = {
        key: float(value)
        for key, value in samples_in(island.vacate("metrics").stdout).items()
        if '"chat"' in key
    }
    figure = {key.split("{")[0].removeprefix("vacate_"): value for key, value in own.items()}
    buckets = [value for key, value in own.items() if "wait_seconds_bucket" in key]
    assert buckets == sorted(buckets) and buckets[-1] == figure["wait_seconds_count"] >= 20
    assert figure["wait_seconds_sum"] >= figure["wake_seconds_total"] * 0.9 > 0
    # Packed pages take three quarters of their size.
    assert figure["transferred_bytes_total"] / 0.75 >= figure["yielded_bytes_total"] - MODEL * MIB > GIB / 2


def test_only_a_member_has_a_priority(lab):
    server = Member(lab, share="no")
    assert "start it with --share" in lab.vacate("set", server.pid, "--priority=high", status=1).stderr


@pytest.mark.concurrent
def test_idle_times_start_and_stop(lab):
    server = Member(lab, MODEL, share="no")
    lab.vacate("set", server.pid, "--idle-trim", "100ms", "--idle-sleep", "300ms")
    wait_until(lambda: status_of(lab, server.pid)["state"] == "asleep", "a sleep")
    assert status_of(lab, server.pid)["totals"]["trims"] == 1
    lab.vacate("set", server.pid, "--idle-sleep=off")
    server.take(MODEL)
    wait_until(lambda: status_of(lab, server.pid)["idle_seconds"] > 1, "a long idle spell")
    assert status_of(lab, server.pid)["sleep"]["sleeps"] == 1


@pytest.mark.parametrize("words", [[], ["--limit", "half"], ["--pin=perhaps"], ["--host-cache", "1G"]])
def test_bad_usage_reaches_no_server(lab, words):
    assert "Try 'vacate set --help'" in lab.vacate("set", 1, *words, status=2).stderr
