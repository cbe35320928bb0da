"""`codegen.load`: from a spec to its function, compiled again only when what it reads changes."""

import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from codegen import driver
from codegen.diagnostics import Diagnostic, Span, SpecError
from codegen.emit.templates import PACKAGED, search_path, template_files
from codegen.frontend.codes import Code
from codegen.frontend.uses import files_used, rendered, stand_in, text_of
from codegen.loader import import_op

_Inputs = dict[Path, bytes | None]

_loaded: dict[tuple[Path, str], tuple[_Inputs, Callable[..., Any]]] = {}
_lock = threading.RLock()


def load(spec: str | os.PathLike[str]) -> Callable[..., Any]:
    """Raises SpecError, whose text is what the command line prints."""
    if isinstance(spec, str) and _is_text(spec):
        text, path, label = spec, stand_in(spec), "<spec>"
    else:
        text, path, label = _read(Path(spec)), Path(spec), os.fspath(spec)
    with _lock:
        key, inputs = (path.absolute(), text), _inputs(path, text)
        if key in _loaded and _loaded[key][0] == inputs:
            return _loaded[key][1]
        try:
            build = driver.build(text) if text is spec else driver.build_file(path, text=text)
        except SpecError as error:
            shown = rendered(error.diagnostics, text, path, label)
            raise SpecError(error.diagnostics, shown) from None
        if build.warnings:
            warnings.warn(rendered(build.warnings, text, path, label), stacklevel=3)
        function = import_op(build.op.name, build.files)
        if inputs == _inputs(path, text):  # nothing was saved meanwhile
            _loaded[key] = inputs, function
        return function


def _is_text(spec: str) -> bool:
    """Every spec has a brace, which a file's name may have too."""
    named = spec.endswith(".kdsl") or os.path.exists(spec)
    return "\n" in spec or "\r" in spec or not spec or "{" in spec and not named


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        span, remedy = Span(line, 1, line, 1), "save it as UTF-8"
        problem = Diagnostic(Code.STRAY_CHARACTER.value, "this is not UTF-8", span, remedy)
        raise SpecError([problem], rendered([problem], "", path, str(path))) from None


def _inputs(path: Path, text: str) -> _Inputs:
    """All else that a build may read: used files, tuning records and the user's templates."""
    home = Path(os.path.realpath(path.parent), path.name)
    used = files_used(path, lambda file: text if file == home else text_of(file))
    folders = {file.parent for file in (home, *used)}
    records = [file for folder in folders for file in folder.glob("*.tune.json")]
    edited = [x.absolute() for x in search_path(None) if x != PACKAGED]
    templates = [file for folder in edited for file in template_files(folder)]
    return {file: _bytes(file) for file in (*used, *records, *templates)}


def _bytes(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None
