"""Lowers a kernel a second time, for the configs under which it can be simpler."""

from collections.abc import Mapping
from dataclasses import replace

from codegen.ir.build import apply, chain
from codegen.ir.maths import Kernel, Tensor
from codegen.ir.tile import Access, Matmul, values_in
from codegen.lower.hazards import overwritten, read_copies
from codegen.lower.program import finish, lower
from codegen.lower.scales import per_tile
from codegen.plan.rereads import LONGEST_HELD, held_whole, reread
from codegen.planner.plans import KernelPlan, Shortcut


def with_shortcut(plan: KernelPlan, kernel: Kernel, copies: Mapping[Tensor, Tensor]) -> KernelPlan:
    """`kernel` does not yet read `copies`, which only the order of its own accesses calls for."""
    whole = reread(plan.kernel, plan.program, plan.tiles, copies.values())
    kernel, conditions = per_tile(kernel, plan.layout)
    covering = [plan.tiles[name] for name in whole]
    conditions += [apply("le", sizes.extent, sizes.size) for sizes in covering if sizes.extent]
    if not conditions:
        return plan
    layout = held_whole(plan.layout, whole)
    tiles = plan.tiles | {name: replace(plan.tiles[name], kind="resident") for name in whole}
    program = lower(kernel, layout, tiles, plan.program.grid)
    if unsafe := overwritten(program):
        program = lower(read_copies(kernel, dict(copies)), layout, tiles, plan.program.grid)
        if overwritten(program):
            return plan
    spared = () if unsafe or "tma" in plan.knobs else tuple(copies)  # TMA looks at every layout
    shortcut = Shortcut(
        chain("and", conditions, True), finish(program, bool(whole)), tuple(whole), spared
    )
    marked = {name: replace(plan.tiles[name], most=LONGEST_HELD) for name in whole}
    if whole and (rows := _rows(plan)):  # one long row is enough for a program
        marked[rows] = replace(plan.tiles[rows], least=1)
    return replace(plan, shortcut=shortcut, tiles=plan.tiles | marked)


def _rows(plan: KernelPlan) -> str | None:
    """The one tile of a grid, if no instruction and no packed element needs several of it."""
    tiled = [name for name, sizes in plan.tiles.items() if sizes.kind == "grid"]
    coarse = (lane.coarse for x in values_in(Access, plan.program.body) for lane in x.lanes)
    is_plain = not (values_in(Matmul, plan.program.body) or any(coarse))
    return tiled[0] if is_plain and len(tiled) == 1 else None
