"""Finds the op that a call names, and what the call gives for each of its arguments and results."""

from codegen.frontend import syntax
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.frontend.options import is_none
from codegen.frontend.report import count, listing, suggest
from codegen.ir.maths import Tensor
from codegen.ir.op import Op

Given = dict[str, syntax.Expr]  # by the name of the op's parameter or result


def match(call: syntax.OpCall, op: Op, context: Context) -> Given | None:
    """By place and by name, as Python does."""
    report, errors = context.report, context.report.errors
    names, given = [param.name for param in op.params], {}
    results = ", ".join(tensor.name for tensor in op.outputs)
    usage = f"write `{results}{' = ' * bool(results)}{op.name}({', '.join(names)})`"
    for place, arg in enumerate(call.args):
        name, remedy = arg.name.text if isinstance(arg, syntax.Setting) else None, usage
        if name is None and any(isinstance(x, syntax.Setting) for x in call.args[:place]):
            problem = "an argument without a name follows one with a name"
        elif name is None and place >= len(names):
            problem = f"`{op.name}` takes {count(len(names), 'argument')}, not {len(call.args)}"
        elif (name := name or names[place]) not in names:
            problem, remedy = f"`{op.name}` has no argument `{name}`", suggest(name, names, usage)
        elif name in given:
            problem = f"`{name}` is given twice"
        else:
            given[name] = arg.value if isinstance(arg, syntax.Setting) else arg
            continue
        report.add(Code.WRONG_ARGUMENTS, arg.span, problem, remedy)
        return None
    needed = (x.name for x in op.params if not (x.when if isinstance(x, Tensor) else x.default))
    if not context.globals.get("none"):
        given = {name: node for name, node in given.items() if not is_none(node)}
    if missing := [name for name in needed if name not in given]:
        message = f"`{op.name}` is given no {listing(missing)}"
        report.add(Code.WRONG_ARGUMENTS, call.name.span, message, usage)
    if len(call.results) != len(op.outputs):
        message = f"`{op.name}` has {count(len(op.outputs), 'result')}, not {len(call.results)}"
        report.add(Code.WRONG_ARGUMENTS, call.span, message, usage)
    given |= {x.name: name for x, name in zip(op.outputs, call.results, strict=False)}
    return given if report.errors == errors else None


def callee(call: syntax.OpCall, context: Context) -> Op | None:
    name, report = call.name.text, context.report
    found, entry = context.ops.get(name, []), context.globals.get(name)
    if entry and not (found and entry.origin):
        remedy = "rename it: it hides the op" if found else "only an op is called among the kernels"
        context.globals.wrong_kind(call.name, entry, "an op", remedy)
    elif not found:
        context.globals.unknown(call.name, context.ops, f'add `use "{name}.kdsl"`')
    elif len(found) > 1:
        message = f"{listing((op.span.file for op in found), 'and')} each define `{name}`"
        report.add(Code.REDECLARED, call.name.span, message, "rename one of the ops")
    elif not found[0].kernels:
        message = f"`{name}` has defs, and no kernel to run"
        report.add(Code.INCOMPLETE_OP, call.name.span, message, "call its defs in a kernel")
    else:
        return found[0]
    return None
