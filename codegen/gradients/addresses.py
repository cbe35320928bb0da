"""Which iterations of a nest share an element: what an address says of its indices."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from codegen.ir.algebra import expression, linear, polynomial
from codegen.ir.bounds import at_most, below, length
from codegen.ir.build import apply
from codegen.ir.maths import Apply, Expr, Index
from codegen.ir.walk import flatten, ordered, rewriter

_MOST_DIGITS = 4


def decided(subscripts: Sequence[Expr], given: Collection[Index] = ()) -> set[Index]:
    """The indices whose values follow from an address, and from those that are `given`."""
    found, count = set(given), -1
    while count < len(found):
        count = len(found)
        for at in (*subscripts, *_rejoined(subscripts)):
            if is_numeral(at, ordered(at.free - found)):
                found |= at.free
        found |= {p for x in found for p in x.range_free if _tiles(x, p, found)}
    return found


def _rejoined(subscripts: Sequence[Expr]) -> Iterable[Expr]:
    """Each `x` of which they hold both `x // n` and `x % n`."""
    known = list(subscripts)
    for at in known:
        if isinstance(at, Apply) and at.op == "floordiv" and apply("mod", *at.args) in known:
            known.append(at.args[0])
            yield at.args[0]


def is_numeral(at: Expr, digits: Sequence[Index]) -> bool:
    """Whether a subscript tells these indices apart, as `h * D + d` does."""
    form = polynomial(at)
    opaque = (x for x in form.atoms if not isinstance(x, Index))
    if len(digits) > _MOST_DIGITS or any(x.free.intersection(digits) for x in opaque):
        return False
    slopes = {index: expression(form.slope(index)) for index in digits}
    if not all(slope.sized for slope in slopes.values()):
        return False
    steps = {x: slope if at_most(0, slope) else apply("neg", slope) for x, slope in slopes.items()}

    def ascends(order: Sequence[Index]) -> bool:
        spans = (apply("mul", steps[x], length(x)) for x in order[:-1])
        fits = all(at_most(span, steps[x]) for span, x in zip(spans, order[1:], strict=True))
        alike = not any(x.lo.free.intersection(digits) for x in order[:-1])
        return fits and alike and below(0, steps[order[0]])

    return not digits or any(map(ascends, permutations(digits)))


def _tiles(index: Index, outer: Index, known: Collection[Index]) -> bool:
    """Whether the ranges of an index, for different values of an outer one, are apart."""
    start = polynomial(index.lo)
    others = [x for x in start.atoms if x is not outer]
    if outer not in start.atoms or not all(x.free <= set(known) - {outer} for x in others):
        return False
    step = expression(start.slope(outer))
    ends = flatten("min", index.hi)
    return step.sized and any(at_most(end, apply("add", index.lo, step)) for end in ends)


def are_apart(first: Sequence[Expr], second: Sequence[Expr]) -> bool:
    """Whether two addresses are sure to differ, at any two iterations."""

    def other(node: Expr) -> Expr:
        return replace(node, variant="other") if isinstance(node, Index) else node

    for a, b in zip(first, map(rewriter(other), second), strict=True):
        gap = linear(a) - linear(b)
        step = math.gcd(*(c for atoms, c in gap.terms.items() if atoms))
        if below(a, b) or below(b, a) or step and gap.offset % step:
            return True
    return False


@dataclass(frozen=True)
class Exchange:
    """`inner` in a range that varies with `outer`, told the other way round.

    `inner` runs over `lo .. hi`, and for each value `outer` lies in `first .. end`. A bound is None
    if nothing says more than the old one. It is `exact` if no other pair lies in those ranges.
    """

    lo: Expr | None = None
    hi: Expr | None = None
    first: Expr | None = None
    end: Expr | None = None
    exact: bool = True


def exchange(inner: Index, outer: Index, value: Expr) -> Exchange:
    """`first` and `end` are in terms of `value`, which stands for `inner`."""
    lower, upper = (_bound(x, up, outer, value) for x, up in ((inner.lo, False), (inner.hi, True)))
    return Exchange(
        lower.lo,
        upper.hi,
        _tightest("max", outer.lo, lower.first, upper.first),
        _tightest("min", outer.hi, lower.end, upper.end),
        lower.exact and upper.exact,
    )


def _bound(bound: Expr, upper: bool, outer: Index, value: Expr) -> Exchange:
    """What `value < bound`, or else `value >= bound`, says."""
    side = "hi" if upper else "lo"
    if outer not in bound.free:
        return Exchange(**{side: bound})  # type: ignore[arg-type]
    match bound:
        case Apply(op=op, args=args) if op == ("min" if upper else "max"):
            a, b = (_bound(x, upper, outer, value) for x in args)
            hull = _tightest(op, getattr(a, side), getattr(b, side))
            first, end = _tightest("max", a.first, b.first), _tightest("min", a.end, b.end)
            return Exchange(first=first, end=end, exact=a.exact and b.exact, **{side: hull})
        case Apply(op="where", args=(test, yes, no)) if outer not in test.free:
            a, b = (_bound(x, upper, outer, value) for x in (yes, no))
            hulls = getattr(a, side), getattr(b, side)
            return Exchange(
                first=_either(test, a.first or outer.lo, b.first or outer.lo),
                end=_either(test, a.end or outer.hi, b.end or outer.hi),
                exact=a.exact and b.exact and all(hulls),
                **{side: _either(test, *hulls) if all(hulls) else None},
            )
    form = linear(bound)
    rest = form - linear(outer)
    if any(outer in atom.free for atom in rest.atoms):
        return Exchange(exact=False)
    meeting = expression(linear(value) - rest + 1)  # the least `outer` whose bound is past `value`
    if upper:
        return Exchange(hi=expression(linear(outer.hi) - 1 + rest), first=meeting)
    return Exchange(lo=expression(linear(outer.lo) + rest), end=meeting)


def _either(test: Expr, a: Expr, b: Expr) -> Expr:
    return a if a is b else apply("where", test, a, b)


def _tightest(op: str, *bounds: Expr | None) -> Expr | None:
    kept: list[Expr] = []
    for bound in filter(None, bounds):

        def holds(a: Expr, b: Expr) -> bool:
            return a is b or (at_most(b, a) if op == "max" else at_most(a, b))

        if not any(holds(x, bound) for x in kept):
            kept = [*(x for x in kept if not holds(bound, x)), bound]
    while len(kept) > 1:
        kept[:2] = [apply(op, *kept[:2])]
    return kept[0] if kept else None
