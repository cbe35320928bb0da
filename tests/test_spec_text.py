"""An op that is printed as a spec compiles, and means what it did."""

import pytest
import torch

from codegen.emit.spec import spec_text
from codegen.frontend import read_op
from codegen.harness.inputs import arguments
from tests.support import SPECS, examples
from tests.support.calling import edited, example, expect_tolerance, function, sample
from tests.support.command import gencode
from tests.support.fuzz.cases import case_for
from tests.support.fuzz.trials import Call

QUICK = ("adamw", "lora", "residual_norm")


def reprinted(text):
    op, _ = read_op(text, path=SPECS / "unsaved.kdsl")
    again, _ = read_op(printed := spec_text(op), path=SPECS / "unsaved.kdsl")
    assert [x.name for x in again.params] == [x.name for x in op.params]
    return op, again, printed


@pytest.mark.parametrize("name", examples(*QUICK))
def test_an_example_means_the_same_when_it_is_printed(name):
    op, again, printed = reprinted(example(name))
    assert [x.settings for x in op.tests + op.benches] == [
        x.settings for x in again.tests + again.benches
    ]
    inputs, results = sample(name), []
    for text in example(name), printed:
        given = arguments(op, inputs)
        results.append((function(text, "reference")(*given), [x for x in given if x is not None]))
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 300))]
)
def test_a_random_spec_means_the_same_when_it_is_printed(seed):
    case = case_for(seed)
    op, again, printed = reprinted(case.text)
    print(case.text, printed)
    before, after = (Call(case, x, case.calls[0]) for x in (op, again))
    for name in (tensor.name for tensor in before.results):
        want, got = (sorted(call.after[name].elements.items()) for call in (before, after))
        assert repr(got) == repr(want)


@pytest.mark.parametrize(
    ("name", "number", "backend"),
    [
        pytest.param(*x, marks=[pytest.mark.slow] * (x != ("rg_lru", 0, "reference")))
        for name, count in {
            "gated_delta_rule": 2,
            "gla": 1,
            "kda": 2,
            "mamba2": 2,
            "rg_lru": 1,
        }.items()
        for number in range(count)
        for x in [(name, number, "reference"), (name, number, "triton")]
    ],
)
def test_the_chunks_that_explain_prints_give_the_same_results(name, number, backend):
    done = gencode("explain", SPECS / f"{name}.kdsl", "--chunked")
    assert " by 64" not in done.out and read_op(done.out)[1] == []
    inputs = sample(name, number)
    want = function(example(name), "reference")(**inputs)
    expect_tolerance(name, function(done.out, backend)(**inputs), want, number)


def test_explain_says_if_a_name_hides_a_builtin_that_chunks_need(tmp_path):
    text = edited(example("rg_lru"), "const SHARPNESS = 8", "const SHARPNESS = 8\nconst at = 1")
    (path := tmp_path / "rg_lru.kdsl").write_text(text)
    done = gencode("explain", path, "--chunked")
    assert done.code and "the builtin `at` is needed" in done.err
