"""The compiler from top to bottom: read, plan, emit."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from codegen.diagnostics import Diagnostic
from codegen.emit import aiter, reference, submission
from codegen.emit.interface import describe
from codegen.emit.kernels.files import PRINTERS, context
from codegen.emit.names import Names
from codegen.emit.templates import Templates
from codegen.frontend import read_op
from codegen.ir.maths import Number
from codegen.ir.op import Op
from codegen.library.calls import find_calls
from codegen.library.detour import plan_detour
from codegen.plan.backend import choose_backends, unmet_backends
from codegen.planner import Plan, make_plan
from codegen.records import format as records
from codegen.records.usable import usable

_RECURSION = 20_000  # lowering recurses on expressions, whose depth the checker limits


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
) -> Build:
    """Compiles a spec, with the text of its tuning record if it has one. Raises SpecError."""
    op, warnings = read_op(text, overrides)
    record = records.Record.empty() if tuning is None else records.parse(tuning, op)
    return _finish(op, warnings, templates, record)


def build_file(
    path: Path, *, overrides: Mapping[str, Number] | None = None, templates: Templates | None = None
) -> Build:
    """Compiles a spec with the tuning record that stands beside it."""
    op, warnings = read_op(path.read_text(encoding="utf-8-sig"), overrides)
    return _finish(op, warnings, templates, records.read(path, op))


def _finish(
    op: Op, warnings: list[Diagnostic], templates: Templates | None, record: records.Record
) -> Build:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION))
    templates = templates or Templates()
    calls, offer = find_calls(op, templates.folders)
    plan = replace(make_plan(op), choices=choose_backends(op, offer))
    entries, stale = usable(op, plan, record)
    files = {"reference.py": reference.render(op, templates)}
    contexts = {backend: context(op, plan, backend, entries) for backend in PRINTERS}
    if calls:
        contexts["aiter"] = aiter.context(op, plan, plan_detour(plan, calls), entries)
    for backend, parts in contexts.items():
        files[f"{backend}_kernel.py"] = templates.render(f"{backend}_kernel.py.jinja", **parts)
    if op.leaderboard:
        backend = submission.backend_for(op.leaderboard, plan.choices, calls)
        files["submission.py"] = submission.render(op, backend, contexts[backend], templates)
    interface = describe(op, Names.of(op))
    route = contexts["aiter"]["route"] if calls else None
    files["__init__.py"] = templates.render(
        "__init__.py.jinja", op=interface, choices=plan.choices, route=route
    )
    return Build(op, plan, files, (*warnings, *plan.warnings, *unmet_backends(op, offer), *stale))
