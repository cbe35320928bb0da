"""`out=`, and the forms of arguments under torch.compile, in CUDA graphs and beside aiter."""

import pytest
import torch

import codegen
from codegen import driver
from codegen.emit.template_errors import TemplateError
from codegen.harness import modules
from codegen.loader import import_op
from tests import aiter_double
from tests.releases.test_templates import copy
from tests.support import DEVICE
from tests.support.calling import (
    capture,
    edited,
    every_backend,
    expect,
    fresh_module,
    full,
    function,
    kernel_backends,
    tensor,
    whole_numbers,
)
from tests.support.command import SCALE
from tests.test_language_arguments import AFFINE

pytestmark = pytest.mark.slow_on_helion


@every_backend
def test_results_go_to_tensors_of_any_layout(backend):
    run, x = function(AFFINE, backend), whole_numbers(2, 3, 4)
    wider = full((2, 3, 9), 7)
    turned, negated = full((3, 2, 4), 7).transpose(0, 1), torch._neg_view(full((2, 3, 4), 7))
    for y in full((2, 3, 4), 7), wider[..., 1::2], turned, negated, full((2, 3, 4), 7):
        total, version = tensor(7), y._version
        got = run(x, tensor(1), twice=True, out=(y, total))
        assert got[0] is y and got[1] is total and y._version > version
        expect(y, 2 * x)
        expect(total, 2 * x.sum())
    expect(wider[..., ::2], 7)
    assert run(torch._neg_view(x), tensor(1), out=[y, None]) == (y, None)
    expect(y, -x)
    expect(run(x, tensor(3))[0], 3 * x)


@kernel_backends
def test_kernels_write_to_the_callers_memory_themselves(backend):
    module, y = fresh_module(SCALE, backend), full((5, 3), 0).T
    module._allocate = None
    assert module.scale(full((3, 5), 1), out=y) is y
    expect(y, 2)


@every_backend
def test_a_wrong_out_is_named_and_nothing_is_written(backend):
    run, x = function(AFFINE, backend), whole_numbers(2, 4)
    y, total, seen = full((2, 4), 7), tensor(7), full((2, 4), 7)
    for out, error, message in [
        (y, ValueError, "out must be a tuple of 2, since affine returns y, total"),
        ((y, 0.0), TypeError, r"out\[1\] must be a tensor"),
        ((y, None), ValueError, r"out\[1\] must be a tensor, since this call makes total"),
        ((y.view(8), total), ValueError, r"out\[0\] must have shape \(2, 4\)"),
        ((y.half(), total), TypeError, r"out\[0\] must be torch.float32"),
        ((y.to("meta"), total), ValueError, r"out\[0\] must be on"),
        ((x, total), ValueError, r"out\[0\] .* cannot overlap x"),
        ((seen, total), ValueError, r"out\[0\] .* cannot overlap seen"),
        ((y, y[0, 0]), ValueError, r"out\[1\] .* cannot overlap out\[0\]"),
        ((y[0].expand(2, 4), total), ValueError, r"out\[0\] .* expanded"),
    ]:
        with pytest.raises(error, match=message):
            run(x, tensor(1), seen=seen, out=out)
    with pytest.raises(ValueError, match=r"out\[1\] must be None"):
        run(x, tensor(1), out=(y, total))
    with pytest.raises(ValueError, match="seen .* cannot overlap x"):
        run(x, tensor(1), seen=x, out=(y, total))
    for untouched in y, total, seen:
        expect(untouched, 7)


@pytest.mark.parametrize(
    ("backend", "compiler"),
    [
        ("triton", "aot_eager"),
        pytest.param("package", "inductor", marks=pytest.mark.slow),
        pytest.param("helion", "inductor", marks=pytest.mark.slow),
    ],
)
def test_every_form_compiles_whole(backend, compiler):
    package = backend == "package"
    run = (
        import_op("affine", codegen.compile_spec(AFFINE)) if package else function(AFFINE, backend)
    )

    def layer(x, scale, bias, seen, y):
        first, nothing = run(x, scale)
        assert nothing is None
        second, total = run(first + 1, scale, bias, True, seen)
        return run(second, scale, out=(y, None))[0] + total

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend=compiler, dynamic=True)
    for rows in 2, 5:
        x, bias = whole_numbers(rows, 3, 4), whole_numbers(4)
        seen, y = full((3, rows, 4), 7).transpose(0, 1), full((rows, 3, 4), 7)
        with torch.compiler.set_stance("fail_on_recompile" if rows == 5 else "default"):
            got = compiled(x, tensor(2), bias, seen, y)
        second = 2 * (2 * (2 * x + 1) + bias)
        expect(y, 2 * second)
        expect(got, y + second.sum())
        expect(seen, 2 * x + 8)


def test_no_gradient_passes_through_out():
    x, y = full((3, 5), 1).requires_grad_(), full((3, 5), 0)
    expect(function(SCALE, "reference")(x, out=y), 2)
    with pytest.raises(NotImplementedError, match="has no backward pass"):
        y.sum().backward()


@pytest.mark.gpu
@kernel_backends
def test_every_form_replays_in_a_graph(backend):
    run, x, scale = function(AFFINE, backend), whole_numbers(2, 3, 4), tensor(1)
    seen, out = full((3, 2, 4), 0).transpose(0, 1), (full((2, 3, 4), 7), tensor(7))
    graph, _ = capture(lambda: run(x, scale, seen=seen, out=out))
    scale.fill_(3)
    graph.replay()
    expect(out[0], 3 * x)
    expect(out[1], 3 * x.sum())
    expect(seen, 2 * x)


NORM = """op norm {
  in  x: bf16[*M, N]
  in  weight: bf16[N] = none
  out y: bf16[*M, N]
  kernel normalise {
    parallel m in M {
      axis n in N
      y[m, n] = x[m, n] * rsqrt(sum(n: x[m, n] ** 2) / N + 1e-6) * weight[n]
    }
  }
}
"""


def test_aiter_takes_what_it_can_and_triton_the_rest():
    x, weight = full((2, 3, 16), 4, torch.bfloat16), full((16,), 3, torch.bfloat16)
    with aiter_double.installed() as aiter:
        run, y = aiter_double.load(NORM).norm, torch.empty_like(x)
        assert run(x, weight).shape == x.shape and run(x, weight, out=y) is y
        expect(y, 3)
        with pytest.warns(UserWarning, match="needs `weight` to be present"):
            expect(run(x), 0)
    assert [name for name, _ in aiter.calls] == ["rms_norm"] * 2


@pytest.mark.parametrize("name", ["launch.jinja", "library.jinja"])
def test_a_released_template_takes_a_bool_and_names_itself_for_the_rest(tmp_path, name):
    templates = copy(tmp_path, [name])
    text = edited(edited(SCALE, "const FACTOR = 2", "in on: bool"), "FACTOR", "where(on, 2, 3)")
    scale = modules.load(driver.build(text, templates=templates).files["triton_kernel.py"]).scale
    x = torch.ones(3, 5, device=DEVICE)
    expect(scale(True, x) + 10 * scale(False, x), 32)
    with pytest.raises(RuntimeError, match=f"{name}: error: this template cannot express `out=`"):
        scale(True, x, out=torch.empty_like(x))
    with pytest.raises(TemplateError, match=f"{name}: error: .* cannot express optional tensors"):
        driver.build(AFFINE, templates=templates)
