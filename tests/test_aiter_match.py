"""What the matcher takes for an aiter call, what it refuses, and what it says."""

import re
from dataclasses import replace
from unittest import mock

import pytest

from codegen import driver
from codegen.diagnostics import SpecError
from codegen.emit.templates import PACKAGED, Templates
from codegen.frontend import read_op
from codegen.library import patterns
from codegen.library.calls import find_calls
from tests.aiter_double import spec
from tests.support.fuzz.cases import case_for

SCORE = "sum(c: q[b, hd, c] * kv[t, 0, c]) + sum(r: q[b, hd, r] * kv[t, 0, r])"
LOGITS = "score * kv_scale[0] * scale"
VALUES = "sum(t: p * kv[t, 0, c]) * kv_scale[0]"
SWIGLU = "f16(silu(f16(gate))) * f16(up)"
INVERSE = "inverse_rms(n, x[m, n], N, eps)"
NORMED = "x[m, n] * inverse * weight[n]"
CALLS = {"mla_decode": "mla_decode_fwd", "moe": "fused_moe", "rmsnorm": "rms_norm"}


def match(text):
    return find_calls(read_op(text)[0], [PACKAGED])


def also(kernel, declaration):
    """The change that adds a last kernel to the MoE spec."""
    return (
        "  tolerance",
        f"{declaration}\nkernel extra {{ parallel m in M {{\n{kernel}\n}} }}\ntolerance",
    )


SAME = {
    "one sum": (
        "mla_decode",
        (SCORE, "sum(d: kv[t, 0, d] * q[b, hd, d])"),
        ("r in L .. D", "d in D"),
    ),
    "rotary first": ("mla_decode", (SCORE, " + ".join(reversed(SCORE.split(" + "))))),
    "rotary from 0": ("mla_decode", ("L .. D", "D - L"), (", r]", ", L + r]")),
    "tokens from 0": (
        "mla_decode",
        ("kv_indptr[b] .. kv_indptr[b + 1]", "kv_indptr[b + 1] - kv_indptr[b]"),
        ("kv[t,", "kv[t + kv_indptr[b],"),
    ),
    "loops and tiles": (
        "mla_decode",
        ("b in B, hd in H by auto", "hd in H by 32, b in B"),
        ("by auto split auto", "by 64"),
    ),
    "scale inside": ("mla_decode", (VALUES, "sum(t: kv_scale[0] * kv[t, 0, c] * bf16(p))")),
    "scale by division": ("mla_decode", (LOGITS, "kv_scale[0] * score / sqrt(D)")),
    "flat cache": ("mla_decode", ("[N, 1, D]", "[N, D]"), ("t, 0,", "t,")),
    "gate by sigmoid": ("moe", (SWIGLU, "up * gate * sigmoid(gate)")),
    "gate by exp": ("moe", (SWIGLU, "gate / (1 + exp(-gate)) * up")),
    "out-in weights": ("moe", ("f16[E][D, F]", "f16[E, F, D]"), ("[e, d, f]", "[e, f, d]")),
    "weighted last": (
        "moe",
        (" * weight[m, s]", ""),
        ("routed[m, s, d])", "weight[m, s] * routed[m, s, d])"),
    ),
    "zeroed tmps": ("moe", ("TOP, F]", "TOP, F] = 0"), ("TOP, D]", "TOP, D] = 0")),
    "by division": (
        "rmsnorm",
        (INVERSE, "sqrt(eps + sum(n: x[m, n] * x[m, n] / N))"),
        ("* inverse", "/ inverse"),
    ),
    "by a power": ("rmsnorm", (INVERSE, "(sum(n: x[m, n] ** 2) / sum(n: 1) + 1e-5) ** -0.5")),
    "rounded early": ("rmsnorm", (NORMED, "weight[n] * X(inverse * x[m, n])")),
}


@pytest.mark.parametrize("case", SAME)
def test_other_spellings_match(case):
    name, *changes = SAME[case]
    calls, offer = match(spec(name, *changes))
    assert [call.pattern.call for call in calls] == [CALLS[name]], offer.reason


@pytest.mark.parametrize("name", CALLS)
def test_names_and_the_order_of_declarations_do_not_matter(name):
    text = spec(name)
    op, _ = read_op(text)
    names = [x.name for x in (op, *op.params, *op.tensors, *op.sizes, *op.consts, *op.kernels)]
    names = list(dict.fromkeys(names))
    swapped = dict(zip(names, names[1:] + names[:1], strict=True))
    lines = re.sub(r"\w+", lambda word: swapped.get(word[0], word[0]), text).splitlines()
    inputs = [n for n, line in enumerate(lines) if line.startswith("  in ") and "=" not in line]
    lines[inputs[0] : inputs[-1] + 1] = reversed(lines[inputs[0] : inputs[-1] + 1])
    ((before,), _), ((after,), _) = match(text), match("\n".join(lines))
    roles = {role: swapped[view.tensor.name] for role, view in before.inputs.items()}
    assert {role: view.tensor.name for role, view in after.inputs.items()} == roles


def test_gate_and_up_go_by_their_place_in_the_maths():
    (call,), _ = match(spec("moe", (SWIGLU, "silu(up) * gate")))
    assert (call.inputs["w_gate"].tensor.name, call.inputs["w_up"].tensor.name) == (
        "w_up",
        "w_gate",
    )


NEAR = {
    "capped score": ("mla_decode", "uses `tanh`", (LOGITS, f"30 * tanh({LOGITS} / 30)")),
    "clamped score": ("mla_decode", "uses `min`", (LOGITS, f"min({LOGITS}, 30)")),
    "window": ("mla_decode", "`where`", (LOGITS, f"where(t > 9, {LOGITS}, -inf)")),
    "biased score": ("mla_decode", "where the call has", (LOGITS, f"{LOGITS} + 0.1 * t")),
    "other columns": (
        "mla_decode",
        "kv[kv_indptr[b] + t, c + 64]",
        ("p * kv[t, 0, c]", "p * kv[t, 0, c + 64]"),
    ),
    "last columns": (
        "mla_decode",
        "where the call has",
        ("p * kv[t, 0, c]", "p * kv[t, 0, D - L + c]"),
    ),
    "other values": ("mla_decode", "one tensor", ("in  kv:", "in  kv, v:"), ("p * kv[", "p * v[")),
    "no rotary part": ("mla_decode", "length of `512`", (SCORE, SCORE.split(" + ")[0])),
    "a gap in the key": ("mla_decode", "where the call has", ("L .. D", "L + 1 .. D")),
    "narrower latent": ("mla_decode", "length of `256`", ("L = 512", "L = 256")),
    "one more token": (
        "mla_decode",
        "where the call has",
        ("kv_indptr[b + 1] by", "kv_indptr[b + 1] + 1 by"),
    ),
    "unscaled values": ("mla_decode", "where the call has", (VALUES, "sum(t: p * kv[t, 0, c])")),
    "f16 query": ("mla_decode", "`q` is f16", ("q: bf16", "q: f16")),
    "f32 result": ("mla_decode", "`o` is f32", ("o: bf16", "o: f32")),
    "exact products": ("mla_decode", "ieee", ("score = fp8", "score = ieee")),
    "fp8 weights": ("mla_decode", "uses `fp8()`", ("p * kv", "fp8(p) * kv")),
    "negative scale": ("mla_decode", "scale > 0", (LOGITS, "-0.1 * score * kv_scale[0]")),
    "relu": ("moe", "uses `max`", (SWIGLU, "max(gate, 0) * up")),
    "gelu": ("moe", "uses `erf`", (SWIGLU, "0.5 * gate * (1 + erf(gate * 0.7071)) * up")),
    "steeper gate": ("moe", "1.702", (SWIGLU, "gate * sigmoid(1.702 * gate) * up")),
    "up plus one": ("moe", "where the call has", (SWIGLU, "silu(gate) * (up + 1)")),
    "fewer experts": ("moe", "positions", ("e in E, (m, s)", "e in E - 1, (m, s)")),
    "fewer slots": (
        "moe",
        "`routed` over other ranges",
        ("axis s in TOP\n      y", "axis s in TOP - 1\n      y"),
    ),
    "fp8 in between": ("moe", "`hidden` as fp8", ("hidden: f16", "hidden: fp8")),
    "hidden returned": ("moe", "`hidden`, which the op returns", ("tmp hidden", "out hidden")),
    "hidden read again": (
        "moe",
        "which kernel `extra` reads",
        also("z[m] = hidden[m, 0, 0]", "out z: f16[M]"),
    ),
    "ranked later": (
        "moe",
        "argtop",
        also("axis d in D\nz[m] = argmax(d: y[m, d])", "out z: i32[M]"),
    ),
    "a mean taken off": (
        "rmsnorm",
        "where the call has",
        (NORMED, "(x[m, n] - sum(n: x[m, n]) / N) * inverse"),
    ),
    "a sum for a mean": ("rmsnorm", "where the call has", (" / length + eps", " + eps")),
    "an unbiased mean": ("rmsnorm", "where the call has", ("N, eps)", "N - 1, eps)")),
    "eps in the sum": (
        "rmsnorm",
        "where the call has",
        (INVERSE, "rsqrt(sum(n: x[m, n] ** 2 / N + eps))"),
    ),
    "eps outside": (
        "rmsnorm",
        "where the call has",
        (INVERSE, "1 / (sqrt(sum(n: x[m, n] ** 2) / N) + eps)"),
    ),
    "one plus weight": ("rmsnorm", "where the call has", ("* weight[n]", "* (1 + weight[n])")),
    "weight by row": ("rmsnorm", "where the call has", ("weight[n]", "weight[m]")),
    "shorter weight": ("rmsnorm", "dimension 0 of `weight`", ("weight: X[N]", "weight: X[N - 1]")),
    "rounded too far": (
        "rmsnorm",
        "rounds to bf16",
        ("bf16 | f16 | f32", "f32 | f16"),
        ("* inverse", "* bf16(inverse)"),
    ),
}


@pytest.mark.parametrize("case", NEAR)
def test_a_near_miss_is_refused_with_its_reason(case):
    name, reason, *changes = NEAR[case]
    calls, offer = match(spec(name, *changes))
    assert not calls and reason in offer.refused[CALLS[name]], offer.reason


def test_the_plan_says_what_matched_and_why_not():
    matched = driver.build(spec("moe")).plan.choices["amd"]
    assert matched.backend == "aiter"
    assert "`expert_up`, `expert_down` and part of `combine`" in matched.reason
    missed = driver.build(
        spec(
            "rmsnorm",
            (NORMED, f"tanh({NORMED})"),
            ("  test M = 5", "backend amd = aiter\ntest M = 5"),
        )
    )
    assert "aiter_kernel.py" not in missed.files and missed.plan.choices["amd"].backend == "triton"
    assert "`tanh`" in missed.plan.choices["amd"].reason
    assert [warning.code for warning in missed.warnings] == ["W901"]


@pytest.mark.parametrize("name", ["attention", "deltanet_h", "deltanet_o", "matmul", "lora"])
def test_no_pattern_is_parsed_for_an_op_that_cannot_match(name):
    with mock.patch.object(patterns.Pattern, "forms", side_effect=AssertionError):
        calls, offer = match(spec(name))
    assert not calls and "no part of the op" in offer.reason


PATTERN = {
    "pattern.toml": 'call = "gemm"\nneeds = ["sum"]\narchs = ["gfx950"]',
    "plain.kdsl": """op plain {
      in x: f16[M, K]
      in w: f16[N, K]
      out product: f16[M, N]
      kernel k { parallel m in M, n in N { axis k in K
        product[m, n] = sum(k: x[m, k] * w[n, k]) } }
    }""",
    "call.jinja": "{% macro options(call) %}{% endmacro %}{% macro functions() %}{% endmacro %}",
}


def test_a_new_pattern_is_only_a_folder(tmp_path):
    folder = tmp_path / "aiter" / "gemm"
    folder.mkdir(parents=True)
    for name, text in PATTERN.items():
        (folder / name).write_text(text)
    build = driver.build(spec("matmul"), templates=Templates(tmp_path))
    assert build.plan.choices["amd"].reason == "gemm computes `multiply`"
    assert "_gemm(_aiter, x=a, w=b.permute(1, 0))" in build.files["aiter_kernel.py"]
    assert "gemm needs X == f16" in build.files["aiter_kernel.py"]

    (folder / "plain.kdsl").write_text(PATTERN["plain.kdsl"].replace("w[n, k]", "v[n, k]"))
    with pytest.raises(SpecError, match="aiter/gemm/plain.kdsl .* unknown name `v`"):
        driver.build(spec("matmul"), templates=Templates(tmp_path))


def test_random_specs_never_match_or_crash_the_matcher():
    """Without `needs`, every pattern is compared with every kernel."""
    eager = [replace(pattern, needs=()) for pattern in patterns.find_patterns([PACKAGED])]
    with mock.patch("codegen.library.calls.find_patterns", return_value=eager):
        for seed in range(25):
            calls, offer = match(case_for(seed).text)
            assert not calls and offer.refused.keys() == set(CALLS.values())
