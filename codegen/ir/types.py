"""Element types: how tensors are stored, and what arithmetic on them is done in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Compute = Literal["f32", "i32", "i64", "bool"]

BYTES = {"f32": 4, "f16": 2, "bf16": 2, "fp8": 1, "i8": 1, "u8": 1, "i32": 4, "i64": 8, "bool": 1}
FLOATS = ("f32", "f16", "bf16", "fp8")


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
    def compute(self) -> Compute:
        """The type that a value of this type has once it is loaded."""
        if self.options[0] in FLOATS:
            return "f32"
        if self.options == ("bool",):
            return "bool"
        return "i64" if "i64" in self.options else "i32"

    def resolve(self, types: Mapping[str, str]) -> str:
        """The option that `types` gives this type, by default the first."""
        return types.get(self.name, self.options[0]) if self.generic else self.name


TYPES = {name: Type(name, (name,)) for name in BYTES}
