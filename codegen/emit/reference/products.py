"""Finds the sums that the reference computes as matrix products, without forming the product."""

from collections.abc import Iterable
from dataclasses import dataclass

from codegen.ir import build
from codegen.ir.maths import Apply, Expr, Index, Reduce


@dataclass(frozen=True)
class Product:
    """sum(left * right) * scale. Padding is cleared in `left`, and `scale` lacks the axis."""

    left: Expr
    right: Expr
    scale: Expr | None

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.left, self.right, *([self.scale] if self.scale else [])


def as_product(node: Expr) -> Product | None:
    """None unless `node` sums a product that is larger than each of its factors."""
    if not (isinstance(node, Reduce) and node.op == "sum"):
        return None
    factors = _factors(node.body)
    if len(factors) == 1:
        return None
    along = [factor for factor in factors if node.axis in factor.free]
    if len(along) < 2:
        along = factors
    rest = [factor for factor in factors if factor not in along]
    left, right = (build.chain("mul", side, 1) for side in _part(along))
    if len(right.free & node.axis.range_free) > len(left.free & node.axis.range_free):
        left, right = right, left
    return Product(left, right, build.chain("mul", rest, 1) if rest else None)


def _factors(node: Expr) -> list[Expr]:
    """The factors of `node`, taken apart only where that makes them smaller."""
    match node:
        case Apply(op="mul", args=(a, b)):
            found = _factors(a) + _factors(b)
        case Apply(op="div", args=(a, b)):
            found = [*_factors(a), build.apply("div", 1.0, b)]
        case Apply(op="neg", args=(a,)):
            found = [*_factors(a), build.convert(build.const(-1), node.dtype)]
        case _:
            return [node]
    return [node] if any(factor.free == node.free for factor in found) else found


def _part(factors: list[Expr]) -> tuple[list[Expr], list[Expr]]:
    """Two sides with few indices each: the two most unlike factors, each with its like."""

    def lanes(side: Iterable[Expr]) -> frozenset[Index]:
        return frozenset().union(*(factor.free for factor in side))

    pairs = [(a, b) for a in range(len(factors)) for b in range(a + 1, len(factors))]
    first, second = max(pairs, key=lambda pair: len(lanes(factors[n] for n in pair)))
    sides = [factors[first]], [factors[second]]
    for n, factor in enumerate(factors):
        if n not in (first, second):
            min(sides, key=lambda side: len(factor.free - lanes(side))).append(factor)
    return sides
