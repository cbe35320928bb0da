"""Proves that two accesses of one tensor, in one iteration of `parallel`, touch other elements."""

import math
from dataclasses import replace

from codegen.ir.algebra import Form, linear
from codegen.ir.bounds import below
from codegen.ir.maths import Expr, Index
from codegen.ir.ranges import may_wrap
from codegen.ir.walk import rewriter

Place = tuple[Expr, ...]  # subscripts


def disjoint(a: Place, b: Place) -> bool:
    """Whether they never meet: as `i` and `i + N` for `i in N`, or as `2 * i` and `2 * i + 1`."""
    return any(_ordered(x, y) or _interleaved(x, y) for x, y in _comparable(a, b))


def apart(a: Place, b: Place, axis: Index) -> bool:
    """Whether they meet only at the same value of an axis, if at all."""
    return disjoint(a, b) or any(
        linear(x) == linear(y) and _walking(linear(x)) == [axis] for x, y in _comparable(a, b)
    )


def _comparable(a: Place, b: Place) -> list[tuple[Expr, Expr]]:
    """The pairs of subscripts that are sums of indices and of what stays the same throughout."""
    return [
        pair
        for pair in zip(a, b, strict=True)
        if not any(map(may_wrap, pair))
        and all(isinstance(atom, Index) for x in pair for atom in _walking(linear(x)))
    ]


def _walking(form: Form) -> list[Expr]:
    return [atom for atom in form.atoms if any(i.role != "parallel" for i in atom.free)]


def _ordered(x: Expr, y: Expr) -> bool:
    """Whether one lies below the other, whatever values each takes."""
    indices = [i for at in (x, y) for i in at.free if i.role != "parallel"]
    if any(other.role != "parallel" for index in indices for other in index.range_free):
        return False
    y = rewriter(given={i: replace(i, variant=f"{i.variant} again") for i in indices})(y)
    return below(x, y) or below(y, x)


def _interleaved(x: Expr, y: Expr) -> bool:
    """Whether they leave different remainders, by a number that divides all their steps."""
    forms = linear(x), linear(y)
    steps = [form.terms[atom,] for form in forms for atom in _walking(form)]
    difference = forms[0] - forms[1]
    period = math.gcd(*steps, *(difference.terms[atom,] for atom in difference.atoms))
    return period > 1 and difference.offset % period != 0
