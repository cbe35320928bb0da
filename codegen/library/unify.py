"""Decides whether a value is a pattern's, up to names, order and the layout of tensors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations

from codegen.ir.maths import Symbol, Tensor
from codegen.library.normal import Normaliser
from codegen.library.terms import Algebra, Term, TooLarge, atoms, same
from codegen.library.wording import show

_STEPS = 20_000
Why = Callable[[], str]


@dataclass(frozen=True)
class View:
    """A tensor of the spec, with the dimensions that stand for the pattern's, in their order."""

    tensor: Tensor
    dims: tuple[int, ...]


@dataclass(frozen=True)
class Solution:
    """What the pattern's tensors, variables, sizes and scalars stand for."""

    tensors: Mapping[str, View] = field(default_factory=dict)
    variables: Mapping[Term, Term] = field(default_factory=dict)
    symbols: Mapping[Term, Term] = field(default_factory=dict)
    shapes: tuple[tuple[Term, Term, Why], ...] = ()  # equations that are solved first
    equations: tuple[tuple[Term, Term, Why], ...] = ()
    progress: int = 0


class Unifier:
    """A search with backtracking. In each pair of terms the pattern's comes first.

    After a failure, `why` tells of the difference that it met when it had come furthest.
    """

    def __init__(self, algebra: Algebra, ours: Sequence[Term], theirs: Sequence[Term]) -> None:
        self._algebra, self._free = algebra, (ours, theirs)
        self._sizes = Normaliser(algebra)
        self._steps = _STEPS
        self.progress = -1
        self.why: Why = lambda: "is too large to compare"

    def solve(self, ours: Term, theirs: Term) -> Solution | None:
        for state in self._value(ours, theirs, Solution(), _differs(ours, theirs)):
            if solved := self._finish(state):
                return solved
        return None

    def _fail(self, progress: int, why: Why) -> None:
        if progress > self.progress:
            self.progress, self.why = progress, why

    def _equate(self, ours: Term, theirs: Term, state: Solution, why: Why) -> Iterator[Solution]:
        """Two values known at the call. Unless the pattern's is a number, that waits to the end."""
        if ours.constant is None:
            yield replace(state, equations=(*state.equations, (ours, theirs, why)))
        elif same(ours, theirs):
            yield state
        else:
            self._fail(state.progress, why)

    def _value(self, ours: Term, theirs: Term, state: Solution, why: Why) -> Iterator[Solution]:
        left, right = self._algebra.grouped(ours), self._algebra.grouped(theirs)
        zero = self._algebra.number(0)
        offsets = left.pop((), zero), right.pop((), zero)
        if sorted(map(len, left)) != sorted(map(len, right)):
            return self._fail(state.progress, why)
        for order in permutations(right):
            pairs = list(zip(left, order, strict=True))
            for found in self._products(pairs, (left, right), state, why):
                yield from self._equate(*offsets, found, why)

    def _products(
        self,
        pairs: Sequence[tuple[tuple[Term, ...], tuple[Term, ...]]],
        scales: tuple[Mapping[tuple[Term, ...], Term], Mapping[tuple[Term, ...], Term]],
        state: Solution,
        why: Why,
    ) -> Iterator[Solution]:
        if not pairs:
            yield state
            return
        (ours, theirs), rest = pairs[0], pairs[1:]
        for found in self._factors(ours, theirs, state, why) if len(ours) == len(theirs) else ():
            for scaled in self._equate(scales[0][ours], scales[1][theirs], found, why):
                yield from self._products(rest, scales, scaled, why)

    def _factors(
        self, ours: tuple[Term, ...], theirs: tuple[Term, ...], state: Solution, why: Why
    ) -> Iterator[Solution]:
        if not ours:
            yield state
            return
        for other in dict.fromkeys(theirs):
            place = theirs.index(other)
            for found in self._atom(ours[0], other, state, why):
                yield from self._factors(ours[1:], theirs[:place] + theirs[place + 1 :], found, why)

    def _atom(self, ours: Term, theirs: Term, state: Solution, outer: Why) -> Iterator[Solution]:
        self._steps -= 1
        if self._steps < 0 or ours.kind == "other":
            return
        if (ours.kind, len(ours.args)) != (theirs.kind, len(theirs.args)):
            return self._fail(state.progress, outer)
        state, why = replace(state, progress=state.progress + 1), _differs(ours, theirs)
        if ours.kind == "var":
            yield from self._variable(ours, theirs, state, outer)
        elif ours.kind == "load":
            yield from self._load(ours, theirs, state, why)
        elif ours.bound and theirs.bound:
            inside = replace(state, variables={**state.variables, ours.bound: theirs.bound})
            length = _length(ours.bound, theirs.bound, self._algebra)
            for found in self._values(ours.args[1:], theirs.args[1:], inside, why):
                yield from self._value(ours.args[0], theirs.args[0], found, length)
        else:
            either_way = ours.kind in ("min", "max", "eq", "ne", "and", "or")
            for args in permutations(theirs.args) if either_way else [theirs.args]:
                yield from self._values(ours.args, args, state, why)

    def _values(
        self, ours: Sequence[Term], theirs: Sequence[Term], state: Solution, why: Why
    ) -> Iterator[Solution]:
        if not ours:
            yield state
            return
        for found in self._value(ours[0], theirs[0], state, why):
            yield from self._values(ours[1:], theirs[1:], found, why)

    def _variable(self, ours: Term, theirs: Term, state: Solution, why: Why) -> Iterator[Solution]:
        if state.variables.get(ours) is theirs:
            yield state
        elif (
            ours in state.variables
            or theirs not in self._free[1]
            or theirs in state.variables.values()
        ):
            self._fail(state.progress - 1, why)
        else:
            state = replace(state, variables={**state.variables, ours: theirs})
            extents = self._algebra.extents[ours], self._algebra.extents[theirs]
            equation = (*extents, _length(ours, theirs, self._algebra))
            yield replace(state, equations=(*state.equations, equation))

    def _load(self, ours: Term, theirs: Term, state: Solution, why: Why) -> Iterator[Solution]:
        (wanted, wanted_dims), (tensor, dims) = ours.data, theirs.data
        earlier = state.tensors.get(wanted.name)
        if earlier and earlier.tensor != tensor:
            message = (
                f"reads `{earlier.tensor.name}` and `{tensor.name}` where the call has one tensor"
            )
            return self._fail(state.progress, lambda: message)
        for order in permutations(range(len(dims))):
            view, bound = View(tensor, tuple(dims[n] for n in order)), state
            if earlier and view != earlier:
                continue
            if not earlier:
                shapes = tuple(
                    self._dimension(wanted, a, tensor, b)
                    for a, b in zip(wanted_dims, view.dims, strict=True)
                )
                tensors = {**state.tensors, wanted.name: view}
                bound = replace(state, tensors=tensors, shapes=state.shapes + shapes)
            yield from self._values(ours.args, [theirs.args[n] for n in order], bound, why)

    def _dimension(self, ours: Tensor, a: int, theirs: Tensor, b: int) -> tuple[Term, Term, Why]:
        sizes = self._sizes.value(ours.shape[a], {}), self._sizes.value(theirs.shape[b], {})

        def why() -> str:
            found = f"has `{show(sizes[1])}` for dimension {b} of `{theirs.name}`"
            return f"{found}, where the call has its `{show(sizes[0])}`"

        return (*sizes, why)

    def _finish(self, state: Solution) -> Solution | None:
        """Reads each size and scalar off the first equation that has it alone, then checks all."""
        algebra, equations = self._algebra, state.shapes + state.equations
        symbols: dict[Term, Term] = {}
        for ours, theirs, _ in equations:
            offset = algebra.number(sum(mul.data for mul in ours.args if not mul.args))
            symbol = algebra.subtract(ours, offset).alone
            if symbol and isinstance(symbol.data, Symbol):
                symbols.setdefault(symbol, algebra.subtract(theirs, offset))
        for ours, theirs, why in equations:
            solved = all(x in symbols for x in atoms(ours) if x.kind == "host")
            try:
                solved = solved and same(algebra.substitute(ours, symbols), theirs)
            except TooLarge:
                solved = False
            if not solved:
                self._fail(state.progress + 1, why)
                return None
        return replace(state, symbols=symbols)


def _differs(ours: Term, theirs: Term) -> Why:
    return lambda: f"has `{show(theirs)}` where the call has `{show(ours)}`"


def _length(ours: Term, theirs: Term, algebra: Algebra) -> Why:
    def why() -> str:
        lengths = show(algebra.extents[theirs]), show(algebra.extents[ours])
        return (
            f"gives `{show(theirs)}` a length of `{lengths[0]}`, where the call has `{lengths[1]}`"
        )

    return why
