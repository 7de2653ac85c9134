"""nccl_rank.py INDEX COUNT MIB STORE: one rank of a tensor-parallel model, with that many MiB of weights.

All ranks use the first GPU. It answers as tests/sleep/rank.c does, and besides:
  output    gives a digest of the model's output
  launch    gives the most seconds that launching a step has taken since it was last asked
  copy      gives the seconds that a GiB takes from pinned memory to the GPU
"""

import ctypes
import hashlib
import os
import sys
import threading
import time
import traceback

import torch
import torch.distributed as dist

SEVERAL_RANKS_ON_A_GPU_SINCE = 23000
EXIT_SKIPPED = 77
LAYERS, WIDTH, BATCH = 8, 4096, 16


def require_nccl():
    version = ctypes.c_int()
    ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(version))
    if version.value < SEVERAL_RANKS_ON_A_GPU_SINCE:
        print(
            f"NCCL {version.value} has no two ranks on one GPU: set TEST_NCCL to 2.30 or later",
            file=sys.stderr,
        )
        sys.exit(EXIT_SKIPPED)


class Model:
    def __init__(self, index, mib):
        inner = (mib << 20) // (LAYERS * 2 * WIDTH * torch.bfloat16.itemsize)
        torch.manual_seed(0)
        self.input = torch.randn(BATCH, WIDTH, device="cuda", dtype=torch.bfloat16)
        torch.manual_seed(1 + index)
        shapes = [(WIDTH, inner), (inner, WIDTH)] * LAYERS
        self.weights = [self.input.new_empty(shape).normal_(std=shape[0] ** -0.5) for shape in shapes]
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.forward()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
            self.graph_output = self.forward()
        self.expected = torch.stack([self.forward(), self.replay()]).cpu()
        self.expected_sums = self.sums()

    def forward(self):
        state = self.input
        for up, down in zip(self.weights[::2], self.weights[1::2], strict=True):
            part = torch.relu(state @ up) @ down
            dist.all_reduce(part)
            state = torch.nn.functional.layer_norm(state + part, [WIDTH])
        return state

    def replay(self):
        self.graph.replay()
        return self.graph_output

    def sums(self):
        return torch.stack([weight.view(torch.int64).sum() for weight in self.weights]).tolist()


class Steps:
    def __init__(self, model):
        self.model = model
        self.changed = threading.Condition()
        self.wanted = self.begun = self.ended = 0
        self.longest_launch = 0.0

    def step(self):
        # Each pair of steps has one of each kind, and the kinds take turns to come first.
        is_graph = (self.ended + self.ended // 2) % 2
        began = time.monotonic()
        output = self.model.replay() if is_graph else self.model.forward()
        self.longest_launch = max(self.longest_launch, time.monotonic() - began)
        assert torch.equal(output.cpu(), self.model.expected[is_graph]), (
            f"step {self.ended} gave another output"
        )
        output.zero_()

    def run(self):
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.begun < self.wanted)
                self.begun += 1
            self.step()
            with self.changed:
                self.ended += 1
                self.changed.notify_all()

    def until(self, wanted):
        with self.changed:
            self.wanted = int(wanted)
            self.changed.notify_all()
            return self.begun

    def steps(self):
        return self.ended

    def check(self):
        with self.changed:
            self.changed.wait_for(lambda: self.ended >= self.wanted)
        assert self.model.sums() == self.model.expected_sums, "the weights have changed"
        return self.ended

    def output(self):
        assert self.model.expected.isfinite().all() and self.model.expected.std() > 0.5
        return hashlib.sha256(self.model.expected.view(torch.int16).numpy().tobytes()).hexdigest()

    def launch(self):
        longest, self.longest_launch = self.longest_launch, 0.0
        return longest

    def copy(self):
        source = torch.empty(1 << 28, dtype=torch.uint8, pin_memory=True)
        target = torch.empty_like(source, device="cuda")
        seconds = []
        for _ in range(5):
            began = time.monotonic()
            target.copy_(source)
            seconds.append(time.monotonic() - began)
        return min(seconds) * (1 << 30) / len(source)


def end_with(kind, error, trace):
    """At once, since NCCL's own way out waits for the other ranks."""
    traceback.print_exception(kind, error, trace)
    os._exit(1)


def main(index, count, mib, store):
    require_nccl()
    sys.excepthook = end_with
    threading.excepthook = lambda failure: end_with(*failure[:3])
    dist.init_process_group(
        "nccl", store=dist.FileStore(store, int(count)), rank=int(index), world_size=int(count)
    )
    steps = Steps(Model(int(index), int(mib)))
    threading.Thread(target=steps.run, daemon=True).start()
    print("ready", flush=True)
    for line in sys.stdin:
        command, *arguments = line.split()
        print(getattr(steps, command)(*arguments), flush=True)
    os._exit(0)


main(*sys.argv[1:])
