"""MLA decode through the stand-in for aiter, against the reference."""

import pytest
import torch

from codegen.harness import modules
from tests.aiter_double import BOARD, build, installed, load, spec
from tests.support import DEVICE

pytestmark = pytest.mark.filterwarnings("error:.*runs its Triton kernels")

FP8 = {"gfx942": torch.float8_e4m3fnuz, "gfx950": torch.float8_e4m3fn}
PACKED = spec("mla_decode")
UNQUANTISED = spec("mla_decode", ("precision score = fp8", ""))
UNSCALED = ("  in  kv_scale: f32[1]\n", ""), (" * kv_scale[0]", "")
RANGE = "kv_indptr[b] .. kv_indptr[b + 1]"
INDPTR = "in  kv_indptr: i32[B + 1]"
PAGED = ("[N, 1, D]", "[N, 4, D]")


@pytest.fixture
def aiter():
    with installed() as double:
        yield double


def ints(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def inputs(batch, rows=40, heads=16, page=1, dtype=FP8["gfx950"], width=576):
    generator = torch.Generator().manual_seed(0)
    q = torch.randn(batch, heads, width, generator=generator).bfloat16()
    kv = (torch.randn(rows, page, width, generator=generator) * 4).to(dtype)
    return q.to(DEVICE), kv.to(DEVICE), torch.tensor([0.25], device=DEVICE)


def check(text, *args, module=None, norm=0.04):
    got = (module or load(text)).mla_decode(*args)
    want = modules.load(build(text).files["reference.py"]).mla_decode(*args)
    assert got.dtype == want.dtype and got.is_contiguous()
    torch.testing.assert_close(got, want, atol=0.1, rtol=0.1, equal_nan=True)
    got, want = got.float().nan_to_num(), want.float().nan_to_num()
    assert (got - want).norm() <= norm * want.norm()
    return got


@pytest.mark.parametrize("arch", FP8)
def test_a_ragged_batch_runs_in_fp8(arch):
    if arch == "gfx942" and DEVICE.type == "cuda" and not torch.version.hip:
        pytest.skip("NVIDIA lacks this flavour of fp8")
    with installed(arch) as aiter:
        check(PACKED, *inputs(3, dtype=FP8[arch]), ints([0, 1, 17, 40]), module=load(PACKED, arch))
        call = aiter.last("mla_decode_fwd")
    assert call.q.dtype == FP8[arch] and call.kv_indptr.tolist() == [0, 1, 17, 40]


def test_q_stays_in_bf16_unless_the_precision_asks(aiter):
    check(UNQUANTISED, *inputs(2), ints([0, 9, 40]), norm=0.01)
    assert "per_tensor_quant_hip" not in dict(aiter.calls)
    assert aiter.last("mla_decode_fwd").q.dtype == torch.bfloat16


@pytest.mark.parametrize("scaled", [False, True])
def test_a_bf16_cache(aiter, scaled):
    text = spec("mla_decode", ("kv: fp8", "kv: bf16"), *UNSCALED * (not scaled))
    q, kv, scale = inputs(2, dtype=torch.bfloat16)
    check(text, q, *([kv, scale] if scaled else [kv / 4]), ints([0, 9, 40]), norm=0.01)
    assert aiter.last("mla_decode_fwd").kv_buffer.dtype == torch.bfloat16


def test_the_work_buffers_follow_the_lengths_of_each_call(aiter):
    module, given, indptr = load(PACKED), inputs(2), ints([0, 10, 30])
    check(PACKED, *given, indptr, module=module)
    check(PACKED, *given, indptr.copy_(ints([0, 25, 30])), module=module)
    assert [name for name, _ in aiter.calls].count("get_mla_metadata_v1") == 2


@pytest.mark.parametrize(
    "indptr",
    [[0, 0, 9, 9], [0, 0, 0, 0], [7, 9, 20, 31], [-2, 3, 36, 43], [0, 30, 4, 40]],
    ids=["empty", "all empty", "not from 0", "outside the cache", "overlapping"],
)
def test_any_indptr_means_what_the_spec_says(aiter, indptr):
    check(PACKED, *inputs(3), ints(indptr))
    assert aiter.last("mla_decode_fwd")


def test_what_no_sequence_reads_harms_none(aiter):
    q, kv, scale = inputs(4)
    kv.view(torch.uint8)[:5] = 0x7F  # NaN
    q[0], q[2], q[3, 1, 7] = 1e30, float("nan"), float("nan")
    got = check(PACKED, q, kv, scale, ints([5, 5, 20, 20, 23]))
    assert not got[0].any() and not got[2].any() and got[1].any()


def test_a_negative_cache_scale(aiter):
    q, kv, scale = inputs(1)
    check(PACKED, q, kv, -scale, ints([0, 5]), norm=0.01)


def test_a_zero_query_gives_the_mean(aiter):
    q, kv, scale = inputs(1)
    check(PACKED, q * 0, kv, scale, ints([0, 13]), norm=0.01)


def test_a_long_sequence_is_listed_by_several_programs(aiter):
    check(PACKED, *inputs(2, rows=9000), ints([3, 8000, 9000]))
    assert aiter.last("mla_decode_fwd").kv_indices[:8997].tolist() == list(range(3, 9000))


def test_a_list_of_rows(aiter):
    text = spec(
        "mla_decode",
        (INDPTR, f"{INDPTR}\nin rows: i64[T]"),
        ("kv[t,", "kv[rows[t],"),
        ("N = ", "T = 1, N = "),
    )
    rows = ints([9, 3, 3, 39, 0, 77, 5, -1], torch.int64)
    check(text, *inputs(4), ints([0, 4, 4, 7, 10]), rows)
    assert aiter.last("mla_decode_fwd").kv_indices[:4].tolist() == [9, 3, 3, 39]


def test_a_page_table(aiter):
    text = spec(
        "mla_decode",
        PAGED,
        (INDPTR, "in pages: i32[B, 3]\nin lengths: i32[B]"),
        (RANGE, "lengths[b]"),
        ("kv[t, 0,", "kv[pages[b, t // 4], t % 4,"),
    )
    pages = ints([[7, 2, -1], [-1, -1, -1], [1, 99, 0], [5, 5, 6]])
    check(text, *inputs(4, rows=8, page=4), pages, ints([6, 0, 9, 14]))
    assert aiter.last("mla_decode_fwd").kv_indices[:6].tolist() == [28, 29, 30, 31, 8, 9]


def test_a_list_of_pages(aiter):
    text = spec(
        "mla_decode",
        PAGED,
        (RANGE, "4 * (kv_indptr[b + 1] - kv_indptr[b] - 1) + tail[b]"),
        (INDPTR, f"{INDPTR}\nin pages: i32[3]\nin tail: i32[B]"),
        ("kv[t, 0,", "kv[pages[kv_indptr[b] + t // 4], t % 4,"),
    )
    check(text, *inputs(3, rows=8, page=4), ints([0, 2, 2, 3]), ints([7, 2, 4]), ints([1, 0, 4]))
    assert aiter.last("mla_decode_fwd").kv_indptr.tolist() == [0, 5, 6, 10]


def test_other_layouts_and_a_gain(aiter):
    layouts = ("bf16[B, H, D]", "bf16[H, B, D]"), ("q[b, hd,", "q[hd, b,")
    layouts += ("bf16[B, H, L]", "bf16[H, 1, B, L]"), ("o[b, hd, c] =", "o[hd, 0, b, c] = 0.5 *")
    q, kv, scale = inputs(2, heads=64)
    check(spec("mla_decode", *layouts), q.transpose(0, 1).contiguous(), kv, scale, ints([0, 9, 40]))
    assert aiter.last("get_mla_metadata_v1").kv_granularity == 32


def test_a_schedule_pins_the_splits(aiter):
    lines = "schedule attend when B < 3 { split t = 4 }\n"
    lines += "schedule attend on gfx950 when B == 1 { split t = 16 }\n"
    lines += "schedule attend on gfx942 { split t = 2 }\n"
    text = spec("mla_decode", ("  precision", f"{lines}precision"))
    for batch, splits in (1, 16), (2, 4), (3, -1):
        check(text, *inputs(batch), ints(range(batch + 1)))
        assert aiter.last("get_mla_metadata_v1").max_split_per_batch == splits


@pytest.mark.parametrize(
    "reason, arch, sizes, scale",
    [
        ("H % 16 == 0", "gfx950", {"heads": 8}, None),
        ("D == 576", "gfx950", {"width": 544}, None),
        ("scale > 0", "gfx950", {}, -0.04),
        ("takes torch.float8_e4m3fnuz on gfx942", "gfx942", {}, None),
        ("contiguous cache", "gfx950", {"page": 2}, None),
    ],
)
def test_what_aiter_cannot_take_runs_in_triton_with_one_warning(reason, arch, sizes, scale):
    q, kv, kv_scale = inputs(1, rows=8, **sizes)
    with installed(arch) as aiter, pytest.warns(UserWarning, match=reason) as caught:
        module = load(UNQUANTISED, arch)
        for _ in range(2):
            check(UNQUANTISED, q, kv[:, :1], kv_scale, ints([0, 8]), scale, module=module)
    assert not aiter.calls and sum("Triton kernels" in str(x.message) for x in caught) == 1


@pytest.mark.parametrize("release", [BOARD, (0, 1, 15)], ids=str)
def test_an_older_aiter_takes_the_call_and_its_splits(release):
    text = spec("mla_decode", ("  precision", "schedule attend { split t = 4 }\nprecision"))
    with installed(release=release) as aiter:
        check(text, *inputs(2), ints([0, 9, 40]))
    assert aiter.last("get_mla_metadata_v1").max_split_per_batch == 4
    assert aiter.last("mla_decode_fwd")


def test_an_aiter_that_is_too_old_runs_triton_with_a_reason():
    with installed(release=(0, 1, 9)) as aiter, pytest.warns(UserWarning, match="v0.1.10.post2"):
        check(PACKED, *inputs(1, rows=8), ints([0, 8]))
    assert not aiter.calls


def test_empty_tensors_stay_away_from_aiter_in_silence(aiter):
    module = load(PACKED)
    assert module.mla_decode(*inputs(0), ints([0])).shape == (0, 16, 512)
    assert not module.mla_decode(*inputs(1, rows=0), ints([0, 0])).any()
    assert not aiter.calls


@pytest.mark.gpu
def test_a_graph_replays_with_other_lengths(aiter, monkeypatch):
    """The stand-in reads its arguments on the host, so here it only has to be captured."""
    import aiter as package
    from aiter import mla

    seen = {}
    monkeypatch.setattr(package, "get_mla_metadata_v1", lambda *args, **flags: None)
    monkeypatch.setattr(
        package, "per_tensor_quant_hip", lambda x, scale, quant_dtype: (x.to(quant_dtype), scale)
    )
    monkeypatch.setattr(mla, "mla_decode_fwd", lambda *args, **named: seen.update(indptr=args[4]))
    module, given, indptr = load(PACKED), inputs(2), ints([0, 10, 30])
    module.mla_decode(*given, indptr)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = module.mla_decode(*given, indptr)
    indptr.copy_(ints([0, 0, 7]))
    graph.replay()
    assert seen["indptr"].tolist() == [0, 1, 8] and not out[0].any()
