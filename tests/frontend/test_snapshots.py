"""What a user sees for each code. Run with UPDATE_SNAPSHOTS=1 to rewrite the expected text.

Each file in faults/ is a spec, followed by its messages in lines that start with `#>`.
"""

import os
import re
from pathlib import Path

import pytest

from codegen.diagnostics import Diagnostic, Span, SpecError, render
from codegen.frontend import read_op
from codegen.frontend.codes import Code

FAULTS = sorted(Path(__file__).with_name("faults").glob("*.kdsl"))
DOCS = Path(__file__).parents[2] / "docs" / "diagnostics.md"
MOST_SHOWN = 12


@pytest.mark.parametrize("path", FAULTS, ids=lambda path: path.stem)
def test_messages(path):
    spec = path.read_text(encoding="utf-8").partition("\n#>")[0]
    try:
        _, diagnostics = read_op(spec, path=path)
    except SpecError as error:
        diagnostics = error.diagnostics
    shown = "\n".join(render(d, spec, "f.kdsl") for d in diagnostics[-MOST_SHOWN:])
    expected = spec + "\n" + "".join(f"#> {line}\n" for line in shown.splitlines())
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(expected, encoding="utf-8")
    assert path.read_text(encoding="utf-8") == expected
    assert path.stem[:4] in {d.code for d in diagnostics}
    assert all(d.remedy for d in diagnostics)


def test_every_code_has_a_snapshot():
    assert {path.stem[:4] for path in FAULTS} == {code.value for code in Code}


def test_the_docs_list_every_code_once():
    listed = re.findall(r"^\| `?([EW][0-8]\d\d)`? \|", DOCS.read_text(encoding="utf-8"), re.M)
    assert sorted(listed) == sorted(code.value for code in Code)


def test_carets_follow_tabs_and_ignore_a_byte_order_mark():
    diagnostic = Diagnostic("E101", "unknown", Span(1, 6, 1, 9), "fix it")
    assert render(diagnostic, "\ufeff\ty = abc\r\n", "a.kdsl").splitlines() == [
        "a.kdsl:1:6: error E101: unknown",
        " 1 |     y = abc",
        "   |         ^^^",
        "   = fix it",
    ]


def test_control_characters_never_reach_the_terminal():
    assert "\x1b" not in render(Diagnostic("W001", "m", Span(), "r"), "op \x1b[2J", "a.kdsl")
