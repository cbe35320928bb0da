"""The run-time code around aiter's calls, imported as it stands."""

from contextlib import suppress

import pytest
import torch

from codegen.runtime import aiter_library as library
from codegen.runtime import aiter_mla as mla
from codegen.runtime import aiter_moe as moe
from codegen.runtime import aiter_norm as norm
from codegen.runtime import aiter_weights as weights
from tests.aiter_double import BOARD, installed

BF16, F16, F32, I32 = torch.bfloat16, torch.float16, torch.float32, torch.int32


def meta(*shape, dtype=BF16):
    return torch.empty(shape, dtype=dtype, device="meta")


def opened(arch="gfx950", names=()):
    def load():
        import aiter.fused_moe
        import aiter.mla

        return aiter

    return library._open_aiter(load, names, arch, 256)


def breach(double, call, *args):
    """What the stand-in objects to, before it comes to values, which these tensors lack."""
    with suppress(NotImplementedError, RuntimeError):
        try:
            call(*args)
        except double.Breach as error:
            return str(error)
    return ""


@pytest.mark.parametrize("release", [(0, 1, 9), BOARD, (0, 1, 13), (0, 1, 20)], ids=str)
def test_any_release_says_which_gpu_it_is_set_up_for(release):
    with installed("gfx942", release):
        assert (opened("gfx942").problem, opened("gfx942").arch) == ("", "gfx942")
        assert "set up for gfx942" in opened("gfx950").problem
        assert opened("gfx942", ["rms_norm", "absent"]).problem == "this aiter lacks absent"


def test_a_function_takes_what_it_names_or_anything():
    takes = library._aiter_takes
    assert takes(lambda a: 0, "a") and takes(lambda *, a: 0, "a") and takes(lambda **any: 0, "a")
    assert not takes(lambda b, *a: 0, "a")


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
@pytest.mark.parametrize("in_fp8", [False, True])
@pytest.mark.parametrize("quantise", [False, True])
def test_no_cache_of_4_gib_goes_to_aiter(arch, in_fp8, quantise):
    with installed(arch) as double:
        aiter, q = opened(arch), meta(1, 16, 576)
        dtype = aiter.module.dtypes.fp8 if in_fp8 else BF16
        most = (2**32 - 1) // (576 * dtype.itemsize)
        for rows in (most, most + 1):
            kv = meta(rows, 1, 1, 576, dtype=dtype)
            refusal = mla._mla_decode_refusal(aiter, q, kv[:, 0], quantise=quantise)
            lists = [meta(n, dtype=I32) for n in (2, 2, 1, 1)]
            call = aiter.module.mla.mla_decode_fwd
            objection = breach(double, call, q, kv, meta(1, 16, 512), *lists, 1)
            assert ("4 GiB" in refusal, "32 bits" in objection) == (rows > most,) * 2
            assert bool(refusal) == (rows > most)


def test_a_page_table_that_lists_too_many_tokens_is_refused():
    with installed():
        q, kv = meta(2, 16, 576), meta(4, 1024, 576)
        assert not mla._mla_decode_refusal(opened(), q, kv, table=meta(2, 2**20 - 1))
        assert "32 bits" in mla._mla_decode_refusal(opened(), q, kv, table=meta(2, 2**20))


@pytest.mark.parametrize(
    "dtype, width, refused",
    [(BF16, 769, True), (F16, 1, True), (F16, 8191, True)]
    + [(BF16, 770, False), (F16, 8192, False), (BF16, 8193, False), (F32, 769, False)],
)
def test_rms_norm_is_refused_just_where_aiter_would_cross_a_row(dtype, width, refused):
    with installed() as double:
        x = meta(2, 7, width, dtype=dtype)
        assert bool(norm._rms_norm_refusal(opened(), x)) == refused
        assert bool(breach(double, norm._rms_norm, opened(), x, 1e-6)) == refused


@pytest.mark.parametrize("experts, refused", [(73, False), (74, True), (128, True)])
def test_experts_of_4_gib_are_neither_packed_nor_sent(experts, refused):
    x, ids, down = meta(4, 7168), meta(4, 2, dtype=I32), meta(experts, 2048, 7168)
    with installed() as double:
        aiter = opened()
        assert bool(moe._moe_experts_refusal(aiter, x, ids, down)) == refused
        assert (moe._moe_experts_pack(aiter, down, down.mT, down.mT) is None) == refused
        given = x, meta(experts, 4096, 7168), meta(experts, 7168, 2048), ids.float(), ids
        assert ("4 GiB" in breach(double, aiter.module.fused_moe.fused_moe, *given)) == refused


def test_repeated_and_unknown_experts_become_distinct_ones_with_the_same_mixture():
    ids = torch.tensor([[2, 2, 0], [-1, 1, 4], [3, 0, 1]])
    chosen, shares = moe._moe_distinct(ids, torch.tensor([[1.0, 2, 4]] * 3), 4)
    assert all(len(set(row)) == 3 for row in chosen.tolist())
    mixture = torch.zeros(3, 4).scatter(1, chosen.long(), shares)
    assert mixture.tolist() == [[4, 0, 3, 0], [0, 2, 0, 0], [2, 4, 0, 1]]


def test_a_pack_serves_only_the_weights_that_it_was_made_from():
    a, b = weights._alias(torch.ones(2, 3)), weights._alias([torch.ones(3), torch.zeros(3)])
    assert b.tolist() == [[1, 1, 1], [0, 0, 0]] and "pass the weights" in weights._unprepared(0, a)
    weights._attach(0, ("packed",), a, b)
    assert weights._unprepared(0, a, b) == ""
    assert "pass the weights" in weights._unprepared(1, a, b)
    assert "pass the weights" in weights._unprepared(0, a, b.clone())
    assert "call it again" in weights._unprepared(0, b, a)
    b.add_(1)
    assert "call it again" in weights._unprepared(0, a, b)
