"""The words that can stand at a place."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from codegen.editor.hover import signature
from codegen.editor.names import Names
from codegen.editor.source import Point, start
from codegen.frontend.builtins import CALLABLE, CONSTANTS
from codegen.frontend.settings import OPTIONS
from codegen.frontend.syntax_errors import DECLARATIONS, STATEMENTS
from codegen.ir.backends import SERVED
from codegen.ir.op import DRAWS, MODES
from codegen.ir.targets import TARGETS
from codegen.ir.types import TYPES

_JOINING = ("in", "by", "split", "auto", "when", "and", "or", "not")
# After a statement that has come this far stands one of these words, or a name of these kinds.
_CHOICES: list[tuple[str, Iterable[str], tuple[str, ...]]] = [
    (r"(in|out|tmp|inout)\s[\w\s,]*:", TYPES, ("type",)),
    (r"type\s.*[=|]", TYPES, ()),
    (r"dynamic(\s.*,)?", (), ("size",)),
    (r"grad(\s.*,)?", (), ("tensor",)),
    (r"precision", ["dot"], ("tensor", "value", "var")),
    (r"precision\s.*[=|]", MODES, ()),
    (r"schedule", (), ("kernel",)),
    (r"schedule\s+\w+\s+on", TARGETS, ()),
    (r"backend", SERVED, ()),
    *((rf"backend\s+{target}\s*=", backends, ()) for target, backends in SERVED.items()),
    (r"op|const|type|inout|in|out|tmp|def|kernel", (), ()),
]


class Word(NamedTuple):
    text: str
    kind: str
    detail: str = ""


def completions(names: Names, point: Point) -> list[Word]:
    """The editor narrows them down by what is typed of the word."""
    line = names.source.lines[point[0] - 1][: point[1] - 1]
    if re.search('["#]', re.sub('"[^"]*"', "", line)):
        return []
    code, blocks = _code(names, point), names.source.around(point)
    head = _statement(re.sub(r"\w+\Z", "", code))
    if not blocks:
        return [] if head else [Word("op", "keyword", "op name { ... }")]
    for pattern, words, kinds in _CHOICES if len(blocks) == 1 else ():
        if re.fullmatch(pattern, head):
            named = (Word(x.name, x.kind) for x in names.declared if x.kind in kinds)
            return [*dict.fromkeys(named), *_words(words, "keyword")]
    schedule = re.match(r"schedule\s+(\w+)", _statement(_code(names, blocks[-1][0]).rstrip()))
    if schedule and "=" not in (entry := head.rpartition(",")[2].strip()):
        return _hints(names, schedule[1], entry)
    return _in_scope(names, point, head, in_op=len(blocks) == 1)


def _in_scope(names: Names, point: Point, head: str, in_op: bool) -> list[Word]:
    hidden = ("kernel",) if in_op else ("kernel", "op")
    seen = (x for x in names.declared if x.seen[0] <= point <= x.seen[1] and x.kind not in hidden)
    visible = {x.name: Word(x.name, x.kind) for x in seen}
    if not head:
        forms = DECLARATIONS if in_op else STATEMENTS
        targets = (x for x in visible.values() if x.kind in ("tensor", "op", "var"))
        return [*(Word(word, "keyword", form) for word, form in forms.items()), *targets]
    builtins = [Word(x, "def", signature(x)) for x in sorted({*CALLABLE, "positions"})]
    builtins += _words([*CONSTANTS, *(DRAWS if head.startswith("sample") else ())], "const")
    keywords = _words([*_JOINING, *["none"] * in_op], "keyword")
    return [*visible.values(), *(x for x in builtins if x.text not in visible), *keywords]


def _hints(names: Names, kernel: str, entry: str) -> list[Word]:
    """In the block of a schedule, at the start of an entry or after its `tile` or `split`."""
    if not entry:
        return _words(["tile", "split", *OPTIONS], "keyword")
    blocks = [x.seen for x in names.declared if (x.kind, x.name) == ("kernel", kernel)]
    inside = (x for x in names.declared for lo, hi in blocks if lo < start(x.span) < hi)
    kinds = ("axis",) if entry == "split" else ("axis", "index")
    return list(dict.fromkeys(Word(x.name, x.kind) for x in inside if x.kind in kinds))


def _code(names: Names, point: Point) -> str:
    """The text before a point, without its strings and comments."""
    *above, line = names.source.lines[: point[0]]
    return re.sub('"[^"\n]*"|#.*', "", "\n".join([*above, line[: point[1] - 1]]))


def _statement(code: str) -> str:
    """The one that is still open at the end of this code, on one line."""
    statement = ""
    for line in re.split("[{}]", code)[-1].split("\n"):
        opened = sum(map(statement.count, "([")) > sum(map(statement.count, ")]"))
        statement = (f"{statement} {line}" if opened or statement[-1:] == "," else line).strip()
    return statement


def _words(texts: Iterable[str], kind: str) -> list[Word]:
    return [Word(text, kind) for text in texts]
