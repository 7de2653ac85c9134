"""Shared memory stays on the GPU, and the rest moves."""

import pytest
from sleep.sleepers import FAST, cases_of


@pytest.mark.own_memory
@pytest.mark.parametrize("case", cases_of("anchors"))
def test_what_is_shared_stays(lab, case):
    lab.run("sleep/anchors", case, env={} if "of_the_drivers" in case else FAST)


def test_the_driver_binds_no_plain_block_either(lab):
    lab.run("sleep/anchors", "a_plain_block_cannot_be_bound", env={})
