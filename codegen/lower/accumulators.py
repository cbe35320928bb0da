"""Keeps the matrix instructions of a loop asynchronous."""

from dataclasses import replace

from codegen.ir import tile
from codegen.ir.tile import Assign, Convert, Loop, Matmul, Value


def shield(program: tile.Program) -> tile.Program:
    """Adds 0 to a loop's accumulator before it is rounded to 16 bits and widened again.

    Without that, ptxas moves the rounding into the loop, and then waits for each instruction
    before it starts the next (its warning C7514). Requires a program that has not been tidied.
    """
    sources: dict[Value, Value]
    sources = {s.target: s.args[0] for s in tile.steps(program.body) if isinstance(s, Assign)}
    loops = (step for step in tile.steps(program.body) if isinstance(step, Loop))
    assigns = (step for loop in loops for step in loop.body if isinstance(step, Assign))
    accumulators = {
        step.target
        for step in assigns
        if step.target.mutable and isinstance(sources.get(step.args[0], step.args[0]), Matmul)
    }
    widened = {x.args[0] for x in tile.values_in(Convert, program.body) if x.dtype == "f32"}

    def shielded(step: tile.Step) -> tile.Step:
        if not isinstance(step, Assign) or step.target not in widened:
            return replace(step, body=tuple(map(shielded, step.body)))
        match step.args[0]:
            case Convert(type=type, args=(total,)) as cast if type and type.may_be_half:
                if total in accumulators:
                    return replace(step, args=(replace(cast, args=(_plus_zero(total),)),))
        return step

    return replace(program, body=tuple(map(shielded, program.body)))


def _plus_zero(value: Value) -> Value:
    zero = tile.Literal(dtype=value.dtype, value=0.0 if value.dtype == "f32" else 0)
    return tile.Elementwise(dtype=value.dtype, lanes=value.lanes, args=(value, zero), op="add")
