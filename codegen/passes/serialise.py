"""Keeps a plain reduction from adding a third dimension to the tile of a matrix product."""

from dataclasses import replace

from codegen.ir.derived import Dot, label, lanes, weight_of
from codegen.ir.maths import Expr, Index, Kernel, Over, Reduce, State
from codegen.ir.op import Op
from codegen.ir.walk import find, map_kernel, rewriter, roots, substitute


def serialise(op: Op) -> Op:
    """Requires dots. A reduction whose result is as large as a dot's takes its terms one at a
    time: its axis becomes a `for` index."""
    return replace(op, kernels=tuple(map(_kernel, op.kernels)))


def _kernel(kernel: Kernel) -> Kernel:
    results = {lanes(dot) for dot in find(Dot, *roots(kernel))}

    def rule(node: Expr) -> Expr:
        if not (isinstance(node, Reduce) and any(result <= lanes(node) for result in results)):
            return node
        axis = node.axis
        if axis.by or weight_of(node) or any(axis in x.free for x in _whole_tiles(node.body)):
            return node
        serial: Index = replace(axis, name=f"{label(axis)}#each", role="for")
        return replace(node, axis=serial, body=substitute(node.body, axis, serial))

    return map_kernel(kernel, rewriter(rule)) if results else kernel


def _whole_tiles(body: Expr) -> list[Expr]:
    """The nodes that are computed for a tile of their axes at once."""
    return [*find(Over, body), *find(State, body)]
