"""Orders a kernel's grid, so that programs which run together touch neighbouring memory."""

from codegen.ir.derived import is_lane, lanes, worker
from codegen.ir.maths import Expr, Index, Kernel
from codegen.ir.walk import addresses, find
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
    if kernel.workers:  # packed tiles are in the order in which they should start
        return [worker(kernel), *grid]
    shared = any(layout.kind(index) == "shared" for index in kernel.parallel)
    return grid + [worker(kernel)] * shared


def _dimensions(address: tuple[Expr, ...], index: Index) -> list[int]:
    """Those whose subscript depends on an index, if only through a range."""
    return [dim for dim, subscript in enumerate(address) if index in find(Index, subscript)]
