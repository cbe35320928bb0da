"""The `sample` lines, which say how the inputs of a `test` or `bench` line are made."""

from pathlib import PureWindowsPath

from codegen.frontend import expressions, syntax
from codegen.frontend.choices import once_each
from codegen.frontend.codes import Code
from codegen.frontend.context import SAMPLE, SCALAR_SAMPLE, Context
from codegen.frontend.measure import value_at
from codegen.ir import build
from codegen.ir.maths import Tensor
from codegen.ir.op import Draw, Op, Sample, Scalar
from codegen.ir.walk import find


def is_relative(path: str, suffix: str) -> bool:
    """Whether a spec may name a file so."""
    # A Windows path takes both separators, so the answer is the same on every machine.
    parsed = PureWindowsPath(path)
    return not parsed.anchor and parsed.suffix == suffix and path.isprintable()


def sample_file(spec: syntax.Spec, context: Context) -> str | None:
    lines = spec.all(syntax.Sample)
    for line in once_each(((syntax.Name(x.span, "sample"), x) for x in lines), context.report):
        if not is_relative(line.path, ".py"):
            message = "a sample is a Python file, named relative to the spec"
            context.report.add(Code.BAD_VALUE, line.span, message, 'write `sample "samples.py"`')
    return lines[0].path if lines else None


def samples(spec: syntax.Spec, op: Op, context: Context) -> tuple[Sample, ...]:
    """The lines that name inputs, with one item for each name."""
    params, found = {param.name: param for param in op.params}, []
    named = ((name, (name, line)) for line in spec.all(syntax.Drawn) for name in line.names)
    for name, line in once_each(named, context.report):
        entry = context.globals.find(name, "tensor", "scalar argument")
        if param := params.get(name.text):
            place = SAMPLE if isinstance(param, Tensor) else SCALAR_SAMPLE
            found.append(_sample(line, param, context.at(place)))
        elif entry and entry.meaning:
            message = f"`{name.text}` is not an input"
            context.report.add(Code.WRONG_KIND, name.span, message, "name an `in` or an `inout`")
    return tuple(filter(None, found))


def _sample(line: syntax.Drawn, param: Tensor | Scalar, context: Context) -> Sample | None:
    last, name, is_float = line.value, param.name, param.type.compute == "f32"
    builtin = not (line.lo or context.scope.get("offsets"))
    if builtin and isinstance(last, syntax.Call) and last.name.text == "offsets":
        return _offsets(last, param, context)
    if line.lo and is_float:
        message = f"`{name}` is {param.type.name}, and only integers are drawn from a range"
        remedy = f"write `sample {name} = lo + (hi - lo) * uniform`"
        context.report.add(Code.BAD_SAMPLE, line.span, message, remedy)
        return None
    if is_float:
        value = expressions.value(last, context)
        return Sample(name, "value", (value,)) if value else None
    what = f"a sample of the {param.type.name} input `{name}`"
    lo = expressions.integer(line.lo, context, what) if line.lo else build.const(0)
    hi = expressions.integer(last, context, what)
    if not (lo and hi):
        return None
    drawn, ends = find(Draw, lo, hi), (value_at(lo), value_at(hi))
    if drawn and not line.lo:
        return Sample(name, "value", (hi,))
    if drawn:
        problem: str | None = f"the range of `{name}` cannot itself be drawn"
    elif ends[0] is None or ends[1] is None:
        problem = None
    else:
        problem = Sample.misfit(name, range(int(ends[0]), int(ends[1])), param.type.values)
    if problem:
        remedy = "a range is `N`, from 0, or `lo .. hi`, and its end is excluded"
        context.report.add(Code.BAD_SAMPLE, line.span, problem, remedy)
        return None
    return Sample(name, "range", (lo, hi))


def _offsets(call: syntax.Call, param: Tensor | Scalar, context: Context) -> Sample | None:
    if call.axes or len(call.args) != 1:
        message = "`offsets` takes the last offset, and nothing else"
        context.report.add(Code.WRONG_ARGUMENTS, call.span, message, "write `offsets(T)`")
        return None
    end = expressions.integer(call.args[0], context, "the last offset")
    if not (isinstance(param, Tensor) and param.shape and param.type.compute in ("i32", "i64")):
        message = f"`offsets` fills a tensor of integers, and `{param.name}` is not one"
        remedy = f"declare it as in `in {param.name}: i32[B + 1]`"
    elif end and find(Draw, end):
        message, remedy = "the last offset cannot be drawn", "use sizes and consts"
    else:
        return Sample(param.name, "offsets", (end,)) if end else None
    context.report.add(Code.BAD_SAMPLE, call.span, message, remedy)
    return None
