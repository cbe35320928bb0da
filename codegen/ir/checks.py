"""Derives the kernels that GENCODE_CHECK_BOUNDS runs: they look for loaded subscripts that stray.

Only what takes effect is checked: not the unpicked side of a `where`, nor what a false `when`,
`and` or `or` leaves out, nor the terms of an empty range, nor a var that no store then uses.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from codegen.diagnostics import Span
from codegen.ir.bounds import at_most, below
from codegen.ir.build import apply, chain, const, convert, extents, known, load, reduce
from codegen.ir.effects import takes_effect
from codegen.ir.maths import (
    Apply,
    At,
    Expr,
    For,
    Index,
    Kernel,
    Load,
    Over,
    State,
    Statement,
    Store,
    Tensor,
)
from codegen.ir.ranges import is_data, may_wrap
from codegen.ir.types import TYPES
from codegen.ir.walk import map_kernel, ordered, rewriter

NONE = const(-(2**63))  # in a report: no subscript strayed


@dataclass(frozen=True)
class Site:
    """One subscript of an element, and the first place in the text that has it."""

    element: Load
    dim: int
    span: Span

    @property
    def size(self) -> Expr:
        return extents(self.element.tensor, self.element.subscripts)[self.dim]


@dataclass(frozen=True)
class Check:
    """Its kernel stores a stray value of each site, if there is one, at that site's place."""

    kernel: Kernel
    report: Tensor
    sites: tuple[Site, ...]


def checks(kernel: Kernel, report_name: str) -> Iterator[Check]:
    """The ranges are checked apart from the body, which does not run where one is empty."""
    sites = tuple(_sites(kernel))
    report = Tensor(report_name, "tmp", TYPES["i64"], (const(len(sites)),))
    finders = list(map(_Finder, sites))
    for count in range(len(kernel.parallel) + 1) if sites else ():
        outer = kernel.parallel[:count]
        groups = [group for group in kernel.positions if group.indices[-1] in outer]
        matches = [apply("eq", load(group.ids, *group.indices), group.value) for group in groups]
        writer = _Writer(kernel, finders, report, [*matches, *filter(None, [kernel.guard])])
        if count == len(kernel.parallel):
            body = writer.block(kernel.body, outer)
        else:
            index = kernel.parallel[count]
            values = (group.value for group in kernel.positions if group.indices[0] is index)
            body = writer.stores([*index.operands, *values])
        if writer.used:
            made = Kernel(kernel.name, outer, tuple(body), origin="")
            yield Check(map_kernel(made, rewriter(_unsplit)), report, sites)


def _sites(kernel: Kernel) -> Iterator[Site]:
    lines = {element: span for element, span in reversed(kernel.sites)}
    for element in sorted(dict.fromkeys(x for x, _ in kernel.sites), key=lambda x: lines[x].line):
        for dim, (at, size) in enumerate(
            zip(element.subscripts, extents(element.tensor, element.subscripts), strict=True)
        ):
            if is_data(at) and (may_wrap(at) or not (at_most(0, at) and below(at, size))):
                yield Site(element, dim, lines[element])


def _unsplit(node: Expr) -> Expr:
    if isinstance(node, Index) and node.split:
        return replace(node, split=None, by=node.by or "auto")
    return node


def _worst(values: Iterable[Expr]) -> Expr:
    return chain("max", dict.fromkeys(x for x in values if x is not NONE), NONE.value)


def _pick(condition: Expr, a: Expr, b: Expr = NONE) -> Expr:
    return a if a is b else apply("where", condition, a, b)


def _over(axes: Iterable[Index], stray: Expr) -> Expr:
    for axis in reversed(ordered(axes)) if stray is not NONE else ():
        if axis in stray.free:
            stray = reduce("max", axis, stray)
        elif not below(axis.lo, axis.hi):
            stray = _pick(apply("lt", axis.lo, axis.hi), stray)
    return stray


class _Finder:
    """Gives the largest stray value that one site has while an expression is worked out."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.stray = cache(self._stray)

    def _stray(self, node: Expr) -> Expr:
        stray = self.stray
        match node:
            case Index() | State():
                return NONE
            case Apply(op="where", args=(test, a, b)):
                return _worst([stray(test), _pick(test, stray(a), stray(b))])
            case Apply(op="and", args=(a, b)):
                return _worst([stray(a), _pick(a, stray(b))])
            case Apply(op="or", args=(a, b)):
                return _worst([stray(a), _pick(a, NONE, stray(b))])
            case At(axis=axis, body=body, place=place) if stray(body) is not NONE:
                inside = apply("and", apply("ge", place, axis.lo), apply("lt", place, axis.hi))
                there = _pick(inside, replace(node, dtype="i64", body=stray(body)))
                return _worst([there, *map(stray, node.outer)])
            case Over(axis=axis):
                inner = _worst(stray(getattr(node, name)) for name in node.scoped)
                return _worst([_over([axis], inner), *map(stray, node.outer)])
        return _worst([*map(stray, node.operands), self._own(node)])

    def _own(self, node: Expr) -> Expr:
        if node is not self._site.element:
            return NONE
        at = self._site.element.subscripts[self._site.dim]
        outside = apply("or", apply("lt", at, 0), apply("ge", at, self._site.size))
        if exists := self._site.element.tensor.when:
            outside = apply("and", outside, exists)
        least = NONE.value + 1
        return _pick(outside, apply("max", at, least) if at.dtype == "i64" else convert(at, "i64"))


class _Writer:
    """Turns statements into stores to the report, where `matches` hold."""

    def __init__(
        self, kernel: Kernel, finders: list[_Finder], report: Tensor, matches: list[Expr]
    ) -> None:
        self._kernel = kernel
        self._finders, self._report, self._matches = finders, report, matches
        self.used = False

    def block(self, body: Iterable[Statement], outer: tuple[Index, ...]) -> list[Statement]:
        made: list[Statement] = []
        for statement in body:
            if isinstance(statement, Store):
                element = load(statement.tensor, *statement.subscripts)
                tests = [statement.when] if statement.when else []
                made += self.stores([element, statement.value], tests)
            elif isinstance(statement, For):
                index, carries = statement.index, statement.carries
                needed = takes_effect(self._kernel, statement, outer)
                made += self.stores(list(index.operands))
                made += self.stores([x.first for x in carries], needed=needed)
                inner = self.block(statement.body, (*outer, index))
                inner += self.stores([x.update for x in carries], needed=needed)
                made.append(For(index, carries, tuple(inner)))
        return made

    def stores(
        self, values: list[Expr], tests: Iterable[Expr] = (), needed: Expr | None = None
    ) -> list[Statement]:
        made: list[Statement] = []
        tests = list(tests)
        matches = self._matches + ([needed] if needed and known(needed) is not True else [])
        for place, finder in enumerate(self._finders):
            strays = []
            for value in values:
                stray = finder.stray(value)
                for test in tests:
                    stray = _worst([finder.stray(test), _pick(test, stray)])
                axes = ordered(i for x in (value, *tests) for i in x.free if i.role == "axis")
                ends = (finder.stray(end) for axis in axes for end in axis.operands)
                strays += [_over(set(axes), stray), *ends]
            if (stray := _worst(strays)) is not NONE:
                when = chain("and", [*matches, apply("ne", stray, NONE)], True)
                made.append(Store(self._report, (const(place),), stray, when=when))
        self.used |= bool(made)
        return made
