"""The simulator's own features, which other tests lean on."""

from pathlib import Path

import pytest
from harness import cases_in
from tracking.helpers import fill_gpu

pytestmark = pytest.mark.sim_only

# A sanitizer's runtime does not survive a limit on addresses.
CASES = [
    pytest.param(case, marks=[pytest.mark.unsanitized] if "lack_of_addresses" in case else [])
    for case in cases_in(Path(__file__).with_name("self_test.c"))
]


@pytest.mark.concurrent
@pytest.mark.parametrize("case", CASES)
def test_simulator(lab, case):
    lab.run("sim/self_test", case, shim=False)


def test_a_fault_can_come_from_the_environment(lab):
    process = lab.run("sim/self_test", shim=False, env={"SIM_FAULT": "call=cuInit,error=100"}, status=1)
    assert "sim: injected error 100 into cuInit" in process.stderr
    assert "gave CUDA_ERROR_NO_DEVICE" in process.stderr


def test_an_old_driver_lacks_the_checkpoint(lab):
    process = lab.run("contract/checkpoint", shim=False, env={"SIM_DRIVER_VERSION": 12040}, status=77)
    assert "too old" in process.stderr


def test_an_allocation_that_fails_never_shows_as_used(lab):
    server = lab.start("share/member", shim=False)
    assert server.ask("start") == "ok"
    held, attempts = server.device_bytes(), 2000
    fill_gpu(lab, 64)
    for _ in range(attempts):
        server.send("take 128 128 plain")
        assert server.device_bytes() == held
    assert {server.read_line() for _ in range(attempts)} == {"out of memory"}


def test_a_process_that_sees_some_cards_counts_them_from_zero(lab):
    lab.env["SIM_DEVICES"] = "3"
    fill_gpu(lab, 600)
    for cards, answer in [("2,0", "ok"), ("0,2", "out of memory")]:
        server = lab.start("share/member", shim=False, env={"CUDA_VISIBLE_DEVICES": cards})
        assert server.ask("start") == "ok"
        assert server.ask("take 128 128 plain") == answer
