"""What both back ends need to launch a kernel, and to know a call that they have seen."""

import functools
import itertools
import math
import operator
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
import triton

from codegen.runtime.bounds import _checks_bounds
from codegen.runtime.checks import Listed, _as_bytes
from codegen.runtime.configs import Config, _Shape
from codegen.runtime.facts import (
    _HAS_ABSENT,
    _HAS_CHECKS,
    _HAS_CODES,
    _HAS_INTEGERS,
    _HAS_LISTS,
    _HAS_MEMBERS,
    _IS_SUBMISSION,
    _LACKING,
)
from codegen.runtime.gpu import _check_grid, _Gpu, _has
from codegen.runtime.interpreter import _repair_interpreter
from codegen.runtime.lists import _Members
from codegen.runtime.memory import _any_lazy, _reach

Start = Callable[[Sequence[Any], Sequence[Any]], Any]  # takes the tensors and the scalars
# From addresses, their tensors and the scalars, the arguments of a compiled kernel's launcher.
Arrange = Callable[[Sequence[int], Sequence[Any], Sequence[Any]], Sequence[Any]]
# From the programs, sizes, tensors and scalars of a call, its grid and its `Arrange`.
Again = Callable[
    [int, tuple[int, ...], Sequence[Any], Sequence[Any]], tuple[Sequence[int], Arrange] | None
]

if typing.TYPE_CHECKING:

    def _bind(launch: "_Launch", shape: _Shape, tensors: list[torch.Tensor]) -> Start:
        """Each back end's module defines it."""


class _Layout(typing.NamedTuple):
    """How a kernel takes a tensor."""

    dynamic: tuple[int, ...]  # the dimensions whose sizes may vary between calls
    flat: bool = False
    listed: bool = False


class _Launched(typing.NamedTuple):
    """What a back end has just handed to Triton, and how to do without both next time."""

    binary: typing.Any
    grid: tuple[int, ...]
    args: tuple[typing.Any, ...]
    learn: typing.Any  # gives an `Again` for tensors and scalars of the same form, or None
    relative: bool = False  # a list's table counts from its first tensor


def _steady(tensor: torch.Tensor, layout: _Layout) -> list[bool]:
    """For each stride, whether it stays the same as the dynamic sizes change."""
    return _steady_strides(tensor.stride(), layout)


def _steady_strides(strides: tuple[int, ...], layout: _Layout) -> list[bool]:
    limit = min([strides[dim] for dim in layout.dynamic if strides[dim]], default=math.inf)
    return [
        stride < limit or stride == limit and dim >= layout.dynamic[-1] or stride == limit == 1
        for dim, stride in enumerate(strides)
    ]


def _span(tensor: torch.Tensor) -> int:
    """The elements from the first of a tensor to its last."""
    return _reach(tensor) // tensor.element_size() if tensor.numel() else 0


_NARROW = 2**31 - 2**20  # the margin covers the padding of a last tile


def _is_wide(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether offsets into these tensors need 64 bits."""
    return any(max(_span(t), *t.shape, 0) > _NARROW for t in tensors)


def _reaches_far(shape: _Shape) -> bool:
    """Whether the integers that a kernel holds in its offsets' type may need 64 bits."""
    reach = shape.constants.get("_reach", 0)
    return callable(reach) or reach > _NARROW


def _bind_either(launch: "_Launch", shape: _Shape, tensors: list[torch.Tensor]) -> Start:
    """For a kernel whose scalar arguments decide, at each call, how wide its offsets are."""
    reach = shape.constants["_reach"]
    starts = [
        _bind(launch, shape._replace(constants=shape.constants | {"_reach": bound}), tensors)
        for bound in (0, math.inf)
    ]
    return lambda given, scalars: starts[reach(*scalars) > _NARROW](given, scalars)


def _copyable(tensor: torch.Tensor, gpu: _Gpu) -> bool:
    """Whether the copy engine (TMA) can address aligned tensors that are laid out like this one."""
    if not _has(gpu, "tma"):
        return False
    *outer, inner = tensor.stride()
    steps = (stride * tensor.element_size() for stride in outer)
    sized = min(tensor.shape) > 0 and max(tensor.shape) < 2**31
    return sized and inner == 1 and all(outer) and not any(step % 16 for step in steps)


def _is_aligned(tensor: Listed) -> bool:
    return isinstance(tensor, torch.Tensor) and not tensor.data_ptr() % 16


def _is_mixed(tensors: Listed) -> bool:
    """Whether the tensors of a list differ in their strides. Kernels take one set for all."""
    return isinstance(tensors, (list, tuple)) and len({t.stride() for t in tensors}) > 1


def _stacked(tensors: Listed) -> torch.Tensor:
    """A tensor, or a view with the shape of a list and the strides within its tensors."""
    if isinstance(tensors, torch.Tensor):
        return tensors
    return tensors[0].expand(len(tensors), *tensors[0].shape)


_TABLES: dict[object, Any] = {}


def _table(tensors: Sequence[torch.Tensor], base: int) -> tuple[torch.Tensor, int]:
    """Where each tensor of a list starts, counted from `base`, and the unit in bytes."""
    first = tensors[0]
    return _on_device(_new_table, _addresses(tensors), base, first.element_size(), first.device)  # type: ignore[no-any-return]


def _addresses(tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    if _HAS_MEMBERS and isinstance(tensors, _Members):
        return tensors.addresses
    return tuple(map(torch.Tensor.data_ptr, tensors))


def _on_device(make: Callable[..., Any], *arguments: Any) -> Any:
    """A table that `make` copies to the device, which is the last of its arguments."""
    return make(*arguments) if _IS_SUBMISSION else _kept(make, arguments)


def _kept(make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A table is kept for the stream that made it, which orders its copy, its uses and its reuse.
    A CUDA graph may outlive that, so it gets a table of its own.
    """
    device, stream = arguments[-1], 0
    if _is_cuda(device):
        stream = torch._C._cuda_getCurrentRawStream(device.index)
        if stream and torch.cuda.is_current_stream_capturing():
            return make(*arguments)
    found = _TABLES.get((arguments, stream))
    if found is None:
        found = make(*arguments)
        # torch.compile warms its graphs up on another stream, in a pool where nothing may stay.
        if not stream or "torch._inductor.cudagraph_trees" not in sys.modules:
            if len(_TABLES) >= 1024:
                _TABLES.clear()
            _TABLES[arguments, stream] = found
    return found


def _new_table(
    addresses: Sequence[int], base: int, item: int, device: torch.device
) -> tuple[torch.Tensor, int]:
    starts = [address - base for address in addresses]
    unit = 16 if all(start % 16 == 0 for start in starts) else item
    return _sent([start // unit for start in starts], torch.int64, device), unit


def _sent(values: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    table = torch.tensor(values, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")
    return table.to(device, non_blocking=True)


class _Launch:
    """A kernel, with the first of its configs that the GPU has room for."""

    variants: typing.Any = None  # what has been compiled for its config, once that is looked up
    fixed: tuple[typing.Any, ...] = ()  # the consts, types and sizes that are not dynamic

    def __init__(
        self,
        kernel: Any,
        gpu: _Gpu,
        choices: Iterator[Config],
        shape: Callable[[Config], _Shape],
        sizes: tuple[int, ...],
        layouts: tuple[_Layout, ...],
        **options: Any,
    ) -> None:
        self.kernel, self.gpu, self.choices, self.shape = kernel, gpu, choices, shape
        self.sizes, self.layouts, self.options = sizes, layouts, options
        self.config = next(choices)
        self.start: Start | None = None
        self.idle = not shape(self.config).programs
        if not _IS_SUBMISSION and triton.knobs.runtime.interpret:
            _repair_interpreter()
        if "bounds" in _LACKING and _HAS_CHECKS and _checks_bounds():
            raise RuntimeError(_LACKING["bounds"])

    def onward(self) -> Iterator[Config]:
        return itertools.chain([self.config], self.choices)

    def __call__(self, tensors: Sequence[Listed], scalars: Sequence[float]) -> Any:
        if "lazy_tensors" in _LACKING and _any_lazy(*tensors):
            raise RuntimeError(_LACKING["lazy_tensors"])
        if _HAS_CODES:
            tensors = list(map(_as_bytes, tensors))
        if self.start:
            return self.start(tensors, scalars)
        while not self.idle:
            shape = self.shape(self.config)
            if not self.config.get("persistent"):
                _check_grid(self.gpu, shape.programs, self.config["warps"])
            bind = _bind
            if _HAS_INTEGERS and callable(shape.constants.get("_reach")):
                bind = _bind_either
            start = bind(self, shape, [_stacked(tensor) for tensor in tensors])
            try:
                launched = start(tensors, scalars)
            except triton.OutOfResources as error:
                smaller = next(self.choices, None)
                if smaller is None:
                    advice = "no config fits this GPU: give the kernel's long axes a `by`"
                    raise RuntimeError(advice) from error
                self.config = smaller
            else:
                self.start = start
                return launched
        return None


@functools.lru_cache(1024)
def _dense_strides(inner: tuple[int, ...]) -> tuple[int, ...]:
    """Of a contiguous tensor with these sizes after its first."""
    strides = [1]
    for size in reversed(inner):
        strides.append(strides[-1] * (size or 1))
    return tuple(strides[::-1])


_is_cuda = functools.cache(lambda device: device.type == "cuda")


def _empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """On a GPU, which must be the current one, it goes around the dispatcher."""
    if not (shape and _is_cuda(device)):
        return torch.empty(shape, dtype=dtype, device=device)
    guards: Any = torch._C._dynamo.guards
    return guards._empty_strided_cuda(shape, _dense_strides(shape[1:]), dtype)  # type: ignore[no-any-return]


def _allocate(
    name: str, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, zeroed: bool
) -> torch.Tensor:
    return _empty(shape, dtype, device).zero_() if zeroed else _empty(shape, dtype, device)


_STAND_INS: dict[object, torch.Tensor] = {}


def _stand_in(rank: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """What kernels take for an absent tensor. They never touch it, but Helion needs elements."""
    found = _STAND_INS.get((rank, dtype, device))
    if found is None:
        found = _empty((2,) * rank, dtype, device)
        if not _IS_SUBMISSION and _is_outside_graphs(device):
            _STAND_INS[rank, dtype, device] = found
    return found


def _is_outside_graphs(device: torch.device) -> bool:
    """Whether new memory is sure to belong to no CUDA graph, as on the default stream."""
    return not (_is_cuda(device) and torch._C._cuda_getCurrentRawStream(device.index))


def _signature(tensors: Listed) -> tuple[object, ...]:
    if _HAS_ABSENT and tensors is None:
        return (None,)
    if isinstance(tensors, (list, tuple)):
        return tuple((t.shape, t.stride(), t.dtype, t.device) for t in tensors)
    return tensors.shape, tensors.stride(), tensors.dtype, tensors.device, None


def _fits_nothing(*later: Any) -> bool:
    return False


def _guard(*arguments: Any) -> Callable[..., object]:
    """A quick test that later arguments have these shapes, strides, types and devices.

    A nested tensor must never reach it, since that would abort the process.
    """
    if _any_lazy(*arguments):  # they need copies, so the next call must not pass either
        return _fits_nothing
    if _HAS_ABSENT and any(x is None for x in arguments):
        absent = [x is None for x in arguments]
        rest = _guard(*(x for x in arguments if x is not None))
        return lambda *later: (
            [x is None for x in later] == absent and rest(*[x for x in later if x is not None])
        )
    if _HAS_LISTS and any(isinstance(x, (list, tuple)) for x in arguments):
        forms = [(type(x), len(x) if isinstance(x, (list, tuple)) else None) for x in arguments]
        fits = _guard(*_members(arguments, forms))
        return lambda *later: (tensors := _members(later, forms)) and fits(*tensors)
    guards: Any = torch._C._dynamo.guards.TensorGuards
    return guards(*arguments, dynamic_dims_sizes=None, dynamic_dims_strides=None).check  # type: ignore[no-any-return]


def _members(arguments: Sequence[Any], forms: Sequence[tuple[Any, int | None]]) -> Any:
    """All the tensors in one list. None unless each argument has its form: a type and a length."""
    tensors: list[torch.Tensor] = []
    for argument, (kind, count) in zip(arguments, forms, strict=True):
        if type(argument) is not kind or count and len(argument) != count:
            return None
        tensors += argument if count else [argument]
    return None if any(map(operator.attrgetter("is_nested"), tensors)) else tensors


_LAUNCHERS: dict[object, Callable[..., Any]] = {}
_recent = None  # the launcher of the last call
