"""`gencode` as a user runs it: what it writes, what it leaves alone, and how it fails."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import codegen
from codegen.emit.templates import HEADER
from tests.support import DEVICE
from tests.support.command import SCALE, gencode, project, tree  # noqa: F401

FILES = {"__init__.py", "reference.py", "helion_kernel.py", "triton_kernel.py"}
SPEC, OUT = Path("spec/first.kdsl"), Path("generated/scale")
pytestmark = pytest.mark.usefixtures("project")


def edit(old, new, path=SPEC):
    path.write_text(path.read_text().replace(old, new))


def test_it_writes_a_folder_named_for_the_op_and_prints_the_plan():
    done = gencode(SPEC)
    assert done.code == 0 and "helion (it is" in done.out and "triton (it runs" in done.out
    assert {path.name: path.read_text() for path in OUT.iterdir()} == codegen.compile_spec(SCALE)
    assert {path.name for path in OUT.iterdir()} == FILES


def test_target_selects_only_what_is_printed():
    done = gencode("--target", "amd", "--out", "else/where")
    assert "amd" in done.out and "nvidia" not in done.out
    assert {path.name for path in Path("else/where/scale").iterdir()} == FILES


def test_unchanged_files_are_left_alone():
    gencode()
    before = {path.name: path.stat().st_ino for path in OUT.iterdir()}
    edit("by 8", "by 16")
    gencode()
    replaced = {path.name for path in OUT.iterdir() if path.stat().st_ino != before[path.name]}
    assert replaced == {"helion_kernel.py", "triton_kernel.py"}
    assert "unchanged" in gencode().out


def test_check_names_every_kind_of_drift_and_generating_ends_it():
    assert gencode("--check").code == 1 and not OUT.exists()
    gencode()
    assert gencode("--check").code == 0
    (OUT / "reference.py").unlink()
    edit("import torch", "import  torch", OUT / "triton_kernel.py")
    (OUT / "submission.py").write_text(f"#!POPCORN leaderboard x\n#!POPCORN gpu y\n{HEADER}\n")
    (OUT / "notes.py").write_text("mine = 1\n")
    Path("generated/gone").mkdir()
    Path("generated/gone/reference.py").write_text(f"{HEADER}\n")
    before = tree()
    done = gencode("--check")
    assert done.code == 1 and tree() == before
    assert set(done.out.splitlines()) == {
        "missing: generated/scale/reference.py",
        "stale: generated/scale/triton_kernel.py",
        "orphaned: generated/scale/submission.py",
        "orphaned: generated/gone/reference.py",
    }
    assert gencode(SPEC).code == 0 and Path("generated/gone").exists()
    assert gencode().code == 0 and not Path("generated/gone").exists()
    assert {path.name for path in OUT.iterdir()} == {*FILES, "notes.py"}
    assert gencode("--check").code == 0


def test_a_copy_of_one_of_our_files_is_never_removed():
    gencode()
    (OUT / "experiment.py").write_text((OUT / "reference.py").read_text())
    assert "experiment.py: warning" in gencode().err and (OUT / "experiment.py").exists()


def test_diff_prints_what_would_change():
    gencode()
    before = tree()
    assert gencode("--diff")[:2] == (0, "")
    done = gencode("--diff", "--set", "FACTOR=3")
    assert done.code == 1 and tree() == before
    assert "--- generated/scale/reference.py" in done.out
    assert "-    FACTOR = 2\n+    FACTOR = 3\n" in done.out


@pytest.mark.parametrize("content", [b"mine = 1\n", b"", b"\xff\xfe", f"x = 1\n{HEADER}".encode()])
def test_a_file_without_our_header_stops_the_run(content):
    OUT.mkdir(parents=True)
    (OUT / "triton_kernel.py").write_bytes(content)
    before = tree()
    done = gencode()
    assert done.code == 1 and "triton_kernel.py: error" in done.err and tree() == before


def test_a_fault_in_any_spec_writes_nothing_and_all_are_reported():
    for name in ("second", "third"):
        text = SCALE.replace("op scale", f"op {name}").replace("* FACTOR", "* FACTR")
        Path(f"spec/{name}.kdsl").write_text(text)
    done = gencode()
    assert done.code == 1 and not Path("generated").exists()
    assert "spec/second.kdsl:8:27: error E101" in done.err and "third.kdsl:8:27" in done.err


def test_a_failed_write_changes_nothing():
    Path("spec/second.kdsl").write_text(SCALE.replace("op scale", "op second"))
    Path("generated").mkdir()
    Path("generated/second").write_text("a file where the folder belongs")
    before = tree()
    done = gencode()
    assert done.code == 1 and "generated/second" in done.err and tree() == before


def test_two_specs_of_one_name_are_refused():
    assert gencode(SPEC, "./spec/../spec/first.kdsl", "--out", "once").code == 0
    Path("spec/second.kdsl").write_text(SCALE)
    done = gencode()
    assert done.code == 1 and "first.kdsl also defines" in done.err and not OUT.exists()


def test_warnings_are_printed_and_do_not_fail():
    edit("  test", "  schedule apply { group = 4 }\n  test")
    done = gencode()
    assert done.code == 0 and "first.kdsl:11:3: warning W901" in done.err


@pytest.mark.parametrize(
    "path, words",
    [
        (SPEC, "first.kdsl:2: error: this is not UTF-8"),
        (Path("spec/scale.tune.json"), "scale.tune.json cannot be read: line 2 is not UTF-8"),
    ],
)
def test_a_file_that_is_not_utf8_is_named(path, words):
    path.write_bytes(b"\n# caf\xe9\n")
    done = gencode()
    assert done.code == 1 and words in done.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--set FACTR=1", "the consts are FACTOR"),
        ("--set FACTOR", "a name and a number"),
        ("--set FACTOR=two", "a name and a number"),
        ("--templates nowhere", "not a folder"),
        ("--target intel", "invalid choice"),
        ("absent.kdsl", "does not exist"),
        ("verfy", "lists the commands"),
        ("bench", "required"),
        ("bench spec --against absent.py", "no such file"),
        ("verify --backend aiter", "no such kernel file"),
        ("tune spec --budget 0", "positive"),
        ("explain spec", "name one spec"),
        ("explain spec/first.kdsl --bench 9", "1 `bench` line"),
        ("diff spec/first.kdsl", "two specs"),
        ("new", "name of an op"),
        ("new ../up", "cannot name an op"),
        ("new kernel", "cannot name an op"),
    ],
)
def test_bad_usage(words, message):
    before = tree()
    done = gencode(*words.split())
    assert done.code == 2 and message in done.err and tree() == before


def test_an_op_named_for_a_keyword_can_be_imported():
    edit("op scale", "op lambda")
    assert gencode().code == 0 and Path("generated/lambda_/__init__.py").exists()
    assert codegen.load(SPEC)(torch.ones(1, 1, device=DEVICE)).item() == 2


def test_load_follows_the_file_and_its_tuning_record():
    x = torch.ones(1, 1, device=DEVICE)
    first = codegen.load(str(SPEC))
    edit("FACTOR = 2", "FACTOR = 5")
    assert (first(x).item(), codegen.load(SPEC)(x).item()) == (2, 5)
    Path("spec/scale.tune.json").write_text("{}")
    with pytest.raises(codegen.SpecError, match="scale.tune.json"):
        codegen.load(SPEC)


def test_verify_passes_and_fails():
    assert gencode("verify", "--backend", "triton").code == 0
    edit("  test M = 5, N = 7\n", "")
    assert gencode("verify").code == 1


def test_tune_hands_over_its_options(monkeypatch):
    calls = []
    monkeypatch.setattr("codegen.tuning.search.run", lambda *a, **k: calls.append((a, k)))
    assert gencode("tune", SPEC, "--budget", "5", "--backend", "helion").code == 1
    assert calls == [((SPEC,), {"budget": 5, "backends": ["helion"]})]


@pytest.mark.parametrize("name", ["starter", "x", "rows", "sum"])
def test_new_writes_a_working_spec_and_never_replaces_one(name):
    assert gencode("new", name).code == 0
    done = gencode(f"spec/{name}.kdsl")
    assert done.code == 0 and not done.err
    x = torch.randn(3, 5, device=DEVICE)
    torch.testing.assert_close(codegen.load(f"spec/{name}.kdsl")(x), x / x.norm(dim=1)[:, None])
    assert gencode("new", "first").code == 1 and SPEC.read_text() == SCALE


def test_the_cache_and_the_hash_seed_change_no_output(tmp_path):
    def generate(seed, cache):
        settings = {"PYTHONHASHSEED": seed, "XDG_CACHE_HOME": str(tmp_path / cache)}
        command = [sys.executable, "-m", "codegen", "--check"]
        return subprocess.run(command, env=os.environ | settings, capture_output=True)

    gencode()
    runs = [generate("1", "cache"), generate("2", "cache")]
    entries = list(tmp_path.glob("cache/*/*"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:40])
    runs += [generate("3", "cache"), generate("4", "spec/first.kdsl")]
    assert entries and [(run.returncode, run.stderr) for run in runs] == [(0, b"")] * 4


def test_watch_follows_specs_and_templates_and_outlives_faults(tmp_path):
    log = tmp_path / "log"

    def wait_for_round(count):
        deadline = time.monotonic() + 30
        while log.read_text().count("watching") < count:
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    def save(path, text):
        Path("draft").write_text(text)
        Path("draft").replace(path)

    with log.open("w") as file:
        command = [sys.executable, "-m", "codegen", "--watch"]
        watcher = subprocess.Popen(command, stdout=file, stderr=file)
    try:
        wait_for_round(1)
        save(SPEC, "op broken {")
        wait_for_round(2)
        assert "error E001" in log.read_text() and (OUT / "reference.py").exists()
        save(SPEC, SCALE.replace("= 2", "= 7"))
        wait_for_round(3)
        assert "FACTOR = 7" in (OUT / "reference.py").read_text()
        Path("templates").mkdir()
        save("templates/reference.py.jinja", "{{ header }}\nedited = 1\n")
        wait_for_round(4)
        assert "edited = 1" in (OUT / "reference.py").read_text()
        save(SPEC, SCALE.replace("  const", '  use "../parts.kdsl"\n  const'))
        wait_for_round(5)
        save("parts.kdsl", "op parts { def f(v) = w }")
        wait_for_round(6)
        assert "E701" in log.read_text() and "parts.kdsl:1:23: error E101" in log.read_text()
    finally:
        watcher.kill()
        watcher.wait()
