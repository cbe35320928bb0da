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
from codegen.planner import make_plan
from codegen.report.facts import modes_of
from codegen.report.text import precision

_MARK = "'"  # in the name of a `precision` line, where no spec can put it
_CHUNKS = "`gencode explain --chunked` shows the products that its `for` becomes."


@lru_cache(maxsize=64)
def describe(checked: Checked, sums: frozenset[Reduce], axes: int) -> str:
    """`sums` are those that one place in the text gives: a def has one for each of its calls."""
    if checked.op is None:
        return "Whether it is a dot is known once the spec has no errors."
    op = _marked(checked.op, sums, axes)
    if op.kernels == checked.op.kernels:
        return "No kernel computes this sum."
    try:
        plan = make_plan(op, judged=False)
    except SpecError as error:
        return f"The spec cannot be planned: {error.diagnostics[0].message}."
    found = dict.fromkeys(
        f"A dot over `{dot.axis.name}`, multiplied in "
        f"{precision(modes_of(op, kernel.modes[dot.product]))}, and accumulated in {dot.dtype}."
        for kernel in plan.kernels
        for dot in find(Dot, *roots(kernel.kernel))
        if (dot.product.precision or "").startswith(_MARK)
    )
    stepwise = {x.loop.span for x in plan.stepwise}
    loops = (x for x in _loops_over(checked.op, sums) if x.by and x.index.span not in stepwise)
    if any(loops):
        return "\n\n".join([*found, f"It is rewritten to run in chunks: {_CHUNKS}"])
    return "\n\n".join(found) or "Not a dot: a plain reduction, without matrix instructions."


def _loops_over(op: Op, sums: Collection[Reduce]) -> Iterator[For]:
    for loop in (x for kernel in op.kernels for x in statements(kernel.body)):
        if isinstance(loop, For):
            inside = (x for statement in statements(loop.body) for x in expressions(statement))
            if any(x in sums and loop.index in x.free for x in find(Reduce, *inside)):
                yield loop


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
