"""Works out `at`: by computing the value at that place, or by taking it from its tiles.

Before:
    in  x: f32[M, 8]
    out y: f32[M, 8]
    kernel k {
      parallel m in M {
        axis i, j in 8
        y[m, j] = at(i: x[m, i] * 2, 7 - j) + at(i: cumsum(i: x[m, i]), j)
      }
    }

After:
    kernel k:
      parallel m in M
      axis i in 8
      axis j in 8
      y[m, j] = x[m, 7 - j] * 2.0 + gather(i: cumsum(i: x[m, i]), j)
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from codegen.ir.algebra import linear, same_range, twin
from codegen.ir.bounds import at_most, below, widest
from codegen.ir.build import apply, chain, convert, extents, known, reduce, whole_number
from codegen.ir.derived import Gather, Iterate, carried, drivers, lanes
from codegen.ir.maths import (
    Apply,
    At,
    Cast,
    Expr,
    Index,
    Kernel,
    Load,
    Over,
    Reduce,
    Scan,
    Solve,
    State,
)
from codegen.ir.op import Op
from codegen.ir.ranges import MARGIN, Width, may_wrap, width
from codegen.ir.walk import find, map_kernel, nodes, reached, rebuild, rewriter, roots
from codegen.passes.canonicalise import hoist

Mover = Callable[[Index, Expr, Expr], Expr]

_SHORT = 128


def moves(op: Op) -> Op:
    """Requires that no softmax is left, and guarantees that no At is.

    What only loads and arithmetic make is computed again at the place. So is a reduction, unless
    the axis is sure to be held whole. A var and a scan are taken from their tiles.
    """
    return replace(op, kernels=tuple(map(_kernel, op.kernels)))


def _kernel(kernel: Kernel) -> Kernel:
    if not find(At, *roots(kernel)):
        return kernel
    held = {axis.order for state in carried(*roots(kernel)) for axis in state.along}
    return map_kernel(kernel, rewriter(partial(_rule, held)))


def _rule(held: set[int], node: Expr) -> Expr:
    if isinstance(node, Reduce) and node.op == "sum":
        return hoist(node)  # a moved product may have factors that a sum has to give up
    if not isinstance(node, At):
        return node
    axis = node.axis
    is_made = not is_elementwise(node.body, axis) or _is_free(axis, node.place)
    whole = (_is_short(axis) or axis.order in held) and is_made
    return value_at(axis, node.body, node.place, taken if whole else moved)


def _is_free(axis: Index, place: Expr) -> bool:
    """Whether a tile needs only other labels, or an exchange of neighbouring blocks."""
    other = twin(axis, place)
    is_exchange = isinstance(place, Apply) and place.op == "bit_xor" and axis in place.args
    return is_exchange or other is not None and not same_range(axis, other)


def _is_short(axis: Index) -> bool:
    bound = None if axis.by or drivers(axis) else widest(axis)
    return bound is not None and (known(bound) or _SHORT + 1) <= _SHORT


def is_elementwise(body: Expr, axis: Index) -> bool:
    """Whether loads and arithmetic alone make a value vary along an axis."""
    along = (x for x in nodes(body, enter=lambda x: axis in x.free) if axis in x.free)
    return not any(isinstance(x, Over | State) for x in along)


def value_at(axis: Index, body: Expr, place: Expr, find_it: Mover) -> Expr:
    """`at(axis: body, place)`."""
    if isinstance(place, Index) and same_range(place, axis):
        return body if place is axis else find_it(axis, body, place)
    if (other := twin(axis, place)) and _is_short(axis) and widest(other) is widest(axis):
        room, found = apply("sub", axis.hi, axis.lo), find_it(axis, body, place)
        if at_most(apply("sub", other.hi, other.lo), room):
            return found
        return apply("where", apply("lt", apply("sub", other, other.lo), room), found, False)
    if isinstance(body, Load) and known(axis.lo) == 0 and not may_wrap(place):
        dimensions = zip(body.subscripts, extents(body.tensor, body.subscripts), strict=True)
        if (axis, axis.hi) in dimensions and find_it is moved:  # it is 0 outside that anyway
            return moved(axis, body, place)
    exact = not may_wrap(place)
    tests = [] if exact and at_most(axis.lo, place) else [apply("ge", place, axis.lo)]
    tests += [] if exact and below(place, axis.hi) else [apply("lt", place, axis.hi)]
    if tests and width(place) is not Width.SMALL and not _is_near(place, axis):
        # What is computed from it then needs no more bits than it did along the axis.
        place = apply("max", apply("min", place, apply("sub", axis.hi, 1)), axis.lo)
    found = find_it(axis, body, place)
    return apply("where", chain("and", tests, True), found, False) if tests else found


def _is_near(place: Expr, axis: Index) -> bool:
    distance = (linear(place) - linear(axis)).constant
    return distance is not None and abs(distance) < MARGIN


def taken(axis: Index, body: Expr, place: Expr) -> Expr:
    """A value at a place within the range of its axis, from the tiles that hold it."""
    if axis not in body.free:
        return body
    if body.dtype == "bool":
        return convert(taken(axis, convert(body, "i32"), place), "bool")
    if isinstance(body, Cast) and body.value.dtype == "f32":  # a dot looks for the narrow type
        return replace(body, value=taken(axis, body.value, place))
    if lanes(place) <= lanes(body) - {axis}:
        return reduce("sum", axis, apply("where", apply("eq", axis, place), body, 0))
    return Gather(body.dtype, "gather", axis, body, place)


def moved(axis: Index, body: Expr, place: Expr) -> Expr:
    """The same value, computed at that place as far as it can be."""
    brought = reached(place)

    @cache
    def visit(node: Expr) -> Expr:
        if axis not in node.free:
            return node
        if node is axis:
            narrows = (axis.dtype, place.dtype) == ("i32", "i64")
            return whole_number(place) if narrows else convert(place, axis.dtype)
        if isinstance(node, Scan) and node.axis is axis:
            return _delayed(node, place) or taken(axis, node, place)
        if isinstance(node, Over) and node.axis is axis:
            outside = (name for name in node.parts if name not in ("axis", *node.scoped))
            parts = {name: x for name in outside if isinstance(x := node.parts[name], Expr)}
            return replace(node, **{name: visit(x) for name, x in parts.items()})  # type: ignore[arg-type]
        if isinstance(node, State | Iterate) or isinstance(node, Over) and _binds(node) & brought:
            return taken(axis, node, place)
        return rebuild(node, tuple(map(visit, node.operands)))

    return visit(body)


def _binds(node: Over) -> set[Index]:
    return {node.axis, node.row.axis} if isinstance(node, Solve) else {node.axis}


def _delayed(scan: Scan, place: Expr) -> Expr | None:
    """A running sum some steps ago, on any axis of the same range, is that of delayed terms."""
    axis = scan.axis
    others = [x for x in place.free if x.role == "axis" and same_range(x, axis)]
    if len(others) != 1 or isinstance(scan, Solve) or others[0] in scan.free - {axis}:
        return None
    delay = (linear(others[0]) - linear(place)).constant
    if delay is None or delay < 0:
        return None
    parts = {name: value_at(axis, getattr(scan, name), place, moved) for name in scan.scoped}
    return replace(scan, axis=others[0], **parts)  # type: ignore[arg-type]
