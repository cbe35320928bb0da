"""Prints what a kernel's programs do, for the cost model of the generated file."""

from collections import Counter
from collections.abc import Mapping

from codegen.emit.code import group
from codegen.emit.kernels.symbols import Symbols
from codegen.ir.build import chain, const
from codegen.ir.codes import held_shape
from codegen.ir.maths import Expr
from codegen.ir.tile import Program
from codegen.ir.types import Type
from codegen.plan.footprint import Shape
from codegen.plan.work import Phase, work
from codegen.planner import KernelPlan


def describe_work(plan: KernelPlan, symbols: Symbols, busy: Expr) -> list[tuple[str, str]]:
    """The `_Work` of each of a kernel's programs, with its condition. The last has none."""

    def printed(program: Program) -> str:
        done = work(plan.kernel, program)
        size = in_bytes(symbols, Counter((held_shape(x), x.type) for x in done.tensors))
        runs = [in_bytes(symbols, {((run,), type): 1}) for run, type in done.runs] or ["128"]
        run = f"min({', '.join(runs)})" if runs[1:] else runs[0]
        phases = group([_phase(plan, symbols, phase) for phase in done.phases])
        return f"_Work({symbols.code(busy)}, {size or 0}, {run}, {phases})"

    short = plan.shortcut
    first = [(symbols.code(short.condition).text, printed(short.program))] if short else []
    return [*first, ("", printed(plan.program))]


def elements(symbols: Symbols, shape: Shape) -> str:
    return symbols.code(chain("mul", shape, 1)).text


def in_bytes(symbols: Symbols, tiles: Mapping[tuple[Shape, Type], int]) -> str:
    """Of so many tiles of each shape and type."""

    def term(shape: Shape, type: Type, count: int) -> str:
        if type.generic:
            return f"{_times(symbols, shape, count)} * {symbols.names[type.name]}.itemsize"
        return _times(symbols, shape, count * type.itemsize)

    return " + ".join(term(*tile, count) for tile, count in tiles.items())


def _times(symbols: Symbols, shape: Shape, count: int) -> str:
    return elements(symbols, (*shape, const(count)) if count != 1 else shape)


def _phase(plan: KernelPlan, symbols: Symbols, phase: Phase) -> str:
    dots = [
        group([*(elements(symbols, side) for side in sides), symbols.mode(plan.modes[product])])
        for *sides, product in phase.dots
    ]
    fields = {
        "loaded": in_bytes(symbols, phase.loads),
        "stored": in_bytes(symbols, phase.stores),
        "operations": " + ".join(_times(symbols, *x) for x in phase.operations.items()),
        "folds": phase.folds.total(),
        "folded": " + ".join(_times(symbols, *x) for x in phase.folds.items()),
        "dots": dots and group(dots),
        "waits": phase.waits,
        "unfolded": " + ".join(_times(symbols, *x) for x in phase.unfolded.items()),
    }
    given = (f"{name}={value}" for name, value in fields.items() if value)
    return f"_Phase({', '.join([symbols.code(phase.turns).text, *given])})"
