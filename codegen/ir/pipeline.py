"""The pipeline IR: one program's work, shared among groups of warps that wait for each other.

A loader copies tiles into rings of buffers. Each of two consumers takes half of the program's rows,
or of a wide total's columns, and runs dots on those buffers asynchronously. Both roles are Tile IR,
with the further values and steps below. A ring's tiles are counted from 0 over the whole life of a
thread block, and that count alone says which buffer a tile is in, and which phase of its barriers
to wait for.
"""

from dataclasses import dataclass
from typing import Literal

from codegen.ir.maths import Expr, Tensor
from codegen.ir.tile import Effect, Lane, Program, Value, Variable
from codegen.ir.types import Type

CONSUMERS = 2
STRIP = 64  # the rows of one instruction
# Of a config, for a pipeline that is `overlapped`: whether `TakeTurn` and `Beside` take effect.
SWITCHES = ("turns", "beside")
Use = Literal["looped", "held", "stored", "staged"]


@dataclass(frozen=True, eq=False)
class Ring:
    """Buffers for the tiles of one access. A stored tile has one for each consumer, and so has a
    staged one: an operand that the consumer makes from the tensor, or to multiply by it."""

    tensor: Tensor
    use: Use
    # The tensor's two dimensions that a buffer's lie along; only the second if rows lie anywhere.
    dims: tuple[int, ...]
    sizes: tuple[Expr, ...]  # of a whole tile along those
    # For each: sizes, one of which divides each term of where a tile starts along it.
    steps: tuple[tuple[Expr, ...], ...]
    halved: bool  # its first dimension is the rows, so each consumer has a buffer of its own
    multiplied: bool  # a dot reads it
    along: int | None = None  # which of the two memory must run along, if a dot cannot turn it
    widened: Type | None = None  # the type of its buffers, if that is not the tensor's

    @property
    def gathered(self) -> bool:
        """Whether the loader's own threads copy its rows, as the copy engine cannot."""
        return len(self.dims) == 1

    @property
    def is_described(self) -> bool:
        """Whether the kernel is given a descriptor for it."""
        return not self.gathered and self.use != "staged"


@dataclass(frozen=True, eq=False, kw_only=True)
class OnRing(Effect):
    ring: Ring


@dataclass(frozen=True, eq=False, kw_only=True)
class Fill(OnRing):
    """Waits until the buffer of tile args[0] is free, and starts a copy from the corner args[1:].

    What lies outside the tensor becomes 0. A gathered ring's corner is as for a `Scatter`.
    """


@dataclass(frozen=True, eq=False, kw_only=True)
class Filled(Value):
    """This consumer's buffer of tile args[0], once its copy has ended."""

    ring: Ring


@dataclass(frozen=True, eq=False, kw_only=True)
class Clear(OnRing):
    """Zeroes tile args[0] from place args[1] of a dimension on: what lies there may be NaN."""

    dim: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Release(OnRing):
    """This consumer is done with tile args[0]. It does nothing unless args[1] holds, if given."""

    read: bool = False  # its threads have loaded from the buffer themselves


@dataclass(frozen=True, eq=False, kw_only=True)
class Skip(OnRing):
    """Waits for tile args[0], and releases it unread."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Put(OnRing):
    """Stores args[0] at the corner args[1:], but for what lies outside the tensor."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scatter(Effect):
    """Stores args[0] row by row. The rest are the `Address` at which each row starts, whether that
    row exists, and how many columns do."""

    tensor: Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Address(Value):
    """Where the elements of the Access args[0] lie."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Read(Value):
    """The buffer args[0], in registers."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage(Value):
    """This consumer's buffer, once it holds args[0]. No dot may still be reading it."""

    ring: Ring


@dataclass(frozen=True, eq=False, kw_only=True)
class Widen(Stage):
    """args[0] is another buffer, of fp8."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Share(Value):
    """This consumer's half of the columns of the buffer args[0]."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Strip(Value):
    """Strip number args[1] of the rows of the buffer args[0]."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Repeated(Value):
    """args[0], the product of one strip, in every strip of this consumer's rows."""


@dataclass(frozen=True, eq=False, kw_only=True)
class InStrip(Value):
    """Whether each of this consumer's rows is in strip number args[0]."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Spread(Value):
    """The vector args[0] in another layout: from that of a dot's result to one with a thread for
    each value, which is a lane of its own, or back."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Operand(Value):
    """args[0], rounded and laid out as the first operand of a dot with these columns."""

    columns: Lane
    like: Ring  # of the second operand, whose type it takes


@dataclass(frozen=True, eq=False, kw_only=True)
class Issue(Value):
    """Starts a `Matmul` whose second operand is a buffer. Until a `Settle` has seen it end, its
    result can only be the start of another, and its operands must stay as they are."""

    turned: bool  # that buffer's second dimension is the summed one
    in_fp8: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Settle(Effect):
    """Waits until only the last `running` dots may not have ended. `args` are variables: the
    results that are wanted, and the operands in registers that those dots were reading."""

    running: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Beside(OnRing):
    """Keeps the arithmetic before it ahead of the next `Settle`, which ptxas would hoist. It waits
    again for tile args[0], which it holds: that ends at once, but is a loop, and so a wall."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TakeTurn(Effect):
    """Waits for this consumer's turn number args[0] to issue dots. The first consumer begins."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PassTurn(Effect):
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class Half(Value):
    """Which consumer this is, from 0."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Below(Value):
    """Whether the integers along `lane`, from args[0] on, are below args[1], which lacks it."""

    lane: Lane


@dataclass(frozen=True, eq=False, kw_only=True)
class Decay(Value):
    """`exp2((args[0] - args[1]) * args[2])`, for a dot's result, a value by rows and a scalar."""


@dataclass(frozen=True)
class Pipeline:
    rows: Lane
    rings: tuple[Ring, ...]
    counts: tuple[Variable, ...]  # 0 at first, and kept from one of a block's programs to the next
    loader: Program
    consumer: Program
    # What a consumer holds in registers as it loops: bytes an element, and columns.
    held: tuple[tuple[int, Expr], ...]
    overlapped: bool  # one tile's arithmetic runs beside dots, so the consumers take turns
    even: bool  # every program loops as long as its neighbours
    by_columns: bool  # each consumer has all of the rows
    windowed: bool  # both ends of a loop move with the rows
    tall: bool  # it multiplies a strip at a time, so a consumer has room for two
    condition: Expr | None = None  # on the sizes and the config, without which it may not run


@dataclass(frozen=True)
class Unfit:
    """Why a kernel has no pipeline."""

    reason: str
