"""Turns `top`, `argtop` and `argmax` into maxima of integer keys.

Before:
    in  x: f32[M, N]
    out y: i32[M]
    kernel k {
      parallel m in M {
        axis n in N
        y[m] = argmax(n: x[m, n])
      }
    }

After:
    kernel k:
      parallel m in M
      axis n in N
      y[m] = where(max(n: key(sortable(x[m, n]), n)) != -9223372036854775808,
        key_position(max(n: key(sortable(x[m, n]), n))), -1)
"""

from codegen.ir.build import apply, const, convert, known, reduce
from codegen.ir.derived import NO_KEY, Nth
from codegen.ir.maths import Apply, Expr, Rank
from codegen.ir.op import Op
from codegen.passes.common import rewrite_op


def ranks(op: Op) -> Op:
    """Guarantees that no Rank is left.

    A key holds the value in its high half, as an integer that sorts like it with NaN lowest, and
    the inverted position in its low half. So keys are distinct, and ties go to the lower index.
    """
    return rewrite_op(op, lambda node: _decode(node) if isinstance(node, Rank) else node)


def _decode(node: Rank) -> Expr:
    axis, is_float = node.axis, node.body.dtype == "f32"
    from_zero = known(axis.lo) == 0
    position = axis if from_zero else apply("sub", axis, axis.lo)
    sortable = Apply("i32", "sortable", (node.body,)) if is_float else node.body
    keys = Apply("i64", "key", (sortable, position))
    first = known(node.rank) == 0
    key = reduce("max", axis, keys) if first else Nth("i64", "nth", axis, keys, node.rank)
    found = apply("ne", key, NO_KEY)
    if node.op == "top":
        high = Apply("i32", "key_high", (key,))
        value = Apply("f32", "unsortable", (high,)) if is_float else convert(high, "f32")
        return apply("where", found, value, const(float("-inf")))
    position = convert(Apply("i32", "key_position", (key,)), node.dtype)
    return apply("where", found, position if from_zero else apply("add", position, axis.lo), -1)
