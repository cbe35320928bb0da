"""gencode: a compiler from .kdsl specs to GPU kernels.

These two functions and SpecError are the public API. Every other name may change.
"""

import os
from collections.abc import Callable
from typing import Any

from codegen.diagnostics import SpecError

__all__ = ["SpecError", "compile_spec", "load"]


def compile_spec(text: str) -> dict[str, str]:
    """The text of each generated file, by its name. Raises SpecError."""
    from codegen.driver import build

    return build(text).files


def load(path: str | os.PathLike[str]) -> Callable[..., Any]:
    """The op of a spec, as its package would give it. Raises SpecError.

    `path` names a file, whose tuning record is used, or is the spec's text.
    """
    from codegen import loading

    return loading.load(path)
