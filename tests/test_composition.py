"""`use`, used defs and op calls: what they compute, and what they refuse."""

import re
import time
from functools import cache
from pathlib import Path

import pytest
import torch

from codegen import driver
from codegen.diagnostics import SpecError
from codegen.frontend import limits, read_op
from codegen.harness import modules
from codegen.harness.tolerance import limits_by_name
from codegen.ir.derived import Dot
from codegen.ir.walk import find, roots
from codegen.records.fingerprint import fingerprint
from codegen.records.format import Entry, Record
from tests.support import build
from tests.support.calling import (
    capture,
    edited,
    every_backend,
    example,
    expect,
    full,
    ints,
    kernel_backends,
    load,
    tensor,
    whole_numbers,
)

HERE = Path(__file__).with_name("used") / "caller.kdsl"
built = cache(lambda text, **consts: build(text, consts, HERE))


@cache
def function(text, backend, **consts):
    files = built(text, **consts).files
    source = files["reference.py" if backend == "reference" else f"{backend}_kernel.py"]
    return modules.entry(load(source), built(text, **consts).op.name)


def caller(*lines, uses="affine"):
    used = [f'use "{name}.kdsl"' for name in uses.split()]
    return "\n".join(["op f {", *used, *lines, "}"])


def faults(text, path=HERE):
    with pytest.raises(SpecError) as raised:
        read_op(text, path=path)
    return [(d.code, d.span.file, d.span.line, d.message) for d in raised.value.diagnostics]


# Its names are those that the used files give to other things.
CHAIN = caller(
    "const STEP = 100",
    "dynamic N",
    "in n: f32[N, M]",
    "in w: f32[M]",
    "in k: i64 = 2",
    "tmp x, m: f32[N, M]",
    "out y, z: f32[N, M]",
    "out total: f32[N]",
    "x = affine(n, w)",
    "kernel rows { parallel i in N, j in M by 4 { m[i, j] = stepped(x[i, j]) + STEP } }",
    "y = affine(w = w, x = m, shift = k * N, power = k)",
    "z, total = twice(y, w)",
    uses="affine inner/twice",
)


@pytest.mark.slow_on_helion
@every_backend
def test_ops_run_in_their_turn_with_their_own_consts_and_defaults(backend):
    n, w = whole_numbers(3, 5), whole_numbers(5, seed=1)
    y, z, total = function(CHAIN, backend)(n, w)
    want = ((n * w + 5 + 3 + 3) + 100) * w * 4 / 2 + 6 + 3
    expect(y, want)
    expect(z, (want * w + 1 + 3) * w + 1 + 3)
    expect(total, z.sum(1))
    assert function(CHAIN, backend)(n[:0], w)[2].shape == (0,)


def test_set_reaches_the_used_files():
    n, w = whole_numbers(3, 5), whole_numbers(5, seed=1)
    y, *_ = function(CHAIN, "reference", STEP=0)(n, w, 1)
    expect(y, (n * w + 5) * w + 3)
    assert fingerprint(built(CHAIN, STEP=0).op) != fingerprint(built(CHAIN).op)


def test_the_file_stands_alone_and_checks_what_the_callee_requires():
    assert not re.search(r"(?m)^(from|import) (codegen|\.)", built(CHAIN).files["triton_kernel.py"])
    with pytest.raises(ValueError, match="f requires power > 0 in affine"):
        function(CHAIN, "triton")(whole_numbers(3, 5), whole_numbers(5), 0)


IN_PLACE = caller(
    "in ids: i32[T]",
    "inout seen: i32[4]",
    "tmp counts: i32[4]",
    "out first, again: i32[4]",
    "out running: i32[4] = 0",
    "counts = tally(ids)",
    "flip(counts)",
    "kernel keep { parallel e in 4 { first[e] = counts[e] } }",
    "counts = tally(ids)",
    "again = tally(counts)",
    "flip(seen)",
    "flip(running)",
    uses="tally flip",
)


@pytest.mark.slow_on_helion
@every_backend
def test_a_callee_zeroes_and_updates_what_it_is_given(backend):
    seen = ints([1, 2, 3, 4])
    first, again, running = function(IN_PLACE, backend)(ints([0, 0, 0, 2, 3, 9]), seen)
    assert first.tolist() == [2, 2, 1, 4] and again.tolist() == [1, 2, 0, 1]
    assert seen.tolist() == [5, 4, 3, 2] and running.tolist() == [1] * 4


def test_a_stray_subscript_is_located_in_the_used_file(monkeypatch):
    monkeypatch.setenv("GENCODE_CHECK_BOUNDS", "1")
    for backend in "reference", "triton":
        with pytest.raises(IndexError, match="f, line 8 of tally.kdsl: the subscript 9 is out"):
            function(IN_PLACE, backend)(ints([0, 9]), ints([0] * 4))


PRODUCTS = caller(
    "type Y = f32 | f16",
    "in a: f32[K, K]",
    "in h: Y[K, K]",
    "out ruled, own: f32[K, K]",
    "out plain: Y[K, K]",
    "ruled = gram(a)",
    "plain = matmul(h, h)",
    "kernel mine { parallel m in K by 16, n in K by 16 {",
    "  axis k in K",
    "  own[m, n] = sum(k: a[m, k] * a[k, n])",
    "} }",
    "precision dot = tf32",
    "schedule gram_add { warps = 8 }",
    "test K = 16",
    uses="gram ../../spec/matmul",
)


def test_each_op_keeps_its_precision_and_the_caller_may_pin_its_kernels():
    plans = {plan.kernel.name: plan for plan in built(PRODUCTS).plan.kernels}
    assert all(find(Dot, *roots(plan.kernel)) for plan in plans.values())
    assert {name: list(plan.precisions.values()) for name, plan in plans.items()} == {
        "gram_square": [("bf16x3",)],
        "gram_add": [("bf16",)],
        "matmul_multiply": [("tf32x3",)],
        "mine": [("tf32",)],
    }
    pins = [pin.config for pin in plans["gram_add"].pins]
    assert pins == [{"tile m": 32, "warps": 2}, {"warps": 8}]
    a = whole_numbers(16, 16) % 3
    ruled, own, plain = function(PRODUCTS, "triton")(a, a.half())
    expect(ruled, (a @ a).T @ (a @ a)), expect(own, a @ a), expect(plain, a @ a)


def test_a_called_op_keeps_its_tuning_unless_the_caller_has_its_own(tmp_path):
    def record(op, sizes, types, kernel, config):
        entry = Entry("GPU", "sm90", "triton", sizes, types, fingerprint(op), {kernel: config}, 1)
        (tmp_path / f"{op.name}.tune.json").write_text(Record.empty().dump([entry]))

    def configs(rows):
        module = load(driver.build_file(path).files["triton_kernel.py"])
        with modules.controls(module).using(gpu=("GPU", "sm90", 132, 200_000)):
            found = modules.controls(module).launches(full((rows, 64), 1), full((64, 64), 1))
        return [(x.config["tile m"], x.config["stages"]) == (16, 7) for x in found.values()]

    lines = "dynamic R", "in a: f32[R, 64]", "in b: f32[64, 64]", "out c, d: f32[R, 64]"
    inner = caller(*lines, "c = matmul(a, b)", "d = matmul(c, b)", uses="matmul")
    top = caller(*lines, "c, d = g(a, b)", uses="g")
    path = written(tmp_path, matmul=example("matmul"), g=edited(inner, "op f", "op g"), top=top)
    sizes, odd = {"M": 128, "K": 64, "N": 64}, {"tile m": 16, "stages": 7}
    record(read_op(example("matmul"))[0], sizes, {"X": "f32"}, "multiply", odd)
    assert configs(128) == [True, True] and configs(1000) == [False, False]
    record(read_op(top, path=path)[0], {"R": 128}, {}, "g_matmul_multiply", {"stages": 2})
    assert configs(128) == [False, True]


def test_a_callees_tolerance_covers_what_it_writes_where_the_caller_says_nothing():
    def absolute(text):
        op, _ = read_op(text, path=HERE)
        found = limits_by_name(op, op.tests[0])
        return [found[name].abs for name in ("gram_t", "ruled", "own")]

    assert absolute(PRODUCTS) == [0.5, 0.5, 1e-4]
    assert absolute(edited(PRODUCTS, "test K", "tolerance abs = 2\ntest K")) == [0.5, 2, 2]


def test_literals_do_not_change_a_callees_types():
    text = caller("in v: i32[3]", "out y: i64[3]", "y = widths(v, 3, 2 ** 40)", uses="widths")
    for backend in "reference", "triton":
        got = function(text, backend)(ints([0, 1, -1])).tolist()
        assert got == [(3 << 31) + (v << 33) + 2**40 + 2 for v in (0, 1, -1)]


OPTIONS = caller(
    "in x: f32[B, T, N]",
    "in row: f32[N]",
    "in gain: f32[]",
    "in bias: f32[N] = none",
    "in extra: f32[K] = none",
    "inout seen: i32[] = none",
    "in want: bool = false",
    "tmp unmade, maybe: f32[]",
    "tmp nothing, nor: f32[0]",
    "out y: f32[B, T, N]",
    "out sums: f32[B, T] when want and given(bias)",
    "out copy: f32[K]",
    "out bare, single: f32[N]",
    "out total: f32[]",
    "y, sums, copy = layer(x, gain, bias, extra, seen, want_sums = given(bias) and want, lift = 0)",
    "bare, unmade, nothing = layer(row, gain, extra = none)",
    "single, maybe, nor = layer(row, gain, row, want_sums = want)",
    "kernel last { parallel { total[] = unmade[] + maybe[] } }",
    uses="layer",
)


@pytest.mark.slow_on_helion
@every_backend
def test_options_ranks_and_leading_dimensions_pass_through_a_call(backend):
    x, row, bias = (
        whole_numbers(3, 2, 5).transpose(0, 1),
        whole_numbers(5),
        whole_numbers(5, seed=2),
    )
    call, gain, seen = function(OPTIONS, backend), tensor(2.0), ints(10)
    before = torch.cat([x.new_zeros(1, 5), x.reshape(6, 5)[:-1]]).reshape(x.shape)
    y, sums, copy, bare, single, total = call(x, row, gain)
    expect(y, 2 * x + before + 100), expect(bare, 2 * row + 107), expect(single, 3 * row + 7)
    assert sums is None and copy.shape == (0,) and total.item() == 0
    y, sums, copy, _, single, total = call(x, row, gain, bias, tensor([8, 9]), seen, want=True)
    expect(y, 2 * x + before + bias), expect(sums, y.sum(2)), expect(copy, [8, 9])
    assert seen.item() == 12 and total.item() == single.sum().item()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (" when want and given(bias)", " when want", "`sums` of `layer` may be absent where"),
        ("y: f32[B, T, N]", "y: f32[B, T, N] when want", "`y` of `layer` is read by its later"),
        ("y: f32[B, T, N]", "y: f32[T, B, N]", "`y` of `layer` must be [B, T, N] here"),
        (
            "nothing, nor: f32[0]",
            "nothing: f32[K]\ntmp nor: f32[0]",
            "`copy` of `layer` must be [0]",
        ),
        (
            "want_sums = want)",
            "want_sums = p > 0)\nin p: f32",
            "`layer` is compiled for each value",
        ),
        ("layer(row, gain, row,", "layer(none, gain, row,", "`layer` is given no `x`"),
    ],
)
def test_a_call_that_misuses_options_is_refused(old, new, words):
    ((*_, message),) = faults(edited(OPTIONS, old, new))
    assert message.startswith(words)


def test_local_names_hide_used_ones_and_a_file_may_hold_only_defs():
    text = caller(
        "in x: f32[stepped]",
        "out y: f32[stepped]",
        "def half(v) = v * 1000",
        "kernel k { parallel i in stepped {",
        "  scaled = half(x[i])",
        "  y[i] = scaled + quarter(x[i]) + stepped",
        "} }",
        uses="affine inner/defs inner/../inner/defs",
    )
    expect(function(text, "reference")(tensor([4, 8])), [4003, 8004])


def test_no_word_is_reserved():
    lines = "in use: f32[A, B]", "in w: f32[B]", "out test, sample: f32[A, B]", "out bench: f32[A]"
    calls = "test = affine(use, w)", "sample, bench = twice(test, w)", "require (A > 0)"
    op, _ = read_op(
        caller(*lines, *calls, "test A = 1, B = 1", uses="affine inner/twice"), path=HERE
    )
    assert len(op.calls) == 2 and len(op.tests) == 1 and op.requires[0].text == "(A > 0)"


DECLARED = (
    "type Z = f32 | fp8",
    "in x: f32[M, N]",
    "in w: f32[N]",
    "in h: f16[N]",
    "in z: Z[M, N]",
    "in ids: i32[M]",
    "tmp t: f32[M, N]",
    "out y: f32[M, N]",
)
WRONG = {
    "y = afine(x, w)": "E101 unknown name `afine`",
    "y = stepped(x)": "E103 `stepped` is a def, not an op",
    "y = affine(x)": "E303 `affine` is given no `w`",
    "y = affine(x, w, 1, 2, 3)": "E303 `affine` takes 4 arguments, not 5",
    "y = affine(x, w, shfit = 1)": "E303 `affine` has no argument `shfit`",
    "y = affine(x, w, x = x)": "E303 `x` is given twice",
    "y = affine(x = x, w)": "E303 an argument without a name follows",
    "y, t = affine(x, w)": "E303 `affine` has 1 result, not 2",
    "y = affine(x * 2, w)": "E103 `x` of `affine` is a whole tensor",
    "y = affine(x, N)": "E103 `N` is a size, not a tensor",
    "y = affine(x, w, w[0])": "E104 an op's scalar argument cannot use the tensor `w`",
    "y = affine(x, w, power = 0.5)": "E302 `power` must be an integer",
    "y = affine(x, w, power = 0)": "E605 `affine` requires `power > 0`, which is false",
    "y = affine(x, x)": "E702 `w` of `affine` has 1 dimension, and `x` has 2",
    "y = affine(x, h)": "E702 `w` of `affine` must be f32 here, and `h` is f16",
    "y = affine(z, w)": "E702 `x` of `affine` must be f32 | f16 here, and `z` is Z = f32 | fp8",
    "in v: f32[M + 1]\ny = affine(x, v)": "E702 `w` of `affine` must be [N] here, and `v` is [M +",
    "y = affine(t, w)": "E504 `t` is read before any kernel writes it",
    "y = affine(x, w)\ny = affine(y, w)": "E505 `y` of `affine` must be apart from `x`",
    "y = affine(x, w)\nu = affine(y, w)": "E101 unknown name `u`",
    "y = affine(x, w)\nz = affine(y, w)": "E502 `y` of `affine` is a result, and `z` is an input",
    "y = affine(x, w)\nflip(ids)": "E502 `v` of `flip` is updated, and `ids` is an input",
    "y = affine(x, w)\ntest M = 1, N = 999": "E605 this `test` does not meet `require N < 900 in",
    "y = affine(x, w) + 1": "E001 expected the end of the line",
    "const affine = 1\ny = affine(x, w)": "E103 `affine` is a const, not an op",
    "y = defs(x)": "E208 `defs` has defs, and no kernel",
    "y[m, 0] = affine(x, w)": "E103 `affine` is an op",
    "y[m, 0] = mean(1)": "E104 `mean` uses the size `N` of affine.kdsl",
    "y[m, 0] = rounded(1)": "E104 `rounded` uses the type `X` of affine.kdsl",
    "y[m, 0] = scaled(1)": "E102 affine.kdsl and inner/defs.kdsl each define `scaled`",
    "y[m, 0] = STEP": "E101 unknown name `STEP`",
}


@pytest.mark.parametrize("lines", WRONG)
def test_a_wrong_call_gets_one_error_at_its_line(lines):
    body = f"kernel k {{ parallel m in M {{ {lines} }} }}" if lines.startswith("y[") else lines
    text = caller(*DECLARED, body, uses="affine flip inner/defs")
    ((code, file, line, message),) = faults(text)
    assert f"{code} {message}".startswith(WRONG[lines])
    assert (file, line) == ("", text.count("\n"))


def test_what_a_used_file_uses_is_not_passed_on():
    ((code, *_),) = faults(caller(*DECLARED, "y = affine(x, w)", uses="inner/twice"))
    assert code == "E101"


def written(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.kdsl").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "top.kdsl"


COPY = "in x: f32[N]\nout y: f32[N]\nkernel k { parallel n in N { y[n] = x[n] } }"


def test_faults_in_used_files_are_located_there(tmp_path):
    (tmp_path / "folder.kdsl").mkdir()
    path = written(
        tmp_path,
        typo=caller(COPY.replace("x[n]", "z[n]"), uses=""),
        cut="op g {\n  in x",
        binary=b"\xff\xfe",
        one=caller(COPY, uses="two"),
        two=caller(COPY, uses="one"),
        back=caller(COPY, uses="top"),
    )
    for name, (code, file, line, words) in {
        "typo": ("E101", "typo.kdsl", 4, "unknown name `z`"),
        "cut": ("E001", "cut.kdsl", 2, "expected"),
        "one": ("E105", "two.kdsl", 2, "one.kdsl -> two.kdsl -> one.kdsl"),
        "back": ("E105", "back.kdsl", 2, "top.kdsl -> back.kdsl -> top.kdsl"),
        "binary": ("E701", "", 2, "not UTF-8"),
        "folder": ("E701", "", 2, "not a plain file"),
        "absent": ("E701", "", 2, "cannot read absent.kdsl: no such file"),
        "/absolute": ("E701", "", 2, "relative to the spec"),
    }.items():
        (found,) = faults(caller(COPY, uses=name), path)
        assert found[:3] == (code, file, line) and words in found[3]


def test_used_files_past_a_limit_are_refused_at_once(tmp_path):
    def level(n, calls):
        lines = "in x: f32[N]", "out y: f32[N]", *[f"y = f{n - 1}(x)"] * calls
        return caller(*lines, uses=f"f{n - 1}").replace("op f ", f"op f{n} ")

    first, start = caller(COPY, uses="").replace("op f ", "op f0 "), time.process_time()
    path = written(tmp_path, f0=first, **{f"f{n}": level(n, 1) for n in range(1, 70)})
    assert len(read_op(level(limits.FILES, 1), path=path)[0].used) == limits.FILES
    assert faults(level(limits.FILES + 1, 1), path)[0][0] == "E801"
    written(tmp_path, **{f"f{n}": level(n, 8) for n in range(1, 30)})
    assert faults(level(30, 8), path)[0][0] == "E803"
    written(tmp_path, f0=first + "#" * 10 * limits.CHARACTERS)
    assert faults(level(1, 1), path)[0][0] == "E801"
    assert time.process_time() - start < 5


@pytest.mark.gpu
@kernel_backends
def test_a_caller_works_in_a_cuda_graph(backend):
    ids, seen = ints([0, 0, 0, 2, 3, 9]), ints([0] * 4)
    graph, (first, *_) = capture(lambda: function(IN_PLACE, backend)(ids, seen))
    ids.fill_(1)
    for _ in range(2):
        graph.replay()
    assert first.tolist() == [1, 1, 7, 1]


@pytest.mark.slow
@every_backend
def test_a_caller_works_under_torch_compile(backend):
    n, w, plain = whole_numbers(3, 5), whole_numbers(5, seed=1), function(CHAIN, backend)
    compiled = torch.compile(plain, fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, compiled(n, w), plain(n, w)))


@pytest.mark.slow_on_helion
@every_backend
def test_an_op_that_zeroes_its_result_may_go_without_an_optional_list(backend):
    text = caller("in w: f32[L][*S[l]]", "out y: f32[L]", "y = nudge(w)", uses="nudge")
    expect(function(text, backend)([tensor([1, 2, 3]), tensor([[4]])]), [6, 4])
