"""Compares generated files with those on disk, and brings the disk up to date."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from codegen.cache import draft_of
from codegen.emit.templates import has_header

# A file of any other name that has our header is somebody's copy: it is named, but never removed.
_OUR_NAMES = ("__init__.py", "reference.py", "*_kernel.py", "submission.py")


@dataclass(frozen=True)
class Change:
    """A `foreign` file stands where one of ours belongs, and lacks our header."""

    path: Path
    kind: Literal["missing", "stale", "orphaned", "foreign"]
    old: str
    new: str

    @property
    def removes(self) -> bool:
        return self.kind == "orphaned" and any(map(self.path.match, _OUR_NAMES))


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Keeps other runs out of the folder, so that a package never holds the files of two."""
    with ExitStack() as undo:
        _make(out, undo)
        with suppress(ImportError, OSError):  # Windows and some network drives have no such lock
            import fcntl

            handle = os.open(out, os.O_RDONLY)
            undo.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def changes(out: Path, packages: Mapping[str, Mapping[str, str]], *, whole: bool) -> list[Change]:
    """How `out` differs from these packages. With `whole`, it should hold no others of ours."""
    wanted = {
        out / package / name: text
        for package, files in packages.items()
        for name, text in files.items()
    }
    folders = sorted(out.glob("*/")) if whole else [out / package for package in packages]
    return [*_differences(wanted), *_orphans(folders, wanted)]


def _differences(wanted: Mapping[Path, str]) -> Iterator[Change]:
    for path, new in wanted.items():
        if not path.exists():
            yield Change(path, "missing", "", new)
        elif (old := _read(path)) != new:
            yield Change(path, "stale" if has_header(old) else "foreign", old, new)


def _orphans(folders: Iterable[Path], wanted: Mapping[Path, str]) -> Iterator[Change]:
    for path in (path for folder in folders for path in sorted(folder.glob("*.py"))):
        if path not in wanted and path.is_file() and has_header(old := _read(path)):
            yield Change(path, "orphaned", old, "")


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def apply(found: list[Change]) -> None:
    """Writes every file in full before it replaces any, so that an OSError changes nothing."""
    written = [change for change in found if change.kind in ("missing", "stale")]
    with ExitStack() as undo:
        drafts = [_draft(change, undo) for change in written]
        for draft, change in zip(drafts, written, strict=True):
            draft.replace(change.path)
            _forget_bytecode(change.path)
        undo.pop_all()
    for change in found:
        if change.removes:
            change.path.unlink(missing_ok=True)
            _forget_bytecode(change.path)
            _remove_if_empty(change.path.parent / "__pycache__")
            _remove_if_empty(change.path.parent)


def _draft(change: Change, undo: ExitStack) -> Path:
    _make(change.path.parent, undo)
    draft = draft_of(change.path)
    undo.callback(draft.unlink, missing_ok=True)
    draft.write_text(change.new, encoding="utf-8", newline="\n")
    return draft


def _make(path: Path, undo: ExitStack) -> None:
    for folder in [*reversed(path.parents), path]:
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            undo.callback(_remove_if_empty, folder)


def _forget_bytecode(path: Path) -> None:
    """Python trusts bytecode whose source has the same length and was saved in the same second."""
    for cached in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
        with suppress(OSError):
            cached.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
