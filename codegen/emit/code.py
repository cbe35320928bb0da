"""Python expressions as text, with only the brackets that precedence needs."""

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from codegen.ir.maths import Number
from codegen.ir.operators import OPERATORS


class Level(IntEnum):
    CHOICE = 0
    OR = 1
    AND = 2
    NOT = 3
    COMPARE = 4
    BIT_OR = 5
    BIT_XOR = 6
    BIT_AND = 7
    SHIFT = 8
    SUM = 9
    PRODUCT = 10
    SIGN = 11
    POWER = 12
    ATOM = 13


@dataclass(frozen=True)
class Code:
    text: str
    level: Level = Level.ATOM

    def __str__(self) -> str:
        return self.text

    def at(self, level: int) -> str:
        """The text, bracketed if it binds less tightly than `level`."""
        return self.text if self.level >= level else f"({self.text})"


_LEVELS: Mapping[type, Level] = {
    ast.Or: Level.OR,
    ast.And: Level.AND,
    ast.Not: Level.NOT,
    ast.BitOr: Level.BIT_OR,
    ast.BitXor: Level.BIT_XOR,
    ast.BitAnd: Level.BIT_AND,
    ast.Pow: Level.POWER,
    **dict.fromkeys([ast.LShift, ast.RShift], Level.SHIFT),
    **dict.fromkeys([ast.Add, ast.Sub], Level.SUM),
    **dict.fromkeys([ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.MatMult], Level.PRODUCT),
    **dict.fromkeys([ast.USub, ast.Invert], Level.SIGN),
}


def fill(form: str, *args: Code | str) -> Code:
    """Puts operands into a form such as `{0} + {1}` or `tl.exp({0})`. A string is an atom."""
    level, needs = _analyse(form, len(args))
    codes = (arg if isinstance(arg, Code) else Code(arg) for arg in args)
    return Code(form.format(*(code.at(n) for code, n in zip(codes, needs, strict=True))), level)


def applied(op: str, args: list[Code]) -> Code:
    """An operator as a spec spells it."""
    row = OPERATORS[op]
    if row.symbol and row.arity == 2:
        return fill(f"{{0}} {row.symbol} {{1}}", *args)
    if row.symbol and row.python:
        return fill(row.python, *args)
    return Code(f"{op}({', '.join(map(str, args))})")


def number(value: Number) -> Code:
    if isinstance(value, float) and not math.isfinite(value):
        return Code(f'float("{value}")')
    text = repr(value)
    return Code(text, Level.SIGN if text.startswith("-") else Level.ATOM)


def group(items: list[str] | tuple[str, ...]) -> str:
    """A tuple display."""
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


@cache
def _analyse(form: str, count: int) -> tuple[Level, list[int]]:
    """How tightly a form binds, and how tightly each of its operands must."""
    holes = [f"_hole{i}" for i in range(count)]
    tree = ast.parse(form.format(*holes), mode="eval").body
    needs = dict.fromkeys(holes, 0)
    for parent in ast.walk(tree):
        for child in ast.iter_child_nodes(parent):
            if isinstance(child, ast.Name) and child.id in needs:
                needs[child.id] = max(needs[child.id], _need(parent, child))
    if isinstance(tree, ast.Name) and tree.id in needs:
        needs[tree.id] = Level.ATOM
    return _level(tree), list(needs.values())


def _level(node: ast.AST) -> Level:
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp):
        return _LEVELS[type(node.op)]
    if isinstance(node, ast.IfExp):
        return Level.CHOICE
    return Level.COMPARE if isinstance(node, ast.Compare) else Level.ATOM


def _need(parent: ast.AST, child: ast.AST) -> int:
    match parent:
        case ast.BinOp(op=ast.Pow(), left=left):
            return Level.ATOM if child is left else Level.SIGN
        case ast.BinOp(left=left):
            return _level(parent) + (child is not left)
        case ast.UnaryOp() | ast.BoolOp():
            return _level(parent)
        case ast.Compare() | ast.IfExp():
            return _level(parent) + 1
        case ast.Attribute(value=value) | ast.Subscript(value=value) if child is value:
            return Level.ATOM
    return 0
