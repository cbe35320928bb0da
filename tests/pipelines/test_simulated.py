"""The printed pipelines in the simulator, and that it catches broken ones."""

import itertools
import re

import pytest
import torch

from codegen import driver
from codegen.harness import modules
from codegen.harness.gradients import GradientChecker
from codegen.harness.verify import checker_for
from codegen.tuning import search, trial
from tests.pipelines.simulator import ADVERSARIES, Fault, simulated
from tests.pipelines.specs import SPECS, assert_as_reference, assert_packed, built, with_test
from tests.support import DEVICE
from tests.support import SPECS as FOLDER

pytestmark = pytest.mark.skipif(DEVICE.type != "cpu", reason="needs Triton's interpreter")
slow = pytest.mark.slow


def source(name):
    return built(SPECS[name]).files["gluon_kernel.py"]


def halves(*shape):
    return torch.randn(
        shape, generator=torch.Generator().manual_seed(len(shape) + shape[-1])
    ).half()


def check(text, module):
    checker = checker_for(built(text), FOLDER / "unsaved.kdsl", built(text).op.tests[0], DEVICE)
    report = checker.check(module)
    assert report.passed, report.problems
    assert module.machine.blocks and all(x.kept for x in module.machine.barriers)
    return checker


def test_attention_is_right_and_gives_the_same_bits_in_any_order():
    q, k, v = halves(3, 1, 1, 200, 40)
    runs = [simulated(source("causal"), x) for x in ("first ahead", "slow copies")]
    assert torch.equal(*(assert_as_reference(SPECS["causal"], x, q, k, v) for x in runs))
    assert all(x.machine.blocks for x in runs)


@pytest.mark.parametrize("turned", ["", "ab", *(pytest.param(x, marks=slow) for x in "ab")])
def test_a_product_takes_either_order_of_memory(turned):
    a = halves(72, 136).T if "a" in turned else halves(136, 72)
    b = halves(264, 72).T if "b" in turned else halves(72, 264)
    module = simulated(source("matmul"))
    assert_as_reference(SPECS["matmul"], module, a, b)
    assert module.machine.blocks


@slow
@pytest.mark.parametrize(
    ("name", "adversary"),
    dict.fromkeys(
        [
            *zip(SPECS, itertools.cycle(ADVERSARIES)),
            *itertools.product(["causal", "matmul", "bias"], ADVERSARIES),
        ]
    ),
)
def test_each_variant_is_right_in_any_order(name, adversary):
    check(SPECS[name], simulated(source(name), adversary))


@slow
@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("causal", {"persistent": 0, "stages": 2, "tile j": 32}),
        ("causal", {"tile i": 256, "tile j": 64, "turns": 0, "beside": 0, "group": 2}),
        ("capped window", {"tile j": 64, "stages": 2, "persistent": 0}),
        ("matmul", {"tile m": 256, "tile n": 32, "tile k": 32, "stages": 2}),
        ("matmul", {"tile n": 256, "tile k": 128, "stages": 3, "persistent": 0, "group": 1}),
        ("residual", {"tile n": 256}),
        ("block scales", {"tile m": 256, "tile n": 128}),
        ("block scales", {"tile m": 128, "turns": 0}),
        ("fine scales", {"tile m": 256, "tile n": 128}),
        ("fp8", {"tile m": 256, "tile n": 64, "tile k": 64}),
        ("best block", {"tile m": 256, "tile n": 128}),
    ],
)
def test_other_configs_are_right(name, config):
    module, op = simulated(source(name)), built(SPECS[name]).op
    kernel = op.kernels[0].name
    with modules.controls(module).using(configs={kernel: config | {"pipelined": 1}}):
        inputs = check(SPECS[name], module).inputs
        launch = modules.controls(module).launches(*(inputs[x.name] for x in op.selecting))[kernel]
    assert config.items() <= launch.config.items()


@slow
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("attention", "B = 1, H = 2, T = 300, D = 64, X = f16"),
        ("attention_varlen", "B = 3, T = 400, H = 2, KH = 1, D = 64, want_lse = true"),
        ("matmul", "M = 200, K = 136, N = 264"),
        ("moe", "M = 137, D = 96, E = 8, F = 40, S = 48"),
        ("linear_cross_entropy", "M = 137, D = 48, V = 1600"),
    ],
)
def test_gradients_go_through_pipelines_too(name, line):
    text = with_test(name, line, trained=True)
    build = built(text)
    module, case = simulated(build.files["gluon_kernel.py"]), build.op.tests[0]
    checker = checker_for(build, FOLDER / f"{name}.kdsl", case, DEVICE)
    assert checker.check(module).passed
    forward = module.machine.blocks
    slopes = GradientChecker(build.op, case, build.files["reference.py"], checker.inputs)
    assert not slopes.check(module).problems
    assert module.machine.blocks > 2 * forward


@slow
@pytest.mark.parametrize("window", [None, 1, 100])
@pytest.mark.parametrize("lengths", [(), (0, 0), (1, 0, 129, 64, 200)])
def test_packed_sequences_see_and_touch_nothing_of_their_neighbours(lengths, window):
    module = simulated(source("packed"))
    assert_packed(module, lengths, window)
    assert module.machine.blocks or not lengths


@slow
def test_an_empty_range_gives_zeros_and_what_lies_past_a_length_is_not_seen():
    q, k, v = halves(3, 4, 1, 264, 64)
    lengths = torch.tensor([0, 1, 130, -5], dtype=torch.int32)
    for row, length in enumerate(lengths.clamp(min=0)):
        k[row, :, length:] = v[row, :, length:] = torch.nan
    module = simulated(source("lengths"))
    assert not assert_as_reference(SPECS["lengths"], module, q, k, v, lengths).isnan().any()
    assert module.machine.blocks


@slow
@pytest.mark.parametrize("turned", [False, True])
def test_terms_past_the_end_of_a_sum_are_not_seen(turned):
    a, b = halves(136, 96).bfloat16(), halves(96, 72).bfloat16()
    a[:, -19:] = b[-19:] = torch.nan
    wanted, module = a[:, :-19].float() @ b[:-19].float(), simulated(source("part of k"))
    got = module.f(*(x.T.contiguous().T if turned else x for x in (a, b)))
    torch.testing.assert_close(got, wanted.bfloat16())
    assert module.machine.blocks


def test_what_the_copy_engine_refuses_runs_in_triton_and_leaves_later_calls_alone():
    module, b = simulated(source("matmul")), halves(32, 32)
    shifted = halves(20 * 32 + 1)[1:].view(20, 32)
    for a, other in (shifted, b), (halves(20, 64)[:, ::2], b), (halves(20, 32).float(), b.float()):
        assert_as_reference(SPECS["matmul"], module, a, other)
    assert not module.machine.blocks and len(modules.controls(module).unpipelined()) == 2
    assert_as_reference(SPECS["matmul"], module, shifted.clone(), b)
    assert module.machine.blocks


# A spec, what to replace in its file and by what, and the fault that the simulator must find.
BREAKS = {
    "phase": ("matmul", r"phase \^ 1\)", "phase)", "deadlock"),
    "early release": (
        "matmul",
        r"_release\(a_ring, k_count - 1, k_count > first_count\)(?=\n.*\n.*k_count \+ 1)",
        "_release(a_ring, k_count)",
        "reused too soon",
    ),
    "operand": ("causal", r"dot_j, kept = (.*)\[dot_j, kept\]", r"dot_j = \1[dot_j]", "registers"),
    "one reader": ("matmul", r"_barriers\(SLOTS, 2\)", "_barriers(SLOTS, 1)", "too soon|deadlock"),
    "bytes": ("matmul", r"PARTS \* blocks", "2 * PARTS * blocks", "deadlock"),
    "no wait": ("matmul", r"_gl.wait\(full.index\(slot\), phase\)", "pass", "before its copy"),
    "no release": ("causal", r"_release\(k_ring, j_count\)", "pass", "deadlock"),
    "turns": ("causal", r" \^ \(1 - HALF\)", "", "deadlock"),
    "count": (
        "causal",
        r"range\(BLOCK_J, j_interior_end",
        "range(0, j_interior_end",
        "deadlock|too soon|under way",
    ),
    "no fence": ("matmul", r"(?<=dtype\)\))\n +_gl.fence_async_shared\(\)", "", "without a fence"),
    "staging": ("matmul", r"_gl.store_wait\(0\)  #", "#", "reused too soon"),
    "last store": ("matmul", r"(?m)^    _gl.store_wait\(0\)$", "", "store is under way"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[slow] * (n > 2)) for n, x in enumerate(BREAKS)]
)
def test_the_simulator_catches(name):
    spec, old, new, fault = BREAKS[name]
    text, found = re.subn(old, new, source(spec), count=int(name == "count"))
    module, config = simulated(text), {"pipelined": 1, "stages": 2}
    configs = {"multiply": config | {"tile n": 256}, "attend": config | {"tile j": 32, "turns": 1}}
    with modules.controls(module).using(configs=configs), pytest.raises(Exception) as caught:
        if spec == "matmul":
            module.matmul(halves(8, 256), halves(256, 256))
        else:
            module.attention(*halves(3, 1, 1, 256, 64))
    cause = caught.value
    while cause.__cause__:
        cause = cause.__cause__
    assert found and isinstance(cause, Fault) and re.search(fault, str(cause))


@slow
def test_the_tuner_searches_a_pipeline_and_its_record_is_used(tmp_path, monkeypatch):
    small = re.sub(r"(?m)^  bench .*", "  bench M = 130, K = 64, N = 64", SPECS["matmul"])
    (path := tmp_path / "matmul.kdsl").write_text(small)
    monkeypatch.setattr(trial, "_load", simulated)
    monkeypatch.setattr(search.Tuning, "_pipelined", lambda *args: {"multiply"})
    tuning = search.Tuning(path, ["gluon"])
    (problem,) = tuning.problems
    for _ in range(4):
        problem.record(trial.attempt(problem.propose([]), lambda: problem.to_beat, lambda: None))
    tried = [outcome.configs["multiply"] for outcome in problem.outcomes]
    assert all(x["pipelined"] for x in tried) and len({str(x) for x in tried}) > 1
    assert tuning.save()
    tuned = driver.build_file(path)
    assert (
        not tuned.warnings
        and '"pipelined": 1,' in tuned.files["gluon_kernel.py"].split("_TUNED")[1]
    )
