"""The commands know of the files that a spec uses."""

import subprocess
from pathlib import Path

import pytest
import torch

import codegen
from tests.support.command import SCALE, gencode, project  # noqa: F401

TOP, USED = Path("spec/first.kdsl"), Path("parts/scale.kdsl")
CALLER = """op top {
  use "../parts/scale.kdsl"
  dynamic R
  in  a: f32[R, C]
  out b: f32[R, C]
  b = scale(a)
  test R = 3, C = 4
}
"""


@pytest.fixture(autouse=True)
def files(project):  # noqa: F811
    USED.parent.mkdir()
    USED.write_text(SCALE)
    TOP.write_text(CALLER)


def test_a_change_to_a_used_file_makes_its_user_stale():
    assert gencode().code == gencode("--check").code == 0
    assert gencode("--check", "--set", "FACTOR=3").code == 1
    USED.write_text(SCALE.replace("= 2", "= 3"))
    assert "stale: generated/top/triton_kernel.py" in gencode("--check").out


def test_messages_show_the_used_file():
    USED.write_text(SCALE.replace("x[m, n] * FACTOR", "x[m, n] * FACTR"))
    assert "spec/../parts/scale.kdsl:8:27: error E101" in (err := gencode().err)
    assert "y[m, n] = x[m, n] * FACTR" in err
    with pytest.raises(codegen.SpecError, match="^spec/../parts/scale.kdsl:8:27: error E101"):
        codegen.load(TOP)
    USED.write_text(SCALE.replace("  test", "  schedule apply { split n = 2 }\n  test"))
    assert "scale.kdsl:11:" in gencode().err


def test_load_and_explain_find_it_from_the_spec(monkeypatch):
    out = gencode("explain", TOP, "--no-compile").out
    assert "line 6 calls scale of ../parts/scale.kdsl, which runs as scale_apply" in out
    assert codegen.load(TOP)(torch.ones(2, 3)).eq(2).all()
    for folder in ".", "spec":
        monkeypatch.chdir(folder)
        assert "_scale_apply_kernel" in codegen.compile_spec(CALLER)["triton_kernel.py"]


def test_diff_reads_it_as_it_was_at_a_revision():
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "first"]):
        subprocess.run(["git", *command], check=True, capture_output=True)
    assert "are the same" in gencode("diff", TOP, "--rev", "HEAD").out
    USED.write_text(SCALE.replace("= 2", "= 3"))
    out = gencode("diff", TOP, "--rev", "HEAD").out
    assert "`const FACTOR of scale = 2` is now `const FACTOR of scale = 3`" in out
    assert "in kernel scale_apply, `b[m, n] = a[m, n] * 2.0` is now" in out
