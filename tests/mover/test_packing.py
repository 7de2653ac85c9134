"""Weights take three quarters of their size off the GPU, and every bit comes back."""

import pytest
from harness import MIB
from mover.holders import MANY_WAKES, PACKED_PAGE, check, settings, sleep, sleep_file, start_holder
from sleep.sleepers import KEEP
from tracking.helpers import logged

PAGE = 2 * MIB
CONTENTS = ["usual_and_limit", "patterns_in_bf16", "patterns_in_fp16"]


@pytest.mark.parametrize("case", CONTENTS)
def test_the_kernels_agree_with_the_host(lab, case):
    lab.run("mover/packing", case, shim=False, env={"SEED": 1, "KERNELS_ALONE": 1})


@pytest.mark.parametrize(
    ("case", "home"),
    [*((case, "no cache") for case in CONTENTS), (CONTENTS[0], "pageable"), (CONTENTS[0], "file")],
)
def test_what_fits_goes_packed_and_comes_back(lab, case, home):
    process = lab.start("mover/packing", case, env=settings(lab, home) | {"SEED": 2})
    packed, plain = map(int, process.read_line().split())
    answer = sleep(lab, process)
    assert answer["copied_bytes"] == (packed + plain) * PAGE
    assert answer["transferred_bytes"] == packed * PACKED_PAGE + plain * PAGE
    if home == "file":
        assert sleep_file(lab, process).stat().st_size == answer["transferred_bytes"]
    assert not logged(process.finish(), "warning")


@pytest.mark.parametrize("home", ["pageable", "pinned", "file"])
def test_pages_that_change_their_kind_come_back(lab, home):
    lab.run("mover/packing", "changing_kinds", env=settings(lab, home) | {"SEED": 3}, timeout=MANY_WAKES)


def test_a_handle_of_several_pinned_slices_comes_back(lab):
    lab.run("mover/packing", "one_large_handle", env=settings(lab, "pinned"), timeout=MANY_WAKES)


@pytest.mark.own_memory
@pytest.mark.parametrize(("limit", "status"), [(112, 0), (90, 1)])
def test_the_host_limit_counts_the_packed_size(lab, limit, status):
    holder = start_holder(lab, KEEP | {"VACATE_HOST_LIMIT": limit * MIB}, 120)
    sleep(lab, holder, status)
    check(holder)
