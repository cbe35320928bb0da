"""Prints reference.py from the unscheduled Math IR."""

from codegen.emit.host import Host
from codegen.emit.interface import describe
from codegen.emit.names import Names
from codegen.emit.reference.kernel import function_name, print_kernel
from codegen.emit.templates import Templates
from codegen.ir.op import Op

__all__ = ["function_name", "render"]


def render(op: Op, templates: Templates) -> str:
    names = Names.of(op)
    host = Host(names)
    made = [tensor for tensor in op.tensors if tensor.role in ("out", "tmp")]
    return templates.render(
        "reference.py.jinja",
        op=describe(op, names),
        allocations=[(names[t.name], host.shape(t), host.dtype(t.type)) for t in made],
        kernels=[print_kernel(op, kernel, names.child()) for kernel in op.kernels],
    )
