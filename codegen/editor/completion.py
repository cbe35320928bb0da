"""The words that can stand at a place."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from codegen.editor.hover import signature
from codegen.editor.names import Names
from codegen.editor.source import Point
from codegen.frontend.builtins import CALLABLE, CONSTANTS
from codegen.frontend.syntax_errors import DECLARATIONS, STATEMENTS
from codegen.ir.op import DRAWS, MODES
from codegen.ir.types import TYPES

_JOINING = ("in", "by", "split", "auto", "when", "and", "or", "not")


class Word(NamedTuple):
    text: str
    kind: str
    detail: str = ""


def completions(names: Names, point: Point) -> list[Word]:
    """The editor narrows them down by what is typed of the word."""
    source = names.source
    before = source.lines[point[0] - 1][: point[1] - 1]
    if "#" in before or before.count('"') % 2:
        return []
    head = re.sub(r"\w+$", "", re.split("[{}]", before)[-1]).strip()
    depth = len(source.around(point))
    visible = {x.name: x.kind for x in names.declared if x.seen[0] <= point <= x.seen[1]}
    declared = [Word(*pair) for pair in visible.items() if pair[1] != "kernel"]
    if not depth:
        return [] if head else [Word("op", "keyword", "op name { ... }")]
    if not head and not _continues(source.lines[: point[0] - 1]):
        forms = DECLARATIONS if depth == 1 else STATEMENTS
        targets = [x for x in declared if x.kind in ("tensor", "op" if depth == 1 else "var")]
        return [*(Word(word, "keyword", form) for word, form in forms.items()), *targets]
    if re.fullmatch(r"(in|out|tmp|inout)\s[\w\s,]*:|type\s.*[=|]", head):
        return [*(x for x in declared if x.kind == "type"), *_words(TYPES, "type")]
    if re.fullmatch(r"precision\s.*[=|]", head):
        return _words(MODES, "keyword")
    if head == "schedule":
        return _words((x.name for x in names.declared if x.kind == "kernel"), "kernel")
    builtins = [Word(x, "def", signature(x)) for x in sorted({*CALLABLE, "positions"})]
    builtins += _words([*CONSTANTS, *(DRAWS if head.startswith("sample") else ())], "const")
    return [
        *(x for x in declared if x.kind != "op" or depth == 1),
        *(x for x in builtins if x.text not in visible),
        *_words(_JOINING, "keyword"),
    ]


def _continues(above: list[str]) -> bool:
    """Whether a statement is still open after these lines."""
    code = re.split("[{}]", "\n".join(re.sub('"[^"]*"|#.*', "", line) for line in above))[-1]
    opened = sum(map(code.count, "([")) - sum(map(code.count, ")]"))
    return opened > 0 or code.rstrip().endswith(",")


def _words(texts: Iterable[str], kind: str) -> list[Word]:
    return [Word(text, kind) for text in texts]
