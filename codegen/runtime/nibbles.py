"""What kernels call to pack and unpack the coded types, written once for both back ends."""

from typing import Any

from codegen.runtime import dialect as d
from codegen.runtime.dots import _dot


@d.jit
def _from_e8m0(code: d.Tile) -> d.Tile:
    """As an exponent, a code of 0 would be 0 and not 2**-127, and 255 inf and not NaN."""
    bits = d.cast(code, d.int32) << 23
    power = d.bits(d.where(bits > 0x400000, bits, 0x400000), d.float32)
    return power * 0.0 + power


@d.jit
def _powers(code: d.Tile, PAIRS: d.Constant) -> d.Tile:
    """`_from_e8m0` in bf16, which has the same exponents."""
    if PAIRS:
        code = d.assemble(
            "{ .reg .b32 c, e; shl.b32 c, $1, 7; mov.b32 e, 0x00400040; max.bf16x2 c, c, e; "
            "mov.b32 e, 0; fma.rn.bf16x2 $0, c, e, c; }",
            "=r,r",
            [code.to(d.int16)],
            d.bfloat16,
            True,
            2,
        )
    else:
        code = _from_e8m0(code).to(d.bfloat16)
    return code


@d.jit
def _to_e8m0(x: d.Tile) -> d.Tile:
    """Adding to the fraction carries into the exponent, unless the fraction is 0."""
    x = d.cast(x, d.float32)
    bits = d.bits(x, d.int32)
    code = d.where(bits > 0x400000, (bits - 1 >> 23) + 1, 0)
    return d.where((bits & 0x7FFFFFFF) > 0x7F800000, 255, code)


@d.jit
def _from_fp4(code: d.Tile) -> d.Tile:
    """With its bits at the foot of an f32's exponent, it is 2**126 times too small."""
    return d.bits(d.cast(code, d.int32) * 0x10400000 & -0x7E400000, d.float32) * 2.0**126


@d.jit
def _to_fp4(x: d.Tile) -> d.Tile:
    bits = d.bits(d.cast(x, d.float32), d.int32)
    size = bits & 0x7FFFFFFF
    # Under 1 it has steps of a half, as an f32 has from 2**22 on.
    small = d.bits(d.bits(size, d.float32) + 4194304.0, d.int32) & 7
    large = (size - 0x3EE00001 + (size >> 22 & 1)) >> 22
    code = d.where(size < 0x3F800000, small, d.where(size < 0x40C00000, large, 7))
    return d.where(size > 0x7F800000, 7, code | bits >> 28 & 8)


@d.jit
def _nibbles(x: d.Tile) -> d.Tile:
    """Each byte as its two elements, along a further dimension. The first keeps its high bits."""
    x = x.to(d.int32)
    return d.join(x, x >> 4)


@d.jit
def _bytes(codes: d.Tile) -> d.Tile:
    """Each pair along the last dimension as one byte."""
    even, odd = d.split(codes)
    return even | odd << 4


def _for_each_byte(first: str, each: str) -> d.Constant:
    """PTX from four bytes in $4 to four pairs of floats. `#` is a byte, and `@` it in `b`."""
    steps = (each.replace("#", str(n)).replace("@", str(n + 4)) for n in range(4))
    return d.constant_of(" ".join(["{ .reg .b32 a, b, c, e, f;", first, *steps, "}"]))


def _of_integers(left: int, base: int) -> d.Constant:
    """A code goes into the fraction of 128, at the bit `left`, where that counts ones."""
    first = f"shl.b32 a, $4, {left}; shr.u32 b, $4, {4 - left};"
    masks = f"{0x10001 * 15 << left:#x}, {0x10001 * base:#x}"
    return _for_each_byte(first, f"prmt.b32 c, a, b, 0x@0#; lop3.b32 $#, c, {masks}, 0x6A;")


_U4_BF16 = _of_integers(0, 0x4300)
_I4_BF16 = _of_integers(0, 0x4308)
_U4_F16 = _of_integers(3, 0x5800)
_I4_F16 = _of_integers(3, 0x5840)
# The sign of an fp4 goes to the top and the rest to the foot of the exponent, and it is scaled up.
_FP4_BF16 = _for_each_byte(
    "and.b32 a, $4, 0x0F0F0F0F; shr.u32 b, $4, 4; and.b32 b, b, 0x0F0F0F0F; "
    "mov.b32 e, 0x7E807E80; mov.b32 f, 0x80008000;",
    "prmt.b32 c, a, b, 0x8@8#; mul.lo.u32 c, c, 0x1040; and.b32 c, c, 0x81C081C0; "
    "fma.rn.bf16x2 $#, c, e, f;",
)
_FP4_F16 = _for_each_byte(
    "shl.b32 a, $4, 4; mov.b32 e, 0x74007400; mov.b32 f, 0x80008000;",
    "prmt.b32 c, a, $4, 0x@0#0; shr.u32 b, c, 3; and.b32 b, b, 0x0E000E00; "
    "lop3.b32 c, c, f, b, 0xEA; fma.rn.f16x2 $#, c, e, f;",
)


@d.jit
def _halves_of(x: d.Tile, CODE: d.Constant, TYPE: d.Constant, PAIRS: d.Constant) -> d.Tile:
    """Each byte as two floats along a further dimension: an fp4, 128 + a u4, or 136 + an i4.

    With PAIRS and a TYPE of 16 bits they have that type, and are otherwise f32.
    """
    if PAIRS and d.bytes(TYPE) == 2:
        if d.bfloat16 == TYPE:
            BF16: d.Constant = (
                _FP4_BF16 if CODE == "fp4" else _I4_BF16 if CODE == "i4" else _U4_BF16
            )
            both = d.assemble(BF16, "=r,=r,=r,=r,r", [x], d.int32, True, 4)
        else:
            F16: d.Constant = _FP4_F16 if CODE == "fp4" else _I4_F16 if CODE == "i4" else _U4_F16
            both = d.assemble(F16, "=r,=r,=r,=r,r", [x], d.int32, True, 4)
        x = d.join(d.bits(both.to(d.int16), TYPE), d.bits((both >> 16).to(d.int16), TYPE))
    elif CODE == "fp4":
        x = _from_fp4(_nibbles(x) & 15)
    else:
        x = d.bits(
            _nibbles(x) << 16 & 0xF0000 ^ (0x43080000 if CODE == "i4" else 0x43000000), d.float32
        )
    return x


def _for_each_nibble(low: str, high: str, rest: str) -> d.Constant:
    """PTX from two 16-bit integers in $1 to a pair of floats, once for each of their nibbles."""
    start = "{ .reg .b32 c, e, f; mov.b32 f, 0x80008000; shr.u32 c, $1,"
    texts = (f"{start} {byte}; {move} {rest} }}" for byte in (0, 8) for move in (low, high))
    return d.constant_of(tuple(texts))


def _integers_across(left: int, base: int) -> d.Constant:
    rest = f"lop3.b32 $0, c, {0x10001 * 15 << left:#x}, {0x10001 * base:#x}, 0x6A;"
    return _for_each_nibble(f"shl.b32 c, c, {left};", f"shr.u32 c, c, {4 - left};", rest)


_U4_BF16_ACROSS = _integers_across(0, 0x4300)
_I4_BF16_ACROSS = _integers_across(0, 0x4308)
_U4_F16_ACROSS = _integers_across(3, 0x5800)
_I4_F16_ACROSS = _integers_across(3, 0x5840)
_FP4_BF16_ACROSS = _for_each_nibble(
    "and.b32 c, c, 0x000F000F; mul.lo.u32 c, c, 0x1040;",
    "and.b32 c, c, 0x00F000F0; mul.lo.u32 c, c, 0x104;",
    "and.b32 c, c, 0x81C081C0; mov.b32 e, 0x7E807E80; fma.rn.bf16x2 $0, c, e, f;",
)
_FP4_F16_ACROSS = _for_each_nibble(
    "shl.b32 c, c, 12;",
    "shl.b32 c, c, 8;",
    "shr.u32 e, c, 3; and.b32 e, e, 0x0E000E00; lop3.b32 c, c, f, e, 0xEA; "
    "mov.b32 e, 0x74007400; fma.rn.f16x2 $0, c, e, f;",
)


@d.jit
def _nibble_of(x: d.Tile, AT: d.Constant, CODE: d.Constant, TYPE: d.Constant) -> d.Tile:
    if d.bfloat16 == TYPE:
        INTEGER: d.Constant = _I4_BF16_ACROSS[AT] if CODE == "i4" else _U4_BF16_ACROSS[AT]
        BF16: d.Constant = _FP4_BF16_ACROSS[AT] if CODE == "fp4" else INTEGER
        x = d.assemble(BF16, "=r,r", [x], d.bfloat16, True, 2)
    else:
        WHOLE: d.Constant = _I4_F16_ACROSS[AT] if CODE == "i4" else _U4_F16_ACROSS[AT]
        F16: d.Constant = _FP4_F16_ACROSS[AT] if CODE == "fp4" else WHOLE
        x = d.assemble(F16, "=r,r", [x], d.float16, True, 2)
    return x


@d.jit
def _halves_across(
    x: d.Tile, CODE: d.Constant, TYPE: d.Constant, PAIRS: d.Constant, SHUFFLE: d.Constant
) -> d.Tile:
    """The elements of `_halves_of`, for a matrix that Hopper takes in pairs down its columns."""
    if PAIRS and SHUFFLE and d.bytes(TYPE) == 2 and x.shape[1] > 1:
        low, high = d.split(x.reshape(x.shape[0], x.shape[1] // 2, 2))
        x = low.to(d.int16) | high.to(d.int16) << 8
        even = d.join(_nibble_of(x, 0, CODE, TYPE), _nibble_of(x, 2, CODE, TYPE))
        odd = d.join(_nibble_of(x, 1, CODE, TYPE), _nibble_of(x, 3, CODE, TYPE))
        x = d.join(even, odd)
    else:
        x = _halves_of(x, CODE, TYPE, PAIRS)
    return x


@d.jit
def _fma(x: d.Tile, factor: Any, term: Any) -> d.Tile:
    """x * factor + term: two at a time if all have one type of 16 bits, and otherwise in f32."""
    if (
        d.bytes(x.dtype) == 2
        and (factor is None or factor.dtype == x.dtype)
        and (term is None or term.dtype == x.dtype)
    ):
        FMA: d.Constant = (
            "fma.rn.bf16x2 $0, $1, " if x.dtype == d.bfloat16 else "fma.rn.f16x2 $0, $1, "
        )
        ONE: d.Constant = "0x3F803F80; " if x.dtype == d.bfloat16 else "0x3C003C00; "
        if factor is None:
            x = d.assemble(
                "{ .reg .b32 c; mov.b32 c, " + ONE + FMA + "c, $2; }",
                "=r,r,r",
                [x, term],
                x.dtype,
                True,
                2,
            )
        elif term is None:
            x = d.assemble(
                "{ .reg .b32 c; mov.b32 c, 0x80008000; " + FMA + "$2, c; }",
                "=r,r,r",
                [x, factor],
                x.dtype,
                True,
                2,
            )
        else:
            x = d.assemble(FMA + "$2, $3;", "=r,r,r,r", [x, factor, term], x.dtype, True, 2)
    else:
        x = x.to(d.float32)
        if factor is not None:
            x = x * factor.to(d.float32)
        if term is not None:
            x = x + term.to(d.float32)
    return x


@d.jit
def _unpacked_dot(
    a: d.Tile,
    b: d.Tile,
    acc: d.Tile | None,
    MODE: d.Constant,
    FP8: d.Constant,
    SHUFFLE: d.Constant,
    along: d.Constant,
    transpose: d.Constant = d.no_text,
) -> d.Tile:
    """acc + a @ b, for an `a` that is unpacked from bytes `along` its "terms" or its "rows".

    Hopper takes `a` from registers. Those terms or rows are renumbered, which is free, until all
    that one thread holds lie together in memory, so that it loads whole words.
    """
    if transpose == "a" or transpose == "ab":
        a = d.transpose(a)
    if transpose == "b" or transpose == "ab":
        b = d.transpose(b)
    M: d.Constant = a.shape[0]
    K: d.Constant = a.shape[1]
    N: d.Constant = b.shape[1]
    if SHUFFLE and (MODE == "f16" or MODE == "bf16") and M >= 64 and K >= 32:
        if along == "terms":  # a thread takes two neighbours of each 8, and loads up to 16 bytes
            RUN: d.Constant = 16 if K >= 128 else K // 8
            a = a.reshape(M, K // (8 * RUN), 4, RUN, 2).permute(0, 1, 3, 2, 4).reshape(M, K)
            b = b.reshape(K // (8 * RUN), 4, RUN, 2, N).permute(0, 2, 1, 3, 4).reshape(K, N)
            acc = _dot(a, b, acc, MODE, FP8)
        else:  # 64 rows are 4 warps of 8 lanes, and each lane has 2 of them
            a = a.reshape(4, 8, M // 64, 2, K).permute(2, 0, 3, 1, 4).reshape(M, K)
            if acc is not None:
                acc = acc.reshape(4, 8, M // 64, 2, N).permute(2, 0, 3, 1, 4).reshape(M, N)
            acc = _dot(a, b, acc, MODE, FP8)
            acc = acc.reshape(M // 64, 4, 2, 8, N).permute(1, 3, 0, 2, 4).reshape(M, N)
    else:
        acc = _dot(a, b, acc, MODE, FP8)
    return acc
