"""Random specs give the scalar interpreter's results on every back end. See docs/testing.md."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice

import pytest

from codegen.diagnostics import SpecError
from tests.support import BACKENDS, build, only
from tests.support.calling import edited
from tests.support.fuzz import command
from tests.support.fuzz.cases import Case, case_for, shrink
from tests.support.fuzz.features import FEATURES, features, knobs
from tests.support.fuzz.slopes import check_gradients
from tests.support.fuzz.trials import Trial, faults

SEEDS = range(24)
ON_HELION = SEEDS[::12]  # it takes ten times as long
# Seeds with the features that those lack, which spares the search for them.
RARE = (47, 48, 51, 52, 85, 120, 158, 163, 305)
KNOBS = ("tile", "split", "warps", "stages", "group", "tma", "persistent", "programs", "precision")


@cache
def trial(seed):
    with only("triton", *["helion"] * (seed in ON_HELION)):
        return Trial(case_for(seed))


knobs_run = cache(lambda seed, backend: knobs(trial(seed).check(backend)))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_spec(seed):
    print(f"{case_for(seed)}\nTo make it small: python -m tests.support.fuzz shrink {seed}")
    trial(seed).check("reference")
    knobs_run(seed, "triton")
    if seed in ON_HELION:
        trial(seed).check("helion")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(SEEDS), 224))
def test_more_random_specs(seed):
    assert faults(case_for(seed), BACKENDS) == {}


@pytest.mark.slow
def test_random_products_of_16_bit_tensors_get_a_pipeline_or_a_reason():
    """Every spec goes through that pass, whichever back end it picks."""
    texts = (case_for(seed).text.replace(": f32[", ": f16[") for seed in range(300))
    pipelined = 0
    for text in (text for text in texts if "sum(" in text):
        with only("triton", "gluon"), suppress(SpecError):
            pipelined += "gluon_kernel.py" in build(text).files
    assert pipelined >= 5


@pytest.mark.slow
def test_the_gradients_of_a_few_random_specs():
    """The long sweep checks those of every spec that can have some."""
    with only("triton"):
        for found in islice((trial(seed) for seed in SEEDS if trial(seed).trained), 3):
            check_gradients(found.trained, found.calls, "triton")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [29, 54, 303, 363])
def test_specs_whose_gradients_once_failed(seed):
    assert faults(case_for(seed), ["triton"]) == {}


def test_the_specs_reach_every_feature_and_fast_path():
    """The few that are rare are sought among further seeds, and run too."""
    missing = set(FEATURES)
    for seed in (*SEEDS, *RARE, *range(2000)):
        if missing and (found := missing & features(trial(seed))):
            knobs_run(seed, "triton")
            missing -= found
    assert missing == set()


def test_every_knob_runs_with_several_values():
    """Those that are rarely set are sought among further seeds."""
    seen = set().union(*(knobs_run(seed, "triton") for seed in SEEDS))
    for seed in range(200):
        values = Counter(knob for knob, _ in seen)
        missing = [knob for knob in KNOBS if values[knob] < 2]
        if any(f"{knob} =" in case_for(seed).text for knob in missing):
            seen |= knobs_run(seed, "triton")
    assert missing == []


def test_most_results_are_varied_enough_to_show_a_fault():
    assert sum(len(trial(seed).values()) >= 4 for seed in range(40)) > 40 * 2 // 3


DOUBLE = Case(
    """op double {
  in x: f16[N]
  out y: f16[N]
  kernel k {
    parallel n in N {
      y[n] = x[n] * 2
    }
  }
}
""",
    calls=[{"N": 9}],
    fills={"x": ["grid"]},
)


@pytest.mark.parametrize("backend", ["reference", "triton"])
@pytest.mark.parametrize("wrong", ["x[n] * 2.002", "where(n < 8, x[n] * 2, 9)", "inf - inf"])
def test_a_wrong_kernel_is_caught(backend, wrong):
    right = Trial(DOUBLE)
    right.check(backend)
    right.build = Trial(
        replace(DOUBLE, text=edited(DOUBLE.text, "x[n] * 2", wrong), calls=[])
    ).build
    with pytest.raises(AssertionError, match="differ"):
        right.check(backend)


@pytest.mark.slow
def test_a_failure_shrinks():
    seed = max(SEEDS, key=lambda x: ("cumsum" in case_for(x).text, len(case_for(x).text)))
    small = shrink(seed, lambda case: "cumsum" in case.text, seconds=60)
    assert "cumsum" in small.text and len(small.text) < len(case_for(seed).text) / 2


@pytest.mark.slow
def test_the_long_run_saves_a_failure_and_goes_on(tmp_path, monkeypatch, capsys):
    broken = replace(DOUBLE, text=edited(DOUBLE.text, "x[n]", "z[n]"))
    monkeypatch.setattr(command, "case_for", [broken, DOUBLE, DOUBLE].__getitem__)
    assert command.main(["run", "0-2", "--jobs=1", "--helion-every=3", f"--out={tmp_path}"]) == 1
    assert "2 distinct specs (3 on reference, 3 on triton, 1 on helion)" in capsys.readouterr().out
    assert [Case.loads(path.read_text()) for path in tmp_path.glob("*.json")] == [broken]
    assert command.main(["replay", str(tmp_path / "0.json")]) == 1
    assert "`z`" in capsys.readouterr().out
