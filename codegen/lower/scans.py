"""Lowers what a reduction cannot do in one sweep: running sums, and keys by their rank."""

from dataclasses import replace

from codegen.ir.bounds import simplify
from codegen.ir.build import apply, const, convert, known, reduce
from codegen.ir.derived import NO_KEY, Nth, TileStart, label
from codegen.ir.maths import Carry, For, Index, Scan, State
from codegen.ir.tile import Value
from codegen.ir.walk import ordered, substitute
from codegen.lower.loops import Loops
from codegen.lower.values import Values


class Scans:
    def __init__(self, values: Values, loops: Loops) -> None:
        self._values, self._shapes, self._loops = values, values.shapes, loops
        self._rank_loops = 0

    def cumsum(self, node: Scan) -> Value:
        values, axis, lane = self._values, node.axis, self._values.lane(node.axis)
        terms = values.integers.held(node, values.masked("sum", axis, node.body))
        local = self._shapes.fold("cumsum", terms, lane)
        if values.layout.kind(axis) != "looped":
            return local
        scope = values.scopes.current
        if axis not in scope.counters:
            # An inner loop stands between this and the axis, so no total can be kept for it.
            hi = apply("min", axis.hi, TileStart(axis.dtype, axis))
            earlier = replace(axis, variant="earlier", hi=hi)
            before = values.value(reduce("sum", earlier, substitute(node.body, axis, earlier)))
            return self._add(local, before)
        if node not in scope.totals:
            order = tuple(other for other in values.lanes(node) if other is not lane)
            with values.scopes.at(len(values.scopes.stack) - 2):
                zero = values.value(convert(const(0), node.dtype))
                scope.totals[node] = self._loops.carried(node, zero, order, f"before_{label(axis)}")
        total = scope.totals[node]
        result = values.define(self._add(local, total), values.hint(node), True)
        self._loops.update(total, self._add(total, self._shapes.fold("sum", terms, lane)))
        return result

    def _add(self, a: Value, b: Value) -> Value:
        return self._shapes.elementwise("add", a.dtype, a, b)

    def nth(self, node: Nth) -> Value:
        """Takes the largest key that is left, once for each rank up to the highest wanted."""
        self._rank_loops += 1
        lo, hi = self._values.masks.hull(node.axis)
        wanted = simplify(apply("add", self._values.masks.extreme("max", node.rank), 1))
        count = apply("min", wanted, hi if known(lo) == 0 else apply("sub", hi, lo))
        rank = Index(count.dtype, "rank", "for", -self._rank_loops, const(0), count)
        limit = State("i64", "limit", rank, ordered(reduce("max", node.axis, node.body).free))
        found = State("i64", "found", rank, ordered(node.free))
        left = apply("where", apply("le", node.body, limit), node.body, NO_KEY)
        best = reduce("max", node.axis, left)
        self._values.hints.update({node.body: "keys", left: "untaken", best: "best"})
        carries = (
            Carry(limit, const(-NO_KEY - 1), apply("sub", apply("max", best, NO_KEY + 1), 1)),
            Carry(found, const(NO_KEY), apply("where", apply("eq", node.rank, rank), best, found)),
        )
        self._loops.for_loop(For(rank, carries, ()), lambda: None)
        return self._values.value(replace(found, final=True))
