"""Builds the syntax tree. Each method takes the parts of the grammar's rule of its name."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lark import Token, Tree

from codegen.diagnostics import Span
from codegen.frontend import syntax
from codegen.frontend.layout import Comments, span_of
from codegen.frontend.syntax import Expr, Name, Node, Setting, Statement

Loops = tuple[syntax.Loop, ...]
Body = tuple[Statement, ...]


def build_tree(root: Tree[Token], lines: list[str], comments: Comments, file: str) -> syntax.Spec:
    """Works from the leaves up and without recursion, as no limit has been put on depth yet."""
    builder = _Builder(lines, comments)
    built: dict[int, Any] = {}

    def part(child: Tree[Token] | Token | None) -> Any:
        if isinstance(child, Token):
            return Name(span_of(child, file), str(child))
        return None if child is None else built[id(child)]

    for tree in reversed(list(root.iter_subtrees_topdown())):
        method: Callable[..., Any] = getattr(builder, tree.data)
        built[id(tree)] = method(*map(part, tree.children))
    spec: syntax.Spec = built[id(root)]
    return spec


def _cover(first: Node, *rest: Node | None) -> Span:
    """From the start of `first` to the end of the last part that is there."""
    end = next((node for node in reversed(rest) if node), first).span
    return Span(first.span.line, first.span.column, end.end_line, end.end_column, end.file)


class _Builder:
    def __init__(self, lines: list[str], comments: Comments) -> None:
        self._lines, self._comments = lines, comments
        self._shifts = False

    def _comment(self, first: Node) -> str:
        return "\n".join(self._comments.get((first.span.line, first.span.column), ())).strip()

    def _text(self, span: Span) -> str:
        """A stretch of the spec on one line, without its comments."""
        lines = self._lines[span.line - 1 : span.end_line]
        lines[-1] = lines[-1][: span.end_column - 1]
        lines[0] = lines[0][span.column - 1 :]
        return " ".join(word for line in lines for word in line.partition("#")[0].split())

    # Lists and optional parts

    def separated(self, *parts: Node) -> tuple[Node, ...]:
        return parts[::2]

    def optional(self, *parts: Node) -> Node | None:
        return parts[-1] if parts else None

    def bracketed(self, _open: Name, names: tuple[Name, ...], _close: Name) -> tuple[Name, ...]:
        return names

    def shapes(self, *parts: Any) -> tuple[tuple[Expr, ...], ...]:
        return parts[1::3]

    def block(self, *parts: Any) -> Body:
        return parts[1:-1:2]

    def broken(self, token: Name, _body: Body = ()) -> Node:
        return syntax.Broken(token.span)

    # Declarations

    def start(self, keyword: Name, name: Name, *parts: Node) -> Node:
        return syntax.Spec(name.span, name, parts[1:-2:2], self._comment(keyword), self._shifts)

    def const(self, keyword: Name, name: Name, _equals: Name, value: Expr) -> Node:
        return syntax.Const(_cover(keyword, value), name, value)

    def generic(self, keyword: Name, name: Name, _equals: Name, options: tuple[Name, ...]) -> Node:
        return syntax.Generic(_cover(keyword, *options), name, options)

    def data(self, role: Name, names: tuple[Name, ...], _colon: Name, *rest: Any) -> Node:
        type, shapes, initial, when = rest
        span, comment = _cover(role, type), self._comment(role)
        return syntax.Data(span, role.text, names, type, shapes, initial, comment, when)

    def starred(self, star: Name, operand: Expr) -> Node:
        return syntax.Starred(_cover(star, operand), star.text, operand)

    def dynamic(self, keyword: Name, names: tuple[Name, ...]) -> Node:
        return syntax.Dynamic(_cover(keyword, *names), names)

    def function(self, keyword: Name, name: Name, *rest: Any) -> Node:
        _open, parameters, _close, _equals, value = rest
        return syntax.Function(_cover(keyword, value), name, parameters or (), value)

    def kernel(self, keyword: Name, name: Name, body: Body) -> Node:
        return syntax.Kernel(_cover(keyword, name), name, body, self._comment(keyword))

    def use(self, keyword: Name, path: Name) -> Node:
        return syntax.Use(_cover(keyword, path), path.text[1:-1])

    def grad(self, keyword: Name, names: tuple[Name, ...]) -> Node:
        return syntax.Grad(_cover(keyword, *names), names)

    def backward(self, keyword: Name, path: Name) -> Node:
        return syntax.Backward(_cover(keyword, path), path.text[1:-1])

    def op_call(self, *parts: Any) -> Node:
        *results, name, _open, args, close = parts
        span, comment = _cover(parts[0], close), self._comment(parts[0])
        return syntax.OpCall(span, tuple(results[::2]), name, args or (), comment)

    def require(self, keyword: Name, condition: Expr) -> Node:
        return syntax.Require(_cover(keyword, condition), condition, self._text(condition.span))

    def precision(self, keyword: Name, name: Name, _equals: Name, modes: tuple[Name, ...]) -> Node:
        return syntax.Precision(_cover(keyword, *modes), name, modes)

    def tolerance(self, keyword: Name, settings: tuple[Setting, ...], when: Expr | None) -> Node:
        return syntax.Tolerance(_cover(keyword, *settings, when), settings, when)

    def named_tolerance(self, keyword: Name, names: tuple[Name, ...], *rest: Any) -> Node:
        _colon, settings, when = rest
        return syntax.Tolerance(_cover(keyword, *settings, when), settings, when, names)

    def case(self, keyword: Name, settings: tuple[Setting, ...] | None) -> Node:
        return syntax.Case(_cover(keyword, *settings or ()), keyword.text, settings or ())

    def sample(self, keyword: Name, path: Name) -> Node:
        return syntax.Sample(_cover(keyword, path), path.text[1:-1])

    def drawn(self, keyword: Name, names: tuple[Name, ...], *rest: Any) -> Node:
        _equals, first, second = rest
        lo, value = (first, second) if second else (None, first)
        return syntax.Drawn(_cover(keyword, value), names, lo, value)

    def schedule(self, keyword: Name, kernel: Name, *rest: Any) -> Node:
        arch, when, _open, *lines, close = rest
        settings = tuple(x for line in lines[::2] for x in line if isinstance(x, Setting))
        return syntax.Schedule(_cover(keyword, close), kernel, arch, when, settings)

    def backend(self, keyword: Name, target: Name, _equals: Name, backend: Name) -> Node:
        return syntax.Backend(_cover(keyword, backend), target, backend)

    def leaderboard(self, keyword: Name, name: Name, _on: Name, gpu: Name, body: Any) -> Node:
        return syntax.Leaderboard(_cover(keyword, gpu), name, gpu, body)

    def mapping(self, root: Name, keys: tuple[Name, ...], _equals: Name, values: Any) -> Node:
        return syntax.Mapping(_cover(root, *values), root, keys, values)

    def setting(self, name: Name, _equals: Name, value: Expr) -> Node:
        return Setting(_cover(name, value), name, value)

    def pin(self, kind: Name, setting: Setting) -> Node:
        return replace(setting, span=_cover(kind, setting), kind=kind)

    # Statements

    def nest(self, keyword: Name, loops: Loops, body: Body) -> Node:
        span = _cover(keyword, *loops)
        return syntax.Block(span, keyword.text, loops, body, self._comment(keyword))

    def once(self, keyword: Name, body: Body) -> Node:
        return self.nest(keyword, (), body)

    def axes(self, keyword: Name, loops: Loops) -> Node:
        return syntax.Axes(_cover(keyword, *loops), loops)

    def var(self, keyword: Name, name: Name, _equals: Name, value: Expr) -> Node:
        return syntax.Assign(_cover(keyword, value), name, value, True, self._comment(keyword))

    def assign(self, name: Name, _equals: Name, value: Expr) -> Node:
        return syntax.Assign(_cover(name, value), name, value, False, self._comment(name))

    def store(self, target: syntax.Element, op: Name, value: Expr, when: Expr | None) -> Node:
        span = _cover(target, value, when)
        return syntax.Store(span, target, value, op.text == "+=", when, self._comment(target))

    def loop(self, names: tuple[Name, ...], _in: Name, first: Expr, *rest: Any) -> Node:
        second, by, split = rest
        lo, hi = (first, second) if second else (None, first)
        return syntax.Loop(_cover(names[0], hi, by, split), names, lo, hi, by, split)

    def auto(self, word: Name) -> Node:
        return syntax.Auto(word.span)

    # Expressions

    def number(self, token: Name) -> Node:
        return syntax.Number(token.span, token.text)

    def unary(self, op: Name, operand: Expr) -> Node:
        return syntax.Unary(_cover(op, operand), op.text, operand)

    def binary(self, left: Expr, op: Name, right: Expr) -> Node:
        self._shifts |= op.text == "<<"
        return syntax.Binary(_cover(left, right), op.text, left, right)

    def comparison(self, *parts: Any) -> Node:
        return syntax.Comparison(_cover(*parts), tuple(op.text for op in parts[1::2]), parts[::2])

    def group(self, opener: Name, inner: Expr, closer: Name) -> Node:
        return replace(inner, span=_cover(opener, closer))

    def call(self, name: Name, _open: Name, args: tuple[Expr, ...] | None, close: Name) -> Node:
        return syntax.Call(_cover(name, close), name, args or ())

    def reduction(self, name: Name, *rest: Any) -> Node:
        _open, axes, _colon, args, close = rest
        return syntax.Call(_cover(name, close), name, args, axes)

    def element(self, name: Name, _open: Name, args: tuple[Expr, ...] | None, close: Name) -> Node:
        return syntax.Element(_cover(name, close), name, args or ())
