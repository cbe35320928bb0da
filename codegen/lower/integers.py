"""Keeps integer arithmetic exact, in as few bits as `ir/ranges.py` allows.

A value is in i64 if its width is WIDE, and in the type of offsets if it is INDEX. The call makes
that type 64 bits wide when a range that was relied on needs it.
"""

from collections.abc import Callable

from codegen.ir import tile
from codegen.ir.algebra import Form
from codegen.ir.bounds import at_most, may_be_zero, positive_sizes
from codegen.ir.build import apply, known
from codegen.ir.derived import TileStart
from codegen.ir.maths import Apply, Expr, Index, Symbol
from codegen.ir.operators import UNSIGNED
from codegen.ir.ranges import Range, Width, may_overrun, may_wrap, range_of, results, width
from codegen.ir.tile import Value
from codegen.ir.types import TYPES, Type
from codegen.ir.walk import nodes
from codegen.lower.shapes import Shapes, convert


class Integers:
    def __init__(self, shapes: Shapes, value: Callable[[Expr], Value], grid: list[Index]) -> None:
        self._shapes, self._value = shapes, value
        self._positive = positive_sizes(grid)  # or no program runs
        self._offsets: dict[Expr, bool] = dict.fromkeys(grid, True)
        self.reach: list[Form] = []  # bounds on all that is held in that type
        for node in nodes(*grid):  # its counters have that type, however they were computed
            if node.dtype in ("i32", "i64"):
                self.rely_on(range_of(node))

    def rely_on(self, bounds: Range) -> None:
        if bounds.width is not Width.SMALL:
            self.reach.append(bounds.size)

    def operate(self, node: Apply) -> Value:
        """An operator whose operands are integers, besides the condition of a `where`."""
        op, args = self._division(node) if node.op in UNSIGNED else (node.op, node.args)
        values = list(map(self._value, args))
        variable = [at for at, x in enumerate(args) if x.dtype != "bool" and known(x) is None]
        wanted = max((bounds.width for bounds in results(node)), default=Width.SMALL)
        if op == "shift_right" and (may_wrap(args[1]) or not at_most(args[1], 31)):
            wanted = Width.WIDE
        if op == "shift_right" and node.dtype == "i64":  # a literal takes the type of its count
            wanted = Width.WIDE
        is_offset = any(self._is_offset(args[at]) for at in variable)
        if wanted is Width.WIDE and not any(map(_is_wide, values)):
            first = next(iter(variable), 0)
            values[first] = widened(values[first])
        is_wide = any(value.dtype == "i64" for value in values)
        if wanted is Width.INDEX and not is_wide:
            for bounds in results(node):
                self.rely_on(bounds)
            if not is_offset:
                first = min(variable, key=lambda at: not _is_size(args[at]), default=0)
                values[first], is_offset = convert(values[first], None), True
        if node.dtype == "bool":
            return self._shapes.elementwise(op, "bool", *values)
        result = self._shapes.elementwise(op, "i64" if is_wide else "i32", *values)
        if width(node) is Width.WIDE:
            return result if is_wide else widened(result)
        if is_wide:
            self.rely_on(range_of(node))
        self._offsets[node] = is_wide or is_offset
        return narrowed(result)

    def _is_offset(self, node: Expr) -> bool:
        """Whether a value has the type of offsets for sure."""
        return self._offsets.get(node.index if isinstance(node, TileStart) else node, False)

    def _division(self, node: Apply) -> tuple[str, tuple[Expr, ...]]:
        """The operator and the operands that give 0 where the divisor is 0."""
        a, b = node.args
        signed = may_wrap(node) or not (at_most(0, a) and at_most(0, b))
        op = node.op if signed else UNSIGNED[node.op]
        if b in self._positive or not (may_wrap(b) or may_be_zero(b)):
            return op, (a, b)
        if b.sized and at_most(0, b):  # Helion can keep these as numbers
            top, divisor = apply("mul", a, apply("min", b, 1)), apply("max", b, 1)
        else:
            is_zero = apply("eq", b, 0)
            top, divisor = apply("where", is_zero, 0, a), apply("where", is_zero, 1, b)
        return op, (a if node.op == "mod" else top, divisor)

    def holder(self, node: Expr) -> Type | None:
        """The type to accumulate or carry a value in; None for that of offsets."""
        if node.dtype != "i32" or range_of(node).is_i32:
            return TYPES[node.dtype]
        if width(node) is Width.WIDE:
            return TYPES["i64"]
        self.rely_on(range_of(node))
        self._offsets[node] = True
        return None

    def held(self, node: Expr, terms: Value) -> Value:
        """The terms of a reduction, in a type that its result fits."""
        holder = self.holder(node)
        return terms if holder and holder.compute == terms.dtype else convert(terms, holder)

    def bounds(self, index: Index, ends: list[Expr]) -> list[Value]:
        """The arguments of a loop, in the type of its counter."""
        values = [self._value(end) for end in ends]
        if width(index) is Width.WIDE:
            return [widened(value) for value in values]
        if may_overrun(index):  # it must wrap in the type that its end has, or not at all
            return [convert(value, None) for value in values]
        return [narrowed(value) for value in values]


def widened(value: Value) -> Value:
    return value if _is_wide(value) else convert(value, TYPES["i64"])


def narrowed(value: Value) -> Value:
    """For a value that fits in the type of offsets, in all the lanes that matter."""
    return convert(value, None) if value.dtype == "i64" else value


def _is_wide(value: Value) -> bool:
    """A plain number takes the type of what it meets."""
    return value.dtype == "i64" and not isinstance(value, tile.Literal | tile.Param)


def _is_size(node: Expr) -> bool:
    return isinstance(node, Symbol) and node.kind in ("size", "dynamic")
