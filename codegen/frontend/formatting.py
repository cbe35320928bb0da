"""Lays a spec's text out in one style. It changes only white space, and joins no statements."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from lark import Token, Tree

from codegen.diagnostics import Span, split_lines
from codegen.frontend.layout import lay_out, span_of
from codegen.frontend.parser import lexed, parse_tree
from codegen.frontend.report import Report

_STEP, _CONTINUED = 2, 4
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
_ROLES = ("in", "inout", "out", "tmp")
_APPLIED = ("call", "reduction", "function", "op_call")  # rules whose `(` follows a name


@dataclass
class _Line:
    tokens: list[Token] = field(default_factory=list)
    comment: str = ""
    text: str = ""


def formatted(text: str) -> str:
    """Keeps the first line's ending and a byte order mark. Raises SpecError for bad syntax."""
    report = Report()
    tree, _ = parse_tree(text, report)
    report.finish()
    lines = _lines(text)
    printer = _Printer(tree, lines)
    for line in lines:
        line.text = printer.line(line)
    ending = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
    result = "\ufeff" * text.startswith("\ufeff") + "".join(x + ending for x in _commented(lines))
    assert _content(result) == _content(text), "formatting changed more than white space"
    return result


def _content(text: str) -> tuple[list[str], list[list[str]]]:
    """All that the parser takes from a text, but for positions."""
    tokens, comments = lay_out(lexed(text), Report())
    return [str(token) for token in tokens], list(filter(None, comments.values()))


def _lines(text: str) -> list[_Line]:
    """With each `{` on its statement's line, and single blank lines inside blocks."""
    written = [_Line() for _ in split_lines(text)]
    for token in lexed(text):
        line = written[span_of(token).line - 1]
        if token.type == "COMMENT":
            line.comment = token.rstrip()
        elif token.type not in ("SPACE", "NEWLINE"):
            line.tokens.append(token)
    kept: list[_Line] = []
    gap = False
    for line in written:
        if not (line.tokens or line.comment):
            gap = bool(kept)
            continue
        if line.tokens[:1] == ["{"] and not kept[-1].comment:
            line.tokens[:0] = kept.pop().tokens
        elif gap and kept[-1].tokens[-1:] != ["{"] and line.tokens[:1] != ["}"]:
            kept.append(_Line())
        kept.append(line)
        gap = False
    return kept


def _paragraphs(lines: list[_Line]) -> Iterator[list[_Line]]:
    return (list(run) for _, run in groupby(lines, lambda x: bool(x.tokens or x.comment)))


def _commented(lines: list[_Line]) -> Iterator[str]:
    """Trailing comments start in one column on neighbouring lines, and in a list of arguments."""

    def aligns(line: _Line) -> bool:
        return bool(line.tokens and (line.comment or line.tokens[0] in _ROLES))

    for aligned, run in groupby(lines, aligns):
        group = list(run)
        column = max((len(x.text) + 2 for x in group if aligned and x.comment), default=0)
        yield from ((line.text.ljust(column) + line.comment).rstrip() for line in group)


@dataclass(frozen=True)
class _Open:
    """A bracket or a brace, with the indents of the lines in it and of one that shuts it."""

    token: Token
    inside: int
    outside: int


class _Printer:
    """Prints the lines in order. The parse tree tells `-x` from `a - x`, and `f(` from `in (`."""

    def __init__(self, tree: Tree[Token], lines: list[_Line]) -> None:
        self._prefixes: set[Span] = set()
        self._applied: set[Span] = set()
        self._schedules: set[Span] = set()  # their `{`: a comma there separates as a line does
        roles = set()
        for node in tree.iter_subtrees_topdown():
            tokens = [x for x in node.children if isinstance(x, Token)]
            if node.data in ("unary", "starred") and tokens[0] != "not":
                self._prefixes.add(span_of(tokens[0]))
            elif node.data in _APPLIED:
                self._applied.update(span_of(x) for x in tokens if x == "(")
            elif node.data == "schedule":
                self._schedules.update(span_of(x) for x in tokens if x == "{")
            elif node.data == "data":
                roles.add(span_of(tokens[0]))
        self._widths: dict[Span, int] = {}
        for paragraph in _paragraphs(lines):
            words = [x for line in paragraph for x in line.tokens[:1] if span_of(x) in roles]
            self._widths |= dict.fromkeys(map(span_of, words), max(map(len, ["out", *words])))
        self._open: list[_Open] = []
        self._statement = 0  # the indent of the line on which the present one began
        self._after_comma = False

    def line(self, line: _Line) -> str:
        indent = self._indent(line.tokens)
        text, previous = " " * indent, None
        for token in line.tokens:
            text += " " * (previous is not None and self._spaced(previous, token))
            text += token.ljust(self._widths.get(span_of(token), 0))
            if token == "{":
                self._open.append(_Open(token, self._statement + _STEP, self._statement))
            elif token in _OPENERS:
                hanging = token is line.tokens[-1]
                self._open.append(_Open(token, indent + _STEP if hanging else len(text), indent))
            elif token in _CLOSERS:
                self._open.pop()
            previous, self._after_comma = token, token == ","
        return text

    def _indent(self, tokens: list[Token]) -> int:
        if not self._open:
            return 0
        around = self._open[-1]
        if tokens and tokens[0] in _CLOSERS:
            return around.outside
        if around.token != "{":
            return around.inside
        if self._after_comma and span_of(around.token) not in self._schedules:
            return around.inside + _CONTINUED
        self._statement = around.inside
        return around.inside

    def _spaced(self, left: Token, right: Token) -> bool:
        if left in ("(", "[") or right in (")", "]", "[", ",", ":") or (left, right) == ("{", "}"):
            return False
        return span_of(left) not in self._prefixes and span_of(right) not in self._applied
