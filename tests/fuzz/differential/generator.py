"""Writes a program from a seed. It proposes lines at random, and keeps those that the model finds correct."""

import random
from collections import Counter

from fuzz.differential.model import (
    DEVICE_KINDS,
    HOST_KINDS,
    MAY_OVERLAP,
    Incorrect,
    Model,
    Unordered,
    Unwritten,
    family,
)
from fuzz.differential.script import Line
from harness import KIB, MIB

# Two GPUs are linked if they can have peer access.
ONE_GPU, LINKED_GPUS, UNLINKED_GPUS = MACHINES = "one", "linked", "unlinked"
LENGTH = 70
SMALL_SIZES = [768, 4 * KIB, 70_000, MIB]
# The largest is rare, because a simulated sleep hashes every byte.
SIZES = [*SMALL_SIZES, MIB + 16, 2 * MIB, 3 * MIB + 512, 5 * MIB] * 3 + [33 * MIB]
SIZES_OF_KINDS = {"vmm": [2 * MIB, 6 * MIB], "array": SMALL_SIZES[:3]} | dict.fromkeys(
    HOST_KINDS, SMALL_SIZES
)
KINDS = ["plain"] * 6 + ["pitched", "vmm", "pinned", "pinned", "array"]
MODES = ["global", "local", "relaxed"]

# A program has each topic with this chance, so that it dwells on a few.
TOPICS = {
    "allocate": 1,
    "work": 1,
    "check": 1,
    "free": 0.9,
    "allocate_in_order": 0.7,
    "synchronize": 0.6,
    "manage_streams": 0.6,
    "manage_pools": 0.4,
    "ask_about_a_block": 0.4,
    "hold_a_stream": 0.5,
    "capture": 0.5,
    "use_graphs": 0.6,
    "update_a_capture": 0.2,
    "retarget_a_copy": 0.15,
    "relay": 0.12,
    "free_instead_of_waiting": 0.3,
    "manage_threads": 0.4,
    "swap_plugins": 0.1,
    "lend_a_block": 0.06,
    "prepare_for_rdma": 0.05,
    "allocate_what_forbids_a_checkpoint": 0.25,
    "fill_the_gpu": 0.15,
    "grow_the_stack": 0.04,
    "reset": 0.03,
}
TOPICS_OF_TWO_GPUS = {"allocate_far": 1, "copy_across": 1, "change_access": 0.8, "reset_far": 0.15}
ONCE = {"relay", "grow_the_stack", "reset", "reset_far"}
SLOW_ON_A_GPU = {"reset", "reset_far", "grow_the_stack"}


class Generator:
    def __init__(self, seed, is_simulated, machine):
        self.machine = machine
        self.random = random.Random(seed)
        self.model = Model(is_simulated)
        self.lines = []
        # Stream numbers 0 and 1 stand for the default streams, and pools 0 and 1 for the default pools.
        self.numbers = Counter(s=1, p=1)
        self.threads = range(self.pick([1, 2, 3, 4]))
        self.weights = {
            topic: self.pick([1, 2, 4])
            for topic, chance in (TOPICS if machine == ONE_GPU else TOPICS | TOPICS_OF_TWO_GPUS).items()
            if self.chance(chance if is_simulated or topic not in SLOW_ON_A_GPU else chance / 4)
        }
        # The use of a per-thread stream may forbid a checkpoint too.
        self.default_streams = ["legacy", "own"] if self.chance(0.35) else ["legacy"]
        self.depth = 0

    def program(self):
        if self.machine != ONE_GPU:
            self.emit("open_far", int(self.machine == LINKED_GPUS))
            self.new_far_stream()
        for _ in range(self.pick([1, 2, 3])):
            self.new_stream()
        for sleep_at in (LENGTH * 2 // 3, LENGTH):
            while len(self.lines) < sleep_at:
                self.act()
            self.emit("measure")
            self.sleep()
        for line in self.model.closing_lines():
            self.model.apply(line)
            self.lines.append(line)
        for block in list(self.model.blocks.values()):
            self.read(block.name)
        return self.lines

    # Choices

    def pick(self, choices):
        choices = list(choices)
        return self.random.choice(choices) if choices else None

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self.numbers[prefix] += 1
        return f"{prefix}{self.numbers[prefix]}"

    def value(self):
        return self.random.randrange(1, 1000)

    def thread(self):
        return self.pick(self.threads)

    def stream(self):
        return self.pick([*self.model.streams, *self.model.streams, *self.default_streams])

    def block(self, kinds=DEVICE_KINDS | HOST_KINDS):
        return self.pick(name for name, block in self.model.blocks.items() if block.kind in kinds)

    def waiter(self, others):
        """A kernel that spins takes the GPU from every other process, so it is rare."""
        return "kernel" if self.chance(0.1) else self.pick(others)

    def pool(self):
        return self.pick(sorted(self.model.pools))

    def act(self):
        (topic,) = self.random.choices(list(self.weights), list(self.weights.values()))
        if topic in ONCE:
            del self.weights[topic]
        getattr(self, topic)()

    def digress(self, most):
        """Other things happen in the middle of a topic."""
        if self.depth < 2:
            self.depth += 1
            for _ in range(self.random.randint(0, most)):
                self.act()
            self.depth -= 1

    # Lines

    def emit(self, verb, *arguments, thread=None, on=None, overlaps=False):
        """Adds the line if it is correct or can be made so. `on` is its stream, or None for the host."""
        if None in arguments:
            return False
        thread = self.thread() if thread is None else thread
        if thread in self.model.overlapping and verb != "join":
            self.emit("join", thread=thread)
        line = Line(thread, verb, arguments, overlaps and thread > 0 and verb in MAY_OVERLAP)
        for _ in range(6):
            try:
                self.model.apply(line)
            except Unordered as reason:
                is_mended = self.order_after(reason.args[0], thread, on)
            except Unwritten as reason:
                is_mended = self.write(reason.args[0], thread, on)
            except Incorrect:
                return False
            else:
                self.lines.append(line)
                return True
            if not is_mended:
                return False
        return False

    def emit_on(self, stream, verb, *arguments, thread=None):
        return self.emit(verb, stream, *arguments, thread=thread, on=stream)

    def order_after(self, block, thread, stream):
        user, used_stream = block.last_user
        event = f"e{self.random.randrange(4)}"
        if self.chance(0.8 if stream else 0.3) and self.emit("record", event, used_stream, thread=user):
            if stream:
                return self.emit("wait_event", stream, event, thread=thread)
            return self.emit(self.pick(["sync_event", "poll_event"]), event)
        verb = self.pick(["sync_stream", "sync_stream", "poll_stream"])
        return (self.chance(0.8) and self.emit(verb, used_stream, thread=user)) or self.emit("sync_context")

    def write(self, block, thread, stream):
        if block.kind == "array":
            return self.emit("write", block.name, self.value(), thread=thread, on="legacy")
        return self.emit_on(stream or self.stream(), "fill", block.name, self.value(), thread=thread)

    def read(self, name):
        if name in self.model.blocks and self.model.blocks[name].kind in HOST_KINDS:
            return self.emit("peek", name)
        return self.emit("read", name, on="legacy") or self.emit("read_far", name)

    def new_stream(self, kind=None):
        name = self.name("s")
        self.emit(
            "stream",
            name,
            kind or self.pick(["blocking", "non_blocking", "non_blocking"]),
            self.pick([0, 0, 1]),
        )
        return name

    def new_far_stream(self):
        self.emit("stream", self.name("s"), "non_blocking", 0, "far")

    def new_block(self, kind, size=None):
        name, size = self.name("b"), size or self.pick(SIZES_OF_KINDS.get(kind, SIZES))
        if kind == "pool":
            return name if self.emit("alloc_async", self.stream(), name, size) else None
        return name if self.emit("alloc", name, kind, size) else None

    def another_like(self, block):
        return self.new_block(family(block)) if self.chance(0.7) else block.name

    # Topics

    def allocate(self):
        self.new_block(self.pick(KINDS))

    def allocate_what_forbids_a_checkpoint(self):
        self.new_block(self.pick(["managed", "combined", "registered"]))

    def allocate_in_order(self):
        name, stream, size, thread = self.name("b"), self.stream(), self.pick(SIZES), self.thread()
        if self.chance(0.5):
            self.emit("alloc_async", stream, name, size, thread=thread)
        else:
            self.emit("alloc_from", stream, name, size, self.pool(), thread=thread)
        self.emit_on(stream, "fill", name, self.value(), thread=thread)

    def free(self):
        name = self.pick(self.model.blocks)
        if self.chance(0.4):
            self.read(name)
        if not (self.chance(0.6) and self.emit_on(self.stream(), "free_async", name)):
            self.emit("free", name, overlaps=self.chance(0.2))

    def work(self, stream=None, thread=None):
        stream, block, value = stream or self.stream(), self.block(), self.value()
        verb, *arguments = self.pick(
            [
                ("fill", block, value),
                ("add", block, value),
                ("add", block, value),
                ("copy", block, self.block()),
                ("copy", block, self.block()),
                ("memset", block, value),
                ("host_increment", self.block(HOST_KINDS)),
                ("fill_through_scratch", block, value, self.pick(SIZES)),
                ("fill_on_branch", block, value, self.pick(self.model.streams)),
            ]
        )
        if verb == "memset" and block and self.model.blocks[block].size < 4 * MIB and self.chance(0.3):
            verb = "memset_whole"
        if self.chance(0.1):
            self.emit_on(stream, "delay", 2, self.waiter(["function"]), thread=thread)
        self.emit_on(stream, verb, *arguments, thread=thread)

    def check(self):
        name = self.pick(self.model.blocks)
        if self.chance(0.8):
            self.read(name)
        elif not self.emit("poke", name, self.value()):
            self.emit("write", name, self.value(), on="legacy")

    def synchronize(self):
        event = self.pick(self.model.events)
        choices = [
            ("sync_context",),
            ("sync_stream", self.stream()),
            ("poll_stream", self.stream()),
            ("sync_event", event),
        ]
        self.emit(*self.pick(choices), overlaps=self.chance(0.3))

    def manage_streams(self):
        event = self.pick(self.model.events)
        if len(self.model.streams) < 4 and self.chance(0.4):
            self.new_stream()
            return
        choices = [
            ("destroy_stream", self.pick(self.model.streams)),
            ("destroy_event", event),
            ("record", f"e{self.random.randrange(4)}", self.stream()),
            ("wait_event", self.stream(), event),
        ]
        self.emit(*self.pick(choices))

    def manage_pools(self):
        if len(self.model.pools) < 3 and self.chance(0.3):
            self.emit("pool", self.name("p"))
        elif self.chance(0.3):
            self.emit("keep", self.pool(), self.pick(["none", "all", "all", 40 * MIB]))
        else:
            self.emit(self.pick(["trim", "use_pool", "destroy_pool", "describe_pool"]), self.pool())

    def ask_about_a_block(self):
        self.emit("attributes", self.block())

    def prepare_for_rdma(self):
        self.emit("sync_memops", self.block())

    def manage_threads(self):
        choices = [
            ("end_thread",),
            ("capture_mode", self.pick(MODES)),
            ("churn", self.pick([1, 3]), self.pick(SIZES), self.value()),
        ]
        self.emit(*self.pick(choices), overlaps=True)

    def hold(self, stream, thread):
        flag = self.name("f")
        return (
            flag
            if self.emit("hold", stream, flag, self.waiter(["value", "function"]), thread=thread)
            else None
        )

    def release(self, flag):
        self.emit("release", flag, thread=0)

    def hold_a_stream(self):
        stream, thread = self.stream(), self.thread()
        flag = self.hold(stream, thread)
        if flag:
            self.work(stream, thread)
            if self.chance(0.5):
                self.emit("pause", 2, thread=0)
            self.digress(5)
            self.emit("query_held", stream, thread=thread)
            self.release(flag)

    def capture_steps(self, add_steps):
        """Returns the graph's name."""
        stream, thread, graph = self.stream(), self.thread(), self.name("g")
        if not self.emit("begin_capture", stream, self.pick(MODES), thread=thread):
            return None
        add_steps(stream, thread)
        return graph if self.emit("end_capture", stream, graph, thread=thread) else None

    def launch(self, name):
        if name in self.model.instances:
            output = self.model.instances[name].origin.output
            self.emit_on(self.stream(), *(("launch_for", name, output.name) if output else ("launch", name)))

    def instantiate(self, graph):
        name = self.name("x")
        if not self.emit("instantiate", name, graph):
            return None
        self.launch(name)
        return name

    def capture(self):
        def add_steps(stream, thread):
            if self.chance(0.15):
                output = self.name("b")
                self.emit("alloc_async", stream, output, self.pick(SIZES), thread=thread)
                self.emit_on(stream, "fill", output, self.value(), thread=thread)
            for _ in range(self.pick([1, 2, 3])):
                self.work(stream, thread)
                self.digress(1)

        self.instantiate(self.capture_steps(add_steps))

    def use_graphs(self):
        graph, instance = self.pick(self.model.graphs), self.pick(self.model.instances)
        if self.chance(0.6):
            self.launch(instance)
        elif self.chance(0.3):
            self.instantiate(graph)
        else:
            self.emit(
                *self.pick([("destroy_graph", graph), ("destroy_instance", instance), ("trim_graphs",)])
            )

    def update_a_capture(self):
        def graph_of(target, source):
            def add_steps(stream, thread):
                for verb in verbs:
                    self.emit_on(
                        stream, verb, target, source if verb == "copy" else self.value(), thread=thread
                    )

            return self.capture_steps(add_steps)

        verbs = self.pick([["copy"], ["copy", "add"], ["memset", "add"]])
        names = self.block(DEVICE_KINDS - {"graph"}), self.block(DEVICE_KINDS - {"graph"} | HOST_KINDS)
        blocks = [self.model.blocks[name] for name in names if name]
        instance = self.instantiate(graph_of(*names))
        if instance and len(blocks) == 2:
            self.digress(2)
            self.emit("update", instance, graph_of(*map(self.another_like, blocks)))
            self.launch(instance)

    def retarget_a_copy(self):
        graph, names = self.name("g"), (self.block(), self.block())
        if self.emit("copy_graph", graph, *names):
            blocks = [self.model.blocks[name] for name in names]
            instance = self.instantiate(graph)
            self.digress(2)
            self.emit("retarget", instance, graph, *map(self.another_like, blocks))
            self.launch(instance)

    def relay(self):
        """Streams hand a block on by events, while the host runs ahead."""
        first, second, thread = self.stream(), self.stream(), self.thread()
        flag = self.hold(first, thread)
        for _ in range(8 if flag else 0):
            name = self.name("b")
            self.emit("alloc_async", first, name, 160 * MIB, thread=thread)
            self.emit_on(first, "fill", name, self.value(), thread=thread)
            self.emit_on(second, "free_async", name, thread=thread)
            self.emit("record", "e0", second, thread=thread)
            self.emit("wait_event", first, "e0", thread=thread)
        self.emit("measure")
        self.release(flag)

    def free_instead_of_waiting(self):
        """Programs count on the wait in a free of a plain block."""
        block, result = self.new_block("plain"), self.new_block("pinned")
        self.emit("poke", result, 0)

        def compute_and_free(*_):
            stream, thread = self.stream(), self.thread()
            self.emit_on(stream, "delay", 5, "function", thread=thread)
            self.emit_on(stream, "copy", result, block, thread=thread)
            self.emit("free", block)
            self.emit("peek", result)

        if self.chance(0.5) or not self.capture_steps(compute_and_free):
            compute_and_free()

    def swap_plugins(self):
        thread = self.thread()
        for _ in range(2):
            self.emit("plugin", self.pick([1024, 65536]), thread=thread)

    def lend_a_block(self):
        name = self.block({"plain"}) or self.new_block("plain")
        if self.emit("lend", name):
            self.digress(2)
            self.emit("peer_add", name, self.value())
            self.digress(2)
            if self.chance(0.7):
                self.emit("take_back", name)

    def fill_the_gpu(self):
        if self.chance(0.6):
            self.emit("take_free_memory")
        elif self.model.is_simulated:
            pool = self.pool()
            self.emit("keep", pool, "all")
            self.emit("crowd", self.stream(), pool)
            if self.chance(0.5):
                self.grow_the_stack()

    def grow_the_stack(self):
        self.emit_on(self.stream(), "fill_with_large_frame", self.block(), self.value())

    def sleep(self):
        """Followed by what an idle server does, which may leave it asleep."""
        if self.chance(0.5):
            self.emit("sync_context")
        self.emit("sleep")
        for _ in range(self.random.randrange(5)):
            on_host, event = self.block(HOST_KINDS), self.pick(self.model.events)
            choices = [
                ("peek", on_host),
                ("poke", on_host, self.value()),
                ("end_thread",),
                ("poll_event", event),
                ("attributes", self.block()),
                ("describe_pool", self.pool()),
                ("free", self.pick(self.model.blocks)),
            ]
            if self.chance(0.8):
                self.emit(*self.pick(choices))
            else:
                self.manage_streams()

    def reset(self, verb="reset"):
        self.digress(8)
        for thread in list(self.model.overlapping):
            self.emit("join", thread=thread)
        self.emit("sync_context")
        if self.chance(0.5):
            self.emit("sleep")
        self.emit(verb, thread=0)

    def reset_far(self):
        self.reset("reset_far")
        self.new_far_stream()

    def allocate_far(self):
        name, kind = self.name("b"), self.pick(["plain"] * 4 + ["pitched", "vmm", "pool", "pool"])
        size = self.pick(SIZES_OF_KINDS.get(kind, SIZES))
        stream = self.pick(name for name, stream in self.model.streams.items() if stream.gpu == "far")
        if not stream:
            self.new_far_stream()
        elif len(self.model.pools) < 4 and self.chance(0.1):
            self.emit("pool", self.name("p"), "far")
        elif kind == "pool":
            self.emit("alloc_async", stream, name, size)
        else:
            self.emit("alloc", name, kind, size, "far")
        self.emit_on(stream, "fill", name, self.value())

    def copy_across(self):
        ends = [
            self.pick(name for name, block in self.model.blocks.items() if block.gpu == "far"),
            self.block(),
        ]
        self.random.shuffle(ends)
        if self.emit_on(self.stream(), self.pick(["copy", "copy", "copy_rows", "peer_copy"]), *ends):
            self.read(ends[0])

    def change_access(self):
        gpu, pool, mapping = self.pick(["near", "near", "far"]), self.pool(), self.block({"vmm"})
        is_open = int(self.chance(0.75))
        if not is_open:
            self.emit("sync_context")
        choices = [("enable_peer" if is_open else "disable_peer", gpu)] * 2
        self.emit(*self.pick([*choices, ("open_pool", pool, is_open), ("open_mapping", mapping, is_open)]))
        self.work()


def generate(seed, is_simulated, machine=ONE_GPU):
    return Generator(seed, is_simulated, machine).program()
