"""Compiles and launches a Helion kernel."""

import functools
import inspect
import itertools
from collections.abc import Sequence
from typing import Any

import helion
import helion.language as hl
import torch

from codegen.runtime.configs import _Shape
from codegen.runtime.descriptors import _describer
from codegen.runtime.direct import _kind
from codegen.runtime.facts import _HAS_LISTS
from codegen.runtime.launch import (
    Again,
    Start,
    _copyable,
    _is_aligned,
    _is_wide,
    _Launch,
    _Launched,
    _Layout,
    _reaches_far,
    _span,
    _stacked,
    _steady,
    _table,
)
from codegen.runtime.vetting import _vetted

_COMPILED: dict[object, Any] = {}
_ANY_STRIDE = 16  # for a dimension of size 1: it is never stepped along, and keeps loads aligned
# Later releases of Triton fuse a product with a sum only if they are asked to.
_FUSING = functools.partial(helion.runtime.triton.launcher.default_launcher, enable_fp_fusion=True)


def _bind(launch: _Launch, shape: _Shape, tensors: Sequence[torch.Tensor]) -> Start:
    """The function that launches a kernel on tensors laid out like these."""
    wide = _is_wide(tensors) or _reaches_far(shape)
    config, index = launch.config, torch.int64 if wide else torch.int32
    pairs = list(zip(tensors, launch.layouts, strict=True))
    strides = [_inner_strides(tensor, layout) for tensor, layout in pairs if not layout.flat]
    steady = all(map(all, strides))
    named = shape.constants | {launch.options["steady"]: steady}
    if "index" in launch.options:
        named[launch.options["index"]] = index
    constants = [
        named[name] for name in inspect.signature(launch.kernel).parameters if name in named
    ]
    plain = all(tensor.numel() and not layout.flat for tensor, layout in pairs)
    # The copy engine is compiled in, so every tensor that it might load has to suit it.
    copies = config.get("tma") and all(
        _copyable(t, launch.gpu) and 1 not in t.shape for t in tensors
    )
    compiled = {}

    def start(tensors: Sequence[Any], scalars: Sequence[float]) -> _Launched | None:
        tma = copies and all(map(_is_aligned, tensors))
        variant: tuple[Any, ...] = (tma,)
        if not plain:
            groups = list(map(_arguments, tensors, launch.layouts))
            tensors = [argument for group in groups for argument in group]
            variant += tuple(group[1][0] for group in groups if len(group) > 2)
        args = (*tensors, *scalars, *launch.sizes, *constants)
        if variant not in compiled:
            compiled[variant] = _compile(launch, shape, index, tma, args, (*constants, *strides))
        host, launched = compiled[variant], []
        learn = functools.partial(_again, host, launch.layouts, launch.sizes, constants)

        def launcher(kernel: Any, grid: Any, *given: Any, **options: Any) -> None:
            binary = _FUSING(_vetted(kernel, config), grid, *given, **options)
            launched.append(_Launched(binary, grid, given, learn, relative=True))

        host(*args, _launcher=launcher)
        return launched[0] if len(launched) == 1 else None

    return start


def _idle_stride(tensor: torch.Tensor) -> int:
    """A line keeps its steps of one element, by which a kernel reaches the rest of a list."""
    return _ANY_STRIDE if tensor.ndim > 1 else 1


def _handed(host: Any, *args: Any) -> Any:
    """The Triton kernel, the grid and the arguments that Helion's host code would launch."""
    found = []
    host(*args, _launcher=lambda *given, **options: found.append(given))
    return found[0]


def _again(
    host: Any,
    layouts: Sequence[_Layout],
    sizes: tuple[int, ...],
    constants: Sequence[Any],
    tensors: Sequence[Any],
    scalars: Sequence[float],
) -> Again | None:
    """Sees where the host code puts each tensor and float. It works out the rest for each size."""
    # Each is an object of its own, to be known by its identity.
    apart = [x.detach() if isinstance(x, torch.Tensor) else x for x in tensors]
    groups = list(map(_arguments, apart, layouts))
    sources = [group[0] for group in groups]
    sources += [g[2] for g, x in zip(groups, apart, strict=True) if isinstance(x, (list, tuple))]
    fresh = [x * 1.0 if type(x) is float else x for x in scalars]
    sources += [x if type(x) is float else None for x in fresh]
    kernel, _, *args = _handed(host, *itertools.chain(*groups), *fresh, *sizes, *constants)
    order, others, described = _origins(kernel, args, sources)
    flat = any(layout.flat for layout in layouts)

    def again(programs: int, sizes: Any, tensors: Any, scalars: Any) -> Any:
        if described and not all(map(_is_aligned, tensors)):
            return None
        if flat:
            tensors = itertools.chain(*map(_arguments, tensors, layouts))
        _, grid, *handed = _handed(host, *tensors, *scalars, *sizes, *constants)
        rest, makers = [], []
        for at, fixed, known in others:
            if (handed[at] if fixed else _kind(handed[at])) != known:
                return None
            rest.append(handed[at])
        for at, source in described:
            makers.append(
                (at, _describer(source, handed[at], handed[at].shape, handed[at].strides))
            )

        def arrange(pointers: Sequence[int], tensors: Any, scalars: Any) -> Any:
            values = (*pointers, *scalars, *rest)
            args = [values[at] for at in order]
            for at, make in makers:
                args[at] = make(tensors)
            return args

        return grid, arrange

    return again if len(order) == len(args) else None


def _origins(kernel: Any, args: Sequence[Any], sources: Sequence[Any]) -> tuple[Any, Any, Any]:
    """For each argument that it can account for, its place among the sources and then the others.

    Also those others, with what is compiled in of them, and the descriptors with their tensors.
    """
    order: list[int] = []
    others: list[tuple[int, bool, Any]] = []
    described = []
    for at, arg in enumerate(args):
        given = arg.base if hasattr(arg, "block_shape") else arg
        places = [n for n, source in enumerate(sources) if source is given and given is not None]
        if places:
            order.append(places[0])
            described += [(at, places[0])] * (given is not arg)
        elif (fixed := kernel.params[at].is_constexpr) or type(arg) is int:
            order.append(len(sources) + len(others))
            others.append((at, fixed, arg if fixed else _kind(arg)))
    return order, others, described


def _inner_strides(tensor: torch.Tensor, layout: _Layout) -> tuple[int, ...]:
    """The strides that are compiled in. One that varies is 0: Helion cannot fix it either."""
    known = zip(tensor.shape, tensor.stride(), _steady(tensor, layout), strict=True)
    strides = [
        _idle_stride(tensor) if size == 1 else stride * steady for size, stride, steady in known
    ]
    return tuple(strides[max(layout.dynamic, default=0) :]) if tensor.numel() else (0,)


def _arguments(tensor: Any, layout: _Layout) -> tuple[Any, ...]:
    """What a kernel takes for one tensor. A flat one is a line of elements, and its strides."""
    whole = _stacked(tensor)
    if not whole.numel():  # a line has to start somewhere
        tensor = whole = whole.new_empty([2] * whole.ndim)
    if not layout.flat:
        return (whole,)
    known = zip(whole.stride(), _steady(whole, layout), strict=True)
    strides = tuple(hl.constexpr(stride) if steady else stride for stride, steady in known)
    line = whole.as_strided((_span(whole),), (1,))
    if _HAS_LISTS and layout.listed and isinstance(tensor, torch.Tensor):
        return line, strides, line.new_empty(2, dtype=torch.int64), hl.constexpr(False)
    if _HAS_LISTS and layout.listed:
        table, unit = _table(tensor, whole.data_ptr())
        return (
            line,
            (hl.constexpr(unit // whole.element_size()), *strides[1:]),
            table,
            hl.constexpr(True),
        )
    return line, strides


def _compile(
    launch: _Launch,
    shape: _Shape,
    index: torch.dtype,
    tma: bool | None,
    args: tuple[Any, ...],
    fixed: tuple[Any, ...],
) -> Any:
    """Compiles with a fixed config, once for all sizes: nothing is ever tuned at a call."""
    config, rank = launch.config, launch.options["rank"]
    order = list(reversed(range(rank)))  # Helion's first dimension varies fastest
    settings = {"num_warps": config["warps"], "num_stages": config["stages"]}
    if config.get("group", 1) > 1:
        order[:2] = order[1::-1]
        settings["l2_groupings"] = [config["group"]]
    if "recurrences" in launch.options:
        stages = [config["stages"] * flag for flag in launch.options["recurrences"]]
        settings["range_num_stages"] = [0, *stages]
    if tma:
        settings["indexing"] = "tensor_descriptor"
    if tma and args[0].is_cuda and "persistent" in config:
        # Those made on the device slow a product down, and cannot take the blocks of a `for`.
        settings["host_tensor_descriptors"] = True
    if config.get("persistent") and args[0].is_cuda:
        settings |= {
            "pid_type": "persistent_interleaved",
            "num_sm_multiplier": config["persistent"],
        }
    if rank > 1:
        settings["loop_orders"] = [order]
    modes = [mode.removesuffix("_native") for mode in shape.modes]
    precision = next((mode for mode in ("ieee", "tf32x3", "tf32") if mode in modes), "ieee")
    fixed += tuple(
        x for arg in args if isinstance(arg, tuple) for x in arg if not isinstance(x, int)
    )
    key = launch.kernel, repr(settings), index, precision, *fixed
    if key not in _COMPILED:
        _COMPILED[key] = helion.kernel(
            launch.kernel,
            config=helion.Config(**settings),
            static_shapes=False,
            index_dtype=index,
            dot_precision=precision,
            # Later releases advise approximations that the spec has not asked for.
            ignore_warnings=[
                x for name, x in helion.exc.__dict__.items() if name == "FastMathUnused"
            ],
        )
    kernel = _COMPILED[key]
    return kernel.bind(tuple(map(_example, args))).compile_config(kernel.configs[0])


def _example(arg: Any) -> Any:
    """A stand-in to compile with. Helion would take two arguments that are one tensor for the
    same from then on, and would drop the masks along a dimension of size 1."""
    if not isinstance(arg, torch.Tensor):
        return arg
    if 1 not in arg.shape:
        return arg.detach()
    strides = [
        _idle_stride(arg) if size == 1 else stride
        for size, stride in zip(arg.shape, arg.stride(), strict=True)
    ]
    room = arg.detach() if sum(strides) < _span(arg) else arg.new_empty(sum(strides) + 1)
    return room.as_strided([2] * arg.ndim, strides)
