"""Consts and defs, which may use each other in any order but not in a circle."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from codegen.frontend import constants, expressions, limits, syntax
from codegen.frontend.codes import Code
from codegen.frontend.context import DEF, Context
from codegen.frontend.scope import Entry, Scope
from codegen.ir import build
from codegen.ir.maths import Number, Symbol

Definition = syntax.Const | syntax.Function


def define(spec: syntax.Spec, overrides: Mapping[str, Number], context: Context) -> None:
    """Gives the declared consts and defs their meanings."""
    lines = {
        line.name.text: line
        for line in spec.declarations
        if isinstance(line, Definition) and context.globals.entry_of(line.name)
    }
    lengths: dict[str, int] = {}
    for name in _in_order_of_use(lines, context):
        line, entry = lines[name], context.globals.entries[name]
        if isinstance(line, syntax.Const):
            entry.meaning = _const(line, overrides.get(name), context)
        elif _check_function(line, lengths, context):
            entry.meaning = line


def names_in(line: Definition) -> list[str]:
    hidden = {p.text for p in line.parameters} if isinstance(line, syntax.Function) else set()
    names = (x.name if isinstance(x, syntax.Call) else x for x in syntax.parts(line.value))
    return [x.text for x in names if isinstance(x, syntax.Name) and x.text not in hidden]


def _in_order_of_use(lines: dict[str, Definition], context: Context) -> list[str]:
    """Each definition after those that it uses. Those on a circle are reported and left out."""
    uses = {name: [x for x in names_in(line) if x in lines] for name, line in lines.items()}
    while True:
        try:
            return [name for name in TopologicalSorter(uses).static_order() if name in uses]
        except CycleError as error:
            circle: list[str] = error.args[1][::-1]
        path = circle if len(circle) <= 6 else [*circle[:4], "...", circle[-1]]
        message = f"`{circle[0]}` is defined by itself: {' -> '.join(path)}"
        remedy = "define one of these without the others; for a recurrence use `for` and `var`"
        context.report.add(Code.CIRCULAR, lines[circle[0]].name.span, message, remedy)
        for name in circle[1:]:
            del uses[name]


def _const(line: syntax.Const, override: Number | None, context: Context) -> Symbol | None:
    number = constants.number(line.value, context)
    if number is not None and override is not None:
        given = constants.in_range(override, line.name.span, context)
        if given is None:
            return None
        # An override widens to the const's own type, so that `--set EPS=1` leaves EPS a float.
        widens = isinstance(number, float) or isinstance(given, bool)
        number = type(number)(given) if widens else given
    if number is None:
        return None
    return Symbol(build.const(number).dtype, line.name.text, "const", number)


def _check_function(line: syntax.Function, lengths: dict[str, int], context: Context) -> bool:
    """Checks what does not depend on the arguments. `lengths` counts the parts of inlined defs."""
    errors = context.report.errors
    parameters = Scope(context.report)
    for name in line.parameters:
        parameters.declare(name, "parameter")
    length = sum(1 for _ in syntax.parts(line.value)) + sum(
        lengths.get(x, 0) for x in names_in(line)
    )
    if length > limits.TERMS:
        message = f"written out, `{line.name.text}` has more than {limits.TERMS} terms"
        remedy = "call other defs fewer times, and pass their results as arguments"
        context.report.add(Code.TOO_MUCH_WORK, line.name.span, message, remedy)
        return False
    lengths[line.name.text] = length
    entries: dict[str, Entry] = dict(parameters.entries)
    expressions.value(line.value, context.at(DEF).inside(context.globals.child(entries)))
    return context.report.errors == errors
