"""The shim never waits without a bound for the loader, or for a thread that may not come back."""

import pytest
from sleep.moments.staging import PATIENCE, cases_of, run_case
from sleep.sleepers import FAST
from tracking.helpers import fill_gpu

# The real driver promises nothing after a jump out of its own code.
ESCAPES = [
    pytest.param(case, marks=[pytest.mark.sim_only] if "jump_out_of_a_call_in_flight" in case else [])
    for case in cases_of("escapes")
]


@pytest.mark.parametrize("case", ESCAPES)
def test_the_server_survives(lab, case):
    run_case(lab, "escapes", case, env=FAST)


@pytest.mark.parametrize("case", cases_of("loader"))
def test_the_loader(lab, case):
    run_case(lab, "loader", case)


@pytest.mark.exclusive
def test_a_thread_local_destructor_does_not_hang_the_exit(lab):
    server = lab.start("sleep/moments/put_off", "leave_a_thread_local")
    server.wait_stdout("asleep")
    fill_gpu(lab, 64)
    server.finish(timeout=PATIENCE)
    assert "unregistered" in server.stdout
