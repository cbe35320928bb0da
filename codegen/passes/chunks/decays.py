"""What is left, at one step of a chunk, of what an earlier step wrote.

No small decay is divided by, so one of 0 resets the state, and a steep one costs no accuracy.

A decay that lies along the vectors cannot leave their product. But of the blocks of 2, 4, 8, ...
steps, just one has two given steps in different halves. The decay between them is that from the
first to the block's middle, times that from there to the second, so each vector takes one.
"""

import math
from abc import ABC, abstractmethod

from codegen.ir.build import apply, at, cast, const, known, reduce, scan
from codegen.ir.derived import lanes
from codegen.ir.maths import Apply, Expr, Index
from codegen.ir.types import Type
from codegen.passes.chunks.chunk import Chunk, narrowed
from codegen.passes.chunks.form import ONE, Read, times, total

_STEEPEST = -(2.0**14)  # its exp is 0, and f32 adds up a chunk of such whole numbers exactly

_MILD, _MILD_IN_F16 = 60.0, 4.0


class Decay(ABC):
    """`when` is a Read's."""

    to_end: Expr  # from each step to the end of the chunk
    whole: Expr

    @abstractmethod
    def from_start(self, when: str) -> Expr: ...

    @abstractmethod
    def weigh(self, read: Read, vector: Expr, type: Type | None) -> Expr:
        """What a read at `later` sees of a vector that `step` wrote, where that was no later."""


def decay_of(chunk: Chunk, factor: Expr, axis: Index, type: Type | None) -> Decay:
    """`type` is the one that the chunk's products are multiplied in."""
    if known(factor) == 1:
        return Kept(chunk)
    if (gate := _logarithm(factor)) is None:
        return Products(chunk, factor)
    gate = chunk.named("gate", apply("where", apply("lt", gate, _STEEPEST), _STEEPEST, gate))
    return Sums(chunk, gate) if lanes(gate) <= {chunk.step} else MaskedSums(chunk, gate, axis, type)


class Kept(Decay):
    to_end: Expr = ONE
    whole: Expr = ONE

    def __init__(self, chunk: Chunk) -> None:
        self._chunk = chunk

    def from_start(self, when: str) -> Expr:
        return ONE

    def weigh(self, read: Read, vector: Expr, type: Type | None) -> Expr:
        return self._chunk.named("alike", _pairs(self._chunk, read.axis, read.body, vector, type))


class Sums(Kept):
    """By differences of running sums of logarithms."""

    def __init__(self, chunk: Chunk, gate: Expr) -> None:
        super().__init__(chunk)
        step = chunk.step
        comment = "Whole numbers add up exactly, so a steep gate does not swamp the mild ones."
        steep = chunk.named("steep", apply("round", gate), comment)
        self._parts = steep, chunk.named("mild", apply("sub", gate, steep))
        self._sums = [
            chunk.named(f"{name}_sum", scan("cumsum", step, part))
            for name, part in zip(("steep", "mild"), self._parts, strict=True)
        ]
        ends: list[Expr] = [reduce("sum", step, part) for part in self._parts]
        self.whole = chunk.tile("chunk_decay", apply("exp", total(ends)))
        self.to_end = chunk.named("to_end", self._until(ends))

    def _until(self, ends: list[Expr]) -> Expr:
        gaps = (apply("sub", end, start) for end, start in zip(ends, self._sums, strict=True))
        return apply("exp", total(gaps))

    def _seen(self, when: str) -> list[Expr]:
        pairs = zip(self._sums, self._parts, strict=True)
        return [apply("sub", x, own) if when == "before" else x for x, own in pairs]

    def from_start(self, when: str) -> Expr:
        return self._chunk.named("from_start", apply("exp", total(self._seen(when))))

    def weigh(self, read: Read, vector: Expr, type: Type | None) -> Expr:
        ends = [self._chunk.at_later(x) for x in self._seen(read.op)]
        return times(
            super().weigh(read, vector, type), self._chunk.named("decay", self._until(ends))
        )


class MaskedSums(Decay):
    """For a vector of gates: a product with a matrix of 0 and 1 adds up any stretches of them.

    In a mild chunk, a write is scaled back to the chunk's start. Any other goes by halves.
    """

    def __init__(self, chunk: Chunk, gate: Expr, axis: Index, type: Type | None) -> None:
        self._chunk, self._gate, self._axis, self._type = chunk, gate, axis, type
        self._own, self._other = chunk.offset(chunk.step), chunk.offset(chunk.between)
        self.whole = chunk.tile("chunk_decay", apply("exp", reduce("sum", chunk.step, gate)))
        later = self._summed(gate, apply("gt", self._other, self._own))
        self.to_end = chunk.named("to_end", apply("exp", later))
        chunk.is_tiled = True
        self._levels: dict[Expr, Index] = {}

    def _summed(self, gate: Expr, stretch: Expr) -> Expr:
        chunk, ones = self._chunk, narrowed(apply("where", stretch, 1.0, 0.0), self._type)
        gates = chunk.named("gates", at(chunk.step, narrowed(gate, self._type), chunk.between))
        return reduce(
            "sum", chunk.between, times(chunk.named("stretch", ones), gates), chunk.precision
        )

    def _is_past(self, when: str) -> Expr:
        return apply("lt" if when == "before" else "le", self._other, self._own)

    def _so_far(self, when: str) -> Expr:
        return self._chunk.named("gate_sum", self._summed(self._gate, self._is_past(when)))

    def from_start(self, when: str) -> Expr:
        return self._chunk.named("from_start", apply("exp", self._so_far(when)))

    def weigh(self, read: Read, vector: Expr, type: Type | None) -> Expr:
        chunk, mildest = self._chunk, _mild(type)
        reach = reduce("max", self._axis, reduce("sum", chunk.step, apply("abs", self._gate)))
        comment = "Whether a vector stays in range when it is divided by the chunk's decay."
        is_mild = chunk.named("is_mild", apply("le", reach, mildest), comment)
        undone = apply("exp", apply("min", apply("neg", self._so_far("after")), mildest))
        sides = (
            times(read.body, self.from_start(read.op)),
            times(vector, chunk.named("undone", undone)),
        )
        mild = chunk.named("if_mild", _pairs(chunk, self._axis, *sides, type))
        steep = self._by_halves(read, vector, type, is_mild)
        if read.op == "after":
            own = chunk.named(
                "own", reduce("sum", self._axis, times(read.body, vector), chunk.precision)
            )
            steep = apply("where", apply("eq", chunk.later, chunk.step), own, steep)
        return chunk.named("alike", apply("where", is_mild, mild, steep))

    def _by_halves(self, read: Read, vector: Expr, type: Type | None, is_mild: Expr) -> Expr:
        """It takes no turn in a mild chunk."""
        chunk, own, other = self._chunk, self._own, self._other
        count = apply("where", is_mild, 0, chunk.size.bit_length() - 1)
        level = self._levels[count] = self._levels.get(count) or chunk.axis("level", count)
        half, later = (apply("shift_right", x, level) for x in (own, chunk.offset(chunk.later)))
        middle = chunk.named("middle", apply("shift_left", apply("bit_or", half, 1), level))
        after = apply("add", own, 1)
        first = apply("min", middle, after)
        end = apply("max", middle, own if read.op == "before" else after)
        stretch = apply("and", apply("ge", other, first), apply("lt", other, end))
        decay = chunk.named("to_middle", apply("exp", self._summed(self._gate, stretch)))
        across = _pairs(chunk, self._axis, times(read.body, decay), times(vector, decay), type)
        is_parted = apply("eq", later, apply("bit_xor", half, 1))
        across = apply("where", is_parted, chunk.named("across", across), 0.0)
        return chunk.named("if_steep", reduce("sum", level, across))


def _mild(type: Type | None) -> Expr:
    """On the gates of a mild chunk, all together. It is less if the type turns out to be f16."""
    if type is None or "f16" not in type.options:
        return const(_MILD)
    return apply("where", apply("lt", cast(type, const(2.0**20)), math.inf), _MILD, _MILD_IN_F16)


class Products(Decay):
    """For a factor of any sign: neighbouring blocks exchange their products."""

    def __init__(self, chunk: Chunk, factor: Expr) -> None:
        self._chunk, self._factor, place = chunk, factor, chunk.place
        self._halves = [1 << level for level in range(chunk.size.bit_length() - 1)]
        real = apply("lt", apply("add", chunk.step.lo, place), chunk.step.hi)
        head = chunk.named("head_1", apply("where", real, chunk.to_places(factor, chunk.step), 1.0))
        ones: dict[int, Expr] = {1: ONE}
        # By the size of the blocks: from a block's start through a step, to before it, and on.
        self._heads, self._shorter, self._tails = {1: head}, ones, ones.copy()
        for half in self._halves:
            block, size = times(self._heads[half], self._tails[half]), 2 * half
            other = chunk.named(f"other_{half}", at(place, block, apply("bit_xor", place, half)))
            is_second = apply("ne", apply("bit_and", place, half), 0)
            before, after = (apply("where", is_second, *x) for x in ((other, 1.0), (1.0, other)))
            self._heads[size] = chunk.named(f"head_{size}", times(self._heads[half], before))
            self._shorter[size] = times(self._shorter[half], before)
            self._tails[size] = chunk.named(f"tail_{size}", times(self._tails[half], after))
        last = at(place, self._heads[chunk.size], const(chunk.size - 1))
        self.whole = chunk.tile("chunk_decay", last)
        self.to_end = self._about_middle("after", chunk.size)[1]

    def from_start(self, when: str) -> Expr:
        return self._about_middle(when, self._chunk.size)[0]

    def _about_middle(self, when: str, half: int) -> tuple[Expr, Expr]:
        """For the steps of a block's second half, and for those of its first."""
        chunk, heads = self._chunk, self._shorter if when == "before" else self._heads
        return chunk.from_places(heads[half]), chunk.from_places(self._tails[half])

    def weigh(self, read: Read, vector: Expr, type: Type | None) -> Expr:
        chunk, is_vector = self._chunk, read.axis in self._factor.free
        found = alike = _pairs(chunk, read.axis, read.body, vector, type)
        found = found if is_vector else ONE
        apart = apply("bit_xor", chunk.offset(chunk.later), chunk.offset(chunk.step))
        apart = chunk.named("apart", apart, "Its highest bit says which block parts two steps.")
        for half in self._halves:
            head, tail = self._about_middle(read.op, half)
            across = times(chunk.at_later(head), tail)
            if is_vector:
                across = _pairs(chunk, read.axis, times(read.body, head), times(vector, tail), type)
            across = chunk.named(f"across_{half}", across)
            found = (
                across
                if half == 1 and read.op != "after"
                else apply("where", apply("ge", apart, half), across, found)
            )
            found = chunk.named(f"within_{2 * half}", found)
        return found if is_vector else times(chunk.named("alike", alike), found)


def _pairs(chunk: Chunk, axis: Index, reader: Expr, writer: Expr, type: Type | None) -> Expr:
    terms = times(chunk.at_later(narrowed(reader, type)), narrowed(writer, type))
    return reduce("sum", axis, terms, chunk.precision)


def _logarithm(factor: Expr) -> Expr | None:
    """Of a factor whose spelling shows that it is not negative."""
    if (value := known(factor)) is not None:
        return None if not value >= 0 else const(math.log(value) if value else -math.inf)
    match factor:
        case Apply(op="exp", args=(gate,)):
            return gate
        case Apply(op="exp2", args=(gate,)):
            return apply("mul", gate, math.log(2))
        case Apply(op="sigmoid", args=(x,)):
            return apply("neg", apply("softplus", apply("neg", x)))
        case Apply(op="mul" | "where" as op, args=(*test, a, b)):
            left, right = _logarithm(a), _logarithm(b)
            if left and right:
                return total([left, right]) if op == "mul" else apply(op, *test, left, right)
    return None
