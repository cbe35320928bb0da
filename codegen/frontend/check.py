"""Syntax tree to Math IR: runs the checks in the order in which they need each other."""

from collections.abc import Mapping
from dataclasses import replace

from codegen.frontend import settings, syntax
from codegen.frontend.accesses import check_accesses
from codegen.frontend.cases import cases
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.frontend.dataflow import check_dataflow
from codegen.frontend.interface import argument_tensors, check_interface
from codegen.frontend.kernels import check_kernel
from codegen.frontend.leaderboard import leaderboard
from codegen.frontend.options import options_of
from codegen.frontend.powers import check_powers
from codegen.frontend.report import Report
from codegen.frontend.samples import sample_file, samples
from codegen.ir.maths import Kernel, Number
from codegen.ir.op import Op


def check(spec: syntax.Spec, overrides: Mapping[str, Number], report: Report) -> Op:
    """The op is whole only if `report` holds no errors afterwards."""
    context = replace(Context.of_op(report), shifts=spec.shifts)
    _check_outline(spec, report)
    op = check_interface(spec, overrides, context)
    kernels = _kernels(spec, op, context)
    op = replace(
        op,
        kernels=kernels,
        precisions=settings.precisions(spec, context),
        tolerances=settings.tolerances(spec, context),
        tests=cases(spec, "test", op, context),
        benches=cases(spec, "bench", op, context),
        sample=sample_file(spec, context),
        samples=samples(spec, op, context),
        schedules=settings.schedules(spec, context),
        backends=settings.backends(spec, context),
        leaderboard=leaderboard(spec, op, context),
    )
    return replace(op, options=options_of(op.params, context))


def _check_outline(spec: syntax.Spec, report: Report) -> None:
    if spec.all(syntax.Broken):
        return
    results = [line for line in spec.all(syntax.Data) if line.role in ("out", "inout")]
    for present, what, remedy in (
        (argument_tensors(spec), "tensor argument", "add one, such as `in x: f32[N]`"),
        (results, "result", "add an `out` or an `inout`, such as `out y: f32[N]`"),
        (spec.all(syntax.Kernel), "kernel", "add `kernel name { parallel i in N { ... } }`"),
    ):
        if not present:
            report.add(Code.INCOMPLETE_OP, spec.span, f"`{spec.name.text}` has no {what}", remedy)


def _kernels(spec: syntax.Spec, op: Op, context: Context) -> tuple[Kernel, ...]:
    report = context.report
    ruled = {line.name.text for line in spec.all(syntax.Precision)} - {"dot"}
    first_of_name: dict[str, syntax.Kernel] = {}
    kernels, flow, order = [], [], 0
    for node in spec.all(syntax.Kernel):
        first = first_of_name.setdefault(node.name.text, node)
        if first is not node:
            message = f"there is already a kernel `{node.name.text}`, on line {first.span.line}"
            report.add(Code.REDECLARED, node.name.span, message, "choose another name")
        checked = check_kernel(node, order, ruled, context)
        flow.append((node, checked.accesses if checked else []))
        if checked:
            check_accesses(checked.accesses, checked.indices, report)
            check_powers(checked.kernel, context.powers, report)
            kernels.append(checked.kernel)
            order += len(checked.indices.by_order)
    check_dataflow(flow, op.tensors, report)
    return tuple(kernels)
