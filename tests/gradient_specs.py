"""Small specs, one for each rule of the gradient pass."""

_ROWS = "in x, z: f32[M, N]\nin w: f32[N]\nout y: f32[M, N]"
_EACH = "parallel m in M by 4 {\naxis n in N\n"


def spec(declarations, *kernels, grad="x", test="M = 5, N = 11"):
    bodies = "".join(f"kernel k{n} {{\n{body}\n}}\n}}\n" for n, body in enumerate(kernels))
    return f"op f {{\n{declarations}\n{bodies}grad {grad}\ntest {test}\n}}\n"


def rows(value):
    """An expression in a, b and c, which are x[m, n], z[m, n] and w[n]."""
    names = "a = x[m, n]\nb = z[m, n]\nc = w[n]\n"
    return spec(_ROWS, f"{_EACH}{names}y[m, n] = {value}", grad="x, z, w")


SPECS = {
    "functions": rows(
        "exp(a) + exp2(b) * log(1 + c * c) + log2(2 + a * a) + log1p(b * b) * sqrt(1 + a * a)"
        " + rsqrt(1 + c * c) * abs(a) + sin(a) * cos(b) + tanh(c) * erf(a) + sigmoid(b)"
        " + silu(a * c) - softplus(b) + floor(a) * b + round(c)"
    ),
    "operators": rows(
        "-a / (2 + b * b) + (1 + a * a) ** c + b ** 3 + max(a, c) * min(b, 0.5) + a % (1 + c * c)"
        " + f16(a) * b + fp4(c) * a + a // 0.7"
    ),
    "unpicked": rows("where(a > 0, sqrt(a) * c, 0) + where(b < 0, c, log(b) * a)"),
    "reductions": rows("a * sum(n: b * c) + max(n: a * c) + b * min(n: a) + logsumexp(n: a + c)"),
    "softmax": rows("softmax(n: a * c) * b + sum(n: softmax(n: b) * a * c)"),
    "scans": rows("cumsum(n: a * c) * b + linear_scan(n: sigmoid(b + c), a)"),
    "at": rows("at(n: cumsum(n: a), n - 1) * c + at(n: a * c, 3) + at(n: b * c, (n * 3) % N)"),
    "ranks": rows("top(n: a * c, n) * b + quantile(n: a + c, 1, 3)"),
    "solve": spec(
        "in x: f32[M, N, N]\nin z: f32[M, N]\nout y: f32[M, N]",
        "parallel m in M {\naxis i, j in N\ny[m, i] = solve(i, j: 0.3 * x[m, i, j], z[m, i])",
        grad="x, z",
    ),
    "short solve": spec(
        "in x: f32[M, 16, 16]\nin z: f32[M, 16, N]\nout y: f32[M, 16, N]",
        "parallel m in M {\naxis i, j in 16\naxis n in N\n"
        "y[m, i, n] = solve(i, j: 0.2 * x[m, i, j], z[m, i, n])",
        grad="x, z",
    ),
    "split": spec(
        "in x: f32[M, N]\nin w: f32[N]\nin s: f32[]\nout y: f32[M]",
        "parallel m in M {\naxis n in N by 4 split 2\n"
        "y[m] = sum(n: softmax(n: x[m, n] * s[]) * w[n])",
        grad="x, w, s",
    ),
    "window": spec(
        "in x: f32[M, N]\nin s: f32[]\nout y: f32[M, N]",
        "parallel i in M by 4 {\naxis j in max(0, i - 2) .. min(i + 2, M)\naxis n in N\n"
        "y[i, n] = sum(j: tanh(x[j, n] * s[]) * x[i, n])",
        grad="x, s",
        test="M = 9, N = 3",
    ),
    "blocks": spec(
        "in x: f32[M]\nin w: f32[N]\nout y: f32[M]",
        "parallel i in M by 4 {\naxis j in i // 4 * 4 + 4\n"
        "y[i] = sum(j: sin(x[j] * x[i]) * w[j % N])",
        grad="x, w",
        test="M = 10, N = 3",
    ),
    "groups": spec(
        "in x: f32[H, M, N]\nin w: f32[G, N, N]\nout y: f32[H, M, N]",
        "parallel h in H, m in M by 16 {\naxis n, k in N\n"
        "y[h, m, n] = sum(k: x[h, m, k] * w[h // (H // G), k, n]) * N ** -0.5",
        grad="x, w",
        test="H = 5, G = 2, M = 3, N = 4\ntest H = 2, G = 3, M = 3, N = 4",
    ),
    "ragged": spec(
        "in x: f32[M]\nin w: f32[N]\nin ends: i32[N + 1]\nout y: f32[N]\nsample ends = offsets(M)",
        "parallel n in N {\naxis m in ends[n] .. ends[n + 1]\ny[n] = sum(m: exp(x[m] * w[n]))",
        grad="x, w",
        test="M = 9, N = 4",
    ),
    "gather": spec(
        "in x: bf16[M, N]\nin ids: i32[K]\nout y: f32[K, N]\nsample ids = -1 .. M + 1",
        "parallel k in K by 4 {\naxis n in N\ny[k, n] = x[ids[k], n] ** 2",
        test="M = 3, N = 5, K = 9",
    ),
    "scatter": spec(
        "in x: f32[M]\nin ids: i32[M]\nout y: f32[4] = 0\nout total: f32[] = 0\nsample ids = 5",
        "parallel m in M by 4 {\ny[ids[m]] += x[m] ** 2 when x[m] > -1\ntotal[] += sin(x[m])",
        test="M = 9",
    ),
    "convolution": spec(
        "in x: f32[M, N]\nin w: f32[3, N]\nout y: f32[cdiv(M, 2), N]",
        "parallel t in cdiv(M, 2) by 4, n in N by 4 {\naxis k in 3\n"
        "y[t, n] = silu(sum(k: x[2 * t + k - 2, n] * w[k, n]))",
        grad="x, w",
    ),
    "halves": spec(
        "in x: f16[M, 8]\nout y: f16[M, 8]",
        "parallel m in M by 4 {\naxis d in 4\ny[m, 2 * d] = x[m, d] * x[m, d + 4]\n"
        "y[m, 2 * d + 1] = x[m, d] - x[m, d + 4]",
        test="M = 5",
    ),
    "overwritten": spec(
        "in x: f32[M, N]\nin ids: i32[N]\nout y: f32[M, N]\nsample ids = N",
        f"{_EACH}y[m, n] = exp(x[m, n])",
        "parallel m in M {\nfor t in N {\ny[m, ids[t]] = x[m, t] * t when t != 2\n}",
    ),
    "stored twice": spec(
        "in x: f32[M]\nout y: f32[M]",
        "parallel c in cdiv(M, 2) {\naxis t in c * 2 .. c * 2 + 5\ny[t] = x[t] ** 2",
        test="M = 9",
    ),
    "last state": spec(
        "in x: f32[M, N]\nin n: i32[M]\nout y: f32[M]\nsample n = N + 1",
        "parallel m in M {\nvar s = 0.0\nvar k = 1\nfor t in n[m] {\ns = sin(s + x[m, t] * k)\n"
        "k = k + 1\n}\ny[m] = s",
    ),
    "chain": spec(
        "in x: f32[*M, N]\nin w: f32[N] = none\ntmp t: f32[M, N]\nout y, z: f32[*M, N]",
        f"{_EACH}t[m, n] = tanh(x[m, n]) + w[n]",
        f"{_EACH}y[m, n] = t[m, n] * t[m, n - 1]",
        f"{_EACH}z[m, n] = y[m, n] * x[m, n] * t[m, n]",
        grad="x, w",
        test="M = 5, N = 6\ntest M = 2, N = 3, w = none",
    ),
    "routed": spec(
        "in x: f32[M, N]\nin w: f32[E][N, N]\nin ids: i32[M]\nout y: f32[M, N] = 0\n"
        "sample ids = E + 1",
        "parallel e in E, m in positions(ids, e) by 16 {\naxis n, k in N\n"
        "y[m, n] = tanh(sum(k: x[m, k] * w[e, k, n]))",
        grad="x, w",
        test="M = 9, N = 5, E = 3",
    ),
    "routed in tiles": spec(
        "in x: f32[M, K]\nin w: f32[E][K, N]\nin ids: i32[M, 2]\nout y: f32[M, 2, N] = 0\n"
        "sample ids = -1 .. E + 1",
        "parallel e in E, (m, s) in positions(ids, e) by 16, n in N by 16 {\naxis k in K by 16\n"
        "y[m, s, n] = tanh(sum(k: x[m, k] * w[e, k, n]))",
        grad="x, w",
        test="M = 45, K = 21, N = 35, E = 3",
    ),
    "any shapes": spec(
        "in x, z: f16[E][*N[e]]\nout y: f32[E]",
        "parallel e in E {\naxis i in N[e]\ny[e] = sum(i: x[e, i] * x[e, i + 1] * z[e, i])",
        grad="x, z",
        test="E = 3, N = 20",
    ),
    "many rows": spec(
        "in x: f32[M, N]\nin w: f32[N]\nout y: f32[M, N]",
        f"{_EACH}y[m, n] = x[m, n] / sum(n: x[m, n] ** 2) * w[n]",
        grad="x, w",
        test="M = 3, N = 1030",
    ),
    "calls": spec(
        'use "rmsnorm.kdsl"\nuse "matmul.kdsl"\nin x: f32[M, N]\nin g: f32[N]\nin w: f32[N, N]\n'
        "tmp t: f32[M, N]\nout y: f32[M, N]\nt = rmsnorm(x, g)\ny = matmul(t, w)",
        grad="x, g, w",
    ),
    "recurrence": spec(
        "in x, g: f32[M, N, 4]\nin w: f32[4]\nout y: f32[M, N]\nout last: f32[M, 4]",
        "parallel m in M {\naxis d in 4\nvar s = w[d]\nvar count = 0\nfor t in N {\n"
        "count = count + (g[m, t, 0] > 0)\ns = tanh(s * sigmoid(g[m, t, d]) + x[m, t, d] * w[d])\n"
        "y[m, t] = sum(d: s * s) * count\n}\nlast[m, d] = s * w[d]",
        grad="x, g, w",
        test="M = 2, N = 5",
    ),
    "nested loops": spec(
        "in x: f32[M, N]\nout y: f32[M, N]\nout last: f32[M]",
        "parallel m in M by 2 {\nvar a = x[m, 0]\nfor c in N {\nvar b = a\nfor t in c {\n"
        "b = sin(b + a * x[m, t])\n}\na = a * 0.5 + b\n}\nvar e = 1.0\nfor u in N {\n"
        "e = e * 0.5 + a * x[m, u]\ny[m, u] = e * a\nlast[m] = e\n}",
        test="M = 3, N = 4",
    ),
    "packed recurrence": spec(
        "in x, g: f32[M, 4]\nin ends: i32[N + 1]\nout y: f32[M, 4]\nsample ends = offsets(M)",
        "parallel n in N {\naxis d in 4\nvar s = 0.0\nfor t in ends[n] .. ends[n + 1] {\n"
        "s = s * sigmoid(g[t, d]) + x[t, d]\ny[t, d] = s\n}",
        grad="x, g",
        test="M = 9, N = 3",
    ),
    "chunks": spec(
        "in q, k, v: f32[T, 4]\nin g: f32[T]\nout y: f32[T, 4]\nsample g = uniform * 2 - 1",
        "parallel d in 4 by 16 {\naxis i in 4\nvar s = 0.0\nvar z = 0.0\nfor t in T by 16 {\n"
        "s = s * g[t] + k[t, i] * v[t, d]\nz = z * g[t] + k[t, i]\n"
        "y[t, d] = sum(i: q[t, i] * s) / (1 + sum(i: q[t, i] * z) ** 2)\n}",
        grad="q, k, v, g",
        test="T = 37",
    ),
    "packed scan": spec(
        "in x, g: f32[M, 4]\nin first: f32[N, 4]\nin ends: i32[N + 1]\nout y: f32[M, 4]\n"
        "out last: f32[N, 4]\nsample ends = offsets(M)",
        "parallel n in N, d in 4 by 4 {\nvar s = first[n, d]\n"
        "for t in ends[n] .. ends[n + 1] by 16 {\ns = s * sigmoid(g[t, d]) + x[t, d]\n"
        "y[t, d] = s\n}\nlast[n, d] = s * s",
        grad="x, g, first",
        test="M = 50, N = 3",
    ),
    "no gradient": spec(
        "in x: f32[M]\nout y: f32[M]", "parallel m in M {\ny[m] = floor(x[m])", test="M = 3"
    ),
}
