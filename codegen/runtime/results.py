"""`out=`: results in the caller's memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from codegen.runtime.checks import _check, _check_rank
from codegen.runtime.facts import _HAS_ABSENT, _LACKING, _OP_NAME
from codegen.runtime.forms import _write_back
from codegen.runtime.memory import _check_apart

# By name, the shape and the type of each result, or None for one that is absent.
Results = Mapping[str, tuple[tuple[int, ...], torch.dtype] | None]


def _call_out(*arguments: Any) -> Any:
    """The templates define this, unless an edited copy is from before `out=`."""
    raise RuntimeError(_LACKING["out"])


def _into(*arguments: Any) -> Any:
    """The templates define this, unless an edited copy is from before `out=`."""
    raise RuntimeError(_LACKING["out"])


def _as_outs(out: Any, names: Sequence[str]) -> tuple[Any, ...]:
    """A dense tensor or None for each result."""
    outs = tuple(out) if isinstance(out, (list, tuple)) else (out,)
    if len(outs) != len(names):
        wanted = f"a tuple of {len(names)}" if len(names) > 1 else "one tensor"
        raise ValueError(f"out must be {wanted}, since {_OP_NAME} returns {', '.join(names)}")
    for n, x in enumerate(outs):
        if not _HAS_ABSENT or x is not None:
            _check_rank(_place(n, len(outs)), x, getattr(x, "ndim", 0))
    return outs


def _place(n: int, count: int) -> str:
    return f"out[{n}]" if count > 1 else "out"


def _check_outs(outs: Sequence[Any], device: torch.device, results: Results) -> None:
    for n, name in enumerate(results):
        place, form = _place(n, len(outs)), results[name]
        if _HAS_ABSENT and (form is None) != (outs[n] is None):
            wanted, fate = ("a tensor", "makes") if form else ("None", "does not make")
            raise ValueError(f"{place} must be {wanted}, since this call {fate} {name}")
        if form:
            _check(place, outs[n], form[0], form[1:], device)


def _check_outs_apart(outs: Sequence[Any], given: Mapping[str, Any]) -> None:
    """`given` holds the arguments."""
    others = {name: x for name, x in given.items() if isinstance(x, (torch.Tensor, list, tuple))}
    for n, x in enumerate(outs):
        _check_apart(_place(n, len(outs)), x, others)
        others[_place(n, len(outs))] = x


def _hand_over(outs: Sequence[Any], returned: Any) -> None:
    """Copies any result that was made elsewhere."""
    for out, result in zip(outs, returned if len(outs) > 1 else [returned], strict=True):
        _write_back(out, result)
