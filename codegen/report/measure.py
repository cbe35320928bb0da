"""Runs two versions of an op side by side, for `gencode diff --run`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType

import torch

from codegen.driver import Build
from codegen.harness import device as devices
from codegen.harness import modules, timing
from codegen.harness.built import kernel_files, summarise
from codegen.harness.checker import Checker, Report, Results
from codegen.harness.gradients import GradientChecker, gradients
from codegen.harness.inputs import arguments, label
from codegen.harness.tolerance import distance
from codegen.harness.verify import checker_for
from codegen.ir.backends import BACKENDS, PRINTED
from codegen.ir.op import Case

Version = tuple[Build, Path]  # the path is where its `sample` is looked for


@dataclass(frozen=True)
class _Run:
    error: str
    passed: bool = False
    results: Results = field(default_factory=dict)
    us: float | None = None


def run(old: Version, new: Version, backends: Sequence[str] | None = None) -> bool:
    """Prints a row for each of the new spec's cases and back end. True if the new one passes."""
    op, device = new[0].op, devices.prepare()
    cases = [(case, False) for case in op.tests]
    cases += [(case, True) for case in op.benches if device.type == "cuda"]
    if not cases:
        print(f"{op.name}: nothing to run; add a `test` line that gives its sizes")
        return False
    timed = "" if device.type == "cuda" else "; timing needs a GPU"
    print(f"on {devices.describe(device)}, with each error as a share of its tolerance{timed}")
    width, passed = max(len(label(case)) for case, _ in cases), True
    for case, timing_too in cases:
        for backend in backends or [x for x in kernel_files(new[0]) if x in PRINTED]:
            before, after = (_run(*x, backend, case, device, timing_too) for x in (old, new))
            parts = [f"error {before.error} -> {after.error}", *_moved(before, after)]
            if before.us and after.us:
                ratio = after.us / before.us
                parts.append(f"time {before.us:.1f} -> {after.us:.1f} us ({ratio - 1:+.0%})")
            print(f"  {backend:6}  {label(case):{width}}  {'; '.join(parts)}", flush=True)
            passed &= after.passed
    return passed


def _run(
    build: Build, path: Path, backend: str, case: Case, device: torch.device, timed: bool
) -> _Run:
    op, text = build.op, build.files.get(BACKENDS[backend].filename)
    if text is None or any(size.name not in case.sizes for size in op.sizes):
        return _Run("(cannot run this case)")
    try:
        checker, module = checker_for(build, path, case, device), modules.load(text)
        results = checker.run(module)
        report = checker.compare(results)
        call = partial(modules.entry(module, op.name), *arguments(op, checker.inputs))
        us = timing.graph_us(call) if timed else None
        slopes, more = (
            _gradients(build, checker, module) if op.gradient and not timed else ({}, None)
        )
        if more:
            report = Report({**report.shares, **more.shares}, (*report.problems, *more.problems))
    except Exception as error:  # a kernel's compiler may raise anything
        return _Run(f"FAIL ({summarise(error)})")
    visible = {t.name: results[t.name] for t in op.tensors if t.role in ("out", "inout")}
    error_text = f"{report.share:.3g}" + ("" if report.passed else f" FAIL ({report.problems[0]})")
    return _Run(error_text, report.passed, visible | slopes, us)


def _gradients(build: Build, checker: Checker, module: ModuleType) -> tuple[Results, Report]:
    op, inputs = build.op, checker.inputs
    found = gradients(op, modules.entry(module, op.name), inputs)
    return found, GradientChecker(op, checker.case, build.files["reference.py"], inputs).compare(
        found
    )


def _moved(before: _Run, after: _Run) -> list[str]:
    """How far the results are from each other, in relative L2."""
    parts = []
    for name, old in before.results.items():
        new = after.results.get(name)
        if new is not None and new.shape == old.shape:
            gap = distance(new.float(), old.float()).double().norm().item()
            size = old.double().nan_to_num(0, 0, 0).norm().item()
            share = gap / size if size else math.inf
            parts.append(f"{name} moved by {share:.2g}" if gap else f"{name} is the same")
    return parts
