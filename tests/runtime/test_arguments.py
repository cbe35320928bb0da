"""Arguments that are not what they seem: lazy tensors, views that overlap, and huge numbers."""

import pytest
import torch

from tests.support import DEVICE
from tests.support.calling import every_backend, expect, function, tensor

MIX = """op mix {
  in x: f32[M]
  in w: f32[E][M]
  inout s: f32[M]
  in scale: f32 = 1
  kernel k { parallel m in M {
    axis e in E
    s[m] = s[m] + scale * x[m] + sum(e: w[e, m])
  } }
}"""
BUMP = """op bump {
  inout s: f32[M, N]
  kernel k { parallel m in M, n in N { s[m, n] = s[m, n] + 1 } }
}"""
SHIFT = """op shift {
  in x: i64[M]
  in step: i32
  in gain: f32 = 1
  out y: i64[M]
  out z: f32[M]
  kernel k { parallel m in M {
    y[m] = x[m] + step
    z[m] = gain
  } }
}"""


def negated(values):
    """These values, over memory that holds their negatives."""
    view = torch._neg_view(-tensor(values))
    assert view.is_neg() and view.tolist() == values
    return view


def zeros(values):
    return torch._efficientzerotensor(tensor(values).shape, device=DEVICE)


@every_backend
@pytest.mark.parametrize("lazy_first", [True, False])
def test_a_lazy_sign_counts_wherever_it_stands(backend, lazy_first):
    mix = function(MIX + " " * lazy_first, backend)
    for lazy in ("x", "", "", "x", "x", "", "w", "s", "", "xws")[not lazy_first :]:
        x, w, s = (negated if name in lazy else tensor for name in "xws")
        for weights in w([[1, 2], [3, 4]]), [tensor([1, 2]), w([3, 4])]:
            state = s([100, 200])
            mix(x([10, 20]), weights, state, 2)
            assert state.tolist() == [124, 246], lazy


@every_backend
def test_the_imaginary_part_of_a_conjugate(backend):
    z, s = torch.complex(tensor([1, 2]), tensor([3, 4])), tensor([0, 0])
    function(MIX, backend)(z.imag, tensor([[0, 0]]), s)
    expect(s, [3, 4])
    function(MIX, backend)(z.conj().imag, tensor([[0, 0]]), s, 2)
    expect(s, [-3, -4])
    function(MIX, backend)(s, tensor([[0, 0]]), z.conj().imag)
    assert z.tolist() == [1 + 6j, 2 + 8j]


@every_backend
def test_a_zero_tensor_has_no_memory_to_read(backend):
    s = tensor([1, 2])
    function(MIX, backend)(zeros([0, 0]), [tensor([5, 6]), zeros([0, 0])], s)
    expect(s, [6, 8])
    with pytest.raises(ValueError, match="s is updated in place, so it cannot be a zero tensor"):
        function(MIX, backend)(s, tensor([[0, 0]]), zeros([0, 0]))


@every_backend
def test_a_lazy_view_of_an_inout_overlaps_it(backend):
    s = tensor([1, 2])
    for x, state in (torch._neg_view(s), s), (s, torch._neg_view(s)):
        with pytest.raises(ValueError, match="s is updated in place, so it cannot overlap x"):
            function(MIX, backend)(x, tensor([[0, 0]]), state)


@every_backend
@pytest.mark.filterwarnings("ignore:.*(beta state|prototype stage)")
@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        lambda x: torch.nested.nested_tensor(list(x)),
        lambda x: torch.nested.nested_tensor(list(x), layout=torch.jagged),
    ],
)
def test_only_dense_tensors_are_taken(backend, convert):
    bump, s = function(BUMP, backend), tensor([[1, 2], [3, 4]])
    bump(s)
    with pytest.raises(TypeError, match="s must be a dense tensor"):
        bump(convert(s))


@every_backend
def test_an_inout_may_be_any_view_whose_elements_are_its_own(backend):
    bump, buffer = function(BUMP, backend), torch.zeros(8, device=DEVICE)
    for view in buffer.unfold(0, 6, 1), buffer.as_strided((3, 2), (1, 2)), buffer.expand(2, 8):
        with pytest.raises(
            ValueError, match="s is updated in place, so it cannot .* overlap itself"
        ):
            bump(view)
    bump(buffer.as_strided((3, 2), (2, 3)))  # its rows interleave
    expect(buffer, [1, 0, 1, 1, 1, 1, 0, 1])


@every_backend
def test_an_integer_scalar_is_exact_to_64_bits(backend):
    x = torch.tensor([1], device=DEVICE)
    for step in 3, 2**31, 2**40 + 1, 1, -(2**63), 2**63 - 2:
        assert function(SHIFT, backend)(x, step)[0].tolist() == [step + 1]


@every_backend
@pytest.mark.parametrize("route", ["eager", "operator"])
def test_a_scalar_out_of_range_is_named(backend, route):
    shift, x = function(SHIFT, backend), torch.tensor([1], device=DEVICE)
    shift = shift if route == "eager" else shift.__globals__["_call_operator"]
    for step in 2**63, 2**70, -(2**63) - 1:
        with pytest.raises(ValueError, match="step must fit in 64 bits"):
            shift(x, step, 1.0)
    with pytest.raises(ValueError, match="gain is too large for a float"):
        shift(x, 1, 10**400)
    expect(shift(x, 1, 2**70)[1], 2.0**70)
