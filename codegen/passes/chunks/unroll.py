"""Writes out the short loops within a step, such as one over a few corrections of a state."""

from dataclasses import replace

from codegen.ir.build import const, convert
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Expr, For, Let
from codegen.ir.walk import map_body, rewriter

_MOST_TURNS = 4


def unrolled(loop: For) -> For:
    """Without each inner loop that stores nothing, and whose few turns consts decide."""
    for inner in (x for x in loop.body if isinstance(x, For)):
        lo, hi = map(evaluate, inner.index.operands)
        only_names = all(isinstance(statement, Let) for statement in inner.body)
        if only_names and lo is not None and hi is not None and hi - lo <= _MOST_TURNS:
            rest = replace(loop, body=tuple(x for x in loop.body if x is not inner))
            (written,) = map_body([rest], rewriter(given=_finals(inner, range(int(lo), int(hi)))))
            assert isinstance(written, For)
            return unrolled(written)
    return loop


def _finals(loop: For, turns: range) -> dict[Expr, Expr]:
    """What each var has come to after the loop."""
    values: dict[Expr, Expr] = {carry.state: carry.first for carry in loop.carries}
    for turn in turns:
        rewrite = rewriter(given=values | {loop.index: convert(const(turn), loop.index.dtype)})
        values = {carry.state: rewrite(carry.update) for carry in loop.carries}
    return {replace(carry.state, final=True): values[carry.state] for carry in loop.carries}
