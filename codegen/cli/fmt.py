"""`gencode fmt [SPEC...]`: lays specs out in one style."""

import argparse
import shutil
import sys
from functools import partial
from pathlib import Path

from codegen.cache import draft_of
from codegen.cli import specs, terminal
from codegen.cli.errors import Failure, reported
from codegen.diagnostics import SpecError
from codegen.frontend.formatting import formatted
from codegen.frontend.uses import rendered


def configure(parser: argparse.ArgumentParser) -> None:
    specs.add_specs(parser)
    for flag, text in (
        ("--check", "write nothing; name the specs that would change"),
        ("--diff", "write nothing; print what would change, as a unified diff"),
    ):
        parser.add_argument(flag, action="store_true", help=text)


def run(options: argparse.Namespace) -> bool:
    """A spec that does not parse is left as it is, and does not stop the others."""
    return all([reported(partial(_format, path, options)) for path in specs.find(options.specs)])


def _format(path: Path, options: argparse.Namespace) -> bool:
    try:
        old = path.read_bytes().decode("utf-8")
        new = formatted(old)
    except UnicodeDecodeError as error:
        raise specs.not_utf8(error, str(path)) from error
    except SpecError as error:
        raise Failure(rendered(error.diagnostics, old, path, str(path))) from error
    if new == old:
        return True
    if options.diff:
        terminal.print_diff(old, new, str(path), str(path))
    if options.check or options.diff:
        print(f"would reformat {path}", file=sys.stderr if options.diff else sys.stdout)
        return False
    _replace(path.resolve(), new)
    print(f"reformatted {path}")
    return True


def _replace(path: Path, text: str) -> None:
    """In one step, so that a full disk cannot cost the user a spec."""
    path.open("ab").close()  # a file that is read-only stays as it is
    draft = draft_of(path)
    try:
        draft.write_bytes(text.encode("utf-8"))
        shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
