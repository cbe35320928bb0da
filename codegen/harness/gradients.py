"""Checks an op's gradients against PyTorch's autograd through its float64 reference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import ModuleType
from typing import Any

import torch

from codegen.harness import modules
from codegen.harness.checker import Report, describe, junk
from codegen.harness.inputs import arguments, settled
from codegen.harness.tolerance import gradient_limits, share
from codegen.ir.op import Case, Op, gradient_name

Gradients = dict[str, torch.Tensor]


def tracked(op: Op, inputs: Mapping[str, Any]) -> tuple[list[Any], dict[str, list[torch.Tensor]]]:
    """The arguments of a call that wants every gradient, and the tensors of each such input."""
    given, leaves = arguments(op, inputs), {}
    for at, param in enumerate(op.params):
        if op.gradient and param.name in op.gradient.inputs and given[at] is not None:
            is_list = isinstance(given[at], list)
            found = [x.detach().requires_grad_() for x in (given[at] if is_list else [given[at]])]
            given[at], leaves[param.name] = found if is_list else found[0], found
    return given, leaves


def floats(returned: Any) -> list[torch.Tensor]:
    results = returned if isinstance(returned, tuple | list) else [returned]
    return [x for x in results if x is not None and x.is_floating_point()]


def seeds_for(results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Standard normal, and the same for results of the same shapes."""
    generator = torch.Generator(results[0].device).manual_seed(1) if results else None
    drawn = (torch.randn(x.shape, generator=generator, device=x.device) for x in results)
    return [seed.to(x.dtype) for seed, x in zip(drawn, results, strict=True)]


def gradients(op: Op, function: Callable[..., Any], inputs: Mapping[str, Any]) -> Gradients:
    """By name, for any function with the op's signature. A list's lie end to end."""
    given, leaves = tracked(op, inputs)
    every = [x for tensors in leaves.values() for x in tensors]
    if not every or not (results := floats(function(*given))):
        return {}
    found = iter(torch.autograd.grad(results, every, seeds_for(results)))
    parts = {name: [next(found) for _ in tensors] for name, tensors in leaves.items()}
    return {
        gradient_name(name): x[0] if len(x) == 1 else torch.cat([y.reshape(-1) for y in x])
        for name, x in parts.items()
    }


class GradientChecker:
    def __init__(self, op: Op, case: Case, reference: str, inputs: Mapping[str, Any]) -> None:
        self._op, self._reference, self._inputs = op, reference, inputs
        self._limits = gradient_limits(op, settled(op, case, inputs))

    @cached_property
    def wanted(self) -> Gradients:
        function = modules.entry(modules.load(self._reference), self._op.name)
        return gradients(self._op, function, self._inputs)

    def check(self, module: ModuleType) -> Report:
        with modules.allocating(module, junk):
            return self.compare(
                gradients(self._op, modules.entry(module, self._op.name), self._inputs)
            )

    def compare(self, found: Gradients) -> Report:
        """A gradient sums many terms, so `abs` grows with its root mean square past 1."""
        shares, problems = {}, []
        for name, want in self.wanted.items():
            got, want = found[name].float(), want.float()
            size = float(want.nan_to_num(0, 0, 0).square().mean().sqrt()) if want.numel() else 0
            limits = replace(self._limits[name], abs=self._limits[name].abs * max(1, size))
            shares[name] = share(got, want, limits)
            problems += [describe(name, got, want, limits)] if shares[name] > 1 else []
        return Report(shares, tuple(problems))
