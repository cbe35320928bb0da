"""Runs `gencode` in a project folder of its own."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest

from codegen.cli import main

SCALE = """\
op scale {
  const FACTOR = 2
  dynamic M
  in x: f32[M, N]
  out y: f32[M, N]
  kernel apply {
    parallel m in M by 4, n in N by 8 {
      y[m, n] = x[m, n] * FACTOR
    }
  }
  test M = 5, N = 7
  bench M = 1000, N = 500
}
"""


class Done(NamedTuple):
    code: int
    out: str
    err: str


def gencode(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = main([str(word) for word in words])
    return Done(code, out.getvalue(), err.getvalue())


def tree():
    """Everything under the current folder."""
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder holds spec/first.kdsl, and nothing else."""
    (tmp_path / "spec").mkdir()
    (tmp_path / "spec" / "first.kdsl").write_text(SCALE)
    monkeypatch.chdir(tmp_path)
