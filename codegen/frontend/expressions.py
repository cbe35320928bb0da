"""Checks expressions and turns them into Math IR. A faulty one gives None, and one report."""

from dataclasses import replace
from typing import TypeGuard, TypeVar

from codegen.diagnostics import Span
from codegen.frontend import bits, limits, syntax
from codegen.frontend.builtins import CALLABLE, CONSTANTS, over_axes, usage
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.frontend.foreign import function_hint, possible_typos
from codegen.frontend.measure import value_at
from codegen.frontend.options import is_given
from codegen.frontend.report import count, listing, suggest
from codegen.frontend.scope import Entry
from codegen.ir import build
from codegen.ir.maths import Const, Expr, Index, Load, Tensor, TypeIs
from codegen.ir.op import DRAWS, Draw
from codegen.ir.operators import AXIS_FUNCTIONS, BINARY, FUNCTIONS, UNARY, UNSIGNED
from codegen.ir.types import TYPES, Type

Item = TypeVar("Item")

_ROUNDS_TO_F32_INF = 2.0**128 - 2.0**103


def complete(items: list[Item | None]) -> TypeGuard[list[Item]]:
    """Whether none of `items` was faulty."""
    return all(item is not None for item in items)


def value(node: syntax.Expr, context: Context, nesting: int = 0) -> Expr | None:
    """Any expression. `nesting` counts the expressions that it is an operand of."""
    context.report.spend(1, node.span)
    if nesting > limits.NESTING:
        message = f"expressions nest more than {limits.NESTING} deep"
        context.report.stop(Code.TOO_DEEP, node.span, message, "give the inner parts names")
    match node:
        case syntax.Number():
            result = _number(node, context)
        case syntax.Name():
            result = _name(node, context)
            context.report.note(node.span, result)
        case syntax.Unary():
            result = _unary(node, context, nesting + 1)
        case syntax.Binary():
            result = _binary(node, context, nesting + 1)
        case syntax.Comparison():
            result = _comparison(node, context, nesting + 1)
        case syntax.Call():
            result = _call(node, context, nesting + 1)
            context.report.note(node.name.span, result)
        case syntax.Element():
            result = element(node, context, nesting + 1)
            if result:
                context.reads.append((result, node.span))
        case _:
            raise AssertionError(f"{type(node).__name__} is not an expression")
    return result and context.gauge.admit(result, node.span)


def integer(node: syntax.Expr, context: Context, what: str, nesting: int = 0) -> Expr | None:
    """An expression that must be an integer, as `what` is."""
    result = value(node, context, nesting)
    if result and result.dtype == "f32":
        remedy = "divide with `//` or `cdiv`, or truncate with `i32(...)`"
        message = f"{what} must be an integer, and this is a float"
        context.report.add(Code.NOT_AN_INTEGER, node.span, message, remedy)
        return None
    return result and build.convert(result, build.common([result]))


def condition(node: syntax.Expr, context: Context) -> Expr | None:
    result = value(node, context)
    return result and build.convert(result, "bool")


def element(node: syntax.Element, context: Context, nesting: int = 0) -> Load | None:
    """`x[i, j]`, on either side of a statement."""
    subscripts = [integer(arg, context, "a subscript", nesting) for arg in node.args]
    entry = context.scope.get(node.name.text)
    if not entry or entry.kind != "parameter":
        entry = context.scope.find(node.name, "tensor")
    elif isinstance(entry.meaning, Expr):
        message = f"`{node.name.text}` has subscripts, and is given a value"
        remedy = "pass it the name of a tensor; for a value along an axis, use `at(d: x, place)`"
        context.report.add(Code.WRONG_KIND, node.name.span, message, remedy)
    if not (entry and context.allows(node.name, entry) and isinstance(entry.meaning, Tensor)):
        return None
    tensor, rank = entry.meaning, len(entry.meaning.shape)
    if len(subscripts) != rank:
        message = (
            f"`{tensor.name}` has {count(rank, 'dimension')}, "
            f"and is given {count(len(subscripts), 'subscript')}"
        )
        remedy = f"give one for each dimension declared on line {entry.span.line}"
        context.report.add(Code.WRONG_RANK, node.span, message, remedy)
        return None
    return build.load(tensor, *subscripts) if complete(subscripts) else None


def _number(node: syntax.Number, context: Context) -> Expr | None:
    number = node.value
    if isinstance(number, int) and number >= 2**63:
        message, remedy = "this integer does not fit in i64", "write it as a float"
        if number < 2**64 and not node.text.isdigit():
            remedy = f"the i64 with these bits is `(-{hex(2**64 - number - 1)} - 1)`"
    elif number >= _ROUNDS_TO_F32_INF:
        message, remedy = "this number does not fit in f32", "write `inf` if that is meant"
    else:
        return build.const(number)
    context.report.add(Code.NUMBER_RANGE, node.span, message, remedy)
    return None


def _name(node: syntax.Name, context: Context) -> Expr | None:
    name, scope = node.text, context.scope
    entry = scope.get(name)
    if entry is None and name in CONSTANTS:
        return build.const(CONSTANTS[name])
    draws = DRAWS if context.place.draws else ()
    if entry is None and name in draws:
        return Draw("f32", name, "scalar", span=node.span)
    if entry is None:
        builtins = [*possible_typos(name, CONSTANTS), *draws]
        scope.unknown(node, [*scope.names(*context.place.kinds), *builtins])
    elif entry.kind == "def":
        scope.wrong_kind(node, entry, "a value", f"call it: `{name}(...)`")
    elif entry.kind == "type":
        remedy = f"cast with `{name}(...)`; only a schedule or a tolerance can compare types"
        scope.wrong_kind(node, entry, "a value", remedy)
    elif context.allows(node, entry):
        if entry.kind == "tensor":
            scope.wrong_kind(node, entry, "a value", f"read an element: `{name}[...]`")
        elif isinstance(entry.meaning, Expr):
            return entry.meaning
    return None


def _apply(op: str, args: list[Expr | None], span: Span, context: Context) -> Expr | None:
    if not complete(args):
        return None
    if op in (*UNSIGNED, "div") and build.known(args[1]) == 0:
        # In a kernel, `where` may guard a const that is 0, and a float quotient is inf or NaN.
        literal = op != "div" and isinstance(args[1], Const)
        if literal or context.place.on_host:
            context.report.add(Code.ZERO_DIVISOR, span, "division by zero", "change the divisor")
            return None
    if bits.takes_integers(op):
        checked = bits.on_integers(op, args, span, context)
        return checked and context.gauge.admit(checked, span)
    result = _power(args[0], args[1], span, context) if op == "pow" else build.apply(op, *args)
    return context.gauge.admit(result, span)


def _power(base: Expr, exponent: Expr, span: Span, context: Context) -> Expr:
    """Works out an exponent made of consts, so that `2 ** (BITS - 1)` is an integer."""
    if "f32" in (base.dtype, exponent.dtype):
        return build.apply("pow", base, exponent)
    number = value_at(exponent) if exponent.on_host else None
    if exponent.operands and number is not None and abs(number) < 2**31:
        exponent = build.const(number)
    result = build.apply("pow", base, exponent)
    if result.dtype == "f32" and (number is None or number >= 0):
        context.powers.setdefault(result, span)
    return result


def _unary(node: syntax.Unary, context: Context, nesting: int) -> Expr | None:
    operand = value(node.operand, context, nesting)
    if node.op == "+":
        return operand and build.convert(operand, build.common([operand]))
    return _apply(UNARY[node.op], [operand], node.span, context)


def _binary(node: syntax.Binary, context: Context, nesting: int) -> Expr | None:
    """Walks `a + b + c` in a loop, so that a long sum does not count as nesting."""
    chain = [node]
    while isinstance(chain[-1].left, syntax.Binary):
        chain.append(chain[-1].left)
    result = value(chain[-1].left, context, nesting)
    for link in reversed(chain):
        right = value(link.right, context, nesting)
        result = _apply(BINARY[link.op], [result, right], link.span, context)
    return result


def _comparison(node: syntax.Comparison, context: Context, nesting: int) -> Expr | None:
    if context.place.compares_types and node.ops in (("==",), ("!=",)):
        for one, other in (node.args, node.args[::-1]):
            entry = context.scope.get(one.text) if isinstance(one, syntax.Name) else None
            if entry and entry.kind == "type":
                test = type_option(entry, other, context)
                return test if node.ops == ("==",) else _apply("not", [test], node.span, context)
    args = [value(arg, context, nesting) for arg in node.args]
    result = _apply(BINARY[node.ops[0]], args[:2], node.span, context)
    for k, op in enumerate(node.ops[1:], 1):
        link = _apply(BINARY[op], args[k : k + 2], node.span, context)
        result = _apply("and", [result, link], node.span, context)
    return result


def type_option(entry: Entry, option: syntax.Expr, context: Context) -> TypeIs | None:
    """The test that a generic type is `option`, which must be one of its options."""
    type = entry.meaning
    if not isinstance(type, Type):
        return None
    if isinstance(option, syntax.Name) and option.text in type.options:
        return TypeIs("bool", type, option.text)
    message = f"this is not one of the options of `{type.name}`"
    context.report.add(Code.UNKNOWN_CHOICE, option.span, message, f"use {listing(type.options)}")
    return None


def _call(node: syntax.Call, context: Context, nesting: int) -> Expr | None:
    name, entry = node.name.text, context.scope.get(node.name.text)
    if entry is None and name in AXIS_FUNCTIONS and (node.axes or name not in FUNCTIONS):
        return _axis_call(node, context, nesting)
    if entry is None and name == "given":
        return is_given(node, context)
    if entry is None and name == "positions":
        message = "`positions` is not a value"
        remedy = "it is a whole range of `parallel`, as in `(m, s) in positions(ids, e)`"
        context.report.add(Code.BAD_POSITIONS, node.span, message, remedy)
        return None
    if not _is_callable(node.name, entry, context):
        return None
    if entry and entry.kind == "def":
        return _inline(node, entry, context, nesting)
    args = [value(arg, context, nesting) for arg in node.args]
    meaning = entry.meaning if entry else TYPES.get(name)
    if entry and entry.kind != "type":
        remedy = f"rename it: it hides the builtin `{name}`" if name in CALLABLE else ""
        remedy = remedy or (f"read an element: `{name}[...]`" if entry.kind == "tensor" else "")
        context.scope.wrong_kind(node.name, entry, "a function", remedy)
    elif isinstance(meaning, Type):
        if _takes(node, 1, context) and complete(args):
            return _cast(node, meaning, args[0], context)
    elif entry is None and name in FUNCTIONS:
        if _takes(node, FUNCTIONS[name].arity, context):
            return _apply(name, args, node.span, context)
    elif entry is None:
        hint = function_hint(name)
        builtins = [] if hint else possible_typos(name, CALLABLE)
        context.scope.unknown(node.name, [*context.scope.names("def", "type"), *builtins], hint)
    return None


def _is_callable(name: syntax.Name, entry: Entry | None, context: Context) -> bool:
    """False, with a report, for what a used file has that an expression cannot call."""
    origin = entry.origin if entry else None
    if entry is None and name.text in context.ops and name.text not in CALLABLE:
        code, message = Code.WRONG_KIND, f"`{name.text}` is an op, and takes whole tensors"
        remedy = f"call it among the kernels: `result = {name.text}(...)`"
    elif entry and origin and origin.rival:
        code, remedy = Code.REDECLARED, "rename one, or hide both with a def of this file's"
        message = f"{entry.span.file} and {origin.rival} each define `{name.text}`"
    elif entry and origin and origin.needs:
        code, remedy = Code.NOT_AVAILABLE, "make that a parameter of the def"
        message = f"`{name.text}` uses {origin.needs} of {entry.span.file}, which has no value here"
    else:
        return True
    context.report.add(code, name.span, message, remedy)
    return False


def _takes(node: syntax.Call, arity: int, context: Context) -> bool:
    """Whether a call has `arity` arguments and no axes."""
    name = node.name.text
    if node.axes:
        message = f"`{name}` takes no axes"
        remedy = suggest(
            name, AXIS_FUNCTIONS, f"those that do are {listing(AXIS_FUNCTIONS, 'and')}"
        )
    elif len(node.args) != arity:
        message = f"`{name}` takes {count(arity, 'argument')}, and is given {len(node.args)}"
        remedy = f"write `{name}({', '.join('_' * arity)})`"
        if name in AXIS_FUNCTIONS and not context.scope.get(name):
            remedy += f", or over an axis `{usage(name)}`"
    else:
        return True
    context.report.add(Code.WRONG_ARGUMENTS, node.span, message, remedy)
    return False


def _inline(call: syntax.Call, entry: Entry, context: Context, nesting: int) -> Expr | None:
    """A call of a def. What that reads counts as read where it is called."""
    function, args = entry.meaning, [_argument(arg, context, nesting) for arg in call.args]
    if not isinstance(function, syntax.Function):
        return None
    if not (_takes(call, len(function.parameters), context) and complete(args)):
        return None
    entries = {name.text: arg for name, arg in zip(function.parameters, args, strict=True)}
    first = len(context.reads)
    home = entry.origin.scope if entry.origin else context.globals
    inner = replace(context, globals=home, scope=home.child(entries))
    result = value(function.value, inner, nesting)
    context.reads[first:] = [(load, call.span) for load, _ in context.reads[first:]]
    return result


def _argument(node: syntax.Expr, context: Context, nesting: int) -> Entry | None:
    """What a def's parameter stands for: a value, or a tensor."""
    if isinstance(node, syntax.Name):
        entry = context.scope.get(node.text)
        if entry and entry.kind == "tensor":
            return entry if context.allows(node, entry) else None
    result = value(node, context, nesting)
    return Entry("parameter", node.span, result) if result else None


def _cast(node: syntax.Call, type: Type, operand: Expr, context: Context) -> Expr | None:
    if context.place.on_host and type.options != (type.compute,):
        context.refuse(node.span, f"a cast to `{type.name}`")
        return None
    if type.name == operand.dtype == "i32":
        return bits.narrowed(operand, context)
    return build.cast(type, operand)


def _axis_call(node: syntax.Call, context: Context, nesting: int) -> Expr | None:
    name, function = node.name.text, AXIS_FUNCTIONS[node.name.text]
    axes = [_axis(axis, name, context, nesting) for axis in node.axes]
    whole = node.args[1:] if function.integer else ()
    args = [value(arg, context, nesting) for arg in node.args if arg not in whole]
    args += [integer(arg, context, function.integer, nesting) for arg in whole]
    fits = len(axes) == len(function.axes) or axes and function.several_axes
    if not fits or len(args) != len(function.arguments):
        taken = "two axes" if function.axes[1:] else "one axis"
        message = (
            f"`{name}` takes {'its axes' if function.several_axes else taken}, a colon and "
            f"{count(len(function.arguments), 'argument')}"
        )
        context.report.add(Code.WRONG_ARGUMENTS, node.span, message, f"write `{usage(name)}`")
        return None
    if not (complete(axes) and complete(args)):
        return None
    if len(set(axes)) < len(axes):
        message = f"`{name}` is given an axis twice"
        context.report.add(Code.WRONG_ARGUMENTS, node.span, message, "name each axis once")
        return None
    return over_axes(node, axes, args, context)


def _axis(node: syntax.Expr, function: str, context: Context, nesting: int) -> Index | None:
    axis = value(node, context, nesting)
    if axis is None or isinstance(axis, Index) and axis.role == "axis":
        return axis
    if isinstance(axis, Index):
        message = f"`{function}` cannot run over the `{axis.role}` index `{axis.name}`"
        remedy = "declare an `axis` with the same range, and use that"
    else:
        message = f"`{function}` needs an axis before its colon"
        remedy = "declare one with `axis d in D`, and name it here"
    context.report.add(Code.NOT_AN_AXIS, node.span, message, remedy)
    return None
