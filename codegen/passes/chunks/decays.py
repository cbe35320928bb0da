"""What is left, at one step of a chunk, of what an earlier step wrote.

No decay is ever divided by, so one of 0 resets the state, and a steep one costs no accuracy.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from codegen.ir.build import apply, at, const, known, reduce, scan
from codegen.ir.derived import lanes
from codegen.ir.maths import Apply, Expr
from codegen.ir.types import Type
from codegen.passes.chunks.chunk import Chunk, narrowed
from codegen.passes.chunks.form import ONE, ZERO, times, total

_STEEPEST = -(2.0**14)  # its exp is 0, and f32 adds up a chunk of such whole numbers exactly

Pairs = Callable[[Expr, Expr], Expr]  # the products of a reader's vector and a writer's


class Decay(ABC):
    """`when` is a Read's."""

    to_end: Expr  # from each step to the end of the chunk
    whole: Expr

    @abstractmethod
    def from_start(self, when: str) -> Expr: ...

    @abstractmethod
    def between(self, when: str) -> Expr:
        """From `step` to `later`, where that is no earlier. Requires one number for each step."""


def decay_of(chunk: Chunk, factor: Expr, type: Type | None) -> Decay:
    """`type` is the one that the chunk's products are multiplied in."""
    if known(factor) == 1:
        return Kept()
    if (gate := _logarithm(factor)) is None:
        return Products(chunk, factor)
    gate = chunk.named("gate", apply("where", apply("lt", gate, _STEEPEST), _STEEPEST, gate))
    return Sums(chunk, gate) if lanes(gate) <= {chunk.step} else MaskedSums(chunk, gate, type)


class Kept(Decay):
    to_end = whole = ONE

    def from_start(self, when: str) -> Expr:
        return ONE

    def between(self, when: str) -> Expr:
        return ONE


class Sums(Decay):
    """By differences of running sums of logarithms."""

    def __init__(self, chunk: Chunk, gate: Expr) -> None:
        self._chunk, step = chunk, chunk.step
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

    def between(self, when: str) -> Expr:
        ends = [self._chunk.at_later(x) for x in self._seen(when)]
        return self._chunk.named("decay", self._until(ends))


class Halved(Decay):
    """Of the blocks of 2, 4, 8, ... steps, just one has two given steps in different halves.

    The decay between them is that from the first to the block's middle, times that from there to
    the second. Neither exceeds the whole, so each can join one side of a matrix product.
    """

    def __init__(self, chunk: Chunk) -> None:
        self._chunk = chunk
        apart = apply("bit_xor", chunk.offset(chunk.later), chunk.offset(chunk.step))
        self._apart = chunk.named(
            "apart", apart, "Its highest bit says which block parts two steps."
        )

    def between(self, when: str) -> Expr:
        chunk = self._chunk
        return chunk.named("decay", self.by_blocks(when, lambda x, y: times(chunk.at_later(x), y)))

    @abstractmethod
    def by_blocks(self, when: str, pairs: Pairs) -> Expr:
        """What `pairs` gives for the two parts of the decay between each two steps."""


class MaskedSums(Halved):
    """For a vector of gates: a product with a matrix of 0 and 1 adds up any stretches of them."""

    def __init__(self, chunk: Chunk, gate: Expr, type: Type | None) -> None:
        super().__init__(chunk)
        self._type, self._gates = type, at(chunk.step, narrowed(gate, type), chunk.between)
        self._own, self._other = chunk.offset(chunk.step), chunk.offset(chunk.between)
        self.whole = chunk.tile("chunk_decay", apply("exp", reduce("sum", chunk.step, gate)))
        self.to_end = self._over("to_end", apply("gt", self._other, self._own))

    def _over(self, name: str, stretch: Expr) -> Expr:
        chunk, ones = self._chunk, narrowed(apply("where", stretch, 1.0, 0.0), self._type)
        gates = reduce("sum", chunk.between, times(ones, self._gates), chunk.precision)
        return chunk.named(name, apply("exp", gates))

    def _is_past(self, when: str) -> Expr:
        return apply("lt" if when == "before" else "le", self._other, self._own)

    def from_start(self, when: str) -> Expr:
        return self._over("from_start", self._is_past(when))

    def by_blocks(self, when: str, pairs: Pairs) -> Expr:
        chunk, level = self._chunk, self._chunk.level
        is_near = apply(
            "eq", apply("shift_right", apply("bit_xor", self._other, self._own), level), 0
        )
        is_second = apply("ne", apply("bit_and", apply("shift_right", self._own, level), 1), 0)
        inward = apply("where", is_second, self._is_past(when), apply("gt", self._other, self._own))
        decay = self._over("to_middle", apply("and", is_near, inward))
        is_parted = apply("eq", apply("shift_right", self._apart, level), 1)
        across = apply("where", is_parted, chunk.named("across", pairs(decay, decay)), 0.0)
        found = chunk.named("alike", reduce("sum", level, across))
        if when == "after":
            return apply("where", apply("eq", self._apart, 0), pairs(ONE, ONE), found)
        return found


class Products(Halved):
    """For a factor of any sign: neighbouring blocks exchange their products."""

    def __init__(self, chunk: Chunk, factor: Expr) -> None:
        super().__init__(chunk)
        place = chunk.place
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

    def by_blocks(self, when: str, pairs: Pairs) -> Expr:
        chunk, found = self._chunk, pairs(ONE, ONE) if when == "after" else ZERO
        for half in self._halves:
            across = chunk.named(f"across_{half}", pairs(*self._about_middle(when, half)))
            found = apply("where", apply("ge", self._apart, half), across, found)
            found = chunk.named(f"within_{2 * half}", found)
        return found

    def _about_middle(self, when: str, half: int) -> tuple[Expr, Expr]:
        """For the steps of a block's second half, and for those of its first."""
        chunk, heads = self._chunk, self._shorter if when == "before" else self._heads
        return chunk.from_places(heads[half]), chunk.from_places(self._tails[half])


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
