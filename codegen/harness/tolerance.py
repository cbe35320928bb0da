"""How far a result may be from the reference, and how much of that allowance it uses."""

import math

import torch

from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Tensor
from codegen.ir.op import Case, Op
from codegen.ir.types import STORED, Limits

DEFAULTS = {name: row.tolerance for name, row in STORED.items() if row.tolerance}
EXACT = Limits(0, 0, 0)


def limits_for(op: Op, case: Case, tensor: Tensor) -> Limits:
    """The first `tolerance` line that applies, filled in from the tensor's type."""
    default = DEFAULTS.get(tensor.type.resolve(case.types))
    if default is None:
        return EXACT
    values = {**case.sizes, **case.scalars}
    for scalar in op.scalars:
        if scalar.default and (value := evaluate(scalar.default, values, case.types)) is not None:
            values.setdefault(scalar.name, value)
    for line in op.tolerances:
        if line.when is None or evaluate(line.when, values, case.types):
            return Limits(
                default.abs if line.abs is None else line.abs,
                default.rel if line.rel is None else line.rel,
                default.norm if line.norm is None else line.norm,
            )
    return default


def distance(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    """By element. Equal NaNs and infinities are 0 apart, and unequal integers infinitely far."""
    if not want.is_floating_point():
        return torch.where(got == want, 0.0, math.inf)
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
