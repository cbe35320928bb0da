"""The language's manual and its editor grammar agree with the compiler."""

import json
import re

import pytest

from codegen.frontend import limits, read_op
from codegen.frontend.builtins import CALLABLE, CONSTANTS
from codegen.frontend.settings import OPTIONS
from codegen.ir.op import MODES
from codegen.ir.targets import TARGETS
from tests.frontend.support import KEYWORDS, ROOT

MANUAL = (ROOT / "docs" / "language.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```kdsl\n(.*?)```", MANUAL, re.S)


@pytest.mark.parametrize("text", EXAMPLES, ids=lambda text: re.search(r"op (\w+) {", text)[1])
def test_an_example_is_accepted_without_warnings(text):
    op, warnings = read_op(text, path=ROOT / "spec" / "example.kdsl")
    assert op.tests and not warnings


def test_the_manual_names_every_word():
    named = set(re.findall(r"\w+", MANUAL))
    assert {*KEYWORDS, *CALLABLE, *CONSTANTS, *OPTIONS, *TARGETS, *MODES} - named == set()


def test_the_manual_states_the_limits():
    stated = re.findall(r"^\| ([\d,]+) \|", MANUAL.partition("## Limits")[2], re.M)
    assert stated == [f"{value:,}" for name, value in vars(limits).items() if name.isupper()]


def test_the_editor_grammar_highlights_every_word():
    text = (ROOT / "editors" / "kdsl.tmLanguage.json").read_text(encoding="utf-8")
    patterns = [re.compile(rule["match"]) for rule in json.loads(text)["patterns"]]
    uses = [f"{word} sm90" for word in (*KEYWORDS, *CONSTANTS)] + [f"{f}(x)" for f in CALLABLE]
    assert [use for use in uses if not any(pattern.match(use) for pattern in patterns)] == []
