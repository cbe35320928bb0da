"""Runs the passes, then lays out and lowers each kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from codegen.diagnostics import Diagnostic
from codegen.ir import tile
from codegen.ir.derived import PROGRAMS, Dot, is_worker, parts_of, single
from codegen.ir.knobs import Knob
from codegen.ir.maths import Index, Kernel, Tensor
from codegen.ir.op import Op
from codegen.ir.walk import find, reads, roots
from codegen.lower.hazards import deciding, overwritten, read_copies
from codegen.lower.program import finish, lower
from codegen.lower.streams import mark_streams
from codegen.passes import PASSES
from codegen.passes.common import index_name, tensor_name
from codegen.plan.footprint import blocks, footprint
from codegen.plan.layout import Layout, lay_out
from codegen.plan.precision import allowed, mode_of
from codegen.plan.schedules import follows, ignored_hints, pins, unfollowed
from codegen.plan.tiles import plan_tiles, with_scaled_depths
from codegen.planner.plans import KernelPlan, Plan
from codegen.planner.shortcuts import with_shortcut

Trace = Callable[[str, Op], None]


def untraced(step: str, op: Op) -> None:
    """The trace that looks at nothing."""


def plan_kernels(written: Op, trace: Trace = untraced) -> Plan:
    trace("check", written)
    op = written
    for rewrite in PASSES:
        op = rewrite(op)
        trace(rewrite.__name__, op)
    names = {kernel.origin or kernel.name for kernel in written.kernels}
    kernels = tuple(_plan_kernel(op, kernel, follows(kernel) in names) for kernel in op.kernels)
    kernels = tuple(_with_streams(plan, kernels[n + 1 :]) for n, plan in enumerate(kernels))
    warnings = tuple(dict.fromkeys(_warnings(written, kernels)))
    return Plan(op, kernels, warnings)


def _plan_kernel(op: Op, kernel: Kernel, is_users: bool) -> KernelPlan:
    """The compiler's own kernels read little, and get no shortcut."""
    kernel = replace(kernel, parallel=kernel.parallel or (single(index_name(kernel, "once")),))
    always = _copies(op, deciding(kernel))
    direct = read_copies(kernel, always)
    copies: dict[Tensor, Tensor] = {}
    while True:
        kernel = read_copies(direct, copies)
        layout = lay_out(op, kernel)
        tiles = plan_tiles(kernel, layout)
        program = lower(kernel, layout, tiles)
        if not (unsafe := overwritten(program)):
            break
        copies |= _copies(op, unsafe)
    program = finish(program)
    modes = {dot.product: mode_of(dot.product) for dot in find(Dot, *roots(kernel))}
    part = next((index for index in kernel.parallel if index.split), None)
    options = _options(kernel, layout, program, part)
    precisions = {m.precision: allowed(op, m.precision) for m in modes.values() if m.precision}
    pinned = pins(op, kernel, tiles, options)
    plan = KernelPlan(
        kernel,
        layout,
        with_scaled_depths(tiles, kernel, {knob for pin in pinned for knob in pin.config}),
        modes,
        program,
        footprint(program),
        always | copies,
        part,
        options,
        precisions,
        pinned,
    )
    return with_shortcut(plan, direct, copies) if is_users else plan


def _with_streams(plan: KernelPlan, later: Sequence[KernelPlan]) -> KernelPlan:
    needed = {tensor for other in later for tensor in reads(other.kernel)}
    if short := plan.shortcut:
        plan = replace(plan, shortcut=replace(short, program=mark_streams(short.program, needed)))
    return replace(plan, program=mark_streams(plan.program, needed))


def _copies(op: Op, tensors: list[Tensor]) -> dict[Tensor, Tensor]:
    return {x: replace(x, name=tensor_name(op, f"{x.name}_before"), role="tmp") for x in tensors}


def _options(
    kernel: Kernel, layout: Layout, program: tile.Program, part: Index | None
) -> tuple[Knob, ...]:
    knobs = [Knob("warps"), Knob("stages")]
    if part:
        knobs.append(parts_of(part).knob)
    if blocks(program):
        knobs.append(Knob("tma"))
    loops = [step for step in tile.steps(program.body) if isinstance(step, tile.Loop)]
    products = (loop for loop in loops if loop.blockwise or not loop.recurrence)
    if any(tile.values_in(tile.Matmul, loop.body) for loop in products):
        knobs.append(Knob("persistent"))
    if any(is_worker(counter.index) for counter in program.grid):
        knobs.append(PROGRAMS.knob)
    elif (
        len(program.grid) > 1
        and program.grid[-1].lane
        and tile.values_in(tile.Matmul, program.body)
    ):
        rows = program.grid[-2].lane or "single" in map(layout.kind, kernel.parallel)
        knobs += [Knob("group")] if rows else []
    return tuple(knobs)


def _warnings(written: Op, kernels: tuple[KernelPlan, ...]) -> list[Diagnostic]:
    warnings: list[Diagnostic] = []
    for kernel in written.kernels:
        made = [plan for plan in kernels if follows(plan.kernel) == follows(kernel)]
        tiles = [tile for plan in made for tile in plan.tiles.values()]
        splits = {plan.parts.knob.subject for plan in made if plan.parts}
        warnings += ignored_hints(kernel, tiles, splits)
        for line in (line for line in written.schedules if line.kernel == kernel.name):
            alone = replace(written, schedules=(line,))
            found = [(x, p.tiles) for p in made for x in pins(alone, p.kernel, p.tiles, p.options)]
            warnings += unfollowed(line, found)
    return warnings
