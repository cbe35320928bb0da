"""Writes a kernel out for each value of the options that shape its loops or its products.

Triton drops the code that a constant turns off, but only a kernel that is planned without it gets
the loops, masks and tiles that it would have had with no such option.

Before:
    in  x: f32[T]
    in  causal: bool
    out y: f32[T]
    kernel k {
      parallel i in T {
        axis j in where(causal, i + 1, T)
        y[i] = sum(j: x[j])
      }
    }

After:
    kernel k_causal:
      parallel i in T
      axis j in i + 1
      y[i] = sum(j: x[j]) when causal
    kernel k:
      parallel i in T
      axis j in T
      y[i] = sum(j: x[j]) when not causal
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations, product

from codegen.ir.build import apply, chain, const, convert, known
from codegen.ir.maths import (
    Apply,
    Expr,
    For,
    Index,
    Kernel,
    Load,
    Reduce,
    State,
    Statement,
    Store,
    Symbol,
)
from codegen.ir.op import Op
from codegen.ir.walk import Rewrite, find, map_kernel, rewriter, roots
from codegen.passes.common import factors, unused
from codegen.passes.unwanted import only_when

_MOST_OPTIONS = 3  # of one kernel, so eight variants


def variants(op: Op, kept: Collection[str] = ()) -> Op:
    """Requires an op as it was written. A call launches one variant of each kernel, and the last
    has the kernel's name. Those named in `kept` stay whole."""
    kernels: list[Kernel] = []
    for kernel in op.kernels:
        options = [] if kernel.name in kept else _shaping(op, kernel)[:_MOST_OPTIONS]
        for values in product((True, False), repeat=len(options)) if options else ():
            chosen = dict(zip(options, values, strict=True))
            name = kernel.name + suffix(chosen)
            name = unused(name, (k.name for k in [*op.kernels, *kernels])) if any(values) else name
            tests = tuple(x if chosen[x] else apply("not", x) for x in options)
            made = only_when(settled(kernel, chosen), {}, also=tests)
            kernels.append(replace(made, name=name, origin=kernel.name))
        kernels += [] if options else [kernel]
    return replace(op, kernels=tuple(kernels))


def suffix(chosen: Mapping[Symbol, bool]) -> str:
    """For a name: the options that hold."""
    return "".join(
        f"_{x.name.removeprefix('given(').removesuffix(')')}" for x in chosen if chosen[x]
    )


def settled(kernel: Kernel, chosen: Mapping[Symbol, bool]) -> Kernel:
    """A subscript stays as it is if it would lose an axis, which its store runs along."""
    settle = _settle(chosen)
    made = map_kernel(kernel, settle)

    def subscript(at: Expr) -> Expr:
        if all(settle(x) in settle(at).free for x in at.free if x.role == "axis"):
            return settle(at)
        return rewriter(given={x: settle(x) for x in (*find(Index, at), *find(State, at))})(at)

    def restored(old: Statement, new: Statement) -> Statement:
        if isinstance(old, For) and isinstance(new, For):
            return replace(new, body=tuple(map(restored, old.body, new.body)))
        if isinstance(old, Store) and isinstance(new, Store):
            return replace(new, subscripts=tuple(map(subscript, old.subscripts)))
        return new

    return replace(made, body=tuple(map(restored, kernel.body, made.body)))


def _shaping(op: Op, kernel: Kernel) -> list[Symbol]:
    """Those in ranges that vary, then those that bear on a sum of products."""
    ranges = [index for index in find(Index, *roots(kernel)) if not index.fixed]
    sums = [node for node in find(Reduce, *roots(kernel)) if _multiplies_matrices(node)]
    tests = [load.tensor.when for load in find(Load, *sums) if load.tensor.when]
    found = [x for nodes in (ranges, [*sums, *tests]) for x in find(Symbol, *nodes)]
    return [
        symbol
        for symbol in dict.fromkeys(found)
        if symbol in op.options and symbol not in op.unvaried
    ]


def _multiplies_matrices(node: Reduce) -> bool:
    sides = [x.value.free for x in factors(node.body) if node.axis in x.value.free]
    return node.op == "sum" and any(a - b and b - a for a, b in combinations(sides, 2))


def _settle(chosen: Mapping[Symbol, bool]) -> Rewrite:
    """Puts the options' values in, and folds what they decide."""

    def fold(node: Expr) -> Expr:
        match node:
            case Symbol() if node in chosen:
                return const(chosen[node])
            case Load(tensor=tensor) if tensor.when and known(settle(tensor.when)) is False:
                return convert(const(0), node.dtype)
            case Apply(op="where", args=(test, a, b)) if known(test) is not None:
                return a if known(test) else b
            case Apply(op="and" | "or" as op, args=args) if {*map(known, args)} != {None}:
                others = [x for x in args if known(x) is None]
                decided = (op == "or") in map(known, args)
                return const(op == "or") if decided else chain(op, others, op == "and")
            case Apply(op="not", args=(a,)) if known(a) is not None:
                return const(not known(a))
            case Apply(op="add" | "sub", args=(a, b)) if known(b) == 0:
                return a
            case Apply(op="add", args=(a, b)) if known(a) == 0:
                return b
        return node

    def settle(node: Expr) -> Expr:
        return rewriter(fold)(node)

    return rewriter(fold)
