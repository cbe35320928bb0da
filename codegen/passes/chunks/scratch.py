"""What the kernels that are made of one loop share: tensors between them, and their names."""

from collections.abc import Iterable
from dataclasses import replace

from codegen.ir.build import apply, chain, known
from codegen.ir.demand import launched
from codegen.ir.maths import Expr, For, Index, Kernel, Let, Statement, Tensor
from codegen.ir.op import Op
from codegen.ir.types import Type
from codegen.ir.walk import nodes, roots
from codegen.passes.common import tensor_name


def scratch(
    op: Op, kernel: Kernel, word: str, type: Type, shape: Iterable[Expr]
) -> tuple[Op, Tensor]:
    """A new `tmp`, which is absent if the options turn the kernel off."""
    tests, name = launched(kernel, {}), tensor_name(op, f"{kernel.name}_{word}")
    when = chain("and", tests, True) if tests else None
    tensor = Tensor(name, "tmp", type, tuple(shape), when=when)
    return replace(op, tensors=(*op.tensors, tensor)), tensor


def from_zero(index: Index) -> Expr:
    return index if known(index.lo) == 0 else apply("sub", index, index.lo)


def without_idle_names(kernel: Kernel) -> Kernel:
    live = set(nodes(*roots(kernel)))

    def block(body: tuple[Statement, ...]) -> tuple[Statement, ...]:
        kept = (x for x in body if not isinstance(x, Let) or x.value in live)
        return tuple(replace(x, body=block(x.body)) if isinstance(x, For) else x for x in kept)

    return replace(kernel, body=block(kernel.body))
