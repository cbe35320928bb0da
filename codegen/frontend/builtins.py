"""The names that a spec has without declaring them, and the checks of calls to them."""

import math

from codegen.frontend import syntax
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.ir import build
from codegen.ir.maths import Expr, Index, Number
from codegen.ir.operators import AXIS_FUNCTIONS, FUNCTIONS
from codegen.ir.ranges import is_data, wrapped
from codegen.ir.types import TYPES

CONSTANTS: dict[str, Number] = {"inf": math.inf, "true": True, "false": False}
CALLABLE = frozenset([*FUNCTIONS, *AXIS_FUNCTIONS, *TYPES, "given"])


def usage(name: str) -> str:
    """How one of AXIS_FUNCTIONS is called."""
    return f"{name}(d: x[d]{', rank' * (AXIS_FUNCTIONS[name].arguments - 1)})"


def over_axis(call: syntax.Call, axis: Index, args: list[Expr], context: Context) -> Expr | None:
    """One of AXIS_FUNCTIONS, over one axis."""
    op, body = call.name.text, args[0]
    if AXIS_FUNCTIONS[op].kind == "scan":
        return build.scan(op, axis, body)
    if AXIS_FUNCTIONS[op].kind == "rank":
        return _ranked(call, axis, args, context)
    precision = context.precision if op == "sum" else None
    if precision:
        context.sums.add(precision)
    return build.reduce(op, axis, body, precision)


def _ranked(call: syntax.Call, axis: Index, args: list[Expr], context: Context) -> Expr | None:
    op, (body, rank, *_) = call.name.text, [*args, build.const(0)]
    if body.dtype == "i64":
        message = f"`{op}` cannot rank i64 values"
        remedy = "cast the value with `i32(...)` or `f32(...)`"
        context.report.add(Code.WIDE_RANKING, call.args[0].span, message, remedy)
        return None
    body = wrapped(body) if body.dtype == "i32" and is_data(body) else body
    return build.rank("top" if op == "top" else "argtop", axis, body, rank)
