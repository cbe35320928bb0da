"""Carries the names and comments of a spec over to the values that the passes left."""

from dataclasses import replace

from codegen.ir.derived import Dot, Weight
from codegen.ir.maths import Expr, For, Kernel, Let, Statement
from codegen.ir.walk import nodes, roots, statements


def name_values(kernel: Kernel) -> tuple[dict[Expr, Let], tuple[Statement, ...]]:
    """The first name of each value, and the kernel's statements without their names.

    The comment of a name whose value is gone moves to the next store or loop.
    """
    live = set(nodes(*roots(kernel)))
    fused = {(dot.body, dot.right): dot for dot in live if isinstance(dot, Dot)}
    loops = [s for s in statements(kernel.body) if isinstance(s, For)]
    assigned = {(c.state.name, x) for s in loops for c in s.carries for x in (c.first, c.update)}
    names: dict[Expr, Let] = {}

    def heir(value: Expr) -> Expr | None:
        if value in live:
            return value
        if isinstance(value, Dot):
            return fused.get((value.body, value.right))
        weights = [x for x in nodes(value) if isinstance(x, Weight) and x in live]
        return weights[-1] if weights and weights[-1].free == value.free else None

    def block(body: tuple[Statement, ...]) -> tuple[Statement, ...]:
        effects: list[Statement] = []
        loose: list[str] = []
        for statement in body:
            if not isinstance(statement, Let):
                inner = {"body": block(statement.body)} if isinstance(statement, For) else {}
                comment = "\n".join(filter(None, [*loose, statement.comment]))
                effects.append(replace(statement, comment=comment, **inner))  # type: ignore[arg-type]
                loose = []
            elif (value := heir(statement.value)) is None or value in names or not value.operands:
                loose.append(statement.comment)
            elif statement.comment or (statement.name, value) not in assigned:
                names[value] = statement
        return tuple(effects)

    body = block(kernel.body)
    return names, body
