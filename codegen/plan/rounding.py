"""Finds the 16-bit types to which products round their operands, on the way to each tensor."""

import math
from collections.abc import Iterator, Mapping

from codegen.ir.build import known
from codegen.ir.derived import Dot
from codegen.ir.maths import Apply, Cast, Expr, For, Kernel, Load, State, Store
from codegen.ir.op import Op
from codegen.ir.types import STORED, Stored
from codegen.ir.walk import expressions, nodes, statements, stores
from codegen.plan.precision import allowed, mode_of

_HALVES = ("f16", "bf16")
_PASS_ON = ("neg", "abs", "min", "max", "where")  # operators that give one of their operands


def roundings(op: Op, types: Mapping[str, str]) -> dict[str, set[str]]:
    """By the name of each tensor that is written. Requires an op that has its dots.

    Each product has the first mode of its `precision` line. A cast or a store is the spec's own
    rounding, which the reference makes too, and does not count.
    """
    found: dict[str, set[str]] = {}
    for kernel in op.kernels:
        earlier = dict(found)
        for store in stores(kernel):
            met = set(found.get(store.tensor.name, ()))
            for node in _sources(kernel, store):
                if isinstance(node, Load):
                    met |= earlier.get(node.tensor.name, set())
                elif isinstance(node, Dot) and (mode := _mode(op, node, types)) in _HALVES:
                    exact = all(_fits(x, mode, types) for x in (node.body, node.right))
                    met |= set() if exact else {mode}
            found[store.tensor.name] = met
    return found


def _sources(kernel: Kernel, store: Store) -> Iterator[Expr]:
    """All that a store is computed from, through vars too."""
    loops = (loop for loop in statements(kernel.body) if isinstance(loop, For))
    carries = {(x.state.name, x.state.loop): x for loop in loops for x in loop.carries}
    waiting = expressions(store)
    while waiting:
        for node in nodes(waiting.pop()):
            yield node
            if isinstance(node, State) and (carry := carries.pop((node.name, node.loop), None)):
                waiting += [carry.first, carry.update]


def _mode(op: Op, dot: Dot, types: Mapping[str, str]) -> str:
    mode, wanted = mode_of(dot.product), allowed(op, dot.product.precision)[0]
    default = dict(mode.defaults)[tuple(type.resolve(types) for type in mode.types)]
    return wanted if default == "f32" or wanted == "ieee" else default


def _fits(operand: Expr, half: str, types: Mapping[str, str]) -> bool:
    """Whether a 16-bit type holds every value of an operand."""
    bits = STORED[half].significand or 0

    def passes_on(node: Expr) -> bool:
        if isinstance(node, Cast):
            return node.type.resolve(types) == "f32"
        return isinstance(node, Apply) and node.op in _PASS_ON and node.dtype != "bool"

    def is_held(node: Expr) -> bool:
        if (number := known(node)) is not None:
            return math.isfinite(number) and (math.frexp(number)[0] * 2**bits).is_integer()
        if isinstance(node, Load | Cast):
            name = (node.tensor if isinstance(node, Load) else node).type.resolve(types)
            return name == half or _is_narrower(STORED[name], bits)
        return node.dtype == "bool"

    return all(passes_on(node) or is_held(node) for node in nodes(operand, enter=passes_on))


def _is_narrower(row: Stored, bits: int) -> bool:
    if row.values:
        return max(-row.values.start, row.values.stop) <= 1 << bits
    return row.bytes < 2
