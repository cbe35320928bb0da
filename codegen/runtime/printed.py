"""The compiler's tables of types and targets, as the literals that generated files hold."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from codegen.ir.targets import FP8_FLAVOURS, STAND_INS, TARGETS
from codegen.ir.types import STORED


def literal(value: object) -> str:
    """Python for a string, a number, or a tuple or dict of them."""
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    return repr(value) if isinstance(value, bool) else json.dumps(value)


def _dict(items: Iterable[str]) -> str:
    return f"{{{', '.join(items)}}}"


def _targets() -> str:
    rows = [
        (t.arch, t.vendor, t.generation, t.shared, t.warp, t.fp8, t.traits, t.pace)
        for t in (*TARGETS.values(), *STAND_INS)
    ]
    lines = (
        f'    "{arch}": _Target("{vendor}", {generation}, {shared}, {warp}, '
        f"{fp8 and f'torch.{fp8}'}, {literal(traits)}, {literal(pace)}),\n"
        for arch, vendor, generation, shared, warp, fp8, traits, pace in rows
    )
    return f"{{\n{''.join(lines)}}}"


def _types() -> list[tuple[str, str, str | None]]:
    """Each name in a spec, in torch and in Triton."""
    plain = [(n, x.torch, x.triton) for n, x in STORED.items() if x.torch and not x.coded]
    return [*plain, *(("fp8", *names) for names in FP8_FLAVOURS.items())]


TABLES: dict[str, Callable[[], str]] = {
    "_TARGETS": _targets,
    "_FP8": lambda: f"({', '.join(f'torch.{name}' for name in FP8_FLAVOURS)})",
    "_TYPE_NAMES": lambda: _dict(f'torch.{torch}: "{name}"' for name, torch, _ in _types()),
    "_TYPES": lambda: _dict(f"torch.{torch}: tl.{triton}" for _, torch, triton in _types()),
}


def value(name: str, scope: dict[str, Any]) -> Any:
    """A table, for run-time code that is imported as it stands."""
    return eval(TABLES[name](), scope)
