"""Arranges the work on the quantised operands of dots, just before a program is printed."""

from dataclasses import replace

from codegen.ir import tile
from codegen.ir.tile import Access, Assign, Matmul, Program, Step, Value, Variable
from codegen.lower.ahead import load_ahead
from codegen.lower.pieces import in_halves


def feed(program: Program) -> Program:
    """Requires a program that has not been tidied, and whose reads never see its own writes."""
    if not any(lane.coarse for x in tile.values_in(Access, program.body) for lane in x.lanes):
        return program
    program = in_halves(program)
    return load_ahead(replace(program, body=_across(program.body)))


def _across(body: tuple[Step, ...]) -> tuple[Step, ...]:
    """An operand whose bytes run along its rows is unpacked just before its dot, and for that
    dot alone: a register has two terms, which come from two bytes."""
    done: list[Step] = []
    sources: dict[Value, Value] = {}

    def again(value: Value) -> Value:
        if isinstance(value, tile.Unpack):
            return replace(value, across=len(value.lanes) == 2)
        if not (isinstance(value, Variable) and value in sources):
            return value
        source = tile.map_value(sources[value], again)
        done.append(Assign(target=(copy := replace(value, named=False)), args=(source,)))
        return copy

    def turned(value: Value) -> Value:
        if isinstance(value, Matmul) and value.unpacked == "rows":
            return replace(value, args=(tile.map_value(value.args[0], again), *value.args[1:]))
        return value

    for step in body:
        args = tuple(tile.map_value(arg, turned) for arg in step.args)
        done.append(replace(step, args=args, body=_across(step.body)))
        if isinstance(step, Assign) and not step.target.mutable and _is_unpacked(args[0], sources):
            sources[step.target] = args[0]
    return tuple(done)


def _is_unpacked(value: Value, others: dict[Value, Value]) -> bool:
    """Whether a value is made from unpacked elements, one by one."""
    parts = list(tile.subtree(value))
    return any(isinstance(x, tile.Unpack) or x in others for x in parts) and not any(
        isinstance(x, Matmul | tile.Fold | Access) or isinstance(x, Variable) and x.mutable
        for x in parts
    )
