"""Describes tensors to the copy engine, and reaches a kernel's launcher, in little host time."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

from codegen.runtime.facts import _HAS_COPIES, _HAS_PIPELINES


def _describer(at: int, example: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """Describes `tensors[at]` to the copy engine as `example` does, without checking it again."""
    kind: Any = type(example)
    if _HAS_PIPELINES and hasattr(example, "order"):
        shape, strides = ([x[dim] for dim in example.order] for x in (shape, strides))
    fields = example.__dict__ | {"base": None, "shape": shape, "strides": strides}

    def make(tensors: Sequence[torch.Tensor]) -> Any:
        described = kind.__new__(kind)
        described.__dict__ = fields | {"base": tensors[at]}
        return described

    return make


def _unwrapped(binary: Any) -> tuple[Any, Callable[..., Sequence[Any]] | None]:
    """The launcher in C that Triton 3.6 wraps for NVIDIA, and what the wrappers make of a kernel's
    arguments. The second is None where they have to stay."""
    run = binary.run
    sizes = (getattr(run, f"{kind}_scratch_size", True) for kind in ("global", "profile"))
    if not triton.__version__.startswith("3.6.") or any(sizes):
        return run, None
    head = binary.function, run.launch_cooperative_grid, run.launch_pdl, None, None
    head += binary.packed_metadata, None, None, None  # type: ignore[assignment]
    if not (_HAS_COPIES and inspect.isfunction(run.launch)):
        return run.launch, lambda args: (*head, *args)
    own, outer, *_ = inspect.getclosurevars(run.launch)
    if not all(own["tensordesc_meta"]):
        return run, None
    encode = outer["make_tensordesc_arg"]
    last_first = [*zip(sorted(own["tensordesc_indices"]), own["tensordesc_meta"], strict=True)][
        ::-1
    ]
    known: dict[object, Any] = {}

    def spelled(given: Sequence[Any]) -> Sequence[Any]:
        args = list(given)
        for at, form in last_first:
            described = args[at]
            key = at, described.base.data_ptr(), *described.shape, *described.strides
            if (encoded := known.get(key)) is None:
                if len(known) >= 1024:
                    known.clear()
                encoded = known[key] = encode(described, form)
            args[at : at + 1] = encoded
        return *head, *args

    return own["launcher"], spelled
