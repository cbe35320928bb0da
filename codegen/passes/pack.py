"""Numbers the tiles of a batch's ragged ranges through, so that programs can share them evenly.

Before:
    in    cu: i32[B + 1]
    inout y: i32[T]
    kernel k {
      parallel b in B, i in cu[b] .. cu[b + 1] by 16 {
        y[i] = b
      }
    }

After:
    kernel k:
      parallel group in cdiv(B, 128)
      members = group * 128 + member
      slots = where(members < B, cdiv(max(min(max(cu[members + 1], 0), T) - min(max(cu[members],
        0), T), 0), <tile i>), 0)
      parallel slot in sum(member: slots)
      ends = cumsum(member: slots)
      passed = ends <= slot
      members_passed = sum(member: i32(passed))
      b = max(min(group * 128 + members_passed, B - 1), 0)
      place = max(slot - sum(member: where(passed, slots, 0)), 0)
      tiles = cdiv(max(min(max(cu[b + 1], 0), T) - min(max(cu[b], 0), T), 0), <tile i>)
      first_row = min(max(cu[b], 0), T) + min(place, tiles) * <tile i>
      end_row = min(first_row + <tile i>, min(max(cu[b + 1], 0), T))
      parallel i#row in first_row .. end_row by 16
      axis member in 128
      y[i#row] = b
"""

from dataclasses import replace

from codegen.ir.algebra import linear
from codegen.ir.bounds import length, widest
from codegen.ir.build import apply, const
from codegen.ir.derived import PROGRAMS, spans_member, tile_size
from codegen.ir.maths import Expr, Index, Kernel, Let
from codegen.ir.op import Op
from codegen.ir.walk import find, map_kernel, rewriter, roots, stores, substitute
from codegen.passes.batches import GROUP, Group, batch_index
from codegen.passes.common import index_name

_LIST_WORKERS = 4096


def pack(op: Op) -> Op:
    """If a kernel's first range that the call does not know is tiled, and depends on one plain
    index, the kernel runs over slots instead: one for each tile of each range."""
    return replace(op, kernels=tuple(map(_kernel, op.kernels)))


def _kernel(kernel: Kernel) -> Kernel:
    ragged = next((index for index in kernel.parallel if not index.fixed), None)
    batch = batch_index(ragged) if ragged and ragged.by and kernel.guard is None else None
    if not (ragged and batch):
        return kernel
    groups = apply("cdiv", length(batch), GROUP)
    number = Index("i32", index_name(kernel, "group"), "parallel", batch.order, const(0), groups)
    group, tile = Group(kernel, batch, number), tile_size(ragged)
    longest = widest(ragged) if spans_member(ragged) else None
    size = None if longest else _stored_size(kernel, ragged)
    lo, hi = (apply("min", apply("max", x, 0), size) if size else x for x in ragged.operands)
    tiles = apply("cdiv", apply("max", apply("sub", hi, lo), 0), tile)
    slot = Index(
        "i32", index_name(kernel, "slot"), "parallel", ragged.order, const(0), group.total(tiles)
    )

    found = group.find(tiles, slot)
    lo, hi, tiles = (substitute(x, batch, found.member) for x in (lo, hi, tiles))
    place = found.place
    if _is_heavier_later(kernel, ragged):
        place = apply("max", apply("sub", apply("sub", tiles, 1), place), 0)
    first = apply("add", lo, apply("mul", apply("min", place, tiles), tile))
    end = apply("min", apply("add", first, tile), hi)
    row = replace(ragged, variant="row", lo=first, hi=end)

    members = apply("min", length(batch), GROUP)
    workers = apply("mul", members, PROGRAMS)
    if size:  # as many as there are tiles, if the ranges do not overlap
        tiles_in_group = apply("cdiv", apply("cdiv", size, tile), apply("max", groups, 1))
        workers = apply("max", workers, apply("add", tiles_in_group, members))
    if longest:  # one member may hold nearly all, so any group must be able to fill the GPU
        turns = apply("mul", members, apply("cdiv", longest, tile))
        workers = apply("min", turns, apply("mul", PROGRAMS, _LIST_WORKERS))
        kernel = replace(kernel, turns=turns)
    replaced = {batch: [number], ragged: [slot, row]}
    parallel = tuple(x for index in kernel.parallel for x in replaced.get(index, [index]))
    moved = replace(kernel, parallel=parallel, workers=workers)
    moved = map_kernel(moved, rewriter(given={batch: found.member, ragged: row}))
    names = *found.names, Let("tiles", tiles), Let("first_row", first), Let("end_row", end)
    return replace(moved, body=(*moved.body, *names))


def _stored_size(kernel: Kernel, index: Index) -> Expr | None:
    """A size from which on, as below 0, the index's iterations store nothing."""
    sizes = [
        [size for at, size in zip(x.subscripts, x.tensor.shape, strict=True) if at is index]
        for x in stores(kernel)
    ]
    return next((size for size in sizes[0] if all(size in other for other in sizes)), None)


def _is_heavier_later(kernel: Kernel, index: Index) -> bool:
    """Whether another range grows with the index, so that its last tiles should start first."""
    lengths = (linear(apply("sub", x.hi, x.lo)) for x in find(Index, *roots(kernel)))
    return any(form.terms.get((index,), 0) > 0 for form in lengths)
