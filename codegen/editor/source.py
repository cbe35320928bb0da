"""A file as far as it parses, and where its words and blocks lie."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from codegen.diagnostics import Span, SpecError, split_lines
from codegen.frontend import limits, syntax
from codegen.frontend.layout import span_of
from codegen.frontend.parser import lexed, parse
from codegen.frontend.report import Report

Point = tuple[int, int]  # a line and a column, as in a Span

END: Point = (limits.CHARACTERS + 2, 1)


def start(span: Span) -> Point:
    return span.line, span.column


def end(span: Span) -> Point:
    return span.end_line, span.end_column


def holds(span: Span, point: Point) -> bool:
    """A cursor just after a word is still on it."""
    return start(span) <= point <= end(span)


@dataclass(frozen=True, eq=False)
class Source:
    path: Path
    lines: list[str]
    closed: str  # the text, with a `}` for each block that is still open at its end
    spec: syntax.Spec | None  # None where even the op's outline is lost
    doubtful: set[str]  # the names in statements that do not parse
    words: list[Span]
    blocks: list[tuple[Point, Point]]  # each `{` with its `}`, in order

    def word(self, name: syntax.Name) -> Span:
        """Without the brackets that the span of `(x)` takes in."""
        return self.words[bisect_left(self.words, start(name.span), key=start)]

    def around(self, point: Point) -> list[tuple[Point, Point]]:
        """The blocks that a point is in, from the outermost."""
        return [block for block in self.blocks if block[0] < point <= block[1]]

    def block_after(self, point: Point) -> tuple[Point, Point]:
        return next(block for block in self.blocks if block[0] >= point)


@lru_cache(maxsize=128)
def source_of(path: Path, text: str) -> Source:
    words, blocks, opened = [], [], []
    for token in lexed(text[: limits.CHARACTERS]):
        if token.isidentifier():
            words.append(span_of(token))
        elif token == "{":
            opened.append(start(span_of(token)))
        elif token == "}" and opened:
            blocks.append((opened.pop(), start(span_of(token))))
    blocks += [(point, END) for point in opened]
    closed, report, spec = text + "\n}" * len(opened), Report(), None
    with suppress(SpecError):
        spec = parse(closed, report)
    return Source(path, split_lines(text), closed, spec, report.doubtful, words, sorted(blocks))
