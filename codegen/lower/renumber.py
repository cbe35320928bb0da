"""Marks the dots whose operands Hopper has to turn round before it can multiply them in tf32."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.tile import Access, Assign, Lane, Matmul, Value


def mark_renumbering(program: tile.Program) -> tile.Program:
    """A tf32 operand must run along the summed lane, and the first must not come from a dot.

    For any other, `_renumbered_dot` orders a lane so that moving the operand costs little.
    """
    sources: dict[Value, list[Value]] = {}
    for step in tile.steps(program.body):
        if isinstance(step, Assign):
            sources.setdefault(step.target, []).append(step.args[0])

    def mark(dot: Value) -> Value:
        if not isinstance(dot, Matmul) or len(dot.lanes) != 2 or dot.shuffled:
            return dot
        rows, columns = dot.lanes
        a, b = (list(_origins(operand, sources)) for operand in dot.args[:2])
        turned = (x.tensor for x in a if isinstance(x, Access) and _runs_along(x, rows))
        return replace(
            dot,
            chained=any(isinstance(x, Matmul) for x in a),
            along_rows=next(turned, None),
            along_columns=bool(b) and all(_runs_along(x, columns) for x in b),
        )

    return replace(program, body=tile.map_steps(program.body, mark))


def _origins(operand: Value, sources: Mapping[Value, list[Value]]) -> Iterator[Value]:
    """The loads and dots of an operand's own shape that it is made from."""
    waiting = [operand]
    for value in waiting:
        if isinstance(value, Access | Matmul):
            yield value
        else:
            parts = sources.get(value, value.args)
            waiting += [x for x in parts if set(x.lanes) == set(operand.lanes) and x not in waiting]


def _runs_along(value: Value, lane: Lane) -> bool:
    return isinstance(value, Access) and [x.lanes for x in value.subscripts[-1:]] == [(lane,)]
