"""A generated function as a differentiable PyTorch op."""

import importlib
from functools import cache

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from codegen import driver
from codegen.diagnostics import SpecError
from codegen.emit.template_errors import TemplateError
from codegen.emit.templates import PACKAGED, Templates
from codegen.harness import modules
from tests.support import DEVICE, build
from tests.support.calling import edited, every_backend, expect, fresh_module, function, tensor

pytestmark = pytest.mark.slow_on_helion

SCALED = """op scaled {
  type X = f32 | bf16
  in  x: X[*M, N]
  in  w: X[N]
  in  shift: X[N] = none
  in  power: f32 = N
  tmp t: f32[M, N]
  out y: X[*M, N]
  out root: X[*M, N]
  out sign: i32[*M, N]
  kernel first {
    parallel m in M {
      axis n in N
      t[m, n] = x[m, n] * w[n]
      root[m, n] = sqrt(x[m, n])
      sign[m, n] = x[m, n] > 0
    }
  }
  kernel second {
    parallel m in M {
      axis n in N
      y[m, n] = t[m, n] ** 2 / power + shift[n]
    }
  }
  grad x, w
}
"""
BY_HAND = """op by_hand {
  type Y = f32 | bf16
  in  x, grad_y, grad_root: Y[*M, N]
  in  t: f32[M, N]
  in  w: Y[N]
  in  power: f32
  out grad_x: Y[*M, N]
  out grad_w: Y[N]
  kernel all {
    parallel n in N {
      axis m in M
      slope = 2 * t[m, n] * grad_y[m, n] / power
      grad_x[m, n] = slope * w[n] + where(x[m, n] > 0, grad_root[m, n] / 2 * rsqrt(x[m, n]), 0)
      grad_w[n] = sum(m: slope * x[m, n])
    }
  }
}
"""
DX, DW = [[4, 36], [0, 9]], [2, 51]  # of the sum of y


def leaves():
    return tensor([[1, 4], [0, 1]]).requires_grad_(), tensor([2, 3]).requires_grad_()


def expect_usual(call):
    x, w = leaves()
    call(x, w).sum().backward()
    expect(x.grad, DX)
    expect(w.grad, DW)


@every_backend
def test_an_unused_result_adds_nothing_even_where_its_slope_is_infinite(backend):
    expect_usual(lambda x, w: function(SCALED, backend)(x, w)[0])


@every_backend
def test_strided_seeds_some_inputs_and_leading_dimensions(backend):
    f, (x, w), seed = function(SCALED, backend), leaves(), tensor([[1, 0], [2, 0]])
    y, _, sign = f(x.detach()[None], w)
    assert not sign.requires_grad
    expect(torch.autograd.grad(y[0].T, w, seed)[0], [2, 96])
    expect(seed, [[1, 0], [2, 0]])
    expect(torch.autograd.grad(f(x[0], w.detach())[1].sum(), x)[0], [[0.5, 0.25], [0, 0]])


@every_backend
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(backend, reentrant):
    f = function(SCALED, backend)
    expect_usual(lambda x, w: checkpoint(lambda *a: f(*a)[0], x, w, use_reentrant=reentrant))


@every_backend
def test_autocast_brings_mixed_arguments_to_its_type(backend):
    f = function(SCALED, backend)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        expect_usual(lambda x, w: f(x.bfloat16(), w)[0])
        x, w = leaves()
        assert f(x, w)[0].dtype == torch.float32
        with torch.no_grad():
            assert f(x.bfloat16(), w)[0].dtype == torch.bfloat16


@every_backend
def test_what_cannot_be_right_raises(backend):
    f, (x, w) = function(SCALED, backend), leaves()
    y = f(copy := x.clone(), w)[0]
    copy.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    (slope,) = torch.autograd.grad(f(x, w)[0].sum(), w, create_graph=True)
    expect(slope.detach(), DW)
    with pytest.raises(NotImplementedError, match="only first derivatives"):
        torch.autograd.grad(slope.sum() + x.sum(), x)
    y = f(x, w, shift := tensor([0, 0]).requires_grad_())[0]
    expect(torch.autograd.grad(y.sum(), w, retain_graph=True)[0], DW)
    with pytest.raises(NotImplementedError, match="for x, w,"):
        torch.autograd.grad(y.sum(), shift)


def test_nothing_is_saved_without_a_gradient():
    module, made = fresh_module(SCALED, "triton"), []
    module._RULE = None
    with torch.no_grad(), torch.autograd.graph.saved_tensors_hooks(made.append, lambda x: x):
        assert not module.scaled(*leaves())[0].requires_grad
    assert not made and not module._LAUNCHERS_saving


@pytest.mark.slow
@every_backend
def test_compile_and_opcheck(backend):
    f = function(SCALED, backend)
    compiled = torch.compile(lambda x, w: f(x, w)[0] + 1, fullgraph=True, backend="aot_eager")
    expect_usual(compiled)
    x, w = leaves()
    torch.library.opcheck(f.operator, ((x + 1).detach().requires_grad_(), w))


@pytest.mark.slow
def test_the_package_trains(tmp_path, monkeypatch):
    (tmp_path / "scaled").mkdir()
    for name, text in build(SCALED).files.items():
        (tmp_path / "scaled" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    f = importlib.import_module("scaled").scaled
    expect_usual(lambda x, w: f(x, w)[0])
    expect_usual(torch.compile(lambda x, w: f(x, w)[0], fullgraph=True))


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_a_user_can_register_a_backward_pass():
    f = fresh_module(edited(SCALED, "  grad x, w\n", ""), "reference").scaled
    torch.library.register_autograd(f.operator, lambda ctx, y, *_: (y * 7, None))
    x, w = leaves()
    f(x, w.detach())[0].sum().backward()
    expect(x.grad, 7)


@cache
def by_hand(folder, backward=BY_HAND):
    (folder / "by_hand.kdsl").write_text(backward)
    return build(edited(SCALED, "grad x, w", 'backward "by_hand.kdsl"'), path=folder / "f.kdsl")


@pytest.mark.parametrize("backend", ["triton", "helion"])
def test_a_backward_op_takes_tmps_defaults_and_zeros(backend, tmp_path):
    text = by_hand(tmp_path).files[f"{backend}_kernel.py"]
    assert "def _all_kernel_backward(" in text
    expect_usual(lambda x, w: modules.load(text).scaled(x, w)[0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("grad_w", "grad_v", "has the result `grad_v`, which is no gradient"),
        ("grad_root", "root", "does not take `grad_root`"),
        ("power", "strength", "takes the scalar `strength`, which `scaled` does not have"),
        ("f32 | bf16", "f32", "does not allow `grad_x` each type"),
    ],
)
def test_a_backward_op_must_match(old, new, message, tmp_path):
    with pytest.raises(SpecError, match=message):
        by_hand(tmp_path, edited(BY_HAND, old, new))


def test_an_older_template_is_named(tmp_path):
    text = (PACKAGED / "library.jinja").read_text()
    (tmp_path / "library.jinja").write_text(edited(text, ", gradients", ""))
    with pytest.raises(TemplateError, match=r"library\.jinja: error: .* cannot express gradients"):
        driver.build(SCALED, templates=Templates(tmp_path))
