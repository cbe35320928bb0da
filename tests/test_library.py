"""Generated ops inside PyTorch: torch.compile, opcheck and autograd."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import codegen
from codegen.emit.interface import describe
from codegen.emit.names import Names
from codegen.emit.templates import Templates
from codegen.frontend import read_op
from codegen.harness import modules
from codegen.loader import import_op
from tests.support import BACKENDS, DEVICE, compile_text

SCALE = """
op scale {
  const FACTOR = 2
  dynamic M
  in x: f32[M, N]
  out y: f32[M, N]
  kernel apply {
    parallel m in M by 4, n in N by 8 {
      y[m, n] = x[m, n] * FACTOR
    }
  }
}
"""
# An inout, a list, defaults, a size in an output's shape, and outputs of two types.
MIXED = """
op mixed {
  dynamic M
  in x: f32[M, N]
  in w: f32[E][N]
  inout total: f32[M]
  in shift: i32 = 1
  in torch: f32 = N ** -0.5
  out y: f32[M, N]
  out place: i32[M + 1] = 0
  kernel apply {
    parallel m in M by 4 {
      axis n in N
      axis e in E
      y[m, n] = x[m, n] * sum(e: w[e, n]) * torch
      total[m] = total[m] + sum(n: x[m, n])
      place[m + 1] = m + shift
    }
  }
}
"""
IN_PLACE = """
op add_to {
  inout y: f32[N]
  in x: f32[N]
  kernel apply {
    parallel n in N by 8 {
      y[n] = y[n] + x[n]
    }
  }
}
"""
NO_BACKWARD = "has no backward pass"


def entry(text, backend):
    if backend == "package":
        return import_op(read_op(text)[0].name, codegen.compile_spec(text))
    return compile_text(text, backend)


def randn(*shape, grad=False):
    return torch.randn(shape, device=DEVICE, requires_grad=grad)


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


@pytest.fixture(autouse=True)
def forget_graphs():
    torch.compiler.reset()


@pytest.fixture(scope="module", params=["package", *BACKENDS])
def mixed(request):
    return entry(MIXED, request.param)


@pytest.fixture(scope="module")
def scale():
    return entry(SCALE, "triton")


@pytest.fixture(scope="module")
def add_to():
    return entry(IN_PLACE, "triton")


def test_every_entry_compiles_whole_with_dynamic_shapes(mixed):
    function = compiled(mixed, dynamic=True)
    for m, listed, scalars in ((5, True, ()), (7, True, ()), (6, False, (3, 2.0))):
        x, w, total = randn(m, 4), randn(3, 4), torch.ones(m, device=DEVICE)
        shift, factor = scalars or (1, 0.5)
        with torch.compiler.set_stance("fail_on_recompile" if m == 7 else "default"):
            y, place = function(x, [row.clone() for row in w] if listed else w, total, *scalars)
        assert_close(y, x * w.sum(0) * factor)
        assert_close(total, 1 + x.sum(1))
        assert place.tolist() == [0, *range(shift, m + shift)]


def test_every_entry_passes_opcheck(mixed):
    arguments = randn(5, 4), [randn(4), randn(4)], randn(5), 2
    assert set(torch.library.opcheck(mixed.operator, arguments).values()) == {"SUCCESS"}


def test_an_op_without_results_passes_opcheck(add_to):
    assert set(torch.library.opcheck(add_to.operator, (randn(5), randn(5))).values()) == {"SUCCESS"}


def test_autograd_is_registered_as_opcheck_wants(scale):
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    results = torch.library.opcheck(scale.operator, (randn(3, 4, grad=True),), test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inductor_keeps_an_update_in_place(scale, add_to):
    def model(x, y):
        add_to(y, x[0])
        return scale(x)

    x, y = randn(3, 4), torch.ones(4, device=DEVICE)
    assert_close(compiled(model, "inductor")(x, y), 2 * x)
    assert_close(y, 1 + x[0])


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_forward_works_and_backward_raises(scale, wrap):
    x = randn(3, 4, grad=True)
    y = wrap(lambda x: scale(x).relu_() + x)(x)
    assert_close(y, (2 * x).relu() + x)
    with pytest.raises(NotImplementedError, match=f"scale {NO_BACKWARD}"):
        y.sum().backward()


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("source", ["x", "y"])
def test_backward_through_an_inout_raises(add_to, wrap, source):
    def model(x, y):
        y = y * 2
        add_to(y[1], x)
        return y

    x, y = randn(4, grad=source == "x"), randn(2, 4, grad=source == "y")
    result = wrap(model)(x, y)
    assert_close(result, torch.stack([2 * y[0], 2 * y[1] + x]))
    with pytest.raises(NotImplementedError, match=NO_BACKWARD):
        result.sum().backward()


def test_one_tensor_of_a_list_may_ask_for_a_gradient(mixed):
    total = randn(5)
    y, place = mixed(randn(5, 4), (randn(4), randn(4, grad=True)), total)
    assert not place.requires_grad
    for result in (y, total):
        with pytest.raises(NotImplementedError, match=NO_BACKWARD):
            result.sum().backward()


def test_gradients_that_pass_it_by_still_flow(scale):
    x, weight = randn(3, 4, grad=True), randn(4, grad=True)
    (scale(x.detach()) * weight).sum().backward()
    assert_close(weight.grad, 2 * x.sum(0))


def test_autograd_learns_that_a_saved_tensor_changed(add_to):
    weight, y = randn(4, grad=True), randn(4)
    loss = (weight * y).sum()
    add_to(y, randn(4))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_other_derivatives_raise_at_once(scale, add_to):
    x = randn(3, 4)
    with forward_ad.dual_level():
        assert_close(scale(x), 2 * x)
        with pytest.raises(NotImplementedError, match=NO_BACKWARD):
            scale(forward_ad.make_dual(x, x))
        with pytest.raises(NotImplementedError, match=NO_BACKWARD):
            add_to(randn(4), forward_ad.make_dual(x[0], x[1]))
    with pytest.raises(NotImplementedError, match=NO_BACKWARD):
        torch.func.jvp(scale, (x,), (x,))
    with pytest.raises(NotImplementedError, match=NO_BACKWARD):
        torch.func.grad(lambda x: scale(x).sum())(x)


def test_variants_and_copies_never_call_each_other():
    functions = [compile_text(SCALE, "reference", {"FACTOR": n}) for n in (2, 3, 3)]
    functions.append(compile_text(SCALE.replace("* FACTOR", "* FACTOR * 2"), "reference"))
    x = randn(3, 4)
    results = compiled(lambda x: [function(x) for function in functions])(x)
    assert_close(results, [2 * x, 3 * x, 3 * x, 4 * x])
    assert len({function.operator for function in functions}) == 4


def test_a_plain_call_goes_around_the_operator(scale, monkeypatch):
    monkeypatch.setitem(scale.__globals__, "_OPERATOR", None)
    x = randn(3, 4, grad=True)
    with torch.no_grad():
        assert_close(scale(x), 2 * x)
    assert_close(scale(x.detach()), 2 * x)


def test_bad_arguments_are_named_on_both_paths(mixed):
    for grad in (False, True):
        x = randn(5, 4, grad=grad)
        with pytest.raises(ValueError, match="w must have 2 dimensions"):
            mixed(x, randn(4), randn(5))
        with pytest.raises(ValueError, match="total must have shape"):
            mixed(x, randn(2, 4), randn(6))
        with pytest.raises(TypeError, match="shift must be a Python int"):
            mixed(x, randn(2, 4), randn(5), torch.tensor(1))


def test_export_keeps_the_call(scale):
    class Model(torch.nn.Module):
        def forward(self, x):
            return scale(x) + 1

    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(Model(), (randn(3, 4),), dynamic_shapes=shapes)
    x = randn(9, 4)
    assert_close(program.module()(x), 2 * x + 1)


def test_a_file_can_leave_the_operator_out():
    op, _ = read_op(SCALE)
    interface = replace(describe(op, Names.of(op)), registered=False)
    source = '{% import "call.jinja" as call %}{{ call.entry(op, "abs") }}'
    text = Templates()._environment.from_string(source).render(op=interface)
    assert modules.load(text).scale(-3) == 3


def test_importing_and_calling_leave_the_compiler_stack_unloaded(tmp_path):
    (tmp_path / "scale.kdsl").write_text(SCALE)
    script = (
        "import sys, torch, codegen\n"
        "assert codegen.load('scale.kdsl')(torch.ones(1, 1, requires_grad=True)).item() == 2\n"
        "print([name for name in ('torch._dynamo', 'triton', 'helion') if name in sys.modules])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"[]", done.stderr.decode()
