"""Lowers reductions and scans, over an axis that is held whole or walked in tiles."""

import math
from collections import Counter
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.bounds import simplify
from codegen.ir.build import apply, const, convert, known, reduce
from codegen.ir.derived import (
    NO_KEY,
    Dot,
    Nth,
    TileStart,
    Weight,
    drivers,
    is_lane,
    label,
    lanes,
    weight_of,
)
from codegen.ir.maths import Carry, Cast, Expr, For, Index, Let, Load, Over, Reduce, Scan, State
from codegen.ir.tile import Lane, Lanes, Value, Variable
from codegen.ir.types import TYPES
from codegen.ir.walk import find, nodes, ordered, substitute
from codegen.lower.loops import Loops
from codegen.lower.masks import Masks
from codegen.lower.scopes import Scope
from codegen.lower.values import neutral
from codegen.plan.layout import Layout

_COMBINE = {"sum": "add", "max": "max", "min": "min"}


class Reductions(Loops):
    def __init__(
        self, layout: Layout, masks: Masks, names: dict[Expr, Let], top: list[Expr]
    ) -> None:
        super().__init__(layout, masks, names)
        self._looped = [node for node in nodes(*top) if self._needs_loop(node)]
        self._passes: dict[Expr, int] = {}
        self._rank_loops = 0
        uses = Counter(operand for node in nodes(*top) for operand in node.operands)
        for dot in find(Dot, *top):
            self._prepare_rows(dot, layout.sides(dot)[0], uses)

    def _prepare_rows(self, dot: Dot, rows: Expr, uses: Counter[Expr]) -> None:
        """The first operand of a dot may pass through registers, where transposing is slow."""
        if isinstance(rows, Load) and uses[rows] == 1 and "f32" in rows.tensor.type.options:
            tiled = [lanes(at) for at in rows.subscripts if lanes(at)]
            if len(tiled) == len(lanes(rows)) == 2 and tiled[0] == {dot.axis}:
                self.transposed.add(rows)

    def _needs_loop(self, node: Expr) -> bool:
        return (
            isinstance(node, Reduce | Dot)
            and self.layout.kind(node.axis) == "looped"
            and node.axis.role != "parallel"
        )

    def _over(self, node: Over) -> Value:
        match node:
            case Nth():
                return self._nth(node)
            case Scan():
                return self._cumsum(node)
            case Weight():
                return self._decay(node, self._scores(node), self._finite(self.value(_top(node))))
            case _ if self._needs_loop(node):
                return self._share_loop(node)
            case Dot(start=start):
                return self._matmul(node, None if known(start) == 0 else self.value(start))
        return self._partial(node)

    def _masked(self, op: str, axis: Index, body: Expr) -> Value:
        masked = self.select(self.in_range(axis), body, neutral(op, body.dtype))
        if masked is not body:
            self.hints[masked] = "masked"
        return self.value(masked)

    def _partial(self, node: Over) -> Value:
        """A reduction of the current tile."""
        if not is_lane(node.axis):
            return self._masked(node.op, node.axis, node.body)
        return self.fold(node.op, self._terms(node), self.lane(node.axis))

    def _terms(self, node: Over) -> Value:
        if node.op == "sum" and self._zero_padded(node.body, node.axis, exact=True):
            return self.value(node.body)
        return self._masked(node.op, node.axis, node.body)

    def _zero_padded(self, node: Expr, axis: Index, exact: bool) -> bool:
        if isinstance(node, Cast):
            return self._zero_padded(node.value, axis, exact)
        if isinstance(node, Load):
            return axis in node.free and not (exact and self.varying(axis))
        return isinstance(node, Weight) and node.axis is axis

    def _matmul(self, dot: Dot, start: Value | None) -> Value:
        """Padding is selected away on both sides, since 0 times NaN is NaN."""
        axis, sides = dot.axis, self.layout.sides(dot)
        varies = lanes(axis.lo) | lanes(axis.hi)
        strict = next(side for side in sides if varies <= lanes(side) or side is sides[-1])
        operands = [self._operand(dot, side, side is strict) for side in sides]
        a, b = (set(operand.lanes) - {self.lane(axis)} for operand in operands)
        order = self.in_order(a & b) + self.in_order(a - b) + self.in_order(b - a)
        if shuffled := self._has_byte_rows(dot, sides[0], operands[0], order):
            operands[0] = self.stored(sides[0].operands[0])
        args = (*operands, self.arrange(start, order)) if start else tuple(operands)
        return tile.Matmul(
            dtype=dot.dtype,
            lanes=order,
            args=args,
            lane=self.lane(axis),
            product=dot.product,
            shuffled=shuffled,
        )

    def _has_byte_rows(self, dot: Dot, rows: Expr, operand: Value, order: Lanes) -> bool:
        """Whether a dot's rows are a whole axis along which an fp8 load runs, widened to f16."""
        return (
            isinstance(rows, Cast)
            and isinstance(rows.value, Load)
            and (rows.value.tensor.type, rows.type) == (TYPES["fp8"], TYPES["f16"])
            and operand is self.stored(rows)
            and len(order) == 2
            and operand.lanes == (self.lane(dot.axis), order[0])
            and self.layout.kind(order[0].index) == "resident"
        )

    def _operand(self, dot: Dot, side: Expr, strict: bool) -> Value:
        """The `strict` side has the lanes that the range varies with, and is 0 outside it."""
        axis = dot.axis
        if not strict and self.varying(axis) and self.masks.has_gaps(axis, dot.free):
            zero = self.value(convert(const(0), side.dtype))
            value = self.elementwise(
                "where", side.dtype, self._is_read(dot, side), self.value(side), zero
            )
        elif self._zero_padded(side, axis, exact=strict):
            value = self.stored(side)
        else:
            value = self.stored(
                self.select(self.in_range(axis) if strict else self.within(axis), side, 0)
            )
        every = {*value.lanes, *self.lanes(side)}  # an unmasked tile may vary with fewer
        return value if every == set(value.lanes) else self.arrange(value, self.in_order(every))

    def _is_read(self, dot: Dot, side: Expr) -> Value:
        """Whether any real lane of the other tiles reads an element of an operand."""
        ragged = frozenset(index for index in dot.free | {dot.axis} if drivers(index))
        indices = ordered(ragged.union(*map(drivers, ragged)))
        tests = [test for index in indices for test in self.within(index) + self.varying(index)]
        readers = self.value(self.select(tests, const(1), 0))
        for lane in (lane for lane in readers.lanes if lane.index not in side.free):
            readers = self.fold("max", readers, lane)
        return self.define(self.elementwise("gt", "bool", readers, self.value(const(0))), "is_read")

    def _scores(self, weight: Weight) -> Value:
        return self._masked("max", weight.axis, weight.body)

    def _finite(self, top: Value) -> Value:
        """A maximum that can be subtracted: when all is -inf, any number serves."""
        empty = self.elementwise("eq", "bool", top, self.value(const(-math.inf)))
        return self.define(
            self.elementwise("where", "f32", empty, self.value(const(0.0)), top), "shift"
        )

    def _decay(self, weight: Weight, value: Value, top: Value) -> Value:
        factor = apply("mul", weight.scale, math.log2(math.e))
        self.hints[factor] = "log2_scale"
        scale = self.value(factor)
        exponent = self.elementwise("mul", "f32", self.elementwise("sub", "f32", value, top), scale)
        return self.elementwise("exp2", "f32", exponent)

    def _pass(self, root: Expr) -> int:
        """How many loops must finish, one after another, to compute a node."""
        known = self._passes
        for node in nodes(root, enter=lambda node: node not in known):
            if node not in known:
                earlier = max((known[operand] for operand in node.operands), default=0)
                known[node] = earlier + (self._needs_loop(node) or isinstance(node, Nth))
        return known[root]

    def _share_loop(self, wanted: Over) -> Value:
        """Computes a reduction, and in the same loop all others that are ready for it."""
        scopes, axis = self.scopes, wanted.axis
        here = scopes.home(wanted)
        group = [
            node
            for node in dict.fromkeys([*self._looped, wanted])
            if isinstance(node, Over)
            and node.axis is axis
            and node not in scopes.current.done
            and self._pass(node) == self._pass(wanted)
            and scopes.home(node) == here
        ]
        weights = {node: weight for node in group if (weight := weight_of(node))}
        tops: list[Over] = [_top(weight) for weight in weights.values()]
        has_dots = any(isinstance(node, Dot) for node in group)
        peel = has_dots and self.masks.varying(axis)
        late = [node for node in group if has_dots and not peel and self._sums_rows(node)]
        counter = self.new_counter(axis)
        totals = {
            node: self._accumulator(node, counter.lane if node in late else None)
            for node in dict.fromkeys([*tops, *group])
        }
        running: dict[Expr, Variable] = {}
        for lo, hi, interior in self.masks.stretches(axis) if peel else [(*self.hull(axis), False)]:
            self.hints.setdefault(hi, f"{label(axis)}_{'interior_end' if interior else 'end'}")
            scope = Scope(interior=interior, totals=running)
            # Helion's own tiles have no size outside their loop, so this one is stepped by hand.
            step = [self.masks.size(axis)] if late else []
            scope.counters |= {axis: counter} if late else {}
            with self.loop(axis, lo, hi, *step, scope=scope):
                self._step(totals, weights)
        done = scopes.current.done
        done.update({node: totals[node] for node in group})
        for node in late:
            folded = self.fold("sum", totals[node], totals[node].lanes[0])
            done[node] = self.define(folded, self.hint(node), node in self.names)
        return done[wanted]

    def _sums_rows(self, node: Over) -> bool:
        """A sum down the rows of a narrow tile crosses warps, so it is best left to the end."""
        shapes = (self.layout.in_order(lanes(dot)) for dot in find(Dot, node.body))
        plain = isinstance(node, Reduce) and node.op == "sum" and node.dtype == "f32"
        return plain and len(lanes(node)) == 1 and (node.axis, *lanes(node)) in shapes

    def _accumulator(self, node: Over, unfolded: Lane | None) -> Variable:
        first = (
            node.start
            if isinstance(node, Dot)
            else convert(const(neutral(node.op, node.dtype)), node.dtype)
        )
        order = self.lanes(node)
        if isinstance(node, Dot):
            a, b = (lanes(side) for side in self.layout.sides(node))
            order = tuple(
                sorted(order, key=lambda lane: (lane.index not in a & b, lane.index not in a))
            )
        hint = self.hint(node)
        if unfolded:
            order, hint = (unfolded, *order), f"{hint}_terms"
        return self.carried(self.value(first), order, hint, self.comment(node))

    def _step(self, totals: dict[Over, Variable], weights: dict[Over, Weight]) -> None:
        """Adds the current tile to each total. A sum with a Weight follows the running maximum."""
        tops: dict[Over, Value] = {}
        rescales: dict[Weight, Value] = {}
        for weight in dict.fromkeys(weights.values()):
            top = _top(weight)
            if top not in tops:
                grown = self.elementwise("max", "f32", totals[top], self._partial(top))
                tops[top] = self.define(grown, "new_max")
            shift = self._finite(tops[top])
            rescales[weight] = self.define(self._decay(weight, totals[top], shift), "rescale", True)
            decayed = self._decay(weight, self._scores(weight), shift)
            self.scopes.current.done[weight] = self.define(
                decayed, self.hint(weight), True, self.comment(weight)
            )
        for node, total in totals.items():
            before: Value = total
            if node in weights:
                before = self.elementwise("mul", "f32", total, rescales[weights[node]])
            if node in tops:
                self.update(total, tops[node])
            elif isinstance(node, Dot):
                self.update(total, self._matmul(node, before))
            else:
                unfolded = len(total.lanes) > len(lanes(node))
                terms = self._terms(node) if unfolded else self._partial(node)
                self.update(total, self.elementwise(_COMBINE[node.op], node.dtype, before, terms))

    def _cumsum(self, node: Scan) -> Value:
        axis, lane = node.axis, self.lane(node.axis)
        terms = self._masked("sum", axis, node.body)
        local = self.fold("cumsum", terms, lane)
        if self.layout.kind(axis) != "looped":
            return local
        scope = self.scopes.current
        if axis not in scope.counters:
            # An inner loop stands between this and the axis, so no total can be kept for it.
            hi = apply("min", axis.hi, TileStart(axis.dtype, axis))
            earlier = replace(axis, variant="earlier", hi=hi)
            before = self.value(reduce("sum", earlier, substitute(node.body, axis, earlier)))
            return self.elementwise("add", node.dtype, local, before)
        if node not in scope.totals:
            order = tuple(other for other in self.lanes(node) if other is not lane)
            with self.scopes.at(len(self.scopes.stack) - 2):
                zero = self.value(convert(const(0), node.dtype))
                scope.totals[node] = self.carried(zero, order, f"before_{label(axis)}")
        total = scope.totals[node]
        result = self.define(
            self.elementwise("add", node.dtype, local, total), self.hint(node), True
        )
        self.update(
            total, self.elementwise("add", node.dtype, total, self.fold("sum", terms, lane))
        )
        return result

    def _nth(self, node: Nth) -> Value:
        """Takes the largest key that is left, once for each rank up to the highest wanted."""
        self._rank_loops += 1
        lo, hi = self.masks.hull(node.axis)
        wanted = simplify(apply("add", self.masks.extreme("max", node.rank), 1))
        count = apply("min", wanted, hi if known(lo) == 0 else apply("sub", hi, lo))
        rank = Index(count.dtype, "rank", "for", -self._rank_loops, const(0), count)
        limit = State("i64", "limit", rank, ordered(reduce("max", node.axis, node.body).free))
        found = State("i64", "found", rank, ordered(node.free))
        left = apply("where", apply("le", node.body, limit), node.body, NO_KEY)
        best = reduce("max", node.axis, left)
        self.hints.update({node.body: "keys", left: "untaken", best: "best"})
        carries = (
            Carry(limit, const(-NO_KEY - 1), apply("sub", apply("max", best, NO_KEY + 1), 1)),
            Carry(found, const(NO_KEY), apply("where", apply("eq", node.rank, rank), best, found)),
        )
        self.for_loop(For(rank, carries, ()), lambda: None)
        return self.value(replace(found, final=True))


def _top(weight: Weight) -> Reduce:
    return reduce("max", weight.axis, weight.body)
