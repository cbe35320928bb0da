"""Under which options a store, a `tmp` or a kernel can affect a result."""

from collections.abc import Mapping, Sequence

from codegen.ir.build import chain, const
from codegen.ir.maths import Expr, For, Kernel, Load, Store, Tensor
from codegen.ir.op import Op
from codegen.ir.options import has_options
from codegen.ir.walk import either, expressions, find, flatten, statements, stores

Tests = tuple[Expr, ...]  # all must hold, and the call knows whether they do


def demands(op: Op) -> dict[Tensor, Tests]:
    """For each `tmp` that is read, what holds whenever that matters."""
    found: dict[Tensor, Tests] = {}
    for kernel in reversed(op.kernels):
        loops = (x for x in statements(kernel.body) if isinstance(x, For))
        always = [*kernel.parallel, *(x for loop in loops for x in expressions(loop))]
        always += [*filter(None, [kernel.guard]), *(group.value for group in kernel.positions)]
        uses = [(_loaded(expressions(x)), conditions_of(x, found)) for x in stores(kernel)]
        uses.append(
            ([*_loaded(always), *(x.ids for x in kernel.positions)], launched(kernel, found))
        )
        for tensors, tests in uses:
            for tensor in (tensor for tensor in tensors if tensor.role == "tmp"):
                found[tensor] = _either([found.get(tensor, tests), tests])
    return found


def conditions_of(store: Store, wanted: Mapping[Tensor, Tests]) -> Tests:
    """`wanted` is what `demands` gives."""
    tests = flatten("and", store.when) if store.when else []
    own = [x for x in tests if x.sized and has_options(x) or x is const(False)]
    exists = flatten("and", store.tensor.when) if store.tensor.when else []
    return tuple(dict.fromkeys([*own, *exists, *wanted.get(store.tensor, ())]))


def launched(kernel: Kernel, wanted: Mapping[Tensor, Tests]) -> Tests:
    return _either([conditions_of(store, wanted) for store in stores(kernel)])


def _loaded(values: Sequence[Expr]) -> list[Tensor]:
    return [load.tensor for load in find(Load, *values)]


def _either(cases: Sequence[Tests]) -> Tests:
    """What the cases share, and that the rest of some case holds."""
    shared = tuple(x for x in cases[0] if all(x in case for case in cases)) if cases else ()
    rests = [[x for x in case if x not in shared] for case in cases]
    rest = either(chain("and", rest, True) for rest in rests)
    return shared if not rests or rest is const(True) else (*shared, rest)
