"""Multiplies a consumer's rows a strip at a time, where each product is only merged into a total.

The totals of twice as many rows then fit beside one product, so each second operand that is loaded
serves twice as many.
"""

from dataclasses import replace

from codegen.ir import pipeline, tile
from codegen.ir.build import apply, const
from codegen.ir.maths import Expr, Index
from codegen.ir.pipeline import CONSUMERS, STRIP
from codegen.ir.tile import Assign, Lane, Step, Value, Variable
from codegen.lower.pipeline.common import compute, number, read_by, size_of
from codegen.lower.pipeline.stages import Stages, assigned, dot_of


def suits_strips(stages: Stages, rows: Lane) -> bool:
    once, merges = parted(stages, rows)
    carried = assigned(tuple(merges))
    return (
        bool(stages.early and not stages.late)
        and not any(dot_of(step).args[2:] for step in stages.early)
        and all(isinstance(step, Assign) for step in stages.middle)
        and all(rows in x.lanes for x in carried)
        and any(len(x.lanes) == 2 for x in carried)
        and not read_by(merges) & assigned(tuple(once))
    )


def parted(stages: Stages, rows: Lane) -> tuple[list[Step], list[Step]]:
    """The steps after the dots: those that need no product and no total, and the rest."""
    merged = {x for x in assigned(tuple(stages.middle)) if rows in x.lanes}
    merged |= {step.target for step in stages.early}
    once, merges = list[Step](), list[Step]()
    for step in stages.middle:
        own = {step.target} if isinstance(step, Assign) else set()
        if merged & (own | read_by([step])):
            merges.append(step)
            merged |= own
        else:
            once.append(step)
    return once, merges


def of_one_strip(columns: Expr, rows: Lane) -> Expr:
    """As many columns of all a consumer's rows as have the elements of these in one strip."""
    return apply("floordiv", apply("mul", columns, CONSUMERS * STRIP), rows.size)


def in_strips(rows: Lane, dots: tuple[Step, ...], stages: Stages) -> list[Step]:
    """`dots` issues and settles the products. Each strip's result stands in for all of them, and
    only its own rows of the totals change, so the other rows' arithmetic is dead code."""
    once, merges = parted(stages, rows)
    strip = Variable(dtype="i32", hint="strip", named=True)
    results = {step.target for step in stages.early}

    def narrowed(value: Value) -> Value:
        if not isinstance(value, pipeline.Issue):
            return value
        a, b = value.args
        return replace(value, args=(pipeline.Strip(dtype="f32", lanes=a.lanes, args=(a, strip)), b))

    def repeated(value: Value) -> Value:
        if value not in results:
            return value
        return pipeline.Repeated(dtype="f32", lanes=value.lanes, args=(value,))

    def kept(step: Step) -> Step:
        if not (isinstance(step, Assign) and step.target.mutable):
            return step
        old, own = step.target, pipeline.InStrip(dtype="bool", lanes=(rows,), args=(strip,))
        args = own, *step.args, old
        return replace(
            step, args=(tile.Elementwise(dtype=old.dtype, lanes=old.lanes, args=args, op="where"),)
        )

    body = *tile.map_steps(dots, narrowed), *map(kept, tile.map_steps(tuple(merges), repeated))
    count = compute("quotient", size_of(rows), number(CONSUMERS * STRIP))
    index = Index("i32", "strip", "for", 0, const(0), const(2))
    counter = tile.Counter(index, strip)
    return [*once, tile.Loop(counter=counter, args=(number(0), count), body=body, unrolled=True)]
