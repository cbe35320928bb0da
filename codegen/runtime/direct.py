"""Hands a compiled kernel straight to its launcher, and to new sizes that it suits."""

import contextvars
import functools
import math
import operator
import typing
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

from codegen.runtime.checks import Listed, _as_bytes
from codegen.runtime.configs import Config, _Shape
from codegen.runtime.descriptors import _unwrapped
from codegen.runtime.facts import _HAS_CODES, _HAS_COPIES, _HAS_INTEGERS, _HAS_LISTS, _IS_SUBMISSION
from codegen.runtime.gpu import _check_grid, _Gpu
from codegen.runtime.launch import (
    _NARROW,
    Again,
    Arrange,
    Start,
    _addresses,
    _empty,
    _Launch,
    _Launched,
    _Layout,
    _stacked,
    _steady_strides,
    _table,
)

_PLANS: dict[object, Any] = {}
_VARIANTS: dict[object, dict[object, "_Variant"]] = {}  # by kernel and config, then by form
_KNOBS = triton.knobs.runtime


def _once(function: Callable[..., Any], *arguments: Any) -> Any:
    found = _PLANS.get((function, arguments))
    if found is None:
        if len(_PLANS) >= 4096:
            _PLANS.clear()
        found = _PLANS[function, arguments] = function(*arguments)
    return found


def _typical(
    sizes: tuple[int, ...],
    tuned: tuple[tuple[int, ...], ...],
    exact: Callable[..., object] | None = None,
) -> Sequence[int]:
    """The dynamic sizes to pick configs for: these, rounded up by less than an eighth.

    So a config depends on no earlier call. Rounding may not change what `exact` gives.
    """
    if sizes in tuned:
        return sizes
    rounded = [(n - 1 | (1 << (n >> 4).bit_length()) - 1) + 1 for n in sizes]
    return sizes if exact and exact(*rounded) != exact(*sizes) else rounded


def _kind(number: float) -> object:
    """All that Triton compiles in of an argument that is a number."""
    if type(number) is float:
        return None
    return number == 1, number % 16 == 0, -(2**31) <= number < 2**31


@functools.lru_cache(4096)
def _stride_form(strides: tuple[int, ...], layout: _Layout) -> str:
    known = zip(strides, _steady_strides(strides, layout), strict=True)
    return repr([s if steady else (_kind(s), math.gcd(s, 16), s > 0) for s, steady in known])


@functools.lru_cache(4096)
def _form(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, layout: _Layout
) -> object:
    """All that either back end compiles in of a tensor, but for its address.

    Helion tells the copy engine's sizes apart up to 256. AMD's loads differ from 2 GiB on.
    """
    span = sum(map(operator.mul, shape, strides)) - sum(strides) + 1
    sizes = [n.bit_length() if n < 256 else 9 + (n > _NARROW) for n in shape]
    return (
        _stride_form(strides, layout),
        dtype,
        span > _NARROW,
        span * dtype.itemsize < 2**31,
        *sizes,
    )


def _is_profiled() -> object:
    """Whether Triton has hooks to call around each launch."""
    enter, leave = _KNOBS.launch_enter_hook, _KNOBS.launch_exit_hook
    return getattr(enter, "calls", enter) or getattr(leave, "calls", leave)


def _unlisted(tensors: Sequence[Any], listed: Sequence[int], relative: bool) -> Any:
    """The first tensor in the place of each list, and the lists' tables after them all.

    None if a list's tensors are not all aligned alike.
    """
    plain = list(tensors)
    for at in listed:
        plain[at] = tensors[at][0]
        table, unit = _table(tensors[at], plain[at].data_ptr() * relative)
        if unit != 16:
            return None
        plain.append(table)
    return plain


def _agrees(plain: Any, direct: Any) -> bool:
    """Whether a launcher gets the same from both. It skips what is compiled in."""
    if isinstance(plain, tuple):
        return len(plain) == len(direct) and all(map(_agrees, plain, direct))
    if isinstance(plain, torch.Tensor):
        return direct in (plain.data_ptr(), -1)  # -1 stands for a list's table
    if direct is None or plain is direct or isinstance(plain, triton.language.constexpr):
        return True
    if hasattr(plain, "block_shape"):
        return _agrees(plain.base, direct.base.data_ptr())
    return bool(plain == direct)


class _Variant:
    """A compiled kernel that has run on aligned tensors."""

    def __init__(self, binary: Any, again: Again, listed: list[int], relative: bool) -> None:
        self.again, self.listed, self.relative = again, listed, relative
        driver, (self.run, spelled) = triton.runtime.driver.active, _unwrapped(binary)
        self.stream = functools.partial(driver.get_current_stream, driver.get_current_device())
        head = binary.function, binary.packed_metadata, None, None, None
        self.spelled = spelled or (lambda args: (*head, *args))
        self.keeps = bool(spelled) if _HAS_COPIES else True  # a descriptor keeps its tensor alive
        if getattr(binary.metadata, "global_scratch_size", 0):
            # Helion's own allocator looks the GPU up at each call, and is set in one thread only.
            device = torch.device("cuda", driver.get_current_device())
            context = contextvars.Context()
            context.run(triton.set_allocator, lambda size, *_: _empty((size,), torch.int8, device))
            self.run = lambda *args: context.copy().run(binary.run, *args)

    def bind(self, launch: "_Sized", grid: Sequence[int], arrange: Any, given: Any) -> Start:
        """For calls with the integers among the scalars `given`."""
        run, stream, (x, y, z) = self.run, self.stream, (*grid, 1, 1)[:3]
        integers = given and [None if type(n) is float else n for n in given]
        known: dict[object, Sequence[Any]] = {}  # the allocator soon repeats its addresses

        def start(tensors: Sequence[Any], scalars: Sequence[float]) -> Any:
            plain = tensors
            if _HAS_LISTS and self.listed:
                plain = _unlisted(tensors, self.listed, self.relative)
            if not plain or _is_profiled():
                return launch.plainly(tensors, scalars)
            key = *map(torch.Tensor.data_ptr, plain), *scalars
            if (args := known.get(key)) is None:
                if scalars and integers != [None if type(n) is float else n for n in scalars]:
                    return launch.bind(tensors, scalars)
                pointers: Any = key[: len(plain)]
                if math.gcd(16, *pointers) < 16:
                    return launch.plainly(tensors, scalars)
                args = self.spelled(arrange(pointers, plain, scalars))
                if self.keeps and all(scalars):  # a key cannot tell 0.0 from -0.0
                    if len(known) >= 128:
                        known.clear()
                    known[key] = args
            return run(x, y, z, stream(), *args)

        return start


class _Sized:
    """A kernel's launch at one call's sizes, with the config of `like`, planned at typical ones.

    `grid` gives the little that varies with the sizes. Only a form of arguments that is new, or
    unusual, needs the whole launch that `plan` makes, and the back end's own lookup.
    """

    start: typing.Any = None
    whole: typing.Any = None

    def __init__(
        self, like: _Launch, record: Any, plan: Any, grid: Any, known: tuple[Any, ...]
    ) -> None:
        self.like, self.record, self.plan, self.grid, self.known = like, record, plan, grid, known

    @property
    def gpu(self) -> _Gpu:
        return self.like.gpu

    @property
    def config(self) -> Config:
        return (self.whole or self.like).config

    def shape(self, config: Config) -> _Shape:
        return self.planned().shape(config)

    def planned(self) -> _Launch:
        if not self.whole:
            self.whole = self.plan(self.gpu, self.record, *self.known, _chosen=self.like.onward())
        return self.whole  # type: ignore[no-any-return]

    def __call__(self, tensors: Sequence[Listed], scalars: Sequence[float]) -> None:
        if _HAS_CODES:
            tensors = list(map(_as_bytes, tensors))
        (self.start or self.bind)(tensors, scalars)

    def plainly(self, tensors: Sequence[Listed], scalars: Sequence[float]) -> Any:
        whole = self.planned()
        before = whole.config
        launched = whole(tensors, scalars)
        if whole.config is not before:  # it did not fit
            self.like.config, self.like.variants = whole.config, None
        return launched

    if _IS_SUBMISSION:  # a board lets only Triton choose the queue that a kernel goes to
        bind: typing.Any = plainly
    else:

        def bind(self, tensors: Sequence[Any], scalars: Sequence[float]) -> Any:
            """Launches, and leaves in `start` the quickest way to do so again."""
            like = self.like
            config = like.config
            if self.config is not config:  # it fitted here, and gave way at other sizes
                self.start = self.plainly
                return self.plainly(tensors, scalars)
            programs, sizes, reach, facts = self.grid(like.gpu, config, *self.known)
            if not programs:
                return None
            if _HAS_INTEGERS and callable(reach):
                reach = reach(*scalars)
            stacked, key = tensors, [facts, reach > _NARROW, *map(_kind, (*scalars, *sizes))]
            if _HAS_LISTS:
                stacked = list(map(_stacked, tensors))
                key += map(operator.is_, stacked, tensors)
            for tensor, layout in zip(stacked, like.layouts, strict=True):
                key.append(_form(tensor.shape, tensor.stride(), tensor.dtype, layout))
            if like.variants is None:
                fixed = like.kernel, stacked[0].device, repr(config), *like.fixed
                like.variants = _VARIANTS.setdefault(fixed, {})
            variants = like.variants
            variant = variants.get(tuple(key))
            if variant and (found := variant.again(programs, sizes, tensors, scalars)):
                if programs > 2**20 and not config.get("persistent"):
                    _check_grid(like.gpu, programs, config["warps"])
                self.start = start = variant.bind(self, *found, scalars)
                return start(tensors, scalars)
            launched = self.plainly(tensors, scalars)
            self.start = self.bind
            if self.config is config and (
                learnt := _learn(launched, programs, sizes, tensors, scalars)
            ):
                variants[tuple(key)] = variant = learnt[0]
                self.start = variant.bind(self, *learnt[1], scalars)
            return None


def _learn(
    launched: _Launched | None,
    programs: int,
    sizes: tuple[int, ...],
    tensors: Sequence[Any],
    scalars: Sequence[float],
) -> tuple[_Variant, tuple[Sequence[int], Arrange]] | None:
    """None unless the kernel really ran, in the usual way, on just what a direct launch passes."""
    if not launched or not getattr(launched.binary, "function", None) or _is_profiled():
        return None
    lists = [[x] if isinstance(x, torch.Tensor) else x for x in tensors]
    aligned = all(math.gcd(16, *_addresses(members)) == 16 for members in lists)
    if not aligned or launched.binary.metadata.target.backend not in ("cuda", "hip"):
        return None
    again = launched.learn(tensors, scalars)
    if not again or not (found := again(programs, sizes, tensors, scalars)):
        return None
    listed = [at for at, x in enumerate(tensors) if x is lists[at]]
    firsts = [members[0] for members in lists]
    args = found[1]([x.data_ptr() for x in firsts] + [-1] * len(listed), firsts, scalars)
    if not _agrees((launched.grid, launched.args), (found[0], args)):
        return None
    return _Variant(launched.binary, again, listed, launched.relative), found
