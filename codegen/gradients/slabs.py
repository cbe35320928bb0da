"""Makes and uses a large operand a slab at a time, so that it is never stored whole."""

from collections.abc import Iterator
from dataclasses import replace

from codegen.gradients.pieces import Workshop, with_tensors
from codegen.ir.bounds import length
from codegen.ir.build import apply, known, load
from codegen.ir.cost import shape_of
from codegen.ir.maths import Expr, Index, Kernel, Load, Reduce, Store, Tensor
from codegen.ir.types import TYPES
from codegen.ir.walk import find, map_kernel, ordered, reads, rewriter, roots, stores, writes

SLABS = 7  # each costs three kernels to compile
_ALIGNMENT = 256


def in_slabs(shop: Workshop, kernels: list[Kernel]) -> list[Kernel]:
    """An operand whose readers cannot follow a slab stays whole."""
    for tensor in shop.large:
        users = [x for x in kernels if tensor in (*writes(x), *reads(x))]
        sizes = [shape_of(tensor, case) for case in shop.op.benches[:1]] or [
            tuple(range(len(tensor.shape)))
        ]
        dim = max(range(len(tensor.shape)), key=sizes[0].__getitem__)
        alongs = [_along(x, tensor, dim) for x in users]
        if not users or None in alongs or not _are_apart(kernels, users, tensor):
            continue
        made = _Slabs(shop, tensor, dim).kernels(users, list(filter(None, alongs)))
        last = kernels.index(users[-1])
        kernels = [*(x for x in kernels[:last] if x not in users), *made, *kernels[last + 1 :]]
    return kernels


def _are_apart(kernels: list[Kernel], users: list[Kernel], tensor: Tensor) -> bool:
    """Whether they can all wait for the last, and take turns."""
    span = kernels[kernels.index(users[0]) : kernels.index(users[-1]) + 1]
    return not any(
        set(writes(user)).intersection([*reads(other), *writes(other)]) - {tensor}
        for user in users
        for other in span
        if other is not user
    )


def _along(kernel: Kernel, tensor: Tensor, dim: int) -> Index | None:
    """The index of a kernel that runs along a dimension: its own, or that of one outermost sum."""
    places = {x.subscripts[dim] for x in find(Load, *roots(kernel)) if x.tensor == tensor}
    places |= {x.subscripts[dim] for x in stores(kernel) if x.tensor == tensor}
    index = places.pop()
    if places or not isinstance(index, Index) or known(index.lo) != 0 or kernel.positions:
        return None
    if any(index in x.range_free for x in find(Index, *roots(kernel))):
        return None
    if index in kernel.parallel:
        return index
    sums = _sums(kernel, index)
    addressed = any(index in at.free for x in stores(kernel) for at in x.subscripts)
    bound = [x for x in find(Expr, *roots(kernel)) if getattr(x, "axis", None) is index]
    plain = all(x.op == "sum" and _sums_in(x) == 1 for x in sums) and bound == sums
    placed = all(i.fixed and i in kernel.parallel for x in sums for i in x.free)
    whole = all(x.free == set(kernel.parallel) for x in sums)
    return index if plain and placed and whole and not addressed else None


def _sums(kernel: Kernel, index: Index) -> list[Reduce]:
    return [x for x in find(Reduce, *roots(kernel)) if x.axis is index]


def _sums_in(node: Reduce) -> int:
    return sum(x.axis is node.axis for x in find(Reduce, node))


class _Slabs:
    def __init__(self, shop: Workshop, whole: Tensor, dim: int) -> None:
        self._shop, self._whole, self._dim, self._size = shop, whole, dim, whole.shape[dim]
        self._width = apply("mul", apply("cdiv", self._size, SLABS * _ALIGNMENT), _ALIGNMENT)
        shape = (*whole.shape[:dim], apply("min", self._width, self._size), *whole.shape[dim + 1 :])
        self._slab = shop.tensors[shop.tensors.index(whole)] = replace(whole, shape=shape)
        self._totals: dict[Expr, Load] = {}  # of the slabs so far, for each sum along them

    def kernels(self, users: list[Kernel], alongs: list[Index]) -> Iterator[Kernel]:
        for n in range(SLABS):
            for kernel, index in zip(users, alongs, strict=True):
                if index not in kernel.parallel:
                    kernel = self._added_up(kernel, index, n)
                made = with_tensors(self._narrowed(kernel, index, n), {self._slab.name: self._slab})
                yield replace(made, name=f"{kernel.name}_slab_{n + 1}")

    def _added_up(self, kernel: Kernel, index: Index, n: int) -> Kernel:
        """Only the last slab makes the kernel's own stores."""
        sums = _sums(kernel, index)
        for node in (x for x in sums if x not in self._totals):
            at = ordered(node.free)
            total = self._shop.tmp(
                f"{kernel.name}_sum", TYPES["f32"], list(map(length, at)), zeroed=True
            )
            self._totals[node] = load(
                total, *(apply("sub", x, x.lo) if known(x.lo) != 0 else x for x in at)
            )
        if n == SLABS - 1:
            return map_kernel(
                kernel, rewriter(given={x: apply("add", self._totals[x], x) for x in sums})
            )
        totals = ((x, self._totals[x]) for x in sums)
        return replace(
            kernel, body=tuple(Store(t.tensor, t.subscripts, x, add=n > 0) for x, t in totals)
        )

    def _narrowed(self, kernel: Kernel, index: Index, n: int) -> Kernel:
        start = apply("mul", self._width, n) if n > 1 else self._width if n else index.lo
        end = apply("min", apply("mul", self._width, n + 1), self._size)
        part = replace(index, lo=start, hi=end)

        def placed(at: tuple[Expr, ...]) -> tuple[Expr, ...]:
            return *at[: self._dim], apply("sub", part, start) if n else part, *at[self._dim + 1 :]

        def rule(node: Expr) -> Expr:
            if isinstance(node, Load) and node.tensor == self._whole:
                return replace(node, subscripts=placed(node.subscripts))
            if isinstance(node, Index) and node not in kernel.parallel:
                return replace(node, split=1)  # a wide form of each would be too many kernels
            return node

        if index not in kernel.parallel:
            part = replace(part, split=1)
        made = map_kernel(kernel, rewriter(rule, {index: part}))
        body = (
            replace(x, subscripts=placed(x.subscripts)) if x.tensor == self._whole else x
            for x in stores(made)
        )
        return replace(made, body=tuple(body))
