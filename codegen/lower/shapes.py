"""Constructors for Tile IR values, which work out their lanes."""

from collections.abc import Iterable

from codegen.ir import tile
from codegen.ir.tile import Lane, Lanes, Value
from codegen.ir.types import TYPES, Compute, Type
from codegen.plan.layout import Layout


def convert(value: Value, type: Type | None) -> Value:
    """To a stored type; with None, to the type of offsets."""
    dtype = type.compute if type else "i32"
    return tile.Convert(dtype=dtype, lanes=value.lanes, args=(value,), type=type)


def arrange(value: Value, order: Lanes) -> Value:
    if value.lanes == order and order:
        return value
    return tile.Arrange(dtype=value.dtype, lanes=order, args=(value,))


class Shapes:
    """Those that depend on the kernel's order of lanes."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def in_order(self, unordered: Iterable[Lane]) -> Lanes:
        by_index = {lane.index: lane for lane in unordered}
        return tuple(by_index[index] for index in self._layout.in_order(frozenset(by_index)))

    def elementwise(self, op: str, dtype: Compute, *args: Value) -> Value:
        """Keeps the order of an operand that has all the lanes, which spares a transposition."""
        if op == "where" and dtype == "i64" and all(isinstance(x, tile.Literal) for x in args[1:]):
            args = (args[0], convert(args[1], TYPES["i64"]), args[2])  # a literal has no width
        every = dict.fromkeys(lane for arg in args for lane in arg.lanes)
        whole = [arg.lanes for arg in args if len(arg.lanes) == len(every)]
        order = self.in_order(every)
        order = whole[-1] if whole and order not in whole else order
        return tile.Elementwise(dtype=dtype, lanes=order, args=args, op=op)

    def fold(self, op: str, value: Value, lane: Lane) -> Value:
        if lane not in value.lanes:
            value = arrange(value, self.in_order([*value.lanes, lane]))
        left = tuple(other for other in value.lanes if other is not lane or op == "cumsum")
        return tile.Fold(dtype=value.dtype, lanes=left, args=(value,), op=op, lane=lane)
