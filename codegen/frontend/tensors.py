"""The declaration of a tensor: its shape, what it starts as, and when it exists."""

from dataclasses import replace
from typing import Literal, cast

from codegen.frontend import expressions, limits, syntax
from codegen.frontend.codes import Code
from codegen.frontend.constants import in_range
from codegen.frontend.context import RESULT, SHAPE, Context
from codegen.frontend.measure import value_at
from codegen.frontend.options import is_none
from codegen.ir.maths import Expr, Symbol, Tensor
from codegen.ir.options import given
from codegen.ir.types import TYPES, Type

Role = Literal["in", "inout", "out", "tmp"]

ARGUMENTS = ("in", "inout")


def tensor(line: syntax.Data, type: Type | None, context: Context) -> Tensor | None:
    """The first that a line declares."""
    dims = [dim for dims in line.shapes for dim in dims]
    shape = [_dimension(dim, line, context) for dim in dims]
    sizes = _sizes(line, shape[0], context) if sizes_name(line) and shape[1] else None
    _check_initial(line, context)
    when = None
    if line.when and line.role not in ARGUMENTS:
        when = expressions.condition(line.when, context.at(RESULT))
    if not (_has_shape(line, context) and type and expressions.complete(shape)):
        return None
    if sizes_name(line) and not sizes or type.packed and not _fills_bytes(line, shape, context):
        return None
    return Tensor(
        line.names[0].text,
        cast(Role, line.role),
        type,
        tuple(shape),
        zeroed=line.initial is not None and line.role not in ARGUMENTS,
        listed=len(line.shapes) == 2,
        comment=line.comment,
        when=when,
        leading=line.role != "tmp" and bool(dims) and isinstance(dims[0], syntax.Starred),
        sizes=sizes,
    )


def sizes_name(line: syntax.Data) -> syntax.Name | None:
    """The `N` of `[E][*N[e]]`."""
    match line.shapes:
        case ((_,), (syntax.Starred(op="*", operand=syntax.Element(args=(syntax.Name(),)) as x),)):
            return x.name
    return None


def declare_sizes(line: syntax.Data, context: Context) -> None:
    """To a kernel, `N` is a tensor. The largest of its elements is a dynamic size."""
    if (name := sizes_name(line)) and not context.globals.get(largest_of(name.text).name):
        context.globals.declare(name, "tensor")
        largest = largest_of(name.text)
        context.globals.declare(syntax.Name(name.span, largest.name), "size", largest)


def largest_of(sizes: str) -> Symbol:
    return Symbol("i32", f"max({sizes})", "dynamic")


def _sizes(line: syntax.Data, count: Expr | None, context: Context) -> Tensor | None:
    name = sizes_name(line)
    entry = context.globals.get(name.text) if name else None
    if not (name and entry and count) or entry.contested:
        return None
    made = Tensor(
        name.text, "in", TYPES["i32"], (count,), span=name.span, most=largest_of(name.text)
    )
    entry.meaning = entry.meaning or made
    if entry.meaning != made:
        message = f"the lists with the sizes `{name.text}` must have one length"
        remedy = f"write it as on line {entry.span.line}, or name other sizes"
        context.report.add(Code.BAD_SHAPE, line.span, message, remedy)
        return None
    return made


def named(first: Tensor, line: syntax.Data, name: syntax.Name) -> Tensor:
    """Any of the tensors that a line declares."""
    when = given(name.text) if line.initial and line.role in ARGUMENTS else first.when
    return replace(first, name=name.text, span=name.span, when=when)


def check_leading(tensors: list[Tensor], context: Context) -> None:
    """A result takes its leading dimensions from an argument."""
    passed = {x.shape[0] for x in tensors if x.leading and x.role in ARGUMENTS}
    for result in (x for x in tensors if x.leading and x.shape[0] not in passed):
        if isinstance(size := result.shape[0], Symbol) and not context.report.errors:
            message = f"no argument gives `{result.name}` its leading dimensions"
            remedy = f"write `*{size.name}` in an argument's shape too, or `{size.name}` in this"
            context.report.add(Code.UNBOUND_SIZE, result.span, message, remedy)


def _check_initial(line: syntax.Data, context: Context) -> None:
    initial = line.initial
    if initial and line.role in ARGUMENTS:
        if not is_none(initial):
            message = "a tensor argument's only default is `none`"
            remedy = "write `= none` to make it optional, or remove it"
            context.report.add(Code.BAD_INITIAL, initial.span, message, remedy)
    elif initial and not (isinstance(initial, syntax.Number) and initial.value == 0):
        message = "a tensor can only be filled with 0"
        remedy = "write `= 0`, or store the value in an earlier kernel"
        remedy = "for an optional result, write `when condition`" if is_none(initial) else remedy
        context.report.add(Code.BAD_INITIAL, initial.span, message, remedy)


def _has_shape(line: syntax.Data, context: Context) -> bool:
    type = line.type.text
    if not line.shapes:
        message = f"`{line.role}` declares tensors, and this has no shape"
        remedy = f"for a single number, write `{type}[]`"
    elif len(line.shapes) > 1 and line.role not in ARGUMENTS:
        message = "only an `in` or an `inout` can be a list of tensors"
        remedy = "put all the dimensions in one pair of brackets"
    elif len(line.shapes) > 2 or len(line.shapes) == 2 and len(line.shapes[0]) != 1:
        message = "a list of tensors has one length, then one shape"
        remedy = f"write `{type}[E][M, N]`"
    elif sum(map(len, line.shapes)) > limits.RANK:
        message, remedy = f"a tensor has at most {limits.RANK} dimensions", "merge some of them"
    else:
        return True
    context.report.add(Code.BAD_SHAPE, line.span, message, remedy)
    return False


def _fills_bytes(line: syntax.Data, shape: list[Expr], context: Context) -> bool:
    """Two elements of 4 bits share a byte, along the last dimension."""
    last = line.shapes[-1][-1] if line.shapes[-1] else None
    if last is None or isinstance(last, syntax.Starred) and not sizes_name(line):
        message = "a tensor of 4-bit elements needs a last dimension of its own"
    elif (size := value_at(shape[-1])) is not None and size % 2:
        message = f"the last dimension of a tensor of 4-bit elements must be even, not {size}"
    else:
        return True
    remedy = "end its shape with an even size, or use a type of 8 bits"
    context.report.add(Code.BAD_SHAPE, (last or line).span, message, remedy)
    return False


def _dimension(node: syntax.Expr, line: syntax.Data, context: Context) -> Expr | None:
    if isinstance(node, syntax.Starred):
        return _starred(node, line, context)
    extent = expressions.integer(node, context.at(SHAPE), "a dimension")
    known = value_at(extent) if extent else None
    if known is not None and in_range(known, node.span, context) is None:
        return None
    if known is not None and known < 0:
        message = f"a dimension cannot be negative, and this is {known}"
        context.report.add(Code.BAD_SHAPE, node.span, message, "name a size in its place")
        return None
    return extent


def _starred(node: syntax.Starred, line: syntax.Data, context: Context) -> Expr | None:
    name = node.operand
    if (sizes := sizes_name(line)) and node is line.shapes[1][0]:
        return largest_of(sizes.text)
    is_first = len(line.shapes) == 1 and line.shapes[0][0] is node
    if node.op == "*" and is_first and isinstance(name, syntax.Name):
        entry = context.globals.find(name, "size")
        return entry.meaning if entry and isinstance(entry.meaning, Expr) else None
    message = "a `*` stands before the name of a tensor's first size"
    remedy = f"write `{line.type.text}[*M, N]`, or for a list `{line.type.text}[E][*N[e]]`"
    context.report.add(Code.BAD_SHAPE, node.span, message, remedy)
    return None
