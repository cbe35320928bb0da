"""The reference's ranges, and its reductions along them."""

import math
from typing import Any

import torch

from codegen.runtime.arrays import Value, _lay, _tensor, _through, _widen
from codegen.runtime.facts import _HAS_GRADIENTS

Axis = Any  # the tensor of an axis's values, with the attributes that `_axis` gives it


def _each(values: range | torch.Tensor) -> torch.Tensor:
    """A range, or positions, one at a time."""
    if isinstance(values, range):
        return torch.arange(values.start, max(values.start, values.stop))
    return values


def _positions(ids: torch.Tensor, value: Value) -> torch.Tensor:
    return (_widen(ids) == _tensor(value).reshape(())).nonzero()


def _longest(lo: torch.Tensor | int, hi: torch.Tensor | int) -> int:
    length = hi - lo
    return max(1, int(length.max()) if isinstance(length, torch.Tensor) else length)


def _axis(dim: int, lo: torch.Tensor | int, hi: torch.Tensor | int) -> Axis:
    """`lo .. hi` along `dim`. Ranges are padded to one length, and `live` tells what is real."""
    steps = _lay(torch.arange(_longest(lo, hi)), dim)
    axis: Axis = lo + steps
    axis.along, axis.steps, axis.lo, axis.length = dim, steps, lo, _tensor(hi - lo)
    axis.live = bool(axis.length.min() == len(steps)) or steps < axis.length
    return axis


def _spread(axis: Axis, x: Value) -> torch.Tensor:
    """`x` at every step of the axis, even if it does not vary with it."""
    return torch.broadcast_tensors(_tensor(x), axis.steps)[0]  # type: ignore[no-any-return]


def _pad(axis: Axis, x: Value, neutral: float) -> torch.Tensor:
    x = _spread(axis, x)
    return x if axis.live is True else torch.where(axis.live, x, neutral)


def _sum(axis: Axis, x: Value) -> torch.Tensor:
    return _pad(axis, x, 0).sum(axis.along, keepdim=True)


def _dot(axis: Axis, left: Value, right: Value, scale: Value | None = None) -> Any:
    """The sum of left * right * scale, where `scale` does not vary with the axis."""
    if scale is not None:
        return torch.where(axis.length > 0, _dot(axis, left, right) * scale, 0)
    left, right = _pad(axis, left, 0), _spread(axis, right)
    if torch.broadcast_tensors(right, _tensor(axis.live))[0].numel() == right.numel():
        right = _pad(axis, right, 0)
    elif not right.isfinite().all():
        return _dot_by_steps(axis, left, right)  # 0 * NaN would leak out of the padding
    if _HAS_GRADIENTS and torch.is_grad_enabled() and not (left.sum() + right.sum()).isfinite():
        return _dot_by_steps(axis, left, right)  # or 0 * NaN would leak into a gradient
    dtype = left.dtype
    if dtype == torch.int64 and len(axis.steps) * _peak(left) * _peak(right) >= 2**53:
        return _dot_by_steps(axis, left, right)  # float64 would not be exact
    left, right = (x.double().movedim(axis.along, -1) for x in (left, right))
    total = torch.einsum("...k,...k->...", left, right)
    return total.unsqueeze(axis.along).to(dtype)


def _peak(x: torch.Tensor) -> int:
    return int(x.abs().max())


def _dot_by_steps(axis: Axis, left: torch.Tensor, right: torch.Tensor) -> Any:
    pairs = zip(left.split(1, axis.along), right.split(1, axis.along), strict=True)
    return sum(torch.where(step < axis.length, a * b, 0) for step, (a, b) in enumerate(pairs))


def _max(axis: Axis, x: Value, empty: float = -math.inf) -> torch.Tensor:
    return _pad(axis, x, empty).amax(axis.along, keepdim=True)


def _min(axis: Axis, x: Value, empty: float = math.inf) -> torch.Tensor:
    return _pad(axis, x, empty).amin(axis.along, keepdim=True)


def _logsumexp(axis: Axis, x: Value) -> torch.Tensor:
    x = _pad(axis, x, -math.inf)
    if _HAS_GRADIENTS and x.requires_grad:
        x = torch.where(x == -math.inf, x.detach(), x)  # nothing but those has gradient 0
    return x.logsumexp(axis.along, keepdim=True)


def _softmax(axis: Axis, x: Value) -> torch.Tensor:
    x = _pad(axis, x, -math.inf)
    peak = x.amax(axis.along, keepdim=True)
    if _HAS_GRADIENTS:
        peak = peak.detach()
    weight = torch.exp(x - peak)
    return torch.where(peak == -math.inf, 0, weight / weight.sum(axis.along, keepdim=True))


def _cumsum(axis: Axis, x: Value) -> torch.Tensor:
    return _pad(axis, x, 0).cumsum(axis.along)


def _ranked(axis: Axis, x: Value, rank: Value) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The value and the step at a rank, and whether the rank exists."""
    x, rank = _pad(axis, x, 0), _tensor(rank)
    key = torch.where(x.isnan(), 0, x + 0)  # adding 0 makes -0.0 tie with 0.0
    order = key.argsort(dim=axis.along, descending=True, stable=True)
    tier = _pad(axis, x.isnan().long(), 2)  # numbers, then NaNs, then padding
    order = order.gather(
        axis.along, tier.gather(axis.along, order).argsort(dim=axis.along, stable=True)
    )
    ndim = max(x.ndim, rank.ndim)
    x, order, at = (y[(None,) * (ndim - y.ndim)] for y in (x, order, rank))
    step = order.take_along_dim(at.clamp(0, len(axis.steps) - 1), axis.along)
    return x.take_along_dim(step, axis.along), step, (rank >= 0) & (rank < axis.length)


def _top(axis: Axis, x: Value, rank: Value) -> torch.Tensor:
    value, _, exists = _ranked(axis, x, rank)
    return torch.where(exists, value.double(), -math.inf)


def _argtop(axis: Axis, x: Value, rank: Value) -> torch.Tensor:
    _, step, exists = _ranked(axis, x, rank)
    return torch.where(exists, axis.lo + step, -1)


def _quantile(axis: Axis, x: Value, weight: Value, mass: Value) -> torch.Tensor:
    if _HAS_GRADIENTS and _tensor(x).requires_grad:  # all goes to the first that has the value
        found = _quantile(axis, _tensor(x).detach(), weight, mass).detach()
        x = _pad(axis, x, math.nan)
        x = x[..., None].transpose(axis.along - 1, -1)
        hit = (x == found[..., None]) & (x > -math.inf)
        return _through(torch.where(hit & (hit.cumsum(-1) == 1), x, 0).sum(-1), found)
    values, weights = torch.broadcast_tensors(_pad(axis, x, math.nan), _tensor(weight))
    absent = values.isnan()
    values, order = torch.where(absent, -math.inf, values).sort(axis.along, descending=True)
    totals = torch.where(absent, 0, weights).gather(axis.along, order).cumsum(axis.along)
    # The steps move to a dimension of their own, since `mass` may lie along the axis too.
    values, totals = (y[..., None].transpose(axis.along - 1, -1) for y in (values, totals))
    return torch.where(totals >= _tensor(mass)[..., None], values, -math.inf).amax(-1)


def _at(axis: Axis, x: Value, place: Value) -> torch.Tensor:
    x, step = _spread(axis, x), _tensor(place - axis.lo)
    ndim = max(x.ndim, step.ndim)
    x, step = (y[(None,) * (ndim - y.ndim)] for y in (x, step))
    found = x.take_along_dim(step.clamp(0, len(axis.steps) - 1), axis.along)
    return torch.where((step >= 0) & (step < axis.length), found, found.new_zeros(()))


def _linear_scan(axis: Axis, x: Value, factor: Value) -> torch.Tensor:
    both = torch.broadcast_tensors(_spread(axis, x), _tensor(factor))
    terms, factors = (y.split(1, axis.along) for y in both)
    found = [terms[0]]
    for term, scale in zip(terms[1:], factors[1:], strict=True):
        idle = found[-1] == 0
        if _HAS_GRADIENTS and scale.is_floating_point():
            idle = idle & ~scale.isfinite()
        found.append(torch.where(idle, 0, scale * found[-1]) + term)
    return torch.cat(found, axis.along)


def _solve(axis: Axis, x: Value, other: Axis, matrix: Value) -> torch.Tensor:
    """Each element, once it is known, is added to all the later ones."""
    y = _spread(axis, x)
    for step, column in enumerate(_spread(other, matrix).split(1, other.along)):
        y = torch.where(axis.steps > step, y + column * y.narrow(axis.along, step, 1), y)
    return y
