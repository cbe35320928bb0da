"""Makes a kernel of each load's gradient: chooses its grid, and what is computed ahead of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import cast

from codegen.gradients.addresses import decided
from codegen.gradients.flows import Flow, Sums, Tests, has_product, is_product
from codegen.gradients.folds import Step
from codegen.gradients.keeping import Keeper, is_ragged, summed_in
from codegen.gradients.nests import is_long
from codegen.gradients.scatter import Scatter, as_written, drivers_of, exchanged
from codegen.gradients.sweep import sweep
from codegen.gradients.weights import off_columns
from codegen.ir.build import apply, known, load
from codegen.ir.derived import is_lane
from codegen.ir.maths import (
    Apply,
    At,
    Cast,
    Expr,
    Index,
    Load,
    Over,
    Positions,
    Reduce,
    Scan,
    Solve,
    Statement,
    Store,
)
from codegen.ir.walk import Rewrite, find, nodes, reached, rewriter, substitute
from codegen.passes.positions import sorted_rows, unflatten

_MOST_PRODUCTS = 8  # more of them spill, unless a program takes only some of their columns


@dataclass(frozen=True)
class Share:
    """What one load adds to its tensor's gradient, at each value of the grid and the axes."""

    parallel: tuple[Index, ...]
    positions: tuple[Positions, ...]
    subscripts: tuple[Expr, ...]
    value: Expr
    exclusive: bool
    covers: bool
    around: Callable[[Store], Sequence[Statement]] | None = None  # puts its store into loops
    sized: Tests = ()  # on the sizes alone, without which it is 0


class Placer:
    def __init__(
        self, keeper: Keeper, seeds: Sequence[Step], loads: list[Load], sums: Sums
    ) -> None:
        self._keeper, self._nest, self._sums = keeper, keeper.nest, sums
        is_chunked = keeper.shop.chunked_kernel(keeper.kernel.name) and self._nest.steps

        def flows(summed: frozenset[Index]) -> dict[Expr, Flow]:
            columns = frozenset(x for x in summed if is_chunked and is_lane(x))
            move = off_columns(columns) if columns else lambda x: x
            return sweep((x._replace(node=move(x.node)) for x in seeds), loads, summed, sums)

        self._flows = cache(flows)

    def share(self, element: Load) -> Share | None:
        """None if it gets no gradient. The last way that is tried always works, by atomics."""
        nest = self._nest
        every = nest.closed({*nest.indices, *element.free})
        grouped = (x for group in nest.positions for x in group.indices)
        kept = nest.closed({*element.free, *grouped})
        if element not in self._flows(frozenset()):
            return None
        flow = self._flows(every - kept)[element]
        for eager in (True, False):
            if found := self._placed(flow, exchanged(nest, element, kept), every - kept, eager):
                return found
        plain = as_written(nest, element, every)
        found = self._placed(self._flows(frozenset())[element], plain, frozenset(), eager=False)
        assert found, "a gradient does not fit the grid of its own kernel"
        return found

    def _placed(
        self, flow: Flow, scatter: Scatter, summed: frozenset[Index], eager: bool
    ) -> Share | None:
        """With `eager`, long axes of the address join the grid."""
        keeper = self._keeper
        flow = self._rewritten(flow, keeper.with_saved)
        sorting = self._sorting(scatter) if eager else None
        lost = {
            *summed,
            *(old for old, _ in scatter.changes),
            *(sorting.indices if sorting else ()),
        }
        raised = list(self._raised(scatter, bool(lost), flow.value, eager))
        gone = {old for old, _ in scatter.changes} | set(raised)
        axes = summed | {x for x in lost if x.role == "parallel"}
        spread = [x for x in scatter.kept if x in raised or x.by and x.role == "parallel"]
        spread = [
            x for x in spread if is_long(self._keeper.shop.op, x) and x not in self._made(scatter)
        ]

        def is_misplaced(node: Expr) -> bool:
            if isinstance(node, At) and node.axis not in gone and isinstance(node.body, Load):
                return False  # it is only another load
            if isinstance(node, Over):
                lacks = any(x.role == "axis" and x not in node.free for x in gone)
                return node.axis in gone or lacks or is_ragged(node, set(axes))
            is_operand = isinstance(node, Cast) and node.type.may_be_half
            return is_operand and len(find(Load, node)) > 1 and not node.free >= set(spread)

        if last := [*(sorting.indices[:1] if sorting else ()), *self._turned(scatter)][-1:]:
            tests, flow = flow.parted(last[0])
            flow = flow.of(self._sums.terms(replace(flow, tests=tests), last[0]))
        flow = self._rewritten(flow, lambda x: keeper.with_cuts(x, is_misplaced, spread))
        if sorting:
            self._sort(scatter, sorting)
        return self._finish(flow, scatter, raised)

    @staticmethod
    def _made(scatter: Scatter) -> set[Index]:
        return {x for _, new in scatter.changes for x in new.free}

    @staticmethod
    def _turned(scatter: Scatter) -> list[Index]:
        """The nest's index that the innermost sum stands for, if it is just that."""
        return [old for old, new in scatter.changes if scatter.summed[-1:] == [new]]

    @staticmethod
    def _rewritten(flow: Flow, rewrite: Rewrite) -> Flow:
        return replace(flow, value=rewrite(flow.value), tests=tuple(map(rewrite, flow.tests)))

    def _raised(self, scatter: Scatter, lost: bool, value: Expr, eager: bool) -> Iterator[Index]:
        """The axes of the address that become `parallel`."""
        axes = [x for x in scatter.kept if x.role == "axis"]
        lone = len(axes) == len(scatter.kept) and lost
        crowded = sum(is_product(x.axis, x.body) for x in find(Reduce, value)) > _MOST_PRODUCTS
        for axis in axes:
            gains = (lost or has_product(value)) and (
                axis.by or is_long(self._keeper.shop.op, axis)
            )
            gains = gains or crowded and axis.fixed and axis is scatter.subscripts[-1]
            if axis in drivers_of(scatter) or eager and (gains or lone and axis is axes[0]):
                yield axis

    def _sorting(self, scatter: Scatter) -> Positions | None:
        """The `positions` that the address ignores, if they can be summed in sorted order."""
        used = frozenset[Index]().union(*map(reached, scatter.subscripts))
        for group in scatter.positions:
            others = [x for x in (*scatter.kept, *scatter.summed) if x not in group.indices]
            loose = not any(x.range_free.intersection(group.indices) for x in others)
            sortable = isinstance(group.value, Index) and group.value.fixed
            if (
                len(scatter.positions) == 1
                and loose
                and sortable
                and used.isdisjoint(group.indices)
            ):
                return group
        return None

    def _sort(self, scatter: Scatter, group: Positions) -> None:
        shop, head, owner = self._keeper.shop, group.indices[0], group.value
        assert isinstance(owner, Index)
        if (key := (group.ids, owner.operands)) not in shop.sorts:
            kernel, shop.sorts[key] = sorted_rows(group, shop.name)
            shop.tensors += shop.sorts[key]
            shop.add(kernel, "", alone=True)
        order, starts, counts = shop.sorts[key]
        at = apply("sub", owner, owner.lo) if known(owner.lo) != 0 else owner
        first = load(starts, at)
        end = apply("add", first, load(counts, at))
        row = replace(head, name="row", role="axis", lo=first, hi=end, by=head.by or "auto")
        for index, value in zip(group.indices, unflatten(load(order, row), group.ids), strict=True):
            scatter.change(index, value)
        scatter.kept = [x for x in scatter.kept if x not in group.indices]
        scatter.positions, scatter.summed = [], [*scatter.summed, row]
        scatter.exclusive = set(scatter.kept) <= decided(scatter.subscripts)

    def _finish(self, flow: Flow, scatter: Scatter, raised: list[Index]) -> Share | None:
        covers, own = scatter.covers, len(scatter.changes)
        for axis in raised:
            new = replace(axis, role="parallel", by=axis.by or "auto", split=None)
            scatter.change(axis, new)
            scatter.kept[scatter.kept.index(axis)] = new
            scatter.summed = [cast(Index, substitute(x, axis, new)) for x in scatter.summed]
        for old, value in scatter.changes:
            if not all(_can_change(x, old, value) for x in (flow.value, *flow.tests)):
                return None
            flow = self._rewritten(flow, lambda x: substitute(x, old, value))  # noqa: B023
            flow = self._rewritten(flow, rewriter(given=scatter.equal))
        flow = flow.where(*scatter.tests)
        for index in reversed(scatter.summed):
            flow = self._sums.total(flow, index)
        value = flow.along(scatter.kept).masked
        axes = summed_in(value) | {x for x in find(Index, value) if x.role == "axis"}
        if any(is_ragged(x, axes) for x in nodes(value)):
            return None
        parallel = [x for x in scatter.kept if x.role == "parallel"]
        if (raised or own) and not scatter.positions and all(x.fixed for x in parallel):
            parallel.sort(key=lambda x: [x in at.free for at in scatter.subscripts], reverse=True)
        groups = tuple(scatter.positions)
        place = tuple(parallel), groups, scatter.subscripts
        sized = tuple(x for x in flow.tests if x.sized and isinstance(x, Apply) and x.op == "lt")
        return Share(*place, value, scatter.exclusive, covers, sized=sized)


def _can_change(value: Expr, old: Index, new: Expr) -> bool:
    """A scan can only run along an axis, and binds nothing else that is put in."""
    for scan in (x for x in find(Scan, value) if old in reached(x)):
        bound = {scan.axis, *([scan.row.axis] if isinstance(scan, Solve) else [])}
        if old in bound or bound & reached(new):
            return False
    return True
