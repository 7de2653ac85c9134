"""What the shim costs a process that is awake."""

import os
import shutil
import statistics
import time

from harness import MIB

QUIET = {"VACATE_REPORT": "none"}
MANY = 1_000_000


def measure(process, command):
    """The bare nanoseconds, the shim's, and their ratio."""
    return [float(word) for word in process.ask(command).split()]


def print_ratio(label, figures, target=None):
    bare, shim, ratio = figures
    goal = f"target {target}x" if target else ""
    print(f"  {label:<42} bare {bare:8.1f} ns   vacate {shim:8.1f} ns   {ratio:5.3f}x   {goal}")


def calls(lab, options):
    """allocation, launch and the gate, beside --baseline: medians of alternating batches in one process"""
    time_calls(lab, QUIET)
    if options.baseline:
        print("  the baseline:")
        time_calls(lab, QUIET | {"LD_PRELOAD": options.baseline.resolve()})


def time_calls(lab, env):
    process = lab.start("bench/calls", env=env)
    print_ratio("async allocate + free, 25 frames deep", measure(process, "pair"), 1.15)
    print_ratio("the same from 8 threads", measure(process, "pair in threads"), 1.15)
    print_ratio("kernel launch", measure(process, "launch"), 1.02)
    print_ratio("event create + destroy", measure(process, "event"))
    for call in ("cuStreamGetFlags", "cuCtxGetCurrent"):
        bare, shim, _ = measure(process, call)
        print(
            f"  {call:<42} bare {bare:8.1f} ns   vacate {shim:8.1f} ns   {shim - bare:+.1f} ns  target 10 ns"
        )
    process.finish()
    for stacks, target in (("all", 1.7), ("off", None)):
        process = lab.start("bench/calls", env=env | {"VACATE_STACKS": stacks})
        print_ratio(f"async allocate + free, VACATE_STACKS={stacks}", measure(process, "pair"), target)
        process.finish()


def sanitizer(lab, _options):
    """the same calls under compute-sanitizer --leak-check full, against a process without it"""
    if not lab.on_gpu or not shutil.which("compute-sanitizer"):
        print("  not run: needs a GPU and compute-sanitizer")
        return
    commands = {"pair": "async allocate + free", "launch": "kernel launch"}
    alone = lab.start("bench/calls", shim=False)
    bare = {command: measure(alone, command)[0] for command in commands}
    alone.finish()
    checked = lab.start("compute-sanitizer", "--leak-check", "full", lab.program("bench/calls"), shim=False)
    for command, label in commands.items():
        checked.send(command)
        cost = float(checked.wait_stdout(r"^([\d.]+) [\d.]+ [\d.]+$")[1])
        ratio = cost / bare[command]
        print(f"  {label:<42} bare {bare[command]:8.1f} ns   under it {cost:8.1f} ns   {ratio:.1f}x")


def host_bytes(lab, process):
    """Anonymous memory, and the record files, which only a process under the shim has."""
    anonymous = process.memory_bytes("RssAnon")
    return anonymous + sum(path.stat().st_size for path in lab.vacate_dir.rglob("*") if path.is_file())


def ledger(lab, _options):
    """cost and size at 1,000 and at 1,000,000 live blocks"""
    growth = {}
    for shim in (False, True):
        process = lab.start("bench/calls", env=QUIET, shim=shim)
        process.ask("hold 1000")
        few, before = measure(process, "pair"), host_bytes(lab, process)
        process.ask(f"hold {MANY - 1000}")
        many = measure(process, "pair")
        growth[shim] = host_bytes(lab, process) - before
        process.kill()
    print_ratio("async allocate + free, 1,000 live", few)
    print_ratio("async allocate + free, 1,000,000 live", many)
    bare_slowdown, slowdown = many[0] / few[0], many[1] / few[1]
    print(f"  from the one to the other: {slowdown:.2f}x, and {bare_slowdown:.2f}x bare   target 1.5x")
    per_block = (growth[True] - growth[False]) / (MANY - 1000)
    print(f"  host memory beyond the driver's: {per_block:.0f} bytes a block   target 128")


def flatness(lab, options):
    """host memory over a long run of allocate and free pairs"""
    process = lab.start("bench/calls", env=QUIET)
    process.ask("hold 1000")
    step = max(options.pairs // 10, 1)
    for done in range(step, 11 * step, step):
        cost = float(process.ask(f"churn {step}", timeout=3600))
        print(f"  after {done:>13,} pairs: {host_bytes(lab, process) / MIB:8.3f} MiB, {cost:.0f} ns a pair")


def startup(lab, _options):
    """a process that never uses CUDA: medians of alternating runs of `true`"""
    program = shutil.which("true")
    environments = {shim: lab.environment(shim=shim) for shim in (False, True)}
    took = {shim: [] for shim in environments}
    for _ in range(300):
        for shim, environment in environments.items():
            began = time.perf_counter()
            _, status = os.waitpid(os.posix_spawn(program, [program], environment), 0)
            took[shim].append(1000 * (time.perf_counter() - began))
            assert status == 0
    bare, shim = map(statistics.median, took.values())
    print(f"  bare {bare:.3f} ms   vacate {shim:.3f} ms   {shim - bare:+.3f} ms   target 1 ms")
