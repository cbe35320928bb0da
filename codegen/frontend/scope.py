"""What names mean, block by block."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from codegen.diagnostics import Span
from codegen.frontend import syntax
from codegen.frontend.codes import Code
from codegen.frontend.report import Report, suggest
from codegen.ir.maths import Expr, Symbol, Tensor
from codegen.ir.types import Type

Kind = Literal[
    "const",
    "size",
    "scalar argument",
    "tensor",
    "type",
    "def",
    "parameter",
    "index",
    "value",
    "var",
]


@dataclass(frozen=True)
class Origin:
    """Of a def that comes from a used file."""

    scope: Scope  # of that file
    needs: str | None = None  # what it uses that only a call of that file's op has
    rival: str | None = None  # another used file with a def of its name


@dataclass(eq=False)
class Entry:
    """A declared name. Its meaning is None if the declaration is faulty, which was reported."""

    kind: Kind
    span: Span
    meaning: Expr | Tensor | Type | syntax.Function | None = None
    contested: bool = False  # declared twice, so that a use may mean either
    given: Symbol | None = None  # of an optional argument
    origin: Origin | None = None

    @property
    def phrase(self) -> str:
        return "an index" if self.kind == "index" else f"a {self.kind}"


class Scope:
    def __init__(self, report: Report, entries: ChainMap[str, Entry] | None = None) -> None:
        self._report = report
        self.entries: ChainMap[str, Entry] = ChainMap() if entries is None else entries

    def child(self, entries: dict[str, Entry] | None = None) -> Scope:
        """A scope inside this one. Only the `entries` given here may hide outer names."""
        return Scope(self._report, self.entries.new_child(entries))

    def get(self, name: str) -> Entry | None:
        return self.entries.get(name)

    def entry_of(self, declared: syntax.Name) -> Entry | None:
        """The entry that this very declaration made: None if its name was already taken."""
        entry = self.get(declared.text)
        return entry if entry and entry.span == declared.span else None

    def names(self, *kinds: Kind) -> list[str]:
        return [name for name, entry in self.entries.items() if entry.kind in kinds]

    def declare(self, name: syntax.Name, kind: Kind, meaning: Expr | None = None) -> Entry:
        """Adds a name. If it is taken, the entry returned belongs to no scope."""
        entry = Entry(kind, name.span, meaning)
        self._report.note(name.span, entry)
        if (earlier := self.get(name.text)) and not earlier.origin:
            message = (
                f"`{name.text}` is already declared, as {earlier.phrase} on line "
                f"{earlier.span.line}"
            )
            remedy = "choose another name"
            if kind == "value" and earlier.kind == "value":
                remedy += ", or declare it with `var` to assign it again"
            elif kind == "value" and earlier.kind == "tensor":
                remedy += f", or store to it with `{name.text}[...] = ...`"
            self._report.add(Code.REDECLARED, name.span, message, remedy)
            if kind in ("index", "value", "var"):
                self.entries[name.text] = Entry(kind, earlier.span, contested=True)
            else:
                earlier.contested = True
        else:
            self.entries[name.text] = entry
        return entry

    def find(self, name: syntax.Name, *kinds: Kind) -> Entry | None:
        """The entry of a name that must be of one of these kinds."""
        entry = self.get(name.text)
        if entry is None:
            self.unknown(name, self.names(*kinds))
        elif entry.kind not in kinds:
            self.wrong_kind(name, entry, f"a {kinds[0]}")
            return None
        return entry

    def unknown(self, name: syntax.Name, candidates: Iterable[str], otherwise: str = "") -> None:
        if name.text not in self._report.doubtful:
            candidates = list(candidates)
            self._report.spend(len(candidates) // 10, name.span)
            remedy = suggest(name.text, candidates, otherwise or "declare it before this use")
            self._report.add(Code.UNKNOWN_NAME, name.span, f"unknown name `{name.text}`", remedy)

    def wrong_kind(self, name: syntax.Name, entry: Entry, wanted: str, remedy: str = "") -> None:
        if entry.contested:
            return
        message = f"`{name.text}` is {entry.phrase}, not {wanted}"
        file = f" of {entry.span.file}" if entry.origin else ""
        remedy = remedy or f"see its declaration on line {entry.span.line}{file}"
        self._report.add(Code.WRONG_KIND, name.span, message, remedy)
