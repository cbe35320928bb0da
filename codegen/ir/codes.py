"""The types that are passed as bytes and decoded: `i4`, `u4`, `fp4` and `e8m0`.

The nodes here are those that `passes/unpack.py` makes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from codegen.ir.build import apply, chain, known
from codegen.ir.derived import Coarse, Repeated, lanes
from codegen.ir.maths import Apply, Cast, Expr, Index, Load, Tensor, TypeIs
from codegen.ir.types import Type

_BLOCK = 32  # the elements that share a scale in the MX formats


@dataclass(frozen=True, eq=False)
class Byte(Load):
    """Its subscripts count bytes."""

    @property
    def values(self) -> range:
        return range(256)


@dataclass(frozen=True, eq=False)
class Unpacked(Expr):
    """The elements of bytes that lie along `pairs`, each in the low four bits of an integer.

    With `half` it is a float that this type holds exactly, and is `base` more than the element.
    """

    pairs: Coarse
    byte: Expr
    code: str
    half: Type | None = None

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.pairs, self.byte

    @property
    def base(self) -> int:
        return {"u4": 128, "i4": 136}.get(self.code, 0) if self.half else 0


@dataclass(frozen=True, eq=False)
class Fused(Expr):
    """`value * factor + term`, which a GPU may round to 16 bits, and work out two at a time."""

    value: Expr
    factor: Expr | None
    term: Expr | None

    @property
    def operands(self) -> tuple[Expr, ...]:
        return tuple(x for x in (self.value, self.factor, self.term) if x)


@dataclass(frozen=True, eq=False)
class Encoded(Expr):
    """The value of a store whose subscripts count bytes. Codes of 4 bits lie along `pairs`."""

    code: Expr
    pairs: Coarse | None = None

    @property
    def operands(self) -> tuple[Expr, ...]:
        return tuple(x for x in (self.code, self.pairs) if x)


def is_coded(type: Type) -> list[Expr]:
    """The test that a call picks a type's coded option, if it has others."""
    return [TypeIs("bool", type, type.coded)] if type.coded and len(type.options) > 1 else []


def held_shape(tensor: Tensor) -> tuple[Expr, ...]:
    """A tensor's shape as torch has it."""
    if not tensor.type.packed:
        return tensor.shape
    *outer, last = tensor.shape
    halved = apply("floordiv", last, 2)
    return *outer, next((apply("where", x, halved, last) for x in is_coded(tensor.type)), halved)


def odd_widths(tensors: tuple[Tensor, ...]) -> Iterator[tuple[Tensor, Expr]]:
    """The tensors whose last dimension could fail to fill whole bytes, and what rules that out."""
    for tensor in (tensor for tensor in tensors if tensor.type.packed):
        if known(tensor.shape[-1]) is None or int(known(tensor.shape[-1]) or 0) % 2:
            even = apply("eq", apply("mod", tensor.shape[-1], 2), 0)
            excuses = [apply("not", x) for x in (tensor.when, *is_coded(tensor.type)) if x]
            yield tensor, chain("or", [*excuses, even], False)


def block_scaled(operand: Expr, axis: Index) -> tuple[Expr, ...]:
    """The bytes of an operand and of its scales, if it is a matrix in the MXFP4 format."""
    match operand.value if isinstance(operand, Cast) and operand.type.may_be_half else operand:
        case Fused(
            value=Unpacked(code="fp4", pairs=pairs, byte=Byte() as codes),
            factor=Repeated(coarse=groups, value=Cast(value=Apply(op="from_e8m0", args=(scales,)))),
            term=None,
        ) if isinstance(scales, Byte) and lanes(scales) == lanes(codes) and pairs.whole:
            along = pairs.index is axis and (groups.index, groups.step) == (axis, _BLOCK)
            return (codes, scales) if along else ()
    return ()
