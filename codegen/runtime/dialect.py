"""What device functions are written against. It runs them in eager PyTorch.

The linker spells `d.NAME` as the back end's `*_dialect.jinja` does, and any name that is not
there as a member of the back end's library: `tl.where`, or `torch.where`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import (
    abs,
    bfloat16,
    exp2,
    float16,
    float32,
    float64,
    floor,
    fmod,
    int8,
    int16,
    int32,
    int64,
    log1p,
    log2,
    sigmoid,
    where,
)

__all__ = [
    "abs",
    "bfloat16",
    "exp2",
    "float16",
    "float32",
    "float64",
    "floor",
    "fmod",
    "int8",
    "int16",
    "int32",
    "int64",
    "log1p",
    "log2",
    "sigmoid",
    "where",
]

Tile = torch.Tensor
Constant = Any  # known when the kernel compiles
_Function = TypeVar("_Function", bound=Callable[..., Any])

no_text = ""
fp8 = torch.float8_e4m3fn
unrolled = range


def jit(function: _Function) -> _Function:
    return function


def constant_of(x: Any) -> Constant:
    """A global that kernels can read."""
    return x


def bits(x: Tile, type: torch.dtype) -> Tile:
    return x.view(type)


def cast(x: Tile | float, type: torch.dtype) -> Tile:
    """Unlike `to`, it takes a number too."""
    return torch.as_tensor(x).to(type)


def bytes(type: torch.dtype) -> int:
    return type.itemsize


def transpose(x: Tile) -> Tile:
    return x.T


def join(a: Tile, b: Tile) -> Tile:
    return torch.stack((a, b), -1)


def split(x: Tile) -> tuple[Tile, ...]:
    return x.unbind(-1)


def dot(a: Tile, b: Tile, acc: Tile | None, type: torch.dtype) -> Tile:
    product = a.to(type) @ b.to(type)
    return product if acc is None else acc + product


def last_dot(a: Tile, b: Tile, acc: Tile | None) -> Tile:
    """The last branch of `_dot`. A back end's own reads that function's variables."""
    return dot(a, b, acc, float32)


def assemble(
    text: str, constraints: str, args: Sequence[Tile], type: torch.dtype, pure: bool, pack: int
) -> Tile:
    raise RuntimeError("inline assembly needs a GPU")
