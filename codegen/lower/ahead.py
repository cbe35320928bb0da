"""Loads the scales of groups a turn ahead, in a loop of dots.

Triton's own pipelining leaves out a load of under four bytes to a thread, so each turn would wait
for memory.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from codegen.ir import tile
from codegen.ir.build import known
from codegen.ir.maths import Index, Symbol
from codegen.ir.tile import Access, Assign, Elementwise, Loop, Step, Value, Variable, subtree


def load_ahead(program: tile.Program) -> tile.Program:
    """Requires a program that has not been tidied, and whose reads never see its own writes."""
    return replace(program, body=_block(program.body))


def _block(body: tuple[Step, ...]) -> tuple[Step, ...]:
    done: list[Step] = []
    for step in body:
        step = replace(step, body=_block(step.body)) if step.body else step
        if isinstance(step, Loop) and _is_product(step):
            first, step = a_turn_ahead(step, partial(_is_scale, step.counter.index))
            done += first
        done.append(step)
    return tuple(done)


def a_turn_ahead(loop: Loop, wanted: Callable[[Assign], bool]) -> tuple[list[Step], Loop]:
    """The `wanted` loads of a loop's first turn, and a loop in which each makes the next one's."""
    return _Turns(loop, wanted).steps()


def _is_product(step: Step) -> bool:
    inner = any(x.body or isinstance(x, tile.Effect) for x in step.body)
    return not inner and bool(tile.values_in(tile.Matmul, step.body))


def _is_scale(axis: Index, step: Assign) -> bool:
    """Whether it loads one or two bytes for each group. Along the loop, short groups are many."""
    value = step.args[0]
    return (
        isinstance(value, Access)
        and any(x.coarse and x.coarse.step > (32 if x.index is axis else 2) for x in value.lanes)
        and any(row.bytes < 4 for row in value.tensor.type.stored)
    )


class _Turns:
    def __init__(self, loop: Loop, wanted: Callable[[Assign], bool]) -> None:
        self._loop = loop
        self._sources: dict[Value, Assign]
        self._sources = {step.target: step for step in loop.body if isinstance(step, Assign)}
        self._next = {
            step: replace(step.target, hint=f"next_{step.target.hint}", named=True, mutable=True)
            for step in filter(wanted, self._sources.values())
            if all(map(self._is_plain, step.args[0].args))
        }

    def steps(self) -> tuple[list[Step], Loop]:
        loop, counter = self._loop, self._loop.counter
        if not (self._next and (stride := self._stride())):
            return [], loop
        (lo, hi), dtype = loop.args[:2], counter.start.dtype
        left = Elementwise(dtype=dtype, op="sub", args=(hi, counter.start))
        start = Elementwise(dtype=dtype, op="add", args=(counter.start, stride))
        first = list(self._loads(lo, Elementwise(dtype="bool", op="lt", args=(lo, hi))))
        body = (
            *(Assign(target=step.target, args=(held,)) for step, held in self._next.items()),
            *self._loads(start, Elementwise(dtype="bool", op="gt", args=(left, stride))),
            *(step for step in loop.body if step not in self._next),
        )
        # The lane of one of Helion's own tiles does not exist before its loop.
        by_hand = any(counter.lane in held.lanes for held in self._next.values())
        return first, replace(loop, args=(lo, hi, stride) if by_hand else loop.args, body=body)

    def _stride(self) -> Value | None:
        loop = self._loop
        if loop.args[2:]:
            return loop.args[2]
        size = loop.counter.lane.size if loop.counter.lane else None
        if isinstance(size, Symbol):
            return tile.Param(dtype="i32", symbol=size)
        number = known(size) if size else 1
        return None if number is None else tile.Literal(dtype="i32", value=number)

    def _is_plain(self, value: Value) -> bool:
        """Whether a value follows from the loop's counter, with no load in the loop."""
        for part in subtree(value):
            if isinstance(part, Access) or isinstance(part, Variable) and part.mutable:
                return False
            if part in self._sources and not self._is_plain(self._sources[part].args[0]):
                return False
        return True

    def _loads(self, start: Value, exists: Value) -> Iterator[Step]:
        """The loads of the turn that begins at `start`, masked unless it `exists`."""
        counter, steps = self._loop.counter, list[Step]()
        sources = {x: step.args[0] for x, step in self._sources.items()} | {counter.start: start}
        if counter.lane and counter.values:
            args = counter.start, tile.Iota(dtype="i32", lanes=(counter.lane,))
            sources[counter.values] = Elementwise(
                dtype=counter.values.dtype, lanes=(counter.lane,), op="add", args=args
            )
        copies: dict[Value, Value] = {}

        def define(like: Variable, value: Value) -> Variable:
            steps.append(Assign(target=(copy := replace(like, named=False)), args=(value,)))
            return copy

        def copied(value: Value) -> Value:
            if isinstance(value, Variable) and value in sources and value not in copies:
                source = start if value is counter.start else tile.map_value(sources[value], copied)
                copies[value] = define(replace(value, hint=f"next_{value.hint}"), source)
            return copies.get(value, value)

        exists = define(Variable(dtype="bool", hint="has_next"), exists)
        for step, held in self._next.items():
            load = tile.map_value(step.args[0], copied)
            assert isinstance(load, Access)
            load = replace(load, args=(*load.args, exists), bounds=(*load.bounds, None), corner=())
            steps.append(Assign(target=held, args=(load,)))
        return iter(steps)
