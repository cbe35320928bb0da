"""Tidies a rendered file, so that templates need not know which helpers it uses."""

import re
from functools import lru_cache

from codegen.emit.parts import live, split
from codegen.emit.wrap import wrap

_AMBIGUOUS = {"l", "O", "I"}
_wrapped = lru_cache(maxsize=1024)(wrap)


def tidy(source: str) -> str:
    """Drops unused private definitions and imports, and wraps long lines. Raises SyntaxError."""
    parts = split(source)
    kept = live(parts)
    text = "".join(_wrapped(part.text) for part in parts if part in kept)
    text = re.sub(r"\n\n\n\n+", "\n\n\n", text)
    text = re.sub(r"(\n(?:import|from) .*)\n\n\n(?=import |from |\w+ = )", r"\1\n\n", text)
    if any(_AMBIGUOUS & part.names for part in kept):
        text = text.replace("\n\n", "\n# ruff: noqa: E741, RUF100\n\n", 1)
    return text.rstrip() + "\n"
