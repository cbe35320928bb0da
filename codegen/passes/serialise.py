"""Keeps a plain reduction from adding a third dimension to the tile of a matrix product.

Before:
    in  a: f16[M, K]
    in  b: f16[K, N]
    in  c: f32[M, 4, N]
    out y: f32[M, N]
    kernel k {
      parallel m in M by 64, n in N by 64 {
        axis k in K
        axis s in 4
        y[m, n] = sum(k: a[m, k] * b[k, n]) * max(s: c[m, s, n])
      }
    }

After:
    kernel k:
      parallel m in M by 64
      parallel n in N by 64
      axis k in K
      y[m, n] = dot(k: a[m, k], b[k, n], 0.0) * max(s#each: c[m, s#each, n])
"""

from dataclasses import replace

from codegen.ir.derived import Dot, Gather, Setting, lanes, weight_of
from codegen.ir.maths import Expr, Index, Kernel, Over, Reduce, State
from codegen.ir.op import Op
from codegen.ir.walk import find, map_kernel, rewriter, roots, substitute


def serialise(op: Op) -> Op:
    """Requires dots. A reduction whose result is as large as a dot's, or whose terms are dots,
    takes its terms one at a time: its axis becomes a `for` index. So does one `by 1` whose terms
    are any tiles."""
    return replace(op, kernels=tuple(map(_kernel, op.kernels)))


def _kernel(kernel: Kernel) -> Kernel:
    results = {lanes(dot) for dot in find(Dot, *roots(kernel))}

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Reduce) or node.axis.by not in (None, 1) or weight_of(node):
            return node
        axis = node.axis
        tiled = [x for x in _whole_tiles(node.body) if axis in x.free]
        if axis.by:
            whole = not find(Setting, axis)  # a part of a split axis goes by its tile
            serves = whole and bool(tiled) and all(_is_apart(x, axis) for x in tiled)
        elif tiled:
            serves = _are_batched(tiled, axis)
        else:
            serves = any(result <= lanes(node) for result in results)
        if not serves:
            return node
        serial: Index = replace(axis, variant="each", role="for", by=None)
        return replace(node, axis=serial, body=substitute(node.body, axis, serial))

    return map_kernel(kernel, rewriter(rule)) if results else kernel


def _is_apart(node: Expr, axis: Index) -> bool:
    """Whether a node is computed for each value of the axis alone, with a tile that is left."""
    if isinstance(node, Dot):
        rows, columns = (lanes(x) - {axis} for x in (node.body, node.right))
        return bool(rows - columns and columns - rows)
    return isinstance(node, Over) and node.axis is not axis and not weight_of(node)


def _are_batched(nodes: list[Expr], axis: Index) -> bool:
    """Whether the nodes are dots, and sums of dots, that make one product for each `axis`."""
    inner = {x for node in nodes if isinstance(node, Dot) for x in find(Dot, *node.operands)}
    dots = [node for node in nodes if isinstance(node, Dot) and node not in inner]
    moved = [x for x in nodes if isinstance(x, Gather) and x.axis is not axis]
    plain = all(x in moved or isinstance(x, Dot | Reduce) and not weight_of(x) for x in nodes)
    return plain and bool(dots) and all(axis in dot.body.free & dot.right.free for dot in dots)


def _whole_tiles(body: Expr) -> list[Expr]:
    """The nodes that are computed for a tile of their axes at once."""
    return [*find(Over, body), *find(State, body)]
