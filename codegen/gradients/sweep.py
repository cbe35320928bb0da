"""Carries gradients from the values that a kernel stores down to the leaves that it reads."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from codegen.gradients import folds, slopes
from codegen.gradients.flows import Flow, Sums, merged
from codegen.gradients.folds import Step
from codegen.ir.bounds import widest
from codegen.ir.build import known
from codegen.ir.maths import Apply, Cast, Expr, Index, Load, Over, State
from codegen.ir.walk import ordered, reached

_SHORTEST_DOT = 16


def sloped(node: Expr) -> list[Expr]:
    """The operands through which a gradient goes on."""
    match node:
        case _ if node.dtype != "f32":
            return []
        case Apply(op=op) if op not in slopes.FLAT:
            if not slopes.has_rule(op):
                raise NotImplementedError(f"`{op}`")
            return [x for x in node.args if x.dtype == "f32"]
        case Cast(value=value):
            return [value]
        case Over():
            return folds.sloped(node)
    return []


def leaves(roots: Iterable[Expr]) -> list[Load | State]:
    """The float loads and vars that a gradient would reach, in the order in which they are read."""
    found = _in_order(list(roots))
    return [x for x in found if isinstance(x, Load | State) and x.dtype == "f32"]


def axes_of(*values: Expr) -> frozenset[Index]:
    return frozenset(x for value in values for x in reached(value) if x.role == "axis")


def sweep(
    seeds: Iterable[Step], wanted: Collection[Expr], summed: frozenset[Index], sums: Sums
) -> dict[Expr, Flow]:
    """The gradient of each wanted leaf that gets one.

    It is summed over each axis and each index of `summed` that the leaf does not reach, as early as
    can be. So a sum may run over a `parallel` index, which must then become an axis.
    """
    seeds = list(seeds)
    order = _in_order([seed.node for seed in seeds])
    leading = set(wanted)
    for node in order:
        if any(x in leading for x in sloped(node)):
            leading.add(node)
    waiting: dict[Expr, list[Flow]] = defaultdict(list)

    def take(step: Step) -> None:
        flow = step.flow
        if step.node in leading:
            for index in _innermost_first(step.over - reached(step.node)):
                flow = sums.total(flow, index)
            waiting[step.node].append(flow.along(reached(step.node)))

    found: dict[Expr, Flow] = {}
    for seed in seeds:
        take(seed._replace(over=seed.over | summed))
    for node in (node for node in reversed(order) if node in waiting):
        flow = merged(waiting.pop(node))
        if node in wanted:
            found[node] = flow
        else:
            for step in _onward(node, flow, axes_of(node) | summed & reached(node), sums):
                take(step)
    assert not waiting, "a gradient came to a value after it was passed on"
    return found


def _innermost_first(indices: frozenset[Index]) -> list[Index]:
    """An axis that is too short for a dot waits, unless another's range varies with it."""

    def waits(index: Index) -> bool:
        bound = widest(index)
        return bool(bound and (known(bound) or _SHORTEST_DOT) < _SHORTEST_DOT)

    order = list(reversed(ordered(indices)))
    moved = sorted(order, key=waits)
    is_valid = not any(b in reached(a) - {a} for n, b in enumerate(moved) for a in moved[n:])
    return moved if is_valid else order


def _in_order(roots: list[Expr]) -> list[Expr]:
    """All that a gradient goes through, operands first."""
    found: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node not in found:
            for operand in sloped(node):
                visit(operand)
            found[node] = None

    for root in roots:
        visit(root)
    return list(found)


def _onward(node: Expr, flow: Flow, over: frozenset[Index], sums: Sums) -> Iterator[Step]:
    if isinstance(node, Over):
        yield from folds.onward(node, flow, over, sums)
    elif isinstance(node, Cast):
        yield Step(node.value, flow, over)
    elif isinstance(node, Apply):
        yield from (Step(x, share, over) for x, share in slopes.onward(node, flow))
