"""The call of the `mla_decode` pattern."""

from typing import Any

import torch
from torch import Tensor

from codegen.runtime.aiter_library import _Aiter, _aiter_takes
from codegen.runtime.aiter_mla_kernels import _mla_list_rows, _mla_redo_marked
from codegen.runtime.checks import _cdiv
from codegen.runtime.targets import _FP8


def _mla_decode_refusal(
    aiter: _Aiter,
    q: Tensor,
    kv: Tensor,
    table: Tensor | None = None,
    indices: Tensor | None = None,
    **others: object,
) -> str:
    from aiter.mla import mla_decode_fwd

    heads, in_fp8 = q.shape[1], kv.dtype in _FP8
    if not _aiter_takes(mla_decode_fwd, "page_size"):
        return "mla_decode_fwd needs aiter v0.1.10.post2 or later"
    if in_fp8 and kv.dtype != aiter.module.dtypes.fp8:
        return f"mla_decode_fwd takes {aiter.module.dtypes.fp8} on {aiter.arch}, not {kv.dtype}"
    if not kv.is_contiguous():
        return "mla_decode_fwd needs a contiguous cache"
    if kv.numel() * kv.element_size() >= 2**32:
        return "mla_decode_fwd needs a cache under 4 GiB"
    if _mla_capacity(q, kv, table, indices) >= 2**31:
        return "mla_decode_fwd counts tokens in 32 bits"
    if aiter.arch == "gfx942" and not in_fp8 and heads == 32:
        return "mla_decode_fwd is untested with 32 heads of bf16 on gfx942"
    return ""


def _mla_capacity(q: Tensor, kv: Tensor, table: Tensor | None, indices: Tensor | None) -> int:
    """Room for every token that the sequences can hold, and for one more in each."""
    pages = next((x.numel() for x in (table, indices) if x is not None), len(kv))
    return pages * (kv.shape[1] if kv.ndim == 3 else 1) + len(q)


def _mla_decode(
    aiter: _Aiter, q: Tensor, kv: Tensor, scale: float, gain: float, quantise: bool,
    splits: int | None, kv_scale: Any = None, indptr: Tensor | None = None,
    indices: Tensor | None = None, lengths: Tensor | None = None, table: Tensor | None = None,
    last: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """aiter gets a list of rows for each sequence that is never empty and never leaves the cache.

    A sequence for which that list is not the true one is marked, and is then computed again here.
    """
    from aiter.mla import mla_decode_fwd

    (batch, heads, _), in_fp8, fp8 = q.shape, kv.dtype in _FP8, aiter.module.dtypes.fp8
    quantise, capacity = quantise and in_fp8, _mla_capacity(q, kv, table, indices)
    page = kv.shape[1] if kv.ndim == 3 else 1
    q, pages = q.contiguous(), indices if table is None else table
    if kv_scale is None and in_fp8:
        kv_scale = torch.ones((), dtype=torch.float32, device=q.device)
    paging = tuple(None if x is None else x.contiguous() for x in (indptr, lengths, last, pages))
    bounds = (0 if pages is None else pages.shape[-1], len(kv))

    def new(*shape: int, dtype: torch.dtype = torch.int32) -> Any:
        return torch.empty(shape, dtype=dtype, device=q.device)

    parts = min(_cdiv(capacity, batch * 4096), 32)
    qo_indptr, kv_indptr, ones, rows = new(batch + 1), new(batch + 1), new(batch), new(capacity)
    marks, q_scales = new(batch, parts), new(batch, dtype=torch.float32) if quantise else None
    _mla_list_rows[batch, parts](
        q, kv_scale, *paging, qo_indptr, kv_indptr, ones, rows, marks, q_scales, batch, capacity,
        *bounds, PAGE=page, WIDTH=heads * 576, LARGEST=torch.finfo(fp8).max,
    )  # fmt: skip
    query, scales = _mla_query(aiter, q, q_scales, kv_scale, in_fp8)
    o: Tensor = new(batch, heads, 512, dtype=torch.bfloat16)
    mla_decode_fwd(
        query, kv.view(-1, 1, 1, 576), o, qo_indptr, kv_indptr, rows, ones, 1,
        page_size=1, nhead_kv=1, sm_scale=scale,
        num_kv_splits=aiter.units,  # only a hint, but without it some shapes leave persistent mode
        **_mla_work(aiter, query, kv, qo_indptr, kv_indptr, ones, splits or -1), **scales,
    )  # fmt: skip
    if kv_scale is not None and not in_fp8:
        o *= kv_scale
    redo = _mla_redo_marked[batch, heads]
    redo(q, kv, kv_scale, *paging, marks, o, scale, parts, *bounds, PAGE=page)
    return o if gain == 1 else o.mul_(gain)


def _mla_query(
    aiter: _Aiter, q: Tensor, q_scales: Tensor | None, kv_scale: Any, in_fp8: bool
) -> tuple[Tensor, dict[str, Tensor]]:
    """q as aiter takes it, and the scales that go with it. aiter scales only an fp8 cache."""
    if not in_fp8:
        return q if kv_scale is None else q * kv_scale, {}
    scales = {"kv_scale": kv_scale.view(1)}
    if q_scales is not None:
        scale, fp8 = q_scales.amax(0, keepdim=True), aiter.module.dtypes.fp8
        q, scales["q_scale"] = aiter.module.per_tensor_quant_hip(q, scale=scale, quant_dtype=fp8)
    return q, scales


def _mla_work(
    aiter: _Aiter,
    q: Tensor,
    kv: Tensor,
    qo_indptr: Tensor,
    kv_indptr: Tensor,
    ones: Tensor,
    splits: int,
) -> dict[str, Tensor]:
    """New work buffers, filled on the device: the plan in them holds this call's lengths."""
    (batch, heads, _), measure = q.shape, aiter.module.get_mla_metadata_info_v1
    flags, cap = {"fast_mode": True, "intra_batch_mode": False}, {"max_split_per_batch": splits}
    # Before v0.1.16 the sizes of the buffers did not depend on the cap.
    sizing = cap if splits > 0 and _aiter_takes(measure, "max_split_per_batch") else {}
    forms = measure(batch, 1, heads, q.dtype, kv.dtype, is_sparse=False, **flags, **sizing)
    meta, indptr, info, *reduce = (torch.empty(n, dtype=x, device=q.device) for n, x in forms)
    aiter.module.get_mla_metadata_v1(
        qo_indptr, kv_indptr, ones, heads, 1, True,
        meta, info, indptr, *reduce,  # not the order in which they were sized
        page_size=1, kv_granularity=32 if q.dtype in _FP8 and heads == 64 else 16,
        max_seqlen_qo=1, uni_seqlen_qo=1, dtype_q=q.dtype, dtype_kv=kv.dtype, **flags, **cap,
    )  # fmt: skip
    return {
        "work_meta_data": meta,
        "work_indptr": indptr,
        "work_info_set": info,
        "reduce_indptr": reduce[0],
        "reduce_final_map": reduce[1],
        "reduce_partial_map": reduce[2],
    }
