"""Finds where statements end, and which statement each comment belongs to."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from lark import Token

from codegen.diagnostics import Span
from codegen.frontend import limits
from codegen.frontend.codes import Code
from codegen.frontend.report import Report

# By the line and column at which the statement starts.
Comments = dict[tuple[int, int], list[str]]

_OPENERS, _CLOSERS = ("LPAR", "LSQB"), ("RPAR", "RSQB")


def span_of(token: Token, file: str = "") -> Span:
    line, column = token.line or 1, token.column or 1
    return Span(line, column, line, column + len(token), file)


def lay_out(stream: Iterable[Token], report: Report) -> tuple[list[Token], Comments]:
    """Drops spaces and comments, and leaves one NEWLINE after each statement and no other."""
    raw = [token for token in stream if token.type != "SPACE"]
    closed = _match_brackets(raw, report)
    tokens: list[Token] = []
    comments: Comments = defaultdict(list)
    above: list[str] = []
    start, joined_until = (0, 0), -1
    for position, token in enumerate(raw):
        between = not tokens or tokens[-1].type in ("NEWLINE", "LBRACE")
        if token.type == "COMMENT":
            trailing = tokens and (not between or tokens[-1].line == token.line)
            (comments[start] if trailing else above).append(_comment_text(token))
        elif token.type == "NEWLINE":
            if not between and position > joined_until and tokens[-1].type != "COMMA":
                _end_statement(tokens)
        else:
            if token.type == "LBRACE" and tokens and tokens[-1].type == "NEWLINE":
                tokens.pop()
            elif between:
                span = span_of(token)
                start = (span.line, span.column)
                comments[start], above = above, []
            joined_until = max(joined_until, closed.get(position, -1))
            _append(tokens, token)
    _end_statement(tokens)
    return tokens, comments


def _append(tokens: list[Token], token: Token) -> None:
    if token.type in (*_CLOSERS, "RBRACE") and tokens and tokens[-1].type == "COMMA":
        tokens.pop()
    if token.type == "RBRACE":
        _end_statement(tokens)
    tokens.append(token)
    if token.type == "RBRACE":
        _end_statement(tokens)


def _end_statement(tokens: list[Token]) -> None:
    if tokens and tokens[-1].type not in ("NEWLINE", "LBRACE"):
        last = span_of(tokens[-1])
        tokens.append(Token("NEWLINE", "", line=last.line, column=last.end_column))


def _comment_text(token: Token) -> str:
    """Without control characters, some of which would end the line in a generated file."""
    text = unicodedata.normalize("NFC", token.lstrip("#"))
    return "".join(c if c.isprintable() else " " for c in text).strip()


def _match_brackets(tokens: list[Token], report: Report) -> dict[int, int]:
    """Where each bracket closes. One that never does is left out, so that it joins no lines."""
    closed: dict[int, int] = {}
    opened: list[int] = []
    blocks = 0
    for position, token in enumerate(tokens):
        if token.type in _OPENERS:
            opened.append(position)
        elif token.type in _CLOSERS and opened:
            closed[opened.pop()] = position
        elif token.type in ("LBRACE", "RBRACE"):
            blocks = blocks + 1 if token.type == "LBRACE" else max(0, blocks - 1)
            opened.clear()
        elif token.type in ("NAME", "NUMBER") and len(token) > limits.WORD:
            message = f"a name or a number may have at most {limits.WORD} characters"
            report.stop(Code.TOO_LARGE, span_of(token), message, "shorten it")
        if len(opened) > limits.NESTING:
            message = f"brackets nest more than {limits.NESTING} deep"
            report.stop(Code.TOO_DEEP, span_of(token), message, "give the inner parts names")
        if blocks > limits.BLOCKS:
            message = f"blocks nest more than {limits.BLOCKS} deep"
            report.stop(Code.TOO_DEEP, span_of(token), message, "merge some of the loops")
    return closed
