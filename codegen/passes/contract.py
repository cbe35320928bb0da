"""Finds the sums that a matrix instruction can do.

Before:
    in  a: f16[M, K]
    in  b: f16[K, N]
    in  c: f32[M, N]
    out y: f32[M, N]
    kernel k {
      parallel m in M by 64, n in N by 64 {
        axis k in K
        y[m, n] = c[m, n] + sum(k: a[m, k] * b[k, n])
      }
    }

After:
    kernel k:
      parallel m in M by 64
      parallel n in N by 64
      axis k in K
      y[m, n] = dot(k: a[m, k], b[k, n], c[m, n])
"""

from collections import Counter
from dataclasses import replace
from itertools import product as cartesian

from codegen.ir.algebra import twin
from codegen.ir.bounds import widest
from codegen.ir.build import apply, cast, const, convert, known, reduce
from codegen.ir.derived import (
    Dot,
    Gather,
    InFp8,
    Product,
    Weight,
    drivers,
    is_lane,
    lanes,
    weight_of,
)
from codegen.ir.maths import (
    Apply,
    Cast,
    Expr,
    For,
    Index,
    Kernel,
    Load,
    Over,
    Reduce,
    Statement,
    Store,
)
from codegen.ir.op import Op
from codegen.ir.types import STORED, TYPES, Type
from codegen.ir.typical import typical_tile
from codegen.ir.walk import find, map_kernel, nodes, ordered, rewriter, roots
from codegen.passes.common import Factor, factors, partition, product

_FP8_RANGE = 240.0  # both flavours reach it
_MOST_SHAPES = 8
_BLOCK_SCALED = {TYPES["fp4"], TYPES["e8m0"]}


def contract(op: Op) -> Op:
    """Requires canonical sums. Makes a Dot of each sum whose factors fall into two tiles.

    A factor that fits either tile joins the computed or the smaller one, so that the other stays
    a raw load. `x + dot` becomes the dot's accumulator. A `+=` of such a product sums over a
    tiled `parallel` index that its address ignores: that Dot is of one tile.
    """
    return replace(op, kernels=tuple(_contracted(op, kernel) for kernel in op.kernels))


def _contracted(op: Op, kernel: Kernel) -> Kernel:
    contraction = _Contraction(op, op.precision_lines(kernel.origin or kernel.name))
    kernel = map_kernel(kernel, rewriter(contraction.rewrite))
    return _accumulate(replace(kernel, body=contraction.adds(kernel.body, kernel.parallel)))


def stored_type(node: Expr) -> Type | None:
    """The type that a value is held in without loss, unless it is computed."""
    if (
        isinstance(node, Load)
        and node.dtype == "f32"
        or isinstance(node, Load | Cast)
        and _narrow(node)
    ):
        return node.tensor.type if isinstance(node, Load) else node.type
    if isinstance(node, Apply) and node.op == "mul":  # a power of two adds no digits
        return TYPES["fp4"] if {*map(stored_type, node.args)} == _BLOCK_SCALED else None
    return None


def _narrow(node: Load | Cast) -> bool:
    type = node.tensor.type if isinstance(node, Load) else node.type
    return type.generic or STORED[type.name].bytes < 4


class _Contraction:
    def __init__(self, op: Op, lines: dict[str, str]) -> None:
        self._op, self._lines = op, lines
        self._modes = {line.name: line.modes for line in op.precisions}

    def rewrite(self, node: Expr) -> Expr:
        if not (isinstance(node, Reduce) and node.op == "sum"):
            return node
        return self._contract(node, node.body, depth=3) or node

    def adds(self, body: tuple[Statement, ...], around: tuple[Index, ...]) -> tuple[Statement, ...]:
        done = []
        for statement in body:
            if isinstance(statement, For):
                inner = self.adds(statement.body, (*around, statement.index))
                statement = replace(statement, body=inner)
            elif isinstance(statement, Store) and statement.add:
                dots = (self._added(statement, index, around) for index in filter(is_lane, around))
                statement = replace(statement, value=next(filter(None, dots), statement.value))
            done.append(statement)
        return tuple(done)

    def _added(self, store: Store, index: Index, around: tuple[Index, ...]) -> Expr | None:
        """What a tile of an index adds, if that is a dot whose operands can hide what it skips."""
        address = frozenset().union(*(at.free for at in store.subscripts))
        if index in address or drivers(index) or store.value.dtype != "f32":
            return None
        driven = [x for x in (*around, *ordered(address)) if index in drivers(x)]
        if any(is_lane(x) and x not in address or drivers(x) != {index} for x in driven):
            return None
        if store.when and lanes(store.when) > {index}:
            return None
        inside, outside = partition(factors(store.value), lambda part: index in part.value.free)
        name = self._lines.get(store.tensor.name)
        total = reduce("sum", index, product(inside, "f32"), name)
        if not inside or (found := self._contract(total, total.body, depth=3)) is None:
            return None
        for dot in (dot for dot in find(Dot, found) if dot.axis is index):
            if dot.product.scaled or not lanes(dot) <= address:
                return None
            if not all(lanes(x) <= lanes(dot) for x in driven):
                return None
        return product([Factor(found), *outside], "f32")

    def _contract(self, node: Reduce, body: Expr, depth: int) -> Expr | None:
        if isinstance(body, Apply) and body.op in ("add", "sub") and depth:
            terms = [self._contract(node, term, depth - 1) for term in body.args]
            return apply(body.op, terms[0], terms[1]) if terms[0] and terms[1] else None
        sides = self._sides(node.axis, factors(body))
        if sides is None:
            return None
        left, right = (product(side, node.dtype) for side in sides)
        left, right = _beside(left, right), _beside(right, left)
        types = stored_type(left), stored_type(right)
        if drivers(node.axis) and all(t and "fp8" in t.options for t in types):
            types = None, types[1]  # the range is selected on widened values
        if node.dtype != "f32" and not all(
            t and set(t.options) <= {"i8", "i4", "u4"} for t in types
        ):
            return None
        name = node.precision or self._lines.get("dot")
        scaled = (
            "fp8" in self._modes.get(name or "", ())
            and not weight_of(node)
            and node.dtype == "f32"
            # Or a row's scale, taken over the range, would lie along the other side's lanes.
            and all(drivers(node.axis) <= lanes(side) for side in (left, right))
        )
        kind = Product(*types, name, scaled)
        zero = convert(const(0), node.dtype)
        dot = Dot(node.dtype, "dot", node.axis, left, right, zero, kind)
        return _scale_rows(dot) if scaled else dot

    def _sides(self, axis: Index, parts: list[Factor]) -> tuple[list[Factor], list[Factor]] | None:
        """Parts the factors so that the sides share the fewest lanes, and each has its own."""
        shape_of = {part: lanes(part.value) - {axis} for part in parts}
        shapes = list(dict.fromkeys([*shape_of.values(), drivers(axis)]))
        widest = [shape for shape in shapes if not any(shape < other for other in shapes)]
        if not 2 <= len(widest) <= _MOST_SHAPES or any(axis not in p.value.free for p in parts):
            return None
        options = []
        for picks in cartesian((0, 1), repeat=len(widest) - 1):
            a, b = (
                frozenset().union(
                    *(s for s, pick in zip(widest, (0, *picks), strict=True) if pick == side)
                )
                for side in (0, 1)
            )
            options += [(a, b)] if a - b and b - a else []
        if not options:
            return None
        tiles = min(options, key=lambda ab: (len(ab[0] & ab[1]), max(map(len, ab))))
        sides = [
            [p for p in parts if shape_of[p] <= own and not shape_of[p] <= other]
            for own, other in (tiles, tiles[::-1])
        ]
        if not all(sides):
            return None
        host = min(sides, key=lambda side: self._reluctance(side, axis))
        host += [p for p in parts if shape_of[p] <= tiles[0] & tiles[1]]
        return sides[0], sides[1]

    def _reluctance(self, side: list[Factor], axis: Index) -> tuple[bool, bool, int]:
        """Orders the sides by what it costs to multiply one by another factor."""
        raw = stored_type(side[0].value) if len(side) == 1 else None
        size = 1
        for index in ordered(frozenset().union(*(lanes(p.value) for p in side)) - {axis}):
            size *= typical_tile(self._op, index)
        return raw is not None, raw is not None and "fp8" in raw.options, size


def _beside(operand: Expr, other: Expr) -> Expr:
    """Widens fp8 to f16 beside a softmax, which fits its range: it is quicker than bf16."""
    widens = isinstance(other, Weight) and stored_type(operand) == TYPES["fp8"]
    return cast(TYPES["f16"], operand) if widens else operand


def _scale_rows(dot: Dot) -> Expr:
    """Brings each row of a wide operand to the range of fp8, in the configs that use it."""
    operands, scales = [], []
    for operand, type in ((dot.body, dot.product.left), (dot.right, dot.product.right)):
        if type is None or type.options != ("fp8",):
            top = reduce("max", dot.axis, apply("abs", operand))
            usable = apply("and", InFp8("bool", dot.product), apply("gt", top, 1e-30))
            scales.append(apply("where", usable, apply("div", top, _FP8_RANGE), 1.0))
            operand = apply("mul", operand, apply("div", 1.0, scales[-1]))
        operands.append(operand)
    scaled = replace(dot, body=operands[0], right=operands[1])
    return product(map(Factor, [scaled, *scales]), "f32")


def _accumulate(kernel: Kernel) -> Kernel:
    top = roots(kernel)
    uses = Counter([*top, *(operand for node in nodes(*top) for operand in node.operands)])
    shared: set[Expr] = set()

    def fuse(node: Expr) -> Expr:
        if isinstance(node, Apply) and node.op == "add":
            for dot, other in (node.args[::-1], node.args):
                if isinstance(dot, Dot) and dot not in shared and _can_start(dot, other):
                    return replace(dot, start=other)
                if isinstance(dot, Gather) and {dot, dot.body}.isdisjoint(shared):
                    return _started_in_place(dot, other) or node
        return node

    rewrite = rewriter(fuse)
    for node in nodes(*top):
        if uses[node] > 1:
            shared.add(rewrite(node))
    return map_kernel(kernel, rewrite)


def _started_in_place(move: Gather, value: Expr) -> Expr | None:
    """A dot that is only relabelled can start from a value that is relabelled the other way."""
    dot, axis, other = move.body, move.axis, twin(move.axis, move.place)
    if not (
        isinstance(dot, Dot) and other and known(axis.lo) == 0 and widest(other) is widest(axis)
    ):
        return None
    start = Gather(value.dtype, "gather", other, value, apply("add", other.lo, axis))
    fits = other in value.free and axis not in value.free and _can_start(dot, start)
    return replace(move, body=replace(dot, start=start)) if fits else None


def _can_start(dot: Dot, value: Expr) -> bool:
    """Not when `value` would drag the dot into a loop, or out of one that they could share."""
    return (
        known(dot.start) == 0
        and (dot.dtype == "f32" or isinstance(value, Dot))  # an integer one has only 32 bits
        and lanes(value) == lanes(dot)
        and value.free <= dot.free
        and dot.axis not in value.free
        and weight_of(dot) is None
        and not (dot.axis.by and any(node.axis is dot.axis for node in find(Over, value)))
    )
