"""Sums a gradient down the rows in the pass that reads them anyway, as for a norm's weight."""

from dataclasses import replace

from codegen.gradients.flows import has_product
from codegen.gradients.pieces import Workshop
from codegen.ir.algebra import same_range
from codegen.ir.build import apply, const, known, load, reduce
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import (
    Carry,
    Expr,
    For,
    Index,
    Kernel,
    Load,
    Over,
    Reduce,
    State,
    Store,
    Symbol,
)
from codegen.ir.types import TYPES
from codegen.ir.walk import (
    find,
    map_kernel,
    ordered,
    reads,
    rewriter,
    roots,
    stores,
    substitute,
    writes,
)
from codegen.passes.unwanted import only_when

_PARTS = 512  # programs, each with a sum of its own
_LENGTHS = 1024, 8192  # of a row: a shorter one leaves a program idle, and a longer one spills


def in_one_pass(shop: Workshop, kernels: list[Kernel]) -> list[Kernel]:
    """Such a pair of kernels gets a second form, for the lengths of a row that suit it."""
    for first, second in ((a, b) for n, a in enumerate(kernels) for b in kernels[n + 1 :]):
        between = kernels[kernels.index(first) + 1 : kernels.index(second)]
        waits = any(set(writes(x)).intersection(reads(second)) for x in between)
        if not waits and (axis := _shared_axis(first, second)):
            forms = _forms(shop, first, second, axis)
            return [y for x in kernels for y in forms.get(x.name, [x])]
    return kernels


def _shared_axis(first: Kernel, second: Kernel) -> Index | None:
    """The axis of a kernel over rows that is the grid of another, which sums over those rows."""
    if any(
        len(x.parallel) != 1 or x.positions or x.body != tuple(stores(x)) for x in (first, second)
    ):
        return None
    (row,), (column,) = first.parallel, second.parallel
    folds = find(Over, *roots(second))
    if not folds or not all(
        isinstance(x, Reduce) and (x.op, x.axis) == ("sum", row) for x in folds
    ):
        return None
    axes = [x for x in find(Index, *roots(first)) if x is not row]
    if len(axes) != 1 or axes[0].order != column.order or not same_range(axes[0], column):
        return None
    dynamic = any(x.kind == "dynamic" for x in find(Symbol, column))
    if dynamic or not (row.fixed and column.fixed and known(row.lo) == known(column.lo) == 0):
        return None
    own = {(x.tensor, x.subscripts) for x in stores(first) if not (x.add or x.when)}
    fed = (x for x in find(Load, *roots(second)) if x.tensor in writes(first))
    nested = any(len(find(Over, x)) > 1 or x.free != {column} for x in folds)
    if nested or not all((x.tensor, x.subscripts) in own for x in fed):
        return None
    fits = evaluate(_suits(column)) is not False and not any(map(has_product, roots(first)))
    return axes[0] if fits and set(reads(first)).intersection(reads(second)) else None


def _suits(column: Index) -> Expr:
    return apply("and", apply("ge", column.hi, _LENGTHS[0]), apply("le", column.hi, _LENGTHS[1]))


def _forms(shop: Workshop, first: Kernel, second: Kernel, axis: Index) -> dict[str, list[Kernel]]:
    (row,), (column,), suits = first.parallel, second.parallel, _suits(axis)
    each = apply("max", apply("cdiv", row.hi, _PARTS), 1)
    part = replace(row, name="part", hi=apply("cdiv", row.hi, each), by=None, order=-1)
    start = apply("mul", part, each)
    step = replace(
        row, role="for", lo=start, hi=apply("min", apply("add", start, each), row.hi), by=None
    )
    held = replace(axis, by=None, split=None)
    inline = rewriter(given={load(x.tensor, *x.subscripts): x.value for x in stores(first)})
    inside = rewriter(given={row: step, axis: held})
    carries, lasts, totals = list[Carry](), list[Store](), dict[Expr, Expr]()
    for node in find(Reduce, *roots(second)):
        state = State("f32", shop.name("total"), step, ordered([part, held]))
        term = inside(inline(substitute(node.body, column, axis)))
        carries.append(Carry(state, const(0.0), apply("add", state, term)))
        partial = shop.tmp(f"{second.name}_parts", TYPES["f32"], (part.hi, axis.hi), when=suits)
        lasts.append(Store(partial, (part, held), replace(state, final=True), span=second.span))
        parts = replace(part, role="axis", by="auto", split=1)
        totals[node] = reduce("sum", parts, load(partial, parts, column))
    loop = For(step, tuple(carries), map_kernel(first, inside).body)
    rows = replace(first, name=f"{first.name}_by_rows", parallel=(part,), body=(loop, *lasts))
    merge = replace(map_kernel(second, rewriter(given=totals)), name=f"{second.name}_by_rows")

    def guarded(kernel: Kernel, test: Expr) -> Kernel:
        return replace(only_when(kernel, {}, also=(test,)), guard=test)

    other = apply("not", suits)
    return {
        first.name: [guarded(first, other), guarded(rows, suits)],
        second.name: [guarded(second, other), guarded(merge, suits)],
    }
