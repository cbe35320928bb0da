"""The `test` and `bench` lines."""

from dataclasses import replace

from codegen.frontend import constants, expressions, syntax
from codegen.frontend.choices import once_each
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.frontend.measure import value_at
from codegen.frontend.options import is_none
from codegen.frontend.report import listing
from codegen.frontend.tensors import largest_of
from codegen.ir.codes import odd_widths
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Expr, Number, Symbol
from codegen.ir.op import Case, Op
from codegen.ir.options import given
from codegen.ir.walk import nodes

_USUAL_MEMBER = 3000  # the largest size in a list, unless a line gives it


def cases(spec: syntax.Spec, keyword: str, op: Op, context: Context) -> tuple[Case, ...]:
    """The lines that start with `keyword`, for an op whose interface is known."""
    lines = [line for line in spec.all(syntax.Case) if line.keyword == keyword]
    return tuple(_case(line, op, context) for line in lines)


def _case(line: syntax.Case, op: Op, context: Context) -> Case:
    report, errors = context.report, context.report.errors
    report.spend(len(op.bindings) + len(op.types) + len(op.params), line.span)
    sizes: dict[str, int] = {}
    types = {type.name: type.options[0] for type in op.types}
    scalars: dict[str, Number] = {}
    absent: list[str] = []
    for setting in once_each(((x.name, x) for x in line.settings), report):
        name = setting.name.text
        entry = context.globals.get(name)
        if context.globals.get(largest := largest_of(name).name):
            if (size := _size(setting.value, context)) is not None:
                sizes[largest] = size
            continue
        if entry and entry.kind == "const":
            remedy = f"a const has one value in a build; change it with `--set {name}=...`"
            context.globals.wrong_kind(setting.name, entry, "a size", remedy)
        elif entry and entry.kind == "tensor" and (entry.given or is_none(setting.value)):
            if entry.given and is_none(setting.value):
                absent.append(name)
            else:
                message = "a line can only leave out a tensor, and only an optional one"
                remedy = f"write `{name} = none` here, and `= none` in its declaration"
                report.add(Code.BAD_VALUE, setting.span, message, remedy)
        elif not (entry := context.globals.find(setting.name, "size", "type", "scalar argument")):
            continue
        elif entry.kind == "type":
            if test := expressions.type_option(entry, setting.value, context):
                types[name] = test.option
        elif entry.kind == "size":
            if (size := _size(setting.value, context)) is not None:
                sizes[name] = size
        elif isinstance(entry.meaning, Symbol):
            scalar = _scalar(setting.value, entry.meaning, context)
            if scalar is not None:
                scalars[name] = scalar
    unread = [
        b.size.name for b in op.bindings if all(x.tensor.name in absent for x in (b, *b.others))
    ]
    usual = {largest_of(x.name).name: _USUAL_MEMBER for x in op.tensors if x.is_sizes}
    sizes = usual | sizes | dict.fromkeys(unread, 0)
    for type in op.types:
        if all(tensor.name in absent for tensor in op.inputs if tensor.type == type):
            types[type.name] = type.options[0]
    named = {*unread, *usual, *(setting.name.text for setting in line.settings)}
    if missing := [size.name for size in op.sizes if size.name not in named]:
        message = f"this `{line.keyword}` gives no value for {listing(missing, 'or')}"
        remedy = f"add `{', '.join(f'{name} = ...' for name in missing)}`"
        report.add(Code.MISSING_SETTING, line.span, message, remedy)
    sizes = {size.name: sizes[size.name] for size in op.sizes if size.name in sizes}
    case = Case(sizes, types, scalars, line.span, tuple(absent))
    case = with_implied(op, case)
    if report.errors == errors:
        _check_callable(line, op, case, context)
    return case


def with_implied(op: Op, case: Case) -> Case:
    """With the options that follow from what it leaves out."""
    implied = {given(x.name).name: x.name not in case.absent for x in op.inputs if x.when}
    implied |= {given(x.name).name: x.name in case.scalars for x in op.scalars if x.default}
    for scalar in op.scalars:
        if scalar.symbol.kind == "option" and scalar.default and scalar.name not in case.scalars:
            default = value_at(scalar.default, case.values | implied)
            implied |= {} if default is None else {scalar.name: bool(default)}
    return replace(case, implied=implied)


def _size(node: syntax.Expr, context: Context) -> int | None:
    size = constants.natural(node, context, "a size")
    if size is not None and size >= 2**31:
        message = f"a size must be below 2 ** 31, and this is {size}"
        context.report.add(Code.BAD_VALUE, node.span, message, "use a smaller one")
    return size


def _scalar(node: syntax.Expr, symbol: Symbol, context: Context) -> Number | None:
    number = constants.number(node, context)
    if number is None:
        return None
    if symbol.dtype == "f32":
        return float(number)
    if isinstance(number, float) or symbol.dtype == "i32" and not -(2**31) <= number < 2**31:
        message = f"`{symbol.name}` is {symbol.dtype}, and cannot be {number}"
        context.report.add(Code.BAD_VALUE, node.span, message, "give it an integer that fits")
        return None
    return bool(number) if symbol.dtype == "bool" else int(number)


def _check_callable(line: syntax.Case, op: Op, case: Case, context: Context) -> None:
    """Checks what a call with these sizes and scalars would."""
    values = case.values

    def value_of(expression: Expr) -> Number | None:
        context.report.spend(sum(1 for _ in nodes(expression)), line.span)
        return value_at(expression, values)

    for scalar in op.scalars:
        default = value_of(scalar.default) if scalar.default else None
        if default is not None:
            values.setdefault(scalar.name, default)
    for require in op.requires:
        if value_of(require.condition) is False:
            message = f"this `{line.keyword}` does not meet `require {require.text}`"
            remedy = f"change its values, or the `require` on line {require.span.line}"
            context.report.add(Code.UNMET_REQUIRE, line.span, message, remedy)
            return
    for tensor, even in odd_widths(op.tensors):
        if evaluate(even, values, case.types) is False:
            message = f"at these sizes the last dimension of `{tensor.name}` is odd"
            remedy = "make it even, since two elements of 4 bits share a byte"
            context.report.add(Code.BAD_VALUE, line.span, message, remedy)
    present = [x for x in op.tensors if not x.when or value_of(x.when)]
    shapes = {extent: tensor for tensor in reversed(present) for extent in tensor.shape}
    for extent, tensor in shapes.items():
        if not 0 <= (value_of(extent) or 0) < 2**63:
            message = f"at these sizes a dimension of `{tensor.name}` is negative, or beyond i64"
            context.report.add(Code.BAD_VALUE, line.span, message, "change the sizes")
