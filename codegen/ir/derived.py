"""Math IR nodes that no spec can write: passes derive them."""

from dataclasses import dataclass
from functools import cached_property

from codegen.ir.knobs import Knob, numbered
from codegen.ir.maths import Apply, Const, Expr, Index, Kernel, Load, Over, State, Symbol
from codegen.ir.types import Type
from codegen.ir.walk import find, nodes


@dataclass(frozen=True, eq=False)
class Weight(Over):
    """exp(scale * (body - the maximum of body)), and 0 where body is -inf. `scale` is positive.

    It stands only as a factor of a sum over its axis, so a loop may use its running maximum and
    rescale that sum as the maximum grows.
    """

    scale: Expr

    keeps_axis = True


@dataclass(frozen=True, eq=False)
class Nth(Over):
    """The `rank`-th largest of distinct rank keys, or `NO_KEY` if there is none."""

    rank: Expr


NO_KEY = -(2**63)


@dataclass(frozen=True, eq=False)
class Gather(Over):
    """`body` where the axis equals `place`, taken from its tiles. Unspecified if it never does."""

    place: Expr


@dataclass(frozen=True, eq=False)
class Previous(State):
    """What an Iterate has come to so far. Unlike a var, it asks for no axis to be held whole."""


@dataclass(frozen=True, eq=False)
class Iterate(Over):
    """A loop within an expression. `previous` starts as `first`, and becomes `body` for each value
    of the axis, which is a `for` index. The result is unspecified where `needed` is false."""

    previous: Previous
    first: Expr
    needed: Expr

    scoped = ("body", "previous")


@dataclass(frozen=True)
class Product:
    """What decides how a product is multiplied. A side's type is None when it is computed."""

    left: Type | None
    right: Type | None
    precision: str | None  # the `precision` line that rules it
    scaled: bool = False  # its operands are scaled whenever the mode is fp8
    bounded: bool = False  # its operands fit the range of f16, which then stands in for bf16


@dataclass(frozen=True, eq=False)
class Dot(Over):
    """`start` plus the sum of `body * right`, as a matrix instruction."""

    right: Expr
    start: Expr
    product: Product

    scoped = ("body", "right")


@dataclass(frozen=True, eq=False)
class InFp8(Expr):
    """Whether the config multiplies a product in fp8."""

    product: Product

    @cached_property
    def sized(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Even(Expr):
    """Whether `size` is a multiple of `tile`. It is compiled in, even for a dynamic size."""

    size: Expr
    tile: Expr

    @cached_property
    def sized(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class TileStart(Expr):
    """The first value of an index in its current tile."""

    index: Index

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.index,)

    @cached_property
    def free(self) -> frozenset[Index]:
        return frozenset()


@dataclass(frozen=True, eq=False)
class Across(Expr):
    """The `max` or `min` of `value` over all the lanes of the current tiles: a scalar."""

    op: str
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)

    @cached_property
    def free(self) -> frozenset[Index]:
        return self.value.free - lanes(self.value)


def carried(*roots: Expr) -> list[State]:
    """The vars under some values."""
    return [state for state in find(State, *roots) if not isinstance(state, Previous)]


@dataclass(frozen=True, eq=False)
class Coarse(Expr):
    """`index // step`, as a tile with one value for each group that the index's tile meets.

    It is `whole` if the range ends with a group. Only a Repeated, an Unpacked or a store brings a
    value that lies along it back to the index's own tile.
    """

    index: Index
    step: int
    whole: bool

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.index,)


@dataclass(frozen=True, eq=False)
class Repeated(Expr):
    """`value`, which lies along `coarse`, at each value of the index."""

    coarse: Coarse
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.coarse, self.value


def is_lane(index: Index) -> bool:
    """Whether a program holds many values of the index at once."""
    return index.role == "axis" or index.by is not None


def lanes(node: Expr) -> frozenset[Index]:
    return frozenset(filter(is_lane, node.free))


def drivers(index: Index) -> frozenset[Index]:
    """The tiled indices that an index's range varies with, directly or through other ranges."""
    direct = frozenset(filter(is_lane, index.range_free))
    return direct.union(*map(drivers, index.range_free))


def spans_member(index: Index) -> bool:
    """Whether an index's range depends on the size of one tensor of a list."""
    return any(load.tensor.is_sizes for load in find(Load, index.hi))


def weight_of(node: Over) -> Weight | None:
    """The Weight among the factors of a sum or a dot."""
    inside = nodes(*node.operands, enter=lambda x: isinstance(x, Apply) and node.axis in x.free)
    return next((x for x in inside if isinstance(x, Weight) and x.axis is node.axis), None)


def label(index: Index) -> str:
    """How plans and tuning records name an index, and its variants with it."""
    return numbered(index.name, index.namesake)


def identifier(index: Index) -> str:
    """A name for an index's values in generated code."""
    namesake = str(index.namesake) if index.namesake > 1 else ""
    return "_".join(filter(None, [index.name, namesake, index.variant]))


@dataclass(frozen=True, eq=False)
class Setting(Symbol):
    """The number that a config gives a knob."""

    knob: Knob = Knob("programs")


def tile_size(index: Index) -> Setting:
    knob = Knob("tile", index.name, index.namesake)
    return Setting("i32", knob.key, "config", knob=knob)


def part_count(kernel: str, index: Index) -> Setting:
    """The number of programs that share a split axis. Later kernels read it too."""
    knob = Knob("split", index.name, index.namesake)
    return Setting("i32", f"{knob.key} of {kernel}", "config", knob=knob)


def parts_of(part: Index) -> Setting:
    """The setting that decides how many values a kernel's index over parts has."""
    return next(x for x in find(Setting, part.hi) if x.knob.kind == "split")


# The programs that share a `parallel` range which the call does not know.
PROGRAMS = Setting("i32", "programs", "config", knob=Knob("programs"))


def worker(kernel: Kernel) -> Index:
    """Which of them a program is."""
    count = kernel.workers or PROGRAMS
    return Index("i32", "worker", "parallel", -1, Const("i32", 0), count)


def is_worker(index: Index) -> bool:
    return index.role == "parallel" and index.order == -1


def single(name: str) -> Index:
    """The grid of a kernel that has no `parallel` index."""
    return Index("i32", name, "parallel", -2, Const("i32", 0), Const("i32", 1))
