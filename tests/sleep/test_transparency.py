"""What a server sees of its memory, calls and process is the same over a sleep, and with fast sleep on."""

import pytest
from harness import MIB
from sleep.sleepers import FAST, KEEP, SETTINGS, cases_of, start_server, work
from tracking.helpers import SLEEP_PATHS, logged, status_of


def run_quietly(lab, *command, **options):
    assert not logged(lab.run(*command, **options), "warning")


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("case", cases_of("mappings"))
def test_the_servers_own_mappings(lab, case, setting):
    run_quietly(lab, "sleep/mappings", case, env=SETTINGS[setting])


@pytest.mark.concurrent
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("case", cases_of("asleep"))
def test_calls_while_asleep(lab, case, setting):
    run_quietly(lab, "sleep/asleep", case, env=SETTINGS[setting])


@pytest.mark.concurrent
@pytest.mark.parametrize("path", SLEEP_PATHS)
@pytest.mark.parametrize("case", cases_of("idle"))
def test_idle_sleep(lab, case, path):
    run_quietly(
        lab,
        "sleep/idle",
        case,
        env={"VACATE_IDLE_SLEEP": "200ms", "VACATE_FAST_SLEEP": "no"} | SLEEP_PATHS[path],
    )


@pytest.mark.parametrize("case", cases_of("process"))
def test_the_host_process(lab, case):
    # With the context kept, the driver makes no host copy of its own.
    setting = KEEP if case.startswith("host_copies") else FAST
    run_quietly(lab, "sleep/process", case, env=setting | {"PLUGIN": lab.program("sleep/libeager.so")})


@pytest.mark.sim_only
@pytest.mark.unsanitized
@pytest.mark.parametrize("setting", SETTINGS)
def test_sleeps_leave_no_threads_stack_behind(lab, setting):
    # Each thread's stack takes this size, which dwarfs the process's other growth.
    stack, sleeps = 512 * MIB, 10
    server = lab.start("prlimit", f"--stack={stack}", lab.program("sleep/server"), env=SETTINGS[setting])
    server.wait_stdout("ready")

    def addresses_after_a_sleep():
        lab.vacate("sleep", server.pid)
        work(server)
        return server.memory_bytes("VmSize")

    sizes = [addresses_after_a_sleep() for _ in range(1 + sleeps)]
    assert sizes[-1] - sizes[0] < sleeps // 2 * stack


@pytest.mark.parametrize("shim", [False, True], ids=["driver", "movable"])
@pytest.mark.parametrize("case", cases_of("movable"))
def test_movable_blocks_act_like_the_drivers(lab, case, shim):
    run_quietly(lab, "sleep/movable", case, shim=shim, env=FAST)


@pytest.mark.parametrize(
    ("env", "is_fast"),
    [
        ({}, True),
        ({"VACATE_FAST_SLEEP": "no"}, False),
        pytest.param({"SIM_DEVICES": 2}, False, marks=pytest.mark.sim_only),
    ],
)
def test_idle_sleep_is_fast_in_a_process_that_sees_one_gpu(lab, env, is_fast):
    server = start_server(lab, {"VACATE_IDLE_SLEEP": "1h"} | env)
    lab.vacate("sleep", server.pid)
    assert (status_of(lab, server.pid)["sleep"]["moved_bytes"] >= 13 * MIB) == is_fast
    work(server)
    assert not logged(server, "warning")


@pytest.mark.sim_only
@pytest.mark.parametrize(("devices", "fast", "moves"), [(1, "no", True), (2, "no", False), (2, "yes", True)])
def test_own_mappings_move_with_several_gpus_only_under_fast_sleep(lab, devices, fast, moves):
    server = start_server(lab, KEEP | {"SIM_DEVICES": devices, "VACATE_FAST_SLEEP": fast})
    lab.vacate("sleep", server.pid, status=0 if moves else 1)
    assert bool(status_of(lab, server.pid)["sleep"]["moved_bytes"]) == moves
    work(server)
