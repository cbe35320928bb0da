"""Describes tensors to the copy engine in little host time."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import triton

from codegen.runtime.facts import _HAS_PIPELINES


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


def _keep_descriptors(binary: Any) -> None:
    """Triton 3.6 encodes each descriptor at each launch. This makes it look them up by address."""
    wrapper = binary.run.launch if getattr(binary.metadata, "tensordesc_meta", None) else None
    if not (triton.__version__.startswith("3.6.") and inspect.isfunction(wrapper)):
        return
    own, outer, *_ = inspect.getclosurevars(wrapper)
    if "tensordesc_indices" not in own:  # it has been replaced already
        return
    launch, encode = own["launcher"], outer["make_tensordesc_arg"]
    places = [outer["_BASE_ARGS_FORMAT_LEN"] + at for at in sorted(own["tensordesc_indices"])]
    last_first = list(zip(places, own["tensordesc_meta"], strict=True))[::-1]
    known: dict[object, Any] = {}

    def keeping(*given: Any) -> None:
        args = list(given)
        for at, form in last_first:
            described = args[at]
            key = at, described.base.data_ptr(), *described.shape, *described.strides
            if (encoded := known.get(key)) is None:
                if len(known) >= 1024:
                    known.clear()
                encoded = known[key] = encode(described, form)
            args[at : at + 1] = encoded
        launch(*args)

    binary.run.launch = keeping
