"""Holds expressions to the limits on depth and size, which makes them safe to evaluate."""

from collections.abc import Mapping

from codegen.diagnostics import Span
from codegen.frontend import limits
from codegen.frontend.codes import Code
from codegen.frontend.report import Report
from codegen.ir import build
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Apply, Cast, Expr, Number
from codegen.ir.operators import OPERATORS

_FAMILIES = {"sub": "add", "neg": "add", "div": "mul"}


class Gauge:
    """Sharing keeps a DAG small, but a pass that flattens or prints a value pays for each use."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._measured: dict[Expr, tuple[int, int]] = {}
        self._integers: dict[Expr, int] = {}  # those that literals and consts decide

    def admit(self, node: Expr, span: Span) -> Expr | None:
        """`node`, if it is within the limits. All but its topmost few nodes were admitted."""
        depth, terms = self._measure(node)
        if depth > limits.DEPTH:
            message = f"this value is more than {limits.DEPTH} operations deep"
            remedy = "use a reduction or a `for`, or pass a part through a `tmp`"
            self._report.add(Code.TOO_DEEP, span, message, remedy)
        elif terms > limits.TERMS:
            message = f"written out, this value has more than {limits.TERMS} terms"
            self._report.add(Code.TOO_MUCH_WORK, span, message, "use a reduction or a `for`")
        elif not -(2**63) <= self._integers.get(node, 0) < 2**63:
            message = "this integer does not fit in i64"
            self._report.add(Code.NUMBER_RANGE, span, message, "compute it with floats")
        else:
            return node
        return None

    def _measure(self, node: Expr) -> tuple[int, int]:
        if node not in self._measured:
            parts = [(x, *self._measure(x)) for x in node.operands]
            # Asking now, from the leaves up, keeps these cached properties from recursing.
            on_host, _ = node.on_host, node.free
            depth = 1 + max((depth for _, depth, _ in parts), default=0)
            terms = sum(n if on_host or _family(x) == _family(node) else 1 for x, _, n in parts)
            if isinstance(node, Apply) and node.op == "pow" and node.dtype != "f32":
                terms *= self._integers.get(node.args[1], 1)
            self._measured[node] = depth, max(1, terms)
            if node.dtype != "f32":
                self._fold(node)
        return self._measured[node]

    def _fold(self, node: Expr) -> None:
        args = [self._integers.get(operand) for operand in node.operands]
        if (known := build.known(node)) is not None:
            self._integers[node] = int(known)
        elif isinstance(node, Apply) and None not in args:
            self._integers[node] = OPERATORS[node.op].evaluate(*args)
        elif isinstance(node, Cast) and node.dtype == "i64" and args[0] is not None:
            self._integers[node] = args[0]


def value_at(expression: Expr, values: Mapping[str, Number] | None = None) -> Number | None:
    """None if the expression needs other values, or one in it is too large to convert."""
    try:
        return evaluate(expression, values)
    except OverflowError:
        return None


def _family(node: Expr) -> object:
    """Equal for two nodes that a pass may flatten into one list of operands."""
    if isinstance(node, Apply) and node.op in ("add", "mul", "and", "or", "min", "max", *_FAMILIES):
        return _FAMILIES.get(node.op, node.op)
    return node
