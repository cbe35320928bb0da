"""The derivative of each elementwise operator."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from codegen.gradients.flows import Flow
from codegen.ir.build import apply, known
from codegen.ir.maths import Apply, Expr

_add, _sub, _mul, _div = (partial(apply, op) for op in ("add", "sub", "mul", "div"))

# What gives a float, and has no gradient.
FLAT = ("floor", "round", "floordiv", "cdiv", "from_bits", "random")


def _silu(x: Expr, y: Expr) -> Expr:
    gate = apply("sigmoid", x)
    return _mul(gate, _add(1.0, _mul(x, _sub(1.0, gate))))


# Of one operand `x`, with the result `y`.
_UNARY: dict[str, Callable[[Expr, Expr], Expr | float]] = {
    "neg": lambda x, y: -1.0,
    "exp": lambda x, y: y,
    "exp2": lambda x, y: _mul(y, math.log(2)),
    "log": lambda x, y: _div(1.0, x),
    "log2": lambda x, y: _div(1 / math.log(2), x),
    "log1p": lambda x, y: _div(1.0, _add(1.0, x)),
    "sqrt": lambda x, y: _div(0.5, y),
    "rsqrt": lambda x, y: _mul(_mul(_mul(y, y), y), -0.5),
    "abs": lambda x, y: _sub(apply("gt", x, 0.0), apply("lt", x, 0.0)),
    "sin": lambda x, y: apply("cos", x),
    "cos": lambda x, y: apply("neg", apply("sin", x)),
    "tanh": lambda x, y: _sub(1.0, _mul(y, y)),
    "erf": lambda x, y: _mul(apply("exp", apply("neg", _mul(x, x))), 2 / math.sqrt(math.pi)),
    "sigmoid": lambda x, y: _mul(y, _sub(1.0, y)),
    "silu": _silu,
    "softplus": lambda x, y: apply("sigmoid", x),
}
_OTHERS = ("add", "sub", "mul", "div", "mod", "pow", "max", "min", "where")


def has_rule(op: str) -> bool:
    return op in _UNARY or op in _OTHERS


def onward(node: Apply, flow: Flow) -> Iterator[tuple[Expr, Flow]]:
    """What each float operand gets of the node's gradient."""
    match node.op, node.args:
        case op, (x,):
            yield x, flow.times(_UNARY[op](x, node))
        case "add" | "sub" as op, (a, b):
            yield from ((a, flow), (b, flow if op == "add" else flow.times(-1.0)))
        case "mul", (a, b):
            yield from [(a, flow.times(a).times(2.0))] if a is b else _crossed(a, b, flow)
        case "div", (a, b):
            yield a, flow.of(_div(flow.value, b))
            yield b, flow.of(_div(flow.times(node).times(-1.0).value, b))
        case "mod", (a, b):
            yield from ((a, flow), (b, flow.times(apply("floordiv", a, b)).times(-1.0)))
        case "pow", (a, b):
            yield from _power(node, a, b, flow)
        case "max" | "min" as op, (a, b):
            yield from _picked(apply("gt" if op == "max" else "lt", a, b), a, b, flow)
        case "where", (test, a, b):
            yield from _picked(test, a, b, flow)


def _crossed(a: Expr, b: Expr, flow: Flow) -> list[tuple[Expr, Flow]]:
    return [(a, flow.times(b)), (b, flow.times(a))]


def _picked(test: Expr, a: Expr, b: Expr, flow: Flow) -> list[tuple[Expr, Flow]]:
    return [(a, flow.where(test)), (b, flow.where(apply("not", test)))]


def _power(node: Expr, a: Expr, b: Expr, flow: Flow) -> Iterator[tuple[Expr, Flow]]:
    exponent = known(b)
    if exponent is None:
        yield a, flow.times(b).times(apply("pow", a, _sub(b, 1.0))).where(apply("ne", b, 0.0))
        flat = apply("and", apply("eq", a, 0.0), apply("ge", b, 0.0))
        yield b, flow.times(node).times(apply("log", a)).where(apply("not", flat))
    elif exponent == 1:
        yield a, flow
    elif exponent:
        lower = a if exponent == 2 else apply("pow", a, float(exponent) - 1)
        yield a, flow.times(lower).times(float(exponent))
