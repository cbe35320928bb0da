"""Orders a kernel's grid, so that programs which run together touch neighbouring memory."""

from codegen.ir.derived import Dot, is_lane, lanes, worker
from codegen.ir.maths import Expr, Index, Kernel, Load
from codegen.ir.walk import addresses, find, roots
from codegen.plan.layout import Layout


def grid_order(kernel: Kernel, layout: Layout) -> list[Index]:
    """The spec's order, with the fastest last, except where every tile lies the other way round.

    An index that some tile does not depend on stays put: its neighbours share that tile in L2.
    """
    tiles = [address for address in addresses(kernel) if any(map(lanes, address))]

    def overtakes(index: Index, before: Index) -> bool:
        if not tiles or any(is_lane(i) or i in layout.heaviest_last for i in (index, before)):
            return False
        places = ((_dimensions(tile, index), _dimensions(tile, before)) for tile in tiles)
        return all(mine and theirs and mine[-1] < theirs[0] for mine, theirs in places)

    grid: list[Index] = []
    for index in (index for index in kernel.parallel if layout.kind(index) == "grid"):
        place = len(grid)
        while place and overtakes(index, grid[place - 1]):
            place -= 1
        grid.insert(place, index)
    if grid[1:] and grid[-1].split and _runs_across(kernel, grid[-2], grid[-1]):
        grid[-2:] = grid[-1], grid[-2]
    if kernel.workers:  # packed tiles are in the order in which they should start
        return [worker(kernel), *grid]
    shared = any(layout.kind(index) == "shared" for index in kernel.parallel)
    return grid + [worker(kernel)] * shared


def _runs_across(kernel: Kernel, index: Index, part: Index) -> bool:
    """Whether a plain sum goes down columns, so that a part's programs read whole rows together."""
    loads = [x.subscripts for x in find(Load, *roots(kernel)) if _dimensions(x.subscripts, part)]
    last = all(_dimensions(at, index) in ([], [len(at) - 1]) for at in loads)
    across = any(_dimensions(at, index) for at in loads)
    return is_lane(index) and last and across and not find(Dot, *roots(kernel))


def _dimensions(address: tuple[Expr, ...], index: Index) -> list[int]:
    """Those whose subscript depends on an index, if only through a range."""
    return [dim for dim, subscript in enumerate(address) if index in find(Index, subscript)]
