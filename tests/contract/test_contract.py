"""How the driver behaves without the shim. Passing on both drivers is what keeps the simulator honest."""

from pathlib import Path

import pytest
from contract.two_devices import TWO_DEVICE_CASES
from harness import MIB, cases_in
from tracking.helpers import figure, fill_gpu

PROGRAMS = {
    "captures": [],
    "checkpoint": [],
    "copies": [],
    "footprint": [pytest.mark.own_memory],
    "frees": [],
    "graphs": [],
    "lookup": [],
    "objects": [],
    "pools": [],
    "pressure": [pytest.mark.exclusive],
    "runtime": [pytest.mark.own_memory],
    "waits": [],
}
CASES = [
    pytest.param(program, case, marks=marks)
    for program, marks in PROGRAMS.items()
    for case in cases_in(Path(__file__).with_name(f"{program}.c"))
]
SUCCESS, OUT_OF_MEMORY = "0", "2"
# As in src/shim/sleep/checkpoint.h.
CHECKPOINT_LEAST_FREE_MIB = 32


@pytest.mark.parametrize(("program", "case"), CASES)
def test_driver(lab, program, case):
    env = {"SIM_COPY_KEEPS_LOCK": int(program == "copies")}
    print(lab.run(f"contract/{program}", case, shim=False, env=env, timeout=30).stdout)


@pytest.mark.parametrize(("program", "case", "env"), TWO_DEVICE_CASES)
def test_two_devices(lab, program, case, env):
    lab.run(f"contract/{program}", case, shim=False, env=env)


def start_obedient(lab, program, role):
    process = lab.start(f"contract/{program}", role, shim=False)
    process.wait_stdout("ready")
    return process


@pytest.mark.own_memory
def test_a_checkpointed_process_holds_nothing(lab):
    process = start_obedient(lab, "checkpoint", "obey")
    awake = process.device_bytes()
    assert awake > 100 * MIB
    assert process.ask("checkpoint") == SUCCESS
    assert process.device_bytes() == 0
    assert process.ask("restore") == SUCCESS
    assert process.ask("unlock") == SUCCESS
    assert process.device_bytes() == pytest.approx(awake, abs=24 * MIB)
    process.finish()


@pytest.mark.exclusive
def test_a_restore_without_room_loses_the_process(lab):
    sleeper = start_obedient(lab, "checkpoint", "obey")
    neighbour = start_obedient(lab, "pressure", "fill_device")
    assert sleeper.ask("checkpoint") == SUCCESS
    assert neighbour.ask("fill") == "full"
    assert sleeper.ask("restore") == OUT_OF_MEMORY
    neighbour.finish()
    assert sleeper.ask("restore") != SUCCESS
    assert sleeper.ask("unlock") != SUCCESS


@pytest.mark.exclusive
@pytest.mark.parametrize("step", ["checkpoint", "restore"])
def test_a_refused_request_for_plain_memory_can_be_sent_again(lab, step):
    sleeper = start_obedient(lab, "checkpoint", "obey")
    if step == "restore":
        assert sleeper.ask("checkpoint") == SUCCESS
    assert sleeper.ask("repeat plain requests") == SUCCESS
    assert sleeper.ask(step) == "asking"
    neighbour = fill_gpu(lab, 0)
    assert sleeper.ask("go on") == "refused"
    neighbour.finish()
    assert sleeper.ask("go on") == SUCCESS
    if step == "checkpoint":
        assert sleeper.ask("restore") == SUCCESS
    assert sleeper.ask("unlock") == SUCCESS
    assert sleeper.ask("check") == SUCCESS


@pytest.mark.exclusive
def test_a_checkpoint_without_room_fails_and_so_do_all_later_ones(lab):
    sleeper = start_obedient(lab, "checkpoint", "obey")
    neighbour = fill_gpu(lab, 0)
    assert sleeper.ask("checkpoint") == OUT_OF_MEMORY
    assert sleeper.ask("unlock") == SUCCESS
    neighbour.finish()
    assert sleeper.ask("checkpoint") != SUCCESS
    assert sleeper.ask("unlock") == SUCCESS


@pytest.mark.exclusive
def test_a_checkpoint_needs_little_room(lab):
    def is_enough(free_mib):
        sleeper, neighbour = start_obedient(lab, "checkpoint", "obey"), fill_gpu(lab, free_mib)
        result = sleeper.ask("checkpoint")
        neighbour.finish()
        sleeper.finish()
        return result == SUCCESS

    least = next(filter(is_enough, (16, 32, 64, 128, 256)))
    figure(f"a checkpoint works with {least} MiB free")
    assert least <= CHECKPOINT_LEAST_FREE_MIB
