"""Breaks the long lines of a Python file. It adds only brackets and line ends."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

WIDTH = 100
_STEP = "    "
_TEXT = re.compile(
    r'"""(?:\\.|[^\\])*?"""|\'\'\'(?:\\.|[^\\])*?\'\'\''
    r'|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])*\'|#[^\n]*',
    re.DOTALL,
)
_LONG_LINE = re.compile(f"^.{{{WIDTH + 1},}}", re.MULTILINE)
_BRACKET = re.compile(r"[()\[\]{}]")
# From the loosest to the tightest. A line breaks before those of the first kind that it has.
_OPERATORS = ("for", "if|else", "or", "and", "[<>=!]=|[<>]", r"\|", "&", "[-+]", "[*/%]|//")
_STATEMENT = re.compile(r"(?:if|elif|while) (?P<test>.*):|(?:return|.* [-+*/|&%]*=) (?P<value>.*)")


@dataclass(frozen=True)
class _Piece:
    """Some code. Its `shape` has the same length, with the strings blanked out."""

    text: str
    shape: str

    def __getitem__(self, part: slice) -> "_Piece":
        return _Piece(self.text[part], self.shape[part])

    def __add__(self, other: "_Piece") -> "_Piece":
        return _Piece(self.text + other.text, self.shape + other.shape)

    def strip(self) -> "_Piece":
        return self[len(self.shape) - len(self.shape.lstrip()) : len(self.shape.rstrip())]

    @cached_property
    def outline(self) -> str:
        """The shape with the insides of brackets blanked too, or "" if they do not match."""
        outline, opened = self.shape, []
        for bracket in _BRACKET.finditer(self.shape):
            if bracket[0] in "([{":
                opened.append(bracket.end())
            elif not opened:
                return ""
            elif (start := opened.pop()) and not opened:
                outline = outline[:start].ljust(bracket.start(), "_") + outline[bracket.start() :]
        return "" if opened else outline


def wrap(source: str) -> str:
    """Requires valid Python."""
    parts: list[str] = []
    depth = counted = copied = 0
    shapes = _TEXT.sub(_blanked, source)
    for line in _LONG_LINE.finditer(source):
        start, end = line.span()
        between = shapes[counted:start]
        depth += sum(map(between.count, "([{")) - sum(map(between.count, ")]}"))
        parts += source[copied:start], _line(line[0], shapes[start:end], bracketed=depth > 0)
        counted, copied = start, end
    return "".join(parts) + source[copied:]


def _line(line: str, shape: str, bracketed: bool) -> str:
    code = _Piece(line, shape.rstrip("#")).strip()
    indent = line[: len(shape) - len(shape.lstrip())]
    if len(indent + code.text) <= WIDTH or not code.outline or re.search(r"[;\\]", shape):
        return line
    rows = _inside(code, indent) if bracketed else _statement(code, indent)
    return "\n".join(rows) + line[len(indent + code.text) :]


def _blanked(match: re.Match[str]) -> str:
    filler = "#" if match[0].startswith("#") else "_"
    return "\n".join(filler * len(line) for line in match[0].split("\n"))


def _statement(code: _Piece, indent: str) -> list[str]:
    """Brackets a value that has operators, so that it need not break inside one of its calls."""
    if found := _STATEMENT.fullmatch(code.outline):
        start, end = found.span(found.lastgroup or 0)
        value = code[start:end]
        if len(_operands(value)) > 1 or ", " in value.outline:
            inner = _inside(value, indent + _STEP)
            return [f"{indent}{code.text[:start]}(", *inner, f"{indent}){code.text[end:]}"]
    return _opened(code, indent)


def _inside(code: _Piece, indent: str) -> list[str]:
    """Code that stands within brackets, where a line may end anywhere."""
    if len(indent + code.text) <= WIDTH:
        return [indent + code.text]
    items = _split(code, [comma.end() for comma in re.finditer(", ", code.outline)])
    parts = items if len(items) > 1 else _operands(code)
    if len(parts) == 1:
        return _opened(code, indent)
    rows = _packed(parts, WIDTH - len(indent)) if len(items) > 1 or len(parts) > 4 else parts
    return [line for row in rows for line in _inside(row, indent)]


def _operands(code: _Piece) -> list[_Piece]:
    outline = code.outline
    for operator in _OPERATORS:
        if places := [found.start() for found in re.finditer(f" (?:{operator}) ", outline)]:
            return _split(code, places)
    return [code]


def _split(code: _Piece, places: list[int]) -> list[_Piece]:
    return [code[a:b].strip() for a, b in zip([0, *places], [*places, None], strict=True)]


def _packed(parts: list[_Piece], room: int) -> Iterator[_Piece]:
    row = parts[0]
    for part in parts[1:]:
        if len(row.text) + 1 + len(part.text) <= room:
            row += _Piece(" ", " ") + part
        else:
            yield row
            row = part
    yield row


def _opened(code: _Piece, indent: str) -> list[str]:
    """Moves what is in the widest brackets to lines of its own. A lone tuple opens with them."""
    pairs = (found.span(1) for found in re.finditer(r"[(\[{](_*)[)\]}]", code.outline))
    start, end = max(pairs, key=lambda pair: pair[1] - pair[0], default=(0, 0))
    if end - start <= WIDTH // 4:
        return [indent + code.text]
    too_long = len(indent + _STEP) + end - start > WIDTH
    while too_long and re.fullmatch(r"[(\[{]_+[)\]}]", code[start:end].outline):
        start, end = start + 1, end - 1
    inner = _inside(code[start:end].strip(), indent + _STEP)
    return [indent + code.text[:start], *inner, indent + code.text[end:]]
