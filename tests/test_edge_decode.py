"""Inputs that are known to break decoding kernels."""

import math

import pytest
import torch

from codegen.harness.warm import Job
from codegen.ir.op import Case
from tests import oracles
from tests.support import DEVICE, generate
from tests.support.calling import (
    capture,
    edited,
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
    without_waiting,
)
from tests.support.offline import compiled

pytestmark = pytest.mark.slow_on_helion

MLA, PAGED = example("mla_decode"), example("paged_decode")
FN, FNUZ = torch.float8_e4m3fn, torch.float8_e4m3fnuz
WIDTH = 576


def cache_of(rows):
    return tensor(rows)[:, None, None].repeat(1, 1, WIDTH).to(FN)


def mla_inputs(kv, indptr):
    """With no query, a sequence's result is the mean of its rows."""
    q = full((len(indptr) - 1, 16, WIDTH), 0, torch.bfloat16)
    return {"q": q, "kv": kv, "kv_scale": tensor([1]), "kv_indptr": ints(indptr), "scale": 1.0}


def expect_means(o, means):
    expect(o, tensor(means)[:, None, None])


@every_backend
def test_nan_in_unused_cache_rows(backend):
    kv = cache_of([1] * 13 + [math.nan] * 3)
    expect_means(function(MLA, backend)(**mla_inputs(kv, [0, 13])), [1])


@kernel_backends
def test_more_splits_than_tokens(backend):
    module = fresh_module(edited(MLA, "split auto", "split 16"), backend)
    expect_means(module.mla_decode(**mla_inputs(cache_of([1]), [0, 1])), [1])
    assert len(launches(module)[0]) == 2


@every_backend
def test_an_empty_sequence_gives_zeros(backend):
    expect_means(function(MLA, backend)(**mla_inputs(cache_of([1]), [0, 0, 1])), [0, 1])


@pytest.mark.parametrize(
    ("backend", "flavour", "value"),
    [("reference", FN, 1), ("reference", FNUZ, 0.5), ("triton", FN, 1), ("helion", FN, 1)],
)
def test_a_byte_is_read_in_the_flavour_passed(backend, flavour, value):
    kv = full((1, 1, WIDTH), 0x38, torch.uint8).view(flavour)
    expect_means(function(MLA, backend)(**mla_inputs(kv, [0, 1])), [value])


@pytest.mark.skipif(bool(torch.version.hip), reason="AMD GPUs take both flavours")
@kernel_backends
def test_a_flavour_that_the_device_lacks_is_refused(backend):
    kv = full((1, 1, WIDTH), 0x38, torch.uint8).view(FNUZ)
    with pytest.raises(TypeError, match="^kv is .*fnuz"):
        function(MLA, backend)(**mla_inputs(kv, [0, 1]))


@pytest.mark.xdist_group("offline")
@pytest.mark.slow
def test_an_fnuz_cache_compiles_for_gfx942():
    op, text = generate(MLA, "triton")
    job = Job.of(op, Case({"B": 1, "N": 1, "H": 16, "D": WIDTH}, {}, {}), text)
    assert "v_mfma" in compiled(job, "gfx942")[0].assembly


@pytest.mark.gpu
@kernel_backends
def test_cache_offsets_past_31_and_32_bits(backend):
    kv = full((7_456_542, 1, WIDTH), 0x38, torch.uint8).view(FN)
    for row in 3_728_271, 7_456_541:
        kv[row] = cache_of([2])[0]
        expect_means(function(MLA, backend)(**mla_inputs(kv, [row, row + 1])), [2])
        kv[row] = cache_of([1])[0]
    del kv
    torch.cuda.empty_cache()


@pytest.mark.gpu
@kernel_backends
def test_a_graph_replays_with_other_lengths(backend):
    inputs = mla_inputs(cache_of([1, 2, 4]), [0, 1, 3])
    graph, o = capture(lambda: function(MLA, backend)(**inputs))
    graph.replay()
    expect_means(o, [1, 3])
    inputs["kv_indptr"].copy_(ints([0, 2, 3]))
    graph.replay()
    expect_means(o, [1.5, 4])


@pytest.mark.gpu
@kernel_backends
@pytest.mark.parametrize("name", ["mla_decode", "paged_decode"])
def test_decoding_never_waits_for_the_gpu(backend, name):
    inputs = sample(name)
    o = without_waiting(lambda: function(example(name), backend)(**inputs))
    expect_tolerance(name, o, getattr(oracles, name)(**inputs))


@every_backend
def test_pages_and_slots_past_a_length_are_not_read(backend):
    inputs = sample("paged_decode")
    inputs["lengths"] = ints([0, 1, 17])
    inputs["pages"].fill_(2**30)
    inputs["pages"][1, 0], inputs["pages"][2, :2] = 7, ints([29, 0])
    used = torch.zeros(30, 16, dtype=torch.bool, device=DEVICE)
    used[7, 0] = used[29] = used[0, 0] = True
    inputs["k_cache"][~used] = inputs["v_cache"][~used] = math.nan
    o = function(PAGED, backend)(**inputs)
    expect(o[0], 0)
    expect(o[1], inputs["v_cache"][7, 0].repeat_interleave(4, 0))
    expect_tolerance("paged_decode", o, oracles.paged_decode(**inputs))
