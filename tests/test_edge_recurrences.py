"""The example recurrences on inputs that break chunked kernels, and at real sizes on a GPU."""

import math
from contextlib import nullcontext
from dataclasses import replace
from itertools import product

import pytest
import torch
import torch.nn.functional as F

from codegen.harness import modules
from codegen.harness.warm import Job
from tests import oracles
from tests.support import DEVICE, example_build
from tests.support.calling import (
    example,
    expect,
    fresh_module,
    function,
    kernel_backends,
    launches,
    tensor,
)
from tests.support.offline import job_for, planned

pytestmark = pytest.mark.slow_on_helion


def layer(T, B=1, H=1, K=16, V=16, dtype=torch.float32, channels=()):
    """q, k, v, g and beta, with unit keys and mild gates."""
    draws = torch.Generator().manual_seed(T)
    q, k, v, g, beta = (
        torch.randn(B, T, H, *tail, generator=draws).to(DEVICE)
        for tail in ([K], [K], [V], channels, [])
    )
    q, k, v, beta = (x.to(dtype) for x in (q, F.normalize(k, dim=-1), v, beta.sigmoid()))
    return q, k, v, -0.02 * g.abs(), beta


def delta_rule(backend):
    return function(example("gated_delta_rule"), backend)


def error(got, want):
    return float((got.double() - want).norm() / want.norm())


@kernel_backends
def test_a_gate_that_resets_makes_two_sequences(backend):
    given = layer(100)
    given[3][0, 37] = -math.inf
    apart = [
        oracles.gated_delta_rule(*(x[:, at] for x in given))[0]
        for at in (slice(37), slice(37, 100))
    ]
    expect(delta_rule(backend)(*given)[0], torch.cat(apart, 1), within=1e-5)


@kernel_backends
@pytest.mark.parametrize(
    ("dtype", "within"),
    [(torch.float32, 1e-5), pytest.param(torch.bfloat16, 0.03, marks=pytest.mark.slow)],
)
def test_keys_that_are_all_alike_recall_the_last_value(backend, dtype, within):
    _, k, v, g, beta = layer(200, dtype=dtype)
    k = torch.full_like(k, 0.25)
    o, _ = delta_rule(backend)(k, k, v, g * 0, torch.ones_like(beta), scale=1.0)
    expect(o, v, within)


@kernel_backends
def test_an_empty_packed_sequence_keeps_its_state_and_garbage_stays_in_its_own(backend):
    given, first = layer(140), torch.randn(4, 1, 16, 16, device=DEVICE)
    for x in given:
        x[:, 70:75] = math.nan
    options = {"initial_state": first, "output_final_state": True}
    options["cu_seqlens"] = tensor([0, 0, 70, 75, 140], torch.int64)
    o, final = delta_rule(backend)(*given, **options)
    want, want_final = oracles.gated_delta_rule(*given, **options)
    assert final[0].equal(first[0]) and o[:, :70].isfinite().all() and o[:, 75:].isfinite().all()
    expect(o, want, within=1e-5)
    expect(final, want_final, within=1e-5)


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("ends", [[0, 130, 0, 130, 3], [-5, 20, 140]], ids=["overlap", "overrun"])
def test_offsets_that_the_scratch_has_no_room_for_give_the_references_states(backend, ends):
    given = layer(130)
    options = {"cu_seqlens": tensor(ends, torch.int64), "output_final_state": True}
    want = delta_rule("reference")(*given, **options)[1]
    expect(delta_rule(backend)(*given, **options)[1], want, within=1e-5)


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("scale", [1, 3.5, 55, 3000], ids=lambda x: f"gates times {x}")
def test_a_decay_for_each_row_may_be_mild_or_steep_in_any_type(backend, dtype, scale):
    """The middle two lie about the limits of a mild chunk, in f16 and in the wider types."""
    q, k, v, g, beta = layer(150, K=32, dtype=dtype, channels=[32])
    g = g * scale
    g[0, 140, 0, 5] = -math.inf
    want, most = oracles.kda(q, k, v, g, beta)[0], 3 * max(torch.finfo(dtype).eps, 1e-6)
    assert error(function(example("kda"), backend)(q, k, v, g, beta)[0], want) < most


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("packed", [False, True])
def test_the_wide_form_shares_a_sequence_and_gives_the_same(backend, packed):
    given, module = layer(300, V=24), fresh_module(example("gated_delta_rule"), backend)
    options = {"initial_state": torch.randn(1 + packed, 1, 16, 24, device=DEVICE)}
    options |= {"cu_seqlens": tensor([0, 30, 300], torch.int64)} if packed else {}
    name = f"scan{'_cu_seqlens' * packed}_wide_parts"
    with modules.controls(module).using(configs={name: {"split t": 4}}):
        got = module.gated_delta_rule(*given, output_final_state=True, **options)
        assert launches(module)[0][name].start
    want = oracles.gated_delta_rule(*given, output_final_state=True, **options)
    torch.testing.assert_close([x.double() for x in got], list(want), rtol=0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gated_delta_rule", "mamba2", "gla"])
def test_a_sequence_is_split_only_if_the_gpu_would_be_idle(name):
    built = example_build(name)
    assert "scan_wide" not in planned(job_for(built, "triton"), "sm90")
    case, long = built.op.benches[0], {"B": 1, "T": 32768, "H": 4, "HV": 4, "G": 4}
    case = replace(case, sizes={size: long.get(size, n) for size, n in case.sizes.items()})
    job = Job.of(built.op, case, built.files["triton_kernel.py"])
    assert planned(job, "sm90")["scan_wide_parts"].config["split t"] > 4


@pytest.mark.gpu
@kernel_backends
@pytest.mark.parametrize(
    "name, form",
    [
        *product(["gated_delta_rule", "kda"], ["whole", "packed", "split", "steep", "reset"]),
        ("gated_delta_rule", "alike"),
    ],
)
def test_real_sizes_are_right_and_repeat_bit_for_bit(backend, name, form):
    T, H = (1000, 48) if form == "whole" else (1000, 2)
    q, k, v, g, beta = layer(T, 1, H, 128, 128, torch.bfloat16, [128] * (name == "kda"))
    if form == "reset":
        g[:, [0, 37, 63, 64, 500]] = -math.inf
    if form == "alike":
        k = F.normalize(k[:, :1] + 0.1 * k, dim=-1)
    given, options = (q, k, v, g * (100 if form == "steep" else 1), beta), {}
    if form == "packed":
        options["cu_seqlens"] = tensor([0, 0, 16, 700, 1000], torch.int64)
    module, configs = fresh_module(example(name), backend), {"scan_wide_parts": {"split t": 4}}
    with modules.controls(module).using(configs=configs) if form == "split" else nullcontext():
        runs = [getattr(module, name)(*given, output_final_state=True, **options) for _ in range(3)]
    wanted = getattr(oracles, name)(*given, output_final_state=True, **options)
    for got, want in zip(runs[0], wanted, strict=True):
        assert error(got, want) < (1e-2 if form == "alike" else 6e-3)
    assert all(x.equal(y) for run in runs[1:] for x, y in zip(run, runs[0], strict=True))


@pytest.mark.gpu
@kernel_backends
@pytest.mark.parametrize("form", ["plain", "alike", "grouped", "packed"])
def test_the_delta_rule_stands_in_for_fla_and_is_as_exact(backend, form):
    fla = pytest.importorskip("fla.ops.gated_delta_rule").chunk_gated_delta_rule
    q, k, v, g, beta = layer(777, 1 if form == "packed" else 2, 4, 128, 128, torch.bfloat16)
    options = {"output_final_state": True}
    if form == "alike":
        k = F.normalize(k[:, :1] + 0.1 * k, dim=-1)
    if form in ("grouped", "packed"):
        q, k = q[:, :, :2].contiguous(), 3 * k[:, :, :2]
        states = torch.randn(4 if form == "packed" else 2, 4, 128, 128, device=DEVICE)
        options |= {"initial_state": states, "use_qk_l2norm_in_kernel": True, "scale": 0.2}
    if form == "packed":
        options["cu_seqlens"] = tensor([0, 1, 16, 700, 777], torch.int64)
    calls = delta_rule(backend), fla, oracles.gated_delta_rule
    results = [call(q, k, v, g, beta, **options) for call in calls]
    for ours, theirs, exact in zip(*results, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert error(ours, exact) <= 1.2 * error(theirs, exact) < 0.05


@pytest.mark.gpu
@kernel_backends
def test_a_decay_for_each_channel_is_as_exact_as_fla_on_alike_keys(backend):
    """Both round the decayed keys to bf16, which costs over 1e-2 here."""
    fla = pytest.importorskip("fla.ops.kda").chunk_kda
    q, k, *rest = layer(1000, 1, 2, 128, 128, torch.bfloat16, [128])
    given = q, F.normalize(k[:, :1] + 0.1 * k, dim=-1), *rest
    calls = function(example("kda"), backend), fla, oracles.kda
    results = [call(*given, output_final_state=True) for call in calls]
    for ours, theirs, exact in zip(*results, strict=True):
        assert error(ours, exact) <= 1.2 * error(theirs, exact) < 0.02


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["gated_delta_rule", "kda"])
def test_gradients_are_right_on_a_busy_gpu(name):
    """A buffer that is refilled too soon shows only under load."""
    given = layer(2048, 4, 16, 128, 128, torch.bfloat16, [128] * (name == "kda"))
    ours = [x.requires_grad_() for x in given]
    start = [x[:1, :160].detach().double().requires_grad_() for x in given]
    got = function(example(name, trained=True), "triton")(*ours)[0][:1, :160]
    seed = torch.randn_like(got)
    wanted = torch.autograd.grad(getattr(oracles, name)(*start)[0], start, seed.double())
    for found, want in zip(torch.autograd.grad(got, ours, seed), wanted, strict=True):
        assert error(found[:1, :160], want) < 1e-2


SEEN_THROUGH_NOTHING = """op f {
in k, q: f32[T, K]
in v: f32[T, V]
out o: f32[T, V]
kernel scan { parallel d in V by 16 {
axis i in K
var state = 0
for t in T by 16 {
state = state + k[t, i] * v[t, d]
o[t, d] = sum(i: q[t, i] * state) + 1
}}}}"""


@pytest.mark.slow
@kernel_backends
def test_a_state_of_no_rows_reads_as_0_whatever_is_written(backend):
    none = tensor([[], []])
    expect(function(SEEN_THROUGH_NOTHING, backend)(none, none, tensor([[math.nan], [1]])), 1)


TWO_STATES = """op f {
in k: f32[T, K]
in v: f32[T, V]
out o: f32[T, V]
kernel scan { parallel d in V by 16 {
axis i in K
var a = 0
var b = 0
for t in T by 2 split 2 {
a = a + k[t, i] * (v[t, d] - sum(i: k[t, i] * a))
b = b + k[t, i] * (1 - sum(i: k[t, i] * b))
o[t, d] = sum(i: k[t, i] * a) + sum(i: k[t, i] * b)
}}}}"""


@pytest.mark.slow
@kernel_backends
def test_two_states_with_feedback_along_one_axis_are_split(backend):
    found = function(TWO_STATES, backend)(tensor([[1]] * 4), tensor([[1], [2], [3], [4]]))
    expect(found, [[2], [3], [4], [5]], within=1e-3)
