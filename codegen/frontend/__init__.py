"""Reads a spec: text to syntax tree to Math IR. Every fault in a spec's text is found here."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from codegen.diagnostics import Diagnostic
from codegen.frontend.report import Report
from codegen.frontend.uses import Reader, stand_in, text_of
from codegen.ir.op import Op

_RECURSION = 20_000  # analyses and lowering recurse on expressions, whose depth is limited here


def read_op(
    text: str,
    overrides: Mapping[str, bool | int | float] | None = None,
    path: Path | None = None,
    report: Report | None = None,
    read: Callable[[Path], str] = text_of,
) -> tuple[Op, list[Diagnostic]]:
    """The op and its warnings. Raises SpecError with all of the text's errors.

    `overrides` replaces the values of consts; a name that is not one of this op's is ignored.
    They reach the files that it uses. Those are found from `path`, or else its `stand_in`,
    and `read` gives their text.
    """
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION))
    report = report or Report()
    op = Reader(path or stand_in(text), overrides or {}, report, read).read(text)
    return op, report.finish()
