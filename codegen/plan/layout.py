"""Decides what each index of a kernel becomes, and the order of lanes in a tile."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from codegen.diagnostics import Diagnostic, SpecError
from codegen.ir.algebra import linear
from codegen.ir.bounds import at_most, widest
from codegen.ir.build import apply, known
from codegen.ir.derived import (
    Dot,
    Nth,
    carried,
    drivers,
    is_lane,
    is_worker,
    label,
    lanes,
    tile_size,
)
from codegen.ir.maths import Expr, For, Index, Kernel, Over, Symbol
from codegen.ir.op import Op
from codegen.ir.typical import typical_extent, typical_tile
from codegen.ir.walk import find, nodes, ordered, roots, stores

# grid: a dimension of the launch. single: one tile, found by the program itself. shared: a loop
# that a fixed number of programs divide among them. resident: held whole. looped: walked in order.
Kind = Literal["grid", "single", "shared", "resident", "looped"]

_ALWAYS_RESIDENT = 128
_LONGEST_RESIDENT = 512
_LARGEST_TILE = 128 * 256
_MATRIX_ROWS = 64  # Hopper's fast instruction needs this many


@dataclass(frozen=True)
class Placement:
    index: Index
    kind: Kind
    reason: str


@dataclass(frozen=True)
class Layout:
    """The tables go by an index's label."""

    placements: dict[str, Placement]
    ranks: dict[str, int]
    heaviest_last: frozenset[Index]  # a range grows with these, so they are best launched backwards

    def kind(self, index: Index) -> Kind:
        if is_worker(index):
            return "grid"
        return "looped" if index.role == "for" else self.placements[label(index)].kind

    def in_order(self, indices: frozenset[Index]) -> tuple[Index, ...]:
        return tuple(sorted(indices, key=lambda i: (self.ranks[label(i)], i.full_name)))

    def sides(self, dot: Dot) -> tuple[Expr, Expr]:
        """A dot's operands, the one that gives the rows first."""
        first = self.in_order((lanes(dot.body) ^ lanes(dot.right)) - {dot.axis})[0]
        return (dot.body, dot.right) if first in dot.body.free else (dot.right, dot.body)


def lay_out(op: Op, kernel: Kernel) -> Layout:
    top = roots(kernel)
    indices = ordered(find(Index, *top))
    # A serial copy of an axis has the axis's label, and gives way to it.
    placed = {label(i): _place(op, i, top) for i in sorted(indices, key=is_lane)}
    _shrink(op, placed, top)
    return Layout(placed, _ranks(op, kernel, indices), _growing(indices))


def _growing(indices: tuple[Index, ...]) -> frozenset[Index]:
    lengths = (linear(apply("sub", index.hi, index.lo)) for index in indices)
    terms = (term for length in lengths for term in length.atoms if length.terms[term,] > 0)
    return frozenset(term for term in terms if isinstance(term, Index))


def _place(op: Op, index: Index, top: list[Expr]) -> Placement:
    if index.role == "for":
        return Placement(index, "looped", "its iterations run in order")
    if index.role == "parallel":
        if index.fixed:
            return Placement(index, "grid", "its range is known at the call")
        if (
            index.by
            and not drivers(index)
            and at_most(index.hi, apply("add", index.lo, tile_size(index)))
        ):
            return Placement(index, "single", "each program finds its own tile of rows")
        return Placement(index, "shared", "its range is not known at the call")
    return Placement(index, *_place_axis(op, index, top))


def _place_axis(op: Op, axis: Index, top: list[Expr]) -> tuple[Kind, str]:
    bound = widest(axis)
    if reason := _why_held(axis, top):
        if bound is None:
            raise SpecError([_unbounded(axis, reason)])
        return "resident", reason
    if axis.by:
        return "looped", "the spec tiles it"
    if (
        bound is None
        or drivers(axis)
        or any(s.kind in ("dynamic", "config") for s in find(Symbol, bound))
    ):
        return "looped", "its length is not known when the kernel is compiled"
    if (known(bound) or math.inf) <= _ALWAYS_RESIDENT:
        return "resident", "it is short"
    typical = typical_extent(op, axis)
    if (typical or 0) <= _LONGEST_RESIDENT and _repeats_work(axis, top):
        return "resident", "a loop over it would repeat a reduction"
    if typical and typical <= _LONGEST_RESIDENT and _is_inner(axis, top):
        return "resident", "it is short at the bench sizes, and reduced inside a loop"
    return "looped", "a loop over it costs nothing and fits any length"


def _why_held(axis: Index, top: list[Expr]) -> str:
    """Empty if a loop could take the place of a tile that holds all of an axis."""
    along = (f"the var `{x.name}` lies along it" for x in carried(*top) if axis in x.along)
    return next(along, axis.held)


def _unbounded(axis: Index, reason: str) -> Diagnostic:
    remedy = "a var is held whole: cap the range, as in `min(n, 256)`, or make the index `parallel`"
    return Diagnostic(
        "E901",
        f"{reason.removesuffix(' it')} `{label(axis)}`, whose length has no bound",
        axis.span,
        "it is held whole: cap the range, as in `min(n, 256)`" if axis.held else remedy,
    )


def _repeats_work(axis: Index, top: list[Expr]) -> bool:
    for outer in find(Over, *top):
        if axis in outer.free and outer.axis is not axis:
            inner = (x for x in find(Over, *outer.operands) if outer.axis in x.free)
            if any(axis not in x.free and x.axis is not outer.axis for x in inner):
                return True
    return any(node.axis is axis for node in find(Nth, *top))


def _is_inner(axis: Index, top: list[Expr]) -> bool:
    reductions = (node for node in find(Over, *top) if node.axis is axis)
    return any(i.role == "for" or i.role == "axis" and i.by for x in reductions for i in x.free)


def _shrink(op: Op, placed: dict[str, Placement], top: list[Expr]) -> None:
    """Loops the longest axis of any tile whose resident axes would not fit in registers."""
    forced = {axis for axis in find(Index, *top) if _why_held(axis, top)}
    for shape in dict.fromkeys(ordered(lanes(node)) for node in nodes(*top)):
        held = [i for i in shape if placed[label(i)].kind == "resident"]
        while math.prod(typical_tile(op, i) for i in held) > _LARGEST_TILE and set(held) - forced:
            longest = max((i for i in held if i not in forced), key=lambda i: typical_tile(op, i))
            placed[label(longest)] = Placement(longest, "looped", "its tiles would be too large")
            held.remove(longest)


def _ranks(op: Op, kernel: Kernel, indices: tuple[Index, ...]) -> dict[str, int]:
    """Narrow sides of dots go last, as their columns; before them, the lanes of stored rows."""
    outer = {index for dot in find(Dot, *roots(kernel)) for index in lanes(dot)}
    in_loops = stores(replace(kernel, body=tuple(x for x in kernel.body if isinstance(x, For))))
    written = in_loops if outer and in_loops else stores(kernel)
    spans = {s.subscripts: frozenset().union(*map(lanes, s.subscripts)) for s in written}
    largest = (a for a, span in spans.items() if not any(span < other for other in spans.values()))
    last = {index for address in largest for at in address[-1:] for index in at.free}

    def key(index: Index) -> tuple[int, bool]:
        rows = typical_tile(op, index) if index in outer else _MATRIX_ROWS
        return -min(rows, _MATRIX_ROWS), index in last

    return {label(i): rank for rank, i in enumerate(sorted(filter(is_lane, indices), key=key))}
