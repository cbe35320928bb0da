"""Prints an op as a spec that means the same. It takes any op that the passes have not lowered."""

from collections.abc import Iterator
from dataclasses import replace

from codegen.emit.interface import typed
from codegen.emit.notation import listed
from codegen.emit.spec.kernels import KernelText, commented
from codegen.emit.spec.values import Spelling, Unprintable, literal
from codegen.ir.maths import Expr, Tensor
from codegen.ir.op import Case, Op, Precision, Sample, Scalar, Schedule, Tolerance

__all__ = ["Unprintable", "spec_text"]


def spec_text(op: Op) -> str:
    """Calls are written out; `leaderboard` and `grad` lines are left off. Raises Unprintable."""
    for tensor in (tensor for tensor in op.tensors if tensor.updated):
        reason = f"a called op updates `{tensor.name}` in place, which no one spec can say"
        raise Unprintable(f"{reason}; explain that op alone")
    spelling = Spelling(op)
    kernels = [KernelText(op, kernel, spelling) for kernel in op.kernels]
    lines = [line for kernel in kernels for line in kernel.precisions]
    lines = [*(line for line in op.precisions if line.name == "dot"), *dict.fromkeys(lines)]
    sections = [
        list(_heading(op)),
        list(_data(op, spelling)),
        [f"require {spelling.text(x.condition)}" for x in op.requires],
        *(kernel.lines for kernel in kernels),
        [*map(_precision, lines), *_settings(op, spelling)],
        [*(_case("test", x) for x in op.tests), *(_case("bench", x) for x in op.benches)],
    ]
    body = "\n\n".join("\n".join(f"  {line}" for line in part) for part in sections if part)
    return "\n".join([*commented(op.comment), f"op {op.name} {{", body, "}", ""])


def _heading(op: Op) -> Iterator[str]:
    yield from (f"const {x.name} = {literal(x.value or 0, x.dtype)}" for x in op.consts)
    yield from (f"type {x.name} = {' | '.join(x.options)}" for x in op.types)
    if dynamic := [
        size.name for size in op.sizes if size.kind == "dynamic" and size.name.isidentifier()
    ]:
        yield f"dynamic {listed(dynamic)}"


def _data(op: Op, spelling: Spelling) -> Iterator[str]:
    made = (tensor for tensor in op.tensors if tensor.role in ("out", "tmp"))
    for item in (*op.params, *made):
        yield from commented(item.comment)
        yield _scalar(item, spelling) if isinstance(item, Scalar) else _tensor(item, spelling)


def _scalar(scalar: Scalar, spelling: Spelling) -> str:
    default = f" = {spelling.text(scalar.default)}" if scalar.default else ""
    return f"in  {scalar.name}: {scalar.type.name}{default}"


def _tensor(tensor: Tensor, spelling: Spelling) -> str:
    tail = " = 0" * tensor.zeroed
    if tensor.when:
        tail += " = none" if tensor.role in ("in", "inout") else _when(tensor.when, spelling)
    sizes = [spelling.text(size) for size in tensor.shape]
    return f"{tensor.role:3} {tensor.name}: {typed(tensor, sizes)}{tail}"


def _when(condition: Expr | None, spelling: Spelling) -> str:
    return f" when {spelling.text(condition)}" if condition else ""


def _precision(line: Precision) -> str:
    return f"precision {line.name} = {' | '.join(line.modes)}"


def _settings(op: Op, spelling: Spelling) -> Iterator[str]:
    known = {tensor.name for tensor in op.tensors}  # a line may name gradients too
    for line in op.tolerances:
        if (names := tuple(x for x in line.names if x in known)) or not line.names:
            yield _tolerance(replace(line, names=names), spelling)
    yield from (_schedule(line, spelling) for line in op.schedules)
    yield from (f"backend {target} = {backend}" for target, backend in op.backends.items())
    yield from (_sample(line, spelling) for line in op.samples)
    yield from [f'sample "{op.sample}"'] if op.sample else []


def _tolerance(line: Tolerance, spelling: Spelling) -> str:
    limits = {"abs": line.abs, "rel": line.rel, "norm": line.norm}
    given = listed(f"{name} = {literal(x)}" for name, x in limits.items() if x is not None)
    names = f"{listed(line.names)}: " * bool(line.names)
    return f"tolerance {names}{given}{_when(line.when, spelling)}"


def _schedule(line: Schedule, spelling: Spelling) -> str:
    choices = listed(f"{name} = {value}" for name, value in line.values.items())
    arch = f" on {line.arch}" if line.arch else ""
    return f"schedule {line.kernel}{arch}{_when(line.when, spelling)} {{ {choices} }}"


def _sample(line: Sample, spelling: Spelling) -> str:
    args = " .. ".join(map(spelling.text, line.args))
    return f"sample {line.name} = " + (f"offsets({args})" if line.kind == "offsets" else args)


def _case(word: str, case: Case) -> str:
    def setting(name: str, value: object) -> str:
        name = name.removeprefix("max(").removesuffix(")")  # of the sizes in a list
        return f"{name} = {literal(value) if isinstance(value, int | float) else value}"

    return f"{word} {listed(setting(*pair) for pair in case.settings.items())}".rstrip()
