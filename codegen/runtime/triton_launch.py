"""Launches a Triton kernel."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
import triton.language as tl

from codegen.runtime import printed
from codegen.runtime.checks import Listed
from codegen.runtime.configs import Config, _Shape
from codegen.runtime.descriptors import _describer
from codegen.runtime.direct import _kind
from codegen.runtime.facts import (
    _HAS_BLOCKS,
    _HAS_GRADIENTS,
    _HAS_LISTS,
    _HAS_PIPELINES,
    _IN_SEQUENCE,
    _OVERLAPS,
)
from codegen.runtime.gpu import _has
from codegen.runtime.launch import (
    Again,
    Start,
    _copyable,
    _is_aligned,
    _is_wide,
    _Launch,
    _Launched,
    _reaches_far,
    _stacked,
    _steady,
    _table,
)
from codegen.runtime.vetting import _vetted

_TYPES: dict[Any, Any] = printed.value("_TYPES", globals())


def _bind(launch: _Launch, shape: _Shape, tensors: Sequence[torch.Tensor]) -> Start:
    """The function that launches a kernel on tensors laid out like these."""
    if _HAS_PIPELINES and "pipeline" in launch.options and launch.config.get("pipelined"):
        return launch.options["pipeline"].bind(launch, shape, tensors)  # type: ignore[no-any-return]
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
    # Only a kernel that waits for the one before it may overlap that one.
    if _OVERLAPS and _has(launch.gpu, "overlap"):
        options["launch_pdl"] = True if _IN_SEQUENCE else "wide" in launch.options
        if _HAS_GRADIENTS and "follows" in launch.options:
            options["launch_pdl"] = True
    kernel = launch.options["persistent"] if config.get("persistent") else launch.kernel
    grid, last = _grid(launch, config, shape.programs)
    copied: list[Any] = [None] * len(shape.blocks)  # for the copy engine: a place, and a block
    if _HAS_BLOCKS and config.get("tma"):
        for n, (at, block) in enumerate(shape.blocks.items()):
            if _copyable(tensors[at], launch.gpu) and block[-1] * tensors[at].element_size() >= 16:
                copied[n] = at, block
    if _HAS_PIPELINES and config.get("pipelined"):
        kernel, copied, options["maxnreg"] = launch.kernel, launch.options["copies"], 168
    compiled: Any = None

    def learn(tensors: Sequence[Any], scalars: Sequence[float]) -> Again:
        examples = copied
        if _HAS_BLOCKS:
            examples = [x and (x[0], _blocks(tensors[x[0]], x[1])) for x in copied]
            for _, example in [x for x in examples if x]:
                example.base = None  # or the tensor would stay alive
        return _again(launch, config, examples, len(constants), shape.programs)

    def start(tensors: Sequence[Any], scalars: Sequence[float]) -> _Launched:
        nonlocal compiled
        blocks = [x and _blocks(tensors[x[0]], x[1]) for x in copied] if _HAS_BLOCKS else copied
        args = (
            *map(_argument, tensors, tails),
            *blocks,
            *scalars,
            *launch.sizes,
            *constants,
            *last,
        )
        # Triton compiles in alignments and some integers. Short of those, its lookup can be spared.
        usual = all(map(_is_aligned, tensors)) and all(type(x) is float for x in scalars)
        if usual and compiled:
            compiled[grid](*args)
            return _Launched(compiled, grid, args, learn)
        binary = _vetted(kernel, config).run(*args, grid=grid, warmup=False, **options)
        compiled = binary if usual else compiled
        return _Launched(binary, grid, args, learn)

    return start


def _grid(launch: _Launch, config: Config, programs: int) -> tuple[Any, tuple[Any, ...]]:
    """The grid, and the last argument of a kernel that may be persistent."""
    if config.get("persistent"):
        return (min(config["persistent"] * launch.gpu.sms, programs), 1, 1), (programs,)
    if _HAS_PIPELINES and config.get("pipelined"):
        return (programs, 1, 1), (programs,)
    return (programs, 1, 1), (None,) * ("persistent" in config)


def _again(launch: _Launch, config: Config, copied: list[Any], constants: int, first: int) -> Again:
    """A launcher skips what is compiled in, so None takes its place. `first` counts programs."""
    skipped = (None,) * constants
    tables: list[int | None] = [None] * len(launch.layouts)

    def again(programs: int, sizes: Any, tensors: Sequence[Any], scalars: Any) -> Any:
        grid, last = _grid(launch, config, programs)
        if config.get("persistent") and _kind(programs) != _kind(first):
            return None
        if _HAS_PIPELINES and config.get("pipelined") and _kind(programs) != _kind(first):
            return None
        rest = (*sizes, *skipped, *last)
        if _HAS_LISTS:
            listed = [not isinstance(tensor, torch.Tensor) for tensor in tensors]
            tensors = list(map(_stacked, tensors))
        tails = [(None, *tensor.stride()) for tensor in tensors]
        if _HAS_BLOCKS:
            makers = [
                x and _describer(x[0], x[1], tensors[x[0]].shape, tensors[x[0]].stride())
                for x in copied
            ]
            copies = any(makers)

        def arrange(pointers: Sequence[int], tensors: Any, scalars: Any) -> Any:
            seconds, blocks = tables, copied
            if _HAS_LISTS and len(pointers) > len(tails):
                spare = list(pointers[len(tails) :])
                seconds = [spare.pop(0) if x else None for x in listed]
            if _HAS_BLOCKS and copies:
                blocks = [make and make(tensors) for make in makers]
            heads = zip(pointers, seconds, strict=False)
            return *map(operator.add, heads, tails), *blocks, *scalars, *rest

        return grid, arrange

    return again


def _blocks(tensor: torch.Tensor, block: Any) -> Any:
    if _HAS_PIPELINES and hasattr(block, "describe"):
        return block.describe(tensor)
    from triton.tools.tensor_descriptor import TensorDescriptor

    return TensorDescriptor.from_tensor(tensor, list(block)) if _is_aligned(tensor) else None


def _argument(tensor: Listed, tail: tuple[Any, ...]) -> tuple[Any, ...]:
    if _HAS_LISTS and not isinstance(tensor, torch.Tensor):
        table, unit = _table(tensor, 0)
        return tensor[0], table, tail[0], tl.constexpr(unit), *tail[2:]
    return tensor, None, *tail
