"""Which line may come next in a program that is correct and always gives the same results.

Each verb is a method, which raises Incorrect before it changes anything. Order is followed by clocks: a
clock is the set of all the work that is sure to be done before some point, and of the flags that this work
waits for.
"""

from dataclasses import dataclass, field

from fuzz.differential.script import Line

HOST_KINDS = {"pinned", "combined", "registered", "managed"}
PLAIN_KINDS = {"plain", "pitched"}
DEVICE_KINDS = {*PLAIN_KINDS, "vmm", "pool", "graph"}
# An instance's copy is only pointed at memory of the same family. With fast sleep plain blocks are VMM
# memory, and the driver's rule for other changes then gives other answers.
FAMILIES = {"pitched": "plain", "vmm": "pool"}
# While one of these waits for the GPU, the driver keeps other threads out.
HOLD_THE_DRIVER = {"free", "churn"}
MAY_OVERLAP = {*HOLD_THE_DRIVER, "sync_stream", "sync_event", "sync_context"}
COPIES = {"copy", "copy_rows"}
OTHER_GPU = {"near": "far", "far": "near"}
# What a stream of the far GPU is used for.
FAR_VERBS = {
    *COPIES,
    *("peer_copy", "fill", "add", "memset", "memset_whole", "host_increment", "delay"),
    *("alloc_async", "alloc_from", "free_async"),
    *("record", "wait_event", "sync_stream", "poll_stream", "destroy_stream"),
}


class Incorrect(Exception):
    pass


class Unordered(Incorrect):
    """The last use of a block may not be over."""


class Unwritten(Incorrect):
    """A block would be read before it is written."""


def require(condition):
    if not condition:
        raise Incorrect


def find(objects, name):
    require(name in objects)
    return objects[name]


def family(block):
    return FAMILIES.get(block.kind, block.kind)


@dataclass(eq=False)
class Block:
    name: str
    kind: str
    size: int
    pool: str = ""
    clock: frozenset = frozenset()
    last_user: tuple = (0, "legacy")  # a thread and a stream
    is_written: bool = False
    is_lent: bool = False
    gpu: str = "near"


@dataclass
class Step:
    """Work on a stream, or a node of a graph."""

    line: Line
    reads: tuple
    writes: tuple

    @property
    def shape(self):
        """What an update must leave as it is."""
        is_copy = self.line.verb == "copy"
        return self.line.verb, [(family(block), block.gpu) for block in self.reads + self.writes if is_copy]


@dataclass(eq=False)
class Graph:
    thread: int = 0
    mode: str = ""
    steps: list = field(default_factory=list)
    output: Block | None = None  # which a launch leaves allocated
    has_memory: bool = False
    was_instantiated: bool = False
    branches: dict = field(default_factory=dict)


@dataclass
class Instance:
    origin: Graph
    steps: list
    clock: frozenset = frozenset()


@dataclass
class Stream:
    is_blocking: bool
    clock: frozenset = frozenset()
    capture: Graph | None = None
    held_by: str = ""
    gpu: str = "near"


class Model:
    def __init__(self, is_simulated):
        # A simulated GPU has no other users, and its streams never share a queue.
        self.is_simulated = is_simulated
        self.legacy = Stream(is_blocking=False)
        self.streams, self.own_streams, self.blocking_streams = {}, {}, []
        self.blocks, self.events, self.graphs, self.instances = {}, {}, {}, {}
        self.pools, self.current_pool = {"p0": "near"}, "p0"
        self.names = set()
        self.host, self.all_work = frozenset(), frozenset()
        self.lowered_flags = set()
        self.overlapping = {}  # by thread: the verb, and what the host knows once it has returned
        self.capture_modes = {}
        self.is_crowded = False
        self.work_on = {"near": frozenset()}
        self.gpus_are_linked = False
        # What the other GPU may touch: the plain blocks of these GPUs, and these pools and mappings.
        self.opened = set()
        self.graph_has_crossed = False
        self.line = None

    def apply(self, line):
        require(not line.overlaps or (line.thread and line.verb in MAY_OVERLAP))
        require((line.verb == "join") == (line.thread in self.overlapping))
        if self.lowered_flags or line.verb == "hold":
            require(line.verb in ("release", "pause") or not self.overlapping_verbs() & HOLD_THE_DRIVER)
        if any(self.streams[name].gpu == "far" for name in line.arguments if name in self.streams):
            require(line.verb in FAR_VERBS)
        self.line = line
        getattr(self, line.verb)(*line.arguments)

    def closing_lines(self):
        """Those without which the program could not end."""
        yield from (Line(0, "release", (flag,)) for flag in sorted(self.lowered_flags))
        yield from [Line(thread, "join") for thread in self.overlapping]
        for name, stream in self.named_streams():
            if stream.capture:
                graph = next(f"g{number}" for number in range(512) if f"g{number}" not in self.names)
                yield Line(stream.capture.thread, "end_capture", (name, graph))

    # Rules that several verbs share

    def named_streams(self):
        return [*self.streams.items(), *(("own", stream) for stream in self.own_streams.values())]

    def captures(self):
        return [stream.capture for _, stream in self.named_streams() if stream.capture]

    def overlapping_verbs(self):
        return {verb for verb, _ in self.overlapping.values()}

    def require_safe_for_captures(self):
        thread = self.line.thread
        mode = self.capture_modes.get(thread, "global")
        for capture in self.captures():
            is_guarded = capture.thread == thread or capture.mode == mode == "global"
            require(not is_guarded or "relaxed" in (capture.mode, mode))

    def require_calm(self):
        """For a call that may wait for any work, or break any capture."""
        require(not self.lowered_flags and not self.captures())

    def claim_name(self, name):
        require(name not in self.names)
        self.names.add(name)

    def new_stream(self, is_blocking):
        stream = Stream(is_blocking)
        if is_blocking:
            self.blocking_streams.append(stream)
        return stream

    def any_stream(self, name):
        if name == "legacy":
            require(not any(stream.capture for stream in self.blocking_streams))
            return self.legacy
        if name != "own":
            return find(self.streams, name)
        if self.line.thread not in self.own_streams:
            self.own_streams[self.line.thread] = self.new_stream(is_blocking=True)
        return self.own_streams[self.line.thread]

    def running_stream(self, name):
        stream = self.any_stream(name)
        require(not stream.capture)
        return stream

    def start_of_next_work(self, stream):
        implied = self.blocking_streams if stream is self.legacy else [self.legacy] * stream.is_blocking
        return self.host.union(stream.clock, *(other.clock for other in implied))

    def advance(self, stream, clock):
        stream.clock = clock | {len(self.all_work)}
        self.all_work |= stream.clock
        self.work_on[stream.gpu] |= stream.clock

    def mark(self, stream):
        """For a call in stream order that runs nothing, and so may not pass order on between streams."""
        self.advance(
            stream, stream.clock | self.host | (self.start_of_next_work(stream) & self.lowered_flags)
        )

    def check_steps(self, steps, clock, fresh=None):
        written = set()
        for step in steps:
            for block in step.reads + step.writes:
                require(block is fresh or block.name in self.blocks)
                if not block.clock <= clock:
                    raise Unordered(block)
            for block in step.reads:
                if block not in written and (block is fresh or not block.is_written):
                    raise Unwritten(block)
            written.update(step.writes)

    def is_in_reach(self, block, gpu):
        key = block.gpu if block.kind in PLAIN_KINDS else block.pool or block.name
        return block.gpu == gpu or block.kind in HOST_KINDS or key in self.opened

    def require_reach(self, step, gpu, is_in_graph=False):
        """A copy needs no access to a plain block, and its peer form none at all."""
        for block in step.reads + step.writes:
            # A copy through the host may wait for any stream.
            require(block.gpu == gpu or self.is_simulated or not self.lowered_flags)
            if not self.is_in_reach(block, gpu) and step.line.verb != "peer_copy":
                require(step.line.verb in (*COPIES, "read", "write") and block.kind in PLAIN_KINDS)
                require(self.gpus_are_linked or not is_in_graph)
            self.graph_has_crossed |= is_in_graph and block.gpu != gpu

    def run_steps(self, name, steps, fresh=None):
        stream = self.running_stream(name)
        for step in steps:
            self.require_reach(step, stream.gpu)
        clock = self.start_of_next_work(stream)
        self.check_steps(steps, clock, fresh)
        self.advance(stream, clock)
        for step in steps:
            for block in step.reads + step.writes:
                block.clock, block.last_user = stream.clock, (self.line.thread, name)
                block.is_written |= block in step.writes
        return stream

    def step(self, reads, writes, kinds, capture=None):
        known = self.blocks | ({capture.output.name: capture.output} if capture and capture.output else {})
        step = Step(self.line, *(tuple(find(known, name) for name in names) for names in (reads, writes)))
        require(all(block.kind in kinds for block in step.reads + step.writes))
        return step

    def submit(self, name, reads, writes, kinds=DEVICE_KINDS | HOST_KINDS):
        capture = self.any_stream(name).capture
        step = self.step(reads, writes, kinds, capture)
        if capture:
            self.require_reach(step, "near", is_in_graph=True)
            capture.steps.append(step)
        else:
            self.run_steps(name, [step])

    def use_from_host(self, reads, writes, kinds):
        step = self.step(reads, writes, kinds)
        self.check_steps([step], self.host)
        for block in step.writes:
            block.is_written = True

    def require_can_wait(self, clock):
        if self.lowered_flags and not self.line.overlaps:
            require(self.is_simulated and not clock & self.lowered_flags)

    def wait(self, clock):
        self.require_can_wait(clock)
        if self.line.overlaps:
            self.overlapping[self.line.thread] = self.line.verb, clock
        else:
            self.host |= clock

    # Threads and the process

    def join(self):
        require(not self.lowered_flags)
        self.host |= self.overlapping.pop(self.line.thread)[1]

    def end_thread(self):
        require(self.line.thread)
        self.require_calm()
        self.own_streams.pop(self.line.thread, None)
        self.capture_modes.pop(self.line.thread, None)

    def capture_mode(self, mode):
        self.capture_modes[self.line.thread] = mode

    def pause(self, _milliseconds):
        pass

    def sleep(self):
        self.require_calm()

    def measure(self):
        require(not self.is_crowded and not self.overlapping)
        self.require_safe_for_captures()

    def plugin(self, _frame):
        require(not self.lowered_flags)
        self.require_safe_for_captures()
        self.wait(self.work_on["near"])

    def churn(self, _rounds, _size, _value):
        require(not self.lowered_flags and not self.is_crowded)
        self.require_safe_for_captures()
        self.wait(frozenset())

    def take_free_memory(self):
        require(self.is_simulated and not self.overlapping)
        self.plugin(0)

    def reset(self, gpu="near"):
        self.require_calm()
        require(self.line.thread == 0 and not self.overlapping and self.all_work <= self.host)
        require(not any(block.is_lent or block.kind == "graph" for block in self.blocks.values()))
        self.blocks = {
            name: block
            for name, block in self.blocks.items()
            if block.kind in ("pool", "vmm") or block.gpu != gpu
        }
        self.opened -= set(OTHER_GPU)
        self.streams, self.events, self.graphs, self.instances = {}, {}, {}, {}

    # The far GPU

    def open_far(self, is_linked):
        require("far" not in self.work_on and not self.overlapping)
        self.require_calm()
        self.work_on["far"], self.pools["p1"], self.gpus_are_linked = frozenset(), "far", is_linked

    def reset_far(self):
        require("far" in self.work_on)
        self.reset("far")

    def set_access(self, key, is_open):
        require(self.gpus_are_linked and (key in self.opened) != is_open)
        self.require_calm()
        require(is_open or (self.all_work <= self.host and not self.overlapping))
        self.opened ^= {key}

    def enable_peer(self, gpu):
        self.set_access(OTHER_GPU[gpu], is_open=True)

    def disable_peer(self, gpu):
        self.set_access(OTHER_GPU[gpu], is_open=False)

    def open_pool(self, name, is_open):
        require(name in self.pools)
        self.set_access(name, is_open)

    def open_mapping(self, name, is_open):
        require(find(self.blocks, name).kind == "vmm")
        self.set_access(name, is_open)

    def peer_copy(self, stream, target, source):
        require("far" in self.work_on and target != source)
        self.running_stream(stream)
        self.submit(stream, [source], [target], DEVICE_KINDS - {"graph"})

    def copy_rows(self, stream, target, source):
        self.running_stream(stream)
        self.copy(stream, target, source)

    def read_far(self, name):
        require(find(self.blocks, name).gpu == "far")
        self.require_calm()
        self.use_from_host([name], [], DEVICE_KINDS)

    # Streams and events

    def stream(self, name, kind, _priority, gpu="near"):
        require(gpu in self.work_on and (gpu == "near" or kind == "non_blocking"))
        self.claim_name(name)
        self.streams[name] = self.new_stream(kind == "blocking")
        self.streams[name].gpu = gpu

    def destroy_stream(self, name):
        require(not find(self.streams, name).capture and not self.overlapping)
        del self.streams[name]

    def record(self, event, name):
        require("sync_event" not in self.overlapping_verbs())
        stream = self.running_stream(name)
        self.advance(stream, self.start_of_next_work(stream))
        self.events[event] = stream.clock

    def destroy_event(self, event):
        require(event in self.events and not self.overlapping)
        del self.events[event]

    def wait_event(self, name, event):
        stream, clock = self.running_stream(name), find(self.events, event)
        self.mark(stream)
        stream.clock |= clock

    def sync_stream(self, name):
        stream = self.running_stream(name)
        self.require_safe_for_captures()
        require(not self.line.overlaps or not self.captures())
        self.require_can_wait(self.start_of_next_work(stream))
        self.wait(stream.clock)

    def sync_event(self, event):
        self.require_safe_for_captures()
        require(not self.line.overlaps or not self.captures())
        self.wait(find(self.events, event))

    poll_stream, poll_event = sync_stream, sync_event

    def sync_context(self):
        require(not self.captures())
        self.wait(self.all_work)

    def hold(self, name, flag, _waiter):
        stream = self.running_stream(name)
        self.claim_name(flag)
        self.advance(stream, self.start_of_next_work(stream) | {flag})
        stream.held_by = flag
        self.lowered_flags.add(flag)

    def query_held(self, name):
        require(self.running_stream(name).held_by in self.lowered_flags)
        self.require_safe_for_captures()

    def release(self, flag):
        require(flag in self.lowered_flags)
        self.lowered_flags.remove(flag)

    def delay(self, name, _milliseconds, _waiter):
        self.run_steps(name, [])

    # Blocks

    def alloc(self, name, kind, size, gpu="near"):
        require(gpu in self.work_on and (gpu == "near" or kind in DEVICE_KINDS))
        self.require_safe_for_captures()
        if kind not in DEVICE_KINDS:
            self.require_calm()
        self.claim_name(name)
        self.blocks[name] = Block(name, kind, size, gpu=gpu)

    def alloc_from(self, stream_name, name, size, pool):
        stream = self.running_stream(stream_name)
        require(pool in self.pools)
        self.require_safe_for_captures()
        self.claim_name(name)
        self.mark(stream)
        self.blocks[name] = Block(
            name, "pool", size, pool, stream.clock, (self.line.thread, stream_name), gpu=self.pools[pool]
        )

    def alloc_async(self, stream_name, name, size):
        stream = self.any_stream(stream_name)
        capture = stream.capture
        if not capture:
            return self.alloc_from(
                stream_name, name, size, "p1" if stream.gpu == "far" else self.current_pool
            )
        require(not capture.output)
        self.claim_name(name)
        capture.output, capture.has_memory = Block(name, "graph", size), True

    def freeable_block(self, name):
        block = find(self.blocks, name)
        require(not block.is_lent)
        require(
            not any(block in step.reads + step.writes for graph in self.captures() for step in graph.steps)
        )
        self.require_safe_for_captures()
        return block

    def free(self, name):
        block = self.freeable_block(name)
        if block.kind in PLAIN_KINDS:
            require(self.line.overlaps or not self.lowered_flags)
            # It waits only for its own GPU.
            if not block.clock <= self.host | self.work_on[block.gpu]:
                raise Unordered(block)
            self.wait(self.work_on[block.gpu])
        else:
            require(not self.line.overlaps)
            if block.kind not in ("pool", "vmm"):
                self.require_calm()
            self.use_from_host([], [name], {block.kind})
        del self.blocks[name]

    def free_async(self, stream_name, name):
        stream, block = self.running_stream(stream_name), self.freeable_block(name)
        require(block.gpu == stream.gpu or block.kind == "pool")
        step = self.step([], [name], {"plain", "pool", "graph"})
        self.check_steps([step], self.start_of_next_work(stream))
        self.mark(stream)
        block.clock, block.last_user = stream.clock, (self.line.thread, stream_name)
        del self.blocks[name]

    def attributes(self, name):
        require(find(self.blocks, name).kind != "array")
        # With fast sleep, a graph's copy leaves the GPU with access to the other's plain blocks.
        require(not self.graph_has_crossed or self.is_in_reach(self.blocks[name], "near"))
        if self.blocks[name].kind == "graph":
            self.check_steps([self.step([], [name], {"graph"})], self.host)

    def sync_memops(self, name):
        require(find(self.blocks, name).kind in DEVICE_KINDS - {"graph"})
        self.require_calm()

    def lend(self, name):
        block = find(self.blocks, name)
        require(block.kind == "plain" and not block.is_lent)
        require(block.gpu == "near" or self.gpus_are_linked)
        self.require_calm()
        block.is_lent = True

    def peer_add(self, name, _value):
        require(find(self.blocks, name).is_lent)
        self.require_calm()
        self.use_from_host([name], [name], {"plain"})

    def take_back(self, name):
        require(find(self.blocks, name).is_lent)
        self.require_calm()
        self.blocks[name].is_lent = False

    # Pools

    def pool(self, name, gpu="near"):
        require(gpu in self.work_on)
        self.require_calm()
        self.claim_name(name)
        self.pools[name] = gpu

    def destroy_pool(self, name):
        require(name in self.pools.keys() - {"p0", "p1", self.current_pool})
        require(all(block.pool != name for block in self.blocks.values()))
        self.require_calm()
        del self.pools[name]

    def trim(self, name):
        require(name in self.pools)
        self.require_safe_for_captures()

    def use_pool(self, name):
        require(self.pools.get(name) == "near")
        self.keep(name, 0)
        self.current_pool = name

    def keep(self, name, _bytes):
        require(name in self.pools and not self.captures())

    describe_pool = trim

    def crowd(self, stream_name, name):
        require(self.is_simulated and self.pools.get(name) == "near" and not self.overlapping)
        self.require_calm()
        self.running_stream(stream_name)
        self.wait(self.work_on["near"])
        self.is_crowded = True

    # Work

    def fill(self, stream, block, _value):
        self.submit(stream, [], [block])

    def fill_with_large_frame(self, stream, block, _value):
        self.require_calm()
        self.submit(stream, [], [block])

    def add(self, stream, block, _value):
        self.submit(stream, [block], [block])

    def memset(self, stream, block, _value):
        self.submit(stream, [], [block], DEVICE_KINDS)

    def memset_whole(self, stream, block, value):
        self.running_stream(stream)
        self.memset(stream, block, value)

    def require_copyable(self, target, source):
        # A copy from host to host makes the host wait.
        kinds = {self.blocks[name].kind if name in self.blocks else "graph" for name in (target, source)}
        require(target != source and kinds & DEVICE_KINDS)

    def copy(self, stream, target, source):
        self.require_copyable(target, source)
        self.submit(stream, [source], [target])

    def fill_through_scratch(self, stream, block, _value, _size):
        capture = self.any_stream(stream).capture
        if not capture:
            self.require_safe_for_captures()
        self.submit(stream, [], [block])
        if capture:
            capture.has_memory = True

    def fill_on_branch(self, name, block, _value, branch_name):
        trunk, branch = self.any_stream(name), find(self.streams, branch_name)
        require(trunk is not branch and not branch.capture and not branch.is_blocking)
        self.submit(name, [], [block])
        if trunk.capture:
            # The branch is part of the capture until that ends.
            trunk.capture.branches[branch_name] = self.streams.pop(branch_name)
        else:
            trunk.clock = branch.clock = trunk.clock | branch.clock

    def host_increment(self, stream, block):
        self.submit(stream, [block], [block], HOST_KINDS)

    def poke(self, block, _value):
        self.use_from_host([], [block], HOST_KINDS)

    def peek(self, block):
        self.use_from_host([block], [], HOST_KINDS)

    def copy_with_host(self, reads, writes):
        self.require_safe_for_captures()
        self.require_can_wait(self.start_of_next_work(self.running_stream("legacy")))
        self.run_steps("legacy", [self.step(reads, writes, DEVICE_KINDS | {"array"})])

    def write(self, block, _value):
        self.copy_with_host([], [block])

    def read(self, block):
        self.copy_with_host([block], [])
        self.wait(self.legacy.clock)

    # Graphs

    def begin_capture(self, name, mode):
        stream = self.running_stream(name)
        require(stream is not self.legacy and self.overlapping_verbs() <= HOLD_THE_DRIVER)
        require(not self.overlapping or mode != "global")
        stream.capture = Graph(self.line.thread, mode)

    def end_capture(self, name, graph):
        stream = self.any_stream(name)
        require(stream.capture and stream.capture.thread == self.line.thread)
        self.claim_name(graph)
        self.streams |= stream.capture.branches
        self.graphs[graph], stream.capture = stream.capture, None

    def copy_step(self, target, source):
        self.require_safe_for_captures()
        self.require_copyable(target, source)
        step = self.step([source], [target], (DEVICE_KINDS | HOST_KINDS) - {"graph"})
        step.line = Line(0, "copy", ("legacy", target, source))
        self.require_reach(step, "near", is_in_graph=True)
        return step

    def copy_graph(self, graph, target, source):
        step = self.copy_step(target, source)
        self.claim_name(graph)
        self.graphs[graph] = Graph(steps=[step])

    def require_live_blocks(self, steps, fresh=None):
        blocks = [block for step in steps for block in step.reads + step.writes]
        require(all(block is fresh or block.name in self.blocks for block in blocks))
        for step in steps:
            self.require_reach(step, "near", is_in_graph=True)

    def instantiate(self, name, graph_name):
        graph = find(self.graphs, graph_name)
        require(not (graph.has_memory and (graph.was_instantiated or self.lowered_flags)))
        self.require_safe_for_captures()
        self.require_live_blocks(graph.steps, graph.output)
        self.claim_name(name)
        graph.was_instantiated = True
        self.instances[name] = Instance(graph, graph.steps)

    def usable_instance(self, name):
        """The driver may wait for an instance's last launch before it does anything else with it."""
        instance = find(self.instances, name)
        self.require_safe_for_captures()
        require(not self.lowered_flags or (instance.clock <= self.host and not instance.origin.has_memory))
        return instance

    def change_steps(self, instance, steps):
        require([step.shape for step in steps] == [step.shape for step in instance.steps])
        self.require_live_blocks(steps + instance.steps)
        instance.steps = steps

    def update(self, name, graph_name):
        instance, graph = self.usable_instance(name), find(self.graphs, graph_name)
        require(not graph.has_memory and not instance.origin.has_memory)
        require(bool(graph.mode) == bool(instance.origin.mode))
        self.change_steps(instance, graph.steps)

    def retarget(self, name, graph_name, target, source):
        instance = self.usable_instance(name)
        require(instance.origin is find(self.graphs, graph_name) and not instance.origin.mode)
        self.change_steps(instance, [self.copy_step(target, source)])

    def launch(self, stream, name, output_name=None):
        instance = self.usable_instance(name)
        output = instance.origin.output
        # The driver gives a graph none of a pool's idle memory.
        require(not (self.is_crowded and instance.origin.has_memory))
        require(output_name == (output and output.name) and output_name not in self.blocks)
        if output:
            self.check_steps(
                [Step(self.line, (), (output,))], self.start_of_next_work(self.running_stream(stream)), output
            )
        if instance.steps or output:
            self.run_steps(stream, instance.steps, output)
        else:
            self.mark(self.running_stream(stream))
        instance.clock = self.running_stream(stream).clock
        if output:
            output.is_written = any(output in step.writes for step in instance.steps)
            output.clock, output.last_user = instance.clock, (self.line.thread, stream)
            self.blocks[output_name] = output

    launch_for = launch

    def destroy_graph(self, name):
        require(not (find(self.graphs, name).has_memory and self.lowered_flags))
        self.require_safe_for_captures()
        del self.graphs[name]

    def destroy_instance(self, name):
        self.usable_instance(name)
        del self.instances[name]

    def trim_graphs(self):
        self.require_calm()


def correct_part(lines, is_simulated):
    """A correct program: the lines that can stay, and then those that must follow."""
    model, program = Model(is_simulated), []
    for source in (lines, model.closing_lines()):
        for line in source:
            try:
                model.apply(line)
            except Incorrect:
                continue
            program.append(line)
    return program
