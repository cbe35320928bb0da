"""Proves inequalities between integer expressions, from the ranges of their indices.

A proof holds for every value that an index takes in any lane of the current tiles, so it may
justify an access that only tile-wide masks protect.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from codegen.ir.build import Operand, apply, const, known
from codegen.ir.derived import Across, TileStart, drivers
from codegen.ir.maths import Apply, Cast, Expr, Index, Load, Reduce, Symbol
from codegen.ir.walk import ordered, rewriter

Linear = dict[Expr | None, Fraction]  # coefficients by term; None is the constant term
_STEPS = 400


def at_most(a: Operand, b: Operand) -> bool:
    """Whether a <= b is certain. False means only that no proof was found."""
    return _nonnegative(apply("sub", b, a))


def below(a: Operand, b: Operand) -> bool:
    return at_most(apply("add", a, 1), b)


def length(index: Index) -> Expr:
    """The number of values in an index's range."""
    span = index.hi if known(index.lo) == 0 else apply("sub", index.hi, index.lo)
    return span if at_most(0, span) else apply("max", span, 0)


def upper_bound(node: Expr) -> Expr | None:
    """A bound that the call knows: a literal where there is one, else an expression of sizes."""
    found = list(_relax(linear(node), [_STEPS]))
    if not found:
        return None
    fixed = [form for form in found if set(form) <= {None}]
    if fixed:
        return const(max(0, min(math.floor(form.get(None, 0)) for form in fixed)))
    return _expression(found[0])


def widest(index: Index) -> Expr | None:
    """A bound on how many values an index takes in one program, across all its lanes."""
    if index.fixed:
        form = _sum(linear(index.hi), linear(index.lo), -1)
        return const(max(0, int(form.get(None, 0)))) if set(form) <= {None} else length(index)
    return upper_bound(apply("sub", _loosen(index, "hi"), _loosen(index, "lo")))


def simplify(node: Expr) -> Expr:
    """An integer expression with its like terms collected."""
    form = linear(node)
    return _expression(form) if form else const(0)


def linear(node: Expr) -> Linear:
    return dict(_linear(node))


@lru_cache(maxsize=4096)
def _linear(node: Expr) -> Linear:
    if (value := known(node)) is not None:
        return {None: Fraction(value)}
    match node:
        case Cast(dtype="i64", value=inner) if inner.dtype == "i32" and node.type.name == "i64":
            return linear(inner)
        case Apply(op="add" | "sub" as op, args=(a, b)):
            return _sum(linear(a), linear(b), 1 if op == "add" else -1)
        case Apply(op="neg", args=(a,)):
            return _sum({}, linear(a), -1)
        case Apply(op="mul", args=(a, b)):
            for factor, other in ((a, b), (b, a)):
                if (scale := _fixed(factor)) is not None:
                    return _sum({}, linear(other), scale)
    return {node: Fraction(1)}


def _fixed(node: Expr) -> Fraction | None:
    form = _linear(node)
    return form.get(None, Fraction(0)) if set(form) <= {None} else None


def _sum(a: Linear, b: Linear, scale: Fraction | int = 1) -> Linear:
    terms = {term: a.get(term, 0) + scale * b.get(term, Fraction(0)) for term in a | b}
    return {term: coefficient for term, coefficient in terms.items() if coefficient}


def _expression(form: Linear) -> Expr:
    """The floor of a linear form."""
    scale = math.lcm(*(coefficient.denominator for coefficient in form.values()))
    total: Expr | None = None
    for term, coefficient in sorted(form.items(), key=lambda item: item[0] is None):
        times = int(coefficient * scale)
        part = const(times) if term is None else term if times == 1 else apply("mul", term, times)
        if total and times < 0:
            size = const(-times) if term is None else _expression({term: Fraction(-times)})
            total = apply("sub", total, size)
        else:
            total = apply("add", total, part) if total else part
    assert total is not None
    return total if scale == 1 else apply("floordiv", total, scale)


@lru_cache(maxsize=4096)
def _height(node: Expr) -> int:
    return 1 + max(map(_height, node.operands), default=0)


def _loosen(index: Index, end: str) -> Expr:
    """One bound of an index, as some lane of the tiles that it varies with has it."""
    others: dict[Expr, Expr] = {
        d: replace(d, variant=f"{d.variant} {end} of {index.full_name}") for d in drivers(index)
    }
    return rewriter(given=others)(getattr(index, end))


def _limits(term: Expr, upper: bool) -> list[list[Linear]]:
    """Ways to bound a term: in each inner list, one form or another is a bound."""
    match term:
        case Index():
            last = _sum(linear(_loosen(term, "hi")), {None: Fraction(-1)})
            return [[last if upper else linear(_loosen(term, "lo"))]]
        case TileStart(index=index):
            return _limits(index, upper)
        case Symbol(kind="size" | "dynamic" | "config" as kind) if not upper:
            return [[{None: Fraction(kind == "config")}]]
        case Cast(value=value) if value.dtype == "bool":
            return [[{None: Fraction(upper)}]]
        case Load(tensor=tensor) if term.dtype == "i32" and tensor.type.values.stop <= 2**16:
            return [[{None: Fraction(tensor.type.values[-1 if upper else 0])}]]
        case Reduce(op="sum", body=body) | Across(op="max", value=body) if not upper:
            return [[{}]] if _nonnegative(body) else []
        case Reduce(op="sum", body=body, axis=axis) if axis.fixed and at_most(body, 1):
            return [[linear(length(axis))]]
        case Apply(op="min" | "max" as op, args=args):
            forms = [linear(arg) for arg in args]
            return [[form] for form in forms] if (op == "min") == upper else [forms]
        case Apply(op="where", args=(_, a, b)):
            return [[linear(a), linear(b)]]
        case Apply(op="floordiv" | "cdiv" as op, args=(a, b)):
            return _quotient_limits(op, a, b, upper)
        case Apply(op="mod", args=(_, b)) if below(0, b) or not upper and _nonnegative(b):
            return [[_sum(linear(b), {None: Fraction(-1)}) if upper else {}]]
        case Apply(op="mul" | "pow", args=args) if not upper and all(map(_nonnegative, args)):
            return [[{}]]
        case Apply(op="abs") if not upper:
            return [[{}]]
    return []


def _quotient_limits(op: str, a: Expr, b: Expr, upper: bool) -> list[list[Linear]]:
    ways: list[list[Linear]] = []
    divisor = _fixed(b)
    if divisor is not None and divisor > 0:
        slack = (divisor - 1) * ((op == "cdiv") - (not upper))
        ways.append([_sum({}, _sum(linear(a), {None: slack}), 1 / divisor)])
    if _nonnegative(a) and _nonnegative(b):
        ways.append([linear(a) if upper else {}])
    return ways


def _steps(form: Linear, upper: bool, term: Expr) -> Iterator[list[Linear]]:
    rest = {other: coefficient for other, coefficient in form.items() if other is not term}
    for way in _limits(term, upper == (form[term] > 0)):
        yield [_sum(rest, limit, form[term]) for limit in way]


def _relax(form: Linear, budget: list[int]) -> Iterator[Linear]:
    """Upper bounds of a form that hold only terms known at the call."""
    local = [term for term in form if term and not term.sized]
    budget[0] -= 1
    if not local:
        yield form
    elif budget[0] > 0:
        for way in _steps(form, True, max(local, key=_height)):
            if len(way) == 1:
                yield from _relax(way[0], budget)
            elif None not in (bounds := [next(_relax(f, budget), None) for f in way]):
                yield linear(apply("max", *(_expression(b or {None: Fraction(0)}) for b in bounds)))


@lru_cache(maxsize=4096)
def _nonnegative(node: Expr) -> bool:
    if node.dtype == "f32":
        return False
    return _prove(linear(node), _least_sizes(node), [_STEPS])


def _prove(form: Linear, least: dict[Expr, int], budget: list[int]) -> bool:
    terms = [term for term in form if term]
    if not terms:
        return form.get(None, 0) > -1  # the value is an integer
    budget[0] -= 1
    term = max(terms, key=_height)
    if term in least and form[term] > 0:
        bound: Linear = {None: Fraction(least[term]), term: Fraction(-1)}
        return _prove(_sum(form, bound, form[term]), least, budget)
    return budget[0] > 0 and any(
        all(_prove(case, least, budget) for case in way) for way in _steps(form, False, term)
    )


def _least_sizes(node: Expr) -> dict[Expr, int]:
    """The sizes that are positive because an index of `node` has a value at all."""
    least: dict[Expr, int] = {}
    for index in ordered(node.free):
        hi = index.hi
        if (
            isinstance(hi, Apply)
            and hi.op in ("cdiv", "floordiv")
            and (_fixed(hi.args[1]) or 0) > 0
        ):
            hi = hi.args[0]
        if isinstance(hi, Symbol) and (_fixed(index.lo) or 0) >= 0 and _fixed(index.lo) is not None:
            least[hi] = 1
    return least
