"""Issues loads before the arithmetic that stands ahead of them, so that their waits overlap."""

from dataclasses import replace

from codegen.ir import tile
from codegen.ir.tile import Access, Assign, Loop, Matmul, Step, Value, Variable, subtree


def prefetch(program: tile.Program, always: bool) -> tile.Program:
    """Requires a program that has not been tidied, and whose reads never see its own writes.

    It moves the operands of dots and loads of one lane or none; a larger tile would take the
    registers that the work before it needs. Unless `always`, it moves none where there is no dot.
    """
    operands = _operands(program.body)
    return replace(program, body=_block(program.body, operands)) if operands or always else program


def _operands(body: tuple[Step, ...]) -> set[Value]:
    """The operands of dots, and the tiles of the same shape that they are made from."""
    found = {arg for dot in tile.values_in(Matmul, body) for arg in dot.args[:2]}
    for step in reversed(list(tile.steps(body))):
        if isinstance(step, Assign) and step.target in found and not step.target.mutable:
            shape = set(step.target.lanes)
            found |= {value for value in subtree(*step.args) if set(value.lanes) == shape}
    return found


def _block(body: tuple[Step, ...], operands: set[Value]) -> tuple[Step, ...]:
    """Sorts each stretch between long loops: the loads and their addresses, then the rest."""
    done: list[Step] = []
    stretch: list[Step] = []
    for step in body:
        step = replace(step, body=_block(step.body, _wanted_early(step, operands)))
        if step.body and not _is_short(step):
            done += [*_loads_first(stretch, operands), step]
            stretch = []
        else:
            stretch.append(step)
    return (*done, *_loads_first(stretch, operands))


def _wanted_early(step: Step, operands: set[Value]) -> set[Value]:
    """A recurrence has its tiles in shared memory, and reading a later dot's delays the first."""
    if not (isinstance(step, Loop) and step.recurrence):
        return operands
    first = next(at for at, inner in enumerate(step.body) if tile.values_in(Matmul, (inner,)))
    return _operands(step.body[: first + 1])


def _is_short(step: Step) -> bool:
    """A loop that the planner made of an axis which the spec saw no need to tile."""
    return (
        isinstance(step, Loop) and step.counter.index.role == "axis" and not step.counter.index.by
    )


def _loads_first(stretch: list[Step], operands: set[Value]) -> list[Step]:
    late: set[Value] = set()  # what waits for a load, a loop or a reduction of this stretch
    sources: dict[Value, Assign] = {}
    early: dict[Step, None] = {}

    def pull(step: Assign) -> None:
        for value in subtree(*step.args, *getattr(step.args[0], "corner", ())):
            if value in sources and sources[value] not in early:
                pull(sources[value])
        early[step] = None

    for step in stretch:
        late |= {inner.target for inner in tile.steps(step.body) if isinstance(inner, Assign)}
        if not isinstance(step, Assign):
            continue
        inside, value = list(subtree(*step.args)), step.args[0]
        waits = any(isinstance(x, Variable) and (x.mutable or x in late) for x in inside)
        if waits or step.target.mutable or any(isinstance(x, Matmul | tile.Fold) for x in inside):
            late.add(step.target)
            continue
        sources[step.target] = step
        if isinstance(value, Access) and (len(value.lanes) < 2 or step.target in operands):
            pull(step)
    return [*early, *(step for step in stretch if step not in early)]
