"""Derived gradients: against autograd through the reference, and against values worked by hand."""

import math
import re
from unittest import mock

import pytest
import torch

from codegen import gradients
from codegen.diagnostics import SpecError
from codegen.frontend import read_op
from codegen.frontend.cases import with_implied
from codegen.gradients import rows
from codegen.harness import modules, verify
from codegen.harness.gradients import GradientChecker
from codegen.harness.inputs import make_inputs
from codegen.harness.verify import checker_for
from codegen.ir.cost import shape_of
from codegen.ir.maths import Solve
from codegen.ir.op import Case
from codegen.ir.types import STORED
from codegen.ir.walk import find, reads, roots, stores
from tests.gradient_specs import SPECS as RULES
from tests.gradient_specs import spec
from tests.support import DEVICE, SPECS, build, example_build
from tests.support.calling import (
    edited,
    every_backend,
    example,
    expect,
    function,
    ints,
    kernel_backends,
    tensor,
    with_line,
)
from tests.support.command import gencode

QUICK = ("unpicked", "window", "routed", "recurrence")
EXAMPLES = [path.stem for path in sorted(SPECS.glob("*.kdsl")) if "\n  grad " in path.read_text()]


def check(built, backend):
    module = modules.load(built.files[f"{backend}_kernel.py"])
    for case in built.op.tests:
        inputs = make_inputs(built.op, case, SPECS / "unsaved.kdsl", DEVICE)
        checker = GradientChecker(built.op, case, built.files["reference.py"], inputs)
        assert checker.wanted
        assert checker.check(module).problems == ()


@pytest.mark.slow_on_helion
@kernel_backends
@pytest.mark.parametrize(
    "rule", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in RULES]
)
def test_each_rule_agrees_with_autograd(rule, backend):
    check(build(RULES[rule]), backend)


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_agrees_with_autograd(name, backend):
    check(example_build(name, trained=True), backend)


def slopes(text, backend, *arguments, weights=None):
    """The gradients of a weighted sum of the result, for each float tensor."""
    leaves = [x.requires_grad_() for x in arguments if x.is_floating_point()]
    y = function(text, backend)(*arguments)
    return torch.autograd.grad(y.sum() if weights is None else (y * tensor(weights)).sum(), leaves)


KINKS = spec(
    "in x: f32[M, 4]\nout y: f32[M, 8]",
    """parallel m in M {
    axis n in 4
    y[m, 0] = max(n: x[m, n])
    y[m, 1] = min(n: x[m, n])
    y[m, 2] = top(n: x[m, n], 1)
    y[m, 3] = max(x[m, 0], x[m, 1]) + 2 * min(x[m, 2], x[m, 3])
    y[m, 4] = abs(x[m, 0]) + softplus(x[m, 1]) + floor(x[m, 2])
    y[m, 5] = sum(n: where(x[m, n] > 0, log(x[m, n]), 3 * x[m, n]))
    y[m, 6] = sum(n: softmax(n: x[m, n] - inf) * n) + max(logsumexp(n: x[m, n] - inf), 0)
    y[m, 7] = at(n: linear_scan(n: 0.5, x[m, n]), 3)""",
    test="M = 1",
)


@pytest.mark.slow_on_helion
@every_backend
def test_ties_kinks_and_unpicked_sides(backend):
    (found,) = slopes(KINKS, backend, tensor([[0] * 4] * 8), weights=torch.eye(8).tolist())
    wanted = [[1, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 1, 0, 2], [0, 0.5, 0, 0], [3] * 4]
    expect(found, [*wanted, [0] * 4, [0.125, 0.25, 0.5, 1]], within=1e-6)


GROUPED = spec(
    "in q: f32[H, 1]\nin k, v: f32[G, T]\nout o: f32[H, 1]",
    """parallel h in H, i in 1 by 16 {
    axis j in T by 16
    o[h, i] = sum(j: softmax(j: q[h, i] * k[h % G, j]) * v[h % G, j])""",
    grad="q, k, v",
    test="H = 6, G = 2, T = 2",
)


@pytest.mark.slow_on_helion
@every_backend
def test_heads_that_share_a_key_and_a_very_negative_score(backend):
    q, k, v = tensor([[1], [2], [3], [4], [5], [6]]), tensor([[0, 0]] * 2), tensor([[0, 4]] * 2)
    right = 0, [[-9, 9], [-12, 12]], 1.5
    for found, wanted in zip(slopes(GROUPED, backend, q, k, v), right, strict=True):
        expect(found, wanted, within=1e-5)
    found = slopes(GROUPED, backend, tensor([[16]]), tensor([[-16]]), tensor([[3]]))
    expect(torch.cat(found), [[0], [0], [1]], within=1e-5)


@pytest.mark.slow_on_helion
@every_backend
def test_a_weight_that_all_rows_share(backend):
    x, weight = tensor([[1, 1], [2, -2]]).requires_grad_(), tensor([1, 1]).requires_grad_()
    y = function(example("rmsnorm", trained=True), backend)(x, weight, 0.0)
    y.backward(tensor([[1, 0], [0, 4]]))
    expect(x.grad, [[0.5, -0.5], [1, 1]], within=1e-6)
    expect(weight.grad, [1, -4], within=1e-6)


@pytest.mark.slow
@every_backend
def test_ignored_rows_and_weights_of_rows(backend):
    given = tensor([[1], [2], [5]]), tensor([[0], [0]]), ints([-100, 0, 1]).long()
    text = example("linear_cross_entropy", trained=True)
    expect(slopes(text, backend, *given, weights=[0, 1, 3])[1], [[6.5], [-6.5]], within=1e-5)


@pytest.mark.parametrize(("width", "copied"), [(4096, True), (16, False)])
def test_rows_are_copied_in_sorted_order_only_if_many_tiles_read_them(width, copied):
    bench = f"bench M = 8192, K = 4096, N = {width}, E = 8"
    backward = gradients.training(read_op(with_line(RULES["routed in tiles"], bench))[0]).backward
    (product,) = (x for x in backward.kernels if x.name.endswith("grad_w"))
    assert ("ids_order" not in {x.name for x in reads(product)}) == copied


def test_the_loss_needs_under_a_quarter_of_its_logits_bytes():
    backward = gradients.training(
        read_op(example("linear_cross_entropy", trained=True))[0]
    ).backward
    (case,) = backward.benches
    scratch = (x for x in backward.tensors if x.role == "tmp")
    held = sum(
        math.prod(shape_of(x, case)) * STORED[x.type.resolve(case.types)].bytes for x in scratch
    )
    assert held < case.sizes["M"] * case.sizes["V"] * 2 / 4


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("ends", [None, [0, 0, 30, 70]])
def test_a_gate_that_resets_and_an_empty_sequence(backend, ends):
    built, count = example_build("gated_delta_rule", trained=True), len(ends or "..") - 1
    sizes = {"B": 1, "T": 70, "H": 1, "HV": 1, "K": 16, "V": 16, "S": count, "N": count}
    case = with_implied(built.op, Case(sizes, {"X": "f32"}, {"output_final_state": True}))
    inputs = make_inputs(built.op, case, SPECS / "unsaved.kdsl", DEVICE)
    inputs["g"][0, 40] = -math.inf
    inputs["cu_seqlens"] = ends and ints(ends).long()
    checker = GradientChecker(built.op, case, built.files["reference.py"], inputs)
    assert all(x.isfinite().all() for x in checker.wanted.values())
    assert checker.check(modules.load(built.files[f"{backend}_kernel.py"])).problems == ()


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("name", ["gla", "kda"])
def test_a_steep_chunk_beside_a_mild_one(name, backend):
    built = example_build(name, trained=True)
    case = built.op.tests[0]
    inputs = make_inputs(built.op, case, SPECS / "unsaved.kdsl", DEVICE)
    inputs["g"][:, :64, 0] *= 100
    checker = GradientChecker(built.op, case, built.files["reference.py"], inputs)
    assert checker.check(modules.load(built.files[f"{backend}_kernel.py"])).problems == ()


DELTA = spec(
    "in k: f32[T, 16]\nin v: f32[T, V]\nin g: f32[T]\nout o: f32[T, V]\n"
    "sample k = normal / 4\nsample g = -uniform / 20",
    """parallel d in V by auto {
    axis i in 16
    var s = 0.0
    for t in T by 16 {
    s = s * exp(g[t]) + k[t, i] * (v[t, d] - sum(i: k[t, i] * s))
    o[t, d] = sum(i: k[t, i] * s)
    }""",
    grad="k, v, g",
    test="T = 70, V = 20",
)


@pytest.mark.slow
@kernel_backends
def test_programs_share_the_chunks_of_both_loops(backend):
    backward, loops = build(DELTA).backward(), ("k0_states", "k0_backwards")
    forms = [x.wide for x in backward.plan.kernels if x.wide and x.kernel.name in loops]
    assert len(forms) == 2
    each = (x for form in forms for x in form.kernels)
    configs = {x.kernel.name: {x.parts.knob.key: 2} if x.parts else {} for x in each}
    module = modules.load(backward.files[f"{backend}_kernel.py"])
    checker = checker_for(backward, SPECS / "unsaved.kdsl", backward.op.tests[0], DEVICE)
    with modules.controls(module).using(configs=configs):
        assert checker.check(module).problems == ()


@pytest.mark.slow
def test_a_chunk_is_solved_once_and_each_head_has_its_own_program():
    backward = example_build("gated_delta_rule", trained=True).training.backward
    own = [x for x in backward.kernels if "cu_seqlens" not in x.name]
    assert [x.name for x in own if find(Solve, *roots(x))] == ["scan_prepare"]
    assert sum("scan_state" in {y.name for y in reads(x)} for x in own) == 2


@pytest.mark.slow
def test_a_program_that_sums_several_rows():
    with mock.patch.object(rows, "_PARTS", 2):
        check(build(edited(RULES["many rows"], "M = 3", "M = 5")), "triton")


@pytest.mark.slow
@every_backend
def test_an_element_that_is_stored_twice_counts_once(backend):
    expect(slopes(RULES["stored twice"], backend, tensor([1, 2, 3, 4, 5]))[0], [2, 4, 6, 8, 10])


@pytest.mark.slow
@kernel_backends
def test_steps_that_have_no_room_are_run_again(backend):
    (found,) = slopes(RULES["last state"], backend, tensor([[0, 0], [0, 1]]), ints([2, 3]))
    slope = math.cos(2) * math.cos(math.sin(2))
    expect(found, [[1, 2], [slope, 2 * slope]], within=1e-5)


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("by", ["", "by 16"])
@pytest.mark.parametrize("update", ["s * g[m] + x[t]", "s * g[m] + x[t] + 1"])
def test_ranges_that_overlap_and_leave_their_tensor_at_both_ends(backend, by, update):
    text = spec(
        "in x: f32[T]\nin g: f32[M]\nin lo, hi: i32[M]\nout y: f32[M]\n"
        "sample lo = -9 .. 3\nsample hi = T - 3 .. T + 9\nsample g = 1 - uniform / 8",
        f"parallel m in M {{\nvar s = g[m]\nfor t in lo[m] .. hi[m] {by} {{\ns = {update}\n}}\n"
        "y[m] = s",
        grad="x, g",
        test="M = 6, T = 35",
    )
    check(build(text), backend)


@pytest.mark.slow
@kernel_backends
def test_nested_loops_that_leave_their_tensor(backend):
    text = spec(
        "in x: f32[M, N]\nin w: f32[M]\nin n: i32[M]\nout y: f32[M]\nsample n = N .. N + 3",
        "parallel m in M {\nvar s = w[m]\nfor t in n[m] {\nvar u = s\nfor r in 2 {\n"
        "u = sin(u * w[m] + s + x[m, t])\n}\ns = u + s / 2\n}\ny[m] = s * s",
        grad="x, w",
        test="M = 4, N = 3",
    )
    check(build(text), backend)


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("by", ["", "by 16"])
def test_steps_past_the_end_of_the_tensors_scale_the_last_state(backend, by):
    text = spec(
        "in x: f32[M, N]\nin g: f32[M]\nin n: i32[M]\nout y: f32[M]",
        f"parallel m in M {{\nvar s = 0.0\nfor t in n[m] {by} {{\ns = s * g[m] + x[m, t]\n}}\n"
        "y[m] = s",
        grad="x, g",
    )
    dx, dg = slopes(text, backend, tensor([[1, 3]] * 3), tensor([-2] * 3), ints([1, 2, 5]))
    expect(dx, [[1, 0], [-2, 1], [16, -8]], within=1e-4)
    expect(dg, [0, 1, 4 * -8 + 3 * 3 * 4], within=1e-4)


EMPTY_SUM = spec(
    "in x: f32[M]\nin w: f32[N]\nout y: f32[M, N]",
    "parallel m in M by 4 {\naxis n in N\ny[m, n] = exp(x[m]) * w[n]",
)


@pytest.mark.slow
@kernel_backends
def test_nan_that_reaches_no_result_has_a_gradient_of_0(backend):
    x = tensor([math.nan, 1]).requires_grad_()
    function(EMPTY_SUM, backend)(x, tensor([])).sum().backward()
    expect(x.grad, [0, 0])


EMPTY_MASKED_SUM = spec(
    "in x: f32[M, K]\nin w: f32[K, N]\nin keep: f32[M, E]\nout y: f32[M, N, E] = 0",
    """parallel m in M by 16, n in N by 16 {
    axis k in K
    axis e in E
    y[m, n, e] = sum(k: x[m, k] * w[k, n]) when keep[m, e] > 0""",
    test="M = 1, N = 1, K = 1, E = 1",
)


@pytest.mark.slow
@kernel_backends
def test_nan_stays_out_of_a_product_whose_masked_result_is_empty(backend):
    x = tensor([[1]]).requires_grad_()
    function(EMPTY_MASKED_SUM, backend)(x, tensor([[math.nan]]), tensor([[]])).sum().backward()
    expect(x.grad, [[0]])


ABSENT_IDS = spec(
    "in x: f32[M, K]\nin w: f32[V]\nin z: f32[N]\nin ids: i32[N, K] = none\nout y: f32[M, N]",
    """parallel m in M by 16, n in N by 16 {
    axis k in K
    y[m, n] = sum(k: x[m, k] * w[ids[n, k]]) ** 2 * z[n]""",
    grad="x, w, z",
    test="M = 1, N = 1, K = 2, V = 2",
)


@pytest.mark.slow
@kernel_backends
def test_a_nan_gate_of_an_empty_state_has_a_gradient_of_0(backend):
    text = spec(
        "in b, g: f32[T]\nin k: f32[T, K]\nin v: f32[T, V]\nout y: f32[T, V]",
        """parallel d in V by auto {
        axis i in K
        var s = 0
        for t in T by 8 {
          s = exp(g[t]) * s + k[t, i] * sigmoid(b[t]) * (v[t, d] - sum(i: k[t, i] * s))
          y[t, d] = sum(i: s * k[t, i])
        }""",
        grad="b, g, k, v",
        test="T = 12, K = 0, V = 3",
    )
    gates = [tensor([-1] * 5 + [math.nan] * 7) for _ in "bg"]
    found = slopes(text, backend, *gates, tensor([[]] * 12), tensor([[1] * 3] * 12))
    assert not any(x.any() for x in found)


@pytest.mark.slow
@kernel_backends
def test_a_gather_by_absent_ids_gives_all_to_the_first_element(backend):
    found = slopes(ABSENT_IDS, backend, tensor([[1, 2]]), tensor([2, 5]), tensor([1]))
    expect(found[1], [36, 0], within=1e-4)


MASKED_ROWS = spec(
    "in x: f32[M, K]\nin w: f32[K, N]\nin keep: i32[M]\nout y: f32[M, N]\nsample keep = 2",
    """parallel m in M by 16, n in N by 16 {
    axis k in K
    y[m, n] = where(keep[m] > 0, sum(k: x[m, k] * w[k, n]), 0)""",
    grad="x, w",
    test="M = 2, N = 1, K = 1",
)


@pytest.mark.slow_on_helion
@every_backend
def test_nan_in_an_unpicked_row_stays_out_of_a_product(backend):
    dx, dw = slopes(MASKED_ROWS, backend, tensor([[2], [math.nan]]), tensor([[3]]), ints([1, 0]))
    expect(dx, [[3], [0]])
    expect(dw, 2)


@pytest.mark.parametrize("name", ["attention", "attention_varlen", "attention_padded"])
def test_attention_keeps_only_rows_and_adds_nothing_atomically(name):
    training = gradients.training(read_op(example(name, trained=True))[0])
    made = [*training.saves, *(x for x in training.backward.tensors if x.role == "tmp")]
    assert [len(x.shape) for x in made] == [len(training.op.inputs[0].shape) - 1] * 2
    assert len(training.backward.kernels) == 2
    assert not any(x.add for kernel in training.backward.kernels for x in stores(kernel))


_COPY = "parallel m in M {\n%s"
REFUSED = {
    "E751 `n` is not an input of f32": spec(
        "in x: f32[M]\nin n: i32[M]\nout y: f32[M]", _COPY % "y[m] = x[m]", grad="n", test="M = 1"
    ),
    "E751 an op with gradients cannot update `s`": spec(
        "in x: f32[M]\ninout s: f32[M]", _COPY % "s[m] = x[m]", test="M = 1"
    ),
    "E751 `f` has no float result": spec(
        "in x: f32[M]\nout y: i32[M]", _COPY % "y[m] = x[m]", test="M = 1"
    ),
    "E904 `y` has a gradient as f32, but none as fp4": spec(
        "type X = f32 | fp4\nin x: f32[M]\nin w: X[M]\nout y: X[M]\nout z: f32[M]",
        *(_COPY % x for x in ("y[m] = x[m] * w[m]", "z[m] = x[m]")),
        test="M = 2",
    ),
    "E904 `t` is written after it is read": spec(
        "in x: f32[M]\ntmp t: f32[M]\nout y, z: f32[M]",
        *(_COPY % x for x in ("t[m] = x[m]", "y[m] = t[m]", "t[m] = y[m] ** 2", "z[m] = t[m]")),
        test="M = 1",
    ),
    "E904 in `k1`, there is no rule for the gradient of a `+=` to `y`": spec(
        "in x: f32[M]\nout y: f32[M] = 0",
        *(_COPY % x for x in ("y[m] += x[m]", "y[m] = 0 when x[m] > 0")),
        test="M = 1",
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_has_no_rule_is_a_located_error(message):
    with pytest.raises(SpecError) as caught:
        build(REFUSED[message])
    (found,) = caught.value.diagnostics
    assert f"{found.code} {found.message}".startswith(message)
    assert found.span.line > 1


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (x != "rmsnorm")) for x in EXAMPLES],
)
def test_the_backward_pass_prints_as_a_spec_that_compiles(name):
    done = gencode("explain", SPECS / f"{name}.kdsl", "--backward")
    assert done.code == 0 and "\n# repeats bit for bit: " in done.out
    assert build(done.out).op.name == f"{name}_backward"


@pytest.mark.slow
def test_a_printed_backward_pass_serves_as_a_hand_written_one(tmp_path):
    printed = gencode("explain", SPECS / "rmsnorm.kdsl", "--backward").out
    assert "# saved: x; weight\n# repeats bit for bit: yes\n" in printed
    (tmp_path / "mine.kdsl").write_text(printed)
    check(
        build(with_line(example("rmsnorm"), 'backward "mine.kdsl"'), path=tmp_path / "f"), "triton"
    )


def test_explain_and_diff_cover_the_backward_kernels(tmp_path):
    for name, text in ("old", RULES["gather"]), ("new", edited(RULES["gather"], "** 2", "** 3")):
        (tmp_path / f"{name}.kdsl").write_text(text)
    shown = gencode("explain", tmp_path / "old.kdsl", "--no-compile").out
    assert "no, since atomics may add up x" in shown and "kernel k0_grad_x" in shown
    shown = gencode("diff", tmp_path / "old.kdsl", tmp_path / "new.kdsl").out
    assert re.search(r"backward: +in kernel k0_grad_x", shown)


@pytest.mark.slow
def test_a_backward_pass_can_be_checked_and_tuned_as_an_op_of_its_own():
    backward = example_build("moe", trained=True).backward()
    checker = checker_for(backward, SPECS / "moe.kdsl", backward.op.tests[0], DEVICE)
    assert checker.check(modules.load(backward.files["triton_kernel.py"])).problems == ()


def test_verify_finds_a_wrong_backward_op(tmp_path, capsys):
    kernel = "kernel k { parallel m in M { %s } }"
    (tmp_path / "half.kdsl").write_text(
        "op half {\nin x, grad_y: f32[M]\nout grad_x: f32[M]\n"
        + kernel % "grad_x[m] = grad_y[m] * x[m]"
        + "\n}"
    )
    text = spec("in x: f32[M]\nout y: f32[M]", _COPY % "y[m] = x[m] ** 2", test="M = 3")
    built = build(with_line(text, 'backward "half.kdsl"'), path=tmp_path / "f.kdsl")
    assert not verify.run(built, tmp_path / "f.kdsl", backends=["triton"])
    assert "grad_x[" in capsys.readouterr().out
