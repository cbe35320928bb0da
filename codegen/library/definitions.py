"""The tensors whose every element one store defines, so that a load can be replaced by it."""

from dataclasses import dataclass

from codegen.ir.algebra import linear
from codegen.ir.build import known
from codegen.ir.maths import Expr, For, Index, Kernel, Rank, Store, Tensor
from codegen.ir.op import Op
from codegen.ir.walk import find, reads, stores, writes


@dataclass(frozen=True)
class Definition:
    kernel: Kernel
    store: Store
    summed: tuple[Index, ...]  # the indices that a `+=` adds over


def is_plain(index: Expr) -> bool:
    """Whether it is an index from 0 up to a size."""
    return isinstance(index, Index) and index.fixed and known(index.lo) == 0 and index.role != "for"


def is_unit(subscript: Expr, size: Expr) -> bool:
    return known(subscript) == 0 and known(size) == 1


def covers(store: Store) -> bool:
    """Whether a store reaches each element of its tensor, with an index for each dimension."""
    pairs = [p for p in zip(store.subscripts, store.tensor.shape, strict=True) if not is_unit(*p)]
    return (
        store.when is None
        and store.tensor.when is None
        and len({at for at, _ in pairs}) == len(pairs)
        and all(
            isinstance(at, Index) and is_plain(at) and linear(at.hi) == linear(size)
            for at, size in pairs
        )
    )


def definitions(op: Op) -> dict[Tensor, Definition]:
    """Leaves out a tensor if what it is made from changes later."""
    written = [store.tensor for kernel in op.kernels for store in stores(kernel)]
    found = {}
    for place, kernel in enumerate(op.kernels):
        later = {tensor for other in op.kernels[place:] for tensor in writes(other)}
        if later.intersection(reads(kernel)) or any(isinstance(s, For) for s in kernel.body):
            continue
        for store in stores(kernel):
            alone = written.count(store.tensor) == 1 and not store.tensor.in_place
            if alone and (definition := _definition(kernel, store)):
                found[store.tensor] = definition
    return found


def _definition(kernel: Kernel, store: Store) -> Definition | None:
    ids = [positions.value for positions in kernel.positions]
    if not covers(store) or not all(map(is_plain, [*kernel.parallel, *ids])):
        return None
    if len(set(ids)) < len(ids) or set(ids) & set(store.subscripts) or find(Rank, store.value):
        return None
    summed = tuple(i for i in kernel.parallel if i not in store.subscripts and i not in ids)
    return Definition(kernel, store, summed) if store.add or not summed else None
