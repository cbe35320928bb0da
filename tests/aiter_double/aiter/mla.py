import torch

from . import dtypes
from .double import gpu, need, need_tensor, plans, record


def _has_kernel(q_type, kv_type, heads, queries):
    types = [(dtypes.fp8, dtypes.fp8), (dtypes.bf16, dtypes.bf16), (dtypes.bf16, dtypes.fp8)]
    untested = (gpu.arch, kv_type, heads) == ("gfx942", dtypes.bf16, 32)
    sized = heads in range(16, 129, 16) and queries <= 4
    return (
        gpu.arch in ("gfx942", "gfx950") and (q_type, kv_type) in types and sized and not untested
    )


def mla_decode_fwd(
    q, kv_buffer, o, qo_indptr, kv_indptr, kv_indices, kv_last_page_lens, max_seqlen_q,
    page_size=1, nhead_kv=1, sm_scale=None, logit_cap=0.0, num_kv_splits=None,
    num_kv_splits_indptr=None, work_meta_data=None, work_indptr=None, work_info_set=None,
    reduce_indptr=None, reduce_final_map=None, reduce_partial_map=None, q_scale=None,
    kv_scale=None, intra_batch_mode=False, return_logits=False, return_lse=False,
    g_kv_indptr=None, cp_world_size=1, cp_rank=0, causal=True,
):  # fmt: skip
    record("mla_decode_fwd", locals())
    (tokens, heads, _), batch = q.shape, len(qo_indptr) - 1
    need(_has_kernel(q.dtype, kv_buffer.dtype, heads, max_seqlen_q), "there is no such kernel")
    need_tensor("q", q, [tokens, heads, 576], q.dtype)
    need_tensor("kv_buffer", kv_buffer, [len(kv_buffer), 1, 1, 576], kv_buffer.dtype)
    need_tensor("o", o, [tokens, heads, 512], dtypes.bf16)
    need_tensor("kv_indices", kv_indices, [kv_indices.numel()], torch.int32)
    need_tensor("kv_last_page_lens", kv_last_page_lens, [batch], torch.int32)
    need(kv_buffer.numel() * kv_buffer.element_size() < 2**32, "offsets have 32 bits")
    need((page_size, nhead_kv) == (1, 1) and logit_cap <= 0, "unsupported")
    need(
        not return_lse and g_kv_indptr is None and (cp_world_size, cp_rank) == (1, 0), "unportable"
    )
    need(work_meta_data is not None and num_kv_splits_indptr is None, "not persistent")
    leaves = (gpu.arch, kv_buffer.dtype, heads) == ("gfx950", dtypes.bf16, 16) and batch >= 32
    need(not leaves or num_kv_splits is not None, "this would leave persistent mode")

    plan = plans.get(work_meta_data.data_ptr())
    need(plan is not None, "the work buffers were never filled")
    buffers = work_meta_data, work_indptr, work_info_set
    buffers += reduce_indptr, reduce_final_map, reduce_partial_map
    need(list(map(id, buffers)) == list(map(id, plan.buffers)), "these are not the filled buffers")
    need(plan.indptrs == (qo_indptr.tolist(), kv_indptr.tolist()), "the plan is stale")
    need(plan.settings == (heads, max_seqlen_q, causal, q.dtype, kv_buffer.dtype), "another plan")
    need(plan.indptrs[0][-1] == tokens and plan.indptrs[1][-1] <= len(kv_indices), "out of range")

    query = _widen("q_scale", q, q_scale) * (576**-0.5 if sm_scale is None else sm_scale)
    cache = _widen("kv_scale", kv_buffer.flatten(1), kv_scale)
    for b in range(batch):
        rows = kv_indices[kv_indptr[b] : kv_indptr[b + 1]].long()
        need(((rows >= 0) & (rows < len(cache))).all(), "a page is outside the cache")
        for token in range(qo_indptr[b], qo_indptr[b + 1]):
            later = int(qo_indptr[b + 1]) - 1 - token if causal else 0
            keys = cache[rows[: len(rows) - later]]
            o[token] = (query[token] @ keys.T).softmax(-1) @ keys[:, :512]
    return torch.full((tokens, 1, heads, 512), float("nan"), device=q.device), None


def _widen(name, tensor, scale):
    if tensor.dtype == dtypes.bf16:
        need(scale is None, f"{name} would be ignored")
        return tensor.float()
    need_tensor(name, scale, [1], dtypes.fp32)
    return tensor.float() * scale
