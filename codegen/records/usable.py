"""Picks out the entries of a record that still apply to a spec."""

from codegen.diagnostics import Diagnostic
from codegen.ir.op import Op
from codegen.plan.schedules import choosable
from codegen.planner import KernelPlan, Plan
from codegen.records.fingerprint import fingerprint
from codegen.records.format import Entry

_POWERS_OF_TWO = {1 << n for n in range(21)}


def usable(op: Op, plan: Plan, entries: list[Entry]) -> tuple[list[Entry], list[Diagnostic]]:
    """The entries to generate with, and a warning if there are others."""
    maths = fingerprint(op)
    kept = [entry for entry in entries if entry.maths == maths and _fits(op, plan, entry)]
    if len(kept) == len(entries):
        return kept, []
    message = (
        f"{len(entries) - len(kept)} of the {len(entries)} entries in {op.name}.tune.json are "
        "ignored: the maths, or the choices that the spec allows, changed after they were tuned"
    )
    return kept, [Diagnostic("W902", message, op.span, "run `gencode tune` again")]


def _fits(op: Op, plan: Plan, entry: Entry) -> bool:
    kernels = {kernel.kernel.name: kernel for kernel in plan.kernels}
    return (
        entry.sizes.keys() == {size.name for size in op.sizes}
        and entry.types.keys() == {type.name for type in op.types}
        and entry.configs.keys() <= kernels.keys()
        and all(
            _allows(kernels[name], knob, value)
            for name, config in entry.configs.items()
            for knob, value in config.items()
        )
    )


def _allows(kernel: KernelPlan, knob: str, value: int | str) -> bool:
    kind, _, name = knob.partition(" ")
    if isinstance(value, str):
        return value in kernel.precisions.get(name, ())
    if kind == "tile":
        tile = choosable(kernel.tiles).get(name)
        return tile is not None and value in _POWERS_OF_TWO and value >= tile.least
    if kind in ("split", "warps", "programs") or kind == "persistent" and value:
        return knob in kernel.knobs and value in _POWERS_OF_TWO
    return knob in kernel.knobs and value >= (kind in ("stages", "group"))
