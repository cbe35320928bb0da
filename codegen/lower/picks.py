"""Finds the loads that matter only if some condition on sizes and scalar arguments holds."""

from collections.abc import Iterator
from dataclasses import replace

from codegen.ir.build import apply
from codegen.ir.maths import Apply, Expr, Index, Kernel, Load, Store
from codegen.ir.walk import expressions, find, flatten, nodes, roots, statements

Tests = tuple[Expr, ...]


def picked_loads(kernel: Kernel) -> dict[Expr, Tests]:
    """For each load, the tests of `where` and `when` that stand over all of its uses."""
    top = roots(kernel)
    # A loop makes these itself, and they are how a pass guards what it takes out of a sum.
    idle = {apply("lt", index.lo, index.hi) for index in find(Index, *top)}
    found: dict[Expr, Tests] = {}

    def use(node: Expr, tests: Tests) -> None:
        kept = (test for test in tests if test not in idle and test in found.get(node, tests))
        found[node] = tuple(dict.fromkeys(kept))

    for node, tests in _uses(kernel):
        use(node, tests)
    for node in reversed(list(nodes(*top))):
        above = found[node]
        match node:
            case Apply(op="where", args=(condition, a, b)):
                use(condition, above)
                use(a, above + _implied(condition, True))
                use(b, above + _implied(condition, False))
            case _:
                for operand in node.operands:
                    use(operand, above)
    return {node: tests for node, tests in found.items() if tests and isinstance(node, Load)}


def _uses(kernel: Kernel) -> Iterator[tuple[Expr, Tests]]:
    yield from ((node, ()) for node in roots(replace(kernel, body=())))
    for statement in statements(kernel.body):
        when = statement.when if isinstance(statement, Store) else None
        for node in expressions(statement):
            yield node, _implied(when, True) if when and node is not when else ()


def _implied(condition: Expr, holds: bool) -> Tests:
    """What the call can know of a condition."""
    parts = [x for x in flatten("and" if holds else "or", condition) if x.on_host]
    return tuple(parts if holds else (apply("not", part) for part in parts))
