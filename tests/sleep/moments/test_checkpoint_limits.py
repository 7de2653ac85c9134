"""What the driver's checkpoint mishandles keeps the context, and put-off calls keep their promises."""

import pytest
from harness import MIB
from sleep.moments.staging import PATIENCE, cases_of, run_case
from sleep.sleepers import FAST, said_by, start_server, start_server_seeing, work, write_files
from tracking.helpers import fill_gpu, put_to_sleep

DRIVER_570, DRIVER_575 = 12080, 12090


@pytest.mark.parametrize("case", cases_of("odd_memory"))
def test_odd_memory(lab, case):
    run_case(lab, "odd_memory", case, env=FAST)


@pytest.mark.parametrize(
    "env", [{}, pytest.param({"SIM_EARLY_THREAD_KEY": 1}, marks=pytest.mark.sim_only)], ids=["seen", "unseen"]
)
@pytest.mark.parametrize("case", cases_of("own_streams"))
def test_the_per_thread_stream(lab, case, env):
    run_case(lab, "own_streams", case, env=FAST | env)


# AddressSanitizer keeps the frames of a cancelled thread poisoned.
@pytest.mark.unsanitized
def test_a_main_thread_that_is_cancelled_asleep(lab):
    run_case(lab, "own_streams", "cancel_the_main_thread", env=FAST)


# A sanitizer needs /proc, and the right to trace the process.
@pytest.mark.unsanitized
@pytest.mark.parametrize("case", cases_of("identity"))
def test_a_change_of_identity(lab, case):
    run_case(lab, "identity", case, env=FAST)


def test_host_memory_refuses_a_sleep_that_could_move_nothing(lab):
    run_case(lab, "odd_memory")


@pytest.mark.parametrize("case", cases_of("put_off"))
def test_asleep(lab, case):
    run_case(lab, "put_off", case)


@pytest.mark.parametrize("kind", ["plain", "mapped"])
@pytest.mark.exclusive
def test_memory_freed_asleep_leaves_the_host_and_is_not_demanded_at_the_wake(lab, kind):
    server = lab.start("sleep/moments/put_off", f"unload_{kind}", env=FAST)
    server.wait_stdout("unloaded")
    # Room for the context and the wake's margin, but not for the model's 1 GiB as well.
    fill_gpu(lab, 1450)
    assert server.ask("", PATIENCE) == "done"


def expect_the_context_to_stay(lab, server, word):
    assert word in said_by(lab.vacate("sleep", server.pid))
    assert server.device_bytes() > 100 * MIB
    work(server)


@pytest.mark.sim_only
def test_the_context_stays_under_mig(lab):
    expect_the_context_to_stay(lab, start_server(lab, FAST | {"SIM_MIG": 1}), "MIG")


def start_in_container(lab, version, host_gpus):
    """The server sees one GPU, and the kernel's driver lists all of the host's."""
    gpus = {f"nvidia/gpus/0000:{0x1A + gpu:02x}:00.0/information": "" for gpu in range(host_gpus)}
    made_up = {"/proc/driver": write_files(lab.folder / "driver", gpus)}
    return start_server_seeing(
        lab, made_up, FAST | {"SIM_DRIVER_VERSION": version, "SIM_HOST_DEVICES": host_gpus}
    )


@pytest.mark.sim_only
def test_the_context_stays_on_driver_570_with_part_of_the_hosts_gpus(lab):
    expect_the_context_to_stay(lab, start_in_container(lab, DRIVER_570, 2), "container")


@pytest.mark.sim_only
@pytest.mark.parametrize("version, host_gpus", [(DRIVER_570, 1), (DRIVER_575, 2)])
def test_other_containers_sleep_whole(lab, version, host_gpus):
    server = start_in_container(lab, version, host_gpus)
    put_to_sleep(lab, server.pid)
    work(server)


@pytest.mark.sim_only
@pytest.mark.parametrize("case", cases_of("newer_drivers"))
def test_on_a_newer_driver(lab, case):
    run_case(lab, "newer_drivers", case, env=FAST | {"SIM_DRIVER_VERSION": 99000})


@pytest.mark.sim_only
def test_the_context_stays_once_a_checkpoint_has_run_out_of_memory(lab):
    server = start_server(lab, FAST | {"SIM_FAULT": "call=cuCheckpointProcessCheckpoint,error=2"})
    for _ in range(2):
        expect_the_context_to_stay(lab, server, "ran out of memory")
