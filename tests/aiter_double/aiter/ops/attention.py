from types import SimpleNamespace

import torch

from .. import dtypes
from ..double import gpu, library, need, need_tensor, plans, record

BUFFERS = (
    "work_meta_data",
    "work_indptr",
    "work_info_set",
    "reduce_indptr",
    "reduce_final_map",
    "reduce_partial_map",
)


def _forms(batch, queries, heads, splits):
    """For the fast planner, the only one that is safe at every length on both GPUs."""
    tiles = 1 if heads == 16 and queries <= 4 else -(-heads * queries // 16)
    partials = min(batch + gpu.units - 1, 2 * (gpu.units - 1)) * tiles
    if splits > 0 and library.sizes_by_cap:
        partials = max(partials, batch * tiles + min(gpu.units, splits * batch))
    shapes = gpu.units + 1, ((batch + gpu.units - 1) * tiles, 8), batch * tiles + 1
    shapes += (batch * tiles, 2), partials
    return (2, torch.uint64), *((shape, torch.int32) for shape in shapes)


def get_mla_metadata_info_v1(
    batch_size, max_seqlen_qo, num_head_qo, q_dtype, kv_dtype, is_sparse,
    fast_mode=True, num_kv_splits=32, intra_batch_mode=False, max_split_per_batch=-1,
):  # fmt: skip
    record("get_mla_metadata_info_v1", locals())
    need(is_sparse is False and num_head_qo % 8 == 0 and batch_size > 0, "unsupported sizes")
    need(fast_mode and not intra_batch_mode, "only the fast planner is safe")
    need({q_dtype, kv_dtype} <= {dtypes.bf16, dtypes.fp8}, "unsupported types")
    return _forms(batch_size, max_seqlen_qo, num_head_qo, max_split_per_batch)


def get_mla_metadata_v1(
    seqlens_qo_indptr, seqlens_kv_indptr, kv_last_page_lens, num_heads_per_head_k, num_heads_k,
    is_causal, work_metadata_ptrs, work_info_set, work_indptr, reduce_indptr, reduce_final_map,
    reduce_partial_map, page_size=1, kv_granularity=16, max_seqlen_qo=-1, uni_seqlen_qo=-1,
    fast_mode=True, topk=-1, max_split_per_batch=-1, intra_batch_mode=False,
    is_cp_round_robin=False, mla_version=0, dtype_q_nope=None, dtype_q_rope=None,
    dtype_kv_nope=None, dtype_kv_rope=None, dtype_q=None, dtype_kv=None,
):  # fmt: skip
    record("get_mla_metadata_v1", locals())
    batch, heads = len(seqlens_qo_indptr) - 1, num_heads_per_head_k
    q_type, kv_type = dtype_q or dtypes.bf16, dtype_kv or dtypes.bf16
    need(fast_mode and not intra_batch_mode, "only the fast planner is safe")
    need((num_heads_k, page_size, topk, is_cp_round_robin) == (1, 1, -1, False), "unsupported")
    need(max_split_per_batch == -1 or max_split_per_batch > 0, "0 splits divide by zero")
    need(kv_granularity > 0 and kv_granularity.bit_count() == 1, "not a power of two")
    need(kv_granularity == 32 or (q_type, heads) != (dtypes.fp8, 64), "this kernel needs 32")
    for name, indptr in ("qo_indptr", seqlens_qo_indptr), ("kv_indptr", seqlens_kv_indptr):
        need_tensor(name, indptr, [batch + 1], torch.int32)
        need(indptr[0] == 0, f"{name} must start at 0")
    queries = seqlens_qo_indptr.diff()
    need(max_seqlen_qo == queries.max(), "max_seqlen_qo is not the true one")
    need(uni_seqlen_qo == -1 or (queries == uni_seqlen_qo).all(), "uni_seqlen_qo is untrue")
    need(heads == 16 or uni_seqlen_qo > 0, "folded heads need uni_seqlen_qo")
    need((seqlens_kv_indptr.diff() >= queries.clamp(min=1)).all(), "a sequence is too short")
    need_tensor("kv_last_page_lens", kv_last_page_lens, [batch], torch.int32)
    need((kv_last_page_lens == 1).all(), "pages hold one token")
    buffers = work_metadata_ptrs, work_indptr, work_info_set
    buffers += reduce_indptr, reduce_final_map, reduce_partial_map
    forms = _forms(batch, max_seqlen_qo, heads, max_split_per_batch)
    for name, buffer, (shape, dtype) in zip(BUFFERS, buffers, forms, strict=True):
        need_tensor(name, buffer, [shape] if isinstance(shape, int) else shape, dtype)
    plans[work_metadata_ptrs.data_ptr()] = SimpleNamespace(
        buffers=buffers,  # kept alive, so that no later buffer has the same address
        indptrs=(seqlens_qo_indptr.tolist(), seqlens_kv_indptr.tolist()),
        settings=(heads, max_seqlen_qo, is_causal, q_type, kv_type),
    )
