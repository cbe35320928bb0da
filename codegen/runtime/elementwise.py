"""The functions of single elements that kernels call, written once for both back ends."""

from codegen.runtime import dialect as d


@d.jit
def _saturate(x: d.Tile, TYPE: d.Constant) -> d.Tile:
    """Rounds to TYPE. If that is fp8, a value out of its range becomes the largest there is."""
    if d.bytes(TYPE) == 1:
        top = 448.0 if d.fp8 == TYPE else 240.0
        x = d.where(x > top, top, d.where(x < -top, -top, x))
    return d.cast(x, TYPE)


@d.jit
def _exact_div(a: d.Tile, b: d.Tile) -> d.Tile:
    return (d.cast(a, d.float64) / d.cast(b, d.float64)).to(d.float32)


@d.jit
def _float_floordiv(a: d.Tile, b: d.Tile) -> d.Tile:
    """As in Python. In f32 the quotient could round up to the next whole number."""
    a, b = d.cast(a, d.float64), d.cast(b, d.float64)
    whole = d.floor(a / b)
    whole = d.where((whole == 0) & (a * b < 0), -1.0, whole)  # b is infinite
    return d.where(b == 0, whole, whole + (a - a)).to(d.float32)  # NaN if a is


@d.jit
def _float_mod(a: d.Tile, b: d.Tile) -> d.Tile:
    """The remainder with the sign of b, as in Python."""
    a, b = d.cast(a, d.float64), d.cast(b, d.float64)
    rest = d.fmod(a, b)
    return d.where(rest * b < 0, rest + b, rest).to(d.float32)


@d.jit
def _round(x: d.Tile) -> d.Tile:
    """Ties go to even: adding 2**23 pushes the fraction out of an f32."""
    size = d.abs(x)
    rounded = d.where(size < 8388608.0, size + 8388608.0 - 8388608.0, size)
    return d.where(x < 0, -rounded, rounded)


@d.jit
def _pow(x: d.Tile, y: d.Tile) -> d.Tile:
    # In f64, since the exponent multiplies the error of the logarithm.
    x, y = d.cast(x, d.float64), d.cast(y, d.float64)
    size = d.exp2(y * d.log2(d.abs(x)))
    signed = d.where(d.floor(y * 0.5) == y * 0.5, size, -size)
    signed = d.where(d.floor(y) == y, signed, float("nan"))
    power = d.where(x < 0, signed, d.where(x == 1, 1.0, size))
    return d.where(y == 0, 1.0, power).to(d.float32)


@d.jit
def _silu(x: d.Tile) -> d.Tile:
    return x * d.sigmoid(x)


@d.jit
def _softplus(x: d.Tile) -> d.Tile:
    tail = d.log1p(d.exp2(d.abs(x) * -1.4426950408889634))
    return d.where(x > 0, x + tail, tail)


@d.jit
def _to_bits(x: d.Tile) -> d.Tile:
    return d.bits(d.cast(x, d.float32), d.int32)


@d.jit
def _from_bits(n: d.Tile) -> d.Tile:
    return d.bits(d.cast(n, d.int32), d.float32)


@d.jit
def _random(seed: d.Tile, n: d.Tile) -> d.Tile:
    """The top 24 bits of the first word of Philox4x32-10, keyed by `seed`, at the counter `n`."""
    seed, n = d.cast(seed, d.int64), d.cast(n, d.int64)
    low, high = seed.to(d.int32), (seed >> 32).to(d.int32)
    a, b = n.to(d.int32), (n >> 32).to(d.int32)
    c = a & 0
    e = c
    for _ in d.unrolled(10):
        p = (a.to(d.int64) & 0xFFFFFFFF) * 0xD2511F53  # one instruction gives both halves
        q = (c.to(d.int64) & 0xFFFFFFFF) * 0xCD9E8D57
        a, c = (q >> 32).to(d.int32) ^ b ^ low, (p >> 32).to(d.int32) ^ e ^ high
        b, e = q.to(d.int32), p.to(d.int32)
        low, high = low - 0x61C88647, high - 0x4498517B
    return (a >> 8 & 0xFFFFFF).to(d.float32) * 5.9604644775390625e-08


@d.jit
def _sortable(x: d.Tile) -> d.Tile:
    """An integer that sorts as the float does, with -0 equal to 0 and NaN below -inf."""
    bits = d.bits(d.where(x == 0, 0.0, x), d.int32)
    return d.where(x == x, d.where(bits < 0, bits ^ 0x7FFFFFFF, bits), -0x7FFFFFFF)  # noqa: PLR0124


@d.jit
def _unsortable(bits: d.Tile) -> d.Tile:
    return d.bits(d.where(bits < 0, bits ^ 0x7FFFFFFF, bits), d.float32)


@d.jit
def _key(value: d.Tile, position: d.Tile) -> d.Tile:
    """Sorts by value, and equal values by the lower position."""
    return (d.cast(value, d.int64) << 32) + (0x7FFFFFFF - d.cast(position, d.int64))


@d.jit
def _key_high(key: d.Tile) -> d.Tile:
    return (key >> 32).to(d.int32)


@d.jit
def _key_position(key: d.Tile) -> d.Tile:
    return (0x7FFFFFFF - (key & 0x7FFFFFFF)).to(d.int32)


@d.jit
def _in_turn(a: d.Tile, x: d.Tile, b: d.Tile, y: d.Tile) -> tuple[d.Tile, d.Tile]:
    """The step `a * s + x`, and then `b * s + y`. A 0 stays 0, even if `b` has overflowed."""
    return a * b, d.where(x == 0, y, b * x + y)
