"""Moves a step's weight from a product's columns to its other operand, before differentiating.

The weight's gradient then comes from that operand's, and needs no products of its own.
"""

from dataclasses import replace

from codegen.gradients.flows import is_product
from codegen.ir.build import apply
from codegen.ir.derived import lanes
from codegen.ir.maths import Apply, Cast, Expr, Index, Load, Reduce
from codegen.ir.walk import Rewrite, rebuild, rewriter


def off_columns(columns: frozenset[Index]) -> Rewrite:
    """`columns` are the tiled indices that a gradient is to be summed over."""

    def weighted(node: Reduce, operand: Expr, other: Expr, weight: Expr) -> Expr | None:
        fits = isinstance(weight, Load) and frozenset() < lanes(weight) < lanes(operand)
        if not (fits and columns.isdisjoint(operand.free) and is_product(node.axis, node.body)):
            return None
        return replace(node, body=apply("mul", apply("mul", operand, weight), other))

    def rule(node: Expr) -> Expr:
        match node:
            case Apply(op="mul", args=(Reduce(op="sum", body=Apply(op="mul") as terms) as x, w)):
                if x.axis not in w.free:
                    return weighted(x, terms.args[0], terms.args[1], w) or node
            case Reduce(op="sum", body=Apply(op="mul", args=(a, b))):
                inner = b.value if isinstance(b, Cast) else b
                if isinstance(inner, Apply) and inner.op == "mul":
                    value, w = inner.args
                    value = value if inner is b else rebuild(b, (value,))
                    return weighted(node, a, value, w) or node
        return node

    return rewriter(rule)
