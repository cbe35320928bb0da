"""Ends a loop where its tensors end, since there is no room for the states of further steps.

Such a step loads zeros and stores nothing. So it matters only to a var that is read later, and if
it merely scales that, all of them together are a power.
"""

from dataclasses import replace

from codegen.ir.bounds import at_most
from codegen.ir.build import apply, const, convert, known, load
from codegen.ir.maths import Apply, Carry, Cast, Expr, For, Index, Kernel, Load, Reduce, State
from codegen.ir.op import Op
from codegen.ir.walk import Rewrite, find, map_kernel, rewriter, roots, statements, stores
from codegen.passes.chunks.form import ONE, ZERO, Obstacle, affine
from codegen.passes.chunks.staging import spanned


def without_overruns(op: Op) -> Op:
    """The same results. A loop whose further steps do more than that stays as it is."""
    return replace(op, kernels=tuple(map(_ended, op.kernels)))


def _ended(kernel: Kernel) -> Kernel:
    loops = [x for x in statements(kernel.body) if isinstance(x, For)]
    if len(loops) != 1 or loops[0].index.fixed or not spanned(loops[0]):
        return kernel
    loop, index, size = loops[0], loops[0].index, spanned(loops[0])[0][1]
    made = (load(x.tensor, *x.subscripts) for x in stores(replace(kernel, body=loop.body)))
    if not all(_ends_at(x, index, size) for x in made):
        return kernel
    idle, read = _idle(index, size), find(State, *roots(kernel))
    early = apply("sub", apply("min", index.hi, 0), index.lo)
    late = apply("sub", index.hi, apply("max", index.lo, size))
    is_early, carries, lasts = not at_most(0, index.lo), list[Carry](), dict[Expr, Expr]()
    for carry in loop.carries:
        last, factor = replace(carry.state, final=True), _factor(carry, idle)
        if last in read:
            if factor is None:
                return kernel
            lasts[last] = _scaled(last, factor, late)
        is_early = is_early and factor is not None
        carries.append(replace(carry, first=_scaled(carry.first, factor or ONE, early)))
    lo = convert(apply("max", index.lo, 0), index.dtype) if is_early else index.lo
    ended = replace(index, lo=lo, hi=convert(apply("min", index.hi, size), index.dtype))
    begun = replace(loop, carries=tuple(carries)) if is_early else loop
    kernel = replace(kernel, body=tuple(begun if x is loop else x for x in kernel.body))
    return map_kernel(map_kernel(kernel, rewriter(given=lasts)), rewriter(given={index: ended}))


def _scaled(value: Expr, factor: Expr, steps: Expr) -> Expr:
    if known(factor) == 1:
        return value
    power = apply("where", apply("gt", steps, 0), apply("pow", factor, steps), 1.0)
    return apply("mul", value, power)


def has_room(kernel: Kernel) -> bool:
    """Whether a kernel's only loop keeps within a tensor, where no two programs' ranges overlap
    unless their stores collide."""
    loops = [x for x in statements(kernel.body) if isinstance(x, For)]
    if len(loops) != 1 or not spanned(loops[0]):
        return False
    index, (access, size) = loops[0].index, spanned(loops[0])[0]

    def is_apart(element: Load) -> bool:
        return any(x.free & index.range_free for x in element.subscripts if x is not index)

    plain = (x for x in stores(replace(kernel, body=loops[0].body)) if not (x.add or x.when))
    made = (load(x.tensor, *x.subscripts) for x in plain if x.tensor.when is None)
    collide = any(_ends_at(x, index, size) and not is_apart(x) for x in made)
    within = at_most(0, index.lo) and at_most(index.hi, size)
    return within and (collide or is_apart(access) or not index.range_free)


def _ends_at(element: Load, index: Index, size: Expr) -> bool:
    return (index, size) in zip(element.subscripts, element.tensor.shape, strict=True)


def _idle(index: Index, size: Expr) -> Rewrite:
    """Gives a value as it is where the index lies outside the size."""

    def fold(node: Expr) -> Expr:
        zero = convert(const(0), node.dtype)
        match node:
            case Load() if _ends_at(node, index, size):
                return zero
            case Cast(value=x) | Reduce(op="sum", body=x) if known(x) == 0:
                return x if x.dtype == node.dtype else convert(x, node.dtype)
            case Apply(op="mul", args=args) if 0 in map(known, args):
                return zero
            case Apply(op="where", args=(test, a, b)) if a is b or known(test) is not None:
                return a if known(test) else b
            case Apply(op=op, args=args) if None not in map(known, args):
                return apply(op, *args)
        return node

    return rewriter(fold)


def _factor(carry: Carry, idle: Rewrite) -> Expr | None:
    """What each further step multiplies a var by, if that is all that it does."""
    state = carry.state
    try:
        form = affine(idle(carry.update), [state], lambda x: bool(find(State, x)), state.name)
    except Obstacle:
        return None
    factor, added = (idle(form.get(x, ZERO)) for x in (state, None))
    is_steady = state.loop not in find(Index, factor)
    return factor if state.dtype == "f32" and known(added) == 0 and is_steady else None
