"""The coded types: i4, u4, fp4 and e8m0. The scalar interpreter's rounding gives the values."""

import math

import pytest
import torch

from codegen.frontend import read_op
from codegen.harness.checker import Checker
from codegen.harness.inputs import make_inputs
from codegen.ir.cost import op_cost
from tests.support import DEVICE, SPECS, build
from tests.support.calling import (
    edited,
    every_backend,
    example,
    expect,
    function,
    ints,
    load,
    tensor,
    whole_numbers,
)
from tests.support.scalar import round_to
from tests.test_language_integers import spec

pytestmark = pytest.mark.slow_on_helion

FP4 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
VALUES = {
    "u4": list(range(16)),
    "i4": [*range(8), *range(-8, 0)],
    "fp4": FP4 + [-x for x in FP4],
    "e8m0": [2.0**n for n in range(-127, 128)] + [math.nan],
}


def as_bytes(codes):
    return torch.as_tensor(codes, device=DEVICE).to(torch.uint8)


def pack(codes):
    return as_bytes(codes)[..., ::2] + 16 * as_bytes(codes)[..., 1::2]


def values(packed, type):
    codes = torch.stack([packed % 16, packed // 16], -1).flatten(-2) if "4" in type else packed
    return torch.tensor(VALUES[type], dtype=torch.float64, device=DEVICE)[codes.long()]


def random_bytes(*shape):
    return as_bytes(torch.randint(256, shape, generator=torch.Generator().manual_seed(1)))


LOADS = spec(
    "in u: u4[N]; in s: i4[N]; in f: fp4[N]; in e: e8m0[N]; in at: i32[N]; out y: f32[8, N]",
    "n in N by 64",
    ";".join(f"y[{k}, n] = {x}[n]; y[{k + 4}, n] = {x}[at[n]]" for k, x in enumerate("usfe")),
)


@every_backend
@pytest.mark.parametrize("own", [False, True], ids=["uint8", "torch's own"])
def test_every_code_loads_in_order_and_through_a_gather(backend, own):
    codes, at = pack([n * 7 % 16 for n in range(256)]), [256, -1, -2, *range(255, 2, -1)]
    given = [codes, codes, codes, as_bytes(range(256))]
    want = torch.stack(list(map(values, given, VALUES)))
    if own:
        given[2:] = given[2].view(torch.float4_e2m1fn_x2), given[3].view(torch.float8_e8m0fnu)
    y = function(LOADS, backend)(*given, ints(at))
    expect(y[:4], want)
    expect(y[4:, :3], 0)
    expect(y[4:, 3:], want[:, at[3:]])


STEPS = [0, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 7, 17, 2**-127, 2**-126, 2**-140, 1, 2**127]
NUMBERS = [s * x * (1 + e) for x in STEPS for e in (0, 2**-22, -(2**-22)) for s in (1, -1)]


@every_backend
def test_casts_and_stores_round_alike(backend):
    text = spec(
        "in x: f32[N]; out u: u4[N]; out s: i4[N]; out f: fp4[N]; out e: e8m0[N]; out y: f32[4, N]",
        "n in N by 32",
        "v = x[n]; w = max(min(v, 99), -99); u[n] = w; s[n] = w; f[n] = v; e[n] = v;"
        "y[0, n] = u4(w); y[1, n] = i4(w); y[2, n] = fp4(v); y[3, n] = e8m0(v)",
    )
    x = tensor([*NUMBERS, math.inf, -math.inf])
    *stored, cast = function(text, backend)(x)
    for type, packed, row in zip(VALUES, stored, cast, strict=True):
        given = x.clamp(-99, 99) if type in ("u4", "i4") else x
        want = [round_to(type, number) for number in given.tolist()]
        expect(values(packed, type), want)
        expect(row, want)
    expect(function(text, backend)(tensor([math.nan] * 92))[4][2:, 0], [6, math.nan])


UPDATE = "in x: i32[M, N]; in n_of: i32[M]; inout y: u4[M, N]"


@every_backend
@pytest.mark.parametrize(
    "header, body, staged",
    [
        ("m in M", "axis n in N by 4; y[m, n] = y[m, n] + x[m, n] when m != 1", False),
        ("m in M by 2", "axis n in 2 * n_of[m]; y[m, n] = y[m, n] + x[m, n]", False),
        ("m in M, n in N", "y[m, n] = y[m, n] + x[m, n] when n % 2 == 0", True),
        ("m in M", "axis n in 1 .. n_of[m] by 2; y[m, n] = y[m, n] + x[m, n]", True),
    ],
)
def test_a_store_leaves_the_other_half_of_its_byte(backend, header, body, staged):
    text = spec(UPDATE, header, body)
    assert (len(build(text).plan.kernels) > 1) == staged
    x, lengths, y = whole_numbers(3, 10, dtype=torch.int32), ints([4, 3, 0]), random_bytes(3, 10)
    want, m, n = values(y[:, ::2], "u4"), ints([[0], [1], [2]]), ints(range(10))
    stored = [m != 1, n < 2 * lengths[:, None], n % 2 == 0, (n >= 1) & (n < lengths[:, None])]
    which = ["m != 1", "2 * n_of", "n % 2", "1 .."]
    mask = next(x for word, x in zip(which, stored, strict=True) if word in body)
    between = y[:, 1::2].clone()
    function(text, backend)(x, lengths, y[:, ::2])
    expect(values(y[:, ::2], "u4"), torch.where(mask, (want + x) % 16, want))
    expect(y[:, 1::2], between)


@every_backend
def test_kernels_share_a_tmp_and_its_bytes(backend):
    text = """op halves {
      in x: f32[N]
      tmp t: fp4[2 * N]
      out y: i4[2 * N] = 0
      kernel even { parallel n in N by 4 { t[2 * n] = x[n] } }
      kernel odd { parallel n in N { t[2 * n + 1] = -x[n] } }
      kernel last { parallel n in 2 * N - 1 by 4 { y[n] = t[n] * 2 } }
      test N = 5
    }"""
    expect(values(function(text, backend)(tensor([0.5, 1.1, 3])), "i4"), [1, -1, 2, -2, 6, 0])


GENERIC = spec(
    "type W = fp4 | f16; in w: W[E][N]; in more: W[N] = none; out y: W[E, N]; out z: f32[E, N]",
    "e in E, n in N by 4",
    "y[e, n] = w[e, n] + more[n]; z[e, n] = W(w[e, n] * 1.25)",
)


@every_backend
def test_a_generic_type_may_be_packed_or_not(backend):
    call, codes = function(GENERIC, backend), random_bytes(2, 3)
    w, own = values(codes, "fp4"), codes.view(torch.float4_e2m1fn_x2)

    def rounded(x):
        return x.cpu().apply_(lambda number: round_to("fp4", number))

    y, z = call(list(own), codes[0])
    expect(values(y, "fp4"), rounded(w + w[0]))
    expect(z, rounded(w * 1.25))
    y, z = call(w[:, :5].half())
    expect(y, w[:, :5])
    expect(z, w[:, :5] * 1.25)
    outs = torch.empty_like(own), torch.empty(2, 6, device=DEVICE)
    call(codes, out=outs)
    expect(values(outs[0].view(torch.uint8), "fp4"), w)


@every_backend
def test_an_odd_width_is_refused_by_name(backend):
    text = spec(
        "in w: i4[K]; in x: f32[K]; inout s: f32[K]; in like: f32[N]; out y: fp4[N]",
        "k in K by 2",
        "s[k] = w[k] * x[k]; y[k] = 1",
    )
    s = tensor([7] * 5)
    with pytest.raises(ValueError, match="w has elements of 4 bits.* must be even, not 5"):
        function(text, backend)(random_bytes(2), s.clone(), s, s.clone())
    with pytest.raises(ValueError, match="y has elements of 4 bits.* must be even, not 5"):
        function(text, backend)(random_bytes(2), s[:4].clone(), s[:4], s.clone())
    with pytest.raises(ValueError, match=r"w must have shape \(2,\), not \(4,\)"):
        function(text, backend)(random_bytes(4), s[:4].clone(), s[:4], s[:4].clone())
    expect(s, 7)


@every_backend
def test_weights_packed_along_the_columns(backend):
    text = spec(
        "in x: f16[M, K]; in w: u4[K, N]; in z: u4[K // 16, N]; in s: f16[K // 16, N];"
        "out y: f32[M, N]; bench M = 16, K = 4096, N = 4096",
        "m in M by 16, n in N by 64",
        "axis k in K by 32; y[m, n] = sum(k: x[m, k] * (w[k, n] - z[k // 16, n]) * s[k // 16, n])",
    )
    x, s = whole_numbers(3, 48, dtype=torch.float16), whole_numbers(3, 70, dtype=torch.float16)
    w, z = random_bytes(48, 35), random_bytes(3, 35)
    weight = (values(w, "u4").view(3, 16, 70) - values(z, "u4")[:, None]) * s[:, None]
    expect(function(text, backend)(x, w, z, s), x.double() @ weight.view(48, 70))


@every_backend
def test_a_product_of_integers(backend):
    text = spec(
        "in x: i8[M, K]; in w: i4[N, K]; out y: i32[M, N]",
        "m in M by 16, n in N by 16",
        "axis k in K by 32; y[m, n] = sum(k: x[m, k] * w[n, k])",
    )
    x, w = random_bytes(3, 38).view(torch.int8), random_bytes(5, 19)
    assert build(text).plan.kernels[0].modes
    expect(function(text, backend)(x, w), x.double() @ values(w, "i4").T)


@pytest.mark.parametrize("wrong", ["", "x[n] * 3"])
def test_verify_compares_the_elements_that_are_stored(wrong):
    text = spec(
        "in x: fp4[N]; in s: e8m0[N]; in w: i4[N]; out y: fp4[N]; test N = 64",
        "n in N - 1",
        "y[n] = x[n] * s[n] + w[n]",
    )
    built = build(text)
    op, tried = built.op, build(edited(text, "x[n]", wrong)) if wrong else built
    inputs = make_inputs(op, op.tests[0], SPECS, DEVICE)
    report = Checker(op, op.tests[0], built.files["reference.py"], inputs).check(
        load(tried.files["triton_kernel.py"])
    )
    assert report.passed == (not wrong), report.problems


def test_an_element_of_4_bits_counts_as_half_a_byte():
    op, _ = read_op(example("mxfp4"))
    assert op_cost(op, op.benches[0]).bytes == 4096 * (4096 // 2 + 4096 // 32 + 2 + 2)


@pytest.mark.slow
@every_backend
def test_torch_compile_takes_packed_tensors(backend):
    call, codes = function(GENERIC, backend), random_bytes(2, 3)
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    for given in codes, codes.view(torch.float4_e2m1fn_x2):
        assert torch.equal(compiled(given)[0], call(codes)[0])


@every_backend
def test_a_group_inside_a_loaded_subscript_is_that_of_its_own_axis(backend):
    text = spec(
        "in x: f32[M, N]; in s: f32[M, N]; out y: f32[M, N]",
        "m in M by 2",
        "axis n in N; y[m, n] = x[m, argmax(n: s[m, n // 2]) // 2 + n // 2]",
    )
    x, s = whole_numbers(2, 8), tensor([[0, 0, 5, 0, 9, 9, 9, 9], [0, 5, 0, 0, 9, 9, 9, 9]])
    want = torch.stack([x[0, 2:6], x[1, 1:5]]).repeat_interleave(2, 1)
    expect(function(text, backend)(x, s), want)


LISTS = spec(
    "inout s: e8m0[E][*N[e]]; inout w: fp4[E][4]",
    "e in E",
    "axis n in N[e] by 4; axis k in 4; s[e, n] = s[e, n] * 2; w[e, k] = -w[e, k]",
)


@every_backend
@pytest.mark.parametrize("step", [1, 2])
def test_lists_of_torchs_own_types_are_updated_in_place(backend, step):
    s = [as_bytes(range(n * step))[::step] for n in (3, 9, 5)]
    w = [random_bytes(4)[: 2 * stride : stride] for stride in (1, step, 1)]
    want = [x + 1 for x in s] + [x ^ 0x88 for x in w]
    own = [x.view(torch.float8_e8m0fnu) for x in s], [x.view(torch.float4_e2m1fn_x2) for x in w]
    function(LISTS, backend)(*own)
    assert [x.tolist() for x in s + w] == [x.tolist() for x in want]


@every_backend
def test_a_scale_past_the_end_of_its_own_tensor_in_a_list_is_0(backend):
    text = spec(
        "in s: e8m0[E][*N[e]]; out y: f32[E, 4]", "e in E, n in 4 by 4", "y[e, n] = s[e, n]"
    )
    y = function(text, backend)([as_bytes([127]), as_bytes([128, 0, 129])])
    expect(y, [[1, 0, 0, 0], [2, 2.0**-127, 4, 0]])


def test_an_empty_axis_of_codes_reads_nothing():
    text = """op total {
      in  w: i4[N]
      in  x: f32[N]
      out y: f32[]
      kernel k { parallel { axis n in N
        y[] = max(n: cumsum(n: x[n]) * w[n]) + sum(n: w[n]) } }
    }"""
    w = torch.empty(0, dtype=torch.uint8, device=DEVICE)
    expect(function(text, "triton")(w, w.float()), -torch.inf)
