"""Expressions whose values are needed while compiling."""

from codegen.diagnostics import Span
from codegen.frontend import expressions, syntax
from codegen.frontend.codes import Code
from codegen.frontend.context import CONSTANT, Context
from codegen.frontend.measure import value_at
from codegen.ir.maths import Number

LARGEST_TILE = 2**20


def in_range(result: Number | None, span: Span, context: Context) -> Number | None:
    if result is None or isinstance(result, int) and not -(2**63) <= result < 2**63:
        message = "this number does not fit in i64"
        context.report.add(Code.NUMBER_RANGE, span, message, "use a smaller one, or a float")
        return None
    return result


def number(node: syntax.Expr, context: Context) -> Number | None:
    expression = expressions.value(node, context.at(CONSTANT))
    return in_range(value_at(expression), node.span, context) if expression else None


def natural(node: syntax.Expr, context: Context, what: str) -> int | None:
    """An integer that is not negative."""
    result = number(node, context)
    if result is not None and (isinstance(result, float) or result < 0):
        message = f"{what} must be an integer that is not negative, and this is {result}"
        context.report.add(Code.BAD_VALUE, node.span, message, "change the value")
        return None
    return None if result is None else int(result)


def power_of_two(node: syntax.Expr, context: Context, what: str) -> int | None:
    result = number(node, context)
    if result is None:
        return None
    if type(result) is int and 0 < result <= LARGEST_TILE and result.bit_count() == 1:
        return result
    message = f"{what} must be a power of two up to 2 ** 20, and this is {result}"
    remedy = "use one such as 4, 16 or 64"
    if type(result) is int and 2 < result < LARGEST_TILE:
        remedy = f"use {1 << result.bit_length() - 1} or {1 << result.bit_length()}"
    context.report.add(Code.BAD_TILING, node.span, message, remedy)
    return None
