"""Runs programs bare and under the shim, and says how the runs differ."""

import signal
import subprocess
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from fuzz.differential.script import text_of
from harness import SANITIZER_REPORT, TIMEOUT, gpu_lists_pids

FAST = {"VACATE_FAST_SLEEP": "yes"}
# The shim's variables, and the interpreter's options. A checkpoint is slow, so a program gets only one.
SETTINGS = {
    "storm": ({}, ["-s"]),
    "fast": (FAST, []),
    "fast-storm": (FAST, ["-s"]),
    "sleep": ({}, ["-z1"]),
    "fast-sleep": (FAST, ["-z1"]),
    "keep-sleep": (FAST | {"VACATE_SLEEP_CONTEXT": "keep", "VACATE_HOST_CACHE": "auto"}, ["-z9"]),
}
BARE = "bare"
# How long a line may take while a stream is held.
PATIENCE_SECONDS = 5
# Pools grow in steps, and whether a free has finished in time for reuse is a matter of chance.
MEMORY_FACTOR, MEMORY_SLACK_MIB = 1.25, 384


@dataclass
class Outcome:
    """What one program gave. Lines count from 0, and the one after the last is the cleaning up."""

    results: dict = field(default_factory=lambda: defaultdict(list))
    peak_mib: int = 0
    sleeps: Counter = field(default_factory=Counter)
    mishap: tuple | None = None  # the line, if known, and what ended the process
    stderr: str = ""
    first_in_process: int = 0  # the program with which its process began


@dataclass(frozen=True)
class Difference:
    kind: str
    line: int | None
    detail: str


def difference(bare, other):
    """The first, or None. With no bare outcome, only mishaps count."""
    for line in sorted(bare.results.keys() & other.results.keys() if bare else []):
        for expected, actual in zip(bare.results[line], other.results[line], strict=False):
            if expected != actual:
                return Difference("another result", line, f"{actual!r}, and bare {expected!r}")
    if other.mishap:
        line, what = other.mishap
        return Difference(what, line, other.stderr)
    if bare and other.peak_mib > max(bare.peak_mib, 0) * MEMORY_FACTOR + MEMORY_SLACK_MIB:
        return Difference("more memory", None, f"{other.peak_mib} MiB, and bare {bare.peak_mib} MiB")
    return None


class Runner:
    def __init__(self, lab, shim, patience=PATIENCE_SECONDS):
        self.lab, self.shim, self.patience = lab, shim, patience
        self.is_simulated = not lab.on_gpu
        self.sees_own_memory = self.is_simulated or gpu_lists_pids()

    def run(self, programs, setting, patience=None):
        """An outcome for each program. They share a process, until one of them ends it."""
        outcomes = []
        while len(outcomes) < len(programs):
            first = len(outcomes)
            for outcome in self.run_process(programs[first:], setting, patience or self.patience):
                outcome.first_in_process = first
                outcomes.append(outcome)
        return outcomes

    def run_process(self, programs, setting, patience):
        variables, options = SETTINGS.get(setting, ({}, []))
        with tempfile.TemporaryDirectory(dir=self.lab.folder) as folder:
            script = Path(folder, "script")
            script.write_text(text_of(programs))
            variables = variables | {
                "LD_PRELOAD": None if setting == BARE else self.shim,
                "VACATE_DIR": folder,
                "VACATE_LOG": "warn",
                "VACATE_REPORT": "none",
                "SIM_STATE": None,
                "SIM_CAPACITY_MIB": 16384,
            }
            command = [self.lab.program("fuzz/differential/interpreter"), *options, f"-p{patience}", script]
            with subprocess.Popen(
                command + ["-m"] * self.sees_own_memory,
                env=self.lab.environment(variables),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            ) as process:
                try:
                    stdout, stderr = process.communicate(timeout=TIMEOUT + patience * len(programs))
                except subprocess.TimeoutExpired:
                    process.kill()
                    stdout, stderr = process.communicate()
        status = process.returncode or int(bool(SANITIZER_REPORT.search(stderr)))
        return outcomes_in(stdout, stderr, status, programs)


def outcomes_in(stdout, stderr, status, programs):
    """Up to the first program that did not end well."""
    outcomes, first_line = [Outcome()], 1
    for number, _, text in (line.partition(" ") for line in stdout.splitlines()):
        outcome, line = outcomes[-1], int(number) - first_line
        label, _, value = text.partition(": ")
        if label in ("hangs", "fails"):
            outcome.mishap = line, value or label
            break
        if label == "memory":
            outcome.peak_mib = max(outcome.peak_mib, int(value))
        elif label == "sleep":
            outcome.sleeps[value] += 1
        elif label != "ends":
            outcome.results[line].append(text)
        elif len(outcomes) < len(programs):
            outcomes.append(Outcome())
            first_line = int(number) + 1
        elif status == 0:
            return outcomes
    ending = signal.Signals(-status).name if status < 0 else f"exit status {status}"
    outcomes[-1].mishap = outcomes[-1].mishap or (None, ending)
    outcomes[-1].stderr = excerpt_of(stderr)
    return outcomes


def excerpt_of(stderr, length=3000):
    """A sanitizer names the culprits at the start of its report."""
    report = SANITIZER_REPORT.search(stderr)
    return (stderr[report.start() :][:length] if report else stderr[-length:]).strip()
