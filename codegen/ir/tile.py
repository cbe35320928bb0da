"""The Tile IR: what one program does, on tiles whose dimensions are named lanes.

It has no pointers and no broadcasting syntax: operands are matched up by their lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from codegen.ir.derived import Coarse, Product
from codegen.ir.maths import Expr, Index, Number, Symbol, Tensor
from codegen.ir.types import Compute, Type


@dataclass(frozen=True, eq=False)
class Lane:
    """A dimension of tiles: `size` consecutive values of an index. Each loop makes its own."""

    index: Index
    size: Expr
    coarse: Coarse | None = None  # if it has a value for each group of the index's, and no more


Lanes = tuple[Lane, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Value:
    dtype: Compute
    lanes: Lanes = ()
    args: tuple[Value, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Literal(Value):
    value: Number


@dataclass(frozen=True, eq=False, kw_only=True)
class Param(Value):
    symbol: Symbol


@dataclass(frozen=True, eq=False, kw_only=True)
class Flag(Value):
    """A condition that the launcher decides, and that the kernel is compiled for."""


@dataclass(frozen=True, eq=False, kw_only=True)
class IsFp8(Flag):
    product: Product


@dataclass(frozen=True, eq=False, kw_only=True)
class IsEven(Flag):
    """Whether `size` is a multiple of `tile`."""

    size: Expr
    tile: Expr


@dataclass(frozen=True, eq=False, kw_only=True)
class Fits(Flag):
    """Whether the sizes and the config allow a kernel's shortcut, or a call picks a type."""

    test: Expr
    hint: str = "FITS"


@dataclass(frozen=True, eq=False, kw_only=True)
class Variable(Value):
    """A `named` variable stays in the output. A `mutable` one is assigned more than once."""

    hint: str
    named: bool = False
    mutable: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Value):
    op: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Convert(Value):
    """To a stored type, without widening again; with None, to the type of offsets."""

    type: Type | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Arrange(Value):
    """Its argument, transposed and broadcast to exactly these lanes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Iota(Value):
    """0, 1, 2, ... along one lane."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Repeat(Value):
    """Its argument, with each value along a coarse lane repeated for all of its group."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Unpack(Value):
    """The two elements of each byte along the last lane, as `codes.Unpacked` has them."""

    code: str
    half: Type | None
    across: bool = False  # a dot takes it in pairs along another lane


@dataclass(frozen=True, eq=False, kw_only=True)
class Power(Value):
    """The bf16 that each byte of e8m0 stands for."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pack(Value):
    """A byte for each two codes along the last lane."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Fuse(Value):
    """An `add`, a `mul` or an `fma`, in 16 bits if its arguments turn out to have them."""

    op: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Fold(Value):
    """`sum`, `max` or `min` over a lane, or `cumsum` along it. It does not mask.

    A `linear_scan` has its factors in args[1], which has the same lanes.
    """

    op: str
    lane: Lane


@dataclass(frozen=True, eq=False, kw_only=True)
class Take(Value):
    """The elements of args[0] at the places args[1] of its `lane`.

    The places have the lanes of the result. So has args[0], but for `lane` instead of one of them.
    """

    lane: Lane


@dataclass(frozen=True, eq=False, kw_only=True)
class Relabel(Value):
    """Its argument as it stands, with other lanes of the same sizes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Matmul(Value):
    """args[0] times args[1], summed over `lane`, plus args[2] if there is one.

    Its lanes are those of both operands, then those of the first, then those of the second. If it
    is `shuffled`, args[0] is fp8 that has yet to be transposed, and widened to f16.
    """

    lane: Lane
    product: Product
    shuffled: bool = False
    unpacked: str | None = None  # along its "terms" or its "rows", if the first comes from bytes
    # For each operand that is fp4 with an e8m0 for each 32 terms, the bytes of the two.
    scaled: tuple[tuple[Value, ...], ...] = ()
    # Where its operands come from, as far as tf32 instructions need them rearranged.
    chained: bool = False  # the first comes from another dot
    along_rows: Tensor | None = None  # the first is a tile of this, and runs along the rows
    along_columns: bool = False  # the second is loaded, and its memory runs along the columns


@dataclass(frozen=True, eq=False, kw_only=True)
class Access(Value):
    """Elements of a tensor, in its stored type; 0 where a mask is false.

    `args` holds the subscripts, then the masks. `bounds` gives, for each mask, the lane whose
    padding it hides, or None for any other condition. It has a `corner` if it is a plain
    rectangle whose masks hide only what lies outside the tensor: the copy engine (TMA) can load it.
    """

    tensor: Tensor
    bounds: tuple[Lane | None, ...]
    corner: tuple[Value, ...] = ()
    indices: frozenset[Index] = frozenset()  # that its address moves with
    place: tuple[Expr, ...] = ()  # its subscripts in the Math IR
    evicted: str = ""  # from the cache: "first" if nothing reads it again, "last" if we soon do

    @property
    def subscripts(self) -> tuple[Value, ...]:
        return self.args[: len(self.tensor.shape)]

    @property
    def masks(self) -> tuple[Value, ...]:
        return self.args[len(self.tensor.shape) :]


@dataclass(frozen=True, eq=False, kw_only=True)
class Block(Value):
    """The Access args[0], with its corner in the other args, for a back end that will use it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    args: tuple[Value, ...] = ()
    body: tuple[Step, ...] = ()
    comment: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Assign(Step):
    target: Variable


@dataclass(frozen=True, eq=False, kw_only=True)
class Effect(Step):
    """A step that stays, although it defines nothing."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Write(Effect):
    """Stores or adds args[1] at the Access args[0]. It may not overtake earlier accesses if
    `fenced`, since other threads of the program may have made them."""

    add: bool = False
    fenced: bool = False
    wanted: Expr | None = (
        None  # a test on options: where it fails, the kernel is compiled without it
    )


@dataclass(frozen=True, eq=False)
class Counter:
    """What a loop or a grid dimension defines: its `start`, and with a lane, all its `values`."""

    index: Index
    start: Variable
    values: Variable | None = None

    @property
    def lane(self) -> Lane | None:
        return self.values.lanes[0] if self.values else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop(Step):
    """From args[0] up to args[1], a tile or a value at a time, or by args[2] if there is one."""

    counter: Counter
    unrolled: bool = False  # its few iterations are known when the kernel is compiled
    recurrence: bool = False  # each iteration waits for the last, so all its loads should run ahead
    blockwise: bool = False  # a recurrence whose dots wait for nothing, as in one long product
    # The next loop takes the tiles after its own. The last of such loops has masks for any tile.
    continued: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class If(Step):
    """Runs its body if the scalar args[0] holds."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Else(Step):
    """Follows an If, and shares none of that one's variables."""

    compiled: bool = True  # the If is on a Flag, so a kernel is compiled with only one of them


@dataclass(frozen=True)
class Program:
    """One kernel. The last grid dimension varies fastest among neighbouring programs."""

    grid: tuple[Counter, ...]
    body: tuple[Step, ...]
    reach: Expr | None = None  # besides its tensors, what the type of offsets must hold


Kind = TypeVar("Kind", bound=Value)


def steps(body: tuple[Step, ...]) -> Iterator[Step]:
    for step in body:
        yield step
        yield from steps(step.body)


def subtree(*values: Value) -> Iterator[Value]:
    """Each value after its arguments."""
    stack, found = list(values), []
    while stack:
        found.append(stack.pop())
        stack += found[-1].args
    return reversed(found)


def values_in(kind: type[Kind], body: tuple[Step, ...]) -> list[Kind]:
    return [x for step in steps(body) for x in subtree(*step.args) if isinstance(x, kind)]


def map_value(value: Value, rule: Callable[[Value], Value]) -> Value:
    args = tuple(map_value(arg, rule) for arg in value.args)
    return rule(value if args == value.args else replace(value, args=args))


def map_steps(body: tuple[Step, ...], rule: Callable[[Value], Value]) -> tuple[Step, ...]:
    return tuple(
        replace(s, args=tuple(map_value(x, rule) for x in s.args), body=map_steps(s.body, rule))
        for s in body
    )
