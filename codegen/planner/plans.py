"""What the planner decides. The printers lay it out, and decide nothing."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import cached_property

from codegen.diagnostics import Diagnostic
from codegen.ir import tile
from codegen.ir.build import apply
from codegen.ir.checks import Check
from codegen.ir.derived import Product, Setting, label, parts_of
from codegen.ir.knobs import Knob
from codegen.ir.maths import Expr, Index, Kernel, Tensor
from codegen.ir.op import Op
from codegen.ir.pipeline import Pipeline, Unfit
from codegen.library.calls import Call
from codegen.lower.pipeline import pipelined
from codegen.lower.program import finish, lower
from codegen.passes.chunks import Stepwise
from codegen.plan.backend import Choice
from codegen.plan.footprint import Footprint
from codegen.plan.layout import Layout
from codegen.plan.precision import Mode
from codegen.plan.schedules import Pin, choosable
from codegen.plan.tiles import Tile


@dataclass(frozen=True)
class Shortcut:
    """A simpler program on the same grid, for the sizes and configs that meet a condition."""

    condition: Expr
    program: tile.Program
    whole: tuple[str, ...]  # the looped axes that it holds whole
    spared: tuple[Tensor, ...]  # the `inout` tensors that it needs no copy of


@dataclass(frozen=True)
class Wide:
    """A second form of a spec's kernel, which a call may take. The first one's last holds it."""

    kernels: tuple[KernelPlan, ...]
    tensors: tuple[Tensor, ...]  # that only they need
    axes: tuple[str, ...]  # that they share among programs
    replaces: tuple[str, ...]  # the kernels of the first form

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(x.kernel.name for x in self.kernels)

    @property
    def only_balances(self) -> bool:
        """Whether the first form is split too, into as many parts for each range."""
        return len(self.replaces) > 1


@dataclass(frozen=True)
class KernelPlan:
    kernel: Kernel
    layout: Layout
    tiles: dict[str, Tile]
    modes: dict[Product, Mode]
    program: tile.Program
    footprint: Footprint
    copies: dict[Tensor, Tensor]  # `inout` tensors that it reads from a copy, with the copies
    part: Index | None  # the grid index that counts the parts of a split axis
    options: tuple[Knob, ...]  # what a config sets besides the tiles and the precision
    precisions: dict[str, tuple[str, ...]]  # the lines that rule its products
    pins: list[Pin]
    shortcut: Shortcut | None = None
    wide: Wide | None = None

    @cached_property
    def printed(self) -> tile.Program:
        """The program, behind its shortcut if it has one."""
        if self.shortcut is None:
            return self.program
        short, flag = self.shortcut.program, tile.Fits(dtype="bool", test=self.shortcut.condition)
        reaches = list(dict.fromkeys(x.reach for x in (short, self.program) if x.reach))
        reach = apply("max", *reaches) if len(reaches) > 1 else next(iter(reaches), None)
        body = tile.If(args=(flag,), body=short.body), tile.Else(body=self.program.body)
        return tile.Program(self.program.grid, body, reach)

    @cached_property
    def pipeline(self) -> Pipeline | Unfit:
        """Its second form, for Hopper."""
        loops = (x for x in tile.steps(self.program.body) if isinstance(x, tile.Loop))
        dots = tile.values_in(tile.Matmul, self.program.body)
        is_plain = self.part and not any(loop.recurrence for loop in loops)
        if dots and not ("persistent" in self.knobs or is_plain):
            return Unfit("it has no loop of products, or only a recurrence")
        short = self.shortcut
        if short and not short.whole and isinstance(form := pipelined(short.program), Pipeline):
            form = replace(form, condition=short.condition)
        else:
            form = pipelined(self._with_like_rows(dots))
        if self.part and isinstance(form, Pipeline) and not form.overlapped:
            return Unfit("its sum is split among programs, and it has no arithmetic to overlap")
        return form

    def _with_like_rows(self, dots: list[tile.Matmul]) -> tile.Program:
        """The program, lowered again if a tile of the grid could give all its dots their rows."""
        common = [x.index for x in self.program.grid if all(x.lane in dot.lanes for dot in dots)]
        if len({dot.lanes[0] for dot in dots}) < 2 or not common:
            return self.program
        layout = replace(self.layout, ranks=self.layout.ranks | {label(common[0]): -1})
        return finish(lower(self.kernel, layout, self.tiles, self.program.grid))

    @property
    def is_banded(self) -> bool:
        """Whether its pipeline's programs differ in length along the last index of the grid, so
        that several runs of them start side by side."""
        form = self.pipeline
        uneven = isinstance(form, Pipeline) and not form.even and form.rows
        return uneven is self.program.grid[-1].lane and "group" not in self.knobs

    @cached_property
    def knobs(self) -> dict[str, Knob]:
        """All that a config may set, by key."""
        precisions = (Knob("precision", name) for name in self.precisions)
        return {knob.key: knob for knob in (*precisions, *choosable(self.tiles), *self.options)}

    @property
    def parts(self) -> Setting | None:
        """The number of programs that share its split axis."""
        return parts_of(self.part) if self.part else None

    @property
    def launched_whole(self) -> KernelPlan:
        """Without the choice of a persistent grid."""
        options = tuple(x for x in self.options if x.kind != "persistent")
        pins = [
            replace(pin, values={k: x for k, x in pin.values.items() if k.kind != "persistent"})
            for pin in self.pins
        ]
        return replace(self, options=options, pins=[pin for pin in pins if pin.values])

    def may_use(self, product: Product, mode: str) -> bool:
        """Whether the `precision` line that rules a product allows a mode."""
        return mode in self.precisions.get(product.precision or "", ())


@dataclass(frozen=True)
class CheckPlan:
    check: Check
    planned: KernelPlan
    subject: str  # the kernel of the spec that it checks
    before: str  # the first planned kernel of that one


@dataclass(frozen=True)
class Plan:
    op: Op  # after the passes, with the tensors and kernels that they added
    kernels: tuple[KernelPlan, ...]
    warnings: tuple[Diagnostic, ...]
    choices: dict[str, Choice] = field(default_factory=dict)  # by kind of device
    detour: Detour | None = None
    checks: tuple[CheckPlan, ...] = ()
    stepwise: tuple[Stepwise, ...] = ()  # the loops that could not be chunked
    notes: tuple[str, ...] = ()

    @property
    def every_form(self) -> list[KernelPlan]:
        """Its kernels, each followed by those of its wide form."""
        return [x for k in self.kernels for x in (k, *(k.wide.kernels if k.wide else ()))]

    @property
    def has_pipelines(self) -> bool:
        return any(isinstance(kernel.pipeline, Pipeline) for kernel in self.kernels)

    def launched(self, names: Container[str]) -> list[KernelPlan]:
        """The kernels of a call, with the wide forms that are named."""
        forms = [kernel.wide for kernel in self.kernels if kernel.wide]
        idle = {name for x in forms for name in (x.replaces if x.names[0] in names else x.names)}
        return [x for x in self.every_form if x.kernel.name not in idle]


@dataclass(frozen=True)
class Detour:
    """The way through an op that takes the library's calls."""

    plan: Plan  # every kernel of the op, then those that only the detour runs
    steps: tuple[KernelPlan | Call, ...]
    tensors: tuple[Tensor, ...]  # that the steps need to find allocated
    calls: tuple[Call, ...]
