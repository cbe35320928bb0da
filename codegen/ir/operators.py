"""The builtins: how each is typed, its value on Python numbers, and how each printer spells it."""

import array
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from codegen.ir.types import Compute

Typing = Literal["number", "float", "compare", "logic", "select", "integer", "shift", "fixed"]


def _unevaluated(*args: object) -> None:
    """The value of an operator that only kernels compute."""


@dataclass(frozen=True)
class Operator:
    """An elementwise operator. A spelling is a form such as `tl.exp({0})`.

    `typing` says what the operands are converted to, and what comes out. number: their common
    type, and the same out. float: f32 in and out. compare: their common type in, bool out.
    logic: bool in and out. select: a bool, then two of a common type. integer: as number, with no
    floats. shift: two integers, and the first's type out. fixed: `takes` in, and `gives` out.
    """

    arity: int
    typing: Typing
    evaluate: Callable[..., Any] = _unevaluated
    symbol: str | None = None  # in a spec, unless it is called by its name
    python: str | None = None  # on plain numbers; without one, the host asks torch
    torch: str | None = None  # in the reference
    triton: str | None = None  # without these two, `expand` spells it in other operators
    helion: str | None = None
    takes: Compute | None = None
    gives: Compute | None = None


@dataclass(frozen=True)
class AxisFunction:
    """A builtin that takes axes before a colon. The reference has a helper of the same name."""

    kind: Literal["reduce", "scan", "rank", "quantile", "at", "linear_scan", "solve"]
    arguments: tuple[str, ...] = ("x[d]",)  # as a remedy shows them
    axes: tuple[str, ...] = ("d",)
    several_axes: bool = False
    integer: str = ""  # what its last argument is, if that must be an integer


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
    if b:
        return a // b
    return _divide(a, b) if isinstance(a, float) else 0


def _mod(a: Any, b: Any) -> Any:
    return a % b if b else (math.nan if isinstance(a, float) else 0)


def _power(a: Any, b: Any) -> Any:
    if isinstance(a, int):
        return a**b
    return math.inf if a == 0 and b < 0 else _total(math.pow)(a, b)


def _logarithm(function: Callable[[float], float], pole: float) -> Callable[[float], float]:
    return lambda x: -math.inf if x == pole else _total(function)(x)


def _shift_left(a: int, count: int) -> int:
    return ((a << count) + 2**63) % 2**64 - 2**63


def _same_bits(source: str, target: str) -> Callable[[Any], Any]:
    return lambda x: array.array(target, array.array(source, [x]).tobytes())[0]


_exp = _total(math.exp)
_sqrt = _total(math.sqrt)


def _infix(symbol: str, typing: Typing, evaluate: Callable[..., Any]) -> Operator:
    """An operator that Python, torch, Triton and Helion all spell as a spec does."""
    form = f"{{0}} {symbol} {{1}}"
    return Operator(2, typing, evaluate, symbol, form, form, form, form)


def _logic(word: str, sign: str, evaluate: Callable[..., Any]) -> Operator:
    return replace(_infix(sign, "logic", evaluate), symbol=word, python=f"{{0}} {word} {{1}}")


def _function(name: str, evaluate: Callable[..., Any], **others: Any) -> Operator:
    """A function of one float that each library has under this name, but for `others`."""
    torch = f"torch.{name}({{0}})"
    usual = Operator(1, "float", evaluate, torch=torch, triton=f"tl.{name}({{0}})", helion=torch)
    return replace(usual, **others)


def _in_kernels(form: str) -> dict[str, Any]:
    return {"triton": form, "helion": form}


def _fixed(call: str, takes: Compute, gives: Compute, **others: Any) -> Operator:
    """A function that the reference's and the kernels' run-time code have under one name."""
    usual = Operator(call.count("{"), "fixed", torch=call, takes=takes, gives=gives)
    return replace(usual, **_in_kernels(call), **others)


def _extreme(name: str, evaluate: Callable[..., Any]) -> Operator:
    torch, triton = (f"{library}.{name}imum({{0}}, {{1}})" for library in ("torch", "tl"))
    return Operator(2, "number", evaluate, None, f"{name}({{0}}, {{1}})", torch, triton, torch)


def _rounding(symbol: str | None, evaluate: Callable[..., Any], **forms: Any) -> Operator:
    """A division that rounds. Its spellings in kernels are for integers, and a divisor not 0."""
    return Operator(2, "number", evaluate, symbol, **forms)


_SYMBOLIC = {
    "add": _infix("+", "number", operator.add),
    "sub": _infix("-", "number", operator.sub),
    "mul": _infix("*", "number", operator.mul),
    "div": _infix("/", "float", _divide),
    "floordiv": _rounding(
        "//",
        _floordiv,
        python="{0} // {1}",
        torch="_floordiv({0}, {1})",
        triton="_floordiv({0}, {1})",
        helion="({0} + 0) // {1}",  # it would take a bare index for positive, and truncate
    ),
    "mod": _rounding(
        "%",
        _mod,
        python="{0} % {1}",
        torch="_mod({0}, {1})",
        triton="_mod({0}, {1})",
        helion="({0} + 0) % {1}",
    ),
    "pow": replace(_infix("**", "number", _power), **_in_kernels("_pow({0}, {1})")),
    "neg": Operator(1, "number", operator.neg, "-", "-{0}", "-{0}", "-{0}", "-{0}"),
    "lt": _infix("<", "compare", operator.lt),
    "le": _infix("<=", "compare", operator.le),
    "gt": _infix(">", "compare", operator.gt),
    "ge": _infix(">=", "compare", operator.ge),
    "eq": _infix("==", "compare", operator.eq),
    "ne": _infix("!=", "compare", operator.ne),
    "and": _logic("and", "&", operator.and_),
    "or": _logic("or", "|", operator.or_),
    "not": Operator(1, "logic", operator.not_, "not", "not {0}", "~{0}", "{0} == 0", "~{0}"),
    "bit_and": _infix("&", "integer", operator.and_),
    "bit_or": _infix("|", "integer", operator.or_),
    "bit_xor": _infix("^", "integer", operator.xor),
    "invert": Operator(1, "integer", operator.invert, "~", "~{0}", "~{0}", "~{0}", "~{0}"),
    # A count lies from 0 to 63, and `<<` drops what leaves 64 bits.
    # torch's own << and >> cannot broadcast along Helion's tiles.
    "shift_left": replace(
        _infix("<<", "shift", _shift_left),
        python="_shift_left({0}, {1})",
        helion="torch.bitwise_left_shift({0}, {1})",
    ),
    "shift_right": replace(
        _infix(">>", "shift", operator.rshift), helion="torch.bitwise_right_shift({0}, {1})"
    ),
}

# What a spec can call by name.
FUNCTIONS = {
    "exp": _function("exp", _exp, triton=None, helion=None),
    "exp2": _function("exp2", _total(math.exp2)),
    "log": _function("log", _logarithm(math.log, 0)),
    "log2": _function("log2", _logarithm(math.log2, 0)),
    "log1p": _function("log1p", _logarithm(math.log1p, -1), triton="libdevice.log1p({0})"),
    "sqrt": _function("sqrt", _sqrt, triton="tl.sqrt_rn({0})"),
    "rsqrt": _function("rsqrt", lambda x: _divide(1.0, _sqrt(x))),
    "abs": _function("abs", abs, typing="number", python="abs({0})"),
    "floor": _function("floor", _floor, typing="number", helion="_floor({0})"),
    "round": _function("round", _round, typing="number", **_in_kernels("_round({0})")),
    "sin": _function("sin", _total(math.sin)),
    "cos": _function("cos", _total(math.cos)),
    "tanh": _function("tanh", math.tanh, triton="libdevice.tanh({0})"),
    "erf": _function("erf", math.erf),
    "sigmoid": _function("sigmoid", lambda x: 1 / (1 + _exp(-x))),
    "silu": _function(
        "nn.functional.silu", lambda x: x / (1 + _exp(-x)), **_in_kernels("_silu({0})")
    ),
    "softplus": _function(
        "softplus",
        lambda x: max(x, 0.0) + math.log1p(_exp(-abs(x))),
        torch="_softplus({0})",
        **_in_kernels("_softplus({0})"),
    ),
    "min": _extreme("min", min),
    "max": _extreme("max", max),
    "cdiv": _rounding(
        None,
        lambda a, b: -_floordiv(-a, b),
        python="_cdiv({0}, {1})",
        torch="-_floordiv(-{0}, {1})",
        triton="-_floordiv(-{0}, {1})",
        helion="-(-{0} // {1})",
    ),
    "where": Operator(
        3,
        "select",
        lambda condition, a, b: a if condition else b,
        python="{1} if {0} else {2}",
        torch="_where({0}, {1}, {2})",
        triton="tl.where({0}, {1}, {2})",
        helion="torch.where({0}, {1}, {2})",
    ),
    "bits": _fixed(
        "_to_bits({0})", "f32", "i32", evaluate=_same_bits("f", "i"), python='_recast({0}, "fi")'
    ),
    "from_bits": _fixed(
        "_from_bits({0})", "i32", "f32", evaluate=_same_bits("i", "f"), python='_recast({0}, "if")'
    ),
    "random": _fixed("_random({0}, {1})", "i64", "f32"),
}

# What only passes and lowering make. A name that starts with `_` is a function of the run time.
_INTERNAL = {
    # Triton's own division truncates, which is the same only when nothing is negative.
    "quotient": Operator(2, "number", **_in_kernels("{0} // {1}")),
    "remainder": Operator(2, "number", **_in_kernels("{0} % {1}")),
    "ceil_quotient": Operator(
        2, "number", triton="tl.cdiv({0}, {1})", helion="({0} + {1} - 1) // {1}"
    ),
    # An i32 is a whole number, so this takes one from an i64 without wrapping it.
    "same": Operator(1, "number", int, None, "{0}", "{0}", **_in_kernels("{0}")),
    # `<`, for operands that are close, even if the first has wrapped.
    "short_of": Operator(2, "compare", **_in_kernels("{0} - {1} < 0")),
    "exact_div": Operator(2, "float", **_in_kernels("_exact_div({0}, {1})")),
    "float_floordiv": Operator(2, "float", **_in_kernels("_float_floordiv({0}, {1})")),
    "float_mod": Operator(2, "float", **_in_kernels("_float_mod({0}, {1})")),
    **{
        name: Operator(1, "number", **_in_kernels(f"_{name}({{0}})"))
        for name in ("from_fp4", "to_fp4", "from_e8m0", "to_e8m0")
    },
    "sortable": Operator(1, "float", **_in_kernels("_sortable({0})")),
    "unsortable": Operator(1, "number", **_in_kernels("_unsortable({0})")),
    "key": Operator(2, "number", **_in_kernels("_key({0}, {1})")),
    "key_high": Operator(1, "number", **_in_kernels("_key_high({0})")),
    "key_position": Operator(1, "number", **_in_kernels("_key_position({0})")),
}
# The divisions, each with its form for operands that are not negative.
UNSIGNED = {"floordiv": "quotient", "mod": "remainder", "cdiv": "ceil_quotient"}

OPERATORS = _SYMBOLIC | FUNCTIONS | _INTERNAL
BINARY = {row.symbol: name for name, row in _SYMBOLIC.items() if row.arity == 2}
UNARY = {row.symbol: name for name, row in _SYMBOLIC.items() if row.arity == 1}

AXIS_FUNCTIONS = {
    "sum": AxisFunction("reduce", several_axes=True),
    "max": AxisFunction("reduce", several_axes=True),
    "min": AxisFunction("reduce", several_axes=True),
    "logsumexp": AxisFunction("reduce"),
    "argmax": AxisFunction("rank"),
    "softmax": AxisFunction("scan"),
    "cumsum": AxisFunction("scan"),
    "top": AxisFunction("rank", ("x[d]", "rank"), integer="a rank"),
    "argtop": AxisFunction("rank", ("x[d]", "rank"), integer="a rank"),
    "quantile": AxisFunction("quantile", ("x[d]", "weight[d]", "p")),
    "at": AxisFunction("at", ("x[d]", "place"), integer="a place on an axis"),
    "linear_scan": AxisFunction("linear_scan", ("a[d]", "x[d]")),
    "solve": AxisFunction("solve", ("a[i, j]", "x[i]"), ("i", "j")),
}


def is_internal(op: str) -> bool:
    """Whether only passes make an operator, which then types it itself."""
    return op in _INTERNAL


def spellings(column: Callable[[Operator], str | None]) -> dict[str, str]:
    """The forms that one printer has, by operator."""
    return {name: form for name, row in OPERATORS.items() if (form := column(row))}
