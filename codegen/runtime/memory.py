"""What a tensor's memory holds, and whether it is shared."""

import functools
import math
from builtins import id as _id  # a spec may take that name
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from codegen.runtime.checks import Listed
from codegen.runtime.facts import _HAS_ABSENT, _HAS_INOUT, _HAS_LISTS, _HAS_MEMBERS
from codegen.runtime.forms import _write_back


def _reach(tensor: torch.Tensor, below: float = math.inf) -> int:
    """The bytes from a tensor's start to its end, along the strides under `below` bytes."""
    item = tensor.element_size()
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return item + sum((n - 1) * stride * item for n, stride in steps if stride * item < below)


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two tensors may share memory. Interleaved slices of one buffer do not."""
    gap = b.data_ptr() - a.data_ptr()
    first = a if gap >= 0 else b
    if first.is_contiguous() and abs(gap) >= first.nbytes:
        return False
    if not (a.numel() and b.numel() and -_reach(b) < gap < _reach(a)) or a.is_meta:
        return False
    strides = [s * x.element_size() for x in (a, b) for s in x.stride() if s]
    for period in strides:
        repeats = all(stride % period == 0 for stride in strides if stride >= period)
        if repeats and _reach(a, period) <= gap % period <= period - _reach(b, period):
            return False
    return True


@functools.lru_cache(1024)
def _overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether two elements have one address: whether some steps along the strides sum to 0."""
    dims = sorted((stride, n - 1) for n, stride in zip(shape, strides, strict=True) if n > 1)
    reaches = [sum(stride * most for stride, most in dims[:at]) for at in range(len(dims) + 1)]
    if math.prod(shape) > reaches[-1] + 1 or any(stride == 0 for stride, _ in dims):
        return 0 not in shape

    def cancels(at: int, gap: int, least: int) -> bool:
        """Whether `least` or more steps along dims[at], and any along those before, make `gap`."""
        (stride, most), rest = dims[at], reaches[at]
        steps = range(max(least, -((rest - gap) // stride)), min(most, (gap + rest) // stride) + 1)
        return any(not at or cancels(at - 1, gap - n * stride, -dims[at - 1][1]) for n in steps)

    return 0 not in shape and any(cancels(at, 0, 1) for at in range(len(dims)))


def _check_apart(name: str, tensor: torch.Tensor, others: Mapping[str, Listed]) -> None:
    if _HAS_ABSENT and tensor is None:
        return
    if tensor._is_zerotensor():
        raise ValueError(f"{name} is updated in place, so it cannot be a zero tensor")
    if not tensor.is_contiguous() and _overlaps_itself(tensor.shape, tensor.stride()):
        problem = "it cannot be an expanded view, or overlap itself in another way"
        raise ValueError(f"{name} is updated in place, so {problem}")
    for other_name, other in others.items():
        if _HAS_ABSENT and other is None:
            continue
        for part in other if _HAS_LISTS and isinstance(other, (list, tuple)) else [other]:
            if _overlap(tensor, part):  # type: ignore[arg-type]
                raise ValueError(f"{name} is updated in place, so it cannot overlap {other_name}")


def _check_all_apart(
    given: Mapping[str, Any], updated: Sequence[str], passed: set[object]
) -> dict[int, tuple[int, ...]]:
    """As `_check_apart`, for long lists. Returns each argument's addresses, by its identity.

    `passed` holds the addresses of earlier calls with these shapes and strides.
    """
    lists = {
        k: x if isinstance(x, (list, tuple)) else [x] for k, x in given.items() if x is not None
    }
    key = tuple(tuple(map(torch.Tensor.data_ptr, tensors)) for tensors in lists.values())
    if key not in passed:
        spans = []
        for (name, tensors), starts in zip(lists.items(), key, strict=True):
            for i, (x, start) in enumerate(zip(tensors, starts, strict=True)):
                place = f"{name}[{i}]" if tensors is given[name] else name
                if name in updated:
                    _check_apart(place, x, {})
                if start:
                    end = start + (x.nbytes if x.is_contiguous() else _reach(x))
                    spans.append((start, end, name in updated, place, x))
        _sweep(sorted(spans, key=lambda span: span[0]))
        if len(passed) >= 64:
            passed.clear()
        passed.add(key)
    return {_id(tensors): starts for tensors, starts in zip(lists.values(), key, strict=True)}


def _sweep(spans: Sequence[tuple[int, int, bool, str, torch.Tensor]]) -> None:
    """Each is a start, an end, whether it is updated, a name and a tensor. They are in order."""
    reaching: list[tuple[int, int, bool, str, torch.Tensor]] = []
    for span in spans:
        reaching = [other for other in reaching if other[1] > span[0]]
        for other in reaching:
            if span[2] or other[2]:
                mine, theirs = (span, other) if span[2] else (other, span)
                _check_apart(mine[3], mine[4], {theirs[3]: theirs[4]})
        reaching.append(span)


def _any_lazy(*arguments: Any) -> bool:
    """Whether some tensor's values are not what its memory holds: it is negated, or all zeros."""
    for x in arguments:
        if _HAS_ABSENT and x is None:
            continue
        if _HAS_LISTS and isinstance(x, (list, tuple)):
            if _any_lazy(*x):
                return True
        elif x.is_neg() or x._is_zerotensor():
            return True
    return False


def _resolved(x: Any) -> Any:
    if _HAS_LISTS and isinstance(x, (list, tuple)):
        return list(map(_resolved, x))
    if not isinstance(x, torch.Tensor):
        return x
    return torch.zeros_like(x) if x._is_zerotensor() else x.resolve_neg()


def _call_resolved(
    call: Callable[..., Any], given: Mapping[str, Any], updated: Sequence[str] = ()
) -> Any:
    """Calls with plain tensors in the place of lazy ones. Those named in `updated` are `inout`."""
    if _HAS_INOUT:
        tensors = {k: x for k, x in given.items() if isinstance(x, (torch.Tensor, list, tuple))}
        if _HAS_MEMBERS:
            _check_all_apart(tensors, updated, set())
        else:
            for name in updated:
                _check_apart(name, given[name], {k: x for k, x in tensors.items() if k != name})
    plain = {name: _resolved(x) for name, x in given.items()}
    results = call(*plain.values())
    if _HAS_INOUT:
        for name in updated:
            if _HAS_MEMBERS and isinstance(given[name], (list, tuple)):
                for mine, used in zip(given[name], plain[name], strict=True):
                    _write_back(mine, used)
            elif plain[name] is not given[name]:
                given[name].detach().copy_(plain[name])
    return results
