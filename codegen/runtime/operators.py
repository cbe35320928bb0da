"""Makes an op a `torch.library` operator, which torch.compile and autograd can see."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from codegen.runtime.checks import Listed, _check_number, _check_rank
from codegen.runtime.facts import _GRADED, _HAS_ABSENT, _HAS_GRADIENTS, _HAS_MEMBERS, _OP_NAME
from codegen.runtime.results import Results

if TYPE_CHECKING:

    def _BACKWARD(gradients: list[torch.Tensor]) -> torch.Tensor:
        """The templates define it: an operator that calls `_refuse_gradient`."""


def _any_requires_grad(tensors: Any) -> Any:
    if _HAS_ABSENT and tensors is None:
        return False
    if isinstance(tensors, (list, tuple)):
        return any(map(operator.attrgetter("requires_grad"), tensors))
    return tensors.requires_grad


def _mark_changed(tensor: object) -> None:
    """Tells autograd, in case an earlier operation saved the tensor for its own backward pass."""
    if isinstance(tensor, torch.Tensor):
        torch.autograd.graph.increment_version(tensor)
    elif _HAS_MEMBERS and isinstance(tensor, (list, tuple)):
        with contextlib.suppress(TypeError, RuntimeError):  # not tensors: the checks will say which
            torch.autograd.graph.increment_version(tensor)


def _to_list(name: str, tensors: Listed, rank: int) -> list[torch.Tensor]:
    """The operator takes a stacked tensor as a list of one, and knows it by its rank."""
    if not isinstance(tensors, (list, tuple)):
        _check_rank(name, tensors, rank)
        return [tensors]
    for i, tensor in enumerate(tensors):
        _check_rank(f"{name}[{i}]", tensor, rank - 1)
    return list(tensors)


def _from_list(tensors: list[torch.Tensor], rank: int) -> Listed:
    return tensors[0] if len(tensors) == 1 and tensors[0].ndim == rank else tensors


def _blanks(device: torch.device, results: Results) -> Any:
    """What the operator returns, without its values."""
    made = [x and torch.empty(x[0], dtype=x[1], device=device) for x in results.values()]
    if _HAS_ABSENT:
        made = list(_marked(tuple(made), device))
    return tuple(made) if len(made) > 1 else made[0] if made else None


def _marked(results: Any, device: torch.device) -> Any:
    """An operator returns only tensors, so an absent result is one of a type that no spec has."""
    if isinstance(results, tuple):
        return tuple(_marked(x, device) for x in results)
    return torch.empty(0, dtype=torch.int16, device=device) if results is None else results


def _unmarked(results: Any) -> Any:
    if isinstance(results, tuple):
        return tuple(_unmarked(x) for x in results)
    return None if results.dtype == torch.int16 else results


def _cut_off(tensors: Sequence[Any], sources: Sequence[torch.Tensor]) -> None:
    """Makes a backward pass through tensors that are about to be updated raise."""
    for tensor in tensors if sources else ():
        if tensor is not None and tensor.is_floating_point():
            tensor.copy_(_NoBackward.apply(tensor.clone, *sources))


def _to_scalar(name: str, value: Any, kind: type[Any]) -> Any:
    plain = value is None or isinstance(value, (float, torch.SymInt, torch.SymFloat))
    fits = isinstance(value, int) and -(2**63) <= value < 2**63
    return value if plain or fits else _check_number(name, value, kind)


def _gradient_sources(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Those that a backward pass would have to reach. Other derivatives are refused at once."""
    if _HAS_ABSENT:
        tensors = [tensor for tensor in tensors if tensor is not None]
    sources = [tensor for tensor in tensors if tensor.requires_grad and torch.is_grad_enabled()]
    dual = any(torch.autograd.forward_ad.unpack_dual(t).tangent is not None for t in tensors)
    if dual or sources and torch._C._are_functorch_transforms_active():
        _refuse_gradient(tensors)
    return sources


def _refuse_gradient(tensors: Sequence[torch.Tensor]) -> None:
    if _HAS_GRADIENTS:
        raise NotImplementedError(
            f"{_OP_NAME} has only first derivatives, in reverse mode, for {_GRADED}, and none "
            "through `out=`: detach its other arguments, or add them to the spec's `grad` line"
        )
    raise NotImplementedError(
        f"{_OP_NAME} has no backward pass, so no gradient can go through it: "
        "detach its arguments, or call it under torch.no_grad()"
    )


class _NoBackward(torch.autograd.Function):
    """Its backward raises from an operator, since torch.compile traces it ahead of time."""

    @staticmethod
    def forward(ctx: Any, run: Callable[[], Any], *sources: torch.Tensor) -> Any:
        ctx.shapes = [source.shape for source in sources]
        return run()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        never = _BACKWARD([gradient for gradient in gradients if gradient is not None])
        return None, *(never.expand(shape) for shape in ctx.shapes)


def _register(
    stem: str,
    schema: str,
    real: Callable[..., Any],
    fake: Callable[..., Any],
    autograd: Callable[..., Any] | None = None,
) -> Any:
    """Defines an operator under a name of its own, even beside a copy of this file."""
    name, count = stem, 1
    while hasattr(torch.ops.gencode, name):
        count += 1
        name = f"{stem}_{count}"
    torch.library.define(f"gencode::{name}", schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(f"gencode::{name}", "default", real)
    torch.library.register_fake(f"gencode::{name}", fake)
    if autograd:
        torch.library.impl(f"gencode::{name}", "Autograd", autograd)
        # A user's `torch.library.register_autograd` may then take its place.
        getattr(torch.library, "_impls", set()).discard(f"gencode/{name}/Autograd")
    return getattr(torch.ops.gencode, name).default
