"""The derivative of each operation along an axis."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from codegen.gradients.flows import Flow, Sums, masked, nonzero, within
from codegen.ir import build
from codegen.ir.algebra import expression, linear, same_range
from codegen.ir.bounds import simplify, widest
from codegen.ir.build import apply, at, chain, const, known, reduce
from codegen.ir.maths import At, Expr, Index, LinearScan, Over, Quantile, Rank, Reduce, Scan, Solve
from codegen.ir.walk import find, ordered, reached
from codegen.passes.common import Factor, factors, product

_SHORT_SOLVE = 64  # up to this length, a solve is a product with an inverse


class Step(NamedTuple):
    """`flow` is yet to be summed over each index of `over` that `node` does not reach."""

    node: Expr
    flow: Flow
    over: frozenset[Index]


def sloped(node: Over) -> list[Expr]:
    """The operands that get a gradient."""
    if pair := weighted(node):
        return [pair[0].body, pair[1]]
    if isinstance(node, Solve):
        return [node.body, node.row.body]
    return [node.body, node.factor] if isinstance(node, LinearScan) else [node.body]


def weighted(node: Expr) -> tuple[Scan, Expr] | None:
    """The softmax and the other factor of `sum(j: softmax(j: s) * v)`."""
    if not (isinstance(node, Reduce) and node.op == "sum"):
        return None
    parts = factors(node.body)
    for n, part in enumerate(parts):
        match part:
            case Factor(Scan(op="softmax", axis=node.axis) as weights, divides=False):
                return weights, product([*parts[:n], *parts[n + 1 :]], "f32")
    return None


def onward(node: Over, flow: Flow, over: frozenset[Index], sums: Sums) -> Iterator[Step]:
    """`over` holds the indices that `flow` is to be summed over, all of which `node` reaches."""
    axis, body = node.axis, node.body
    inner = over | {axis}
    match node:
        case Reduce(op="sum"):
            flow = replace(flow, precision=node.precision or flow.precision)
            if pair := weighted(node):
                yield from _weighted(node, *pair, flow, inner, sums)
            else:
                yield Step(body, flow, inner)
        case Reduce(op="logsumexp"):
            yield Step(body, flow.times(build.scan("softmax", axis, body)), inner)
        case Reduce(op="max" | "min" as op):
            ranked = body if op == "max" else apply("neg", body)
            yield _picked(node, build.rank("argtop", axis, ranked, const(0)), flow, over, sums)
        case Rank():
            yield _picked(node, build.rank("argtop", axis, body, node.rank), flow, over, sums)
        case Quantile():
            yield _quantile(node, flow, over, sums)
        case At():
            yield _picked(node, node.place, flow, over, sums)
        case Solve():
            yield from _solve(node, flow, over, sums)
        case Scan(op="softmax"):
            yield Step(body, _softmax(node, flow), over)
        case Scan():
            yield from _running(node, flow, over)


def _weighted(
    node: Reduce, weights: Scan, rest: Expr, flow: Flow, over: frozenset[Index], sums: Sums
) -> Iterator[Step]:
    """The mean of the weights' gradient comes from the result, with no pass over the axis."""
    yield Step(rest, flow.times(weights), over)
    each, mean = flow.times(rest), flow.times(node)
    for index in reversed(ordered(over - reached(weights))):
        each, mean = sums.total(each, index), sums.total(mean, index)
    difference = apply("sub", each.value, mean.value)
    tests = [x for x in each.tests if x in mean.tests]
    found = Flow(apply("mul", weights, difference), tuple(tests), flow.precision)
    found = found if len(tests) == len(each.tests) else found.where(nonzero(difference))
    yield Step(weights.body, found, over & reached(weights))


def _softmax(node: Scan, flow: Flow) -> Flow:
    tests, rest = flow.parted(node.axis)
    value = masked(flow.value, tests)
    mean = reduce("sum", node.axis, apply("mul", node, value))
    if tests:
        rest = rest.where(apply("gt", reduce("max", node.axis, chain("and", tests, True)), 0))
    return rest.of(apply("mul", node, apply("sub", value, mean)))


def _flipped(axis: Index, value: Expr) -> Expr:
    if axis not in value.free:
        return value
    return at(
        axis, value, simplify(apply("sub", apply("add", axis.lo, axis.hi), apply("add", axis, 1)))
    )


def _running(node: Scan, flow: Flow, over: frozenset[Index]) -> Iterator[Step]:
    """The same scan, from the other end."""
    axis = node.axis
    tests, rest = flow.parted(axis)
    terms = _flipped(axis, masked(flow.value, tests))
    if isinstance(node, LinearScan):
        following = _flipped(axis, _shifted(axis, node.factor, 1))
        value = _flipped(axis, build.linear_scan(axis, following, terms))
    else:
        value = _flipped(axis, build.scan("cumsum", axis, terms))
    found = rest.of(value).where(*[nonzero(value)] * bool(tests))
    yield Step(node.body, found, over)
    if isinstance(node, LinearScan):
        before = found.times(_shifted(axis, node, -1))
        yield Step(node.factor, before.where(apply("gt", axis, axis.lo)), over)


def _shifted(axis: Index, value: Expr, steps: int) -> Expr:
    return at(axis, value, apply("add", axis, steps)) if axis in value.free else value


def _twin(axis: Index, *near: Expr) -> Index:
    """Another axis with the same range."""
    taken = {index.order for index in find(Index, axis, *near)}
    return replace(axis, name=f"{axis.name}_", order=max(taken) + 1, split=None)


def _solve(node: Solve, flow: Flow, over: frozenset[Index], sums: Sums) -> Iterator[Step]:
    """A solve with the transpose."""
    axis, other, matrix = node.axis, node.row.axis, node.row.body
    if other in over:  # the result lies along the second axis for reasons of its own
        raise NotImplementedError("a `solve` whose operand lies along its second axis")
    tests, rest = flow.parted(axis)
    seed, bound = masked(flow.value, tests), widest(axis)
    if bound and (known(bound) or math.inf) <= _SHORT_SOLVE:
        unit = _twin(axis, node, seed)
        inverse = replace(node, body=apply("where", apply("eq", axis, unit), 1.0, 0.0))
        value: Expr = at(unit, sums.total(Flow(apply("mul", inverse, seed)), axis).value, axis)
    else:
        spare = _twin(axis, node, seed)
        turned: Expr = at(spare, at(axis, at(other, matrix, spare), other), axis)
        turned = _flipped(axis, _flipped(other, turned))
        solved = build.solve(axis, other, turned, _flipped(axis, seed), node.precision)
        value = _flipped(axis, solved)
    found = rest.of(value).where(*[nonzero(value)] * bool(tests))
    yield Step(node.body, found, over)
    yield Step(matrix, found.times(at(axis, node, other)), over | {other})


def _quantile(node: Quantile, flow: Flow, over: frozenset[Index], sums: Sums) -> Step:
    """All goes to the first element that is nearest to the result."""
    axis, found = node.axis, node
    if axis in node.free:  # `p` lies along the axis too
        raise NotImplementedError("a `quantile` whose `p` lies along its own axis")
    gap = apply("where", apply("eq", node.body, found), 0.0, apply("sub", node.body, found))
    place = build.rank("argtop", axis, apply("neg", apply("abs", gap)), const(0))
    return _picked(node, place, flow.where(apply("gt", found, -math.inf)), over, sums)


def _picked(node: Over, place: Expr, flow: Flow, over: frozenset[Index], sums: Sums) -> Step:
    """For a node that is its body where its axis equals `place`."""
    axis, body = node.axis, node.body
    kept = (reached(body) | reached(axis)) - {axis}
    spare = [x for x in ordered(over) if x not in kept]
    moving = next((x for x in spare[::-1] if x.role == "axis" and _slope(place, x)), None)
    if moving and (moving is axis or axis not in over):
        return Step(body, _moved(axis, moving, place, flow, sums), over - {moving} | {axis})
    if axis in over:  # outside, it is another axis of the same name
        twin = _twin(axis, place, flow.value, *flow.tests)
        place = at(axis, place, twin)
        flow = Flow(at(axis, flow.masked, twin), (), flow.precision)
        flow, over = flow.where(nonzero(flow.value)), over | {twin}
    return Step(body, flow.where(apply("eq", place, axis)), over | {axis})


def _slope(place: Expr, index: Index) -> int:
    """1 or -1 if the place moves in step with an index, and otherwise 0."""
    form = linear(place)
    alone = all(index not in reached(atom) for atom in form.atoms if atom is not index)
    return slope if alone and (slope := form.terms.get((index,), 0)) in (1, -1) else 0


def _source(axis: Index, moving: Index, place: Expr) -> Expr:
    """The value of `moving` for which `place` is the axis."""
    slope = _slope(place, moving)
    return expression((linear(axis) - linear(place) + linear(moving) * slope) * slope)


def reversal(node: At, indices: frozenset[Index]) -> tuple[Index, Expr] | None:
    """Which of these axes a move only relabels, and what to put in its place to undo that."""
    axes = (x for x in ordered(indices - node.body.free) if x.role == "axis")
    if not (moving := next((x for x in axes if _slope(node.place, x)), None)):
        return None
    source = _source(node.axis, moving, node.place)
    return None if within(source, moving.lo, moving.hi) else (moving, source)


def _moved(axis: Index, moving: Index, place: Expr, flow: Flow, sums: Sums) -> Flow:
    """The flow at the value of `moving` for which `place` is the axis."""
    source = _source(axis, moving, place)
    tests, others = flow.parted(moving)
    value = at(moving, masked(flow.value, tests), source)
    whole = source is axis and same_range(axis, moving) or axis.order in sums.relabelled
    return others.of(value).where(*[nonzero(value)] * (bool(tests) or not whole))
