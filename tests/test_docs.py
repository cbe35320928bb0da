"""The examples in the README and the manual work."""

import argparse
import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from codegen import cli, driver
from codegen.harness.tolerance import DEFAULTS, Limits
from tests.support import ROOT
from tests.support.command import gencode

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
NEEDS_A_GPU = ("gencode bench", "gencode tune")


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


SPECS = [
    pytest.param(text, id=f"{page.stem}-{name[1]}")
    for page in PAGES
    for language, text in blocks(page)
    if language == "kdsl" and (name := re.search(r"^op (\w+) {", text, re.M))
]


@pytest.mark.parametrize("text", SPECS)
def test_a_complete_spec_compiles_without_warnings(text):
    assert driver.build(text, path=ROOT / "spec" / "example.kdsl").warnings == ()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_the_tutorial_works_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = Path("spec/layer.kdsl")
    for language, text in blocks(ROOT / "docs" / "tutorial.md"):
        if language == "kdsl":
            added = text.startswith(" ")
            spec.write_text(spec.read_text().replace("  test", f"{text}  test") if added else text)
        elif language == "python":
            subprocess.run([sys.executable, "-c", text], check=True)
        else:
            for line in text.splitlines():
                run_command(line)
    assert "Generated" in Path("generated/layer/triton_kernel.py").read_text()
    assert "silu" in spec.read_text() and gencode("--check").code == 0


def run_command(line):
    if not line.startswith("gencode"):
        subprocess.run(line, shell=True, check=True)
    elif not line.startswith(NEEDS_A_GPU):
        done = gencode(*shlex.split(line)[1:])
        assert done.code == 0, done


def test_the_python_api_example_works(monkeypatch):
    monkeypatch.chdir(ROOT)
    (example,) = (text for kind, text in blocks(ROOT / "docs" / "cli.md") if kind == "python")
    scope = {}
    exec(example, scope)
    assert scope["matmul"].__name__ == "matmul"


@pytest.mark.parametrize("command", ["generate", *cli._COMMANDS])
def test_the_manual_names_every_option(command):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"codegen.cli.{command}").configure(parser)
    options = re.findall(r"--[\w-]+", parser.format_usage())
    assert options and [option for option in options if option not in MANUAL] == []


def test_the_manual_states_the_default_tolerances():
    rows = re.findall(r"^\| `(\w+)` \| ([\d.e-]+) \| ([\d.e-]+) \| ([\d.e-]+) \|$", MANUAL, re.M)
    assert {name: Limits(*map(float, limits)) for name, *limits in rows} == DEFAULTS
