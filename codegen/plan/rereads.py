"""Finds the looped axes that a program reads more than once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.build import known
from codegen.ir.derived import Dot, Iterate, drivers, is_lane, label, lanes
from codegen.ir.maths import Index, Kernel, Tensor
from codegen.ir.tile import Access, Loop, Step
from codegen.ir.walk import find, roots
from codegen.plan.layout import Layout, Placement
from codegen.plan.tiles import Tile

LONGEST_HELD = 32768  # of an axis that is read once if a tile covers it


def reread(
    kernel: Kernel, program: tile.Program, tiles: Mapping[str, Tile], copies: Iterable[Tensor]
) -> list[str]:
    """The looped axes that one tile may cover, and that would then spare a read or a copy."""
    dots = find(Dot, *roots(kernel))
    multiplied = {label(index) for dot in dots for index in (dot.axis, *lanes(dot))}
    if any(isinstance(step, Loop) and step.recurrence for step in tile.steps(program.body)):
        return []
    seldom = {x.axis for x in find(Iterate, *roots(kernel)) if known(x.needed) is not True}
    sweeps, copied = Counter(_sweeps(program.body, (), seldom)), set(copies)
    again = {name for (name, tensor), count in sweeps.items() if count > 1 or tensor in copied}
    return [name for name in tiles if name in again - multiplied and _may_cover(tiles[name])]


def _may_cover(sizes: Tile) -> bool:
    axis, extent = sizes.index, sizes.extent
    chosen = sizes.kind == "looped" and axis.role == "axis" and not isinstance(axis.by, int)
    bounded = extent is not None and (known(extent) or 0) <= LONGEST_HELD
    return chosen and bounded and not drivers(axis)


def _sweeps(
    body: tuple[Step, ...], around: tuple[Index, ...], seldom: set[Index]
) -> Iterator[tuple[str, Tensor]]:
    """For each loop, the tensors that it reads along its index: twice if an outer loop repeats.
    Loops that `seldom` run do not count."""
    for step in body:
        if not isinstance(step, Loop):
            yield from _sweeps(step.body, around, seldom)
            continue
        if (index := step.counter.index) in seldom:
            continue
        made = (s.args[0] for s in tile.steps(step.body) if isinstance(s, tile.Assign))
        reads = [x for x in made if isinstance(x, Access) and index in x.indices]
        repeated = [x for x in reads if not x.indices.issuperset(around)]
        for group in (reads, repeated) if is_lane(index) else ():
            yield from ((label(index), tensor) for tensor in {x.tensor for x in group})
        yield from _sweeps(step.body, (*around, index), seldom)


def held_whole(layout: Layout, names: Iterable[str]) -> Layout:
    indices = {name: layout.placements[name].index for name in names}
    held = {name: Placement(i, "resident", "one tile covers it") for name, i in indices.items()}
    return replace(layout, placements=layout.placements | held)
