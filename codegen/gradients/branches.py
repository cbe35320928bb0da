"""Writes a kernel twice if most programs skip one of its loops, as those of a mild chunk do.

The form without that loop needs far fewer registers.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from codegen.ir.build import apply, const, known, load
from codegen.ir.derived import lanes
from codegen.ir.maths import Apply, Expr, Index, Kernel, Load, Reduce
from codegen.ir.walk import find, map_kernel, rewriter, roots, stores
from codegen.passes.unwanted import only_when
from codegen.passes.variants import settled


def in_branches(kernels: list[Kernel]) -> Iterator[Kernel]:
    """Only where an earlier kernel has stored the test."""
    kept: dict[Expr, Load] = {}
    for kernel in kernels:
        skips = filter(None, map(_skip, find(Index, *roots(kernel))))
        test = next((x for x in skips if x in kept and x.free <= set(kernel.parallel)), None)
        if test is None or kernel.guard or lanes(test):
            yield kernel
        else:
            yield _branch(kernel, test, kept, True)
            yield replace(_branch(kernel, test, kept, False), name=f"{kernel.name}_otherwise")
        plain = (x for x in stores(kernel) if x.value.dtype == "bool" and not (x.add or x.when))
        kept |= {x.value: load(x.tensor, *x.subscripts) for x in plain}


def _skip(axis: Index) -> Expr | None:
    """The test under which an axis has no values."""
    match axis.hi:
        case Apply(op="where", args=(test, none, _)) if known(none) == known(axis.lo) == 0:
            return test
    return None


def _branch(kernel: Kernel, test: Expr, kept: Mapping[Expr, Load], holds: bool) -> Kernel:
    def rule(node: Expr) -> Expr:
        match node:
            case Reduce(op="sum", dtype="f32", axis=axis) if _skip(axis) is test:
                return const(0.0)
        return node

    chosen = {test: holds, apply("not", test): not holds}
    chosen |= {kept[x]: value for x, value in chosen.items() if x in kept}
    made = map_kernel(kernel, rewriter(rule)) if holds else kernel
    made = settled(map_kernel(made, rewriter(given={x: const(y) for x, y in chosen.items()})), {})
    guard = kept[test] if holds else apply("not", kept[test])
    return replace(only_when(made, {}, also=(guard,)), guard=guard)
