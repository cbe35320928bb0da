"""The bounds of tiles, and the conditions that tell real lanes from padding, as Math IR."""

from collections.abc import Mapping

from codegen.ir.algebra import linear
from codegen.ir.bounds import at_most, below, length, simplify
from codegen.ir.build import apply, chain, convert, known
from codegen.ir.derived import Across, Coarse, Even, TileStart, drivers, label, lanes
from codegen.ir.maths import Apply, Expr, Index, Symbol
from codegen.ir.ranges import Width, may_overrun, width
from codegen.ir.walk import find, flatten, nodes, ordered, rewriter
from codegen.plan.tiles import Tile


class Masks:
    def __init__(self, tiles: Mapping[str, Tile]) -> None:
        self._tiles = tiles

    def size(self, index: Index) -> Expr:
        return self._tiles[label(index)].size

    def hull(self, index: Index) -> tuple[Expr, Expr]:
        """The range that covers an index in every lane of the tiles that it varies with."""
        wide = width(index) is Width.WIDE
        return self.extreme("min", index.lo, wide), self.extreme("max", index.hi, wide)

    def extreme(self, op: str, node: Expr, wide: bool = False) -> Expr:
        """The `min` or `max` of an integer over the real lanes of the current tiles."""
        if not lanes(node):
            return node
        slopes = _slopes(node)
        if slopes is None:
            node = convert(node, "i64") if wide else node
            return Across(node.dtype, op, node)
        ends: dict[Expr, Expr] = {x: x for x in nodes(node) if not lanes(x)}
        for index, rising in slopes.items():
            start, end = self.hull(index)
            if self._tiles[label(index)].kind not in ("resident", "single"):
                start = TileStart(index.dtype, index)
                end = apply("min", apply("add", start, self.size(index)), end)
            ends[index] = apply("sub", end, 1) if rising == (op == "max") else start
        return simplify(rewriter(given=ends)(node))

    def within(self, index: Index) -> Expr | None:
        """Whether a lane is inside the hull. None if it always is."""
        tile, size = self._tiles[label(index)], self.size(index)
        if may_overrun(index):
            return Apply("bool", "short_of", (index, index.hi))
        inside = apply("lt", index, self.hull(index)[1])
        whole = tile.kind == "resident" and not lanes(index.lo) | lanes(index.hi)
        if whole and at_most(apply("add", index.lo, size), index.hi):
            return None
        if whole and (end := _chunked(index, size)):
            return apply("or", inside, Even("bool", end, size))
        if not index.fixed or any(s.kind == "dynamic" for s in find(Symbol, index)):
            return inside
        # The second test is a constant when the kernel is compiled, and then removes the mask.
        count = length(index)
        if tile.kind == "resident":
            return inside if known(size) else apply("or", inside, apply("eq", count, size))
        return apply("or", inside, apply("eq", apply("mod", count, size), 0))

    def within_groups(self, coarse: Coarse) -> Expr:
        """Whether a group begins inside the hull, in a form that leaves loads wide."""
        index, size = coarse.index, self.size(coarse.index)
        ends = flatten("min", self.hull(index)[1])
        if self._tiles[label(index)].kind == "looped" and not drivers(index):
            # No tile crosses the end of a share of a split axis.
            spans = [simplify(apply("sub", end, index.lo)) for end in ends]
            ends = [
                x for x, span in zip(ends, spans, strict=True) if not _in_tiles(span, size)
            ] or ends
        end = chain("min", ends, 0)
        inside = apply(
            "lt", coarse, apply("floordiv" if coarse.whole else "cdiv", end, coarse.step)
        )
        if (
            end.sized
            and _in_tiles(index.lo, size)
            and not any(s.kind == "dynamic" for s in find(Symbol, end))
        ):
            if self._tiles[label(index)].kind == "resident":  # even an empty range has that tile
                return apply("or", inside, apply("eq", simplify(apply("sub", end, index.lo)), size))
            return apply("or", inside, apply("eq", apply("mod", end, size), 0))
        return inside

    def within_both(self, index: Expr, size: Expr) -> Expr | None:
        """For a looped lane with loaded bounds: whether it is inside the hull and in `0 .. size`.

        In this form the GPU's compiler makes it one unsigned comparison.
        """
        if not isinstance(index, Index) or self._tiles[label(index)].kind != "looped":
            return None
        if index.fixed or at_most(0, index) or below(index, size):
            return None
        end = apply("max", apply("min", self.hull(index)[1], size), 0)
        return apply("and", apply("ge", index, 0), apply("lt", index, end))

    def reaches(self, index: Index, end: Expr) -> bool:
        """Whether all of a tile's padding lies at `end` or beyond."""
        if lanes(index.lo) | lanes(index.hi):
            return False
        ends = [end]
        if self._tiles[label(index)].kind == "resident":
            ends.append(apply("add", index.lo, self.size(index)))
        return all(any(at_most(x, hi) for x in ends) for hi in flatten("min", index.hi))

    def varying(self, index: Index) -> list[Expr]:
        """The tests against those bounds that differ among the lanes of other tiles."""
        tests = [apply("ge", index, index.lo)] if lanes(index.lo) else []
        return tests + ([apply("lt", index, index.hi)] if lanes(index.hi) else [])

    def has_gaps(self, axis: Index, beside: frozenset[Index]) -> bool:
        """Whether the hull of an axis, beside other indices, may hold what no iteration reads."""
        varies = lanes(axis.lo) | lanes(axis.hi)
        if any(drivers(index) for index in beside - {axis}):
            return True
        if not (lanes(axis.lo) and lanes(axis.hi)):
            return False  # one lane's range holds all the others
        driver = ordered(varies)[0]
        sliding = _slopes(axis.lo) == _slopes(axis.hi) == {driver: True}
        following = rewriter(given={driver: apply("add", driver, 1)})(axis.lo)
        starts = filter(lanes, flatten("max", following))  # nothing in the hull precedes the others
        return not (sliding and all(at_most(start, axis.hi) for start in starts))

    def stretches(self, axis: Index) -> list[tuple[Expr, Expr, bool]]:
        """Parts a loop into the tiles that need masks and the interior, which needs none."""
        (lo, hi), size = self.hull(axis), self.size(axis)
        parts = []
        if lanes(axis.lo):
            ragged = apply("max", apply("sub", self.extreme("max", axis.lo), lo), 0)
            inner = apply("add", lo, apply("mul", apply("cdiv", ragged, size), size))
            parts.append((lo, apply("min", inner, hi), False))
            lo = inner
        room = self.extreme("min", axis.hi)
        room = room if known(lo) == 0 else apply("sub", room, lo)
        room = room if at_most(0, room) else apply("max", room, 0)
        whole = apply("mul", apply("floordiv", room, size), size)
        middle = whole if known(lo) == 0 else apply("add", lo, whole)
        return [*parts, (lo, middle, True), (middle, hi, False)]


def _in_tiles(node: Expr, size: Expr) -> bool:
    """Whether an integer is a whole number of tiles."""
    return known(node) == 0 or size in flatten("mul", node)


def _chunked(index: Index, size: Expr) -> Expr | None:
    """The length that an index's range is one chunk of, if only the last chunk can be short."""
    step, full = known(size), apply("add", index.lo, size)
    ends = [end for end in flatten("min", index.hi) if not at_most(full, end)]
    if not step or len(ends) != 1 or not ends[0].sized or index.fixed:
        return None
    aligned = all(times % int(step) == 0 for times in linear(index.lo).terms.values())
    return ends[0] if aligned and below(index.lo, ends[0]) else None


def _slopes(node: Expr, rising: bool = True) -> dict[Index, bool] | None:
    """Whether a value rises or falls with each of its lanes, or None if that is not known."""
    if not lanes(node):
        return {}
    match node:
        case Index():
            return {node: rising}
        case Apply(op="add" | "min" | "max" | "sub" as op, args=(a, b)):
            left, right = _slopes(a, rising), _slopes(b, rising != (op == "sub"))
            return None if left is None or right is None or left.keys() & right else left | right
        case Apply(op="mul" | "floordiv" | "cdiv", args=(a, b)) if not lanes(b) and at_most(0, b):
            return _slopes(a, rising)
        case Apply(op="where", args=(test, a, b)) if test.sized:
            left, right = _slopes(a, rising), _slopes(b, rising)
            return (
                None
                if left is None or right is None or left | right != right | left
                else left | right
            )
    return None
