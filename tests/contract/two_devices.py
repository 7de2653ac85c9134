"""The cases that need two GPUs. tests/devices runs them too, on movable blocks and across sleeps."""

from pathlib import Path

import pytest
from harness import cases_in

TWO = {"SIM_DEVICES": 2}
UNLINKED = TWO | {"SIM_PEER_ACCESS": 0}


def cases(program):
    return cases_in(Path(__file__).with_name(f"{program}.c"))


TWO_DEVICE_CASES = [
    *(
        pytest.param(program, case, TWO, id=case)
        for program in ("peer_access", "peer_copies")
        for case in cases(program)
    ),
    *(
        pytest.param("peer_copies", case, UNLINKED, id=f"{case}-unlinked", marks=pytest.mark.sim_only)
        for case in cases("peer_copies")
    ),
]
