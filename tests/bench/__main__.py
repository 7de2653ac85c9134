"""Measures the shim beside the bare driver. Run it as scripts/bench."""

import argparse
import contextlib
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from bench import calls, fleet, pytorch, share, sleep, sleep_mover, sleep_packing, stacks, watch
from harness import ROOT, Lab, nvidia_smi

USUAL = [
    calls.calls,
    calls.sanitizer,
    calls.ledger,
    calls.startup,
    stacks.stacks,
    sleep.sleep,
    sleep.idle,
    sleep.tokens,
    sleep_mover.mover,
    sleep_packing.packing,
    sleep_mover.disk,
    sleep_mover.pools,
    pytorch.pytorch,
]
SECTIONS = {
    section.__name__: section
    for section in [
        *USUAL,
        share.share,
        fleet.fleet,
        fleet.fleet_replay,
        sleep.share_tokens,
        calls.flatness,
        watch.watch,
    ]
}


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options():
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures the shim beside the bare driver.",
        epilog="sections:\n" + "\n".join(f"  {name:<12} {run.__doc__}" for name, run in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "sections",
        nargs="*",
        metavar="SECTION",
        help="default: all but share, fleet, fleet_replay, share_tokens, flatness and watch",
    )
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build", metavar="DIR", help="use this build as it is"
    )
    parser.add_argument("--driver", choices=["gpu", "sim"], help="default: the GPU where there is one")
    parser.add_argument(
        "--size",
        dest="sizes",
        type=positive,
        action="append",
        metavar="GIB",
        help="for sleep, idle and share; repeatable",
    )
    parser.add_argument(
        "--pairs", type=positive, default=100_000_000, help="for flatness (default 100 million)"
    )
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="LIBRARY",
        help="for calls, idle, mover and packing: an earlier libvacate.so",
    )
    parser.add_argument(
        "--weights", type=Path, metavar="FILE", help="for packing: a model's weights (default: made-up ones)"
    )
    parser.add_argument(
        "--seed", dest="seeds", type=positive, action="append", help="for fleet and fleet_replay; repeatable"
    )
    parser.add_argument("--requests", type=positive, default=200, help="for fleet (default 200)")
    options = parser.parse_intermixed_args()
    for name in set(options.sections) - set(SECTIONS):
        parser.error(f"no section is named {name}; there are {', '.join(SECTIONS)}")
    if not (options.build / "tests/bench/calls").exists():
        parser.error(f"{options.build} has no benchmarks: build it with -Dtests=true")
    return options


def find_gpu():
    with contextlib.suppress(subprocess.CalledProcessError):
        if shutil.which("nvidia-smi"):
            return "{}, driver {}".format(*nvidia_smi("--query-gpu=name,driver_version")[0])
    return None


def run_section(section, options, on_gpu):
    """Return whether it ran to its end."""
    print(f"\n{section.__name__}: {section.__doc__}")
    lab, began = Lab(options.build.resolve(), on_gpu), time.monotonic()
    try:
        section(lab, options)
        print(f"  ({time.monotonic() - began:.0f} s)")
    except pytest.skip.Exception as reason:
        print(f"  not run: {reason}")
    except (pytest.fail.Exception, AssertionError, OSError) as failure:
        print(f"  failed: {failure}")
        return False
    finally:
        # It prints all that the processes said, which only a failed test wants.
        with contextlib.redirect_stdout(None):
            lab.close()
    return True


def main():
    options = parse_options()
    gpu = options.driver != "sim" and find_gpu()
    if options.driver == "gpu" and not gpu:
        sys.exit("scripts/bench: nvidia-smi finds no GPU")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"On {gpu}." if gpu else "On the simulated driver: these are not the figures of a GPU.")
    sections = [SECTIONS[name] for name in options.sections] or USUAL
    results = [run_section(section, options, bool(gpu)) for section in sections]
    sys.exit(0 if all(results) else 1)


main()
