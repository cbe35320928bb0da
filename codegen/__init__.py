"""gencode: a compiler from .kdsl specs to GPU kernels.

These two functions and SpecError are the public API. Every other name may change.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from codegen.diagnostics import SpecError

__all__ = ["SpecError", "compile_spec", "load"]


def compile_spec(text: str) -> dict[str, str]:
    """The text of each generated file, by its name. Raises SpecError."""
    from codegen.driver import build

    return build(text).files


def load(path: str | os.PathLike[str]) -> Callable[..., Any]:
    """The op of a spec file, as its package would give it, tuning included. Raises SpecError."""
    from codegen.driver import build_file
    from codegen.loader import import_op

    build = build_file(Path(path))
    return import_op(build.op.name, build.files)
