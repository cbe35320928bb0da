"""Collects a spec's problems, so that one run reports them all."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn

from codegen.diagnostics import Diagnostic, Span, SpecError
from codegen.frontend import limits
from codegen.frontend.codes import Code

_MOST_CANDIDATES = 500


class Report:
    """`doubtful` holds the names in text that did not parse, which may declare or write them.

    `meanings`, if given, gathers for an editor what each name of the spec was taken to mean.
    """

    def __init__(self, meanings: dict[Span, list[object]] | None = None) -> None:
        self._meanings = meanings
        self.doubtful: set[str] = set()
        self.file = ""  # that is being read
        self._found: dict[tuple[Span, str, str], Diagnostic] = {}
        self._errors = 0
        self._work = 0

    @property
    def errors(self) -> int:
        return self._errors

    @contextmanager
    def within(self, file: str) -> Iterator[None]:
        """While a used file is read."""
        outer, self.file, self.doubtful = (self.file, self.doubtful), file, set()
        yield
        self.file, self.doubtful = outer

    def _placed(self, span: Span) -> Span:
        return replace(span, file=span.file or self.file)

    def add(self, code: Code, span: Span, message: str, remedy: str) -> None:
        """Notes a problem. Checking goes on, with None for whatever could not be made."""
        span = self._placed(span)
        key = (span, code.value, message)
        if key in self._found:
            return
        diagnostic = Diagnostic(code.value, message, span, remedy)
        if diagnostic.is_error:
            if self._errors == limits.ERRORS:
                message = f"checking stopped after {limits.ERRORS} errors"
                self.stop(Code.TOO_MANY_ERRORS, span, message, "fix those, then run again")
            self._errors += 1
        self._found[key] = diagnostic

    def stop(self, code: Code, span: Span, message: str, remedy: str) -> NoReturn:
        """Notes a problem that nothing can be checked past, and raises with all the errors."""
        last = Diagnostic(code.value, message, self._placed(span), remedy)
        raise SpecError([*self._sorted(errors=True), last])

    def note(self, span: Span, meaning: object) -> None:
        """A name in a def means something for each call, and a kernel may be checked twice."""
        if self._meanings is not None and meaning is not None:
            self._meanings.setdefault(span, []).append(meaning)

    def spend(self, steps: int, span: Span) -> None:
        """Counts work, which defs and vars can make far greater than the text."""
        self._work += steps
        if self._work > limits.WORK:
            message = f"the spec takes more than {limits.WORK} steps to check"
            self.stop(Code.TOO_MUCH_WORK, span, message, "divide it into several ops")

    def mark(self) -> tuple[int, int]:
        """A point that `rewind` can return to."""
        return len(self._found), self._errors

    def rewind(self, mark: tuple[int, int]) -> None:
        count, self._errors = mark
        while len(self._found) > count:
            self._found.popitem()

    def finish(self) -> list[Diagnostic]:
        """Raises if there are errors, and otherwise gives the warnings."""
        if self._errors:
            raise SpecError(self._sorted(errors=True))
        return self._sorted(errors=False)

    def _sorted(self, *, errors: bool) -> list[Diagnostic]:
        found = (d for d in self._found.values() if d.is_error == errors)
        return sorted(found, key=lambda d: (d.span.file, d.span.line, d.span.column, d.code))


def suggest(word: str, candidates: Iterable[str], otherwise: str) -> str:
    """A remedy that names the candidate nearest to `word`, if one is near."""
    from difflib import get_close_matches  # only a faulty spec pays for the import

    by_case = {name.lower(): name for name in sorted(candidates)[:_MOST_CANDIDATES] if name != word}
    near = get_close_matches(word.lower(), by_case, n=1, cutoff=0.7)
    return f"did you mean `{by_case[near[0]]}`?" if near else otherwise


def listing(words: Iterable[str], conjunction: str = "or") -> str:
    """Words in backquotes, as a sentence lists them."""
    return prose([f"`{word}`" for word in words], conjunction)


def prose(items: list[str], conjunction: str = "or") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
