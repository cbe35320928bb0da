"""Copies the rows that a product sums over into their sorted order, once for all of its tiles."""

from collections.abc import Iterator

from codegen.gradients.flows import products
from codegen.gradients.nests import is_long
from codegen.gradients.pieces import Workshop
from codegen.ir.build import known, load
from codegen.ir.derived import lanes
from codegen.ir.maths import Expr, Index, Kernel, Load, Reduce, Store
from codegen.ir.walk import find, map_kernel, reached, rewriter, roots


def in_sorted_order(shop: Workshop, kernels: list[Kernel]) -> list[Kernel]:
    """The product then reads rectangles, which it can load ahead and by the copy engine."""
    done, copies = list[Kernel](), dict[Expr, Expr]()
    for kernel in kernels:
        gathers = [x for node in find(Reduce, *roots(kernel)) for x in _gathers(shop, kernel, node)]
        for element, place, column in gathers:
            if element not in copies:
                row, tensor = place.subscripts[0], element.tensor
                shape = place.tensor.shape[0], column.hi
                copy = shop.tmp(f"{tensor.name}_sorted", tensor.type, shape)
                grid = tuple(x for x in kernel.parallel if x in reached(element))
                store = Store(copy, (row, column), element, span=kernel.span)
                done.append(Kernel(copy.name, grid, (store,), span=kernel.span))
                copies[element] = load(copy, row, column)
        done.append(map_kernel(kernel, rewriter(given=copies)) if gathers else kernel)
    return done


def _gathers(shop: Workshop, kernel: Kernel, node: Reduce) -> Iterator[tuple[Load, Load, Index]]:
    """Each matrix that many tiles of a product gather, the load of its order, and its columns."""
    orders = [order for order, *_ in shop.sorts.values()]
    places = (x for x in find(Load, node.body) if x.tensor in orders)
    place = next((x for x in places if x.subscripts == (node.axis,)), None)
    sides = [x for x in lanes(node) if x.fixed and known(x.lo) == 0 and is_long(shop.op, x)]
    if not (place and len(sides) == 2 and node in products(node)):
        return
    for element in find(Load, node.body):
        is_plain = not (element.tensor.type.coded or element.tensor.listed)
        if is_plain and reached(element) - {node.axis} <= set(kernel.parallel):
            yield from ((element, place, x) for x in sides if element.free == {node.axis, x})
