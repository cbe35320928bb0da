"""A reference's gradients: PyTorch's own autograd, held to the language's rules."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from codegen.runtime.gradients import _refilled, _tensors_in
from codegen.runtime.operators import _register

# Those whose derivative may be inf or NaN, which a gradient of 0 must not pass on.
_SLOPED = (
    "mul rmul div rdiv truediv rtruediv pow rpow exp exp2 log log2 log1p sqrt rsqrt abs sin cos "
    "tanh erf sigmoid silu softplus fmod logsumexp"
)


class _Rules(torch.overrides.TorchFunctionMode):
    """Where the language and PyTorch differ: at ties, and on the unpicked side of a `where`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", "").strip("_"), kwargs or {}
        if not any(isinstance(x, torch.Tensor) and x.requires_grad for x in args):
            return func(*args, **kwargs)
        if name in ("maximum", "minimum"):
            a, b = args
            return torch.where((a > b if name == "maximum" else a < b) | a.isnan(), a, b)
        if name in ("amax", "amin"):
            x, dim = args
            first = (x.argmax if name == "amax" else x.argmin)(dim, keepdim=True)
            return x.take_along_dim(first, dim).reshape(func(x.detach(), dim, **kwargs).shape)
        return _guarded(func, args, kwargs) if name in _SLOPED.split() else func(*args, **kwargs)


def _guarded(func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
    """An elementwise function whose operands get nothing where its result gets nothing."""
    shape = torch.broadcast_shapes(*(x.shape for x in args if isinstance(x, torch.Tensor)))
    idle: list[torch.Tensor] = []
    operands = list(args)
    for at, x in enumerate(args):
        if isinstance(x, torch.Tensor) and x.requires_grad:
            operands[at] = x.expand(shape)
            operands[at].register_hook(lambda g: g if g is None else torch.where(idle[0], 0, g))
    result = func(*operands, **kwargs)
    result.register_hook(lambda g: None if g is None else idle.append(g == 0))
    return result


def _by_autograd(
    stem: str, typed: str, trace: Callable[..., Any], results: int, graded: Sequence[int]
) -> Callable[..., Any]:
    """The backward pass of `trace`. It takes seeds, what is wanted, and then the arguments."""

    def sources(wanted: Sequence[bool], arguments: Sequence[Any]) -> list[torch.Tensor]:
        places = (at for at, needed in zip(graded, wanted, strict=True) if needed)
        return [x for at in places for x in _tensors_in(arguments[at])]

    def real(seeds: Sequence[Any], wanted: Sequence[bool], *given: Any) -> list[torch.Tensor]:
        keys = torch._C._dispatch_tls_local_exclude_set()
        for key in ("AutogradFunctionality", "AutogradOther", "ADInplaceOrView"):
            keys = keys.remove(getattr(torch._C.DispatchKey, key))  # an operator runs below them
        with (
            torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), keys),
            torch.enable_grad(),
            torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: x),
        ):
            arguments = [_refilled(x, (y.detach() for y in _tensors_in(x))) for x in given]
            leaves = [x.requires_grad_() for x in sources(wanted, arguments)]
            with _Rules():
                pairs = zip(trace(*arguments), seeds, strict=True)
            pairs = [(y, seed) for y, seed in pairs if seed is not None and y.requires_grad]  # type: ignore[assignment]
            if not (outputs := [y for y, _ in pairs]):
                return [x.new_zeros(x.shape) for x in leaves]
            slopes = [seed.double().reshape(y.shape) for y, seed in pairs]
            found = torch.autograd.grad(outputs, leaves, slopes, materialize_grads=True)
            return [x.detach().clone(memory_format=torch.contiguous_format) for x in found]

    def fake(seeds: Sequence[Any], wanted: Sequence[bool], *given: Any) -> list[torch.Tensor]:
        return [x.new_empty(x.shape) for x in sources(wanted, given)]

    operator = _register(
        stem, f"(Tensor?[] _seeds, bool[] _wanted, {typed}) -> Tensor[]", real, fake
    )

    def backward(*fed: Any) -> list[Any]:
        seeds, wanted, arguments = (
            fed[:results],
            fed[results:][: len(graded)],
            fed[results + len(graded) :],
        )
        found = itertools.chain(operator(list(seeds), list(wanted), *arguments))
        return [
            _refilled(arguments[at], found) if x else None
            for at, x in zip(graded, wanted, strict=True)
        ]

    return backward
