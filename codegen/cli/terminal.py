"""Prints diffs, in colour where a person is reading."""

import os
import sys

_COLOURS = {"+++": "1", "---": "1", "@@": "36", "+": "32", "-": "31"}


def _in_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return terminal or bool(os.environ.get("FORCE_COLOR"))


def print_diff(old: str, new: str, old_name: str, new_name: str) -> None:
    import difflib

    coloured = _in_colour()
    sides = old.splitlines(), new.splitlines()
    for line in difflib.unified_diff(*sides, old_name, new_name, lineterm=""):
        colour = next((code for mark, code in _COLOURS.items() if line.startswith(mark)), None)
        print(f"\x1b[{colour}m{line}\x1b[0m" if coloured and colour else line)
