"""Solves a triangular system: by its inverse if that fits a tile, and otherwise step by step.

Before:
    in  a: f32[M, 2, 2]
    in  x: f32[M, 2]
    out y: f32[M, 2]
    kernel k {
      parallel m in M {
        axis i, j in 2
        y[m, i] = solve(i, j: a[m, i, j], x[m, i])
      }
    }

After:
    kernel k:
      parallel m in M
      axis i in 2
      axis j in 2
      y[m, i] = sum(j: where(i == where(j % 2 == 0, j + 1, -1), where(j < i, a[m, i, j], 0.0),
        where(i == j, 1.0, 0.0)) * gather(i: x[m, i], j))
"""

from dataclasses import replace
from itertools import count

from codegen.ir.algebra import same_range
from codegen.ir.bounds import at_most, widest
from codegen.ir.build import apply, const, convert, known, reduce
from codegen.ir.derived import Dot, Gather, Iterate, Previous, Product
from codegen.ir.maths import Apply, Expr, Index, Kernel, Let, Solve
from codegen.ir.op import Op
from codegen.ir.walk import find, map_kernel, ordered, rewriter, roots
from codegen.passes.moves import moved, taken

LONGEST_INVERTED = 64


def solves(op: Op) -> Op:
    """Requires that no At is left, and guarantees that no Solve is. Its first axis is held whole.

    Two solves with one matrix share their inverse, since equal nodes are one.
    """
    return replace(op, kernels=tuple(map(_kernel, op.kernels)))


def _is_inverted(node: Solve) -> bool:
    bound = widest(node.axis)
    return bound is not None and 0 < (known(bound) or 0) <= LONGEST_INVERTED


def _kernel(kernel: Kernel) -> Kernel:
    names: list[Let] = []
    found, numbers = find(Solve, *roots(kernel)), count(1)
    held = {node.axis.order for node in found}
    held |= {node.row.axis.order for node in found if _is_inverted(node)}

    def rule(node: Expr) -> Expr:
        if isinstance(node, Index) and node.role == "axis" and node.order in held:
            return replace(node, held="a `solve` runs along it", split=None)
        if isinstance(node, Solve):
            return (
                _by_inverse(node, names) if _is_inverted(node) else _by_steps(node, next(numbers))
            )
        return node

    solved = map_kernel(kernel, rewriter(rule)) if found else kernel
    return replace(solved, body=(*solved.body, *names))


def _move(axis: Index, body: Expr, other: Index) -> Expr:
    """A dot takes the result for a computed value, so only a `precision` line narrows it."""
    return Gather("f32", "gather", axis, body, other)


def _by_inverse(node: Solve, names: list[Let]) -> Expr:
    """From the inverses of the diagonal blocks of one size, two dots give those of twice that.

    Each product is with the whole matrix, so that is rounded once, and only the corners are kept.
    Powers of the matrix would give the same in theory, but they grow far beyond the result.
    """
    i, j = node.axis, node.row.axis
    # The matrix is 0 in the padding of a short range, so the dots need not hide that.
    end = convert(apply("add", j.lo, widest(j) or 0), j.dtype)
    is_short = not at_most(end, j.hi)
    k = replace(j, variant="inner_solve", hi=end if is_short else j.hi)
    matrix = node.row.body
    masks = apply("lt", j, i), apply("gt", _block(i, 1), _block(j, 1))
    while isinstance(matrix, Apply) and matrix.op == "where" and matrix.args[0] in masks:
        matrix = matrix.args[1]  # the mask below does for these too
    row = apply("where", apply("lt", i, i.hi), _block(i, 1), 0) if is_short else _block(i, 1)
    below = apply("where", apply("lt", _block(j, 1), row), matrix, 0.0)

    def in_corner(size: int) -> Expr:
        """The lower left quarter of each diagonal block of 2 * size rows."""
        column = _block(j, size)
        is_left = apply("eq", apply("mod", column, 2), 0)
        return apply("eq", _block(i, size), apply("where", is_left, apply("add", column, 1), -1))

    def times(left: Expr, right: Expr) -> Expr:
        left, right = _move(j, left, k), _move(i, right, k)
        if node.narrow:
            kind = Product(node.narrow, node.narrow, None, bounded=True)
            return Dot("f32", "dot", k, left, right, const(0.0), kind)
        return reduce("sum", k, apply("mul", left, right), node.precision)

    identity = apply("where", apply("eq", _block(i, 1), _block(j, 1)), 1.0, 0.0)
    inverse, size = apply("where", in_corner(1), below, identity), 2
    while size < (known(widest(i) or const(0)) or 0):
        half = times(below, inverse)
        corners = times(inverse, half)
        names += [Let(f"inverse_{size}", inverse), Let(f"product_{size}", _move(i, half, k))]
        names += [Let(f"corners_{size}", corners), Let("below", below)]
        inverse, size = apply("where", in_corner(size), corners, inverse), size * 2
    for other in (x for x in node.body.free - node.row.free - {i} if same_range(x, i)):
        if other.role == "axis" and node.body is apply("where", apply("eq", i, other), 1.0, 0.0):
            return _move(j, inverse, other)
    return reduce("sum", j, apply("mul", inverse, _move(i, node.body, j)), node.precision)


def _block(axis: Index, size: int) -> Expr:
    step = axis if known(axis.lo) == 0 else apply("sub", axis, axis.lo)
    return step if size == 1 else apply("floordiv", step, size)


def _by_steps(node: Solve, number: int) -> Expr:
    """Each element, once it is known, is added to all the later ones."""
    i, j = node.axis, node.row.axis
    step = replace(j, role="for", variant="each", by=None, split=None, held="")
    y = Previous("f32", f"solution{number}", step, ordered(node.free))
    term = apply("mul", moved(j, node.row.body, step), taken(i, y, step))
    update = apply("where", apply("gt", i, step), apply("add", y, term), y)
    return Iterate("f32", "iterate", step, update, y, node.body, const(True))
