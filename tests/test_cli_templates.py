"""Edited templates: how they are found, how their faults are named, and how output is tidied."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from codegen.emit.tidy import tidy
from codegen.emit.wrap import WIDTH, wrap
from tests.support import ROOT
from tests.support.command import gencode, project  # noqa: F401

REFERENCE = Path("generated/scale/reference.py")
pytestmark = pytest.mark.usefixtures("project")


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


def test_the_option_beats_the_local_folder_which_beats_the_package():
    for folder in ("templates", "mine"):
        write(f"{folder}/reference.py.jinja", f"origin = '{folder} {{{{ op.name }}}}'\n")
    assert gencode().code == 0 and "'templates scale'" in REFERENCE.read_text()
    assert gencode("--templates", "mine").code == 0 and "'mine scale'" in REFERENCE.read_text()
    write("mine/reference.py.jinja", "origin = 'edited'\n")
    assert gencode("--templates", "mine").code == 0 and "'edited'" in REFERENCE.read_text()


def test_copied_templates_give_the_same_files_and_edits_survive():
    gencode()
    assert gencode("new", "--templates").code == 0 and gencode("--check").code == 0
    write("templates/call.jinja", "mine")
    assert "kept  templates/call.jinja" in gencode("new", "--templates").out
    assert Path("templates/call.jinja").read_text() == "mine"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("{% if %}", "Expected an expression"),
        ("{{ nonsense }}", "'nonsense' is undefined"),
        ("{{ 1 | nonsense }}", "No filter named 'nonsense'"),
        ("{{ [].pop() }}", "IndexError"),
        ("{% include 'absent.jinja' %}", "there is no template `absent.jinja`"),
        ("x = = 1", "invalid Python"),
        ("x = (1", "never closed"),
        ("{{ 'a b' }}", "invalid Python"),
        ("break", "outside loop"),
    ],
)
def test_a_fault_in_a_macro_names_its_template_and_line(fault, message):
    lines = (ROOT / "templates" / "call.jinja").read_text().split("\n")
    at = lines.index("{% macro helpers() %}") + 1
    write("templates/call.jinja", "\n".join([*lines[:at], fault, *lines[at:]]))
    done = gencode()
    assert done.code == 1 and not REFERENCE.exists()
    assert done.err.startswith(f"templates/call.jinja:{at + 1}: error") and message in done.err


def test_a_template_that_is_not_utf8_is_named():
    Path("templates").mkdir()
    Path("templates/call.jinja").write_bytes(b"\n\n# caf\xe9")
    assert gencode().err.startswith("templates/call.jinja:3: error: this is not UTF-8")


def test_generated_files_pass_ruff_under_its_default_rules():
    """`gencode --check` holds these to what is generated today."""
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--output-format", "concise"]
    done = subprocess.run([*command, ROOT / "generated"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_tidy_keeps_only_what_is_used():
    source = "import a\nimport b\n_x = a.c\n_y = b.c\n\n\ndef f():\n    _y = 1\n    return _x, _y\n"
    assert tidy(source) == "import a\n_x = a.c\n\n\ndef f():\n    _y = 1\n    return _x, _y\n"


A, B, C = (letter * 45 for letter in "abc")


@pytest.mark.parametrize(
    ("line", "wrapped"),
    [
        (f"x = f({A}, {B}) + {C} * 2", f"x = (\n    f({A}, {B})\n    + {C} * 2\n)"),
        (f"x = f(({A}, {B}, {C}))", f"x = f((\n    {A}, {B},\n    {C}\n))"),
        (
            f"if {A} or {B} and other:\n    pass",
            f"if (\n    {A}\n    or {B} and other\n):\n    pass",
        ),
        (f"f({A}, '(, {B}', 12345)  # (", f"f(\n    {A},\n    '(, {B}', 12345\n)  # ("),
        (f'"""\nf({A}, {B}, {C})\n"""', f'"""\nf({A}, {B}, {C})\n"""'),
    ],
)
def test_long_lines_break_at_their_loosest_joints(line, wrapped):
    assert wrap(line) == wrapped


def test_wrapping_never_changes_the_meaning():
    for path in sorted((ROOT / "codegen" / "emit").glob("*.py")):
        tree = ast.parse(path.read_text())
        source = ast.unparse(tree)
        assert ast.dump(ast.parse(wrap(source))) == ast.dump(tree)
        long = [sum(len(x) > WIDTH for x in text.split("\n")) for text in (source, wrap(source))]
        assert long[1] <= long[0]
