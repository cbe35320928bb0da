"""Where the parser's tables and the compiled templates are kept between runs.

Lark and Jinja check each entry against its source, so the cache changes speed and nothing else.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def cache_folder() -> Path | None:
    """The user's own cache, or None where there is none to write to."""
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        path = home / "kdsl-gencode"
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return path if os.access(path, os.W_OK) else None


@contextmanager
def entry(name: str, *sources: str) -> Iterator[Path | None]:
    """The file to read, or else one to write, which other processes see only when it is whole."""
    if (folder := cache_folder()) is None:
        yield None
        return
    path = folder / f"{name}-{hashlib.sha256(repr(sources).encode()).hexdigest()[:16]}"
    if path.exists():
        yield path
        return
    draft = draft_of(path)
    try:
        yield draft
        with suppress(OSError):
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def draft_of(path: Path) -> Path:
    """A name beside it that no other thread, process or machine is using."""
    return path.with_name(f".{path.name}.{os.urandom(8).hex()}.tmp")
