"""What the tests share: the device, and specs compiled to functions."""

from pathlib import Path

from codegen.emit import reference
from codegen.emit.templates import Templates
from codegen.frontend import read_op
from codegen.harness import device, modules

DEVICE = device.prepare()
ROOT = Path(__file__).parents[2]
SPECS = ROOT / "spec"
KERNEL_BACKENDS = ("triton", "helion")
BACKENDS = ("reference", *KERNEL_BACKENDS)


def generate(text, backend, overrides=None):
    """The op, and the text of one back end's file."""
    if backend == "reference":
        op, _ = read_op(text, overrides)
        return op, reference.render(op, Templates())
    from codegen import driver

    build = driver.build(text, overrides=overrides)
    return build.op, build.files[f"{backend}_kernel.py"]


def compile_text(text, backend, overrides=None):
    """The op's function on `backend`: reference, triton or helion. It takes tensors on DEVICE."""
    op, source = generate(text, backend, overrides)
    return modules.entry(modules.load(source), op.name)
