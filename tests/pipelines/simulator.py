"""Runs a `gluon_kernel.py` as it is printed, with its own launch code, in Triton's interpreter.

It stands in for the file's table of Gluon's names. Each role is a thread, of which one runs at a
time, and an adversary picks which, and when each copy lands. Barriers count arrivals and bytes as
the hardware does. Every access to a buffer is an event, which a role knows of only through a wait,
so a race is found whether or not this run's order makes it bite.
"""

import math
import random
import threading
from types import SimpleNamespace

import numpy as np
import torch
import triton.language as tl
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.runtime.interpreter import TensorHandle

from codegen.harness import modules

TYPES = {torch.float16: tl.float16, torch.bfloat16: tl.bfloat16, torch.float32: tl.float32}
TYPES[torch.float8_e4m3fn] = tl.float8e4nv
# How eager each is: the first consumer, the second, the loader, and the copy engine.
ADVERSARIES = {
    "random": (1, 1, 1, 1),
    "first ahead": (1e9, 1, 1e3, 1e6),
    "second ahead": (1, 1e9, 1e6, 1e3),
    "loader ahead": (1e3, 1e3, 1e9, 1e6),
    "slow copies": (1e6, 1e6, 1e9, 1),
}


class Fault(Exception):
    pass


def simulated(text, adversary="random", seed=0):
    """The file's module. Its `machine.blocks` counts the thread blocks that ran a pipeline."""
    module = modules.load(text)
    module.machine = machine = Machine(ADVERSARIES[adversary], seed)
    for names in module._GLUON_NAMES.values():
        own = (x.partition("=")[0] for x in names.split() if x != "jit")
        vars(module._gl).update({x: getattr(machine, x) for x in own})
    module._gl.archs = ("cpu",)
    return module


def require(holds, fault):
    if not holds:
        raise Fault(fault)


def integer(x):
    return int(x.handle.data.item()) if isinstance(x, tl.tensor) else int(getattr(x, "value", x))


def floats(tile):
    return tile.to(tl.float32).handle.data


def tile_of(values, dtype=tl.float32):
    handle = TensorHandle(np.array(values, np.float32), tl.float32)
    return tl.tensor(handle, tl.block_type(tl.float32, list(values.shape))).to(dtype)


class Descriptor(TensorDescriptor):
    def __post_init__(self):
        super().__post_init__()  # the checks of the real one
        self.dtype = TYPES[self.base.dtype]
        self.block_type = SimpleNamespace(nbytes=math.prod(self.block_shape) * self.base.itemsize)

    def overlap(self, corner, buffer):
        """The part of the tensor that a block covers, and where in the buffer that lies."""
        corner = [integer(x) for x in corner]
        require(len(corner) == len(self.shape), "a corner has the wrong rank")
        require(corner[-1] * self.base.itemsize % 16 == 0, "a copy starts within a 16-byte word")
        require(buffer.shape == self.block_shape[-2:], "a copy does not fit its buffer")
        require(not buffer.layout.transposed, "a copy runs across its buffer")
        require(buffer.dtype == self.dtype, "a copy has another type than its buffer")
        spans = list(zip(corner, self.block_shape, self.shape, strict=True))
        inside = [slice(min(max(a, 0), n), min(max(a + size, 0), n)) for a, size, n in spans]
        own = [
            slice(max(x.start - a, 0), max(x.stop - a, 0))
            for x, (a, _, _) in zip(inside, spans, strict=True)
        ]
        part = self.base.detach().as_strided(self.shape, self.strides)[tuple(inside)]
        return (part[(0,) * (part.ndim - 2)] if part.numel() else None), tuple(own[-2:])


class Barrier:
    def __init__(self):
        self.count = self.missing = None
        self.bytes = self.phase = 0
        self.gathered, self.published = set(), set()

    def signal(self, known, arrivals=0, bytes=0):
        require(self.count, "a barrier was never initialised")
        require(self.missing >= arrivals, "a barrier has more arrivals than its count")
        self.gathered |= known
        self.missing, self.bytes = self.missing - arrivals, self.bytes + bytes
        if not (self.missing or self.bytes):
            self.phase, self.missing, self.published = (
                self.phase + 1,
                self.count,
                set(self.gathered),
            )


class Array:
    def __init__(self, members, shape, dtype):
        self.members, self.shape, self.dtype, self.kept = members, shape, dtype, False

    def _keep_alive(self):
        self.kept = True

    def index(self, n):
        require(0 <= integer(n) < len(self.members), "an index is out of range")
        return self.members[integer(n)]


class Buffer:
    """A view of shared memory. `events` has the last copy into it, and the reads since."""

    def __init__(self, machine, values, dtype, transposed, events=None):
        self.machine, self.values, self.dtype = machine, values, dtype
        self.shape, self.layout = list(values.shape), SimpleNamespace(transposed=transposed)
        self.events = events or SimpleNamespace(copy=None, reads=set(), stores={})

    def permute(self, order):
        return Buffer(
            self.machine, self.values.T, self.dtype, not self.layout.transposed, self.events
        )

    def slice(self, start, length, dim=0):
        span = slice(integer(start), integer(start) + integer(length))
        part = self.values[:, span] if dim else self.values[span]
        return Buffer(self.machine, part, self.dtype, self.layout.transposed, self.events)

    def read(self, asynchronous=True):
        """The event of the read's end."""
        role, events, end = self.machine.role, self.events, object()
        require(events.copy in {None, *role.known}, "a buffer is read before its copy has landed")
        stage = events.stores.get(role, "seen")
        require(
            stage == "seen" or not asynchronous, "a store is read without a fence and a barrier"
        )
        events.reads.add(end)
        return end

    def overwrite(self, known):
        require(self.events.reads <= known, "a buffer is reused too soon")
        require(self.events.copy in {None, *known}, "a buffer is reused too soon")

    def load(self, layout):
        self.machine.role.own.add(self.read(asynchronous=False))
        return tile_of(self.values, self.dtype)

    def store(self, tile):
        role, values = self.machine.role, floats(tile)
        require(tile.dtype == self.dtype, "a store has another type than its buffer")
        if not np.array_equal(values, self.values, equal_nan=True) or self.events.copy is None:
            self.overwrite(role.known | role.own)
        self.values[...] = values
        self.events.stores[role] = "stored"
        role.stored.append(self.events.stores)


class Running:
    """A dot that may not have ended. No arithmetic takes it."""

    def __init__(self, values, reads, operand):
        self.values, self.reads, self.operand, self.ended = values, reads, operand, False


class Role:
    def __init__(self):
        self.go, self.ready, self.done = threading.Semaphore(0), lambda: True, False
        self.known = set()  # the events that all its threads are past
        self.own = set()  # the loads that each of its threads has made itself
        self.first = set()  # the events that only its first thread is past
        self.dots, self.copies_out, self.stored, self.copies_in = [], [], [], []


class _Stopped(BaseException):
    pass


class Machine:
    NVMMASharedLayout, TensorDescriptor = gl.NVMMASharedLayout, Descriptor
    BlockedLayout = DotOperandLayout = NVMMADistributedLayout = SliceLayout = staticmethod(
        lambda *args: None
    )

    def __init__(self, eagerness, seed):
        self.eagerness, self.draw, self.blocks = eagerness, random.Random(seed), 0
        self.role, self.back, self.barriers = Role(), threading.Semaphore(0), []

    def MBarrierLayout(self):
        return Barrier

    def arange(self, start, stop, layout):
        return tl.arange(start, stop)

    def full(self, shape, value, dtype, layout):
        return tl.full(shape, value, dtype)

    def convert_layout(self, tile, layout):
        return tile

    def allocate_shared_memory(self, dtype, shape, layout):
        count, *rest = shape = [integer(n) for n in shape]
        if layout is Barrier:
            self.barriers.append(Array([Barrier() for _ in range(count)], shape, dtype))
            return self.barriers[-1]
        blanks = (np.full(rest, np.nan, np.float32) for _ in range(count))
        return Array([Buffer(self, x, dtype, layout.transposed) for x in blanks], shape, dtype)

    def init(self, barrier, count):
        barrier.count = barrier.missing = integer(count)

    def expect(self, barrier, bytes):
        barrier.signal(self.role.known, 1, integer(bytes))

    def arrive(self, barrier, pred=True):
        if integer(pred):
            barrier.signal(self.role.known, 1)
            self._pause(lambda: True)

    def wait(self, barrier, parity):
        parity = integer(parity)
        self._pause(lambda: barrier.phase % 2 != parity)
        self.role.known |= barrier.published

    def fence_async_shared(self):
        for stores in self.role.stored:
            stores[self.role] = "fenced"

    def thread_barrier(self):
        role = self.role
        role.known |= role.own | role.first
        for stores in (x for x in role.stored if x[role] == "fenced"):
            stores[role] = "seen"
        role.stored = [x for x in role.stored if x[role] != "seen"]

    def async_copy_global_to_shared(self, blocks, corner, barrier, buffer):
        part, place = blocks.overlap(corner, buffer)
        landed = self._begin_copy(buffer)

        def land():
            buffer.values[...] = 0
            if part is not None:
                buffer.values[place] = part.float().numpy()
            barrier.signal({landed}, bytes=-blocks.block_type.nbytes)

        self.flying.append(land)

    def copy_by_threads(self, buffer, pointers, mask):
        require(list(map(integer, pointers.shape)) == buffer.shape, "a copy does not fit")
        mask = tl.broadcast_to(mask, pointers.shape)
        words = mask.handle.data.reshape(-1, 128 // buffer.dtype.primitive_bitwidth)
        starts = pointers.handle.data.reshape(words.shape)[words[:, 0], 0]
        require((words == words[:, :1]).all() and not (starts % 16).any(), "a copy splits a word")
        values = floats(tl.load(pointers, mask, 0.0))
        self.role.copies_in.append((buffer, values, self._begin_copy(buffer)))

    def mbarrier_arrive(self, barrier, increment_count):
        """Each of the loader's threads arrives once its copies have landed."""
        copies, self.role.copies_in = self.role.copies_in, []

        def land():
            for buffer, values, _ in copies:
                buffer.values[...] = values
            barrier.signal({x[-1] for x in copies}, self.loader_threads * (not increment_count))

        self.flying.append(land)

    def _begin_copy(self, buffer):
        """The event of its landing."""
        buffer.overwrite(self.role.known)
        buffer.values[...] = np.nan
        buffer.events.copy, buffer.events.reads = (landed := object()), set()
        self.copies.add(landed)
        return landed

    def async_copy_shared_to_global(self, blocks, corner, buffer):
        require(min(map(integer, corner)) >= 0, "a store starts before its tensor")
        self.role.copies_out.append((*blocks.overlap(corner, buffer), buffer, buffer.read()))

    def store_wait(self, running):
        while len(self.role.copies_out) > running:
            part, place, buffer, end = self.role.copies_out.pop(0)
            if part is not None:
                part.copy_(torch.from_numpy(buffer.values[place]))
            self.role.first.add(end)

    def warpgroup_mma(self, a, b, start, use_acc=True, is_async=False):
        require(a.dtype == b.dtype and integer(a.shape[0]) % 64 == 0, "no such instruction")
        turned = a.dtype.is_fp8() and (a.layout.transposed or not b.layout.transposed)
        require(not turned, "fp8 operands must run along their terms")
        reads = {x.read() for x in (a, b) if isinstance(x, Buffer)}
        values = (a.values if isinstance(a, Buffer) else floats(a)) @ b.values
        if use_acc:
            values = values + (start.values if isinstance(start, Running) else floats(start))
        self.role.dots.append(Running(values, reads, None if isinstance(a, Buffer) else a))
        return self.role.dots[-1]

    def warpgroup_mma_wait(self, running, kept):
        while len(self.role.dots) > running:
            dot = self.role.dots.pop(0)
            alive = dot.operand is None or any(x is dot.operand for x in kept)
            require(alive, "a dot's operand may leave its registers before the dot ends")
            self.role.known |= dot.reads
            dot.ended = True
        tiles = [tile_of(x.values) if isinstance(x, Running) and x.ended else x for x in kept]
        return tiles if len(tiles) > 1 else tiles[0]

    def warp_specialize(self, functions, warps, registers):
        self.blocks, self.flying, self.copies, self.fault = self.blocks + 1, [], set(), None
        roles, self.loader_threads = [Role() for _ in functions], 32 * warps[-1]
        threads = [
            threading.Thread(target=self._play, args=(role, *function), daemon=True)
            for role, function in zip(roles, functions, strict=True)
        ]
        for thread in threads:
            thread.start()
        try:
            while not (self.fault or all(role.done for role in roles)):
                self._step(roles)
            awaited = self.copies <= set().union(*(role.known for role in roles))
            require(self.fault or awaited, "a block ends while a copy may be under way")
        except Fault as fault:
            self.fault = fault
        for role, thread in zip(roles, threads, strict=True):
            role.go.release()
            thread.join()
        if self.fault:
            raise self.fault

    def _step(self, roles):
        moves = [(x, self.eagerness[n]) for n, x in enumerate(roles) if not x.done and x.ready()]
        moves += [(None, self.eagerness[-1])] * bool(self.flying)
        require(moves, "deadlock")
        (self.role,) = self.draw.choices(*zip(*moves, strict=True))
        if self.role is None:
            self.flying.pop(self.draw.randrange(len(self.flying)))()
        else:
            self.role.go.release()
            self.back.acquire()

    def _pause(self, ready):
        role = self.role
        role.ready = ready
        self.back.release()
        role.go.acquire()
        if self.fault:
            raise _Stopped

    def _play(self, role, function, args):
        role.go.acquire()
        if self.fault:
            return
        try:
            with np.errstate(all="ignore"):
                function(*args)
            require(not role.dots, "a role ends while a dot is under way")
            require(not role.copies_out, "a role ends while a store is under way")
        except _Stopped:
            return
        except Exception as error:
            self.fault = error
        role.done = True
        self.back.release()
