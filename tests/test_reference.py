"""The generated reference, on the cases that random specs rarely or never reach."""

import math
import subprocess
import sys

import pytest
import torch

from codegen.harness import modules
from tests.support import DEVICE, ROOT, SPECS, compile_text, generate
from tests.support.fuzz.cases import case_for

NAN, INF = math.nan, math.inf


def reference(declarations, ranges, body):
    text = f"op f {{\n{declarations}\nkernel k {{\nparallel {ranges} {{\n{body}\n}}\n}}\n}}"
    return compile_text(text, "reference")


def tensor(values, dtype=None):
    return torch.tensor(values, device=DEVICE).to(dtype)


def same(got, want):
    torch.testing.assert_close(got.cpu().double(), torch.tensor(want).double(), equal_nan=True)


def test_it_computes_in_float64():
    f = reference("in x: f32[M]\nout y: f32[M]", "m in M", "y[m] = x[m] + 1e10 - 1e10")
    same(f(tensor([0.5])), [0.5])


def test_a_cast_rounds_where_it_is_written():
    f = reference("in x: f32[M]\nout y: f32[M]", "m in M", "y[m] = f16(x[m]) - x[m]")
    same(f(tensor([2049.0, 2051.0])), [-1.0, 1.0])


def test_fp8_saturates():
    f = reference("in x: f32[M]\nout y: fp8[M]", "m in M", "y[m] = x[m]")
    y = f(tensor([1e4, -INF, 1.96, NAN]))
    largest = torch.finfo(y.dtype).max
    same(y.float(), [largest, -largest, 2.0, NAN])


@pytest.mark.parametrize(("dtype", "value"), [("float8_e4m3fn", 1.0), ("float8_e4m3fnuz", 0.5)])
def test_both_flavours_of_fp8_are_read(dtype, value):
    f = reference("in x: fp8[M]\nout y: f32[M]", "m in M", "y[m] = x[m]")
    same(f(tensor([0x38], torch.uint8).view(getattr(torch, dtype))), [value])


def test_a_nan_stays_out_of_the_rows_that_do_not_read_it():
    body = "axis j in i + 1\naxis d in D\ny[i, d] = sum(j: w[i, j] * v[j, d])"
    f = reference("in w: f32[T, T]\nin v: f32[T, D]\nout y: f32[T, D]", "i in T", body)
    y = f(tensor([[1.0, NAN], [1.0, 1.0]]), tensor([[1.0, 2.0], [NAN, 3.0]]))
    same(y, [[1.0, 2.0], [NAN, 5.0]])


def test_ranks_order_ties_nans_and_the_end():
    body = (
        "axis e in E\naxis s in 7\nat[m, s] = argtop(e: x[m, e], s)\ny[m, s] = top(e: x[m, e], s)"
    )
    f = reference("in x: f32[M, E]\nout at: i32[M, 7]\nout y: f32[M, 7]", "m in M", body)
    at, y = f(tensor([[NAN, -INF, -0.0, 0.0, 2.0, 2.0]]))
    same(at, [[4, 5, 2, 3, 1, 0, -1]])
    same(y, [[2.0, 2.0, 0.0, 0.0, -INF, NAN, -INF]])


@pytest.mark.parametrize(
    ("op", "value"), [("sum", 0.0), ("max", -INF), ("min", INF), ("logsumexp", -INF)]
)
def test_reductions_over_nothing(op, value):
    f = reference(
        "in x: f32[M, N]\nout y: f32[M]", "m in M", f"axis n in N\ny[m] = {op}(n: x[m, n])"
    )
    same(f(torch.ones(1, 0, device=DEVICE)), [value])


def test_integer_products_are_exact_past_float64():
    body = "axis d in D\ny[m, n] = sum(d: a[m, d] * b[n, d])"
    f = reference("in a, b: i64[M, D]\nout y: i64[M, M]", "m in M, n in M", body)
    a = tensor([[2**30 + 1, 1]])
    assert f(a, a).item() == (2**30 + 1) ** 2 + 1


def test_an_add_happens_once_for_each_iteration():
    f = reference("in x: f32[M, N]\nout y: i32[1] = 0", "m in M, n in N", "y[0] += 1")
    same(f(torch.ones(3, 5, device=DEVICE)), [15])


def test_an_inout_is_read_as_it_was_in_every_block():
    text = "op f {\ninout x: f32[M]\nkernel k {\nparallel m in M {\nx[m] = x[M - 1 - m]\n}\n}\n}"
    module = modules.load(generate(text, "reference")[1])
    module._BLOCK = 1
    x = tensor([1.0, 2.0, 3.0, 4.0])
    assert module.f(x) is None
    same(x, [4.0, 3.0, 2.0, 1.0])


def test_a_list_and_a_stacked_tensor_agree():
    f = reference("in w: f32[E][D]\nout y: f32[E, D]", "e in E, d in D", "y[e, d] = w[e, d] * 2")
    w = torch.randn(3, 4, device=DEVICE)
    assert torch.equal(f(list(w)), w * 2) and torch.equal(f(w), w * 2)


def test_names_that_python_needs_are_renamed():
    declarations = "in torch, range: f32[len]\nin lambda: f32 = 2\nout blocks: f32[len]"
    f = reference(declarations, "math in len", "blocks[math] = torch[math] + lambda * range[math]")
    same(f(tensor([1.0]), tensor([3.0])), [7.0])


def test_blocks_bound_the_largest_value():
    module = modules.load(generate((SPECS / "attention.kdsl").read_text(), "reference")[1])
    q = torch.randn(2, 2, 64, 4, device=DEVICE).half()
    whole, sizes, softmax = module.attention(q, q, q), [], module._softmax
    module._BLOCK = 1024
    module._softmax = lambda axis, x: sizes.append(x.numel()) or softmax(axis, x)
    torch.testing.assert_close(module.attention(q, q, q), whole)
    assert 256 < max(sizes) <= 1024


def test_the_file_keeps_names_and_comments():
    body = "# twice the input\ndoubled = x[m] * 2\ny[m] = doubled"
    text = (
        f"op f {{\nin x: f32[M]\nout y: f32[M]\nkernel k {{\nparallel m in M {{\n{body}\n}}\n}}\n}}"
    )
    lines = [line.strip() for line in generate(text, "reference")[1].splitlines()]
    assert lines[lines.index("# twice the input") + 1] == "doubled = x[m] * 2.0"


def test_the_files_pass_ruff(tmp_path):
    for seed in range(40):
        (tmp_path / f"r{seed}.py").write_text(generate(case_for(seed).text, "reference")[1])
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "E4,E7,F,I,B"]
    result = subprocess.run([*command, tmp_path], capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stdout
