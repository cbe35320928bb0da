"""Tells the cache which loads nothing will read again, and which a second loop will."""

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
    uses: dict[Tensor, list[tile.Access]] = {}
    for access in tile.values_in(tile.Access, program.body):
        uses.setdefault(access.tensor, []).append(access)
    loops = (step for step in program.body if isinstance(step, tile.Loop))
    sweeps = Counter(tensor for loop in loops for tensor in _swept(loop))

    def within(body: tuple[tile.Step, ...], around: frozenset[Index]) -> tuple[tile.Step, ...]:
        def mark(value: tile.Value) -> tile.Value:
            if not isinstance(value, tile.Access) or value.tensor in needed:
                return value
            first, *again = uses[value.tensor]
            alike = all(x.place == first.place and sweeps[x.tensor] > len(again) for x in again)
            if not (alike and value.lanes and around <= value.indices) or find(Load, *value.place):
                return value
            return replace(value, evicted="first" if value is uses[value.tensor][-1] else "last")

        def marked(step: tile.Step) -> tile.Step:
            inner = around | {step.counter.index} if isinstance(step, tile.Loop) else around
            kept = isinstance(step, tile.Write)  # its target
            args = *step.args[:kept], *(tile.map_value(arg, mark) for arg in step.args[kept:])
            return replace(step, args=args, body=within(step.body, inner))

        return tuple(map(marked, body))

    grid = frozenset(counter.index for counter in program.grid if not is_worker(counter.index))
    return replace(program, body=within(program.body, grid))


def _swept(loop: tile.Loop) -> set[Tensor]:
    made = (step.args[0] for step in loop.body if isinstance(step, tile.Assign))
    return {x.tensor for x in made if isinstance(x, tile.Access)}
