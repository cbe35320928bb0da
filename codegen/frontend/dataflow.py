"""Checks the flow of tensors from kernel to kernel."""

from codegen.frontend import syntax
from codegen.frontend.accesses import Access
from codegen.frontend.codes import Code
from codegen.frontend.report import Report
from codegen.ir.maths import Tensor


def check_dataflow(
    kernels: list[tuple[syntax.Kernel | syntax.OpCall, list[Access]]],
    tensors: tuple[Tensor, ...],
    report: Report,
    saved: list[str],
) -> None:
    """Stores are taken from the text, so that a faulty one still counts as a store.

    A call reads each tensor that it updates, unless that starts as zeros. Its results must all be
    named, so one of several may go unread. A `backward` op reads those that are `saved`.
    """
    written, read = set(report.doubtful), set(saved)
    for kernel, accesses in kernels:
        is_call = isinstance(kernel, syntax.OpCall)
        body = [] if isinstance(kernel, syntax.OpCall) else list(syntax.statements(kernel.body))
        targets = {x.target.name.text for x in body if isinstance(x, syntax.Store)}
        if body and not targets and not any(isinstance(x, syntax.Broken) for x in body):
            message = f"the kernel `{kernel.name.text}` stores nothing"
            report.add(Code.NO_STORE, kernel.span, message, "add a store, such as `y[i] = value`")
        written |= targets
        if isinstance(kernel, syntax.OpCall):
            results = {name.text for name in kernel.results}
            written |= results | {
                x.tensor.name for x in accesses if x.kind == "add" and x.tensor.zeroed
            }
            read |= results if len(results) > 1 else set()
        for access in accesses:
            name = access.tensor.name
            if access.kind == "read" or is_call and access.kind == "add":
                read.add(name)
            if access.tensor.role in ("out", "tmp") and name not in written:
                message = f"`{name}` is read before any kernel writes it"
                remedy = "kernels run in order: put the one that writes it first"
                report.add(Code.READ_BEFORE_WRITE, access.span, message, remedy)
                written.add(name)
    for tensor in tensors:
        if tensor.role == "out" and tensor.name not in written and kernels:
            message = f"the output `{tensor.name}` is never written"
            report.add(Code.NEVER_WRITTEN, tensor.span, message, "store to it, or remove it")
        elif tensor.role == "tmp" and tensor.name not in read:
            message = f"no kernel reads `{tensor.name}`"
            report.add(Code.UNREAD_TMP, tensor.span, message, "remove it, or make it an `out`")
