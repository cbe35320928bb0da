"""Lets kernels write their results straight to the tensors of `out=`."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from codegen.runtime.checks import _as_bytes
from codegen.runtime.facts import _HAS_CODES
from codegen.runtime.launch import _allocate
from codegen.runtime.memory import _any_lazy, _call_resolved
from codegen.runtime.results import Results, _check_outs, _check_outs_apart, _hand_over, _into

if TYPE_CHECKING:
    # The templates define these. They take the arguments that decide a call's launches.
    def _launcher(*selecting: Any) -> Any: ...
    def _prepare(*selecting: Any) -> Any: ...
    def _results(*selecting: Any) -> tuple[torch.device, Results]: ...


def _run_into(
    outs: Sequence[Any], selecting: Sequence[Any], given: Mapping[str, Any], updated: Sequence[str]
) -> Any:
    """`given` holds all the arguments, and `updated` names those that are `inout`."""
    plain = _launcher(*selecting)
    if not hasattr(plain, "results"):
        plain.results, plain.lending = _results(*selecting), {}
    _check_outs(outs, *plain.results)
    _check_outs_apart(outs, given)
    if _any_lazy(*(x for x in selecting if isinstance(x, (torch.Tensor, list, tuple)))):
        return _call_resolved(functools.partial(_into, outs), given, updated)
    lent = {
        name: x
        for name, x in zip(plain.results[1], outs, strict=True)
        if x is not None and not x.is_neg()
    }
    # Launches remember their tensors' strides, so each set of these has launches of its own.
    key = tuple((name, x.stride()) for name, x in lent.items())
    run = plain.lending.get(key) or plain.lending.setdefault(key, _prepare(*selecting))
    with contextlib.nullcontext() if run.device is None else torch.cuda.device(run.device):
        return _hand_over(outs, run(*given.values(), functools.partial(_lend, lent)))


def _lend(
    lent: Mapping[str, torch.Tensor],
    name: str,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    zeroed: bool,
) -> torch.Tensor:
    """Takes the place of `_allocate`."""
    if name not in lent:
        return _allocate(name, shape, dtype, device, zeroed)
    tensor = lent[name] if lent[name].shape == shape else lent[name].reshape(shape)
    if _HAS_CODES:
        tensor = _as_bytes(tensor)
    return tensor.detach().zero_() if zeroed else tensor
