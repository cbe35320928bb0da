"""What the passes share: rewriting a whole op, fresh names, and products as lists of factors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from codegen.ir.bounds import below
from codegen.ir.build import apply, chain, const, convert
from codegen.ir.maths import Apply, Expr, Index, Kernel
from codegen.ir.op import Op
from codegen.ir.types import Compute
from codegen.ir.walk import Rewrite, find, map_kernel, rewriter, roots

_MOST_FACTORS = 32  # names can square a product again and again


def rewrite_op(op: Op, rule: Rewrite) -> Op:
    return replace(op, kernels=tuple(map_kernel(kernel, rewriter(rule)) for kernel in op.kernels))


def unused(wanted: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    options = (f"{wanted}_{n}" if n > 1 else wanted for n in range(1, len(taken) + 2))
    return next(name for name in options if name not in taken)


def tensor_name(op: Op, wanted: str) -> str:
    groups = op.params, op.tensors, op.consts, op.sizes, op.types
    return unused(wanted, (item.name for group in groups for item in group))


def index_name(kernel: Kernel, wanted: str) -> str:
    return unused(wanted, (index.name for index in find(Index, *roots(kernel))))


def nonempty(index: Index) -> Expr:
    """That an index has any value."""
    return const(True) if below(index.lo, index.hi) else apply("lt", index.lo, index.hi)


@dataclass(frozen=True)
class Factor:
    value: Expr
    divides: bool = False


def factors(node: Expr) -> list[Factor]:
    """A product, taken apart. A divisor stays whole."""
    found: list[Factor] = []
    pending = [node]
    while pending:
        match pending.pop():
            case whole if len(found) + len(pending) > _MOST_FACTORS:
                found.append(Factor(whole))
            case Apply(op="mul", args=(a, b)):
                pending += [b, a]
            case Apply(op="div", args=(a, b)):
                found.append(Factor(b, divides=True))
                pending.append(a)
            case Apply(op="neg", args=(a,)) as whole:
                found.append(Factor(convert(const(-1), whole.dtype)))
                pending.append(a)
            case whole:
                found.append(Factor(whole))
    return found


def product(parts: Iterable[Factor], dtype: Compute) -> Expr:
    parts = list(parts)
    result = convert(chain("mul", (part.value for part in parts if not part.divides), 1), dtype)
    for part in parts:
        result = apply("div", result, part.value) if part.divides else result
    return result


def partition(
    parts: Iterable[Factor], test: Callable[[Factor], bool]
) -> tuple[list[Factor], list[Factor]]:
    """The factors that pass a test, and the rest."""
    parts = list(parts)
    return [part for part in parts if test(part)], [part for part in parts if not test(part)]
