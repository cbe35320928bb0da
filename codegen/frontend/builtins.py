"""The names that a spec has without declaring them, and the checks of calls to them."""

import math
from dataclasses import dataclass

from codegen.frontend import syntax
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.ir import build
from codegen.ir.maths import Expr, Index, Number
from codegen.ir.operators import FUNCTIONS
from codegen.ir.types import TYPES


@dataclass(frozen=True)
class AxisFunction:
    """A builtin that takes axes before a colon."""

    form: str
    arguments: int = 1
    several_axes: bool = False


CONSTANTS: dict[str, Number] = {"inf": math.inf, "true": True, "false": False}
AXIS_FUNCTIONS = {
    **{op: AxisFunction(f"{op}(d: x[d])", several_axes=True) for op in ("sum", "max", "min")},
    **{op: AxisFunction(f"{op}(d: x[d])") for op in ("logsumexp", "argmax", "softmax", "cumsum")},
    **{op: AxisFunction(f"{op}(d: x[d], rank)", arguments=2) for op in ("top", "argtop")},
}
CALLABLE = frozenset([*FUNCTIONS, *AXIS_FUNCTIONS, *TYPES])


def over_axis(call: syntax.Call, axis: Index, args: list[Expr], context: Context) -> Expr | None:
    """One of AXIS_FUNCTIONS, over one axis."""
    op, body = call.name.text, args[0]
    if op in ("softmax", "cumsum"):
        return build.scan(op, axis, body)
    if op in ("top", "argtop", "argmax"):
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
    return build.rank("top" if op == "top" else "argtop", axis, body, rank)
