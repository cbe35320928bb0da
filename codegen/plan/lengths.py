"""Estimates how long a range is on average, from what a call knows. It decides only speed."""

from collections.abc import Iterator

from codegen.ir.bounds import length, widest
from codegen.ir.build import apply, const, known
from codegen.ir.derived import Setting, drivers, tile_size
from codegen.ir.maths import Apply, Expr, Index, Kernel, Load, Store
from codegen.ir.walk import find, flatten, roots, stores

_UNTOLD = 1024


def mean_length(kernel: Kernel, index: Index) -> Expr:
    """For an axis that is split, that of one part."""
    if index.fixed:
        return length(index)
    bound, loads = widest(index), find(Load, *index.operands)
    if bound and known(bound) is not None:
        return bound
    count = _parts(index)
    whole = next(_spanned(kernel, index, loads), None) if loads or count or not bound else bound
    whole = whole or const(_UNTOLD)
    if count:
        return apply("cdiv", whole, count)
    if tiled := [driver for driver in drivers(index) if driver.by]:  # a triangle, in whole tiles
        tile = tile_size(min(tiled, key=lambda driver: driver.order))
        return apply("add", whole, tile) if loads else apply("cdiv", apply("add", whole, tile), 2)
    return whole


def _parts(index: Index) -> Expr | None:
    """The number of programs that an axis or a loop is divided among, if it is."""
    if index.role == "for":
        return next((x.hi for x in index.lo.free if x.fixed and find(Setting, x.hi)), None)
    counts = (x for x in find(Setting, index.lo) if x.knob.kind == "split")
    return next((x for x in counts if x.knob.subject == index.name), None)


def _spanned(kernel: Kernel, index: Index, loads: list[Load]) -> Iterator[Expr]:
    """The dimensions that an index runs along, each shared out if it holds a batch of ranges."""
    accesses: list[Load | Store] = [*find(Load, *roots(kernel)), *stores(kernel)]
    for access in accesses:
        for at, size in zip(access.subscripts, access.tensor.shape, strict=True):
            if not (step := _step(at, index)):
                continue
            size = size if known(step) == 1 else apply("mul", size, step)
            others = {i for x in access.subscripts if index not in x.free for i in x.free}
            if loads and loads[0].tensor.shape and not others & index.range_free:
                size = apply("cdiv", size, apply("max", _ranges(loads), 1))
            yield size


def _ranges(loads: list[Load]) -> Expr:
    """How many a table of bounds holds. One that gives both ends has an entry more."""
    count = loads[0].tensor.shape[0]
    if isinstance(count, Apply) and count.op == "add" and known(count.args[1]) == 1:
        return count.args[0]
    return count


def _step(subscript: Expr, index: Index) -> Expr | None:
    """How many values of the index fall on one element, for `i + x` and `i // n + x`."""
    for term in flatten("add", subscript):
        if term is index:
            return const(1)
        divided = isinstance(term, Apply) and term.op == "floordiv" and term.args[0] is index
        if isinstance(term, Apply) and divided and term.args[1].sized:
            return term.args[1]
    return None
