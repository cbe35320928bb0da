"""The sizes that an op is expected to meet, for choices that are made once for all sizes."""

from codegen.ir.bounds import widest
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Index
from codegen.ir.op import Op

_USUAL_TILE = 64


def typical_extent(op: Op, index: Index) -> int | None:
    """The most values that an index takes on any `bench` line, if that can be told."""
    bound = widest(index)
    if bound is None:
        return None
    values = [evaluate(bound, sizes) for sizes in [case.values for case in op.benches] or [{}]]
    return max((int(value) for value in values if value is not None), default=None)


def typical_tile(op: Op, index: Index) -> int:
    extent = typical_extent(op, index)
    if index.by is None:
        return extent or _USUAL_TILE
    tile = _USUAL_TILE if index.by == "auto" else index.by
    return min(tile, extent or tile)
