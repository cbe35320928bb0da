"""What aiter_kernel.py is laid out from: the Triton file's parts, and the route through aiter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from codegen.emit.code import Code, fill, group
from codegen.emit.host import Host
from codegen.emit.interface import Argument
from codegen.emit.kernels import files
from codegen.emit.kernels.launch import Launch
from codegen.emit.names import Names
from codegen.ir.build import chain, convert, known
from codegen.ir.maths import Const, Expr
from codegen.ir.op import Op, Schedule
from codegen.library.calls import Call
from codegen.library.patterns import Pattern
from codegen.library.unify import View
from codegen.planner import Plan
from codegen.planner.plans import Detour
from codegen.records.borrowed import Borrowed
from codegen.records.format import Entry


@dataclass(frozen=True)
class Site:
    """One call. The lists of arguments hold `name=value`, by the pattern's names."""

    pattern: Pattern
    number: int
    arguments: list[str]
    examples: list[str]  # its tensors, before the op has made any
    packing: list[str]  # those that pass through `prepare`
    weights: list[str]  # and their names in the op
    elements: str  # 0 if a tensor is empty
    conditions: list[tuple[str, str]]  # each with its message
    scalar_conditions: list[tuple[str, str]]
    modes: Mapping[str, str]
    splits: Mapping[str, str]  # for each axis, its pinned count or None
    result: str
    conversion: str


@dataclass(frozen=True)
class Route:
    steps: list[tuple[Launch | None, Site | None]]
    calls: list[Site]
    patterns: list[Pattern]
    modules: list[str]
    names: tuple[str, ...]
    allocations: list[tuple[Any, ...]]
    own: dict[str, list[str]]  # the launches and tensors that the Triton route does without
    weights: list[Argument]
    prepare: str  # the name of the function that takes them


def context(
    written: Op,
    plan: Plan,
    detour: Detour,
    entries: list[Entry],
    lent: Sequence[Borrowed],
    fp8: bool = False,
) -> dict[str, Any]:
    parts: dict[str, Any] = files.context(written, detour.plan, "triton", entries, lent, fp8)
    host = Host(Names.of(written))
    names = {t.name: host.names[t.name] for t in written.inputs}
    names |= {spec_name: name for spec_name, name, *_ in parts["allocations"]}
    launches = {launch.name: launch for launch in parts["launches"]}
    steps: list[tuple[Launch | None, Site | None]] = [
        (None, _site(step, number, names, host))
        if isinstance(step, Call)
        else (launches[step.kernel.name], None)
        for number, step in enumerate(detour.steps)
    ]
    calls = [site for _, site in steps if site]
    patterns = list(dict.fromkeys(site.pattern for site in calls))
    weights = {name for site in calls for name in site.weights}
    route = Route(
        steps=steps,
        calls=calls,
        patterns=patterns,
        modules=sorted({name for pattern in patterns for name in pattern.modules}),
        names=tuple(sorted({name for pattern in patterns for name in pattern.names})),
        allocations=[x for x in parts["allocations"] if x[0] in {t.name for t in detour.tensors}],
        own={
            "launches": list(launches)[len(plan.kernels) :],
            "tensors": [tensor.name for tensor in detour.plan.op.tensors[len(plan.op.tensors) :]],
        },
        weights=[argument for argument in parts["op"].tensors if argument.name in weights],
        prepare="prepare_" if written.name == "prepare" else "prepare",
    )
    return parts | {"route": route}


def _site(call: Call, number: int, names: Mapping[str, str], host: Host) -> Site:
    def example(view: View) -> str:
        tensor = view.tensor
        made = f"_example_of({host.shape(tensor)}, {host.dtype(tensor.type)})"
        return _view(names[tensor.name] if tensor.role in ("in", "inout") else made, view)

    given = {name: _view(names[view.tensor.name], view) for name, view in call.inputs.items()}
    packed = [name for name in given if name in call.pattern.prepared]
    given |= {name: _float(x, host) for name, x in call.scalars.items()}
    sizes = dict.fromkeys(size for view in call.inputs.values() for size in view.tensor.shape)
    tests = {
        (host.code(x.condition).text, f"{call.pattern.call} needs {x.text}"): x.condition.sized
        for x in call.conditions
    }
    return Site(
        pattern=call.pattern,
        number=number,
        arguments=[f"{name}={value}" for name, value in given.items() if name not in packed],
        examples=[f"{name}={example(view)}" for name, view in call.inputs.items()],
        packing=[f"{name}={given[name]}" for name in packed],
        weights=list(dict.fromkeys(names[call.inputs[name].tensor.name] for name in packed)),
        elements=host.code(chain("mul", (size for size in sizes if not known(size)), 1)).text,
        conditions=[test for test, sized in tests.items() if sized],
        scalar_conditions=[test for test, sized in tests.items() if not sized],
        modes=call.modes,
        splits={name: _pinned(lines, host) for name, lines in call.splits.items()},
        result=names[call.result.tensor.name],
        conversion=_conversion(call, host),
    )


def _float(value: Expr, host: Host) -> str:
    code = host.code(convert(value, "f32")).text
    return code if value.dtype == "f32" or isinstance(value, Const) else f"float({code})"


def _view(code: str, view: View) -> str:
    """The tensor with the pattern's dimensions, in their order."""
    rank, kept = len(view.tensor.shape), sorted(view.dims)
    if len(kept) < rank:
        last = max(set(range(rank)).difference(kept))
        code += f"[{', '.join(':' if dim in kept else '0' for dim in range(last + 1))}]"
    order = [str(kept.index(dim)) for dim in view.dims]
    return code if kept == list(view.dims) else f"{code}.permute({', '.join(order)})"


def _conversion(call: Call, host: Host) -> str:
    """From the call's result to the tensor that the spec declares."""
    tensor, dims = call.result.tensor, call.result.dims
    order = ", ".join(str(dims.index(dim)) for dim in sorted(dims))
    text = "" if list(dims) == sorted(dims) else f".permute({order}).contiguous()"
    if len(dims) < len(tensor.shape):
        text += f".view({group([host.code(size).text for size in tensor.shape])})"
    return text if call.returns == tensor.type else f"{text}.to({host.dtype(tensor.type)})"


def _pinned(lines: list[tuple[Schedule, int]], host: Host) -> str:
    code = Code("None")
    for line, count in lines:
        tests = [fill("_aiter.arch == {0}", f'"{line.arch}"')] if line.arch else []
        tests += [host.code(line.when)] if line.when else []
        test = fill("{0} and {1}", *tests) if len(tests) > 1 else next(iter(tests), None)
        code = fill("{0} if {1} else {2}", str(count), test, code) if test else Code(str(count))
    return code.text
