"""A wheel built from the tree works elsewhere, with only the base dependencies."""

import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import jinja2
import lark
import markupsafe
import pytest

from codegen import driver
from tests.support import ROOT, SPECS


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the wheel unpacked in it, and the base dependencies beside it."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    for module in (jinja2, lark, markupsafe):
        (folder / module.__name__).symlink_to(Path(module.__file__).parent)
    return folder


def gencode(site, folder, *words):
    """-S and -I hide every installed package, and the checkout."""
    script = (
        f"import sys; sys.path.append({str(site)!r}); import codegen.cli as c; sys.exit(c.main())"
    )
    command = [sys.executable, "-S", "-I", "-c", script, *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_wheel_declares_its_command_and_only_two_dependencies(site):
    distribution = PathDistribution(next(site.glob("*.dist-info")))
    assert [(x.name, x.value) for x in distribution.entry_points] == [
        ("gencode", "codegen.cli:main")
    ]
    base = [line.partition(">")[0] for line in distribution.requires if "extra ==" not in line]
    assert sorted(base) == ["jinja2", "lark"]


def test_it_generates_what_the_checkout_does(site, tmp_path):
    done = gencode(site, tmp_path, SPECS / "mla_decode.kdsl")
    assert done.returncode == 0, done.stderr
    files = {
        path.name: path.read_text() for path in (tmp_path / "generated" / "mla_decode").iterdir()
    }
    assert files == driver.build_file(SPECS / "mla_decode.kdsl").files


def test_it_carries_every_template(site, tmp_path):
    def names(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*")}

    assert gencode(site, tmp_path, "new", "--templates").returncode == 0
    assert names(tmp_path / "templates") == names(ROOT / "templates")


def test_without_torch_commands_say_what_to_install(site, tmp_path):
    assert gencode(site, tmp_path, "new", "first").returncode == 0
    explained = gencode(site, tmp_path, "explain", "spec/first.kdsl")
    assert explained.returncode == 0 and '".[run]"' in explained.stdout
    verified = gencode(site, tmp_path, "verify")
    assert verified.returncode == 1 and "needs torch" in verified.stderr
    assert '".[run]"' in verified.stderr and "Traceback" not in verified.stderr


def test_without_pygls_the_server_says_what_to_install(site, tmp_path):
    done = gencode(site, tmp_path, "lsp")
    assert (done.returncode, done.stdout) == (1, "") and '".[lsp]"' in done.stderr
