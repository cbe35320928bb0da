"""What a file needs for autograd: the rule that ties an op to its passes, and their contexts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from codegen.emit.interface import Rule
from codegen.emit.templates import digest
from codegen.gradients import Training
from codegen.ir.op import Op
from codegen.records.fingerprint import fingerprint

Context = Mapping[str, Any]


def by_autograd(op: Op) -> Rule | None:
    """A reference's backward pass runs it again, under PyTorch's own autograd."""
    if op.gradient is None:
        return None
    graded = _places(op)
    feeds = [("seed", n) for n in range(len(op.outputs))]
    feeds += [("wanted", n) for n in graded]
    feeds += [("argument", n) for n in range(len(op.params))]
    return Rule("None", "lambda *fed: _BY_AUTOGRAD(*fed)", graded, tuple(feeds))


def carrying(
    own: Context, training: Training, template: str, passes: Mapping[str, Context]
) -> dict[str, Any]:
    """`own`, for a file that carries the op's `passes`: `backward`, and `saving` if it has one."""
    op, results = training.op, [x.name for x in training.backward.outputs]
    companions = []
    for name, context in passes.items():
        inner = replace(context["op"], name=f"{op.name}_{name}", function=f"_{name}", embedded=True)
        companions.append({**context, "op": inner, "template": template})
    graded = tuple(_place(op, training.gradients[name]) for name in results)
    made = digest([fingerprint(x) for x in (training.forward, training.backward)])
    rule = Rule(
        "_saving" if "saving" in passes else "None", "_backward", graded, training.feeds, made
    )
    return {**own, "op": replace(own["op"], rule=rule), "companions": companions}


def _places(op: Op) -> tuple[int, ...]:
    return tuple(_place(op, name) for name in op.gradient.inputs) if op.gradient else ()


def _place(op: Op, name: str) -> int:
    return [param.name for param in op.params].index(name)
