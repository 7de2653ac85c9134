"""What taking turns on one GPU costs."""

import statistics
import time

from gpu.real_servers import Ollama, gpu_bytes_of, settled_answer
from harness import MIB, nvidia_smi, wait_until
from share.members import Member, settle, variables
from tracking.helpers import fill_gpu

SWITCHES = 4
BUSY_SECONDS = 6
CROWD_SWITCHES = 16


def take(member, mib):
    """In blocks of the size of a layer's weights."""
    member.do(f"take {mib} {min(256, mib // 8)} plain")


def end(*members):
    for member in members:
        getattr(member, "process", member).kill()


def pair_with_room_for_one(lab, mib, first=None, second=None):
    members = [Member(lab, **(options or {})) for options in (first, second)]
    ballast = fill_gpu(lab, mib + 64)
    for member in members:
        take(member, mib)
    # A server's first switch fills its host copy, which it then pins in the background.
    for member in members:
        settle()
        member.ask("request")
        time.sleep(mib / 8192)
    return members, ballast


def time_switches(members, changes, count=SWITCHES):
    seconds = []
    for member in members * (count // 2):
        settle()
        seconds += member.figures("request")
        if changes:
            member.do("change")
    return seconds


def print_switches(name, seconds, copy, target=""):
    median, each = statistics.median(seconds), ", ".join(f"{one:.3f}" for one in seconds)
    print(f"  {name:<34}{median:7.3f} s {median / copy:6.2f}x   of {each}{target}")


def print_spare_room(lab, members):
    """A switch that has to take a context is several times slower."""
    free = f", and {nvidia_smi('--query-gpu=memory.free')[0][0]} MiB are free" if lab.on_gpu else ""
    print(f"    {sum(member.has_context() for member in members)} contexts are on the card{free}")


def time_pinned_copy(lab, mib):
    bare = lab.start("share/member", shim=False)
    seconds, both_ways = Member(lab, process=bare).figures(f"pinned_copy {mib}")
    end(bare)
    print(f"  {f'one pinned copy of {mib} MiB':<34}{seconds:7.3f} s")
    print(f"  {'one each way at once':<34}{both_ways:7.3f} s {both_ways / seconds:6.2f}x")
    return seconds


def time_idle_timers(lab, mib, copy):
    timers = {"share": "no", "fast_sleep": "yes", "idle_sleep": "1s"}
    first, second = Member(lab, **timers), Member(lab, **timers)
    ballast = fill_gpu(lab, mib + 64)
    take(first, mib)
    lab.vacate("sleep", first.pid)
    take(second, mib)
    print_switches(
        "without --share, timers of 1 s", [*first.figures("request"), *second.figures("request")], copy
    )
    end(first, second, ballast)


def measure_busy_pair(members):
    members[1].make_busy("busy 5")
    before, began = members[1].steps(), time.monotonic()
    time.sleep(1)
    alone = (members[1].steps() - before) / (time.monotonic() - began)
    turns = members[0].process.stderr.count("awake after")
    members[0].do("busy 5")
    # Whole turns, from one wake of the first to a later one.
    marks = []
    while len(marks) < 2 or marks[-1][0] - marks[0][0] < BUSY_SECONDS:
        turns += 1
        wait_until(lambda n=turns: members[0].process.stderr.count("awake after") >= n, "a turn")
        marks.append((time.monotonic(), *(member.steps() for member in members)))
    seconds, *steps = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    shares = [count / seconds / alone for count in steps]
    print(
        f"  two busy members, over {seconds:.0f} s: {shares[0]:.0%} and {shares[1]:.0%} "
        f"of the steps of one alone, {sum(shares):.0%} together   targets 40% and 85%"
    )


def measure_switches(lab, mib, copy):
    members, ballast = pair_with_room_for_one(lab, mib)
    unchanged = time_switches(members, changes=False)
    print_switches("a switch, data unchanged", unchanged, copy, "   target 1.25x")
    print_spare_room(lab, members)
    members[1].do("change")
    print_switches("a switch, all data changed", time_switches(members, changes=True), copy, "   target 1.6x")
    print_spare_room(lab, members)
    measure_busy_pair(members)
    end(*members, ballast)
    return statistics.median(unchanged)


def measure_priority(lab, mib, switch):
    (urgent, trainer), ballast = pair_with_room_for_one(lab, mib, {"priority": "high"}, {"priority": "low"})
    trainer.do("busy 5")
    seconds = []
    for _ in range(3):
        trainer.await_step()
        seconds += urgent.figures("request")
    each = ", ".join(f"{one:.3f}" for one in seconds)
    print(f"  a high priority beside a busy low one waits {each} s   target {switch + 0.3:.3f} s")
    end(urgent, trainer, ballast)


def measure_shortfall(lab, mib):
    holder, newcomer = Member(lab), Member(lab)
    ballast, shortfall = fill_gpu(lab, mib + mib // 8), mib // 8
    take(holder, mib)
    settle()
    take(newcomer, 2 * shortfall)
    left = holder.yielded() * holder.unit
    print(
        f"  for a shortfall of {shortfall} MiB, {left:.0f} MiB left"
        + "   target 2560 MiB" * (shortfall == 2048)
    )
    end(holder, newcomer, ballast)


def measure_crowds(lab):
    """Two members pass a small model back and forth, while the rest have only joined."""
    pair = [Member(lab, sleep_context="keep") for _ in range(2)]
    others = [Member(lab, sleep_context="keep")]
    mib = 256 if lab.on_gpu else 32
    ballast = fill_gpu(lab, 2 * mib - 4)
    for member in pair:
        take(member, mib)
    # Or the first count would pay for the pinning of the host copies.
    for member in pair * 2:
        member.do("check")
        time.sleep(0.6)
    for count in (3, 32):
        others += [Member(lab, starts=False) for _ in range(count - 2 - len(others))]
        wait_until(lambda n=count: len(list(lab.vacate_dir.glob("*.member"))) == n, "all to have joined")
        median = statistics.median(time_switches(pair, changes=False, count=CROWD_SWITCHES))
        print(f"  a switch of {mib} MiB among {count:2} members: median {median * 1000:.1f} ms")
    end(*pair, *others, ballast)


def measure_ollama(lab):
    alone = Ollama(lab, shim=False)
    settled_answer(alone)
    held, reloads = sum(gpu_bytes_of(alone.process).values()), []
    for _ in range(SWITCHES):
        alone.unload()
        reloads.append(alone.time_first_token())
    end(alone)
    time.sleep(2)
    ballast = fill_gpu(lab, held * 3 // 2 // MIB)
    pair = []
    for _ in range(2):
        pair.append(Ollama(lab, variables()))
        settled_answer(pair[-1])
    switches = []
    for server in pair * (SWITCHES // 2 + 1):
        time.sleep(1)
        switches.append(server.time_first_token())
    for name, seconds in (("its own reload", reloads), ("a switch between two", switches[2:])):
        print(
            f"  Ollama with {held // MIB} MiB, first token after {name}: {statistics.median(seconds):.3f} s"
        )
    end(*pair, ballast)


def share(lab, options):
    """two servers with room for one: a switch, turns, priorities, the shortfall, many members, Ollama"""
    mib = options.sizes[0] * 1024 if options.sizes else 16384 if lab.on_gpu else 128
    copy = time_pinned_copy(lab, mib)
    switch = measure_switches(lab, mib, copy)
    time_idle_timers(lab, mib, copy)
    measure_priority(lab, mib, switch)
    measure_shortfall(lab, mib)
    measure_crowds(lab)
    if lab.on_gpu:
        measure_ollama(lab)
