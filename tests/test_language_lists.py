"""Lists that are updated in place, and lists of tensors of any shapes."""

import pytest
import torch

from codegen.harness import verify
from codegen.harness.warm import Job
from tests.support import DEVICE, build, example_build
from tests.support.calling import (
    capture,
    every_backend,
    expect,
    fresh_module,
    full,
    function,
    ints,
    kernel_backends,
    launches,
    load,
    tensor,
    whole_numbers,
    without_waiting,
)
from tests.support.offline import compiled

pytestmark = pytest.mark.slow_on_helion

STEP = """op step {
  inout p: f32[E][*N[e]]
  in    g: f32[E][*N[e]]
  inout count: f32[E][] = none
  in    rate: f32[]
  out   total: f32[] = 0
  kernel update {
    parallel e in E, i in N[e] by 8 {
      p[e, i] = p[e, i] + rate[] * g[e, i] + i
      total[] += g[e, i]
    }
  }
  kernel tally {
    parallel e in E by 64 { count[e] = count[e] + N[e] }
  }
  test E = 4, N = 20
}
"""
SHAPES = (3, 7), (0,), (), (16,), (2, 3, 2)


def numbers(shapes, seed=0):
    return [whole_numbers(*shape, seed=seed + n) for n, shape in enumerate(shapes)]


def expect_step(run, p, g, count=None):
    want = [
        x + 2 * y + torch.arange(x.numel(), device=DEVICE).view(x.shape)
        for x, y in zip(p, g, strict=True)
    ]
    expect(run(p, g, tensor(2), count), sum(y.sum() for y in g))
    for got, right in zip(p, want, strict=True):
        expect(got, right)


@every_backend
def test_tensors_of_any_shapes_strides_and_alignments(backend):
    run, count = function(STEP, backend), [tensor(1) for _ in SHAPES]
    expect_step(run, numbers(SHAPES), numbers(SHAPES, 9), count)
    assert [x.item() for x in count] == [22, 1, 2, 17, 13]
    buffer = full((40,), 1)
    odd = [whole_numbers(7, 3).T, buffer[:0], buffer[1], buffer[3:35:2], numbers(SHAPES)[4]]
    for _ in range(2):
        expect_step(run, odd, tuple(numbers(SHAPES, 9)))
        expect_step(run, numbers(SHAPES), odd)
    expect(buffer[::2], 1)
    expect_step(run, [torch._neg_view(x) for x in numbers(SHAPES)], numbers(SHAPES, 9))
    expect_step(run, whole_numbers(3, 4, 2).permute(2, 1, 0), numbers([(4, 3)] * 2))
    expect_step(run, numbers([(0,), (0, 2)]), numbers([(0,), (0, 2)]))
    expect(run(full((0, 5), 1), full((0, 5), 1), tensor(2)), 0)


@pytest.mark.slow
@every_backend
def test_more_tensors_than_one_group_holds(backend):
    shapes = [(n % 3,) for n in range(130)] + [(50,)]
    expect_step(function(STEP, backend), numbers(shapes), numbers(shapes, 1))


@every_backend
def test_a_wrong_list_is_named_and_nothing_is_written(backend):
    run, p, g = function(STEP, backend), numbers([(2, 3), (4,)]), numbers([(2, 3), (4,)], 5)
    expect_step(run, p, g)
    before, counts = [x.clone() for x in p], full((2,), 0)
    for given, error, message in [
        ({"g": g[:1]}, ValueError, "g must have 2 tensors like p, not 1"),
        ({"g": [g[0], g[1][:3]]}, ValueError, r"g\[1\] must have shape \(4,\) like p\[1\]"),
        ({"g": [g[0], None]}, TypeError, r"g\[1\] must be a tensor"),
        ({"p": [p[0], 1.0]}, TypeError, r"p\[1\] must be a tensor"),
        ({"g": [g[0], g[1].half()]}, TypeError, r"g\[1\] must be torch.float32"),
        ({"g": []}, ValueError, "g is an empty list"),
        ({"g": [g[0], p[1]]}, ValueError, r"p\[1\] .* cannot overlap g\[1\]"),
        ({"p": [p[0], p[0].view(6)[2:]]}, ValueError, r"p\[1\] .* cannot overlap p\[0\]"),
        ({"p": [p[0], p[1][:1].expand(4)]}, ValueError, r"p\[1\] .* expanded"),
        ({"count": [counts[0]] * 2}, ValueError, r"count\[1\] .* cannot overlap count\[0\]"),
        ({"count": [counts[0]] * 3}, ValueError, r"count must have shape \(2,\)"),
        ({"out": p[1][2]}, ValueError, "out .* cannot overlap p"),
    ]:
        with pytest.raises(error, match=f"^{message}"):
            run(**{"p": p, "g": g, "rate": tensor(2)} | given)
    assert all(map(torch.equal, p, before))


TURN = """op turn {
  inout a: f32[E][*N[e]]
  inout b: f32[E][K]
  in    at: i32[E]
  in    extra: f32[E][*S[e]] = none
  out   y: f32[E, 3]
  kernel look {
    parallel e in E {
      axis i in N[e] by 4 split auto
      y[e, 0] = sum(i: a[e, i])
      y[e, 1] = a[e, at[e]] + a[e + 1, 1]
      y[e, 2] = S[e] + extra[e, 0]
    }
  }
  kernel reverse {
    parallel e in E {
      axis i in N[e] by 2
      axis k in K by 2
      a[e, i] = a[e, N[e] - 1 - i]
      b[e, k] = b[e, K - 1 - k]
    }
  }
}
"""


@every_backend
def test_each_tensor_ends_at_its_own_size_and_is_read_as_it_was(backend):
    line = torch.arange(1.0, 13, device=DEVICE)
    a, b = [line[:2], line[2:7], line[7:8]], [tensor([1, 2, 3]), tensor([4, 5, 6]), line[9:]]
    y = function(TURN, backend)(a, b, ints([2, 4, -1]))
    expect(y, [[3, 4, 0], [25, 7, 0], [8, 0, 0]])
    expect(line, [2, 1, 7, 6, 5, 4, 3, 8, 9, 12, 11, 10])
    b[0] = tensor([3, 0, 2, 0, 1])[::2]
    y = function(TURN, backend)(a, b, ints([0] * 3), [tensor([10, 1]), tensor([]), tensor(20)])
    expect(y[:, 2], [12, 0, 21])
    expect(torch.stack(b), [[1, 2, 3], [4, 5, 6], [10, 11, 12]])


def test_a_subscript_strays_at_its_own_tensors_end(monkeypatch):
    monkeypatch.setenv("GENCODE_CHECK_BOUNDS", "1")
    run = load(build(TURN).files["reference.py"]).turn
    with pytest.raises(IndexError, match="subscript 2 is out of range for dimension 1 of a"):
        run([tensor([1, 2]), tensor([1, 2, 3])], full((2, 1), 0), ints([2, 2]))


def test_groups_that_take_turns_are_known_by_their_guards():
    module = fresh_module(STEP, "triton")
    for turn in range(2):
        for shapes in SHAPES[:2], SHAPES[2:]:
            expect_step(module.step, numbers(shapes), numbers(shapes, turn))
        module._launcher = None
    assert len(launches(module)) == 2


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
def test_lists_are_updated_under_torch_compile(compiler):
    torch.compiler.reset()
    run = torch.compile(function(STEP, "triton"), fullgraph=True, backend=compiler)
    count = [tensor(1) for _ in SHAPES]
    expect_step(run, numbers(SHAPES), numbers(SHAPES, 9), count)
    assert [x.item() for x in count] == [22, 1, 2, 17, 13]


def test_a_sample_file_may_give_lists_of_its_own(tmp_path):
    sample = "import torch\ndef step(E): return {'g': [torch.ones(2, n) for n in range(E)]}\n"
    (tmp_path / "samples.py").write_text(sample)
    built = build(STEP.replace("test E = 4, N = 20", 'sample "samples.py"\ntest E = 4'))
    assert verify.run(built, tmp_path / "step.kdsl", backends=["triton"])


@pytest.mark.gpu
@kernel_backends
def test_lists_replay_in_a_graph(backend):
    p, g, rate = [full((5000,), 0), full((3,), 0)], [full((5000,), 1), full((3,), 1)], tensor(1)
    run = function(STEP.replace(" + i\n", "\n"), backend)
    without_waiting(lambda: run(p, g, rate))
    graph, _ = capture(lambda: run(p, g, rate))
    rate.fill_(10)
    graph.replay()
    expect(torch.cat(p), 13)


@pytest.mark.xdist_group("offline")
@kernel_backends
def test_whole_tiles_move_as_vectors_in_one_launch(backend):
    built = example_build("adamw")
    job = Job.of(built.op, built.op.benches[-1], built.files[f"{backend}_kernel.py"])
    (kernel,) = compiled(job, "sm90")
    assert "ld.global.v4" in kernel.assembly and "st.global.v4" in kernel.assembly
    assert not kernel.spills


@kernel_backends
def test_the_tensors_of_a_list_may_lie_gigabytes_apart(backend):
    text = """op pick {
      in  w: i8[E][N]
      out y: i8[E, N]
      kernel k { parallel e in E, n in N by 16 { y[e, n] = w[e, n] + w[1 - e, 0] } }
    }"""
    memory = torch.empty(2**32 + 32, dtype=torch.int8, device=DEVICE)  # only two ends are touched
    w = [memory[:16].fill_(1), memory[-16:].fill_(2)]
    memory[16:32] = 9
    expect(function(text, backend)(w), 3)


@every_backend
def test_a_stacked_list_with_gaps_is_updated_in_place(backend):
    text = """op double {
      inout s: f32[E][N]
      kernel k { parallel e in E, n in N by 4 { s[e, n] = 2 * s[e, n] } }
    }"""
    memory = torch.ones(1, 8, device=DEVICE)
    function(text, backend)(memory[:, ::2])
    expect(memory, [[2, 1] * 4])


FOUR_BITS = """op count {
  type W = fp4 | f16
  inout m: u4[E][*N[e]]
  in    w: W[E][*N[e]]
  inout p: f32[E][*N[e]]
  kernel update {
    parallel e in E, i in N[e] by 8 {
      p[e, i] = m[e, i] + w[e, i]
      m[e, i] = m[e, i] + 1
    }
  }
  test E = 6, N = 46
  test E = 2, N = 10, W = f16
}
"""


@pytest.mark.slow
@every_backend
@pytest.mark.parametrize("tiles", [" by 8", ""])
def test_tensors_of_any_shapes_may_have_elements_of_four_bits(backend, tiles):
    run = function(FOUR_BITS.replace(" by 8", tiles), backend)
    halved = (3, 3), (0,), (1,)
    m, w = ([full(shape, byte, torch.uint8) for shape in halved] for byte in (0xF2, 0x71))
    p = [full(shape, 0) for shape in ((3, 6), (0,), (2,))]
    run(m, [x.view(torch.float4_e2m1fn_x2) for x in w], p)
    for got, counts in zip(p, m, strict=True):
        expect(got.view(-1, 2), [2.5, 21])
        expect(counts, 0x03)
    run(m, [torch.ones_like(x, dtype=torch.float16) for x in p], p)
    expect(p[0].view(-1, 2), [4, 1])
    with pytest.raises(ValueError, match=r"p\[0\] must have shape \(3, 6\) like m\[0\]"):
        run(m, w, [full(shape, 0) for shape in halved])
    with pytest.raises(ValueError, match=r"m\[2\] has 4-bit elements, but no dimension"):
        run([*m[:2], m[2][0]], w, p)


@pytest.mark.slow
@every_backend
def test_half_a_byte_of_a_list_is_stored(backend):
    text = """op mark {
      inout m: i4[E][*N[e]]
      kernel k { parallel e in E, j in N[e] // 3 by 16 { m[e, 3 * j] = 1 } }
    }"""
    m = [full((n,), 0x22, torch.uint8) for n in (3, 1, 2)]
    function(text, backend)(m)
    assert [x.tolist() for x in m] == [[0x21, 0x12, 0x22], [0x22], [0x21, 0x22]]
