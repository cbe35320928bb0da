"""What `precision` and `schedule` change, and what they leave alone."""

import pytest
import torch

from codegen import driver
from tests.support.calling import (
    every_backend,
    expect,
    fresh_module,
    full,
    function,
    kernel_backends,
    launches,
    tensor,
    whole_numbers,
)

MODES = ("ieee", "tf32x3", "bf16x3", "tf32", "f16", "bf16", "fp8")
PRODUCT = """
op product {
  type X = f32 | f16 | bf16
  dynamic M
  in  a: X[M, K]
  in  b: X[K, N]
  out c: f32[M, N]
  kernel multiply {
    parallel m in M by auto, n in N by auto {
      axis k in K by auto split auto
      c[m, n] = sum(k: a[m, k] * b[k, n])
    }
  }
  SETTINGS
}
"""


def with_settings(*lines):
    return PRODUCT.replace("SETTINGS", "\n".join(lines))


def each_mode():
    """One op with a product in every mode."""
    kernels = "".join(
        f"""
        out in_{mode}: f32[M, N]
        precision in_{mode} = {mode}
        kernel {mode}_product {{
          parallel m in M by 16, n in N by 16 {{
            axis k in K
            in_{mode}[m, n] = sum(k: a[m, k] * b[k, n])
          }}
        }}"""
        for mode in MODES
    )
    return f"op modes {{\n in a: f32[M, K]\n in b: f32[K, N]\n {kernels}\n}}"


@every_backend
@pytest.mark.slow_on_helion
def test_each_mode_keeps_its_bits_and_rounds_to_nearest(backend):
    # Truncating to 10 bits would lose the second row's fraction, and to 7 bits the third's.
    exact = [1 + 2**-14, 1 + 3 * 2**-12, 1 + 3 * 2**-9]
    a, b = full((3, 32), 0), full((32, 2), 0)
    a[:, 0], b[0] = tensor(exact), 1
    got = dict(zip(MODES, function(each_mode(), backend)(a, b), strict=True))
    ten_bits, seven_bits = [1, 1 + 2**-10, exact[2]], [1, 1, 1 + 2**-7]
    narrowed = {} if backend == "reference" else dict(tf32=ten_bits, f16=ten_bits, bf16=seven_bits)
    for mode, result in got.items():
        # A row's largest element survives fp8, since the scale carries it.
        expect(result.T, narrowed.get(mode, exact), 1e-6)


@kernel_backends
@pytest.mark.slow_on_helion
def test_fp8_scales_each_row_before_it_rounds(backend):
    a, b = full((3, 32), 0), full((32, 2), 1)
    a[:2, :2] = tensor([[1e6, 0.35e6], [1e-6, 0.35e-6]])
    c = function(each_mode(), backend)(a, b)[-1]
    error = (c[:2] / tensor([[1.35e6], [1.35e-6]]) - 1).abs()
    assert (error > 1e-4).all() and (error < 0.35 / 16).all()
    expect(c[2], 0)


def test_fp8_leaves_a_product_over_a_causal_range_wide():
    text = with_settings("precision dot = fp8").replace("in K by auto split auto", "in m + 1")
    a, b = whole_numbers(20, 20) * 17, whole_numbers(20, 5, seed=1)
    expect(function(text, "triton")(a, b), a.double().tril() @ b.double())


@every_backend
def test_a_mode_leaves_narrow_operands_alone_and_sums_in_f32(backend):
    a, b = full((2, 40), 1 + 2**-10, torch.float16), full((40, 2), 2048, torch.float16)
    expect(function(with_settings("precision dot = bf16 | tf32"), backend)(a, b), 40 * 2050)


MIXED = """
op mixed {
  in  a, b: i8[M, K]
  in  half: f16[M, K]
  in  brain: bf16[M, K]
  in  eight: fp8[M, K]
  out whole: i32[M, M]
  out across, widened: f32[M, M]
  kernel all {
    parallel i in M by 16, j in M by 16 {
      axis k in K by 32
      whole[i, j] = sum(k: a[i, k] * b[j, k])
      across[i, j] = sum(k: half[i, k] * brain[j, k])
      widened[i, j] = sum(k: half[i, k] * eight[j, k])
    }
  }
}
"""


@every_backend
@pytest.mark.slow_on_helion
def test_i8_and_mixed_products_lose_nothing(backend):
    K = 1101  # takes the first sum past 2^24, to an odd number
    a = tensor([[127], [-128]], torch.int8).repeat(1, K)
    half, brain, eight = (full((2, K), 0) for _ in range(3))
    half[:, -1], brain[:, -1], eight[:, -1] = 1 + 2**-10, 2**20, 0.875
    narrow = half.half(), brain.bfloat16(), eight.to(torch.float8_e4m3fn)
    whole, across, widened = function(MIXED, backend)(a, a.clone(), *narrow)
    assert whole.tolist() == [[16129 * K, -16256 * K], [-16256 * K, 16384 * K]]
    expect(across, 2**20 + 2**10)
    expect(widened, 0.875 * (1 + 2**-10))


@kernel_backends
def test_a_schedule_pins_choices_where_it_applies(backend):
    text = with_settings(
        "schedule multiply when M < 8 { tile n = 16, tile k = 16, split k = 4, warps = 2 }",
        "schedule multiply when M >= 8 { tile n = 32, split k = 1, stages = 1 }",
        "schedule multiply on gfx90a { tile n = 64 }",
    )
    module, b = fresh_module(text, backend), whole_numbers(70, 40)
    for M in 3, 20:
        a = whole_numbers(M, 70, seed=1)
        expect(module.product(a, b), a.double() @ b.double())
    few, many = (kernels["multiply_parts"].config for kernels in launches(module))
    assert few.items() >= {"tile n": 16, "tile k": 16, "split k": 4, "warps": 2}.items()
    assert many.items() >= {"tile n": 32, "split k": 1, "stages": 1}.items()


CARRIED = """
op carried {
  in  x: f32[B, T, D]
  out y: f32[B, D]
  kernel scan {
    parallel b in B {
      axis d in D by 16
      var state = 0
      for t in T {
        state = state + x[b, t, d] / sum(d: x[b, t, d] + state)
      }
      y[b, d] = state
    }
  }
}
"""


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (with_settings("schedule multiply { tile k = 2 }"), "`tile k = 2` is raised to"),
        (
            CARRIED.replace(" by 16", "").replace("kernel", "schedule scan { tile d = 8 }\nkernel"),
            "`tile d` is ignored",
        ),
        (with_settings().replace("K by auto", "K by 4"), "`by 4` is raised to"),
        (with_settings("schedule multiply { warps = 1024 }"), "`warps = 1024` is lowered to 32"),
        (with_settings("schedule multiply on gfx942 { warps = 32 }"), "`warps = 32` is lowered"),
        (with_settings("schedule multiply { stages = 1000 }"), "`stages = 1000` is far more"),
        (with_settings("schedule multiply { tile m = 65536 }"), "`tile m = 65536` is far more"),
        (CARRIED, "`by 16` is ignored"),
        (CARRIED.replace("by 16", "split 2"), "`split` is ignored"),
    ],
    ids=lambda x: x if x.startswith("`") else "",
)
def test_a_hint_that_cannot_be_followed_gets_a_located_warning(text, start):
    (warning,) = driver.build(text).warnings
    assert (warning.code, warning.message[: len(start)]) == ("W901", start)
    assert text.splitlines()[warning.span.line - 1].split()[0] in ("schedule", "axis")


@pytest.mark.parametrize("choice", ["group = 0", "group = 100000000000", "programs = 0"])
def test_no_count_in_a_schedule_leaves_work_undone(choice):
    end = "M" if "group" in choice else "i32(a[0, 0]) * M"
    text = f"""op square {{
      in  a: f32[M, M]
      out y: f32[M, M]
      kernel k {{
        parallel m in M by 16, n in {end} by 16 {{
          axis j in M by 16
          y[m, n] = sum(j: a[m, j] * a[j, n])
        }}
      }}
      schedule k {{ {choice} }}
    }}"""
    assert [warning.code for warning in driver.build(text).warnings] == ["W901"]
    expect(function(text, "triton")(full((40, 40), 1.0)), 40)


def test_a_schedule_that_is_followed_gets_no_warning():
    assert not driver.build(with_settings("schedule multiply { tile n = 32, warps = 8 }")).warnings


def test_the_heuristic_grows_no_loop_into_a_tile_that_cannot_be_held():
    text = """
op deep {
  dynamic L
  in  x: f32[M, K, L]
  in  w: f32[K, N]
  out y: f32[M, N]
  kernel all {
    parallel m in M by auto, n in N by auto {
      axis k in K by auto
      axis l in L by auto
      y[m, n] = sum(k: max(l: x[m, k, l]) * w[k, n])
    }
  }
}
"""
    x, w = whole_numbers(16, 16, 256), whole_numbers(16, 16, seed=1)
    module = fresh_module(text, "triton")
    expect(module.deep(x, w), x.amax(2) @ w)
    launch = launches(module)[0]["all"]
    assert launch.shape(launch.config).plain <= 8192
