"""How a generated file picks a kernel's config: schedule, then tuning, then the cost model."""

import math
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping

from codegen.runtime.facts import _HAS_MEMBERS
from codegen.runtime.gpu import _Gpu, _has
from codegen.runtime.model import _microseconds, _needs, _passes, _pressure, _Work
from codegen.runtime.targets import _target

Config = dict[str, typing.Any]
Fill = tuple[str, int | None]  # the knob that fills the GPU, and a bound on the work it divides

Row = tuple[str, str, tuple[int | str, ...], tuple[int, ...], bool, dict[str, Config]]

_TUNED: list[Row] = []
_LARGEST_TILE = 2**20  # that Triton takes, in elements


class _Tile(typing.NamedTuple):
    role: str  # "grid", "loop", or "whole" for an axis that one tile must cover
    extent: int | None
    least: int
    most: int
    wide: bool = False  # memory runs along it
    least_16: int = 0  # Triton 3.6 miscompiles a narrower one for Hopper, in a 16-bit product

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
    unpacks: bool = False  # its one product takes its rows from 4-bit elements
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


class _Nearby(dict[str, typing.Any]):
    """A config that was measured at other sizes. It is used only if the model agrees."""


class _Guess(dict[str, typing.Any]):
    """A config that the model chose. Its first launch sets `spills`, and refuses it for any."""

    spills: int | None = None
    microseconds = 0.0


def _doubt(gpu: _Gpu, shape: _Shape, work: _Work, config: Config) -> float:
    """What kernels of several products lost in every sweep, beyond the model's estimate."""
    if len(shape.dots) < 2:
        return 1
    is_crowded = config["warps"] > 4 and min(shape.dots)[0] <= 64
    is_narrow = work.run < 64
    if any(x.waits for x in work.phases):  # narrow tiles only pay while they fill the GPU
        is_narrow = work.programs > gpu.sms and min(x[1] for x in shape.dots) < 64
    return 1.3**is_crowded * 1.19**is_narrow


class _Search:
    """Walks downhill in the model's estimate of the time, over the knobs that are not pinned."""

    def __init__(
        self,
        gpu: _Gpu,
        tiles: Mapping[str, _Tile],
        shape: Callable[[Config], _Shape],
        work: Callable[[Config], _Work],
        knobs: dict[str, tuple[int, int]],
    ) -> None:
        self.gpu, self.tiles, self.shape, self.work, self.knobs = gpu, tiles, shape, work, knobs
        self.room = math.inf  # for the pressure on registers: less, once a config has spilled
        # The model was not fitted to larger tiles, but for those that spare a second reading.
        self.plain = 65536 if any(tile.most > 8192 for tile in tiles.values()) else 8192
        self.times: dict[tuple[typing.Any, ...], float] = {}

    def time(self, config: Config) -> float:
        key = self.room, *config.values()
        if key not in self.times:
            shape, work = self.shape(config), self.work(config)
            registers, shared = _needs(self.gpu, shape, work, config)
            time = _microseconds(self.gpu, work, config, registers, shared)
            # The simpler config wins a near tie, and one that seems to spill is seldom worth a try.
            time *= 1 + 0.01 * (config["stages"] + config.get("persistent", 0))
            time *= 1 + 3 * max(registers / min(265, 2048 / config["warps"]) - 1, 0)
            time *= _doubt(self.gpu, shape, work, config)
            excess = max(
                shared / self.gpu.shared,
                _pressure(registers, config) / self.room,
                shape.plain / self.plain,
            )
            time *= 100 * excess if excess > 1 else 1
            self.times[key] = time * (1 if _legal(self.gpu, shape, config) == config else 1000)
        return self.times[key]

    def step(self, config: Config, knob: str, up: bool) -> Config:
        """Stages and switches go by one, and the rest by a factor of two."""
        if knob not in self.knobs:
            return config
        (least, most), now = self.knobs[knob], config[knob]
        if knob in ("stages", "tma", "persistent"):
            return config | {knob: min(max(now + (1 if up else -1), least), most)}
        return config | {knob: min(max(now * 2 if up else now // 2, least), most)}

    def descend(self, config: Config) -> Config:
        """Tries one knob at a time, and when none helps, a tile together with another knob."""
        moves = [(knob, up) for knob in self.knobs for up in (False, True)]
        while True:
            best = config
            for knob, up in moves:
                while self.time(moved := self.step(best, knob, up)) < self.time(best):
                    best = moved
            if best is config:
                pairs = (
                    self.step(self.step(config, tile, up), knob, other)
                    for tile, up in moves
                    for knob, other in moves
                    if tile in self.tiles and knob not in (tile, "tma", "persistent")
                )
                best = min([config, *pairs], key=self.time)
            if best is config:
                return config
            config = best


def _legal(gpu: _Gpu, shape: _Shape, config: Config) -> Config:
    # Triton 3.6 miscompiles for Hopper a product that leaves under 16 columns to four warps.
    room = (rows // 16 * max(columns // 16, 1) for rows, columns in shape.dots if rows >= 64)
    config = config | {"warps": min([config["warps"], *room])}
    if _has(gpu, "no_narrow_pipeline") and any(columns < 16 for _, columns in shape.dots):
        config["stages"] = 1  # or Triton 3.6 crashes, in pipelining a product so narrow
    return config


def _ranges(
    gpu: _Gpu, tiles: Mapping[str, _Tile], shape: _Shape, waits: bool, fill: Fill | None
) -> dict[str, tuple[int, int]]:
    """The least and the most of each knob that the model may set."""
    knobs, fewest = {}, 1
    # Hopper's asynchronous products would wait for each unpacking. Two warps get the plain ones.
    thin = shape.unpacks and shape.dots[0][1] <= 16 and _has(gpu, "overlap")
    for knob, tile in tiles.items():
        most = max(tile.most, 256) if tile.role == "loop" else tile.most
        most = tile._replace(most=most).largest
        least = max(tile.least, 16 if tile.wide or shape.dots and not waits else 0)
        if _HAS_MEMBERS and tile.role == "grid" and tile.most > 1024:
            fewest = 4  # the last tile of a list's tensor takes an address for each element
        elif tile.wide and tile.role == "grid" and fill:  # measured best, for sums down columns
            least = most = min(most, max(least, 64))
        elif thin:
            least = most = min(most, 32 if tile.role == "grid" else 256)
        most = max(most, tile.least)
        knobs[knob] = (most if tile.role == "whole" else min(least, most)), most
    if fill and fill[0] != "programs":
        knobs[fill[0]] = 1, 1024
    warps = (2, 2) if thin else (4, 8)
    knobs["warps"] = warps if shape.dots else (fewest, 1024 // _target(gpu.arch).warp)
    rows, *others = sorted(tiles, key=lambda knob: tiles[knob].least) or [""]
    if len(others) == 1 and tiles[rows].least == 1 and (tiles[others[0]].extent or 0) > 16384:
        # With all threads on one long row, its second reading finds it in the nearest cache.
        knobs |= {rows: (1, 1), others[0]: (2048, 8192), "warps": (knobs["warps"][1],) * 2}
    if shape.staged and not _has(gpu, "two_stages"):
        knobs["stages"] = 2, 5
    return knobs


def _candidates(
    gpu: _Gpu,
    tiles: Mapping[str, _Tile],
    shape: Callable[[Config], _Shape],
    work: Callable[[Config], _Work],
    defaults: Config,
    switches: Iterable[str],
    recorded: Config,
    pins: Config,
    fill: Fill | None = None,
) -> Iterator[Config]:
    """The config of choice, then others for a launch that finds it to spill or not to fit."""
    nearby = isinstance(recorded, _Nearby)
    pins = {k: x for k, x in recorded.items() if not nearby or k.startswith("precision")} | pins
    config = defaults | {"stages": 2 if _has(gpu, "two_stages") else 3, "warps": 4}
    config |= {knob: 0 for knob in ("tma", "persistent") if knob in config}
    config |= {knob: tile.largest for knob, tile in tiles.items()}
    config |= ({fill[0]: 1} if fill else {}) | pins
    if any("16" in mode for mode in shape(config).modes):
        tiles = {knob: t._replace(least=max(t.least, t.least_16)) for knob, t in tiles.items()}
    floors = {knob: tile.least for knob, tile in tiles.items()}
    config |= {knob: max(config[knob], least) for knob, least in floors.items()}
    knobs = _ranges(gpu, tiles, shape(config), any(x.waits for x in work(config).phases), fill)
    exact = recorded and not nearby
    if _has(gpu, "overlap") and not exact:
        knobs |= dict.fromkeys(switches, (0, 1))
    knobs = {knob: ends for knob, ends in knobs.items() if knob not in pins}
    config |= {k: most for k, (least, most) in knobs.items() if least == most or config[k] > most}
    knobs = {knob: (least, most) for knob, (least, most) in knobs.items() if least < most}
    if fill and fill[0] == "programs" and "programs" not in pins:
        wanted = gpu.sms * (1.5 if shape(config).held else 4)
        config["programs"] = _power_of_two(math.ceil(wanted / max(shape(config).programs, 1)))
    search = _Search(gpu, tiles, shape, work, knobs)
    chosen = _best(search, config)
    if nearby:
        theirs = chosen | recorded | pins
        theirs |= {knob: max(theirs[knob], least) for knob, least in floors.items()}
        if search.time(theirs) <= search.time(chosen) * 1.05:
            chosen = theirs
    is_open = "warps" not in pins or knobs.keys() & tiles.keys()
    if is_open and not exact and shape(chosen).plain <= _LARGEST_TILE:
        chosen = yield from _unspilled(search, chosen)
    yield from _smaller(search, chosen)


def _best(search: _Search, config: Config) -> Config:
    """The better of two descents: from large tiles with many warps, and from small ones."""
    ends, free = [], [knob for knob in search.tiles if knob in search.knobs]
    for warps, held in (8, 32768), (4, 8192):
        start = config | {
            k: warps if k == "warps" else 1 for k in ("warps", "tma") if k in search.knobs
        }
        while (shape := search.shape(start)).held > held or shape.plain > held // 2:
            first = [k for k in free if not (warps > 4 and search.tiles[k].most > 8192)]
            if not (_halve(start, search.tiles, first) or _halve(start, search.tiles, free)):
                break
        ends.append(search.descend(start))
    return min(ends, key=search.time)


def _unspilled(search: _Search, config: Config) -> typing.Generator[Config, None, Config]:
    """Offers configs with ever fewer registers. If none is taken, returns the best of the rest."""
    search.knobs = {k: x for k, x in search.knobs.items() if not k.startswith("split")}
    tried: list[_Guess] = []
    while len(tried) < 4 and _legal(search.gpu, search.shape(config), config) not in tried:
        guess = _Guess(_legal(search.gpu, search.shape(config), config))
        guess.microseconds = search.time(config)
        yield guess
        if not guess.spills:  # it did not fit
            return _reduced(search.tiles, config)
        tried.append(guess)
        config = _lighter(search, config, guess.spills)
    return dict(min(tried, key=lambda x: x.microseconds * (1 + (x.spills or 0) / 500)))


def _lighter(search: _Search, config: Config, spills: int) -> Config:
    """The next config to try after one that spills, or that one if it should stay."""
    shape, time = search.shape(config), search.time(config)
    free = search.knobs.keys() >= {"tma", "stages"}
    if free and config["tma"] and any(_passes(mode) > 1 for mode in shape.modes):
        # Operands that are taken apart need more registers if the copy engine laid them out.
        return config | {"tma": 0, "stages": max(config["stages"], 3)}
    if config.get("persistent") and search.knobs.pop("persistent", None):
        return config | {"persistent": 0}  # it held what the end of a tile needs through the next
    pressure = _pressure(_needs(search.gpu, shape, search.work(config), config)[0], config)
    options, few = [], spills <= 64
    for share, doubt in [(0.85, 1.0), (0.98, 1.2)][: 2 - few]:  # a small step may spill again
        search.room = share * pressure
        if (found := search.descend(config)) == config:  # each neighbour needs even more
            found = _best(search, config)
        options.append((doubt * search.time(found), search.room, found))
    then, search.room, found = min(options, key=lambda option: option[0])
    # A few words go to the stack around a loop, not in it. That beats a much worse config,
    # such as one whose products no longer fill the 64 rows of the fast instructions.
    rows = [min(x.dots, default=(64,))[0] for x in (shape, search.shape(found))]
    return config if few and (then > 1.1 * time or rows[0] >= 64 > rows[1]) else found


def _reduced(tiles: Mapping[str, _Tile], config: Config) -> Config:
    """With less shared memory: fewer stages first, then smaller tiles."""
    smaller, loops = dict(config), [knob for knob in tiles if tiles[knob].role == "loop"]
    if config["stages"] > 2:
        smaller["stages"] -= 1
    elif not _halve(smaller, tiles, loops) and not _halve(smaller, tiles, tiles):
        smaller["stages"] = 1
    return smaller


def _smaller(search: _Search, config: Config) -> Iterator[Config]:
    """This config whatever the estimate, then ever smaller ones, less those that cannot fit."""
    trusted = True
    while True:
        shape = search.shape(config)
        config = _legal(search.gpu, shape, config)
        smaller = _reduced(search.tiles, config)
        shared = _needs(search.gpu, shape, search.work(config), config)[1]
        fits = (trusted or shared <= search.gpu.shared) and shape.plain <= _LARGEST_TILE
        if fits or smaller == config:
            yield config
        if smaller == config:
            return
        config, trusted = smaller, False


def _tuned(gpu: _Gpu, fixed: tuple[int | str, ...], dynamic: tuple[int, ...]) -> dict[str, Config]:
    return _tuned_among(_TUNED, gpu, fixed, dynamic)


def _tuned_among(
    rows: list[Row], gpu: _Gpu, fixed: tuple[int | str, ...], dynamic: tuple[int, ...]
) -> dict[str, Config]:
    """The measured configs nearest to these sizes, by kernel.

    An entry applies on its own architecture, to the same compiled code, within a factor of 4 in
    each dynamic size. One that rounds more than the spec's first mode applies to no larger size.
    """
    found = []
    for name, arch, their_fixed, sizes, rounder, configs in rows:
        ratios = [max(a, 1) / max(b, 1) for a, b in zip(dynamic, sizes, strict=True)]
        near = all(0.25 <= ratio <= (1 if rounder else 4) for ratio in ratios)
        if arch == gpu.arch and their_fixed == fixed and near:
            found.append(((name != gpu.name, sum(abs(math.log(r)) for r in ratios)), configs))
    (_, distance), configs = min(found, key=lambda entry: entry[0], default=((0, 0), {}))
    return {name: _Nearby(config) for name, config in configs.items()} if distance else configs
