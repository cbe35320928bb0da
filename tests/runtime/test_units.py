"""The modules of `codegen.runtime`, imported as they stand."""

import itertools
import math
from types import SimpleNamespace

import pytest
import torch

from codegen.ir.targets import TARGETS
from codegen.ir.types import STORED
from codegen.runtime import arrays, configs, dots, elementwise, folds, gpu, launch, memory, targets


def card(arch):
    return gpu._Gpu("", arch, TARGETS[arch].sms, TARGETS[arch].shared)


@pytest.mark.parametrize(("rank", "sizes", "strides"), [(1, 4, 3), (2, 5, 9), (3, 4, 8)])
def test_overlap_with_itself_is_exact(rank, sizes, strides):
    shapes = itertools.product(range(sizes), repeat=rank)
    for shape, steps in itertools.product(shapes, itertools.product(range(strides), repeat=rank)):
        places = itertools.product(*map(range, shape))
        addresses = {sum(i * step for i, step in zip(at, steps, strict=True)) for at in places}
        assert memory._overlaps_itself(shape, steps) == (len(addresses) < math.prod(shape))


def test_overlap_with_itself_is_quick_on_large_views():
    assert not memory._overlaps_itself((2**15, 2**15, 8), (1, 2**16, 2**32))
    assert not memory._overlaps_itself((30011, 30011), (30011, 30013))
    assert memory._overlaps_itself((30014, 30012), (30011, 30013))


def test_slices_of_one_buffer_overlap_only_where_they_meet():
    x = torch.zeros(4, 6)
    assert not memory._overlap(x[:, :3], x[:, 3:]) and not memory._overlap(x[:2], x[2:])
    assert memory._overlap(x[:, :4], x[:, 3:]) and memory._overlap(x, x.T)
    assert not memory._overlap(x.to("meta"), x.to("meta"))


def test_the_printed_tables_are_the_compilers():
    assert set(targets._TYPE_NAMES.values()) == {x for x in STORED if not STORED[x].coded}
    assert all(STORED[name].bytes == x.itemsize for x, name in targets._TYPE_NAMES.items())
    flavours = [card(arch).fp8 for arch in ("sm86", "sm89", "gfx90a", "gfx942", "gfx950")]
    assert flavours == [None, torch.float8_e4m3fn, None, torch.float8_e4m3fnuz, torch.float8_e4m3fn]


@pytest.mark.parametrize(
    ("hip", "found", "arch", "like", "shared"),
    [
        (None, {"major": 7, "minor": 5}, "sm75", "sm80", 1000),
        (None, {"major": 8, "minor": 7}, "sm87", "sm86", 1000),
        (None, {"major": 9, "minor": 0}, "sm90", "sm90", 1000),
        (None, {"major": 10, "minor": 3}, "sm103", "sm100", 1000),
        ("7", {"gcnArchName": "gfx908:xnack-"}, "gfx908", "gfx90a", 65536),
        ("7", {"gcnArchName": "gfx950:sramecc+"}, "gfx950", "gfx950", 163840),
        ("7", {"gcnArchName": "gfx1201"}, "gfx1201", "gfx950", 65536),
    ],
)
def test_an_unknown_gpu_is_taken_for_its_nearest(monkeypatch, hip, found, arch, like, shared):
    properties = SimpleNamespace(
        name="GPU", multi_processor_count=9, shared_memory_per_block_optin=1000, **found
    )
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    described = gpu._describe(torch.device("cuda"))
    assert described == ("GPU", arch, 9, shared)
    assert targets._target(arch).traits == TARGETS[like].traits and described.fp8 == card(like).fp8


@pytest.mark.parametrize(
    ("arch", "modes"),
    [
        ("sm80", ["tf32", "tf32x3", "bf16x3", "tf32x3"]),
        ("sm90", ["tf32_native", "tf32x3", "bf16x3_native", "fp8"]),
        ("gfx942", ["tf32", "ieee", "bf16x3", "fp8"]),
        ("gfx950", ["bf16x3", "ieee", "bf16x3", "fp8"]),
    ],
)
def test_a_gpu_that_lacks_a_mode_uses_a_more_exact_one(arch, modes):
    wanted = ("tf32", "tf32x3", "bf16x3", "fp8")
    assert [gpu._mode(card(arch), "f32", mode, scaled=True) for mode in wanted] == modes


@pytest.mark.parametrize(
    ("arch", "warps", "most"),
    [("sm90", 8, 2**31 - 1), ("gfx942", 4, 2**24 - 1), ("gfx950", 1, 2**26 - 1)],
)
def test_the_largest_grid(arch, warps, most):
    gpu._check_grid(card(arch), most, warps)
    with pytest.raises(ValueError, match=f"{arch} launches at most {most} programs"):
        gpu._check_grid(card(arch), most + 1, warps)


def test_the_nearest_tuned_size_applies(monkeypatch):
    rows = [
        ("", "sm90", (8,), (size,), size == 1000, {"k": {"n": size}}) for size in (10, 100, 1000)
    ]
    monkeypatch.setattr(configs, "_TUNED", rows)
    found = [configs._tuned(card("sm90"), (8,), (n,)).get("k") for n in (2, 30, 35, 500, 1001)]
    assert found == [None, {"n": 10}, {"n": 100}, {"n": 1000}, None]
    assert configs._tuned(card("sm80"), (8,), (10,)) == {}


def test_strides_and_widths():
    x = torch.empty(5, 6, 7, device="meta")
    assert launch._steady(x, launch._Layout((1,))) == [False, True, True]
    assert not launch._is_wide([x]) and launch._is_wide([x.new_empty_strided((2,), (2**31,))])
    assert launch._copyable(x.new_empty(5, 8), card("sm90"))
    assert not launch._copyable(x, card("sm90"))
    assert not launch._copyable(x.new_empty(5, 8), card("sm89"))


def test_keys_sort_as_their_values_and_then_by_the_lower_position():
    x = torch.tensor([math.nan, -math.inf, -1.5, 0.0, -0.0, 2.0, 2.0, math.inf])
    keys = elementwise._key(elementwise._sortable(x), torch.arange(8)).sort(descending=True).values
    assert elementwise._key_position(keys).tolist() == [7, 5, 6, 3, 4, 2, 1, 0]
    values = elementwise._unsortable(elementwise._key_high(keys))
    assert values[:-1].tolist() == [math.inf, 2, 2, 0, 0, -1.5, -math.inf]


def test_rounding_and_powers():
    x = torch.tensor([-2.5, -0.5, 1.5, 2.5, 2.6, 1e10])
    assert torch.equal(elementwise._round(x), x.round())
    base, power = torch.tensor([[-2, -2, 0, 1, 9], [3, 0.5, 0, math.nan, 0.5]])
    torch.testing.assert_close(elementwise._pow(base, power), base**power, equal_nan=True)
    assert elementwise._saturate(x * 1000, torch.float8_e4m3fn).float().abs().max() == 448


@pytest.mark.parametrize(("mode", "error"), [("ieee", 1e-6), ("bf16x3", 2e-5), ("f16", 1e-3)])
def test_a_product_keeps_the_bits_of_its_mode(mode, error):
    a, b = torch.randn(2, 128, 128, generator=torch.Generator().manual_seed(0))
    want = a.double() @ b.double() + 1
    got = dots._dot(a.T, b, torch.ones(128, 128), mode, None, "a")
    assert error / 30 < (got - want).norm() / want.norm() < error


@torch.no_grad()
def test_outside_an_array_loads_are_zero_and_stores_are_dropped():
    array = arrays._Array(torch.tensor([1.0, 2.0]))
    at = torch.tensor([-1, 1, 2])
    assert array[at].tolist() == [0, 2, 0]
    array.add(at, 5.0, (at,))
    assert array.tensor.tolist() == [1, 7]


def test_a_fold_leaves_out_the_padding_of_ragged_ranges():
    axis = folds._axis(-1, 1, torch.tensor([[1], [2], [4]]))
    assert folds._sum(axis, axis).flatten().tolist() == [0, 1, 6]
    assert folds._argtop(axis, axis.double(), 0).flatten().tolist() == [-1, 1, 3]
