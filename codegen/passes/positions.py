"""Turns `positions` into a sort and a plain range over the sorted rows.

Before:
    in  ids: i32[M]
    in  w: f32[E]
    out y: f32[M]
    kernel k {
      parallel e in E, m in positions(ids, e) {
        y[m] = w[e]
      }
    }

After:
    tmp ids_order: i32[M]
    tmp ids_starts: i32[E]
    tmp ids_counts: i32[E]
    kernel sort_ids:
      parallel e in E
      axis flat in M by auto
      match = ids[flat] == e
      start = sum(flat: i32(0 <= ids[flat] and ids[flat] < e))
      count = sum(flat: i32(match))
      row = start + cumsum(flat: i32(match)) - 1
      ids_starts[e] = start
      ids_counts[e] = count
      ids_order[row] = flat when match
    kernel k:
      parallel slot in M // 1 + E
      e = max(sum(owner: i32(ids_starts[owner] // 1 + owner <= slot)) - 1, 0)
      first_row = ids_starts[e] + (slot - (ids_starts[e] // 1 + e)) * 1
      end_row = min(first_row + 1, ids_starts[e] + ids_counts[e])
      only when first_row < end_row
      axis owner in E
      m = max(ids_order[first_row], 0)
      y[m] = w[e]
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from codegen.ir.bounds import length
from codegen.ir.build import apply, chain, const, known, load, present, reduce, scan
from codegen.ir.derived import tile_size
from codegen.ir.maths import Expr, For, Index, Kernel, Let, Positions, Statement, Store, Tensor
from codegen.ir.op import Op
from codegen.ir.types import TYPES
from codegen.ir.walk import map_kernel, rewriter, writes
from codegen.passes.common import index_name, tensor_name, unused


@dataclass(frozen=True)
class _Sorted:
    """The flat positions of an id tensor in order of id, and each id's stretch of them."""

    order: Tensor
    starts: Tensor
    counts: Tensor


def positions(op: Op) -> Op:
    """Guarantees that no kernel has a `positions` range.

    When the id is a parallel index, one kernel sorts the positions for all who use them, and the
    users launch a tile for each stretch of rows with one id. Any other range visits every
    position and stores only where the id matches.
    """
    sorts: dict[tuple[Tensor, Expr, Expr], _Sorted] = {}
    kernels: list[Kernel] = []
    for kernel in op.kernels:
        if found := next((p for p in kernel.positions if _sortable(p)), None):
            assert isinstance(found.value, Index)
            key = found.ids, found.value.lo, found.value.hi
            if key not in sorts:
                sort = sorts[key] = _declare(found.ids, found.value, partial(tensor_name, op))
                op = replace(op, tensors=(*op.tensors, sort.order, sort.starts, sort.counts))
                name = unused(f"sort_{found.ids.name}", (k.name for k in [*op.kernels, *kernels]))
                kernels.append(_sort(name, found.ids, found.value, sorts[key]))
            kernel = _grouped(kernel, found, found.value, sorts[key])
        kernels.append(_filtered(kernel))
        sorts = {key: value for key, value in sorts.items() if key[0] not in writes(kernel)}
    return replace(op, kernels=tuple(kernels))


def _sortable(found: Positions) -> bool:
    value = found.value
    return isinstance(value, Index) and value.fixed


def _declare(ids: Tensor, group: Index, name: Callable[[str], str]) -> _Sorted:
    sizes = {"order": _count(ids), "starts": length(group), "counts": length(group)}
    return _Sorted(
        *(
            Tensor(name(f"{ids.name}_{role}"), "tmp", TYPES["i32"], (size,), most=_count(ids))
            for role, size in sizes.items()
        )
    )


def sorted_rows(found: Positions, name: Callable[[str], str]) -> tuple[Kernel, tuple[Tensor, ...]]:
    """The kernel that sorts positions by their id, and its order, starts and counts."""
    assert isinstance(found.value, Index)
    sort = _declare(found.ids, found.value, name)
    kernel = _sort(f"group_{found.ids.name}", found.ids, found.value, sort)
    return kernel, (sort.order, sort.starts, sort.counts)


def _count(ids: Tensor) -> Expr:
    return chain("mul", present(ids), 1)


def unflatten(flat: Expr, ids: Tensor) -> list[Expr]:
    subscripts = []
    for size in reversed(ids.shape[1:]):
        subscripts.append(apply("mod", flat, size))
        flat = apply("floordiv", flat, size)
    return [flat, *reversed(subscripts)]


def _sort(name: str, ids: Tensor, group: Index, sort: _Sorted) -> Kernel:
    """A stable counting sort, with one program for each id."""
    mine = replace(group, order=0, by=None)
    flat = Index("i32", unused("flat", [mine.name]), "axis", 1, const(0), _count(ids), "auto")
    at = mine if known(mine.lo) == 0 else apply("sub", mine, mine.lo)
    value = load(ids, *unflatten(flat, ids))
    match = apply("eq", value, mine)
    start = reduce("sum", flat, apply("and", apply("le", mine.lo, value), apply("lt", value, mine)))
    count = reduce("sum", flat, match)
    row = apply("sub", apply("add", start, scan("cumsum", flat, match)), 1)
    body: tuple[Statement, ...] = (
        *(Let(name, x) for name, x in dict(match=match, start=start, count=count, row=row).items()),
        Store(sort.starts, (at,), start),
        Store(sort.counts, (at,), count),
        Store(sort.order, (row,), flat, when=match),
    )
    return Kernel(name, (mine,), body, comment=f"Sorts the positions of {ids.name} by their id.")


def _grouped(kernel: Kernel, found: Positions, group: Index, sort: _Sorted) -> Kernel:
    """Id x owns the tiles from starts[x] // tile + x on, which leaves room for its ragged one."""
    head, groups = found.indices[0], length(group)
    tile: Expr = tile_size(head) if head.by else const(1)
    slots = apply("add", apply("floordiv", _count(found.ids), tile), groups)
    slot = Index("i32", index_name(kernel, "slot"), "parallel", group.order, const(0), slots)
    other = Index("i32", index_name(kernel, "owner"), "axis", group.order, const(0), groups)

    def first_slot(at: Expr) -> Expr:
        return apply("add", apply("floordiv", load(sort.starts, at), tile), at)

    at = apply(
        "max", apply("sub", reduce("sum", other, apply("le", first_slot(other), slot)), 1), 0
    )
    start = load(sort.starts, at)
    first = apply("add", start, apply("mul", apply("sub", slot, first_slot(at)), tile))
    end = apply("min", apply("add", first, tile), apply("add", start, load(sort.counts, at)))
    row = replace(head, variant="row", lo=first, hi=end)
    position = apply("max", load(sort.order, row if head.by else first), 0)
    values: dict[Expr, Expr] = {group: at if known(group.lo) == 0 else apply("add", at, group.lo)}
    values |= zip(found.indices, unflatten(position, found.ids), strict=True)

    place = kernel.parallel.index(head)
    before = [index for index in kernel.parallel[:place] if index is not group]
    split_at = next((n for n, index in enumerate(before) if index.range_free), len(before))
    after = kernel.parallel[place + len(found.indices) :]
    names = [Let(index.name, values[index]) for index in (group, *found.indices)]
    names += [Let("position", position), Let("first_row", first), Let("end_row", end)]
    moved = replace(
        kernel,
        parallel=(*before[:split_at], slot, *before[split_at:], *[row] * bool(head.by), *after),
        positions=tuple(p for p in kernel.positions if p is not found),
        guard=apply("lt", first, end),
    )
    moved = map_kernel(_bounded(moved, found), rewriter(given=values))
    return replace(moved, body=(*moved.body, *names))


def _bounded(kernel: Kernel, found: Positions) -> Kernel:
    """Says in each range that a position lies in its tensor, which a load of it will not show."""
    pairs = zip(found.indices, found.ids.shape, strict=True)
    clamped: dict[Expr, Expr] = {i: apply("min", i, apply("sub", size, 1)) for i, size in pairs}

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Index):
            return node
        clamp = rewriter(given={index: clamped.get(index, index) for index in node.range_free})
        return replace(node, lo=clamp(node.lo), hi=clamp(node.hi))

    return map_kernel(kernel, rewriter(rule))


def _filtered(kernel: Kernel) -> Kernel:
    if not kernel.positions:
        return kernel
    matches = [apply("eq", load(p.ids, *p.indices), p.value) for p in kernel.positions]
    untiled = {index.order for p in kernel.positions for index in p.indices[1:]}

    def guard(statement: Statement) -> Statement:
        if isinstance(statement, For):
            return replace(statement, body=tuple(map(guard, statement.body)))
        if isinstance(statement, Store):
            conditions = [*matches, *([statement.when] if statement.when else [])]
            return replace(statement, when=chain("and", conditions, True))
        return statement

    def untile(node: Expr) -> Expr:
        return replace(node, by=None) if isinstance(node, Index) and node.order in untiled else node

    guarded = replace(
        kernel, body=tuple(map(guard, kernel.body)), positions=(), filters=tuple(matches)
    )
    return map_kernel(guarded, rewriter(untile))
