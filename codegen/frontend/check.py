"""Syntax tree to Math IR: runs the checks in the order in which they need each other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.frontend import calls, settings, syntax
from codegen.frontend.accesses import Access, check_accesses
from codegen.frontend.cases import cases
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.frontend.dataflow import check_dataflow
from codegen.frontend.exports import Module
from codegen.frontend.gradients import gradient
from codegen.frontend.interface import argument_tensors, check_interface
from codegen.frontend.kernels import check_kernel
from codegen.frontend.leaderboard import leaderboard
from codegen.frontend.options import options_of
from codegen.frontend.powers import check_powers
from codegen.frontend.report import Report
from codegen.frontend.samples import sample_file, samples
from codegen.ir.maths import Number
from codegen.ir.op import Op


def check(
    spec: syntax.Spec,
    overrides: Mapping[str, Number],
    used: Sequence[Module],
    context: Context,
    backward: Op | None = None,
) -> Op:
    """The op is whole only if the report holds no errors afterwards."""
    _check_outline(spec, context.report)
    op = _kernels(spec, check_interface(spec, overrides, used, context), context, backward)
    own = {tensor.name for tensor in op.tensors if context.globals.get(tensor.name)}
    op = replace(op, gradient=gradient(spec, op, backward, context))
    op = replace(
        op,
        precisions=(*settings.precisions(spec, context), *op.precisions),
        tolerances=calls.in_order(settings.tolerances(spec, op, context), op.tolerances, own),
        tests=cases(spec, "test", op, context),
        benches=cases(spec, "bench", op, context),
        sample=sample_file(spec, context),
        samples=samples(spec, op, context),
        schedules=(*op.schedules, *settings.schedules(spec, op, context)),
        backends=settings.backends(spec, context),
        leaderboard=leaderboard(spec, op, context),
    )
    return replace(op, options=options_of(op.params, context))


def _check_outline(spec: syntax.Spec, report: Report) -> None:
    steps = [*spec.all(syntax.Kernel), *spec.all(syntax.OpCall)]
    only_defs = report.file and not (steps or spec.all(syntax.Data))
    if spec.all(syntax.Broken) or only_defs:
        return
    results = [line for line in spec.all(syntax.Data) if line.role in ("out", "inout")]
    for present, what, remedy in (
        (argument_tensors(spec), "tensor argument", "add one, such as `in x: f32[N]`"),
        (results, "result", "add an `out` or an `inout`, such as `out y: f32[N]`"),
        (steps, "kernel", "add `kernel name { parallel i in N { ... } }`"),
    ):
        if not present:
            report.add(Code.INCOMPLETE_OP, spec.span, f"`{spec.name.text}` has no {what}", remedy)


def _kernels(spec: syntax.Spec, op: Op, context: Context, backward: Op | None) -> Op:
    """With its kernels, and all that its calls bring."""
    report = context.report
    ruled = {line.name.text for line in spec.all(syntax.Precision)} - {"dot"}
    first_of_name: dict[str, syntax.Kernel] = {}
    flow: list[tuple[syntax.Kernel | syntax.OpCall, list[Access]]] = []
    order, declared = 0, op.tensors
    for node in spec.declarations:
        if isinstance(node, syntax.OpCall):
            op, accesses = calls.inline(node, op, order, spec, context)
            flow.append((node, accesses))
            order = max(order, calls.next_order(op.kernels[-1:]))
        if not isinstance(node, syntax.Kernel):
            continue
        first = first_of_name.setdefault(node.name.text, node)
        if first is not node:
            message = f"there is already a kernel `{node.name.text}`, on line {first.span.line}"
            report.add(Code.REDECLARED, node.name.span, message, "choose another name")
        checked = check_kernel(node, order, ruled, context)
        flow.append((node, checked.accesses if checked else []))
        if checked:
            check_accesses(checked.accesses, checked.indices, report)
            check_powers(checked.kernel, context.powers, report)
            op = replace(op, kernels=(*op.kernels, checked.kernel))
            order += len(checked.indices.by_order)
    check_dataflow(flow, declared, report, [x.name for x in backward.inputs] if backward else [])
    return calls.with_marks(op, context)
