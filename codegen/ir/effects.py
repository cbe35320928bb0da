"""Where the vars of a loop can affect a result, as far as is known before the loop begins."""

from collections.abc import Collection
from functools import cache

from codegen.ir.build import apply, chain, const
from codegen.ir.maths import Apply, Expr, For, Index, Kernel, State
from codegen.ir.walk import either, expressions, find, flatten, statements, stores

_ALWAYS, _NEVER = const(True), const(False)


def takes_effect(kernel: Kernel, loop: For, outer: Collection[Index]) -> Expr:
    """A condition on the `outer` indices. Where it is false, no store depends on those vars."""
    fed = _fed(kernel, loop)

    def given(test: Expr, then: Expr, holds: bool = True) -> Expr:
        parts = flatten("and" if holds else "or", test)
        parts = [x for x in parts if x.free <= set(outer) and not find(State, x)]
        tests = [x if holds else apply("not", x) for x in parts]
        if then is _NEVER:
            return then
        return chain("and", tests if then is _ALWAYS else [*tests, then], True)

    @cache
    def uses(node: Expr) -> Expr:
        match node:
            case State() if node.loop.order in fed:
                return _ALWAYS
            case Apply(op="where", args=(test, a, b)):
                return either([uses(test), given(test, uses(a)), given(test, uses(b), holds=False)])
        return either(map(uses, node.operands))

    loops = (x for x in statements(kernel.body) if isinstance(x, For))
    found = [uses(x.index) for x in loops]
    for store in stores(kernel):
        used = either(map(uses, expressions(store)))
        found.append(given(store.when, used) if store.when else used)
    return either(found)


def _fed(kernel: Kernel, loop: For) -> set[int]:
    """The loops, by order, whose vars may hold something of this one's."""
    loops = [x for x in statements(kernel.body) if isinstance(x, For)]
    read = {x.index.order: {s.loop.order for s in find(State, *expressions(x))} for x in loops}
    fed = {loop.index.order}
    while more := {order for order, sources in read.items() if sources & fed} - fed:
        fed |= more
    return fed
