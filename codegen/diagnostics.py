"""Problems in a spec, as data and as text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_EXCERPT_WIDTH = 120


@dataclass(frozen=True, order=True)
class Span:
    """A stretch of a spec. Lines and columns count from 1, and the end column is excluded.

    `file` is the path of a used file from the spec's folder, and is empty for the spec itself.
    """

    line: int = 1
    column: int = 1
    end_line: int = 1
    end_column: int = 1
    file: str = ""


@dataclass(frozen=True)
class Diagnostic:
    """One problem. Its code is stable, and starts with E for an error or W for a warning."""

    code: str
    message: str
    span: Span
    remedy: str

    @property
    def is_error(self) -> bool:
        return not self.code.startswith("W")


class SpecError(Exception):
    """A spec cannot be compiled. Holds every problem that was found."""

    def __init__(self, diagnostics: Iterable[Diagnostic], text: str = "") -> None:
        self.diagnostics = tuple(diagnostics)
        lines = (f"{d.span.file}:{d.span.line}: {d.message}" for d in self.diagnostics)
        super().__init__(text or "\n".join(line.removeprefix(":") for line in lines))

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can come back from a worker process."""
        return type(self), (self.diagnostics, str(self))


def split_lines(text: str) -> list[str]:
    """The lines that spans count: any line ending ends one, and a byte order mark is no column."""
    return re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))


def render(diagnostic: Diagnostic, source_text: str, filename: str) -> str:
    """A diagnostic as the user sees it: place, code, message, excerpt and remedy."""
    span = diagnostic.span
    severity = "error" if diagnostic.is_error else "warning"
    place = f"{filename}:{span.line}:{span.column}"
    rows = [f"{place}: {severity} {diagnostic.code}: {diagnostic.message}"]
    lines, gutter = split_lines(source_text), " " * len(str(span.line))
    if 1 <= span.line <= len(lines):
        excerpt, carets = _excerpt(lines[span.line - 1], span)
        rows += [f" {span.line} | {excerpt}".rstrip(), f" {gutter} | {carets}"]
    if diagnostic.remedy:
        rows.append(f" {gutter} = {diagnostic.remedy}")
    return "\n".join(rows)


def _excerpt(line: str, span: Span) -> tuple[str, str]:
    """A line, cut to a window around the span if it is long, and the carets that go under it."""
    start = span.column - 1
    end = span.end_column - 1 if span.end_line == span.line else len(line.rstrip())
    left = max(0, start - _EXCERPT_WIDTH // 2) if len(line) > _EXCERPT_WIDTH else 0
    right = left + _EXCERPT_WIDTH
    before = ("..." if left else "") + _printable(line[left:start])
    marked = _printable(line[start : min(end, right)])
    excerpt = before + _printable(line[start:right]) + ("..." if len(line) > right else "")
    return excerpt, " " * len(before) + "^" * max(1, len(marked))


def _printable(text: str) -> str:
    """Keeps control characters in a spec away from the terminal."""
    return "".join(c if c.isprintable() else " " for c in text.replace("\t", "    "))
