"""Decides which sizes each tile may take. The generated file picks among them at the call."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from codegen.ir.algebra import same_range, twin
from codegen.ir.bounds import length, widest
from codegen.ir.build import const, known
from codegen.ir.codes import Unpacked, block_scaled
from codegen.ir.derived import Dot, Gather, Setting, is_lane, label, lanes, spans_member, tile_size
from codegen.ir.maths import Expr, Index, Kernel
from codegen.ir.walk import addresses, find, nodes, roots, stores
from codegen.plan.layout import Kind, Layout

_SMALLEST = 2  # Helion gives tiles of one element another shape
_ROWS, _COLUMNS, _DEPTH, _BYTE_DEPTH = 16, 8, 16, 32  # the least that matrix instructions take
# Triton 3.6 miscompiles a narrower 16-bit dot on Hopper when its rows come from another dot.
CHAINED_COLUMNS = 64
_SCALED_DEPTH = 128  # the terms that the instructions for MXFP4 take


@dataclass(frozen=True)
class Tile:
    """The sizes of one lane: powers of two from `least` to `most`, but no more than it needs."""

    index: Index
    kind: Kind
    extent: Expr | None  # a bound on the index's length, if the call knows one
    least: int
    most: int
    contiguous: bool  # memory runs along it, so it should stay wide
    chained: bool  # it gives the columns of a dot whose rows come from another
    leader: Index | None = None  # the axis whose size it shares
    least_scaled: int = 0  # if it is not 0, `least` on a GPU with instructions for MXFP4

    @property
    def size(self) -> Expr:
        """A literal where there is no choice to make."""
        extent = known(self.extent) if self.kind == "resident" and self.extent else None
        if extent is None or self.chained and extent < CHAINED_COLUMNS:
            return tile_size(self.leader or self.index)
        return const(max(self.least, 1 << (max(int(extent), 1) - 1).bit_length()))

    @property
    def given(self) -> int | None:
        """The size that `by` asks for, raised to the least that works."""
        by = self.index.by
        return max(by, self.least) if isinstance(by, int) and self.kind != "resident" else None


def plan_tiles(kernel: Kernel, layout: Layout) -> dict[str, Tile]:
    """A Tile for each lane, by its label."""
    top = roots(kernel)
    limits = [limit for dot in find(Dot, *top) for limit in _limits(dot, layout)]
    if find(Unpacked, *top):  # Triton 3.6 counts the terms of a shallower dot twice
        limits += [(dot.axis, _BYTE_DEPTH, 64) for dot in find(Dot, *top)]
    contiguous = _contiguous(kernel)
    chained = {label(index) for dot in find(Dot, *top) for index in _chained(dot, layout)}
    # Triton 3.6 crashes for gfx950 on a narrower store of 16-bit values that came from a dot.
    halves = [s for s in stores(kernel) if limits and s.tensor.type.may_be_half]
    packed = {label(index) for s in halves for at in s.subscripts[-1:] for index in lanes(at)}
    tiles = {}
    for name, placement in layout.placements.items():
        index = placement.index
        if is_lane(index):
            mine = [(least, most) for i, least, most in limits if label(i) == name]
            least = max(
                (least for least, _ in mine), default=_ROWS if name in packed else _SMALLEST
            )
            usual = 8192 if index.role == "axis" else 2048 if spans_member(index) else 1024
            most = min((most for _, most in mine), default=usual)
            extent = length(index) if index.fixed else widest(index)
            extent = None if placement.kind == "single" or _configured(extent, index) else extent
            wide = name in contiguous and not mine
            tiles[name] = Tile(
                index, placement.kind, extent, least, max(least, most), wide, name in chained
            )
    return _tied(tiles, find(Gather, *top))


def with_scaled_depths(
    tiles: dict[str, Tile], kernel: Kernel, pinned: Collection[str]
) -> dict[str, Tile]:
    """Deepens the products of MXFP4 whose tiles neither `by` nor the `pinned` knobs decide."""
    dots = find(Dot, *roots(kernel))
    deep = {label(x.axis) for x in dots if any(block_scaled(y, x.axis) for y in (x.body, x.right))}
    deepened = dict(tiles)
    for name, tile in tiles.items():
        free = isinstance(tile.size, Setting) and tile.size.knob.key not in pinned
        if name in deep and tile.kind == "looped" and free and not tile.given:
            deepened[name] = replace(tile, least_scaled=_SCALED_DEPTH)
    return deepened


def _tied(tiles: dict[str, Tile], gathers: list[Gather]) -> dict[str, Tile]:
    """Gives one size to the axes that a value moves between whole, so that it stays in place."""
    groups: dict[str, list[str]] = {}
    for node in gathers:
        other = twin(node.axis, node.place)
        if other and (same_range(node.axis, other) or widest(other) is widest(node.axis)):
            pair = label(node.axis), label(other)
            if all(name in tiles and tiles[name].kind == "resident" for name in pair):
                joined = sorted({x for name in pair for x in groups.get(name, [name])})
                groups |= dict.fromkeys(joined, joined)
    for name, group in groups.items():
        members = [tiles[x] for x in group]
        least, chained = max(x.least for x in members), any(x.chained for x in members)
        tied = replace(tiles[name], leader=members[0].index, extent=members[0].extent)
        tiles[name] = replace(tied, least=least, chained=chained)
    return tiles


def _contiguous(kernel: Kernel) -> set[str]:
    """The indices that memory runs along in the largest accesses, which decide the speed."""
    spans = {address: frozenset().union(*map(lanes, address)) for address in addresses(kernel)}
    largest = (a for a, span in spans.items() if not any(span < other for other in spans.values()))
    return {label(index) for address in largest for at in address[-1:] for index in at.free}


def _configured(extent: Expr | None, index: Index) -> bool:
    """Whether an extent depends on choices of the index's own kernel, which are still open."""
    inside = [] if extent is None or index.fixed else nodes(extent)
    return any(isinstance(node, Setting) for node in inside)


def _chained(dot: Dot, layout: Layout) -> tuple[Index, ...]:
    rows, columns = layout.sides(dot)
    moved = any(find(Dot, x.body) for x in find(Gather, rows) if lanes(x) <= lanes(rows))
    if not (moved or any(lanes(inner) <= lanes(rows) for inner in find(Dot, rows))):
        return ()
    return layout.in_order(lanes(columns) - lanes(rows))[-1:]


def _limits(dot: Dot, layout: Layout) -> list[tuple[Index, int, int]]:
    rows, columns = layout.sides(dot)
    types = [type for type in (dot.product.left, dot.product.right) if type]
    bytewide = len(types) == 2 and all(any(row.bytes <= 1 for row in type.stored) for type in types)
    limits = [(dot.axis, _BYTE_DEPTH if bytewide or dot.product.scaled else _DEPTH, 64)]
    # Helion pads a narrower tile itself, which it can do only in a plain 2-D product.
    narrowest = _COLUMNS if len(lanes(dot)) == 2 else _ROWS
    for side, other, least, most in (
        (rows, columns, _ROWS, 128),
        (columns, rows, narrowest, 256),
    ):
        own = layout.in_order(lanes(side) - lanes(other))
        limits += [(index, least if index is own[-1] else _SMALLEST, most) for index in own]
    return limits
