"""Declarations: what the call looks like, and the lines that check and schedule it."""

import pytest

from codegen.frontend import read_op
from codegen.ir.evaluate import evaluate
from tests.frontend.support import codes, read, spec


def consts(declarations, **overrides):
    op, _ = read_op(spec(declarations=declarations), overrides)
    return {const.name: const.value for const in op.consts}


@pytest.mark.parametrize(
    "text",
    ["-2 ** 2", "2 ** -1", "2 ** 3 ** 2", "-7 // 2", "-7 % 3", "7 / 2", "1 - 2 - 3", "2 * -3 + 1"]
    + ["1 < 2 < 2", "not 1 == 2", "1 < 2 or 2 < 1 and 3 < 1", "1. + .5e1", "2 ** 40", "+3"],
)
def test_arithmetic_is_pythons(text):
    value, expected = consts(f"const A = {text}")["A"], eval(text)
    assert (value, type(value)) == (expected, type(expected))


def test_consts_and_defs_come_in_any_order_and_follow_an_override():
    lines = "const TOP = half(2 ** (BITS - 1))\ndef half(v) = v // 2\nconst BITS = 8"
    assert consts(lines) == {"TOP": 64, "BITS": 8}
    assert consts(lines, BITS=4, M=3, OTHER=1) == {"TOP": 4, "BITS": 4}
    assert type(consts(lines)["TOP"]) is int


def test_an_override_leaves_a_float_a_float():
    assert repr(consts("const EPS = 1e-6", EPS=1)["EPS"]) == "1.0"


@pytest.mark.parametrize(("value", "code"), [(48, "E402"), (0.5, "E402"), (10**400, "E307")])
def test_an_override_is_checked(value, code):
    assert codes(spec(declarations="const C = 8", head="i in M by C"), {"C": value}) == [code]


def test_a_plain_dimension_binds_a_size_before_one_with_an_offset():
    op = read(declarations="const C = 2\nin a: i32[B + 1, 1 + P, Q - C]\nin b: f32[B]\ndynamic P")
    found = {b.size.name: (b.size.kind, b.tensor.name, b.dim, b.offset) for b in op.bindings[2:]}
    assert found == {
        "B": ("size", "b", 0, 0),
        "P": ("dynamic", "a", 1, 1),
        "Q": ("size", "a", 2, -2),
    }


def test_parameters_with_defaults_come_last():
    op = read(declarations="in scale: f32 = N ** -0.5\nin n: i32\ninout s: f32[M]\nin on: bool = 1")
    assert [param.name for param in op.params] == ["x", "n", "s", "scale", "on"]
    assert [evaluate(x.default, {"N": 4}) for x in op.scalars[1:]] == [0.5, True]


def test_a_listed_input_has_its_length_as_first_dimension():
    w = read("y[i] = w[0, i, 0]", "in w: f16[E][M, N]").tensors[2]
    assert (w.listed, [size.name for size in w.shape]) == (True, ["E", "M", "N"])


def test_a_case_has_every_size_and_type():
    op = read(
        declarations="const C = 4\ntype X = bf16 | f16\nin w: X[N]\nin eps: f32 = 0.1\n"
        "test N = 2 * C, M = 0, eps = 1\nbench M = 1, N = 1, X = f16"
    )
    (test,), (bench,) = op.tests, op.benches
    assert (test.sizes, test.types, test.scalars) == ({"M": 0, "N": 8}, {"X": "bf16"}, {"eps": 1.0})
    assert (bench.types, bench.scalars) == ({"X": "f16"}, {})


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("in n: i32 = N\nrequire n > 2\ntest M = 1, N = 2", ["E605"]),
        ("in n: i32 = N\nrequire n > 2\ntest M = 1, N = 2, n = 3", []),
        ("in w: f32[N - 3]\ntest M = 1, N = 2", ["E603"]),
        ("in n: i32\ntest M = 1, N = 2, n = 0.5", ["E603"]),
        ("out z: f32[K]", ["E503", "E204"]),
        ("in w: f32[x[0, 0]]", ["E104"]),
        ("in w: f32[N / 2]", ["E302"]),
        ("const C = 1\ndynamic C", ["E103"]),
        ("def unused(a) = a + b", ["E101"]),
        ("def twice(a, a) = a", ["E102"]),
    ],
)
def test_declarations_are_checked(lines, expected):
    assert codes(spec(declarations=lines)) == expected


def test_a_require_keeps_its_text_on_one_line():
    (require,) = read(declarations="require (N % 8 == 0  # aligned\n\tand M > 0)").requires
    assert require.text == "(N % 8 == 0 and M > 0)"


def test_settings():
    op = read(
        "axis t in N\ny[i] = sum(t: x[i, t])",
        "const C = 8\ntype X = f32 | f16\nin w: X[N]\nbackend nvidia = triton\n"
        'sample "s.py"\nprecision dot = bf16x3 | tf32\n'
        "tolerance rel = 1, norm = 0.5 when f16 == X\n"
        "schedule k on sm90 when X != f32 and M < C {\n"
        "tile i = 2 * C, split t = 4\nwarps = 8,\ntma = 0,\n}",
    )
    (schedule,), (tolerance,) = op.schedules, op.tolerances
    assert (schedule.arch, schedule.tiles, schedule.splits) == ("sm90", {"i": 16}, {"t": 4})
    assert schedule.options == {"warps": 8, "tma": 0}
    assert [evaluate(schedule.when, {"M": 1}, {"X": x}) for x in ("f32", "f16")] == [False, True]
    assert (tolerance.abs, tolerance.rel, tolerance.norm) == (None, 1.0, 0.5)
    assert evaluate(tolerance.when, types={"X": "f16"}) is True
    assert (op.sample, op.backends) == ("s.py", {"nvidia": "triton"})
    assert op.precisions[0].modes == ("bf16x3", "tf32")
