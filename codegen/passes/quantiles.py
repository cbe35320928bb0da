"""Finds a quantile by a search among all floats, two bits in each round.

Before:
    in  x, w: f32[M, 8]
    out y: f32[M]
    kernel k {
      parallel m in M {
        axis n in 8
        y[m] = quantile(n: x[m, n], w[m, n], 0.5)
      }
    }

After:
    kernel k:
      parallel m in M
      axis n in 8
      %1 = i64(max(max(n: sortable(x[m, n])), -2139095041))
      %2 = min(threshold1 + (1073741824 >> n_round#each * 2), %1)
      %3 = min(%2 + (1073741824 >> n_round#each * 2), %1)
      %4 = min(%3 + (1073741824 >> n_round#each * 2), %1)
      y[m] = unsortable(i32(iterate(n_round#each: where(sum(n: where(x[m, n] >= unsortable(i32(%4)),
        w[m, n], 0.0)) >= 0.5, %4, where(sum(n: where(x[m, n] >= unsortable(i32(%3)), w[m, n], 0.0))
        >= 0.5, %3, where(sum(n: where(x[m, n] >= unsortable(i32(%2)), w[m, n], 0.0)) >= 0.5, %2,
        threshold1))), threshold1, -2139095041, True)))
"""

import math
from dataclasses import replace
from itertools import count

from codegen.ir.build import apply, const, convert, reduce
from codegen.ir.derived import Iterate, Nth, Previous, lanes
from codegen.ir.maths import Apply, Const, Expr, Kernel, Quantile
from codegen.ir.op import Op
from codegen.ir.walk import find, map_kernel, ordered, rewriter, roots
from codegen.passes.moves import moved, taken
from codegen.passes.shortlists import Table, Tables

_BITS = 2  # a round weighs 2 ** _BITS - 1 thresholds; more would cost more than they save
_LEADERS = 64
_LOWEST = -0x7F800001  # the key of -inf


def quantiles(op: Op) -> Op:
    """Requires that no At is left, and guarantees that no Quantile is.

    The weight at or above a threshold changes only at an element, so the last threshold that has
    enough is one. A long axis is first searched among its largest elements, which one pass finds.
    Only if the result is not above all the others are the rounds made over the whole axis.
    """
    return replace(op, kernels=tuple(_Searches(op, kernel).kernel() for kernel in op.kernels))


class _Searches:
    def __init__(self, op: Op, kernel: Kernel) -> None:
        self._kernel, self._tables, self._numbers = kernel, Tables(op, kernel), count(1)

    def kernel(self) -> Kernel:
        if not find(Quantile, *roots(self._kernel)):
            return self._kernel
        return map_kernel(self._kernel, rewriter(self._rule))

    def _rule(self, node: Expr) -> Expr:
        if not isinstance(node, Quantile):
            return node
        table = self._tables.table(node.axis, [node.body, node.weight], lanes(node))
        key = self._shortlisted(node, table) if table else self._search(node)
        return _value(key)

    def _shortlisted(self, node: Quantile, table: Table) -> Expr:
        axis, most = node.axis, 2 * table.width
        largest = table.largest(_key(node.body), const(_LOWEST))
        rank = self._tables.held(axis, "rank", const(_LEADERS))
        leaders = Nth("i64", "nth", table.slot, Apply("i64", "key", (largest, table.slot)), rank)
        picks = apply("min", apply("mul", table.row.hi, _LEADERS), most)
        pick = self._tables.held(axis, "pick", picks)
        body = table.picked(node.body, leaders, pick, const(-math.inf))
        weight = table.picked(node.weight, leaders, pick, const(0))
        found = self._search(replace(node, axis=pick, body=body, weight=weight))
        # Nothing that was left out is larger than the first slot that may not be picked whole.
        whole = apply("min", apply("floordiv", most, table.row.hi), _LEADERS - 1)
        ceiling = taken(rank, Apply("i32", "key_high", (leaders,)), whole)
        doubtful = apply("lt", found, ceiling)
        return apply("where", doubtful, self._search(node, ceiling, doubtful), found)

    def _search(
        self, node: Quantile, ceiling: Expr | None = None, needed: Expr | None = None
    ) -> Expr:
        """The key of a quantile, which is known to be no larger than `ceiling`, itself a key."""
        axis, body, weight, number = node.axis, node.body, node.weight, next(self._numbers)
        if axis in node.mass.free:
            axis = replace(axis, variant=f"searched{number}")
            body, weight = (moved(node.axis, x, axis) for x in (body, weight))
        ceiling = ceiling or apply("max", reduce("max", axis, _key(body)), _LOWEST)
        turn = self._tables.axis(node.axis, "round", const(32 // _BITS))
        turn = replace(turn, role="for", variant="each")
        previous = Previous("i64", f"threshold{number}", turn, ordered(node.free))
        stride = apply("shift_right", Const("i64", 2 ** (32 - _BITS)), apply("mul", turn, _BITS))
        key: Expr = previous
        trial: Expr = previous
        for _ in range(1, 2**_BITS):
            trial = apply("min", apply("add", trial, stride), ceiling)
            above = apply("where", apply("ge", body, _value(trial)), weight, 0)
            key = apply("where", apply("ge", reduce("sum", axis, above), node.mass), trial, key)
        first = Const("i64", _LOWEST)
        return Iterate("i64", "iterate", turn, key, previous, first, needed or const(True))


def _key(value: Expr) -> Expr:
    return Apply("i32", "sortable", (value,))


def _value(key: Expr) -> Expr:
    return Apply("f32", "unsortable", (convert(key, "i32"),))
