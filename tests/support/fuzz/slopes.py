"""Gives a case a `grad` line, and holds its gradients to autograd through the reference."""

import random
import re
import sys

import torch

from codegen.diagnostics import SpecError
from codegen.frontend import read_op
from codegen.harness import modules
from codegen.harness.gradients import gradients
from tests.support import build
from tests.support.calling import load, with_line

# What rounding may cost, over 1 + a gradient's largest value, if the spec names this type or mode.
_NOISE = {"f16": 1e-2, "tf32": 1e-2, "bf16": 4e-2, "fp8": 0.25}
_F32 = 1e-3


def trained(case):
    """The case's build with a gradient for each float input, or None if it can have none."""
    op, _ = read_op(case.text)
    inputs = [x.name for x in op.inputs if x.type.has_gradient]
    if not inputs or any(x.role == "inout" for x in op.inputs):
        return None
    if not any(x.type.has_gradient for x in op.outputs):
        return None
    try:
        return build(with_line(case.text, f"grad {', '.join(inputs)}"))
    except SpecError as error:
        if [x.code for x in error.diagnostics] != ["E904"]:
            raise
        return None


def check_gradients(built, calls, backend):
    """Raises unless they agree wherever the reference's are finite."""
    files = built.files["reference.py"], built.files[f"{backend}_kernel.py"]
    loaded = [load(text) for text in files]
    try:
        reference, ours = (modules.entry(module, built.op.name) for module in loaded)
        for call in calls:
            inputs = _inputs(call)
            wanted = gradients(built.op, reference, inputs)
            for name, found in gradients(built.op, ours, inputs).items():
                _compare(name, found.double(), wanted[name].double(), call.case.text)
    finally:
        for module in loaded:
            del sys.modules[module.__name__]


def _inputs(call):
    """Floats are moved off the grid, where rounding would decide which side of a kink they are."""
    layouts, noise = random.Random(call.case.data), torch.Generator().manual_seed(call.case.data)
    inputs = {x.name: call.argument(x, call.before[x.name], layouts) for x in call.op.inputs}
    for tensor in (x for x in call.op.inputs if x.type.has_gradient and inputs[x.name] is not None):
        given = inputs[tensor.name]
        for x in given if isinstance(given, list) else [given]:
            x.copy_(x.float() + torch.rand(x.shape, generator=noise).to(x.device) / 4)
    return inputs | call.case.scalars


def _compare(name, found, wanted, text):
    finite = wanted.isfinite()
    noise = max(_NOISE.get(word, _F32) for word in re.findall(r"\w+", text))
    room = noise * (1 + float(wanted[finite].abs().max())) if finite.any() else 0
    wrong = (finite & ~((found - wanted).abs() <= room)).nonzero().tolist()
    shown = (
        f"{name}{at} is {found[tuple(at)]:.5g}, not {wanted[tuple(at)]:.5g}" for at in wrong[:4]
    )
    assert not wrong, f"{len(wrong)} of {wanted.numel()} differ: {'; '.join(shown)}"
