"""Runs many programs in parallel, and describes each kind of failure once."""

import math
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fuzz.differential.runner import BARE, Difference, difference
from fuzz.differential.script import text_of
from fuzz.differential.shrinker import Shrinker

# On a GPU a new process is dear: the driver makes one context at a time.
MOST_IN_A_SIMULATED_PROCESS = 40


@dataclass
class Failure:
    setting: str
    seed: int
    programs: list  # those of its process, ending with the one that failed
    difference: Difference

    @property
    def line(self):
        number = self.difference.line
        return self.programs[-1][number] if number in range(len(self.programs[-1])) else None

    @property
    def signature(self):
        return self.setting == BARE, self.difference.kind, self.line and self.line.verb


def lasting_effect(program):
    """What would limit the sleeps of later programs in its process."""
    if any(line.verb in ("lend", "sync_memops", "open_pool") for line in program):
        return "shares memory"
    return "uses a per-thread stream" if any("own" in line.arguments for line in program) else None


def batches_of(programs_by_seed, size):
    groups = defaultdict(list)
    for seed, program in programs_by_seed.items():
        groups[lasting_effect(program)].append(seed)
    for seeds in groups.values():
        for start in range(0, len(seeds), size):
            yield {seed: programs_by_seed[seed] for seed in seeds[start : start + size]}


def failures_in(batch, setting, outcomes, expected):
    programs = list(batch.values())
    return [
        Failure(setting, seed, programs[outcome.first_in_process : index + 1], found)
        for index, (seed, outcome, bare) in enumerate(zip(batch, outcomes, expected, strict=True))
        if (found := difference(bare, outcome))
    ]


class Campaign:
    def __init__(self, runner, settings, jobs):
        self.runner, self.settings, self.jobs = runner, settings, jobs
        self.failures = []
        self.compared = 0
        self.sleeps = defaultdict(Counter)

    def run(self, programs_by_seed, seconds):
        """No batch starts after that many seconds."""
        deadline = time.monotonic() + seconds
        size = math.ceil(len(programs_by_seed) / self.jobs)
        if self.runner.is_simulated:
            size = min(size, MOST_IN_A_SIMULATED_PROCESS)

        def compare_in_time(batch):
            return self.compare(batch) if time.monotonic() < deadline else None

        with ThreadPoolExecutor(self.jobs) as executor:
            results = executor.map(compare_in_time, batches_of(programs_by_seed, size))
            for count, runs, failures in filter(None, results):
                self.compared += count
                self.failures += failures
                for setting, outcomes in runs.items():
                    self.sleeps[setting] += sum((outcome.sleeps for outcome in outcomes), Counter())

    def compare(self, batch):
        programs = list(batch.values())
        bare = self.runner.run(programs, BARE)
        runs = {setting: self.runner.run(programs, setting) for setting in self.settings}
        failures = [failure for item in runs.items() for failure in failures_in(batch, *item, bare)]
        # The shim is not to blame for a program that fails bare, or on which two bare runs disagree.
        faulty = failures_in(batch, BARE, bare, bare)
        if failures:
            faulty += failures_in(batch, BARE, self.runner.run(programs, BARE), bare)
        faulty = {failure.seed: failure for failure in faulty}
        return (
            len(batch),
            runs,
            [*faulty.values(), *(other for other in failures if other.seed not in faulty)],
        )

    def describe_failures(self, seconds):
        """Shrinks one failure of each kind, in that many seconds for all."""
        kinds = defaultdict(list)
        for failure in self.failures:
            kinds[failure.signature].append(failure)
        deadline = time.monotonic() + seconds
        with ThreadPoolExecutor(self.jobs) as executor:
            for index, alike in enumerate(kinds.values()):
                share = (deadline - time.monotonic()) / (len(kinds) - index)
                yield describe(self.shrunk(alike[0], executor, share), alike)

    def shrunk(self, failure, executor, seconds):
        if seconds <= 0:
            return failure
        shrinker = Shrinker(
            self.runner, failure.setting, failure.difference.kind, executor, self.jobs, seconds
        )
        programs = shrinker.shrink(failure.programs, failure.difference.line)
        found = programs != failure.programs and shrinker.recurrence(programs)
        return Failure(failure.setting, failure.seed, programs, found) if found else failure


def describe(failure, alike):
    culprit = "A FAULT OF THE GENERATOR" if failure.setting == BARE else "A DIFFERENCE"
    counts = ", ".join(
        f"{count} in {name}" for name, count in Counter(other.setting for other in alike).items()
    )
    found, earlier = failure.difference, failure.programs[:-1]
    lines = [
        f"{line}{'    <--' * (number == found.line)}" for number, line in enumerate(failure.programs[-1])
    ]
    if sum(map(len, earlier)) > 100:
        lines.insert(0, f"(after {len(earlier)} other programs in its process)")
    else:
        lines[:0] = text_of(earlier).splitlines()
    return "\n".join(
        [
            f"{culprit}: {found.kind} ({counts})",
            *filter(None, [found.detail]),
            *(f"    {line}" for line in lines),
            f"Repeat it with DIFFERENTIAL_SETTINGS={failure.setting} and either DIFFERENTIAL_SCRIPT=a file "
            f"of these lines, or DIFFERENTIAL_SEED={failure.seed} DIFFERENTIAL_PROGRAMS=1",
        ]
    )
