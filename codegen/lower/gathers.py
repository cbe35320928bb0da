"""Lowers the reading of a value at other places of its axis, from the tiles that hold it."""

from dataclasses import replace

from codegen.ir import tile
from codegen.ir.algebra import twin
from codegen.ir.build import apply, const, known
from codegen.ir.build import convert as as_type
from codegen.ir.derived import Gather, TileStart, lanes
from codegen.ir.maths import Expr, Index
from codegen.ir.tile import Lane, Value
from codegen.ir.types import TYPES
from codegen.ir.walk import substitute
from codegen.lower.loops import Loops
from codegen.lower.shapes import arrange, convert
from codegen.lower.values import Values


class Gathers:
    def __init__(self, values: Values, loops: Loops) -> None:
        self._values, self._shapes, self._loops = values, values.shapes, loops
        self._copies = 0

    def lower(self, node: Gather) -> Value:
        """Over a looped axis, each tile in turn overrides the places from its start on."""
        values = self._values
        if values.layout.kind(node.axis) != "looped":
            return self._from_tile(node, node.axis, node.body, values.hull(node.axis)[0])
        self._copies += 1
        axis = replace(node.axis, variant=f"source{self._copies}")
        zero, start = values.value(as_type(const(0), node.dtype)), TileStart(axis.dtype, axis)
        found = self._loops.carried(node, zero, values.lanes(node), values.hint(node))
        with self._loops.loop(axis):
            taken = self._from_tile(node, axis, substitute(node.body, node.axis, axis), start)
            reached = values.value(apply("ge", node.place, start))
            self._loops.update(
                found, self._shapes.elementwise("where", taken.dtype, reached, taken, found)
            )
        return found

    def _from_tile(self, node: Gather, axis: Index, body: Expr, start: Expr) -> Value:
        values, lane = self._values, self._values.lane(axis)
        source = values.integers.held(node, values.value(body))
        if lane not in source.lanes:
            return source
        if other := self._twin(node.place, lane, source):
            order = tuple(other if x is lane else x for x in source.lanes)
            return tile.Relabel(dtype=source.dtype, lanes=order, args=(source,))
        step = node.place if known(start) == 0 else apply("sub", node.place, start)
        place = values.value(apply("max", apply("min", step, apply("sub", lane.size, 1)), 0))
        new = [x for x in place.lanes if x is lane or x not in source.lanes]
        if not new:
            return self._picked(source, lane, place)
        order = self._shapes.in_order([*(x for x in source.lanes if x is not lane), *place.lanes])
        taken = lane if lane in new else new[0]
        source = arrange(source, tuple(lane if x is taken else x for x in order))
        args = source, arrange(convert(place, TYPES["i32"]), order)
        return tile.Take(dtype=source.dtype, lanes=order, args=args, lane=lane)

    def _twin(self, place: Expr, lane: Lane, source: Value) -> Lane | None:
        """The lane of `place`, if that is new to the source and steps through `lane` as it is."""
        values, other = self._values, twin(lane.index, place)
        if not other or any(values.layout.kind(x) != "resident" for x in (other, lane.index)):
            return None
        found, steady = values.lane(other), not lanes(other.lo) | lanes(lane.index.lo)
        aligned = steady or place is other and other.lo is lane.index.lo
        return found if aligned and found.size is lane.size and found not in source.lanes else None

    def _picked(self, source: Value, lane: Lane, place: Value) -> Value:
        operate = self._shapes.elementwise
        there = operate("eq", "bool", tile.Iota(dtype="i32", lanes=(lane,)), place)
        zero = self._values.value(as_type(const(0), source.dtype))
        return self._shapes.fold("sum", operate("where", source.dtype, there, source, zero), lane)
