import torch

from . import ActivationType, QuantType, dtypes
from .double import need, need_tensor, record
from .ops.shuffle import unshuffle


def fused_moe(
    hidden_states, w1, w2, topk_weight, topk_ids, expert_mask=None,
    activation=ActivationType.Silu, quant_type=QuantType.No, doweight_stage1=False,
    w1_scale=None, w2_scale=None, a1_scale=None, a2_scale=None, block_size_M=None,
    num_local_tokens=None, moe_sorting_dispatch_policy=0, dtype=None, hidden_pad=0,
    intermediate_pad=0, bias1=None, bias2=None, splitk=0, swiglu_limit=None, beta=None,
    linear_beta=None, gate_mode="separated", shared_w1=None, shared_w2=None,
    shared_w1_scale=None, shared_w2_scale=None, shared_expert_id=-1, stage2_scatter=None,
):  # fmt: skip
    record("fused_moe", locals())
    (tokens, top), (experts, hidden, width), x = topk_ids.shape, w2.shape, hidden_states
    need(activation is ActivationType.Silu and quant_type is QuantType.No, "another function")
    others = expert_mask, w1_scale, w2_scale, a1_scale, a2_scale, bias1, bias2, shared_w1, shared_w2
    need(all(other is None for other in others) and gate_mode == "separated", "another function")
    need(dtype in (None, x.dtype) and not doweight_stage1 and tokens > 0, "unsupported")
    need(hidden % 128 == 0 and (width % 128 == 0 or width in (64, 192)), "no tile fits")
    need_tensor("hidden_states", x, [tokens, hidden], dtypes.fp16, dtypes.bf16)
    need_tensor("w1", w1, [experts, 2 * width, hidden], x.dtype)
    need_tensor("w2", w2, [experts, hidden, width], x.dtype)
    need(w1.numel() * w1.element_size() < 2**32, "weights of 4 GiB are reported to abort it")
    need_tensor("topk_weight", topk_weight, [tokens, top], dtypes.fp32)
    need_tensor("topk_ids", topk_ids, [tokens, top], torch.int32)
    need(((topk_ids >= 0) & (topk_ids < experts)).all(), "an expert does not exist")
    need((topk_ids.sort().values.diff() > 0).all(), "a token has an expert twice")

    first, second, out = unshuffle(w1).float(), unshuffle(w2).float(), torch.zeros_like(x)
    for expert in range(experts):
        rows, slots = (topk_ids == expert).nonzero(as_tuple=True)
        gate, up = (x[rows].float() @ first[expert].T).split(width, 1)
        inner = (torch.nn.functional.silu(gate) * up).to(x.dtype).float()
        out[rows] += (inner @ second[expert].T * topk_weight[rows, slots, None]).to(x.dtype)
    return out
