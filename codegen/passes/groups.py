"""Loads what a group of elements shares, such as a scale, once for the group.

Before:
    in  x: f32[M, 64]
    in  s: f32[M, 2]
    out y: f32[M, 64]
    kernel k {
      parallel m in M by 8 {
        axis n in 64
        y[m, n] = x[m, n] * (s[m, n // 32] + 1)
      }
    }

After:
    kernel k:
      parallel m in M by 8
      axis n in 64
      y[m, n] = x[m, n] * Repeated(n per 32, s[m, n per 32] + 1.0)
"""

from dataclasses import replace

from codegen.ir.build import const, known
from codegen.ir.derived import Coarse, Dot, Repeated, drivers, lanes
from codegen.ir.maths import Apply, Cast, Expr, Index, Kernel, Load, Over
from codegen.ir.multiples import Multiples
from codegen.ir.op import Op
from codegen.ir.walk import addresses, find, map_kernel, nodes, reads, rebuild, rewriter, roots


def groups(op: Op) -> Op:
    """Requires dots. A load that moves with a tiled index only by `index // 2 ** n` takes a tile
    of the groups, as does the arithmetic on it. Addresses are left as they are, and so are the
    scales of a dot's result, which `lower/scales.py` sees to."""
    multiples = Multiples.of(op)
    return replace(op, kernels=tuple(_kernel(kernel, multiples) for kernel in op.kernels))


def _kernel(kernel: Kernel, multiples: Multiples) -> Kernel:
    top = roots(kernel)
    sides = [side for dot in find(Dot, *top) for side in (dot.body, dot.right)]
    placing = find(Load, *find(Index, *top), *(at for x in addresses(kernel) for at in x))
    least = 1 if any(tensor.type.coded for tensor in reads(kernel)) else 2
    loads = (x for x in find(Load, *sides or top) if not x.tensor.in_place)
    wanted = {load for load in loads if len(lanes(load)) >= least} - set(placing)

    def rule(node: Expr) -> Expr:
        if isinstance(node, Load) and node in wanted:
            return _grouped(node, multiples)
        return _hoisted(node) if isinstance(node, Apply | Cast) else node

    return map_kernel(kernel, rewriter(rule))


def _grouped(load: Load, multiples: Multiples) -> Expr:
    bound = find(Apply, *find(Over, *load.subscripts))
    for quotient in (x for x in find(Apply, *load.subscripts) if x not in bound):
        step = int(known(quotient.args[-1]) or 0) if quotient.op == "floordiv" else 0
        found = step > 1 and step.bit_count() == 1 and multiples.coarse(quotient.args[0], step)
        if found and found[1].dtype == quotient.dtype and _moves_only_by(load, quotient, found[0]):
            inner = rewriter(given={quotient: found[1]})(load)
            assert isinstance(inner, Load)
            return Repeated(load.dtype, found[0], _grouped(inner, multiples))
    return load


def _moves_only_by(load: Load, quotient: Expr, coarse: Coarse) -> bool:
    index = coarse.index
    moving = [x for x in nodes(load, enter=lambda x: index in x.free) if index in x.free]
    return (
        all(isinstance(x, Apply | Cast | Load | Index) for x in moving)
        and not any(index in drivers(other) for other in load.free)
        and index not in rewriter(given={quotient: const(0)})(load).free
    )


def _hoisted(node: Expr) -> Expr:
    """An operator whose operands are all the same within a group is applied to the groups."""
    coarse = next((x.coarse for x in node.operands if isinstance(x, Repeated)), None)
    inner = []
    for operand in node.operands:
        if isinstance(operand, Repeated) and operand.coarse is coarse:
            inner.append(operand.value)
        elif coarse and not lanes(operand):
            inner.append(operand)
        else:
            return node
    return Repeated(node.dtype, coarse, _hoisted(rebuild(node, tuple(inner)))) if coarse else node
