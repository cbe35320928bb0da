"""A copy of the first release's templates keeps working: whole or in part, edited or not."""

import ast
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch

from codegen import driver
from codegen.emit import runtime
from codegen.emit.templates import Templates
from codegen.harness import modules, verify
from codegen.tuning.trial import Subject, Trial, attempt
from tests.support.calling import edited, expect, full
from tests.support.command import SCALE

RELEASE = Path(__file__).parent / "1"
COPY = RELEASE / "templates"
NAMES = sorted(path.relative_to(COPY).as_posix() for path in COPY.rglob("*.jinja"))
SPECS = sorted(path.stem for path in (RELEASE / "spec").glob("*.kdsl"))
SELECTIONS = {
    "all": NAMES,
    **{f"only {name}": [name] for name in NAMES},
    **{f"all but {name}": [x for x in NAMES if x != name] for name in NAMES},
}


def copy(folder, names, edit=lambda text: "{# mine #}\n" + text):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(edit((COPY / name).read_text(encoding="utf-8")).encode())
    return Templates(folder)


def touch_definitions(text):
    """A comment in every function, so that none gives way to today's."""
    return "{# mine #}\n" + text.replace("):\n    ", "):  # mine\n    ")


def build(name, templates=None):
    return driver.build_file(RELEASE / "spec" / f"{name}.kdsl", templates=templates)


def statements(text):
    return frozenset(map(ast.dump, ast.parse(text).body[1:]))


packaged = cache(build)
_verified = set()


def verifies(name, built):
    """Many selections give the same code, which need not run again."""
    key = tuple(statements(text) for text in built.files.values())
    if key not in _verified:
        for text in built.files.values():
            modules.load(text)
        assert verify.run(built, RELEASE / "spec" / f"{name}.kdsl")
        _verified.add(key)


@pytest.mark.parametrize("edit", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_an_unedited_copy_gives_way_to_todays(tmp_path, edit):
    shutil.copytree(COPY, tmp_path, dirs_exist_ok=True)
    templates = copy(tmp_path, NAMES, edit)
    for name in ("moe", "mla_decode", "deltanet_o"):
        assert build(name, templates).files == packaged(name).files


@pytest.mark.parametrize("name", ["moe", "mla_decode", "deltanet_o", "attention"])
def test_the_unedited_definitions_of_an_edited_copy_give_way(tmp_path, name):
    def definitions(text):
        named = (x for x in ast.parse(text).body if isinstance(x, ast.FunctionDef | ast.ClassDef))
        return {node.name: ast.dump(node) for node in named}

    files = build(name, copy(tmp_path, NAMES)).files
    for filename in ("reference.py", "triton_kernel.py", "helion_kernel.py"):
        kind = runtime.KINDS[f"{filename}.jinja"]
        shared = {name for module in kind.modules for name in runtime.module(module).definitions}
        old, new = definitions(files[filename]), definitions(packaged(name).files[filename])
        differing = {name for name in shared & old.keys() & new.keys() if old[name] != new[name]}
        refusing = {name for name in old if "_LACKING" in old[name]}
        assert differing - refusing <= {"_refuse_gradient"}  # the release put the op's name in it


@pytest.mark.parametrize("name", ["moe", "mla_decode", "deltanet_o"])
def test_a_released_function_keeps_its_parameters(tmp_path, name):
    """Today's code calls a user's edited one, and theirs calls today's."""

    def parameters(text):
        functions = (x for x in ast.parse(text).body if isinstance(x, ast.FunctionDef))
        by_position = (x for x in functions if not x.args.kwarg)
        return {x.name: [arg.arg for arg in x.args.args] for x in by_position}

    for filename, text in build(name, copy(tmp_path, NAMES, touch_definitions)).files.items():
        old, new = parameters(text), parameters(packaged(name).files[filename])
        assert {x for x in old.keys() & new.keys() if old[x] != new[x]} == set(), filename


def test_an_edit_stays_beside_the_corrections(tmp_path):
    templates = copy(tmp_path, ["call.jinja"], lambda x: edited(x, "must be a tensor", "is odd"))
    spec = edited(edited(SCALE, "out y", "inout y"), "const FACTOR = 2", "in FACTOR: i32")
    scale = modules.load(driver.build(spec, templates=templates).files["triton_kernel.py"]).scale
    x = full((3, 6), 1)
    with pytest.raises(TypeError, match="x is odd"):
        scale(2, None, x)
    with pytest.raises(ValueError, match="overlap itself"):
        scale(2, x, full((8,), 0).unfold(0, 6, 1))


@pytest.mark.slow
def test_an_old_launch_verifies_in_a_new_process(tmp_path):
    """Nothing else has repaired Triton's interpreter there."""
    copy(tmp_path, ["launch.jinja"], touch_definitions)
    options = "--templates", tmp_path, "--backend", "triton"
    command = sys.executable, "-m", "codegen", "verify", RELEASE / "spec/deltanet_h.kdsl", *options
    assert subprocess.run(command, check=False).returncode == 0


def test_an_old_launch_refuses_what_it_would_get_wrong(tmp_path):
    files = driver.build(SCALE, templates=copy(tmp_path, ["launch.jinja"])).files
    scale, x = modules.load(files["triton_kernel.py"]).scale, full((3, 5), 1)
    expect(scale(x), 2)
    with pytest.raises(RuntimeError, match=r"launch\.jinja: error: this template cannot express"):
        scale(torch._neg_view(x))


def test_the_tuner_drives_a_file_of_old_definitions(tmp_path):
    files = driver.build(SCALE, templates=copy(tmp_path, NAMES, touch_definitions)).files
    text = edited(SCALE, "M = 1000, N = 500", "M = 9, N = 9")
    subject = Subject(tmp_path / "scale.kdsl", text, files["reference.py"], 0)
    trial = Trial(subject, files["triton_kernel.py"], ("apply",), {"apply": {"warps": 2}})
    outcome = attempt(trial, lambda: float("inf"), lambda: None)
    assert outcome.accepted and outcome.configs["apply"]["warps"] == 2


@pytest.mark.parametrize(
    "selection", [pytest.param(x, marks=[pytest.mark.slow] * ("but" in x)) for x in SELECTIONS]
)
def test_any_part_of_a_copy_links(tmp_path, selection):
    built = build("rmsnorm", copy(tmp_path, SELECTIONS[selection], touch_definitions))
    for text in built.files.values():
        assert callable(modules.load(text).rmsnorm)


@pytest.mark.parametrize(
    ("name", "selection"),
    [("rmsnorm", "all"), ("matmul", "only device.jinja"), ("matmul", "only launch.jinja")],
)
def test_a_sample_verifies(tmp_path, name, selection):
    verifies(name, build(name, copy(tmp_path, SELECTIONS[selection], touch_definitions)))


@pytest.mark.slow
@pytest.mark.parametrize("deep", [False, True], ids=["comment", "definitions"])
@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("name", SPECS)
def test_every_spec_verifies(tmp_path, name, selection, deep):
    edit = [touch_definitions] * deep
    verifies(name, build(name, copy(tmp_path, SELECTIONS[selection], *edit)))
