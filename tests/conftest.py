"""Selects the GPU, or else Triton's interpreter, before any test imports Triton."""

import pytest

from tests.support import DEVICE


@pytest.hookimpl(tryfirst=True)  # before tests are chosen and shared out by their markers
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu"):
            if DEVICE.type != "cuda":
                item.add_marker(pytest.mark.skip(reason="needs a GPU"))
        elif item.get_closest_marker("slow_on_helion") and _backend(item) == "helion":
            item.add_marker(pytest.mark.slow)
        if not item.get_closest_marker("xdist_group"):
            # A file's tests share compiled kernels, which a second worker would compile again.
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def _backend(item):
    return item.callspec.params.get("backend") if hasattr(item, "callspec") else None


@pytest.fixture
def device():
    return DEVICE
