"""Gives an op's operator its backward pass, and its rule under autocast."""

import itertools
import typing
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from codegen.runtime.operators import _marked, _NoBackward, _unmarked

if TYPE_CHECKING:

    def _OPERATOR(*arguments: Any) -> Any:
        """The templates define it."""


def _tensors_in(x: Any) -> list[Any]:
    """The tensors of an argument."""
    return list(x) if isinstance(x, (list, tuple)) else [x] if isinstance(x, torch.Tensor) else []


def _refilled(x: Any, tensors: Any) -> Any:
    """The argument `x`, with tensors from an iterator in the place of its own."""
    if isinstance(x, (list, tuple)):
        return [next(tensors) for _ in x]
    return next(tensors) if isinstance(x, torch.Tensor) else x


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, (list, tuple)) else (results,)


class _Rule(typing.NamedTuple):
    """`forward` gives the op's results and then what it saves; None stands for the op itself.

    `backward` gives the gradients of the arguments at `graded`. `feeds` says what each of its own
    arguments is: an `argument`, or only its `shape` or its `flat` length; what `forward` `made`;
    the `seed` of a result, or `zeros` if it has none; or whether a gradient is `wanted`.
    """

    forward: typing.Any
    backward: typing.Any
    results: int
    graded: tuple[int, ...]
    feeds: tuple[tuple[str, int], ...]

    def serves(self, *arguments: Any) -> bool:
        return any(x.requires_grad for at in self.graded for x in _tensors_in(arguments[at]))

    def __call__(self, *arguments: Any) -> Any:
        tensors = [x for at in self.graded for x in _tensors_in(arguments[at])]
        rest = (x for at, x in enumerate(arguments) if at not in self.graded)
        if others := [x for argument in rest for x in _tensors_in(argument) if x.requires_grad]:
            # This raises only in a backward pass that asks for one of them.
            tensors.append(_NoBackward.apply(lambda: tensors[0].new_empty(0), *others))
        results = _Differentiated.apply(self, arguments, *tensors)[:-1]
        return results if self.results > 1 else results[0]


class _Differentiated(torch.autograd.Function):
    """Its last result has no elements, and ties a gradient to the inputs for `_NoBackward`."""

    @staticmethod
    def forward(ctx: Any, rule: _Rule, arguments: tuple[Any, ...], *tensors: torch.Tensor) -> Any:
        device = tensors[0].device
        with torch._C._AutoDispatchBelowAutograd():
            made = _as_tuple(rule.forward(*arguments) if rule.forward else _OPERATOR(*arguments))
        made = _marked(made, device)
        results, anchor = made[: rule.results], torch.empty(0, device=device)
        ctx.rule, ctx.count, ctx.results = rule, len(tensors), [_outline(x) for x in results]
        ctx.arguments = [_refilled(x, map(_outline, _tensors_in(x))) for x in arguments]
        kept = [
            x for kind, at in rule.feeds if kind == "argument" for x in _tensors_in(arguments[at])
        ]
        kept += [made[at] for kind, at in rule.feeds if kind == "made"]
        ctx.save_for_backward(*kept, anchor)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(x for x in results if not x.is_floating_point()))
        return *results, anchor

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Any:
        rule, (*kept, anchor) = ctx.rule, ctx.saved_tensors
        needed = itertools.chain(ctx.needs_input_grad[2:])
        if all(seed is None for seed in seeds[:-1]):
            return (None,) * (ctx.count + 2)
        arguments = [_with_tensors(x, anchor.device) for x in ctx.arguments]
        wanted = {at: [next(needed) for _ in _tensors_in(arguments[at])] for at in rule.graded}
        saved = itertools.chain(kept)
        given = {
            at: _refilled(arguments[at], saved) for kind, at in rule.feeds if kind == "argument"
        }
        sources: dict[str, Callable[[int], Any]] = {
            "argument": given.__getitem__,
            "shape": arguments.__getitem__,
            "flat": lambda at: _end_to_end(arguments[at]),
            "made": lambda at: _unmarked(next(saved)),
            "seed": seeds.__getitem__,
            "zeros": lambda at: (
                _unmarked(_with_tensors(ctx.results[at], anchor.device, zeroed=True))
                if seeds[at] is None
                else seeds[at]
            ),
            "wanted": lambda at: any(wanted[at]),
        }
        fed = [sources[kind](at) for kind, at in rule.feeds]

        def run() -> tuple[Any, ...]:
            with torch._C._DisableAutocast():
                found = zip(rule.graded, _as_tuple(rule.backward(*fed)), strict=True)
            return tuple(
                x for at, whole in found for x in _shares(whole, arguments[at], wanted[at])
            )

        sloped = [anchor, *(seed for seed in seeds if seed is not None)]
        gradients = _NoBackward.apply(run, *sloped) if torch.is_grad_enabled() else run()
        return None, None, *gradients, *[anchor.new_empty(0)] * (ctx.count - len(gradients))


def _outline(x: torch.Tensor) -> tuple[Any, ...]:
    """All that is kept of a tensor whose values the backward pass does not read."""
    return x.shape, x.dtype


def _with_tensors(x: Any, device: torch.device, zeroed: bool = False) -> Any:
    """An argument, with one element in the place of each `_outline`."""
    if isinstance(x, list):
        return [_with_tensors(form, device) for form in x]
    if not isinstance(x, tuple):
        return x
    return (torch.zeros if zeroed else torch.empty)((), dtype=x[1], device=device).expand(x[0])


def _end_to_end(tensors: Any) -> Any:
    """A tensor as long as those of a list together, which takes no memory."""
    return tensors and tensors[0].new_empty(()).expand(sum(x.numel() for x in tensors))


def _shares(gradient: Any, argument: Any, wanted: Sequence[bool]) -> list[Any]:
    """For each tensor of an argument. A list's gradient may come as one tensor, end to end."""
    if not any(wanted):
        return [None] * len(wanted)
    if gradient is None:
        raise RuntimeError("the backward op made no gradient for an input that needs one")
    if not isinstance(argument, list):
        return [gradient]
    if isinstance(gradient, torch.Tensor):
        gradient = gradient.reshape(-1).split([x.numel() for x in argument])
    parts = zip(gradient, argument, wanted, strict=True)
    return [part.reshape(x.shape) if needed else None for part, x, needed in parts]


def _register_autocast(
    operator: Any, types: Sequence[tuple[Any, Sequence[int], bool]], sharded: Any = None
) -> None:
    """Under autocast, arguments that would not fit their type as they are take autocast's.

    `types` has the 16-bit floats that each allows, its arguments' places, and if it allows f32.
    `sharded` is the operator's way in for DTensors, which inference mode would pass by.
    """

    def rule(device: str) -> Callable[..., Any]:
        def call(*given: Any) -> Any:
            arguments, dtype = list(given), torch.get_autocast_dtype(device)
            for halves, places, takes_f32 in types:
                places = [at for at in places if at < len(arguments)]
                found = {x.dtype for at in places for x in _tensors_in(arguments[at])}
                fits = len(found) < 2 and found <= {*halves, *[torch.float32] * takes_f32}
                for at in places if dtype in halves and not fits else ():
                    tensors = _tensors_in(arguments[at])
                    cast = (x.to(dtype) if x.is_floating_point() else x for x in tensors)
                    arguments[at] = _refilled(arguments[at], cast)
            with torch._C._DisableAutocast():
                return (sharded or operator)(*arguments)

        return call

    for device in ("cpu", "cuda"):
        torch.library.impl(operator.name(), f"Autocast{device.upper()}", rule(device))
