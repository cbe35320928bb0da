"""`gencode [SPEC...]`: writes the generated files, or says how they would change."""

import argparse
import sys
from pathlib import Path

from codegen import output
from codegen.cli import specs as loading
from codegen.cli import terminal
from codegen.cli.errors import Failure
from codegen.cli.specs import Spec
from codegen.ir.backends import SERVED

_FOREIGN = "gencode did not write this file, and will not replace it: move it, or use --out"


def configure(parser: argparse.ArgumentParser) -> None:
    loading.add_specs(parser)
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path("generated"),
        help="write DIR/NAME/ for each op (default: generated)",
    )
    loading.add_build_options(parser)
    parser.add_argument(
        "--target", choices=list(SERVED), help="print the plan for this target only"
    )
    for flag, text in (
        ("--check", "write nothing; name stale, missing and orphaned files"),
        ("--diff", "write nothing; print what would change, as a unified diff"),
        ("--watch", "run again whenever a spec, a tuning record or a template changes"),
    ):
        parser.add_argument(flag, action="store_true", help=text)


def run(options: argparse.Namespace) -> bool:
    if options.watch:
        from codegen.cli.watch import watch

        return watch(options, _generate)
    return _generate(options)


def _generate(options: argparse.Namespace) -> bool:
    specs = loading.compile_all(loading.find(options.specs), options)
    _refuse_namesakes(specs)
    packages = {spec.package: spec.build.files for spec in specs}
    whole = not options.specs
    if options.check or options.diff:
        return _compare(output.changes(options.out, packages, whole=whole), options)
    with output.locked(options.out):
        changes = output.changes(options.out, packages, whole=whole)
        if foreign := [change.path for change in changes if change.kind == "foreign"]:
            raise Failure("\n".join(f"{path}: error: {_FOREIGN}" for path in foreign))
        output.apply(changes)
    for spec in specs:
        _print_plan(spec, options.out / spec.package, changes, options.target)
    for change in changes:
        if change.removes:
            print(f"removed {change.path}: no spec produces it")
        elif change.kind == "orphaned":
            advice = "no spec produces this file: delete it, or the header that marks it as ours"
            print(f"{change.path}: warning: {advice}", file=sys.stderr)
    return True


def _refuse_namesakes(specs: list[Spec]) -> None:
    first: dict[str, Spec] = {}
    for spec in specs:
        if (other := first.setdefault(spec.package, spec)) is not spec:
            raise Failure(
                f"{spec.path}:{spec.build.op.span.line}: error: {other.path} also defines the op "
                f"`{spec.package}`, and both would write the same folder: rename one"
            )


def _compare(changes: list[output.Change], options: argparse.Namespace) -> bool:
    for change in changes:
        if options.diff:
            before = "/dev/null" if change.kind == "missing" else str(change.path)
            after = "/dev/null" if change.kind == "orphaned" else str(change.path)
            terminal.print_diff(change.old, change.new, before, after)
        if options.check:
            note = f" ({_FOREIGN})" if change.kind == "foreign" else ""
            kind = "stale" if change.kind == "foreign" else change.kind
            print(f"{kind}: {change.path}{note}")
    if options.check and changes:
        print("run the same command without --check to update them", file=sys.stderr)
    elif not options.diff:
        print(f"{options.out} is up to date")
    return not changes


def _print_plan(spec: Spec, folder: Path, changes: list[output.Change], target: str | None) -> None:
    written = [c.path.name for c in changes if c.path.parent == folder and c.kind != "orphaned"]
    print(f"{spec.path} -> {folder}/: {'wrote ' + ', '.join(written) if written else 'unchanged'}")
    for name, choice in spec.build.plan.choices.items():
        if target in (None, name):
            print(f"  {name + ':':8} {choice.backend} ({choice.brief or choice.reason})")
