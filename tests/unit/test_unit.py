"""Runs each cmocka program in this folder."""

import re
from pathlib import Path

import pytest

PROGRAMS = sorted(source.stem for source in Path(__file__).parent.glob("test_*.c"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_unit_program(lab, name):
    program = lab.run(f"unit/{name}", shim=False)
    assert re.search(r"PASSED +\] [1-9]\d* test", program.stdout + program.stderr)
