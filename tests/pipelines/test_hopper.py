"""The pipelines on a Hopper GPU. A wrong barrier hangs, so they run in a child, under a timeout."""

import multiprocessing
import subprocess
import sys
from functools import cache, partial

import pytest
import torch

from codegen.gradients import training
from codegen.harness import modules
from codegen.harness.gradients import GradientChecker, gradients
from codegen.harness.inputs import arguments, make_inputs, selecting
from codegen.harness.verify import checker_for
from codegen.ir.op import gradient_name
from codegen.ir.pipeline import Pipeline
from tests.pipelines.specs import SPECS, assert_as_reference, assert_packed, built, with_test
from tests.support import DEVICE, example_build
from tests.support import SPECS as FOLDER

ON_HOPPER = DEVICE.type == "cuda" and torch.cuda.get_device_capability() == (9, 0)
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not ON_HOPPER, reason="needs a Hopper GPU")]
SECONDS, REPEATS = 90, 200
_BUSY = "import torch; torch.cuda._sleep(8 * 10**9); print(flush=True); torch.cuda.synchronize()"


@cache
def child():
    return multiprocessing.get_context("spawn").Pool(1)


def apart(function, *args):
    try:
        child().apply_async(function, args).get(SECONDS)
    except BaseException:  # it hangs, or its device may be broken
        child().terminate()
        child.cache_clear()
        raise


def run(build, case, path=FOLDER / "unsaved.kdsl", configs=None):
    """Checks a case, that it was pipelined, and that every repeat gives the same bits."""
    module, checker = (
        modules.load(build.files["gluon_kernel.py"]),
        checker_for(build, path, case, DEVICE),
    )
    controls, given = modules.controls(module), arguments(build.op, checker.inputs)
    with controls.using(configs=configs):
        report = checker.check(module)
        assert report.passed, report.problems
        launches = controls.launches(*selecting(build.op, given)).values()
        assert any(launch.config.get("pipelined") for launch in launches)
        assert not any("TMA" in reason for reason in controls.unpipelined())
        first = modules.entry(module, build.op.name)(*given)
        for _ in range(REPEATS):
            again = modules.entry(module, build.op.name)(*given)
            torch.testing.assert_close(again, first, rtol=0, atol=0, equal_nan=True)
    return module, checker


def variant(name):
    build = built(SPECS[name])
    fitting = (x for x in build.plan.kernels if isinstance(x.pipeline, Pipeline))
    run(build, build.op.tests[0], configs={x.kernel.name: {} for x in fitting})  # no wide form


def shipped(name):
    build = example_build(name)
    for case in build.op.benches:
        run(build, case, FOLDER / f"{name}.kdsl")


def trained(name, line):
    """Checks a case's gradients, and that they repeat unless atomics add them up."""
    build = built(with_test(name, line, trained=True))
    case, path = build.op.tests[0], FOLDER / f"{name}.kdsl"
    if name == "linear_cross_entropy":  # only its backward pass is pipelined
        module = modules.load(build.files["gluon_kernel.py"])
        checker = checker_for(build, path, case, DEVICE)
        assert checker.check(module).passed
    else:
        module, checker = run(build, case, path)
    slopes = GradientChecker(build.op, checker.case, build.files["reference.py"], checker.inputs)
    assert not slopes.check(module).problems
    call = partial(gradients, build.op, modules.entry(module, build.op.name), checker.inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        first = call()
    assert any("pipeline_backward" in event.key for event in profile.key_averages())
    for tensor in training(build.op).unordered:
        del first[gradient_name(tensor)]
    for again in (call() for _ in range(REPEATS)):
        assert all(torch.equal(again[name], first[name]) for name in first)


def preempted(name, line):
    """Another process keeps the GPU busy, so that each long kernel is put aside and resumed."""
    build = built(with_test(name, line, trained=True))
    inputs = make_inputs(build.op, build.op.tests[0], FOLDER / f"{name}.kdsl", DEVICE)
    module = modules.load(build.files["gluon_kernel.py"])
    call = partial(gradients, build.op, modules.entry(module, name), inputs)
    first = call()
    with subprocess.Popen([sys.executable, "-c", _BUSY], stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        while other.poll() is None:
            torch.testing.assert_close(call(), first, rtol=0, atol=0)


def loaded(name):
    return modules.load(built(SPECS[name]).files["gluon_kernel.py"])


def halves(*shape):
    return torch.randn(shape, device=DEVICE).half()


def ragged_attention():
    module = loaded("causal")
    for batch, tokens in (0, 5), (2, 0), (1, 1), (3, 63), (70, 129), (2, 255), (1, 2500):
        assert_as_reference(SPECS["causal"], module, *halves(3, batch, 2, tokens, 64))


def ragged_products():
    module, b = loaded("matmul"), halves(200, 264)
    for rows in 0, 1, 127, 129, 20000:
        for a in halves(rows, 200), halves(200, rows).T, halves(rows * 200 + 1)[1:].view(-1, 200):
            for other in b, b.T.contiguous().T:
                assert_as_reference(SPECS["matmul"], module, a, other)


def ragged_strips():
    for name in "block scales", "fine scales", "fp8", "best block":
        build = built(SPECS[name])
        run(build, build.op.tests[0], configs={"multiply": {"pipelined": 1, "tile m": 256}})


def ragged_sequences():
    module = loaded("packed")
    for window in None, 100:
        for lengths in (), (0, 0), (1, 0, 129, 64, 200):
            assert_packed(module, lengths, window, DEVICE)


@pytest.mark.parametrize(
    "name", ["matmul", "attention", "attention_varlen", "attention_padded", "moe", "lora"]
)
def test_every_shipped_config(name):
    apart(shipped, name)


@pytest.mark.parametrize("name", SPECS)
def test_each_variant(name):
    apart(variant, name)


@pytest.mark.parametrize(
    "calls", [ragged_attention, ragged_products, ragged_strips, ragged_sequences]
)
def test_ragged_and_empty_shapes(calls):
    apart(calls)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("attention", "B = 2, H = 4, T = 1000, D = 128"),
        ("attention_varlen", "B = 5, T = 2000, H = 4, KH = 2, D = 64"),
        ("attention_padded", "B = 2, H = 4, KH = 2, T = 1000, S = 1000, D = 64"),
        ("matmul", "M = 2000, K = 2056, N = 2064"),
        ("moe", "M = 2000, D = 512, E = 8, F = 256, S = 256"),
        ("linear_cross_entropy", "M = 1000, D = 1024, V = 9000"),
    ],
)
def test_gradients(name, line):
    apart(trained, name, line)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("attention", "B = 8, H = 32, T = 4096, D = 64"),
        ("attention_varlen", "B = 16, T = 32768, H = 32, KH = 8, D = 128, window = 1024"),
    ],
)
def test_gradients_repeat_while_another_process_shares_the_gpu(name, line):
    apart(preempted, name, line)
