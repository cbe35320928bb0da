"""The compiler from top to bottom: read, plan, emit."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from codegen.diagnostics import Diagnostic
from codegen.emit import aiter, reference, submission
from codegen.emit.gradients import carrying
from codegen.emit.interface import describe
from codegen.emit.kernels.files import PRINTERS, context
from codegen.emit.kernels.symbols import may_use_fp8
from codegen.emit.names import Names
from codegen.emit.notation import BriefPrinter
from codegen.emit.templates import Templates
from codegen.frontend import read_op
from codegen.frontend.uses import beside, stand_in, text_of
from codegen.gradients import Training, training
from codegen.ir.backends import BACKENDS
from codegen.ir.maths import Number
from codegen.ir.op import Op
from codegen.ir.options import needs_options, read_at_run_time
from codegen.ir.verify import Verifier
from codegen.plan.backend import unpipelined
from codegen.planner import Plan, Trace, board_backend, make_plan, untraced
from codegen.records import format as records
from codegen.records.borrowed import Borrowed, borrowed
from codegen.records.usable import applies, usable


@dataclass(frozen=True)
class Build:
    op: Op  # as the spec has it
    plan: Plan
    files: dict[str, str]
    warnings: tuple[Diagnostic, ...]
    training: Training | None = None
    backward: "Callable[[], Build] | None" = None  # builds `training.backward` as an op of its own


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
    path: Path,
    *,
    overrides: Mapping[str, Number] | None = None,
    templates: Templates | None = None,
    text: str | None = None,
    read: Callable[[Path], str] = text_of,
) -> Build:
    """Compiles a spec with the tuning record that stands beside it.

    `text` is read if not given, and `read` gives that of a used file.
    """
    text = path.read_text(encoding="utf-8-sig") if text is None else text
    op, warnings = read_op(text, overrides, path, read=read)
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
    own = _Planned.of(op, templates, record, trace, path)
    trained = training(op) if op.gradient else None
    passes = _passes(trained, own, templates, trace, path) if trained else {}
    fp8 = any(may_use_fp8(x.plan) for x in (own, *passes.values()))
    pipelines = any(x.plan.has_pipelines for x in (own, *passes.values()))
    backends = own.backends(pipelines and not templates.lacks("pipelines"))
    contexts = {backend: own.context(backend, fp8) for backend in backends}
    if trained:
        for backend, parts in contexts.items():
            home = BACKENDS[BACKENDS[backend].kernels]
            others = {name: x.context(home.name, fp8) for name, x in passes.items()}
            contexts[backend] = carrying(parts, trained, home.template, others)
    files = {"reference.py": reference.render(op, templates, own.plan.checks)}
    for backend, parts in contexts.items():
        files[BACKENDS[backend].filename] = templates.render(BACKENDS[backend].template, **parts)
    if op.leaderboard:
        backend = board_backend(op.leaderboard, own.plan)
        files["submission.py"] = submission.render(op, backend, contexts[backend], templates)
    interface = describe(op, Names.of(op))
    route = contexts["aiter"]["route"] if own.plan.detour else None
    files["__init__.py"] = templates.render(
        "__init__.py.jinja", op=interface, choices=own.plan.choices, route=route
    )
    warnings = [*warnings, *_stepwise(own.plan), *own.plan.warnings, *own.stale]
    warnings += () if pipelines else unpipelined(op)
    if trained and op.gradient:
        warnings += passes["backward"].stale
        warnings += passes["backward"].plan.warnings if op.gradient.backward else ()
    backward = passes["backward"].alone(templates, backends) if trained else None
    return Build(op, own.plan, files, tuple(warnings), trained, backward)


@dataclass(frozen=True)
class _Planned:
    op: Op
    plan: Plan
    entries: list[records.Entry]
    stale: list[Diagnostic]
    lent: list[Borrowed]

    @classmethod
    def of(
        cls, op: Op, templates: Templates, record: records.Record, trace: Trace, path: Path
    ) -> "_Planned":
        plan = make_plan(op, trace, templates.folders)
        return cls(op, plan, *usable(op, plan, record), borrowed(op, plan, path))

    def backends(self, pipelines: bool) -> list[str]:
        """Gluon is among them with `pipelines` to print, and wherever the spec asks for it."""
        asked = self.plan.choices["nvidia"].backend
        printed = (x for x in PRINTERS if pipelines or x == asked or not BACKENDS[x].pipelines)
        return [*printed, *["aiter"] * bool(self.plan.detour)]

    def context(self, backend: str, fp8: bool = False) -> dict[str, Any]:
        if self.plan.detour and backend == "aiter":
            return aiter.context(self.op, self.plan, self.plan.detour, self.entries, self.lent, fp8)
        return context(self.op, self.plan, backend, self.entries, self.lent, fp8)

    def alone(self, templates: Templates, backends: list[str]) -> Callable[[], Build]:
        """The build of a pass as an op of its own, which only tools need."""

        @cache
        def made() -> Build:
            files = {"reference.py": reference.render(self.op, templates, self.plan.checks)}
            for row in (BACKENDS[x] for x in backends if x in PRINTERS):
                files[row.filename] = templates.render(row.template, **self.context(row.name))
            return Build(self.op, self.plan, files, (*self.plan.warnings, *self.stale))

        return made


def _passes(
    trained: Training, own: _Planned, templates: Templates, trace: Trace, path: Path
) -> dict[str, _Planned]:
    """A forward pass that saves runs with the op's tuning. The backward pass has its own record."""
    backward, passes = trained.backward, {}
    if trained.saves:
        plan = make_plan(trained.forward, _afresh(trace), judged=False)
        entries = [x for x in own.entries if applies(own.op, plan, x.maths, x)]
        passes["saving"] = _Planned(trained.forward, plan, entries, [], own.lent)
    home = beside(path, backward.span.file) if backward.span.file else path
    plan = make_plan(backward, _afresh(trace), judged=bool(backward.span.file))
    found = usable(backward, plan, records.read(home, backward))
    return passes | {"backward": _Planned(backward, plan, *found, borrowed(backward, plan, path))}


def _afresh(trace: Trace) -> Trace:
    """A verifier checks the passes too. Any other trace is of the op alone."""
    return Verifier() if isinstance(trace, Verifier) else untraced


def _stepwise(plan: Plan) -> Iterator[Diagnostic]:
    """One warning for each loop, however many variants its kernel has."""
    for found in {x.loop.span: x for x in plan.stepwise}.values():
        culprit = BriefPrinter(found.kernel).spelled(found.node)
        message = (
            f"the `for` over `{found.loop.name}` runs step by step: `{culprit}` {found.reason}"
        )
        remedy = "docs/recurrences.md has the forms that run in chunks; or remove the `by`"
        yield Diagnostic("W904", message, found.span, remedy)
