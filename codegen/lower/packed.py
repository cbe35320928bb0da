"""Lowers the tiles that have one value for each group of an index, and those of packed bytes."""

from collections.abc import Callable
from typing import Any

from codegen.ir import tile
from codegen.ir.build import apply, const, known
from codegen.ir.codes import Encoded, Fused, Unpacked
from codegen.ir.derived import Coarse, Repeated, TileStart, identifier
from codegen.ir.maths import Apply, Cast, Expr, Index, Load
from codegen.ir.tile import Lane, Value
from codegen.ir.walk import nodes
from codegen.lower.integers import widened
from codegen.lower.shapes import arrange
from codegen.lower.values import Values

_WORD = 8  # elements of 4 bits
_TAME = ("neg", "add", "sub", "mul", "where", "from_e8m0", "from_fp4")


class Packed:
    def __init__(self, values: Values) -> None:
        self._values = values
        self.rules: dict[type, Callable[[Any], Value]] = {
            Coarse: self._coarse,
            Repeated: self._repeated,
            Unpacked: self._unpacked,
            Fused: self._fused,
            Encoded: self._encoded,
        }

    def _lane(self, coarse: Coarse) -> Lane:
        return self._values.value(coarse).lanes[0]

    def _coarse(self, node: Coarse) -> Value:
        values, index = self._values, node.index
        count = apply("floordiv", apply("add", values.masks.size(index), node.step - 1), node.step)
        if node.step == 2:
            count = apply("floordiv", values.masks.size(index), 2)
        places: Value = tile.Iota(dtype="i32", lanes=(Lane(index, count, node),))
        whole = values.layout.kind(index) == "resident" and known(index.lo) is not None
        # Helion's `//` would hide from Triton how the result is aligned.
        bits = node.step.bit_length() - 1
        first = apply(
            "shift_right",
            const(int(known(index.lo) or 0)) if whole else TileStart(index.dtype, index),
            bits,
        )
        if known(first) != 0:
            start = values.value(first)
            places = widened(places) if start.dtype == "i64" else places
            places = values.shapes.elementwise("add", places.dtype, start, places)
        return values.define(
            places, f"{identifier(index)}_{'pair' if node.step == 2 else 'group'}", True
        )

    def _repeated(self, node: Repeated) -> Value:
        match node.value:
            case Cast(type=type, value=Apply(op="from_e8m0", args=(code,))) if type.name == "bf16":
                byte = self._values.stored(code)
                inner: Value = tile.Power(dtype="f32", lanes=byte.lanes, args=(byte,))
            case _:
                inner = self._values.stored(node.value)
        coarse = self._lane(node.coarse)
        order = tuple(self._values.lane(x.index) if x is coarse else x for x in inner.lanes)
        return tile.Repeat(dtype=node.dtype, lanes=order, args=(inner,))

    def _unpacked(self, node: Unpacked) -> Value:
        found, pairs = self._values.stored(node.byte), self._lane(node.pairs)
        outer = tuple(lane for lane in found.lanes if lane is not pairs)
        return tile.Unpack(
            dtype=node.dtype,
            lanes=(*outer, self._values.lane(pairs.index)),
            args=(arrange(found, (*outer, pairs)),),
            code=node.code,
            half=node.half,
        )

    def _fused(self, node: Fused) -> Value:
        args = tuple(map(self._values.stored, node.operands))
        op = "fma" if node.factor and node.term else "mul" if node.factor else "add"
        return tile.Fuse(dtype="f32", lanes=args[0].lanes, args=args, op=op)

    def _encoded(self, node: Encoded) -> Value:
        codes = self._values.value(node.code)
        if node.pairs is None:
            return codes
        lane = self._values.lane(node.pairs.index)
        outer = tuple(other for other in codes.lanes if other is not lane)
        args = (arrange(codes, (*outer, lane)),)
        return tile.Pack(dtype="i32", lanes=(*outer, self._lane(node.pairs)), args=args)


def _elementwise(operand: Expr) -> list[Expr]:
    return list(nodes(operand, enter=lambda x: isinstance(x, Apply | Cast | Fused | Repeated)))


def packed_along(operand: Expr) -> Index | None:
    """The index along which an operand of a dot is unpacked from bytes or words, if it is."""
    for node in _elementwise(operand):
        if isinstance(node, Unpacked) and node.free == operand.free:
            return node.pairs.index
        if isinstance(node, Repeated) and node.free == operand.free and node.dtype != "f32":
            return node.coarse.index if node.coarse.step <= _WORD else None
    return None


def is_finite_padded(operand: Expr, axis: Index) -> bool:
    """Whether an operand is made of codes and of scales that are masked or are in use. A product
    then needs only its other operand to be 0 in the padding of an axis."""
    moving = [node for node in _elementwise(operand) if axis in node.free]
    return any(isinstance(node, Unpacked) for node in moving) and all(
        node.dtype != "f32"
        or isinstance(node, Load | Cast | Fused | Unpacked | Repeated)
        or isinstance(node, Apply)
        and node.op in _TAME
        for node in moving
    )
