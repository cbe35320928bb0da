"""Finds and compiles the specs that a command line names, with the options that commands share."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from codegen import driver
from codegen.cli.errors import Failure, UsageError
from codegen.diagnostics import Diagnostic, SpecError
from codegen.emit.names import public
from codegen.emit.template_errors import TemplateError
from codegen.emit.templates import Templates
from codegen.frontend.uses import SPEC_FOLDER, rendered
from codegen.ir.backends import BACKENDS
from codegen.ir.maths import Number


@dataclass(frozen=True)
class Spec:
    path: Path
    build: driver.Build

    @property
    def package(self) -> str:
        return public(self.build.op.name)


def add_specs(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    text = "a .kdsl file, or a folder of them" + ("" if required else " (default: spec/)")
    parser.add_argument(
        "specs", metavar="SPEC", nargs="+" if required else "*", type=Path, help=text
    )


def add_build_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        metavar="NAME=VALUE",
        dest="overrides",
        type=_override,
        action="append",
        default=[],
        help="give a const another value; may be repeated",
    )
    parser.add_argument(
        "--templates", metavar="DIR", type=_folder, help="look for templates here first"
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        dest="backends",
        choices=list(BACKENDS),
        action="append",
        help="use only this back end; may be repeated",
    )


def _override(text: str) -> tuple[str, Number]:
    name, _, value = (part.strip() for part in text.partition("="))
    for kind in (int, float):
        try:
            return name, kind(value)
        except ValueError:
            continue
    raise argparse.ArgumentTypeError(f"expected a name and a number, as in C=32, not {text!r}")


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def find(given: Sequence[Path]) -> list[Path]:
    """The files that these paths stand for, each once."""
    if not given and not SPEC_FOLDER.is_dir():
        raise UsageError(
            "there is no spec/ here: name a spec, or start one with `gencode new NAME`"
        )
    found: dict[Path, Path] = {}
    for path in given or [SPEC_FOLDER]:
        if not path.exists():
            hint = "" if path.suffix else "; `gencode --help` lists the commands"
            raise UsageError(f"{path} does not exist{hint}")
        files = sorted(path.glob("[!.]*.kdsl")) if path.is_dir() else [path]
        if not files:
            raise UsageError(f"{path} holds no .kdsl file: start one with `gencode new NAME`")
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def one(path: Path) -> Path:
    if path.is_dir():
        raise UsageError(f"{path} is a folder: name one spec")
    return find([path])[0]


def compile_all(
    paths: Sequence[Path], options: argparse.Namespace, labels: Sequence[str] | None = None
) -> list[Spec]:
    """Prints every warning. Raises Failure with the errors of all the specs."""
    overrides = dict(getattr(options, "overrides", ()))
    templates = Templates(getattr(options, "templates", None))
    specs, problems = [], []
    for path, label in zip(paths, labels or map(str, paths), strict=True):
        try:
            specs.append(Spec(path, _compile(path, label, overrides, templates)))
        except Failure as error:
            problems.append(str(error))
    if problems:
        raise Failure("\n".join(dict.fromkeys(problems)))
    ops = [op for spec in specs for op in (spec.build.op, *spec.build.op.used)]
    consts = sorted({const.name for op in ops for const in op.consts})
    for name in overrides:
        if name not in consts:
            known = f"the consts are {', '.join(consts)}" if consts else "there are none"
            raise UsageError(f"--set {name}: no const has this name; {known}")
    return specs


def _compile(
    path: Path, label: str, overrides: dict[str, Number], templates: Templates
) -> driver.Build:
    try:
        build = driver.build_file(path, overrides=overrides, templates=templates)
    except SpecError as error:
        raise Failure(_rendered(error.diagnostics, path, label)) from error
    except TemplateError as error:
        raise Failure(str(error)) from error
    except UnicodeDecodeError as error:
        raise not_utf8(error, label) from error
    except OSError as error:
        raise Failure(f"{error.filename}: error: cannot read it: {error.strerror}") from error
    if build.warnings:
        print(_rendered(build.warnings, path, label), file=sys.stderr)
    return build


def not_utf8(error: UnicodeDecodeError, label: str) -> Failure:
    line = error.object.count(b"\n", 0, error.start) + 1
    return Failure(f"{label}:{line}: error: this is not UTF-8; save it as UTF-8")


def _rendered(diagnostics: Iterable[Diagnostic], path: Path, label: str) -> str:
    return rendered(diagnostics, path.read_text(encoding="utf-8-sig"), path, label)


def check_backends(specs: Iterable[Spec], backends: Sequence[str] | None) -> None:
    for spec in specs:
        for backend in backends or ():
            if BACKENDS[backend].filename not in spec.build.files:
                raise UsageError(f"--backend {backend}: {spec.path} has no such kernel file")
