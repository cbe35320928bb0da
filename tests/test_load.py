"""`codegen.load`, and runs that share a folder or the cache."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
import torch

import codegen
from codegen import cache, driver, output
from tests.support import ROOT
from tests.support.command import SCALE, gencode, project  # noqa: F401

pytestmark = pytest.mark.usefixtures("project")

USER = SCALE.replace("const FACTOR = 2", 'use "parts.kdsl"').replace("FACTOR", "factor()")


def test_threads_and_later_calls_share_one_build(monkeypatch):
    builds, build = [], driver.build
    monkeypatch.setattr(driver, "build", lambda text: builds.append(text) or build(text))
    with ThreadPoolExecutor(3) as pool:
        (function,) = set(pool.map(codegen.load, [SCALE] * 3))
    assert codegen.load(SCALE) is function and len(builds) == 1
    assert function(torch.ones(1, 1)).item() == 2


def test_it_follows_a_used_file_and_the_templates():
    for factor in 3, 4:
        Path("parts.kdsl").write_text(f"op parts {{ def factor() = {factor} }}")
        assert codegen.load(USER)(torch.ones(1, 1)).item() == factor
    Path("templates").mkdir()
    Path("templates/reference.py.jinja").write_text("{% if %}")
    with pytest.raises(Exception, match="reference.py.jinja:1"):
        codegen.load(USER)


def test_an_error_reads_as_on_the_command_line():
    faulty = SCALE.replace("* FACTOR", "* FACTR")
    Path("{a}.kdsl").write_text(faulty)
    for spec, label in (faulty, "<spec>"), ("{a}.kdsl", "{a}.kdsl"):
        with pytest.raises(codegen.SpecError) as caught:
            codegen.load(spec)
        error = pickle.loads(pickle.dumps(caught.value))
        assert f"{error}\n" == gencode("{a}.kdsl").err.replace("{a}.kdsl", label)
        assert [x.code for x in error.diagnostics] == ["E101"]


def test_what_is_no_spec():
    Path("latin.kdsl").write_bytes(b"\n# \xe9")
    for spec, message in ("op f {", "<spec>:1"), ("", "<spec>:1"), ("latin.kdsl", ":2:1.*UTF-8"):
        with pytest.raises(codegen.SpecError, match=message):
            codegen.load(spec)
    with pytest.raises(FileNotFoundError):
        codegen.load("missing.kdsl")


def test_a_warning_points_at_the_caller():
    with pytest.warns(UserWarning, match="<spec>:11:.*warning W") as caught:
        codegen.load(SCALE.replace("  test", "  precision y = tf32\n  test"))
    assert caught[0].filename == __file__


def test_a_run_waits_for_one_that_holds_its_folder(monkeypatch):
    made = driver.build(SCALE)
    monkeypatch.setattr(driver, "build_file", lambda *_, **__: made)
    with ThreadPoolExecutor(1) as pool:
        with output.locked(Path("generated")):
            run = pool.submit(gencode)
            assert not wait([run], 0.3).done and not Path("generated/scale").exists()
            Path("generated/keep").touch()
        assert run.result().code == 0 and Path("generated/scale/reference.py").exists()


def test_an_entry_of_the_cache_appears_only_when_whole(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with cache.entry("a", "source") as first:
        first.write_text("first")
        with cache.entry("a", "source") as second:
            assert not second.exists()
            second.write_text("second")
    with cache.entry("a", "source") as kept:
        assert kept.read_text() == "first" and list(kept.parent.iterdir()) == [kept]


@pytest.mark.slow
def test_processes_generate_and_load_at_once_from_a_cold_cache(tmp_path):
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}
    script = "import codegen, torch; assert codegen.load('spec/first.kdsl')(torch.ones(1, 1)) == 2"
    settings = [f"--set=FACTOR={factor}" for factor in (3, 4, 5)]
    commands = [["-m", "codegen", x] for x in settings] + [["-c", script]] * 2
    runs = [subprocess.Popen([sys.executable, *x], env=env) for x in commands]
    assert [run.wait() for run in runs] == [0] * 5
    assert sorted(gencode("--check", x).code for x in settings) == [0, 1, 1]
    assert not list(tmp_path.rglob("*.tmp"))
