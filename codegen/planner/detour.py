"""Plans the way through an op that takes the library's calls."""

from collections.abc import Sequence
from dataclasses import replace

from codegen.ir.walk import reads, writes
from codegen.library.calls import Call
from codegen.planner.kernels import plan_kernels
from codegen.planner.plans import Detour, KernelPlan, Plan


def plan_detour(plan: Plan, calls: Sequence[Call]) -> Detour:
    """Puts each call, and the rest of its kernel, in that kernel's place, and drops idle ones."""
    whole, steps = plan, list[KernelPlan | Call]()
    replaced = {call.kernel: call for call in calls}
    for kernel in plan.kernels:
        if kernel.part and kernel.kernel.origin in replaced:
            continue
        call = replaced.pop(kernel.kernel.name, None)
        steps.append(call or kernel)
        if call and call.rest:
            tensors = (*whole.op.tensors, call.result.tensor)
            rest = plan_kernels(replace(whole.op, tensors=tensors, kernels=(call.rest,)))
            op = replace(rest.op, kernels=(*whole.op.kernels, *rest.op.kernels))
            whole = replace(whole, op=op, kernels=(*whole.kernels, *rest.kernels))
            steps += rest.kernels
    assert not replaced, "the passes keep the name of a kernel for its last part"
    needed = {tensor for tensor in whole.op.tensors if tensor.role in ("out", "inout")}
    live: list[KernelPlan | Call] = []
    for step in reversed(steps):
        if isinstance(step, Call):
            needed |= {view.tensor for view in step.inputs.values()}
        elif needed.intersection(writes(step.kernel)):
            needed |= {*reads(step.kernel), *writes(step.kernel)}
        else:
            continue
        live.insert(0, step)
    needed -= {call.result.tensor for call in calls}
    allocated = tuple(tensor for tensor in whole.op.tensors if tensor in needed)
    return Detour(whole, tuple(live), allocated, tuple(calls))
