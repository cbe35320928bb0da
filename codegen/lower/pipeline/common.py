"""What the parts of the pass share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.build import known
from codegen.ir.maths import Symbol
from codegen.ir.pipeline import CONSUMERS
from codegen.ir.tile import Assign, Lane, Step, Value, Variable
from codegen.ir.types import Compute

_TESTS = ("lt", "gt", "ge", "and")


class Refusal(Exception):
    """Its text completes "the kernel keeps its Triton form, because"."""


def number(value: int) -> Value:
    return tile.Literal(dtype="i32", value=value)


def size_of(lane: Lane) -> Value:
    if isinstance(lane.size, Symbol):
        return tile.Param(dtype="i32", symbol=lane.size)
    size = known(lane.size)
    if size is None:
        raise Refusal("one of its tiles has a size that is worked out")
    return number(int(size))


def row_of(rows: Lane, consumer: Value) -> Value:
    """A consumer's first, counted from the program's."""
    return compute("mul", consumer, compute("quotient", size_of(rows), number(CONSUMERS)))


def compute(op: str, *args: Value) -> Value:
    """An operation on integers or on tests."""
    wide = any(arg.dtype == "i64" for arg in args)
    dtype: Compute = "bool" if op in _TESTS else "i64" if wide else "i32"
    lanes = tuple(dict.fromkeys(lane for arg in args for lane in arg.lanes))
    return tile.Elementwise(dtype=dtype, lanes=lanes, args=args, op=op)


def define(hint: str, value: Value, mutable: bool = False) -> Assign:
    """A variable that stays where it is."""
    target = Variable(dtype=value.dtype, lanes=value.lanes, hint=hint, named=True, mutable=mutable)
    return Assign(target=target, args=(value,))


def advance(count: Variable) -> Assign:
    return Assign(target=count, args=(compute("add", count, number(1)),))


def variables(*values: Value) -> set[Value]:
    return {x for x in tile.subtree(*values) if isinstance(x, Variable)}


def definitions(body: tuple[Step, ...]) -> dict[Value, Value]:
    """Of the variables that are assigned once."""
    assigns = (step for step in tile.steps(body) if isinstance(step, Assign))
    return {step.target: step.args[0] for step in assigns if not step.target.mutable}


def read_by(steps: Iterable[Step]) -> set[Value]:
    return set(tile.values_in(Variable, tuple(steps)))


def copied(body: tuple[Step, ...]) -> tuple[Step, ...]:
    """The same steps, none of which has a body, with variables of their own."""
    targets = (step.target for step in body if isinstance(step, Assign))
    return renamed(body, {x: replace(x) for x in targets if not x.mutable})


def renamed(body: tuple[Step, ...], fresh: Mapping[Value, Variable]) -> tuple[Step, ...]:
    def targets(step: Step) -> Step:
        if isinstance(step, Assign):
            return replace(step, target=fresh.get(step.target, step.target))
        return replace(step, body=tuple(map(targets, step.body)))

    return tuple(map(targets, tile.map_steps(body, lambda value: fresh.get(value, value))))
