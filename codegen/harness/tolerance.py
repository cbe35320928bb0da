"""How far a result may be from the reference, and how much of that allowance it uses."""

import math
from functools import reduce

import torch

from codegen.harness.inputs import scalar_values
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Cast, Expr, Tensor
from codegen.ir.op import Case, Op, Tolerance, gradient_name
from codegen.ir.types import STORED, Limits
from codegen.ir.walk import find, roots
from codegen.passes import PASSES
from codegen.passes.contract import contract
from codegen.plan.rounding import roundings

DEFAULTS = {name: row.tolerance for name, row in STORED.items() if row.tolerance}
EXACT = Limits(0, 0, 0)
_OF_INTEGERS = Limits(0, 0, math.inf)  # what a line that names them leaves out


def limits_for(op: Op, case: Case, tensor: Tensor) -> Limits:
    return limits_by_name(op, case)[tensor.name]


def limits_by_name(op: Op, case: Case) -> dict[str, Limits]:
    """For each tensor, the first `tolerance` line that applies, filled in from the defaults.

    Those are of the coarsest among its type and the types that products round to on the way.
    """
    values = scalar_values(op, case, {})
    lines = [x for x in op.tolerances if x.when is None or evaluate(x.when, values, case.types)]
    passes = PASSES[: PASSES.index(contract) + 1]
    rounded = roundings(reduce(lambda op, rewrite: rewrite(op), passes, op), case.types)
    found = {}
    for tensor in op.tensors:
        own = tensor.type.resolve(case.types)
        named = [line for line in lines if tensor.name in line.names]
        if own in DEFAULTS:
            met = [own, *sorted(rounded.get(tensor.name, ()))]
            default = DEFAULTS[min(met, key=lambda name: STORED[name].significand or 0)]
            line = next((x for x in lines if x in named or not x.names), None)
            found[tensor.name] = _filled(line, default) if line else default
        else:
            found[tensor.name] = _filled(named[0], _OF_INTEGERS) if named else EXACT
    return found


def gradient_limits(op: Op, case: Case) -> dict[str, Limits]:
    """For each gradient, by its name.

    The defaults are of the coarsest among its type and the 16-bit types that it may pass through.
    """
    values = scalar_values(op, case, {})
    lines = [x for x in op.tolerances if x.when is None or evaluate(x.when, values, case.types)]
    named = [x.type for x in op.tensors] + [x.type for x in find(Cast, *_roots(op))]
    met = {type.resolve(case.types) for type in named}
    met = (met | {line.modes[0] for line in op.precisions}) & {"f16", "bf16"}
    found = {}
    for tensor in (x for x in op.inputs if op.gradient and x.name in op.gradient.inputs):
        name, types = gradient_name(tensor.name), [tensor.type.resolve(case.types), *sorted(met)]
        default = DEFAULTS[min(types, key=lambda name: STORED[name].significand or 0)]
        line = next((x for x in lines if name in x.names or not x.names), None)
        found[name] = _filled(line, default) if line else default
    return found


def _roots(op: Op) -> list[Expr]:
    return [root for kernel in op.kernels for root in roots(kernel)]


def _filled(line: Tolerance, default: Limits) -> Limits:
    return Limits(
        default.abs if line.abs is None else line.abs,
        default.rel if line.rel is None else line.rel,
        default.norm if line.norm is None else line.norm,
    )


def distance(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    """By element. Equal NaNs and infinities are 0 apart, and unequal integers at least 1."""
    if not want.is_floating_point():
        return (got.double() - want.double()).abs().clamp(min=1).masked_fill(got == want, 0)
    got, want = got.float(), want.float()
    same = (got == want) | (got.isnan() & want.isnan())
    return (got - want).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)


def element_shares(got: torch.Tensor, want: torch.Tensor, limits: Limits) -> torch.Tensor:
    gaps = distance(got, want)
    return torch.where(gaps == 0, 0, gaps / (limits.abs + limits.rel * _finite(want).abs()))


def share(got: torch.Tensor, want: torch.Tensor, limits: Limits) -> float:
    """The larger of the worst element's error and the whole's, each over its allowance."""
    if not want.numel():
        return 0.0
    worst = element_shares(got, want, limits).max().item()
    gap, size = (
        torch.linalg.vector_norm(x, dtype=torch.float64)
        for x in (distance(got, want), _finite(want))
    )
    return max(worst, float(gap / (size * limits.norm))) if gap and size else worst


def _finite(x: torch.Tensor) -> torch.Tensor:
    return x.float().nan_to_num(0, 0, 0)
