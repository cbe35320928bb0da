"""Launches a Triton kernel."""

from collections.abc import Sequence
from typing import Any

import torch
import triton.language as tl

from codegen.runtime import printed
from codegen.runtime.checks import Listed
from codegen.runtime.configs import _Shape
from codegen.runtime.facts import _HAS_BLOCKS, _HAS_LISTS, _IN_SEQUENCE
from codegen.runtime.gpu import _has
from codegen.runtime.launch import (
    Start,
    _copyable,
    _is_aligned,
    _is_wide,
    _Launch,
    _reaches_far,
    _steady,
    _table,
)

_TYPES: dict[Any, Any] = printed.value("_TYPES", globals())


def _bind(launch: _Launch, shape: _Shape, tensors: Sequence[torch.Tensor]) -> Start:
    """The function that launches a kernel on tensors laid out like these."""
    wide = _is_wide(tensors) or _reaches_far(shape)
    config, index = launch.config, tl.int64 if wide else tl.int32
    named: dict[Any, Any] = shape.constants | {launch.options.get("index"): index}
    named[launch.options.get("stages")] = config["stages"]
    constants = [
        _TYPES.get(named[name], named[name]) for name in launch.kernel.arg_names if name in named
    ]
    tails = []
    for tensor, layout in zip(tensors, launch.layouts, strict=True):
        strides = zip(tensor.stride(), _steady(tensor, layout), strict=True)
        tails.append(
            (
                tl.constexpr(index == tl.int64),
                *(tl.constexpr(s) if steady else s for s, steady in strides),
            )
        )
    options = {
        "num_warps": config["warps"],
        "num_stages": config["stages"],
        "enable_fp_fusion": True,
    }
    if _IN_SEQUENCE and _has(launch.gpu, "overlap"):
        options["launch_pdl"] = True
    kernel, grid = launch.kernel, (shape.programs, 1, 1)
    if config.get("persistent"):
        kernel = launch.options["persistent"]
        grid = min(config["persistent"] * launch.gpu.sms, shape.programs), 1, 1
        constants.append(shape.programs)
    elif "persistent" in config:
        constants.append(None)
    if _HAS_BLOCKS:
        fits = {
            at: _copyable(tensors[at], launch.gpu) and block[-1] * tensors[at].element_size() >= 16
            for at, block in shape.blocks.items()
        }
    unblocked = [None] * len(shape.blocks)
    compiled: Any = None

    def start(tensors: Sequence[Any], scalars: Sequence[float]) -> None:
        nonlocal compiled
        blocks = unblocked
        if _HAS_BLOCKS and config.get("tma"):
            blocks = [
                _blocks(tensors[at], block) if fits[at] else None
                for at, block in shape.blocks.items()
            ]
        args = (*map(_argument, tensors, tails), *blocks, *scalars, *launch.sizes, *constants)
        # Triton compiles in alignments and some integers. Short of those, its lookup can be spared.
        usual = all(map(_is_aligned, tensors)) and all(type(x) is float for x in scalars)
        if usual and compiled:
            compiled[grid](*args)
        elif usual:
            compiled = kernel[grid](*args, **options)
        else:
            kernel[grid](*args, **options)

    return start


def _blocks(tensor: torch.Tensor, block: Sequence[int]) -> Any:
    from triton.tools.tensor_descriptor import TensorDescriptor

    return TensorDescriptor.from_tensor(tensor, list(block)) if _is_aligned(tensor) else None


def _argument(tensor: Listed, tail: tuple[Any, ...]) -> tuple[Any, ...]:
    if _HAS_LISTS and not isinstance(tensor, torch.Tensor):
        table, unit = _table(tensor, 0)
        return tensor[0], table, tail[0], tl.constexpr(unit), *tail[2:]
    return tensor, None, *tail
