"""Sums of products: the algebra that subscripts, bounds, ranges and patterns share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, Generic, TypeVar

from codegen.ir.build import apply, chain, const, known
from codegen.ir.maths import Apply, Cast, Expr, Index

Atom = TypeVar("Atom")
Coefficient = Any  # an int or a Fraction; in patterns, a float too

_MOST_TERMS = 32
_HIGHEST_DEGREE = 8


@dataclass(frozen=True)
class Polynomial(Generic[Atom]):
    """Coefficients, none of them 0, by product of atoms, in the order in which they first came.

    Atoms are interned: equal ones are the same object.
    """

    terms: Mapping[tuple[Atom, ...], Coefficient]

    @staticmethod
    def of(terms: Iterable[tuple[Iterable[Atom], Coefficient]]) -> Polynomial[Atom]:
        total: dict[tuple[Atom, ...], Coefficient] = {}
        for factors, coefficient in terms:
            product = tuple(sorted(factors, key=id))
            total[product] = total.get(product, 0) + coefficient
        return Polynomial({product: c for product, c in total.items() if c})

    @staticmethod
    def number(value: Coefficient) -> Polynomial[Any]:
        return Polynomial({(): value} if value else {})

    @staticmethod
    def atom(atom: Atom) -> Polynomial[Atom]:
        return Polynomial({(atom,): 1})

    def __add__(self, other: Polynomial[Atom] | int | Fraction) -> Polynomial[Atom]:
        return self.of([*self.terms.items(), *_lift(other).terms.items()])

    def __neg__(self) -> Polynomial[Atom]:
        return Polynomial({product: -c for product, c in self.terms.items()})

    def __sub__(self, other: Polynomial[Atom] | int | Fraction) -> Polynomial[Atom]:
        return self + -other

    def __mul__(self, other: Polynomial[Atom] | int | Fraction) -> Polynomial[Atom]:
        mine, theirs = self.terms.items(), _lift(other).terms.items()
        return self.of((m + n, c * d) for m, c in mine for n, d in theirs)

    @property
    def offset(self) -> Coefficient:
        """Its term without atoms."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> Coefficient | None:
        """Its value, if it has no atoms."""
        return None if any(self.terms) else self.offset

    @property
    def atoms(self) -> list[Atom]:
        return list(dict.fromkeys(atom for product in self.terms for atom in product))

    @property
    def degree(self) -> int:
        return max(map(len, self.terms), default=0)

    def slope(self, atom: Atom) -> Polynomial[Atom]:
        """What `atom` is multiplied by. Where it is squared, the slope still holds it."""
        having = ((m, m.index(atom), c) for m, c in self.terms.items() if atom in m)
        return self.of((m[:k] + m[k + 1 :], c) for m, k, c in having)


def _lift(value: Polynomial[Atom] | int | Fraction) -> Polynomial[Atom]:
    return value if isinstance(value, Polynomial) else Polynomial.number(value)


Form = Polynomial[Expr]


@lru_cache(maxsize=8192)
def polynomial(node: Expr, degree: int = _HIGHEST_DEGREE) -> Form:
    """An integer, with its consts put in. What is no small sum of products is an atom."""
    if (value := known(node)) is not None:
        return Polynomial.number(int(value))
    match node:
        case Cast(dtype="i64", value=inner) if inner.dtype == "i32" and not node.type.generic:
            return polynomial(inner, degree)
        case Apply(op="neg", args=(a,)):
            return -polynomial(a, degree)
        case Apply(op="add" | "sub" | "mul" as op, args=args):
            x, y = (polynomial(arg, degree) for arg in args)
            form = x * y if op == "mul" else x + y if op == "add" else x - y
            small = all(abs(c) < 2**64 for c in form.terms.values())
            if small and len(form.terms) <= _MOST_TERMS and form.degree <= degree:
                return form
    return Polynomial.atom(node)


def linear(node: Expr) -> Form:
    """As `polynomial`, but a product of two unknowns is an atom."""
    return polynomial(node, 1)


def expression(form: Form) -> Expr:
    """The floor of a form, as Math IR."""
    scale = math.lcm(*(Fraction(c).denominator for c in form.terms.values()))
    total: Expr | None = None
    for product, coefficient in sorted(form.terms.items(), key=lambda term: not term[0]):
        times = int(coefficient * scale)
        if total is None:
            total = _term(product, times)
        else:
            total = apply("add" if times > 0 else "sub", total, _term(product, abs(times)))
    total = total or const(0)
    return total if scale == 1 else apply("floordiv", total, scale)


def _term(product: tuple[Expr, ...], times: int) -> Expr:
    factors = sorted(product, key=repr) if len(product) > 1 else product  # `id` varies by run
    return chain("mul", [*factors, *[const(times)] * (times != 1)], 1)


def twin(axis: Index, place: Expr) -> Index | None:
    """Another axis, if `place` lies as far from the start of `axis` as that does from its own."""
    for other in (x for x in place.free if x.role == "axis" and x is not axis):
        if polynomial(place) - polynomial(axis.lo) == polynomial(other) - polynomial(other.lo):
            return other
    return None


def same_range(a: Index, b: Index) -> bool:
    return all(polynomial(x) == polynomial(y) for x, y in zip(a.operands, b.operands, strict=True))
