"""Brings equal maths to one form.

Before:
    in  x: f32[M, 8]
    in  s: f32[M]
    out y: f32[M]
    kernel k {
      parallel m in M {
        axis n in 8
        y[m] = sum(n: s[m] * x[m, n] / 4)
      }
    }

After:
    kernel k:
      parallel m in M
      axis n in 8
      y[m] = sum(n: x[m, n]) * s[m] / 4.0
"""

import math
from collections import Counter
from dataclasses import replace

from codegen.ir.bounds import at_most, length
from codegen.ir.build import apply, common, const, convert, known, reduce, whole_number
from codegen.ir.derived import drivers
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Apply, Cast, Expr, Index, Kernel, Reduce, Solve, State
from codegen.ir.op import Op
from codegen.ir.operators import OPERATORS
from codegen.ir.ranges import is_data, may_wrap, range_of
from codegen.ir.types import TYPES, Type
from codegen.ir.walk import find, map_kernel, ordered, rewriter, roots
from codegen.passes.common import Factor, factors, nonempty, partition, product, rewrite_op


def canonicalise(op: Op) -> Op:
    """Guarantees that no sum holds a factor which is the same in all its terms, that floats and
    choices made of consts are folded, that shifts and masks of indices are arithmetic, and that
    the indices of a kernel have distinct names."""
    return rewrite_op(replace(op, kernels=tuple(map(_distinct_indices, op.kernels))), _simplify)


def _distinct_indices(kernel: Kernel) -> Kernel:
    seen: Counter[str] = Counter()
    namesakes = {}
    for index in ordered(find(Index, *roots(kernel))):
        seen[index.name] += 1
        namesakes[index.order] = seen[index.name]

    # A var's axes are held whole, which a range that spans a tile of other ranges might not allow.
    carried = [axis for state in find(State, *roots(kernel)) for axis in state.along]
    carried += [node.axis for node in find(Solve, *roots(kernel))]
    driving = {index.order for axis in carried if axis.role == "axis" for index in drivers(axis)}
    for group in kernel.positions:
        orders = {index.order for index in group.indices}
        driving |= orders if driving & orders else set()

    def rename(node: Expr) -> Expr:
        if not isinstance(node, Index):
            return node
        untiled = node.role == "parallel" and (node.by == 1 or node.order in driving)
        by = (
            None if untiled else node.by or ("auto" if node.split and node.role == "axis" else None)
        )
        return replace(node, namesake=namesakes.get(node.order, 1), by=by)

    return map_kernel(kernel, rewriter(rename))


def _simplify(node: Expr) -> Expr:
    match node:
        case Reduce(op="sum"):
            return hoist(node)
        case Reduce(op="max" | "min", dtype="i32") if not range_of(node.body).is_i32:
            return _wide_extreme(node)
        case Apply(op="where", args=(test, a, b)) if test.on_host and evaluate(test) is not None:
            return a if evaluate(test) else b
        case Apply(dtype="f32") | Cast(dtype="f32") if node.on_host:
            value = evaluate(node)
            return node if value is None else const(float(value))
        case Apply(op=op) if OPERATORS[op].typing in ("integer", "shift"):
            return _as_arithmetic(node)
    return node


def _as_arithmetic(node: Apply) -> Expr:
    """Proofs, and the planner's searches for blocks, go by `*`, `//` and `%`."""
    if node.on_host and (value := evaluate(node)) is not None:
        number = convert(const(value), common([node, const(value)]))
        return number if number.dtype == node.dtype else whole_number(number)
    a, b = node.args[0], int(known(node.args[-1]) or 0)
    if is_data(node) or may_wrap(a) or not 0 < b < 2**30:
        return node
    if node.op == "shift_left" and b < 31:
        return apply("mul", a, 2**b)
    if node.op == "shift_right" and b < 31 and at_most(0, a):
        return apply("floordiv", a, 2**b)
    if node.op == "bit_and" and not b & (b + 1) and at_most(0, a):
        return apply("mod", a, b + 1)
    return node


def _wide_extreme(node: Reduce) -> Expr:
    """Its terms may lie beyond the limit of i32, which is then its value only if it has none."""
    axis, limits = node.axis, TYPES["i32"].values
    found: Expr = reduce(node.op, axis, convert(node.body, "i64"))
    if not known(some := nonempty(axis)):
        empty = limits[0 if node.op == "max" else -1]
        found = apply("where", some, found, empty)
    return whole_number(found)


def hoist(node: Reduce) -> Expr:
    """A sum, with the factors that are the same in all its terms taken out."""
    axis = node.axis
    inside, outside = partition(factors(node.body), lambda part: axis in part.value.free)
    if not outside:
        return node
    if inside:
        total: Expr = reduce("sum", axis, product(inside, node.dtype), node.precision)
    else:
        total = convert(length(axis), node.dtype)
    outside = [part for part in outside if evaluate(part.value) != 1]
    result = product([Factor(total), *outside], node.dtype)
    if node.dtype != "f32" or all(map(_finite, outside)) or known(some := nonempty(axis)):
        return result
    # An empty sum is 0 even when the factor that it never reads is NaN.
    return apply("where", some, result, 0.0)


def _finite(part: Factor) -> bool:
    value = evaluate(part.value)
    if value is None:
        match part:
            case Factor(Cast(type=Type(name="f32"), value=inner), divides=False):
                return inner.dtype != "f32"
        return False
    return math.isfinite(value) and (value != 0 or not part.divides)
