"""Works through a long lane in two halves, so that a dot's operand takes half the registers."""

from collections.abc import Iterator
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.build import const, known
from codegen.ir.maths import Index
from codegen.ir.tile import Access, Assign, Lane, Matmul, Program, Step, Value, Variable, subtree

_LONGEST = 256  # rows that are unpacked at once: with 64 terms, 64 registers of each thread


def in_halves(program: Program) -> Program:
    """Halves each axis that is held whole, and gives a dot too many rows to unpack at once.

    Requires a program that has not been tidied.
    """
    dots = (x for x in tile.values_in(Matmul, program.body) if x.unpacked == "rows")
    long = (x.lanes[0].index for x in dots if (known(x.lanes[0].size) or 0) > _LONGEST)
    for index in dict.fromkeys(long):
        if _can_halve(program, index):
            program = replace(program, body=_Halves(program, index).block(program.body))
    return program


def _can_halve(program: Program, index: Index) -> bool:
    """Whether only dots join the elements along an index, and each half has whole groups."""
    loops = (step.counter for step in tile.steps(program.body) if isinstance(step, tile.Loop))
    if any(counter.index is index for counter in (*program.grid, *loops)):
        return False
    assigned = {step.args[0] for step in tile.steps(program.body) if isinstance(step, Assign)}
    for value in tile.values_in(Value, program.body):
        mine = [x for part in (value, *value.args) for x in part.lanes if x.index is index]
        if any((known(lane.size) or 1) % 2 for lane in mine):
            return False
        joins = isinstance(value, tile.Fold | Matmul) and value.lane in mine
        if joins and not (isinstance(value, Matmul) and value in assigned):
            return False
        if mine and isinstance(value, tile.Relabel | tile.Take):
            return False
    return True


class _Halves:
    def __init__(self, program: Program, index: Index) -> None:
        lanes = (lane for value in tile.values_in(Value, program.body) for lane in value.lanes)
        self._lanes: dict[Lane | None, Lane] = {
            lane: replace(lane, size=const(int(known(lane.size) or 0) // 2))
            for lane in lanes
            if lane.index is index
        }
        self._variables: dict[tuple[Value, int], Variable] = {}

    def block(self, body: tuple[Step, ...]) -> tuple[Step, ...]:
        """The second half's arithmetic is put off until it is needed."""
        done: list[Step] = []
        waiting: dict[Value, Step] = {}

        def emit(step: Step) -> None:
            for value in list(waiting) if step.body else subtree(*step.args):
                if value in waiting:
                    emit(waiting.pop(value))
            done.append(step)

        for whole in body:
            for half, step in enumerate(self._steps(whole)):
                if half and isinstance(step, Assign) and _can_wait(step):
                    waiting[step.target] = step
                else:
                    emit(step)
        return (*done, *waiting.values())

    def _steps(self, step: Step) -> Iterator[Step]:
        if not isinstance(step, Assign):
            for half in range(1 + any(map(self._is_cut, step.args))):
                args = tuple(self._value(arg, half) for arg in step.args)
                yield replace(step, args=args, body=self.block(step.body))
            return
        (value,), target = step.args, step.target
        if isinstance(value, Matmul) and value.lane in self._lanes:
            first = replace(target, named=False, mutable=False)
            yield replace(step, target=first, args=(self._value(value, 0),))
            second = self._value(value, 1)
            yield Assign(target=target, args=(replace(second, args=(*second.args[:2], first)),))
            return
        for half in range(1 + self._is_cut(target)):
            yield Assign(
                target=self._variable(target, half),
                args=(self._value(value, half),),
                comment="" if half else step.comment,
            )

    def _is_cut(self, value: Value) -> bool:
        return any(lane in self._lanes for lane in value.lanes)

    def _variable(self, whole: Variable, half: int) -> Variable:
        if not self._is_cut(whole):
            return whole
        lanes = tuple(self._lanes.get(lane, lane) for lane in whole.lanes)
        return self._variables.setdefault((whole, half), replace(whole, lanes=lanes))

    def _value(self, whole: Value, half: int) -> Value:
        if isinstance(whole, Variable):
            return self._variable(whole, half)
        lanes = tuple(self._lanes.get(lane, lane) for lane in whole.lanes)
        value = replace(whole, lanes=lanes, args=tuple(self._value(x, half) for x in whole.args))
        match value:
            case tile.Iota(lanes=(lane,)) if half and self._is_cut(whole):
                args = tile.Literal(dtype="i32", value=known(lane.size) or 0), value
                return tile.Elementwise(dtype="i32", lanes=lanes, args=args, op="add")
            case Access() if self._is_cut(whole):
                bounds = tuple(self._lanes.get(lane, lane) for lane in value.bounds)
                return replace(value, bounds=bounds, corner=())
            case Matmul(lane=lane):
                scaled = tuple(tuple(self._value(x, half) for x in side) for side in value.scaled)
                return replace(value, lane=self._lanes.get(lane, lane), scaled=scaled)
        return value


def _can_wait(step: Assign) -> bool:
    parts = subtree(step.target, *step.args)
    return not any(
        isinstance(x, Access | Matmul) or isinstance(x, Variable) and x.mutable for x in parts
    )
