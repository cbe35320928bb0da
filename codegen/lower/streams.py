"""Marks the loads whose elements nothing will read again."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.derived import is_worker
from codegen.ir.maths import Index, Load, Tensor
from codegen.ir.walk import find


def mark_streams(program: tile.Program, needed: Collection[Tensor]) -> tile.Program:
    """`needed` are read by later kernels. A kernel with dots loads by other means, which take
    no such hint."""
    if tile.values_in(tile.Matmul, program.body):
        return program
    uses = Counter(access.tensor for access in tile.values_in(tile.Access, program.body))

    def within(body: tuple[tile.Step, ...], around: frozenset[Index]) -> tuple[tile.Step, ...]:
        def mark(value: tile.Value) -> tile.Value:
            if not isinstance(value, tile.Access) or value.tensor in needed:
                return value
            once = uses[value.tensor] == 1 and around <= value.indices
            plain = value.lanes and not find(Load, *value.place)
            return replace(value, streamed=True) if once and plain else value

        def marked(step: tile.Step) -> tile.Step:
            inner = around | {step.counter.index} if isinstance(step, tile.Loop) else around
            kept = isinstance(step, tile.Write)  # its target
            args = *step.args[:kept], *(tile.map_value(arg, mark) for arg in step.args[kept:])
            return replace(step, args=args, body=within(step.body, inner))

        return tuple(map(marked, body))

    grid = frozenset(counter.index for counter in program.grid if not is_worker(counter.index))
    return replace(program, body=within(program.body, grid))
