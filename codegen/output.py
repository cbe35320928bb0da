"""Compares generated files with those on disk, and brings the disk up to date."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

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
            change.path.unlink()
            _forget_bytecode(change.path)
            _remove_if_empty(change.path.parent / "__pycache__")
            _remove_if_empty(change.path.parent)


def _draft(change: Change, undo: ExitStack) -> Path:
    for folder in reversed(change.path.parents):
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            undo.callback(_remove_if_empty, folder)
    draft = change.path.with_name(f".{change.path.name}.{os.getpid()}.tmp")
    undo.callback(draft.unlink, missing_ok=True)
    draft.write_text(change.new, encoding="utf-8", newline="\n")
    return draft


def _forget_bytecode(path: Path) -> None:
    """Python trusts bytecode whose source has the same length and was saved in the same second."""
    for cached in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
        with suppress(OSError):
            cached.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
