"""Says in words how two versions of a spec differ."""

import difflib
from collections.abc import Callable, Iterator

from codegen.driver import Build
from codegen.emit.notation import listed
from codegen.ir.maths import Index, Tensor
from codegen.ir.op import Sample, Schedule
from codegen.ir.walk import find, roots
from codegen.report.maths import KernelPrinter, declaration, expression, hints
from codegen.report.text import assignments

Items = dict[str, str]  # a line of the spec, by what it is about


def describe(old: Build, new: Build) -> list[tuple[str, str]]:
    """Each change, under its topic."""
    found = []
    for topic, items in _TOPICS.items():
        found += [(topic, change) for change in _compare(items(old), items(new))]
        if topic == "maths":
            found += [(topic, change) for change in _statements(old, new)]
    if old.backward and new.backward:
        changed = describe(old.backward(), new.backward())
        found += [("backward", x) for topic, x in changed if topic in ("maths", "tiles")]
    return found


def _compare(old: Items, new: Items) -> Iterator[str]:
    for key in old | new:
        if key not in new:
            yield f"removed {old[key]}"
        elif key not in old:
            yield f"added {new[key]}"
        elif old[key] != new[key]:
            place = old[key].partition("`")[0]
            yield f"{old[key]} is now {new[key].removeprefix(place)}"


def _signature(build: Build) -> Items:
    op = build.op
    call = f"{op.name}({listed(p.name for p in op.params)})"
    items = {"the call": f"{call} -> {listed(t.name for t in op.outputs) or None}"}
    for param in (*op.params, *op.outputs):
        if isinstance(param, Tensor):
            items[param.name] = declaration(param)
        else:
            default = f" = {expression(param.default)}" if param.default else ""
            items[param.name] = f"in {param.name}: {param.type.name}{default}"
    items |= {type.name: f"type {type.name} = {' | '.join(type.options)}" for type in op.types}
    lines = [f"dynamic {size.name}" for size in op.sizes if size.kind == "dynamic"]
    lines += [f"require {expression(line.condition)}" for line in op.requires]
    if gradient := op.gradient:
        items["the gradients"] = f"grad {listed(gradient.inputs)}"
        lines += [f'backward "{gradient.backward.span.file}"'] if gradient.backward else []
    return _quoted(items | {line: line for line in lines})


def _maths(build: Build) -> Items:
    op = build.op
    items = {const.name: f"const {const.name} = {const.value}" for const in op.consts}
    items |= {t.name: declaration(t) for t in op.tensors if t.role == "tmp"}
    for used in op.used:
        items[f"use {used.span.file}"] = f'use "{used.span.file}"'
        consts = {f"const {x.name} of {used.name}": x.value for x in used.consts}
        items |= {name: f"{name} = {value}" for name, value in consts.items()}
    return _quoted(items | {"the kernels": f"kernels {listed(k.name for k in op.kernels)}"})


def _statements(old: Build, new: Build) -> Iterator[str]:
    before, after = (
        {k.name: [x.strip() for x in KernelPrinter(k, with_hints=False).lines] for k in op.kernels}
        for op in (old.op, new.op)
    )
    for name in (name for name in after if name in before):
        matcher = difflib.SequenceMatcher(None, before[name], after[name], autojunk=False)
        for tag, i, j, k, end in matcher.get_opcodes():
            if tag != "equal":
                gone, come = _by_target(before[name][i:j]), _by_target(after[name][k:end])
                yield from (f"in kernel {name}, {change}" for change in _compare(gone, come))


def _by_target(lines: list[str]) -> Items:
    items: Items = {}
    for line in lines:
        key = line.partition(" = " if " = " in line else " in ")[0]
        items[line if key in items else key] = line
    return _quoted(items)


def _precision(build: Build) -> Items:
    op = build.op
    items = {x.name: f"precision {x.name} = {' | '.join(x.modes)}" for x in op.precisions}
    for n, line in enumerate(op.tolerances):
        limits = {name: getattr(line, name) for name in ("abs", "rel", "norm")}
        given = assignments({name: x for name, x in limits.items() if x is not None})
        when = f" when {expression(line.when)}" if line.when else ""
        names = f"{listed(line.names)}: " if line.names else ""
        items[f"tolerance {n}"] = f"tolerance {names}{given}{when}"
    return _quoted(items)


def _tiles(build: Build) -> Items:
    items = {}
    for kernel in build.op.kernels:
        for index in find(Index, *roots(kernel)):
            key = f"{kernel.name} {index.name}"
            items[key] = f"in kernel {kernel.name}, `{index.name}{hints(index)}`"
    for line in build.op.schedules:
        head, body = _schedule(line)
        items[head + body * (head in items)] = f"`{head} {body}`"
    return items


def _schedule(line: Schedule) -> tuple[str, str]:
    head = f"schedule {line.kernel}" + (f" on {line.arch}" if line.arch else "")
    head += f" when {expression(line.when)}" if line.when else ""
    return head, f"{{ {assignments(line.values)} }}"


def _backends(build: Build) -> Items:
    return {target: f"on {target}, `{x.backend}`" for target, x in build.plan.choices.items()}


def _checks(build: Build) -> Items:
    op = build.op
    lines = [f"test {assignments(case.settings)}" for case in op.tests]
    lines += [f"bench {assignments(case.settings)}" for case in op.benches]
    sample = {"sample": f"sample {op.sample!r}"} if op.sample else {}
    sample |= {f"sample {x.name}": f"sample {x.name} = {_drawn(x)}" for x in op.samples}
    return _quoted({line: line for line in lines} | sample)


def _drawn(sample: Sample) -> str:
    text = " .. ".join(map(expression, sample.args))
    return f"offsets({text})" if sample.kind == "offsets" else text


def _quoted(items: Items) -> Items:
    return {key: f"`{line}`" for key, line in items.items()}


_TOPICS: dict[str, Callable[[Build], Items]] = {
    "signature": _signature,
    "maths": _maths,
    "precision": _precision,
    "tiles": _tiles,
    "back end": _backends,
    "checks": _checks,
}
