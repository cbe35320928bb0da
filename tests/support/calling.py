"""Calls specs on chosen values, and compares what comes back with values worked out by hand."""

import math
from functools import cache

import pytest
import torch

from codegen.frontend import read_op
from codegen.harness import modules
from codegen.harness.inputs import make_inputs
from codegen.harness.tolerance import limits_for, share
from tests.support import BACKENDS, DEVICE, KERNEL_BACKENDS, SPECS, example, generate

every_backend = pytest.mark.parametrize("backend", BACKENDS)
kernel_backends = pytest.mark.parametrize("backend", KERNEL_BACKENDS)

_generate = cache(lambda text, backend, consts: generate(text, backend, dict(consts)))


def edited(text, old, new):
    assert old in text
    return text.replace(old, new)


def variants(text, old, *news):
    """Runs a test on each edit of a spec, and on each back end. Only the first edit is quick, and
    not on Helion."""
    return pytest.mark.parametrize(
        ("text", "backend"),
        [
            pytest.param(edited(text, old, new), backend, id=f"{new}-{backend}", marks=marks)
            for new in news
            for backend in BACKENDS
            for marks in [[pytest.mark.slow] * (backend == "helion" or new != news[0])]
        ],
    )


def with_line(text, line):
    """A spec with one more declaration, at its end."""
    return text.rstrip().removesuffix("}") + f"  {line}\n}}\n"


def load(source):
    """A generated file that has compiled nothing yet. It allocates junk, as a busy GPU would."""
    module = modules.load(source)
    module._allocate = _allocate_junk
    return module


def fresh_module(text, backend, **consts):
    return load(_generate(text, backend, tuple(consts.items()))[1])


@cache
def function(text, backend, **consts):
    op, _ = _generate(text, backend, tuple(consts.items()))
    return modules.entry(fresh_module(text, backend, **consts), op.name)


def _allocate_junk(name, shape, dtype, device, zeroed):
    junk = math.nan if dtype.is_floating_point else 91
    return torch.empty(shape, dtype=dtype, device=device).fill_(0 if zeroed else junk)


def launches(module):
    """For each layout of arguments that the module has seen, its launches by kernel."""
    return [launcher.launches for launcher in module._LAUNCHERS.values()]


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=torch.float64).to(dtype).to(DEVICE)


def ints(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def full(shape, value, dtype=torch.float32):
    return torch.full(shape, value, dtype=dtype, device=DEVICE)


def whole_numbers(*shape, dtype=torch.float32, seed=0):
    """From -4 to 4, so that their sums and products are exact."""
    values = torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(seed))
    return values.to(dtype).to(DEVICE)


def expect(got, want, within=0.0):
    """`want` may be a number, nested lists or a tensor, and is broadcast to the result."""
    want = torch.as_tensor(want, dtype=torch.float64).to(got.device).expand(got.shape)
    torch.testing.assert_close(got.double(), want, rtol=0, atol=within, equal_nan=True)


def sample(name, number=0):
    """The inputs of one of an example's `test` lines, by name."""
    op, _ = read_op(example(name))
    return make_inputs(op, op.tests[number], SPECS / f"{name}.kdsl", DEVICE)


def expect_tolerance(name, got, want, number=0):
    """Holds an example's results to the tolerance of one of its `test` lines."""
    op, _ = read_op(example(name))
    results = [x for x in op.tensors if x.role in ("out", "inout")]
    got, want = (x if isinstance(x, tuple) else (x,) for x in (got, want))
    for result, mine, theirs in zip(results, got, want, strict=True):
        if mine is None and theirs is None:
            continue
        assert mine.shape == theirs.shape
        assert share(mine, theirs, limits_for(op, op.tests[number], result)) <= 1, result.name


def capture(call):
    """A CUDA graph of a call, and the result that each replay overwrites."""
    call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    return graph, result


def without_waiting(call):
    """The result of a second call, which raises if it makes the host wait for the GPU."""
    call()
    torch.cuda.set_sync_debug_mode("error")
    try:
        return call()
    finally:
        torch.cuda.set_sync_debug_mode("default")
