"""Moves the axes that a kernel only stores along into its grid."""

from collections.abc import Collection
from dataclasses import replace

from codegen.ir.maths import Expr, For, Index, Kernel, Load, Over
from codegen.ir.walk import find, map_kernel, ordered, rewriter, roots, stores


def is_unordered(kernel: Kernel) -> bool:
    """Whether no iteration can see what another stores, in whatever order they run."""
    return not any(isinstance(statement, For) for statement in kernel.body) and _is_apart(kernel)


def _is_apart(kernel: Kernel) -> bool:
    """Whether each tensor has one store, and is read only at that place."""
    written = list(stores(kernel))
    places = {store.tensor: store.subscripts for store in written}
    updates = [x for x in find(Load, *roots(kernel)) if x.tensor in places]
    return (
        len(places) == len(written)
        and all(x.subscripts == places[x.tensor] for x in updates)
        and all(isinstance(at, Index) for x in updates for at in x.subscripts)
    )


def spreadable(kernel: Kernel) -> list[Index]:
    """The axes whose values may each go to a program of its own."""
    stored = [frozenset().union(*(at.free for at in x.subscripts)) for x in stores(kernel)]
    return _unreduced(kernel, frozenset.intersection(*stored)) if is_unordered(kernel) else []


def spreadable_in_loops(kernel: Kernel) -> list[Index]:
    """The same for a kernel with a `for`, whose steps must store to each place in their order."""
    stored = [frozenset(at for at in x.subscripts if isinstance(at, Index)) for x in stores(kernel)]
    return _unreduced(kernel, frozenset.intersection(*stored)) if _is_apart(kernel) else []


def _unreduced(kernel: Kernel, indices: frozenset[Index]) -> list[Index]:
    along = indices - {x.axis for x in find(Over, *roots(kernel))}
    return [index for index in ordered(along) if index.role == "axis" and index.fixed]


def spread(kernel: Kernel, axes: Collection[Index]) -> Kernel:
    def promote(node: Expr) -> Expr:
        if isinstance(node, Index) and node in axes:
            return replace(node, role="parallel", by=node.by or "auto", split=None)
        return node

    return map_kernel(replace(kernel, parallel=(*kernel.parallel, *axes)), rewriter(promote))
