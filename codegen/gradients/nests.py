"""A set of independent iterations, and where a value of each of them can be kept."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from codegen.gradients.addresses import decided
from codegen.gradients.flows import inside, same_size, within
from codegen.ir.algebra import same_range
from codegen.ir.bounds import length, upper_bound, widest
from codegen.ir.build import apply, const, known, load
from codegen.ir.derived import drivers, is_lane
from codegen.ir.maths import Expr, Index, Load, Positions, Store, Symbol
from codegen.ir.op import Op
from codegen.ir.typical import typical_extent
from codegen.ir.walk import find, ordered, reached
from codegen.passes.chunks.staging import Slots

_SHORT, _LONG = 256, 512


@dataclass(frozen=True)
class Slot:
    """An address of its own for each value of some indices, in a tensor of this shape."""

    subscripts: tuple[Expr, ...]
    shape: tuple[Expr, ...]
    indices: frozenset[Index]
    doubts: tuple[Expr, ...] = ()  # where one fails, the address lies outside


@dataclass(frozen=True)
class Nest:
    """The iterations of a kernel, or of a loop's body once its vars are known."""

    indices: tuple[Index, ...]
    positions: tuple[Positions, ...]
    stores: tuple[Store, ...]  # that it makes
    loads: tuple[Load, ...]
    steps: tuple[Index, ...] = ()  # those of its indices that a `for` had

    def closed(self, indices: Iterable[Index]) -> frozenset[Index]:
        """With all that decides their ranges."""
        found = frozenset[Index]().union(*map(reached, indices))
        groups = (x for x in self.positions if found.intersection(x.indices))
        more = found.union(*((*x.indices, *reached(x.value)) for x in groups))
        return found if more == found else self.closed(more)

    def within(self, indices: Iterable[Index]) -> tuple[tuple[Index, ...], tuple[Positions, ...]]:
        """The part of it that runs over these indices, which must be closed."""
        indices = set(indices)
        groups = tuple(x for x in self.positions if x.indices[0] in indices)
        return tuple(x for x in self.indices if x in indices), groups

    def implied(self, indices: Iterable[Index]) -> set[Index]:
        """Each id that `positions` among these indices tell."""
        groups = (x for x in self.positions if set(x.indices) <= set(indices))
        return {x.value for x in groups if isinstance(x.value, Index)}

    def is_small(self, node: Expr, op: Op) -> bool:
        """Whether a value is no larger than a tensor that the nest reads or writes.

        Short axes may stand in the place of others that are no shorter at the bench sizes.
        """
        plain = {index for index in self.indices if not is_lane(index)}
        # It has a place for each row that its range varies with, too.
        free = node.free.union(*map(drivers, node.free))
        for address in [x.subscripts for x in self.stores] + [x.subscripts for x in self.loads]:
            own = frozenset[Index]().union(*(at.free for at in address))
            extra = free - own - (self.closed(own) & plain)
            lengths = [_short(op, index) for index in extra]
            room = math.prod(typical_extent(op, index) or 1 for index in own - free)
            if all(lengths) and math.prod(lengths) <= room:
                return True
        return False

    def slot(self, indices: Iterable[Index]) -> Slot | None:
        """None if the sizes do not bound how many values there are."""
        every = self.closed(indices)
        own = [x for x in self._in_memory(every) if x not in self.implied(every)]
        if places := _offsets(own):
            return Slot(*places, every)
        return next(filter(None, (self._beside(x, every) for x in self._exclusive)), None)

    def numbered(self, indices: Iterable[Index], slots: Slots) -> Slot | None:
        """For the chunks of a batch's loaded ranges, which are numbered through."""
        every, (chunk,) = self.closed(indices), self.steps
        own = [x for x in self._in_memory(every) if x not in (chunk, slots.batch)]
        if (places := _offsets(own)) is None:
            return None
        subscripts = apply("add", slots.first, chunk), *places[0]
        return Slot(subscripts, (slots.count, *places[1]), every, (slots.fits,))

    def spanned(self, indices: Iterable[Index]) -> Slot | None:
        """With room for as many steps of a loop as a tensor has that the loop runs along."""
        every, places, doubts = self.closed(indices), list[tuple[Expr, Expr]](), list[Expr]()
        accesses = [*self.loads, *(load(x.tensor, *x.subscripts) for x in self.stores)]
        dims = [pair for x in accesses for pair in zip(x.subscripts, x.tensor.shape, strict=True)]
        for index in self._in_memory(every):
            if found := _offsets([index]):
                places.append((found[0][0], found[1][0]))
            elif size := next(
                (n for at, n in dims if index in self.steps and index in reached(at)), None
            ):
                places.append((apply("sub", index, index.lo), size))
                doubts.append(apply("le", apply("sub", index.hi, index.lo), size))
            else:
                return None
        return Slot(tuple(x for x, _ in places), tuple(n for _, n in places), every, tuple(doubts))

    def _in_memory(self, indices: frozenset[Index]) -> list[Index]:
        """A program's tile lies together, and what a store has last comes last."""
        found = [x for x in (*self.indices, *ordered(indices - set(self.indices))) if x in indices]
        last = [x.subscripts[-1] for x in self.stores if x.subscripts]
        return sorted(found, key=lambda x: (is_lane(x), is_lane(x) and x in last))

    @property
    def _exclusive(self) -> list[Store]:
        """Stores whose address the language holds to be each `parallel` iteration's own."""
        plain = (x for x in self.stores if not x.add and (x.when is None or x.when.sized))
        return [x for x in plain if not x.tensor.sizes]

    def _beside(self, store: Store, every: frozenset[Index]) -> Slot | None:
        """Where a store puts its value, less the dimensions that its axes run along."""
        dims = list(zip(store.subscripts, store.tensor.shape, strict=True))
        outer = [(at, size) for at, size in dims if at.free and at.free <= set(self.indices)]
        rest = frozenset[Index]().union(*(at.free for at, x in dims if (at, x) not in outer))
        if store.when or any(x in self.indices or not x.fixed for x in rest):
            return None
        if not decided([at for at, _ in outer], set(self.indices) - set(self.steps)) >= set(
            self.steps
        ):
            return None

        def is_spare(at: Expr) -> bool:
            others = [x for x, _ in outer if x is not at] + [
                x for i in self.indices for x in i.operands
            ]
            unused = not any(at in x.free for x in others)
            return isinstance(at, Index) and at.fixed and at not in every and unused

        spare = {at for at, _ in outer if is_spare(at)}
        outer = [(at, size) for at, size in outer if at not in spare]
        axes = ordered(every - set(self.indices))
        if (places := _offsets(axes)) is None:
            return None
        doubts = tuple(x for at, size in outer for x in within(at, const(0), size))
        subscripts = (*(at for at, _ in outer), *places[0])
        shape = (*(size for _, size in outer), *places[1])
        return Slot(subscripts, shape, self.closed({*self.indices, *axes} - spare), doubts)

    def dispels(self, doubts: Sequence[Expr]) -> bool:
        """Whether an iteration at which one of these fails stores nothing."""
        certain = (inside(x.tensor, x.subscripts) for x in self.stores)
        return not doubts or not self.steps and all(set(doubts) <= set(x) for x in certain)

    def parts_ways(self, index: Index, extent: Expr, outer: Index) -> bool:
        """Whether an index's ranges within `extent` are apart, for different values of `outer`.

        They are if a store's address holds an index of the same range, and nothing else of `outer`.
        """
        for store in (x for x in self._exclusive if not x.when):
            dims = list(zip(store.subscripts, store.tensor.shape, strict=True))
            having = [(at, size) for at, size in dims if outer in reached(at)]
            dependent = [x for x in self.indices if outer in x.range_free]
            alone = len(having) == 1 and dependent == [having[0][0]]
            if alone and same_range(dependent[0], index) and same_size(having[0][1], extent):
                return outer not in self.steps
        return False


def is_long(op: Op, index: Index) -> bool:
    """Whether programs should share it."""
    typical = typical_extent(op, index)
    dynamic = any(x.kind == "dynamic" for x in find(Symbol, index.hi))
    return typical > _LONG if typical else bool(index.by or dynamic)


def _short(op: Op, index: Index) -> int:
    """Its length, or 0 if it is long or may grow from call to call."""
    bound, typical = widest(index), typical_extent(op, index) or 0
    is_fixed = bound and not any(x.kind == "dynamic" for x in find(Symbol, bound))
    return (
        typical if is_fixed and (index.fixed or bound and known(bound)) and typical <= _SHORT else 0
    )


def _offsets(indices: Sequence[Index]) -> tuple[tuple[Expr, ...], tuple[Expr, ...]] | None:
    """Each index from its start, and a bound on each."""
    sizes = [length(x) if x.fixed else upper_bound(apply("sub", x.hi, x.lo)) for x in indices]
    if None in sizes:
        return None
    pairs = zip(indices, filter(None, sizes), strict=True)
    shape = tuple(size if x.fixed or known(size) else apply("max", size, 0) for x, size in pairs)
    return tuple(x if known(x.lo) == 0 else apply("sub", x, x.lo) for x in indices), shape
