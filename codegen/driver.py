"""The compiler from top to bottom: read, plan, emit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from codegen.diagnostics import Diagnostic
from codegen.emit import aiter, reference, submission
from codegen.emit.interface import describe
from codegen.emit.kernels.files import PRINTERS, context
from codegen.emit.names import Names
from codegen.emit.notation import BriefPrinter
from codegen.emit.templates import Templates
from codegen.frontend import read_op
from codegen.frontend.uses import stand_in
from codegen.ir.backends import BACKENDS
from codegen.ir.maths import Number
from codegen.ir.op import Op
from codegen.ir.options import needs_options, read_at_run_time
from codegen.planner import Plan, Trace, board_backend, make_plan, untraced
from codegen.records import format as records
from codegen.records.borrowed import borrowed
from codegen.records.usable import usable


@dataclass(frozen=True)
class Build:
    op: Op  # as the spec has it
    plan: Plan
    files: dict[str, str]
    warnings: tuple[Diagnostic, ...]


def build(
    text: str,
    *,
    overrides: Mapping[str, Number] | None = None,
    templates: Templates | None = None,
    tuning: str | None = None,
    trace: Trace = untraced,
    path: Path | None = None,
) -> Build:
    """Compiles a spec, with the text of its tuning record if it has one. Raises SpecError.

    The files that it uses are found from `path`, or else from its `stand_in`.
    """
    path = path or stand_in(text)
    op, warnings = read_op(text, overrides, path)
    record = records.Record.empty() if tuning is None else records.parse(tuning, op)
    return _finish(op, warnings, templates, record, trace, path)


def build_file(
    path: Path, *, overrides: Mapping[str, Number] | None = None, templates: Templates | None = None
) -> Build:
    """Compiles a spec with the tuning record that stands beside it."""
    op, warnings = read_op(path.read_text(encoding="utf-8-sig"), overrides, path)
    return _finish(op, warnings, templates, records.read(path, op), untraced, path)


def _finish(
    op: Op,
    warnings: list[Diagnostic],
    templates: Templates | None,
    record: records.Record,
    trace: Trace,
    path: Path,
) -> Build:
    templates = templates or Templates()
    if op.options and not needs_options(op) and templates.lacks("options"):
        op = read_at_run_time(op)
    plan = make_plan(op, trace, templates.folders)
    entries, stale = usable(op, plan, record)
    lent = borrowed(op, plan, path)
    files = {"reference.py": reference.render(op, templates, plan.checks)}
    contexts = {backend: context(op, plan, backend, entries, lent) for backend in PRINTERS}
    if plan.detour:
        contexts["aiter"] = aiter.context(op, plan, plan.detour, entries, lent)
    for backend, parts in contexts.items():
        files[BACKENDS[backend].filename] = templates.render(BACKENDS[backend].template, **parts)
    if op.leaderboard:
        backend = board_backend(op.leaderboard, plan)
        files["submission.py"] = submission.render(op, backend, contexts[backend], templates)
    interface = describe(op, Names.of(op))
    route = contexts["aiter"]["route"] if plan.detour else None
    files["__init__.py"] = templates.render(
        "__init__.py.jinja", op=interface, choices=plan.choices, route=route
    )
    return Build(op, plan, files, (*warnings, *_stepwise(plan), *plan.warnings, *stale))


def _stepwise(plan: Plan) -> Iterator[Diagnostic]:
    """One warning for each loop, however many variants its kernel has."""
    for found in {x.loop.span: x for x in plan.stepwise}.values():
        culprit = BriefPrinter(found.kernel).spelled(found.node)
        message = (
            f"the `for` over `{found.loop.name}` runs step by step: `{culprit}` {found.reason}"
        )
        remedy = "docs/recurrences.md has the forms that run in chunks; or remove the `by`"
        yield Diagnostic("W904", message, found.span, remedy)
