"""What a kernel reads, copies and adds, and how often."""

from collections import Counter
from unittest import mock

import pytest
import torch

from codegen.harness import modules
from codegen.ir import tile
from codegen.lower.tidy import tidy
from tests.support import DEVICE, build
from tests.support.calling import (
    expect,
    fresh_module,
    function,
    ints,
    launches,
    whole_numbers,
)

both = pytest.mark.parametrize(
    "backend", ["triton", pytest.param("helion", marks=pytest.mark.slow)]
)


def planned(text):
    return build(text).plan.kernels[0]


def loads(program):
    """How many places load each tensor."""
    body = tidy(program).body
    written = [s.args[0] for s in tile.steps(body) if isinstance(s, tile.Write)]
    found = tile.values_in(tile.Access, body)
    return Counter(x.tensor.name for x in found) - Counter(x.tensor.name for x in written)


def called(text, backend, config, *arguments):
    """The result under a config, and whether that takes the kernel's shortcut."""
    module = fresh_module(text, backend)
    with modules.controls(module).using(configs={"k": config}):
        result = modules.entry(module, "f")(*arguments)
        launch = launches(module)[0]["k"]
    return result, launch.shape(launch.config).constants.get("FITS")


DELTA = """op f {
  in    key: f32[B, K]
  inout state: f32[B, K, V]
  out   o: f32[B, V]
  kernel k {
    parallel b in B, n in V by auto {
      axis d in K
      s = state[b, d, n] - key[b, d] * sum(d: state[b, d, n] * key[b, d])
      o[b, n] = sum(d: s * key[b, d])
      state[b, d, n] = s
    }
  }
}
"""


def test_an_axis_that_one_tile_covers_is_read_once():
    plan = planned(DELTA)
    assert loads(plan.program)["state"] == 3
    assert loads(plan.shortcut.program) == {"state": 1, "key": 1}


@both
@pytest.mark.parametrize(("config", "fits"), [({}, True), ({"tile d": 8}, False)])
def test_an_axis_is_right_whether_or_not_one_tile_covers_it(backend, config, fits):
    key, state = whole_numbers(2, 20), whole_numbers(2, 20, 5)
    after = state - key[:, :, None] * torch.einsum("bdn,bd->bn", state, key)[:, None]
    o, taken = called(DELTA, backend, config, key, state)
    assert taken == fits
    expect(state, after)
    expect(o, torch.einsum("bdn,bd->bn", after, key))


def test_a_row_too_long_to_hold_is_looped():
    text = """op f {
      in  x: f32[M, N]
      out y: f32[M, N]
      kernel k {
        parallel m in M by auto {
          axis n in N
          y[m, n] = x[m, n] - max(n: x[m, n])
        }
      }
    }
    """
    x = torch.arange(80000.0, device=DEVICE).view(2, -1)
    y, taken = called(text, "triton", {}, x)
    expect(y, x[0] - 39999)
    assert not taken


def in_place(*lines):
    body = "\n".join(lines)
    return f"""op f {{
      inout q: f32[T, D]
      kernel k {{
        parallel t in T {{
          axis i in D // 2
          {body}
        }}
      }}
    }}
    """


@pytest.mark.parametrize(
    ("first", "second", "copied"),
    [
        ("i", "i + D // 2", False),
        ("2 * i", "2 * i + 1", False),
        ("i", "D - 1 - i", False),
        ("i", "i + 1", True),
        ("2 * i", "2 * i + 2", True),
        ("i", "2 * i", True),
        ("i", "(i + 3) % D", True),
    ],
)
def test_an_update_in_place_copies_only_where_tiles_may_meet(first, second, copied):
    a, b = f"q[t, {first}]", f"q[t, {second}]"
    text = in_place(f"a = {a}", f"b = {b}", f"{a} = a + 2 * b", f"{b} = b - a")
    assert bool(planned(text).copies) == copied
    for config in ({}, {"tile i": 2}):
        q, want = whole_numbers(2, 15), whole_numbers(2, 15)
        function(text, "reference")(want)
        called(text, "triton", config, q)
        expect(q, want)


@both
@pytest.mark.parametrize(("config", "clones"), [({}, 0), ({"tile i": 2}, 1)])
def test_an_update_that_one_tile_covers_needs_no_copy(backend, config, clones):
    module = fresh_module(in_place("q[t, i] = q[t, (i + 1) % (D // 2)]"), backend)
    q = whole_numbers(2, 14)
    want = torch.cat([q[:, :7].roll(-2, 1), q[:, 7:]], 1)
    with modules.controls(module).using(configs={"k": config}):
        modules.entry(module, "f")(q)
        with mock.patch.object(q, "clone", wraps=q.clone) as clone:
            modules.entry(module, "f")(q)
    assert clone.call_count == clones
    expect(q, want)


PICKED = """op f {
  const FIXED = false
  in  x, by_const, by_size, by_scalar, on_both: f32[N]
  in  flag: bool
  out y: f32[N]
  kernel k {
    parallel n in N by auto {
      a = where(FIXED, by_const[n], x[n]) + where(N > 4, 0, by_size[n])
      y[n] = a + where(flag, by_scalar[n] * on_both[n], on_both[n])
    }
  }
}
"""


def test_a_load_that_is_not_picked_is_not_made():
    accesses = tile.values_in(tile.Access, planned(PICKED).program.body)
    conditions = {x.tensor.name: x.bounds.count(None) for x in accesses}
    assert conditions == {"x": 0, "by_size": 1, "by_scalar": 1, "on_both": 0, "y": 0}


@both
@pytest.mark.parametrize(("size", "flag"), [(3, True), (6, False)])
def test_a_load_that_is_picked_is_made(backend, size, flag):
    x, a, b, c, d = whole_numbers(5, size)
    want = x + (0 if size > 4 else b) + (c * d if flag else d)
    expect(function(PICKED, backend)(x, a, b, c, d, flag), want)


BACKWARD = """op f {
  in  q, key: f16[T, 16]
  in  reach: i32[T]
  out dk: f32[T, 16]
  out dq: f32[T, 16] = 0
  kernel k {
    parallel j in T by 16 {
      axis i in j + 1 .. T by 16
      axis d in 16
      s = sum(d: q[i, d] * key[j, d])
      dk[j, d] = sum(i: s * q[i, d])
      dq[i, d] += s * key[j, d] * 2 when reach[j] > 0
    }
  }
}
"""


def test_an_added_product_is_a_dot_in_the_loop_that_has_its_operand():
    body = tidy(planned(BACKWARD).program).body
    assert max(len(value.lanes) for value in tile.values_in(tile.Value, body)) == 2
    for loop in [step for step in body if isinstance(step, tile.Loop)]:
        assert len(tile.values_in(tile.Matmul, loop.body)) == 3
        assert [step.add for step in loop.body if isinstance(step, tile.Write)] == [True]


@both
def test_an_added_product_counts_only_its_own_iterations(backend):
    q, key = whole_numbers(2, 52, 16, dtype=torch.float16)
    reach = ints([j % 3 for j in range(52)])
    s = (q.double() @ key.double().T).tril(-1)
    dq, dk = 2 * (s * (reach > 0)) @ key.double(), s.T @ q.double()
    key[[3, 51]] = torch.nan  # `when` leaves out the first, and the second has no `i`
    dk[3] = torch.nan
    got = function(BACKWARD, backend)(q, key, reach)
    expect(got[0], dk)
    expect(got[1], dq)


def test_stores_with_different_loops_share_what_they_have_in_common():
    text = """op f {
      in  x: f32[M, N, 3]
      in  w: f32[D]
      out y: f32[M, N]
      out other: f32[M, D]
      out z: f32[M, N, D]
      kernel k {
        parallel m in M {
          axis d in D by 4
          axis n in N by 4
          axis c in 3
          s = sum(c: x[m, n, c])
          y[m, n] = s
          other[m, d] = 1
          z[m, n, d] = s * w[d]
        }
      }
    }
    """
    assert loads(planned(text).program)["x"] == 1
    x, w = whole_numbers(2, 9, 3), whole_numbers(6)
    y, other, z = function(text, "triton")(x, w)
    expect(y, x.sum(2))
    expect(other, 1)
    expect(z, x.sum(2)[..., None] * w)


SCALED = """op f {
  const G = 32
  require K % G == 0
  in  a: fp8[M, K]
  in  b: fp8[N, K]
  in  rows: f32[M, K // G]
  in  blocks: f32[cdiv(N, G), K // G]
  out c: f32[M, N]
  kernel k {
    parallel m in M by auto, n in N by auto {
      var total = 0
      for g in K // G {
        axis k in g * G .. g * G + G
        total = total + sum(k: a[m, k] * b[n, k]) * rows[m, g] * blocks[n // G, g]
      }
      c[m, n] = total
    }
  }
}
"""


def test_a_product_of_scaled_blocks_has_the_choices_of_any_other():
    plan = planned(SCALED)
    assert {"tma", "persistent", "group"} <= set(plan.knobs)
    accesses = tile.values_in(tile.Access, plan.shortcut.program.body)
    assert [x.lanes for x in accesses if x.tensor.name == "blocks"] == [()]


@both
@pytest.mark.parametrize("columns", [16, 64])
def test_scaled_blocks_are_right_whether_or_not_a_tile_lies_in_one(backend, columns):
    a, b, rows, blocks = (whole_numbers(*shape) for shape in [(19, 96), (70, 96), (19, 3), (3, 3)])
    wide = blocks.repeat_interleave(32, 0)[:70].repeat_interleave(32, 1)
    want = (a * rows.repeat_interleave(32, 1)).double() @ (b * wide).double().T
    fp8 = [x.to(torch.float8_e4m3fn) for x in (a, b)]
    c, taken = called(SCALED, backend, {"tile n": columns}, *fp8, rows, blocks)
    assert taken == (columns == 16)
    expect(c, want)


STREAMS = """op f {
  in  x, y: f32[M, N]
  in  w: f32[N]
  in  at: i32[M]
  out a, b: f32[M, N]
  kernel one { parallel m in M by 4, n in N by 8 { a[m, n] = x[m, n] * w[n] + y[m, n] } }
  kernel two { parallel m in M by 4, n in N by 8 { b[m, n] = y[m, n] + a[at[m], n] } }
}"""


def test_only_what_is_read_for_the_last_time_leaves_the_cache_first():
    loads = (tile.values_in(tile.Access, x.program.body) for x in build(STREAMS).plan.kernels)
    names = [{x.tensor.name for x in found if x.evicted == "first"} for found in loads]
    assert names == [{"x"}, {"y"}]


def test_a_row_stays_in_the_cache_between_its_two_reads():
    text = """op f {
      in  x: f32[M, N]
      out y: f32[M, N]
      kernel k { parallel m in M by auto { axis n in N by 64
        y[m, n] = x[m, n] / sum(n: x[m, n]) } }
    }"""
    body = build(text).plan.kernels[0].program.body
    loads = (x for x in tile.values_in(tile.Access, body) if x.tensor.name == "x")
    assert [x.evicted for x in loads] == ["last", "first"]
    assert not any(tile.values_in(tile.Fold, loop.body) for loop in body)
