"""The ways in which devices can share a call, each running the whole op on its own part.

Before:
    in  a: f32[M, K]
    in  b: f32[K, N]
    out c: f32[M, N]
    kernel k {
      parallel m in M, n in N {
        axis k in K
        c[m, n] = sum(k: a[m, k] * b[k, n]) / N
      }
    }

After:
    M  a[0], c[0]
    K  a[1], b[0]; partial sums: c
    N  replicated, since line 8 uses the value of N

Gradients need no rules of their own. That of a sharded input is sharded alike, and that of a
replicated one is a partial sum.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, product

from codegen.ir.build import apply
from codegen.ir.evaluate import evaluate, picked
from codegen.ir.maths import Apply, Const, Expr, Index, Load, Symbol, Tensor
from codegen.ir.op import Op, gradient_name
from codegen.ir.walk import find, map_kernel, rewriter, roots
from codegen.plan.sharding.proof import Rule, prove
from codegen.plan.sharding.sizes import PARTS, Refused

__all__ = ["PARTS", "Rule", "Sharding", "sharding"]

_MOST_OPTIONS = 2
_MOST_PAIRED = 12


@dataclass(frozen=True)
class Sharding:
    rules: tuple[Rule, ...]
    refusals: Mapping[str, str]  # why each size that is in no rule stays whole


def sharding(op: Op) -> Sharding:
    """Requires the op as written. It tries each size, and then pairs of those that are left."""
    rules, refusals = list[Rule](), dict[str, str]()
    forms = list(_forms(op))

    def attempt(*sizes: Symbol) -> None:
        for form, settled in forms:
            try:
                rule = _trainable(op, prove(form, sizes))
            except Refused as refusal:
                refusals.setdefault(sizes[0].name, str(refusal))
                continue
            rules.append(replace(rule, options=settled))
            if not settled:
                return

    def left() -> list[Symbol]:
        return [size for size in op.sizes if not any(size in rule.sizes for rule in rules)]

    for size in op.sizes:
        attempt(size)
    for pair in combinations(left()[:_MOST_PAIRED], 2):
        attempt(*pair)
    return Sharding(tuple(rules), {size.name: refusals[size.name] for size in left()})


def _forms(op: Op) -> Iterator[tuple[Op, tuple[Expr, ...]]]:
    """The op, and then the op for each value of the options that its ranges and shapes use."""
    yield op, ()
    extents: list[Expr] = [size for tensor in op.tensors for size in tensor.shape]
    extents += (x for kernel in op.kernels for x in find(Index, *roots(kernel)))
    options = [x for x in find(Symbol, *extents) if x.kind == "option"][:_MOST_OPTIONS]
    for values in product((False, True), repeat=len(options)) if options else ():
        settings = dict(zip(options, values, strict=True))
        tests = tuple(x if value else apply("not", x) for x, value in settings.items())
        yield _settled(op, {x.name: value for x, value in settings.items()}), tests


def _settled(op: Op, options: Mapping[str, bool]) -> Op:
    def is_absent(tensor: Tensor) -> bool:
        return tensor.when is not None and evaluate(tensor.when, options) is False

    def fold(node: Expr) -> Expr:
        match node:
            case Apply(op="where", args=(test, _, _)) if test.sized:
                return picked(node, options)
            case Load(tensor=tensor) if is_absent(tensor):
                return Const(node.dtype, 0)
        return node

    rewrite = rewriter(fold)
    return replace(
        op,
        tensors=tuple(replace(x, shape=tuple(map(rewrite, x.shape))) for x in op.tensors),
        kernels=tuple(map_kernel(kernel, rewrite) for kernel in op.kernels),
    )


def _trainable(op: Op, rule: Rule) -> Rule:
    """The rule, if the devices' own backward passes add up to the op's."""
    if op.gradient is None:
        return rule
    for result in op.outputs:
        if result.type.has_gradient and rule.place(result.name) is None:
            raise Refused(f"each device would count the whole gradient of {result.name}")
    if backward := op.gradient.backward:
        _check_backward(op, rule, backward)
    return rule


def _check_backward(op: Op, rule: Rule, backward: Op) -> None:
    """One that is written by hand may compute anything, so it has to shard in the same way."""
    wanted = {x.name: rule.place(x.name) for x in op.tensors}
    wanted |= {gradient_name(x.name): rule.dims.get(x.name) for x in op.outputs}
    wanted |= {gradient_name(x.name): rule.dims.get(x.name, "+") for x in op.inputs}
    cut = (x.shape[dim] for x in backward.inputs if isinstance(dim := wanted.get(x.name), int))
    sizes = tuple(x for x in find(Symbol, *cut) if x in backward.sizes)
    try:
        theirs = prove(backward, sizes)
    except Refused as refusal:
        raise Refused(f"in {backward.name}, {refusal}") from None
    shared = (*backward.inputs, *backward.outputs)
    alike = all(theirs.place(x.name) == wanted.get(x.name) for x in shared)
    if not alike or theirs.conditions:
        raise Refused(f"{backward.name} does not shard in the same way")
