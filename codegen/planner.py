"""From a checked op to a finished plan: the passes, the layout of each kernel, and its program."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from codegen.diagnostics import Diagnostic
from codegen.ir import tile
from codegen.ir.derived import WORKER, Dot, Product
from codegen.ir.maths import Index, Kernel, Tensor
from codegen.ir.op import Op
from codegen.ir.walk import find, roots
from codegen.lower.accumulators import shield
from codegen.lower.hazards import overwritten, read_copies
from codegen.lower.prefetch import prefetch
from codegen.lower.program import lower
from codegen.lower.renumber import mark_renumbering
from codegen.passes import PASSES
from codegen.passes.common import tensor_name
from codegen.plan.backend import Choice, choose_backends
from codegen.plan.footprint import Footprint, blocks, footprint
from codegen.plan.layout import Layout, lay_out
from codegen.plan.precision import Mode, allowed, mode_of
from codegen.plan.schedules import Pin, follows, ignored_hints, pins, unfollowed
from codegen.plan.tiles import Tile, plan_tiles

Trace = Callable[[str, Op], None]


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
    knobs: tuple[str, ...]  # what a config sets besides the tiles and the precision
    precisions: dict[str, tuple[str, ...]]  # the lines that rule its products
    pins: list[Pin]

    def may_use(self, product: Product, mode: str) -> bool:
        """Whether the `precision` line that rules a product allows a mode."""
        return mode in self.precisions.get(product.precision or "", ())


@dataclass(frozen=True)
class Plan:
    op: Op  # after the passes, with the tensors and kernels that they added
    kernels: tuple[KernelPlan, ...]
    choices: dict[str, Choice]  # by target
    warnings: tuple[Diagnostic, ...]


def make_plan(written: Op, trace: Trace = lambda name, op: None) -> Plan:
    op = written
    for rewrite in PASSES:
        op = rewrite(op)
        trace(rewrite.__name__, op)
    kernels = tuple(_plan_kernel(op, kernel) for kernel in op.kernels)
    warnings = tuple(dict.fromkeys(_warnings(written, kernels)))
    return Plan(op, kernels, choose_backends(written), warnings)


def _plan_kernel(op: Op, kernel: Kernel) -> KernelPlan:
    copies: dict[Tensor, Tensor] = {}
    while True:
        layout = lay_out(op, kernel)
        tiles = plan_tiles(kernel, layout)
        program = lower(kernel, layout, tiles)
        if not (unsafe := overwritten(program)):
            break
        for tensor in unsafe:
            copies[tensor] = replace(
                tensor, name=tensor_name(op, f"{tensor.name}_before"), role="tmp"
            )
        kernel = read_copies(kernel, copies)
    program = mark_renumbering(shield(prefetch(program)))
    modes = {dot.product: mode_of(dot.product) for dot in find(Dot, *roots(kernel))}
    part = next((index for index in kernel.parallel if index.split), None)
    knobs = _knobs(kernel, layout, program, part)
    precisions = {m.precision: allowed(op, m.precision) for m in modes.values() if m.precision}
    pinned = pins(op, kernel, tiles, knobs)
    return KernelPlan(
        kernel,
        layout,
        tiles,
        modes,
        program,
        footprint(program),
        copies,
        part,
        knobs,
        precisions,
        pinned,
    )


def _knobs(
    kernel: Kernel, layout: Layout, program: tile.Program, part: Index | None
) -> tuple[str, ...]:
    knobs = ["warps", "stages"]
    if part:
        knobs.append(split_knob(part))
    if blocks(program):
        knobs.append("tma")
    loops = [step for step in tile.steps(program.body) if isinstance(step, tile.Loop)]
    if any(tile.values_in(tile.Matmul, loop.body) and not loop.recurrence for loop in loops):
        knobs.append("persistent")
    if program.grid and program.grid[-1].index is WORKER:
        knobs.append("programs")
    elif (
        len(program.grid) > 1
        and program.grid[-1].lane
        and tile.values_in(tile.Matmul, program.body)
    ):
        rows = program.grid[-2].lane or "single" in map(layout.kind, kernel.parallel)
        knobs += ["group"] if rows else []
    return tuple(knobs)


def split_knob(part: Index) -> str:
    return getattr(part.hi, "name", "").partition(" of ")[0]


def _warnings(written: Op, kernels: tuple[KernelPlan, ...]) -> list[Diagnostic]:
    warnings: list[Diagnostic] = []
    for kernel in written.kernels:
        made = [plan for plan in kernels if follows(plan.kernel) == kernel.name]
        tiles = [tile for plan in made for tile in plan.tiles.values()]
        splits = {
            split_knob(p.part).removeprefix("split ").partition("#")[0] for p in made if p.part
        }
        warnings += ignored_hints(kernel, tiles, splits)
        for line in (line for line in written.schedules if line.kernel == kernel.name):
            alone = replace(written, schedules=(line,))
            found = [pin.config for p in made for pin in pins(alone, p.kernel, p.tiles, p.knobs)]
            warnings += unfollowed(line, found)
    return warnings
