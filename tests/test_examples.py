"""Every spec in spec/ against its oracle, at its `test` lines and its own tolerance."""

import pytest
import torch

from codegen.frontend import read_op
from codegen.harness.inputs import arguments, label, whole
from tests import oracles
from tests.support import RECURRENT, ROOT, SPECS
from tests.support.calling import (
    edited,
    every_backend,
    example,
    expect_tolerance,
    full,
    function,
    sample,
    tensor,
)

OPS = {path.stem: read_op(path.read_text())[0] for path in sorted(SPECS.glob("*.kdsl"))}
QUICK_ON_HELION = {"matmul", "rmsnorm", "attention", "deltanet_o"}  # at the first `test` line
CASES = [
    pytest.param(
        name,
        number,
        id=f"{name} {label(case)}",
        marks=[pytest.mark.slow_on_helion] * (number > 0 or name not in QUICK_ON_HELION)
        + [pytest.mark.slow] * (name in RECURRENT),
    )
    for name, op in OPS.items()
    for number, case in enumerate(op.tests)
]


@every_backend
@pytest.mark.parametrize(("name", "number"), CASES)
def test_an_example_matches_its_oracle(name, number, backend):
    op, inputs = OPS[name], sample(name, number)
    given = arguments(op, inputs)
    got = function(example(name), backend)(*given)
    if updated := [x for x in op.inputs if x.role == "inout"]:
        made = got if isinstance(got, tuple) else (got,) * len(op.outputs)
        got = *(whole(x, given[op.params.index(x)]) for x in updated), *made
    expect_tolerance(name, got, getattr(oracles, name)(**inputs), number)


@pytest.mark.parametrize("name", OPS)
def test_an_example_has_sizes_to_test_and_time_and_is_documented(name):
    assert OPS[name].tests and OPS[name].benches
    assert f"{name}.kdsl" in (ROOT / "docs" / "examples.md").read_text()


@pytest.mark.slow_on_helion
@every_backend
def test_residual_norm_drops_its_share_of_any_leading_dimensions(backend):
    call, x = function(example("residual_norm"), backend), full((2, 10, 100), 3)
    inputs = {"residual": x / 3, "seed": tensor(7, torch.int64), "p": 0.25}
    y, total = call(x, x[0, 0], **inputs)
    assert total.unique().tolist() == [1, 5] and 440 < total.eq(1).sum() < 560
    expect_tolerance("residual_norm", (y, total), oracles.residual_norm(x, x[0, 0], **inputs), 1)
    with pytest.raises(ValueError, match="requires"):
        call(x, x[0, 0], p=0.25)


def test_moe_is_closer_to_float64_without_its_casts():
    """Prints the figures of docs/examples.md."""
    rounded = example("moe")
    plain = edited(rounded, "f16(silu(f16(gate))) * f16(up)", "silu(gate) * up")
    inputs = {name: x.cpu() for name, x in sample("moe").items()}
    exact = oracles.moe(**inputs, rounding=False)
    errors = []
    for name, text in ("rounded", rounded), ("plain", plain):
        gap = function(text, "reference")(**inputs) - exact
        errors.append(torch.linalg.norm(gap) / torch.linalg.norm(exact))
        print(f"\n{name}: relative L2 error {errors[-1]:.1e}, largest {gap.abs().max():.1e}")
    assert errors[1] < errors[0] < 1e-3
