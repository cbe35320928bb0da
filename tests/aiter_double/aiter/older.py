"""Takes the stand-in back to an earlier release, by the calls whose signatures differ."""

import aiter

from . import mla
from .double import Breach, library
from .jit.utils import chip_info
from .ops import attention


def _info_without_cap(
    batch_size, max_seqlen_qo, num_head_qo, q_dtype, kv_dtype, is_sparse,
    fast_mode=True, num_kv_splits=32, intra_batch_mode=False,
):  # fmt: skip
    return attention.get_mla_metadata_info_v1(**locals())


def _decode_without_pages(
    q, kv_buffer, o, qo_indptr, kv_indptr, kv_indices, kv_last_page_lens, max_seqlen_q,
    sm_scale=None, logit_cap=0.0, num_kv_splits=None, num_kv_splits_indptr=None,
    work_meta_data=None, work_indptr=None, work_info_set=None, reduce_indptr=None,
    reduce_final_map=None, reduce_partial_map=None, q_scale=None, kv_scale=None,
    intra_batch_mode=False, return_logits=False, return_lse=False,
):  # fmt: skip
    raise Breach("in this release, get_mla_metadata_v1 takes its arguments in another order")


def become(release):
    if release < (0, 1, 16):
        aiter.get_mla_metadata_info_v1, library.sizes_by_cap = _info_without_cap, False
    if release < (0, 1, 13):
        del chip_info.get_gfx_runtime
    if release < (0, 1, 10, 2):
        mla.mla_decode_fwd = _decode_without_pages
