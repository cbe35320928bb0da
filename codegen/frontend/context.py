"""What an expression is checked against: the names in sight, and what its place allows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from codegen.diagnostics import Span
from codegen.frontend.codes import Code
from codegen.frontend.measure import Gauge
from codegen.frontend.report import Report
from codegen.frontend.scope import Entry, Kind, Scope
from codegen.frontend.syntax import Name
from codegen.ir.maths import Expr, Load, Symbol
from codegen.ir.op import Op


@dataclass(frozen=True)
class Place:
    """Where an expression stands. `on_host` ones are evaluated in Python, before any launch."""

    phrase: str
    allowed: str
    kinds: tuple[Kind, ...]
    on_host: bool = True
    compares_types: bool = False
    draws: bool = False  # it has `normal` and `uniform`
    has_options: bool = True  # bool arguments and `given`


_CONSTS: tuple[Kind, ...] = ("const", "parameter")
_SIZES: tuple[Kind, ...] = (*_CONSTS, "size")
_SCALARS: tuple[Kind, ...] = (*_SIZES, "scalar argument")
_SETTLED = "consts, sizes, bool arguments and `given`"

CONSTANT = Place("a compile-time number", "literals and consts", _CONSTS, has_options=False)
SHAPE = Place("a shape", _SETTLED, _SIZES)
DEFAULT = Place("a default", _SETTLED, _SIZES)
RESULT = Place("a result's `when`", _SETTLED, _SIZES)
LEADERBOARD = Place("a number in `data`", "literals, consts and sizes", _SIZES, has_options=False)
DEF = Place("a def", f"its parameters, {_SETTLED}", _SIZES, on_host=False)
REQUIRE = Place("a `require`", "consts, sizes and scalar arguments", _SCALARS)
ARGUMENT = Place("an op's scalar argument", "consts, sizes and scalar arguments", _SCALARS)
SCHEDULE = Place("a schedule", f"generic types, {_SETTLED}", _SIZES, compares_types=True)
TOLERANCE = Place(
    "a tolerance", "consts, sizes, scalar arguments and types", _SCALARS, compares_types=True
)
SAMPLE = Place(
    "a sample", "consts, sizes and scalar arguments", _SCALARS, on_host=False, draws=True
)
SCALAR_SAMPLE = Place("a scalar's sample", "consts and sizes", _SIZES, on_host=False, draws=True)
KERNEL = Place("a kernel", "", (*_SCALARS, "tensor", "index", "value", "var"), on_host=False)


@dataclass(frozen=True)
class Context:
    """`reads` gathers the loads that are written out, and `sums` the `precision` lines used.

    `powers` gathers the powers of two integers that are floats, and `asked` each `given`.
    """

    report: Report
    gauge: Gauge
    globals: Scope
    scope: Scope
    place: Place = CONSTANT
    precision: str | None = None
    reads: list[tuple[Load, Span]] = field(default_factory=list)
    sums: set[str] = field(default_factory=set)
    ops: dict[str, list[Op]] = field(default_factory=dict)  # of the used files, by name
    powers: dict[Expr, Span] = field(default_factory=dict)
    shifts: bool = False  # there is a `<<`, to which the width of an integer matters
    asked: set[Symbol] = field(default_factory=set)

    @classmethod
    def of_op(cls, report: Report) -> Context:
        scope = Scope(report)
        return cls(report, Gauge(report), scope, scope)

    def at(self, place: Place) -> Context:
        return replace(self, place=place)

    def inside(self, scope: Scope) -> Context:
        return replace(self, scope=scope)

    def allows(self, name: Name, entry: Entry) -> bool:
        """Whether this place may use the name. Reports it if not."""
        is_option = isinstance(entry.meaning, Symbol) and entry.meaning.kind == "option"
        if is_option and self.place.has_options:
            return True
        if entry.kind not in self.place.kinds:
            self.refuse(name.span, f"the {entry.kind} `{name.text}`")
        return entry.kind in self.place.kinds

    def refuse(self, span: Span, what: str) -> None:
        message = f"{self.place.phrase} cannot use {what}"
        self.report.add(Code.NOT_AVAILABLE, span, message, f"it may use {self.place.allowed}")
