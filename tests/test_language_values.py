"""The corners of expressions: arithmetic, casts, guarded reads, reductions and ranking."""

import math

import pytest
import torch
import torch.nn.functional as F

from tests.support.calling import (
    edited,
    every_backend,
    expect,
    function,
    ints,
    tensor,
    whole_numbers,
)

INF, NAN = math.inf, math.nan

INTEGERS = """
op integers {
  in  a, b: i32[N]
  in  small: i8[N]
  in  byte: u8[N]
  in  flag: bool[N]
  in  big: i64[N]
  out whole: i32[9, N]
  out ratio: f32[N]
  out wide: i64[N]
  out between: bool[N]
  kernel all {
    parallel n in N by 4 {
      whole[0, n] = a[n] // b[n]
      whole[1, n] = a[n] % b[n]
      whole[2, n] = cdiv(a[n], b[n])
      whole[3, n] = (n - 3) // 2
      whole[4, n] = (n - 3) % 4
      whole[5, n] = small[n] * small[n]
      whole[6, n] = -byte[n] - byte[n]
      whole[7, n] = flag[n] + flag[n]
      whole[8, n] = -a[n] ** 2
      ratio[n] = a[n] / b[n]
      wide[n] = big[n] * 3 + 1
      between[n] = -7 < a[n] <= 6 or not flag[n] and b[n] < 0
    }
  }
}
"""


@every_backend
def test_integers_floor_and_widen(backend):
    whole, ratio, wide, between = function(INTEGERS, backend)(
        ints([7, -7, 7, -7, 6, 0]),
        ints([2, 2, -2, -2, -3, 5]),
        tensor([-128, 127, 16, 0, 1, -1], torch.int8),
        tensor([255, 128, 0, 1, 2, 3], torch.uint8),
        tensor([1, 0, 0, 1, 1, 0], torch.bool),
        tensor([2**53] * 6, torch.int64),
    )
    assert whole.tolist() == [
        [3, -4, -4, 3, -2, 0],
        [1, 1, -1, -1, 0, 0],
        [4, -3, -3, 4, -2, 0],
        [-2, -1, -1, 0, 0, 1],
        [1, 2, 3, 0, 1, 2],
        [16384, 16129, 256, 0, 1, 1],
        [-510, -256, 0, -2, -4, -6],
        [2, 0, 0, 2, 2, 0],
        [-49, -49, -49, -49, -36, 0],
    ]
    expect(ratio, [3.5, -3.5, -3.5, 3.5, -2, 0], 1e-6)
    assert wide.tolist() == [3 * 2**53 + 1] * 6
    assert between.tolist() == [False, False, True, False, True, True]


ROUNDING = """
op rounding {
  in  x, near, large: f32[N]
  out y: f32[9, N]
  out half: f16[N]
  out brain: bf16[N]
  out eight: fp8[N]
  kernel all {
    parallel n in N by 8 {
      y[0, n] = round(x[n])
      y[1, n] = floor(x[n])
      y[2, n] = i32(x[n])
      y[3, n] = x[n] // 2
      y[4, n] = x[n] % 2
      y[5, n] = f16(near[n]) - 2048
      y[6, n] = bf16(near[n] - 1792) - 256
      y[7, n] = fp8(large[n])
      y[8, n] = where(x[n] > 0, 1, log(x[n] - 9) * 0 + inf) + where(x[n] > 9, inf - inf, 0) == 1
      half[n] = near[n]
      brain[n] = near[n] - 1792
      eight[n] = large[n]
    }
  }
}
"""


@every_backend
def test_ties_go_to_even_and_fp8_saturates(backend):
    y, half, brain, eight = function(ROUNDING, backend)(
        tensor([0.5, 1.5, 2.5, -0.5, -1.5, -2.75]),
        tensor([2049, 2051, 2053, 2049.5, 2050.5, 2048]),
        tensor([1000, -1000, INF, 17, 19, 0.3]),
    )
    expect(y[0], [0, 2, 2, 0, -2, -3])
    expect(y[1], [0, 1, 2, -1, -2, -3])
    expect(y[2], [0, 1, 2, 0, -1, -2])
    expect(y[3], [0, 0, 1, -1, -1, -2])
    expect(y[4], [0.5, 1.5, 0.5, 1.5, 0.5, 1.25])
    for rounded in y[5], y[6], half.float() - 2048, brain.float() - 256:
        expect(rounded, [0, 4, 4, 2, 2, 0])
    most = torch.finfo(eight.dtype).max
    for rounded in y[7], eight:
        expect(rounded, [most, -most, most, 16, 20, 0.3125])
    expect(y[8], [1, 1, 1, 0, 0, 0])


# Each with the function that it should equal.
BUILTINS = {
    "exp(x[n] / 4)": lambda x: (x / 4).exp(),
    "exp2(x[n] / 4)": lambda x: (x / 4).exp2(),
    "log(abs(x[n]))": lambda x: x.abs().log(),
    "log2(abs(x[n]))": lambda x: x.abs().log2(),
    "log1p(abs(x[n]))": lambda x: x.abs().log1p(),
    "sqrt(abs(x[n]))": lambda x: x.abs().sqrt(),
    "rsqrt(abs(x[n]))": lambda x: x.abs().rsqrt(),
    "sin(x[n])": torch.sin,
    "cos(x[n])": torch.cos,
    "tanh(x[n])": torch.tanh,
    "erf(x[n])": torch.erf,
    "sigmoid(x[n])": torch.sigmoid,
    "silu(x[n])": F.silu,
    "softplus(x[n])": F.softplus,
    "x[n] ** 3": lambda x: x**3,
    "abs(x[n]) ** 1.5": lambda x: x.abs() ** 1.5,
    "2 ** (x[n] / 4)": lambda x: 2 ** (x / 4),
    "min(max(x[n], -1), 2)": lambda x: x.clamp(-1, 2),
}


@every_backend
def test_builtins_hold_near_zero_and_far_from_it(backend):
    stores = "\n".join(f"y[{row}, n] = {text}" for row, text in enumerate(BUILTINS))
    text = f"""
    op builtins {{
      in  x: f32[N]
      out y: f32[{len(BUILTINS)}, N]
      kernel all {{
        parallel n in N by 16 {{
          {stores}
        }}
      }}
    }}"""
    x = tensor([-100, -12, -1.5, -1e-6, 0, 1e-6, 0.5, 3, 100])
    for got, (name, exact) in zip(function(text, backend)(x), BUILTINS.items(), strict=True):
        want = exact(x.double())
        assert torch.allclose(got.double(), want, rtol=1e-4, atol=1e-30), (name, got, want)


GUARDS = """
op guards {
  in  x: f32[M, N]
  in  at: i32[N]
  out shifted: f32[3, M, N]
  out scattered: f32[M, N] = 0
  kernel all {
    parallel m in M {
      axis n in N
      shifted[0, m, n] = x[m, n - 1] + 10 * x[m, n + 1]
      shifted[1, m, n] = exp(x[m - 1, n] * 1000 - x[m - 1, n] * 1000) + x[m + 1, n]
      shifted[2, m, n] = x[m, at[n]]
      scattered[m, at[n]] = x[m, n]
    }
  }
}
"""


@every_backend
def test_outside_a_tensor_reads_give_zero_and_stores_are_dropped(backend):
    x = tensor([[NAN] * 3, [1, 2, 3], [4, 5, 6], [NAN] * 3])[1:3]
    shifted, scattered = function(GUARDS, backend)(x, ints([-1, 3, 1]))
    expect(shifted[0], [[20, 31, 2], [50, 64, 5]])
    expect(shifted[1], [[5, 6, 7], [1, 1, 1]])
    expect(shifted[2], [[0, 0, 2], [0, 0, 5]])
    expect(scattered, [[0, 3, 0], [0, 6, 0]])


REDUCTIONS = """
op reductions {
  in  x: f32[M, N]
  in  lo, hi: i32[M]
  out folded: f32[M, 7]
  out shares, running: f32[M, N] = 0
  kernel all {
    parallel m in M {
      axis t in lo[m] .. hi[m] WALK
      folded[m, 0] = sum(t: 1)
      folded[m, 1] = sum(t: exp(x[m, t]))
      folded[m, 2] = max(t: x[m, t])
      folded[m, 3] = min(t: x[m, t])
      folded[m, 4] = logsumexp(t: x[m, t])
      folded[m, 5] = argmax(t: x[m, t])
      folded[m, 6] = sum(t: softmax(t: x[m, t]) * t)
      shares[m, t] = softmax(t: x[m, t])
      running[m, t] = cumsum(t: t)
    }
  }
}
"""


def reduction_cases():
    """Empty, reversed, all -inf, -inf but for the end, and all negative; NaN lies outside each."""
    x = torch.full((5, 7), NAN)
    x[2, 1:4] = x[3, :5] = -INF
    x[3, 5:] = 0
    x[4, 2:5] = -2
    return tensor(x.tolist()), ints([3, 5, 1, 0, 2]), ints([3, 2, 4, 7, 5])


def expect_reductions(folded, shares, running):
    expect(folded[:2], [0, 0, -INF, INF, -INF, -1, 0])
    expect(folded[2], [3, 0, -INF, -INF, -INF, 1, 0])
    expect(folded[3], [7, 2, 0, -INF, math.log(2), 5, 5.5], 1e-5)
    expect(folded[4], [3, 3 * math.exp(-2), -2, -2, math.log(3) - 2, 2, 3], 1e-5)
    expect(shares[:3], 0)
    expect(shares[3:], [[0, 0, 0, 0, 0, 0.5, 0.5], [0, 0, 1 / 3, 1 / 3, 1 / 3, 0, 0]], 1e-6)
    expect(running[:2], 0)
    expect(running[3:], [[0, 1, 3, 6, 10, 15, 21], [0, 0, 2, 5, 9, 0, 0]])


@every_backend
def test_reductions_over_nothing_and_over_minus_infinity(backend):
    expect_reductions(*function(REDUCTIONS.replace("WALK", "by 2"), backend)(*reduction_cases()))


@every_backend
@pytest.mark.slow_on_helion
def test_splitting_reductions_changes_nothing(backend):
    text = REDUCTIONS.replace("WALK", "by 2 split 4")
    expect_reductions(*function(text, backend)(*reduction_cases()))


RANKS = """
op ranks {
  in  x: f32[M, N]
  out value: f32[M, N + 2]
  out index: i32[M, N + 2]
  out best: i32[M]
  kernel all {
    parallel m in M by 2 {
      axis n in N
      axis s in N + 2
      value[m, s] = top(n: x[m, n], s)
      index[m, s] = argtop(n: x[m, n], s)
      best[m] = argmax(n: x[m, n])
    }
  }
}
"""


@every_backend
def test_ranks_of_ties_nans_and_past_the_end(backend):
    rows = [
        [1, 3, 3, -2, 1],
        [NAN, -INF, INF, NAN, -INF],
        [NAN] * 5,
        [-INF] * 5,
        [-0.0, 0.0, -1, -0.0, -3],
    ]
    value, index, best = function(RANKS, backend)(tensor(rows))
    order = [[1, 2, 0, 4, 3], [2, 1, 4, 0, 3], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4], [0, 1, 3, 2, 4]]
    assert index.tolist() == [[*row, -1, -1] for row in order]
    assert best.tolist() == [1, 2, 0, 0, 0]
    expect(value[:, :5], tensor(rows).gather(1, ints(order).long()))
    expect(value[:, 5:], -INF)


PADDING = """
op padding {
  in  a: f32[M, K]
  in  b: f32[K, N]
  in  used: i32[1]
  out plain, lifted: f32[M, N]
  out total: f32[M]
  kernel products {
    parallel m in M by 16, n in N by 16 {
      axis k in used[0] by 16
      plain[m, n] = sum(k: a[m, k] * b[k, n])
      lifted[m, n] = sum(k: (1 / a[m, k]) * (b[k, n] + 1))
    }
  }
  kernel both {
    parallel m in M {
      axis i, j in used[0]
      total[m] = sum(i, j: a[m, i] + j) + max(i, j: -a[m, i] - j)
    }
  }
}
"""


@every_backend
def test_padding_and_unread_nans_stay_out_of_products(backend):
    a, b = tensor([[2, 4, NAN], [1, 1, INF]]), tensor([[1, 3], [7, -1], [NAN, INF]])
    plain, lifted, total = function(PADDING, backend)(a, b, ints([2]))
    expect(plain, [[30, 2], [8, 2]])
    expect(lifted, [[3, 2], [10, 4]], 1e-5)
    expect(total, [12, 5])


GAPS = """
op gaps {
  in  w: f32[M, T]
  in  v: f32[T, N]
  in  lo, hi: i32[M]
  out y: f32[M, N]
  kernel products {
    parallel m in M by 16, n in N by 16 {
      axis t in lo[m] .. hi[m] by 16
      y[m, n] = sum(t: w[m, t] * v[t, n])
    }
  }
}
"""


@every_backend
@pytest.mark.parametrize("walk, width", [("T by 32", 256), ("m + 1 by 32", 128), ("T", 64)])
@pytest.mark.slow_on_helion
def test_fp8_values_beside_a_softmax_keep_their_columns(backend, walk, width):
    text = f"""op picks {{
      in  v: fp8[T, D]
      out y: f32[M, D]
      const M = 5
      kernel all {{
        parallel m in M by 16 {{
          axis t in {walk}
          axis d in {width}
          y[m, d] = sum(t: softmax(t: where(t == m, 0, -inf)) * v[t, d])
        }}
      }}
    }}"""
    v = whole_numbers(40, width, dtype=torch.float8_e4m3fn)
    expect(function(text, backend)(v), v[:5].float())


@every_backend
@pytest.mark.slow_on_helion
def test_a_softmax_of_a_constant_weighs_each_range_evenly(backend):
    text = edited(GAPS, "w[m, t] *", "softmax(t: w[m, 0]) *")
    w, v = tensor([[1] * 40, [5] * 40]), tensor([[t, 1] for t in range(40)])
    y = function(text, backend)(w, v, ints([0, 0]), ints([40, 21]))
    expect(y, [[19.5, 1], [10, 1]], 1e-5)


@every_backend
@pytest.mark.slow_on_helion
def test_a_nan_between_the_ranges_of_a_tile_stays_out_of_its_product(backend):
    w, v = tensor([[1, 2, 3, 4], [5, 6, 7, 8]]), tensor([[1, 2], [NAN, INF], [3, 4], [1, -1]])
    expect(function(GAPS, backend)(w, v, ints([0, 2]), ints([1, 4])), [[1, 2], [29, 20]])
