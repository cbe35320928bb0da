"""`gencode verify`: runs the kernels against the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import torch

from codegen.harness import device as devices
from codegen.harness import modules, prepared, warm
from codegen.harness.against import Oracle, OracleError
from codegen.harness.built import Built, kernel_files, summarise
from codegen.harness.checker import Checker, Report
from codegen.harness.gradients import GradientChecker
from codegen.harness.inputs import SampleError, label, make_inputs
from codegen.ir.op import Case

_FELL_BACK = "; it ran Triton: "


def run(
    build: Built,
    spec_path: Path,
    *,
    backends: Sequence[str] | None = None,
    benches: bool = False,
    against: Oracle | None = None,
) -> bool:
    """Prints a row for each `test` line, or `bench` line too, and back end. True if all pass."""
    op, device = build.op, devices.prepare()
    cases = [*op.tests, *(op.benches if benches else ())]
    if not cases:
        print(f"{op.name}: nothing to verify; add a `test` line that gives its sizes")
        return False
    files = kernel_files(build, backends)
    other = f", against {against.name}" if against else ""
    print(f"{op.name} on {devices.describe(device)}{other}", flush=True)
    warm.compile_cases(op, cases, files.values(), device)
    width = max(len(label(case)) for case in cases)
    passed, reached = True, set()
    for case in cases:
        rows = _verify(build, Path(spec_path), case, files, device, against)
        for backend, (ok, text) in rows.items():
            verdict = "ok  " if ok else "FAIL"
            print(f"  {verdict}  {backend:6}  {label(case):{width}}  {text}", flush=True)
            passed &= ok
            reached |= set() if _FELL_BACK in text else {backend}
    if "aiter" in (backends or ()) and "aiter" not in reached:
        print("  FAIL  aiter   no case reached aiter, so its calls are not verified", flush=True)
        return False
    return passed


def checker_for(build: Built, spec_path: Path, case: Case, device: torch.device) -> Checker:
    """A checker on the spec's sample. Raises SampleError if the case cannot be run."""
    inputs = make_inputs(build.op, case, spec_path, device)
    try:
        return Checker(build.op, case, build.files["reference.py"], inputs)
    except (TypeError, ValueError) as error:  # the call's own checks, such as a `require`
        raise SampleError(str(error)) from error


def _verify(
    build: Built,
    spec_path: Path,
    case: Case,
    files: Mapping[str, str],
    device: torch.device,
    against: Oracle | None,
) -> dict[str, tuple[bool, str]]:
    try:
        checker = checker_for(build, spec_path, case, device)
    except (SampleError, RuntimeError) as error:  # an earlier kernel may have broken the device
        return {"inputs": (False, str(error))}
    try:
        right = against.results(build.op, case, checker.inputs, device) if against else None
    except OracleError as error:
        return {"theirs": (False, str(error))}
    rows, reference = {}, build.files["reference.py"]
    slopes = build.op.gradient and GradientChecker(build.op, case, reference, checker.inputs)
    for backend, text in files.items():
        try:
            module = modules.load(text)
            results = checker.run(module)
            report = checker.compare(results)
            if against and report.passed:
                report = _blamed(checker.compare(results, right), against)
            unchecked = ""
            if slopes and report.passed:
                report, unchecked = _with_gradients(report, slopes, module)
        except Exception as error:  # a kernel's compiler may raise anything
            rows[backend] = False, summarise(error)
        else:
            detail = "; ".join(report.problems) or f"error {report.share:.2f} of tolerance"
            notes = "".join(_FELL_BACK + reason for reason in prepared.refusals(module))
            rows[backend] = report.passed, detail + unchecked + notes
    return rows


def _with_gradients(
    report: Report, slopes: GradientChecker, module: ModuleType
) -> tuple[Report, str]:
    """Autograd keeps all that the reference computes, which a `bench` line may have no room for."""
    try:
        names = ", ".join(slopes.wanted)
    except torch.OutOfMemoryError:
        return report, "; gradients not checked: the reference's do not fit in memory"
    more = slopes.check(module)
    return Report({**report.shares, **more.shares}, more.problems), f", with {names}" * (
        more.passed and bool(names)
    )


def _blamed(report: Report, against: Oracle) -> Report:
    note = f"the kernels follow the spec, so it is the spec that differs from {against.name}"
    return report if report.passed else replace(report, problems=(*report.problems, note))
