"""Integers are exact however large they grow, or the call is refused. Python gives the values."""

import itertools
import math

import pytest
import torch

from tests.support import DEVICE
from tests.support.calling import every_backend, expect, function, ints, tensor

TOP = 2**31 - 1


def spec(declarations, header, body):
    lines = "\n".join([*declarations.split(";"), "kernel k {", f"parallel {header} {{"])
    return "op exact {\n" + lines + "\n" + body.replace(";", "\n") + "\n}\n}\n}\n"


def longs(values):
    return torch.tensor(values, dtype=torch.int64, device=DEVICE)


def sized(*shape):
    """A tensor that only gives sizes."""
    return torch.zeros((), device=DEVICE).expand(shape)


@every_backend
@pytest.mark.parametrize("dynamic", ["dynamic M;", ""], ids=["dynamic", "fixed"])
@pytest.mark.slow_on_helion
def test_a_product_of_sizes_does_not_wrap(backend, dynamic):
    text = spec(
        f"{dynamic} in x: f32[M]; out y: f32[M]", "m in M by 1024", "y[m] = x[m] * 1e9 / (M * M)"
    )
    expect(function(text, backend)(tensor([1] * 50000)), 0.4, within=1e-6)


INDEXED = """
y[m, 0] = m * D * D
y[m, 1] = (m + 1) * 2000000000 // 3 + D
y[m, 2] = sum(n: n * D * 40000 + m)
y[m, 3] = max(n: -(n + 1) * D * D)
y[m, 4] = min(n: (n + m + 1) * D * D)
y[m, 5] = where(m * D * D > 2147483647, cdiv(m * D * D, 7), -1)
y[m, 6] = (m - D * D) % 1000003
y[m, 7] = (m + 2) ** 20
var total = m
for t in 3 { total = total * D + t }
y[m, 8] = total
y[m, 9] = max(n: cumsum(n: D * 30000))
"""


@every_backend
@pytest.mark.parametrize(("walk", "d"), [("", 50001), ("by 2 split 2", 50001), ("by 2", 3)])
@pytest.mark.slow_on_helion
def test_arithmetic_on_indices_is_exact(backend, walk, d):
    declarations = "dynamic D; in x: f32[M, D]; out y: i64[M, 10]"
    text = spec(declarations, "m in M by 2", f"axis n in 5 {walk}{INDEXED}")
    want = [
        [
            m * d * d,
            (m + 1) * 2000000000 // 3 + d,
            sum(n * d * 40000 + m for n in range(5)),
            -d * d,
            (m + 1) * d * d,
            -(-m * d * d // 7) if m * d * d > TOP else -1,
            (m - d * d) % 1000003,
            (m + 2) ** 20,
            (m * d * d + 1) * d + 2,
            5 * d * 30000,
        ]
        for m in range(3)
    ]
    assert function(text, backend)(sized(3, d)).tolist() == want


@every_backend
@pytest.mark.parametrize(
    "at", ["m * 1073741824", "m * 65536 * 65536", "m * D * D", "m * step", "m * steps[0] * 4"]
)
@pytest.mark.slow_on_helion
def test_an_address_does_not_wrap_into_the_tensor(backend, at):
    declarations = (
        "in x: f32[M]; in d: f32[D]; in steps: i32[1]; in step: i32; out y, z: f32[M] = 0"
    )
    text = spec(declarations, "m in M by 4", f"y[m] = x[{at}]; z[{at}] += x[m]")
    y, z = function(text, backend)(tensor(range(1, 10)), sized(2**16), ints([2**28]), 2**30)
    expect(y, [1] + [0] * 8)
    expect(z, [1] + [0] * 8)


@every_backend
def test_arithmetic_on_loaded_integers_has_64_bits(backend):
    body = """axis n in M by 2 split 2
    y[m, 0] = a[m] * a[m]; y[m, 1] = a[m] + a[m]; y[m, 2] = -a[m]; y[m, 3] = abs(a[m])
    y[m, 4] = a[m] // -1; y[m, 5] = cdiv(a[m], 2); y[m, 6] = sum(n: abs(a[n])) + sum(n: a[n])
    y[m, 7] = i32(a[m] * 3) % 7; y[m, 8] = x[a[m] + a[m]]"""
    text = spec("in a: i32[M]; in x: i32[3]; out y: i64[M, 9]", "m in M by 2", body)
    values = [TOP, -(2**31), TOP - 1, 1]
    total = sum(abs(a) + a for a in values)
    want = [
        [a * a, 2 * a, -a, abs(a), -a, -(-a // 2), total, ((3 * a + 2**31) % 2**32 - 2**31) % 7]
        + [30 * (a == 1)]
        for a in values
    ]
    assert function(text, backend)(ints(values), ints([10, 20, 30])).tolist() == want


@every_backend
def test_a_subscript_that_wraps_at_64_bits_stays_guarded(backend):
    body = "y[m] = x[min(max(a[m], 0) + 1, N - 1)]"
    text = spec("in a: i64[M]; in x: f32[N]; out y: f32[M]", "m in M by 2", body)
    expect(function(text, backend)(longs([2**63 - 1, 0]), tensor([5, 6])), [0, 6])


@every_backend
@pytest.mark.parametrize("type", ["i32", "i64"])
@pytest.mark.parametrize(
    ("header", "axis"),
    [("b in B", "by 4"), ("b in B", "by 4 split 2"), ("b in B by 2", "by 4")],
    ids=["plain", "split", "tiled"],
)
@pytest.mark.slow_on_helion
def test_a_loaded_range_may_lie_anywhere(backend, type, header, axis):
    body = f"""axis t in lo[b] .. hi[b] {axis}
    y[b, 0] = sum(t: t); y[b, 1] = sum(t: x[t])
    var last = lo[b] * 0
    for s in lo[b] .. hi[b] {{ last = s }}
    y[b, 2] = last"""
    text = spec(f"in lo, hi: {type}[B]; in x: i32[N]; out y: i64[B, 3]", header, body)
    far = TOP if type == "i32" else 2**40 + 3
    ranges = [(far - 6, far), (far - 2, far), (-far, 5 - far), (3 - far, -far), (1, 3), (0, 2)]
    lo, hi = (longs(x).to(getattr(torch, f"int{type[1:]}")) for x in zip(*ranges, strict=True))
    want = [
        [sum(range(*r)), sum(t + 1 for t in range(*r) if 0 <= t < 4), max(range(*r), default=0)]
        for r in ranges
    ]
    assert function(text, backend)(lo, hi, ints([1, 2, 3, 4])).tolist() == want


@every_backend
@pytest.mark.parametrize(
    "header", ["m in 1099511627776 .. 1099511627779", "m in D * D .. D * D + 3"]
)
def test_a_parallel_range_may_lie_past_32_bits(backend, header):
    text = spec("in x: f32[D]; out y: i64[3]", f"{header} by 2", "y[m % 4] = m")
    assert function(text, backend)(sized(2**20)).tolist() == [2**40, 2**40 + 1, 2**40 + 2]


@every_backend
def test_a_loop_may_lie_past_32_bits(backend):
    body = """axis n in 3; axis t in D * D .. D * D + 3 by 2
    for s in D - 2 .. D { y[m, s - D + 2] = sum(n: s * n * D) }
    y[m, 2] = sum(t: t)"""
    got = function(spec("in x: f32[D]; out y: i64[1, 3]", "m in 1", body), backend)(sized(2**20))
    assert got.tolist() == [[3 * (2**20 - 2) * 2**20, 3 * (2**20 - 1) * 2**20, 3 * 2**40 + 3]]


@every_backend
def test_each_call_decides_how_wide_a_scalar_is(backend):
    body = "y[m, 0] = m + k; y[m, 1] = m * k; y[m, 2] = max(m, k); y[m, 3] = x[m + k]"
    run = function(spec("in x: i32[M]; in k: i32; out y: i64[M, 4]", "m in M by 4", body), backend)
    for k in (1, TOP, 2**32, -(2**40), 2):
        want = [[m + k, m * k, max(m, k), m + k + 1 if 0 <= m + k < 3 else 0] for m in range(3)]
        assert run(ints([1, 2, 3]), k).tolist() == want


@every_backend
@pytest.mark.parametrize("size", [TOP, 2**31 + 5, 2**33])
def test_a_size_may_pass_32_bits(backend, size):
    body = "y[m, 0] = D + m + 9; y[m, 1] = min(a[m], D); y[m, 2] = (a[m] < D) + where(m > 0, D, -1)"
    text = spec("in a: i32[M]; in x: f32[D]; out y: i64[M, 3]", "m in M by 2", body)
    got = function(text, backend)(ints([-7, 7]), sized(size))
    assert got.tolist() == [[size + 9, -7, 0], [size + 10, 7, size + 1]]


@every_backend
@pytest.mark.parametrize(
    ("value", "bits"), [("m * D * D * D * D", 64), ("argmax(n: n * D * D)", 32)]
)
def test_a_call_that_could_not_be_exact_is_refused(backend, value, bits):
    text = spec("in x: f32[M, D]; out y: i64[M]", "m in M", f"axis n in 3; y[m] = {value}")
    assert function(text, backend)(sized(2, 2)).tolist() == ([0, 16] if bits == 64 else [2, 2])
    with pytest.raises(ValueError, match=f"to fit in {bits} bits"):
        function(text, backend)(sized(2, 2**16))


@every_backend
@pytest.mark.parametrize("dynamic", ["dynamic N;", ""], ids=["dynamic", "fixed"])
@pytest.mark.slow_on_helion
def test_an_integer_divided_by_zero_is_zero(backend, dynamic):
    body = """y[m, 0] = where(N > 5, 6 // (N - 5), 1); y[m, 1] = 7 % (N - 5) + cdiv(7, N - 5)
    y[m, 2] = (m + 9) // Z + (m + 9) % Z; y[m, 3] = 7 // a[m]; y[m, 4] = 7 % a[m]"""
    declarations = (
        f"{dynamic} in a: i32[M]; in x: f32[N, Z]; out y: i32[M, 5]; out z: f32[4 // Z] = 0"
    )
    text = spec(declarations, "m in M + 3 // Z by 2", body + "; z[m] = 1")
    y, z = function(text, backend)(ints([0, -2]), sized(5, 0))
    expect(y, [[1, 0, 0, 0, 0], [1, 0, 0, -4, -1]])
    assert z.shape == (0,)


@every_backend
@pytest.mark.parametrize("dynamic", ["dynamic N;", ""], ids=["dynamic", "fixed"])
@pytest.mark.slow_on_helion
def test_a_range_that_ends_before_its_start_is_empty(backend, dynamic):
    body = """axis n in N - 1 by 2; axis j in 3 .. N by 2 split 2
    y[m, 0] = sum(n: x[m, n]) + sum(j: x[m, j])
    y[m, 1] = max(n: x[m, n]); y[m, 2] = min(j: x[m, j]); y[m, 3] = max(n: n * 4000000 * 4000)
    y[m, 4] = min(n: i64(n))
    var count = 0
    for t in 2 .. N - 1 { count = count + 1 }
    y[m, 5] = count"""
    text = spec(f"{dynamic} in x: i32[M, N]; out y: i64[M, 6]", "m in M", body)
    got = function(text, backend)(ints([[], []]))
    assert got.tolist() == [[0, -(2**31), TOP, -(2**31), 2**63 - 1, 0]] * 2


@every_backend
def test_float_division_rounds_down_as_in_python(backend):
    body = "y[m, 0] = a[m] // b[m]; y[m, 1] = a[m] % b[m]; y[m, 2] = cdiv(a[m], b[m])"
    text = spec("in a, b: f32[M]; out y: f32[M, 3]", "m in M by 64", body)
    tops, divisors = [1, 6, -1, -6, 7.5, 0, 1e30], [0.1, 0.2, -0.1, 3, -2.5, math.inf, -math.inf]
    a, b = (tensor(x) for x in zip(*itertools.product(tops, divisors), strict=True))
    want = tensor(
        [[x // y, x % y, -(-x // y)] for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    )
    got = function(text, backend)(a, b)
    expect(got, want)
    assert (got[0, 0], got[len(divisors) + 1, 0]) == (9, 29)


@every_backend
def test_float_division_of_numbers_is_the_same_wherever_it_is_done(backend):
    body = "y[m, 0] = x[m] // 0.1; y[m, 1] = 1.0 // 0.1; y[m, 2] = M // 0.1; y[m, 3] = s // 0.1"
    text = spec("in x: f32[M]; in s: f32; out y: f32[M, 4]", "m in M", body)
    expect(function(text, backend)(tensor([1]), 1.0), 9)


@every_backend
def test_the_largest_scalar_may_stand_for_no_limit(backend):
    body = """axis j in M
    y[m, 0] = sum(j: j > m - k); y[m, 1] = min(k, M) * 2 - m; y[m, 2] = cdiv(m, k) + (k - 1 > m)"""
    run = function(spec("in x: f32[M]; in k: i32; out y: i32[M, 3]", "m in M", body), backend)
    expect(run(sized(2), 2**63 - 1), [[2, 4, 1], [2, 3, 2]])
    with pytest.raises(ValueError, match="to fit in 64 bits"):
        run(sized(2), 1 - 2**63)


@every_backend
@pytest.mark.parametrize("header", ["m in M", "m in M by 4"])
@pytest.mark.slow_on_helion
def test_a_hash_may_pass_64_bits_if_only_its_low_bits_are_kept(backend, header):
    body = """h = ((m + seed) * 1103515245 + 12345) * 1103515245 + 12345
    g = (m + 1) * 6364136223846793005 + 1
    y[m, 0] = h; y[m, 1] = i32(h) % 1000; y[m, 2] = h % 65536; y[m, 3] = h // 65536 % 32768
    y[m, 4] = g // 8589934592 % 1024"""
    text = spec("in x: f32[M]; in seed: i32; out y: i32[M, 5]", header, body)
    want = []
    for m in range(12):
        h = ((m + 7) * 1103515245 + 12345) * 1103515245 + 12345
        low, g = (h + 2**31) % 2**32 - 2**31, (m + 1) * 6364136223846793005 + 1
        want.append([low, low % 1000, h % 65536, h // 65536 % 32768, g // 2**33 % 1024])
    assert function(text, backend)(sized(12), 7).tolist() == want
    with pytest.raises(ValueError, match="to fit in 64 bits"):
        function(text.replace("h % 65536", "h % 65537"), backend)(sized(12), 7)


@every_backend
def test_a_quotient_is_an_f32_before_it_is_made_whole(backend):
    body = """y[m, 0] = floor(a[m] / b[m]); y[m, 1] = i32(a[m] / b[m])
    y[m, 2] = where(s > 0, 6 / s, 7)"""
    text = spec("in a, b: f32[M]; in s: f32; out y: f32[M, 3]", "m in M by 2", body)
    got = function(text, backend)(tensor([1, 6]), tensor([0.1, 0.2]), 0.0)
    expect(got, [[10, 10, 7], [30, 30, 7]])


@every_backend
def test_an_index_below_zero_is_divided_downwards(backend):
    body = """axis n in -5 .. 2 by 4
    y[m + 3, 0] = m // 2; y[m + 3, 1] = m % 3; y[m + 3, 2] = sum(n: n // 2)"""
    text = spec("in x: f32[M]; out y: i32[5, 3]", "m in -3 .. M by 4", body)
    want = [[m // 2, m % 3, sum(n // 2 for n in range(-5, 2))] for m in range(-3, 2)]
    expect(function(text, backend)(sized(2)), want)
