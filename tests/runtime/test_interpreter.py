"""What generated files repair in Triton's interpreter. On a GPU the same must hold by itself."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from codegen.runtime.interpreter import _repair_interpreter
from tests.support import DEVICE


@pytest.fixture(autouse=True)
def repaired():
    if DEVICE.type == "cpu":
        _repair_interpreter()


@triton.jit
def convert(x, y):
    at = tl.arange(0, 256)
    tl.store(y + at, tl.load(x + at).to(y.dtype.element_ty))


@triton.jit
def repeated_square(x, count, y):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for _ in range(tl.load(count)):
        total += tl.dot(tl.load(x + at), tl.load(x + at))
    tl.store(y + at, libdevice.tanh(total))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_casts_round_to_nearest_and_widen_exactly(dtype):
    x = torch.linspace(-3, 3, 256, device=DEVICE)
    narrow, wide = torch.empty_like(x, dtype=dtype), torch.empty_like(x)
    convert[(1,)](x, narrow)
    convert[(1,)](narrow, wide)
    assert torch.equal(wide, x.to(dtype).float())


def test_a_bf16_product_in_a_loop_with_a_loaded_bound():
    x = (torch.randn(16, 16, device=DEVICE) / 4).bfloat16()
    y = torch.empty_like(x, dtype=torch.float32)
    repeated_square[(1,)](x, torch.tensor([3], dtype=torch.int32, device=DEVICE), y)
    torch.testing.assert_close(y, torch.tanh(3 * x.float() @ x.float()), atol=1e-4, rtol=1e-4)


@triton.jit
def both(x, y, limit):
    at = tl.arange(0, 4)
    tl.store(y + at, (at > 0) & (tl.load(x) < limit))


def test_a_comparison_of_floats_is_a_mask():
    y = torch.empty(4, dtype=torch.bool, device=DEVICE)
    both[(1,)](torch.ones(1, device=DEVICE), y, 1.5)
    assert y.tolist() == [False, True, True, True]


@triton.jit
def logarithm(x, y):
    tl.store(y, tl.log(tl.load(x)))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_infinite_result_is_no_warning():
    x, y = torch.zeros(2, 1, device=DEVICE)
    logarithm[(1,)](x, y)
    assert y.item() == -torch.inf
