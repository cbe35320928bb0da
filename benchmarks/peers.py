"""Other implementations of the shipped ops.

Each function converts the inputs as its library wants them, which is not timed, and returns the
call that is. The libraries are optional, so they are imported where they are used.
"""

import math
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from codegen.harness import modules
from codegen.harness.inputs import Inputs

Call = Callable[[], Any]

_PAGE = 64
_WORKSPACE_BYTES = 2**28
_TOP = 4
_WINDOW, _CAP = 1024, 50
_LAYER_TOLERANCE = 1e-2
_NEAR_TIE = 1e-2


@cache
def _custom_kernel(path: Path) -> Any:
    return modules.load_file(path).custom_kernel


def entry(path: Path, x: Inputs) -> Call:
    kernel = _custom_kernel(path)
    data = tuple(value for value in x.values() if isinstance(value, torch.Tensor))
    return lambda: kernel(data)


def fla_output(x: Inputs) -> Call:
    from fla.ops.common.chunk_o import chunk_fwd_o

    gates = x["g"] / math.log(2)  # its kernels take the decay in base 2
    return lambda: chunk_fwd_o(x["q"], x["k"], x["v"], x["h"], gates)


def fla_states(x: Inputs) -> Call:
    from fla.ops.common.chunk_delta_h import chunk_gated_delta_rule_fwd_h

    gates = x["g"] / math.log(2)
    return lambda: chunk_gated_delta_rule_fwd_h(x["k"], x["w"], x["u"], gates)[:2]


def retune_fla() -> None:
    """Makes FLA tune again, for this shape and on a quiet GPU, so that it is timed at its best."""
    from triton.runtime import Autotuner, KernelInterface

    for name, module in list(sys.modules.items()):
        for kernel in list(vars(module).values()) if name.startswith("fla.") else ():
            while isinstance(kernel, KernelInterface):
                if isinstance(kernel, Autotuner):
                    kernel.cache.clear()
                kernel = getattr(kernel, "fn", None)


def flashinfer_mla(x: Inputs) -> Call:
    """On a bf16 copy of the cache, in which each sequence starts a page."""
    import flashinfer

    q, latent, ends = x["q"], 512, x["kv_indptr"]
    _, heads, width = q.shape
    lengths = ends.diff()
    if not lengths.all():
        raise ValueError("a sequence is empty")
    page_ends = F.pad((-(-lengths // _PAGE)).cumsum(0), (1, 0)).int()
    pages = q.new_zeros(int(page_ends[-1]), _PAGE, width)
    spans = zip(page_ends.tolist(), ends.tolist(), lengths.tolist(), strict=False)
    for page, first, length in spans:
        rows = pages.view(-1, width)[page * _PAGE :][:length]
        rows.copy_(x["kv"][first : first + length, 0])
    pages *= x["kv_scale"]
    starts = torch.arange(len(ends), dtype=torch.int32, device=q.device)
    table = torch.arange(len(pages), dtype=torch.int32, device=q.device)
    workspace = torch.empty(_WORKSPACE_BYTES, dtype=torch.int8, device=q.device)
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(workspace, backend="fa3")
    layout = starts, page_ends, table, lengths, heads, latent, width - latent, _PAGE
    wrapper.plan(*layout, False, width**-0.5, q.dtype, pages.dtype)
    parts = [part for whole in (q, pages) for part in whole.split([latent, width - latent], -1)]
    return lambda: wrapper.run(*parts)


def sdpa(backend: SDPBackend, x: Inputs) -> Call:
    def call() -> torch.Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(x["q"], x["k"], x["v"], is_causal=True)

    return call


flash = partial(sdpa, SDPBackend.FLASH_ATTENTION)


def flex_capped_window(x: Inputs) -> Call:
    """Making its mask of blocks is not timed."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def is_seen(batch: Any, head: Any, i: torch.Tensor, j: torch.Tensor) -> torch.Tensor:
        return (j <= i) & (i - j < _WINDOW)

    def capped(score: torch.Tensor, batch: Any, head: Any, i: Any, j: Any) -> torch.Tensor:
        return _CAP * torch.tanh(score / _CAP)

    tokens = x["q"].shape[2]
    mask = create_block_mask(is_seen, None, None, tokens, tokens, x["q"].device)
    fast = torch.compile(flex_attention, dynamic=False)
    return partial(fast, x["q"], x["k"], x["v"], capped, mask, enable_gqa=True)


def cublas(x: Inputs) -> Call:
    return lambda: x["a"] @ x["b"]


def flash_packed(x: Inputs) -> Call:
    ends, count = x["cu_seqlens"], 1 + x.get("want_lse", False)
    longest = int(ends.diff().max())
    window = {"window_size_left": x["window"] - 1, "window_size_right": 0} if "window" in x else {}
    given = x["q"], x["k"], x["v"], ends, ends, longest, longest, 0.0, True, False
    return lambda: (*torch.ops.aten._flash_attention_forward(*given, **window)[:count], None)[:2]


def fused_adamw(x: Inputs) -> Call:
    params = [tensor.clone() for tensor in x["params"]]
    for tensor, grad in zip(params, x["grads"], strict=True):
        tensor.grad = grad
    optimiser = torch.optim.AdamW(params, x["lr"], fused=True, capturable=x["lr"].is_cuda)
    optimiser.step()  # it makes its state
    return optimiser.step


def scaled_mm(x: Inputs) -> Call:
    scales = x["a_scale"].mT.contiguous().mT, x["b_scale"].mT
    return lambda: torch._scaled_mm(x["a"], x["b"].mT, *scales, out_dtype=torch.bfloat16)


def fla_step(x: Inputs) -> Call:
    """It is given the gates, and the states already gathered."""
    from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule as step

    gates = -x["A_log"].exp() * F.softplus(x["a"] + x["dt_bias"])
    q, k, v, g, beta = (t.unsqueeze(1) for t in (x["q"], x["k"], x["v"], gates, x["bb"].sigmoid()))
    options = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
    state = x["state"][x["slot"].long()]
    return lambda: step(q, k, v, g, beta=beta, initial_state=state, **options)


def sorted_sampling(x: Inputs) -> Call:
    """One sort serves both filters."""
    logits = x["logits"]
    ranks = torch.arange(logits.shape[1], device=logits.device)
    top_k = torch.where(x["top_k"] > 0, x["top_k"], len(ranks))[:, None]
    temperature = x["temperature"].clamp(min=1e-6)[:, None]

    def call() -> Any:
        ranked, order = (logits / temperature).sort(descending=True)
        p = ranked.masked_fill_(ranks >= top_k, -math.inf).softmax(-1)
        p.masked_fill_(p.cumsum(-1) - p > x["top_p"][:, None], 0)
        return order.gather(1, torch.multinomial(p, 1))

    return call


def rmsnorm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight).to(x.dtype)


def row_softmax(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(-1)


def column_sum(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return (x.float() * y.float()).sum(0)


def compiled(function: Callable[..., torch.Tensor], x: Inputs) -> Call:
    fast = torch.compile(function, dynamic=False)
    tensors = [value for value in x.values() if isinstance(value, torch.Tensor)]
    return lambda: fast(*tensors)


def residual_norm(
    x: torch.Tensor,
    weight: torch.Tensor,
    residual: torch.Tensor,
    bias: torch.Tensor | None,
    p: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    total = F.dropout(x.float(), p) + residual
    y = total * (total.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight
    return (y if bias is None else y + bias).to(x.dtype), total.to(x.dtype)


def compiled_residual_norm(x: Inputs) -> Call:
    fast = torch.compile(residual_norm, dynamic=False)
    return partial(fast, x["x"], x["weight"], x["residual"], x.get("bias"), x.get("p", 0.0))


def _scores(x: Inputs) -> torch.Tensor:
    return F.linear(x["x"], x["router"]).softmax(-1)


def _swiglu(rows: torch.Tensor, gate: Any, up: Any, down: Any, mm: Any = torch.mm) -> Any:
    return mm(F.silu(mm(rows, gate)) * mm(rows, up), down)


def _routed_weights(x: Inputs) -> list[Any]:
    return [x["w_gate"], x["w_up"], x["w_down"]]


def _shared_expert(x: Inputs) -> Any:
    return _swiglu(x["x"], x["s_gate"], x["s_up"], x["s_down"])


def moe_layer(x: Inputs) -> Call:
    """A plain fp16 layer, with a loop over the experts on the host."""

    def call() -> Any:
        weights, experts = _scores(x).topk(_TOP)
        routed = x["x"].new_empty(*experts.shape, x["x"].shape[1])
        by_expert = experts.flatten().argsort()
        counts = experts.flatten().bincount(minlength=len(x["router"])).tolist()
        for slots, *matrices in zip(by_expert.split(counts), *_routed_weights(x), strict=True):
            routed.flatten(0, 1)[slots] = _swiglu(x["x"][slots // _TOP], *matrices)
        return (routed * weights.unsqueeze(-1)).sum(1) + _shared_expert(x)

    return call


def moe_grouped(x: Inputs) -> Call:
    """Routes in fp16 and multiplies in bf16, the type that `torch._grouped_mm` is fast in."""
    narrow = {name: value.bfloat16() for name, value in x.items()}
    labels = torch.arange(len(x["router"]), device=x["x"].device)

    def call() -> Any:
        weights, experts = _scores(x).topk(_TOP)
        owners, slots = experts.flatten().sort()
        ends = torch.searchsorted(owners, labels, right=True, out_int32=True)

        def grouped(rows: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
            return torch._grouped_mm(rows, matrices, ends)

        gate, up, down = _routed_weights(narrow)
        routed = narrow["x"].new_empty(*experts.shape, x["x"].shape[1])
        routed.flatten(0, 1)[slots] = _swiglu(narrow["x"][slots // _TOP], gate, up, down, grouped)
        return (routed * weights.bfloat16().unsqueeze(-1)).sum(1) + _shared_expert(narrow)

    return call


def moe_entry(path: Path, x: Inputs) -> Call:
    count, width, inner = x["w_gate"].shape
    weights = {"router.weight": x["router"]}
    for n, part in enumerate(("gate", "up", "down")):
        weights[f"shared_experts.{n}.weight"] = x[f"s_{part}"]
        weights |= {f"experts.{e}.{n}.weight": w for e, w in enumerate(x[f"w_{part}"])}
    config = {
        "d_hidden": width,
        "d_expert": inner,
        "n_routed_experts": count,
        "n_shared_experts": x["s_gate"].shape[1] // inner,
        "n_experts_per_token": _TOP,
    }
    kernel = _custom_kernel(path)
    return lambda: kernel((x["x"].unsqueeze(0), weights, config))


def against_moe_layer(x: Inputs, results: dict[str, torch.Tensor]) -> dict[str, float]:
    """The worst error against the fp16 layer, over 1e-2, among tokens whose routing is clear."""
    last_in, first_out = _scores(x).float().topk(_TOP + 1).values[:, -2:].T
    clear = last_in - first_out > _NEAR_TIE * last_in
    want, got = moe_layer(x)().float()[clear], results["y"].float()[clear]
    shares = (got - want).abs() / (_LAYER_TOLERANCE * (1 + want.abs()))
    worst = shares.nan_to_num(torch.finfo().max).max().item()
    return {"layer_error": worst, "near_ties": 1 - clear.float().mean().item()}
