"""Sums the lanes of a `+=` that add to one element, so that they make one atomic between them."""

from dataclasses import replace

from codegen.ir.bounds import below
from codegen.ir.build import apply, const, convert, reduce
from codegen.ir.derived import Dot, drivers, is_lane, lanes
from codegen.ir.maths import Expr, Index, Store
from codegen.ir.walk import find, rewriter
from codegen.lower.values import Values


def gathered(
    values: Values, store: Store, indices: list[Index], tests: list[Expr]
) -> tuple[Expr, list[Expr], list[Index]]:
    """The value to add, the tests that are left, and the lanes that are left of `indices`."""
    address = frozenset().union(*(at.free for at in store.subscripts))
    across, value = [index for index in indices if is_lane(index)], store.value
    dotted = {dot.axis for dot in find(Dot, value)}
    driving = frozenset().union(*map(drivers, indices))
    spare = [index for index in across if index not in address]
    # A sum over an index tests its range, so it comes before a sum over what that varies with.
    spare = [i for i in spare if i not in driving] + [i for i in spare[::-1] if i in driving]
    for index in sorted(spare, key=lambda index: index not in dotted):
        inner = [test for test in tests if index in lanes(test)]
        tests = [test for test in tests if test not in inner]
        if index in dotted:
            value = _masked_dots(values, value, index, inner + _nonempty(index, indices))
        else:
            terms = values.select(inner, convert(value, store.tensor.type.compute), 0)
            value = reduce("sum", index, terms)
        if inner and (index in dotted or index in driving):
            some = apply("gt", reduce("max", index, values.select(inner, const(1), 0)), 0)
            values.hints[some] = "is_added"
            tests.append(some)
        across.remove(index)
    return value, tests, across


def _nonempty(driver: Index, indices: list[Index]) -> list[Expr]:
    """The tests that a lane has any iteration to add."""
    driven = (i for i in indices if driver in drivers(i) and not below(i.lo, i.hi))
    return [apply("lt", index.lo, index.hi) for index in driven]


def _masked_dots(values: Values, value: Expr, axis: Index, tests: list[Expr]) -> Expr:
    """Each test selects on every operand that has its lanes. `contract` saw that one has."""

    def masked(side: Expr) -> Expr:
        return values.select([test for test in tests if lanes(test) <= lanes(side)], side, 0)

    def rule(node: Expr) -> Expr:
        if isinstance(node, Dot) and node.axis is axis:
            return replace(node, body=masked(node.body), right=masked(node.right))
        return node

    return rewriter(rule)(value)
