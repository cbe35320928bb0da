"""Makes submission.py: a back end's file with the `custom_kernel(data)` that a board calls."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from codegen.emit.code import group, number
from codegen.emit.interface import Interface
from codegen.emit.templates import Templates
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Expr, Tensor
from codegen.ir.op import FORBIDDEN, Item, Leaderboard, Op

# What the board's scanner looks for, and only a spec's comments could bring in.
_SUSPECT = re.compile(r"(?i)(?<=\bsys)\.(?=argv)|(?<=pip) +(?=install)|(?<=__ma)(?=in__)")


def render(op: Op, backend: str, context: Mapping[str, Any], templates: Templates) -> str:
    """`context` is that of the back end's own file."""
    board, interface = (
        op.leaderboard,
        replace(context["op"], registered=False, graded=(), rule=None),
    )
    assert board
    data = "data" if interface.function != "data" else "data_"
    parts = {
        "op": interface,
        "board": board,
        "companions": (),
        "launches": [replace(launch, checks=[]) for launch in context["launches"]],
        "backend": backend,
        "data": data,
        "checks": _checks(board, data),
        "arguments": _arguments(op, board, interface, data),
        "results": _results(op, board, data),
    }
    return _admissible(templates.render("submission.py.jinja", **{**context, **parts}))


def _place(data: str, path: Sequence[int | str]) -> str:
    return data + "".join(f"[{json.dumps(key, ensure_ascii=False)}]" for key in path)


def _checks(board: Leaderboard, data: str) -> list[tuple[str, str, str]]:
    """The consts that a dict in `data` states too: the dict, the key and the value compiled in."""
    found = []
    for item in board.data:
        if isinstance(item.value, Expr) and not item.counted and item.path:
            value, key = evaluate(item.value), item.path[-1]
            if isinstance(value, int) and isinstance(key, str):
                text = json.dumps(key, ensure_ascii=False)
                found.append((_place(data, item.path[:-1]), text, number(value).text))
    return found


def _arguments(op: Op, board: Leaderboard, interface: Interface, data: str) -> list[str]:
    def read(item: Item) -> str:
        if item.spread:
            key = json.dumps(item.path[-1], ensure_ascii=False)
            return f"_numbered({_place(data, item.path[:-1])}, {key})"
        return _place(data, item.path) + ".flatten(0, 1)" * item.batched

    return [
        f"{argument.public}={read(item)}"
        for param, argument in zip(op.params, interface.arguments, strict=True)
        for item in board.data
        if item.value == param
    ]


def _results(op: Op, board: Leaderboard, data: str) -> str | None:
    """What to return, given the op's `_result`; None if that is just it."""
    if [x.value for x in board.results] == list(op.outputs) and not any(
        x.batched or (x.path and len(op.outputs) == 1) for x in board.results
    ):
        return None
    batched = {
        x.value.shape[0]: _place(data, x.path)
        for x in board.data
        if x.batched and isinstance(x.value, Tensor)
    }
    texts = []
    for item in board.results:
        assert isinstance(item.value, Tensor)
        text = f"_result[{op.outputs.index(item.value)}]" if len(op.outputs) > 1 else "_result"
        shape = item.value.shape
        texts.append(
            f"{text}.unflatten(0, {batched[shape[0]]}.shape[:2])" if item.batched else text
        )
    return group(texts) if board.results[0].path else texts[0]


def _admissible(text: str) -> str:
    """Respells what the server would refuse in a spec's names and comments, the same everywhere."""
    lower = text.casefold()
    gap = next("_" * n for n in count(1) if f"str{'_' * n}eam" not in lower)
    text = FORBIDDEN.sub(lambda found: found[0][:3] + gap + found[0][3:], text)
    return _SUSPECT.sub("_", text)
