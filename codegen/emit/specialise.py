"""Turns a definition of `codegen/runtime` into the text that one generated file holds.

It edits the source in place, which keeps the comments: types go, tests of facts are decided,
and `d.NAME` is spelled in the back end's dialect.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

_Edit = tuple[int, int, str]  # the text that replaces a stretch
_STEP = 4
_TYPING_COMMENT = re.compile(r" *# (type: ignore|fmt: skip).*")


class Dialect(Protocol):
    def word(self, name: str) -> str:
        """`d.NAME`"""

    def call(self, name: str, args: list[str]) -> str | None:
        """`d.NAME(args)`, if the dialect has a macro for it."""

    def last_dot(self, first: bool) -> str:
        """The lines that end the chain of branches in `_dot`, or that stand for all of it."""


def specialise(
    text: str, facts: Mapping[str, object], dialect: Dialect | None, absent: tuple[str, ...] = ()
) -> str:
    """`absent` names parameters to leave out, along with the arguments of that name."""
    text = _TYPING_COMMENT.sub("", text)
    while facts and (edits := list(_Facts(text, facts).edits())):
        text = _apply(text, edits)
    return _Spelling(text, dialect, absent).result()


def _apply(text: str, edits: list[_Edit]) -> str:
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


class _Source:
    """Run-time code is ASCII, so that a column is an offset."""

    def __init__(self, text: str) -> None:
        self.text, self.tree = text, ast.parse(text)
        self._starts = [0, 0, *(found.end() for found in re.finditer("\n", text))]

    def start(self, node: Any) -> int:
        return int(self._starts[node.lineno] + node.col_offset)

    def end(self, node: Any) -> int:
        return int(self._starts[node.end_lineno] + node.end_col_offset)

    def line(self, node: Any) -> int:
        return int(self._starts[node.lineno])

    def next_line(self, node: Any) -> int:
        return int(self._starts[node.end_lineno + 1])

    def of(self, node: ast.AST) -> str:
        return self.text[self.start(node) : self.end(node)]


class _Facts(_Source):
    """One round of deciding: an edit for each outermost test that the facts settle or shorten."""

    def __init__(self, text: str, facts: Mapping[str, object]) -> None:
        super().__init__(text)
        self._facts = dict(facts)

    def edits(self) -> Iterator[_Edit]:
        waiting: list[ast.AST] = [self.tree]
        for node in waiting:
            if edit := self._edit(node):
                yield edit
            else:
                waiting += ast.iter_child_nodes(node)

    def _edit(self, node: ast.AST) -> _Edit | None:
        if isinstance(node, ast.If) and (holds := self._truth(node.test)) is not None:
            return self._branch(node, holds)
        if isinstance(node, ast.IfExp) and (holds := self._truth(node.test)) is not None:
            return self.start(node), self.end(node), self.of(node.body if holds else node.orelse)
        if isinstance(node, ast.BoolOp) and (holds := self._truth(node.values[0])) is not None:
            if holds == isinstance(node.op, ast.Or):
                return self.start(node), self.end(node), self.of(node.values[0])
            rest = self.text[self.end(node.values[0]) : self.end(node)]
            return self.start(node), self.end(node), re.sub(r"^\s*(and|or)\s*", "", rest)
        return None

    def _truth(self, test: ast.expr) -> bool | None:
        """A fact has to come first in an `and` or an `or`."""
        if isinstance(test, ast.BoolOp):
            first = self._truth(test.values[0])
            return first if first == isinstance(test.op, ast.Or) else None
        names = {x.id for x in ast.walk(test) if isinstance(x, ast.Name)}
        if names and names <= self._facts.keys():
            return bool(eval(f"({self.of(test)})", {}, self._facts))
        return None

    def _branch(self, node: ast.If, holds: bool) -> _Edit:
        start, chained = self.line(node), self.of(node).startswith("elif")
        body = self.text[self.next_line(node.test) : self.next_line(node.body[-1])]
        rest = self.text[self.next_line(node.body[-1]) : self.next_line(node)]
        if holds:
            new = f"{' ' * node.col_offset}else:\n{body}" if chained else _dedented(body)
        elif chained:
            new = rest
        elif rest.lstrip().startswith("elif"):
            new = rest.replace("elif", "if", 1)
        else:
            new = _dedented(rest.partition("\n")[2])
        return start, self.next_line(node), new


def _dedented(lines: str) -> str:
    return re.sub(f"(?m)^ {{{_STEP}}}", "", lines)


class _Spelling(_Source):
    def __init__(self, text: str, dialect: Dialect | None, absent: tuple[str, ...]) -> None:
        super().__init__(text)
        self._dialect, self._absent = dialect, absent

    def result(self) -> str:
        return _apply(self.text, list(self._edits(self.tree)))

    def _spelled(self, node: ast.expr) -> str:
        start = self.start(node)
        edits = [(a - start, b - start, new) for a, b, new in self._edits(node)]
        return _apply(self.of(node), edits)

    def _edits(self, node: ast.AST, in_class: bool = False) -> Iterator[_Edit]:
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.FunctionDef():
                yield from self._heading(node)
                children = list(node.body)
            case ast.AnnAssign(target=target, annotation=annotation, value=ast.expr() as value) if (
                not in_class  # where it makes a field
            ):
                yield self.end(target), self.end(annotation), self._type(annotation)
                children = [value]
            case ast.If(orelse=[last]) if self._dialect and _is_last_dot(last):
                start = self.next_line(node.body[-1])
                yield start, self.end(last), self._dialect.last_dot(first=False)
                children.pop()
            case ast.Assign() if self._dialect and _is_last_dot(node):
                yield self.line(node), self.end(node), self._dialect.last_dot(first=True)
                return
            case ast.expr() if (text := self._expression(node)) is not None:
                yield self.start(node), self.end(node), text
                return
        for child in children:
            yield from self._edits(child, isinstance(node, ast.ClassDef))

    def _expression(self, node: ast.expr) -> str | None:
        if self._dialect and (name := _word(node)):
            return self._dialect.word(name)
        if not isinstance(node, ast.Call):
            return None
        given = [x for x in node.args if not (isinstance(x, ast.Name) and x.id in self._absent)]
        if self._dialect and (name := _word(node.func)):
            return self._dialect.call(name, [self._operand(x) for x in given])
        if given != node.args:
            return f"{self._spelled(node.func)}({', '.join(map(self._spelled, given))})"
        return None

    def _operand(self, node: ast.expr) -> str:
        """A macro may put `.to(...)` after it."""
        text = self._spelled(node)
        loose = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.IfExp)
        return f"({text})" if loose else text

    def _type(self, annotation: ast.expr | None) -> str:
        """Only that of a constant means something to a back end."""
        is_constant = annotation and _word(annotation) == "Constant"
        return self._dialect.word("constant") if self._dialect and is_constant else ""

    def _heading(self, node: ast.FunctionDef) -> Iterator[_Edit]:
        if self._dialect and any(_word(x) == "jit" for x in node.decorator_list):
            yield self.line(node.decorator_list[0]), self.line(node), self._dialect.word("jit")
        args = node.args
        defaults = [None] * (len(args.args) - len(args.defaults)) + args.defaults
        parameters = [
            *map(self._parameter, args.args, defaults),
            *([f"*{args.vararg.arg}"] if args.vararg else ["*"] * bool(args.kwonlyargs)),
            *map(self._parameter, args.kwonlyargs, args.kw_defaults),
            *([f"**{args.kwarg.arg}"] if args.kwarg else []),
        ]
        heading = f"def {node.name}({', '.join(filter(None, parameters))})"
        yield self.start(node), self.end(node.returns), heading

    def _parameter(self, arg: ast.arg, default: ast.expr | None) -> str:
        text = arg.arg + self._type(arg.annotation)
        if arg.arg in self._absent or default is None:
            return "" if arg.arg in self._absent else text
        if _word(default) == "no_text":  # the dialect's word has the `=` in it
            return text + self._spelled(default)
        return f"{text}{'=' if text == arg.arg else ' = '}{self._spelled(default)}"


def _word(node: ast.expr) -> str | None:
    match node:
        case ast.Attribute(value=ast.Name(id="d"), attr=name):
            return name
    return None


def _is_last_dot(node: ast.stmt) -> bool:
    match node:
        case ast.Assign(value=ast.Call(func=function)):
            return _word(function) == "last_dot"
    return False
