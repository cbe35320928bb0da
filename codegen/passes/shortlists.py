"""Finds the largest elements of a long axis in one pass, and ranks only those.

The axis is laid out in rows of many slots, and the pass keeps the largest key of each slot. The n
largest elements then all lie in the n leading slots, which are read again.

Before:
    in  x: i32[M, 65536]
    out y: i32[M]
    kernel k {
      parallel m in M {
        axis n in 65536
        y[m] = argtop(n: x[m, n], 7)
      }
    }

After:
    kernel k:
      parallel m in M
      axis n_pick in 256 by auto
      axis n_rank in 8
      axis n_row in 32 by 4
      axis n_slot in 2048
      %1 = nth(n_slot: max(n_row: key(x[m, n_row * 2048 + n_slot], n_row * 2048 + n_slot)), n_rank)
      %2 = gather(n_rank: where(%1 != -9223372036854775808, key_position(%1) % 2048, -1), n_pick //
        32)
      %3 = nth(n_pick: where(%2 >= 0, where(n_pick % 32 * 2048 + %2 < 65536, key(x[m, n_pick % 32 *
        2048 + %2], n_pick % 32 * 2048 + %2), -9223372036854775808), -9223372036854775808), 7)
      y[m] = where(%3 != -9223372036854775808, key_position(%3), -1)
"""

import math
from dataclasses import dataclass, replace
from functools import partial

from codegen.ir.bounds import at_most, below, length, upper_bound
from codegen.ir.build import apply, const, convert, known, reduce
from codegen.ir.derived import NO_KEY, Gather, Nth, drivers, lanes
from codegen.ir.maths import Apply, Expr, Index, Kernel
from codegen.ir.op import Op
from codegen.ir.typical import typical_extent, typical_tile
from codegen.ir.walk import find, map_kernel, ordered, rewriter, roots
from codegen.passes.common import unused
from codegen.passes.moves import is_elementwise, moved

_SLOTS, _FEWEST_SLOTS = 2048, 64
_ROWS_AT_ONCE = 4
_LONG = 4096  # a shorter axis is soon ranked as it is
_FEW_RANKS = 4


def shortlists(op: Op) -> Op:
    """Requires keys, and that no At is left. An Nth is left as it is if its axis is short, if it
    takes few passes, or if its keys take more than loads and arithmetic. `split` overrides the
    first two."""

    def rewritten(kernel: Kernel) -> Kernel:
        if not find(Nth, *roots(kernel)):
            return kernel
        return map_kernel(kernel, rewriter(partial(_ranked, Tables(op, kernel))))

    return replace(op, kernels=tuple(map(rewritten, op.kernels)))


@dataclass(frozen=True)
class Table:
    """An axis in rows of `width` slots."""

    axis: Index
    width: int
    row: Index
    slot: Index

    def cell(self, body: Expr, row: Expr, slot: Expr, otherwise: Expr) -> Expr:
        """The value in a row and a slot, or `otherwise` past the end of the axis."""
        step = apply("add", apply("mul", row, self.width), slot)
        place = step if known(self.axis.lo) == 0 else apply("add", self.axis.lo, step)
        found, count = moved(self.axis, body, place), length(self.axis)
        return (
            found
            if below(step, count)
            else apply("where", apply("lt", step, count), found, otherwise)
        )

    def largest(self, body: Expr, least: Expr) -> Expr:
        """Of each slot."""
        return reduce("max", self.row, self.cell(body, self.row, self.slot, least))

    def picked(self, body: Expr, leaders: Nth, pick: Index, otherwise: Expr) -> Expr:
        """The values in the leading slots along `pick`, one slot after another."""
        assert isinstance(leaders.rank, Index)
        rank, row = (apply(op, pick, self.row.hi) for op in ("floordiv", "mod"))
        position = Apply("i32", "key_position", (leaders,))
        slots = apply("where", apply("ne", leaders, NO_KEY), apply("mod", position, self.width), -1)
        slot = Gather("i32", "gather", leaders.rank, slots, rank)
        found = self.cell(body, row, slot, otherwise)
        return apply("where", apply("ge", slot, 0), found, otherwise)


class Tables:
    """Gives one kernel its new axes. Equal requests get the same, so that they share their work."""

    def __init__(self, op: Op, kernel: Kernel) -> None:
        self._op, self._taken = op, [index.name for index in find(Index, *roots(kernel))]
        self._axes: dict[tuple[Index, str, Expr], Index] = {}

    def axis(self, origin: Index, role: str, count: Expr) -> Index:
        if (origin, role, count) not in self._axes:
            self._taken.append(unused(f"{origin.name}_{role}", self._taken))
            lo = convert(const(0), count.dtype)
            made = Index(count.dtype, self._taken[-1], "axis", origin.order, lo, count)
            self._axes[origin, role, count] = replace(made, span=origin.span)
        return self._axes[origin, role, count]

    def held(self, origin: Index, role: str, count: Expr) -> Index:
        return replace(self.axis(origin, role, count), held=f"it shortlists `{origin.name}`")

    def table(self, axis: Index, bodies: list[Expr], beside: frozenset[Index]) -> Table | None:
        """None if it would not pay. The tiles of `bodies` also have the lanes `beside`."""
        short = (typical_extent(self._op, axis) or math.inf) <= _LONG
        if short and not is_split(axis) or drivers(axis) or axis.held:
            return None
        if not all(is_elementwise(body, axis) for body in bodies):
            return None
        others = math.prod(2 if i.by == "auto" else typical_tile(self._op, i) for i in beside)
        width, count = max(_SLOTS >> (others - 1).bit_length(), _FEWEST_SLOTS), length(axis)
        row = self.axis(axis, "row", apply("cdiv", count, width))
        slot = self.held(axis, "slot", apply("min", count, width) if axis.fixed else const(width))
        return Table(axis, width, replace(row, by=_ROWS_AT_ONCE, split=axis.split), slot)


def is_split(axis: Index) -> bool:
    return axis.split not in (None, 1)


def _ranked(tables: Tables, node: Expr) -> Expr:
    if not isinstance(node, Nth) or (count := _count(node)) is None:
        return node
    axis = node.axis
    if at_most(length(axis), count) or at_most(count, _FEW_RANKS) and not is_split(axis):
        return node
    if (table := tables.table(axis, [node.body], lanes(node.body) - {axis})) is None:
        return node
    none = const(NO_KEY)
    rank = tables.held(axis, "rank", apply("min", count, table.width))
    leaders = Nth("i64", "nth", table.slot, table.largest(node.body, none), rank)
    pick = replace(tables.axis(axis, "pick", apply("mul", rank.hi, table.row.hi)), by="auto")
    return replace(node, axis=pick, body=table.picked(node.body, leaders, pick, none))


def _count(node: Nth) -> Expr | None:
    """How many ranks are wanted, unless that differs among the lanes of a `parallel` index."""
    highest = upper_bound(node.rank)
    if highest is None:
        highest = node.rank
        for axis in ordered(i for i in node.rank.free if i.role == "axis"):
            highest = reduce("max", axis, highest)
        highest = apply("max", apply("min", highest, _SLOTS), 0)
    return None if lanes(highest) else apply("add", highest, 1)
