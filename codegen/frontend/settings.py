"""The lines that do not change what an op means: precision, tolerance and scheduling."""

import math
from collections.abc import Collection, Mapping

from codegen.frontend import constants, expressions, syntax
from codegen.frontend.choices import is_one_of, once_each
from codegen.frontend.codes import Code
from codegen.frontend.context import SCHEDULE, TOLERANCE, Context
from codegen.ir.backends import SERVED
from codegen.ir.maths import Index, Kernel, Tensor
from codegen.ir.op import MODES, Op, Precision, Schedule, Tolerance, gradient_name
from codegen.ir.targets import TARGETS
from codegen.ir.walk import find, roots

OPTIONS = ("warps", "stages", "group", "tma", "persistent", "programs")

_BOUNDS = ("abs", "rel", "norm")
_PINS = {"tile": "an index or an axis", "split": "an axis"}


def precisions(spec: syntax.Spec, context: Context) -> tuple[Precision, ...]:
    """Needs the kernels to have been checked, to know which lines rule a sum."""
    report, found = context.report, []
    body = [x for kernel in spec.all(syntax.Kernel) for x in syntax.statements(kernel.body)]
    names = {"dot", *(x.name.text for x in body if isinstance(x, syntax.Assign))}
    names |= {x.target.name.text for x in body if isinstance(x, syntax.Store)}
    for line in once_each(((line.name, line) for line in spec.all(syntax.Precision)), report):
        name = line.name.text
        if name not in names:
            context.globals.unknown(
                line.name, names, "name a value that a kernel assigns, or `dot`"
            )
        elif name != "dot" and name not in context.sums:
            message = f"this line has no effect: no `sum` is written in the value of `{name}`"
            remedy = "name the value in whose own statement the `sum` stands"
            report.add(Code.IDLE_PRECISION, line.name.span, message, remedy)
        modes = once_each(((mode, mode) for mode in line.modes), report)
        known = [mode.text for mode in modes if is_one_of(mode, MODES, "a precision mode", report)]
        found.append(Precision(name, tuple(known), line.span))
    return tuple(found)


def tolerances(spec: syntax.Spec, op: Op, context: Context) -> tuple[Tolerance, ...]:
    """Those that name tensors come first, as the others cover only the rest."""
    found, gradients = [], set(map(gradient_name, op.gradient.inputs if op.gradient else ()))
    for line in spec.all(syntax.Tolerance):
        names = once_each(((name, name) for name in line.names), context.report)
        results = tuple(
            name.text for name in names if name.text in gradients or _is_result(name, context)
        )
        bounds = {
            setting.name.text: _bound(setting.value, context)
            for setting in once_each(((x.name, x) for x in line.settings), context.report)
            if is_one_of(setting.name, _BOUNDS, "a part of a tolerance", context.report)
        }
        when = expressions.condition(line.when, context.at(TOLERANCE)) if line.when else None
        absolute, relative, norm = map(bounds.get, _BOUNDS)
        found.append(Tolerance(absolute, relative, norm, when, line.span, results))
    return tuple(sorted(found, key=lambda line: not line.names))


def _is_result(name: syntax.Name, context: Context) -> bool:
    """Whether `gencode verify` compares something of this name. Reports it if not."""
    entry = context.globals.find(name, "tensor")
    if entry and isinstance(entry.meaning, Tensor) and entry.meaning.role == "in":
        message, remedy = f"`{name.text}` is an input", "name an `out`, an `inout` or a `tmp`"
        context.report.add(Code.WRONG_KIND, name.span, message, remedy)
    return entry is not None


def _bound(node: syntax.Expr, context: Context) -> float | None:
    bound = constants.number(node, context)
    if bound is not None and not 0 <= bound < math.inf:
        message = f"a tolerance must be finite and not negative, and this is {bound}"
        context.report.add(Code.BAD_VALUE, node.span, message, "use a number such as 1e-3")
    return None if bound is None else float(bound)


def backends(spec: syntax.Spec, context: Context) -> dict[str, str]:
    found = {}
    for line in once_each(((x.target, x) for x in spec.all(syntax.Backend)), context.report):
        target = line.target.text
        if is_one_of(line.target, SERVED, "a target", context.report):
            is_one_of(line.backend, SERVED[target], f"a back end for {target}", context.report)
            found[target] = line.backend.text
    return found


def schedules(spec: syntax.Spec, op: Op, context: Context) -> tuple[Schedule, ...]:
    indices = {kernel.name: _called_index_names(kernel) for kernel in op.kernels if op.calls}
    indices |= {kernel.name.text: _index_names(kernel) for kernel in spec.all(syntax.Kernel)}
    found = []
    for line in spec.all(syntax.Schedule):
        if line.kernel.text not in indices:
            context.globals.unknown(line.kernel, indices, "name one of the op's kernels")
        if line.arch:
            is_one_of(line.arch, tuple(TARGETS), "a known GPU", context.report)
        for kind in filter(None, (setting.kind for setting in line.settings)):
            is_one_of(kind, _PINS, "a choice for an index", context.report)
        names = indices.get(line.kernel.text)
        found.append(
            Schedule(
                line.kernel.text,
                line.arch.text if line.arch else None,
                expressions.condition(line.when, context.at(SCHEDULE)) if line.when else None,
                _pins(line, "tile", names, context),
                _pins(line, "split", names, context),
                _options(line, context),
                line.span,
            )
        )
    return tuple(found)


def _index_names(kernel: syntax.Kernel) -> dict[str, Collection[str]]:
    """The names that `tile` can take, and those that `split` can."""
    lines = [x for x in syntax.statements(kernel.body) if isinstance(x, syntax.Block | syntax.Axes)]
    names = [(name.text, x) for x in lines for loop in x.loops for name in loop.names]
    return {
        "tile": dict.fromkeys(name for name, _ in names),
        "split": dict.fromkeys(name for name, x in names if isinstance(x, syntax.Axes)),
    }


def _called_index_names(kernel: Kernel) -> dict[str, Collection[str]]:
    indices = find(Index, *roots(kernel))
    return {
        "tile": dict.fromkeys(index.name for index in indices),
        "split": dict.fromkeys(index.name for index in indices if index.role == "axis"),
    }


def _pins(
    line: syntax.Schedule, kind: str, names: Mapping[str, Collection[str]] | None, context: Context
) -> dict[str, int]:
    pins = ((x.name, x) for x in line.settings if x.kind and x.kind.text == kind)
    found = {}
    for pin in once_each(pins, context.report):
        if names and pin.name.text not in context.report.doubtful:
            what = f"{_PINS[kind]} of `{line.kernel.text}`"
            is_one_of(pin.name, names[kind], what, context.report)
        if size := constants.power_of_two(pin.value, context, f"a {kind}"):
            found[pin.name.text] = size
    return found


def _options(line: syntax.Schedule, context: Context) -> dict[str, int]:
    found = {}
    for option in once_each(((x.name, x) for x in line.settings if not x.kind), context.report):
        name = option.name.text
        if is_one_of(option.name, OPTIONS, "an option of a schedule", context.report):
            check = constants.power_of_two if name == "warps" else constants.natural
            if (number := check(option.value, context, f"`{name}`")) is not None:
                found[name] = number
    return found
