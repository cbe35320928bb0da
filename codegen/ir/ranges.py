"""How large each integer can be, in terms that the call knows, and so how many bits it needs.

An i32 of the Math IR is a whole number, which no operator wraps. Only a cast and a store do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from functools import lru_cache, reduce

from codegen.ir.algebra import Form, Polynomial, expression
from codegen.ir.bounds import at_most, below, widest
from codegen.ir.build import apply, chain, const, known
from codegen.ir.derived import (
    Across,
    Coarse,
    Dot,
    Gather,
    Repeated,
    Setting,
    TileStart,
    drivers,
    is_lane,
)
from codegen.ir.maths import Apply, At, Cast, Expr, Index, Load, Over, Rank, State, Symbol
from codegen.ir.types import TYPES
from codegen.ir.walk import nodes

MARGIN = 2**20  # a kernel's offsets are 64 bits wide once a size comes this close to 2**31
_LARGE_SETTING = 2**15
_LARGE_OFFSET, _LARGE_FACTOR = 2**30, 2**24  # with these, few sizes would leave it in 32 bits
_MOST_TERMS, _HIGHEST_DEGREE = 96, 64
_BEYOND = 2**64
_ZERO: Form = Polynomial({})
# The operators whose result may be larger than all their operands.
GROWING = ("add", "sub", "mul", "neg", "abs", "pow", "floordiv", "cdiv", "shift_left")
_SHORT_SHIFT = 16  # no size leaves 64 bits by it


class Width(IntEnum):
    SMALL = 0  # it fits in i32, or is no larger than a size
    INDEX = 1  # it fits in the type of offsets, which the call picks by this range too
    WIDE = 2  # it takes i64


@dataclass(frozen=True)
class Range:
    """From `-down` to `up`. No atom and no coefficient of theirs is negative."""

    down: Form
    up: Form

    @staticmethod
    def between(least: int, most: int) -> Range:
        return Range(Polynomial.number(max(-least, 0)), Polynomial.number(max(most, 0)))

    @staticmethod
    def of(values: range) -> Range:
        return Range.between(values[0], values[-1])

    def __add__(self, other: Range) -> Range:
        return Range(_tamed(self.down + other.down), _tamed(self.up + other.up))

    def __neg__(self) -> Range:
        return Range(self.up, self.down)

    def __mul__(self, other: Range) -> Range:
        down = _join(self.down * other.up, self.up * other.down)
        return Range(down, _join(self.up * other.up, self.down * other.down))

    def __or__(self, other: Range) -> Range:
        return Range(_join(self.down, other.down), _join(self.up, other.up))

    @property
    def size(self) -> Form:
        """A bound on the magnitude."""
        return _join(self.down, self.up)

    @property
    def is_i32(self) -> bool:
        """Whether it fits whatever the call."""
        return self.size.constant is not None and self.width is Width.SMALL

    @property
    def width(self) -> Width:
        return max(_width(self.down, 2**31), _width(self.up, 2**31 - 1))


_I32, _I64 = (Range.of(TYPES[name].values) for name in ("i32", "i64"))


def _join(a: Form, b: Form) -> Form:
    """A form that is at least either."""
    products = {**a.terms, **b.terms}
    return _tamed(Polynomial({m: max(a.terms.get(m, 0), b.terms.get(m, 0)) for m in products}))


def _tamed(form: Form) -> Form:
    """A bound with few terms. One that is past 64 bits, unless it is 0 or 1, grows no further."""
    if len(form.terms) > _MOST_TERMS or form.degree > _HIGHEST_DEGREE:
        sizes = [x for x in nodes(*form.atoms, enter=_is_maximum) if not _is_maximum(x)]
        largest = chain("max", dict.fromkeys([const(1), *sizes]), 1)
        form = Polynomial(
            {(largest,) * min(form.degree, _HIGHEST_DEGREE): sum(form.terms.values())}
        )
    return Polynomial({m: min(c, _BEYOND) for m, c in form.terms.items()})


def _is_maximum(node: Expr) -> bool:
    return isinstance(node, Apply) and node.op == "max"


def _lesser(a: Form, b: Form) -> Form:
    """Either is a bound: the one that is likely to be smaller."""

    def likely(form: Form) -> Fraction:
        terms = (c * math.prod(map(_likely, m)) for m, c in form.terms.items())
        return sum(terms, Fraction())

    return min(a, b, key=likely)


def _likely(atom: Expr) -> int:
    if not atom.sized:
        return 2**31 - MARGIN  # callers pass a huge scalar to mean "no limit"
    return 2**8 if isinstance(atom, Setting) else MARGIN


def _width(form: Form, limit: int) -> Width:
    if form.constant is not None:
        return Width.SMALL if form.constant <= limit else Width.WIDE
    if form.offset >= _LARGE_OFFSET or any(c >= _LARGE_FACTOR for m, c in form.terms.items() if m):
        return Width.WIDE
    sizes, rest = 0, 0
    for product, coefficient in form.terms.items():
        if all(isinstance(atom, Setting) for atom in product):
            rest += coefficient * _LARGE_SETTING ** len(product)
        else:
            sizes += coefficient if len(product) == 1 and _is_size(product[0]) else 2
    return Width.SMALL if sizes <= 1 and rest < (MARGIN if sizes else limit) else Width.INDEX


def _is_size(atom: Expr) -> bool:
    """Whether an atom is a size, or a share of one."""
    if isinstance(atom, Apply) and atom.op == "cdiv":
        return range_of(atom.args[0]).width is Width.SMALL
    return isinstance(atom, Symbol)


@lru_cache(maxsize=16384)
def range_of(node: Expr) -> Range:
    """Holds for an integer or a bool, in every real lane."""
    if (value := known(node)) is not None:
        return Range.between(int(value), int(value))
    if node.dtype == "bool":
        return Range.between(0, 1)
    match node:
        case Symbol(kind="scalar"):
            return Range(*(Polynomial.atom(apply("max", x, 0)) for x in (apply("neg", node), node)))
        case Symbol():
            return Range(_ZERO, Polynomial.atom(node))
        case Index(lo=lo, hi=hi):
            return Range(range_of(lo).down, range_of(hi).up)
        case TileStart(index=inner) | Coarse(index=inner) | Across(value=inner):
            return range_of(inner)
        case Repeated(value=inner):
            return range_of(inner)
        case Load(tensor=tensor):
            return range_of(tensor.most) if tensor.most else Range.of(node.values)
        case Cast(type=type, value=inner):
            return range_of(inner) if keeps_value(node) else Range.of(type.values)
        case Apply(op=op, args=args) if op in _RULES:
            return _RULES[op](*args)
        case At(body=body) | Gather(body=body):
            return range_of(body)
        case Rank(axis=axis):
            return range_of(axis) | Range.between(-1, 0)
        case Over(op="sum" | "cumsum", axis=axis, body=body):
            return Range(_ZERO, count(axis)) * range_of(body)
        case Over(op="max" | "min" as op, axis=axis, body=body):
            limits = _I32 if node.dtype == "i32" else _I64
            empty = Range(limits.down, _ZERO) if op == "max" else Range(_ZERO, limits.up)
            return range_of(body) if below(axis.lo, axis.hi) else range_of(body) | empty
    return _I32 if node.dtype == "i32" and not isinstance(node, State) else _I64


def count(axis: Index) -> Form:
    """A bound on the number of its values."""
    span, bound = _tamed(range_of(axis).up + range_of(axis).down), widest(axis)
    return _lesser(span, range_of(bound).up) if bound else span


def keeps_value(cast: Cast) -> bool:
    """Whether a cast to an integer is sure to change nothing."""
    inner = cast.value
    if inner.dtype == "f32" or cast.type.generic:
        return False
    if cast.type.name == "i64" or inner.dtype == "bool":
        return True
    return cast.type.name == "i32" and range_of(inner).is_i32


def wrapped(node: Expr) -> Expr:
    """`i32(node)`, of a value that has that type and may have outgrown it."""
    fits = range_of(node).width is Width.SMALL or width(node) is Width.SMALL
    return node if fits else Cast("i32", TYPES["i32"], node)


def _quotient(a: Expr, b: Expr) -> Range:
    top, divisor = range_of(a), known(b)
    if divisor and divisor > 1:
        share = Fraction(1, int(divisor))
        return Range(*(x * share + 1 if x.terms else x for x in (top.down, top.up)))
    if range_of(b).down.terms:
        return Range(top.size, top.size)
    if top.up.atoms and top.size.offset < _LARGE_OFFSET and _is_settings(b):
        return Range(top.down, Polynomial.atom(apply("cdiv", expression(top.up), b)))
    return top


def _product(a: Expr, b: Expr) -> Range:
    match a:
        case Apply(op="floordiv" | "cdiv", args=(rounded, step)) if step is b and _is_settings(b):
            slack = range_of(b) if a.op == "cdiv" else -range_of(b)
            return range_of(rounded) + slack  # it is rounded to a multiple of b
    return range_of(a) * range_of(b)


def _is_settings(node: Expr) -> bool:
    """Whether a value is a product of a config's numbers, and so is positive."""
    if isinstance(node, Apply) and node.op == "mul":
        return all(map(_is_settings, node.args))
    return isinstance(node, Setting)


def _minimum(a: Range, b: Range) -> Range:
    return Range(_join(a.down, b.down), _lesser(a.up, b.up))


def _magnitude(a: Expr) -> Range:
    return Range(_ZERO, range_of(a).size)


def _power(base: Expr, exponent: Expr) -> Range:
    return reduce(Range.__mul__, [range_of(base)] * int(known(exponent) or 0), Range.between(1, 1))


def _held(node: Expr) -> Range:
    """The range of the bits that a kernel has of a value."""
    return _I64 if may_wrap(node) else range_of(node)


def _bitwise(a: Range, b: Range, bounds: Range) -> Range:
    """`bounds`, but with no more bits than the operands have."""
    ends = [x.constant for x in (a.down - 1, a.up, b.down - 1, b.up, bounds.down, bounds.up)]
    if None in ends:
        return bounds
    *own, down, up = (int(end or 0) for end in ends)
    limit = 2 ** max(own).bit_length()
    return Range.between(-min(down, limit), min(up, limit - 1))


def _and(x: Expr, y: Expr) -> Range:
    a, b = _held(x), _held(y)
    if masks := [side.up for side in (a, b) if not side.down.terms]:
        return Range(_ZERO, reduce(_lesser, masks))
    return _bitwise(a, b, Range((a + b).down, (a | b).up))


def _or(x: Expr, y: Expr) -> Range:
    a, b = _held(x), _held(y)
    return _bitwise(a, b, Range((a | b).down, (a + b).up))


def _xor(x: Expr, y: Expr) -> Range:
    a, b = _held(x), _held(y)
    down = [(one + -other).down for one, other in ((a, b), (b, a)) if one.down.terms]
    up = (a + b).size if len(down) == 2 else (a + b).up
    return _bitwise(a, b, Range(reduce(_join, down, _ZERO), up))


def _invert(x: Expr) -> Range:
    a = _held(x)
    return Range(a.up + 1, a.down - 1 if a.down.offset >= 1 else a.down)


def _scaled(value: Expr, count: Expr) -> Range | None:
    """The range of a left shift that is sure to drop no bits."""
    most = known(count)
    if most is None:
        most = next((n for n in range(63) if at_most(count, n)), 63)
    bounds = _held(value) * Range.between(0, 2 ** int(most))
    if bounds.size.constant is not None:
        return bounds if bounds.size.constant < 2**63 else None
    return bounds if most <= _SHORT_SHIFT and _held(value).width is Width.SMALL else None


def drops_bits(node: Expr) -> bool:
    """Whether a node is a left shift that bits may leave."""
    return isinstance(node, Apply) and node.op == "shift_left" and not _scaled(*node.args)


def _shifted_right(value: Expr, count: Expr) -> Range:
    a, share = _held(value), Fraction(1, 2 ** int(known(count) or 0))
    if a.size.constant is None:
        return Range(*(x * share + 1 if x.terms else x for x in (a.down, a.up)))
    return Range.between(math.floor(-a.down.offset * share), math.floor(a.up.offset * share))


_RULES: dict[str, Callable[..., Range]] = {
    "add": lambda a, b: range_of(a) + range_of(b),
    "sub": lambda a, b: range_of(a) + -range_of(b),
    "mul": _product,
    "neg": lambda a: -range_of(a),
    "abs": _magnitude,
    "pow": _power,
    "floordiv": _quotient,
    "cdiv": _quotient,
    "mod": lambda a, b: range_of(b),
    "min": lambda a, b: _minimum(range_of(a), range_of(b)),
    "max": lambda a, b: -_minimum(-range_of(a), -range_of(b)),
    "where": lambda condition, a, b: range_of(a) | range_of(b),
    "same": range_of,
    "bit_and": _and,
    "bit_or": _or,
    "bit_xor": _xor,
    "invert": _invert,
    "shift_left": lambda value, count: _scaled(value, count) or _I64,
    "shift_right": _shifted_right,
}


@lru_cache(maxsize=16384)
def width(node: Expr) -> Width:
    """What a kernel holds a value in."""
    if node.dtype != "i32":
        return Width.WIDE if node.dtype == "i64" else Width.SMALL
    match node:
        case Index(lo=lo, hi=hi):
            # An axis of its own can let its padding wrap. Other tiles are compared with each other.
            alone = not is_lane(node) or node.role == "axis" and not drivers(node)
            return max(width(lo), width(hi)) if alone or not _ends_near(node) else Width.WIDE
        case TileStart(index=inner) | Coarse(index=inner) | Across(value=inner):
            return width(inner)
        case Repeated(value=inner):
            return width(inner)
        case Apply():
            return min(range_of(node).width, working_width(node))
        case Dot() | Cast():
            return Width.SMALL
    return range_of(node).width


def _ends_near(index: Index) -> bool:
    """Whether a tile may start anywhere, in a range that may end near 2**31."""
    starts, ends = (range_of(x).up.offset >= _LARGE_OFFSET for x in index.operands)
    return starts and ends and not index.aligned


def may_overrun(index: Index) -> bool:
    """Whether the padding of an index's last tile may pass 2**31, and wrap."""
    return width(index) is not Width.WIDE and _ends_near(index)


def working_width(node: Apply) -> Width:
    """What an operator is computed in."""
    return max([*map(width, node.args), *(x.width for x in results(node))])


def results(node: Apply) -> Iterator[Range]:
    """The ranges of what an operator works out, if they may be larger than its operands'."""
    if node.op not in GROWING or node.dtype == "f32":
        return
    if node.op != "floordiv" or range_of(node.args[1]).down.terms:
        yield range_of(node)
    if node.op == "cdiv":  # it is (a + b - 1) // b, or -(-a // b) where either may be negative
        a, b = map(range_of, node.args)
        yield a + b if all(at_most(0, arg) for arg in node.args) else -a


@lru_cache(maxsize=16384)
def is_data(node: Expr) -> bool:
    """Whether more than exact arithmetic on sizes, indices and scalar arguments decides a value."""
    if drops_bits(node) or isinstance(node, Apply) and node.op == "random":
        return True
    is_extreme = isinstance(node, Over) and node.op not in ("sum", "cumsum")
    return is_extreme or isinstance(node, Load | State) or any(map(is_data, node.operands))


@lru_cache(maxsize=16384)
def may_wrap(node: Expr) -> bool:
    """Whether part of a value may pass 64 bits in a call that runs, so that no proof holds."""
    grows = isinstance(node, Apply) and node.op in GROWING or isinstance(node, Over)
    if grows and node.dtype in ("i32", "i64") and not node.on_host:
        bounds = range_of(node)
        constant = max(bounds.down.offset - 1, bounds.up.offset)
        if constant >= 2**63 or any(c > 2**32 for m, c in bounds.size.terms.items() if m):
            return True
    return not isinstance(node, Load) and any(map(may_wrap, node.operands))


def largest(forms: list[Form]) -> Expr:
    """The greatest of some bounds, for the call to evaluate."""
    kept: list[Form] = []
    for form in forms:
        if not any(_covers(other, form) for other in kept):
            kept = [*(other for other in kept if not _covers(form, other)), form]
    return chain("max", map(expression, kept), 0)


def _covers(a: Form, b: Form) -> bool:
    return all(c >= 0 for c in (a - b).terms.values())
