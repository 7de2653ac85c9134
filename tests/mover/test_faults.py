"""A failure of each driver call and each file call of the mover's paths, in turn."""

import itertools

import pytest
from mover.holders import check, settings, sleep, start_holder
from sleep.sleepers import FAST
from tracking.helpers import expect, fill_gpu

pytestmark = pytest.mark.sim_only

SLEEP_CALLS = {"cuLaunchKernel", "cuMemcpyDtoHAsync_v2", "cuMemUnmap", "cuMemsetD8Async", "cuCtxSetLimit"}


@pytest.mark.parametrize(
    ("case", "home", "calls"),
    [
        ("driver_calls", "pinned", SLEEP_CALLS | {"cuMemcpy2DAsync_v2"}),
        ("driver_calls", "file", SLEEP_CALLS),
        ("file_calls", "file", {"fallocate", "pwrite", "pread"}),
        ("calls_after_a_failed_write", "file", {"cuLaunchKernel", "cuStreamSynchronize"}),
        (
            "pool_calls",
            "no cache",
            {"cuMemCreate", "cuMemMap", "cuEventRecord", "cuEventQuery", "cuMemUnmap"},
        ),
    ],
    ids=["pinned", "file", "file calls", "undoing", "pools"],
)
def test_one_failure_is_survived(lab, case, home, calls):
    # The worker's other duties can shift a sweep past a call. Every sweep must be survived.
    missed = set(calls)
    for _ in range(3):
        if missed:
            missed -= set(lab.run("mover/faults", case, env=settings(lab, home)).stdout.split())
    assert not missed


def test_a_failed_sleep_is_undone_on_a_full_gpu(lab):
    process = lab.start("mover/faults", "undoing_on_a_full_gpu", env=settings(lab, "file"))
    process.wait_stdout("ready")
    fill_gpu(lab, 0)
    process.send("go on")
    assert "into cuLaunchKernel" in process.finish().stderr


def test_the_wake_unpacks_what_a_failed_sleep_could_not(lab):
    process = lab.start("mover/faults", "undoing_that_keeps_failing", env=settings(lab, "file"))
    process.wait_stdout("ready")
    # This keeps the wake from using up its tries before the fault has ended.
    filler = fill_gpu(lab, 0)
    process.send("go on")
    process.wait_stdout("failed")
    filler.finish()
    process.finish()


def sleeps_twice_despite(lab, fault):
    """Whether the fault was reached."""
    holder = start_holder(lab, settings(lab, "pinned") | {"SIM_FAULT": fault}, 4)
    for _ in range(2):
        sleep(lab, holder)
        expect(holder, "change a page", "done")
        check(holder)
    return "injected" in holder.finish().stderr


def test_loading_the_kernel(lab):
    faults = (f"thread=vacate-load,nth={nth}" for nth in itertools.count(1))
    assert len(list(itertools.takewhile(lambda fault: sleeps_twice_despite(lab, fault), faults))) >= 8


def test_no_load_is_tried_on_a_gpu_without_a_context(lab):
    env = settings(lab, "pinned") | {"SIM_DEVICES": 2}
    process = lab.start("mover/faults", "memory_on_a_gpu_without_a_context", env=env)
    process.wait_stdout("ready")
    for _ in range(2):
        lab.vacate("mark", process.pid, "the worker has had its turn")
    process.send("go on")
    process.finish()


@pytest.mark.parametrize("call", ["cuMemHostRegister", "cuStreamCreate"])
def test_a_call_that_only_speeds_things_up_may_keep_failing(lab, call):
    assert sleeps_twice_despite(lab, f"call={call},thread=vacate,repeat")


@pytest.mark.parametrize(
    ("exporters", "importers"),
    [
        *(
            (f"thread=vacate-ipc,call={call}", None)
            for call in ("cuMemRetainAllocationHandle", "cuMemExportToShareableHandle")
        ),
        (None, "call=cuMemImportFromShareableHandle"),
        *((None, f"call={call},nth=2") for call in ("cuMemAddressReserve", "cuMemMap", "cuMemSetAccess")),
    ],
)
def test_an_open_that_fails_leaves_nothing_open(lab, exporters, importers):
    exporter, importer = (
        lab.start("mover/sharer", 4, env=FAST | {"SIM_FAULT": fault}) for fault in (exporters, importers)
    )
    opening = f"open {exporter.ask('export')}"
    expect(exporter, "write 1", "0")
    assert importer.ask(opening) != "0"
    assert sleep(lab, exporter)["after_bytes"] == 0
    expect(importer, opening, "0")
    expect(importer, "expect 1", "0")
