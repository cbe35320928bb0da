"""Tuning records, and the search that fills them."""

import json
from dataclasses import replace

import pytest
import torch

from codegen import driver
from codegen.harness import modules
from codegen.records import format as records
from codegen.tuning import search
from codegen.tuning.problem import Problem
from codegen.tuning.space import Space
from codegen.tuning.trial import Outcome, attempt
from tests.support import DEVICE, ROOT
from tests.support.calling import ints, with_line
from tests.test_balance import SUMS

SPEC = """op product {
  dynamic M
  in a: f32[M, K]
  in b: f32[K, N]
  inout c: f32[M, N]
  kernel multiply {
    parallel m in M by auto, n in N by auto {
      axis k in K by auto
      c[m, n] += sum(k: a[m, k] * b[k, n])
    }
  }
  precision dot = bf16x3 | tf32 | bf16
  tolerance abs = 1e-3, rel = 1e-3
  bench M = 64, K = 32, N = 32
}
"""
# Written by the first version of the format, for SPEC. It has to open in every later one.
VERSION_1 = (ROOT / "tests" / "records" / "version_1.tune.json").read_text()


def chosen(build, m, k=32, arch="sm90"):
    module = modules.load(build.files["triton_kernel.py"])
    module._describe = lambda device: module._Gpu("another", arch, 132, 232448)
    tensors = torch.empty(m, k), torch.empty(k, 32), torch.empty(m, 32)
    return module._launcher(*tensors).launches["multiply"].config


def test_a_first_version_record_opens_whole():
    build = driver.build(SPEC, tuning=VERSION_1)
    assert build.warnings == ()
    assert records.parse(VERSION_1, build.op).dump([]) == VERSION_1
    assert chosen(build, 64)["warps"] == 2


def test_the_nearest_safe_entry_applies_if_the_model_agrees():
    build = driver.build(SPEC, tuning=VERSION_1)
    assert [chosen(build, m)["warps"] for m in (64, 4096)] == [2, 16]
    assert chosen(build, 1024)["warps"] != 16  # the model thinks little of that entry
    assert chosen(build, 4096)["precision dot"] == "tf32"
    # Its rounder mode was never checked at a larger size.
    assert chosen(build, 4097)["precision dot"] == "bf16x3"
    assert chosen(build, 64, k=64)["warps"] == chosen(build, 64, arch="sm80")["warps"] == 4


def test_a_schedule_beats_the_record():
    pinned = SPEC.replace("  bench", "  schedule multiply { warps = 8 }\n  bench")
    config = chosen(driver.build(pinned, tuning=VERSION_1), 64)
    assert (config["warps"], config["tile k"]) == (8, 16)


@pytest.mark.parametrize(
    "old, new, stale",
    [
        ("b[k, n])", "b[k, n]) * 2", True),
        ("in b: f32", "in b: f16", True),
        ("| tf32 ", "", True),
        ("    parallel", "    # a comment\n    parallel", False),
    ],
)
def test_entries_for_other_maths_are_ignored_with_a_warning(old, new, stale):
    build = driver.build(SPEC.replace(old, new), tuning=VERSION_1)
    assert [warning.code for warning in build.warnings] == ["W902"] * stale
    assert ('"tf32"' in build.files["triton_kernel.py"].partition("_TUNED = ")[2][:900]) != stale


def test_the_search_walks_to_the_best_config_that_passes():
    space = Space({("k", "tile m"): (16, 32, 64, 128), ("k", "warps"): (1, 2, 4, 8)})
    problem = Problem(search.Trial(None, "", ("k",), {}), "triton", space)
    while trial := problem.propose([]):
        config = trial.configs.get("k", {"tile m": 16, "warps": 1})
        wrong = config == {"tile m": 128, "warps": 8}
        time_taken = 1000 - config["tile m"] - config["warps"]
        problem.record(Outcome({"k": config}, time_taken, not wrong, "wrong" * wrong))
    assert problem.best.configs == {"k": {"tile m": 128, "warps": 4}}
    assert len(problem.outcomes) <= 16


def run_here(trial):
    return attempt(trial, lambda: float("inf"), lambda: None)


def test_only_checked_configs_are_saved_beside_other_gpus_entries(tmp_path):
    path, record = tmp_path / "product.kdsl", tmp_path / "product.tune.json"
    path.write_text(SPEC)
    record.write_text(VERSION_1.replace("NVIDIA H100 80GB HBM3", "an earlier GPU"))
    tuning = search.Tuning(path, ["triton"])
    (problem,) = tuning.problems
    problem.record(first := run_here(problem.first))
    rounder = {"multiply": first.configs["multiply"] | {"precision dot": "bf16"}}
    wrong = run_here(replace(problem.first, configs=rounder))
    problem.record(replace(wrong, microseconds=1e-3))
    assert first.accepted and "out of tolerance" in wrong.problem

    assert tuning.save()
    saved = json.loads(record.read_text())["gpus"]
    assert len(saved["an earlier GPU"]["entries"]) == 2
    (entry,) = saved[tuning.gpu.name]["entries"]
    assert entry["configs"]["multiply"]["precision dot"] == "bf16x3"

    # The trials added to their own copies, and a call after them adds once.
    product = modules.entry(
        modules.load(driver.build_file(path).files["triton_kernel.py"]), "product"
    )
    a, b, c = (torch.ones(*shape, device=DEVICE) for shape in ((64, 32), (32, 32), (64, 32)))
    product(a, b, c)
    assert c.unique().tolist() == [33]


def test_a_search_cut_short_never_replaces_a_record_that_it_has_not_tried(tmp_path):
    path, record = tmp_path / "product.kdsl", tmp_path / "product.tune.json"
    path.write_text(SPEC)

    heuristic = {"multiply": chosen(driver.build(SPEC), 64)}

    def search_through(*times):
        tuning = search.Tuning(path, ["triton"])
        (problem,) = tuning.problems
        for microseconds in times:
            configs = problem.propose([]).configs or heuristic
            problem.record(Outcome(configs, microseconds, accepted=True))
        return tuning.save()

    assert search_through(9, 5)
    before = record.read_text()
    assert not search_through(9)
    assert record.read_text() == before
    assert search_through(9, 5)
    assert record.read_text() == before


@pytest.mark.parametrize(
    "equal, balanced, kept", [(100, 110, "k_parts"), (100, 102, "k_wide_parts")]
)
def test_equal_parts_are_recorded_only_if_they_win_clearly(tmp_path, equal, balanced, kept):
    path, sizes = tmp_path / "sums.kdsl", {"B": 3, "T": 64, "D": 16}
    path.write_text(with_line(SUMS, "bench B = 3, T = 64, D = 16"))
    tuning = search.Tuning(path, ["triton"])
    for problem, microseconds in zip(tuning.problems, (equal, balanced), strict=True):
        configs = {name: {} for name in problem.propose([]).kernels}
        for (name, knob), values in problem.space.choices.items():
            configs[name][knob] = values[0]
        problem.record(Outcome(configs, microseconds, accepted=True))
    assert tuning.save()
    module = modules.load(driver.build_file(path).files["triton_kernel.py"])

    def first_launch(T, B, D):
        x, cu = torch.empty(T, D, device=DEVICE), ints([0] * (B + 1))
        return next(iter(modules.controls(module).launches(x, cu)))

    assert (first_launch(**sizes), first_launch(**sizes | {"T": 80})) == (kept, "k_wide_parts")


@pytest.mark.gpu
def test_ctrl_c_keeps_what_was_found(tmp_path, monkeypatch):
    path = tmp_path / "product.kdsl"
    path.write_text(SPEC)
    record = Problem.record

    def interrupt(problem, outcome):
        record(problem, outcome)
        raise KeyboardInterrupt

    monkeypatch.setattr(Problem, "record", interrupt)
    monkeypatch.setattr(search.Tuning, "worker_count", lambda self: 1)
    with pytest.raises(KeyboardInterrupt):
        search.run(path, budget=60, backends=["triton"])
    assert torch.cuda.get_device_name() in (tmp_path / "product.tune.json").read_text()
