"""The checker, on small PyTorch stand-ins for generated kernels, some of them wrong."""

import math
from types import SimpleNamespace

import pytest
import torch

from codegen.frontend import read_op
from codegen.harness import bench, modules, timing, verify
from codegen.harness.checker import Checker
from codegen.harness.inputs import SampleError, make_inputs
from codegen.harness.tolerance import DEFAULTS, EXACT, Limits, limits_for, share
from tests.support import DEVICE, generate
from tests.support.calling import with_line

DOUBLE = """op f {
  in x: f32[M]
  out y: f32[M]
  kernel k { parallel m in M { y[m] = x[m] * 2 } }
  test M = 8
  bench M = 4096
}"""
GOOD = "y = new('y', x.shape, x.dtype); y.copy_(x * 2); return y"

TWO_KERNELS = """op f {
  in x: f32[M]
  out y: f32[M]
  tmp t: f32[M]
  kernel first { parallel m in M { t[m] = x[m] + 1 } }
  kernel second { parallel m in M { y[m] = floor(t[m]) } }
  test M = 2
}"""

BEST = """op f {
  in x: f32[M, E]
  out y: i32[M]
  kernel k { parallel m in M {
    axis e in E
    y[m] = argmax(e: x[m, e] * 3)
  } }
  test M = 1, E = 3
}"""


def stand_in(body):
    return (
        "import torch\n"
        "from codegen.runtime.replacing import _replacing\n"
        "class __gencode__:\n"
        "    launches = None\n"
        "    def using(allocate):\n"
        "        return _replacing(globals(), {'_allocate': allocate})\n"
        "def _allocate(name, shape, dtype, device, zeroed):\n"
        "    return torch.zeros(shape, dtype=dtype, device=device)\n"
        "def f(x):\n"
        "    new = lambda name, shape, dtype: _allocate(name, shape, dtype, x.device, False)\n"
        f"    {body}\n"
    )


def checker(text, x=None):
    op, reference = generate(text, "reference")
    x = torch.arange(1.0, 9.0) if x is None else torch.tensor(x)
    return Checker(op, op.tests[0], reference, {"x": x.to(DEVICE)})


def check(text, body, x=None):
    return checker(text, x).check(modules.load(stand_in(body)))


def built(text, **bodies):
    op, reference = generate(text, "reference")
    files = {f"{backend}_kernel.py": stand_in(body) for backend, body in bodies.items()}
    return SimpleNamespace(op=op, files={"reference.py": reference, **files})


def test_one_checker_serves_many_modules():
    one = checker(DOUBLE)
    bodies = [GOOD, GOOD.replace("* 2", "* 2.01"), GOOD]
    assert [one.check(modules.load(stand_in(x))).passed for x in bodies] == [True, False, True]


def test_an_element_left_unwritten_fails_even_where_zero_is_right():
    body = "y = new('y', x.shape, x.dtype); y[1:] = x[1:] * 2; return y"
    assert "y[0] is nan, not 0" in check(DOUBLE, body, [0.0] * 8).problems[0]


def test_elements_that_the_spec_never_stores_are_ignored():
    text = DOUBLE.replace("* 2", "* 2 when m > 0")
    body = "y = new('y', x.shape, x.dtype); y[1:] = x[1:] * 2; return y"
    assert check(text, body).passed
    assert not check(text.replace("y: f32[M]", "y: f32[M] = 0"), body).passed


def test_a_tolerance_that_zeros_would_pass_fails():
    report = check(with_line(DOUBLE, "tolerance abs = 100, norm = 1"), GOOD)
    assert "too loose" in report.problems[0]


def test_the_norm_catches_what_each_element_hides():
    report = check(with_line(DOUBLE, "tolerance abs = 100"), GOOD.replace("* 2", "* 2.1"))
    assert "relative L2" in report.problems[0]


def test_a_wrong_type_is_named():
    assert "torch.float16[8], not" in check(DOUBLE, "return (x * 2).half()").problems[0]


def test_an_inout_is_checked_and_never_piles_up():
    text = "op f {\ninout x: f32[M]\nkernel k { parallel m in M { x[m] += 1 } }\ntest M = 8\n}"
    one, good = checker(text), modules.load(stand_in("x += 1"))
    assert one.check(good).passed and one.check(good).passed
    assert not one.check(modules.load(stand_in("pass"))).passed


def test_each_kernel_is_judged_on_the_tmp_that_it_read():
    body = "t = new('t', x.shape, x.dtype); t.copy_(x + {}); return t.floor()"
    one = checker(TWO_KERNELS, [1.0, 2.0])
    reports = [one.check(modules.load(stand_in(body.format(n)))) for n in (0.99999, 1, 1.5)]
    assert [report.passed for report in reports] == [True, True, False]
    assert reports[2].shares["y"] == 0 and reports[2].problems[0].startswith("t[")


@pytest.mark.parametrize(("choice", "passed"), [(0, True), (1, False), (2, True)])
def test_either_side_of_a_near_tie_is_accepted(choice, passed):
    body = f"return new('y', (1,), torch.int32).fill_({choice})"
    assert check(BEST, body, [[1.0, 0.9, 1.00001]]).passed == passed


def test_a_tie_of_loaded_values_has_one_right_answer():
    body = "return new('y', (1,), torch.int32).fill_(2)"
    assert not check(BEST.replace(" * 3", ""), body, [[1.0, 0.9, 1.0]]).passed


def test_the_first_tolerance_that_applies_wins_and_the_type_fills_it_in():
    op, _ = read_op(
        with_line(DOUBLE, "tolerance abs = 1 when M > 100\ntolerance rel = 2\ntolerance abs = 3")
    )
    default, y = DEFAULTS["f32"], op.outputs[0]
    assert limits_for(op, op.tests[0], y) == Limits(default.abs, 2, default.norm)
    assert limits_for(op, op.benches[0], y) == Limits(1, default.rel, default.norm)


def test_integers_are_exact_and_nans_must_match():
    assert share(torch.tensor([2**40]), torch.tensor([2**40 + 1]), EXACT) == math.inf
    odd = torch.tensor([math.nan, math.inf, 1.0])
    assert share(odd, odd, DEFAULTS["f32"]) == 0
    assert share(odd.flip(0), odd, DEFAULTS["f32"]) == math.inf


def sampled(tmp_path, source, text=DOUBLE):
    (tmp_path / "s.py").write_text(source)
    op, _ = read_op(with_line(text, 'sample "s.py"'))
    return make_inputs(op, op.tests[0], tmp_path / "f.kdsl", DEVICE)


def test_samples_are_seeded_cast_and_on_the_device(tmp_path):
    source = "import torch\ndef f(M): return {'x': torch.randint(99, (M,))}"
    first, second = (sampled(tmp_path, source)["x"] for _ in range(2))
    assert torch.equal(first, second) and (first.dtype, first.device) == (torch.float32, DEVICE)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", r"must define f\(M\)"),
        ("def f(M): return 1 / 0", "raised ZeroDivisionError"),
        ("def f(M): return []", "must return a dict"),
        ("def f(M): return {'z': 1}", "'z', which is not an input"),
        ("def f(M): return {'x': [1.0]}", r"x has shape \(1,\), not \(8,\)"),
    ],
)
def test_a_bad_sample_is_explained(tmp_path, source, message):
    with pytest.raises(SampleError, match=message):
        sampled(tmp_path, source)


def test_integer_inputs_need_a_sample(tmp_path):
    with pytest.raises(SampleError, match="x is not a float tensor"):
        sampled(tmp_path, "def f(M): return {}", DOUBLE.replace("x: f32", "x: i32"))


def test_the_same_text_is_one_file_and_two_modules():
    first, second = modules.load("n = []"), modules.load("n = []")
    assert first.__file__ == second.__file__ and first.n is not second.n


def test_verify_prints_a_row_for_each_back_end(tmp_path, capsys):
    build = built(DOUBLE, helion=GOOD, triton="raise RuntimeError('no launch')")
    assert verify.run(build, tmp_path / "f.kdsl", backends=["helion"])
    assert not verify.run(build, tmp_path / "f.kdsl")
    helion, triton = capsys.readouterr().out.splitlines()[-2:]
    assert helion.split()[:3] == ["ok", "helion", "M=8"]
    assert triton.split()[:2] == ["FAIL", "triton"] and "no launch" in triton


@pytest.mark.skipif(DEVICE.type == "cuda", reason="needs a machine without a GPU")
def test_bench_says_that_it_needs_a_gpu(tmp_path, capsys):
    assert not bench.run(built(DOUBLE, helion=GOOD, triton=GOOD), tmp_path / "f.kdsl")
    assert "needs a GPU" in capsys.readouterr().err


def test_bench_rows_hold_time_error_and_rate(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(bench, "_gpu", lambda op: DEVICE)
    monkeypatch.setattr(timing, "graph_us", lambda call: 2.0)
    monkeypatch.setattr(timing, "waits_for_host", lambda call: False)
    monkeypatch.setattr(timing, "roofline", lambda: timing.Roofline(32768, 1e9))
    rival = tmp_path / "rival.py"
    rival.write_text("def custom_kernel(data): return data[0] * 3")
    build = built(DOUBLE, helion=GOOD, triton=GOOD)
    assert bench.run(build, tmp_path / "f.kdsl", backends=["triton"], against=[rival])
    ours, theirs = capsys.readouterr().out.splitlines()[-2:]
    assert " ".join(ours.split()) == "M=4096 triton 2.0 us error 0.00 0.02 TB/s 50% of roofline"
    assert "rival.py" in theirs and "out of tolerance" in theirs


@pytest.mark.gpu
def test_timing_sees_the_work_and_the_waits():
    small, large = (torch.ones(n, device=DEVICE) for n in (2**10, 2**26))
    assert timing.graph_us(large.clone) > 5 * timing.graph_us(small.clone)
    assert timing.waits_for_host(lambda: small.sum().item())
    assert not timing.waits_for_host(small.sum)
