"""What `gencode explain` says of an op's gradients."""

from codegen.emit.notation import listed
from codegen.gradients import Training
from codegen.ir.walk import stores
from codegen.report.facts import Facts
from codegen.report.maths import declaration


def describe(training: Training) -> Facts:
    op, backward = training.op, training.backward
    kept = {
        kind: [
            x for x, (how, _) in zip(backward.params, training.feeds, strict=True) if how == kind
        ]
        for kind in ("argument", "made")
    }
    own, by_hand = {x.name for x in op.outputs}, bool(op.gradient and op.gradient.backward)
    added = [x.tensor for k in backward.kernels for x in stores(k) if x.add]
    unordered = dict.fromkeys(x.name for x in added if x.type.compute == "f32")
    return {
        "inputs": list(training.gradients.values()),
        "file": backward.span.file if by_hand else None,
        "saved_arguments": [x.name for x in kept["argument"] if x in backward.inputs],
        "saved_results": [x.name for x in kept["made"] if x.name in own],
        "saved_besides": [declaration(x).removeprefix("out ") for x in training.saves],
        "atomics": list(unordered if by_hand else training.unordered),
    }


def summary(facts: Facts) -> list[str]:
    source = f"from {facts['file']}" if facts["file"] else "derived"
    saved = [*facts["saved_arguments"], *facts["saved_results"], *facts["saved_besides"]]
    atomics = f"no, since atomics may add up {listed(facts['atomics'])} in any order"
    return [
        f"gradients of {listed(facts['inputs'])}: {source}",
        f"saved: {'; '.join(saved) or 'nothing'}",
        f"repeats bit for bit: {atomics if facts['atomics'] else 'yes'}",
    ]
