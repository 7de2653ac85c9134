"""placed.py PART PARTS SCRIPT ARGUMENTS: runs a script with its libraries at a chosen kind of address.

PyTorch's libraries span 3 GiB, and a call between two of them can cost more if a multiple of 4 GiB lies
between. Where that falls is up to address randomisation. So this starts itself again until chance has put the
first mappings into the given one of so many equal parts of 4 GiB.
"""

import os
import runpy
import sys

MIB, REGION = 1 << 20, 4 << 30

part, parts = map(int, sys.argv[1:3])
address = id(object()) // MIB * MIB
is_random = os.environ.get("LAST_ADDRESS") != str(address)
if is_random and address % REGION * parts // REGION != part:
    os.execve(sys.executable, [sys.executable, "-B", *sys.argv], os.environ | {"LAST_ADDRESS": str(address)})
sys.argv = sys.argv[3:]
runpy.run_path(os.path.join(os.path.dirname(__file__), sys.argv[0]), run_name="__main__")
