"""Bit operators, the bits of floats, and `random`. Python's integers give the values."""

import itertools
import struct

import pytest
import torch

from codegen.diagnostics import SpecError
from codegen.frontend import read_op
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Const
from codegen.ir.ranges import range_of
from codegen.ir.walk import rewriter
from tests.support import build, offline
from tests.support.calling import (
    every_backend,
    expect,
    function,
    ints,
    kernel_backends,
    tensor,
    with_line,
)
from tests.support.scalar import philox, round_to, uniform
from tests.test_language_integers import longs, spec

WORDS = [0, 1, -1, 0x7654321, -(2**31), 2**31 - 1, -0x1234567]
LONGS = [0, -1, 2**40 + 5, -(2**63), 2**63 - 1, 77, -(2**35)]
COUNTS = [0, 1, 31, 4, 17, 30, 8]
SEED = 2**40 + 12345


def i32(x):
    return round_to("i32", x)


def i64(x):
    return round_to("i64", x)


# In the spec, and its value from a word a, an i64 b, a count c and the index i.
INTEGERS = {
    "a & 0xF0 | c ^ ~a": lambda a, b, c, i: a & 0xF0 | c ^ ~a,
    "a & 0xFFFFFFFF": lambda a, b, c, i: a % 2**32,
    "a ^ b": lambda a, b, c, i: a ^ b,
    "a >> c": lambda a, b, c, i: a >> c,
    "a << c": lambda a, b, c, i: i32(a << c),
    "a << 28 >> 28": lambda a, b, c, i: i32(a << 28) >> 28,
    "a << i": lambda a, b, c, i: i32(a << i),
    "1 << c": lambda a, b, c, i: i32(1 << c),
    "1 << BITS + 27": lambda a, b, c, i: -(2**31),
    "u8(a) << 24": lambda a, b, c, i: i32(a << 24),
    "i64(a) << c + 32": lambda a, b, c, i: i64(a << c + 32),
    "b >> c * 2": lambda a, b, c, i: b >> c * 2,
    "(i64(0x40000000) >> (c & 7)) * 3": lambda a, b, c, i: (2**30 >> (c & 7)) * 3,
    "(a | i) << 31": lambda a, b, c, i: (a | i) << 31,
    "i32(i) << 31": lambda a, b, c, i: i32(i << 31),
    "(i << 62) // 3 + (M << 40)": lambda a, b, c, i: i64(i << 62) // 3 + (7 << 40),
    "i - 3 >> c + 32": lambda a, b, c, i: i - 3 >> c + 32,
    "i << 2 | i >> 1 & 1": lambda a, b, c, i: i << 2 | i >> 1 & 1,
    "a * a >> 33": lambda a, b, c, i: a * a >> 33,
    "(seed << 32) + i": lambda a, b, c, i: (12345 << 32) + i,
    "(i * 0x5851F42D4C957F2D ^ 5) >> 8 & 0xFF": lambda a, b, c, i: i * 0x7F2D >> 8 & 0xFF,
    "(a > 0) & (c > 1) | 2": lambda a, b, c, i: (a > 0 and c > 1) + 2,
    "words[a >> 29]": lambda a, b, c, i: WORDS[a >> 29] if a >= 0 else 0,
    "bits(from_bits(a))": lambda a, b, c, i: a,
    "bits(c * -0.5 - 1)": lambda a, b, c, i: struct.unpack("i", struct.pack("f", -c / 2 - 1))[0],
    "from_bits(c + 127 << 23)": lambda a, b, c, i: 2**c,
    "from_bits(0xC0000000) * from_bits(bits(BITS))": lambda a, b, c, i: -8,
    "h": lambda a, b, c, i: i << 40,
    "random(seed, b) * 2 ** 24": lambda a, b, c, i: uniform(SEED, b) * 2**24,
    "random(a, i << 32) * 2 ** 24": lambda a, b, c, i: uniform(a, i << 32) * 2**24,
    "random(-1, M) * 2 ** 24": lambda a, b, c, i: uniform(-1, 7) * 2**24,
}


def table(texts, header):
    return spec(
        "const BITS = 4; in words, counts: i32[M]; in big: i64[M]; in seed: i64;"
        f"out y: i64[M, {len(texts)}]",
        header,
        "a = words[i]; b = big[i]; c = counts[i]; var h = i; for t in 2 {; h = h << 20; };"
        + ";".join(f"y[i, {n}] = {text}" for n, text in enumerate(texts)),
    )


def check_table(backend, texts, header):
    call = function(table(texts, header), backend)
    got = call(ints(WORDS), ints(COUNTS), longs(LONGS), SEED).T.tolist()
    rows = list(zip(WORDS, LONGS, COUNTS, range(7), strict=True))
    want = {text: [INTEGERS[text](*row) for row in rows] for text in texts}
    assert dict(zip(texts, got, strict=True)) == want


@every_backend
@pytest.mark.slow_on_helion
@pytest.mark.parametrize("header", ["i in M by 4", "i in M"])
def test_each_operator_works_in_its_width(backend, header):
    check_table(backend, list(INTEGERS), header)


def test_helion_shifts():
    check_table("helion", ["a << 28 >> 28", "a >> c"], "i in M by 4")


@pytest.mark.slow
@kernel_backends
@pytest.mark.parametrize("arch", ["sm90", "gfx950"])
def test_they_compile(backend, arch):
    text = with_line(table(list(INTEGERS), "i in M by 64"), "bench M = 4096")
    assert offline.compiled(offline.job_for(build(text), backend), arch)


def test_the_generator_is_philox():
    assert philox(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox(2**64 - 1, 2**128 - 1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@every_backend
@pytest.mark.slow_on_helion
def test_draws_are_uniform_and_follow_no_tiling(backend):
    text = spec(
        "in x: f32[M, N]; in seed: i32; out y: f32[M, N]; out total: f32[M]",
        "m in M by 2",
        "axis n in N by 512 split 2; u = random(seed, m * N + n);y[m, n] = u; total[m] = sum(n: u)",
    )
    y, total = function(text, backend)(tensor([[0] * 1500] * 3), 9)
    assert y.flatten()[::97].tolist() == [uniform(9, n) for n in range(0, 4500, 97)]
    torch.testing.assert_close(total, y.sum(1))
    counts = torch.histc(y.cpu(), 15, 0, 1)
    assert ((counts - 300) ** 2 / 300).sum() < 36.1  # chi-squared, at 0.001


@every_backend
@pytest.mark.slow_on_helion
def test_the_call_works_out_bits_of_sizes_and_scalars(backend):
    text = spec(
        "dynamic M; in x: f32[M]; in unit: f32 = from_bits(127 + M << 23); out y: f32[M << 1];"
        "require M & M - 1 == 0",
        "i in ~-M + 1 << 1 by 4",
        "y[i] = x[i >> 1] * unit + (bits(unit) >> 23 & M)",
    )
    assert function(text, backend)(tensor([1, 2])).tolist() == [4, 4, 8, 8]
    with pytest.raises(ValueError, match="requires M & M - 1 == 0"):
        function(text, backend)(tensor([1, 2, 3]))


@pytest.mark.parametrize("form", ["a & b", "a | b", "a ^ b", "~a", "a >> 1", "a << 2"])
def test_a_range_holds_every_value(form):
    text = spec("in x: i32[1]; in a, b: i32; out y: i64[1]", "i in 1", f"y[i] = i64({form})")
    node = read_op(text)[0].kernels[0].body[0].value.value
    node = getattr(node, "value", node)
    symbols = {x.name: x.symbol for x in read_op(text)[0].scalars}
    for a, b in itertools.product(range(-9, 10), repeat=2):
        given = {"a": a, "b": b}
        fixed = rewriter(given={symbols[k]: Const("i32", v) for k, v in given.items()})(node)
        for bounds in (range_of(node), range_of(fixed)):
            down, up = (
                sum(c * (evaluate(m[0], given) if m else 1) for m, c in end.terms.items())
                for end in (bounds.down, bounds.up)
            )
            assert -down <= eval(form) <= up


def test_only_a_kernel_draws():
    with pytest.raises(SpecError, match="cannot use `random`"):
        read_op(spec("const R = random(1, 2); in x: f32[M]; out y: f32[M]", "i in M", "y[i] = R"))


@pytest.mark.slow_on_helion
@kernel_backends
def test_a_shift_spans_two_tiles(backend):
    text = """op f {
      out y: i32[3, 5]
      in  x: i32[1]
      kernel k { parallel m in 3 by auto, n in 5 by auto {
        y[m, n] = (m * 4294967296 + n) << x[0] >> 30 } }
    }"""
    expect(function(text, backend)(ints([1])), [[0] * 5, [8] * 5, [16] * 5])
