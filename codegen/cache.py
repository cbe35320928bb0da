"""Where the parser's tables and the compiled templates are kept between runs.

Lark and Jinja check each entry against its source, so the cache changes speed and nothing else.
"""

import os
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
