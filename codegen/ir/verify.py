"""What holds of the Math IR between any two passes. A breach is the compiler's own fault."""

from collections.abc import Iterable, Iterator

from codegen.ir.codes import Byte
from codegen.ir.derived import Dot, Weight, carried, weight_of
from codegen.ir.maths import (
    Apply,
    Cast,
    Expr,
    For,
    Index,
    Kernel,
    Load,
    Over,
    Reduce,
    Scan,
    Statement,
    Store,
    Tensor,
)
from codegen.ir.op import Op
from codegen.ir.operators import OPERATORS, is_internal
from codegen.ir.walk import expressions, find, nodes, ordered, reads, roots, stores, writes

_INTEGERS = ("i32", "i64")


class Malformed(AssertionError):
    """The message names the pass, and each rule that its result breaks."""


class Verifier:
    """A planner's `trace`. It is given the op as written, and then the result of each pass."""

    def __init__(self) -> None:
        self._written: Op | None = None

    def __call__(self, step: str, op: Op) -> None:
        self._written = self._written or op
        if found := list(dict.fromkeys(breaches(op, self._written))):
            raise Malformed(f"after {step}: " + "; ".join(found))


def breaches(op: Op, written: Op) -> Iterator[str]:
    for kernel in op.kernels:
        found = [*_scopes(kernel), *_weights(kernel)]
        found += [problem for node in nodes(*roots(kernel)) if (problem := _typing(node))]
        yield from (f"in `{kernel.name}`, {problem}" for problem in found)
    yield from _tensors(op, written)


def _scopes(kernel: Kernel) -> Iterator[str]:
    """Each index and each var is used only where it has a value."""
    for place, index in enumerate(kernel.parallel):
        yield from _unbound(index.range_free, kernel.parallel[:place], f"the range of {index.name}")
    for value in [*(p.value for p in kernel.positions), *filter(None, [kernel.guard])]:
        yield from _unbound(value.free, kernel.parallel, "its header")
    yield from _block(kernel.body, list(kernel.parallel), [])


def _block(body: Iterable[Statement], outer: list[Index], ended: list[Index]) -> Iterator[str]:
    ended = list(ended)
    for statement in body:
        if isinstance(statement, Store):
            axes = [i for at in statement.subscripts for i in at.free if i.role == "axis"]
            used = expressions(statement)
            yield from _uses(used, [*outer, *axes], ended, f"the store to {statement.tensor.name}")
        elif isinstance(statement, For):
            index, where = statement.index, f"the loop over {statement.index.name}"
            inner = [s.index for s in statement.body if isinstance(s, For)]
            yield from _uses(index.operands, outer, ended, where)
            for carry in statement.carries:
                held = [*outer, *(i for i in carry.state.along if i.role == "axis")]
                yield from _uses([carry.first], held, ended, where)
                yield from _uses([carry.update], [*held, index], [*ended, *inner], where)
                if {carry.first.dtype, carry.update.dtype} != {carry.state.dtype}:
                    yield f"the var {carry.state.name} changes its type"
            yield from _block(statement.body, [*outer, index], ended)
            ended.append(index)


def _uses(
    values: Iterable[Expr], bound: list[Index], ended: list[Index], where: str
) -> Iterator[str]:
    for value in values:
        yield from _unbound(value.free.union(*(i.range_free for i in value.free)), bound, where)
        for state in carried(value):
            if state.loop.order not in [loop.order for loop in (ended if state.final else bound)]:
                yield f"{where} reads the var {state.name} where it has no value"


def _unbound(used: Iterable[Index], bound: Iterable[Index], where: str) -> Iterator[str]:
    for index in ordered(set(used) - set(bound)):
        yield f"{where} uses {index.full_name}, which is not bound there"


def _weights(kernel: Kernel) -> Iterator[str]:
    """A Weight is a factor of a sum over its axis, and never part of a stored value."""
    for store in stores(kernel):
        open_nodes = nodes(*expressions(store), enter=lambda node: not isinstance(node, Over))
        if any(isinstance(node, Weight) for node in open_nodes):
            yield "a weight stands outside a sum"
    for node in find(Over, *roots(kernel)):
        if not isinstance(node, Weight) and weight_of(node) and node.op not in ("sum", "dot"):
            yield f"a weight stands in a `{node.op}`"


def _typing(node: Expr) -> str | None:
    match node:
        case Apply(op=op) if not _is_typed(node):
            return f"`{op}` makes {node.dtype} of {', '.join(arg.dtype for arg in node.args)}"
        case Byte() if node.dtype == "i32" and _fits(node):
            return None
        case Load(tensor=tensor) if node.dtype != tensor.type.compute or not _fits(node):
            return f"a load does not fit {tensor.name}"
        case Cast(type=type) if node.dtype != type.compute:
            return f"a cast to {type.name} gives {node.dtype}"
        case Index() if not all(x.dtype in _INTEGERS for x in (node, *node.operands)):
            return f"the range of {node.name} is not of integers"
        case Dot() if node.axis.role == "parallel" and node.body.dtype == node.dtype:
            return None  # one tile's share of a `+=`
        case Over() if node.axis.role != "axis" and node.axis.variant != "each":
            return f"`{node.op}` runs over the {node.axis.role} index {node.axis.name}"
        case Reduce() | Scan() | Weight() | Dot() if node.body.dtype != node.dtype:
            return f"`{node.op}` makes {node.dtype} of {node.body.dtype}"
    return None


def _fits(access: Load | Store) -> bool:
    integers = all(at.dtype in _INTEGERS for at in access.subscripts)
    return integers and len(access.subscripts) == len(access.tensor.shape)


def _is_typed(node: Apply) -> bool:
    row, given = OPERATORS[node.op], [arg.dtype for arg in node.args]
    if len(given) != row.arity or is_internal(node.op):
        return len(given) == row.arity
    if row.typing == "compare":
        return node.dtype == "bool" and given[0] == given[1] != "bool"
    if row.typing == "select":
        return given == ["bool", node.dtype, node.dtype]
    if row.typing == "fixed":
        return set(given) == {row.takes} and node.dtype == row.gives
    if row.typing == "shift":
        return given[0] == node.dtype and all(dtype in _INTEGERS for dtype in given)
    kinds = {"number": (*_INTEGERS, "f32"), "float": ("f32",), "logic": ("bool",)}
    allowed = kinds.get(row.typing, _INTEGERS)
    return set(given) == {node.dtype} and node.dtype in allowed


def _tensors(op: Op, written: Op) -> Iterator[str]:
    """A load gives what its kernel in the spec began with, even once passes have divided that."""
    ready = {tensor for tensor in op.tensors if tensor.role in ("in", "inout")}
    ready |= {tensor for tensor in op.tensors if tensor.updated and tensor.zeroed}
    changed: set[Tensor] = set()  # by the earlier pieces of this kernel
    for kernel in op.kernels:
        # One that packs what was staged keeps the other half of a byte, whatever that holds.
        kept = [x for x in writes(kernel) if x.type.packed and kernel.origin is not None]
        for tensor in (tensor for tensor in reads(kernel) if tensor not in kept):
            own = not tensor.in_place and tensor in writes(kernel)
            if tensor not in ready or tensor in changed or own:
                yield f"`{kernel.name}` reads {tensor.name}, which does not hold what it should"
        for store in stores(kernel):
            if store.tensor not in op.tensors or store.tensor.role == "in" or not _fits(store):
                yield f"`{kernel.name}` may not make its store to {store.tensor.name}"
        ready.update(writes(kernel))
        changed.update(set(writes(kernel)) & set(written.tensors))
        if any(kernel.name == whole.name for whole in written.kernels):
            changed.clear()
