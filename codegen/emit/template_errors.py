"""Traces a fault in a template, or in the Python that it renders, back to the template's line."""

import re
import traceback
from collections.abc import Iterator
from pathlib import Path

import jinja2
from jinja2.lexer import Token, TokenStream

_MARK = re.compile("\x01([^\x02]*)\x02([0-9]+)\x03")


class TemplateError(Exception):
    """A template is at fault. The message names its file and line."""


def located(filename: str, line: int, problem: str) -> TemplateError:
    lines = Path(filename).read_text(encoding="utf-8-sig", errors="replace").split("\n")
    excerpt = "".join(f"\n {line} | {text}".rstrip() for text in lines[line - 1 : line])
    return TemplateError(f"{filename}:{line}: error: {problem}{excerpt}")


def from_exception(error: Exception) -> TemplateError | None:
    """The fault behind an exception, if it passed through a template."""
    if isinstance(error, jinja2.TemplateSyntaxError) and error.filename:
        return located(error.filename, error.lineno, str(error.message))
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in reversed(frames) if f.filename.endswith(".jinja")), None)
    if frame is None or isinstance(error, TemplateError):
        return None
    if isinstance(error, jinja2.TemplateNotFound):
        problem = f"there is no template `{error.name}`"
    elif isinstance(error, jinja2.TemplateError):
        problem = str(error)
    else:
        problem = f"{type(error).__name__}: {error}"
    return located(frame.filename, frame.lineno or 1, problem)


def mark_origins(stream: TokenStream) -> Iterator[Token]:
    """Makes a template print its file and line before each stretch of text and each `{{ }}`."""
    for token in stream:
        if token.type == "variable_begin":
            yield Token(token.lineno, "data", f"\x01{stream.filename}\x02{token.lineno}\x03")
        elif token.type == "data":
            rows = token.value.split("\n")
            for n, row in enumerate(rows):
                if text := row.lstrip():
                    mark = f"\x01{stream.filename}\x02{token.lineno + n}\x03"
                    rows[n] = row.removesuffix(text) + mark + text
            token = Token(token.lineno, "data", "\n".join(rows))
        yield token


def from_output(error: SyntaxError, source: str, marked: str, packaged: Path) -> TemplateError:
    """`marked` is `source` as `mark_origins` renders it, which may have a few more blank lines."""
    lines, rows = source.split("\n"), marked.split("\n")
    at = min(error.lineno or 1, len(lines)) - 1
    same = [n for n, row in enumerate(rows) if _MARK.sub("", row).strip() == lines[at].strip()]
    nearest = min(same, key=lambda n: abs(n - at), default=at)
    marks = next(filter(None, map(_MARK.findall, rows[nearest::-1])), _MARK.findall(marked))
    edited = [mark for mark in marks if Path(mark[0]).parent.resolve() != packaged.resolve()]
    filename, line = (edited or marks)[-1]
    problem = f"this renders invalid Python ({error.msg}): `{lines[at].strip()[:200]}`"
    return located(filename, int(line), problem)
