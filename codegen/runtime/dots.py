"""The products that kernels call, written once for both back ends."""

import triton

from codegen.runtime import dialect as d
from codegen.runtime.facts import _MODES

_INTERPRETED = d.constant_of(triton.knobs.runtime.interpret)


@d.jit
def _tf32(x: d.Tile) -> d.Tile:
    """Adds half a unit of tf32, so that the matrix units, which truncate, round to nearest."""
    # Adding it as a float, not as an integer, keeps NaN and inf what they are.
    power = d.bits(d.bits(x, d.int32) & -0x800000, d.float32)
    nudged = x + power * 0.00048828125
    if _INTERPRETED:  # it multiplies every bit
        nudged = d.bits(d.bits(nudged, d.int32) & -0x2000, d.float32)
    return nudged


@d.jit
def _native_tf32(x: d.Tile) -> d.Tile:
    return d.assemble("cvt.rn.tf32.f32 $0, $1;", "=r,r", [x], d.float32, True, 1)


@d.jit
def _halves(x: d.Tile, MODE: d.Constant) -> tuple[d.Tile, d.Tile]:
    """Two bf16 tiles whose sum has the first 16 bits of x."""
    high = x.to(d.bfloat16)
    if (
        MODE == "bf16x3_native"
    ):  # two at a time: a plain cast there and back goes singly, and slowly
        wide = d.assemble(
            "shl.b32 $0, $2, 16; and.b32 $1, $2, 0xffff0000;", "=r,=r,r", [high], d.float32, True, 2
        )
    else:
        wide = high.to(d.float32)
    return high, (x - wide).to(d.bfloat16)


@d.jit
def _dot(
    a: d.Tile,
    b: d.Tile,
    acc: d.Tile | None,
    MODE: d.Constant,
    FP8: d.Constant,
    transpose: d.Constant = d.no_text,
) -> d.Tile:
    """acc + a @ b, with the operands rounded as MODE says and the sum kept wide."""
    if "f16" in _MODES and MODE == "f16":
        a, b = a.to(d.float16), b.to(d.float16)
    elif "bf16" in _MODES and MODE == "bf16":
        a, b = a.to(d.bfloat16), b.to(d.bfloat16)
    elif "i8" in _MODES and MODE == "i8":
        a, b = a.to(d.int8), b.to(d.int8)
    elif "fp8" in _MODES and MODE == "fp8":
        a, b = _as_fp8(a, FP8), _as_fp8(b, FP8)
        if a.dtype != b.dtype:
            a, b = a.to(d.float16), b.to(d.float16)
    elif "tf32" in _MODES and MODE == "tf32":
        a, b = _tf32(a.to(d.float32)), _tf32(b.to(d.float32))
    elif "tf32" in _MODES and MODE == "tf32_native":
        a, b = _native_tf32(a.to(d.float32)), _native_tf32(b.to(d.float32))
    else:
        a, b = a.to(d.float32), b.to(d.float32)
    if transpose == "a" or transpose == "ab":
        a = d.transpose(a)
    if transpose == "b" or transpose == "ab":
        b = d.transpose(b)
    if "bf16x3" in _MODES and (MODE == "bf16x3" or MODE == "bf16x3_native"):
        a_high, a_low = _halves(a, MODE)
        b_high, b_low = _halves(b, MODE)
        acc = d.dot(a_low, b_high, acc, d.float32)
        acc = d.dot(a_high, b_low, acc, d.float32)
        acc = d.dot(a_high, b_high, acc, d.float32)
    elif "fp8" in _MODES and MODE == "fp8":
        # Hopper's fp8 instruction sums in fewer bits than f32, so it is given one tile at a time.
        part = d.dot(a, b, None, d.float32)
        acc = part if acc is None else acc + part
    elif "i8" in _MODES and MODE == "i8":
        acc = d.dot(a, b, acc, d.int32)
    else:
        acc = d.last_dot(a, b, acc)
    return acc


@d.jit
def _shuffled_dot(
    a: d.Tile,
    b: d.Tile,
    acc: d.Tile | None,
    MODE: d.Constant,
    FP8: d.Constant,
    SHUFFLE: d.Constant,
    transpose: d.Constant = d.no_text,
) -> d.Tile:
    """acc + a.T @ b, for an fp8 `a` that is widened to f16.

    Hopper cannot transpose bytes as it loads them, and would fetch them singly. So the rows are
    renumbered, which is free, until those that one thread holds are neighbours in memory.
    """
    if SHUFFLE and a.shape[1] >= 128:
        K: d.Constant = a.shape[0]
        M: d.Constant = a.shape[1]
        N: d.Constant = b.shape[0] if transpose == "b" else b.shape[1]
        # An instruction's 64 rows are 4 warps of 8 lanes, and each lane has 2 of them.
        a = a.reshape(K, 4, 8, M // 64, 2).permute(3, 1, 4, 2, 0).reshape(M, K)
        if not _INTERPRETED:  # four at a time: Triton's own conversion takes the bytes apart
            a = d.assemble(
                "{ .reg .b16 low, high; mov.b32 {low, high}, $2; "
                "cvt.rn.f16x2.e4m3x2 $0, low; cvt.rn.f16x2.e4m3x2 $1, high; }",
                "=r,=r,r",
                [d.bits(a, d.int8)],
                d.float16,
                True,
                4,
            )
        if acc is not None:
            acc = acc.reshape(4, 8, M // 64, 2, N).permute(2, 0, 3, 1, 4).reshape(M, N)
        acc = _dot(a.to(d.float16), b, acc, MODE, FP8, transpose)
        acc = acc.reshape(M // 64, 4, 2, 8, N).permute(1, 3, 0, 2, 4).reshape(M, N)
    else:
        acc = _dot(d.transpose(a.to(d.float16)), b, acc, MODE, FP8, transpose)
    return acc


@d.jit
def _renumbered_dot(
    a: d.Tile,
    b: d.Tile,
    acc: d.Tile | None,
    MODE: d.Constant,
    FP8: d.Constant,
    terms: d.Constant,
    columns: d.Constant,
    transpose: d.Constant = d.no_text,
) -> d.Tile:
    """acc + a @ b, for operands that Hopper must rearrange if it multiplies them in tf32.

    The `terms` or the `columns` are renumbered, which is free, so that this takes no shuffles and
    meets no conflicts in shared memory.
    """
    K: d.Constant = b.shape[1] if transpose == "b" or transpose == "ab" else b.shape[0]
    N: d.Constant = b.shape[0] if transpose == "b" or transpose == "ab" else b.shape[1]
    if N >= 16 and (MODE == "tf32_native" or _INTERPRETED and MODE == "tf32"):
        if transpose == "a" or transpose == "ab":
            a = d.transpose(a)
        if transpose == "b" or transpose == "ab":
            b = d.transpose(b)
        M: d.Constant = a.shape[0]
        if terms:  # a thread takes terms i and i + 4 of each 8
            a = a.reshape(M, K // 8, 4, 2).permute(0, 1, 3, 2).reshape(M, K)
            b = b.reshape(K // 8, 4, 2, N).permute(0, 2, 1, 3).reshape(K, N)
        if columns and N >= 32:  # a thread has loaded 4 neighbouring columns
            b = b.reshape(K, N // 4, 4).permute(0, 2, 1).reshape(K, N)
            if acc is not None:
                acc = acc.reshape(M, N // 4, 4).permute(0, 2, 1).reshape(M, N)
            acc = _dot(a, b, acc, MODE, FP8).reshape(M, 4, N // 4).permute(0, 2, 1).reshape(M, N)
        else:
            acc = _dot(a, b, acc, MODE, FP8)
    else:
        acc = _dot(a, b, acc, MODE, FP8, transpose)
    return acc


@d.jit
def _as_fp8(x: d.Tile, FP8: d.Constant) -> d.Tile:
    if d.bytes(x.dtype) > 1:
        x = x.to(d.float32).to(FP8)
    return x
