"""Takes the loops out of a kernel's gradient.

One kernel runs the loops again and keeps each var at each step. A second runs them backwards, and
keeps each var's gradient. With both known, the steps are independent, like a `parallel` block's.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from codegen.gradients.flows import Flow, Sums, has_product
from codegen.gradients.folds import Step
from codegen.gradients.nests import Nest, Slot
from codegen.gradients.pieces import Workshop
from codegen.gradients.sweep import axes_of, leaves, sweep
from codegen.ir.bounds import simplify
from codegen.ir.build import apply, chain, const, load, whole_number
from codegen.ir.derived import lanes
from codegen.ir.maths import Carry, Expr, For, Index, Kernel, Load, State, Statement, Store
from codegen.ir.types import TYPES
from codegen.ir.walk import Rewrite, find, map_body, ordered, rewriter, roots, statements

Seeder = Callable[[Store], list[Step]]
Var = tuple[str, Index]  # its name and its loop


@dataclass(frozen=True)
class Stage:
    """Independent iterations, and the gradients that they start from."""

    nest: Nest
    seeds: tuple[Step, ...]


def stages(shop: Workshop, kernel: Kernel, seeder: Seeder, sums: Sums) -> list[Stage]:
    """The pieces that they need are added to `shop`."""
    return _Unroller(shop, kernel, seeder, sums).run()


def _var(state: State) -> Var:
    return state.name, state.loop


class _Unroller:
    def __init__(self, shop: Workshop, kernel: Kernel, seeder: Seeder, sums: Sums) -> None:
        self._shop, self._kernel, self._seeder, self._sums = shop, kernel, seeder, sums
        self._states = find(State, *roots(kernel))
        self._loads = tuple(find(Load, *roots(kernel)))
        self._values: dict[Expr, Expr] = {}  # of each var, as it is kept
        self._counts = any(x.dtype != "f32" for x in self._states)
        # Of integer vars, which have no NaN to show them.
        self._doubts: dict[tuple[Index, ...], tuple[Expr, ...]] = {}
        self._blocks: list[tuple[Nest, list[Step]]] = []

    def run(self) -> list[Stage]:
        kernel = self._kernel
        loops = (x for x in statements(kernel.body) if isinstance(x, For))
        own = {carry.state for loop in loops for carry in loop.carries}
        assert all(replace(x, final=False) in own for x in self._states), "a var has two forms"
        replay = self._replay(kernel.body, ())
        backwards, _ = self._reverse(kernel.body, (), [])
        if self._values:
            known = rewriter(given=self._values)
            bodies = {"states": replay, "backwards": map_body(backwards, known)}
            for name, body in bodies.items():
                made = replace(
                    kernel, name=f"{kernel.name}_{name}", body=body, sites=(), comment=""
                )
                self._shop.add(made, kernel.name, alone=True)
        return [self._stage(nest, seeds) for nest, seeds in self._blocks if seeds]

    def _nest(self, body: Sequence[Statement], steps: tuple[Index, ...]) -> Nest:
        made = tuple(x for x in body if isinstance(x, Store))
        indices = (*self._kernel.parallel, *steps)
        return Nest(indices, self._kernel.positions, made, self._loads, steps)

    def _kept(self, name: str, value: State, nest: Nest) -> tuple[Store, Expr]:
        """A store of a var for each iteration of a nest, and the load that gives it back."""
        slot = self._slot(value, nest)
        type = TYPES["i64" if value.dtype == "i32" else value.dtype]
        if value.dtype == "f32" and nest.steps and self._is_narrow(value):
            type = self._sums.half or type
        tensor = self._shop.tmp(f"{self._kernel.name}_{name}", type, slot.shape)
        back = rewriter(given=self._values)(_or_nan(load(tensor, *slot.subscripts), slot.doubts))
        back = back if back.dtype == value.dtype else whole_number(back)
        return Store(tensor, slot.subscripts, value, span=self._kernel.span), back

    def _slot(self, value: State, nest: Nest) -> Slot:
        every, numbers = (
            {*nest.indices, *axes_of(value)},
            (self._shop.slots or {}).get(self._kernel.name),
        )
        slot = nest.numbered(every, numbers) if numbers and nest.steps else nest.slot(every)
        if slot is None or slot.doubts and self._counts and not numbers:
            slot = nest.spanned(every)
        if slot is None:
            raise NotImplementedError(f"the var `{value.name}`, whose steps the sizes do not bound")
        slot = replace(slot, doubts=(numbers.fits,)) if numbers else slot
        if value.dtype != "f32":
            self._doubts.setdefault(nest.indices, slot.doubts)
        return slot

    def _is_narrow(self, value: State) -> bool:
        """Whether it is a chunked matrix, which products will take in 16 bits."""
        is_chunked = (self._kernel.origin or self._kernel.name) in self._shop.chunked
        multiplies = any(map(has_product, roots(self._kernel)))
        return is_chunked and multiplies and len(lanes(value)) > 1 and not self._sums.ruled

    def _replay(self, body: Sequence[Statement], steps: tuple[Index, ...]) -> tuple[Statement, ...]:
        made: list[Statement] = []
        for loop in (x for x in body if isinstance(x, For)):
            inner, within, after = (*steps, loop.index), list[Store](), list[Store]()
            own = {_var(carry.state) for carry in loop.carries}
            for state in (x for x in self._states if _var(x) in own):
                nest = self._nest(body, steps) if state.final else self._nest(loop.body, inner)
                name = f"last_{state.name}" if state.final else state.name
                store, self._values[state] = self._kept(name, state, nest)
                (after if state.final else within).append(store)
            made += [
                replace(loop, body=(*within, *self._replay(loop.body, inner)), split=None),
                *after,
            ]
        return tuple(made)

    def _reverse(
        self, body: Sequence[Statement], steps: tuple[Index, ...], ends: list[tuple[Step, Step]]
    ) -> tuple[list[Statement], list[Step]]:
        """The block's loops backwards, and all the seeds that its vars get gradients from.

        `ends` has the seeds of the updates that end it: as the loop carries them, and as kept.
        """
        nest = self._nest(body, steps)
        seeds = [seed for store in nest.stores for seed in self._seeder(store)]
        carried, kept = [*seeds, *(x for x, _ in ends)], [*seeds, *(x for _, x in ends)]
        made: list[Statement] = []
        for loop in reversed([x for x in body if isinstance(x, For)]):
            turned, onward, firsts = self._reverse_loop(loop, nest, carried)
            made += turned
            carried += onward
            kept += firsts
        self._blocks.append((nest, kept))
        return made, carried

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
            within.append(store)
            ends.append((_seed(carry.update, slope, slope), _seed(carry.update, back, slope)))
        inner, found = self._reverse(loop.body, steps, ends)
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
            after.append(store)
            onward.append(_nonzero(_seed(carry.first, last, slope)))
            firsts.append(_nonzero(_seed(carry.first, back, slope)))
        for state in (x for x in flows if _is_outside(x, loop)):
            total = self._slope(state, loop, around, f"{state.loop.name}{'_last' * state.final}_")
            carries.append(Carry(total, const(0.0), apply("add", total, flows[state].masked)))
            onward.append(_nonzero(_seed(state, replace(total, final=True), total)))
        turned = For(_counter(loop), tuple(carries), (*within, *inner))
        return [_backwards(loop, turned, rewriter(given=self._values)), *after], onward, firsts

    def _slope(self, state: State, loop: For, around: Nest, tag: str = "") -> State:
        """A var of the backward loop that holds the gradient of a var."""
        along = ordered({*around.indices, *axes_of(state)})
        return State("f32", self._shop.name(f"grad_{tag}{state.name}"), _counter(loop), along)

    def _flows(self, seeds: list[Step]) -> dict[State, Flow]:
        states = [x for x in leaves(seed.node for seed in seeds) if isinstance(x, State)]
        found = sweep(seeds, states, frozenset(), self._sums)
        return {x: found[x] for x in states if x in found}

    def _stage(self, nest: Nest, seeds: list[Step]) -> Stage:
        """With the vars loaded, and a `parallel` index for each step."""
        if not (self._values or nest.steps):
            return Stage(nest, tuple(seeds))
        loaded = rewriter(given=self._values)
        doubts = [
            x for own, each in self._doubts.items() if set(own) <= set(nest.indices) for x in each
        ]
        seeds = [x._replace(flow=x.flow.of(_or_nan(x.flow.value, doubts))) for x in seeds]

        def freed(node: Expr) -> Expr:
            if isinstance(node, Index) and node.role == "for":
                return replace(node, role="parallel", by=None, split=None)
            return node

        free = rewriter(freed)

        def known(node: Expr) -> Expr:
            return free(loaded(node))

        def indices(old: Sequence[Index] | frozenset[Index]) -> Iterator[Index]:
            return (x for x in map(known, old) if isinstance(x, Index))

        kept = [x for value in self._values.values() for x in find(Load, known(value))]
        moved = Nest(
            tuple(indices(nest.indices)),
            nest.positions,
            tuple(x for x in map_body(nest.stores, known) if isinstance(x, Store)),
            tuple(x for x in (*map(known, nest.loads), *kept) if isinstance(x, Load)),
            tuple(indices(nest.steps)),
        )
        flows = [
            replace(x.flow, value=known(x.flow.value), tests=tuple(map(known, x.flow.tests)))
            for x in seeds
        ]
        pairs = zip(seeds, flows, strict=True)
        return Stage(
            moved, tuple(Step(known(x.node), flow, frozenset(indices(x.over))) for x, flow in pairs)
        )


def _or_nan(value: Expr, doubts: Sequence[Expr]) -> Expr:
    """Where a step has no room, what depends on it is NaN."""
    if not doubts or value.dtype != "f32":
        return value
    return apply("where", chain("and", doubts, True), value, math.nan)


def _seed(node: Expr, slope: Expr, var: State) -> Step:
    return Step(node, Flow(slope), axes_of(var))


def _nonzero(seed: Step) -> Step:
    """What a loop gives no gradient, as when it takes no step, passes none on."""
    return seed._replace(flow=seed.flow.where(apply("ne", seed.flow.value, 0.0)))


def _is_outside(state: State, loop: For) -> bool:
    inner = [x.index for x in statements([loop]) if isinstance(x, For)]
    return state.loop not in inner


def _counter(loop: For) -> Index:
    """The index of the loop that takes these steps backwards."""
    return replace(loop.index, name=f"{loop.index.name}_back", by=None, split=None)


def _backwards(loop: For, turned: For, loaded: Rewrite) -> Statement:
    """`turned` is in terms of the forward loop's index and vars."""
    index, counter = loaded(loop.index), loaded(turned.index)
    step = simplify(apply("sub", apply("add", *index.operands), apply("add", counter, 1)))
    return map_body(map_body([turned], loaded), rewriter(given={index: step}))[0]
