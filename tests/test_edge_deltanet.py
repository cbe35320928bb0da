"""Inputs that are known to break chunked DeltaNet kernels."""

import math

import pytest
import torch

from codegen.frontend import read_op
from codegen.harness.inputs import make_inputs
from codegen.ir.op import Case
from tests import oracles
from tests.support import DEVICE, SPECS
from tests.support.calling import (
    edited,
    every_backend,
    example,
    expect,
    fresh_module,
    full,
    function,
    kernel_backends,
    launches,
)

pytestmark = pytest.mark.slow_on_helion

OUTPUT, STATE = example("deltanet_o"), example("deltanet_h")
LENGTHS = (128, 192, 1088, 2112)


def output_inputs(T=64, H=1):
    """With these, row t of a chunk gives 4 (t + 1)."""
    ones = {name: full((1, T, H, 16), 1) for name in "qkv"}
    return ones | {"h": full((1, -(-T // 64), H, 16, 16), 0), "g": full((1, T, H), 0)}


def ramp(T):
    return (4 * (torch.arange(T) % 64 + 1))[:, None, None]


def state_inputs(B=1, H=1):
    """With these, the state is 0 before the first chunk and 64 before the second."""
    ones = full((B, 128, H, 16), 1)
    return {"k": ones, "w": torch.zeros_like(ones), "u": ones, "g": full((B, 128, H), 0)}


@every_backend
@pytest.mark.parametrize("T", [64, 65])
def test_whole_and_ragged_chunks(backend, T):
    expect(function(OUTPUT, backend)(**output_inputs(T)), ramp(T), 1e-3)


@every_backend
def test_the_state_is_stored_before_it_is_updated(backend):
    h, v_new = function(STATE, backend)(**state_inputs())
    expect(h[:, 0], 0)
    expect(h[:, 1], 64, 1e-3)
    expect(v_new, 1)


@every_backend
def test_an_exp_that_overflows_under_the_mask_does_not_leak(backend):
    inputs = output_inputs()
    inputs["g"][0, :, 0] = -2 * torch.arange(64)
    o = function(OUTPUT, backend)(**inputs)
    assert o.isfinite().all()
    expect(o[0, [0, 1, 63], 0], [[4], [4.541], [4.626]], 1e-3)


@every_backend
def test_a_strided_gate_skips_what_lies_between(backend):
    g = full((1, 64, 4), math.nan)[..., ::2].zero_()
    expect(function(OUTPUT, backend)(**output_inputs(H=2) | {"g": g}), ramp(64), 1e-3)


@every_backend
def test_f32_is_not_multiplied_as_tf32_unasked(backend):
    inputs = output_inputs()
    inputs["k"].zero_()
    inputs["h"].fill_(4096)
    inputs["q"].zero_()[..., :2] = torch.tensor([1 + 2**-12, -1], device=DEVICE)
    exact = edited(OUTPUT, "precision dot = bf16x3 | tf32", "")
    expect(function(exact, backend)(**inputs), 0.25, 1e-3)


@kernel_backends
def test_the_length_reaches_a_kernel_only_through_its_config(backend):
    module, constants = fresh_module(OUTPUT, backend), {}
    for T in LENGTHS:
        launch = module._prepare(**output_inputs(T)).launches["chunk_o"]
        chosen = launch.shape(launch.config).constants
        assert constants.setdefault(repr(launch.config), chosen) == chosen
    assert len(constants) <= 2


@pytest.mark.gpu
@kernel_backends
def test_there_is_one_compile_for_each_config(backend, monkeypatch):
    import triton

    # Triton calls this whenever its cache in memory misses, even if the one on disk does not.
    compiles = []
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_post_compile_hook", lambda **x: compiles.append(x["repr"])
    )
    module = fresh_module(OUTPUT, backend)
    for T in LENGTHS:
        expect(module.deltanet_o(**output_inputs(T)), ramp(T), 1e-3)
    configs = {repr(kernels["chunk_o"].config) for kernels in launches(module)}
    # Helion keeps the Triton code that it writes, so another test may have compiled it already.
    assert (backend == "triton") <= len(compiles) <= len(configs), compiles


@pytest.mark.gpu
@kernel_backends
def test_more_than_65535_programs(backend):
    h, v_new = function(STATE, backend)(**state_inputs(B=2048, H=32))
    assert (h[:, 0] == 0).all() and (h[:, 1] == 64).all() and (v_new == 1).all()


@pytest.mark.gpu
@kernel_backends
@pytest.mark.parametrize("name", ["deltanet_o", "deltanet_h"])
def test_a_hundred_runs_give_the_same_bits(backend, name):
    def listed(results):
        return results if isinstance(results, tuple) else (results,)

    op, _ = read_op(example(name))
    case = Case({"B": 1, "T": 8192, "H": 32, "K": 128, "V": 128}, {"X": "bf16"}, {})
    inputs = make_inputs(op, case, SPECS / f"{name}.kdsl", DEVICE)
    run = function(example(name), backend)
    first = listed(run(**inputs))
    for got, want in zip(first, listed(getattr(oracles, name)(**inputs)), strict=True):
        assert torch.linalg.vector_norm(got - want) < 1e-2 * torch.linalg.vector_norm(want)
    for _ in range(99):
        assert all(map(torch.equal, listed(run(**inputs)), first))


@pytest.mark.gpu
@kernel_backends
def test_a_call_runs_on_the_current_stream(backend):
    run, inputs = function(OUTPUT, backend), output_inputs()
    inputs["v"].zero_()
    run(**inputs)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # a launch on any other stream would overtake the fill
        inputs["v"].fill_(1)
        o = run(**inputs)
    torch.cuda.synchronize()
    expect(o, ramp(64), 1e-3)
