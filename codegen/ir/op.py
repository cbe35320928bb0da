"""A checked spec: an operator's interface, its kernels, and what it says of checking and speed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from codegen.diagnostics import Span
from codegen.ir.knobs import Knob
from codegen.ir.maths import Expr, Kernel, Symbol, Tensor
from codegen.ir.types import Type

MODES = ("ieee", "tf32x3", "bf16x3", "tf32", "f16", "bf16", "fp8")
DRAWS = ("normal", "uniform")
FORBIDDEN = re.compile("stream", re.IGNORECASE)  # anywhere in a leaderboard's submission


@dataclass(frozen=True)
class Scalar:
    """An argument that is a Python number. Its default may use consts and sizes."""

    symbol: Symbol
    type: Type
    default: Expr | None = None
    comment: str = ""
    span: Span = Span()

    @property
    def name(self) -> str:
        return self.symbol.name


@dataclass(frozen=True)
class Binding:
    """The call reads a size as `tensor.shape[dim] - offset`.

    If that tensor is absent it tries the `others` in turn, and at last takes 0.
    """

    size: Symbol
    tensor: Tensor
    dim: int
    offset: int = 0
    others: tuple["Binding", ...] = ()


@dataclass(frozen=True)
class Require:
    condition: Expr
    text: str
    span: Span = Span()


@dataclass(frozen=True)
class Precision:
    """`precision name = modes`. The name `dot` stands for every product without its own line."""

    name: str
    modes: tuple[str, ...]
    span: Span = Span()


@dataclass(frozen=True)
class Tolerance:
    """It covers the tensors that it `names`, or else all. The first line that applies is used."""

    abs: float | None = None
    rel: float | None = None
    norm: float | None = None
    when: Expr | None = None
    span: Span = Span()
    names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Draw(Symbol):
    """One of DRAWS, in a sample. Each mention in the text is drawn apart from the others."""

    span: Span = Span()


@dataclass(frozen=True)
class Sample:
    """How an input is drawn: from the range `args`, as offsets up to one, or as its value."""

    name: str
    kind: Literal["range", "offsets", "value"]
    args: tuple[Expr, ...]

    @staticmethod
    def misfit(name: str, drawn: range, held: range | None) -> str | None:
        """Why an input whose type holds `held` cannot be drawn from a range."""
        subject = f"`{name}` is drawn from {drawn.start} .. {drawn.stop}"
        if not drawn:
            return f"{subject}, which is empty"
        if held and (drawn.start < held.start or drawn.stop > held.stop):
            return f"{subject}, and its type holds {held.start} .. {held.stop}"
        return None


@dataclass(frozen=True)
class Case:
    """A `test` or `bench` line. It gives every size and generic type, and any scalars it sets."""

    sizes: Mapping[str, int]
    types: Mapping[str, str]
    scalars: Mapping[str, bool | int | float] = field(default_factory=dict)
    span: Span = Span()
    absent: tuple[str, ...] = ()  # the optional tensors that it leaves out
    members: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # the sizes in its lists
    implied: Mapping[str, bool] = field(default_factory=dict)  # the options that it does not set

    @property
    def values(self) -> dict[str, bool | int | float]:
        """Of its symbols, by name."""
        return {**self.sizes, **self.implied, **self.scalars}

    @property
    def settings(self) -> dict[str, object]:
        """As the line has them."""
        return {**self.sizes, **self.types, **self.scalars, **dict.fromkeys(self.absent, "none")}


@dataclass(frozen=True)
class Schedule:
    """Pinned choices. `tiles` and `splits` go by index name; `options` holds warps and the like."""

    kernel: str
    arch: str | None = None
    when: Expr | None = None
    tiles: Mapping[str, int] = field(default_factory=dict)
    splits: Mapping[str, int] = field(default_factory=dict)
    options: Mapping[str, int] = field(default_factory=dict)
    span: Span = Span()

    @property
    def values(self) -> dict[str, int]:
        """All of them, by the words that the line uses."""
        tiles = {Knob("tile", name).written: size for name, size in self.tiles.items()}
        splits = {Knob("split", name).written: count for name, count in self.splits.items()}
        return {**tiles, **splits, **self.options}


@dataclass(frozen=True)
class Item:
    """A place in a leaderboard's `data` or result, and what stands there."""

    path: tuple[int | str, ...]
    value: Tensor | Scalar | Expr
    batched: bool = False  # the board has two dimensions for the tensor's first
    counted: bool = False  # it is the tensor 0, 1, ... up to `value`

    @property
    def spread(self) -> bool:
        """Whether each tensor of a list has a key of its own."""
        return bool(self.path) and "{}" in str(self.path[-1])


@dataclass(frozen=True)
class Leaderboard:
    name: str
    gpu: str
    data: tuple[Item, ...]
    results: tuple[Item, ...]

    @property
    def target(self) -> str:
        return "amd" if re.match(r"MI\d", self.gpu) else "nvidia"


@dataclass(frozen=True)
class Call:
    """An op whose kernels are among another's. Each table takes a name there to what it is here."""

    op: "Op"
    kernels: Mapping[str, str]
    precisions: Mapping[str, str]
    tensors: Mapping[str, str]
    values: Mapping[str, Expr]  # of its sizes, consts, scalars and options
    types: Mapping[str, Type]
    span: Span


@dataclass(frozen=True)
class Gradient:
    """The `grad` and `backward` lines."""

    inputs: tuple[str, ...]  # that get gradients, in the order of the call
    span: Span
    backward: "Op | None" = None  # written by hand, to serve in the place of the derived one


def gradient_name(name: str) -> str:
    return f"grad_{name}"


@dataclass(frozen=True)
class Op:
    name: str
    params: tuple[Tensor | Scalar, ...]  # in the order of the call
    tensors: tuple[Tensor, ...]  # all of them, as declared
    consts: tuple[Symbol, ...]
    types: tuple[Type, ...]  # the generic ones
    bindings: tuple[Binding, ...]  # one for each size
    requires: tuple[Require, ...]
    kernels: tuple[Kernel, ...]
    precisions: tuple[Precision, ...] = ()
    tolerances: tuple[Tolerance, ...] = ()
    tests: tuple[Case, ...] = ()
    benches: tuple[Case, ...] = ()
    sample: str | None = None
    schedules: tuple[Schedule, ...] = ()
    backends: Mapping[str, str] = field(default_factory=dict)  # by target
    comment: str = ""
    span: Span = Span()
    leaderboard: Leaderboard | None = None
    samples: tuple[Sample, ...] = ()  # these go before the file that `sample` names
    options: tuple[Symbol, ...] = ()  # each `given`, then the bool arguments
    calls: tuple[Call, ...] = ()
    used: tuple["Op", ...] = ()  # of each file that it uses, directly or not
    gradient: Gradient | None = None
    forward: "Op | None" = None  # of a derived backward pass: what makes its further inputs
    unvaried: tuple[Symbol, ...] = ()  # options that are not worth a kernel for each value

    def precision_lines(self, kernel: str) -> dict[str, str]:
        """The lines that a kernel's products fall back on: by `dot`, and by the tensor added to."""
        for call in self.calls:
            for name in (name for name, here in call.kernels.items() if here == kernel):
                words = {**call.tensors, "dot": "dot"}
                lines = call.op.precision_lines(name).items()
                return {words[word]: call.precisions[x] for word, x in lines if word in words}
        return {line.name: line.name for line in self.precisions}

    @property
    def sizes(self) -> tuple[Symbol, ...]:
        return tuple(binding.size for binding in self.bindings)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.tensors if tensor.role == "out")

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensor arguments, `inout` ones included."""
        return tuple(param for param in self.params if isinstance(param, Tensor))

    @property
    def selecting(self) -> tuple[Tensor | Scalar, ...]:
        """The arguments that decide a call's launches: its tensors, and what sets its options."""
        names = {option.name for option in self.options}
        return *self.inputs, *(x for x in self.scalars if {x.name, f"given({x.name})"} & names)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return tuple(param for param in self.params if isinstance(param, Scalar))
