"""A process that sees two GPUs."""

from pathlib import Path

import pytest
from contract.two_devices import TWO, TWO_DEVICE_CASES
from harness import cases_in
from sleep.sleepers import FAST, KEEP
from tracking.helpers import logged

SLEEPS = {"TEST_SLEEPS": 1}
# With no peer access to give, these have no form that works on VMM memory.
NEED_A_LINK = {
    "a_graph_copies_plain_blocks_between_devices",
    "a_general_node_of_a_graph_does_too",
    "a_node_is_changed_from_another_context",
    "a_general_node_can_be_changed",
    "an_instance_can_be_changed",
}


@pytest.mark.parametrize("setting", [FAST, FAST | SLEEPS], ids=["awake", "sleeping"])
@pytest.mark.parametrize(("program", "case", "env"), TWO_DEVICE_CASES)
def test_blocks_behave_as_the_drivers_do(lab, program, case, env, setting):
    if "SIM_PEER_ACCESS" in env and case in NEED_A_LINK:
        process = lab.run(f"contract/{program}", case, env=env | setting, status=1)
        assert logged(process, "warning.*no access.*VACATE_FAST_SLEEP=no")
    else:
        assert not logged(lab.run(f"contract/{program}", case, env=env | setting), "warning")


@pytest.mark.own_memory
@pytest.mark.parametrize("option", ["VACATE_FAST_SLEEP", "VACATE_SHARE"])
@pytest.mark.parametrize("case", ["blocks_leave_each_gpu", "a_gpu_that_is_not_used_gets_no_context"])
def test_blocks_are_movable(lab, case, option):
    lab.run("devices/blocks", case, env=TWO | {option: "yes", "VACATE_SLEEP_CONTEXT": "keep"})


@pytest.mark.own_memory
def test_peer_access_keeps_the_contexts(lab):
    lab.run("devices/blocks", "peer_access_keeps_the_contexts_while_it_lasts", env=TWO | FAST)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("access_that_could_not_be_given_can_be_asked_for_again", marks=pytest.mark.sim_only),
        pytest.param("blocks_made_while_access_is_being_given_get_it_too", marks=pytest.mark.concurrent),
        pytest.param("a_thread_that_finds_access_enabled_has_it", marks=pytest.mark.concurrent),
        "a_long_copy_goes_to_another_gpu_and_back",
        "a_process_without_fast_sleep_reaches_it_too",
    ],
)
def test_hard_cases(lab, case):
    lab.run("devices/blocks", case, env=TWO | FAST)


@pytest.mark.parametrize("setting", [None, FAST, KEEP | SLEEPS], ids=["bare", "fast", "fast-sleep"])
def test_a_block_of_another_process(lab, setting):
    case = "a_block_of_another_process_is_reached_from_the_other_gpu"
    lab.run("devices/blocks", case, shim=bool(setting), env=TWO | (setting or {}))


@pytest.mark.own_memory
@pytest.mark.parametrize("fast", ["no", "yes"])
@pytest.mark.parametrize("case", cases_in(Path(__file__).with_name("limits.c")))
def test_each_gpu_has_the_limit(lab, case, fast):
    lab.run("devices/limits", case, env=TWO | {"VACATE_LIMIT": "2G", "VACATE_FAST_SLEEP": fast})
