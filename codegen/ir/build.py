"""Constructors for Math IR nodes, which settle types and fold literals."""

from collections.abc import Iterable
from functools import reduce as fold

from codegen.ir.maths import (
    Apply,
    At,
    Cast,
    Const,
    Expr,
    Index,
    LinearScan,
    Load,
    Number,
    Quantile,
    Rank,
    Reduce,
    Row,
    Scan,
    Solve,
    Symbol,
    Tensor,
)
from codegen.ir.operators import OPERATORS
from codegen.ir.types import TYPES, WIDENING, Compute, Type

Operand = Expr | Number
_LARGEST_INTEGER_POWER = 64


def const(value: Number) -> Const:
    if isinstance(value, bool):
        return Const("bool", value)
    if isinstance(value, float):
        return Const("f32", value)
    return Const("i32" if -(2**31) <= value < 2**31 else "i64", value)


def known(node: Expr) -> Number | None:
    """The value of a literal or a const."""
    return node.value if isinstance(node, Const | Symbol) else None


def convert(node: Expr, dtype: Compute) -> Expr:
    """`node` as one of the types that arithmetic is done in."""
    if node.dtype == dtype:
        return node
    if dtype == "bool":
        return apply("ne", node, 0)
    if isinstance(node, Const) and dtype == "f32":
        return const(float(node.value))
    if isinstance(node, Const) and WIDENING.index(node.dtype) < WIDENING.index(dtype):
        return Const(dtype, int(node.value))
    return Cast(dtype, TYPES[dtype], node)


def cast(type: Type, node: Expr) -> Expr:
    """`f16(x)`: rounds to a stored type."""
    if type.options == (type.compute,):
        return convert(node, type.compute)
    return Cast(type.compute, type, convert(node, "f32") if type.compute == "f32" else node)


def whole_number(node: Expr) -> Expr:
    """An i64 as an i32, which only a cast or a store wraps."""
    return Apply("i32", "same", (node,))


def common(nodes: Iterable[Expr], least: Compute = "i32") -> Compute:
    """The narrowest type that holds all of `nodes`."""
    return max([least, *(node.dtype for node in nodes)], key=WIDENING.index)


def apply(op: str, *operands: Operand) -> Expr:
    """An elementwise operator. An integer power needs a known exponent, or it is a float one."""
    args = [x if isinstance(x, Expr) else const(x) for x in operands]
    row = OPERATORS[op]
    typing = row.typing
    if row.takes and row.gives:
        dtype, args = row.gives, [convert(x, row.takes) for x in args]
    elif typing == "shift":
        args = [convert(x, common([x])) for x in args]
        dtype = args[0].dtype
    elif typing == "select":
        dtype = common(args[1:], "bool")
        args = [convert(args[0], "bool"), *(convert(x, dtype) for x in args[1:])]
    else:
        dtype = "bool" if typing == "logic" else common(args, "f32" if typing == "float" else "i32")
        if op == "pow" and known(args[1]) not in range(_LARGEST_INTEGER_POWER):
            dtype = "f32"
        args = [convert(x, dtype) for x in args]
    if op in ("floor", "round") and dtype != "f32":
        return args[0]
    if op == "bits" and isinstance(args[0], Apply) and args[0].op == "from_bits":
        return args[0].args[0]  # a NaN may not keep its bits on the way
    if typing != "fixed" and all(isinstance(x, Const) for x in args):
        value = row.evaluate(*map(known, args))
        if not isinstance(value, int) or -(2**63) <= value < 2**63:
            return Const("i64", value) if dtype == "i64" and type(value) is int else const(value)
    return Apply("bool" if typing == "compare" else dtype, op, tuple(args))


def chain(op: str, operands: Iterable[Expr], identity: Number) -> Expr:
    """`a op b op c`, or `identity` when there are no operands."""
    operands = list(operands)
    return fold(lambda a, b: apply(op, a, b), operands) if operands else const(identity)


def load(tensor: Tensor, *subscripts: Expr) -> Load:
    return Load(tensor.type.compute, tensor, tuple(convert(s, common([s])) for s in subscripts))


def present(tensor: Tensor) -> list[Expr]:
    """A tensor's shape, or zeros where it is absent."""
    return [apply("where", tensor.when, size, 0) if tensor.when else size for size in tensor.shape]


def extents(tensor: Tensor, subscripts: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """What each subscript must stay below."""
    return (tensor.shape[0], load(tensor.sizes, subscripts[0])) if tensor.sizes else tensor.shape


def reduce(op: str, axis: Index, body: Expr, precision: str | None = None) -> Reduce:
    """A reduction over one axis; nest them for several. Integers stay integers."""
    body = convert(body, "f32" if op == "logsumexp" else common([body]))
    return Reduce(body.dtype, op, axis, body, precision)


def scan(op: str, axis: Index, body: Expr) -> Scan:
    body = convert(body, common([body]) if op == "cumsum" else "f32")
    return Scan(body.dtype, op, axis, body)


def rank(op: str, axis: Index, body: Expr, place: Expr) -> Rank:
    dtype = "f32" if op == "top" else axis.dtype
    return Rank(dtype, op, axis, convert(body, common([body])), convert(place, common([place])))


def quantile(axis: Index, body: Expr, weight: Expr, mass: Expr) -> Quantile:
    weight, mass = (convert(x, common([x])) for x in (weight, mass))
    return Quantile("f32", "quantile", axis, convert(body, "f32"), weight, mass)


def at(axis: Index, body: Expr, place: Expr) -> At:
    return At(body.dtype, "at", axis, body, convert(place, common([place])))


def linear_scan(axis: Index, factor: Expr, body: Expr) -> LinearScan:
    """Integers stay integers, and wrap at 64 bits as a var does."""
    dtype = common([factor, body], "i64")
    return LinearScan(dtype, "linear_scan", axis, convert(body, dtype), convert(factor, dtype))


def solve(axis: Index, other: Index, matrix: Expr, body: Expr, precision: str | None) -> Solve:
    """Requires two axes with one range, and a `body` that does not lie along `other`."""
    row = Row("f32", "row", other, apply("where", apply("lt", other, axis), matrix, 0.0))
    return Solve("f32", "solve", axis, convert(body, "f32"), row, precision)
