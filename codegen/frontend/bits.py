"""Checks the bit operators, and settles the width that a shift works in.

The Math IR's `<<` works in 64 bits, and its counts lie from 0 to 63. A narrower one is cast.
"""

from functools import lru_cache

from codegen.diagnostics import Span
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.frontend.measure import value_at
from codegen.ir import build
from codegen.ir.bounds import at_most
from codegen.ir.maths import Apply, Cast, Const, Expr, Index, Over, Rank, Symbol
from codegen.ir.operators import OPERATORS
from codegen.ir.ranges import may_wrap, range_of, wrapped
from codegen.ir.types import TYPES

_FOR_FLOATS = "truncate it with `i32(...)`, or take its bits with `bits(...)`"


def takes_integers(op: str) -> bool:
    row = OPERATORS[op]
    return row.typing in ("integer", "shift") or row.takes in ("i32", "i64")


def on_integers(op: str, args: list[Expr], span: Span, context: Context) -> Expr | None:
    """An operator that `takes_integers`."""
    name = OPERATORS[op].symbol or op
    if any(arg.dtype == "f32" for arg in args):
        remedy = f"a power is `**`; otherwise {_FOR_FLOATS}" if op == "bit_xor" else _FOR_FLOATS
        message = f"`{name}` takes integers, and is given a float"
        context.report.add(Code.NOT_AN_INTEGER, span, message, remedy)
        return None
    if op == "random" and (context.place.on_host or context.place.draws):
        context.refuse(span, "`random`")
        return None
    if op == "invert" and args[0].dtype == "bool":
        message = "`~` of a condition is -1 or -2, and both count as true"
        context.report.add(Code.DOUBTFUL_BITS, span, message, "write `(not ...)`")
    if OPERATORS[op].typing == "shift":
        value, count = (build.convert(x, build.common([x])) for x in args)
        return _shift(op, value, count, span, context)
    if op == "from_bits" and args[0].dtype == "i32":
        return build.apply(op, narrowed(args[0], context))
    return build.apply(op, *args)


def narrowed(node: Expr, context: Context) -> Expr:
    """`i32(node)`, of a value that has that type. A shift has to see the cast of an index."""
    return Cast("i32", TYPES["i32"], node) if context.shifts and is_long(node) else wrapped(node)


def assignable(node: Expr, context: Context) -> Expr:
    """What a var takes of a value. Its type has to tell a shift that an index went into it."""
    return build.convert(node, "i64") if context.shifts and is_long(node) else node


@lru_cache(maxsize=4096)
def is_long(node: Expr) -> bool:
    """Whether a value counts as an i64, as sizes and indices do."""
    match node:
        case _ if node.dtype != "i32":
            return node.dtype == "i64"
        case Index() | Rank() | Symbol(kind="size" | "dynamic"):
            return True
        case Apply(op="shift_left" | "shift_right", args=(inner, _)) | Over(body=inner):
            return is_long(inner)
        case Apply(args=args):
            return any(map(is_long, args))
    return False


def _shift(op: str, value: Expr, count: Expr, span: Span, context: Context) -> Expr:
    # A product of i32 values is exact, so it may have high bits for `>>` to bring down.
    short = not is_long(value) and (op == "shift_left" or range_of(value).is_i32)
    last = 31 if short else 63
    number = value_at(count) if count.on_host else None
    if number is not None and not 0 <= number <= last:
        message = f"a shift of {last + 1} bits by {number} gives an unspecified value"
        remedy = "widen the value with `i64(...)`" if last < number < 64 else "change the count"
        context.report.add(Code.DOUBTFUL_BITS, span, message, remedy)
    if number is not None and count.operands:
        count = build.const(number)
    if may_wrap(count) or not (at_most(0, count) and at_most(count, last)):
        count = build.apply("bit_and", count, last)  # or a GPU's compiler may assume anything
    result = build.apply(op, value, count)
    if op == "shift_right" or not short:
        return result
    if isinstance(result, Const):
        return build.const((int(result.value) + 2**31) % 2**32 - 2**31)
    return wrapped(result)
