"""Each example op as one would write it in PyTorch, in float64, sharing nothing with the compiler.

Each takes the op's arguments and returns the new value of each `inout`, and then its outputs.
"""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F

from tests.support.scalar import uniform

CHUNK = 64


def _wide(*tensors):
    return [torch.stack(x).double() if isinstance(x, list) else x.double() for x in tensors]


def _by_head(*tensors):
    """[B, T, H, ...] as [B, H, T, ...]."""
    return [x.transpose(1, 2) for x in _wide(*tensors)]


def matmul(a, b):
    return a.double() @ b.double()


def rmsnorm(x, weight, eps=1e-6):
    return F.rms_norm(x.double(), weight.shape, weight.double(), eps)


def residual_norm(x, weight, residual=None, bias=None, seed=None, p=0.0, eps=1e-6):
    total = x.double()
    if seed is not None:
        draws = total.new_tensor([uniform(int(seed), n) for n in range(x.numel())])
        total = total.masked_fill(draws.view(x.shape) < p, 0) / (1 - p)
    total = total if residual is None else total + residual
    y = rmsnorm(total, weight, eps)
    return y if bias is None else y + bias, None if residual is None else total


def linear_cross_entropy(x, w, target):
    logits = x.double() @ w.double().T
    known = target.masked_fill((target < 0) | (target >= len(w)), -100)
    return torch.nn.functional.cross_entropy(logits, known, reduction="none").float()


def attention(q, k, v):
    return F.scaled_dot_product_attention(*_wide(q, k, v), is_causal=True)


def deltanet_o(q, k, v, h, g, scale=None):
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    chunks = zip(*(x.split(CHUNK, 2) for x in _by_head(q, k, v, g[..., None])), strict=True)
    rows = []
    for (qc, kc, vc, gc), state in zip(chunks, h.double().unbind(1), strict=True):
        decay = (gc - gc.mT).tril().exp().tril()
        rows.append((qc @ kc.mT * decay) @ vc + gc.exp() * (qc @ state))
    return torch.cat(rows, 2).transpose(1, 2) * scale


def deltanet_h(k, w, u, g):
    B, _, H, K = k.shape
    chunks = zip(*(x.split(CHUNK, 2) for x in _by_head(k, w, u, g[..., None])), strict=True)
    state, states, rows = k.new_zeros(B, H, K, u.shape[-1], dtype=torch.float64), [], []
    for kc, wc, uc, gc in chunks:
        states.append(state)
        rows.append(uc - wc @ state)
        last = gc[:, :, -1:]
        state = last.exp() * state + (kc * (last - gc).exp()).mT @ rows[-1]
    return torch.stack(states, 1), torch.cat(rows, 2).transpose(1, 2)


def mla_decode(q, kv, kv_scale, kv_indptr, scale=None, latent=512):
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    ends, results = kv_indptr.tolist(), []
    for b, query in enumerate(q.double()):
        rows = kv[ends[b] : ends[b + 1], 0].double() * kv_scale.double()
        results.append((query @ rows.T * scale).softmax(-1) @ rows[:, :latent])
    return torch.stack(results)


def _nibbles(packed):
    return torch.stack([packed % 16, packed // 16], -1).flatten(-2).long()


def _from_mxfp4(packed, scales):
    codes = _nibbles(packed)
    exponent, fraction = codes // 2 % 4, codes % 2 / 2
    size = torch.where(exponent == 0, fraction, (1 + fraction) * 2.0 ** (exponent - 1))
    return torch.where(codes >= 8, -size, size) * 2 ** (scales.double() - 127).repeat_interleave(
        32, -1
    )


def w4a16(x, w, scale, zero):
    groups = _nibbles(w).unflatten(1, (-1, 128))
    weight = ((groups - zero[..., None]) * scale[..., None].double()).to(x.dtype)
    return F.linear(x.double(), weight.flatten(1).double())


def mxfp4(x, w, scale):
    return F.linear(x.double(), _from_mxfp4(w, scale))


def mla_decode_mxfp4(q, kv, kv_scale, kv_indptr, scale=None):
    rows = _from_mxfp4(kv, kv_scale[:, None])
    return mla_decode(q, rows, rows.new_ones(1), kv_indptr, scale)


def paged_decode(q, k_cache, v_cache, pages, lengths, scale=None):
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    group, results = q.shape[1] // k_cache.shape[2], []
    for query, table, length in zip(q.double(), pages, lengths.tolist(), strict=True):
        used = table[: -(-length // k_cache.shape[1])].long()
        keys, values = (
            cache[used].flatten(0, 1)[:length].repeat_interleave(group, 1).double()
            for cache in (k_cache, v_cache)
        )
        p = (torch.einsum("hd,thd->ht", query, keys) * scale).softmax(-1)
        results.append(torch.einsum("ht,thd->hd", p, values))
    return torch.stack(results)


def lora(x, adapter, down, up, y, scale=1.0):
    x, down, up = _wide(x, down, up)
    y = y.double().clone()
    for a in range(len(down)):
        y[adapter == a] += scale * x[adapter == a] @ down[a] @ up[a]
    return y


def moe(x, router, w_gate, w_up, w_down, s_gate, s_up, s_down, top=4, rounding=True):
    """With `rounding`, each layer's result is rounded as an fp16 module's would be."""

    def half(value):
        return value.half().double() if rounding else value

    def swiglu(rows, gate, up):
        return half(half(F.silu(half(rows @ gate))) * half(rows @ up))

    x, router, w_gate, w_up, w_down = _wide(x, router, w_gate, w_up, w_down)
    s_gate, s_up, s_down = _wide(s_gate, s_up, s_down)
    ranked = half(half(x @ router.T).softmax(-1)).sort(stable=True, descending=True)
    y = swiglu(x, s_gate, s_up) @ s_down
    for e in range(len(router)):
        token, rank = (ranked.indices[:, :top] == e).nonzero(as_tuple=True)
        result = half(swiglu(x[token], w_gate[e], w_up[e]) @ w_down[e])
        y[token] += half(result * ranked.values[token, rank, None])
    return y


def adamw(params, grads, means, squares, lr, step, beta1=0.9, beta2=0.999, **options):
    """PyTorch's own optimiser, resumed from this state. Each list comes back end to end."""
    params = [x.double().clone() for x in params]
    optimiser = torch.optim.AdamW(params, lr.item(), (beta1, beta2), **options)
    for x, *state in zip(params, grads, means, squares, strict=True):
        x.grad, mean, square = (part.double().clone() for part in state)
        optimiser.state[x] = {"step": step.cpu() - 1, "exp_avg": mean, "exp_avg_sq": square}
    optimiser.step()
    states = ([optimiser.state[x][key] for x in params] for key in ("exp_avg", "exp_avg_sq"))
    return tuple(torch.cat([x.flatten() for x in tensors]) for tensors in (params, *states))


def attention_varlen(q, k, v, cu_seqlens, window=None, want_lse=False):
    rows, totals, lengths = [], [], cu_seqlens.diff().tolist()
    for parts in zip(*(x.double().split(lengths) for x in (q, k, v)), strict=True):
        queries, keys, values = (x.transpose(0, 1) for x in parts)
        keys, values = (x.repeat_interleave(len(queries) // len(x), 0) for x in (keys, values))
        scores = queries @ keys.mT / q.shape[-1] ** 0.5
        seen = torch.ones_like(scores, dtype=torch.bool).tril().triu(1 - (window or len(q)))
        scores = scores.masked_fill(~seen, -torch.inf)
        rows.append(scores.softmax(-1) @ values)
        totals.append(scores.logsumexp(-1))
    return torch.cat(rows, 1).transpose(0, 1), torch.cat(totals, 1) if want_lse else None


def attention_padded(q, k, v, mask=None, scale=None):
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    seen = torch.ones_like(scores, dtype=torch.bool).tril(k.shape[2] - q.shape[2])
    seen = seen if mask is None else seen & mask[:, None, None]
    return (scores.masked_fill(~seen, -torch.inf).softmax(-1).nan_to_num() @ v).transpose(1, 2)


def kept_tokens(logits, temperature, top_k, top_p):
    """The probability of each token, by sorting."""
    ranked, order = logits.double().sort(descending=True)
    count = torch.where(top_k > 0, top_k, logits.shape[1]).clamp(max=logits.shape[1])
    out = ranked < ranked.gather(1, count.long()[:, None] - 1)
    scaled = ranked / temperature.double().clamp(min=1e-6)[:, None]
    short = scaled.masked_fill(out, -torch.inf).softmax(1).cumsum(1) < top_p[:, None]
    last = short.sum(1, keepdim=True).clamp(max=logits.shape[1] - 1)
    out |= (ranked < ranked.gather(1, last)) & (top_p[:, None] < 1)
    return scaled.masked_fill(out, -torch.inf).softmax(1).gather(1, order.argsort(1))


def sample_token(logits, temperature, top_k, top_p, seed=0):
    """A race of exponential clocks, each with its token's probability as its rate."""
    rates = kept_tokens(logits, temperature, top_k, top_p)
    times = torch.full_like(rates, torch.inf).flatten()
    for n in rates.flatten().nonzero().flatten().tolist():
        times[n] = -math.log(uniform(seed, n) or 1e-300)
    return (times.view_as(rates) / rates).argmin(1).int()


def _recurrent(step, inputs, state_shape, initial_state, cu_seqlens):
    """Runs `step` over each sequence of [B, T, ...] inputs. It maps a state and one token's inputs
    to the next state and a result. Gives the results, and each sequence's last state."""
    inputs = _wide(*inputs)
    batch, length = inputs[0].shape[:2]
    ends = [(b, 0, length) for b in range(batch)]
    if cu_seqlens is not None:
        ends = [(0, *pair) for pair in pairwise(cu_seqlens.tolist())]
    results, states = [], []
    for n, (b, first, end) in enumerate(ends):
        state = inputs[0].new_zeros(state_shape) if initial_state is None else initial_state[n]
        for t in range(first, end):
            state, result = step(state.double(), *(x[b, t] for x in inputs))
            results.append(result)
        states.append(state.double())
    return torch.stack(results).unflatten(0, (batch, length)), torch.stack(states)


def _delta_step(state, q, k, v, decay, beta):
    """For [H, K, V]: the state is projected off the key, as in the paper, and then written to."""
    rate = beta[:, None, None]
    erase = (
        torch.eye(k.shape[-1], dtype=k.dtype, device=k.device) - rate * k[..., None] * k[:, None]
    )
    state = erase @ (decay[..., None] * state) + rate * k[..., None] * v[:, None]
    return state, torch.einsum("hk,hkv->hv", q, state)


def _unit(x):
    return x.double() / (x.double().square().sum(-1, keepdim=True) + 1e-6).sqrt()


def kda(
    q, k, v, g, beta, scale=None, initial_state=None, output_final_state=False, cu_seqlens=None
):
    q = q.double() * (q.shape[-1] ** -0.5 if scale is None else scale)
    inputs, shape = (q, k, v, g.double().exp(), beta), (*k.shape[2:], v.shape[-1])
    o, final = _recurrent(_delta_step, inputs, shape, initial_state, cu_seqlens)
    return o, final if output_final_state else None


def gated_delta_rule(q, k, v, g, beta, use_qk_l2norm_in_kernel=False, **options):
    q, k = (_unit(x) if use_qk_l2norm_in_kernel else x for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    return kda(q, k, v, g[..., None], beta, **options)


def gdn_decode(q, k, v, a, bb, A_log, dt_bias, slot, state):
    g = -A_log.double().exp() * F.softplus(a.double() + dt_bias)
    tokens = (x[:, None] for x in (q, k, v, g, bb.double().sigmoid()))
    options = {"initial_state": state[slot.long()], "output_final_state": True}
    o, final = gated_delta_rule(*tokens, use_qk_l2norm_in_kernel=True, **options)
    return state.double().index_copy(0, slot.long(), final), o[:, 0]


def gla(q, k, v, g, scale=None):
    def step(state, q, k, v, g):
        state = torch.diag_embed(g.exp()) @ state + k[..., None] @ v[:, None]
        return state, (q[:, None] @ state)[:, 0]

    o, _ = _recurrent(step, (q, k, v, g), (*k.shape[2:], v.shape[-1]), None, None)
    return o * (q.shape[-1] ** -0.5 if scale is None else scale)


def mamba2(
    x,
    dt,
    rate,
    into,
    out_of,
    skip=None,
    initial_state=None,
    output_final_state=False,
    cu_seqlens=None,
):
    def step(state, x, dt, into, out_of):
        written = torch.einsum("h,hv,hk->hvk", dt, x, into)
        state = (dt * rate).exp()[:, None, None] * state + written
        return state, torch.einsum("hvk,hk->hv", state, out_of)

    into, out_of = (y.repeat_interleave(x.shape[2] // y.shape[2], 2) for y in (into, out_of))
    shape = (*x.shape[2:], into.shape[-1])
    y, final = _recurrent(step, (x, dt, into, out_of), shape, initial_state, cu_seqlens)
    return y if skip is None else y + skip[:, None] * x, final if output_final_state else None


def rg_lru(x, input_gate, rate_gate, rate, initial_state=None):
    def step(state, x, input_gate, rate_gate):
        decay = (-rate.double()).sigmoid() ** (8 * rate_gate.sigmoid())
        state = decay * state + (1 - decay**2).sqrt() * input_gate.sigmoid() * x
        return state, state

    return _recurrent(step, (x, input_gate, rate_gate), rate.shape, initial_state, None)
