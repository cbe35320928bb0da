"""Whether a `sum` of the spec runs as a dot, and in what precision. The planner is asked."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache

from codegen.diagnostics import SpecError
from codegen.editor.project import Checked
from codegen.ir.derived import Dot
from codegen.ir.maths import Expr, For, Kernel, Reduce
from codegen.ir.op import Op
from codegen.ir.walk import expressions, find, map_kernel, rewriter, roots, statements
from codegen.planner import KernelPlan, Plan, make_plan
from codegen.report.facts import modes_of
from codegen.report.text import precision

_MARK = "'"  # in the name of a `precision` line, where no spec can put it


@lru_cache(maxsize=64)
def describe(checked: Checked, sums: frozenset[Reduce], axes: int) -> str:
    """`sums` are those that one place in the text gives: a def has one for each of its calls."""
    if (op := checked.op) is None:
        return "Whether it is a dot is known in a whole spec without errors."
    parts, plain = [], set(sums)
    try:
        for kernel in op.kernels:
            if chunked := plain.intersection(_in_chunks(checked, kernel)):
                parts.append(_chunk_dots(_plan(checked), op, kernel))
                plain -= chunked
        if (marked := _marked(op, plain, axes)).kernels != op.kernels:
            parts.append(_marked_dots(marked))
    except SpecError as error:
        return f"The spec cannot be planned: {error.diagnostics[0].message}."
    return "\n\n".join(parts) or "No kernel computes this sum."


@lru_cache(maxsize=4)
def _plan(checked: Checked) -> Plan:
    assert checked.op
    return make_plan(checked.op, judged=False)


def _in_chunks(checked: Checked, kernel: Kernel) -> Iterator[Reduce]:
    """These cannot be followed: chunks regroup them, and take a mark for a `precision` line."""
    for loop in statements(kernel.body):
        if isinstance(loop, For) and loop.by not in (None, 1):
            stepwise = {x.loop.order for x in _plan(checked).stepwise}
            if loop.index.order not in stepwise:
                yield from find(Reduce, *(x for s in statements([loop]) for x in expressions(s)))


def _dots(op: Op, kernel: KernelPlan) -> Iterator[tuple[Dot, str]]:
    for dot in find(Dot, *roots(kernel.kernel)):
        yield dot, precision(modes_of(op, kernel.modes[dot.product]))


def _chunk_dots(plan: Plan, op: Op, kernel: Kernel) -> str:
    made = (x for x in plan.kernels if (x.kernel.origin or x.kernel.name) == kernel.name)
    ways = "".join(dict.fromkeys(f"\n- {how}" for x in made for _, how in _dots(op, x)))
    dots = f"has dots that are multiplied in:\n{ways}" if ways else "has no dots."
    return f"Its `for` runs in chunks, which regroups its sums. `{kernel.name}` then {dots}"


def _marked_dots(op: Op) -> str:
    found = dict.fromkeys(
        f"A dot over `{dot.axis.name}`, accumulated in {dot.dtype}. It is multiplied in {how}."
        for kernel in make_plan(op, judged=False).kernels
        for dot, how in _dots(op, kernel)
        if (dot.product.precision or "").startswith(_MARK)
    )
    return "\n\n".join(found) or "Not a dot: a plain reduction, without matrix instructions."


def _marked(op: Op, sums: Collection[Reduce], axes: int) -> Op:
    """Gives the sums copies of their `precision` lines, whose names the passes hand on to a dot."""
    kernels = tuple(_with_marks(op, kernel, sums, axes) for kernel in op.kernels)
    lines = (replace(line, name=_MARK + line.name) for line in op.precisions)
    return replace(op, kernels=kernels, precisions=(*op.precisions, *lines))


def _with_marks(op: Op, kernel: Kernel, sums: Collection[Reduce], axes: int) -> Kernel:
    usual = op.precision_lines(kernel.name).get("dot", "")

    def marked(node: Expr, depth: int) -> Expr:
        if not (depth and isinstance(node, Reduce) and node.op == "sum"):
            return node
        name = _MARK + (node.precision or usual)
        return replace(node, body=marked(node.body, depth - 1), precision=name)

    # From the outside in, since a mark makes new nodes of all those around it.
    for node in reversed([x for x in find(Reduce, *roots(kernel)) if x in sums]):
        kernel = map_kernel(kernel, rewriter(given={node: marked(node, axes)}))
    return kernel
