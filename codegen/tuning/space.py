"""The configs that the tuner may try for one kernel, and the steps between them."""

import random
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from codegen.ir.evaluate import evaluate
from codegen.ir.op import Case
from codegen.ir.pipeline import SWITCHES, Pipeline
from codegen.plan.schedules import Config, choosable
from codegen.plan.tiles import Tile
from codegen.planner import KernelPlan

Configs = dict[str, Config]  # by kernel
Value = int | str
Unit = tuple[KernelPlan, ...]  # kernels that are timed together

_RANGES: dict[str, Sequence[Value]] = {
    "warps": (1, 2, 4, 8, 16, 32),
    "stages": (1, 2, 3, 4, 5, 6),
    "group": (1, 4, 8, 16, 32),
    "tma": (0, 1),
    "persistent": (0, 1, 2),
}
_COUNTS = tuple(2**n for n in range(12))
_LONGEST_DOT = 256  # along any of its tiles
_ONE_STEP = 128  # a plain loop this short is one element for each thread


@dataclass(frozen=True)
class Space:
    """The open choices of some kernels that are timed together, each with its values in order."""

    choices: dict[tuple[str, str], Sequence[Value]]
    tiles: frozenset[str] = frozenset()  # the choices that are tile sizes

    def restrict(self, configs: Configs, base: Configs) -> Configs:
        """`base`, with those values of `configs` that this space allows."""
        moved = {kernel: dict(config) for kernel, config in base.items()}
        for (kernel, knob), values in self.choices.items():
            value = configs.get(kernel, {}).get(knob)
            if value is not None and value in values:
                moved[kernel][knob] = value
        return moved

    def neighbours(self, configs: Configs) -> Iterator[Configs]:
        """The configs that differ in one choice by one step, and in a tile and the warps by one."""
        for kernel, knob in self.choices:
            yield from self._steps(configs, kernel, knob, (1, -1))
        for kernel, knob in self.choices:
            for step in (1, -1) if knob in self.tiles else ():
                for moved in self._steps(configs, kernel, knob, (step,)):
                    yield from self._steps(moved, kernel, "warps", (step,))
                    yield from self._steps(moved, kernel, "stages", (-step,))

    def mutate(self, configs: Configs, draw: random.Random) -> Configs:
        """A config two or three steps away."""
        for _ in range(draw.choice((2, 2, 3))):
            configs = draw.choice(list(self.neighbours(configs)) or [configs])
        return configs

    def _steps(
        self, configs: Configs, kernel: str, knob: str, steps: Sequence[int]
    ) -> Iterator[Configs]:
        values, now = self.choices.get((kernel, knob), ()), configs[kernel].get(knob)
        if now is None or now not in values:
            return
        places = [values.index(now) + step for step in steps]
        if isinstance(now, str):  # modes have no order
            places = [at for at, value in enumerate(values) if value != now]
        for at in places:
            if 0 <= at < len(values):
                yield configs | {kernel: configs[kernel] | {knob: values[at]}}


def units(kernels: Sequence[KernelPlan]) -> list[Unit]:
    """The kernels in groups that are tuned apart. The parts of a split go with their merge."""
    groups: list[Unit] = []
    for kernel in kernels:
        follows_parts = bool(groups) and groups[-1][-1].part is not None
        groups.append((*groups.pop(), kernel) if follows_parts else (kernel,))
    return groups


def space_of(
    kernels: Sequence[KernelPlan], case: Case, arch: str, pipelined: Container[str] = ()
) -> Space:
    """What neither `by`, `split` nor a `schedule` has settled for this case. The kernels that are
    named `pipelined` are tuned in that form."""
    choices: dict[tuple[str, str], Sequence[Value]] = {}
    for plan in kernels:
        knobs: dict[str, Sequence[Value]] = {}
        for name, modes in plan.precisions.items():
            if _is_at_stake(plan, name, case):
                knobs[f"precision {name}"] = modes
        tiles = choosable(plan.tiles).items()
        knobs |= {knob.key: _sizes(tile, case) for knob, tile in tiles if not tile.given}
        knobs |= {knob.key: _RANGES.get(knob.kind, _COUNTS) for knob in plan.options}
        if plan.part and plan.parts and plan.part.split != "auto":
            del knobs[plan.parts.knob.key]
        for pin in plan.pins:
            if pin.arch in (None, arch) and (
                not pin.when or evaluate(pin.when, case.values, case.types)
            ):
                knobs = {knob: values for knob, values in knobs.items() if knob not in pin.config}
        if plan.kernel.name in pipelined:
            knobs = _of_pipeline(plan, knobs)
            choices[plan.kernel.name, "pipelined"] = (1,)  # so that the record says so
        choices |= {(plan.kernel.name, k): values for k, values in knobs.items() if len(values) > 1}
    return Space(choices, frozenset(knob.key for x in kernels for knob in choosable(x.tiles)))


def _of_pipeline(plan: KernelPlan, plain: dict[str, Sequence[Value]]) -> dict[str, Sequence[Value]]:
    form = plan.pipeline
    assert isinstance(form, Pipeline)
    knobs = {knob: x for knob, x in plain.items() if knob not in ("warps", "tma")}
    for knob, tile in choosable(plan.tiles).items():
        if knob.key in knobs:
            least = 32 if tile.size is not form.rows.size else 64 if form.by_columns else 128
            knobs[knob.key] = [size for size in (32, 64, 128, 256) if size >= least]
    knobs |= {"stages": (2, 3, 4, 5, 6)} | ({"persistent": (0, 1)} if "persistent" in plain else {})
    knobs |= {"group": (1, 2, 4, 8, 16, 33)} if plan.is_banded else {}
    return knobs | dict.fromkeys(SWITCHES if form.overlapped else (), (0, 1))


def _is_at_stake(plan: KernelPlan, name: str, case: Case) -> bool:
    """Whether the modes of a `precision` line make any difference at this case's types."""
    if {"ieee", "fp8"} & set(plan.precisions[name]):
        return True
    return any(
        dict(mode.defaults)[tuple(type.resolve(case.types) for type in mode.types)] == "f32"
        for mode in plan.modes.values()
        if mode.precision == name
    )


def _sizes(tile: Tile, case: Case) -> list[int]:
    extent = evaluate(tile.extent, case.values) if tile.extent else None
    if tile.kind == "looped" and tile.most > _LONGEST_DOT and 0 < (extent or 0) <= _ONE_STEP:
        return []  # the model takes it whole, and only noise could seem faster
    most = (
        max(tile.most, _LONGEST_DOT)
        if extent is None
        else min(max(tile.most, _LONGEST_DOT), 2 * int(extent) - 1)
    )
    return [
        size for size in (2**n for n in range(15)) if tile.least <= size <= max(most, tile.least)
    ]
