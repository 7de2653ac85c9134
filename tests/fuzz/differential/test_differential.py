"""Generated programs give the same results with the shim as without. docs/testing.md has the variables."""

import os
import secrets
import time
from collections import Counter
from pathlib import Path

import pytest
from contract.two_devices import TWO, UNLINKED
from fuzz.differential.campaign import Campaign
from fuzz.differential.generator import LINKED_GPUS, MACHINES, ONE_GPU, generate
from fuzz.differential.runner import SETTINGS, Runner
from fuzz.differential.script import programs_in
from tracking.helpers import figure

# The driver does much of its work for one process at a time.
JOBS_ON_A_GPU = 4
RELEASED, KEPT = "released the context", "kept the context"


def variable(name, default):
    return type(default)(os.environ.get(f"DIFFERENTIAL_{name}", default))


SECONDS, SHRINK_SECONDS = variable("SECONDS", 3600), variable("SHRINK_SECONDS", 60)


def chosen_programs(lab, machine):
    if script := variable("SCRIPT", ""):
        return dict(enumerate(programs_in(Path(script).read_text())))
    first = variable("SEED", secrets.randbelow(1 << 32))
    count = variable("PROGRAMS", (8 if lab.sanitizers else 60) // (1 if machine == ONE_GPU else 2))
    return {seed: generate(seed, not lab.on_gpu, machine) for seed in range(first, first + count)}


@pytest.mark.concurrent
@pytest.mark.exclusive
@pytest.mark.timeout(SECONDS + SHRINK_SECONDS + 600)
@pytest.mark.parametrize("machine", MACHINES)
def test_programs_cannot_tell_that_the_shim_is_there(lab, machine):
    if machine != ONE_GPU:
        lab.env |= TWO if machine == LINKED_GPUS else UNLINKED
        # With no case to run, these only skip the test where the GPUs are lacking.
        lab.run("contract/peer_access" if machine == LINKED_GPUS else "contract/peer_copies", shim=False)
    settings = variable("SETTINGS", ",".join(SETTINGS)).split(",")
    assert set(settings) <= {*SETTINGS, "bare"}, f"the settings are {', '.join(SETTINGS)}"
    programs = chosen_programs(lab, machine)
    runner = Runner(lab, Path(variable("SHIM", str(lab.shim))).resolve(strict=True))
    campaign = Campaign(runner, settings, variable("JOBS", JOBS_ON_A_GPU if lab.on_gpu else os.cpu_count()))
    start = time.monotonic()
    campaign.run(programs, SECONDS)
    seconds = time.monotonic() - start

    sleeps = {setting: counts for setting, counts in campaign.sleeps.items() if counts}
    figure(
        f"{machine}: {campaign.compared:,} programs from seed {min(programs)} in {seconds:.0f} s"
        + "".join(
            f"; {name}: {counts[RELEASED]} sleeps {RELEASED} and {counts[KEPT]} kept it"
            for name, counts in sleeps.items()
        )
    )
    for answer, count in sum(sleeps.values(), Counter()).most_common():
        print(f"{count} sleeps: {answer}")
    if campaign.failures:
        pytest.fail("\n\n".join(campaign.describe_failures(SHRINK_SECONDS)), pytrace=False)
    # So that a shim which refuses every sleep, or every checkpoint, can't pass.
    for name, counts in sleeps.items():
        assert counts.total() < 50 or counts[KEPT if name == "keep-sleep" else RELEASED] > 0


@pytest.mark.concurrent
def test_a_context_can_begin_anew_while_the_worker_looks_at_the_old_one(lab):
    """The worker's round follows each wake. It is ThreadSanitizer that would see the race."""
    rounds, programs = 8, 3
    (program,) = programs_in(
        "".join(f"t0 alloc b{n} plain 4096\nt0 sleep\nt0 reset\n" for n in range(rounds))
    )
    campaign = Campaign(Runner(lab, lab.shim), ["keep-sleep"], jobs=1)
    campaign.run(dict.fromkeys(range(programs), program), SECONDS)
    assert not list(campaign.describe_failures(seconds=0))
    assert campaign.sleeps["keep-sleep"][KEPT] >= rounds
