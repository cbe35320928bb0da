"""Keeps a value in a tensor, so that it is not computed again: in the forward pass, or in a kernel
of the backward pass that runs first."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache

from codegen.gradients.flows import has_product, inside, is_product
from codegen.gradients.folds import reversal, weighted
from codegen.gradients.nests import Nest, Slot, is_long
from codegen.gradients.pieces import Workshop
from codegen.ir.algebra import same_range
from codegen.ir.build import apply, convert, load, reduce, whole_number
from codegen.ir.maths import (
    At,
    Cast,
    Expr,
    Index,
    Kernel,
    Let,
    Load,
    Over,
    Rank,
    Reduce,
    Row,
    Scan,
    Solve,
    Store,
)
from codegen.ir.types import TYPES, Type
from codegen.ir.walk import find, nodes, reached, rebuild, roots, statements, stores, substitute
from codegen.passes.spread import spread, spreadable


def top_down(root: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """Rewrites the outermost nodes that `rule` has a value for. It leaves ranges alone."""

    @cache
    def visit(node: Expr) -> Expr:
        if isinstance(node, Index):
            return node
        return rule(node) or rebuild(node, tuple(map(visit, node.operands)))

    return visit(root)


def stored_as(node: Expr) -> Type:
    if isinstance(node, Cast) and node.type.may_be_half:
        return node.type
    return TYPES["i64" if node.dtype == "i32" and not isinstance(node, Rank) else node.dtype]


@dataclass
class Keeper:
    """For the values of one nest of a kernel."""

    shop: Workshop
    kernel: Kernel
    nest: Nest
    saves: bool  # whether the forward kernel may store more
    _kept: dict[Expr, Expr] = field(default_factory=dict)

    def slot(self, node: Expr) -> Slot | None:
        slot = self.nest.slot(node.free) if self.nest.is_small(node, self.shop.op) else None
        return slot if slot and self.nest.dispels(slot.doubts) else None

    def stored(self, node: Expr, slot: Slot) -> tuple[Store, Expr]:
        """A store of the value to a new `tmp`, and the load that gives it back."""
        lets = (
            x.name for x in statements(self.kernel.body) if isinstance(x, Let) and x.value is node
        )
        name = next(lets, None) or getattr(getattr(node, "value", node), "op", "value")
        name = (
            name
            if name.isalpha() and name not in ("mul", "add", "sub", "div", "where")
            else "value"
        )
        tensor = self.shop.tmp(f"{self.kernel.name}_{name}", stored_as(node), slot.shape)
        back: Expr = load(tensor, *slot.subscripts)
        back = whole_number(back) if back.dtype != node.dtype else back
        return Store(tensor, slot.subscripts, node, span=self.kernel.span), back

    def with_saved(self, value: Expr) -> Expr:
        """Loads the small results of matrix products, which the forward kernel then stores."""
        forward = set(nodes(*roots(self.kernel)))
        softmaxes = [x for x in find(Scan, value) if x.op == "softmax" and has_product(x)]
        totals = {x: reduce("logsumexp", x.axis, x.body) for x in softmaxes}
        forward |= {total for total in totals.values() if total.body in forward}
        forward |= {x for x in find(Rank, value) if x.body in forward}

        def rule(node: Expr) -> Expr | None:
            if isinstance(node, Solve):
                return next(filter(None, (self._solved(node, x) for x in self.nest.stores)), None)
            if isinstance(node, Scan) and node in totals and self.slot(totals[node]):
                if not has_product(body := top_down(node.body, rule)):
                    return replace(node, body=body)
                total = top_down(totals[node], rule)
                finite = apply("where", apply("eq", total, -float("inf")), 0.0, total)
                return apply("exp", apply("sub", body, finite))
            inner = node.value if isinstance(node, Cast) else node
            worth = isinstance(inner, Reduce | Rank) and node in forward and has_product(node)
            return self._saved(node) if worth and self.saves else None

        return top_down(value, rule)

    def _saved(self, node: Expr) -> Expr | None:
        if node not in self._kept and (slot := self.slot(node)):
            if back := self._result(node):
                return back
            everywhere = slot.indices >= set(self.nest.indices)  # or several would store it
            if everywhere and self.shop.saves is not None:
                store, self._kept[node] = self.stored(node, slot)
                self.shop.saves.setdefault(self.kernel.name, []).append(store)
        return self._kept.get(node)

    def _result(self, node: Expr) -> Expr | None:
        """Where the kernel stores it anyway. A softmax's mean may be rounded there."""
        every = [x for kernel in self.shop.op.kernels for x in stores(kernel)]
        for store in (x for x in self.nest.stores if x.value is node and not (x.add or x.when)):
            tensor, found = store.tensor, load(store.tensor, *store.subscripts)
            exact = tensor.type in (stored_as(node), TYPES[node.dtype])
            close = exact or weighted(node) and "fp8" not in tensor.type.options
            sole = sum(x.tensor == tensor for x in every) == 1 and tensor.when is None
            own = all(isinstance(at, Index) for at in store.subscripts) and reached(
                found
            ) <= reached(node)
            if close and sole and own and self.nest.dispels(_doubts(found)):
                return convert(found, node.dtype) if found.dtype == node.dtype else None
        return None

    def _solved(self, node: Solve, store: Store) -> Expr | None:
        """Where a chunk's inverse is stored anyway, under other labels."""
        if store.tensor not in self.shop.prepared:
            return None
        value = store.value.value if isinstance(store.value, Cast) else store.value
        found: Expr = load(store.tensor, *store.subscripts)
        while isinstance(value, At) and (move := reversal(value, found.free)):
            value, found = value.body, substitute(found, *move)
        if not isinstance(value, Solve) or store.tensor.type not in (value.narrow, TYPES["f32"]):
            return None
        for theirs, ours in zip(value.free - node.free, node.free - value.free, strict=False):
            if same_range(theirs, ours):
                value, found = (substitute(x, theirs, ours) for x in (value, found))
        return found if value is node else None

    def with_cuts(
        self, value: Expr, is_misplaced: Callable[[Expr], bool], raised: Collection[Index] = ()
    ) -> Expr:
        """Loads each misplaced value that is small, with all around it that is no larger.

        So it does a large product over one of the long axes `raised`, for which each of their tiles
        would otherwise read them all.
        """

        def is_repeated(node: Expr) -> bool:
            is_dot = (
                isinstance(node, Reduce)
                and node.axis in raised
                and is_product(node.axis, node.body)
            )
            return is_dot and all(x.fixed for x in node.free) and not self.nest.positions

        def rule(node: Expr) -> Expr | None:
            if isinstance(node, Row):  # it is no value
                return None
            found = self._cut(node, self.slot(node)) if surrounds(node, is_misplaced) else None
            if found is None and surrounds(node, is_repeated):
                found = self._cut(node, self.nest.slot(node.free))
                fresh = (x.tensor for x in find(Load, found or node) if x is found)
                self.shop.large += [x for x in fresh if x not in self.shop.large]
            return found

        def surrounds(node: Expr, test: Callable[[Expr], bool]) -> bool:
            def is_open(x: Expr) -> bool:
                return x.free == node.free and not isinstance(x, Over | Index | Load)

            return any(x.free == node.free and test(x) for x in nodes(node, enter=is_open))

        return top_down(value, rule)

    def _cut(self, node: Expr, slot: Slot | None) -> Expr | None:
        if node not in self._kept and slot:
            summed = summed_in(node)
            inner = tuple(self.with_cuts(x, lambda y: is_ragged(y, summed)) for x in node.operands)
            store, back = self.stored(node, slot)
            store = Store(store.tensor, store.subscripts, rebuild(node, inner), span=store.span)
            parallel, groups = self.nest.within(slot.indices)
            if any(is_ragged(x, summed_in(store.value)) for x in nodes(store.value)):
                return None
            self._kept[node] = back
            made = Kernel(store.tensor.name, parallel, (store,), groups, span=self.kernel.span)
            if has_product(node):
                made = spread(made, [x for x in spreadable(made) if is_long(self.shop.op, x)])
            self.shop.add(made, self.kernel.name)
        return self._kept.get(node)


def _doubts(element: Load) -> list[Expr]:
    return inside(element.tensor, element.subscripts)


def summed_in(value: Expr) -> set[Index]:
    """The `parallel` indices that it sums over."""
    return {x.axis for x in find(Reduce, value) if x.axis.role == "parallel"}


def is_ragged(node: Expr, axes: set[Index]) -> bool:
    """Whether it runs over a range that varies with one of these, which no axis's range may."""
    return isinstance(node, Over) and bool(reached(node.axis) & axes - {node.axis})
