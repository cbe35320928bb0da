"""Decides which indices the reference loops over in Python, and which it computes together."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from codegen.emit.reference.products import as_product
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Apply, Cast, Expr, For, Index, Kernel, Over, Positions, Quantile, State
from codegen.ir.ranges import drops_bits
from codegen.ir.walk import expressions, nodes, ordered, statements, stores

Shape = frozenset[Index]


@dataclass(frozen=True)
class Range:
    """One `parallel` range: an index, or the indices of a `positions`."""

    indices: tuple[Index, ...]
    positions: Positions | None = None

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return (self.positions.value,) if self.positions else self.indices[0].operands


class Layout:
    """A range that another loop's extent depends on is `looped`, and the others are `blocked`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        ranges = _ranges(kernel)
        inputs = [node for range_ in ranges for node in range_.inputs]
        loops = [s.index for s in statements(kernel.body) if isinstance(s, For)]
        decisive = _free([*inputs, *(bound for loop in loops for bound in loop.operands)])
        self.looped = [range_ for range_ in ranges if decisive & set(range_.indices)]
        self.blocked = [range_ for range_ in ranges if range_ not in self.looped]
        self.uses = _count_uses(
            [*inputs, *(x for s in statements(kernel.body) for x in expressions(s))]
        )
        axes = ordered(x for x in self.uses if isinstance(x, Index) and x.role == "axis")
        self.dims = {axis: n - len(axes) for n, axis in enumerate(axes)}
        self.first_dim = -len(axes) - len(self.blocked)

    def largest_shapes(self) -> list[tuple[Index, ...]]:
        """The indices of the largest values in a block. A `positions` counts as its first one."""
        leader = {index: r.indices[0] for r in self.blocked for index in r.indices}
        shapes: set[Shape] = set()
        for shape in self._shapes():
            shape |= _free(index.lo for index in shape if index in self.dims)
            if blocked := {leader[index] for index in shape if index in leader}:
                shapes.add(frozenset(blocked | (shape & self.dims.keys())))
        largest = [ordered(s) for s in shapes if not any(s < other for other in shapes)]
        return sorted(largest, key=lambda shape: [(index.order, index.name) for index in shape])

    def _shapes(self) -> Iterable[Shape]:
        for node in self.uses:
            yield node.free
            if isinstance(node, Index):
                yield node.free | node.range_free
            elif isinstance(node, Over):
                product = as_product(node)
                padded = product.left if product else node.body
                padded = node if isinstance(node, Quantile) else padded
                yield padded.free | node.axis.free | node.axis.range_free
        for store in stores(self.kernel):
            free = _free(expressions(store)) | frozenset(self.kernel.parallel if store.add else ())
            yield free.union(*(index.range_free for index in free))


def is_number(node: Expr) -> bool:
    """Whether the reference holds `node` as a Python number: Python must get it right."""
    if isinstance(node, Cast):
        exact = node.type.options == (node.dtype,) and node.value.dtype != "f32"
        return exact and node.value.dtype != "i64" and is_number(node.value)
    if drops_bits(node):  # arithmetic on it wraps
        return False
    if isinstance(node, Apply) and node.op in ("floordiv", "mod", "cdiv"):
        divisor = getattr(node.args[1], "value", None)
        if node.dtype == "f32":
            return evaluate(node) is not None
        if isinstance(node.args[1], Cast) or not divisor:
            return False
    return node.on_host and all(is_number(operand) for operand in node.operands)


def printed_operands(node: Expr) -> tuple[Expr, ...]:
    """The nodes whose code the code of `node` contains."""
    if is_number(node) or isinstance(node, State):
        return ()
    if isinstance(node, Index) and node.role == "parallel":
        return ()
    if isinstance(node, Over) and (product := as_product(node)):
        return node.axis, *product.operands
    return node.operands


def known_ahead(axis: Index) -> bool:
    """Whether an axis's length can be had at the start of a block, without large values."""
    under = nodes(*axis.operands)
    return not any(
        isinstance(x, State | Over) or (isinstance(x, Index) and x.role != "parallel")
        for x in under
    )


def _ranges(kernel: Kernel) -> list[Range]:
    groups = {index: p for p in kernel.positions for index in p.indices}
    ranges = [
        Range(groups[i].indices, groups[i]) if i in groups else Range((i,)) for i in kernel.parallel
    ]
    return list(dict.fromkeys(ranges))


def _free(roots: Iterable[Expr]) -> Shape:
    return frozenset().union(*(root.free for root in roots))


def _count_uses(roots: list[Expr]) -> Counter[Expr]:
    uses: Counter[Expr] = Counter()
    waiting = list(roots)
    while waiting:
        node = waiting.pop()
        uses[node] += 1
        if uses[node] == 1:
            waiting += printed_operands(node)
    return uses
