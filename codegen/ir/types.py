"""Element types: how tensors are stored, and what arithmetic on them is done in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Compute = Literal["f32", "i32", "i64", "bool"]
WIDENING: tuple[Compute, ...] = ("bool", "i32", "i64", "f32")


@dataclass(frozen=True)
class Limits:
    """Each element within `abs + rel * |reference|`, and the whole within `norm` in relative L2."""

    abs: float
    rel: float
    norm: float


@dataclass(frozen=True)
class Stored:
    """All that the compiler, the generated files and the harness know of one type."""

    bytes: float
    compute: Compute
    torch: str | None  # its name there, unless the GPU or the call decides the flavour
    triton: str | None
    significand: int | None = None  # of a float, in bits
    tolerance: Limits | None = None  # of a float, where the spec gives none
    values: range | None = None  # of an integer
    coded: bool = False  # it is passed as bytes, which kernels decode
    also: str | None = None  # a further dtype of torch's that it may be passed as

    @property
    def is_float(self) -> bool:
        return self.compute == "f32"


# The tolerances are a few units in the last place for the 16-bit types, whose products also round
# their operands, and one for the narrower. f32 leaves room for long sums, and in `norm` for tf32.
_FP4, _E8M0 = Limits(abs=0.5, rel=0.5, norm=5e-2), Limits(abs=0, rel=1, norm=5e-2)
STORED = {
    "f32": Stored(4, "f32", "float32", "float32", 24, Limits(abs=1e-4, rel=1e-4, norm=1e-3)),
    "f16": Stored(2, "f32", "float16", "float16", 11, Limits(abs=4e-3, rel=4e-3, norm=3e-3)),
    "bf16": Stored(2, "f32", "bfloat16", "bfloat16", 8, Limits(abs=3e-2, rel=2e-2, norm=1e-2)),
    "fp8": Stored(1, "f32", None, None, 4, Limits(abs=2e-2, rel=0.13, norm=5e-2)),
    "fp4": Stored(0.5, "f32", "uint8", None, 2, _FP4, coded=True, also="float4_e2m1fn_x2"),
    "e8m0": Stored(1, "f32", "uint8", None, 1, _E8M0, coded=True, also="float8_e8m0fnu"),
    "i4": Stored(0.5, "i32", "uint8", None, values=range(-8, 8), coded=True),
    "u4": Stored(0.5, "i32", "uint8", None, values=range(16), coded=True),
    "i8": Stored(1, "i32", "int8", "int8", values=range(-(2**7), 2**7)),
    "u8": Stored(1, "i32", "uint8", "uint8", values=range(2**8)),
    "i32": Stored(4, "i32", "int32", "int32", values=range(-(2**31), 2**31)),
    "i64": Stored(8, "i64", "int64", "int64", values=range(-(2**63), 2**63)),
    "bool": Stored(1, "bool", "bool", "int1", values=range(2)),
}


@dataclass(frozen=True)
class Type:
    """A stored type. A generic one has several options, all floats or all integers."""

    name: str
    options: tuple[str, ...]

    @property
    def generic(self) -> bool:
        """Whether a `type` line declared it, so that the call's arguments decide it."""
        return self.options != (self.name,)

    @property
    def stored(self) -> list[Stored]:
        return [STORED[option] for option in self.options]

    @property
    def compute(self) -> Compute:
        """The type that a value of this type has once it is loaded."""
        return max((row.compute for row in self.stored), key=WIDENING.index)

    @property
    def values(self) -> range:
        """The integers that any of its options holds."""
        ranges = [row.values for row in self.stored if row.values]
        return range(min(r.start for r in ranges), max(r.stop for r in ranges))

    @property
    def may_be_half(self) -> bool:
        """Whether an option is a 16-bit float."""
        return any(row.is_float and row.bytes == 2 for row in self.stored)

    @property
    def coded(self) -> str | None:
        """The option that is passed as bytes and decoded. A call could not tell two apart."""
        return next((option for option in self.options if STORED[option].coded), None)

    @property
    def has_gradient(self) -> bool:
        """Whether PyTorch sees a tensor of it as floats."""
        return self.compute == "f32" and not self.coded

    @property
    def packed(self) -> bool:
        """Whether an option has two elements to a byte."""
        return any(row.bytes < 1 for row in self.stored)

    @property
    def itemsize(self) -> int:
        """The bytes that a load of one element takes, unless the type is generic."""
        return math.ceil(self.stored[0].bytes)

    def resolve(self, types: Mapping[str, str]) -> str:
        """The option that `types` gives this type, by default the first."""
        return types.get(self.name, self.options[0]) if self.generic else self.name


TYPES = {name: Type(name, (name,)) for name in STORED}
