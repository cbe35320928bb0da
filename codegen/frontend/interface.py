"""The names of an op: its types, sizes, consts, tensors and scalar arguments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from codegen.frontend import expressions, options, syntax, tensors
from codegen.frontend.codes import Code
from codegen.frontend.context import DEFAULT, REQUIRE, Context
from codegen.frontend.definitions import define
from codegen.frontend.exports import Module, bring_in
from codegen.frontend.measure import value_at
from codegen.frontend.report import listing, suggest
from codegen.frontend.scope import Kind
from codegen.frontend.tensors import ARGUMENTS
from codegen.ir import build
from codegen.ir.algebra import polynomial
from codegen.ir.maths import Number, Symbol, Tensor
from codegen.ir.op import Binding, Op, Require, Scalar
from codegen.ir.types import STORED, TYPES, Type

_SCALAR_TYPES = ("f32", "i32", "i64", "bool")


def check_interface(
    spec: syntax.Spec, overrides: Mapping[str, Number], used: Sequence[Module], context: Context
) -> Op:
    """Fills the op's scope, and gives an op that has no kernels or settings yet."""
    _declare_names(spec, context)
    _declare_sizes(spec, context)
    bring_in(used, context)
    types = [type for line in spec.all(syntax.Generic) if (type := _generic(line, context))]
    options.declare_options(spec, context)
    define(spec, overrides, context)
    data = [item for line in spec.all(syntax.Data) for item in _data(line, context)]
    params = [x for x in data if isinstance(x, Scalar) or x.role in ARGUMENTS]
    params.sort(key=lambda x: (x.default if isinstance(x, Scalar) else x.when) is not None)
    options.check_defaults(params, context)
    meanings = [entry.meaning for entry in context.globals.entries.values()]
    bindings = _bind_sizes(spec, [x for x in params if isinstance(x, Tensor)], context)
    declared = [x for x in data if isinstance(x, Tensor)]
    tensors.check_leading(declared, context)
    requires = [x for line in spec.all(syntax.Require) if (x := _require(line, context))]
    return Op(
        spec.name.text,
        params=tuple(params),
        tensors=(*declared, *dict.fromkeys(x.sizes for x in declared if x.sizes)),
        consts=tuple(x for x in meanings if isinstance(x, Symbol) and x.kind == "const"),
        types=_bound_types(spec, types, context),
        bindings=bindings,
        requires=tuple(requires),
        kernels=(),
        comment=spec.comment,
        span=spec.span,
    )


def argument_tensors(spec: syntax.Spec) -> list[syntax.Data]:
    return [line for line in spec.all(syntax.Data) if line.role in ARGUMENTS and line.shapes]


def _declare_names(spec: syntax.Spec, context: Context) -> None:
    for line in spec.declarations:
        match line:
            case syntax.Const():
                context.globals.declare(line.name, "const")
            case syntax.Generic():
                context.globals.declare(line.name, "type")
            case syntax.Function():
                context.globals.declare(line.name, "def")
            case syntax.Data():
                kind: Kind = "tensor" if line.shapes or line.role != "in" else "scalar argument"
                for name in line.names:
                    context.globals.declare(name, kind)


def _names_in_shapes(lines: list[syntax.Data]) -> Iterator[syntax.Name]:
    dims = (dim for line in lines for shape in line.shapes for dim in shape)
    dims = (
        x for x in dims if not isinstance(x, syntax.Starred) or isinstance(x.operand, syntax.Name)
    )
    return (x for dim in dims for x in syntax.parts(dim) if isinstance(x, syntax.Name))


def _declare_sizes(spec: syntax.Spec, context: Context) -> None:
    """A name in a shape is a size, unless it is declared as something else."""
    dynamic = [name for line in spec.all(syntax.Dynamic) for name in line.names]
    varying = {name.text for name in dynamic}
    for line in spec.all(syntax.Data):
        tensors.declare_sizes(line, context)
    for name in _names_in_shapes([*argument_tensors(spec), *spec.all(syntax.Data)]):
        if not context.globals.get(name.text):
            size = Symbol("i32", name.text, "dynamic" if name.text in varying else "size")
            context.globals.declare(name, "size", size)
    for name in dynamic:
        if not context.globals.get(tensors.largest_of(name.text).name):  # those are always dynamic
            context.globals.find(name, "size")


def _bind_sizes(spec: syntax.Spec, inputs: list[Tensor], context: Context) -> tuple[Binding, ...]:
    found: dict[str, Binding] = {}
    for tensor in inputs:  # the optional ones come last
        for dim, extent in enumerate(map(polynomial, tensor.shape)):
            for size in extent.atoms:
                offset = (extent - polynomial(size)).constant
                if isinstance(size, Symbol) and offset is not None:
                    earlier, binding = found.get(size.name), Binding(size, tensor, dim, offset)
                    if earlier and earlier.tensor.when:
                        found[size.name] = replace(earlier, others=(*earlier.others, binding))
                    elif earlier is None or not tensor.when and _cost(binding) < _cost(earlier):
                        found[size.name] = binding
    sound = {tensor.name for tensor in inputs}
    faulty = [line for line in argument_tensors(spec) if line.names[0].text not in sound]
    excused = context.report.doubtful | {name.text for name in _names_in_shapes(faulty)}
    sizes = context.globals.names("size")
    for name in (name for name in sizes if name not in found):
        entry = context.globals.entries[name]
        entry.meaning = None
        if name not in excused and name.isidentifier():  # a list's own fault has been reported
            remedy = f"give an input a dimension `{name}` or `{name} + 1`, or make it a `const`"
            remedy = suggest(name, [*found, *context.globals.names("const")], remedy)
            message = f"no input's dimension gives the size `{name}`"
            context.report.add(Code.UNBOUND_SIZE, entry.span, message, remedy)
    return tuple(found[name] for name in sizes if name in found)


def _cost(binding: Binding) -> tuple[bool, bool]:
    """A size is best read as it stands, and where an odd one would show."""
    tensor = binding.tensor
    return tensor.type.packed and binding.dim == len(tensor.shape) - 1, bool(binding.offset)


def _stored_type(name: syntax.Name, context: Context, generic: bool) -> Type | None:
    entry = context.globals.get(name.text)
    if generic and entry and entry.kind == "type":
        return entry.meaning if isinstance(entry.meaning, Type) else None
    if name.text not in TYPES and name.text not in context.report.doubtful:
        spelled = name.text.replace("float", "f").replace("uint", "u").replace("int", "i")
        known = [*TYPES, *(context.globals.names("type") if generic else ())]
        remedy = suggest(name.text, known, f"use {listing(known)}")
        remedy = f"did you mean `{spelled}`?" if spelled in TYPES else remedy
        context.report.add(Code.UNKNOWN_TYPE, name.span, f"unknown type `{name.text}`", remedy)
    return TYPES.get(name.text)


def _generic(line: syntax.Generic, context: Context) -> Type | None:
    stored = [_stored_type(option, context, generic=False) for option in line.options]
    entry = context.globals.entry_of(line.name)
    if not (entry and expressions.complete(stored)):
        return None
    options = tuple(dict.fromkeys(type.name for type in stored))
    if len({STORED[option].is_float for option in options}) > 1:
        message = f"`{line.name.text}` has both float and integer options"
        context.report.add(Code.MIXED_GENERIC, line.span, message, "keep those of one kind")
        return None
    if len(alike := [option for option in options if STORED[option].torch == "uint8"]) > 1:
        message = f"a call cannot tell {listing(alike, 'and')} apart, since each is passed as uint8"
        context.report.add(Code.MIXED_GENERIC, line.span, message, "keep one of them")
        return None
    entry.meaning = type = Type(line.name.text, options)
    return type if type.generic else None


def _bound_types(spec: syntax.Spec, types: list[Type], context: Context) -> tuple[Type, ...]:
    bound = context.report.doubtful | {line.type.text for line in argument_tensors(spec)}
    for type in types:
        if type.name not in bound:
            span = context.globals.entries[type.name].span
            message = f"no input tensor has the type `{type.name}`, so a call cannot choose it"
            remedy = f"give it to an input, or write `{type.options[0]}` in its place"
            context.report.add(Code.UNBOUND_GENERIC, span, message, remedy)
    return tuple(types)


def _data(line: syntax.Data, context: Context) -> Iterator[Tensor | Scalar]:
    """What one line declares."""
    type = _stored_type(line.type, context, generic=True)
    is_scalar = line.role == "in" and not line.shapes
    first = _scalar(line, type, context) if is_scalar else tensors.tensor(line, type, context)
    if line.when and line.role in ARGUMENTS:
        message, remedy = "only a result takes `when`", "an optional tensor ends with `= none`"
        context.report.add(Code.MISPLACED, line.when.span, message, remedy)
    for name in line.names:
        entry = context.globals.entry_of(name)
        if entry and isinstance(first, Scalar):
            entry.meaning = symbol = replace(first.symbol, name=name.text)
            yield replace(first, symbol=symbol, span=name.span)
        elif entry and isinstance(first, Tensor):
            entry.meaning = tensor = tensors.named(first, line, name)
            yield tensor


def _scalar(line: syntax.Data, type: Type | None, context: Context) -> Scalar | None:
    if type is None:
        return None
    if type.generic or type.name not in _SCALAR_TYPES:
        message = f"a scalar argument cannot have the type `{type.name}`"
        remedy = f"use {listing(_SCALAR_TYPES)}, or add a shape to make it a tensor"
        context.report.add(Code.SCALAR_TYPE, line.type.span, message, remedy)
        return None
    if line.initial and options.is_none(line.initial) and not context.globals.get("none"):
        message = "only a tensor's default can be `none`"
        remedy = f"give it a number, and test it with `given({line.names[0].text})`"
        context.report.add(Code.BAD_INITIAL, line.initial.span, message, remedy)
        return None
    default = None
    if line.initial and type.compute == "f32":
        default = expressions.value(line.initial, context.at(DEFAULT))
    elif line.initial:
        default = expressions.integer(line.initial, context.at(DEFAULT), "this default")
    if line.initial and default is None:
        return None
    symbol = Symbol(type.compute, line.names[0].text, "option" if type.name == "bool" else "scalar")
    return Scalar(symbol, type, default and build.convert(default, type.compute), line.comment)


def _require(line: syntax.Require, context: Context) -> Require | None:
    condition = expressions.condition(line.condition, context.at(REQUIRE))
    if condition and value_at(condition) is False:
        message = f"`{line.text}` is false for every call"
        context.report.add(Code.UNMET_REQUIRE, line.span, message, "change the consts that it uses")
        return None
    return Require(condition, line.text, line.span) if condition else None
