"""Warns where the generated code does far more work than the op needs, whatever its config."""

import math
from collections.abc import Container, Iterator

from codegen.diagnostics import Diagnostic, Span
from codegen.ir.cost import Iterations, kernel_cost
from codegen.ir.maths import Const, For, Kernel, Let, Over, Rank, Solve, Store
from codegen.ir.op import Case, Op
from codegen.ir.walk import find, roots
from codegen.plan.schedules import follows
from codegen.planner.plans import Plan
from codegen.planner.work import Work, work_of

_FAR = 100  # times the least, in flops and bytes together
_NOTICEABLE = 1e8
_LARGE, _SMALL = 2048, 8


def wasted(written: Op, plan: Plan, chunked: Container[str]) -> Iterator[Diagnostic]:
    """The `chunked` kernels are meant to do more flops than their steps would."""
    case = _case(written)
    heavy = [x for x in work_of(plan, case) if x.cost.flops + x.cost.bytes > _NOTICEABLE]
    least = sum(_least(written, kernel, case) for kernel in written.kernels) if heavy else 0
    sizes = ", ".join(f"{name} = {size}" for name, size in case.sizes.items())
    for kernel in (kernel for kernel in written.kernels if kernel.name not in chunked):
        mine = [x for x in heavy if follows(x.kernel.kernel) == kernel.name]
        worst = max(mine, key=lambda x: x.cost.flops + x.cost.bytes, default=None)
        if worst and (ratio := (worst.cost.flops + worst.cost.bytes) / max(least, 1)) > _FAR:
            times = f"{round(ratio, 1 - int(math.log10(ratio))):,.0f}"
            message = f"`{kernel.name}` does about {times} times the least work"
            yield Diagnostic(
                "W903", message + f", at {sizes}" * bool(sizes), *_cause(kernel, worst)
            )


def _case(op: Op) -> Case:
    """The largest `bench` line. Without one, sizes are large unless every `test` has them small."""
    if op.benches:
        return max(op.benches, key=lambda case: math.prod(case.sizes.values()))
    sizes = {}
    for size in op.sizes:
        tested = max((case.sizes[size.name] for case in op.tests), default=_LARGE)
        sizes[size.name] = tested if 0 < tested <= _SMALL and size.kind == "size" else _LARGE
    return Case(sizes, {type.name: type.options[0] for type in op.types})


def _least(op: Op, kernel: Kernel, case: Case) -> float:
    """Any reduction, not only a sum, has to look at each of its terms."""
    cost, ranges = kernel_cost(op, kernel, case), Iterations(kernel, case)
    terms = sum(ranges.iterations(x.body.free | {x.axis}) for x in find(Over, *roots(kernel)))
    for node in find(Solve, *roots(kernel)):  # an inverse takes the cube of its length
        terms += ranges.iterations(node.free | {node.row.axis}) * ranges.length(node.axis)
    return max(cost.flops, terms) + cost.bytes


def _cause(kernel: Kernel, work: Work) -> tuple[Span, str]:
    """The first statement that asks for the heaviest loops, and what to do about it."""
    names = [index.name for index in work.heaviest]
    found = [(x.span, node) for x in _statements(kernel.body) for node in find(Over, x.value)]
    if any(index.order < 0 and index.name == "rank" for index in work.heaviest):
        ranked = [(span, node) for span, node in found if isinstance(node, Rank)]
        spans = [span for span, node in ranked if not isinstance(node.rank, Const)]
        remedy = "each rank costs a pass over the axis: bound the ranks by a small const"
        return next(iter(spans or [span for span, _ in ranked]), kernel.span), remedy
    spans = [span for span, node in found if [node.axis.name] == names[-1:]]
    remedy = "it is worked out again and again: store it in a `tmp`, in a kernel of its own"
    if not spans:
        remedy = "give the `parallel` indices a `by`; `gencode explain` shows the loops"
    return next(iter(spans), kernel.span), remedy


def _statements(body: tuple[object, ...]) -> Iterator[Let | Store]:
    for statement in body:
        if isinstance(statement, For):
            yield from _statements(statement.body)
        elif isinstance(statement, Let | Store):
            yield statement
