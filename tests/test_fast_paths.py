"""Each short cut that the compiler takes for speed gives the values of the long way round."""

import pytest
import torch

from codegen import driver
from codegen.ir import tile
from tests.support import DEVICE
from tests.support.calling import (
    edited,
    example,
    expect,
    fresh_module,
    full,
    function,
    ints,
    kernel_backends,
    launches,
    whole_numbers,
    with_line,
)

TURNED = """
op turned {
  in  a: f32[K, M]
  in  b: f32[K, 32]
  in  c: f32[32, N]
  in  d: f32[N, K]
  out y: f32[M, N]
  kernel multiply {
    parallel m in M by 64, n in N by auto {
      axis k in K by 16
      axis j in 32
      inner = sum(k: a[k, m] * b[k, j])
      y[m, n] = sum(j: inner * c[j, n]) + sum(k: a[k, m] * d[n, k])
    }
  }
  precision dot = tf32
}
"""
CHUNKS = """
op chunks {
  dynamic T
  in  x: f32[T]
  out counts: f32[cdiv(T, 16)]
  kernel count {
    parallel c in cdiv(T, 16) {
      axis t in c * 16 .. min(c * 16 + 16, T)
      counts[c] = sum(t: x[t] + 1)
    }
  }
}
"""
ROWS = """
op rows {
  in  x: f32[M, N]
  out mean, peak: f32[M]
  kernel reduce {
    parallel m in M by 2 {
      axis n in N by 16 split auto
      mean[m] = sum(n: softmax(n: x[m, n]) * x[m, n])
      peak[m] = max(n: x[m, n])
    }
  }
}
"""


def values(kind, text):
    plan = driver.build(text).plan
    return [x for kernel in plan.kernels for x in tile.values_in(kind, kernel.program.body)]


@kernel_backends
@pytest.mark.parametrize("columns, tma", [(8, 1), (16, 1), (32, 0), (64, 1)])
@pytest.mark.slow_on_helion
def test_renumbered_products_keep_their_terms_and_columns(backend, columns, tma):
    text = with_line(TURNED, f"schedule multiply {{ tile n = {columns}, tma = {tma} }}")
    kinds = {(x.chained, bool(x.along_rows), x.along_columns) for x in values(tile.Matmul, text)}
    assert kinds == {(False, True, True), (True, False, True), (False, True, False)}
    shapes = (40, 72), (40, 32), (32, 52), (52, 40)
    a, b, c, d = (whole_numbers(*shape, seed=n) for n, shape in enumerate(shapes))
    want = a.double().T @ b.double() @ c.double() + a.double().T @ d.double().T
    expect(function(text, backend)(a, b, c, d), want)


@kernel_backends
def test_bf16x3_keeps_sixteen_bits_of_each_operand(backend):
    text = with_line(edited(example("matmul"), "f16 | bf16 | f32", "f32"), "precision dot = bf16x3")
    text = "\n".join(line for line in text.splitlines() if not line.strip().startswith("test"))
    fine = whole_numbers(20, 24) * 257 + whole_numbers(20, 24, seed=1)
    coarse = whole_numbers(24, 20, seed=2)
    for a, b in (fine, coarse), (coarse, fine):
        expect(function(text, backend)(a, b), a.double() @ b.double())


@kernel_backends
def test_whole_chunks_then_a_ragged_one(backend):
    assert values(tile.IsEven, CHUNKS)
    for counts in [16, 16], [16, 16, 5], [16], [1]:
        expect(function(CHUNKS, backend)(full((sum(counts),), 0)), counts)


@pytest.mark.parametrize(
    "chunk",
    [
        "c * 16 + 4 .. min(c * 16 + 20, T)",
        "c * 8 .. min(c * 8 + 16, T)",
        "c * 16 .. min(c * 16 + 12, T)",
        "c * 16 + 16 .. min(c * 16 + 32, T)",
    ],
)
def test_a_chunk_that_an_even_length_can_cut_keeps_its_mask(chunk):
    assert not values(tile.IsEven, edited(CHUNKS, "c * 16 .. min(c * 16 + 16, T)", chunk))


@kernel_backends
@pytest.mark.parametrize("parts, started", [(1, 1), (2, 2)])
@pytest.mark.slow_on_helion
def test_a_single_part_needs_no_merge(backend, parts, started):
    module = fresh_module(with_line(ROWS, f"schedule reduce {{ split n = {parts} }}"), backend)
    x = whole_numbers(5, 50)
    mean, peak = module.rows(x)
    expect(mean, (x.double().softmax(1) * x).sum(1), 1e-5)
    expect(peak, x.amax(1))
    assert sum(bool(launch.start) for launch in launches(module)[0].values()) == started


@kernel_backends
def test_a_repeated_call_still_sees_what_changed(backend):
    run = fresh_module(CHUNKS, backend).chunks
    line = torch.arange(65.0, device=DEVICE)
    for x in line[:32], line[:32], line[1:33], line[:64:2], line[:32]:
        expect(run(x), (x + 1).view(2, 16).sum(1))
        with torch.inference_mode():
            expect(run(x), (x + 1).view(2, 16).sum(1))
    with pytest.raises(TypeError, match="^x must be torch.float32"):
        run(line[:32].int())
    with pytest.raises(TypeError, match="^x must be a dense tensor, not a nested one"):
        run(torch.nested.nested_tensor([line[:2], line[:3]]))


@kernel_backends
@pytest.mark.slow_on_helion
def test_a_repeated_call_still_sees_each_member_of_a_list(backend):
    run = fresh_module(example("lora"), backend).lora
    x, down, up = (
        whole_numbers(*shape, dtype=torch.float16, seed=n).sign()
        for n, shape in enumerate([(2, 16), (2, 16, 16), (2, 16, 16)])
    )
    want = torch.stack([x[m] @ down[m] @ up[m] for m in (0, 1)])
    turned = [up[0], up[1].T.contiguous().T]
    for ups in up, list(up), list(up), turned, turned, tuple(up), up:
        run(x, ints([0, 1]), list(down), ups, y := torch.zeros_like(x))
        expect(y, want)
    run(x, ints([0, 1]), list(down), list(up), torch.zeros_like(x))
    with pytest.raises(ValueError, match="must have shape"):
        run(x, ints([0, 1]), [*down, up[0]], [up[1]], torch.zeros_like(x))


@pytest.mark.parametrize("persistent, group", [(1, 1), (2, 4)])
def test_persistent_programs_cover_every_tile(persistent, group):
    knobs = f"tile m = 16, tile n = 16, persistent = {persistent}, group = {group}"
    text = with_line(example("matmul"), f"schedule multiply {{ {knobs} }}")
    a, b = whole_numbers(40, 20), whole_numbers(20, 50, seed=1)
    expect(function(text, "triton")(a, b), a.double() @ b.double())
