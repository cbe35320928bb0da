"""Programs and files that were written against release 1 keep working."""

import json
from functools import cache
from pathlib import Path

import pytest
import torch

import codegen
from codegen import driver
from codegen.records import format as records
from codegen.records.usable import usable
from tests.releases import surface
from tests.support import DEVICE

RELEASE = Path(__file__).parent / "1"
THEN = json.loads((RELEASE / "surface.json").read_text())
SPECS = [f"spec/{path.name}" for path in sorted(RELEASE.glob("spec/*.kdsl"))]


@cache
def build(name):
    return driver.build_file(RELEASE / name)


def extends(now, then):
    """Whether parameters are as they were, but for optional ones at the end."""
    return now[: len(then)] == then and all("=" in x or "*" in x for x in now[len(then) :])


@pytest.mark.xdist_group("release")
@pytest.mark.parametrize("name", SPECS)
def test_a_spec_compiles_with_every_entry_of_its_record(name):
    built = build(name)
    record = records.read(RELEASE / name, built.op)
    assert built.warnings == ()
    assert record.entries and usable(built.op, built.plan, record)[0] == record.entries
    for entry in record.entries:
        assert entry.gpu in built.files[f"{entry.backend}_kernel.py"]
    assert record.dump([]) == records.path_for(RELEASE / name, built.op).read_text()


@pytest.mark.xdist_group("release")
@pytest.mark.parametrize("name", THEN["signatures"])
def test_generated_functions_take_the_same_arguments(name):
    now = surface.signatures(build(name))
    for function, parameters in THEN["signatures"][name].items():
        assert extends(now[function], parameters.split(", ")), function


@pytest.mark.parametrize("command", THEN["flags"])
def test_a_command_has_its_flags(command):
    now = surface.flags(command)
    for flag, then in THEN["flags"][command].items():
        assert now[flag]["form"] == then["form"], flag
        if now[flag]["choices"]:
            assert then["choices"] and set(then["choices"]) <= set(now[flag]["choices"]), flag


@pytest.mark.parametrize("words", THEN["explain"])
def test_explain_has_its_json_keys(words):
    name, *flags = words.split()
    assert set(THEN["explain"][words]) <= surface.explain_keys(RELEASE / name, *flags)


def test_the_python_api_has_its_names_and_parameters():
    now = surface.api()
    assert [name for name, then in THEN["api"].items() if not extends(now[name], then)] == []


def test_the_python_api_compiles_loads_and_refuses():
    path = RELEASE / "corpus" / "board.kdsl"
    files = codegen.compile_spec(text=path.read_text())
    assert {"__init__.py", "reference.py", "triton_kernel.py", "helion_kernel.py"} <= set(files)
    assert codegen.load(path=str(path))(x=torch.ones(3, device=DEVICE)).tolist() == [2, 2, 2]
    with pytest.raises(codegen.SpecError) as refusal:
        codegen.compile_spec(path.read_text().replace("x[m]", "z[m]"))
    (found,) = refusal.value.diagnostics
    assert (found.code, found.span.line, found.span.column) == ("E101", 6, 14)
    assert "`z`" in found.message and found.remedy
