"""`quantile`, and ranking along a long axis, against sorting in plain PyTorch."""

import math

import pytest
import torch

from codegen.ir.op import Case
from codegen.planner.work import work_of
from tests.support import DEVICE, build
from tests.support.calling import edited, expect, function, ints, tensor, variants, whole_numbers

INF, NAN = math.inf, math.nan


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(DEVICE)


QUANTILE = """
op cut {
  in  x, w: f32[M, N]
  in  p: f32[M, P]
  out y: f32[M, P]
  kernel k {
    parallel m in M {
      axis n in N
      axis s in min(P, 8)
      y[m, s] = quantile(n: x[m, n], w[m, n], p[m, s])
    }
  }
}
"""


def quantiles(x, w, p):
    """By the definition."""
    above = torch.where(x[:, None, :] >= x[:, :, None], w[:, None, :], 0).sum(2)
    enough = (above[:, None, :] >= p[:, :, None]) & ~x.isnan()[:, None, :]
    return torch.where(enough, x[:, None, :], -INF).amax(2)


@variants(QUANTILE, "n in N", "n in min(N, 8)", "n in N", "n in N by 4 split 2")
def test_the_corners_of_quantile(text, backend):
    x = tensor([[3, -0.0, 0, INF, -INF, 3, -1e-40], [NAN, 1, -3e38, NAN, 1 + 2**-23, 2, 2]])
    w = tensor([[1, 2, 1, 0, 1, 1, 1], [NAN, 1, 1, 9, 1, 0, 0]])
    p = tensor([[0, 1, 2.5, 6, 7, NAN], [-1, 0.5, 2, 3, 3.5, INF]])
    want = [[INF, 3, 0, x[0, -1], -INF, -INF], [2, 1 + 2**-23, 1, x[1, 2], -INF, -INF]]
    expect(function(text, backend)(x, w, p), want)
    expect(quantiles(x, w, p), want)


TOP_K = """
op kth {
  in  x: bf16[M, N]
  in  k, count: i32[M]
  out y: f32[M]
  kernel k {
    parallel m in M {
      axis n in 3 .. count[m]
      y[m] = quantile(n: x[m, n], 1, k[m])
    }
  }
}
"""


@variants(TOP_K, "count[m]", "count[m]", "count[m] split auto")
def test_a_quantile_among_the_largest_elements_and_beyond_them(text, backend):
    x, ks, counts = normal(5, 9000).bfloat16(), [50, 700, 40, 0, 9], [9000, 8000, 9000, 0, 11]
    x[2, 3::2048] = x[2, 4::2048] = 9  # the largest share their slots
    x[:, :3] = NAN
    rows = [
        row[3:count].float().sort(descending=True)[0] for row, count in zip(x, counts, strict=True)
    ]
    want = [row[k - 1] if 0 < k <= len(row) else -INF for row, k in zip(rows, ks, strict=True)]
    expect(function(text, backend)(x, ints(ks), ints(counts)), want)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["reference", "triton", "helion"])
@pytest.mark.parametrize("count", [0, 1, 64, 128256, 300000])
def test_quantiles_of_any_length(backend, count):
    x, w = normal(1, count), whole_numbers(1, count).abs()
    p = tensor([[0, 1, 60, count, 2 * count, 5 * count]])
    values, order = x[0].sort(descending=True)
    want = torch.cat([values, tensor([-INF])])[torch.searchsorted(w[0, order].cumsum(0), p)]
    expect(function(QUANTILE, backend)(x, w, p), want)


SORTED = """
op in_order {
  in  x: i32[M, N]
  out y: f32[M, N]
  kernel k {
    parallel m in M by 2 {
      axis n in N by 4
      y[m, n] = quantile(n: cumsum(n: x[m, n]), true, n + 1)
    }
  }
}
"""


@pytest.mark.slow
@variants(SORTED, "N by 4", "min(N, 8)")
def test_the_share_may_lie_along_the_axis_itself(text, backend):
    x = whole_numbers(3, 7, dtype=torch.int32)
    expect(function(text, backend)(x), x.cumsum(1).sort(descending=True)[0])


TOP = """
op best {
  const K = 64
  in  x: f32[M, N]
  in  k: i32[M]
  out value: f32[M, K]
  out index: i32[M, K]
  out last: i32[M]
  kernel k {
    parallel m in M {
      axis n in N
      axis s in K
      value[m, s] = top(n: x[m, n], s)
      index[m, s] = argtop(n: x[m, n], s)
      last[m] = argtop(n: x[m, n], k[m])
    }
  }
}
"""


def check_top(text, backend, x, count, ranks):
    value, index, last = function(text, backend, K=count)(x, ints(ranks))
    order = (
        x.double().nan_to_num(-1e300, 1e200, -1e200).argsort(dim=1, descending=True, stable=True)
    )
    expect(value, torch.nn.functional.pad(x.gather(1, order), (0, count), value=-INF)[:, :count])
    order = torch.nn.functional.pad(order, (0, count + max(ranks)), value=-1)
    expect(index, order[:, :count])
    expect(last, [row[k] if k >= 0 else -1 for row, k in zip(order, ranks, strict=True)])


@variants(TOP, "n in N", "n in N", "n in N split 2")
def test_top_of_a_long_axis(text, backend):
    x = whole_numbers(3, 9000)  # nearly all are ties
    x[1, 5::2048], x[1, 6::2048], x[2], x[2, 4097] = 7, 7, NAN, -INF
    check_top(text, backend, x, 9, [12, -1, 1])
    check_top(text, backend, x[:, :5], 9, [4, 5, 0])


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["triton", "helion"])
@pytest.mark.parametrize("split", ["", " split auto"])
@pytest.mark.parametrize("count", [0, 1, 128256])
def test_top_64_of_a_vocabulary(backend, split, count):
    check_top(edited(TOP, "n in N", f"n in N{split}"), backend, normal(2, count), 64, [63, 100])


def test_top_64_reads_a_long_axis_about_once_and_can_be_split():
    built = build(edited(edited(TOP, "k[m])", "0)"), "n in N", "n in N split 4"))
    assert not built.warnings and any(kernel.part for kernel in built.plan.kernels)
    read = sum(x.cost.bytes for x in work_of(built.plan, Case({"M": 1, "N": 128256}, {})))
    assert read < 3 * 4 * 128256
