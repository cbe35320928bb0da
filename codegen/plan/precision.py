"""Decides what each product is multiplied as."""

from dataclasses import dataclass
from itertools import product as cartesian

from codegen.ir.derived import Product
from codegen.ir.op import Op
from codegen.ir.types import STORED, Type

EXACT = "tf32x3"  # f32 accuracy on the matrix units


@dataclass(frozen=True)
class Mode:
    """How a product is multiplied, for each choice of the generic types that it depends on.

    A default of `f32` leaves the choice to the `precision` line, as `ieee` and `fp8` always do.
    """

    types: tuple[Type, ...]
    defaults: tuple[tuple[tuple[str, ...], str], ...]
    precision: str | None
    scaled: bool


def mode_of(product: Product) -> Mode:
    sides = product.left, product.right
    types = tuple(dict.fromkeys(side for side in sides if side and side.generic))
    defaults = []
    for options in cartesian(*(type.options for type in types)):
        chosen = {type.name: option for type, option in zip(types, options, strict=True)}
        left, right = (side.resolve(chosen) if side else None for side in sides)
        mode = _default(left, right)
        defaults.append((options, "f16" if product.bounded and mode == "bf16" else mode))
    return Mode(types, tuple(defaults), product.precision, product.scaled)


def allowed(op: Op, name: str | None) -> tuple[str, ...]:
    """The modes of a `precision` line, the one to start with first."""
    return next((line.modes for line in op.precisions if line.name == name), (EXACT,))


def _default(left: str | None, right: str | None) -> str:
    if coded := [side for side in (left, right) if side and STORED[side].coded]:
        other = right if left == coded[0] else left
        return _beside_coded(coded[0], other)
    if left == right and left:
        return left
    stored = {side for side in (left, right) if side and STORED[side].is_float}
    if stored == {"fp8"}:
        return "bf16"  # a computed value may not fit the range of f16
    stored -= {"fp8"}
    return stored.pop() or "f32" if len(stored) == 1 else "f32"


def _beside_coded(coded: str, other: str | None) -> str:
    """An operand of a coded type widens exactly, and the other is never narrowed for it."""
    if not STORED[coded].is_float:
        return "i8"
    if other is None or (coded, other) == ("e8m0", "f16"):
        return "f32"
    return other if STORED[other].bytes > 1 else "bf16"
