"""Ragged work is shared evenly, by decisions that are made on the device."""

import itertools

import pytest
import torch

from codegen.harness import modules
from tests.support import DEVICE
from tests.support.calling import (
    capture,
    expect,
    fresh_module,
    function,
    ints,
    kernel_backends,
    whole_numbers,
    with_line,
)

SUMS = """
op sums {
  dynamic B, T
  in  x: f32[T, D]
  in  cu: i32[B + 1]
  out y: f32[B, D]
  kernel k {
    parallel b in B {
      axis t in cu[b] .. cu[b + 1] by 4 split auto
      axis d in D
      y[b, d] = sum(t: x[t, d]) + b
    }
  }
}
"""

PREFIXES = """
op prefixes {
  dynamic B, T
  in  x: f32[T, D]
  in  cu: i32[B + 1]
  out y: f32[T, D] = 0
  kernel k {
    parallel b in B, i in cu[b] .. cu[b + 1] by 16 {
      axis j in cu[b] .. i + 1 by 16
      axis d in D
      y[i, d] = sum(j: x[j, d]) + b
    }
  }
}
"""

BATCHES = {
    "skewed": [3, 0, 90, 1, 17],
    "all empty": [0, 0, 0],
    "one": [41],
    "none": [],
    "two groups": [0] * 126 + [2, 19, 35, 0, 1],
}


def batch(lengths):
    bounds = [0, *itertools.accumulate(lengths)]
    return whole_numbers(sum(lengths) + 3, 2), ints(bounds), list(itertools.pairwise(bounds))


def sums(x, ranges):
    rows = [x[lo:hi].sum(0) + b for b, (lo, hi) in enumerate(ranges)]
    return torch.stack(rows) if rows else x[:0]


def prefixes(x, ranges):
    y = torch.zeros_like(x)
    for b, (lo, hi) in enumerate(ranges):
        y[lo:hi] = x[lo:hi].cumsum(0) + b
    return y


OPS = {
    "split": (with_line(SUMS, "schedule k { split t = 2 }"), sums),
    "packed": (PREFIXES, prefixes),
}


@pytest.mark.slow_on_helion
@kernel_backends
@pytest.mark.parametrize("name", OPS)
def test_any_batch_gives_the_right_values(backend, name):
    text, want = OPS[name]
    for lengths in BATCHES.values():
        x, cu, ranges = batch(lengths)
        expect(function(text, backend)(x, cu), want(x, ranges))


@pytest.mark.parametrize(("mean", "parts"), [(1, [1, 1, 3, 1]), (4, [1, 1, 12, 1])])
def test_a_long_range_gets_more_parts(mean, parts):
    module = fresh_module(with_line(SUMS, f"schedule k {{ split t = {mean} }}"), "triton")
    made = {}

    def allocate(name, shape, dtype, device, zeroed):
        return made.setdefault(name, torch.zeros(shape, dtype=dtype, device=device))

    x, cu, ranges = batch([4, 0, 240, 8])
    with modules.controls(module).using(allocate=allocate):
        expect(module.sums(x, cu), sums(x, ranges))
    assert made["k_wide_spans"][:, 1].tolist() == parts


def test_packed_programs_are_as_many_as_the_tiles():
    module = fresh_module(with_line(PREFIXES, "schedule k { programs = 1 }"), "triton")
    x, cu, _ = batch([1600] + [1] * 9)
    (launch,) = modules.controls(module).launches(x, cu).values()
    assert 109 <= launch.shape(launch.config).programs <= 111


def test_packed_ranges_may_overlap_and_leave_their_tensors():
    text = """op counts {
      in  lo, hi: i32[B]
      in  x: f32[T]
      out y: f32[T] = 0
      kernel k { parallel b in B, i in lo[b] .. hi[b] by 4 { y[i] += b + 1 } }
      schedule k { programs = 1 }
    }"""
    ranges = [(-5, 30), (0, 2**31 - 1), (9, 2), (3, 22)]
    got = function(text, "triton")(*map(ints, zip(*ranges, strict=True)), whole_numbers(25))
    want = [sum(b + 1 for b, r in enumerate(ranges) if i in range(*r)) for i in range(25)]
    expect(got, want)


@pytest.mark.gpu
@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@kernel_backends
@pytest.mark.parametrize("name", OPS)
def test_a_graph_replays_with_other_lengths(backend, name):
    text, want = OPS[name]
    x, cu, _ = batch([200, 200, 200])
    graph, y = capture(lambda: function(text, backend)(x, cu))
    for lengths in ([0, 590, 10], [0, 0, 0], [1, 2, 597]):
        _, bounds, ranges = batch(lengths)
        cu.copy_(bounds)
        graph.replay()
        expect(y, want(x, ranges))


def test_a_persistent_pin_leaves_the_balanced_form_whole():
    text = SUMS.replace("sum(t: x[t, d]) + b", "sum(t: x[t, d] * x[t, e])")
    text = text.replace("[B, D]", "[B, D, D]").replace("axis d in", "axis d, e in")
    text = with_line(text.replace("y[b, d]", "y[b, d, e]"), "schedule k { persistent = 1 }")
    x, cu, ranges = batch([3, 9])
    want = torch.stack([x[slice(*r)].T @ x[slice(*r)] for r in ranges])
    expect(function(text, "triton")(x, cu), want)
