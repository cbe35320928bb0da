"""`gencode --watch`: generates again whenever an input changes."""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from codegen.cli.errors import UsageError, reported
from codegen.cli.specs import find
from codegen.emit.templates import search_path, template_files
from codegen.frontend.uses import SPEC_FOLDER, files_used, text_of

_POLL_SECONDS = 0.1


def watch(options: argparse.Namespace, generate: Callable[[argparse.Namespace], bool]) -> bool:
    """Runs until Ctrl-C. A failed round is reported, and leaves the last good files in place."""
    find(options.specs)
    seen = None
    with suppress(KeyboardInterrupt):
        while True:
            state = _state(options)
            time.sleep(_POLL_SECONDS)
            if state == seen or state != _state(options):  # an editor may save in several steps
                continue
            seen = state
            try:
                reported(lambda: generate(options))
            except UsageError as error:
                print(f"gencode: error: {error}", file=sys.stderr)
            print("watching for changes; Ctrl-C stops", flush=True)
    return True


def _state(options: argparse.Namespace) -> dict[Path, tuple[int, int, int]]:
    paths: list[Path] = []
    for given in options.specs or [SPEC_FOLDER]:
        paths += given.glob("*.kdsl") if given.is_dir() else [given]
        paths += (given if given.is_dir() else given.parent).glob("*.tune.json")
    specs = [path for path in paths if not path.name.endswith(".tune.json")]
    used = [file for spec in specs for file in files_used(spec, text_of)]
    paths += [
        *used,
        *(x for folder in {x.parent for x in used} for x in folder.glob("*.tune.json")),
    ]
    paths += (path for folder in search_path(options.templates) for path in template_files(folder))
    state = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            state[path] = status.st_ctime_ns, status.st_size, status.st_ino
    return state
