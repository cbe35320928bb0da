"""The rows of "What the back ends need", in docs/architecture.md, that are about Hopper and AMD.

The interpreter cannot see what they guard against, so these read configs and assembly.
"""

import re
from dataclasses import replace
from unittest import mock

import pytest
import torch

from tests.support import DEVICE, build, example_build
from tests.support.calling import edited, fresh_module, kernel_backends, with_line
from tests.support.offline import compiled, job_for, planned
from tests.support.ptx import overwritten_operands

pytestmark = pytest.mark.xdist_group("offline")  # one process compiles for them all

PRODUCT = """op product {
  type X = f16 | f32
  in  a: X[M, K]
  in  b: X[K, N]
  out y: f32[M, N]
  kernel multiply {
    parallel m in M by 64, n in N by auto {
      axis k in K by 32
      y[m, n] = sum(k: a[m, k] * b[k, n])
    }
  }
  bench M = 4096, N = 4096, K = 256
}"""
CHAIN = """op chain {
  type X = f16 | bf16 | f32
  in  a: X[M, 32]
  in  b: X[32, K]
  in  c: X[K, N]
  out y: f32[M, N]
  kernel multiply {
    parallel m in M by 64, n in N by auto {
      axis d in 32
      axis k in K by 32
      y[m, n] = sum(k: sum(d: a[m, d] * b[d, k]) * c[k, n])
    }
  }
  bench M = 64, N = 16, K = 256
}"""
WIDE = "K = 256, X = f32"
AMD = "gfx90a", "gfx942", "gfx950"


def job(text, schedule="", backend="triton"):
    text = with_line(text, f"schedule multiply {{ {schedule} }}") if schedule else text
    return job_for(build(text), backend)


def configs(text, arch, schedule="", backend="triton"):
    """The first choice, and all that would be tried if it did not fit."""
    launch = planned(job(text, schedule, backend), arch)["multiply"]
    return [launch.config, *launch.like.choices]


def assembly(text, arch, schedule):
    (kernel,) = compiled(job(text, schedule), arch)
    return kernel.assembly


def rounded(text, mode):
    return with_line(edited(text, "K = 256", WIDE), f"precision dot = {mode}")


@kernel_backends
@pytest.mark.parametrize(
    "text",
    [CHAIN, edited(CHAIN, "256", "256, X = bf16"), rounded(CHAIN, "bf16x3")],
    ids=["f16", "bf16", "bf16x3"],
)
@pytest.mark.parametrize("schedule", ["", "tile n = 16"])
def test_a_16_bit_dot_of_a_dot_has_64_columns(backend, text, schedule):
    assert {config["tile n"] for config in configs(text, "sm90", schedule, backend)} == {64}


@pytest.mark.parametrize("columns", ["n in N by 16 {", "z in 1 {\naxis n in 16"])
def test_it_has_them_whatever_the_spec_asks_for(columns):
    text = edited(CHAIN, "n in N by auto {", columns)
    text = edited(text, "y[m, n]", "y[m + z, n]") if "axis" in columns else text
    assert {config["tile n"] for config in configs(text, "sm90")} == {64}


def test_other_dots_may_be_narrower():
    for text in PRODUCT, rounded(CHAIN, "tf32"):
        assert configs(text, "sm90", "tile n = 16")[0]["tile n"] == 16


@kernel_backends
@pytest.mark.parametrize("columns, warps", [(8, 4), (16, 4), (32, 8), (64, 16)])
def test_each_four_warps_have_16_columns(backend, columns, warps):
    tried = configs(PRODUCT, "sm90", f"tile n = {columns}, warps = 16", backend)
    assert tried[0]["warps"] == warps
    assert all(x["warps"] <= 4 * max(x["tile n"] // 16, 1) for x in tried if x["tile m"] == 64)


@pytest.mark.parametrize("type, least", [("f16", 16), ("bf16", 16), ("f32", 2)])
def test_a_16_bit_store_after_a_dot_is_16_wide(type, least):
    text = edited(PRODUCT, "y: f32[M, N]", f"y: {type}[M, N, 4]")
    text = edited(edited(text, "y[m, n] =", "y[m, n, r] = r +"), "by auto", "by 16, r in 4 by 2")
    assert configs(text, "gfx950")[0]["tile r"] == least


@pytest.mark.parametrize("arch", [*AMD, "sm90"])
@pytest.mark.parametrize("columns", [8, 16])
def test_amd_does_not_pipeline_a_dot_under_16_columns(arch, columns):
    config = configs(PRODUCT, arch, f"tile n = {columns}, stages = 3")[0]
    assert config["stages"] == (1 if arch in AMD and columns < 16 else 3)


@pytest.mark.slow_on_helion
@kernel_backends
def test_hopper_loads_no_single_bytes_of_a_transposed_fp8_operand(backend):
    parts = compiled(job_for(example_build("mla_decode"), backend), "sm90")[0]
    assert "cvt.rn.f16x2.e4m3x2" in parts.assembly and "ld.shared.b8" not in parts.assembly


@pytest.mark.parametrize(
    "rows, schedule, races",
    [("X(silu(a[m, k]))", "tma = 0", True), ("a[m, k]", "tma = 1", False)],
)
def test_no_dot_reads_registers_that_the_next_turn_writes(rows, schedule, races):
    text = edited(PRODUCT, "a[m, k]", rows)
    ptx = assembly(text, "sm90", f"tile m = 64, tile n = 128, tile k = 64, warps = 4, {schedule}")
    waits = re.findall(r"wgmma.wait_group.sync.aligned (\d+)", ptx)
    assert waits == (["3", "3", "3", "0", "0"] if races else ["1", "0"])
    assert not overwritten_operands(ptx)
    assert bool(overwritten_operands(ptx.replace("aligned 0;", "aligned 3;"))) == races


def test_renumbered_tf32_operands_take_fewer_shuffles():
    renumbered = job(rounded(CHAIN, "tf32"), "tile n = 32")
    plain = replace(renumbered, text=edited(renumbered.text, "if N >= 16 and", "if N < 0 and"))
    with_it, without = (compiled(x, "sm90")[0].assembly for x in (renumbered, plain))
    assert with_it.count("shfl.") < without.count("shfl.")


@pytest.mark.parametrize("arch, in_pairs", [("sm90", True), ("sm80", False)])
def test_bf16x3_widens_in_pairs_from_hopper_on(arch, in_pairs):
    ptx = assembly(rounded(PRODUCT, "bf16x3"), arch, "tile n = 16")
    assert ("0xffff0000;" in ptx, "cvt.f32.bf16" in ptx) == (in_pairs, not in_pairs)


@pytest.mark.parametrize(
    "arch, rounding",
    [("sm90", "cvt.rn.tf32.f32"), ("sm80", "0f3A000000"), ("gfx942", "0x3a000000")],  # 2 ** -11
)
def test_operands_are_rounded_to_tf32_and_not_truncated(arch, rounding):
    assert rounding in assembly(rounded(PRODUCT, "tf32"), arch, "tile n = 16")


def test_a_compiled_kernel_is_reused_only_for_aligned_tensors():
    module, line = fresh_module(PRODUCT, "triton"), torch.zeros(257, device=DEVICE)
    aligned, shifted = line[:-1].view(16, 16), line[1:].view(16, 16)
    with mock.patch.object(module._multiply_kernel, "run", mock.MagicMock()) as look_up:
        for a, lookups in (aligned, 1), (aligned, 1), (shifted, 2), (aligned, 2):
            module.product(a, aligned)
            assert look_up.call_count == lookups
    assert look_up.return_value.__getitem__.return_value.call_count == 2
