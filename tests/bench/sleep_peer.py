"""sleep_peer.py GIB: answers each line as sleep_cycles does, with torch_memory_saver keeping its copy."""

import sys
import time

import torch
from torch_memory_saver import torch_memory_saver as saver

saver.hook_mode = "torch"
saver.retain_cpu_backup = True
with saver.region(enable_cpu_backup=True):
    blocks = [
        torch.full([256 << 20], 1, dtype=torch.uint8, device="cuda") for _ in range(4 * int(sys.argv[1]))
    ]


def seconds_of(step):
    torch.cuda.synchronize()
    began = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return time.perf_counter() - began


for line in sys.stdin:
    if not line.startswith("cycle"):
        print(0, flush=True)
        continue
    print(seconds_of(saver.pause), seconds_of(saver.resume), 0, flush=True)
    assert all(block[-1].item() == 1 for block in blocks)
