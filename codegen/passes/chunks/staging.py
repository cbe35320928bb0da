"""Moves what no state goes into out of a loop over chunks, to a kernel that takes all at once."""

from dataclasses import dataclass, replace

from codegen.ir.bounds import length
from codegen.ir.build import apply, const, convert, known, load, reduce, scan, whole_number
from codegen.ir.derived import lanes
from codegen.ir.maths import Cast, Expr, For, Index, Kernel, Let, Load, State, Store, Tensor
from codegen.ir.op import Op
from codegen.ir.types import TYPES
from codegen.ir.walk import (
    expressions,
    find,
    map_body,
    map_kernel,
    nodes,
    ordered,
    reached,
    rewriter,
    roots,
    statements,
    substitute,
)
from codegen.passes.chunks.chunk import Chunk, is_costly
from codegen.passes.chunks.scratch import from_zero, scratch
from codegen.passes.common import index_name, unused


@dataclass(frozen=True)
class Slots:
    """Numbers a batch's chunks through, for ranges that the call does not know."""

    batch: Index | None
    count: Expr  # that the scratch has room for
    first: Expr  # of the batch's member
    fits: Expr
    slot: Index
    found: dict[Expr, Expr]  # the member and the chunk that a slot is for
    names: tuple[Let, ...]


@dataclass(frozen=True)
class Staged:
    tensors: tuple[Tensor, ...]
    prepare: Kernel
    loop: For
    slots: Slots | None


def grid_of(kernel: Kernel, loop: For) -> frozenset[Index] | None:
    """The `parallel` indices that scratch can go by, if a loop's chunks can be numbered."""
    plain = frozenset(x for x in kernel.parallel if x.fixed and not x.by)
    index = loop.index
    if kernel.positions or all(getattr(x, "index", None) is not index for x in kernel.body):
        return None
    ragged = len(index.range_free) < 2 and index.range_free <= plain and spanned(loop)
    return plain if index.fixed or ragged and not find(State, index) else None


def clamped(loop: For) -> Index:
    """A loaded range, cut to the tensor that it runs along. Nothing in it then needs 64 bits."""
    size = spanned(loop)[0][1]
    ends = (apply("min", apply("max", end, 0), size) for end in loop.index.operands)
    lo, hi = (end if end.dtype == "i32" else whole_number(end) for end in ends)
    return replace(loop.index, dtype="i32", lo=lo, hi=hi)


def spanned(loop: For) -> list[tuple[Load, Expr]]:
    """The loads that a loop's index runs along, each with the size of that dimension."""
    used = [x for statement in statements([loop]) for x in expressions(statement)]
    dimensions = ((x, zip(x.subscripts, x.tensor.shape, strict=True)) for x in find(Load, *used))
    return [(x, size) for x, pairs in dimensions for at, size in pairs if at is loop.index]


def stage(op: Op, kernel: Kernel, written: For, loop: For, chunk: Chunk) -> Staged | None:
    """`loop` is what became of `written`, and `kernel` holds it."""
    values = _prepared(loop, chunk)
    if not values:
        return None
    slots = None if written.index.fixed else slots_of(kernel, written, chunk)
    outer, inner = _around(kernel, written, values, slots)
    middle = (chunk.number, chunk.number.hi) if slots is None else (slots.slot, slots.count)
    grid = [*((x, length(x)) for x in outer), middle, *((x, length(x)) for x in inner)]
    names = {
        x.value: x.name for x in (*reversed(loop.body), *chunk.names.values()) if isinstance(x, Let)
    }
    stores: list[Store] = []
    for value in values:
        axes = sorted(ordered(lanes(value)), key=lambda x: x is not chunk.step)
        places = [*grid, *((x, const(chunk.size) if x is chunk.step else length(x)) for x in axes)]
        type = value.type if isinstance(value, Cast) else TYPES["f32"]
        op, tensor = scratch(op, kernel, names.get(value, "factor"), type, (n for _, n in places))
        stores.append(Store(tensor, tuple(from_zero(x) for x, _ in places), value))
    place = rewriter(given={slots.slot: apply("add", slots.first, chunk.number)} if slots else {})
    loads: dict[Expr, Expr] = {x.value: load(x.tensor, *map(place, x.subscripts)) for x in stores}
    (staged,) = map_body([loop], rewriter(given=loads))
    assert isinstance(staged, For)
    lets = [x for x in loop.body if isinstance(x, Let)]
    prepare = _prepare(op, kernel, [x for x, _ in grid], [*lets, *stores], chunk, slots)
    return Staged(tuple(x.tensor for x in stores), prepare, staged, slots)


def _prepared(loop: For, chunk: Chunk) -> list[Expr]:
    """The largest values that are worth storing: the chunk's tiles, and numbers for each step."""

    def is_stored(node: Expr) -> bool:
        fits = node in chunk.tiles or lanes(node) <= {chunk.step}
        ready = fits and node.dtype == "f32" and chunk.is_ready(node)
        return ready and chunk.number in reached(node) and is_costly(node)

    used = [x for s in loop.body for x in expressions(s)] + [x.update for x in loop.carries]
    inside = nodes(*used, enter=lambda x: not (isinstance(x, Index) or is_stored(x)))
    # Vectors go first, so that no register holds their operands while the matrices are made.
    return sorted(filter(is_stored, inside), key=lambda x: chunk.place in x.free)


def _around(
    kernel: Kernel, written: For, values: list[Expr], slots: Slots | None
) -> tuple[list[Index], list[Index]]:
    """The indices that go before the chunk's, and those that go after it as they do in memory."""
    needed = frozenset().union(*map(reached, values)) - {slots.batch if slots else None}
    later: set[Index] = set()
    for access, _ in spanned(written):
        place = next(k for k, at in enumerate(access.subscripts) if written.index in at.free)
        later.update(x for at in access.subscripts[place + 1 :] for x in at.free)
    indices = [x for x in kernel.parallel if x in needed]
    return [x for x in indices if x not in later], [x for x in indices if x in later]


def slots_of(kernel: Kernel, written: For, chunk: Chunk) -> Slots:
    """There is room for ranges that lie within their tensor, and that do not overlap in it."""
    batch = next(iter(written.index.range_free), None)
    access, size = spanned(written)[0]
    count, mine = apply("cdiv", size, chunk.size), chunk.number.hi
    order = max(index.order for index in find(Index, *roots(kernel)))
    if batch:
        apart = any(batch in x.free and written.index not in x.free for x in access.subscripts)
        count = apply("mul" if apart else "add", count, length(batch))
    slot = Index(count.dtype, index_name(kernel, "slot"), "parallel", order + 1, const(0), count)
    inside = apply("and", apply("ge", written.index.lo, 0), apply("le", written.index.hi, size))
    if batch is None:
        return Slots(None, count, const(0), inside, slot, {chunk.number: slot}, ())
    member = replace(batch, name=index_name(kernel, "member"), role="axis", order=order + 2)
    each = substitute(mine, batch, member)
    passed = apply("le", scan("cumsum", member, each), slot)
    first, skipped = (
        reduce("sum", member, apply("where", test, each, 0))
        for test in (apply("lt", member, batch), passed)
    )
    owner: Expr = reduce("sum", member, passed)
    owner = convert(owner if known(batch.lo) == 0 else apply("add", batch.lo, owner), batch.dtype)
    number = apply("sub", slot, skipped)
    number = apply("min", apply("max", number, 0), apply("cdiv", size, chunk.size))
    fits = apply("and", inside, apply("le", apply("add", first, mine), count))
    names = {"chunks": each, "passed": passed, "first_slot": first, "fits": fits}
    names |= {batch.name: owner, chunk.number.name: number}
    lets = tuple(Let(name, value) for name, value in names.items())
    return Slots(batch, count, first, fits, slot, {batch: owner, chunk.number: number}, lets)


def _prepare(
    op: Op,
    kernel: Kernel,
    grid: list[Index],
    body: list[Let | Store],
    chunk: Chunk,
    slots: Slots | None,
) -> Kernel:
    def held(node: Expr) -> Expr:
        if not (isinstance(node, Index) and node.role == "axis" and node.order in vectors):
            return node
        if chunk.is_tiled:
            return replace(node, by=node.by or "auto")
        return replace(node, held="a chunk's products run along it")

    loops = (x for x in kernel.body if isinstance(x, For))
    vectors = {x.order for loop in loops for carry in loop.carries for x in carry.state.along}
    name = unused(f"{kernel.name}_prepare", (x.name for x in op.kernels))
    comment = f"What `{kernel.name}` needs of each chunk, and no state goes into."
    outer = [x for x in kernel.body if isinstance(x, Let)]
    made = Kernel(name, tuple(grid), (*outer, *body), comment=comment, span=kernel.span)
    given: dict[Expr, Expr] = {chunk.number: replace(chunk.number, role="parallel")}
    given = slots.found if slots else given
    made = map_kernel(replace(made, origin=kernel.origin or kernel.name), rewriter(given=given))
    made = replace(made, body=(*(slots.names if slots else ()), *made.body))
    return map_kernel(made, rewriter(held))
