"""Plans a second form of a kernel, whose programs share its long axis, and share it evenly."""

import math
from collections.abc import Container
from dataclasses import replace
from itertools import takewhile

from codegen.ir.demand import demands
from codegen.ir.derived import Dot, drivers, label
from codegen.ir.maths import Expr, For, Index, Kernel, Over, Reduce, Scan
from codegen.ir.op import Op
from codegen.ir.typical import typical_extent
from codegen.ir.walk import find, map_kernel, rewriter, roots
from codegen.passes.chunks.form import Obstacle
from codegen.passes.chunks.parts import in_parts
from codegen.passes.shares import balanced_over
from codegen.passes.spread import spread, spreadable
from codegen.passes.unwanted import only_when
from codegen.plan.schedules import follows
from codegen.planner.kernels import plan_kernels
from codegen.planner.plans import KernelPlan, Plan, Wide

_SHORT = 512  # an axis that is no longer at the bench sizes is not worth sharing out
_WIDER = "`{}` with more programs, for calls at which it has too few."
_BALANCED = "`{}` with more parts for a long range than for a short one."


def widen(written: Op, plan: Plan, kept: Container[str]) -> Plan:
    """The kernels named in `kept` get no second form."""
    op, names = plan.op, [kernel.kernel.name for kernel in plan.kernels]
    kernels = dict(zip(names, plan.kernels, strict=True))
    wanted = demands(written)
    for kernel in (only_when(x, wanted) for x in written.kernels if x.name not in kept):
        earlier = plan.kernels[: names.index(kernel.name)]
        parts = [*takewhile(lambda x: x.part, reversed(earlier))][::-1]
        ragged = tuple(label(i) for i in find(Index, *roots(kernel)) if balanced_over(kernel, i))
        if parts:  # the sort behind `positions` has no second form
            found = (kernel, ragged) if ragged and not kernel.positions else None
        elif loops := [x for x in kernel.body if isinstance(x, For) and x.split == "auto"]:
            found = None if _is_scheduled(written, kernel) else (kernel, (loops[0].index.name,))
        else:
            found = _wider(written, kernel, kernels[kernel.name])
        if not found:
            continue
        name = f"{kernel.name}_wide"
        while any(other.startswith(name) for other in names):
            name += "r"
        comment = (_BALANCED if parts else _WIDER).format(kernel.name)
        wider = replace(found[0], name=name, comment=comment, origin=follows(kernel), balanced=True)
        made = _planned(op, wider)
        if made and (any(x.part for x in made.kernels) or wider.parallel != kernel.parallel):
            wide = Wide(
                tuple(planned.launched_whole for planned in made.kernels),
                made.op.tensors[len(op.tensors) :],
                found[1],
                (*(x.kernel.name for x in parts), kernel.name),
            )
            kernels[kernel.name] = replace(kernels[kernel.name], wide=wide)
            op, names = made.op, [*names, name]
    return replace(plan, kernels=tuple(kernels.values()))


def _planned(op: Op, kernel: Kernel) -> Plan | None:
    kernels = [kernel]
    if any(isinstance(x, For) and x.split for x in kernel.body):
        try:
            op, kernels = in_parts(op, replace(kernel, balanced=False))
        except Obstacle:
            return None
    return plan_kernels(replace(op, kernels=tuple(kernels)))


def _is_scheduled(op: Op, kernel: Kernel) -> bool:
    return any(line.kernel == follows(kernel) for line in op.schedules)


def _is_open(op: Op, kernel: Kernel) -> bool:
    """Whether the spec leaves it to the planner, and its grid is known at the call."""
    return (
        not _is_scheduled(op, kernel)
        and not any(index.split for index in find(Index, *roots(kernel)))
        and not any(isinstance(statement, For) for statement in kernel.body)
        and all(index.fixed for index in kernel.parallel)
        and not kernel.positions
    )


def _wider(op: Op, kernel: Kernel, planned: KernelPlan) -> tuple[Kernel, tuple[str, ...]] | None:
    """With its long axes in the grid, or else the longest split. Also the labels of those."""
    is_staged = planned.kernel.origin != kernel.origin  # it only packs what another has stored
    if is_staged or not _is_open(op, kernel):
        return None

    def extent(axis: Index) -> float:
        return typical_extent(op, axis) or math.inf

    looped = (x.index for x in planned.layout.placements.values() if x.kind == "looped")
    long = {
        label(i): extent(i) for i in looped if extent(i) > _SHORT and not drivers(i) and i.by != 1
    }
    if axes := [axis for axis in spreadable(kernel) if label(axis) in long]:
        return spread(kernel, axes), tuple(map(label, axes))
    reductions = find(Over, *roots(planned.kernel))
    reduced = {label(node.axis) for node in reductions} & long.keys()
    # A result along another long reduction would be stored whole, as a product's scores would.
    inner = {
        label(node.axis)
        for node in reductions
        if isinstance(node, Scan)
        or isinstance(node, Reduce | Dot)
        and reduced.intersection(map(label, node.free))
    }
    name = max(sorted(reduced - inner), key=long.__getitem__, default=None)

    def split(node: Expr) -> Expr:
        if isinstance(node, Index) and node.role == "axis" and label(node) == name:
            return replace(node, by=node.by or "auto", split="auto")
        return node

    return (map_kernel(kernel, rewriter(split)), (name,)) if name else None
