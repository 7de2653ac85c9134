"""The differential test finds faults, shrinks them, and knows its own from the shim's."""

import pytest
from fuzz.differential.campaign import Campaign
from fuzz.differential.generator import MACHINES, generate
from fuzz.differential.model import correct_part
from fuzz.differential.runner import Runner
from fuzz.differential.script import programs_in, text_of

pytestmark = [pytest.mark.sim_only, pytest.mark.unsanitized]

FILLER = (
    "t1 stream s3 non_blocking 0\nt1 alloc b9 plain 4096\nt1 fill s3 b9 5\nt1 sync_stream s3\nt1 read b9\n"
)


def report_on(lab, script):
    runner = Runner(lab, lab.program("fuzz/differential/libfaulty.so"), patience=1)
    campaign = Campaign(runner, ["fast"], jobs=2)
    campaign.run(dict(enumerate(programs_in(script))), seconds=60)
    (report,) = campaign.describe_failures(seconds=120)
    return report.splitlines()[0], [line.strip() for line in report.splitlines() if line.startswith(" ")]


def test_a_wrong_byte_is_shrunk_to_its_cause(lab):
    script = f"{FILLER}end\nt0 alloc b1 plain 4096\nt0 write b1 7\n{FILLER}t0 read b1\nt0 free b1"
    assert report_on(lab, script) == (
        "A DIFFERENCE: another result (1 in fast)",
        ["t0 alloc b1 plain 4096", "t0 write b1 7", "t0 read b1    <--"],
    )


def test_a_hang_is_ended_and_shrunk(lab):
    cause = ["t0 hold legacy f1 kernel", "t0 begin_capture own relaxed", "t0 release f1"]
    title, lines = report_on(lab, "\n".join(["t0 pause 1", *cause, "t0 end_capture own g0"]))
    assert title == "A DIFFERENCE: hangs (1 in fast)"
    assert lines == [cause[0], f"{cause[1]}    <--", cause[2], "t0 end_capture own g0"]


def test_a_program_that_hangs_bare_is_no_fault_of_the_shim(lab):
    title, _ = report_on(lab, "t0 hold legacy f1 value\nt0 sync_context")
    assert title == "A FAULT OF THE GENERATOR: hangs (1 in bare)"


@pytest.mark.parametrize("captured", [[], ["t0 fill s2 b2 1"]], ids=["empty", "with work"])
def test_only_a_graph_with_work_orders_the_streams_around_the_legacy_one(captured):
    lines = [
        *("t0 stream s1 blocking 0", "t0 stream s2 non_blocking 0"),
        *("t0 alloc b1 plain 4096", "t0 alloc b2 plain 4096"),
        *("t0 begin_capture s2 local", *captured, "t0 end_capture s2 g1", "t0 instantiate x1 g1"),
        *("t0 fill own b1 2", "t0 launch legacy x1", "t0 fill s1 b1 3"),
    ]
    (program,) = programs_in("\n".join(lines))
    kept = correct_part(program, is_simulated=True)
    assert kept[: len(program) - 1] == program[:-1]
    assert (program[-1] in kept) == bool(captured)


@pytest.mark.parametrize("is_simulated", [True, False])
@pytest.mark.parametrize("machine", MACHINES)
def test_a_seed_fixes_a_program_that_the_model_accepts_as_text(is_simulated, machine):
    for seed in range(20):
        (program,) = programs_in(text_of([generate(seed, is_simulated, machine)]))
        assert correct_part(program, is_simulated) == generate(seed, is_simulated, machine)
