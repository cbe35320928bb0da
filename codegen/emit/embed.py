"""Puts the kernels and launches of a second op into a rendered file, under names of their own."""

import re

from codegen.emit.link import MARK
from codegen.emit.parts import Part, split

# The run-time code has these once, for the op that the file is for.
_OWN = """

_LAUNCHERS = {}
_recent = None


def _tuned(gpu, fixed, dynamic):
    return _tuned_among(_TUNED, gpu, fixed, dynamic)


"""


def embed(source: str, other: str, function: str) -> str:
    """`other` is the rendered file of an op whose function has this name, as a suffix for its own.

    What the two files define alike, from definitions that are alike, is kept once.
    """
    ours = {name: part.text for part in split(source) for name in part.defines}
    above, _, below = other.partition(MARK)
    halves = [_definitions(above), _definitions(_OWN + below)]
    theirs = [part for half in halves for _, part in half]
    own = {name for part in theirs for name in part.defines if ours.get(name) != part.text}
    while more := {name for part in theirs if part.needs & own for name in part.defines} - own:
        own |= more
    names = re.compile(rf'(?<![\w."])({"|".join(sorted(own - {function}))})\b')
    above, below = (
        "".join(
            comment + names.sub(rf"\1{function}", part.text) + "\n\n"
            for comment, part in half
            if own & part.defines
        )
        for half in halves
    )
    return f"{source.replace(MARK, above + MARK, 1)}\n\n{below}"


def _definitions(source: str) -> list[tuple[str, Part]]:
    """The private ones, each with the comment above it."""
    parts = split(source)
    return [
        (before.text.rpartition("\n\n")[2].lstrip("\n"), part)
        for before, part in zip(parts, parts[1:], strict=False)
        if part.optional and not part.is_import
    ]
