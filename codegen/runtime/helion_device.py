"""The functions that only Helion kernels call."""

from collections.abc import Sequence
from typing import Any

import helion.language as hl
import torch


def _offset(strides: Sequence[int], index: Sequence[torch.Tensor | int]) -> Any:
    return sum(i * stride for i, stride in zip(index, strides, strict=True))


def _member_offset(strides: Sequence[int], index: Sequence[Any], listed: bool) -> Any:
    """A list's tensors may lie far apart, and torch would add a scalar to a tile in 32 bits."""
    within = _offset(strides[1:], index[1:])
    if listed and isinstance(within, torch.Tensor):
        within = within.to(torch.int64)
    return index[0] * strides[0] + within


def _add(line: torch.Tensor, offset: Any, value: torch.Tensor, mask: torch.Tensor) -> None:
    """Helion's own atomics take no mask."""
    source = "tl.atomic_add({0} + {1}, {2}, tl.cast({3}, tl.int1), sem='relaxed')"
    hl.inline_triton(source, args=(line, offset, value, mask), output_like=None)


def _floor(x: torch.Tensor) -> torch.Tensor:
    whole = x.to(torch.int64).to(x.dtype)
    return torch.where(torch.abs(x) < 2.0**52, torch.where(whole > x, whole - 1, whole), x)


def _take(x: torch.Tensor, places: torch.Tensor, dim: int) -> Any:
    """Helion's own gather takes only the rows of a matrix. Triton's may abort on more places than
    `x` has along `dim`, unless both tiles are flat."""
    source = f"tl.gather({{0}}, {{1}}, {dim})"
    if x.ndim > 1:
        have, wanted, n = f"{{0}}.shape[{dim}]", f"{{1}}.shape[{dim}]", "tl.arange(0, {1}.numel)"
        step = " * ".join(["1", *(f"{{0}}.shape[{later}]" for later in range(dim + 1, x.ndim))])
        row = f"{n} // ({wanted} * {step}) * {have} + tl.ravel({{1}})"
        flat = f"tl.gather(tl.ravel({{0}}), ({row}) * {step} + {n} % ({step}), 0)"
        source += f" if {wanted} <= {have} else {flat}.reshape({{1}}.shape)"
    return hl.inline_triton(source, args=(x, places), output_like=places.to(x.dtype))
