"""Knows the templates that releases shipped, so that an unedited copy can give way to today's."""

import hashlib
from functools import cache
from pathlib import Path

DIGESTS = Path(__file__).with_name("released.txt")


def digest(*texts: str) -> str:
    """Line ends, and white space at the end of a line, make no difference."""
    lines = [line.rstrip() for text in texts for line in text.strip().splitlines()]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def is_template(name: str, text: str) -> bool:
    return digest(name, text) in _digests()


def is_definition(text: str) -> bool:
    """Whether some released template renders this top-level statement."""
    return digest(text) in _digests()


@cache
def _digests() -> frozenset[str]:
    lines = DIGESTS.read_text(encoding="utf-8").splitlines()
    return frozenset(word for line in lines for word in line.partition("#")[0].split())
