"""Inputs that are known to break routed and grouped kernels."""

import math

import pytest
import torch

from tests import oracles
from tests.support import DEVICE
from tests.support.calling import (
    capture,
    every_backend,
    example,
    expect,
    expect_tolerance,
    fresh_module,
    full,
    function,
    ints,
    kernel_backends,
    launches,
    sample,
    tensor,
    whole_numbers,
    without_waiting,
)

MOE = example("moe")
EXPERTS = ("w_gate", "w_up", "w_down")
HALF = torch.float16
# Two experts at a weight of 1/2 each and the shared one all give silu(1).
TWICE_SILU = 1.462

GROUPED = """
op grouped {
  dynamic M
  in  x: f16[M, D]
  in  ids: i32[M, S]
  in  w: f16[E][D, F]
  out y: f32[M, S, F] = 0
  out total: f32[M, F] = 0
  out load: i32[E] = 0
  kernel project {
    parallel e in E, (m, s) in positions(ids, e) by 16, f in F by 16 {
      axis d in D by 16
      product = sum(d: x[m, d] * w[e, d, f])
      y[m, s, f] = product
      total[m, f] += product
    }
  }
  kernel count {
    parallel e in E, (m, s) in positions(ids, e) by 32 {
      load[e] += 1
    }
  }
}
"""


def flat_inputs(tokens):
    """Every token goes to experts 0 and 1 of four."""
    router = tensor([0, 0, -2, -2], HALF)[:, None].repeat(1, 16)
    routed = {name: full((4, 16, 16), 1 / 16, HALF) for name in EXPERTS}
    shared = {name: full((16, 16), 1 / 16, HALF) for name in ("s_gate", "s_up", "s_down")}
    return {"x": full((tokens, 16), 1, HALF), "router": router} | routed | shared


def as_lists(inputs, lay_out=lambda number, member: member.clone()):
    return inputs | {name: [lay_out(*x) for x in enumerate(inputs[name])] for name in EXPERTS}


def unaligned(number, member):
    return member.new_empty(member.numel() + number)[number:].view_as(member).copy_(member)


def transposed(number, member):
    return member.T.contiguous().T


def mixed(number, member):
    return transposed(number, member) if number % 2 else member.clone()


@every_backend
@pytest.mark.slow_on_helion
def test_idle_experts_and_no_tokens(backend):
    run = function(MOE, backend, TOP=2)
    expect(run(**flat_inputs(1)), TWICE_SILU, 2e-3)
    empty = run(**flat_inputs(0))
    assert (empty.shape, empty.dtype) == ((0, 16), HALF)


@kernel_backends
@pytest.mark.slow_on_helion
def test_a_token_of_nans_gets_distinct_experts_and_harms_no_other(backend, monkeypatch):
    def record(name, *rest):
        return made.setdefault(name, allocate(name, *rest))

    run, made = function(MOE, backend, TOP=2), {}
    allocate = run.__globals__["_allocate"]
    monkeypatch.setitem(run.__globals__, "_allocate", record)
    inputs = flat_inputs(2)
    inputs["x"][1] = math.nan
    expect(run(**inputs)[0], TWICE_SILU, 2e-3)
    assert made["expert"].tolist() == [[0, 1], [0, 1]]


@every_backend
@pytest.mark.slow_on_helion
def test_every_token_goes_to_the_same_experts(backend):
    inputs = sample("moe")
    inputs["x"][:, 0] = 1
    inputs["router"].zero_()[:, 0] = tensor([-9, 0.5, 0, -9, 2, 1])
    expect_tolerance("moe", function(MOE, backend)(**inputs), oracles.moe(**inputs))


@kernel_backends
def test_both_expert_kernels_share_one_sort(backend):
    module = fresh_module(MOE, backend)
    kernels = list(module._prepare(**sample("moe")).launches)
    assert kernels == ["route", "sort_expert", "expert_up", "expert_down", "shared_up", "combine"]


@every_backend
@pytest.mark.slow_on_helion
def test_a_list_of_weights_equals_the_stack(backend):
    run, inputs = function(MOE, backend), sample("moe")
    expect(run(**as_lists(inputs)), run(**inputs))


def grouped_inputs(ids):
    x = whole_numbers(len(ids), 24, dtype=HALF)
    return {"x": x, "ids": ints(ids).reshape(-1, 2), "w": whole_numbers(3, 24, 20, dtype=HALF)}


def expect_grouped(results, x, ids, w):
    chosen = (ids[..., None] == torch.arange(3, device=DEVICE)).double()
    y = torch.einsum("mse,md,edf->msf", chosen, x.double(), w.double())
    for got, want in zip(results, (y, y.sum(1), chosen.sum((0, 1))), strict=True):
        expect(got, want)


@every_backend
@pytest.mark.parametrize(
    "ids",
    [
        pytest.param([[2, 2]] * 35, id="all in the last"),
        pytest.param([[0, 2]] * 16 + [[0, 0]] * 8, id="whole tiles around an idle one"),
        pytest.param([[0, 0]] * 17 + [[1, 2]], id="skewed"),
        pytest.param([[-1, 1], [3, 0], [2**31 - 1, -(2**31)], [2, 256]] * 5, id="some outside"),
        pytest.param([[-1, 3]] * 4, id="all outside"),
        pytest.param([], id="no tokens"),
    ],
)
@pytest.mark.slow_on_helion
def test_each_position_with_an_id_in_range_is_visited_once(backend, ids):
    inputs = grouped_inputs(ids)
    expect_grouped(function(GROUPED, backend)(**inputs), **inputs)


@every_backend
@pytest.mark.slow_on_helion
def test_members_of_a_list_may_lie_anywhere_and_anyhow(backend):
    inputs = grouped_inputs([[0, 1], [2, 1], [2, 0]] * 3)
    # The first two have equal shapes and strides, so only their addresses tell them apart.
    for lay_out in (lambda number, member: member.clone(), unaligned, transposed, mixed):
        members = [lay_out(*x) for x in enumerate(inputs["w"])]
        expect_grouped(function(GROUPED, backend)(**inputs | {"w": members}), **inputs)


@kernel_backends
@pytest.mark.slow_on_helion
def test_a_list_is_read_afresh_at_each_call(backend):
    module, inputs = fresh_module(GROUPED, backend), grouped_inputs([[0, 1], [2, 1]])
    members = [member.clone() for member in inputs["w"]]
    for order in [0, 1, 2], [0, 2, 1], [2, 2, 0]:
        results = module.grouped(**inputs | {"w": [members[e] for e in order]})
        expect_grouped(results, **inputs | {"w": inputs["w"][order]})
    assert len(launches(module)) == 1


@pytest.mark.gpu
@kernel_backends
@pytest.mark.parametrize("listed", [False, True], ids=["stacked", "listed"])
def test_a_graph_replays_with_other_routing(backend, listed):
    run, inputs = function(MOE, backend), sample("moe")
    inputs = as_lists(inputs) if listed else inputs
    graph, y = capture(lambda: run(**inputs))
    for _ in range(2):
        # A call with other addresses, which must not disturb those that the graph holds.
        run(**inputs | {name: inputs[name][::-1] for name in EXPERTS if listed})
        graph.replay()
        expect(y, run(**inputs))
        before = y.clone()
        inputs["router"].neg_()
        assert not torch.equal(run(**inputs), before)
    expect_tolerance("moe", run(**inputs), oracles.moe(**inputs))


@pytest.mark.gpu
@kernel_backends
@pytest.mark.parametrize("listed", [False, True], ids=["stacked", "listed"])
def test_moe_never_waits_for_the_gpu(backend, listed):
    inputs = as_lists(sample("moe")) if listed else sample("moe")
    y = without_waiting(lambda: function(MOE, backend)(**inputs))
    expect_tolerance("moe", y, oracles.moe(**inputs))


@pytest.mark.gpu
@kernel_backends
def test_weight_offsets_past_31_bits(backend):
    E, D, F = 148, 7168, 2048
    with DEVICE:
        torch.manual_seed(0)
        x, expert = torch.randn(1, D).half(), (torch.randn(D, F) * D**-0.5).half()
        weights = torch.zeros(E, D, F, dtype=HALF)  # 4.3 GB, which serves as all three layers
        shared = torch.zeros(D, 16, dtype=HALF)

    def layer(run, stack, chosen):
        router = full((len(stack), D), 0, HALF)
        router[chosen] = x[0] / 256  # a logit of about 28, so a weight of 1
        stack[chosen] = expert
        y = run(x, router, stack, stack, stack.view(-1, F, D), shared, shared, shared.view(16, D))
        stack[chosen] = 0
        return y

    first, last = (layer(function(MOE, backend), weights, chosen) for chosen in (0, E - 1))
    want = layer(oracles.moe, weights[:4], 0)
    del weights
    torch.cuda.empty_cache()
    expect(last, first)
    expect_tolerance("moe", last, want)
