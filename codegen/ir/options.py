"""Options: bool arguments and `given` tests. Kernels are compiled for each value of them."""

from dataclasses import replace

from codegen.ir.maths import Expr, Load, Symbol
from codegen.ir.op import Op, Scalar
from codegen.ir.walk import find, map_kernel, rewriter


def given(name: str) -> Symbol:
    """Whether the call passes an optional argument."""
    return Symbol("bool", f"given({name})", "option")


def has_options(*roots: Expr | None) -> bool:
    return any(symbol.kind == "option" for symbol in find(Symbol, *filter(None, roots)))


def needs_options(op: Op) -> bool:
    """Whether the op does more with options than a bool that kernels read at run time could."""
    settled = [size for tensor in op.tensors for size in tensor.shape]
    return (
        any(tensor.when for tensor in op.tensors)
        or not set(op.options) <= {scalar.symbol for scalar in op.scalars}
        or has_options(*settled, *(x.default for x in op.scalars), *(x.when for x in op.schedules))
    )


def read_at_run_time(op: Op) -> Op:
    """An op that does not need options, with its bools as scalars like any other."""
    plain = {option: replace(option, kind="scalar") for option in op.options}
    rewrite = rewriter(given=dict[Expr, Expr](plain.items()))

    def element(load: Load) -> Load:
        return replace(load, subscripts=tuple(map(rewrite, load.subscripts)))

    return replace(
        op,
        options=(),
        params=tuple(
            replace(x, symbol=plain.get(x.symbol, x.symbol)) if isinstance(x, Scalar) else x
            for x in op.params
        ),
        requires=tuple(replace(x, condition=rewrite(x.condition)) for x in op.requires),
        kernels=tuple(
            replace(map_kernel(k, rewrite), sites=tuple((element(x), at) for x, at in k.sites))
            for k in op.kernels
        ),
    )
