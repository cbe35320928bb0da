"""Lowers what a reduction cannot do in one sweep: running sums, and keys by their rank."""

from dataclasses import replace

from codegen.ir import tile
from codegen.ir.bounds import simplify
from codegen.ir.build import apply, const, convert, known, reduce
from codegen.ir.derived import NO_KEY, Nth, TileStart, label
from codegen.ir.maths import Carry, For, Index, LinearScan, Scan, State
from codegen.ir.tile import Value, Variable
from codegen.ir.walk import ordered, substitute
from codegen.lower.loops import Loops
from codegen.lower.shapes import arrange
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
        if (total := self._kept(node)) is None:
            earlier = _earlier(axis)
            before = values.value(reduce("sum", earlier, substitute(node.body, axis, earlier)))
            return self._add(local, before)
        result = values.define(self._add(local, total), values.hint(node), True)
        self._loops.update(total, self._add(total, self._shapes.fold("sum", terms, lane)))
        return result

    def _kept(self, node: Scan) -> Variable | None:
        """What a scan hands from tile to tile. None if an inner loop stands between the two."""
        values, axis, scope = self._values, node.axis, self._values.scopes.current
        if axis in scope.counters and node not in scope.totals:
            order = tuple(lane for lane in values.lanes(node) if lane.index is not axis)
            with values.scopes.at(len(values.scopes.stack) - 2):
                zero = values.value(convert(const(0), node.dtype))
                scope.totals[node] = self._loops.carried(node, zero, order, f"before_{label(axis)}")
        return scope.totals.get(node)

    def linear_scan(self, node: LinearScan) -> Value:
        """What the earlier tiles came to joins the first term of this one."""
        values, axis, lane = self._values, node.axis, self._values.lane(node.axis)
        factors = values.value(values.select(values.in_range(axis), node.factor, 1))
        terms, total = values.masked("sum", axis, node.body), None
        start, operate = TileStart(axis.dtype, axis), self._shapes.elementwise
        zero = values.value(convert(const(0), node.dtype))
        if values.layout.kind(axis) == "looped":
            if (total := self._kept(node)) is None:
                earlier = _earlier(axis)
                is_last = apply("eq", earlier, apply("sub", earlier.hi, 1))
                last = apply("where", is_last, substitute(node, axis, earlier), 0)
            before = total or values.value(reduce("sum", earlier, last))
            is_first = values.value(apply("eq", axis, start))
            joins = operate("where", node.dtype, is_first, before, zero)
            joins = values.define(joins, "handed_on")
            stepped = self._add(operate("mul", node.dtype, factors, joins), terms)
            terms = operate("where", node.dtype, operate("eq", "bool", joins, zero), terms, stepped)
        order = self._shapes.in_order([*terms.lanes, *factors.lanes, lane])
        args = tuple(arrange(x, order) for x in (terms, factors))
        scan = tile.Fold(dtype=node.dtype, lanes=order, args=args, op=node.op, lane=lane)
        result = values.define(scan, values.hint(node), True, values.comment(node))
        if total:  # padding passes the last value on
            end = apply("sub", values.masks.size(axis), 1)
            at_end = values.value(apply("eq", apply("sub", axis, start), end))
            ending = operate("where", node.dtype, at_end, result, zero)
            self._loops.update(total, self._shapes.fold("sum", ending, lane))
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


def _earlier(axis: Index) -> Index:
    """The values of an axis before its current tile."""
    return replace(axis, variant="earlier", hi=apply("min", axis.hi, TileStart(axis.dtype, axis)))
