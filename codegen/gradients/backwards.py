"""Runs a kernel's loops backwards, with a var for the gradient of each of theirs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

from codegen.gradients.flows import Flow, Sums
from codegen.gradients.folds import Step
from codegen.gradients.nests import Nest
from codegen.gradients.pieces import Workshop
from codegen.gradients.sweep import axes_of, leaves, sweep
from codegen.ir.bounds import simplify
from codegen.ir.build import apply, const
from codegen.ir.maths import Carry, Expr, For, Index, Kernel, Load, State, Statement, Store, Tiling
from codegen.ir.walk import Rewrite, find, map_body, ordered, rewriter, roots, statements

Seeder = Callable[[Store], list[Step]]


class Reverser(ABC):
    """A subclass says where the vars come from, and what becomes of the loads' gradients."""

    def __init__(self, shop: Workshop, kernel: Kernel, seeder: Seeder, sums: Sums) -> None:
        self._shop, self._kernel, self._seeder, self._sums = shop, kernel, seeder, sums
        self._loads = tuple(find(Load, *roots(kernel)))
        self._values: dict[Expr, Expr] = {}  # what stands for each var

    @abstractmethod
    def _kept(self, name: str, value: State, nest: Nest) -> tuple[list[Store], Expr]:
        """Any store of a var for each iteration of a nest, and what gives it back."""

    @abstractmethod
    def _closing(self, nest: Nest, seeds: list[Step]) -> list[Statement]:
        """What ends a block, whose loads get their gradients from these seeds."""

    def _opening(self, body: Sequence[Statement], loop: For | None) -> list[Statement]:
        """What begins a block, which may be the body of a loop."""
        return []

    def _nest(self, body: Sequence[Statement], steps: tuple[Index, ...]) -> Nest:
        made = tuple(x for x in body if isinstance(x, Store))
        indices = (*self._kernel.parallel, *steps)
        return Nest(indices, self._kernel.positions, made, self._loads, steps)

    def _reverse(
        self,
        body: Sequence[Statement],
        steps: tuple[Index, ...],
        ends: list[tuple[Step, Step]],
        own: For | None = None,
    ) -> tuple[list[Statement], list[Step]]:
        """The block's loops backwards, and all the seeds that its vars get gradients from.

        `ends` has the seeds of the updates that end it: as the loop carries them, and as kept.
        """
        nest = self._nest(body, steps)
        seeds = [seed for store in nest.stores for seed in self._seeder(store)]
        carried, kept = [*seeds, *(x for x, _ in ends)], [*seeds, *(x for _, x in ends)]
        made = self._opening(body, own)
        for loop in reversed([x for x in body if isinstance(x, For)]):
            turned, onward, firsts = self._reverse_loop(loop, nest, carried)
            made += turned
            carried += onward
            kept += firsts
        return [*made, *self._closing(nest, kept)], carried

    def _reverse_loop(
        self, loop: For, around: Nest, seeds: list[Step]
    ) -> tuple[list[Statement], list[Step], list[Step]]:
        """Its statements; the seeds that it hands on; and those of them that are first values."""
        steps = (*around.steps, loop.index)
        nest, floats = (
            self._nest(loop.body, steps),
            [x for x in loop.carries if x.state.dtype == "f32"],
        )
        slopes = [self._slope(x.state, loop, around) for x in floats]
        within, ends = list[Statement](), list[tuple[Step, Step]]()
        for carry, slope in zip(floats, slopes, strict=True):
            store, back = self._kept(slope.name, slope, nest)
            within += store
            ends.append((_seed(carry.update, slope, slope), _seed(carry.update, back, slope)))
        inner, found = self._reverse(loop.body, steps, ends, loop)
        flows = self._flows(found)
        lasts = self._flows(seeds)
        carries, after, onward, firsts = (
            list[Carry](),
            list[Statement](),
            list[Step](),
            list[Step](),
        )
        for carry, slope in zip(floats, slopes, strict=True):
            first, update = lasts.get(replace(carry.state, final=True)), flows.get(carry.state)
            carries.append(Carry(slope, *(x.masked if x else const(0.0) for x in (first, update))))
            store, back = self._kept(
                f"{slope.name}_first", last := replace(slope, final=True), around
            )
            after += store
            onward.append(_nonzero(_seed(carry.first, last, slope)))
            firsts.append(_nonzero(_seed(carry.first, back, slope)))
        for state in (x for x in flows if _is_outside(x, loop)):
            total = self._slope(state, loop, around, f"{state.loop.name}{'_last' * state.final}_")
            carries.append(Carry(total, const(0.0), apply("add", total, flows[state].masked)))
            onward.append(_nonzero(_seed(state, replace(total, final=True), total)))
        turned = For(_counter(loop), tuple(carries), (*within, *inner), split=shared(loop))
        return [_backwards(loop, turned, rewriter(given=self._values)), *after], onward, firsts

    def _slope(self, state: State, loop: For, around: Nest, tag: str = "") -> State:
        """A var of the backward loop that holds the gradient of a var."""
        along = ordered({*around.indices, *axes_of(state)})
        return State("f32", self._shop.name(f"grad_{tag}{state.name}"), _counter(loop), along)

    def _flows(self, seeds: list[Step]) -> dict[State, Flow]:
        states = [x for x in leaves(seed.node for seed in seeds) if isinstance(x, State)]
        found = sweep(seeds, states, frozenset(), self._sums)
        return {x: found[x] for x in states if x in found}


def _seed(node: Expr, slope: Expr, var: State) -> Step:
    return Step(node, Flow(slope), axes_of(var))


def _nonzero(seed: Step) -> Step:
    """What a loop gives no gradient, as when it takes no step, passes none on."""
    return seed._replace(flow=seed.flow.where(apply("ne", seed.flow.value, 0.0)))


def _is_outside(state: State, loop: For) -> bool:
    inner = [x.index for x in statements([loop]) if isinstance(x, For)]
    return state.loop not in inner


def shared(loop: For) -> Tiling:
    """Programs may share the chunks of a loop, as they do in the forward pass."""
    return "auto" if loop.split not in (None, 1) and loop.index.fixed else None


def _counter(loop: For) -> Index:
    """The index of the loop that takes these steps backwards."""
    return replace(loop.index, name=f"{loop.index.name}_back", by=None, split=None)


def _backwards(loop: For, turned: For, loaded: Rewrite) -> Statement:
    """`turned` is in terms of the forward loop's index and vars."""
    index, counter = loaded(loop.index), loaded(turned.index)
    step = simplify(apply("sub", apply("add", *index.operands), apply("add", counter, 1)))
    return map_body(map_body([turned], loaded), rewriter(given={index: step}))[0]
