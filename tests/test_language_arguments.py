"""Optional arguments and results, options, tensors of rank 0, and leading dimensions."""

import pytest
import torch

from codegen.frontend import read_op
from codegen.harness import verify
from codegen.passes import variants
from codegen.records.fingerprint import fingerprint
from codegen.report.maths import op_lines
from tests.support import DEVICE, SPECS, build
from tests.support.calling import (
    edited,
    every_backend,
    expect,
    fresh_module,
    full,
    function,
    ints,
    kernel_backends,
    launches,
    load,
    tensor,
    whole_numbers,
)

pytestmark = pytest.mark.slow_on_helion

AFFINE = """op affine {
  type B = f16 | f32
  dynamic M
  in    bias: B[N] = none
  in    x: f32[*M, N]
  in    scale: f32[]
  in    twice: bool = false
  inout seen: f32[*M, N] = none
  out   y: f32[*M, N]
  out   total: f32[] = 0 when twice or given(seen)
  def doubled(v) = where(twice, 2 * v, v)
  kernel apply {
    parallel m in M by 4 {
      axis n in N
      v = doubled(x[m, n] * scale[] + bias[n])
      y[m, n] = v
      total[] += sum(n: v)
      seen[m, n] = seen[m, n] + x[m, n]
    }
  }
  test M = 5, N = 3, bias = none, seen = none
  test M = 5, N = 3, B = f32, twice = true
}
"""


@every_backend
def test_each_option_in_turn_and_back_again(backend):
    run, x, bias = function(AFFINE, backend), whole_numbers(5, 3), tensor([1, 2, 3])
    for has_bias, twice, has_seen in (0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 0, 1), (0, 0, 0):
        for _ in range(2):
            seen = full((5, 3), 7) if has_seen else None
            y, total = run(x, tensor(3), bias if has_bias else None, bool(twice), seen)
            want = (3 * x + has_bias * bias) * (1 + twice)
            expect(y, want)
            assert (total is None) == (not twice and not has_seen)
            assert total is None or total.shape == () and total == want.sum()
            assert seen is None or torch.equal(seen, x + 7)
    expect(run(x, tensor(3), bias=bias.half())[0], 3 * x + bias)


@every_backend
def test_any_leading_dimensions_with_any_strides(backend):
    run = function(AFFINE, backend)
    for dims in (), (1,), (2, 3), (2, 0), (2, 1, 3):
        x = whole_numbers(*dims, 3)
        seen = full((*dims[::-1], 4), 7)[..., :3].permute(*reversed(range(len(dims))), -1)
        for given in x, x.mT.contiguous().mT if dims else x:
            y, total = run(given, tensor(2), seen=seen)
            assert y.shape == x.shape and y.is_contiguous() and not y._is_view()
            expect(y, 2 * x)
            expect(total, 2 * x.sum())
        expect(seen, 2 * x + 7)


@every_backend
def test_a_wrong_call_names_its_argument_and_writes_nothing(backend):
    run, x = function(AFFINE, backend), whole_numbers(2, 3, 4)
    good = {"x": x, "scale": tensor(1), "seen": full((3, 2, 4), 7).transpose(0, 1)}
    for name, value, error, message in [
        ("seen", full((6, 4), 0), ValueError, r"must have shape \(2, 3, 4\), not \(6, 4\)"),
        ("seen", full((3, 2, 4), 0), ValueError, r"must have shape \(2, 3, 4\)"),
        ("seen", x, ValueError, "cannot overlap x"),
        ("seen", full((3, 4), 0).expand(2, 3, 4), ValueError, "expanded"),
        ("x", tensor(1), ValueError, "must have 1 dimensions or more"),
        ("x", None, TypeError, "must be a tensor"),
        ("scale", 2.0, TypeError, "must be a tensor"),
        ("scale", tensor([2]), ValueError, "must have 0 dimensions"),
        ("bias", tensor([1]), ValueError, r"must have shape \(4,\)"),
        ("bias", ints([1, 2, 3, 4]), TypeError, "float16 or torch.float32"),
        ("twice", 1.0, TypeError, "Python bool"),
    ]:
        with pytest.raises(error, match=f"^{name} .*{message}"):
            run(**good | {name: value})
    expect(good["seen"], 7)


# Nothing but optional tensors, which share a size and a type, and options in every other place.
EVERYWHERE = """op everywhere {
  type X = f32 | f16
  require given(a) or given(b) or not wide
  in  a: X[N + 1] = none
  in  b: X[N] = none
  in  ids: i32[3] = none
  in  offset: f32[] = none
  in  wide: bool = given(b)
  in  gain: f32 = where(wide, 10, 1)
  out y: X[where(wide, 2 * N, N)] when N > 0
  out facts: i32[4] = 0
  kernel join {
    parallel i in where(wide, 2 * N, N) by 4 {
      y[i] = (a[i] + b[i - N]) * gain + offset[]
    }
  }
  kernel count {
    parallel e in 2, p in positions(ids, e) {
      facts[e] += 1
    }
  }
  kernel look {
    parallel {
      axis i in 8
      facts[2] = N + sum(i: y[i] != 0) * 100
      facts[3] = 1 when given(gain)
    }
  }
  schedule join when wide { warps = 2 }
}
"""


@every_backend
def test_options_in_shapes_bounds_defaults_and_requires(backend):
    run, a, b = function(EVERYWHERE, backend), tensor([1, 2, 3]), tensor([4, 5])
    for given, y, facts in [
        ({}, None, [0, 0, 0, 0]),
        ({"a": a, "ids": ints([0, 1, 0])}, [1, 2], [2, 1, 202, 0]),
        ({"b": b.half(), "offset": tensor(1)}, [1, 1, 41, 51], [0, 0, 402, 0]),
        ({"a": a, "b": b, "gain": 1.0}, [1, 2, 7, 5], [0, 0, 402, 1]),
    ]:
        got = run(**given)
        assert [x if x is None else x.tolist() for x in got] == [y, facts]
    with pytest.raises(ValueError, match=r"requires given\(a\) or"):
        run(wide=True)
    with pytest.raises(TypeError, match="^b must be torch.float32, not"):
        run(a, b.half())
    with pytest.raises(ValueError, match=r"a.shape\[0\] must be at least 1"):
        run(a[:0])


SPREAD = """op spread {
  in  x: f32[N]
  in  want: bool
  tmp mean: f32[]
  out largest: f32[]
  out variance: f32[] when want
  kernel centre {
    parallel {
      axis n in N by 4 split 2
      mean[] = sum(n: x[n]) / N
    }
  }
  kernel measure {
    parallel {
      axis n in N by 4 split 2
      largest[] = max(n: x[n])
      variance[] = sum(n: (x[n] - mean[]) ** 2) / N
    }
  }
  test N = 9, want = false
  test N = 9, want = true
}
"""


@kernel_backends
def test_a_kernel_that_no_result_needs_is_not_launched(backend):
    module, x = fresh_module(SPREAD, backend), tensor([1, 3] * 5)
    assert module.spread(x, False) == (3, None)
    assert module.spread(x, True) == (3, 1)
    off, on = ([name for name, x in found.items() if x.start] for found in launches(module))
    assert off == ["measure_parts", "measure"] and on == ["centre_parts", "centre", *off]


MASKED = """op attend {
  in  q, k, v: f32[T, 16]
  in  bias: f32[T, T] = none
  in  causal: bool
  out o: f32[T, 16]
  kernel all {
    parallel i in T by 16 {
      axis j in where(causal, i + 1, T) by 16
      axis d, e in 16
      o[i, e] = sum(j: softmax(j: sum(d: q[i, d] * k[j, d]) + bias[i, j]) * v[j, e])
    }
  }
}
"""


@every_backend
def test_an_option_that_bounds_a_loop_of_products(backend):
    q, k, v = (whole_numbers(40, 16, seed=n) / 4 for n in range(3))
    later = torch.ones(40, 40, device=DEVICE).triu(1).bool()
    for causal, bias in (True, None), (False, whole_numbers(40, 40)):
        scores = (q @ k.T + (0 if bias is None else bias)).masked_fill(later & causal, -torch.inf)
        expect(function(MASKED, backend)(q, k, v, causal, bias), scores.softmax(1) @ v, 1e-4)


@pytest.mark.parametrize("text", [AFFINE, SPREAD], ids=["affine", "spread"])
@kernel_backends
def test_verify_follows_each_lines_options(backend, text):
    assert verify.run(build(text), SPECS / "any.kdsl", backends=[backend])


def test_a_line_needs_no_size_that_only_absent_tensors_have():
    (case,) = read_op(EVERYWHERE.rstrip()[:-1] + "test a = none, b = none, X = f16\n}")[0].tests
    assert (case.sizes, case.types, case.values["wide"]) == ({"N": 0}, {"X": "f32"}, False)


def test_each_form_enters_the_fingerprint():
    edits = [("B[N] = none", "B[N]"), ("when twice or", "when"), ("y: f32[*M", "y: f32[M")]
    texts = [AFFINE.partition("  test")[0] + "}"]
    texts += [edited(texts[0], *edit) for edit in edits]
    assert len({fingerprint(read_op(text)[0]) for text in texts}) == len(texts)


@pytest.mark.parametrize("file", ["reference.py", "triton_kernel.py"])
def test_no_subscript_strays_in_an_absent_tensor(file, monkeypatch):
    text = """op pick {
      in  at: i32[N]
      in  table: f32[K] = none
      out y: f32[N]
      kernel k { parallel n in N { y[n] = table[at[n]] } }
    }"""
    monkeypatch.setenv("GENCODE_CHECK_BOUNDS", "1")
    run = load(build(text).files[file]).pick
    expect(run(ints([0, 2])), 0)
    with pytest.raises(IndexError, match="subscript 2 is out of range"):
        run(ints([0, 2]), tensor([1, 1]))


def test_variants_do_what_their_example_shows():
    spec, shown = variants.__doc__.partition("Before:")[2].split("After:")
    op, _ = read_op(f"op example {{\n{spec}\n}}")
    assert " ".join(op_lines(variants.variants(op))[len(op.tensors) :]).split() == shown.split()


@kernel_backends
def test_with_its_options_off_a_kernel_is_the_one_without_them(backend):
    def body(text):
        source = build(text).files[f"{backend}_kernel.py"]
        return (
            source.partition("def _all_kernel(")[2].partition("\n\n\n")[0].partition("max_j = ")[2]
        )

    plain = edited(edited(MASKED, "where(causal, i + 1, T)", "T"), " + bias[i, j]", "")
    assert body(MASKED) == body(plain) != ""


@pytest.mark.slow_on_helion
@kernel_backends
def test_a_loop_may_hold_only_an_add_to_an_absent_tensor(backend):
    text = """op f {
      in    x: f32[N]
      inout total: f32[N] = none
      out   y: f32[]
      kernel k { parallel { axis n in N by 4
        y[] = x[0]
        total[n] += x[n] } }
    }"""
    expect(function(text, backend)(full((6,), 2)), 2)
