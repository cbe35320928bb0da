"""Lowers reductions, over an axis that is held whole or walked in tiles."""

import math

from codegen.ir.build import apply, const, convert, known, reduce
from codegen.ir.derived import (
    Dot,
    Iterate,
    Nth,
    Weight,
    is_lane,
    label,
    lanes,
    weight_of,
)
from codegen.ir.maths import Expr, Over, Reduce
from codegen.ir.tile import Lane, Value, Variable
from codegen.ir.walk import expressions, find, nodes
from codegen.lower.dots import Dots
from codegen.lower.loops import Loops
from codegen.lower.riders import Rider, Riders
from codegen.lower.scopes import Scope
from codegen.lower.values import Values, neutral

_COMBINE = {"sum": "add", "max": "max", "min": "min"}
_MOST_UNFOLDED = 2  # totals of a loop that keep the shape of its tile, for the sake of registers


class Reductions:
    def __init__(self, values: Values, loops: Loops, riders: Riders, top: list[Expr]) -> None:
        self._values, self._shapes, self._loops = values, values.shapes, loops
        self._dots, self._riders = Dots(values), riders
        self._looped = [node for node in nodes(*top) if self._needs_loop(node)]
        self._passes: dict[Expr, int] = {}

    def _needs_loop(self, node: Expr) -> bool:
        return (
            isinstance(node, Reduce | Dot)
            and self._values.layout.kind(node.axis) == "looped"
            and node.axis.role != "parallel"
        )

    def lower(self, node: Over) -> Value:
        match node:
            case Weight():
                return self._decay(
                    node, self._scores(node), self._finite(self._values.value(_top(node)))
                )
            case _ if self._needs_loop(node):
                return self._share_loop(node)
            case Dot(start=start):
                return self._dots.matmul(
                    node, None if known(start) == 0 else self._values.value(start)
                )
        return self._partial(node)

    def _partial(self, node: Over) -> Value:
        """A reduction of the current tile."""
        if not is_lane(node.axis):
            return self._terms(node)
        return self._shapes.fold(node.op, self._terms(node), self._values.lane(node.axis))

    def _terms(self, node: Over) -> Value:
        axis, values = node.axis, self._values
        padded = is_lane(axis) and self._dots.is_zero_padded(node.body, axis, exact=True)
        if node.op == "sum" and padded:
            return values.integers.held(node, values.value(node.body))
        return values.integers.held(node, values.masked(node.op, axis, node.body))

    def _scores(self, weight: Weight) -> Value:
        return self._values.masked("max", weight.axis, weight.body)

    def _finite(self, top: Value) -> Value:
        """A maximum that can be subtracted: when all is -inf, any number serves."""
        empty = self._shapes.elementwise("eq", "bool", top, self._values.value(const(-math.inf)))
        return self._values.define(
            self._shapes.elementwise("where", "f32", empty, self._values.value(const(0.0)), top),
            "shift",
        )

    def _decay(self, weight: Weight, value: Value, top: Value) -> Value:
        factor = apply("mul", weight.scale, math.log2(math.e))
        self._values.hints[factor] = "log2_scale"
        scale = self._values.value(factor)
        exponent = self._shapes.elementwise(
            "mul", "f32", self._shapes.elementwise("sub", "f32", value, top), scale
        )
        return self._shapes.elementwise("exp2", "f32", exponent)

    def _pass(self, root: Expr) -> int:
        """How many loops must finish, one after another, to compute a node."""
        known = self._passes
        for node in nodes(root, enter=lambda node: node not in known):
            if node not in known:
                earlier = max((known[operand] for operand in node.operands), default=0)
                known[node] = earlier + (self._needs_loop(node) or isinstance(node, Nth | Iterate))
        return known[root]

    def host(self, rider: Rider) -> Expr | None:
        """A reduction that is still to be made here, and whose loop a store can ride in."""
        scopes = self._values.scopes
        along = (x for x in self._looped if isinstance(x, Over) and x.axis is rider.axis)
        for node in (node for node in along if node not in rider.scope.done):
            home = scopes.home(node)
            here = home is not None and max(home, scopes.floor) == len(scopes.stack) - 1
            if here and self._precedes(rider, node) and rider.shares([node]):
                return node
        return None

    def _precedes(self, rider: Rider, node: Expr) -> bool:
        """Whether a store waits for no loop that a reduction does not wait for too."""
        return all(self._pass(x) < self._pass(node) for x in expressions(rider.store))

    def _share_loop(self, wanted: Over) -> Value:
        """Computes a reduction, and in the same loop all others that are ready for it."""
        scopes, axis = self._values.scopes, wanted.axis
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
        peel = has_dots and self._values.masks.varying(axis)
        late = [node for node in group if has_dots and not peel and self._sums_rows(node)]
        if is_lane(axis) and len(group) <= _MOST_UNFOLDED and all(map(_only_sums, group)):
            late = group
        counter = self._values.new_counter(axis)
        totals = {
            node: self._accumulator(node, counter.lane if node in late else None)
            for node in dict.fromkeys([*tops, *group])
        }
        riders = self._riders.take(axis, list(group), lambda x: self._precedes(x, wanted))
        running: dict[Expr, Variable] = {}
        parts = self._values.masks.stretches(axis) if peel else [(*self._values.hull(axis), False)]
        for place, (lo, hi, interior) in enumerate(parts, 1):
            self._values.hints.setdefault(
                hi, f"{label(axis)}_{'interior_end' if interior else 'end'}"
            )
            scope = Scope(interior=interior, totals=running)
            # Helion's own tiles have no size outside their loop, and it masks them unless it sees
            # that they are whole. Such loops are stepped by hand.
            by_hand = late or interior and known(lo) is None
            step = [self._values.masks.size(axis)] if by_hand else []
            scope.counters |= {axis: counter} if late else {}
            with self._loops.loop(axis, lo, hi, *step, scope=scope, continued=place < len(parts)):
                self._step(totals, weights)
                self._riders.write(riders)
        done = scopes.current.done
        done.update({node: totals[node] for node in group})
        for node in late:
            assert counter.lane
            folded = self._shapes.fold("sum", totals[node], counter.lane)
            done[node] = self._values.define(
                folded, self._values.hint(node), node in self._values.names
            )
        return done[wanted]

    def _sums_rows(self, node: Over) -> bool:
        """A sum down the rows of a narrow tile crosses warps, so it is best left to the end."""
        shapes = (self._values.layout.in_order(lanes(dot)) for dot in find(Dot, node.body))
        return _is_sum(node) and len(lanes(node)) == 1 and (node.axis, *lanes(node)) in shapes

    def _accumulator(self, node: Over, unfolded: Lane | None) -> Variable:
        first = (
            node.start
            if isinstance(node, Dot)
            else convert(const(neutral(node.op, node.dtype)), node.dtype)
        )
        order = self._values.lanes(node)
        if isinstance(node, Dot):
            a, b = (lanes(side) for side in self._values.layout.sides(node))
            order = tuple(
                sorted(order, key=lambda lane: (lane.index not in a & b, lane.index not in a))
            )
        hint = self._values.hint(node)
        if unfolded:
            own = {lane.index: lane for lane in (unfolded, *order)}
            order = tuple(own[index] for index in self._values.layout.in_order(frozenset(own)))
            hint = f"{hint}_terms"
        return self._loops.carried(
            node, self._values.value(first), order, hint, self._values.comment(node)
        )

    def _step(self, totals: dict[Over, Variable], weights: dict[Over, Weight]) -> None:
        """Adds the current tile to each total. A sum with a Weight follows the running maximum."""
        tops: dict[Over, Value] = {}
        rescales: dict[Weight, Value] = {}
        for weight in dict.fromkeys(weights.values()):
            top = _top(weight)
            if top not in tops:
                grown = self._shapes.elementwise("max", "f32", totals[top], self._partial(top))
                tops[top] = self._values.define(grown, "new_max")
            shift = self._finite(tops[top])
            rescales[weight] = self._values.define(
                self._decay(weight, totals[top], shift), "rescale", True
            )
            decayed = self._decay(weight, self._scores(weight), shift)
            self._values.scopes.current.done[weight] = self._values.define(
                decayed, self._values.hint(weight), True, self._values.comment(weight)
            )
        for node, total in totals.items():
            before: Value = total
            if node in weights:
                before = self._shapes.elementwise("mul", "f32", total, rescales[weights[node]])
            if node in tops:
                self._loops.update(total, tops[node])
            elif isinstance(node, Dot):
                self._loops.update(total, self._dots.matmul(node, before))
            else:
                unfolded = len(total.lanes) > len(lanes(node))
                terms = self._terms(node) if unfolded else self._partial(node)
                self._loops.update(
                    total, self._shapes.elementwise(_COMBINE[node.op], total.dtype, before, terms)
                )


def _is_sum(node: Over) -> bool:
    return isinstance(node, Reduce) and node.op == "sum" and node.dtype == "f32"


def _only_sums(node: Over) -> bool:
    """Whether a fold would be all that makes a loop's warps wait for one another."""
    inner = (x for x in find(Over, node.body) if node.axis in x.free or isinstance(x, Weight))
    return _is_sum(node) and len(lanes(node)) < 2 and not any(inner)


def _top(weight: Weight) -> Reduce:
    return reduce("max", weight.axis, weight.body)
