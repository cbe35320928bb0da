"""Decides which pieces of a backward pass share a kernel."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, groupby

from codegen.gradients.flows import has_product, products
from codegen.gradients.pieces import Piece, Workshop
from codegen.ir.build import cast
from codegen.ir.derived import lanes
from codegen.ir.maths import Expr, For, Kernel, Load, Reduce, State, Store
from codegen.ir.op import Op
from codegen.ir.typical import typical_tile
from codegen.ir.walk import find, map_body, reads, rewriter, roots, stores, writes
from codegen.passes.common import unused

_MOST_HELD = 192 * 128  # elements: three quarters of the registers of four warps


def fused(shop: Workshop, pieces: Sequence[Piece]) -> list[Kernel]:
    """Each piece joins the kernel on its grid that has most of its products, of those that come
    after all that it depends on."""
    done: list[Piece] = []
    for piece in _largest_first(shop, pieces):
        after = max(
            (n + 1 for n, x in enumerate(done) if _depends(piece.kernel, x.kernel)), default=0
        )
        hosts, own = (x for x in done[after:] if _fits(shop, piece, x)), _products(piece.kernel)
        host = max(hosts, key=lambda x: len(own & _products(x.kernel)), default=None)
        if host is None:
            done.append(replace(piece))
        else:
            is_named = "grad" in host.kernel.name or host.kernel.name == host.source
            name = (host if is_named else piece).kernel.name
            body = (*host.kernel.body, *piece.kernel.body)
            host.kernel = replace(host.kernel, name=name, body=body)
    names: list[str] = []
    for piece in done:
        names.append(unused(piece.kernel.name, names))
    return [replace(x.kernel, name=name, origin=None) for x, name in zip(done, names, strict=True)]


def _largest_first(shop: Workshop, pieces: Sequence[Piece]) -> Iterator[Piece]:
    """Of a chunk's, so that the small ones find the kernel that has most of their products."""
    for (source, alone), group in groupby(pieces, lambda x: (x.source, x.alone)):
        run = list(group)
        is_free = not any(_depends(b.kernel, a.kernel) for a, b in combinations(run, 2))
        if is_free and not alone and shop.chunked_kernel(source):
            run.sort(key=lambda x: -_held(shop.op, _products(x.kernel)))
        yield from run


def _depends(kernel: Kernel, earlier: Kernel) -> bool:
    clash = {x.tensor for x in kernel.body if isinstance(x, Store) and x.add}
    clash |= {x.tensor for x in earlier.body if isinstance(x, Store) and x.add}
    written = set(writes(earlier))
    return bool(written.intersection(reads(kernel)) or written & clash & set(writes(kernel)))


def _fits(shop: Workshop, piece: Piece, host: Piece) -> bool:
    a, b = piece.kernel, host.kernel
    same = (piece.source, a.parallel, a.positions) == (host.source, b.parallel, b.positions)
    same = same and a.guard is b.guard
    ours, theirs = map(_products, (a, b))
    gains = not (ours and theirs) or bool(ours & theirs)  # or it only crowds the registers
    if same and ours and theirs and (source := shop.chunked_kernel(piece.source)):
        # A chunk's tiles take longer to load than to multiply.
        looped = any(isinstance(x, For) for x in source.body)
        gains = not looped or ours <= theirs or _held(shop.op, ours | theirs) <= _MOST_HELD
    return same and gains and not (piece.alone or host.alone)


def _held(op: Op, found: set[Reduce]) -> int:
    """The elements of the totals of these products, and of two that go into those."""
    sizes = {x: math.prod(typical_tile(op, lane) for lane in lanes(x)) for x in found}
    inner = sorted(size for x, size in sizes.items() if not x.axis.by)
    return sum(size for x, size in sizes.items() if x.axis.by) + sum(inner[-2:])


def _products(kernel: Kernel) -> set[Reduce]:
    return products(*roots(kernel))


def in_loops(pieces: Sequence[Piece]) -> list[Piece]:
    """A piece that needs only the vars of the last loop joins that. It then takes them from
    registers, and shares the loop's loads and products."""
    done: list[Piece] = []
    for piece in pieces:
        earlier = [x for x in done if x.source == piece.source and _loops(x.kernel)]
        fed = [x for x in earlier if set(writes(x.kernel)).intersection(reads(piece.kernel))]
        if len(fed) == 1 and fed[0] is earlier[-1]:
            later = {y for x in done[done.index(fed[0]) + 1 :] for y in writes(x.kernel)}
            is_free = later.isdisjoint([*reads(piece.kernel), *writes(piece.kernel)])
            if is_free and (joined := _joined(fed[0].kernel, piece.kernel)):
                fed[0].kernel = joined
                continue
        done.append(replace(piece))
    return done


def _loops(kernel: Kernel) -> list[For]:
    return [x for x in kernel.body if isinstance(x, For)]


def _joined(host: Kernel, kernel: Kernel) -> Kernel | None:
    loop, *others = _loops(host)
    steps = [x for x in kernel.parallel if x not in host.parallel]
    fits = len(steps) == 1 and len(kernel.parallel) == len(host.parallel) + 1
    if others or not fits or host.positions or not loop.index.fixed or _loops(kernel):
        return None
    if any(x.add for x in stores(kernel)) or not any(map(has_product, roots(kernel))):
        return None
    kept = {x.tensor: x for x in loop.body if isinstance(x, Store) and isinstance(x.value, State)}
    given: dict[Expr, Expr] = {}
    for element in (x for x in find(Load, *roots(kernel)) if x.tensor in writes(host)):
        if not (store := kept.get(element.tensor)):
            return None
        pairs = zip(element.subscripts, store.subscripts, strict=True)
        moved = [(a, b) for a, b in pairs if a is not b]
        if [a for a, _ in moved] != steps:
            return None
        given |= {element: cast(store.tensor.type, store.value), steps[0]: moved[0][1]}
    if not given:
        return None
    longer = replace(loop, body=(*loop.body, *map_body(kernel.body, rewriter(given=given))))
    return replace(host, body=tuple(longer if x is loop else x for x in host.body))
