"""The draws of spec/sample_token.kdsl: which tokens can come, and how often."""

import math

import pytest
import torch

from benchmarks import peers
from tests import oracles
from tests.support import DEVICE
from tests.support.calling import every_backend, example, function, ints, tensor

SPEC = example("sample_token")
LOGITS = [0.3, 2.0, -1.0, 1.5, 0.0, 1.5, -math.inf, 0.9, -3.0, 1.1, 0.6, -0.4]


def rows(count, temperature, top_k, top_p):
    logits = tensor([LOGITS]).expand(count, -1)
    return logits, tensor([temperature] * count), ints([top_k] * count), tensor([top_p] * count)


def expect_distribution(tokens, inputs):
    """Pearson's test, which right draws would fail once in a thousand seeds."""
    wanted = oracles.kept_tokens(*(x[:1] for x in inputs))[0] * len(tokens)
    seen, possible = tokens.bincount(minlength=len(wanted)), wanted > 0
    assert not seen[~possible].any()
    statistic = ((seen - wanted)[possible] ** 2 / wanted[possible]).sum()
    assert torch.special.gammaincc((possible.sum() - 1) / 2, statistic / 2) > 1e-3


OTHERS = [(1.0, 0, 1.0), (0.7, 5, 1.0), (1.0, 0, 0.8)]


@pytest.mark.parametrize(
    "setting", [(2.0, 8, 0.9), *(pytest.param(x, marks=pytest.mark.slow) for x in OTHERS)]
)
def test_the_draws_follow_the_filtered_distribution(setting):
    tokens = function(SPEC, "reference")(*rows(2500, *setting), 1)
    expect_distribution(tokens, rows(1, *setting))
    with pytest.raises(AssertionError):  # the test can tell another temperature
        expect_distribution(tokens, rows(1, setting[0] * 1.6, *setting[1:]))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["triton", "helion"])
def test_the_kernels_draws_follow_it_too(backend):
    """The interpreter takes a program at a time, so there they are given many rows each."""
    text = SPEC if DEVICE.type == "cuda" else SPEC.replace("b in B {", "b in B by 512 {")
    inputs = rows(4096, 2.0, 8, 0.9)
    expect_distribution(function(text, backend)(*inputs, 2**40 + 3), inputs)


def test_the_benchmarks_peer_draws_from_the_same_distribution():
    torch.manual_seed(0)
    inputs = rows(2500, 2.0, 8, 0.9)
    names = "logits", "temperature", "top_k", "top_p"
    tokens = peers.sorted_sampling(dict(zip(names, inputs, strict=True)))()
    expect_distribution(tokens[:, 0], inputs)


@pytest.mark.slow
@every_backend
def test_a_whole_vocabulary_with_other_settings_in_each_row(backend):
    logits = 4 * torch.randn(5, 128256, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    logits[:, ::3] = -math.inf
    settings = tensor([1, 0, 0.8, 1.5, 1]), ints([50, 0, 0, 300, 1]), tensor([0.9, 1, 0.9, 1, 0])
    tokens = function(SPEC, backend)(logits, *settings, 5)
    assert tokens.tolist() == oracles.sample_token(logits, *settings, 5).tolist()
    assert tokens[[1, 4]].tolist() == logits[[1, 4]].argmax(1).tolist()
