"""`at`, `linear_scan`, `solve`, and defs that take tensors, against plain PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F

from codegen.diagnostics import SpecError
from codegen.ir import tile
from tests.support import DEVICE, build
from tests.support.calling import (
    edited,
    every_backend,
    expect,
    function,
    ints,
    kernel_backends,
    variants,
    whole_numbers,
)
from tests.support.offline import compiled, job_for

INF, NAN = math.inf, math.nan


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


AT = """
op moved {
  in  x: f32[M, 12]
  in  place: i64[M, 12]
  out y: f32[8, M, 12]
  out n: i32[2, M, 12]
  def beside(t, row, column) = t[row, column - 1] + t[row, column + 1]
  def around(t, row, column) = beside(t, row, column) + t[row, column]
  kernel k {
    parallel m in M by 2 {
      axis i, j in 12
      total = cumsum(i: x[m, i])
      y[0, m, j] = at(i: total, j)
      y[1, m, i] = at(i: total, i - 1)
      y[2, m, j] = at(i: total, 11)
      y[3, m, j] = at(i: total, place[m, j])
      y[4, m, j] = at(i: x[m, i] + i, place[m, j])
      y[5, m, i] = at(i: sum(j: x[m, j] * (j <= i)), 11 - i)
      y[6, m, j] = at(i: 3, j + 2)
      y[7, m, i] = around(x, m, i)
      n[0, m, j] = at(i: total > 0, j + 1)
      n[1, m, j] = at(i: cumsum(i: i), m)
    }
  }
}
"""


@variants(AT, "j in 12", "j in 12 by 4", "j in 12")
def test_at(text, backend):
    x, steps = whole_numbers(3, 12), torch.arange(12, device=DEVICE)
    place = whole_numbers(3, 12, dtype=torch.int64, seed=1) * 3 + 4
    place[0, 0] = 2**32 + 1
    y, n = function(text, backend)(x, place)
    total, inside = x.cumsum(1), (place >= 0) & (place < 12)
    expect(y[0], total)
    expect(y[1], total - x)
    expect(y[2], total[:, -1:])
    expect(y[3], total.gather(1, place * inside) * inside)
    expect(y[4], (x + steps).gather(1, place * inside) * inside)
    expect(y[5], total.flip(1))
    expect(y[6], 3 * (steps < 10))
    expect(y[7], F.pad(x, (1, 1)).unfold(1, 3, 1).sum(2))
    expect(n[0], F.pad(total[:, 1:] > 0, (0, 1)))
    expect(n[1], [[0], [1], [3]])


AT_VAR = """
op rotate {
  in  x: f32[B, N, D]
  in  count: i32[B]
  out y: f32[B, N, D]
  out z: f32[B, N, N]
  kernel k {
    parallel b in B {
      axis i, j in 1 .. min(count[b], N)
      axis d in D
      var state = x[b, i, d]
      for t in 2 {
        state = at(i: state, i + 1) + at(d: state, 0)
      }
      y[b, j, d] = at(i: state, j)
      z[b, i, j] = at(d: at(i: state, i + j - 2), j)
    }
  }
}
"""


@every_backend
@pytest.mark.slow_on_helion
def test_at_reads_a_var_over_a_ragged_range(backend):
    x, counts = whole_numbers(3, 6, 5), [6, 4, 0]
    x[1, 4:] = x[:, 0] = NAN
    y, z = function(AT_VAR, backend)(x, ints(counts))
    for b, count in enumerate(counts[:2]):
        state = x[b, 1:count]
        for _ in range(2):
            state = F.pad(state[1:], (0, 0, 0, 1)) + state[:, :1]
        expect(y[b, 1:count], state)
        padded, steps = F.pad(state, (0, 1, 1, 9)), range(1, count)
        expect(z[b, 1:count, 1:count], [[padded[i + j - 2, j] for j in steps] for i in steps])


SCAN = """
op scan {
  in  a: f32[M, N]
  in  x: f32[M, N, D]
  in  start: i32[M]
  out y, late: f32[M, N, D] = 0
  out run: i32[M, N] = 0
  out both: f32[M, D]
  kernel k {
    parallel m in M by 2 {
      axis i in start[m] .. N by 4
      axis d in D by 2
      s = linear_scan(i: a[m, i], x[m, i, d])
      y[m, i, d] = s
      late[m, i, d] = at(i: s, i - 2)
      run[m, i] = linear_scan(i: a[m, i] != 0, 1)
      both[m, d] = sum(i: sum(d: s))
    }
  }
}
"""


@variants(SCAN, "start[m] .. N by 4", "start[m] .. N by 4", "max(start[0], 0) .. 9")
def test_linear_scan(text, backend):
    a, x = whole_numbers(3, 9) / 2, whole_numbers(3, 9, 3, seed=1)
    starts = [1, 6, 9] if "by 4" in text else [1] * 3
    want, run = torch.zeros_like(x), torch.zeros_like(a)
    for m, start in enumerate(starts):
        a[m, :start] = x[m, :start] = NAN
        for i in range(start, 9):
            want[m, i] = a[m, i] * want[m, i - 1] + x[m, i]
            run[m, i] = (a[m, i] != 0) * run[m, i - 1] + 1
    got = function(text, backend)(a, x, ints(starts))
    expect(got[0], want)
    expect(got[1], F.pad(want[:, :-2], (0, 0, 2, 0)))
    expect(got[2], run)
    expect(got[3], want.sum((1, 2))[:, None])


GROWING = """
op growing {
  in  x: f32[M, N]
  out y: f32[M, N]
  kernel k {
    parallel m in M {
      axis i in N by 8
      y[m, i] = linear_scan(i: 2.0 ** 100, x[m, i])
    }
  }
}
"""


@pytest.mark.parametrize("backend", ["reference", "triton"])
def test_factors_whose_product_overflows_leave_zeros_alone(backend):
    x = F.pad(torch.ones(1, 2, device=DEVICE), (12, 0))
    expect(function(GROWING, backend)(x), [0] * 12 + [1, 2.0**100])


SOLVE = """
op solved {
  const C = 8
  in  a: f32[T, T]
  in  x: bf16[T, D]
  out y: f32[T, D]
  out z: f32[T]
  kernel k {
    parallel c in cdiv(T, C) {
      axis i, j in c * C .. min(c * C + C, T)
      axis d in D
      y[i, d] = solve(i, j: a[i, j], x[i, d])
      z[i] = solve(i, j: a[i, j], 1)
    }
  }
}
"""


def check_solve(backend, chunk, a):
    count = len(a)
    x, same = normal(count, 5, seed=1).bfloat16(), torch.arange(count, device=DEVICE) // chunk
    lower = (a * (same[:, None] == same)).tril(-1).double()
    inverse = torch.linalg.inv(torch.eye(count, device=DEVICE) - lower)
    y, z = function(SOLVE, backend, C=chunk)(a.tril(-1) + torch.full_like(a, NAN).triu(), x)
    expect(y, inverse @ x.double(), 2e-5)
    expect(z, inverse.sum(1), 2e-5)


@every_backend
def test_a_short_solve(backend):
    check_solve(backend, 6, normal(15, 15) / 4)


@pytest.mark.slow_on_helion
@every_backend
def test_a_long_solve(backend):
    check_solve(backend, 70, normal(11, 11) / 4)


@pytest.mark.slow_on_helion
@every_backend
def test_a_solve_stays_exact_where_the_powers_of_its_matrix_are_huge(backend):
    check_solve(backend, 64, -torch.ones(70, 70, device=DEVICE))


@pytest.mark.slow
@every_backend
@pytest.mark.parametrize(("chunk", "count"), [(1, 3), (2, 3), (16, 1), (33, 70), (200, 210)])
def test_solves_of_other_lengths(backend, chunk, count):
    check_solve(backend, chunk, normal(count, count) / 16)


def test_two_solves_share_an_inverse_that_stays_in_registers():
    (plan,) = build(SOLVE, {"C": 64}).plan.kernels
    assert len(tile.values_in(tile.Matmul, plan.program.body)) == 2 * 5 + 1
    assert not tile.values_in(tile.Take, plan.program.body)


def test_a_solve_needs_a_bound_on_its_length():
    with pytest.raises(SpecError, match="a `solve` runs along `i`, whose length has no bound"):
        build(edited(SOLVE, "min(c * C + C, T)", "i32(a[0, 0])"))


SPREAD = """
op spread {
  in  n: f32[P, B, A]
  in  place: i32[Q]
  out y: f32[P, B, Q]
  out z: f32[P, Q, B]
  kernel k {
    parallel p in P by 2, q in Q by 64, b in B by 4 {
      axis a in A
      y[p, b, q] = at(a: cumsum(a: n[p, b, a]), q - 1)
      z[p, q, b] = at(a: cumsum(a: n[p, b, a]), place[q])
    }
  }
  bench P = 8, B = 8, A = 16, Q = 256
  bench P = 8, B = 8, A = 1, Q = 256
}"""


@pytest.mark.slow_on_helion
@every_backend
@pytest.mark.parametrize("length", [1, 6])
def test_at_takes_more_places_than_the_axis_has(backend, length):
    n, place = whole_numbers(3, 5, length), ints([q % length for q in range(9)])
    y, z = function(SPREAD, backend)(n, place)
    expect(y, F.pad(n.cumsum(2), (1, 8 - length)))
    expect(z, n.cumsum(2)[..., place].mT)


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("arch", ["sm90", "gfx942"])
@pytest.mark.parametrize("bench", [0, 1])
def test_so_many_places_compile(backend, arch, bench):
    assert compiled(job_for(build(SPREAD), backend, bench), arch)
