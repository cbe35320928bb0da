"""The calls that an op refuses, because its integers could not be exact."""

from collections.abc import Iterator

from codegen.ir.algebra import Form
from codegen.ir.build import apply, chain
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Apply, Expr, Over, Rank
from codegen.ir.op import Op, Require
from codegen.ir.ranges import MARGIN, Width, count, is_data, largest, range_of, results
from codegen.ir.walk import nodes, roots


def limits(op: Op) -> Iterator[Require]:
    """Conditions on sizes and scalar arguments, which every back end and the reference check."""
    inside = [node for kernel in op.kernels for node in nodes(*roots(kernel))]
    computed = [form for node in inside if not is_data(node) for form in _computed(node)]
    ranked = [form for node in inside if isinstance(node, Rank) for form in _ranked(node)]
    counts = (chain("mul", p.ids.shape, 1) for kernel in op.kernels for p in kernel.positions)
    for forms, most, text in (
        (computed, 2**63 - 1, "its arithmetic on sizes, indices and scalars to fit in 64 bits"),
        (ranked, 2**31 - 1, "the integers that it ranks, and their count, to fit in 32 bits"),
        ([range_of(n).up for n in counts], 2**31 - MARGIN, "under 2**31 - 2**20 `positions`"),
    ):
        condition = apply("le", largest(forms), most)
        if not evaluate(condition):
            yield Require(condition, text)


def _computed(node: Expr) -> Iterator[Form]:
    found = list(results(node)) if isinstance(node, Apply) else []
    found += [range_of(node)] if isinstance(node, Over) and node.dtype != "f32" else []
    return (x.size for x in found if x.width is not Width.SMALL)


def _ranked(node: Rank) -> Iterator[Form]:
    """A key has 32 bits for the value and 31 for its position."""
    body = node.body
    if not is_data(node.axis):
        yield count(node.axis)
    if body.dtype != "f32" and not is_data(body):
        yield range_of(body).size
