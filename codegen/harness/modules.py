"""Imports the text of a generated file as a module of its own."""

import hashlib
import importlib.util
import itertools
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from codegen.emit.names import safe
from codegen.emit.runtime import CONTROLS

_serial = itertools.count()


def load(text: str) -> ModuleType:
    """A new module on each call, so that patching one affects no other.

    Helion and Triton read a kernel's source from its file. The same text always gets the same
    path, which keeps their compile caches valid.
    """
    data = text.encode()
    path = _folder() / f"generated_{hashlib.sha256(data).hexdigest()[:24]}.py"
    if not path.is_file():
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(data)
        os.replace(partial.name, path)
    return load_file(path)


def load_file(path: Path) -> ModuleType:
    name = f"_gencode_module_{next(_serial)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled by hand, since the loader would leave bytecode beside a user's file.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    # A file does this itself, unless its launch comes from an edited template that is older.
    if (triton := vars(module).get("triton")) and triton.knobs.runtime.interpret:
        from codegen.runtime.interpreter import _repair_interpreter  # it needs torch

        _repair_interpreter()
    return module


def entry(module: ModuleType, op_name: str) -> Callable[..., Any]:
    """The function that a generated file defines for its op."""
    function: Callable[..., Any] = getattr(module, safe(op_name))
    return function


def controls(module: ModuleType) -> Any:
    """A generated file's interface for the tuner and the harness: see docs/runtime.md.

    A submission has none.
    """
    return vars(module).get(CONTROLS)


def allocating(module: ModuleType, allocate: Callable[..., Any]) -> AbstractContextManager[None]:
    """A context in which a kernel file makes its tensors with `allocate`. Others are left alone."""
    has_kernels = hasattr(controls(module), "launches")
    return controls(module).using(allocate=allocate) if has_kernels else nullcontext()


@cache
def _folder() -> Path:
    """A folder that no other user can write to, since its files are run."""
    folder = Path(tempfile.gettempdir()) / f"gencode-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid == os.getuid() and not status.st_mode & 0o022:
        return folder
    return Path(tempfile.mkdtemp(prefix="gencode-"))
