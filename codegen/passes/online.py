"""Derives the one-pass softmax.

Before:
    in  x, v: f32[M, N]
    out y: f32[M]
    kernel k {
      parallel m in M {
        axis n in N
        y[m] = sum(n: softmax(n: x[m, n] * 0.5) * v[m, n])
      }
    }

After:
    kernel k:
      parallel m in M
      axis n in N
      y[m] = sum(n: weight(n: x[m, n], 0.5) * v[m, n])
        / where(sum(n: weight(n: x[m, n], 0.5)) == 0.0, 1.0, sum(n: weight(n: x[m, n], 0.5)))
"""

import math
from dataclasses import replace
from functools import partial

from codegen.ir.bounds import positive_sizes
from codegen.ir.build import apply, chain, const, known, reduce
from codegen.ir.derived import Weight
from codegen.ir.maths import Apply, Cast, Expr, Kernel, Reduce, Scan, Symbol
from codegen.ir.op import Op
from codegen.ir.walk import find, map_kernel, rewriter, stores
from codegen.passes.common import Factor, factors, partition, product


def online(op: Op) -> Op:
    """Guarantees that no softmax or logsumexp is left.

    A softmax that is a factor of a sum over its axis becomes a Weight, and that sum takes one
    pass. Any other is computed from its maximum and total, in a second pass.
    """
    return replace(op, kernels=tuple(map(_kernel, op.kernels)))


def _kernel(kernel: Kernel) -> Kernel:
    # No store is made if one of these sizes is 0.
    covered = [frozenset().union(*(at.free for at in x.subscripts)) for x in stores(kernel)]
    sizes = set.intersection(*(positive_sizes([*kernel.parallel, *x]) for x in covered))
    for rule in (_one_pass, _two_passes):
        kernel = map_kernel(kernel, rewriter(partial(rule, sizes)))
    return kernel


def _shifted(weight: Weight, top: Expr) -> Expr:
    """A Weight's value, given its maximum. When that is -inf, any number serves in its place."""
    difference = apply("sub", weight.body, apply("where", apply("eq", top, -math.inf), 0.0, top))
    unscaled = known(weight.scale) == 1
    return apply("exp", difference if unscaled else apply("mul", difference, weight.scale))


def _weight(node: Scan | Reduce, positive: set[Expr]) -> Weight:
    """A positive factor is applied after the maximum is subtracted, which saves a multiply."""
    scale, rest = partition(factors(node.body), lambda part: _positive(part.value))
    if not scale:
        return Weight("f32", "weight", node.axis, node.body, const(1.0))
    body, factor = product(rest, "f32"), product(scale, "f32")
    sizes = [x for x in find(Symbol, factor) if x.value is None and x not in positive]
    if sizes:  # where one is 0 the factor is not positive, and stays in the body
        usual = chain("and", (apply("gt", size, 0) for size in sizes), True)
        body = apply("mul", body, apply("where", usual, 1.0, factor))
        factor = apply("where", usual, factor, 1.0)
    return Weight("f32", "weight", node.axis, body, factor)


def _positive(node: Expr) -> bool:
    """Whether a float is positive and finite, unless a size in it is 0."""
    match node:
        case Cast(value=Symbol(kind="size" | "dynamic")) if node.type.name == "f32":
            return True
        case Apply(op="sqrt" | "rsqrt", args=(base,)):
            return _positive(base)
        case Apply(op="pow", args=(base, exponent)):
            return _positive(base) and abs(known(exponent) or 2) <= 1
    return 1e-9 < (known(node) or 0) < 1e9


def _divisor(weight: Weight) -> Expr:
    total = reduce("sum", weight.axis, weight)
    return apply("where", apply("eq", total, 0.0), 1.0, total)


def _one_pass(positive: set[Expr], node: Expr) -> Expr:
    if not (isinstance(node, Reduce) and node.op == "sum"):
        return node
    parts = factors(node.body)
    for at, part in enumerate(parts):
        match part:
            case Factor(Scan(op="softmax", axis=node.axis) as softmax, divides=False):
                weight = _weight(softmax, positive)
                body = product([Factor(weight), *parts[:at], *parts[at + 1 :]], "f32")
                return apply(
                    "div", reduce("sum", node.axis, body, node.precision), _divisor(weight)
                )
    return node


def _two_passes(positive: set[Expr], node: Expr) -> Expr:
    if not (isinstance(node, Scan | Reduce) and node.op in ("softmax", "logsumexp")):
        return node
    weight = _weight(node, positive)
    top = reduce("max", node.axis, weight.body)
    if node.op == "softmax":
        return apply("div", _shifted(weight, top), _divisor(weight))
    scaled = top if known(weight.scale) == 1 else apply("mul", top, weight.scale)
    value = apply("add", scaled, apply("log", reduce("sum", node.axis, weight)))
    return apply("where", apply("eq", top, math.inf), top, value)
