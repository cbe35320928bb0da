"""Adds up a group's products in one accumulator, as for the query heads that share a key."""

from dataclasses import replace

from codegen.gradients.flows import is_product, products
from codegen.gradients.pieces import Workshop
from codegen.ir.build import apply, const, reduce
from codegen.ir.derived import lanes
from codegen.ir.maths import Apply, Carry, Expr, For, Index, Kernel, Over, Reduce, State
from codegen.ir.walk import find, map_kernel, ordered, reached, rewriter, roots, stores, substitute
from codegen.passes.common import Factor, factors, partition, product


def one_after_another(kernel: Kernel) -> Kernel:
    """Two products that a store adds get a loop each. One can then start
    from the other, and only one loop's operands are in registers at a time."""
    given: dict[Expr, Expr] = {}
    for store in stores(kernel):
        looped = [x for x in find(Reduce, store.value) if x.axis.by and x in products(x)]
        if len(looped) == 2 and _is_sum(store.value, *looped):
            second, axis = looped[1], looped[1].axis
            twin = replace(axis, variant=f"{axis.variant}again")
            given[second] = replace(second, axis=twin, body=substitute(second.body, axis, twin))
    return map_kernel(kernel, rewriter(given=given)) if given else kernel


def _is_sum(value: Expr, first: Reduce, second: Reduce) -> bool:
    """Whether a value adds up multiples of two products, which share only their loop."""
    if second.axis is not first.axis or lanes(first) != lanes(second):
        return False
    adds = (x.args for x in find(Apply, value) if x.op == "add")
    sides = ([{part.value for part in factors(x)} for x in pair] for pair in adds)
    apart = not products(first) & products(second)
    return apart and any(first in a and second in b for a, b in sides)


def in_turn(shop: Workshop, kernel: Kernel) -> Kernel:
    """A sum `by 1` of products becomes a `for`, whose var is the accumulator of each in turn."""
    sums = [x for x in find(Reduce, *roots(kernel)) if x.axis.by == 1 and x.axis.role == "axis"]
    axes = {node.axis for node in sums}
    if len(axes) != 1 or kernel.body != tuple(stores(kernel)) or kernel.positions:
        return kernel
    (axis,) = axes
    parted = [_parted(node) for node in sums]
    bound = [x for x in find(Over, *roots(kernel)) if x.axis is axis]
    held = all(x in kernel.parallel or x.fixed and not x.by for node in sums for x in reached(node))
    if None in parted or bound != sums or not held:
        return kernel
    step = replace(axis, role="for", by=None)
    carries, totals = list[Carry](), dict[Expr, Expr]()
    for node, (term, scales) in zip(sums, filter(None, parted), strict=True):
        state = State("f32", shop.name("total"), step, ordered(reached(node)))
        carries.append(Carry(state, const(0.0), apply("add", state, substitute(term, axis, step))))
        totals[node] = product([Factor(replace(state, final=True)), *scales], "f32")
    made = map_kernel(kernel, rewriter(given=totals))
    return replace(made, body=(For(step, tuple(carries), ()), *made.body))


def _parted(node: Reduce) -> tuple[Expr, list[Factor]] | None:
    """The product that it sums, and the numbers that scale all of them."""
    inner = node.body
    if isinstance(inner, Apply) and inner.op == "where" and _is_some(inner):
        inner = inner.args[1]
    if not (isinstance(inner, Reduce) and is_product(inner.axis, inner.body)):
        return None
    if inner.op != "sum" or sum(x.axis is node.axis for x in find(Over, node)) > 1:
        return None
    scales, rest = partition(factors(inner.body), lambda part: part.value.on_host)
    return reduce("sum", inner.axis, product(rest, "f32"), inner.precision), scales


def _is_some(choice: Apply) -> bool:
    """Whether it only makes 0 of a sum that is empty."""
    test, total, otherwise = choice.args
    axis: Index | None = getattr(total, "axis", None)
    return bool(axis and test is apply("lt", *axis.operands) and otherwise is const(0.0))
