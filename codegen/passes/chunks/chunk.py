"""One chunk of a loop's steps: its axes, and the moves of values between them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from codegen.ir.bounds import length
from codegen.ir.build import apply, at, cast, common, const, convert, known
from codegen.ir.derived import is_lane
from codegen.ir.maths import Cast, Const, Expr, Index, Let, Load, Over, State
from codegen.ir.types import Type
from codegen.ir.walk import find, nodes, reached
from codegen.passes.common import unused


@dataclass
class Chunk:
    """A matrix lies along `step`, which writes to the state, and `later`, which reads from it."""

    size: int
    number: Index  # the `for` over chunks
    step: Index
    later: Index
    between: Index  # a third copy, for products of matrices
    place: Index  # from 0 to `size`, even in a chunk that is cut short
    indices: list[Index]  # all of the kernel's
    grid: frozenset[Index] | None = None  # if an earlier kernel prepares values: what it may use
    precision: str | None = None
    is_tiled: bool = False  # its vectors are too many to be prepared whole
    is_differentiated: bool = False  # a backward pass wants an inverse with no weights in it
    names: dict[Expr, Let] = field(default_factory=dict)
    tiles: set[Expr] = field(default_factory=set)  # that are worth preparing

    @staticmethod
    def of(loop: Index, size: int, indices: Iterable[Index]) -> "Chunk":
        """`indices` are those of the kernel."""
        indices = list(indices)
        taken, order = [index.name for index in indices], max(index.order for index in indices)
        lo, hi = map(unwidened, loop.operands)
        dtype = common([lo, hi])
        loop = replace(loop, dtype=dtype, lo=convert(lo, dtype), hi=convert(hi, dtype))
        zero = convert(const(0), dtype)
        count = apply("cdiv", length(loop), size)
        number = Index(
            dtype, unused("chunk", taken), "for", loop.order, zero, count, span=loop.span
        )
        start = apply("mul", number, size)
        start = start if known(loop.lo) == 0 else apply("add", loop.lo, start)
        end = apply("min", apply("add", start, size), loop.hi)
        step, later, between = (
            Index(dtype, name, "axis", order + k, start, end, span=loop.span)
            for k, name in enumerate([loop.name, unused("s", taken), unused("r", taken)], 1)
        )
        place = Index("i32", unused("p", taken), "axis", order + 4, const(0), const(size))
        chunk = Chunk(
            size, number, step, later, between, place, [*indices, step, later, between, place]
        )
        chunk.named("start", start)
        chunk.named("stop", end)
        return chunk

    def axis(self, name: str, count: Expr) -> Index:
        """One more, from 0."""
        name = unused(name, (index.name for index in self.indices))
        order = max(index.order for index in self.indices) + 1
        self.indices.append(
            Index(count.dtype, name, "axis", order, convert(const(0), count.dtype), count)
        )
        return self.indices[-1]

    def named(self, name: str, value: Expr, comment: str = "") -> Expr:
        self.names.setdefault(value, Let(name, value, comment))
        return value

    def tile(self, name: str, value: Expr, comment: str = "") -> Expr:
        self.tiles.add(value)
        return self.named(name, value, comment)

    def offset(self, axis: Index) -> Expr:
        return apply("sub", axis, axis.lo)

    def at_later(self, value: Expr) -> Expr:
        return moved(self.step, value, self.later)

    def to_places(self, value: Expr, axis: Index) -> Expr:
        """0 beyond the chunk's end."""
        return at(axis, value, apply("add", axis.lo, self.place))

    def from_places(self, value: Expr) -> Expr:
        return moved(self.place, value, self.offset(self.step))

    def at_last(self, value: Expr, axis: Index) -> Expr:
        return moved(axis, value, apply("sub", axis.hi, 1))

    def is_ready(self, value: Expr) -> bool:
        """Whether an earlier kernel could work a value out, once for all of a program's lanes."""
        if self.grid is None or find(State, value):
            return False
        own = {self.number, self.step, self.later, self.between, self.place}
        return all(
            x.fixed and is_lane(x) and x.role == "axis" for x in reached(value) - own - self.grid
        )


def moved(axis: Index, value: Expr, place: Expr) -> Expr:
    """Requires a place within the axis's range."""
    return at(axis, value, place) if axis in value.free else value


def unwidened(value: Expr) -> Expr:
    """An integer in the type that it had before it met an i64."""
    if isinstance(value, Cast) and value.type.name == "i64" and value.value.dtype == "i32":
        return value.value
    return const(value.value) if isinstance(value, Const) else value


def narrowed(value: Expr, type: Type | None) -> Expr:
    """An operand of a product that is to be multiplied in `type`."""
    is_held = isinstance(value, Load) and value.tensor.type == type
    return value if type is None or is_held or known(value) is not None else cast(type, value)


def is_costly(value: Expr) -> bool:
    """Whether it takes more than loads and arithmetic."""
    inside = nodes(value, enter=lambda node: not isinstance(node, Index))
    return any(isinstance(node, Over) for node in inside)
