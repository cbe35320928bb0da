"""Recurrences in chunks mean what their steps do, however they are spelled."""

import math
import re

import pytest
import torch

from codegen.emit.spec import spec_text
from codegen.frontend import read_op
from codegen.passes.chunks import chunks
from codegen.passes.chunks.parts import split_chunks
from tests.support import DEVICE, build
from tests.support.calling import edited, function

SPEC = """op recur {{
  dynamic T
  in q, k, a, c, w: f32[B, T, K]
  in v, u: f32[B, T, V]
  in g, beta, f: f32[B, T]
  in start: f32[B, K, V]
  out o: f32[B, T, V] = 0
  out last: f32[B, K, V]
  kernel scan {{
{}
  }}
}}
"""
AROUND = """parallel b in B, d in V by auto {{
      axis i in K
      var S = start[b, i, d]
      var z = 1
      for t in T by 16 {{
{}
      }}
      last[b, i, d] = S + z
    }}"""
PLACES = dict.fromkeys("qkacw", "b, t, i") | dict.fromkeys("vuo", "b, t, d")
PLACES |= dict.fromkeys(["g", "beta", "f"], "b, t")
READ = "o = sum(i: q * S)"
DELTA = "S = S + beta * k * (v - sum(i: k * S))"


def spec(steps, around=AROUND):
    """A tensor's bare name stands for its element at this step, and `;` ends a line."""
    named = re.sub(
        r"\b\w+\b(?!\[)", lambda x: x[0] + f"[{PLACES[x[0]]}]" if x[0] in PLACES else x[0], steps
    )
    return SPEC.format(around.format(named.replace(";", "\n")))


def inputs(T=37, K=8, V=5):
    """g and w are gates. f is a plain factor, which is 0 at some steps and negative at others."""
    draws = torch.Generator().manual_seed(T)

    def normal(*shape):
        return torch.randn(2, *shape, generator=draws)

    x = {name: normal(T, K) / K**0.5 for name in "qkac"} | {name: normal(T, V) for name in "vu"}
    x |= {"w": -0.2 * normal(T, K).abs(), "g": -0.2 * normal(T).abs(), "beta": normal(T).sigmoid()}
    x |= {"f": (normal(T) + 1).clamp(-0.9, 1) * (normal(T) < 1.5), "start": normal(K, V)}
    return {name: value.to(DEVICE) for name, value in x.items()}


def agree(text, backend, x):
    for got, want in zip(
        function(text, backend)(**x), function(text, "reference")(**x), strict=True
    ):
        assert want.isfinite().all()
        torch.testing.assert_close(got, want, rtol=2e-5, atol=2e-5)


def methods(text):
    built = build(text)
    assert not built.warnings
    return re.findall(r"`\w+` by (?:a |matrix )(\w+)", " ".join(built.plan.notes))


CHUNKED = {
    "no decay": (f"S = S + k * v; {READ}", "products"),
    "terms in another order": (f"S = v * k + exp(g) * S; {READ}", "products"),
    "decay after the write": (f"S = (S + k * v) / exp(-w); {READ}", "products"),
    "a decay spelled as a loss": (f"S = S - beta * (S - k * v); {READ}", "products"),
    "a plain factor": (f"S = f * S + k * v; {READ}", "products"),
    "a plain factor for each row": (f"S = S * f * c + k * v; {READ}", "products"),
    "a constant decay": (f"S = 0.9 * S + k * v; {READ}", "products"),
    "read before": (f"{READ}; S = exp(g) * S + k * v", "products"),
    "read before, with a bonus": (
        "o = sum(i: q * (S + c * k * v)); S = exp(w) * S + k * v",
        "products",
    ),
    "two writes": (f"S = S * sigmoid(f) + k * v - a * u / 2; {READ}", "products"),
    "a reset": (f"S = where(f == 0, 0, S) + k * v; {READ}", "products"),
    "a function of two reads": ("S = S + k * v; o = tanh(sum(i: q * S)) * sum(i: S)", "products"),
    "only the last state": ("S = S * exp(g) + k * v; o = v", "products"),
    "a normaliser": (
        "S = exp(g) * S + abs(k) * v; z = exp(g) * z + abs(k);"
        "o = sum(i: abs(q) * S) / sum(i: abs(q) * z)",
        "products products",
    ),
    "two vars in one sum": (
        "S = S + k * v; z = z * beta + a * u; o = sum(i: q * (S - z))",
        "products products",
    ),
    "a var that feeds another": (
        f"z = z * exp(w) + a * u; S = S * exp(g) + k * tanh(sum(i: c * z)); {READ}",
        "products products",
    ),
    "a count": (f"z = z + 1; S = S + (k * v - S) / z; {READ}", "scan products"),
    "the delta rule": (f"{DELTA}; {READ}", "solve"),
    "the delta rule, multiplied out": (
        f"S = exp(g) * (S - beta * k * sum(i: S * k)) + v * beta * k; {READ}",
        "solve",
    ),
    "the delta rule, read before": (f"{READ}; S = S * f; {DELTA}", "solve"),
    "erasing and writing apart": (f"S = S * exp(w) - a * sum(i: c * S) + k * v; {READ}", "solve"),
    "two corrections": (
        f"S = S * exp(g); {DELTA}; S = S + a * (u - sum(i: a * S)) / 2; {READ}",
        "solve",
    ),
    "three corrections at once": (
        "S = S + (k * (v - sum(i: k * S)) + a * (u - sum(i: a * S)) - c * sum(i: c * S)) / 4;"
        + READ,
        "solve",
    ),
    "a loop of corrections": (
        f"for j in 2 {{; key = k + j * a; S = S + key * (v - sum(i: key * S)) / 4; }}; {READ}",
        "solve",
    ),
    "the correction as the result": ("e = v - sum(i: k * S); S = S + beta * k * e; o = e", "solve"),
    "no sums": ("z = f * z + v; o = z", "scan"),
    "no sums, read before": ("o = z; z = z + beta * (v - z)", "scan"),
    "a delay": ("o = z + v; z = u", "scan"),
    "a decay along both axes": (f"S = S * exp(w * abs(u)) + k * v; {READ}", "scan"),
    "a function of a small state": ("S = S * exp(g) + k * v; o = sum(i: q * tanh(S))", "scan"),
    "a sum over the steps": ("S = S + k * v; o[b, 0, d] += sum(i: q * S) when f > 0", "products"),
}
QUICK = ("read before, with a bonus", "a normaliser", "no sums, read before")


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        pytest.param(
            name, backend, marks=[pytest.mark.slow] * (backend == "helion" or name not in QUICK)
        )
        for name in CHUNKED
        for backend in ("triton", "helion")
    ],
)
def test_a_recurrence_is_taken_in_chunks(name, backend):
    steps, wanted = CHUNKED[name]
    assert methods(spec(steps)) == wanted.split()
    agree(spec(steps), backend, inputs())


STEPWISE = {
    "S = tanh(S + k * v)": "`tanh(S + k[b, t, i] * v[b, t, d])` is not linear in `S`",
    "S = S + k * tanh(sum(i: k * S))": "`tanh(sum(i: ...))` is not linear in `S`",
    "S = S * sigmoid(sum(i: k * S)) + k * v": "`sigmoid(sum(i: ...))` multiplies `S`, and depends",
    "S = S + k * (1 - u * sum(i: k * S))": "`u[b, t, d]` feeds `S` back at a rate that varies",
    "S = f16(S + k * v)": "`f16(S + k[b, t, i] * v[b, t, d])` is not linear in `S`",
    "z = max(z, v)": "`max(z, v[b, t, d])` is not linear in `z`",
    "x = S; S = z / 2 + k * v; z = x": "by which `z` and `S` mix",
    "axis j in t; z = z / 2 + sum(j: v[b, j, d])": "`j` has a range that changes from step to step",
    "for j in t {; z = z / 2 + v; }": "`j` is the index of a `for` inside it",
    "z = z + v; o[b, t // 2, d] = z": "may go to one place of `o` at two steps",
}


@pytest.mark.parametrize(
    "steps", [pytest.param(x, marks=[pytest.mark.slow] * (n > 2)) for n, x in enumerate(STEPWISE)]
)
def test_what_is_in_the_way_is_named(steps):
    text = spec(steps if "o[" in steps else f"{steps}; o = sum(i: q * S * z)")
    (warning,) = build(text).warnings
    assert warning.code == "W904" and STEPWISE[steps] in warning.message
    assert warning.span.line >= 15


@pytest.mark.slow
def test_what_cannot_be_chunked_runs_step_by_step():
    agree(spec(f"S = tanh(S + k * v); {READ}"), "triton", inputs(T=19))


GATED = {
    "by sums": f"S = S * exp(g); {DELTA}; {READ}",
    "by products": f"S = S * exp(w); {DELTA}; {READ}",
    "by a scan": "z = z * exp(g) + v; o = z",
}


@pytest.mark.slow
@pytest.mark.parametrize("steps", GATED.values(), ids=GATED)
@pytest.mark.parametrize("gate", [-math.inf, -1e30, -3e4, -1000.3, -60.0])
def test_a_steep_gate_leaves_the_mild_ones_exact(steps, gate):
    x = inputs(T=21)
    for name in "gw":
        x[name][0, [0, 3, 4, 15, 16]] = x[name][1, 1:9] = gate
    agree(spec(steps), "triton", x)


@pytest.mark.slow
@pytest.mark.parametrize("T", [0, 1, 16])
def test_a_sequence_may_have_any_length(T):
    agree(spec(GATED["by sums"]), "triton", inputs(T=T))


@pytest.mark.slow
def test_a_step_that_is_skipped_may_hold_anything():
    x = inputs(T=21)
    for name in "k", "v", "g", "beta":
        x[name][x["f"] <= 0] = math.nan
    steps = "x = S * exp(g); S = where(f > 0, x + beta * k * (v - sum(i: k * x)), S)"
    assert methods(text := spec(f"{steps}; {READ}")) == ["solve"]
    agree(text, "triton", x)


LOADED = edited(spec(GATED["by sums"]), "for t in T by", "for t in ends[b, 0] .. ends[b, 1] by")
LOADED = edited(LOADED, "  out o", "  in ends: i32[B, 2]\n  out o")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["triton", "helion"])
@pytest.mark.parametrize("ends", [[[3, 20], [7, 7]], [[9, 2], [0, 21]], [[-40, 30], [5, 45]]])
def test_a_loaded_range_reads_nothing_beyond_it_and_may_overrun(ends, backend):
    x = inputs(T=21)
    for b, (first, end) in enumerate(ends):
        for name in PLACES.keys() - {"o"}:
            x[name][b, : max(first, 0)] = x[name][b, end:] = math.nan
    agree(LOADED, backend, x | {"ends": torch.tensor(ends, dtype=torch.int32, device=DEVICE)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("b in B, d in V by auto {", "b in B {\naxis d in V"),
        ("b in B,", "b in B by 2,"),
        ("d in V by auto", "d in V"),
        ("for t in T by 16", "for t in 2 .. T - 1 by 4"),
        ("by 16", "by auto"),
        ("by 16", "by 2"),
    ],
)
def test_any_tiling_of_a_recurrence_is_chunked(old, new):
    assert methods(text := edited(spec(GATED["by products"]), old, new)) == ["solve"]
    agree(text, "triton", inputs(V=3))


@pytest.mark.slow
def test_a_chunk_with_a_solve_has_at_most_64_steps():
    (warning,) = build(edited(spec(GATED["by sums"]), "by 16", "by 128")).warnings
    assert (warning.code, warning.message) == (
        "W901",
        "`by 128` is lowered to 64, the most for a solve",
    )


SPLIT = ["the delta rule, read before", "a normaliser", "no sums, read before"]
SPLIT += ["read before, with a bonus", "erasing and writing apart", "two corrections", "a delay"]


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        pytest.param(name, x, marks=[pytest.mark.slow] * (x == "helion" or name != SPLIT[0]))
        for name in SPLIT
        for x in ("triton", "helion")
    ],
)
def test_a_split_sequence_gives_the_same(name, backend):
    text = edited(spec(CHUNKED[name][0]), "by 16", "by 8 split 4")
    assert [x.kernel.name for x in build(text).plan.kernels][-3:] == [
        "scan_parts",
        "scan_chain",
        "scan",
    ]
    agree(text, backend, inputs())


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [{"T": 0}, {"T": 9}, {"T": 70, "K": 4, "V": 20}], ids=str)
def test_a_split_sequence_may_have_fewer_chunks_than_parts_and_update_its_state_in_place(sizes):
    text = edited(spec(GATED["by sums"]), "by 16", "by 16 split 4")
    text = edited(text, "  in start", "  inout start")
    text = edited(text, "      last[", "      start[b, i, d] = S\n      last[")
    found = []
    for backend in "triton", "reference":
        x = inputs(**sizes)
        found.append((*function(text, backend)(**x), x["start"]))
    torch.testing.assert_close(*found, rtol=2e-5, atol=2e-5)


@pytest.mark.slow
def test_a_split_is_printed_as_a_spec_and_takes_loaded_ranges():
    text, x = edited(LOADED, "by 16", "by 4 split 2"), inputs(T=21)
    x["ends"] = torch.tensor([[3, 20], [-30, 9]], dtype=torch.int32, device=DEVICE)
    agree(text, "triton", x)
    printed = spec_text(split_chunks(chunks(read_op(text)[0]).op)[0])
    got, want = (function(each, "reference")(**x) for each in (printed, text))
    torch.testing.assert_close(got, want, rtol=2e-5, atol=2e-5)


@pytest.mark.slow
def test_a_split_that_cannot_be_made_warns():
    (warning,) = build(edited(spec(CHUNKED["a count"][0]), "by 16", "by 2 split 4")).warnings
    assert warning.message == "`split` is ignored: `z` is no float, or depends on another var"


KERNELS = {
    "both ways": """parallel b in B, d in V by auto {
        axis i in K
        var S = 0
        for t in T by 16 {; S = S * exp(g) + k * v; o += sum(i: q * S); }
        for t in T by 8 {
          S = S * exp(w[b, T - 1 - t, i]) + k[b, T - 1 - t, i] * v[b, T - 1 - t, d]
          o[b, T - 1 - t, d] += sum(i: q[b, T - 1 - t, i] * S)
        }
        last[b, i, d] = S
    }""",
    "a norm of the result, and a feature map": """parallel b in B {
        axis d in V; axis i in K
        var S = start[b, i, d]
        for t in T by 16 {
          S = S * exp(w) + softmax(i: k) * v
          seen = sum(i: silu(q) * S)
          o = seen * rsqrt(sum(d: seen ** 2) + 1)
        }
        last[b, i, d] = S
    }""",
    "inside another loop": """parallel b in B, d in V by auto {
        axis i in K
        var S = 0
        for outer in cdiv(T, 20) {
          for t in outer * 20 .. min(outer * 20 + 20, T) by 8 {
            S = S * exp(w * 40) + k * (v - sum(i: k * S) / 4); o = sum(i: q * S)
          }
          S = tanh(S)
        }
        last[b, i, d] = S
    }""",
    "in a range that a tile varies": """parallel b in B by 2, d in V by 8 {
        axis i in K
        var S = 0
        for t in b .. T by 16 {; S = S * f + k * v; o = sum(i: q * S); }
        last[b, i, d] = S
    }""",
    "summed over the other axis": """parallel b in B, i in K by auto {
        axis d in V
        var S = start[b, i, d]
        var z = 0
        for t in T by 16 {
          S = S * exp(-abs(u)) + v * (k - sum(d: v * S) / 20)
          z = z / 2 + sum(d: u * S)
        }
        last[b, i, d] = S + z
        o[b, i, d] = z
    }""",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_a_loop_is_chunked_in_any_kernel(name):
    text = spec(KERNELS[name], around="{}")
    assert methods(text)
    agree(text, "triton", inputs())


@pytest.mark.slow
def test_a_called_op_is_chunked_too():
    text = """op twice {
      use "gla.kdsl"
      in q, k, v, g: f32[B, T, H, K]
      tmp first: f32[B, T, H, K]
      out o: f32[B, T, H, K]
      first = gla(q, k, v, g)
      o = gla(q, k, first, g)
    }"""
    x = inputs(T=70)
    given = [x[name][:, :, None] for name in "qkaw"]
    assert methods(text) == ["products"] * 2
    got, want = (function(text, backend)(*given) for backend in ("triton", "reference"))
    torch.testing.assert_close(got, want, rtol=2e-5, atol=2e-5)
