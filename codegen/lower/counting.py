"""Restates the loops that cannot count through their own values."""

from dataclasses import replace

from codegen.ir import tile
from codegen.ir.ranges import may_overrun
from codegen.ir.tile import Assign, Counter, Elementwise, Loop, Program, Step, Value
from codegen.lower.integers import narrowed, widened

_ZERO = tile.Literal(dtype="i32", value=0)


def from_zero(program: Program) -> Program:
    """A loop counts from 0 and adds its start if its values are i64, which Helion cannot count in,
    or if its last step could pass 2**31. One whose stride varies counts its turns, since Helion
    takes only a constant stride. Requires a program that has not been tidied."""
    return replace(program, body=_block(program.body))


def _block(body: tuple[Step, ...]) -> tuple[Step, ...]:
    steps: list[Step] = []
    for step in body:
        step = replace(step, body=_block(step.body)) if step.body else step
        if isinstance(step, Loop) and _has_varying_stride(step):
            step = _by_turns(step)
        elif isinstance(step, Loop) and _lies_far(step.counter):
            step = _shifted(step)
        steps.append(step)
    return tuple(steps)


def _lies_far(counter: Counter) -> bool:
    return counter.start.dtype == "i64" or bool(counter.lane) and may_overrun(counter.index)


def _has_varying_stride(loop: Loop) -> bool:
    strides = loop.args[2:] if loop.counter.lane is None else ()
    return not all(isinstance(x, tile.Literal | tile.Param) for x in strides)


def _span(loop: Loop) -> Value:
    lo, hi = loop.args[:2]
    end = Elementwise(dtype=lo.dtype, op="max", args=(hi, lo))
    return Elementwise(dtype=lo.dtype, op="sub", args=(end, lo))


def _offset(loop: Loop, target: tile.Variable, offset: Value) -> Assign:
    args = loop.args[0], widened(offset) if target.dtype == "i64" else offset
    total = Elementwise(dtype=target.dtype, lanes=target.lanes, op="add", args=args)
    return Assign(target=target, args=(total,))


def _by_turns(loop: Loop) -> Loop:
    start, stride = loop.counter.start, loop.args[2]
    turn = replace(start, dtype="i32", hint="turn")
    turns = Elementwise(dtype=start.dtype, op="ceil_quotient", args=(_span(loop), stride))
    taken = Elementwise(dtype="i32", op="mul", args=(turn, stride))
    return replace(
        loop,
        counter=Counter(loop.counter.index, turn),
        args=(_ZERO, narrowed(turns)),
        body=(_offset(loop, start, taken), *loop.body),
    )


def _shifted(loop: Loop) -> Loop:
    far = loop.counter
    near = {x: replace(x, dtype="i32", hint=f"{x.hint}_past") for x in (far.start, far.values) if x}
    return replace(
        loop,
        counter=Counter(far.index, *near.values()),
        args=(_ZERO, narrowed(_span(loop)), *loop.args[2:]),
        body=(*(_offset(loop, *pair) for pair in near.items()), *loop.body),
    )
