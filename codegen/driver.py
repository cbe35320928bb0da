"""The compiler from top to bottom: read, plan, emit."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from codegen.diagnostics import Diagnostic
from codegen.emit import reference
from codegen.emit.interface import describe
from codegen.emit.kernels.files import PRINTERS, context
from codegen.emit.names import Names
from codegen.emit.templates import Templates
from codegen.frontend import read_op
from codegen.ir.maths import Number
from codegen.ir.op import Op
from codegen.planner import Plan, make_plan
from codegen.tuning import records
from codegen.tuning.usable import usable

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
    return _finish(*read_op(text, overrides), templates, tuning)


def build_file(
    path: Path, *, overrides: Mapping[str, Number] | None = None, templates: Templates | None = None
) -> Build:
    """Compiles a spec with the tuning record that stands beside it."""
    op, warnings = read_op(path.read_text(encoding="utf-8-sig"), overrides)
    record = records.path_for(path, op)
    tuning = record.read_text(encoding="utf-8-sig") if record.exists() else None
    return _finish(op, warnings, templates, tuning)


def _finish(
    op: Op, warnings: list[Diagnostic], templates: Templates | None, tuning: str | None
) -> Build:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION))
    templates = templates or Templates()
    plan = make_plan(op)
    entries, stale = usable(op, plan, [] if tuning is None else records.parse(tuning, op))
    files = {"reference.py": reference.render(op, templates)}
    for backend in PRINTERS:
        name = f"{backend}_kernel.py"
        files[name] = templates.render(f"{name}.jinja", **context(op, plan, backend, entries))
    interface = describe(op, Names.of(op))
    files["__init__.py"] = templates.render("__init__.py.jinja", op=interface, choices=plan.choices)
    return Build(op, plan, files, (*warnings, *plan.warnings, *stale))
