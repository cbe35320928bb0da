"""Launches that go around Triton's lookup, and sizes that reuse a plan."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import triton
from triton.backends.nvidia import driver

from codegen.runtime.descriptors import _unwrapped
from tests.runtime import launchers
from tests.support import DEVICE, generate
from tests.support.calling import (
    capture,
    example,
    expect,
    fresh_module,
    kernel_backends,
    launches,
    whole_numbers,
    with_line,
    without_waiting,
)

SHIFT = """op shift {
  dynamic M, N
  in x: f32[M, N]
  in z: f32[M, N]
  in step: i32
  in scale: f32
  out y: f32[M, N]
  kernel apply {
    parallel m in M by auto, n in N by auto {
      y[m, n] = x[m, n] * scale + z[m, n] + step
    }
  }
}
"""
PICK = """op pick {
  dynamic M
  in w: f32[E][N]
  in e: i32[M]
  out y: f32[M, N]
  kernel apply {
    parallel m in M by auto, n in N by auto {
      y[m, n] = w[e[m], n]
    }
  }
}
"""
LISTS = """op lists {
  inout p: f32[E][*N[e]]
  in scale: f32[]
  in bias: f32[E] = none
  kernel apply {
    parallel e in E, i in N[e] by auto {
      p[e, i] = p[e, i] * scale[] + bias[e]
    }
  }
}
"""
SIZES = [*range(20), 31, 32, 33, 63, 64, 65, *range(250, 275), 1000, 1008, 1023, 1024, 1025]


@pytest.fixture(scope="module")
def apart():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, TRITON_INTERPRET="0"):
            pool.submit(int).result()
        yield lambda *call: pool.submit(*call).result()


COPYING = {"multiply": {"tma": 1, "persistent": 1, "tile m": 16, "split k": 1}}
FEW = [*range(250, 260), 272]
slow = pytest.mark.slow


@pytest.mark.parametrize(
    "case",
    [
        (SHIFT, "triton", launchers.shift_calls, [0, 1, 2, 16, *FEW]),
        (SHIFT, "triton", launchers.huge_calls, None, None, "gfx942"),
        (PICK, "triton", launchers.pick_calls, SIZES),
        (LISTS, "triton", launchers.list_calls, FEW),
        pytest.param((LISTS, "helion", launchers.list_calls, FEW), marks=slow),
        (example("matmul"), "triton", launchers.matmul_calls, SIZES, COPYING),
        (example("attention"), "triton", launchers.attention_calls, SIZES),
        pytest.param((example("matmul"), "gluon", launchers.turned_calls, SIZES), marks=slow),
        pytest.param((example("attention"), "gluon", launchers.attention_calls, SIZES), marks=slow),
        pytest.param((example("moe"), "triton", launchers.moe_calls, SIZES), marks=slow),
        pytest.param((SHIFT, "helion", launchers.shift_calls, FEW), marks=slow),
        pytest.param((PICK, "helion", launchers.pick_calls, FEW), marks=slow),
        pytest.param(
            (example("matmul"), "helion", launchers.matmul_calls, FEW, COPYING), marks=slow
        ),
        pytest.param((example("moe"), "helion", launchers.moe_calls, FEW[:4]), marks=slow),
    ],
    ids=lambda case: f"{case[1]} {case[2].__name__}",
)
def test_a_direct_launch_is_the_one_that_triton_would_make(apart, case):
    text, backend, *rest = case
    op, source = generate(text, backend)
    share = apart(launchers.compare, op.name, source, *rest)
    assert share > 0.25


def test_a_profilers_hook_sees_launches(apart):
    assert apart(launchers.hooked, generate(SHIFT, "triton")[1]) == (2, 0)


@pytest.mark.skipif(not triton.__version__.startswith("3.6."), reason="others are left alone")
def test_descriptors_are_encoded_once_for_each_address_and_shape():
    def encoded(described, form):
        return [(described.base.data_ptr(), form), *described.shape]

    def launched(unwrap):
        seen, kinds = [], dict(enumerate(["tensordesc<a>", "i32", "tensordesc<b>"]))
        run = driver.CudaLauncher.__new__(driver.CudaLauncher)
        run.launch = driver.wrap_handle_tensordesc(lambda *args: seen.append(args), kinds, "ab")
        for kind in "global", "profile":
            vars(run).update({f"{kind}_scratch_size": 0, f"{kind}_scratch_align": 1})
        run.launch_cooperative_grid, run.launch_pdl = False, True
        with mock.patch.object(driver, "make_tensordesc_arg", wraps=encoded) as encode:
            launch, spelled = unwrap(SimpleNamespace(run=run, function=5, packed_metadata=6))
            for a, b in (x, x), (x, x), (x[1:], x), (x[:3], x):
                pair = [SimpleNamespace(base=t, shape=t.shape, strides=t.stride()) for t in (a, b)]
                launch(1, 2, 3, 4, *spelled([pair[0], 7, pair[1]]))
        return seen, encode.call_count

    x = torch.empty(8, 16)
    plain, often = launched(lambda binary: (binary.run, lambda x: (5, 6, None, None, None, *x)))
    kept, seldom = launched(_unwrapped)
    assert kept == plain and (often, seldom) == (8, 4)


def test_near_sizes_share_a_plan_whichever_came_first():
    def configs(sizes):
        module = fresh_module(SHIFT, "triton")
        with mock.patch.object(module, "_candidates", wraps=module._candidates) as picked:
            found = {m: module.__gencode__.launches(*[whole_numbers(m, 8)] * 2) for m in sizes}
            assert picked.call_count == 1
        return {m: by_kernel["apply"].config for m, by_kernel in found.items()}

    assert configs([129, 137, 144]) == configs([144, 137, 129])


def test_a_schedule_sees_the_calls_own_sizes():
    module = fresh_module(with_line(SHIFT, "schedule apply when M <= 133 { warps = 1 }"), "triton")
    for m in (132, 134, 133, 144):
        x = whole_numbers(m, 3)
        expect(module.shift(x, x, 1, 2.0), 3 * x + 1)
    assert [x["apply"].config["warps"] == 1 for x in launches(module)] == [True, False, True, False]


def test_a_list_that_changes_gets_a_new_table():
    pick, w = fresh_module(PICK, "triton").pick, [whole_numbers(8, seed=n) for n in range(3)]
    e = torch.tensor([2, 1, 0], dtype=torch.int32, device=DEVICE)
    for _ in range(3):
        expect(pick(w, e), torch.stack(w[::-1]))
        w[1], w[2] = w[2], w[1] + 1


@pytest.mark.gpu
@kernel_backends
def test_new_sizes_scalars_and_alignments_give_right_values(backend):
    shift = fresh_module(SHIFT, backend).shift
    for m in (250, 251, 256, 253, 250):
        x, z = whole_numbers(m, 48), whole_numbers(m, 48, seed=1)
        odd = whole_numbers(m * 48 + 1)[1:].view(m, 48)
        for a, b, by, scale in [(x, x, 3, 2.0), (x, z, 5, 4.0), (odd, z, 5, 2.0), (z, x, 1, 1.0)]:
            y = shift(a, b, by, scale)
            expect(y, a * scale + b + by)
            assert y.is_contiguous()


@pytest.mark.gpu
@kernel_backends
def test_the_copy_engine_follows_new_sizes_and_addresses(backend):
    module, b = fresh_module(example("matmul"), backend), whole_numbers(64, 128).half()
    with module.__gencode__.using(configs=COPYING):
        for seed, m in enumerate((257, 257, 258, 259)):
            a = whole_numbers(m, 64, seed=seed).half()
            expect(module.matmul(a, b), a.float() @ b.float())


@pytest.mark.gpu
@kernel_backends
def test_tables_are_right_across_streams_and_in_a_graph(backend):
    module, w = fresh_module(PICK, backend), [whole_numbers(64, seed=n) for n in range(3)]
    e, want = torch.tensor([2, 1, 0], dtype=torch.int32, device=DEVICE), torch.stack(w[::-1])
    expect(without_waiting(lambda: module.pick(w, e)), want)
    with torch.cuda.stream(torch.cuda.Stream()):
        expect(without_waiting(lambda: module.pick(w, e)), want)
    graph, y = capture(lambda: module.pick(w, e))
    module._TABLES.clear()
    expect(module.pick(w[::-1], e), torch.stack(w))
    graph.replay()
    expect(y, want)
