"""Text to syntax tree. A statement that does not parse is reported, and parsing goes on."""

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import lark
from lark import Lark, Token, Tree, UnexpectedToken

from codegen.cache import entry
from codegen.diagnostics import Span, split_lines
from codegen.frontend import limits, syntax
from codegen.frontend.codes import Code
from codegen.frontend.layout import Comments, lay_out, span_of
from codegen.frontend.report import Report
from codegen.frontend.syntax_errors import RESERVED, describe
from codegen.frontend.tree import build_tree

_HEADS_OF_STATEMENTS = ("KERNEL", "PARALLEL", "FOR")


@cache
def grammar() -> Lark:
    text = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    with entry("grammar", text, lark.__version__, sys.version) as tables:
        kept = str(tables) if tables else False
        return Lark(text, parser="lalr", lexer="basic", keep_all_tokens=True, cache=kept)


def parse(text: str, report: Report) -> syntax.Spec:
    """Raises SpecError only where the op's outline is lost. Other errors go to `report`."""
    tree, comments = parse_tree(text, report)
    return build_tree(tree, split_lines(text), comments, report.file)


def lexed(text: str) -> Iterator[Token]:
    """Every token, with the spaces and the comments."""
    return grammar().lex("\n".join(split_lines(text)), dont_ignore=True)


def parse_tree(text: str, report: Report) -> tuple[Tree[Token], Comments]:
    """Lark's own tree, which has each bracket and keyword that was written."""
    if len(text) > limits.CHARACTERS:
        message = f"the file has {len(text)} characters, and the limit is {limits.CHARACTERS}"
        report.stop(Code.TOO_LARGE, Span(), message, "divide it into several ops")
    tokens, comments = lay_out(lexed(text), report)
    return _Parser(tokens, report).run(), comments


class _Parser:
    """Feeds Lark one token at a time, to settle contextual keywords and to recover from errors."""

    def __init__(self, tokens: list[Token], report: Report) -> None:
        last = span_of(tokens[-1]) if tokens else Span()
        self._tokens = [*tokens, Token("$END", "", line=last.line, column=last.column)]
        self._report = report
        self._lark = grammar().parse_interactive()
        self._unclosed = sum((t.type == "LBRACE") - (t.type == "RBRACE") for t in tokens)

    def run(self) -> Tree[Token]:
        position = 0
        while True:
            token = self._tokens[position]
            choices = self._lark.choices()
            contextual = token.isidentifier() and token.isascii() and token not in RESERVED
            if contextual and "LEADER" in choices and self._starts_call(position):
                token.type = "LEADER"
            elif contextual and ("NAME" in choices or token.type not in choices):
                token.type = "NAME"
            if token.type == "BROKEN":
                position = self._recover(position)
                continue
            try:
                tree: Tree[Token] = self._lark.feed_token(token)
            except UnexpectedToken:
                position = self._recover(position)
                continue
            if token.type == "$END":
                return tree
            position += 1

    def _starts_call(self, position: int) -> bool:
        """Whether a declaration is `f(`, or `a, b = f(`."""
        tokens, first = self._tokens, position
        while tokens[position + 1].type == "COMMA" and tokens[position + 2].isidentifier():
            position += 2
        if tokens[position + 1].type == "EQUAL" and tokens[position + 2].isidentifier():
            return bool(tokens[position + 3].type == "LPAR")
        return bool(tokens[first + 1].type == "LPAR" and tokens[first] != "require")

    def _recover(self, position: int) -> int:
        """Puts a BROKEN token in the place of the statement, and says where to go on."""
        tokens, start = self._tokens, position
        while start and tokens[start - 1].type not in ("NEWLINE", "LBRACE"):
            start -= 1
        head_end, end = self._extent(position)
        accepted = self._accepted()
        problem = describe(tokens[start : head_end + 1], position - start, accepted, self._unclosed)
        state = self._lark.parser_state
        while state.value_stack and "BROKEN" not in self._lark.choices():
            state.state_stack.pop()
            state.value_stack.pop()
        # With a brace missing, every later statement would seem to be in the wrong block.
        outside_op = not state.value_stack or "$END" in accepted or tokens[position].type == "$END"
        if outside_op or self._unclosed:
            self._report.stop(*problem)
        self._report.add(*problem)
        self._lark.feed_token(Token.new_borrow_pos("BROKEN", "", tokens[start]))
        self._report.doubtful.update(str(t) for t in tokens[start:end] if t.isidentifier())
        return head_end if tokens[start].type in _HEADS_OF_STATEMENTS else end

    def _accepted(self) -> set[str]:
        """The terminals that can come next. LALR's own table lists some that cannot."""
        trial = self._lark.copy(deepcopy_values=False)
        trial.parser_state.value_stack = [None] * len(trial.parser_state.value_stack)
        return set(trial.accepts())

    def _extent(self, position: int) -> tuple[int, int]:
        """Where the statement's first line ends, and where it ends with any block that it opens."""
        tokens = self._tokens
        while tokens[position].type not in ("NEWLINE", "LBRACE", "$END"):
            position += 1
        head_end, depth = position, 0
        while tokens[position].type != "$END" and (depth or tokens[position].type != "NEWLINE"):
            depth += (tokens[position].type == "LBRACE") - (tokens[position].type == "RBRACE")
            position += 1
        return head_end, position
