"""Calls an aiter file as its users do, and notices when it runs Triton instead."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from codegen.emit.names import Names
from codegen.harness import modules
from codegen.ir.op import Op


def entry(module: ModuleType, op: Op) -> Callable[..., Any]:
    """The op's function in any generated file. Weights pass through `prepare`, if it has one."""
    function, prepare = modules.entry(module, op.name), _ask(module, "prepare")
    if prepare is None:
        return function
    names, wanted = Names.of(op), inspect.signature(prepare).parameters
    places = [n for n, param in enumerate(op.params) if names[param.name] in wanted]
    last: list[Any] = [(), ()]

    def call(*given: Any) -> Any:
        weights = [given[n] for n in places]
        if list(map(id, weights)) != list(map(id, last[0])):
            made = prepare(*weights)
            last[:] = weights, made if len(places) > 1 else [made]
        ready = dict(zip(places, last[1], strict=True))
        return function(*(ready.get(n, x) for n, x in enumerate(given)))

    return call


def refusals(module: ModuleType) -> list[str]:
    """Why the calls so far did not reach aiter, or a pipeline."""
    return _ask(module, "refusals") or _ask(module, "unpipelined") or []


def _ask(module: ModuleType, question: str) -> Any:
    """Only the controls of a file that can fall back to Triton have an answer."""
    method = getattr(modules.controls(module), question, None)
    return method() if method else None
