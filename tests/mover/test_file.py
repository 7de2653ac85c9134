"""VACATE_HOST_LIMIT and VACATE_SLEEP_DIR."""

import os
import resource
import stat

import pytest
from harness import MIB, wait_until
from mover.holders import PACKED_PAGE, check, settings, sleep, sleep_file, start_holder
from sleep.sleepers import KEEP
from tracking.helpers import expect, logged


@pytest.mark.sim_only
def test_what_is_over_the_limit_goes_to_a_private_file(lab):
    holder = start_holder(lab, settings(lab, "file") | {"VACATE_HOST_LIMIT": "20M"}, 8, 8, 8, 8, 8)
    before = holder.anonymous_bytes()
    sleep(lab, holder)
    status = sleep_file(lab, holder).stat()
    assert (stat.S_IMODE(status.st_mode), status.st_nlink, status.st_size) == (0o600, 0, 12 * PACKED_PAGE)
    # The key is 2 MiB, and the simulated device's copy of it is host memory too.
    assert lab.sanitizers or holder.anonymous_bytes() - before <= 28 * MIB
    check(holder)


@pytest.mark.sim_only
def test_a_cache_beside_a_file_is_pinned(lab):
    # Only pinned pages go as rows, and a wake survives one failure.
    env = {"VACATE_HOST_LIMIT": "20M", "VACATE_SLEEP_DIR": lab.folder, "SIM_FAULT": "call=cuMemcpy2DAsync"}
    holder = start_holder(lab, settings(lab, "pinned") | env, 8, 8, 8, 8, 8)

    def wakes_from_pinned_memory():
        sleep(lab, holder)
        check(holder)
        return "injected" in holder.stderr

    wait_until(wakes_from_pinned_memory, "the cache to be pinned", 10)
    assert sleep_file(lab, holder)


def test_the_file_goes_with_the_last_block_in_it(lab):
    holder = start_holder(lab, settings(lab, "file"), 4)
    sleep(lab, holder)
    assert sleep_file(lab, holder)
    expect(holder, "free the last", "done")
    wait_until(lambda: not sleep_file(lab, holder), "the file to go", 10)


def refusal(lab, holder):
    held = holder.device_bytes()
    answer = sleep(lab, holder, status=1)
    assert answer["outcome"] == "refused" and holder.device_bytes() >= held
    assert not sleep_file(lab, holder)
    check(holder)
    return answer["message"]


@pytest.mark.own_memory
def test_the_limit_alone_refuses(lab):
    assert "VACATE_HOST_LIMIT is 8" in refusal(lab, start_holder(lab, KEEP | {"VACATE_HOST_LIMIT": "8M"}, 16))


@pytest.mark.own_memory
def test_a_missing_folder_refuses(lab):
    holder = start_holder(lab, settings(lab, "file") | {"VACATE_SLEEP_DIR": lab.folder / "none"}, 4)
    assert "none: No such file or directory" in refusal(lab, holder)


@pytest.mark.sim_only
def test_space_that_runs_out_half_way_refuses(lab):
    holder = start_holder(lab, settings(lab, "file"), 8, 8, 8)
    resource.prlimit(holder.pid, resource.RLIMIT_FSIZE, (12 * MIB, resource.RLIM_INFINITY))
    assert "a file of 18" in refusal(lab, holder)
    resource.prlimit(holder.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    sleep(lab, holder)
    check(holder)


def flip_a_bit(file):
    file.seek(3 * MIB)
    byte = file.read(1)[0]
    file.seek(-1, os.SEEK_CUR)
    file.write(bytes([byte ^ 1]))


@pytest.mark.sim_only
@pytest.mark.parametrize("damage", [flip_a_bit, lambda file: file.truncate(MIB)], ids=["flipped", "cut"])
def test_a_damaged_file_is_never_run_on(lab, damage):
    holder = start_holder(lab, settings(lab, "file"), 4)
    sleep(lab, holder)
    with sleep_file(lab, holder).open("r+b") as file:
        damage(file)
    assert holder.ask("check").startswith("error")
    assert len(logged(holder.finish(), "warning.*damaged file")) == 1
