"""A remedy never changes what the writer meant, and a float power of integers gets a warning."""

import pytest

from codegen.diagnostics import SpecError
from codegen.frontend import read_op
from tests.frontend.support import read, spec

INTEGERS = "in w: i32[M]\nout z: i32[M]\nconst BITS = 4"


def remedy(value):
    with pytest.raises(SpecError) as refusal:
        read(f"a = w[i]\nb = a\nz[i] = 0\ny[i] = {value}", INTEGERS)
    (error,) = refusal.value.diagnostics
    return error.remedy


@pytest.mark.parametrize(
    "value, hint",
    [
        ("a && b", "write `and`"),
        ("a || b", "write `or`"),
        ("!a + 1", "write `(not a)`"),
        ("a % 0x1_F", "write `31`"),
        ("a & 0xFFFFFFFFFFFFFFF0", "`(-0xf - 1)`"),
        ("x[i, 0] ^ 2", "a power is `**`"),
        ("0b101", "write `5`"),
        ("0o17", "write `15`"),
        ("1_000", "write `1000`"),
        ("a.abs()", "no methods"),
        ("log10(a)", "write `log(x) / log(10)`"),
        ("sign(a)", "write `where("),
        ("sigmiod(a)", "did you mean `sigmoid`?"),
        ("Exp(a)", "did you mean `exp`?"),
    ],
)
def test_a_hint_that_keeps_the_meaning(value, hint):
    assert hint in remedy(value)


ELSEWHERE = (
    "sinh asin cosh acos tan atan atanh erfinv expm1 exp10 topk div argmin softmin logsoftmax "
    "isinf cummax hardsigmoid nansum sqr amax sinc logit"
)


@pytest.mark.parametrize("name", ELSEWHERE.split())
def test_another_function_is_not_taken_for_a_typo(name):
    assert "did you mean" not in remedy(f"{name}(a)")


def warnings(body):
    return [w.code for w in read_op(spec(f"axis k in 8\n{body}", INTEGERS))[1]]


@pytest.mark.parametrize(
    "body",
    [
        "z[i] = 0\ny[i] = sum(k: w[i] // 16 ** k % 16)",
        "z[i] = 0\ny[i] = w[i] % 2 ** 64",
        "z[i] = 0\ny[i] = cdiv(w[i], 2 ** N)",
        "z[i] = 0\ny[i] = x[i, i32(2 ** i)]",
        "z[i] = 0\ny[i] = w[i] == 3 ** i",
        "y[i] = 0\nz[i] = sum(k: w[k] * 2 ** (BITS * k))",
        "y[i] = 0\nz[i] = where(x[i, 0] > 0, -w[i] ** w[i], 1)",
        "y[i] = 0\nvar s = 0\nfor t in 8 {\ns = s + w[t] * 16 ** t\n}\nz[i] = s",
    ],
)
def test_an_integer_that_passes_through_f32_gets_a_warning(body):
    assert warnings(body) == ["W003"]


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = 0\nz[i] = w[i] // 2 ** (BITS * 2) % 2 ** BITS",
        "y[i] = 0\nz[i] = w[i] // 16.0 ** i",
        "y[i] = 0\nz[i] = x[i, 0] * 2 ** i",
        "y[i] = 0\nz[i] = w[i] * 2 ** -2",
        "z[i] = 0\ny[i] = w[i] * 2 ** i",
        "z[i] = 0\ny[i] = x[i, 0] // 2 ** i + w[i] / 10000 ** i",
        "y[i] = 0\nvar s = 2 ** i\nfor t in 8 {\ns = s * x[i, t]\n}\nz[i] = s",
    ],
)
def test_an_exact_power_or_one_that_is_meant_as_a_float_gets_none(body):
    assert warnings(body) == []
