"""What the tests share: the device, and specs compiled to functions."""

import gc
import re
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
from hypothesis.internal.conjecture import providers

from codegen import driver
from codegen.emit import reference
from codegen.emit.kernels.files import PRINTERS
from codegen.emit.templates import Templates
from codegen.frontend import read_op
from codegen.harness import device, modules
from codegen.ir.verify import Verifier

DEVICE = device.prepare()
if DEVICE.type == "cpu":
    from tests.support import shortcuts

    shortcuts.take()
# Hypothesis would parse every generated file that is loaded, in search of constants to draw.
providers.is_local_module_file = lambda _: False
gc.freeze()  # or each collection walks all of torch
gc.set_threshold(50_000)
ROOT = Path(__file__).parents[2]
SPECS = ROOT / "spec"
KERNEL_BACKENDS = ("triton", "helion")
BACKENDS = ("reference", *KERNEL_BACKENDS)
RECURRENT = ("gated_delta_rule", "gla", "kda", "mamba2", "rg_lru")  # examples that build slowly
NAMES = sorted(path.stem for path in SPECS.glob("*.kdsl"))


def examples(*quick):
    """The names in spec/ as parameters, of which all but these are slow."""
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick)) for name in NAMES]


EXAMPLES = examples(*set(NAMES) - set(RECURRENT))
_templates = cache(Templates)


def build(text, overrides=None, path=SPECS / "unsaved.kdsl"):
    """Compiles a spec, and verifies its IR after every pass."""
    return driver.build(
        text, overrides=overrides, templates=_templates(), trace=Verifier(), path=path
    )


@cache
def example_build(name, trained=False):
    """A spec of spec/, with its tuning record."""
    record = SPECS / f"{name}.tune.json"
    tuning = record.read_text() if record.exists() else None
    path = SPECS / f"{name}.kdsl"
    return driver.build(example(name, trained), templates=_templates(), tuning=tuning, path=path)


def example(name, trained=False):
    """Unless it is to be `trained`, without its `grad` line, which takes time to compile."""
    text = (SPECS / f"{name}.kdsl").read_text()
    return text if trained else re.sub(r"(?m)^  grad .*", "", text)


def only(*backends):
    """A context in which no other back end is printed, since printing is much of the time."""
    wanted = {name: printer for name, printer in PRINTERS.items() if name in backends}
    return mock.patch.dict(PRINTERS, wanted, clear=True)


def generate(text, backend, overrides=None):
    """The op, and the text of one back end's file."""
    if backend == "reference":
        op, _ = read_op(text, overrides, SPECS / "unsaved.kdsl")
        return op, reference.render(op, _templates())
    with only(backend, "triton", *["helion"] * ("leaderboard" in text)):
        built = build(text, overrides)
    return built.op, built.files[f"{backend}_kernel.py"]


def compile_text(text, backend, overrides=None):
    """The op's function on `backend`: reference, triton or helion. It takes tensors on DEVICE."""
    op, source = generate(text, backend, overrides)
    return modules.entry(modules.load(source), op.name)
