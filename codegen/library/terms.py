"""The normal form that matching compares: sums of products, whatever their order and grouping.

A value is an `add` of `mul`s of atoms, and the arguments of an atom are values again. Every range
starts at 0. `sum` and `softmax` bind a variable: their first arguments are its extent and body.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from codegen.ir.algebra import Polynomial

_MOST_PRODUCTS = 24
_MOST_FACTORS = 24


class TooLarge(Exception):
    """A value has too many parts to multiply out."""


@dataclass(frozen=True, eq=False)
class Term:
    """`data` is a `mul`'s coefficient, a `load`'s tensor, a `var`'s index, or a `host` value."""

    kind: str
    args: tuple[Term, ...]
    data: Any
    bound: Term | None
    serial: int
    free: frozenset[int]  # the serials of the variables that it varies with
    on_host: bool

    @property
    def form(self) -> Polynomial[Term]:
        """A value, to calculate with."""
        return Polynomial.of((mul.args, mul.data) for mul in self.args)

    @property
    def constant(self) -> float | None:
        """The number that a value is, if it is one."""
        return self.form.constant

    @property
    def alone(self) -> Term | None:
        """The atom that a value is, if it is just one."""
        if len(self.args) == 1 and self.args[0].data == 1 and len(self.args[0].args) == 1:
            return self.args[0].args[0]
        return None


def serial(term: Term) -> int:
    return term.serial


def atoms(root: Term) -> Iterator[Term]:
    """Each atom under `root` once."""
    seen, pending = {root}, [root]
    while pending:
        term = pending.pop()
        if term.kind not in ("add", "mul"):
            yield term
        fresh = [arg for arg in dict.fromkeys(term.args) if arg not in seen]
        seen.update(fresh)
        pending += fresh


class Algebra:
    """Makes terms. Equal ones are the same object, and are ordered by when they were first made."""

    def __init__(self) -> None:
        self._terms: dict[Hashable, Term] = {}
        self.extents: dict[Term, Term] = {}  # of variables

    def _make(
        self, kind: str, args: Iterable[Term], data: Hashable = None, bound: Term | None = None
    ) -> Term:
        args, place = tuple(args), len(self._terms)
        key = (kind, args, data, bound) if kind != "var" else place
        if key not in self._terms:
            free = frozenset([place] if kind == "var" else []).union(*(a.free for a in args))
            free -= bound.free if bound else set()
            on_host = kind in ("add", "mul", "reciprocal", "host") and all(a.on_host for a in args)
            self._terms[key] = Term(kind, args, data, bound, place, free, on_host)
        return self._terms[key]

    def _value(self, form: Polynomial[Term]) -> Term:
        large = any(not abs(c) < 2**63 for c in form.terms.values())
        if large or form.degree > _MOST_FACTORS or len(form.terms) > _MOST_PRODUCTS:
            raise TooLarge
        muls = [
            self._make("mul", sorted(factors, key=serial), int(c) if c == int(c) else c)
            for factors, c in form.terms.items()
        ]
        return self._make("add", sorted(muls, key=serial))

    def number(self, value: float) -> Term:
        return self._value(Polynomial.number(value))

    def product(self, factors: Iterable[Term], coefficient: float = 1) -> Term:
        """The value that is a product of atoms."""
        return self._value(Polynomial.of([(factors, coefficient)]))

    def atom(self, kind: str, *args: Term, data: Hashable = None, var: Term | None = None) -> Term:
        return self.product([self._make(kind, args, data, var)])

    def variable(self, index: Hashable, extent: Term) -> Term:
        """A new atom that runs from 0 up to `extent`."""
        var = self._make("var", (), index)
        self.extents[var] = extent
        return var

    def add(self, *values: Term) -> Term:
        return self._value(sum((value.form for value in values), Polynomial.number(0)))

    def subtract(self, a: Term, b: Term) -> Term:
        return self._value(a.form - b.form)

    def multiply(self, *values: Term) -> Term:
        result = self.number(1)
        for value in values:
            result = self._value(result.form * value.form)
        return result

    def reciprocal(self, value: Term) -> Term:
        if len(value.args) == 1:
            parts = (
                x.args[0] if x.kind == "reciprocal" else self.atom("reciprocal", self.product([x]))
                for x in value.args[0].args
            )
            return self.multiply(self.number(1 / value.args[0].data), *parts)
        rest = self.subtract(value, self.number(1)).alone
        if rest and rest.kind == "exp":
            return self.atom("sigmoid", self.multiply(rest.args[0], self.number(-1)))
        return self.atom("reciprocal", value)

    def total(self, var: Term, body: Term) -> Term:
        """The sum of `body` over `var`, with whatever can stand outside it moved there."""
        results = []
        for mul in body.args:
            inside = [x for x in mul.args if var.serial in x.free]
            outside = self.product((x for x in mul.args if var.serial not in x.free), mul.data)
            results.append(self.multiply(outside, self._total_of_product(var, inside)))
        return self.add(*results)

    def _total_of_product(self, var: Term, factors: list[Term]) -> Term:
        inner = factors[0] if len(factors) == 1 and factors[0].kind == "sum" else None
        if inner and inner.bound and var.serial not in inner.args[0].free:
            # Of two nested sums, the outer is the one that lets a factor out.
            body = inner.args[1]
            if any(var.serial not in x.free for mul in body.args for x in mul.args):
                return self.total(inner.bound, self.total(var, body))
        return self.atom("sum", self.extents[var], self.product(factors), var=var)

    def substitute(self, value: Term, given: Mapping[Term, Term]) -> Term:
        """`value` with other values in the place of some atoms."""
        done = dict(given)

        def visit(term: Term) -> Term:
            if term not in done:
                args = [visit(arg) for arg in term.args]
                if term.kind == "add":
                    done[term] = self.add(*args)
                elif term.kind == "mul":
                    done[term] = self.multiply(self.number(term.data), *args)
                elif term.kind == "reciprocal":
                    done[term] = self.reciprocal(args[0])
                elif args:
                    done[term] = self.atom(term.kind, *args, data=term.data, var=term.bound)
                else:
                    done[term] = self.product([term])
            return done[term]

        return visit(value)

    def grouped(self, value: Term) -> dict[tuple[Term, ...], Term]:
        """For each product of device atoms, the value known at the call that multiplies it."""
        groups: dict[tuple[Term, ...], Term] = {}
        for mul in value.args:
            key = tuple(x for x in mul.args if not x.on_host)
            scale = self.product((x for x in mul.args if x.on_host), mul.data)
            groups[key] = self.add(groups[key], scale) if key in groups else scale
        return groups


def same(a: Term, b: Term) -> bool:
    """Whether two values differ only by the rounding of their coefficients."""
    ours, theirs = ({mul.args: mul.data for mul in value.args} for value in (a, b))
    return ours.keys() == theirs.keys() and all(
        math.isclose(ours[key], theirs[key], rel_tol=1e-12) for key in ours
    )
