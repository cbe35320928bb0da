"""The elementwise operators: how each is typed, and its value on Python numbers."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Operator:
    """`typing` says what the operands are converted to, and what comes out.

    number: their common type, and the same out. float: f32 in and out. compare: their common
    type in, bool out. logic: bool in and out. select: a bool, then two of a common type.
    """

    arity: int
    typing: Literal["number", "float", "compare", "logic", "select"]
    evaluate: Callable[..., Any]


def _total(function: Callable[..., float]) -> Callable[..., float]:
    """Gives inf and NaN, as a GPU does, where Python raises."""

    def total(*args: float) -> float:
        try:
            return function(*args)
        except OverflowError:
            return math.inf
        except ValueError:
            return math.nan

    return total


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _floor(x: Any) -> Any:
    return type(x)(math.floor(x)) if math.isfinite(x) else x


def _round(x: Any) -> Any:
    return type(x)(round(x)) if math.isfinite(x) else x


def _floordiv(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return _floor(_divide(a, b))
    return a // b if b else 0


def _mod(a: Any, b: Any) -> Any:
    return a % b if b else (math.nan if isinstance(a, float) else 0)


def _power(a: Any, b: Any) -> Any:
    if isinstance(a, int):
        return a**b
    return math.inf if a == 0 and b < 0 else _total(math.pow)(a, b)


def _logarithm(function: Callable[[float], float], pole: float) -> Callable[[float], float]:
    return lambda x: -math.inf if x == pole else _total(function)(x)


_exp = _total(math.exp)
_sqrt = _total(math.sqrt)

OPERATORS = {
    "add": Operator(2, "number", operator.add),
    "sub": Operator(2, "number", operator.sub),
    "mul": Operator(2, "number", operator.mul),
    "div": Operator(2, "float", _divide),
    "floordiv": Operator(2, "number", _floordiv),
    "mod": Operator(2, "number", _mod),
    "pow": Operator(2, "number", _power),
    "neg": Operator(1, "number", operator.neg),
    **{op: Operator(2, "compare", getattr(operator, op)) for op in ("lt", "le", "gt", "ge")},
    **{op: Operator(2, "compare", getattr(operator, op)) for op in ("eq", "ne")},
    "and": Operator(2, "logic", operator.and_),
    "or": Operator(2, "logic", operator.or_),
    "not": Operator(1, "logic", operator.not_),
}

# What a spec can call by name.
FUNCTIONS = {
    "exp": Operator(1, "float", _exp),
    "exp2": Operator(1, "float", _total(math.exp2)),
    "log": Operator(1, "float", _logarithm(math.log, 0)),
    "log2": Operator(1, "float", _logarithm(math.log2, 0)),
    "log1p": Operator(1, "float", _logarithm(math.log1p, -1)),
    "sqrt": Operator(1, "float", _sqrt),
    "rsqrt": Operator(1, "float", lambda x: _divide(1.0, _sqrt(x))),
    "abs": Operator(1, "number", abs),
    "floor": Operator(1, "number", _floor),
    "round": Operator(1, "number", _round),
    "sin": Operator(1, "float", _total(math.sin)),
    "cos": Operator(1, "float", _total(math.cos)),
    "tanh": Operator(1, "float", math.tanh),
    "erf": Operator(1, "float", math.erf),
    "sigmoid": Operator(1, "float", lambda x: 1 / (1 + _exp(-x))),
    "silu": Operator(1, "float", lambda x: x / (1 + _exp(-x))),
    "softplus": Operator(1, "float", lambda x: max(x, 0.0) + math.log1p(_exp(-abs(x)))),
    "min": Operator(2, "number", min),
    "max": Operator(2, "number", max),
    "cdiv": Operator(2, "number", lambda a, b: -_floordiv(-a, b)),
    "where": Operator(3, "select", lambda condition, a, b: a if condition else b),
}

OPERATORS |= FUNCTIONS
