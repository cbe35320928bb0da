"""Samples, tolerances, and `gencode verify --against`."""

from pathlib import Path

import pytest
import torch

from codegen.frontend import read_op
from codegen.harness.inputs import SampleError, make_inputs
from codegen.harness.tolerance import DEFAULTS, EXACT, Limits, limits_by_name, share
from tests.frontend.support import codes
from tests.support import DEVICE
from tests.support.calling import edited, with_line
from tests.support.command import gencode, project  # noqa: F401

SAMPLED = """op f {
  const C = 3
  in a, b, gap, same, level, half: f32[N]
  in ids, hits: i32[N]
  in bytes: u8[N]
  in keep: bool[N]
  in starts: i64[2, B + 1]
  in seed, count: i32
  in scale: f32 = C * 2
  out y: f32[N]
  def less_itself(v) = v - v
  kernel k { parallel n in N { y[n] = a[n] } }
  sample a, b = -0.02 * abs(normal)
  sample gap = uniform - uniform
  sample same = less_itself(uniform)
  sample level = scale + count
  sample half = f16(1000 + uniform) % 1
  sample ids = -1 .. C
  sample hits = i32(uniform < 0.25) * 7
  sample bytes = 256
  sample keep = uniform < 0.9
  sample starts = offsets(N)
  sample seed, count = 10 .. 20
  test N = 4000, B = 9, count = 100
}"""


def inputs_of(text, folder=Path(), **consts):
    op, _ = read_op(text, consts)
    return make_inputs(op, op.tests[0], folder / "f.kdsl", DEVICE)


def test_floats_follow_their_expressions():
    got = inputs_of(SAMPLED)
    assert got["a"].max() <= 0 and got["a"].mean().item() == pytest.approx(-0.016, abs=1e-3)
    assert not torch.equal(got["a"], got["b"]) and torch.equal(got["a"], inputs_of(SAMPLED)["a"])
    assert got["gap"].var().item() == pytest.approx(1 / 6, abs=0.02) and not got["same"].any()
    assert got["level"].tolist() == [106] * 4000 and got["half"].unique().tolist() == [0, 0.5]


def test_integers_cover_their_ranges():
    got = inputs_of(SAMPLED)
    assert got["ids"].unique().tolist() == [-1, 0, 1, 2] and got["ids"].dtype == torch.int32
    assert got["bytes"].unique().tolist() == list(range(256))
    assert got["hits"].unique().tolist() == [0, 7] and 3500 < got["keep"].sum() < 3700
    assert got["seed"] in range(10, 20) and got["count"] == 100 and "scale" not in got
    for row in got["starts"].tolist():
        assert row == sorted(row) and (row[0], row[-1]) == (0, 4000) and len(set(row)) > 5


def test_sizes_of_0_and_1_are_drawn():
    assert inputs_of(edited(SAMPLED, "4000, B = 9", "0, B = 0"))["starts"].tolist() == [[0]] * 2
    assert inputs_of(edited(SAMPLED, "4000, B = 9", "1, B = 1"))["starts"].tolist() == [[0, 1]] * 2


def test_a_range_that_the_sizes_spoil_is_explained():
    with pytest.raises(SampleError, match=r"`bytes` is drawn from 0 \.\. 4000, and its type"):
        inputs_of(edited(SAMPLED, "bytes = 256", "bytes = N"))


def test_a_declared_name_hides_a_draw():
    assert inputs_of(with_line(SAMPLED, "const normal = 50"))["a"].eq(-1).all()
    assert codes(edited(SAMPLED, "y[n] = a[n]", "y[n] = normal")) == ["E101"]


def test_set_reaches_expressions_and_the_consts_that_a_function_names(tmp_path):
    (tmp_path / "s.py").write_text("def f(C, N, B): return {'gap': [C] * N, 'level': [0] * N}")
    got = inputs_of(edited(SAMPLED, "gap = uniform - uniform", '"s.py"'), tmp_path, C=1)
    assert got["gap"].eq(1).all() and got["level"].eq(102).all() and got["ids"].max() == 0


PRODUCTS = """op f {
  type X = bf16 | f16 | f32
  in a, b: X[N, N]
  in w: i8[N, N]
  in wide: f32[N, N]
  out exact, widened, rounded, state, later, plain, ruled: f32[N, N]
  out low: f16[N, N]
  out ids: i32[N]
  kernel first { parallel m in N by 16, n in N by 16 {
    axis k in N
    exact[m, n] = sum(k: a[m, k] * b[k, n]) * 0.3
    widened[m, n] = sum(k: where(k < 5, a[m, k], 0) * bf16(w[k, n]))
    value = sum(k: exp(a[m, k]) * b[k, n])
    rounded[m, n] = value
    low[m, n] = value
    ruled[m, n] = sum(k: wide[m, k] * wide[k, n])
    var s = 0
    var t = 0
    for c in 3 {
      s = s + t
      t = sum(k: sin(a[m, k] + c) * b[k, n])
    }
    state[m, n] = s
  } }
  kernel second { parallel m in N, n in N by 16 {
    later[m, n] = rounded[m, n]
    plain[m, n] = exact[m, n] + bf16(wide[m, n])
  } }
  kernel third { parallel m in N { ids[m] = m } }
  precision ruled = f16 | bf16
  test N = 16
}"""


def limits(text, option="bf16"):
    op, _ = read_op(edited(text, "test N = 16", f"test N = 16, X = {option}"))
    found = limits_by_name(op, op.tests[0])
    return {tensor.name: found[tensor.name] for tensor in op.outputs}


@pytest.mark.parametrize("option", ["bf16", "f16", "f32"])
def test_a_default_follows_what_products_round_to(option):
    wanted = dict.fromkeys(["exact", "widened", "plain"], "f32")
    wanted |= dict.fromkeys(["rounded", "state", "later"], option)
    wanted |= {"ruled": "f16", "low": "bf16" if option == "bf16" else "f16"}
    text = PRODUCTS if option == "bf16" else edited(PRODUCTS, "bf16(w[k, n])", "w[k, n]")
    assert limits(text, option) == {x: DEFAULTS[y] for x, y in wanted.items()} | {"ids": EXACT}


def test_ieee_rounds_nothing():
    assert limits(with_line(PRODUCTS, "precision dot = ieee"))["later"] == DEFAULTS["f32"]


def test_a_line_that_names_a_result_goes_before_one_that_names_none():
    lines = (
        "tolerance rel = 9\ntolerance exact, state: abs = 5\ntolerance plain: abs = 1 when N < 9"
    )
    found = limits(with_line(PRODUCTS, lines))
    assert (found["exact"], found["state"]) == (Limits(5, 1e-4, 1e-3), Limits(5, 2e-2, 1e-2))
    assert (found["plain"], found["ids"]) == (Limits(1e-4, 9, 1e-3), EXACT)


def test_integers_may_differ_only_where_a_line_names_them():
    allowed, want = limits(with_line(PRODUCTS, "tolerance ids: abs = 1"))["ids"], torch.arange(5)
    assert share(want + 1, want, allowed) == 1 and share(want + 2, want, allowed) == 2
    assert share(torch.tensor([2**60 + 1]), torch.tensor([2**60]), EXACT) > 1


STEP = """op step {
  const C = 2
  in x: f16[M]
  inout total: f32[M]
  in rate: f32 = 0.5
  out y: f16[M]
  out sign: i32[M]
  kernel k { parallel m in M by 8 {
    y[m] = x[m] * C * rate when m > 0
    sign[m] = x[m] > 0
    total[m] = total[m] + x[m]
  } }
  test M = 7
}"""
MINE = """from helper import HALF
def in_place(x, total, rate, C):
    total += x
    return x.double() * C * rate, x.mul_(9) > 0
def other_names(a, b): return a * 3 * HALF, (a > 0).long(), b + a
def wrong(total, x): return x * 1.5, x > 0, total - x
def short(x, total): return x
def flat(x, total): return x[None], x > 0
def fewer(x): return x
def broken(x, total): return 1 / 0
"""


@pytest.fixture
def verify(project):  # noqa: F811
    for name, text in {"step.kdsl": STEP, "mine.py": MINE, "helper.py": "HALF = 0.5"}.items():
        Path(name).write_text(text)
    words = "verify", "step.kdsl", "--backend", "triton", "--set", "C=3", "--against"
    return lambda target, *more: gencode(*words[:2], *more, *words[2:], target)


@pytest.mark.parametrize(
    ("function", "code", "words"),
    [
        ("in_place", 0, "against in_place"),
        ("other_names", 0, "ok    triton"),
        ("wrong", 1, "7 of 7 elements are out of tolerance; the kernels follow the spec"),
        ("short", 1, "short must return y, sign, not 1 value(s)"),
        ("flat", 1, "flat must give y as a tensor of shape [7], not [1, 7]"),
        ("fewer", 1, "fewer must take the op's arguments: x, total, rate"),
        ("broken", 1, "broken raised ZeroDivisionError"),
        ("absent", 1, "mine.py defines no function `absent`"),
    ],
)
def test_verify_against_a_function(verify, function, code, words):
    done = verify(f"mine.py:{function}")
    assert done.code == code and words in done.out + done.err, done


def test_against_takes_one_spec_and_a_function_in_a_file(verify):
    assert verify("mine.py").code == verify("none.py:f").code == 2
    assert "one op" in verify("mine.py:wrong", "spec").err
