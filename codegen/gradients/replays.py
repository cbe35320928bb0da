"""The gradient of loops with no var kept: each step finds its own by running the steps before it.

That takes the square of the time, and is for calls whose loaded ranges leave no room for the vars.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count

from codegen.gradients.backwards import Reverser, Seeder
from codegen.gradients.flows import Sums
from codegen.gradients.folds import Step
from codegen.gradients.nests import Nest
from codegen.gradients.pieces import Workshop
from codegen.gradients.placing import Share
from codegen.gradients.sweep import leaves, sweep
from codegen.ir.maths import Expr, For, Index, Kernel, Load, State, Statement, Store, Tensor
from codegen.ir.walk import find, map_body, ordered, rewriter, roots, statements


def replayed(
    shop: Workshop, kernel: Kernel, seeder: Seeder, sums: Sums, is_active: Callable[[Tensor], bool]
) -> Iterator[tuple[Tensor, Share]]:
    """A share for each load, which atomics add from within the loops."""
    body = _Replayer(shop, kernel, seeder, sums, is_active).run()
    for store in (x for x in statements(body) if isinstance(x, Store)):
        around = partial(_around, body, store)
        at, value = store.subscripts, store.value
        share = Share(kernel.parallel, kernel.positions, at, value, False, False, around)
        yield store.tensor, share


def _around(body: Sequence[Statement], old: Store | None, new: Store | None) -> list[Statement]:
    """The loops alone, with one store in another's place."""
    inner = (
        replace(x, body=tuple(_around(x.body, old, new))) if isinstance(x, For) else x for x in body
    )
    kept = (x for x in inner if x is old or isinstance(x, For) and (x.body or x.carries))
    return [new if new and x is old else x for x in kept]


class _Replayer(Reverser):
    def __init__(
        self,
        shop: Workshop,
        kernel: Kernel,
        seeder: Seeder,
        sums: Sums,
        is_active: Callable[[Tensor], bool],
    ) -> None:
        super().__init__(shop, kernel, seeder, sums)
        self._is_active = is_active
        self._orders = count(max(x.order for x in find(Index, *roots(kernel))) + 1)

    def run(self) -> tuple[Statement, ...]:
        body, _ = self._reverse(self._kernel.body, (), [])
        return map_body(body, rewriter(given=self._values))

    def _opening(self, body: Sequence[Statement], loop: For | None) -> list[Statement]:
        """The steps before this one, and then the block's own loops."""
        made: list[Statement] = [self._copied(loop, loop.index)] if loop and loop.carries else []
        return made + [self._copied(x, None) for x in body if isinstance(x, For) and x.carries]

    def _copied(self, loop: For, end: Index | None) -> For:
        """With indices of its own and no stores. Its last values stand for the loop's vars."""
        loops = [x for x in statements([loop]) if isinstance(x, For)]
        orders = {x.index.order: next(self._orders) for x in loops}
        name = cache(lambda old, _: self._shop.name(old))

        def renamed(node: Expr) -> Expr:
            if isinstance(node, Index) and node.role == "for" and node.order in orders:
                hi = end if end and node.order == loop.index.order else node.hi
                return replace(node, order=orders[node.order], hi=hi)
            if isinstance(node, State) and node.loop.order in orders.values():
                along = ordered({*node.along, *filter(None, [end])})
                return replace(node, name=name(node.name, node.loop.order), along=along)
            return node

        plain = _around([replace(loop, by=None, split=None)], None, None)
        (made,) = map_body(map_body(plain, rewriter(renamed)), rewriter(given=self._values))
        assert isinstance(made, For)
        for old, new in zip(loop.carries, made.carries, strict=True):
            self._values[replace(old.state, final=not end)] = replace(new.state, final=True)
        return made

    def _kept(self, name: str, value: State, nest: Nest) -> tuple[list[Store], Expr]:
        return [], value

    def _closing(self, nest: Nest, seeds: list[Step]) -> list[Statement]:
        found = leaves(seed.node for seed in seeds)
        loads = [x for x in found if isinstance(x, Load) and self._is_active(x.tensor)]
        flows = sweep(seeds, loads, frozenset(), self._sums)
        return [Store(x.tensor, x.subscripts, flows[x].masked, True) for x in loads if x in flows]
