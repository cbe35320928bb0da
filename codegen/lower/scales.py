"""Makes the scales of a product's blocks cheap, where a tile lies within one block."""

from codegen.ir.bounds import at_most
from codegen.ir.build import apply, known
from codegen.ir.derived import Dot, TileStart, is_lane, lanes, tile_size
from codegen.ir.maths import Apply, Expr, Index, Kernel, Load
from codegen.ir.walk import find, map_kernel, nodes, rewriter, roots
from codegen.passes.common import Factor, factors, partition, product
from codegen.plan.layout import Layout


def per_tile(kernel: Kernel, layout: Layout) -> tuple[Kernel, list[Expr]]:
    """The kernel with each scale of a block of a dot's result loaded once for the tile, and the
    conditions on which no tile crosses a block's edge."""
    products = (node for node in nodes(*roots(kernel)) if _scales(node))
    loads = find(Load, *(part.value for node in products for part in _scales(node)))
    starts: dict[Expr, Expr] = {}
    conditions = []
    for at in dict.fromkeys(at for load in loads for at in load.subscripts):
        index, block = at.args if isinstance(at, Apply) and at.op == "floordiv" else (None, at)
        if isinstance(index, Index) and _nests(index, block, layout):
            starts[at] = apply("floordiv", TileStart(index.dtype, index), block)
            conditions.append(apply("eq", apply("mod", block, tile_size(index)), 0))
    if not starts:
        return kernel, []
    return map_kernel(kernel, rewriter(_join_scales, starts)), conditions


def _nests(index: Index, block: Expr, layout: Layout) -> bool:
    """Whether some size of tile that a dot takes would put each tile of an index in one block."""
    tiled = is_lane(index) and layout.kind(index) == "grid" and known(index.lo) == 0
    return tiled and block.sized and at_most(0, block) and (known(block) or 0) % 16 == 0


def _scales(node: Expr) -> list[Factor]:
    """What a product multiplies its one dot by."""
    if not (isinstance(node, Apply) and node.op == "mul" and node.dtype == "f32"):
        return []
    dots, others = partition(factors(node), lambda x: isinstance(x.value, Dot) and not x.divides)
    return others if len(dots) == 1 else []


def _join_scales(node: Expr) -> Expr:
    """Scales that together are smaller than the dot are multiplied by each other first."""
    scales = _scales(node)
    joined = product(scales, "f32")
    if len(scales) < 2 or not lanes(joined) < lanes(node):
        return node
    dot = next(part.value for part in factors(node) if part not in scales)
    return apply("mul", dot, joined)
