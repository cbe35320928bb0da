"""Shows that an op, run on a part of some sizes, gives that part of its results or a partial sum.

A device numbers its part from 0 and sees only its own length. So a cut index may do nothing but
pick elements along sharded dimensions, and a sharded size nothing but bound such an index.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from codegen.ir.algebra import polynomial
from codegen.ir.build import apply, known, load
from codegen.ir.codes import held_shape
from codegen.ir.maths import (
    Apply,
    Expr,
    For,
    Index,
    Kernel,
    Load,
    Over,
    Reduce,
    State,
    Statement,
    Store,
    Symbol,
    Tensor,
)
from codegen.ir.op import Op
from codegen.ir.walk import nodes
from codegen.plan.sharding.sizes import Refused, Sizes

# A value is the same on all devices (None), varies along one cut index, or is a partial sum ("+").
Spread = Index | Literal["+"] | None

_SUMMED = {"f32": {"f32", "f16", "bf16"}, "i32": {"i32"}}  # the types that can hold a partial sum


@dataclass(frozen=True)
class Rule:
    """Tensors that it does not name are replicated."""

    sizes: tuple[Symbol, ...]
    dims: Mapping[str, int]  # the sharded dimension, by tensor
    partial: tuple[str, ...]
    conditions: tuple[Expr, ...]  # on the sizes and PARTS. With none, the parts may be unequal.
    options: tuple[Expr, ...] = ()  # further conditions

    def place(self, name: str) -> int | str | None:
        return "+" if name in self.partial else self.dims.get(name)


def prove(op: Op, sharded: tuple[Symbol, ...]) -> Rule:
    """Raises Refused."""
    sizes = Sizes(sharded)
    proof = _Proof(op, sizes)
    for kernel in op.kernels:
        proof.kernel(kernel)
    for scalar in op.scalars:
        if scalar.default and sizes.mentioned(scalar.default):
            raise Refused(f"the default of {scalar.name} uses it")
    for require in (x for x in op.requires if sizes.mentioned(x.condition)):
        if not require.condition.sized:
            raise Refused(f"line {require.span.line} compares it with an argument")
        sizes.assume_of_part(require.condition)
    partial = tuple(name for name, spread in proof.held.items() if spread)
    rule = Rule(sharded, proof.dims, partial, sizes.conditions)
    if all(rule.place(x.name) is None for x in op.tensors if x.role in ("out", "inout")):
        raise Refused("no result depends on it")
    cut = [x for x in op.tensors if x.role != "tmp" and x.name in rule.dims]
    starred = {x.leading and rule.dims[x.name] == 0 for x in cut}
    if True in starred and (False in starred or rule.conditions):
        raise Refused("the order of its leading dimensions matters")
    return rule


class _Proof:
    def __init__(self, op: Op, sizes: Sizes) -> None:
        self._sizes, self._line = sizes, 0
        self._shapes = {x.name: x.shape for x in op.tensors}
        self._spreads: dict[Expr, Spread] = {}
        self.dims = {x.name: dim for x in op.tensors for dim in self._sharded_dims(x)}
        self.held: dict[str, Spread] = {}  # what each tensor without a sharded dimension holds

    def _sharded_dims(self, tensor: Tensor) -> list[int]:
        sizes = self._sizes
        dims = [dim for dim, length in enumerate(tensor.shape) if not sizes.is_fixed(length)]
        if tensor.when and not sizes.is_fixed(tensor.when):
            raise Refused(f"it decides whether there is a {tensor.name}")
        if dims and (tensor.sizes or tensor.is_sizes or tensor.listed and dims[0] == 0):
            raise Refused(f"{tensor.name} is a list along it")
        if len(dims) > 1:
            raise Refused(f"{tensor.name} has it in two dimensions")
        if dims and not all(sizes.shrinks(x[dims[0]]) for x in (tensor.shape, held_shape(tensor))):
            raise Refused(f"dimension {dims[0]} of {tensor.name} is not in proportion to it")
        return dims

    def _refused(self, problem: str) -> Refused:
        return Refused(f"line {self._line} {problem}")

    def kernel(self, kernel: Kernel) -> None:
        self._line = kernel.span.line
        tests = [x for p in kernel.positions for x in (load(p.ids, *p.indices), p.value)]
        tests += [kernel.guard] if kernel.guard else []
        spreads = [*map(self._along, kernel.parallel), *map(self._value, tests)]
        self._block(kernel.body, self._joined(spreads))

    def _block(self, body: Iterable[Statement], around: Spread) -> None:
        for statement in body:
            self._line = statement.span.line
            if isinstance(statement, Store):
                self._store(statement, around)
            elif isinstance(statement, For):
                inside = self._joined([around, self._along(statement.index)])
                for carry in statement.carries:
                    values = map(self._value, (carry.state, carry.first, carry.update))
                    if self._joined(values) != self._value(carry.state):
                        raise self._refused("carries a var across it")
                self._block(statement.body, inside)

    def _store(self, store: Store, around: Spread) -> None:
        tensor, value = store.tensor, self._value(store.value)
        when = self._value(store.when) if store.when else None
        place = self._joined([around, self._address(tensor, store.subscripts), when])
        spread = value if value == "+" and place is None else self._joined([place, value])
        if tensor.name in self.dims:
            return
        if isinstance(spread, Index) and not store.add:
            raise self._refused(f"stores to {tensor.name}, which does not lie along it")
        if spread:
            if tensor.in_place:
                raise self._refused(f"sums over it into {tensor.name}, which is updated in place")
            if not set(tensor.type.options) <= _SUMMED.get(store.value.dtype, set()):
                raise self._refused(f"converts a sum over it to {tensor.type.name}")
        held: Spread = "+" if spread else None
        if self.held.setdefault(tensor.name, held) != held:
            raise self._refused(f"mixes a sum over it with other values in {tensor.name}")

    def _address(self, tensor: Tensor, subscripts: tuple[Expr, ...]) -> Spread:
        dim = self.dims.get(tensor.name)
        spreads = [self._value(x) for at, x in enumerate(subscripts) if at != dim]
        if dim is None:
            return self._joined(spreads)
        if not (found := self._sizes.position(subscripts[dim])):
            raise self._refused(f"may reach into another device's part of {tensor.name}")
        index, length = found
        if polynomial(length) != polynomial(whole := self._shapes[tensor.name][dim]):
            equal = apply("eq", length, whole)
            self._sizes.assume(
                apply("or", apply("not", tensor.when), equal) if tensor.when else equal
            )
        return self._joined([index, *spreads])

    def _along(self, index: Index) -> Spread:
        """Of something that varies with an index, and does not use its value."""
        return index if self._sizes.is_cut(index) else self._value(index)

    def _joined(self, spreads: Iterable[Spread]) -> Spread:
        found = set(spreads) - {None}
        if "+" in found:
            raise self._refused("needs the whole of a sum over it")
        if len(found) > 1:
            raise self._refused("runs over it with two indices")
        return found.pop() if found else None

    def _value(self, root: Expr) -> Spread:
        def is_open(node: Expr) -> bool:
            plain = not isinstance(node, Load | Over | State | Index)
            return plain and node not in self._spreads and not self._sizes.is_ratio(node)

        for node in nodes(root, enter=is_open):
            if node not in self._spreads:
                self._spreads[node] = self._spread(node)
        return self._spreads[root]

    def _spread(self, node: Expr) -> Spread:
        match node:
            case Symbol() if node in self._sizes.sharded:
                raise self._refused(f"uses the value of {node.name}")
            case Index() if self._sizes.is_cut(node):
                raise self._refused(f"uses the value of {node.name}")
            case Index(role="for") if self._sizes.shrinks(node.hi):
                raise self._refused("steps through it in order")
            case Apply() if self._sizes.is_ratio(node):
                return None
            case Apply():
                return self._applied(node)
            case Load():
                return self._loaded(node)
            case State():
                return self._joined(map(self._along, (node.loop, *node.along)))
            case Over():
                return self._folded(node)
        return self._joined(map(self._value, node.operands))

    def _applied(self, node: Apply) -> Spread:
        """What is linear in its partial sums is one itself."""
        spreads = [self._value(x) for x in node.args]
        terms = [s == "+" or known(x) == 0 for x, s in zip(node.args, spreads, strict=True)]
        match node.op, spreads:
            case ("neg", ["+"]) | ("mul" | "div", ["+", None]) | ("mul", [None, "+"]):
                return "+"
            case "add" | "sub", ["+", "+"]:
                return "+"
            case "where", [None, *sides] if "+" in sides and all(terms[1:]):
                return "+"
        return self._joined(spreads)

    def _loaded(self, node: Load) -> Spread:
        tensor, place = node.tensor, self._address(node.tensor, node.subscripts)
        if tensor.name in self.dims or not self.held.setdefault(tensor.name, None):
            return place
        if place or tensor.type.options != ("f32",):
            raise self._refused(f"needs the whole of {tensor.name}, a sum over it")
        return "+"

    def _folded(self, node: Over) -> Spread:
        is_sum = isinstance(node, Reduce) and node.op == "sum"
        if self._sizes.is_cut(node.axis):
            if not is_sum:
                raise self._refused(f"takes a `{node.op}` along it")
            self._joined([node.axis, self._value(node.body)])
            return "+"
        spreads = [self._value(x) for x in node.operands]
        return "+" if is_sum and spreads == [None, "+"] else self._joined(spreads)
