"""`gencode new NAME` and `gencode new --templates`."""

import argparse
import shutil
from pathlib import Path

from codegen.cli.errors import Failure, UsageError
from codegen.diagnostics import SpecError
from codegen.emit.template_errors import TemplateError
from codegen.emit.templates import PACKAGED, Templates, template_files
from codegen.frontend import read_op
from codegen.frontend.uses import SPEC_FOLDER


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="write spec/NAME.kdsl")
    parser.add_argument(
        "--templates", action="store_true", help="copy the package's templates to ./templates"
    )


def run(options: argparse.Namespace) -> bool:
    if options.name is None and not options.templates:
        raise UsageError("give the name of an op, or --templates")
    if options.name is not None:
        _write_spec(options.name)
    if options.templates:
        _copy_templates(Path("templates"))
    return True


def _write_spec(name: str) -> None:
    if not (name.isidentifier() and name.isascii()):
        raise UsageError(f"{name!r} cannot name an op: use letters, digits and _, as in my_op")
    try:
        text = Templates().render_text("starter.kdsl.jinja", name=name)
        read_op(text)
    except TemplateError as error:
        raise Failure(str(error)) from error
    except SpecError as error:
        raise UsageError(f"{name!r} cannot name an op: {error.diagnostics[0].message}") from error
    path = SPEC_FOLDER / f"{name}.kdsl"
    if path.exists():
        raise Failure(f"{path}: error: it exists already, and was left alone")
    SPEC_FOLDER.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")
    print(f"wrote {path}; `gencode {path}` compiles it")


def _copy_templates(folder: Path) -> None:
    """A template that is there already may hold the user's edits, so it stays."""
    for source in template_files(PACKAGED):
        copy = folder / source.relative_to(PACKAGED)
        if copy.exists():
            print(f"kept  {copy}")
        else:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
            print(f"wrote {copy}")
    print("delete those that you do not change: the package's own then follow its upgrades")
