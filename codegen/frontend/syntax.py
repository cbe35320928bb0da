"""The syntax tree: a spec as it was written, with nothing resolved or checked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from codegen.diagnostics import Span


@dataclass(eq=False, repr=False)
class Node:
    span: Span


class Expr(Node):
    """An expression."""


@dataclass(eq=False, repr=False)
class Name(Expr):
    """A name or, in the tree builder's hands, any other token."""

    text: str


@dataclass(eq=False, repr=False)
class Number(Expr):
    text: str

    @property
    def value(self) -> int | float:
        if self.text[1:2] in ("x", "X"):
            return int(self.text, 16)
        return int(self.text) if self.text.isdigit() else float(self.text)


@dataclass(eq=False, repr=False)
class Unary(Expr):
    op: str
    operand: Expr


class Starred(Unary):
    """`*M` in a shape."""


@dataclass(eq=False, repr=False)
class Binary(Expr):
    op: str
    left: Expr
    right: Expr


@dataclass(eq=False, repr=False)
class Comparison(Expr):
    """`a < b`, or a chain such as `a < b <= c`."""

    ops: tuple[str, ...]
    args: tuple[Expr, ...]


@dataclass(eq=False, repr=False)
class Call(Expr):
    """`name(args)`, or with axes `name(axes: args)`."""

    name: Name
    args: tuple[Expr, ...]
    axes: tuple[Expr, ...] = ()


@dataclass(eq=False, repr=False)
class Element(Expr):
    name: Name
    args: tuple[Expr, ...]


class Auto(Node):
    """The word `auto` after `by` or `split`."""


class Broken(Node):
    """Stands where a statement or a declaration did not parse."""


@dataclass(eq=False, repr=False)
class Loop(Node):
    """`names in lo .. hi by ... split ...`."""

    names: tuple[Name, ...]
    lo: Expr | None
    hi: Expr
    by: Expr | Auto | None
    split: Expr | Auto | None


@dataclass(eq=False, repr=False)
class Block(Node):
    """A `parallel` or a `for`. Its span is that of its first line."""

    keyword: str
    loops: tuple[Loop, ...]
    body: tuple[Statement, ...]
    comment: str


@dataclass(eq=False, repr=False)
class Axes(Node):
    loops: tuple[Loop, ...]


@dataclass(eq=False, repr=False)
class Assign(Node):
    """`name = value`, or with `var` in front."""

    name: Name
    value: Expr
    var: bool
    comment: str


@dataclass(eq=False, repr=False)
class Store(Node):
    target: Element
    value: Expr
    add: bool
    when: Expr | None
    comment: str


Statement = Block | Axes | Assign | Store | Broken


@dataclass(eq=False, repr=False)
class Setting(Node):
    """`name = value`. In a schedule, `kind` is the word before it: `tile` or `split`."""

    name: Name
    value: Expr
    kind: Name | None = None


@dataclass(eq=False, repr=False)
class Const(Node):
    name: Name
    value: Expr


@dataclass(eq=False, repr=False)
class Generic(Node):
    name: Name
    options: tuple[Name, ...]


@dataclass(eq=False, repr=False)
class Data(Node):
    """An `in`, `inout`, `out` or `tmp` line. `shapes` has an entry for each pair of brackets."""

    role: str
    names: tuple[Name, ...]
    type: Name
    shapes: tuple[tuple[Expr, ...], ...]
    initial: Expr | None
    comment: str
    when: Expr | None


@dataclass(eq=False, repr=False)
class Dynamic(Node):
    names: tuple[Name, ...]


@dataclass(eq=False, repr=False)
class Function(Node):
    name: Name
    parameters: tuple[Name, ...]
    value: Expr


@dataclass(eq=False, repr=False)
class Kernel(Node):
    name: Name
    body: tuple[Statement, ...]
    comment: str


@dataclass(eq=False, repr=False)
class Use(Node):
    path: str


@dataclass(eq=False, repr=False)
class Grad(Node):
    names: tuple[Name, ...]


@dataclass(eq=False, repr=False)
class Backward(Node):
    path: str


@dataclass(eq=False, repr=False)
class OpCall(Node):
    """`results = name(args)`, among the kernels."""

    results: tuple[Name, ...]
    name: Name
    args: tuple[Expr | Setting, ...]
    comment: str


@dataclass(eq=False, repr=False)
class Require(Node):
    condition: Expr
    text: str


@dataclass(eq=False, repr=False)
class Precision(Node):
    name: Name
    modes: tuple[Name, ...]


@dataclass(eq=False, repr=False)
class Tolerance(Node):
    settings: tuple[Setting, ...]
    when: Expr | None
    names: tuple[Name, ...] = ()


@dataclass(eq=False, repr=False)
class Case(Node):
    """A `test` or a `bench` line."""

    keyword: str
    settings: tuple[Setting, ...]


@dataclass(eq=False, repr=False)
class Sample(Node):
    path: str


@dataclass(eq=False, repr=False)
class Drawn(Node):
    """`sample names = value`, or `sample names = lo .. value`."""

    names: tuple[Name, ...]
    lo: Expr | None
    value: Expr


@dataclass(eq=False, repr=False)
class Schedule(Node):
    kernel: Name
    arch: Name | None
    when: Expr | None
    settings: tuple[Setting, ...]


@dataclass(eq=False, repr=False)
class Backend(Node):
    target: Name
    backend: Name


@dataclass(eq=False, repr=False)
class Mapping(Node):
    """`data[1]["fp8"] = a, b`. A key that is a string keeps its quotes."""

    root: Name
    keys: tuple[Name, ...]
    values: tuple[Expr, ...]


@dataclass(eq=False, repr=False)
class Leaderboard(Node):
    """The name keeps its quotes."""

    name: Name
    gpu: Name
    body: tuple[Mapping | Broken, ...]


Declaration = TypeVar("Declaration", bound=Node)


@dataclass(eq=False, repr=False)
class Spec(Node):
    name: Name
    declarations: tuple[Node, ...]
    comment: str
    shifts: bool = False  # it has a `<<`

    def all(self, kind: type[Declaration]) -> list[Declaration]:
        """The declarations of one kind, in order."""
        return [line for line in self.declarations if isinstance(line, kind)]


def parts(root: Expr) -> Iterator[Expr]:
    """An expression and all those in it, from left to right. What is called is not one."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        match node:
            case Unary():
                stack.append(node.operand)
            case Binary():
                stack += [node.right, node.left]
            case Call():
                stack += reversed(node.axes + node.args)
            case Comparison() | Element():
                stack += reversed(node.args)


def statements(body: tuple[Statement, ...]) -> Iterator[Statement]:
    """The statements of a block and of the blocks in it, in order."""
    for statement in body:
        yield statement
        if isinstance(statement, Block):
            yield from statements(statement.body)
