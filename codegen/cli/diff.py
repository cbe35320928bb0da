"""`gencode diff OLD NEW` and `gencode diff SPEC --rev REV`."""

import argparse
import tempfile
from pathlib import Path

from codegen.cli import revisions, terminal
from codegen.cli import specs as loading
from codegen.cli.errors import UsageError, require_libraries
from codegen.driver import Build
from codegen.ir.backends import BACKENDS
from codegen.report import changes, text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=Path, help="a spec; with --rev, the only one")
    parser.add_argument("new", metavar="NEW", type=Path, nargs="?", help="the spec that follows it")
    parser.add_argument("--rev", help="compare the spec with its text at this git revision")
    parser.add_argument(
        "--run", action="store_true", help="add the change in error, and in time on a GPU"
    )
    loading.add_build_options(parser)
    loading.add_backend(parser)


def run(options: argparse.Namespace) -> bool:
    if (options.new is None) == (options.rev is None):
        raise UsageError("give two specs, or one spec and --rev")
    paths = [loading.one(path) for path in (options.old, options.new or options.old)]
    labels = [f"{options.rev}:{paths[0]}" if options.rev else str(paths[0]), str(paths[1])]
    with tempfile.TemporaryDirectory() as folder:
        first = paths[0] if options.new else revisions.restore(paths[0], options.rev, Path(folder))
        old, new = loading.compile_all([first, paths[1]], options, labels)
    loading.check_backends([new], options.backends)
    if options.run:
        require_libraries("diff --run")
    _print_changes(old.build, new.build)
    for name in _kernel_files(old.build, new.build, options.backends):
        texts = [spec.build.files.get(name, "") for spec in (old, new)]
        terminal.print_diff(*texts, *(f"{label} ({name})" for label in labels))
    if not options.run:
        return True
    from codegen.report import measure

    print()
    before = old.build, _beside_sample(old.build, paths)
    after = new.build, _beside_sample(new.build, paths[::-1])
    return measure.run(before, after, options.backends)


def _beside_sample(build: Build, paths: list[Path]) -> Path:
    """A copy of a spec in another folder borrows the `sample` file that the other spec has."""
    return next((p for p in paths if (p.parent / (build.op.sample or "")).is_file()), paths[0])


def _print_changes(old: Build, new: Build) -> None:
    found = changes.describe(old, new)
    if found:
        print("\n".join(text.table([[f"{topic}:", change] for topic, change in found], indent=0)))
    else:
        print("no change in signature, maths, precision, tiles or back end")
    print("the generated files are the same" if old.files == new.files else "")


def _kernel_files(old: Build, new: Build, backends: list[str] | None) -> list[str]:
    if backends:
        return [BACKENDS[backend].filename for backend in dict.fromkeys(backends)]
    return [x.filename for x in BACKENDS.values() if x.filename in new.files | old.files]
