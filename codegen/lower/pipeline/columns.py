"""Shares a total among the consumers by its columns, where one could not hold a whole row of it.

Both then have all of the rows, and do all the other work of the loop twice over.
"""

from dataclasses import replace

from codegen.ir import pipeline, tile
from codegen.ir.build import const, known
from codegen.ir.pipeline import CONSUMERS
from codegen.ir.tile import Assign, Lane, Matmul, Step, Value, Variable
from codegen.lower.pipeline.common import Refusal, compute, number
from codegen.lower.tidy import pruned

_WIDEST = 256  # of a dot's result


def too_wide(body: tuple[Step, ...]) -> Lane | None:
    whole = {iota.lanes[0] for iota in tile.values_in(tile.Iota, body)}
    lanes = (dot.lanes[1] for dot in tile.values_in(Matmul, body) if dot.lanes[1] in whole)
    return next((lane for lane in lanes if known(lane.size) == CONSUMERS * _WIDEST), None)


def by_columns(body: tuple[Step, ...], wide: Lane) -> tuple[Step, ...]:
    """Requires a body that is `separated`. Guarantees that each consumer stores only its own part
    of `wide`. A dot's second operand stays whole, though its result has only that part."""
    own, parts = Lane(wide.index, const(_WIDEST)), dict[Value, Variable]()

    def part(value: Value) -> Value:
        if wide not in value.lanes:
            return value
        lanes = tuple(own if lane is wide else lane for lane in value.lanes)
        match value:
            case Variable():
                return parts.setdefault(value, replace(value, lanes=lanes))
            case tile.Iota():
                first = compute("mul", pipeline.Half(dtype="i32"), number(_WIDEST))
                return compute("add", first, replace(value, lanes=lanes))
            case Matmul(args=(a, b, *start)):
                return replace(value, lanes=lanes, args=(a, b, *map(part, start)))
            case tile.Fold() if value.lane is wide:
                raise Refusal("it scans along the columns of a product")
        return replace(value, lanes=lanes, args=tuple(map(part, value.args)))

    def block(steps: tuple[Step, ...]) -> tuple[Step, ...]:
        done: list[Step] = []
        for step in steps:
            if isinstance(step, tile.Write):
                if step.add and wide not in step.args[0].lanes:
                    raise Refusal("both consumers would add to the same places")
                done.append(replace(step, args=tuple(map(part, step.args))))
                continue
            done.append(replace(step, body=block(step.body)))
            if isinstance(step, Assign) and wide in step.target.lanes:
                args = tuple(map(part, step.args))
                part(step.target)
                done.append(replace(step, target=parts[step.target], args=args))
        return tuple(done)

    shared = pruned(block(body))
    if any(wide in dot.lanes for dot in tile.values_in(Matmul, shared)):
        raise Refusal(f"it needs whole rows of a product that is over {_WIDEST} columns wide")
    return shared
