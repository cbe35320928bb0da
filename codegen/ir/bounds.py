"""Proves inequalities between integer expressions, from the ranges of their indices.

A proof holds for every value that an index takes in any lane of the current tiles, so it may
justify an access that only tile-wide masks protect.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from codegen.ir.algebra import Form, Polynomial, expression, linear
from codegen.ir.build import Operand, apply, const, known
from codegen.ir.derived import Across, Coarse, TileStart, drivers
from codegen.ir.maths import Apply, Cast, Expr, Index, Load, Reduce, Symbol
from codegen.ir.walk import rewriter

_STEPS = 400


def at_most(a: Operand, b: Operand) -> bool:
    """Whether a <= b is certain. False means only that no proof was found."""
    return _nonnegative(apply("sub", b, a))


def below(a: Operand, b: Operand) -> bool:
    return at_most(apply("add", a, 1), b)


def may_be_zero(node: Expr) -> bool:
    return not (known(node) or below(0, node) or below(node, 0))


def length(index: Index) -> Expr:
    """The number of values in an index's range."""
    span = index.hi if known(index.lo) == 0 else apply("sub", index.hi, index.lo)
    return span if at_most(0, span) else apply("max", span, 0)


@lru_cache(maxsize=4096)
def upper_bound(node: Expr) -> Expr | None:
    """A bound that the call knows: a literal where there is one, else an expression of sizes."""
    found = list(_relax(linear(node), [_STEPS]))
    fixed = [form.constant for form in found if form.constant is not None]
    if fixed:
        return const(max(0, math.floor(min(fixed))))
    return expression(found[0]) if found else None


def widest(index: Index) -> Expr | None:
    """A bound on how many values an index takes in one program, across all its lanes."""
    if index.fixed:
        count = (linear(index.hi) - linear(index.lo)).constant
        return length(index) if count is None else const(max(0, count))
    return upper_bound(apply("sub", _loosen(index, "hi"), _loosen(index, "lo")))


def simplify(node: Expr) -> Expr:
    """An integer expression with its like terms collected."""
    return expression(linear(node))


def positive_sizes(indices: Iterable[Index]) -> set[Expr]:
    """The sizes that are positive if each of these indices has a value at all."""
    found: set[Expr] = set()
    for index in indices:
        hi, lo = index.hi, linear(index.lo).constant
        if isinstance(hi, Apply) and hi.op in ("cdiv", "floordiv") and _fixed(hi.args[1]) > 0:
            hi = hi.args[0]
        if isinstance(hi, Symbol) and hi.sized and lo is not None and lo >= 0:
            found.add(hi)
    return found


def _fixed(node: Expr) -> int:
    """The value of a constant, and 0 for anything else."""
    return linear(node).constant or 0


@lru_cache(maxsize=4096)
def _height(node: Expr) -> int:
    return 1 + max(map(_height, node.operands), default=0)


@lru_cache(maxsize=4096)
def _loosen(index: Index, end: str) -> Expr:
    """One bound of an index, as some lane of the tiles that it varies with has it."""
    others: dict[Expr, Expr] = {
        d: replace(d, variant=f"{d.variant} {end} of {index.full_name}") for d in drivers(index)
    }
    return rewriter(given=others)(getattr(index, end))


def _limits(term: Expr, upper: bool) -> list[list[Form]]:
    """Ways to bound a term: in each inner list, one form or another is a bound."""
    match term:
        case Index():
            return [[linear(_loosen(term, "hi")) - 1 if upper else linear(_loosen(term, "lo"))]]
        case TileStart(index=index):
            return _limits(index, upper)
        case Symbol(kind="size" | "dynamic" | "config" as kind) if not upper:
            return _number(kind == "config")
        case Cast(value=value) if value.dtype == "bool":
            return _number(upper)
        case Load(tensor=tensor) if tensor.is_sizes and tensor.most:
            return [[linear(tensor.most)]] if upper else _number(0)
        case Load() if term.dtype == "i32" and term.values.stop <= 2**16:
            return _number(term.values[-1 if upper else 0])
        case Coarse(index=index, step=step):
            return _quotient_limits("floordiv", index, const(step), upper)
        case Reduce(op="sum", body=body) | Across(op="max", value=body) if not upper:
            return _number(0) if _nonnegative(body) else []
        case Reduce(op="sum", body=body, axis=axis) if axis.fixed and at_most(body, 1):
            return [[linear(length(axis))]]
        case Apply(op="min" | "max" as op, args=args):
            forms = [linear(arg) for arg in args]
            return [[form] for form in forms] if (op == "min") == upper else [forms]
        case Apply(op="where", args=(_, a, b)):
            return [[linear(a), linear(b)]]
        case Apply(op="same", args=(a,)):
            return [[linear(a)]]
        case Apply(op="floordiv" | "cdiv" as op, args=(a, b)):
            return _quotient_limits(op, a, b, upper)
        case Apply(op="mod", args=(_, b)) if below(0, b) or not upper and _nonnegative(b):
            return [[linear(b) - 1]] if upper else _number(0)
        case Apply(op="mul" | "pow", args=args) if not upper and all(map(_nonnegative, args)):
            return _number(all(below(0, arg) for arg in args))
        case Apply(op="bit_and", args=args) if masks := list(filter(_nonnegative, args)):
            return [[linear(mask)] for mask in masks] if upper else _number(0)
        case Apply(op="bit_or" | "bit_xor", args=(a, b)) if _nonnegative(a) and _nonnegative(b):
            return [[linear(a) + linear(b)]] if upper else _number(0)
        case Apply(op="shift_right", args=(a, b)):
            if 0 < (count := _fixed(b)) < 63:
                return _quotient_limits("floordiv", a, const(2**count), upper)
            return [] if not _nonnegative(a) else [[linear(a)]] if upper else _number(0)
        case Apply(op="abs") if not upper:
            return _number(0)
    return []


def _number(value: int) -> list[list[Form]]:
    return [[Polynomial.number(int(value))]]


def _quotient_limits(op: str, a: Expr, b: Expr, upper: bool) -> list[list[Form]]:
    ways: list[list[Form]] = []
    if (divisor := _fixed(b)) > 0:
        slack = (divisor - 1) * ((op == "cdiv") - (not upper))
        ways.append([(linear(a) + slack) * Fraction(1, divisor)])
    if _nonnegative(a) and _nonnegative(b):
        ways += [[linear(a)]] if upper else _number(0)
    return ways


def _steps(form: Form, upper: bool, term: Expr) -> Iterator[list[Form]]:
    slope = form.terms[term,]
    rest = form - Polynomial.atom(term) * slope
    for way in _limits(term, upper == (slope > 0)):
        yield [rest + limit * slope for limit in way]


def _relax(form: Form, budget: list[int]) -> Iterator[Form]:
    """Upper bounds of a form that hold only terms known at the call."""
    local = [term for term in form.atoms if not term.sized]
    budget[0] -= 1
    if not local:
        yield form
    elif budget[0] > 0:
        for way in _steps(form, True, max(local, key=_height)):
            if len(way) == 1:
                yield from _relax(way[0], budget)
            elif None not in (bounds := [next(_relax(f, budget), None) for f in way]):
                yield linear(apply("max", *map(expression, filter(None, bounds))))


@lru_cache(maxsize=4096)
def _nonnegative(node: Expr) -> bool:
    return node.dtype != "f32" and _prove(linear(node), positive_sizes(node.free), [_STEPS])


def _prove(form: Form, positive: set[Expr], budget: list[int]) -> bool:
    if form.constant is not None:
        return bool(form.constant > -1)  # the value is an integer
    budget[0] -= 1
    term = max(form.atoms, key=_height)
    if term in positive and (slope := form.terms[term,]) > 0:
        return _prove(form - (Polynomial.atom(term) - 1) * slope, positive, budget)
    return budget[0] > 0 and any(
        all(_prove(case, positive, budget) for case in way) for way in _steps(form, False, term)
    )
