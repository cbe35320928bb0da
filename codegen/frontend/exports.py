"""What a file offers to those that use it: its op and its defs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from codegen.frontend import syntax
from codegen.frontend.context import Context
from codegen.frontend.definitions import names_in
from codegen.frontend.scope import Entry, Origin, Scope
from codegen.ir import build
from codegen.ir.maths import Symbol
from codegen.ir.op import Op
from codegen.ir.types import TYPES, Type


@dataclass(frozen=True, eq=False)
class Module:
    op: Op
    defs: dict[str, Entry]
    shifts: bool  # whether one of those may shift


def export(op: Op, context: Context) -> Module:
    """A def keeps its file's names, with the consts as numbers."""
    entries, home = context.globals.entries, Scope(context.report)
    for name, entry in entries.items():
        home.entries[name] = entry
        if isinstance(const := entry.meaning, Symbol) and const.value is not None:
            home.entries[name] = replace(entry, meaning=build.const(const.value))
        elif isinstance(type := entry.meaning, Type) and len(type.options) == 1:
            home.entries[name] = replace(entry, meaning=TYPES[type.options[0]])

    @cache
    def needs(name: str) -> str | None:
        """Something behind a name that only a call of the op would give a value."""
        entry = home.get(name)
        if entry is None or entry.origin or entry.kind == "const":
            return None
        if isinstance(entry.meaning, syntax.Function):
            return next(filter(None, map(needs, names_in(entry.meaning))), None)
        fixed = isinstance(entry.meaning, Type) and not entry.meaning.generic
        return None if fixed else f"the {entry.kind} `{name}`"

    defs = {
        name: replace(entry, origin=Origin(home, needs(name)))
        for name, entry in entries.items()
        if entry.kind == "def" and not entry.origin
    }
    return Module(op, defs, context.shifts)


def bring_in(modules: Sequence[Module], context: Context) -> None:
    """Requires the op's own names to have been declared, since they hide these."""
    scope = context.globals
    for module in modules:
        context.ops.setdefault(module.op.name, []).append(module.op)
        for name, entry in module.defs.items():
            earlier = scope.get(name)
            if earlier is None:
                scope.entries[name] = entry
            elif earlier.origin:
                origin = replace(earlier.origin, rival=entry.span.file)
                scope.entries[name] = replace(earlier, origin=origin)
