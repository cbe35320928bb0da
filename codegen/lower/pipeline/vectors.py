"""Loads a value for each column or row of a loop's products with one thread to a value.

Laid out as a dot's result, each thread would load a quarter of the columns, and four would load
each row. Those loads compete with the dots for the memory that both come through.
"""

from dataclasses import replace

from codegen.ir import pipeline, tile
from codegen.ir.build import apply
from codegen.ir.pipeline import CONSUMERS
from codegen.ir.tile import Access, Lane, Loop, Step, Value, Variable
from codegen.lower.ahead import a_turn_ahead
from codegen.lower.pipeline.common import compute, define, definitions, variables
from codegen.lower.pipeline.stages import assigned, dot_of, needs, sort
from codegen.lower.pipeline.strips import suits_strips

_ELEMENTWISE = tile.Elementwise | tile.Convert | tile.Arrange | Access


def with_thin_vectors(loop: Loop, rows: Lane) -> tuple[list[Step], Loop]:
    """Requires a loop that is `separated`. Also gives the steps that must stand before it.

    Where no late dot lags, the early ones are too short to hide a load, so it is made a turn ahead.
    """
    stages = sort(loop.body)
    merged = stages.early if suits_strips(stages, rows) else []
    scaled = [lane for step in merged for lane in dot_of(step).lanes]
    before: list[Step] = []
    for lane in dict.fromkeys(filter(None, [loop.counter.lane, *scaled])):
        vectors = _Vectors(loop, lane, rows)
        loop = replace(loop, body=vectors.body())
        before += vectors.before
    if not stages.early or len(stages.late) == 1:
        return before, loop
    spreads = [x for x in loop.body if x.args and isinstance(x.args[0], pipeline.Spread)]
    wanted = set(needs(spreads, loop.body)) - set(needs([*sort(loop.body).early], loop.body))
    first, loop = a_turn_ahead(loop, lambda x: x in wanted and isinstance(x.args[0], Access))
    return [*before, *first], loop


class _Vectors:
    """Moves to a `twin` of one lane those loads, and the arithmetic that needs no matrix."""

    def __init__(self, loop: Loop, lane: Lane, rows: Lane) -> None:
        self._loop, self._lane, self._rows = loop, lane, rows
        size = apply("floordiv", lane.size, CONSUMERS) if lane is rows else lane.size
        self._twin = Lane(lane.index, size)
        self.before: list[Step] = []
        self._values, self._carried = definitions(loop.body), assigned(loop.body)
        self._done: list[Step] = []
        self._thin: dict[Value, Value] = {}
        self._spread: dict[Value, Value] = {}

    def body(self) -> tuple[Step, ...]:
        for step in self._loop.body:
            args = tuple(map(self._in_matrix, step.args))
            self._done.append(replace(step, args=args))
        return tuple(self._done)

    def _in_matrix(self, value: Value) -> Value:
        if isinstance(value, Access) or self._rows not in value.lanes or len(value.lanes) < 2:
            return value
        args = (self._beside(x) if self._loads(x) else self._in_matrix(x) for x in value.args)
        return replace(value, args=found) if (found := tuple(args)) != value.args else value

    def _parts(self, value: Value) -> list[Value]:
        """All that a vector is computed from in the loop, down to scalars."""
        while value.lanes and value in self._values:
            value = self._values[value]
        inner = value.args if value.lanes == (self._lane,) else ()
        return [value, *(x for arg in inner for x in self._parts(arg))]

    def _loads(self, value: Value) -> bool:
        parts = self._parts(value)
        return any(isinstance(x, Access) and x.lanes for x in parts) and all(
            (isinstance(x, _ELEMENTWISE) and x.lanes == (self._lane,))
            or (isinstance(x, Variable) and x.lanes == (self._lane,) and not x.mutable)
            or not (x.lanes or variables(x) & self._carried)
            for x in parts
        )

    def _beside(self, value: Value) -> Value:
        if value not in self._spread:
            spread = pipeline.Spread(
                dtype=value.dtype, lanes=value.lanes, args=(self._thinned(value),)
            )
            hint = "by_row" if self._lane is self._rows else "by_column"
            self._spread[value] = _named(self._done, hint, spread)
        return self._spread[value]

    def _thinned(self, value: Value) -> Value:
        if value.lanes and value not in self._thin:
            self._thin[value] = self._moved(value)
        return self._thin.get(value, value)

    def _moved(self, value: Value) -> Value:
        counter, lanes = self._loop.counter, (self._twin,)
        if value is counter.values:
            places = compute("add", counter.start, tile.Iota(dtype="i32", lanes=lanes))
            return _named(self._done, f"each_{counter.index.name}", places)
        if value in self._values:
            return self._thinned(self._values[value])
        if isinstance(value, Variable):
            outer = pipeline.Spread(dtype=value.dtype, lanes=lanes, args=(value,))
            return _named(self.before, f"each_{value.hint}", outer)
        made = replace(value, lanes=lanes, args=tuple(map(self._thinned, value.args)))
        if not isinstance(made, Access):
            return made
        made = replace(made, bounds=tuple(x and self._twin for x in made.bounds))
        return _named(self._done, f"{made.tensor.name}_tile", made)


def _named(steps: list[Step], hint: str, value: Value) -> Value:
    steps.append(step := define(hint, value))
    return step.target
