"""The corners of statements: the order of stores, snapshots, vars, loops and their bounds."""

import math

import pytest
import torch

from tests.support.calling import every_backend, expect, function, ints, tensor, whole_numbers

SNAPSHOTS = """
op snapshots {
  inout a, b, flipped, centred, shifted: f32[M, N]
  out   old: f32[M, N]
  kernel all {
    parallel m in M {
      axis n in N WALK
      first = a[m, n]
      a[m, n] = b[m, n]
      b[m, n] = first
      old[m, n] = first
      flipped[m, n] = flipped[m, N - 1 - n]
      centred[m, n] = centred[m, n] - sum(n: centred[m, n])
      shifted[m, n + 1] = shifted[m, n]
    }
  }
}
"""


@every_backend
@pytest.mark.parametrize("walk", ["", "by 2"], ids=["whole", "tiled"])
def test_an_inout_is_read_as_it_was(backend, walk):
    a, b, flipped, centred, shifted = (tensor([[1, 2, 3, 4, 5]] * 2) for _ in range(5))
    b *= 10
    old = function(SNAPSHOTS.replace("WALK", walk), backend)(a, b, flipped, centred, shifted)
    expect(a, [10, 20, 30, 40, 50])
    expect(b, [1, 2, 3, 4, 5])
    expect(old, [1, 2, 3, 4, 5])
    expect(flipped, [5, 4, 3, 2, 1])
    expect(centred, [-14, -13, -12, -11, -10])
    expect(shifted, [1, 1, 2, 3, 4])


STORES = """
op stores {
  in    x: f32[M, N]
  in    bin: i32[M]
  inout kept: f32[M, N]
  inout sums: f32[3, N]
  out   twice, mirrored: f32[M, N]
  out   counts: i32[3] = 0
  out   visits: i32[1] = 0
  kernel all {
    parallel m in M by 2 {
      axis n in N by 2
      twice[m, n] = 1
      twice[m, n] = 2 when x[m, n] > 0
      mirrored[m, n] = x[m, n]
      mirrored[m, N - 1 - n] = n when n < 2
      kept[m, n] = x[m, n] when x[m, n] < 0 and m != 2
      sums[bin[m], n] += x[m, n] when n != 1
      counts[bin[m]] += 1
      visits[0] += 1
    }
  }
}
"""


@every_backend
def test_stores_happen_in_order_and_adds_once_for_each_iteration(backend):
    x = tensor([[1, -2, 3], [-4, 5, 6], [-7, 8, -9], [1, 1, 1], [2, 2, -2]])
    kept, sums = tensor([[9] * 3] * 5), tensor([[100] * 3] * 3)
    run = function(STORES, backend)
    twice, mirrored, counts, visits = run(x, ints([2, 2, 0, -1, 3]), kept, sums)
    expect(twice, [[2, 1, 2], [1, 2, 2], [1, 2, 1], [2, 2, 2], [2, 2, 1]])
    expect(mirrored, [[1, 1, 0], [-4, 1, 0], [-7, 1, 0], [1, 1, 0], [2, 1, 0]])
    expect(kept, [[9, -2, 9], [-4, 9, 9], [9, 9, 9], [9, 9, 9], [9, 9, -2]])
    expect(sums, [[93, 100, 91], [100, 100, 100], [97, 100, 109]])
    expect(counts, [1, 0, 2])
    expect(visits, [5])


LOOPS = """
op loops {
  in  steps: i32[M]
  out y: f32[M, 6]
  out trail: i32[M, 4] = 0
  kernel all {
    parallel m in M TILE {
      var a = 0
      var b = 1
      var left = 1
      var right = 2
      var halved = 1
      var digits = 0
      for c in steps[m] {
        trail[m, c] = b
        following = a + b
        a = b
        b = following
        held = left
        left = right
        right = held
        halved = halved / 2
        var inner = 0
        for d in c + 1 {
          inner = inner + d + 1
        }
        digits = digits * 100 + inner
      }
      y[m, 0] = a
      y[m, 1] = b
      y[m, 2] = left
      y[m, 3] = right
      y[m, 4] = halved
      y[m, 5] = digits
    }
  }
}
"""


@every_backend
@pytest.mark.parametrize("tile", ["", "by 4"], ids=["scalar", "tiled"])
@pytest.mark.slow_on_helion
def test_vars_swap_widen_and_nest_for_as_many_steps_as_each_row_has(backend, tile):
    y, trail = function(LOOPS.replace("TILE", tile), backend)(ints([0, -2, 1, 4, 3]))
    expect(y[:2], [0, 1, 1, 2, 1, 0])
    expect(y[2:], [[1, 1, 2, 1, 0.5, 1], [3, 5, 1, 2, 0.0625, 1030610], [2, 3, 2, 1, 0.125, 10306]])
    expect(trail, [[0] * 4, [0] * 4, [1, 0, 0, 0], [1, 1, 2, 3], [1, 1, 2, 0]])


SEGMENTS = """
op segments {
  in  x: f32[N]
  in  ends: i32[B + 1]
  out y: f32[N] = 0
  out sizes: i32[B] = 0
  kernel all {
    parallel b in B, t in ends[b] .. ends[b + 1] by 2 {
      y[t] = x[t] * (b + 1) + t - ends[b]
      sizes[b] += 1
    }
  }
}
"""


@every_backend
def test_a_parallel_range_with_loaded_bounds(backend):
    run = function(SEGMENTS, backend)
    y, sizes = run(tensor([100] * 90), ints([1, 1, 4, 5, 88]))
    expect(y, [0, 200, 201, 202, 300, *range(400, 483), 0, 0])
    expect(sizes, [0, 3, 1, 83])
    y, sizes = run(tensor([100] * 90), ints([9, 7, 7, 3, 0]))
    assert not y.any() and not sizes.any()


WINDOWS = """
op windows {
  const W = 5
  in  x: f32[T, D]
  out behind, ahead, mean: f32[T, D]
  kernel all {
    parallel i in T by 16, d in D by 16 {
      axis j in i - W + 1 .. i + 1 by 16
      axis later in i + 1 .. T by 16
      behind[i, d] = sum(j: (i - j + 1) * x[j, d])
      ahead[i, d] = max(later: x[later, d] - later)
      mean[i, d] = sum(j: softmax(j: where(j >= 0, 0, -inf)) * x[j, d])
    }
  }
}
"""


@every_backend
def test_two_ragged_tiles_of_one_size_keep_their_own_masks(backend):
    text = """op taps {
      in  x: f32[T, D]
      out y: f32[T, D]
      kernel all {
        parallel t in T by 16, d in D by 16 {
          axis j in 2
          y[t, d] = sum(j: x[t + j - 1, d])
        }
      }
    }"""
    y = function(text, backend)(tensor([[1] * 12] * 21))
    expect(y, [[1] * 12] + [[2] * 12] * 20)


@every_backend
@pytest.mark.slow_on_helion
def test_a_loaded_subscript_between_tiles(backend):
    text = """op between {
      in  x: f32[A, P, M, N]
      in  ids: i32[P]
      in  lengths: i32[G]
      out y: f32[P, M, N]
      kernel all {
        parallel g in G, p in positions(ids, g) {
          axis m in M by 4
          axis n in N by 4
          axis a in lengths[g] by 4
          y[p, m, n] = sum(a: x[a, p, m, n])
        }
      }
    }"""
    x = whole_numbers(5, 2, 6, 3)
    y = function(text, backend)(x, ints([1, 0]), ints([5, 2]))
    expect(y, torch.stack([x[:2, 0].sum(0), x[:, 1].sum(0)]))


@every_backend
@pytest.mark.slow_on_helion
def test_a_window_slides_with_each_row_and_not_with_its_tile(backend):
    x = whole_numbers(37, 3)
    behind, ahead, mean = function(WINDOWS, backend)(x)
    for i in range(37):
        window = range(max(i - 4, 0), i + 1)
        expect(behind[i], sum((i - j + 1) * x[j] for j in window))
        expect(mean[i], x[list(window)].mean(0), 1e-5)
        later = [x[j] - j for j in range(i + 1, 37)]
        expect(ahead[i], torch.stack(later).amax(0) if later else -math.inf)


AWKWARD = """
op max {
  const None = 2
  type float = f32 | f16
  dynamic range
  in  lambda, tl: float[range, len]
  in  torch: f32 = None
  in  options, _x: float[len]
  out hl, min: float[range, len]
  tmp triton: f32[range]
  def int(class, abs) = class - abs
  kernel launch {
    parallel l in range by 2 {
      axis import in len
      triton[l] = sum(import: lambda[l, import])
    }
  }
  kernel for_ {
    parallel l in range {
      axis if in len by 2
      max = int(tl[l, if], options[if])
      lambda_ = max * torch
      _device = _x[if]
      math = exp(0 * _device)
      hl[l, if] = lambda_ + triton[l] * math
      min[l, if] = where(max > 0, _device, lambda[l, if])
    }
  }
}
"""


@every_backend
@pytest.mark.parametrize("name", ["max", "sum"])
def test_names_that_python_and_the_back_ends_use(backend, name):
    run = function(AWKWARD.replace("op max", f"op {name}"), backend)
    given = {"lambda_": tensor([[1, 2, 3]]), "tl": tensor([[5, 1, 9]])}
    given |= {"options": tensor([1, 2, 3]), "_x_": tensor([7, 8, 9])}
    first, second = run(**given)
    expect(first, [[14, 4, 18]])
    expect(second, [[7, 2, 9]])
    expect(run(**given, torch=0.5)[0], [[8, 5.5, 9]])


@pytest.mark.slow_on_helion
@every_backend
def test_a_loaded_subscript_before_three_tiles(backend):
    text = """op pick {
      in  x: f32[2, A, A, A]
      in  row: i32[1]
      out y: f32[A, A, A]
      kernel k {
        parallel i in A by 2, j in A by 2, l in A by 2 { y[i, j, l] = x[row[0], i, j, l] }
      }
    }"""
    x = whole_numbers(2, 3, 3, 3)
    expect(function(text, backend)(x, ints([1])), x[1])
