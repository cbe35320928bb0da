"""The names that a spec has without declaring them, and the checks of calls to them."""

import math

from codegen.frontend import syntax
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.ir import build
from codegen.ir.algebra import same_range
from codegen.ir.maths import Expr, Index, Number
from codegen.ir.operators import AXIS_FUNCTIONS, FUNCTIONS
from codegen.ir.ranges import is_data, wrapped
from codegen.ir.types import TYPES

CONSTANTS: dict[str, Number] = {"inf": math.inf, "true": True, "false": False}
CALLABLE = frozenset([*FUNCTIONS, *AXIS_FUNCTIONS, *TYPES, "given"])


def usage(name: str) -> str:
    """How one of AXIS_FUNCTIONS is called."""
    function = AXIS_FUNCTIONS[name]
    return f"{name}({', '.join(function.axes)}: {', '.join(function.arguments)})"


def over_axes(
    call: syntax.Call, axes: list[Index], args: list[Expr], context: Context
) -> Expr | None:
    """One of AXIS_FUNCTIONS, with as many axes and arguments as it takes."""
    op, axis = call.name.text, axes[0]
    match AXIS_FUNCTIONS[op].kind:
        case "scan":
            return build.scan(op, axis, *args)
        case "rank":
            return _ranked(call, axis, args, context)
        case "quantile":
            return build.quantile(axis, *args)
        case "at":
            return build.at(axis, *args)
        case "linear_scan":
            return build.linear_scan(axis, *args)
        case "solve":
            return _solved(call, axes, args, context)
    precision = _precision(context) if op == "sum" else None
    body = over_axes(call, axes[1:], args, context) if axes[1:] else args[0]
    body = body and context.gauge.admit(body, call.span)
    return body and build.reduce(op, axis, body, precision)


def _precision(context: Context) -> str | None:
    if context.precision:
        context.sums.add(context.precision)
    return context.precision


def _solved(
    call: syntax.Call, axes: list[Index], args: list[Expr], context: Context
) -> Expr | None:
    (i, j), (matrix, body) = axes, args
    if not same_range(i, j):
        span, message = call.span, f"`{i.name}` and `{j.name}` have different ranges"
        remedy = f"declare them together: `axis {i.name}, {j.name} in ...`"
    elif j in body.free:
        span, message = call.args[1].span, f"this lies along `{j.name}`, the axis that is summed"
        remedy = f"write it along `{i.name}`, or move it there with `at({j.name}: ..., {i.name})`"
    else:
        return build.solve(i, j, matrix, body, _precision(context))
    context.report.add(Code.BAD_SOLVE, span, message, remedy)
    return None


def _ranked(call: syntax.Call, axis: Index, args: list[Expr], context: Context) -> Expr | None:
    op, (body, rank, *_) = call.name.text, [*args, build.const(0)]
    if body.dtype == "i64":
        message = f"`{op}` cannot rank i64 values"
        remedy = "cast the value with `i32(...)` or `f32(...)`"
        context.report.add(Code.WIDE_RANKING, call.args[0].span, message, remedy)
        return None
    body = wrapped(body) if body.dtype == "i32" and is_data(body) else body
    return build.rank("top" if op == "top" else "argtop", axis, body, rank)
