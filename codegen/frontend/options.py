"""Bool arguments, optional arguments, and `given`."""

from codegen.frontend import syntax
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.ir import build
from codegen.ir.maths import Expr, Symbol, Tensor
from codegen.ir.op import Scalar
from codegen.ir.options import given
from codegen.ir.walk import find


def is_none(node: syntax.Expr | None) -> bool:
    """Only where no number could stand, so no declared name hides it."""
    return isinstance(node, syntax.Name) and node.text == "none"


def declare_options(spec: syntax.Spec, context: Context) -> None:
    """Gives options their meanings ahead of the defs and shapes that may use them."""
    for line in spec.all(syntax.Data):
        is_bool = line.type.text == "bool" and "bool" not in context.globals.names("type")
        for name in line.names if line.role in ("in", "inout") else ():
            if entry := context.globals.entry_of(name):
                entry.given = given(name.text) if line.initial else None
                if is_bool and entry.kind == "scalar argument":
                    entry.meaning = Symbol("bool", name.text, "option")


def is_given(call: syntax.Call, context: Context) -> Expr | None:
    """`given(a)`."""
    name = call.args[0] if len(call.args) == 1 and not call.axes else None
    if not isinstance(name, syntax.Name):
        message = "`given` takes the name of an optional argument"
        context.report.add(Code.WRONG_ARGUMENTS, call.span, message, "write `given(bias)`")
        return None
    entry = context.scope.get(name.text)
    if entry is None:
        context.scope.unknown(name, context.scope.names("tensor", "scalar argument"))
    elif entry.kind == "parameter" and not isinstance(entry.meaning, Expr):
        tensor = entry.meaning  # None while a def is checked by itself
        return (tensor.when or build.const(True)) if isinstance(tensor, Tensor) else None
    elif entry.given is None:
        remedy = "give its declaration a default, which for a tensor is `= none`"
        context.scope.wrong_kind(name, entry, "an optional argument", remedy)
    elif not context.place.has_options:
        context.refuse(call.span, "`given`")
    else:
        context.asked.add(entry.given)
        return entry.given
    return None


def check_defaults(params: list[Tensor | Scalar], context: Context) -> None:
    """A call settles its bools in order, and then the other defaults."""
    bools = [x for x in params if isinstance(x, Scalar) and x.symbol.kind == "option"]
    for place, scalar in enumerate(bools):
        used = find(Symbol, scalar.default) if scalar.default else []
        if later := next((x for x in bools[place:] if x.symbol in used), None):
            message = f"the default of `{scalar.name}` cannot use `{later.name}`"
            remedy = "it may use the bool arguments that are declared before it"
            context.report.add(Code.NOT_AVAILABLE, scalar.span, message, remedy)


def options_of(params: tuple[Tensor | Scalar, ...], context: Context) -> tuple[Symbol, ...]:
    """Requires that every line has been checked. A scalar's `given` counts only if it is used."""
    asked = context.asked | {x.when for x in params if isinstance(x, Tensor)}
    bools = (x.symbol for x in params if isinstance(x, Scalar) and x.symbol.kind == "option")
    return *(given(x.name) for x in params if given(x.name) in asked), *bools
