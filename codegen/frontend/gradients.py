"""Checks the `grad` and `backward` lines."""

from dataclasses import replace

from codegen.diagnostics import Span
from codegen.frontend import syntax
from codegen.frontend.choices import once_each
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.frontend.report import suggest
from codegen.frontend.settled import with_numbers
from codegen.ir.maths import Symbol, Tensor
from codegen.ir.op import Gradient, Op, Scalar, gradient_name
from codegen.ir.types import TYPES
from codegen.ir.walk import find


def gradient(spec: syntax.Spec, op: Op, backward: Op | None, context: Context) -> Gradient | None:
    """Without a `grad` line, the inputs that get gradients are those that `backward` gives."""
    report, grads, files = context.report, spec.all(syntax.Grad), spec.all(syntax.Backward)
    if not (grads or files):
        return None
    for line in files[1:]:
        message = "`backward` is set twice"
        report.add(Code.REPEATED_SETTING, line.span, message, "remove one of the two")
    span = grads[0].span if grads else files[0].span
    names = once_each(((name, name) for line in grads for name in line.names), report)
    named = {name.text for name in names if _is_float_input(name, context)}
    if backward and not grads:
        given = {x.name for x in backward.outputs}
        named = {x.name for x in _floats(op.inputs) if gradient_name(x.name) in given}
    if updated := next((x for x in op.inputs if x.role == "inout"), None):
        message = f"an op with gradients cannot update `{updated.name}` in place"
        report.add(Code.BAD_GRAD, span, message, "make it an `in`, and return the new value")
    elif op.outputs and not _floats(op.outputs):
        message = f"`{op.name}` has no float result, so nothing has a gradient"
        report.add(Code.BAD_GRAD, span, message, "remove this line")
    inputs = tuple(x.name for x in op.inputs if x.name in named)
    if backward and not report.errors:
        backward = _Match(op, backward, files[0].span, context).run(inputs)
    return Gradient(inputs, span, backward)


def _floats(tensors: tuple[Tensor, ...]) -> list[Tensor]:
    return [x for x in tensors if x.type.has_gradient]


def _is_float_input(name: syntax.Name, context: Context) -> bool:
    entry = context.globals.find(name, "tensor")
    if entry is None or not isinstance(tensor := entry.meaning, Tensor):
        return False
    if tensor.role in ("out", "tmp") or not tensor.type.has_gradient:
        message = f"`{name.text}` is not an input of f32, f16, bf16 or fp8, so it has no gradient"
        context.report.add(Code.BAD_GRAD, name.span, message, "remove it from this line")
    return tensor.role == "in" and tensor.type.has_gradient


class _Match:
    """Holds a hand-written backward op to the names of its op. Sizes are checked at the call."""

    def __init__(self, op: Op, backward: Op, span: Span, context: Context) -> None:
        self._op, self._backward, self._span, self._report = op, backward, span, context.report

    def run(self, inputs: tuple[str, ...]) -> Op:
        """The backward op, with its op's defaults."""
        op, backward = self._op, self._backward
        results = {gradient_name(x.name): x for x in op.inputs if x.name in inputs}
        for result in backward.outputs:
            if result.name in results:
                self._compare(result, results.pop(result.name))
            else:
                remedy = "name each result `grad_x`, for an input `x` that gets a gradient"
                self._fault(f"has the result `{result.name}`, which is no gradient", remedy)
        for name in results:
            self._fault(f"has no result `{name}`", "add it, or take that input off the `grad` line")
        offered: dict[str, Tensor | Scalar] = {x.name: x for x in op.tensors}
        offered |= {x.name: x for x in op.scalars}
        seeds = {gradient_name(x.name): x for x in _floats(op.outputs)}
        taken = {x.name for x in backward.params}
        for name in seeds:
            if name in offered:
                self._fault(f"cannot be given `{name}`, which `{op.name}` declares", "rename that")
            elif name not in taken:
                self._fault(f"does not take `{name}`", "add it, or that result's share is lost")
        wants = {
            f"want_{name}": Scalar(Symbol("bool", f"want_{name}", "option"), TYPES["bool"])
            for name in inputs
        }
        offered = wants | offered | seeds
        return replace(backward, params=tuple(self._param(x, offered) for x in backward.params))

    def _param(
        self, param: Tensor | Scalar, offered: dict[str, Tensor | Scalar]
    ) -> Tensor | Scalar:
        source = offered.get(param.name)
        if source is None or type(source) is not type(param):
            kind = "tensor" if isinstance(param, Tensor) else "scalar"
            remedy = "name it as an argument, a result or a `tmp`, or `grad_o` for a result `o`"
            problem = f"takes the {kind} `{param.name}`, which `{self._op.name}` does not have"
            self._fault(problem, suggest(param.name, set(offered) - {param.name}, remedy))
        elif isinstance(param, Tensor) and isinstance(source, Tensor):
            self._compare(param, source)
        elif isinstance(param, Scalar) and isinstance(source, Scalar) and source.default:
            default = with_numbers(source.default)
            known = {x.name: x for x in (*self._backward.sizes, *self._backward.options)}
            if lacking := [x.name for x in find(Symbol, default) if x.name not in known]:
                problem = f"lacks `{lacking[0]}`, which the default of `{param.name}` uses"
                self._fault(problem, "give the sizes the same names in both ops")
            return replace(param, default=default)
        return param

    def _compare(self, theirs: Tensor, ours: Tensor) -> None:
        name, remedy = theirs.name, f"declare it as `{self._op.name}` declares `{ours.name}`"
        if theirs.role == "inout":
            self._fault(f"updates `{name}` in place", "make it an `in`")
        elif (len(theirs.shape), theirs.leading) != (len(ours.shape), ours.leading):
            self._fault(f"gives `{name}` other dimensions", remedy)
        elif not set(ours.type.options) <= set(theirs.type.options):
            self._fault(f"does not allow `{name}` each type that it may have", remedy)
        elif theirs.role == "in" and ours.when and not theirs.when:
            self._fault(f"needs `{name}`, which may be absent", "declare it with `= none`")
        elif (
            theirs.role == "in" and theirs.listed != ours.listed or ours.sizes and not theirs.sizes
        ):
            self._fault(f"differs on whether `{name}` is a list", remedy)

    def _fault(self, problem: str, remedy: str) -> None:
        self._report.add(
            Code.BAD_BACKWARD, self._span, f"`{self._backward.name}` {problem}", remedy
        )
