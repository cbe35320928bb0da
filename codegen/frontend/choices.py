"""Checks that the lines of settings have in common."""

from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from codegen.frontend.codes import Code
from codegen.frontend.report import Report, listing, suggest
from codegen.frontend.syntax import Name

Item = TypeVar("Item")

_MOST_LISTED = 12


def is_one_of(word: Name, choices: Collection[str], what: str, report: Report) -> bool:
    """Whether `word` is among `choices`, each of which is `what`. Reports it if not."""
    if word.text not in choices:
        listed = 0 < len(choices) <= _MOST_LISTED
        remedy = f"use {listing(choices)}" if listed else "correct it, or remove it"
        message = f"`{word.text}` is not {what}"
        report.add(Code.UNKNOWN_CHOICE, word.span, message, suggest(word.text, choices, remedy))
    return word.text in choices


def once_each(items: Iterable[tuple[Name, Item]], report: Report) -> Iterator[Item]:
    """The first item of each name. Reports the others."""
    seen: set[str] = set()
    for name, item in items:
        if name.text in seen:
            message = f"`{name.text}` is set twice"
            report.add(Code.REPEATED_SETTING, name.span, message, "remove one of the two")
        else:
            seen.add(name.text)
            yield item
