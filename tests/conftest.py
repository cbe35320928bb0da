"""Selects the GPU, or else Triton's interpreter, before any test imports Triton."""

import pytest

from tests.support import DEVICE


def pytest_collection_modifyitems(items):
    if DEVICE.type != "cuda":
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture
def device():
    return DEVICE
