"""Loads a value for each column of a loop's tile with one thread to a column.

Laid out as a dot's result, each thread would load a quarter of the columns, and would either wait
for them or spend a register on each while the dots run.
"""

from dataclasses import replace

from codegen.ir import pipeline, tile
from codegen.ir.tile import Access, Assign, Lane, Loop, Step, Value, Variable
from codegen.lower.ahead import a_turn_ahead
from codegen.lower.pipeline.common import compute, define, definitions, variables
from codegen.lower.pipeline.stages import assigned, needs, sort

_ELEMENTWISE = tile.Elementwise | tile.Convert | tile.Arrange | tile.Iota | Access


def with_vectors_apart(loop: Loop, rows: Lane) -> Loop:
    """Requires a loop that is `separated`. What needs only such loads is computed that way too."""
    if not (lane := loop.counter.lane):
        return loop
    return replace(loop, body=_Vectors(loop, lane, rows).body())


def with_vectors_ahead(loop: Loop) -> tuple[list[Step], Loop]:
    """Where the late dots do not lag, the early ones alone are too short to hide such a load."""
    stages, counter = sort(loop.body), loop.counter
    if not (stages.early and len(stages.late) > 1):
        return [], loop
    urgent = needs([*stages.early], loop.body)

    def is_apart(step: Assign) -> bool:
        lanes = step.target.lanes
        is_twin = len(lanes) == 1 and lanes[0].index is counter.index and counter.lane not in lanes
        return is_twin and isinstance(step.args[0], Access) and step not in urgent

    return a_turn_ahead(loop, is_apart)


class _Vectors:
    def __init__(self, loop: Loop, lane: Lane, rows: Lane) -> None:
        self._loop, self._lane, self._rows, self._twin = loop, lane, rows, replace(lane)
        self._values, self._carried = definitions(loop.body), assigned(loop.body)
        self._done: list[Step] = []
        self._twins: dict[Value, Value] = {}
        self._spread: dict[Value, Value] = {}

    def body(self) -> tuple[Step, ...]:
        for step in self._loop.body:
            args = tuple(map(self._in_matrix, step.args))
            self._done.append(replace(step, args=args))
        return tuple(self._done)

    def _in_matrix(self, value: Value) -> Value:
        if isinstance(value, Access) or self._rows not in value.lanes:
            return value
        args = (self._column(x) if self._loads(x) else self._in_matrix(x) for x in value.args)
        return replace(value, args=found) if (found := tuple(args)) != value.args else value

    def _parts(self, value: Value) -> list[Value]:
        """All that a vector is computed from in the loop, down to scalars."""
        value = self._values.get(value, value) if value.lanes else value
        inner = value.args if value.lanes == (self._lane,) else ()
        return [value, *(x for arg in inner for x in self._parts(arg))]

    def _loads(self, value: Value) -> bool:
        parts = self._parts(value)
        return any(isinstance(x, Access) and x.lanes for x in parts) and all(
            x is self._loop.counter.values
            or (isinstance(x, _ELEMENTWISE) and x.lanes == (self._lane,))
            or not (x.lanes or variables(x) & self._carried)
            for x in parts
        )

    def _column(self, value: Value) -> Value:
        if value not in self._spread:
            args = (self._apart(value),)
            spread = pipeline.Spread(dtype=value.dtype, lanes=value.lanes, args=args)
            self._spread[value] = self._named("by_column", spread)
        return self._spread[value]

    def _apart(self, value: Value) -> Value:
        if not value.lanes:
            return value
        if value not in self._twins:
            counter, lanes = self._loop.counter, (self._twin,)
            if value is counter.values:
                places = compute("add", counter.start, tile.Iota(dtype="i32", lanes=lanes))
                made = self._named(f"each_{counter.index.name}", places)
            elif isinstance(value, Variable):
                made = self._apart(self._values[value])
            else:
                made = replace(value, lanes=lanes, args=tuple(map(self._apart, value.args)))
            if isinstance(made, Access):
                bounds = tuple(x and self._twin for x in made.bounds)
                made = self._named(f"{made.tensor.name}_tile", replace(made, bounds=bounds))
            self._twins[value] = made
        return self._twins[value]

    def _named(self, hint: str, value: Value) -> Value:
        self._done.append(step := define(hint, value))
        return step.target
