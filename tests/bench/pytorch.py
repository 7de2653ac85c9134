"""What following Python and its tensors costs PyTorch."""

import os
import statistics

from bench import paired
from gpu.helpers import start_script

# Whether under the shim, and the arguments.
SIDES = {"bare": (False, []), "vacate": (True, []), "_record_memory_history": (False, ["history"])}
# Processes differ by more than the shim costs, so there are many. Each is compared with the last bare one.
PAIRS, BATCHES, WARM_ROUNDS, ROUNDS = 14, 3, 2, 7
BATCH = ["bare", "vacate"] * PAIRS + ["_record_memory_history"]
FIGURES = [("eager tokens a second", 0.985), ("ns for a 4 KiB tensor", 1.05)]


def start_server(lab, batch, index):
    """Servers that are compared get like addresses, and the pairs cover all addresses evenly."""
    shim, arguments = SIDES[BATCH[index]]
    place = [min(index // 2, PAIRS - 1) * BATCHES + batch, PAIRS * BATCHES]
    return start_script(lab, "placed.py", *place, "timed_server.py", *arguments, needs=["torch"], shim=shim)


def time_batch(lab, batch):
    """For each of a batch of new servers: its side, and for each figure its own rounds and a bare one's."""
    servers = [start_server(lab, batch, index) for index in range(len(BATCH))]
    for server in servers:
        server.send("\n" * (WARM_ROUNDS - 1))
    for server in servers:
        for _ in range(WARM_ROUNDS):
            server.read_line(120)
        os.sched_setaffinity(server.pid, {max(os.sched_getaffinity(0))})
    rounds = [{server: server.ask("").split() for server in servers} for _ in range(ROUNDS)]
    for server, side in zip(servers, BATCH, strict=True):
        server.kill()
        columns = list(zip(*(map(float, answers[server]) for answers in rounds), strict=True))
        if side == "bare":
            bare = columns
        yield side, list(zip(columns, bare, strict=True))


def pytorch(lab, _options):
    """eager tokens and 4 KiB tensors beside PyTorch's own memory history: many servers, timed in pairs"""
    if not lab.on_gpu:
        print("  not run: needs a GPU")
        return
    results = [result for batch in range(BATCHES) for result in time_batch(lab, batch)]
    for column, (label, target) in enumerate(FIGURES):
        for side in SIDES:
            pairs = [figures[column] for its, figures in results if its == side]
            mean = statistics.mean(statistics.median(own) for own, _ in pairs)
            against = "" if side == "bare" else paired.describe(pairs)
            print(
                f"  {label:<22} {side:<23} {mean:8.1f}   {against}"
                + f"   target {target}x" * (side == "vacate")
            )
