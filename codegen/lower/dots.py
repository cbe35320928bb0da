"""Lowers one tile of a matrix product."""

from collections import Counter
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.build import const, convert
from codegen.ir.codes import Unpacked, block_scaled
from codegen.ir.derived import Dot, Weight, drivers, lanes
from codegen.ir.maths import Cast, Expr, Index, Load
from codegen.ir.tile import Lanes, Value
from codegen.ir.types import TYPES
from codegen.ir.walk import find, nodes, ordered
from codegen.lower.packed import is_finite_padded, packed_along
from codegen.lower.shapes import arrange
from codegen.lower.values import Values
from codegen.plan.layout import Layout


def turned_loads(top: list[Expr], layout: Layout) -> set[Expr]:
    """The first operand of a dot may pass through registers, where transposing is slow."""
    uses = Counter(operand for node in nodes(*top) for operand in node.operands)
    found: set[Expr] = set()
    for dot in find(Dot, *top):
        rows = layout.sides(dot)[0]
        if isinstance(rows, Load) and uses[rows] == 1 and "f32" in rows.tensor.type.options:
            tiled = [lanes(at) for at in rows.subscripts if lanes(at)]
            if len(tiled) == len(lanes(rows)) == 2 and tiled[0] == {dot.axis}:
                found.add(rows)
    return found


class Dots:
    def __init__(self, values: Values) -> None:
        self._values, self._shapes = values, values.shapes

    def is_zero_padded(self, node: Expr, axis: Index, exact: bool) -> bool:
        if isinstance(node, Cast):
            return self.is_zero_padded(node.value, axis, exact)
        if isinstance(node, Load):
            return axis in node.free and not (exact and self._values.varying(axis))
        return isinstance(node, Weight) and node.axis is axis

    def matmul(self, dot: Dot, start: Value | None) -> Value:
        """Padding is selected away on both sides, since 0 times NaN is NaN."""
        axis, sides = dot.axis, self._values.layout.sides(dot)
        varies = lanes(axis.lo) | lanes(axis.hi)
        having = [side for side in sides if varies <= lanes(side)]
        strict = (having if varies else having[:1]) or sides[-1:]
        if len(find(Dot, sides[0])) > len(find(Dot, sides[1])) > 0:
            # What the two have in common then need not stay in registers through the longer chain.
            self._operand(dot, sides[1], sides[1] in strict)
        operands = [self._operand(dot, side, side in strict) for side in sides]
        a, b = (set(operand.lanes) - {self._values.lane(axis)} for operand in operands)
        order = (
            self._shapes.in_order(a & b)
            + self._shapes.in_order(a - b)
            + self._shapes.in_order(b - a)
        )
        if shuffled := self._has_byte_rows(dot, sides[0], operands[0], order):
            operands[0] = self._values.stored(sides[0].operands[0])
        args = (*operands, arrange(start, order)) if start else tuple(operands)
        ways: dict[Index | None, str] = {axis: "terms", order[0].index: "rows"}
        return tile.Matmul(
            dtype=dot.dtype,
            lanes=order,
            args=args,
            lane=self._values.lane(axis),
            product=dot.product,
            shuffled=shuffled,
            scaled=self._scaled(dot) if len(order) == 2 else (),
            unpacked=ways.get(packed_along(sides[0])) if len(order) == 2 else None,
        )

    def _has_byte_rows(self, dot: Dot, rows: Expr, operand: Value, order: Lanes) -> bool:
        """Whether a dot's rows are a whole axis along which an fp8 load runs, widened to f16."""
        return (
            isinstance(rows, Cast)
            and isinstance(rows.value, Load)
            and (rows.value.tensor.type, rows.type) == (TYPES["fp8"], TYPES["f16"])
            and operand is self._values.stored(rows)
            and len(order) == 2
            and operand.lanes == (self._values.lane(dot.axis), order[0])
            and self._values.layout.kind(order[0].index) == "resident"
        )

    def _operand(self, dot: Dot, side: Expr, strict: bool) -> Value:
        """A `strict` side has the lanes that the range varies with, and is 0 outside it."""
        axis = dot.axis
        # An element that belongs to one lane of a driver is read by that lane or by none.
        owned = lanes(side) & drivers(axis)
        ragged = not strict and self._values.varying(axis)
        if ragged and (owned or self._values.masks.has_gaps(axis, dot.free)):
            zero = self._values.value(convert(const(0), side.dtype))
            value = self._shapes.elementwise(
                "where", side.dtype, self._is_read(dot, side), self._values.value(side), zero
            )
        elif self.is_zero_padded(side, axis, exact=strict) or self._is_spared(dot, side):
            value = self._values.stored(side)
        else:
            tests = self._values.in_range(axis) if strict else self._values.within(axis)
            value = self._values.stored(self._masked(side, tests))
        every = {*value.lanes, *self._values.lanes(side)}  # an unmasked tile may vary with fewer
        return value if every == set(value.lanes) else arrange(value, self._shapes.in_order(every))

    def _masked(self, side: Expr, tests: list[Expr]) -> Expr:
        """Before it is narrowed, or it would wait for its dot in twice the registers."""
        narrowed = isinstance(side, Cast) and side.type.may_be_half and side.value.dtype == "f32"
        if isinstance(side, Cast) and narrowed and not find(Unpacked, side):
            return replace(side, value=self._values.select(tests, side.value, 0))
        return self._values.select(tests, side, 0)

    def _scaled(self, dot: Dot) -> tuple[tuple[Value, ...], ...]:
        found = [block_scaled(side, dot.axis) for side in self._values.layout.sides(dot)]
        if not any(found) or self._values.varying(dot.axis):
            return ()
        return tuple(tuple(map(self._values.stored, parts)) for parts in found)

    def _is_spared(self, dot: Dot, side: Expr) -> bool:
        """Whether the other operand's zeros are enough to hide this one's padding."""
        finite = (x for x in self._values.layout.sides(dot) if is_finite_padded(x, dot.axis))
        return side is next(finite, None) and not self._values.varying(dot.axis)

    def _is_read(self, dot: Dot, side: Expr) -> Value:
        """Whether any real lane of the other tiles reads an element of an operand."""
        ragged = frozenset(index for index in dot.free | {dot.axis} if drivers(index))
        indices = ordered(ragged.union(*map(drivers, ragged)))
        tests = [
            test
            for index in indices
            for test in self._values.within(index) + self._values.varying(index)
        ]
        readers = self._values.value(self._values.select(tests, const(1), 0))
        for lane in (lane for lane in readers.lanes if lane.index not in side.free):
            readers = self._shapes.fold("max", readers, lane)
        return self._values.define(
            self._shapes.elementwise("gt", "bool", readers, self._values.value(const(0))), "is_read"
        )
