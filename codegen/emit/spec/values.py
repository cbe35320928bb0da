"""Spells values so that the front end reads them back with the same meaning and type."""

import math

from codegen.emit.code import Code, Level, applied
from codegen.emit.notation import Printer
from codegen.ir.build import const
from codegen.ir.maths import Apply, Cast, Const, Expr, Number, Over, Row, Symbol
from codegen.ir.op import Op
from codegen.ir.operators import AXIS_FUNCTIONS, FUNCTIONS, OPERATORS
from codegen.ir.types import TYPES, WIDENING, Compute
from codegen.passes.common import unused

_RESERVED = "op const type in out tmp inout dynamic def kernel parallel for axis var by split auto"
_WORDS = (*_RESERVED.split(), *"when and or not inf true false none given positions dot".split())  # noqa: SIM905
_BUILTINS = (*FUNCTIONS, *AXIS_FUNCTIONS, *TYPES)


class Unprintable(Exception):
    """The language has no words for part of an op. The message ends with a remedy."""


def literal(value: Number, dtype: Compute | None = None) -> Code:
    if isinstance(value, bool) or dtype == "bool":
        return Code("true" if value else "false")
    value = float(value) if dtype == "f32" else value
    if math.isnan(value):
        return Code("inf - inf", Level.SUM)
    if value == -(2**63) and isinstance(value, int):
        return Code(f"{value + 1} - 1", Level.SUM)
    return Code(repr(value), Level.SIGN if repr(value).startswith("-") else Level.ATOM)


class Spelling(Printer):
    """`taken` holds the names that a kernel's own must differ from."""

    def __init__(self, op: Op) -> None:
        super().__init__()
        self.op = op
        declared = (*op.params, *op.tensors, *op.consts, *op.sizes, *op.types)
        self._declared = {item.name for item in declared}
        self.taken = {*self._declared, *_WORDS, *_BUILTINS}

    def text(self, node: Expr) -> str:
        return self.code(node).text

    def fresh(self, wanted: str) -> str:
        self.taken.add(name := unused(wanted, self.taken))
        return name

    def _spell(self, node: Expr) -> Code:
        match node:
            case Const(value=value) | Symbol(kind="const", value=value) if value is not None:
                if node in self.op.consts:
                    return super()._spell(node)
                code = literal(value, node.dtype)
                return Code(f"i64({code})") if self._is_widened(node) else code
            case Apply(op="same", args=(value,)) if value.dtype == "i64":
                return self._done[value]
            case Apply(op=op):
                self._check(op)
                return applied(op, self._operands(node))
            case Row(body=Apply(op="where", args=(Apply(op="lt"), matrix, _))):
                return self._done[matrix]
            case Over(op=op):
                self._check(op)
            case Cast(type=type) if not type.generic:
                self._check(type.name)
        return super()._spell(node)

    def _check(self, builtin: str) -> None:
        if builtin in self._declared and builtin in _BUILTINS:
            raise Unprintable(f"the builtin `{builtin}` is needed; rename what is declared as that")

    def _is_widened(self, node: Expr) -> bool:
        """Whether a node is only a narrower value, in a type that arithmetic would give it."""
        if isinstance(node, Cast) and node.type.options == (node.dtype,):
            return WIDENING.index(node.value.dtype) < WIDENING.index(node.dtype)
        value = getattr(node, "value", None)
        is_number = isinstance(node, Const | Symbol) and node not in self.op.consts
        return is_number and type(value) is int and node.dtype == "i64" != const(value).dtype

    def _operands(self, node: Apply) -> list[Code]:
        """Without the casts that another operand's type brings about."""
        typing = OPERATORS[node.op].typing
        values = node.args[1:] if typing == "select" else node.args
        implied = typing == "float" or not all(map(self._is_widened, values))
        if (
            typing not in ("number", "float", "compare", "select")
            or not implied
            or node.op == "pow"
        ):
            return [self._done[arg] for arg in node.args]
        return [self._narrow(x) if self._is_widened(x) else self._done[x] for x in node.args]

    def _narrow(self, node: Expr) -> Code:
        if isinstance(node, Cast):
            is_named = self._done[node].text.isidentifier()
            return self._done[node if is_named else node.value]
        return literal(getattr(node, "value", 0))
