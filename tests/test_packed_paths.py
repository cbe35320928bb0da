"""What makes products of 4-bit weights fast, and which the interpreter does not run."""

import re

import pytest
import torch

from codegen.harness import modules
from codegen.ir.targets import TARGETS
from codegen.runtime import dialect, nibbles
from codegen.runtime.codes import _unpack
from tests import oracles
from tests.support import DEVICE, build, ptx
from tests.support.calling import (
    edited,
    example,
    expect,
    fresh_module,
    function,
    ints,
    kernel_backends,
    whole_numbers,
    with_line,
)
from tests.support.offline import compiled, job_for
from tests.test_language_codes import VALUES, random_bytes, values

halves = pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])


@halves
@pytest.mark.parametrize("code, base", [("u4", 128), ("i4", 136), ("fp4", 0)])
def test_the_assembly_unpacks_every_byte_in_every_place(code, base, half, monkeypatch):
    monkeypatch.setattr(dialect, "assemble", ptx.assemble)
    codes = (torch.arange(256)[:, None] * torch.tensor([1, 3, 5, 7]) + 9).to(torch.uint8)
    got = nibbles._halves_of(codes, code, half, True)
    assert got.dtype == half
    expect(got.flatten(1), values(codes.to(DEVICE), code) + base)
    expect(nibbles._halves_of(codes, code, half, False), got)
    expect(nibbles._halves_across(codes, code, half, True, True).flatten(1), got.flatten(1))
    assert set(got.flatten().tolist()) == {x + base for x in VALUES[code]}


def test_the_assembly_gives_every_power_of_two(monkeypatch):
    monkeypatch.setattr(dialect, "assemble", ptx.assemble)
    for pairs in True, False:
        expect(nibbles._powers(torch.arange(256).to(torch.uint8), pairs), VALUES["e8m0"])


@halves
def test_the_assembly_multiplies_and_adds_in_pairs(half, monkeypatch):
    monkeypatch.setattr(dialect, "assemble", ptx.assemble)
    x, factor, term = torch.randn(3, 8, generator=torch.Generator().manual_seed(0)).to(half)
    for given in (None, term), (factor, None), (factor, term):
        got = nibbles._fma(x, *given)
        assert got.dtype == half and torch.equal(got, nibbles._fma(x.float(), *given).to(half))


@pytest.mark.parametrize("along", ["terms", "rows"])
@pytest.mark.parametrize("rows, terms", [(64, 32), (64, 64), (128, 128), (512, 256)])
def test_renumbering_for_hopper_leaves_the_product_as_it_is(along, rows, terms):
    a, b = whole_numbers(rows, terms).cpu(), whole_numbers(terms, 8, seed=1).cpu()
    start = whole_numbers(rows, 8, seed=2).cpu()
    expect(nibbles._unpacked_dot(a, b, None, "bf16", None, True, along), a @ b)
    expect(nibbles._unpacked_dot(a.T, b.T, start, "f16", None, True, along, "ab"), start + a @ b)


def _dot_scaled(a, a_scale, a_format, b, b_scale, b_format, acc):
    """As Triton's manual has it, on the interpreter's tensors."""
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    def matrix(x, scale, format):
        if format == "bf16":
            return torch.tensor(x.to(tl.float32).handle.data)
        x, scale = (torch.tensor(part.handle.data) for part in (x, scale))
        return _unpack(x, "fp4") * _unpack(scale, "e8m0").repeat_interleave(32, 1)

    _dot_scaled.formats.add((a_format, b_format))
    product = matrix(a, a_scale, a_format) @ matrix(tl.trans(b), b_scale, b_format).T
    return acc + tl.tensor(TensorHandle(product.numpy(), tl.float32), acc.type)


FORMS = {
    ("e2m1", "bf16"): example("mxfp4"),
    ("bf16", "e2m1"): re.sub("M = 16?,", "M = 512,", example("mxfp4")),
    ("e2m1", "e2m1"): edited(
        edited(example("mxfp4"), "x: bf16[M, K]", "x: fp4[M, K]\nin xs: e8m0[M, K // 32]"),
        "x[m, k]",
        "x[m, k] * xs[m, k // 32]",
    ),
}


@pytest.mark.skipif(DEVICE.type != "cpu", reason="it stands in for a GPU")
@pytest.mark.parametrize("formats", FORMS, ids=" ".join)
def test_a_gpu_with_scaled_products_is_given_the_bytes(formats, monkeypatch):
    import triton.language as tl

    monkeypatch.setattr(tl, "dot_scaled", _dot_scaled)
    _dot_scaled.formats = set()
    w, scale = random_bytes(20, 80), random_bytes(20, 5) % 3 + 126
    given = [whole_numbers(3, 160, dtype=torch.bfloat16)]
    x = given[0]
    if formats[0] == formats[1]:
        given, x = [w[:3], scale[:3]], oracles._from_mxfp4(w[:3], scale[:3])
    module, target = fresh_module(FORMS[formats], "triton"), TARGETS["gfx950"]
    gpu, configs = ("", target.arch, 1, target.shared), {"multiply_parts": {"tile k": 128}}
    with modules.controls(module).using(gpu=gpu, configs=configs):
        y = module.mxfp4(*given, w, scale)
    expect(y, oracles.mxfp4(x, w, scale).bfloat16())
    assert _dot_scaled.formats == {formats}


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm100", "sm120", "gfx950"])
@pytest.mark.parametrize("formats", FORMS, ids=" ".join)
def test_scaled_products_compile(formats, arch):
    first, *_ = compiled(job_for(build(FORMS[formats]), "triton"), arch)
    assert first.config["tile k"] >= 128 and "0x81C081C0" not in first.assembly


@pytest.mark.xdist_group("offline")
@pytest.mark.slow_on_helion
@pytest.mark.parametrize("backend", ["triton", "helion"])
@pytest.mark.parametrize("name", ["w4a16", "mxfp4"])
def test_hopper_loads_wide_and_unpacks_into_the_registers_of_its_product(name, backend):
    pinned = with_line(example(name), "schedule multiply { tile n = 64, warps = 4 }")
    kernel, *_ = compiled(job_for(build(pinned), backend), "sm90")
    text, config = kernel.assembly, kernel.config
    weights = config["tile n"] * config["tile k"] // (32 * config["warps"])  # of a thread
    assert "wgmma.mma_async.sync.aligned.m64n16k16" in text and not kernel.spills
    scales = weights // 64 * (name == "mxfp4")  # in pairs, each for 32 weights
    assert text.count("fma.rn.bf16x2") == weights + scales and "ldmatrix" not in text
    assert len(re.findall(r"ld\.(global|shared)\S*\.[bu](8|16)", text)) <= weights // 8


RAGGED = """op mix {
  in  p: bf16[H, T]
  in  v: fp4[T, 512]
  in  scale: e8m0[T, 16]
  in  w: i4[512, T]
  in  step: bf16[512, cdiv(T, 64)]
  in  ends: i32[2]
  out y, z: f32[H, 512]
  kernel k {
    parallel h in H by 8 {
      axis t in ends[0] .. ends[1] by 16
      axis s in T by 64
      axis c in 512
      axis d in 512
      score = sum(d: bf16(v[t, d] * scale[t, d // 32]) * p[h, d])
      y[h, c] = sum(t: bf16(v[t, c] * scale[t, c // 32]) * bf16(where(score > 0, 1.0, -1.0)))
      z[h, c] = sum(s: bf16(w[c, s] * step[c, s // 64]) * p[h, s])
    }
  }
  bench H = 8, T = 4096
}"""


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("lo, hi", [(3, 70), (5, 5), (64, 72), (9, 2)])
def test_scales_run_a_turn_ahead_and_long_rows_are_halved(backend, lo, hi):
    text = build(RAGGED).files[f"{backend}_kernel.py"]
    assert "next_scale_tile_2" in text and "next_step_tile" in text and "_halves_across" in text
    p, step = (whole_numbers(*shape, dtype=torch.bfloat16) for shape in ((3, 72), (512, 2)))
    v, scale, w = random_bytes(72, 256), random_bytes(72, 16) % 3 + 126, random_bytes(512, 36)
    y, z = function(RAGGED, backend)(p, v, scale, w, step, ints([lo, hi]))
    rows = oracles._from_mxfp4(v, scale).double()[lo:hi]
    expect(y, torch.where(p.double() @ rows[:, :72].T > 0, 1.0, -1.0).double() @ rows)
    expect(z, p.double() @ (values(w, "i4") * step.repeat_interleave(64, 1)[:, :72]).double().T)
