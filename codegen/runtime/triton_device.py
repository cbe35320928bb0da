"""The functions that only Triton kernels call."""

from typing import Any

import triton.language as tl

from codegen.runtime import dialect as d
from codegen.runtime.facts import _HAS_LISTS
from codegen.runtime.nibbles import _unpacked_dot


@d.jit
def _at(tensor: tuple[Any, ...], index: tuple[d.Tile, ...]) -> Any:
    """Pointers to elements. A tensor comes as (pointer, table, needs 64 bits, *strides)."""
    pointer = tensor[0]
    for dim in tl.static_range(len(index)):
        if _HAS_LISTS and dim == 0 and tensor[1] is not None:
            pointer = tl.cast(tl.load(tensor[1] + index[0]) * tensor[3], pointer.dtype)
            if len(pointer.shape) == 0:  # the cast forgets the alignment, which wide loads need
                pointer = tl.multiple_of(pointer, tensor[3])
        else:
            pointer += tl.cast(index[dim], tl.int64 if tensor[2] else tl.int32) * tensor[3 + dim]
    return pointer


@d.jit
def _load(
    tensor: tuple[Any, ...],
    index: tuple[d.Tile, ...],
    mask: d.Tile | None,
    blocks: Any,
    corner: tuple[d.Tile, ...],
    TRANSPOSE: d.Constant = False,
) -> Any:
    """A tile that is a plain rectangle: by the copy engine (TMA) if the launch gave `blocks`."""
    pointers = _at(tensor, index)
    if blocks is None:
        tile = tl.load(pointers) if mask is None else tl.load(pointers, mask, 0.0)
    else:
        tile = blocks.load([tl.cast(start, tl.int32) for start in corner])
        if TRANSPOSE:
            tile = tl.trans(tile.reshape(pointers.shape[1], pointers.shape[0]))
        else:
            tile = tile.reshape(pointers.shape)
    return tile


@d.jit
def _follow(OVERLAP: d.Constant) -> None:
    """Waits for the kernel before, whose end this one's launch may overlap."""
    if OVERLAP:
        tl.extra.cuda.gdc_wait()


@d.jit
def _program(turn: d.Tile | None) -> Any:
    """The number of this program, or under a persistent grid, of the one that it stands in for."""
    return tl.program_id(0) if turn is None else turn


@d.jit
def _grouped(
    pid: d.Tile, rows: int, columns: int, GROUP: d.Constant
) -> tuple[d.Tile, d.Tile, d.Tile]:
    """Walks a grid of tiles in bands of GROUP rows, so that neighbours share what is in L2."""
    place = pid % (rows * columns)
    first = place // (GROUP * columns) * GROUP
    height = tl.minimum(rows - first, GROUP)
    place %= GROUP * columns
    return pid // (rows * columns), first + place % height, place // height


@d.jit
def _take(x: d.Tile, places: d.Tile, DIM: d.Constant) -> Any:
    """Triton may abort on more places than `x` has along DIM, unless both tiles are flat."""
    if len(x.shape) == 1 or places.shape[DIM] <= x.shape[DIM]:
        taken = tl.gather(x, places, DIM)
    else:
        step = 1
        for dim in tl.static_range(DIM + 1, len(x.shape)):
            step *= x.shape[dim]
        n = tl.arange(0, places.numel)
        row = n // (places.shape[DIM] * step) * x.shape[DIM] + tl.ravel(places)
        taken = tl.gather(tl.ravel(x), row * step + n % step, 0).reshape(places.shape)
    return taken


@d.jit
def _floordiv(a: d.Tile, b: d.Tile) -> d.Tile:
    rest = a % b
    return d.where((rest != 0) & ((rest < 0) != (b < 0)), a // b - 1, a // b)


@d.jit
def _mod(a: d.Tile, b: d.Tile) -> d.Tile:
    return a - _floordiv(a, b) * b


_NO_TEXT = tl.constexpr("")


@d.jit
def _scaled_dot(
    a: d.Tile,
    b: d.Tile,
    acc: d.Tile | None,
    MODE: d.Constant,
    FP8: d.Constant,
    SHUFFLE: d.Constant,
    SCALED: d.Constant,
    left: Any,
    right: Any,
    transpose: d.Constant = d.no_text,
) -> Any:
    """acc + a @ b. `left` and `right` are the bytes and scales of an operand that is MXFP4.

    A GPU that is SCALED takes those as they are, and the operand is then never unpacked.
    """
    K: d.Constant = a.shape[0] if transpose == "a" or transpose == "ab" else a.shape[1]
    if SCALED and MODE == "bf16" and K >= 128:
        if left is None:
            a = (tl.trans(a) if transpose == "a" or transpose == "ab" else a).to(tl.bfloat16)
            acc = tl.dot_scaled(a, None, "bf16", tl.trans(right[0]), right[1], "e2m1", acc)
        elif right is None:
            b = (tl.trans(b) if transpose == "b" or transpose == "ab" else b).to(tl.bfloat16)
            acc = tl.dot_scaled(left[0], left[1], "e2m1", b, None, "bf16", acc)
        else:
            acc = tl.dot_scaled(left[0], left[1], "e2m1", tl.trans(right[0]), right[1], "e2m1", acc)
    else:
        acc = _unpacked_dot(a, b, acc, MODE, FP8, SHUFFLE and left is not None, "terms", transpose)
    return acc
