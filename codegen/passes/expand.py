"""Spells the builtins in the operations that a GPU does quickly and exactly.

Before:
    in  x: f32[M]
    out y: f32[M]
    kernel k {
      parallel m in M {
        y[m] = exp(x[m]) + x[m] ** 3
      }
    }

After:
    kernel k:
      parallel m in M
      y[m] = exp2(x[m] * 1.4426950408889634) + x[m] * x[m] * x[m]
"""

import math
from dataclasses import replace

from codegen.ir.build import apply, const, convert, known
from codegen.ir.maths import Apply, Cast, Expr
from codegen.ir.op import Op
from codegen.passes.common import rewrite_op

_LOG2_E = math.log2(math.e)
_MOST_MULTIPLIES = 64


def expand(op: Op) -> Op:
    """Guarantees that `exp` is `exp2`, small powers are products, and `//`, `%` and `cdiv` have
    integer operands."""
    return rewrite_op(op, expand_node)


def expand_node(node: Expr) -> Expr:
    match node:
        case Apply(op="exp", args=(Apply(op="mul", args=(x, scale)),)) if scale.on_host:
            return apply("exp2", apply("mul", x, apply("mul", scale, _LOG2_E)))
        case Apply(op="exp", args=(x,)):
            return apply("exp2", apply("mul", x, _LOG2_E))
        case Apply(op="pow", args=(base, exponent)):
            return _power(base, known(exponent)) or node
        case Apply(dtype="f32", op="floordiv" | "mod" as op):
            return replace(node, op=f"float_{op}")
        case Apply(dtype="f32", op="cdiv", args=(a, b)):
            return apply("neg", expand_node(apply("floordiv", apply("neg", a), b)))
        # A GPU's quotient can be an ulp short, which shows when it is rounded to an integer.
        case Apply(op="floor" | "round", args=(Apply(op="div", args=(a, b)),)):
            return replace(node, args=(_exact(a, b),))
        case Cast(dtype="i32" | "i64", value=Apply(op="div", args=(a, b))):
            return replace(node, value=_exact(a, b))
    return node


def _exact(a: Expr, b: Expr) -> Expr:
    return Apply("f32", "exact_div", (a, b))


def _power(base: Expr, exponent: float | None) -> Expr | None:
    if exponent in (0.5, -0.5):
        return apply("sqrt" if exponent > 0 else "rsqrt", base)
    if exponent is None or abs(exponent) > _MOST_MULTIPLIES or exponent % 1:
        return None
    if exponent < 0:
        return apply("div", 1.0, _power(base, -exponent) or base)
    if exponent < 2:
        return base if exponent else convert(const(1), base.dtype)
    half = _power(base, exponent // 2) or base
    square = apply("mul", half, half)
    return apply("mul", square, base) if exponent % 2 else square
