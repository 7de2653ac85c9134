"""What a sleep of random bytes costs, beside the floor, another tool and an earlier release."""

import importlib.util
import mmap
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import GIB, KIB, MIB
from tracking.helpers import mib

FAST = {"VACATE_FAST_SLEEP": "yes", "VACATE_REPORT": "none"}
CACHE = FAST | {"VACATE_HOST_CACHE": "auto"}
KEEP = {"VACATE_SLEEP_CONTEXT": "keep"}
CYCLES = 3
PAGE = 2 * MIB


def size_of(lab, options):
    return options.sizes[0] if options.sizes else 8 if lab.on_gpu else 1


def figures(process, line):
    return [float(word) for word in process.ask(line, timeout=300).split()]


def medians(process, line, count=CYCLES):
    return [
        statistics.median(each) for each in zip(*(figures(process, line) for _ in range(count)), strict=True)
    ]


def show(label, cycle):
    held = f"   {cycle[2] / MIB:.0f} MiB held" if cycle[2] else ""
    print(f"  {label:<46}{cycle[0]:7.3f} / {cycle[1]:6.3f} s{held}")
    return cycle


def compare(label, ratio, target):
    print(f"  {label:<58}{ratio:6.2f}x   target {target}")


def time_sleeps(lab, label, process, percents):
    """The first cycle, and the median of later ones for each share of changed pages."""
    figures(process, "ready")
    # What loads in the background is there before a real server's first sleep, too.
    time.sleep(1.2)
    cycles = [show(f"{label}, first", figures(process, "cycle 0"))]
    time.sleep(0.5 if lab.on_gpu else 0)
    cycles += [show(f"{label}, {n}% changed", medians(process, f"cycle {n}")) for n in percents]
    # The other tool fails at its exit.
    process.kill()
    return cycles


def time_floor(lab, gib):
    bare = lab.start("bench/sleep_cycles", "plain", gib, shim=False)
    floor = show(f"one pinned copy of {gib} GiB", medians(bare, "copy"))
    bare.finish()
    return floor


def time_peer(lab, gib):
    if not lab.on_gpu or not importlib.util.find_spec("torch_memory_saver"):
        why = f"{sys.executable} does not have that package" if lab.on_gpu else "it needs a GPU"
        print(f"  torch_memory_saver: not run, {why}")
        return None
    process = lab.start(sys.executable, Path(__file__).with_name("sleep_peer.py"), gib, shim=False)
    return time_sleeps(lab, "torch_memory_saver", process, [2])[1]


def mover(lab, options):
    """repeated sleeps with a host cache, beside the floor, torch_memory_saver and --baseline: sleep / wake"""
    gib = size_of(lab, options)

    def ours(label, env, percents, kind="plain"):
        return time_sleeps(lab, label, lab.start("bench/sleep_cycles", kind, gib, env=env), percents)

    floor = time_floor(lab, gib)
    _, kept, all_changed = ours("context kept", CACHE | KEEP, [2, 100])
    _, pool_kept = ours("context kept, pool blocks", CACHE | KEEP, [2], "pool")
    cached_first, released = ours("to 0 MiB", CACHE, [2])
    (first,) = ours("to 0 MiB, no cache", FAST, [])
    (pool_first,) = ours("to 0 MiB, no cache, pool blocks", FAST, [], "pool")
    earlier = options.baseline and ours("baseline", CACHE | {"LD_PRELOAD": options.baseline.resolve()}, [2])
    peer = time_peer(lab, gib)

    compare("wake, against one pinned copy", kept[1] / floor[1], "<= 1.1")
    if peer:
        compare("sleep, faster than torch_memory_saver", peer[0] / kept[0], ">= 5")
        compare("sleep with all changed, against torch_memory_saver", all_changed[0] / peer[0], "<= 1.15")
    if earlier:
        for way, name in enumerate(("sleep", "wake")):
            compare(
                f"repeated {name} to 0 MiB, against the baseline", released[way] / earlier[1][way], "<= 1"
            )
            compare(f"first {name}, against the baseline", cached_first[way] / earlier[0][way], "<= 1")
    for way, name in enumerate(("sleep", "wake")):
        compare(f"pool blocks against plain ones: first {name}", pool_first[way] / first[way], "<= 1.2")
        compare(f"pool blocks against plain ones: repeated {name}", pool_kept[way] / kept[way], "<= 1.2")


def time_disk(folder, size):
    """The seconds to write and to read that much, with 16 threads and past the page cache."""
    with tempfile.NamedTemporaryFile(dir=folder) as file, ThreadPoolExecutor(16) as threads:
        descriptor = os.open(file.name, os.O_RDWR | os.O_DIRECT)
        os.posix_fallocate(descriptor, 0, size)
        page, seconds = mmap.mmap(-1, PAGE), []
        page.write(os.urandom(PAGE))
        for call in (os.pwritev, os.preadv):
            began = time.monotonic()
            list(
                threads.map(lambda offset, call=call: call(descriptor, [page], offset), range(0, size, PAGE))
            )
            seconds.append(time.monotonic() - began)
        os.close(descriptor)
    return [*seconds, 0]


def disk(lab, options):
    """a sleep to a file in the working folder, under a host limit of an eighth: sleep / wake"""
    gib, folder = size_of(lab, options), Path.cwd()
    limit = gib * GIB // 8
    floor = show(f"{mib(gib * GIB - limit)} to the disk and back", time_disk(folder, gib * GIB - limit))
    env = FAST | KEEP | {"VACATE_HOST_LIMIT": limit, "VACATE_SLEEP_DIR": folder}
    process = lab.start("bench/sleep_cycles", "plain", gib, env=env)
    figures(process, "ready")
    time.sleep(1.2)
    before = peak = process.memory_bytes("VmRSS")
    with ThreadPoolExecutor(1) as thread:
        cycle = thread.submit(figures, process, "cycle 0")
        while not cycle.done():
            peak = max(peak, process.memory_bytes("VmRSS"))
            time.sleep(0.02)
    first = show("first sleep", cycle.result())
    show("second sleep, 2% changed", figures(process, "cycle 2"))
    compare("share of the disk's speed, writing", floor[0] / first[0], ">= 0.8")
    compare("share of the disk's speed, reading", floor[1] / first[1], ">= 0.8")
    print(f"  the process grew by at most {mib(peak - before)}, under a limit of {mib(limit)}")


def alternate(sides, line, rounds):
    """For each side, its answers."""
    return list(zip(*([figures(side, line) for side in sides] for _ in range(rounds)), strict=True))


def pools(lab, _options):
    """what serving large pool blocks costs while awake: bare / fast sleep"""
    sides = [lab.start("bench/sleep_cycles", "pool", 0, shim=shim, env=FAST) for shim in (False, True)]
    for size in (4 * KIB, 16 * MIB):
        bare, ours = (min(each)[0] for each in alternate(sides, f"pair {size}", 9))
        compare(f"allocate and free {size // KIB} KiB: {bare:.0f} / {ours:.0f} ns", ours / bare, "<= 1.15")
    if not lab.on_gpu:
        return
    env = FAST | {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    script = Path(__file__).with_name("sleep_varying.py")
    sides = [lab.start(sys.executable, script, shim=shim, env=env) for shim in (False, True)]
    bare, ours = alternate(sides, "run", 8)
    assert [run[2] for run in bare] == [run[2] for run in ours], "the outputs differ"
    compare(
        "PyTorch with inputs of varying length: speed",
        sum(run[0] for run in bare[1:]) / sum(run[0] for run in ours[1:]),
        ">= 0.98",
    )
    compare(f"its peak: {mib(bare[-1][1])} / {mib(ours[-1][1])}", ours[-1][1] / bare[-1][1], "<= 1.1")
