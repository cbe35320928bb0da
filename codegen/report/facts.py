"""What `gencode explain` knows of a plan, as the data that its `--json` prints."""

from dataclasses import asdict
from typing import Any

from codegen.emit.notation import BriefPrinter
from codegen.ir.cost import op_cost
from codegen.ir.derived import Dot, label
from codegen.ir.op import Case, Op
from codegen.ir.pipeline import Pipeline, Unfit
from codegen.ir.walk import find, roots
from codegen.plan.precision import EXACT, Mode, allowed
from codegen.plan.schedules import choosable, follows
from codegen.planner import KernelPlan, Plan
from codegen.planner.work import Configs, work_of
from codegen.report import tile
from codegen.report.maths import expression

Facts = dict[str, Any]


def describe(op: Op, plan: Plan) -> Facts:
    return {
        "op": op.name,
        "targets": {
            target: {"backend": choice.backend, "reason": choice.reason}
            for target, choice in plan.choices.items()
        },
        "kernels": [_kernel(op, kernel) for kernel in plan.kernels],
        "costs": [{"case": case.settings, **asdict(op_cost(op, case))} for case in op.benches],
        "notes": _notes(op, plan),
    }


def generated(plan: Plan, case: Case, configs: Configs | None, arch: str | None) -> Facts:
    """The work of the generated code: with these configs of `arch`, or with the largest tiles."""
    kernels = {x.kernel.kernel.name: asdict(x.cost) for x in work_of(plan, case, configs)}
    totals = {key: sum(cost[key] for cost in kernels.values()) for key in ("flops", "bytes")}
    return {**totals, "arch": arch if configs else None, "kernels": kernels}


def _kernel(op: Op, plan: KernelPlan) -> Facts:
    printer = BriefPrinter(plan.kernel)
    tiles = [knob.written for knob in choosable(plan.tiles)]
    scheduled = any(kernel.name == follows(plan.kernel) for kernel in op.kernels)
    return {
        "name": plan.kernel.name,
        "loops": [_loop(plan, name, printer) for name in plan.layout.placements],
        "products": [
            {
                "axis": label(dot.axis),
                "operands": [printer.code(side).text for side in (dot.body, dot.right)],
                "precision_line": dot.product.precision,
                "modes": modes_of(op, plan.modes[dot.product]),
            }
            for dot in find(Dot, *roots(plan.kernel))
        ],
        "guards": [
            {"access": access, "conditions": conditions}
            for access, conditions in tile.guards(plan.program)
        ],
        "copies": [tensor.name for tensor in plan.copies],
        "spared": [tensor.name for tensor in plan.shortcut.spared] if plan.shortcut else [],
        "wide": (wide := plan.wide)
        and {"axes": wide.axes, "kernels": wide.names, "only_balances": wide.only_balances},
        "pipeline": _pipeline(plan.pipeline),
        "schedule": follows(plan.kernel) if scheduled else None,
        "choices": [*dict.fromkeys(tiles), *(knob.key for knob in plan.options)],
        "pins": [
            {"arch": pin.arch, "when": pin.when and expression(pin.when), "config": pin.config}
            for pin in plan.pins
        ],
    }


def _pipeline(form: Pipeline | Unfit) -> Facts:
    if isinstance(form, Unfit):
        return {"unfit": form.reason}
    tensors = {
        use: list(dict.fromkeys(x.tensor.name for x in form.rings if x.use == use))
        for use in ("looped", "held", "stored")
    }
    flags = {"overlapped": form.overlapped, "by_columns": form.by_columns}
    return {"unfit": None, "rows": label(form.rows.index), **flags, **tensors}


def _loop(plan: KernelPlan, name: str, printer: BriefPrinter) -> Facts:
    placement = plan.layout.placements[name]
    index, once = placement.index, bool(plan.shortcut and name in plan.shortcut.whole)
    return {
        "index": name,
        "range": [printer.code(index.lo).text, printer.code(index.hi).text],
        "kind": placement.kind,
        "tile": _tile(plan, name),
        "reason": placement.reason + "; it is read once if one tile covers it" * once,
    }


def _tile(plan: KernelPlan, name: str) -> str:
    sizes = plan.tiles.get(name)
    if sizes is None:
        return "1"
    if sizes in choosable(plan.tiles).values():
        return str(sizes.given or f"{sizes.least} to {sizes.most}")
    size = expression(sizes.size)
    return size if size.isdigit() else "whole"


def modes_of(op: Op, mode: Mode) -> list[Facts]:
    """For each choice of types: the first mode, then those that tuning may put in its place."""
    return [
        {
            "types": {type.name: x for type, x in zip(mode.types, options, strict=True)},
            "multiplied_as": list(
                dict.fromkeys(_mode(mode, default, x) for x in allowed(op, mode.precision))
            ),
        }
        for options, default in mode.defaults
    ]


def _mode(mode: Mode, default: str, wanted: str) -> str:
    """As `_mode` in configs.jinja decides it, on a GPU that has every mode."""
    if wanted == "fp8" and mode.scaled:
        return wanted
    wanted = EXACT if wanted == "fp8" else wanted
    return wanted if default == "f32" or wanted == "ieee" and default != "i8" else default


def _notes(op: Op, plan: Plan) -> list[str]:
    notes = [
        f"line {call.span.line} calls {call.op.name} of {call.op.span.file}, "
        f"which runs as {', '.join(call.kernels.values())}"
        for call in op.calls
    ]
    notes += plan.notes
    if op.options:
        names = [option.name for option in op.options]
        notes.append(f"kernels are compiled for each value of {', '.join(names)}")
    if names := [tensor.name for tensor in op.tensors if "fp8" in tensor.type.options]:
        notes.append(
            f"sm80 lacks fp8, so a call raises there if {' or '.join(names)} is fp8; "
            "later NVIDIA GPUs take float8_e4m3fn and lack float8_e4m3fnuz"
        )
    kinds = {
        kind
        for kernel in plan.kernels
        for mode in kernel.modes.values()
        for row in modes_of(op, mode)
        for kind in row["multiplied_as"]
    }
    if kinds & {"tf32x3", "tf32"} or any("fp8" in line.modes for line in op.precisions):
        notes.append("a GPU that lacks a precision mode uses a more exact one")
    return notes
