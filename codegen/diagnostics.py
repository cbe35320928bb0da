"""Problems in a spec, as data."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Span:
    """A stretch of a spec. Lines and columns count from 1, and the end column is excluded."""

    line: int = 1
    column: int = 1
    end_line: int = 1
    end_column: int = 1


@dataclass(frozen=True)
class Diagnostic:
    """One problem. Its code is stable, and starts with E for an error or W for a warning."""

    code: str
    message: str
    span: Span
    remedy: str


class SpecError(Exception):
    """A spec cannot be compiled. Holds every problem that was found."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__("\n".join(f"{d.span.line}: {d.message}" for d in self.diagnostics))
