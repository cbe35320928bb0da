"""Arguments and results that kernels see in another form: absent, or with leading dimensions."""

import math
from typing import Any

import torch

from codegen.runtime.checks import _as_bytes, _check_rank
from codegen.runtime.facts import _HAS_ABSENT, _HAS_CODES


def _device_of(*arguments: Any) -> torch.device:
    """That of the first tensor."""
    for x in arguments:
        first = x[0] if isinstance(x, (list, tuple)) and x else x
        if isinstance(first, torch.Tensor):
            return first.device
    return torch.get_default_device()


def _check_leading(name: str, tensor: Any, rank: int) -> None:
    """`rank` counts the leading dimensions as one."""
    ndim = tensor.ndim if isinstance(tensor, torch.Tensor) else rank
    _check_rank(name, tensor, ndim)
    if ndim < rank - 1:
        shape = tuple(tensor.shape)
        raise ValueError(f"{name} must have {rank - 1} dimensions or more, not shape {shape}")


def _leading(tensor: torch.Tensor, rank: int) -> tuple[int, ...]:
    return tuple(tensor.shape[: tensor.ndim - rank + 1])


def _count_leading(tensor: torch.Tensor, rank: int) -> int:
    return math.prod(_leading(tensor, rank))


def _folded(tensor: Any, shape: tuple[int, ...]) -> Any:
    """With its leading dimensions as one: a view if its strides allow that, and else a copy."""
    if _HAS_ABSENT and tensor is None:
        return None
    return tensor if tensor.shape == shape else tensor.reshape(shape)


def _unfolded(result: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Detached, or autograd would know it for a view, and forbid changing it in place."""
    return result if result.shape == shape else result.view(shape).detach()


def _write_back(given: Any, used: torch.Tensor) -> None:
    """Gives the caller's tensor what the kernels left in `used`, unless that is its own memory."""
    if given is not None and given.data_ptr() != used.data_ptr():
        if _HAS_CODES:
            given, used = _as_bytes(given), _as_bytes(used)
        given.detach().copy_(used.view(given.shape))


def _nothing(rank: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """What a reference takes for an absent tensor."""
    return torch.empty([0] * max(rank, 1), dtype=dtype, device=device)
