"""Specs whose kernels are pipelined, each with cases that are small but reach every stretch."""

import re
from functools import cache

import torch

from codegen.harness import modules
from tests.support import ROOT, build, example, only

_ATTENTION = """op f {{
  type X = f16 | bf16
  dynamic B, T
  in  q: X[B, H, T, D]
  in  k, v: X[B, {heads}, {keys}, D]
  out o: X[B, H, T, D]
  {more}
  kernel attend {{
    parallel b in B, h in H, i in T by auto {{
      axis j in {axis} by auto
      axis d in D
      kh = {kh}
      s = sum(d: q[b, h, i, d] * k[b, kh, j, d]) * D ** -0.5
      z = {score}
      o[b, h, i, d] = sum(j: {weights} * v[b, kh, j, d])
      {store}
    }}
  }}
  test {test}
  bench {bench}
}}"""
_PRODUCT = """op f {{
  dynamic M
  in  a: bf16[M, K]
  {more}
  kernel multiply {{
    parallel m in M by auto, n in N by auto {{
      axis k in {axis} by auto
      c[m, n] = {value}
    }}
  }}
  test {test}
  bench M = 4096, K = 4096, N = 4096
}}"""


def attention(sizes="", small="", **parts):
    usual = {"heads": "H", "keys": "T", "more": "", "axis": "i + 1", "kh": "h", "score": "s"}
    usual |= {"weights": "softmax(j: z)", "store": ""}
    usual["test"] = f"B = 1, H = 2, T = 300, D = 64{small}"
    usual["bench"] = f"B = 2, H = 32, T = 8192, D = 128, X = bf16{sizes}"
    return _ATTENTION.format(**usual | parts)


def product(value, more, axis="K", test="M = 300, K = 200, N = 264"):
    return _PRODUCT.format(value=value, more=more, axis=axis, test=test)


def with_test(name, line, trained=False):
    text = re.sub(r"(?m)^  test .*\n", "", example(name, trained))
    return re.sub(r"(?m)^  bench ", f"  test {line}\n  bench ", text, count=1)


_LATENT = re.sub(
    r"(?s)  leaderboard .*",
    """  sample kv_indptr = offsets(N)
  sample kv_scale = 0.5 + 0.1 * uniform
  test B = 3, N = 500, H = 72, D = 576
  bench B = 32, N = 32 * 4096, H = 16, D = 576
  bench B = 32, N = 32 * 4096, H = 128, D = 576
}""",
    example("mla_decode"),
)
_BLOCKS = re.sub(
    "test .*",
    "test M = 200, K = 896, N = 264\n  bench M = 4096, K = 7168, N = 4096",
    (ROOT / "benchmarks/specs/block_gemm.kdsl").read_text(),
)
SPECS = {
    "causal": with_test("attention", "B = 1, H = 2, T = 400, D = 40, X = f16"),
    "matmul": with_test("matmul", "M = 300, K = 456, N = 264"),
    "packed": with_test(
        "attention_varlen", "B = 4, T = 500, H = 2, KH = 1, D = 64, want_lse = true"
    ),
    "packed window": with_test(
        "attention_varlen", "B = 2, T = 700, H = 1, KH = 1, D = 32, window = 270"
    ).replace("  bench B = 64", "  # B = 64"),
    "capped window": attention(
        ", KH = 8",
        heads="KH",
        kh="h // (H // KH)",
        axis="max(0, i - 269) .. i + 1",
        score="30 * tanh(s / 30)",
        test="B = 1, H = 2, KH = 1, T = 520, D = 64",
    ),
    "bias": attention(
        ", S = 4096",
        ", S = 200",
        keys="S",
        axis="S",
        more="in bias: X[H, T, S]",
        score="s + bias[h, i, j]",
    ),
    "kept keys": attention(
        more="in keep: bool[B, T]\n  in place: i32[T]\n  in bias: f32[H, T]\n"
        "  sample keep = 2\n  sample place = T",
        score="where(keep[b, j], s + tanh(bias[h, place[j]]), -inf)",
    ),
    "sigmoid": attention(weights="sigmoid(z - 3)"),
    "logsumexp": attention(more="out lse: f32[B, H, T]", store="lse[b, h, i] = logsumexp(j: z)"),
    "lengths": attention(
        more="in lengths: i32[B]\n  sample lengths = T",
        axis="lengths[b]",
        test="B = 3, H = 1, T = 300, D = 64",
    ),
    "slopes": attention(more="in slope: f32[H]", score="s - abs(slope[h]) * (i - j)"),
    "wide heads": attention(
        test="B = 1, H = 1, T = 200, D = 256", bench="B = 2, H = 8, T = 4096, D = 256"
    ),
    "narrow heads": attention(bench="B = 16, H = 16, T = 1024, D = 64"),
    "gated": product(
        "silu(sum(k: a[m, k] * w[n, k]) + bias[n]) * sum(k: a[m, k] * w[N + n, k])",
        "in w: bf16[2 * N, K]\n  in bias: f32[N]\n  out c: bf16[M, N]",
    ),
    "residual": product(
        "max(sum(k: a[m, k] * b[k, n]), 0) * scale[m] + r[m, n]",
        "in b: bf16[K, N]\n  in scale: f32[M]\n  in r: bf16[M, N]\n  out c: f32[M, N]",
    ),
    "part of k": product(
        "sum(k: a[m, k] * b[k, n])", "in b: bf16[K, N]\n  out c: bf16[M, N]", axis="K - 19"
    ),
    "block scales": _BLOCKS,
    "fine scales": _BLOCKS.replace("b_scale[n // G, g]", "b_scale[n, g]").replace(
        "cdiv(N, G)", "N"
    ),
    "fp8": product(
        "sum(k: a[m, k] * b[n, k])",
        "in b: fp8[N, K]\n  out c: bf16[M, N]",
        "K - 19",
        test="M = 300, K = 400, N = 264",
    ).replace("a: bf16", "a: fp8"),
    "best block": """op f {
  in  a: bf16[M, G, K]
  in  b: bf16[G, K, N]
  out c: f32[M, N]
  kernel multiply {
    parallel m in M by auto, n in N by auto {
      axis k in K
      var best = -inf
      for g in G {
        product = sum(k: a[m, g, k] * b[g, k, n])
        best = max(best, product)
      }
      c[m, n] = best
    }
  }
  test M = 300, G = 3, K = 64, N = 136
  bench M = 4096, G = 16, K = 128, N = 4096
}""",
    "gathered rows": product(
        "sum(k: a[rows[m], k] * b[k, n])",
        "in rows: i32[M]\n  sample rows = -9 .. M + 9\n  in b: bf16[K, N]\n  out c: bf16[M, N]",
    ),
    "experts": """op f {
  dynamic M
  in  x: f16[M, K]
  in  expert: i32[M, 2]
  in  w: f16[E][K, N]
  out y: f16[M, 2, N]
  kernel multiply {
    parallel e in E, (m, s) in positions(expert, e) by auto, n in N by auto {
      axis k in K by auto
      y[m, s, n] = sum(k: x[m, k] * w[e, k, n])
    }
  }
  sample expert = E
  test M = 210, K = 200, N = 264, E = 3
  bench M = 8192, K = 4096, N = 4096, E = 8
}""",
    "latent": _LATENT,
    "latent, 16 bits": _LATENT.replace("kv: fp8", "kv: bf16").replace("precision score = fp8", ""),
    "rectified": product(
        "sum(k: bf16(max(a[m, k], 0)) * b[k, n])", "in b: bf16[K, N]\n  out c: bf16[M, N]"
    ),
}


@cache
def built(text):
    with only("gluon", "triton"):
        return build(text)


def assert_packed(module, lengths, window, device="cpu"):
    """Tokens of no sequence are NaN, and so is all of a fourth sequence. Neither may spread, and
    the rows of those tokens must stay as they are."""
    starts = torch.tensor([3, *lengths]).cumsum(0).int().to(device)
    drawn = torch.randn(3, 420, 1, 64, generator=torch.Generator().manual_seed(0))
    (q, k, v), rows = drawn.half().to(device), slice(3, 3 + sum(lengths))
    for x in (q, k, v):
        x[:3] = x[rows.stop :] = x[3 + sum(lengths[:3]) : 3 + sum(lengths[:4])] = torch.nan
    o, lse = torch.full_like(q, 7), torch.full((1, 420), 7.0, device=device)
    module.attention_varlen(q, k, v, starts, window, True, out=(o, lse))
    reference = modules.load(built(SPECS["packed"]).files["reference.py"])
    for got, right in zip(
        (o, lse.T), reference.attention_varlen(q, k, v, starts, window, True), strict=True
    ):
        wanted = torch.full_like(got, 7)
        wanted[rows] = (right if right.ndim == 3 else right.T)[rows]
        torch.testing.assert_close(got, wanted, atol=4e-3, rtol=4e-3, equal_nan=True)


def assert_as_reference(text, module, *arguments):
    """NaN must be where the reference has it, and nowhere else."""
    op, files = built(text).op, built(text).files
    got = modules.entry(module, op.name)(*arguments)
    wanted = modules.entry(modules.load(files["reference.py"]), op.name)(*arguments)
    torch.testing.assert_close(got, wanted, atol=4e-3, rtol=4e-3, equal_nan=True)
    return got
