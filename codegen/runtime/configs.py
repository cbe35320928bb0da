"""How a generated file picks a kernel's config: schedule, then tuning, then a heuristic."""

import math
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from codegen.runtime.gpu import _Gpu, _has

Config = dict[str, typing.Any]
Fill = tuple[str, int | None]  # the knob that fills the GPU, and a bound on the work it divides

_TUNED: list[tuple[str, str, tuple[int | str, ...], tuple[int, ...], bool, dict[str, Config]]] = []


class _Tile(typing.NamedTuple):
    role: str  # "grid", "loop", or "whole" for an axis that one tile must cover
    extent: int | None
    least: int
    most: int
    wide: bool = False  # memory runs along it
    least_16: int = 0  # Triton 3.6 miscompiles a narrower one for Hopper, in a 16-bit product
    reread: bool = False  # it is read more than once, unless one tile covers it

    @property
    def largest(self) -> int:
        size = self.most if self.extent is None else max(_power_of_two(self.extent), self.least)
        return size if self.role == "whole" else min(size, self.most)


class _Shape(typing.NamedTuple):
    """What follows from a config: the kernel's constants, and estimates of what it needs."""

    constants: dict[str, typing.Any]
    modes: tuple[str, ...] = ()
    programs: int = 1
    held: int = 0  # elements of dot results
    dots: tuple[tuple[int, int], ...] = ()  # the rows and columns of each product
    plain: int = 0  # elements of the largest other tile
    staged: int = 0  # bytes of shared memory for each stage of a loop
    shared: int = 0  # and bytes besides
    # What the copy engine may load, by the tensor's place among the arguments.
    blocks: dict[int, tuple[int, ...]] = {}  # noqa: RUF012


def _power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def _halve(config: Config, tiles: Mapping[str, _Tile], knobs: Iterable[str]) -> bool:
    """Halves the largest of these tiles that can be. Returns whether one could."""
    knobs = [k for k in knobs if tiles[k].role != "whole" and config[k] > tiles[k].least]
    if knobs:
        config[max(knobs, key=lambda k: config[k] / (8 if tiles[k].wide else 1))] //= 2
    return bool(knobs)


def _heuristic(
    gpu: _Gpu,
    tiles: Mapping[str, _Tile],
    shape: Callable[[Config], _Shape],
    config: Config,
    free: Sequence[str],
    fill: Fill | None,
) -> None:
    """Finds the largest `free` tiles that fit in registers and give every multiprocessor work."""
    grid, loops = ([k for k in free if tiles[k].role == role] for role in ("grid", "loop"))
    narrow = _is_narrow(shape(config))
    room = 12288 if not narrow else 16384 if "fp8" in shape(config).modes else 32768
    while shape(config).held > room and _halve(config, tiles, grid or free):
        pass
    # A loop along memory is best taken in few steps, so the other tiles give way to it.
    along = any(tiles[k].wide for k in loops)
    first = [k for k in free if not (along and tiles[k].wide)]
    once = [k for k in loops if tiles[k].reread]
    if once and all(config[k] >= (tiles[k].extent or 0) for k in once):  # it is read only once
        others, trial = [k for k in free if k not in once], dict(config)
        while shape(trial).plain > 4096 and _halve(trial, tiles, others):
            pass
        if shape(trial).plain <= 32768:
            config |= trial
            config.setdefault("warps", min(max(shape(trial).plain // 1024, 4), 16))
            first = free = others
    while shape(config).plain > (4096 if grid and not along else 8192) and (
        _halve(config, tiles, first) or _halve(config, tiles, free)
    ):
        pass
    if fill:
        knob, work = fill
        programs = max(shape(config).programs, 1)
        wanted = gpu.sms * (1.5 if shape(config).held else 4)
        count = _power_of_two(math.ceil(wanted / programs))
        if work is not None:  # a part is worth its merge only if it has a few tiles to walk
            tiles_in_all = work // config[knob.replace("split", "tile", 1)]
            count = min(count, _power_of_two(tiles_in_all))
            count //= 2 if count > 1 and tiles_in_all < 8 * count * programs else 1
        config[knob] = count
    while shape(config).programs * 2 <= gpu.sms and _halve(config, tiles, grid):
        pass
    for knob in loops if shape(config).held else ():
        # Each step of a loop of dots should load some 32 KB.
        while shape(config).staged > 40960 and not narrow and _halve(config, tiles, [knob]):
            pass
        while shape(config).staged <= 16384 and config[knob] < min(tiles[knob].extent or 0, 256):
            now, grown = shape(config), shape(config | {knob: config[knob] * 2})
            if grown.held > now.held or grown.plain > max(now.plain, 8192):
                break
            config[knob] *= 2


def _is_narrow(shape: _Shape) -> bool:
    """Whether every product goes straight from shared memory to the matrix units."""
    return all(mode in ("f16", "bf16", "fp8", "i8") for mode in shape.modes)


def _configs(
    gpu: _Gpu,
    tiles: Mapping[str, _Tile],
    shape: Callable[[Config], _Shape],
    defaults: Config,
    pins: Config,
    fill: Fill | None = None,
) -> Iterator[Config]:
    """The config of choice, then ever smaller ones, less those that cannot fit."""
    config = defaults | ({"stages": 2} if _has(gpu, "two_stages") else {})
    config |= (
        {knob: tile.largest for knob, tile in tiles.items()} | ({fill[0]: 1} if fill else {}) | pins
    )
    if any("16" in mode for mode in shape(config).modes):
        tiles = {knob: t._replace(least=max(t.least, t.least_16)) for knob, t in tiles.items()}
        config |= {knob: max(config[knob], tile.least) for knob, tile in tiles.items()}
    if config.get("tma") == "if padded":  # the copy engine pads a tile for nothing
        config["tma"] = int(
            any(t.role == "whole" and t.extent != t.largest for t in tiles.values())
        )
    free = [knob for knob in tiles if knob not in pins]
    _heuristic(gpu, tiles, shape, config, free, fill if fill and fill[0] not in pins else None)
    needs = shape(config)
    config.setdefault("warps", 8 if needs.held > 16384 or needs.plain > 4096 else 4)
    loops = [knob for knob in tiles if tiles[knob].role == "loop"]
    trusted = "stages" in pins  # it was asked for or measured, so try it whatever the estimate
    while True:
        needs = shape(config)
        # Triton 3.6 miscompiles for Hopper a product that leaves under 16 columns to four warps.
        room = (rows // 16 * max(columns // 16, 1) for rows, columns in needs.dots if rows >= 64)
        config["warps"] = min([config["warps"], *room])
        if _has(gpu, "no_narrow_pipeline") and any(columns < 16 for _, columns in needs.dots):
            config["stages"] = 1  # or Triton 3.6 crashes, in pipelining a product so narrow
        smaller = dict(config)
        if config["stages"] > 2:
            smaller["stages"] -= 1
        elif not _halve(smaller, tiles, loops) and not _halve(smaller, tiles, tiles):
            smaller["stages"] = 1
        buffers = config["stages"] - (not _is_narrow(needs))
        if trusted or smaller == config or needs.staged * buffers + needs.shared <= gpu.shared:
            yield config
        if smaller == config:
            return
        config, trusted = smaller, False


def _tuned(gpu: _Gpu, fixed: tuple[int | str, ...], dynamic: tuple[int, ...]) -> dict[str, Config]:
    """The measured configs nearest to these sizes, by kernel.

    An entry applies on its own architecture, to the same compiled code, within a factor of 4 in
    each dynamic size. One that rounds more than the spec's first mode applies to no larger size.
    """
    found = []
    for name, arch, their_fixed, sizes, rounder, configs in _TUNED:
        ratios = [max(a, 1) / max(b, 1) for a, b in zip(dynamic, sizes, strict=True)]
        near = all(0.25 <= ratio <= (1 if rounder else 4) for ratio in ratios)
        if arch == gpu.arch and their_fixed == fixed and near:
            found.append(((name != gpu.name, sum(abs(math.log(r)) for r in ratios)), configs))
    return min(found, key=lambda entry: entry[0])[1] if found else {}
