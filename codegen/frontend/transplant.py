"""Puts other tensors, types and numbers in the place of an op's own, in any part of its IR.

The parts were typed in their own op, and keep those types: a number that replaces a size or a
scalar argument does not change what `**` or an overflow means.
"""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from codegen.diagnostics import Span
from codegen.frontend.settled import folded
from codegen.ir import build
from codegen.ir.maths import (
    Cast,
    Expr,
    Index,
    Kernel,
    Load,
    Reduce,
    Solve,
    Store,
    Symbol,
    Tensor,
    TypeIs,
)
from codegen.ir.types import Type

Item = TypeVar("Item")


class Transplant:
    """The tables go by name, and hold all that is needed before a part that uses it is given."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        self.types: dict[str, Type] = {}
        self.values: dict[str, Expr] = {}
        self.precisions: dict[str | None, str] = {}  # None is for sums that name no line
        self.first_order = 0
        self.made: dict[Expr, Expr] = {}

    def __call__(self, item: Item) -> Item:
        return cast(Item, self._any(item))

    def parts(self, item: Item) -> Item:
        """A dataclass, with each of its fields transplanted."""
        whole: Any = item
        changed = {x.name: self._any(getattr(item, x.name)) for x in fields(whole)}
        return cast(Item, replace(whole, **changed))

    def element(self, old: Load) -> tuple[Load, Expr | None]:
        """With what must hold for it to be inside the tensor, if its subscripts cannot say."""
        tensor, at = self(old.tensor), list(self(old.subscripts))
        if len(at) > len(tensor.shape):
            return build.load(tensor, *at[1:]), folded(build.apply("eq", at[0], 0))
        for size in reversed(leading_dims(old.tensor, tensor)[1:]):
            at[:1] = [build.apply(op, at[0], size) for op in ("floordiv", "mod")]
        return build.load(tensor, *at), None

    def _any(self, item: object) -> object:
        match item:
            case Expr():
                if item not in self.made:
                    self.made[item] = self._node(item)
                return self.made[item]
            case Tensor():
                return self.tensors.get(item.name, item)
            case Type():
                return self.types.get(item.name, item) if item.generic else item
            case tuple():
                return tuple(map(self._any, item))
            case Store():
                return self._store(item)
            case Kernel(sites=sites):  # a site stays a load, even where its value is known
                sites = tuple((self.element(load)[0], span) for load, span in sites)
                return replace(self.parts(replace(item, sites=())), sites=sites)
        return self.parts(item) if is_dataclass(item) and not isinstance(item, Span) else item

    def _node(self, old: Expr) -> Expr:
        if isinstance(old, Symbol):
            return self.values.get(old.name, old)
        if isinstance(old, Load):
            return self._load(old)
        node = self.parts(old)
        match node:
            case Index():
                return replace(node, order=node.order + self.first_order)
            case Reduce(op="sum", precision=line) | Solve(precision=line):
                return replace(node, precision=self.precisions.get(line, line))
            case Cast(type=type) if type != cast(Cast, old).type:
                kept = type.name == node.value.dtype == "i32"  # it wraps
                made = Cast("i32", type, node.value) if kept else build.cast(type, node.value)
                return build.convert(made, old.dtype)
            case TypeIs(type=type, option=option) if type.options == (option,):
                return build.const(True)
            case TypeIs(type=type, option=option) if option not in type.options:
                return build.const(False)
        return node if node is old else folded(node)

    def _load(self, old: Load) -> Expr:
        """An i32 is widened where the op took any integer."""
        (load, inside), zero = self.element(old), build.convert(build.const(False), old.dtype)
        if load.tensor.when is build.const(False):
            return zero
        value = build.convert(load, old.dtype)
        return build.apply("where", inside, value, zero) if inside else value

    def _store(self, old: Store) -> Store:
        target, inside = self.element(build.load(old.tensor, *old.subscripts))
        tests = [x for x in (self(old.when), inside) if x and x is not build.const(True)]
        when = build.chain("and", tests, True) if tests else None
        value = self(old.value)
        return replace(
            old, tensor=target.tensor, subscripts=target.subscripts, value=value, when=when
        )


def leading_dims(theirs: Tensor, ours: Tensor) -> tuple[Expr, ...]:
    """Those of `ours` that an op sees as the one `*M` of `theirs`."""
    return ours.shape[: len(ours.shape) - len(theirs.shape) + 1] if theirs.leading else ()
