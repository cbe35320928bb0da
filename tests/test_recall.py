"""examples/recall.py: a model learns alike through the generated op and the plain recurrence."""

import pytest
import torch

from examples import recall
from examples.backends import running_on
from tests.support import DEVICE, KERNEL_BACKENDS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
def test_the_first_losses_agree(backend):
    with running_on(backend, recall):
        got = recall.train(recall.generated, 3, 1, DEVICE)
    torch.testing.assert_close(got, recall.train(recall.plain, 3, 1, DEVICE), atol=1e-3, rtol=0)


@pytest.mark.gpu
def test_the_model_learns_to_recall():
    losses = recall.train(recall.generated, 200, 16, DEVICE)
    assert losses[0] > 3 and max(losses[-20:]) < 0.1
