"""Makes a program fit to read: no unused values, and no name for what is used once."""

from collections import Counter
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.tile import Assign, Step, Value, Variable, subtree

_LARGEST_STATEMENT = 15


def tidy(program: tile.Program) -> tile.Program:
    body = pruned(program.body)
    uses = Counter(tile.values_in(Variable, body))
    return replace(program, body=_inline(body, uses))


def pruned(body: tuple[Step, ...]) -> tuple[Step, ...]:
    """Without the steps that no effect depends on."""
    return _prune(body, _live(body))


def _live(body: tuple[Step, ...]) -> set[Value]:
    """The variables that some effect depends on."""
    sources: dict[Value | None, list[Value]] = {}

    def collect(block: tuple[Step, ...], around: tuple[Value, ...]) -> None:
        for step in block:
            if step.body:
                collect(step.body, around + step.args)
            elif isinstance(step, Assign | tile.Effect):
                target = step.target if isinstance(step, Assign) else None
                sources.setdefault(target, []).extend(around + step.args)

    collect(body, ())
    live: set[Value] = set()
    pending = list(sources.get(None, []))
    while pending:
        for value in subtree(pending.pop()):
            if isinstance(value, Variable) and value not in live:
                live.add(value)
                pending += sources.get(value, [])
    return live


def _prune(body: tuple[Step, ...], live: set[Value]) -> tuple[Step, ...]:
    kept = []
    for step in body:
        step = replace(step, body=_prune(step.body, live))
        if (
            step.target in live
            if isinstance(step, Assign)
            else step.body or isinstance(step, tile.Effect)
        ):
            kept.append(step)
    return tuple(kept)


def _inline(body: tuple[Step, ...], uses: Counter[Variable]) -> tuple[Step, ...]:
    done: list[Step | None] = []
    movable: dict[Value, int] = {}  # where each candidate is defined
    for step in body:
        size = _size(step)
        for variable in [x for x in subtree(*step.args) if x in movable]:
            source = done[movable[variable]]
            assert source
            added = _size(source) - 1
            if size + added <= _LARGEST_STATEMENT or not added or step.args == (variable,):
                size += added
                step = _put(step, variable, source)
                done[movable.pop(variable)] = None
        step = replace(step, body=_inline(step.body, uses))
        movable = {x: at for x, at in movable.items() if not _disturbs(step, done[at])}
        if isinstance(step, Assign) and not step.target.named and uses[step.target] == 1:
            movable[step.target] = len(done)
        done.append(step)
    return tuple(step for step in done if step)


def _size(step: Step) -> int:
    """Nodes, of which a dot counts as several, so that it gets a line to itself."""
    return sum(8 if isinstance(value, tile.Matmul) else 1 for value in subtree(*step.args))


def _put(step: Step, variable: Value, source: Step) -> Step:
    def swap(value: Value) -> Value:
        return source.args[0] if value is variable else value

    return replace(step, args=tuple(tile.map_value(arg, swap) for arg in step.args))


def _disturbs(step: Step, source: Step | None) -> bool:
    """Whether `source` could give another value after `step`, or would be better before it."""
    if isinstance(step, tile.Effect) and not isinstance(step, tile.Write):
        return True
    if not (
        step.body
        or isinstance(step, tile.Write)
        or isinstance(step, Assign)
        and step.target.mutable
    ):
        return False
    used = list(subtree(*source.args)) if source else []
    inner = list(tile.steps((step,)))
    if any(isinstance(s, tile.Write) for s in inner) and any(
        isinstance(x, tile.Access) for x in used
    ):
        return True
    return any(isinstance(s, Assign) and s.target in used for s in inner)
