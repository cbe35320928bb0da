"""Estimates the flops and bytes of the generated kernels, from the loops of their Tile IR.

Bytes are all that loads and stores move, whether or not a cache serves them. Flops are those of
products, reductions and float arithmetic. A range that a call loads has its mean length.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from codegen.ir import tile
from codegen.ir.cost import Cost, Iterations
from codegen.ir.derived import Setting, label
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Expr, Index, Number
from codegen.ir.op import Case
from codegen.ir.operators import OPERATORS, UNSIGNED
from codegen.ir.types import TYPES
from codegen.planner.plans import KernelPlan, Plan

Configs = Mapping[str, Mapping[str, int | str]]  # by kernel
Nest = tuple[Index, ...]  # the loops around a step, outermost first

_SAMPLES = 4
_ARITHMETIC = ("add", "sub", "mul", "div")
_SIGNED = {unsigned: op for op, unsigned in UNSIGNED.items()}


@dataclass(frozen=True)
class Work:
    kernel: KernelPlan
    cost: Cost
    heaviest: Nest


def work_of(plan: Plan, case: Case, configs: Configs | None = None) -> list[Work]:
    """Of each kernel. One without a config gets its largest tiles, which repeat the least."""
    found, sizes = [], dict(case.sizes)
    for kernel in plan.launched(configs or {}):
        config = (configs or {}).get(kernel.kernel.name, {})
        if kernel.parts:
            sizes[kernel.parts.name] = int(config.get(kernel.parts.knob.key, 1))
        chosen = {knob: x for knob, x in config.items() if isinstance(x, int)}
        mine = {"programs": 1, **_largest_tiles(kernel, case.values | sizes), **chosen, **sizes}
        found.append(_Walk(kernel, replace(case, sizes=mine)).work())
    return found


def _largest_tiles(kernel: KernelPlan, sizes: Mapping[str, Number]) -> dict[str, int]:
    found = {}
    for choices in kernel.tiles.values():
        if isinstance(choices.size, Setting):
            extent = choices.extent and evaluate(choices.extent, sizes)
            size = 1 << max(int(extent or choices.most) - 1, 0).bit_length()
            size = size if choices.kind == "resident" else min(size, choices.most)
            found[choices.size.name] = choices.given or max(size, choices.least)
    return found


class _Walk:
    """Follows a few programs, each with every index the same fraction through its range."""

    def __init__(self, kernel: KernelPlan, case: Case) -> None:
        self.kernel, self.case, self.ranges = kernel, case, Iterations(kernel.kernel, case)
        self.flops, self.bytes = Counter[Nest](), Counter[Nest]()
        self.known: dict[tile.Value, Number | None] = {}
        self.fraction = 0.0

    def work(self) -> Work:
        kernel, program = self.kernel, self.kernel.program
        guard = kernel.kernel.guard
        if kernel.shortcut and self._size(kernel.shortcut.condition):
            program = kernel.shortcut.program
        for sample in range(0 if guard and self._size(guard) == 0 else _SAMPLES):
            self.fraction, self.known, times = (sample + 0.5) / _SAMPLES, {}, 1 / _SAMPLES
            for counter in program.grid:
                lo, hi = map(self._size, counter.index.operands)
                times *= self._enter(counter, lo, hi, self._step(counter))
            self._steps(program.body, times, ())
        total = self.flops + self.bytes
        cost = Cost(round(self.flops.total()), round(self.bytes.total()))
        return Work(kernel, cost, max(total, key=total.__getitem__, default=()))

    def _size(self, node: Expr) -> Number | None:
        return evaluate(node, self.case.values, self.case.types)

    def _step(self, counter: tile.Counter) -> Number:
        return self._size(counter.lane.size) or 1 if counter.lane else 1

    def _enter(
        self, counter: tile.Counter, lo: Number | None, hi: Number | None, step: Number
    ) -> float:
        """Returns the number of iterations, and moves the counter to one of them."""
        if lo is None or hi is None:
            self.known[counter.start] = None
            return self.ranges.length(counter.index) / step
        count = max(math.ceil((hi - lo) / step), 0)
        self.known[counter.start] = lo + int(self.fraction * count) * step
        return count

    def _steps(self, body: tuple[tile.Step, ...], times: float, nest: Nest) -> None:
        counted = None  # where the last loop ends, if its whole range was counted by its mean
        for step in body:
            for value in dict.fromkeys(tile.subtree(*step.args)):
                self._count(value, times, nest)
            args = [self._number(arg) for arg in step.args]
            match step:
                case tile.Assign(target=target):
                    self.known[target] = None if target.mutable else args[0]
                case tile.Loop(counter=counter):
                    stride = (args[2:] or [None])[0] or self._step(counter)
                    trips = self._enter(counter, args[0], args[1], stride)
                    if step.args[0] is not counted:
                        self._steps(step.body, times * trips, (*nest, counter.index))
                    counted = step.args[1] if None in args[:2] else None
                case tile.If() if args[0] != 0:
                    self._steps(step.body, times, nest)

    def _count(self, value: tile.Value, times: float, nest: Nest) -> None:
        flops, size = 0.0, 0.0
        match value:
            case tile.Access(tensor=tensor):
                unpadded = (min(self._elements(x), self._longest(x)) for x in value.lanes)
                size = math.prod(unpadded) * TYPES[tensor.type.resolve(self.case.types)].itemsize
            case tile.Matmul(lane=lane):
                flops = 2 * self._elements(*value.lanes, lane)
            case tile.Fold(args=(operand, *_)):
                flops = self._elements(*operand.lanes)
            case tile.Elementwise(op=op, dtype="f32") if op in _ARITHMETIC:
                flops = self._elements(*value.lanes)
        self.flops[nest] += math.ceil(times * flops)
        self.bytes[nest] += math.ceil(times * size)

    def _elements(self, *lanes: tile.Lane) -> float:
        return math.prod(map(self._width, lanes))

    def _width(self, lane: tile.Lane) -> float:
        """A loaded range that is held whole has its mean length, as one that is walked does."""
        size, choices = self._size(lane.size) or 1, self.kernel.tiles.get(label(lane.index))
        loaded = choices and choices.kind == "resident" and not lane.index.fixed
        return min(size, self.ranges.length(lane.index)) if loaded else size

    def _longest(self, lane: tile.Lane) -> float:
        lo, hi = map(self._size, lane.index.operands)
        return math.inf if lo is None or hi is None else max(hi - lo, 0)

    def _number(self, value: tile.Value) -> Number | None:
        """An integer or a condition that is one number, and that depends on nothing loaded."""
        if value.lanes or value.dtype == "f32":
            return None
        match value:
            case tile.Literal():
                return value.value
            case tile.Param():
                return self._size(value.symbol)
            case tile.Convert() | tile.Arrange():
                return self._number(value.args[0])
            case tile.Elementwise(op=op) if (op := _SIGNED.get(op, op)) in OPERATORS:
                args = [self._number(arg) for arg in value.args]
                return None if None in args else OPERATORS[op].evaluate(*args)
        return self.known.get(value)
