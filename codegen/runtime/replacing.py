"""How a file's controls put other parts in the place of its own."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any


@contextlib.contextmanager
def _replacing(scope: dict[str, Any], parts: Mapping[str, Any]) -> Iterator[None]:
    """Calls find a part by its name, so it costs them nothing that it can be replaced."""
    before = {name: scope[name] for name in parts if name in scope}
    scope.update({name: parts[name] for name in before})
    try:
        yield
    finally:
        scope.update(before)
