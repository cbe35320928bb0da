"""Puts a back end's file together."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from codegen.emit.checks import describe_check
from codegen.emit.host import Host
from codegen.emit.interface import describe
from codegen.emit.kernels.gluon import describe_pipeline
from codegen.emit.kernels.helion import HelionPrinter
from codegen.emit.kernels.launch import Form, Launch, describe_launch
from codegen.emit.kernels.printer import Printer
from codegen.emit.kernels.symbols import Symbols, constant_name, reachable_modes
from codegen.emit.kernels.triton import TritonPrinter
from codegen.emit.kernels.varying import exact, varying
from codegen.emit.names import Names, safe
from codegen.ir.backends import BACKENDS
from codegen.ir.maths import Tensor
from codegen.ir.op import Op
from codegen.ir.pipeline import Pipeline
from codegen.ir.types import Type
from codegen.ir.walk import writes
from codegen.planner import KernelPlan, Plan
from codegen.records.borrowed import Borrowed
from codegen.records.format import Entry

PRINTERS: dict[str, Callable[[KernelPlan, Symbols], Printer]] = {
    "helion": HelionPrinter,
    "triton": TritonPrinter,
    "gluon": TritonPrinter,  # its file has each kernel's Triton form, beside any pipeline
}


def context(
    written: Op,
    plan: Plan,
    backend: str,
    entries: list[Entry],
    lent: Sequence[Borrowed] = (),
    fp8: bool = False,
) -> dict[str, object]:
    """Everything that a back end's template lays out.

    With `fp8`, another op in the file multiplies in fp8, so their `_dot` takes its flavour.
    """
    op, names = plan.op, Names.of(written)
    names.fresh(safe(op.name))  # Helion mistakes a local of this name for the global
    made = [
        *op.tensors[len(written.tensors) :],
        *(tensor for k in plan.kernels if k.wide for tensor in k.wide.tensors),
        *(c for k in plan.every_form for c in k.copies.values()),
        *(x.check.report for x in plan.checks),
    ]
    for name in dict.fromkeys(tensor.name for tensor in made):
        names.declare(name)
    shared = {k.parts: names.fresh(constant_name(k.parts)) for k in plan.every_form if k.parts}

    def launch_of(kernel: KernelPlan, pipelined: bool = False) -> Launch:
        symbols = Symbols(plan, kernel, names, shared)
        symbols.uses_fp8 |= fp8
        launch = describe_launch(kernel, PRINTERS[backend](kernel, symbols).source(), symbols)
        if pipelined and isinstance(form := kernel.pipeline, Pipeline):
            return replace(launch, pipeline=describe_pipeline(kernel, form, symbols, launch.source))
        return launch

    host = Symbols(plan, plan.kernels[0], names, shared)

    def form(launches: Iterable[Launch], tensors: Iterable[Tensor]) -> Form:
        return Form(list(launches), [_allocation(tensor, host) for tensor in tensors])

    launches: list[Launch] = []
    continued = {name for k in plan.kernels if k.wide for name in k.wide.replaces[:-1]}
    for kernel in plan.kernels:
        mine = [x for x in plan.checks if x.before == kernel.kernel.name]
        checks = [describe_check(x.check, launch_of(x.planned), Host(names)) for x in mine]
        launch = launch_of(kernel, BACKENDS[backend].pipelines)
        launches.append(replace(launch, checks=checks, continued=launch.name in continued))
        if wide := kernel.wide:
            parts = (x.kernel for x in plan.kernels if x.kernel.name in wide.replaces[:-1])
            scratch = (x for part in parts for x in writes(part) if x not in written.tensors)
            # Any other wide form is for few programs, which a pipeline's large tiles make fewer.
            pipelined = BACKENDS[backend].pipelines and wide.only_balances
            launches[-1] = replace(
                launches[-1],
                plain=form((x for x in launches if x.name in wide.replaces), scratch),
                wide=form((launch_of(x, pipelined) for x in wide.kernels), wide.tensors),
            )
    launches = _with_lifetimes(launches, {names[t.name] for t in op.tensors if t.role == "tmp"})
    every_form = [
        *launches,
        *(x for launch in launches if launch.wide for x in launch.wide.launches),
    ]
    return {
        "op": describe(written, names),
        "launches": launches,
        "pipelined": [launch for launch in every_form if launch.pipeline],
        "features": ["pipelines"] * BACKENDS[backend].pipelines,
        "allocations": [_allocation(t, host) for t in op.tensors if t.role in ("out", "tmp")],
        "fp8_inputs": [names[t.name] for t in op.inputs if "fp8" in t.type.options],
        "makes_fp8": any(t.type.name == "fp8" for t in op.tensors if t.role in ("out", "tmp")),
        "modes": reachable_modes(plan) | ({"fp8"} if fp8 else set()),
        "has_lists": any(tensor.listed for tensor in op.inputs),
        "tuning": _tuning(op, host, every_form, _own(entries, backend))
        | {"borrowed": [x for each in lent if (x := _borrowed(op, host, each, backend))["rows"]]},
    }


def _with_lifetimes(launches: list[Launch], scratch: set[str]) -> list[Launch]:
    """A launch with two forms stands for all of their kernels."""

    def taken(launch: Launch) -> list[str]:
        forms = (x for form in (launch.plain, launch.wide) if form for x in form.launches)
        kernels = [*(check.kernel for check in launch.checks), launch, *forms]
        own = {x[1] for form in (launch.plain, launch.wide) if form for x in form.allocations}
        names = (x for k in kernels for x in (*k.tensors, *(x for _, x in k.copies)))
        return [name for name in names if name not in own] * (not launch.continued)

    uses = [(name, launch.name) for launch in launches for name in taken(launch)]
    first, last = dict(reversed(uses)), dict(uses)
    return [
        replace(
            launch,
            opens=[name for name in last if first[name] == launch.name],
            closes=[name for name in last if last[name] == launch.name and name in scratch],
        )
        for launch in launches
    ]


def _own(entries: Sequence[Entry], backend: str) -> list[Entry]:
    """A file of pipelines takes Triton's entries too, for the cases that it has none of."""
    own = [entry for entry in entries if entry.backend == backend]
    if not BACKENDS[backend].pipelines:
        return own
    keys = {entry.key for entry in own}
    lent = (entry for entry in entries if entry.backend == "triton")
    return [*own, *(x for x in lent if replace(x, backend=backend).key not in keys)]


def _allocation(tensor: Tensor, host: Host) -> tuple[object, ...]:
    """No kernel touches an absent tensor, but Helion needs one with elements."""
    zeroed = host.code(tensor.when).text if tensor.when and tensor.zeroed else tensor.zeroed
    shape = host.allocated(tensor, (2,) * len(tensor.shape))
    return tensor.name, host.names[tensor.name], shape, host.dtype(tensor.type), zeroed


def _tuning(op: Op, host: Host, launches: list[Launch], entries: list[Entry]) -> dict[str, object]:
    fixed = [host.names[size.name] for size in op.sizes if size.kind == "size"]
    dynamic = [host.names[size.name] for size in op.sizes if size.kind == "dynamic"]
    return {
        "fixed": fixed + [_type_name(type, host) for type in op.types],
        "dynamic": dynamic,
        "varying": {launch.name: varying(launch, dynamic) for launch in launches},
        "exact": exact(launches, dynamic),
        "rows": [_row(op, op, entry) for entry in entries],
    }


def _borrowed(op: Op, host: Host, lent: Borrowed, backend: str) -> dict[str, object]:
    """A called op's table, and its sizes and types in terms of the caller's."""
    call = lent.call
    fixed, dynamic = (
        [host.code(call.values[size.name]).text for size in call.op.sizes if size.kind == kind]
        for kind in ("size", "dynamic")
    )
    types = (call.types[type.name] for type in call.op.types)
    fixed += [_type_name(type, host) for type in types]
    rows = [_row(call.op, op, entry) for entry in _own(lent.entries, backend)]
    return {"op": call.op.name, "fixed": fixed, "dynamic": dynamic, "rows": rows}


def _type_name(type: Type, host: Host) -> str:
    if not type.generic:
        return repr(type.name)
    return host.kind(type, f"_TYPE_NAMES[{host.names[type.name]}]")


def _row(tuned: Op, op: Op, entry: Entry) -> dict[str, object]:
    """`tuned` is `op`, or an op that it calls."""
    first = {f"precision {line.name}": line.modes[0] for line in op.precisions}
    choices = (choice for config in entry.configs.values() for choice in config.items())
    return {
        "gpu": entry.gpu,
        "arch": entry.arch,
        "fixed": (
            *(entry.sizes[size.name] for size in tuned.sizes if size.kind == "size"),
            *(entry.types[type.name] for type in tuned.types),
        ),
        "dynamic": tuple(entry.sizes[size.name] for size in tuned.sizes if size.kind == "dynamic"),
        "rounder": any(first.get(knob, value) != value for knob, value in choices),
        "configs": entry.configs,
    }
