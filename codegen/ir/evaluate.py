"""Values of the expressions that need no tensor: shapes, defaults and conditions."""

import math
from collections.abc import Mapping

from codegen.ir.maths import Apply, Cast, Const, Expr, Number, Symbol, TypeIs
from codegen.ir.operators import OPERATORS
from codegen.ir.walk import nodes


def evaluate(
    root: Expr, values: Mapping[str, Number] | None = None, types: Mapping[str, str] | None = None
) -> Number | None:
    """`root` at these sizes, scalars and generic types; None if it needs anything else."""
    done: dict[Expr, Number | None] = {}
    for node in nodes(root):
        args = [done[operand] for operand in node.operands]
        done[node] = None if None in args else _value(node, args, values or {}, types or {})
    return done[root]


def picked(
    node: Expr, values: Mapping[str, Number], types: Mapping[str, str] | None = None
) -> Expr:
    """The side of a `where` that these values and generic types decide on, or else `node`."""
    if not isinstance(node, Apply) or node.op != "where":
        return node
    holds = evaluate(node.args[0], values, types)
    return node if holds is None else node.args[1 if holds else 2]


def _value(
    node: Expr, args: list[Number | None], values: Mapping[str, Number], types: Mapping[str, str]
) -> Number | None:
    match node, args:
        case Const(value=value), _:
            return value
        case Symbol(name=name, value=value), _:
            return values.get(name) if value is None else value
        case TypeIs(type=type, option=option), _:
            return type.resolve(types) == option
        case Apply(op=op), _:
            result: Number = OPERATORS[op].evaluate(*args)
            return result
        case Cast(dtype=dtype, type=type), [int() | float() as x] if type.options == (dtype,):
            if dtype == "f32":
                return float(x)
            if dtype == "i32" and isinstance(x, int):
                return (x + 2**31) % 2**32 - 2**31
            return int(x) if math.isfinite(x) else None
    return None
