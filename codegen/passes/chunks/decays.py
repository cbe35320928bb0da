"""What is left, at one step of a chunk, of what an earlier step wrote.

No decay is ever divided by, so one of 0 resets the state, and a steep one costs no accuracy.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from codegen.ir.build import apply, at, const, known, reduce, scan
from codegen.ir.derived import lanes
from codegen.ir.maths import Apply, Expr
from codegen.passes.chunks.chunk import Chunk
from codegen.passes.chunks.form import ONE, ZERO, times, total

_STEEPEST = -(2.0**14)  # its exp is 0, and f32 adds up a chunk of such whole numbers exactly

Pairs = Callable[[Expr, Expr], Expr]  # the products of a vector along `later` and one along `step`


class Decay(ABC):
    """`when` is a Read's."""

    to_end: Expr  # from each step to the end of the chunk
    whole: Expr

    @abstractmethod
    def from_start(self, when: str) -> Expr: ...

    @abstractmethod
    def between(self, when: str) -> Expr:
        """From `step` to `later`, where that is no earlier. Requires one number for each step."""


def decay_of(chunk: Chunk, factor: Expr) -> Decay:
    if known(factor) == 1:
        return Kept()
    gate = _logarithm(factor) if lanes(factor) <= {chunk.step} else None
    return Sums(chunk, gate) if gate else Products(chunk, factor)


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
        gate = chunk.named("gate", apply("where", apply("lt", gate, _STEEPEST), _STEEPEST, gate))
        comment = "Whole numbers add up exactly, so a steep gate does not swamp the mild ones."
        steep = chunk.named("steep", apply("round", gate), comment)
        self._parts = steep, chunk.named("mild", apply("sub", gate, steep))
        self._sums = [
            chunk.named(f"{name}_sum", scan("cumsum", step, part))
            for name, part in zip(("steep", "mild"), self._parts, strict=True)
        ]
        ends: list[Expr] = [reduce("sum", step, part) for part in self._parts]
        self.whole = chunk.named("chunk_decay", apply("exp", total(ends)))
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


class Products(Decay):
    """By products within blocks of 1, 2, 4, ... steps, so a factor may have any sign.

    Two steps lie in the two halves of just one block. The decay between them is that from the
    first to the block's middle, times that from there to the second.
    """

    def __init__(self, chunk: Chunk, factor: Expr) -> None:
        self._chunk, place = chunk, chunk.place
        real = apply("lt", apply("add", chunk.step.lo, place), chunk.step.hi)
        head = chunk.named("head_1", apply("where", real, chunk.to_places(factor, chunk.step), 1.0))
        # By the size of the blocks: from a block's start through a step, to before it, and on.
        self._heads, self._shorter, self._tails = [head], [ONE], [ONE]
        for size in (1 << level for level in range(int(math.log2(chunk.size)))):
            block = times(self._heads[-1], self._tails[-1])
            other = chunk.named(f"other_{size}", at(place, block, apply("bit_xor", place, size)))
            is_second = apply("ne", apply("bit_and", place, size), 0)
            before, after = (apply("where", is_second, *x) for x in ((other, 1.0), (1.0, other)))
            self._heads.append(chunk.named(f"head_{2 * size}", times(self._heads[-1], before)))
            self._shorter.append(times(self._shorter[-1], before))
            self._tails.append(chunk.named(f"tail_{2 * size}", times(self._tails[-1], after)))
        self.whole = chunk.named("chunk_decay", at(place, self._heads[-1], const(chunk.size - 1)))
        self.to_end = chunk.from_places(self._tails[-1], chunk.step)

    def _seen(self, when: str) -> list[Expr]:
        return self._shorter if when == "before" else self._heads

    def from_start(self, when: str) -> Expr:
        return self._chunk.from_places(self._seen(when)[-1], self._chunk.step)

    def between(self, when: str) -> Expr:
        return self._chunk.named("decay", self.by_blocks(when, times))

    def by_blocks(self, when: str, pairs: Pairs) -> Expr:
        """What `pairs` gives for the two parts of the decay between each two steps."""
        chunk = self._chunk
        apart = apply("bit_xor", chunk.offset(chunk.later), chunk.offset(chunk.step))
        apart = chunk.named("apart", apart)
        found = pairs(ONE, ONE) if when == "after" else ZERO
        for level, (head, tail) in enumerate(zip(self._seen(when), self._tails[:-1], strict=False)):
            across = pairs(
                chunk.from_places(head, chunk.later), chunk.from_places(tail, chunk.step)
            )
            across = chunk.named(f"across_{1 << level}", across)
            found = apply("where", apply("ge", apart, 1 << level), across, found)
        return found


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
        case Apply(op="mul", args=(a, b)) if (x := _logarithm(a)) and (y := _logarithm(b)):
            return total([x, y])
        case Apply(op="where", args=(test, a, b)) if (x := _logarithm(a)) and (y := _logarithm(b)):
            return apply("where", test, x, y)
    return None
