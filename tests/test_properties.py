"""Random specs give the scalar interpreter's results on every back end.

GENCODE_SEEDS selects other seeds than the quick set, as in `GENCODE_SEEDS=7,100-399`.
"""

import os

import pytest

from codegen.harness import modules
from tests.support import KERNEL_BACKENDS, compile_text, generate
from tests.support.trials import trial


def seeds(quick):
    spans = (part.split("-") for part in os.environ.get("GENCODE_SEEDS", quick).split(","))
    return [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)]


@pytest.mark.parametrize("seed", seeds("0-99"))
def test_reference(seed):
    print(trial(seed))
    op, source = generate(trial(seed).spec.text, "reference")
    module = modules.load(source)
    if seed % 3 == 0:
        module._BLOCK = 64  # many blocks, as at real sizes
    trial(seed).check(modules.entry(module, op.name), exact=True)


@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
@pytest.mark.parametrize("seed", seeds("0-29"))
def test_kernels(seed, backend):
    print(trial(seed))
    trial(seed).check(compile_text(trial(seed).spec.text, backend))


def test_random_specs_cover_the_language():
    text = "".join(trial(seed).spec.text for seed in range(100))
    constructs = (
        "positions( logsumexp( softmax( cumsum( argmax( argtop( top( where( cdiv( += split when "
        "inout tmp var for dynamic precision def fp8 bf16 bool i64 ]["
    )
    assert [word for word in constructs.split() if word not in text] == []
