"""Servers that share a GPU, and a ballast that makes it small.

Sizes are in units: a MiB on the simulated driver, and 8 MiB on a GPU, whose figures are less exact.
"""

import re
import struct
import time
from collections import namedtuple

from harness import MIB, wait_until
from tracking.helpers import expect, fill_gpu, logged, status_of

MODEL = 128
BLOCK = 16
# With the margin that a member asks for, but too little for a second model.
ROOM_FOR_ONE = MODEL + 48
# The most that may leave beyond a shortfall: that margin, and the rounding to whole blocks.
EXCESS = 32 + BLOCK
CONTEXT_MIB = 526
# The part of that which can leave while the context stays.
SPARE_STACKS_MIB = 198
PATIENCE = 30
NEVER = "1h"
# Parts of struct entry in src/shim/room/entry.h.
ENTRY = struct.Struct("552xQ12xI616xQ8xQ32xQ")
Entry = namedtuple("Entry", "heartbeat flags idle_since turn_length can_trim")
IS_COMPILING = 16


def unit_of(lab):
    return 8 if lab.on_gpu else 1


def variables(**options):
    """variables(turn="1s") is the environment of a member with VACATE_TURN=1s."""
    options = {"share": "yes", "report": "none"} | options
    return {f"VACATE_{name.upper()}": value for name, value in options.items()} | {"SIM_COPY_KEEPS_LOCK": 1}


def leave_free(lab, units):
    return fill_gpu(lab, units * unit_of(lab))


def take_the_rest(outsider, spare_mib=6):
    """A filler that started now would have no room for its context."""
    size = int(outsider.figures("free_memory")[0] - spare_mib) // 2 * 2
    outsider.do(f"take {size} {size} vmm")


def seeing(*gpus):
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus))}


def leave_free_on(lab, mib, *gpus):
    for gpu in gpus:
        lab.start("tracking/filler", mib, shim=False, env=seeing(gpu)).wait_stdout("full")


class Member:
    """A process of member.c. Keywords are options of the shim."""

    def __init__(self, lab, model=0, *, starts=True, process=None, env=None, **options):
        self.lab = lab
        self.unit = unit_of(lab)
        self.process = process or lab.start("share/member", env=variables(**options) | (env or {}))
        self.pid = self.process.pid
        self.took_at = 0
        if starts:
            self.do("start")
        if model:
            self.take(model)

    def ask(self, command):
        return self.process.ask(command, PATIENCE)

    def do(self, command):
        expect(self, command, "ok")

    def send(self, command):
        self.process.send(command)

    def expect(self, reply="ok"):
        assert self.process.read_line(PATIENCE) == reply

    def figures(self, command):
        return [float(word) for word in self.ask(command).split()]

    def taking(self, units, block=BLOCK, kind="plain"):
        """The command, for sending."""
        return f"take {units * self.unit} {block * self.unit} {kind}"

    def take(self, *args, **keywords):
        self.took_at = time.monotonic_ns()
        self.do(self.taking(*args, **keywords))

    def told_free(self):
        return [figure / self.unit for figure in self.figures("free_memory")]

    def steps(self):
        return int(self.ask("steps"))

    def await_step(self):
        before = self.steps()
        wait_until(lambda: self.steps() > before + 1, "a step", PATIENCE)

    def make_busy(self, command="busy 2"):
        self.do(command)
        self.await_step()
        # Until the others have been told.
        time.sleep(0.15)
        return self

    def status(self):
        return status_of(self.lab, self.pid)

    def await_reason(self, pattern=""):
        """Wait until its status says that it waits for this, and return the words."""

        def reason():
            text = self.status()["sleep"]["waiting_for"]
            return text if text and re.search(pattern, text) else None

        return wait_until(reason, f"a wait for {pattern!r}", PATIENCE)

    def yielded(self):
        return self.status()["sleep"]["yielded_bytes"] / MIB / self.unit

    def has_context(self):
        return not self.status()["sleep"]["checkpointed"]

    def entry(self):
        (path,) = self.lab.vacate_dir.glob(f"{self.pid}-*.member")
        return Entry(*ENTRY.unpack_from(path.read_bytes()))

    def has_said_it_is_idle(self):
        entry = self.entry()
        return entry.idle_since > self.took_at and not entry.flags & IS_COMPILING

    def await_offer_of_trim(self):
        wait_until(lambda: self.entry().can_trim, "an idle pool among its figures", PATIENCE)

    def await_yield(self):
        wait_until(self.yielded, "a yield", PATIENCE)

    def warnings(self):
        return logged(self.process, "warning")


def settle(*members):
    """Long enough for members that make no calls to count as idle. It makes sure of those named."""
    time.sleep(0.3 if members else 0.4)
    for member in members:
        wait_until(member.has_said_it_is_idle, "idleness", PATIENCE)


def check_and_finish(*members):
    for member in members:
        member.do("check")
    for member in members:
        member.process.finish(timeout=PATIENCE)


def holder_and_newcomer(lab, room=ROOM_FOR_ONE, **options):
    """The first is idle, and has a model. The second has only its context."""
    holder, newcomer = Member(lab, **options), Member(lab)
    leave_free(lab, room)
    holder.take(MODEL)
    settle(holder)
    return holder, newcomer
