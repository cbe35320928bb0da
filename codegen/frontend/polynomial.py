"""Integer expressions as sums of products, to compare subscripts and shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from codegen.ir import build
from codegen.ir.maths import Apply, Cast, Expr
from codegen.ir.walk import nodes

Monomial = tuple[Expr, ...]

_MOST_TERMS = 32
_HIGHEST_DEGREE = 8


@dataclass(frozen=True)
class Polynomial:
    """Coefficients, none of them 0. Whatever is not a sum or a product is an unknown."""

    terms: dict[Monomial, int]

    @classmethod
    def collect(cls, terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        total: dict[Monomial, int] = defaultdict(int)
        for monomial, coefficient in terms:
            total[tuple(sorted(monomial, key=id))] += coefficient
        return cls({monomial: c for monomial, c in total.items() if c})

    def __add__(self, other: Polynomial) -> Polynomial:
        return self.collect([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> Polynomial:
        return Polynomial({monomial: -c for monomial, c in self.terms.items()})

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        mine, theirs = self.terms.items(), other.terms.items()
        return self.collect((m + n, c * d) for m, c in mine for n, d in theirs)

    @property
    def constant(self) -> int | None:
        """Its value, if it has no unknowns."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def unknowns(self) -> set[Expr]:
        return {factor for monomial in self.terms for factor in monomial}

    def slope(self, unknown: Expr) -> Polynomial:
        """What `unknown` is multiplied by. Where it is squared, the slope still holds it."""
        having = ((m, m.index(unknown), c) for m, c in self.terms.items() if unknown in m)
        return self.collect((m[:k] + m[k + 1 :], c) for m, k, c in having)


def polynomial(root: Expr) -> Polynomial:
    """`root`, an integer, with its consts put in."""
    done: dict[Expr, Polynomial] = {}
    for node in nodes(root, enter=_is_arithmetic):
        known, result = build.known(node), None
        if known is not None:
            result = Polynomial.collect([((), int(known))])
        elif _is_arithmetic(node):
            result = _combine(node, [done[operand] for operand in node.operands])
        done[node] = result if result and _is_small(result) else Polynomial({(node,): 1})
    return done[root]


def _is_arithmetic(node: Expr) -> bool:
    if isinstance(node, Cast):
        return node.type.options == ("i64",) and node.value.dtype == "i32"
    return isinstance(node, Apply) and node.op in ("add", "sub", "neg", "mul")


def _combine(node: Expr, args: list[Polynomial]) -> Polynomial:
    match node:
        case Apply(op="add"):
            return args[0] + args[1]
        case Apply(op="sub"):
            return args[0] - args[1]
        case Apply(op="mul"):
            return args[0] * args[1]
        case Apply(op="neg"):
            return -args[0]
    return args[0]


def _is_small(result: Polynomial) -> bool:
    terms = result.terms
    return len(terms) <= _MOST_TERMS and all(
        len(monomial) <= _HIGHEST_DEGREE and abs(c) < 2**64 for monomial, c in terms.items()
    )
