"""Weights that carry a second copy of themselves, laid out for aiter by `prepare`."""

import typing
from typing import Any

import torch

from codegen.runtime.checks import Listed, _check_rank
from codegen.runtime.facts import _HAS_GRADIENTS, _PREPARE
from codegen.runtime.operators import _any_requires_grad

Carrier = Any  # a tensor with `aiter_packs`: a `_Pack` for each call that reads it, by number


def _ranked(name: str, tensor: torch.Tensor, rank: int) -> torch.Tensor:
    _check_rank(name, tensor, rank)
    return tensor


class _Pack(typing.NamedTuple):
    tensors: tuple[typing.Any, ...]
    stamps: list[typing.Any]  # of the weights that they were made from


def _alias(weights: Listed) -> Carrier:
    """A tensor of our own to carry the packs. Only a normal tensor counts its changes."""
    if _HAS_GRADIENTS and torch.is_grad_enabled() and _any_requires_grad(weights):
        tracked: Carrier = weights[:] if torch.is_tensor(weights) else torch.stack(list(weights))
        tracked.aiter_packs = {}
        return tracked
    with torch.inference_mode(False), torch.no_grad():
        stacked = isinstance(weights, torch.Tensor)
        whole: Carrier = weights.detach() if stacked else torch.stack(list(weights))  # type: ignore[union-attr]
        whole = whole.clone() if whole.is_inference() else whole
    whole.aiter_packs = {}
    return whole


def _stamp(weights: torch.Tensor) -> tuple[object, ...]:
    return weights.data_ptr(), weights.stride(), weights._version


def _attach(number: int, tensors: tuple[Any, ...], *weights: Carrier) -> None:
    pack = _Pack(tensors, list(map(_stamp, weights)))
    for tensor in weights:
        tensor.aiter_packs[number] = pack


def _unprepared(number: int, *weights: Carrier) -> str:
    """Why these weights have no pack for a call, if they have none."""
    pack, *others = (getattr(tensor, "aiter_packs", {}).get(number) for tensor in weights)
    if pack is None or any(other is not pack for other in others):
        return f"for aiter, pass the weights that one call of {_PREPARE}() returned"
    if pack.stamps != list(map(_stamp, weights)):
        return f"the weights are not as {_PREPARE}() returned them: call it again"
    return ""
