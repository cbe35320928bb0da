"""Checks on a call's arguments, and the arithmetic on its sizes."""

import functools
import numbers
from collections.abc import Sequence
from typing import Any

import torch

Listed = torch.Tensor | list[torch.Tensor] | tuple[torch.Tensor, ...]


def _cdiv(a: int, b: int) -> int:
    return -(-a // b) if b else 0


def _divide(a: int, b: int) -> int:
    return a // b if b else 0


def _modulo(a: int, b: int) -> int:
    return a % b if b else 0


def _shift_left(a: int, count: int) -> int:
    return ((a << count) + 2**63) % 2**64 - 2**63


def _recast(x: float, codes: str) -> Any:
    """The number with the same bits. `codes` names the two types as `array` does."""
    import array

    return array.array(codes[1], array.array(codes[0], [x]).tobytes())[0]


def _real(function: Any, *args: float) -> Any:
    """Float arithmetic that gives inf or NaN where Python's would raise."""
    plain = all(type(x) in (int, float) and x for x in args)  # 0.0 and -0.0 would share a key
    return (_real_kept if plain else _real_anew)(function, *args)


def _real_anew(function: Any, *args: float) -> Any:
    function = getattr(torch, function, None) or getattr(torch.nn.functional, function)
    return function(*(torch.tensor(x, dtype=torch.float64, device="cpu") for x in args)).item()


_real_kept = functools.lru_cache(256)(_real_anew)


def _check_rank(name: str, tensor: object, rank: int) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.is_nested or tensor.layout != torch.strided:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(f"{name} must be a dense tensor, not a {kind} one")
    if tensor.ndim != rank:
        raise ValueError(f"{name} must have {rank} dimensions, not shape {tuple(tensor.shape)}")


def _check_listed(name: str, tensors: Listed, rank: int) -> torch.Tensor:
    """Checks a stacked tensor or a list of its slices, and returns a view of its shape."""
    if not isinstance(tensors, (list, tuple)):
        _check_rank(name, tensors, rank)
        return tensors
    if not tensors:
        raise ValueError(f"{name} is an empty list, which has no shape: pass an empty tensor")
    first = tensors[0]
    for i, tensor in enumerate(tensors):
        _check_rank(f"{name}[{i}]", tensor, rank - 1)
        _check(f"{name}[{i}]", tensor, tuple(first.shape), (first.dtype,), first.device)
    return first.expand(len(tensors), *first.shape)


def _check(
    name: str,
    tensor: torch.Tensor,
    shape: tuple[int, ...],
    dtypes: Sequence[torch.dtype],
    device: torch.device,
) -> None:
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")
    if tensor.device != device:
        raise ValueError(f"{name} must be on {device} like the first tensor, not {tensor.device}")


def _check_number(name: str, value: Any, kind: type[Any]) -> Any:
    if type(value) is kind and (kind is not int or -(2**63) <= value < 2**63):
        return value
    if not isinstance(value, (int, kind)) and not isinstance(
        value, numbers.Real if kind is float else numbers.Integral
    ):
        raise TypeError(f"{name} must be a Python {kind.__name__}, not {type(value).__name__}")
    try:
        value = kind(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float") from None
    if kind is int and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} must fit in 64 bits, from -2**63 to 2**63 - 1")
    return value


def _byte_type(dtype: torch.dtype) -> torch.dtype:
    """Kernels take fp4 and e8m0 as bytes, whichever dtype they come in."""
    return torch.uint8 if dtype in (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu) else dtype


def _as_bytes(x: Any) -> Any:
    if isinstance(x, (list, tuple)):
        return x if _byte_type(x[0].dtype) == x[0].dtype else list(map(_as_bytes, x))
    return x if _byte_type(x.dtype) == x.dtype else x.view(torch.uint8)
