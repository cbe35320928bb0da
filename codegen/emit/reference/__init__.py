"""Prints reference.py from the unscheduled Math IR."""

from collections.abc import Sequence
from dataclasses import replace

from codegen.emit.checks import describe_check
from codegen.emit.gradients import by_autograd
from codegen.emit.host import Host
from codegen.emit.interface import describe
from codegen.emit.names import Names
from codegen.emit.reference.kernel import Function, function_name, print_kernel
from codegen.emit.templates import Templates
from codegen.ir.maths import Kernel
from codegen.ir.op import Op
from codegen.planner.plans import CheckPlan

__all__ = ["function_name", "render"]


def render(op: Op, templates: Templates, checks: Sequence[CheckPlan] = ()) -> str:
    names = Names.of(op)
    host = Host(names)
    made = [tensor for tensor in op.tensors if tensor.role in ("out", "tmp")]
    reports = dict.fromkeys(x.check.report for x in checks)
    for report in reports:
        names.declare(report.name)
    checked = replace(op, tensors=(*op.tensors, *reports))

    def function(kernel: Kernel) -> Function:
        mine = (x.check for x in checks if x.subject == kernel.name)
        before = [describe_check(x, function(x.kernel), host) for x in mine]
        return replace(print_kernel(checked, kernel, names.child()), checks=before)

    return templates.render(
        "reference.py.jinja",
        op=replace(describe(op, names), rule=by_autograd(op)),
        allocations=[
            (names[t.name], host.allocated(t, (0,) * max(len(t.shape), 1)), host.dtype(t.type))
            for t in made
        ],
        kernels=list(map(function, op.kernels)),
    )
