"""The Math IR: what a kernel computes, as a pure DAG under a list of stores and loops.

Expressions are interned, so two equal ones are the same object and compare in constant time.
Build them with `codegen.ir.build`, which inserts the casts that make operand types agree.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any, ClassVar, Literal
from weakref import WeakValueDictionary

from codegen.diagnostics import Span
from codegen.ir.knobs import numbered
from codegen.ir.types import Compute, Type

Number = bool | int | float
Tiling = int | Literal["auto"] | None


class _Interned(type):
    _nodes: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        node = super().__call__(*args, **kwargs)
        # repr tells 0.0 from -0.0, and makes NaN equal to itself.
        values = (repr(v) if isinstance(v, float) else v for v in vars(node).values())
        return cls._nodes.setdefault((cls, *values), node)


@dataclass(frozen=True, eq=False)
class Expr(metaclass=_Interned):
    dtype: Compute

    @property
    def parts(self) -> dict[str, object]:
        """The node's fields, by name."""
        return {name: getattr(self, name) for name in _names(type(self))}

    @property
    def operands(self) -> tuple[Expr, ...]:
        """The nodes that this one refers to, the bounds of an index included."""
        return ()

    @cached_property
    def free(self) -> frozenset[Index]:
        """The indices that the value varies with."""
        return frozenset().union(*(operand.free for operand in self.operands))

    @cached_property
    def on_host(self) -> bool:
        """Whether literals, consts, sizes and scalar arguments alone decide the value."""
        local = isinstance(self, Index | Load | State | Over)
        local |= isinstance(self, Apply) and self.op == "random"  # only kernels draw
        return not local and all(operand.on_host for operand in self.operands)

    @cached_property
    def sized(self) -> bool:
        """Whether the shapes of the arguments and the options alone decide the value."""
        if isinstance(self, Symbol):
            return self.kind != "scalar"
        return self.on_host and all(operand.sized for operand in self.operands)


@cache
def _names(kind: Any) -> tuple[str, ...]:
    return tuple(part.name for part in fields(kind))


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: Number


@dataclass(frozen=True, eq=False)
class Symbol(Expr):
    """A named number. A `size` is specialised, a `dynamic` size is not, a `scalar` is an argument.

    An `option` is a bool argument or a `given`, and is specialised too. A `config` is a tile size
    or a count of programs, and only passes make one.
    """

    name: str
    kind: Literal["const", "size", "dynamic", "scalar", "option", "config"]
    value: Number | None = None  # of a const


@dataclass(frozen=True, eq=False)
class TypeIs(Expr):
    """`X == f32`: whether the call gives a generic type this option. Not for use in kernels."""

    type: Type
    option: str


@dataclass(frozen=True, eq=False)
class Index(Expr):
    """A loop index or an axis, over `lo .. hi`. `order` is its place among the op's indices.

    Passes tell apart the indices that share a name with `namesake`, and mark one that they derive
    from another with a `variant`. That one has the tile size of the other.
    """

    name: str
    role: Literal["parallel", "for", "axis"]
    order: int
    lo: Expr
    hi: Expr
    by: Tiling = None
    split: Tiling = None
    span: Span = Span()
    namesake: int = 1
    variant: str = ""
    aligned: bool = False  # `lo` is a multiple of its tile size, unless the range is empty
    held: str = ""  # why a pass needs all the values of an axis in one tile

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.lo, self.hi

    @property
    def full_name(self) -> str:
        return numbered(self.name, self.namesake) + (self.variant and f"#{self.variant}")

    @cached_property
    def free(self) -> frozenset[Index]:
        return frozenset([self])

    @property
    def fixed(self) -> bool:
        """Whether the shapes of the arguments alone decide the range."""
        return self.lo.sized and self.hi.sized

    @cached_property
    def range_free(self) -> frozenset[Index]:
        """The indices that the bounds vary with."""
        return self.lo.free | self.hi.free


@dataclass(frozen=True)
class Tensor:
    """A declared tensor. A `listed` input may be a list of tensors along its first dimension."""

    name: str
    role: Literal["in", "inout", "out", "tmp"]
    type: Type
    shape: tuple[Expr, ...]
    zeroed: bool = False
    listed: bool = False
    comment: str = field(default="", compare=False)
    span: Span = field(default=Span(), compare=False)
    most: Expr | None = None  # of the compiler's own tensor: its elements lie from 0 to this
    when: Expr | None = None  # where this is false it is absent, and has no elements
    leading: bool = False  # to the caller, its first dimension is any number of them
    updated: bool = False  # an `out` or a `tmp` that a called op takes as an `inout`
    sizes: Tensor | None = None  # of a list of any shapes, whose last dimension only bounds them

    @property
    def in_place(self) -> bool:
        """Whether one kernel may both read and write it."""
        return self.role == "inout" or self.updated

    @property
    def has_members(self) -> bool:
        """Whether it is a list that is updated in place, or that holds any shapes."""
        return self.sizes is not None or self.listed and self.role == "inout"

    @property
    def is_sizes(self) -> bool:
        """Whether it is the `N` of `[*N[e]]`, which the call makes."""
        return self.role == "in" and self.most is not None


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """An element as it was when the kernel began, widened; 0 outside the tensor."""

    tensor: Tensor
    subscripts: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.subscripts

    @property
    def values(self) -> range:
        """Those that a load of integers may give."""
        return self.tensor.type.values


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """An elementwise operator from `codegen.ir.operators`."""

    op: str
    args: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args


@dataclass(frozen=True, eq=False)
class Cast(Expr):
    """`value` rounded to `type`, then widened again to `dtype`."""

    type: Type
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)


@dataclass(frozen=True, eq=False)
class Over(Expr):
    """An operation that reads `body` at every value of `axis`.

    The axis is bound in the fields that `scoped` names. In any other it means what it does around
    the node, and so it does in the result of one that `keeps_axis`.
    """

    op: str
    axis: Index
    body: Expr

    scoped: ClassVar[tuple[str, ...]] = ("body",)
    keeps_axis: ClassVar[bool] = False

    @cached_property
    def operands(self) -> tuple[Expr, ...]:
        return tuple(value for value in self.parts.values() if isinstance(value, Expr))

    @cached_property
    def free(self) -> frozenset[Index]:
        inner = frozenset().union(*(getattr(self, name).free for name in self.scoped))
        kept = self.axis.free if self.keeps_axis else frozenset()
        return (inner - {self.axis}).union(kept, *(x.free for x in self.outer))

    @property
    def outer(self) -> tuple[Expr, ...]:
        """What it evaluates outside the scope of its axis, the bounds included."""
        others = (x for name, x in self.parts.items() if name not in ("axis", *self.scoped))
        return *self.axis.operands, *(x for x in others if isinstance(x, Expr))


@dataclass(frozen=True, eq=False)
class Reduce(Over):
    """`sum`, `max`, `min` or `logsumexp`. `precision` names the `precision` line that rules it."""

    precision: str | None = None


@dataclass(frozen=True, eq=False)
class Scan(Over):
    """`softmax` or `cumsum`, which keep their axis."""

    keeps_axis = True


@dataclass(frozen=True, eq=False)
class LinearScan(Scan):
    """The y with y[i] = factor[i] * y[i - 1] + body[i]."""

    factor: Expr

    scoped = ("body", "factor")


@dataclass(frozen=True, eq=False)
class Row(Over):
    """All of `body` along its axis. It is no value: it binds the second axis of a Solve."""


@dataclass(frozen=True, eq=False)
class Solve(Scan):
    """The y with y[i] = body[i] + sum(j: row[i, j] * y[j]). The row is 0 from j = i on."""

    row: Row
    precision: str | None = None
    narrow: Type | None = None  # where this has 16 bits, an inverse may be made in f16

    scoped = ("body", "row")


@dataclass(frozen=True, eq=False)
class At(Over):
    """`body` where the axis equals `place`, or 0 if it never does."""

    place: Expr


@dataclass(frozen=True, eq=False)
class Rank(Over):
    """`top`, always a float, or `argtop`, a value of the axis. `argmax` is `argtop` at rank 0."""

    rank: Expr


@dataclass(frozen=True, eq=False)
class Quantile(Over):
    """The largest value of `body` at or above which the weights come to `mass`, or else -inf."""

    weight: Expr
    mass: Expr

    scoped = ("body", "weight")


@dataclass(frozen=True, eq=False)
class State(Expr):
    """A `var` at the start of an iteration of `loop` or, when `final`, after the loop.

    `along` holds, by order, the indices declared outside the loop that the var varies with:
    those of its first value, of its updates and of the loop's bounds.
    """

    name: str
    loop: Index
    along: tuple[Index, ...]
    final: bool = False

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.loop, *self.along

    @cached_property
    def free(self) -> frozenset[Index]:
        return frozenset(self.along if self.final else self.operands)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Let:
    """Gives a value its name in the spec. It has no effect: later nodes hold the value itself."""

    name: str
    value: Expr
    comment: str = ""
    span: Span = Span()


@dataclass(frozen=True)
class Store:
    """Writes, or with `add` adds, `value`. Rounding it to the tensor's type is part of storing."""

    tensor: Tensor
    subscripts: tuple[Expr, ...]
    value: Expr
    add: bool = False
    when: Expr | None = None
    comment: str = ""
    span: Span = Span()


@dataclass(frozen=True)
class Carry:
    """A `var` that a loop assigns: its value before the loop, and at the end of an iteration."""

    state: State
    first: Expr
    update: Expr


@dataclass(frozen=True)
class For:
    index: Index
    carries: tuple[Carry, ...]
    body: tuple[Statement, ...]
    comment: str = ""
    span: Span = Span()
    by: Tiling = None  # how many steps to take at once
    split: Tiling = None  # how many programs are to share them


Statement = Let | Store | For


@dataclass(frozen=True)
class Positions:
    """Restricts `indices`, one per dimension of `ids` and over all of it, to where it is `value`.

    The indices stand side by side in `Kernel.parallel`, and each has the range's `by`.
    """

    indices: tuple[Index, ...]
    ids: Tensor
    value: Expr


@dataclass(frozen=True)
class Kernel:
    """One `parallel` block. Passes may set `guard`: a program where it is false does nothing.

    If the call knows the guard to be false, the kernel is not launched.
    """

    name: str
    parallel: tuple[Index, ...]
    body: tuple[Statement, ...]
    positions: tuple[Positions, ...] = ()
    guard: Expr | None = None
    comment: str = ""
    span: Span = Span()
    filters: tuple[Expr, ...] = ()  # what its stores test, in the place of `positions`
    workers: Expr | None = None  # how many share its first unknown range, if not `programs`
    turns: Expr | None = None  # about how many they take in all, if more than one each
    balanced: bool = False  # `split auto` gives a long range of a batch more parts than a short one
    origin: str | None = None  # for a kernel that a pass made, the one whose `schedule` it follows
    # Each element that the spec reads or stores to, and where it says so. Passes leave these alone.
    sites: tuple[tuple[Load, Span], ...] = field(default=(), compare=False)
