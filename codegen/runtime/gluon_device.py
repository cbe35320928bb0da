"""The functions that only pipelined kernels call.

A ring is its buffers, a barrier for each slot that says it is full, and one that says it is free.
Tile number `count` is in slot `count % SLOTS`, in that slot's phase `count // SLOTS`.
"""

from typing import Any

import triton
import triton.language as tl

from codegen.runtime import dialect as d
from codegen.runtime.gluon_names import _gl


@triton.constexpr_function
def _result_layout(columns: int, bits: int = 16) -> Any:
    """How four warps hold the result of a dot whose operands have these bits."""
    return _gl.NVMMADistributedLayout([3, 0], [4, 1], [16, min(max(columns, 8), 256), 256 // bits])


@triton.constexpr_function
def _buffer_layout(blocks: Any, turned: int) -> Any:
    return _gl.NVMMASharedLayout(
        blocks.swizzle_byte_width, blocks.element_bitwidth, 2, bool(turned)
    )


@triton.constexpr_function
def _piece_layout(bits: int) -> Any:
    """Each thread of four warps has 16 bytes of a row."""
    return _gl.BlockedLayout([1, 128 // bits], [4, 8], [4, 1], [1, 0])


@triton.constexpr_function
def _row_layout(columns: int, bits: int) -> Any:
    return _gl.NVMMASharedLayout(min(columns * bits // 8, 128), bits, 2, False)


@_gl.jit
def _barriers(COUNT: d.Constant, ARRIVALS: d.Constant) -> Any:
    barriers = _gl.allocate_shared_memory(tl.int64, [COUNT, 1], _gl.MBarrierLayout())
    for n in tl.static_range(COUNT):
        _gl.init(barriers.index(n), ARRIVALS)
    return barriers


@_gl.jit
def _keep(barriers: Any) -> None:
    """Triton would reuse the memory of a barrier that a config leaves unused. But the GPU caches a
    barrier, and may write it back at any time, as when another process takes its turn."""
    for n in tl.static_range(len(barriers)):
        barriers[n]._keep_alive()


@_gl.jit
def _buffers(blocks: Any, COUNT: d.Constant, TURNED: d.Constant) -> Any:
    """A tensor is TURNED if its memory runs along the first dimension of a tile."""
    ROWS: d.Constant = blocks.block_shape[-1 if TURNED else -2]
    COLUMNS: d.Constant = blocks.block_shape[-2 if TURNED else -1]
    LAYOUT: d.Constant = _buffer_layout(blocks.layout, TURNED)
    return _gl.allocate_shared_memory(blocks.dtype, [COUNT, ROWS, COLUMNS], LAYOUT)


@_gl.jit
def _ring(blocks: Any, SLOTS: d.Constant, PARTS: d.Constant, TURNED: d.Constant) -> Any:
    """The loader alone fills a slot, and both consumers free it."""
    return _buffers(blocks, SLOTS * PARTS, TURNED), _barriers(SLOTS, 1), _barriers(SLOTS, 2)


@_gl.jit
def _ring_of_rows(
    TYPE: d.Constant, SLOTS: d.Constant, ROWS: d.Constant, COLUMNS: d.Constant
) -> Any:
    """Each of the loader's threads fills its pieces of a slot, which has both consumers' rows."""
    LAYOUT: d.Constant = _row_layout(COLUMNS, TYPE.primitive_bitwidth)
    buffers = _gl.allocate_shared_memory(TYPE, [SLOTS, ROWS, COLUMNS], LAYOUT)
    return buffers, _barriers(SLOTS, 128), _barriers(SLOTS, 2)


@_gl.jit
def _staging(TYPE: d.Constant, ROWS: d.Constant, COLUMNS: d.Constant) -> Any:
    """A buffer for each consumer, which needs no barriers."""
    LAYOUT: d.Constant = _row_layout(COLUMNS, TYPE.primitive_bitwidth)
    return (_gl.allocate_shared_memory(TYPE, [2, ROWS, COLUMNS], LAYOUT),)


@_gl.jit
def _slot(ring: Any, count: Any) -> Any:
    """The slot of a tile, and the parity of its phase."""
    SLOTS: d.Constant = ring[1].shape[0]
    count = count.to(tl.uint32)
    return (count % SLOTS).to(tl.int32), (count // SLOTS & 1).to(tl.int32)


@_gl.jit
def _fill(ring: Any, blocks: Any, count: Any, corner: Any) -> None:
    buffers, full, free = ring
    PARTS: d.Constant = buffers.shape[0] // full.shape[0]
    slot, phase = _slot(ring, count)
    _gl.wait(free.index(slot), phase ^ 1)  # a new barrier counts as past the phase before its first
    _gl.thread_barrier()  # a warp that came late could find the next phase
    _gl.expect(full.index(slot), PARTS * blocks.block_type.nbytes)
    for part in tl.static_range(PARTS):
        buffer = buffers.index(slot * PARTS + part)
        row = corner[-2] + part * buffer.shape[0]
        if buffer.layout.transposed:
            start = [tl.cast(x, tl.int32) for x in corner[:-2] + (corner[-1], row)]
            _gl.async_copy_global_to_shared(blocks, start, full.index(slot), buffer.permute((1, 0)))
        else:
            start = [tl.cast(x, tl.int32) for x in corner[:-2] + (row, corner[-1])]
            _gl.async_copy_global_to_shared(blocks, start, full.index(slot), buffer)


@_gl.jit
def _gather(ring: Any, count: Any, starts: Any, exists: Any, kept: Any) -> None:
    """Fills a slot with the rows that exist, up to column `kept`, and zeros. The launch has seen to
    it that they start and end with 16-byte words."""
    buffers, full, free = ring
    BITS: d.Constant = buffers.dtype.primitive_bitwidth
    PIECES: d.Constant = _piece_layout(BITS)
    columns = _gl.arange(0, buffers.shape[2], _gl.SliceLayout(0, PIECES))[None, :]
    pointers = tl.multiple_of(_down(starts, PIECES) + columns, [16, 16])
    mask = _down(exists, PIECES) & (columns // (128 // BITS) < kept // (128 // BITS))
    slot, phase = _slot(ring, count)
    _gl.wait(free.index(slot), phase ^ 1)
    _gl.copy_by_threads(buffers.index(slot), pointers, mask)
    _gl.mbarrier_arrive(full.index(slot), False)


@_gl.jit
def _gathered(ring: Any, count: Any, HALF: d.Constant) -> Any:
    ROWS: d.Constant = ring[0].shape[1] // 2
    return _filled(ring, count, 0).slice(HALF * ROWS, ROWS)


@_gl.jit
def _filled(ring: Any, count: Any, HALF: d.Constant) -> Any:
    buffers, full, _ = ring
    PARTS: d.Constant = buffers.shape[0] // full.shape[0]
    slot, phase = _slot(ring, count)
    _gl.wait(full.index(slot), phase)
    return buffers.index(slot * PARTS + HALF % PARTS)


@_gl.jit
def _release(ring: Any, count: Any, wanted: Any = True, READ: d.Constant = False) -> None:
    """One thread arrives for its four warps, so it must wait for their own loads, if they READ."""
    if READ:
        _gl.fence_async_shared()
        _gl.thread_barrier()
    _gl.arrive(ring[2].index(_slot(ring, count)[0]), pred=wanted)


@_gl.jit
def _zero(patch: Any, kept: Any, DIM: d.Constant) -> None:
    PIECES: d.Constant = _piece_layout(16)
    places = _gl.arange(0, patch.shape[DIM], _gl.SliceLayout(1 - DIM, PIECES))
    values = patch.load(PIECES)
    if patch.dtype.primitive_bitwidth == 8:
        values = values.to(tl.float16)
    is_kept = (places[None, :] if DIM else places[:, None]) < kept
    patch.store(tl.where(is_kept, values, 0.0).to(patch.dtype))


@_gl.jit
def _clear(ring: Any, count: Any, HALF: d.Constant, kept: Any, DIM: d.Constant) -> None:
    """Zeroes a tile from place `kept` of DIM on. Consumers that share it write the same bits."""
    if kept < ring[0].shape[1 + DIM]:
        buffer = _filled(ring, count, HALF)
        INNER: d.Constant = 0 if buffer.layout.transposed else 1
        view = buffer.permute((1, 0)) if INNER == 0 else buffer
        LENGTH: d.Constant = view.shape[0]
        WIDTH: d.Constant = view.shape[1]
        PATCH: d.Constant = min(WIDTH, 128)  # for the sake of registers
        for top in tl.static_range(0, LENGTH, 16):
            for left in tl.static_range(0, WIDTH, PATCH):
                patch = view.slice(top, 16).slice(left, PATCH, 1)
                _zero(patch, kept - (left if DIM == INNER else top), 1 if DIM == INNER else 0)
        _gl.fence_async_shared()
        _gl.thread_barrier()


@_gl.jit
def _put(buffers: Any, blocks: Any, HALF: d.Constant, corner: Any, tile: Any) -> None:
    """Stores a consumer's rows through its buffer, as many columns at a time as that has."""
    ROWS: d.Constant = tile.shape[0]
    if tile.shape[1] > buffers.shape[2]:
        WIDTH: d.Constant = tile.shape[1] // 2
        left, right = tile.reshape(ROWS, 2, WIDTH).permute(0, 2, 1).split()
        _put(buffers, blocks, HALF, corner, left)
        column = corner[-1] + WIDTH
        _put(buffers, blocks, HALF, corner[:-1] + (column,), right)
    else:
        _gl.store_wait(0)  # for the last copy from this buffer, which only one thread knows of
        _gl.thread_barrier()
        buffers.index(HALF).store(tile.to(blocks.dtype))
        _gl.fence_async_shared()
        _gl.thread_barrier()
        start = corner[:-2] + (corner[-2] + HALF * ROWS, corner[-1])
        start = [tl.cast(x, tl.int32) for x in start]
        _gl.async_copy_shared_to_global(blocks, start, buffers.index(HALF))


@_gl.jit
def _scatter(tensor: Any, starts: Any, exists: Any, kept: Any, tile: Any) -> None:
    """Stores the rows that exist, up to column `kept`. Four threads share a row, and first exchange
    their pairs, so that each has 16 bytes that are neighbours."""
    COLUMNS: d.Constant = tile.shape[1]
    RUN: d.Constant = 8 if tile.dtype.primitive_bitwidth == 16 and COLUMNS >= 32 else 2
    RUNS: d.Constant = _gl.DotOperandLayout(0, _result_layout(COLUMNS), RUN)
    columns = _gl.arange(0, COLUMNS, _gl.SliceLayout(0, RUNS))[None, :]
    pointers = _down(starts, RUNS) + columns * tensor[-1]
    mask = _down(exists, RUNS) & (columns < kept)
    tl.store(pointers, _gl.convert_layout(tile, RUNS), mask)


@_gl.jit
def _staged(stage: Any, HALF: d.Constant, tile: Any) -> Any:
    buffer = stage[0].index(HALF)
    _gl.thread_barrier()  # the dots of other warps may have been reading it
    buffer.store(tile.to(buffer.dtype))
    _gl.fence_async_shared()
    _gl.thread_barrier()
    return buffer


@_gl.jit
def _widened(stage: Any, HALF: d.Constant, narrow: Any) -> Any:
    buffer = stage[0].index(HALF)
    ROWS: d.Constant = buffer.shape[0]
    _gl.thread_barrier()
    for first in tl.static_range(0, ROWS, 16):  # in strips, for the sake of registers
        strip = narrow.slice(first, 16).load(_piece_layout(16))
        buffer.slice(first, 16).store(strip.to(buffer.dtype))
    _gl.fence_async_shared()
    _gl.thread_barrier()
    return buffer


@_gl.jit
def _as_operand(tile: Any, ring: Any, RESULT: d.Constant) -> Any:
    return _gl.convert_layout(tile.to(ring[0].dtype), _gl.DotOperandLayout(0, RESULT, 2))


@_gl.jit
def _issue(a: Any, b: Any, start: Any = None) -> Any:
    """Starts `start + a @ b`, which only `warpgroup_mma_wait` may turn into a tile."""
    if start is None:
        RESULT: d.Constant = _result_layout(b.shape[1], b.dtype.primitive_bitwidth)
        unread = _gl.full([a.shape[0], b.shape[1]], 0.0, tl.float32, RESULT)
        running = _gl.warpgroup_mma(a, b, unread, use_acc=False, is_async=True)
    else:
        running = _gl.warpgroup_mma(a, b, start, is_async=True)
    return running


@_gl.jit
def _repeated(strip: Any, ROWS: d.Constant, RESULT: d.Constant) -> Any:
    """A strip's product, in each of the one or two strips of a consumer's rows. No data moves."""
    if strip.shape[0] < ROWS:
        twice = tl.join(strip, strip).permute(2, 0, 1).reshape(ROWS, strip.shape[1])
        strip = _gl.convert_layout(twice, RESULT)
    return strip


@_gl.jit
def _stay_beside(ring: Any, count: Any, BESIDE: d.Constant) -> None:
    """ptxas would hoist the wait for a dot above the arithmetic that is meant to run beside it,
    but moves nothing across a loop. This one ends at once: the tile has come already."""
    if BESIDE:
        _filled(ring, count, 0)


@_gl.jit
def _take_turn(turns: Any, count: Any, HALF: d.Constant, TURNS: d.Constant) -> None:
    if TURNS:
        _gl.wait(turns.index(HALF), (count & 1) ^ (1 - HALF))


@_gl.jit
def _pass_turn(turns: Any, HALF: d.Constant, TURNS: d.Constant) -> None:
    if TURNS:
        _gl.arrive(turns.index(1 - HALF))


@_gl.jit
def _down(rows: Any, RESULT: d.Constant) -> Any:
    """A value for each row, beside a tile of this layout. No data moves."""
    return _gl.convert_layout(rows, _gl.SliceLayout(1, RESULT))[:, None]


@_gl.jit
def _below(start: Any, bound: Any, COLUMNS: d.Constant, ALONG: d.Constant) -> Any:
    """Whether each column from `start` on is below a scalar, or a bound for each row.

    Bits 1 and 2 of a column are its thread's. With those moved to the other side, each comparison
    is with a constant, and the columns take no registers.
    """
    room = tl.minimum(tl.maximum(bound, start), start + COLUMNS) - start
    columns = _gl.arange(0, COLUMNS, ALONG)
    if len(room.shape) == 2:
        columns = columns[None, :]
    return (columns & ~6) < room.to(tl.int32) - (columns & 6)


@_gl.jit
def _decay(scores: Any, top: Any, scale: Any) -> Any:
    """`exp2((scores - top) * scale)`, with one multiply-add in place of two steps.

    That rounds `top * scale`, by no more than the scores were rounded. From 2**26 on, where they
    have no bits left to tell weights by, it could overflow: a power of two is the scale there.
    """
    scale = tl.cast(scale, tl.float32)
    power = (scale.to(tl.int32, bitcast=True) & -(2**23)).to(tl.float32, bitcast=True)
    factor = tl.where(tl.abs(top * scale) < 2.0**26, scale, power)
    return tl.exp2(scores * factor - top * factor)


@_gl.jit
def _tanh(x: Any) -> Any:
    """Within 1e-5 of its value. That of libdevice branches on each element."""
    root, square = tl.rsqrt(tl.exp2(x * 2.8853900817779268) + 1.0), x * x
    series = x + x * square * (square * 0.13333333333333333 - 0.3333333333333333)
    return tl.where(square < 0.015625, series, 1.0 - 2.0 * root * root)


@_gl.jit
def _in_wave(wave: Any) -> Any:
    """The program that this block stands in for. Every other wave runs backwards, which evens out
    programs that get shorter and shorter."""
    blocks, own = tl.num_programs(0), tl.program_id(0)
    return wave * blocks + tl.where(wave % 2 == 0, own, blocks - 1 - own)


@_gl.jit
def _waves(programs: Any) -> Any:
    whole = programs // tl.num_programs(0)
    return whole + (_in_wave(whole) < programs).to(tl.int32)


@_gl.jit
def _banded(pid: Any, programs: Any, tiles: Any, BAND: d.Constant) -> Any:
    """Takes BAND runs of `tiles` programs side by side, so that all the longest start early."""
    first = pid // (BAND * tiles) * BAND
    height = tl.minimum(programs // tiles - first, BAND)
    place = pid % (BAND * tiles)
    return (first + place % height) * tiles + place // height
