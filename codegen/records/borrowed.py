"""The tuning of the ops that a spec calls, in the names that their kernels have in the caller."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from codegen.frontend.transplant import Transplant
from codegen.frontend.uses import beside
from codegen.ir.op import Call, Op
from codegen.planner import Plan
from codegen.records import format as records
from codegen.records.fingerprint import fingerprint
from codegen.records.usable import applies


class Borrowed(NamedTuple):
    """The entries keep the sizes and types of the called op."""

    call: Call
    entries: list[records.Entry]


def borrowed(op: Op, plan: Plan, spec: Path) -> list[Borrowed]:
    """An op's come before those of the ops that it calls. It warns of its own record's faults."""
    found, planned = [], {x.kernel.name for x in plan.every_form}
    for call in _every_call(op):
        record = records.read(beside(spec, call.op.span.file), call.op)
        maths = fingerprint(call.op) if record.entries else ""
        renamed = (_renamed(entry, call, planned) for entry in record.entries)
        fitting = [x for x in renamed if x.configs and applies(call.op, plan, maths, x)]
        entries = {entry.key: entry for entry in reversed(fitting)}
        found += [Borrowed(call, [entries[key] for key in sorted(entries)])] if entries else []
    return found


def _every_call(op: Op) -> Iterator[Call]:
    """Those that an op makes through others too, each as if it made them itself."""
    for call in op.calls:
        yield call
        transplant = Transplant({})
        transplant.values, transplant.types = dict(call.values), dict(call.types)
        for inner in _every_call(call.op):
            yield replace(
                inner,
                kernels={name: call.kernels[x] for name, x in inner.kernels.items()},
                precisions={name: call.precisions[x] for name, x in inner.precisions.items()},
                values={name: transplant(x) for name, x in inner.values.items()},
                types={name: transplant(x) for name, x in inner.types.items()},
            )


def _renamed(entry: records.Entry, call: Call, planned: set[str]) -> records.Entry:
    knobs = {f"precision {name}": f"precision {x}" for name, x in call.precisions.items()}
    configs = {
        here: {knobs.get(knob, knob): value for knob, value in config.items()}
        for name, config in entry.configs.items()
        if (here := _kernel(name, call.kernels)) in planned
    }
    return replace(entry, configs=configs)


def _kernel(name: str, kernels: Mapping[str, str]) -> str:
    """A pass names a kernel by adding to the name of the one that it made it of."""
    stem = max((x for x in kernels if f"{name}_".startswith(f"{x}_")), key=len, default=None)
    return "" if stem is None else kernels[stem] + name.removeprefix(stem)
