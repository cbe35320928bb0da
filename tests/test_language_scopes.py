"""A name means what it meant where it was written: axes, named values and `positions`."""

import math

import pytest
import torch

from tests.support import DEVICE
from tests.support.calling import every_backend, expect, function, ints, tensor

RANKED = """
op ranked {
  in  x: f32[M, N]
  in  w: f32[N]
  out y: f32[M]
  kernel k {
    parallel m in M {
      axis n in N WALK
      y[m] = VALUE
    }
  }
}
"""


@every_backend
@pytest.mark.parametrize(
    ("walk", "value", "want"),
    [
        ("by 4 split 2", "sum(n: top(n: x[m, n], n) * w[n])", 120),
        ("by 2 split 4", "sum(n: x[m, argtop(n: -x[m, n], N - 1 - n)] * w[n])", 120),
        ("by 4 split 2", "max(n: top(n: x[m, n] * w[n], n // 2) - w[n])", 63),
        ("by 2", "sum(n: sum(n: x[m, n]) * top(n: x[m, n], n))", 36 * 36),
    ],
)
@pytest.mark.slow_on_helion
def test_a_rank_is_outside_the_scope_of_its_own_axis(backend, walk, value, want):
    text = RANKED.replace("WALK", walk).replace("VALUE", value)
    expect(function(text, backend)(tensor([range(1, 9)]), tensor(range(1, 9))), want)


NAMED = """
op named {
  inout s: f32[M, N]
  out   y: f32[M, 2, N]
  kernel k {
    parallel m in M {
      axis n in N by 4
      a = READ
      LOOPS
    }
  }
}
"""


@every_backend
@pytest.mark.parametrize(
    ("read", "loops", "want"),
    [
        ("s[m, n]", "for t in 2 { s[m, n] = a + 1 \n y[m, t, n] = a }", 1),
        ("s[m, n]", "for t in 2 { y[m, t, n] = a \n for u in 3 { s[m, n] = a + u } }", 2),
        ("cumsum(n: s[m, n])", "for t in 2 { s[m, n] += a + 1 \n y[m, t, n] = a }", 2),
    ],
    ids=["store", "nested", "add"],
)
@pytest.mark.slow_on_helion
def test_no_later_store_changes_a_named_value(backend, read, loops, want):
    s = tensor([[0] * 9] * 2)
    expect(function(NAMED.replace("READ", read).replace("LOOPS", loops), backend)(s), 0)
    expect(s, want)


MOVED = """
op moved {
  inout ids: i32[M]
  in    x: f32[E]
  kernel k {
    parallel e in E, m in positions(ids, VALUE) by 2 { ids[m] = e + 2 }
  }
}
"""


@every_backend
@pytest.mark.parametrize(("value", "want"), [("e + 1", 2), ("e", 3), ("ids[0] + e", 2)])
@pytest.mark.slow_on_helion
def test_positions_are_those_that_the_kernel_began_with(backend, value, want):
    ids = ints([1] * 5)
    function(MOVED.replace("VALUE", value), backend)(ids, tensor([0] * 6))
    expect(ids, want)


@every_backend
def test_a_range_is_that_which_the_kernel_began_with(backend):
    text = """op cleared {
      inout s: i32[B, N]
      kernel k { parallel b in B, t in s[b, 0] by 2 { s[b, t] = 0 } }
    }"""
    s = ints([[7] * 9, [2] * 9])
    function(text, backend)(s)
    expect(s, [[0] * 7 + [7] * 2, [0] * 2 + [2] * 7])


SCALED = """
op scaled {
  DYNAMIC
  in  x: f32[M, N]
  in  other: f32[D]
  out y: f32[M, N]
  out mean, total: f32[M]
  kernel k {
    parallel m in M {
      axis n in N by 4
      y[m, n] = softmax(n: x[m, n] * FACTOR)
      mean[m] = sum(n: softmax(n: x[m, n] * FACTOR) * x[m, n])
      total[m] = logsumexp(n: x[m, n] * FACTOR)
    }
  }
}
"""


@every_backend
@pytest.mark.parametrize(("factor", "dynamic"), [("D", ""), ("sqrt(D) * 2", "dynamic D")])
@pytest.mark.slow_on_helion
def test_a_size_that_scales_a_softmax_may_be_zero(backend, factor, dynamic):
    run = function(SCALED.replace("FACTOR", factor).replace("DYNAMIC", dynamic), backend)
    x = tensor([[1, 2, 3, 4, 5]])
    y, mean, total = run(x, tensor([]))
    expect(y, 0.2, within=1e-6)
    expect(mean, 3, within=1e-6)
    expect(total, math.log(5), within=1e-6)
    expect(run(x, torch.zeros(4, device=DEVICE))[0], (x * 4).softmax(-1), within=1e-6)


@every_backend
def test_an_empty_sum_is_zero_whatever_scalar_is_its_factor(backend):
    text = """op empty {
      in  x: f32[M, N]
      in  scale: f32
      out y: f32[M]
      kernel k { parallel m in M { axis n in N \n y[m] = sum(n: x[m, n] * scale) } }
    }"""
    expect(function(text, backend)(tensor([[]]), math.inf), 0)


@every_backend
def test_a_var_does_not_change_what_it_began_as(backend):
    text = """op begun {
      in  a: i64[M]
      out y: i64[M, 4]
      kernel k {
        parallel m in M by 2 {
          first = a[m]
          var p = first
          var q = first
          var r = m
          for t in 3 { p = p * 2 \n q = q + 1 \n r = first }
          y[m, 0] = first \n y[m, 1] = p \n y[m, 2] = q \n y[m, 3] = r + m
        }
      }
    }"""
    expect(function(text, backend)(ints([1, 5]).long()), [[1, 8, 4, 1], [5, 40, 8, 6]])


@every_backend
def test_a_product_for_each_row_reads_only_that_rows_range(backend):
    text = """op banded {
      in  a: f32[T, T, P]
      in  b: f32[T, T, Q]
      out y: f32[T, P, Q]
      kernel k {
        parallel i in T by 4, p in P by 16, q in Q by 16 {
          axis j in i + 1 by 16
          y[i, p, q] = sum(j: a[i, j, p] * b[i, j, q])
        }
      }
    }"""
    read = torch.ones(4, 4, device=DEVICE).tril().bool()[:, :, None].expand(4, 4, 2)
    a = torch.where(read, 1.0, math.nan)
    expect(function(text, backend)(a, a), tensor([1, 2, 3, 4])[:, None, None])
