"""The cost model: what a config needs of a multiprocessor, and how long its kernel takes."""

import math
import typing

from codegen.runtime.gpu import _Gpu
from codegen.runtime.targets import _target

if typing.TYPE_CHECKING:
    from codegen.runtime.configs import Config, _Shape


class _Phase(typing.NamedTuple):
    """What a program does in each turn of a loop, or outside its loops."""

    turns: int
    loaded: int = 0  # bytes
    stored: int = 0
    operations: int = 0  # on elements
    folds: int = 0  # reductions across threads
    folded: int = 0  # the elements of their results
    dots: tuple[tuple[int, int, int, str], ...] = ()  # rows, columns, depth and mode
    waits: bool = False  # for the turn before
    unfolded: int = 0  # elements of totals that have the shape of its tile


class _Work(typing.NamedTuple):
    programs: int
    size: int  # the bytes of the kernel's tensors
    run: int  # the bytes that lie together in a tile
    phases: tuple[_Phase, ...]


# The time of a product, over that of a 16-bit one.
_PASSES = {"fp8": 0.5, "i8": 0.5, "tf32": 2.0, "bf16x3": 3.0, "tf32x3": 6.0, "ieee": 16.0}


# Fitted to an H100 by `python -m benchmarks.model.fit`. Times are in microseconds.
_FIT = {
    "partials": 1.95e-07, "recurrent": 8.01e-07, "wide_product": 0.646, "crowded": 1.62,
    "registers": 23.9, "held": 1.03, "plain": 0.014, "addresses": 0.109,
    "values": 0.0986, "left": 0.87, "right": 1.26, "widened": 0.0964,
    "moved": 0.201, "folded": 0.000166, "blend": 1.53, "launch": 1.85,
    "merge": 0.546, "program": 0.0315, "descriptors": 0.249, "memory": 2.69e-07,
    "cache": 5.37e-08, "port": 5.09e-06, "short_run": 8.67, "product": 1.06e-07,
    "few_rows": 26.3, "few_columns": 88, "small_product": 2.82, "lone_group": 0.0113,
    "operation": 2.3e-06, "address": 1.4e-06, "conversion": 7.5e-05, "few_warps": 8.09,
    "fold": 0.00264, "fold_warp": 0.00229, "latency": 0.277, "staged": 0.557,
    "turn": 0.00203, "wait": 0.155, "spill": 1.15, "two_stages": 0.276,
    "overlap": 0.101, "store": 2.96,
}  # fmt: skip


def _passes(mode: str) -> float:
    return _PASSES.get(mode.removesuffix("_native"), 1)


def _needs(gpu: _Gpu, shape: "_Shape", work: _Work, config: "Config") -> tuple[float, int]:
    """The registers of a thread, and the bytes of shared memory of a program."""
    fit, warps = _FIT, config["warps"]
    words, small = fit["held"] * shape.held + fit["plain"] * shape.plain, False
    operands = busiest = moved = 0.0  # the operands that are converted in registers
    for phase in work.phases:
        busiest, moved = max(busiest, phase.operations), max(moved, phase.loaded + phase.stored)
        for rows, columns, depth, mode in phase.dots:
            small = small or rows < 64
            if _passes(mode) > 1:
                operands += (fit["left"] * rows + fit["right"] * columns) * depth
            elif mode != "fp8" and "fp8" in shape.modes:
                operands += fit["widened"] * rows * depth * warps**0.5
    words += operands + (fit["values"] * busiest if shape.dots else fit["moved"] * moved)
    words += 0 if shape.dots else max((x.unfolded for x in work.phases), default=0)
    words += fit["addresses"] * shape.staged * (not config.get("tma"))
    # A product that goes through registers frees its stage early.
    shared = shape.staged * max(config["stages"] - bool(operands or small), 1) + shape.shared
    if shape.staged and len(shape.dots) > 1 and not work.phases[0].dots:
        shared += work.phases[0].loaded  # an operand stays through the loop
    for phase in (x for x in work.phases if x.waits and x.dots):  # one dot feeds the next
        shared += min(2 * columns * depth for _, columns, depth, _ in phase.dots)
    return fit["registers"] + words / (warps * _target(gpu.arch).warp), shared


def _pressure(registers: float, config: "Config") -> float:
    """The share of a thread's registers that its tiles take."""
    return float(max(registers - _FIT["registers"], 0.01) / min(255, 2048 // config["warps"]))


def _turn(gpu: _Gpu, phase: _Phase, config: "Config", run: float) -> tuple[float, ...]:
    """The time of one turn alone, and what it takes of the matrix units, the cores and the port."""
    fit, warps, matrix = _FIT, config["warps"], 0.0
    cores = fit["operation"] * phase.operations
    cores += (fit["fold_warp"] * phase.folds + fit["folded"] * phase.folded) * warps
    copied = config.get("tma") and phase.dots and phase.turns > 4
    cores += fit["address"] * phase.loaded * (not copied)
    for rows, columns, depth, mode in phase.dots:
        passes = _passes(mode)
        # Each group of four warps takes 64 rows, and reads its own operands.
        width = columns * min(1, rows / (16 * warps))
        slowness = math.hypot(1, fit["few_columns"] / width) + fit["few_rows"] / rows
        slowness *= fit["small_product"] if rows < 64 or warps < 4 else 1
        slowness *= fit["wide_product"] if passes > 1 else 1 + 128 / depth**2
        matrix += fit["product"] * rows * columns * depth * passes * slowness
        cores += fit["conversion"] * columns * depth * (passes > 1)
    if phase.dots and warps > 4:  # a second group repeats conversions, and chains of few rows
        chained = len(phase.dots) > 1 and (rows <= 64 or phase.dots[0][3] != mode)
        chained = chained or len(phase.dots) > 2 and phase.dots[0][0] <= 64
        matrix *= 1 + fit["crowded"] * (chained or passes > 1)
    matrix /= _target(gpu.arch).pace[1]
    port = fit["port"] * (phase.loaded + fit["store"] * phase.stored) * run
    own = matrix * (1 + fit["lone_group"] * 4 / warps) + cores * (1 + fit["few_warps"] / warps)
    own += (
        fit["turn"]
        + fit["fold"] * phase.folds
        + (fit["wait"] + fit["recurrent"] * phase.operations) * phase.waits
    )
    if phase.dots and phase.turns > 1 and config["stages"] > 1:  # its loads run ahead
        ahead = (fit["staged"] + port) / (config["stages"] - 1)
        alone = math.hypot(own, ahead) + fit["two_stages"] * ahead * (config["stages"] == 2)
    else:
        alone = own + port + fit["latency"] * bool(phase.loaded)
    return alone, matrix, cores, port


def _slowest(*times: float, power: float = 4) -> float:
    """Of things that overlap, though never perfectly."""
    return float(sum([time**power for time in times]) ** (1 / power))


def _microseconds(gpu: _Gpu, work: _Work, config: "Config", registers: float, shared: int) -> float:
    """Programs run in waves, as many on a multiprocessor as it has room for."""
    fit, target, run = _FIT, _target(gpu.arch), 1 + _FIT["short_run"] / max(work.run, 1)
    alone, matrix, cores, port, moved = 0.0, 0.0, fit["program"], 0.0, 0
    turning = config.get("persistent") and work.programs > gpu.sms
    for phase in work.phases:
        turns, times = max(phase.turns, 0), _turn(gpu, phase, config, run)
        hidden = turning and not phase.dots  # behind the next tile's loads
        alone += turns * times[0] * (fit["overlap"] if hidden else 1)
        matrix, cores = matrix + turns * times[1], cores + turns * times[2]
        port, moved = port + turns * times[3], moved + turns * (phase.loaded + phase.stored)
    most = min(255, 2048 // config["warps"])
    room = min(2048 / min(registers, most), 64) // config["warps"]
    together = config.get("persistent") or max(min(room, gpu.shared // (shared + 1), 32), 1)
    each = -(-work.programs // gpu.sms)
    waves, rest = each // together, each % together
    shares = _slowest(matrix, cores, port)
    chip = waves * _slowest(alone, together * shares) + bool(rest) * _slowest(alone, rest * shares)
    chip *= 1 + fit["spill"] * max(registers / most - 1, 0)
    # What is read twice comes from memory again, if all the programs at work overflow the cache.
    crowd = (moved * min(work.programs, together * gpu.sms) / 9e7) ** 4
    moved *= work.programs
    missed = min(work.size, moved) + (not matrix) * max(moved - work.size, 0) * crowd / (1 + crowd)
    scale = 132 / gpu.sms / target.pace[0] * run
    memory = fit["memory"] * missed * scale
    time = fit["launch"] + _slowest(chip, memory, fit["cache"] * moved * scale, power=fit["blend"])
    if any(knob.startswith("split") and count > 1 for knob, count in config.items()):
        time += fit["merge"] + fit["partials"] * work.programs * work.phases[0].stored
    return time + (fit["descriptors"] if config.get("tma") else 0)
