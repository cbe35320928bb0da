"""The Triton kernels before and after `mla_decode_fwd`, which make any paging safe for it."""

from typing import Any

import triton
import triton.language as tl

from codegen.runtime import dialect as d


@triton.jit
def _mla_length(indptr: Any, lengths: Any, last: Any, b: Any, inside: Any, PAGE: d.Constant) -> Any:
    if lengths is not None:
        length = tl.load(lengths + b, inside, 0).to(tl.int64)
    else:
        length = tl.load(indptr + b + 1, inside, 0).to(tl.int64) - tl.load(indptr + b, inside, 0)
        if last is not None:
            length = (length - 1) * PAGE + tl.load(last + b, inside, 0)
    return tl.maximum(length, 0)


@triton.jit
def _mla_row(
    indptr: Any, pages: Any, b: Any, t: Any, listed: Any, cached: Any, PAGE: d.Constant
) -> Any:
    """The cache row of a sequence's token, and whether the cache has it."""
    page = t // PAGE
    if indptr is not None:
        page += tl.load(indptr + b)
    else:
        pages += b * listed
    if pages is not None:
        page = tl.load(pages + page, (page >= 0) & (page < listed), 0).to(tl.int64)
    return page * PAGE + t % PAGE, (page >= 0) & (page < cached)


@triton.jit(do_not_specialize=["batch", "capacity", "listed", "cached"])
def _mla_list_rows(
    q: Any,
    kv_scale: Any,
    indptr: Any,
    lengths: Any,
    last: Any,
    pages: Any,
    qo_indptr: Any,
    kv_indptr: Any,
    ones: Any,
    rows: Any,
    marks: Any,
    q_scales: Any,
    batch: Any,
    capacity: Any,
    listed: Any,
    cached: Any,
    PAGE: d.Constant,
    WIDTH: d.Constant,
    LARGEST: d.Constant,
) -> None:
    b, part, parts = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    lanes = tl.arange(0, 1024).to(tl.int64)
    before = tl.zeros([1024], tl.int64)
    for first in range(0, b, 1024):
        earlier = first + lanes < b
        counts = _mla_length(indptr, lengths, last, first + lanes, earlier, PAGE)
        before += tl.where(earlier, tl.maximum(counts, 1), 0)
    length, wanted = _mla_length(indptr, lengths, last, b, b < batch, PAGE), tl.sum(before)
    # Sequences that overlap may want more room than there is. Each later one keeps a row.
    start = tl.minimum(wanted, capacity - batch + b)
    count = tl.minimum(wanted + tl.maximum(length, 1), capacity - batch + b + 1) - start
    wrong = tl.zeros([1024], tl.int1) | (count != length)
    for first in range(part * 1024, count, parts * 1024):
        t = first + lanes
        row, present = _mla_row(indptr, pages, b, t, listed, cached, PAGE)
        tl.store(rows + start + t, tl.where(present, row, 0).to(tl.int32), t < count)
        wrong |= (t < count) & ~present
    if kv_scale is not None:
        wrong |= ~(tl.load(kv_scale) + tl.zeros([1024], tl.float32) > 0)
    if part == 0:
        ends = tl.arange(0, 2)
        mine = (ends == 0) | (b == batch - 1)
        tl.store(qo_indptr + b + ends, (b + ends).to(tl.int32), mine)
        tl.store(kv_indptr + b + ends, (start + ends * count).to(tl.int32), mine)
        tl.store(ones + b, 1)
        if q_scales is not None:
            # All of q shares one scale, which a NaN, an inf or an unread row must not spoil.
            peak = tl.zeros([1024], tl.float32)
            for column in range(0, WIDTH, 1024):
                read = (column + lanes < WIDTH) & (length > 0)
                size = tl.abs(tl.load(q + b * WIDTH + column + lanes, read, 0.0).to(tl.float32))
                wrong |= ~(size < float("inf"))
                peak = tl.maximum(peak, tl.where(size < float("inf"), size, 0.0))
            tl.store(q_scales + b, tl.maximum(tl.max(peak) / LARGEST, 1e-20))
    tl.store(marks + b * parts + part, tl.max(wrong.to(tl.int32)))


@triton.jit(do_not_specialize=["parts", "listed", "cached"])
def _mla_redo_marked(
    q: Any,
    kv: Any,
    kv_scale: Any,
    indptr: Any,
    lengths: Any,
    last: Any,
    pages: Any,
    marks: Any,
    o: Any,
    scale: Any,
    parts: Any,
    listed: Any,
    cached: Any,
    PAGE: d.Constant,
) -> None:
    """One token at a time. An empty sequence gives 0, and a row outside the cache reads as 0."""
    b, part, column = tl.program_id(0).to(tl.int64), tl.arange(0, 32), tl.arange(0, 1024)
    if tl.max(tl.load(marks + b * parts + part, part < parts, 0)) > 0:
        head = b * tl.num_programs(1) + tl.program_id(1)
        query = tl.load(q + head * 576 + column, column < 576, 0.0).to(tl.float32) * scale
        peak, total = tl.full([], float("-inf"), tl.float32), tl.full([], 0.0, tl.float32)
        result = tl.zeros([1024], tl.float32)
        for t in range(_mla_length(indptr, lengths, last, b, b >= 0, PAGE)):
            row, present = _mla_row(indptr, pages, b, tl.cast(t, tl.int64), listed, cached, PAGE)
            values = tl.load(kv + row * 576 + column, present & (column < 576)).to(tl.float32)
            values = tl.where(present & (column < 576), values, 0.0)
            if kv_scale is not None:
                values *= tl.load(kv_scale)
            score = tl.sum(query * values)
            higher = tl.maximum(peak, score)
            base = tl.where(higher == float("-inf"), 0.0, higher)
            keep, weight = tl.exp(peak - base), tl.exp(score - base)
            peak, total, result = higher, total * keep + weight, result * keep + values * weight
        result /= tl.where(total == 0, 1.0, total)
        tl.store(o + head * 512 + column, result.to(tl.bfloat16), column < 512)
