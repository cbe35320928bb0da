"""Imports generated files as a package that lasts as long as the process."""

import atexit
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from codegen.emit.names import safe


def import_op(name: str, files: Mapping[str, str]) -> Callable[..., Any]:
    """The same files give the same function, and so share its compiled kernels."""
    return _import(safe(name), tuple(files.items()))


@cache
def _import(name: str, files: tuple[tuple[str, str], ...]) -> Callable[..., Any]:
    # Helion and Triton read a kernel's source from its file.
    folder = Path(tempfile.mkdtemp(prefix="_gencode_"))
    atexit.register(_remove, folder, os.getpid())
    for filename, text in files:
        (folder / filename).write_text(text, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    assert spec and spec.loader
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    function: Callable[..., Any] = getattr(package, name)
    return function


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's files alone
        shutil.rmtree(folder, ignore_errors=True)
