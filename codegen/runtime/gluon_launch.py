"""Picks a pipelined kernel's config and launches it, or else leaves a call to its Triton form."""

import itertools
import math
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from codegen.runtime.configs import Config, _Guess, _Shape, _Tile
from codegen.runtime.gluon_names import _gl
from codegen.runtime.gpu import _Gpu
from codegen.runtime.launch import (
    Start,
    _copyable,
    _is_aligned,
    _is_wide,
    _Launch,
    _reaches_far,
)
from codegen.runtime.triton_launch import _TYPES, _bind

_MULTIPLIED = {"f16": torch.float16, "bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}
_STORED_BYTES = 16384  # of the buffer that a consumer's stored tile goes through
_MOST_HELD = 200  # registers for tiles, of the 232 or 240 that a consumer's thread has
_SPARE_BYTES = 2048  # of shared memory, for barriers and reductions
_COMPILED_IN = "stages", "ahead", "turns", "beside", "persistent"
_UNPIPELINED: set[str] = set()  # why kernels ran in their Triton form


def _settled(config: Config) -> Config:
    """What both forms must agree on. The merge of the parts is planned for their count."""
    return {knob: x for knob, x in config.items() if knob.startswith(("precision", "split"))}


def _split(gpu: _Gpu, shape: Callable[[Config], _Shape], config: Config, usual: Config) -> Config:
    """As many parts as run at once, but no more programs than the Triton form finds work for."""
    for knob in (x for x in config if x.startswith("split")):
        ours, theirs = (
            shape(x | {knob: 2}).programs - shape(x | {knob: 1}).programs for x in (config, usual)
        )
        parts = min(gpu.sms, theirs * usual[knob]) // max(ours, 1)
        config = config | {knob: 1 << max(parts.bit_length() - 1, 0)}
    return config


def _longest(tiles: Mapping[str, _Tile]) -> float:
    loops = [tile.extent for tile in tiles.values() if tile.role == "loop"]
    return max((math.inf if extent is None else extent for extent in loops), default=0)


def _is_sparse(
    gpu: _Gpu,
    tiles: Mapping[str, _Tile],
    shape: Callable[[Config], _Shape],
    config: Config,
    usual: Config,
) -> bool:
    """Whether its large tiles leave half of the GPU idle for long, where the usual ones do not."""
    programs = 2 * shape(config).programs
    return 1024 < _longest(tiles) < math.inf and 0 < programs <= min(gpu.sms, shape(usual).programs)


class _Box(typing.NamedTuple):
    """The tiles of one access, which go through shared memory."""

    at: int  # the tensor's place among the arguments
    dtype: torch.dtype
    use: (
        str  # "looped", "held" if it is loaded outside the loop, "stored", or "staged" by consumers
    )
    dims: tuple[int, ...]  # only the second, if the loader gathers rows that lie anywhere
    sizes: tuple[int, int]
    steps: tuple[tuple[int, ...], ...] = ((), ())  # that a tile's start along each is made of
    halved: bool = False  # each consumer has half of the first dimension
    multiplied: bool = False
    along: int | None = None  # which of its two dimensions memory must run along

    @property
    def block(self) -> tuple[int, int]:
        """What one copy moves."""
        rows, columns = self.sizes[0] // (1 + self.halved), self.sizes[1]
        most = _STORED_BYTES // rows // self.dtype.itemsize if self.use == "stored" else columns
        return rows, min(columns, most)

    def shared_bytes(self, config: Config) -> int:
        slots: int = {"looped": config["stages"], "held": config["ahead"]}.get(self.use, 1)
        parts = 1 + (self.halved or self.use == "staged")
        return slots * parts * math.prod(self.block) * self.dtype.itemsize

    def placed(self, tensor: torch.Tensor, gpu: _Gpu) -> "_Copy | None":
        """How the copy engine (TMA) can address a tensor that is laid out like this one."""
        if self.use == "staged":
            return _Copy((), (), False)
        if len(self.dims) == 1:
            whole = [*self.steps[0], tensor.shape[-1]]
            aligned = not any(n * self.dtype.itemsize % 16 for n in whole)
            return _Copy((), (), False) if aligned and _copyable(tensor, gpu) else None
        others = [dim for dim in range(tensor.ndim) if dim not in self.dims]
        along = 1 if self.use == "stored" else self.along
        for turned in (False, True) if along is None else (along == 0,):
            way = -1 if turned else 1
            order, block = (*others, *self.dims[::way]), self.block[::way]
            # A store is cut off at the tensor's edge in whole words.
            whole = [*self.steps[::way][1], *[tensor.shape[-1]] * (self.use == "stored")]
            aligned = not any(n * self.dtype.itemsize % 16 for n in whole)
            if aligned and _copyable(tensor.permute(order), gpu):
                return _Copy(order, (*[1] * len(others), *block), turned)
        return None


class _Copy(typing.NamedTuple):
    order: tuple[int, ...]  # of the tensor's dimensions for the copy engine, if that is used
    block: tuple[int, ...]
    turned: bool

    def describe(self, tensor: torch.Tensor) -> Any:
        block, view = list(self.block), tensor.permute(self.order)
        layout = _gl.NVMMASharedLayout.get_default_for(block, _TYPES[tensor.dtype])
        described = _gl.TensorDescriptor(tensor, list(view.shape), view.stride(), block, layout)
        described.order = self.order
        return described


class _Pipeline(typing.NamedTuple):
    """A kernel's second form. A config with `pipelined` is for that one."""

    kernel: typing.Any
    # For a config: its boxes, unless it may not run, and a consumer's bytes in registers for a row.
    needs: typing.Any
    plain: typing.Any  # for a record: the configs of the Triton form
    rows: str  # the tile that the consumers share out
    overlapped: bool = False  # arithmetic runs beside its dots
    even: bool = False  # its programs take as long as their neighbours
    banded: bool = False  # if not, whether they get shorter along the last index of the grid
    by_columns: bool = False  # each consumer has all of the rows after all
    windowed: bool = False  # its loop is short, and so much code that it must be kept small
    tall: bool = False  # a consumer has room for twice the usual rows

    def choices(
        self,
        gpu: _Gpu,
        tiles: Mapping[str, _Tile],
        shape: Callable[[Config], _Shape],
        recorded: Config,
        pins: Config,
    ) -> Iterator[Config]:
        """The configs of this form that can run here, the best first, and then the other's."""
        plain = self.plain(_settled(recorded) if recorded.get("pipelined") else recorded)
        usual = next(plain)
        if gpu.arch not in _gl.archs:
            _UNPIPELINED.add("pipelines need a Hopper GPU and Triton 3.6")
        elif recorded.get("pipelined", 1):
            pins = {k: x for k, x in pins.items() if k not in ("warps", "stages", "tma")}
            pins |= _settled(recorded) if recorded.get("pipelined") else {}
            found = self._candidates(gpu, tiles, shape, usual, pins)[:3]
            if found and recorded.get("pipelined"):
                whole = {k: usual[k] for k, tile in tiles.items() if tile.role == "whole"}
                if theirs := self._fitted(gpu, shape, found[0] | recorded | whole | pins):
                    yield theirs
            found = [x for x in found if not _is_sparse(gpu, tiles, shape, x, usual)]
            for config in (x for x in found if _settled(x) == _settled(found[0])):
                # Triton may take more shared memory than was left for it.
                for stages in range(config["stages"], 1, -1)[:2]:
                    guess = _Guess(config, stages=stages)  # so it is refused if it spills
                    guess.microseconds = getattr(usual, "microseconds", 0)  # to weigh a wide form
                    yield guess
                    if guess.spills:
                        break
            _UNPIPELINED.add("no config of a pipeline suits these types and sizes")
            if found and _settled(found[0]) != _settled(usual):
                usual = next(plain := self.plain(_settled(found[0])))
        yield usual
        yield from plain

    def _candidates(
        self,
        gpu: _Gpu,
        tiles: Mapping[str, _Tile],
        shape: Callable[[Config], _Shape],
        usual: Config,
        pins: Config,
    ) -> list[Config]:
        def sizes(knob: str, tile: _Tile) -> Sequence[int]:
            if knob in pins or tile.role == "whole":
                return [usual[knob]]
            most = 256 if tile.role == "grid" else 128 if self.overlapped else 64
            most = 64 if self.windowed and tile.role == "loop" else most
            fitting = max(tile._replace(most=most).largest, 64)
            usable = [
                n for n in (256, 128, 64, 32) if max(tile.least, tile.least_16) <= n <= fitting
            ]
            if knob == self.rows:
                return [64] if self.by_columns else [128, 256][: 1 + (self.tall and 256 in usable)]
            return usable

        def cost(config: Config) -> float:
            """Whole waves of programs, each of which pays for its edges."""
            time = math.ceil(shape(config).programs / gpu.sms)
            step = 32 if self.overlapped else 4  # what an iteration costs besides, in terms
            for knob, tile in tiles.items():
                time *= config[knob] + 32 if tile.role == "grid" else 1 + step / config[knob]
            return time * (1.5 if config["stages"] < 3 and not self.overlapped else 1)

        def area(config: Config) -> int:
            return math.prod(config[knob] for knob, tile in tiles.items() if tile.role == "grid")

        longest, is_split = _longest(tiles), any(knob.startswith("split") for knob in usual)
        rows = tiles[self.rows].extent
        is_thin = is_split or self.by_columns or longest > 1024 and not self.overlapped
        if is_thin and rows and rows <= (32 if self.by_columns else 64):
            return []  # memory sets the time, and most of each product would be padding
        # In a band of a quarter as many runs as blocks, each two waves of short programs even out.
        short = self.banded and (longest <= 2048 or self.windowed)
        band = max(gpu.sms // 4, 1) if short else 2 if 8192 < longest < math.inf else 8
        config = usual | {"pipelined": 1, "warps": 4, "stages": 6}
        config |= {
            "persistent": int((self.even or short) and not is_split),
            "group": band if self.banded else 8,
        }
        # Where the dots are the smaller part of the work, waiting for a turn at them costs more.
        depth = max((usual[k] for k, tile in tiles.items() if tile.role == "whole"), default=128)
        paced = self.overlapped and depth > 64 and not (self.windowed or self.by_columns)
        config |= dict.fromkeys(("turns", "beside"), int(paced)) | pins
        options = itertools.product(*itertools.starmap(sizes, tiles.items()))
        tiled = (config | dict(zip(tiles, x, strict=True)) for x in options)
        fitted = (self._fitted(gpu, shape, _split(gpu, shape, x, usual) | pins) for x in tiled)
        least = 0 if self.overlapped else min(area(usual), 128 * 128)  # or memory sets the time
        ranked = sorted((x for x in fitted if x and area(x) >= least), key=cost)
        if self.overlapped:
            return ranked
        return [next(same) for _, same in itertools.groupby(ranked, area)]  # those spill alike

    def _fitted(
        self, gpu: _Gpu, shape: Callable[[Config], _Shape], config: Config
    ) -> Config | None:
        """With no more stages than there is room for. None if it cannot run."""
        (boxes, held), modes = self.needs(config), shape(config).modes
        rows, widest = (
            (config[self.rows], 512) if self.by_columns else (config[self.rows] // 2, 256)
        )
        types = {box.dtype for box in boxes if box.multiplied}
        is_uniform = len(types - {_MULTIPLIED["fp8"]}) < 2
        if not (boxes and is_uniform and types == set(map(_MULTIPLIED.get, modes))):
            return None
        if rows not in (64, 128) or held * rows / 512 > _MOST_HELD:
            return None
        sizes = ((size, box.dtype.itemsize) for box in boxes for size in box.sizes)
        if not all(max(32 // item, 16) <= size <= widest for size, item in sizes):
            return None
        depths = itertools.product(
            range(2, config["stages"] + 1), (1, 1 + bool(config["persistent"]))
        )
        options = (config | {"stages": stages, "ahead": ahead} for stages, ahead in depths)
        room = gpu.shared - _SPARE_BYTES
        fitting = (x for x in options if sum(box.shared_bytes(x) for box in boxes) <= room)
        # Past three stages, it pays more to load the next program's own tiles ahead.
        return max(
            fitting, key=lambda x: (min(x["stages"], 3), x["ahead"], x["stages"]), default=None
        )

    def bind(self, launch: _Launch, shape: _Shape, tensors: Sequence[torch.Tensor]) -> Start:
        """Tensors that the copy engine refuses go to a launch of the Triton form."""
        config, boxes = launch.config, self.needs(launch.config)[0]
        copies = [box.placed(tensors[box.at], launch.gpu) for box in boxes]
        options = {name: x for name, x in launch.options.items() if name != "pipeline"}
        same = launch.shape, launch.sizes, launch.layouts
        others: list[_Launch] = []

        def plainly(tensors: Sequence[Any], scalars: Sequence[float]) -> None:
            if not others:
                _UNPIPELINED.add("the copy engine (TMA) cannot address these tensors")
                choices = self.plain(_settled(config))
                others.append(_Launch(launch.kernel, launch.gpu, choices, *same, **options))
            others[0](tensors, scalars)

        if not (copies and all(copies)) or _is_wide(tensors) or _reaches_far(shape):
            return plainly
        placed = [(box.at, x) for box, x in zip(boxes, copies, strict=True) if x and x.order]
        own = _Launch(
            self.kernel, launch.gpu, itertools.repeat(config), *same, **options, copies=placed
        )
        constants = {f"_{k.upper()}": config[k] for k in _COMPILED_IN}
        constants["_BAND"] = config["group"]
        constants["_TURNED"] = sum(x.turned << n for n, x in enumerate(copies) if x)
        start = _bind(
            own, shape._replace(constants=shape.constants | constants, blocks={}), tensors
        )
        return lambda tensors, scalars: (
            start if all(_is_aligned(tensors[box.at]) for box in boxes) else plainly
        )(tensors, scalars)
