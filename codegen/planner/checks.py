"""Names and plans the kernels that check bounds."""

from collections.abc import Iterator
from dataclasses import replace

from codegen.ir.checks import Check, checks
from codegen.ir.op import Op
from codegen.passes.common import tensor_name, unused
from codegen.passes.unwanted import unwanted
from codegen.planner.kernels import plan_kernels
from codegen.planner.plans import CheckPlan, Plan

_COMMENT = "Looks for loaded subscripts of `{}` that are out of range, under GENCODE_CHECK_BOUNDS."


def plan_checks(written: Op, plan: Plan) -> Iterator[CheckPlan]:
    """Each runs before the first of the kernels that the passes made of the one that it checks."""
    names = [kernel.kernel.name for kernel in plan.kernels]
    first, taken = 0, list(names)
    for kernel in unwanted(written).kernels:
        for check in checks(kernel, tensor_name(plan.op, f"{kernel.name}_strays")):
            taken.append(unused(f"check_{kernel.name}", taken))
            named = replace(check.kernel, name=taken[-1], comment=_COMMENT.format(kernel.name))
            yield _plan(written, replace(check, kernel=named), kernel.name, names[first])
        first = names.index(kernel.name) + 1


def _plan(written: Op, check: Check, subject: str, before: str) -> CheckPlan:
    alone = replace(written, tensors=(*written.tensors, check.report), kernels=(check.kernel,))
    (planned,) = plan_kernels(replace(alone, schedules=())).kernels
    return CheckPlan(check, planned.launched_whole, subject, before)
