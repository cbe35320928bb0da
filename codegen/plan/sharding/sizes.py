"""Lengths that shrink with the sharded sizes, and subscripts that stay within a device's part."""

from collections.abc import Collection

from codegen.ir.algebra import polynomial
from codegen.ir.build import apply, known
from codegen.ir.maths import Apply, Cast, Expr, Index, Symbol
from codegen.ir.walk import nodes, rewriter

PARTS = Symbol("i32", "_parts", "size")  # how many devices share the call


class Refused(Exception):
    """The sizes cannot be sharded, for this reason."""


class Sizes:
    """It gathers what its answers assume of the whole call's sizes."""

    def __init__(self, sharded: Collection[Symbol]) -> None:
        self.sharded = sharded
        self._assumed: dict[Expr, None] = {}
        self._lengths: dict[Expr, None] = dict.fromkeys(sharded)
        self._even = False

    @property
    def conditions(self) -> tuple[Expr, ...]:
        """None if the parts may be of any lengths."""
        if not (self._even or self._assumed or len(self._lengths) > 1):
            return ()
        return *(_divides(PARTS, x) for x in self._lengths), *self._assumed

    def mentioned(self, *roots: Expr) -> bool:
        return any(node in self.sharded for node in nodes(*roots))

    def assume(self, test: Expr) -> None:
        if not known(test):
            self._assumed[test] = None

    def assume_of_part(self, test: Expr) -> None:
        part: dict[Expr, Expr] = {x: apply("floordiv", x, PARTS) for x in self.sharded}
        self.assume(rewriter(given=part)(test))

    def shrinks(self, node: Expr) -> bool:
        """Whether its values on the devices add up to the whole call's, as those of `2 * H` do."""
        match node := _plain(node):
            case Symbol():
                return node in self.sharded
            case Apply(op="mul", args=(a, b)) if node.dtype != "f32":
                return any(self.is_fixed(y) and self.shrinks(x) for x, y in ((a, b), (b, a)))
            case Apply(op="floordiv" | "cdiv", args=(a, b)) if node.dtype != "f32":
                if self.is_fixed(b) and self.shrinks(a):
                    self._in_groups(a, b)
                    return True
        return False

    def is_ratio(self, node: Expr) -> bool:
        """Whether it is like `HV // H`, where both shrink."""
        if isinstance(node, Apply) and node.op == "floordiv" and all(map(self.shrinks, node.args)):
            self._even = True
            return True
        return False

    def is_fixed(self, node: Expr) -> bool:
        """Whether the sizes decide it, and it is on each device what it is in the whole call."""
        reached = nodes(node, enter=lambda x: not self.is_ratio(x))
        return node.sized and not any(x in self.sharded for x in reached)

    def is_cut(self, index: Index) -> bool:
        """Whether each device has a part of its range."""
        return index.role != "for" and known(index.lo) == 0 and self.shrinks(index.hi)

    def position(self, node: Expr) -> tuple[Index, Expr] | None:
        """A subscript's cut index, and the length within whose own part it stays on each device."""
        match node := _plain(node):
            case Index() if self.is_cut(node):
                return node, node.hi
            case Apply(op="floordiv", args=(a, b)) if self.is_fixed(b):
                if found := self.position(a):
                    return found[0], self._in_groups(found[1], b)
            case Apply(op="add", args=(a, b)):
                return self._member(_plain(a), _plain(b)) or self._member(_plain(b), _plain(a))
        return None

    def _member(self, start: Expr, within: Expr) -> tuple[Index, Expr] | None:
        """As `position`, for `g * G + j` with `j in G`."""
        if not (isinstance(start, Apply) and start.op == "mul" and isinstance(within, Index)):
            return None
        for group, width in (start.args, start.args[::-1]):
            fills = known(within.lo) == 0 and polynomial(within.hi) == polynomial(width)
            if fills and self.is_fixed(width) and (found := self.position(group)):
                return found[0], apply("mul", found[1], width)
        return None

    def _in_groups(self, length: Expr, width: Expr) -> Expr:
        """Their number. No group may lie on two devices."""
        if (known(width) or 0) <= 0:
            self.assume(apply("gt", width, 0))
        self.assume(_divides(width, length))
        count = apply("floordiv", length, width)
        self._lengths[count] = None
        return count


def _divides(divisor: Expr, length: Expr) -> Expr:
    return apply("eq", apply("mod", length, divisor), 0)


def _plain(node: Expr) -> Expr:
    """Without a cast that only widens it."""
    widens = isinstance(node, Cast) and node.type.options == ("i64",) and node.value.dtype == "i32"
    return node.operands[0] if widens else node
