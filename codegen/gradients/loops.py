"""Takes the loops out of a kernel's gradient.

One kernel runs the loops again and keeps each var at each step. A second runs them backwards, and
keeps each var's gradient. With both known, the steps are independent, like a `parallel` block's.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from codegen.gradients.backwards import Reverser, Seeder, shared
from codegen.gradients.flows import Sums, has_product
from codegen.gradients.folds import Step
from codegen.gradients.nests import Nest, Slot
from codegen.gradients.pieces import Workshop
from codegen.gradients.sweep import axes_of
from codegen.ir.build import apply, chain, load, whole_number
from codegen.ir.derived import lanes
from codegen.ir.maths import Expr, For, Index, Kernel, Load, State, Statement, Store
from codegen.ir.types import TYPES
from codegen.ir.walk import find, map_body, reached, rewriter, roots, statements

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


class _Unroller(Reverser):
    def __init__(self, shop: Workshop, kernel: Kernel, seeder: Seeder, sums: Sums) -> None:
        super().__init__(shop, kernel, seeder, sums)
        self._states = find(State, *roots(kernel))
        self._counts = any(x.dtype != "f32" for x in self._states)
        self._doubts: dict[tuple[Index, ...], tuple[Expr, ...]] = {}  # by a loop's steps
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
            bodies = {"states": self._alarmed(replay, ()), "backwards": map_body(backwards, known)}
            for name, body in bodies.items():
                made = replace(
                    kernel, name=f"{kernel.name}_{name}", body=body, sites=(), comment=""
                )
                self._shop.add(made, kernel.name, alone=True)
        return [self._stage(nest, seeds) for nest, seeds in self._blocks if seeds]

    def _kept(self, name: str, value: State, nest: Nest) -> tuple[list[Store], Expr]:
        slot = self._slot(value, nest)
        type = TYPES["i64" if value.dtype == "i32" else value.dtype]
        if value.dtype == "f32" and nest.steps and self._is_narrow(value):
            type = self._sums.half or type
        tensor = self._shop.tmp(f"{self._kernel.name}_{name}", type, slot.shape)
        back = rewriter(given=self._values)(_or_nan(load(tensor, *slot.subscripts), slot.doubts))
        back = back if back.dtype == value.dtype else whole_number(back)
        return [Store(tensor, slot.subscripts, value, span=self._kernel.span)], back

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
        doubts = (numbers.fits,) if numbers else slot.doubts
        if (self._kernel.origin or self._kernel.name) in self._shop.roomy:
            return replace(slot, doubts=doubts)
        self._doubts[nest.steps] = (*self._doubts.get(nest.steps, ()), *doubts)
        return replace(slot, doubts=())

    def _alarmed(
        self, body: Sequence[Statement], steps: tuple[Index, ...]
    ) -> tuple[Statement, ...]:
        """The block, which now says so if one of its vars or of their gradients has no room."""
        made = [
            replace(x, body=self._alarmed(x.body, (*steps, x.index))) if isinstance(x, For) else x
            for x in body
        ]
        own = [x for at, each in self._doubts.items() if at[: len(steps)] == steps for x in each]
        if doubts := [x for x in dict.fromkeys(own) if _is_bound(x, steps)]:
            made.append(self._shop.alarm(apply("not", chain("and", doubts, True))))
        return tuple(made)

    def _closing(self, nest: Nest, seeds: list[Step]) -> list[Statement]:
        self._blocks.append((nest, seeds))
        return []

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
                (after if state.final else within).extend(store)
            made += [
                replace(loop, body=(*within, *self._replay(loop.body, inner)), split=shared(loop)),
                *after,
            ]
        return tuple(made)

    def _stage(self, nest: Nest, seeds: list[Step]) -> Stage:
        """With the vars loaded, and a `parallel` index for each step."""
        if not (self._values or nest.steps):
            return Stage(nest, tuple(seeds))
        loaded = rewriter(given=self._values)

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
    """Only where the stores of two programs collide, so that the op has no one result."""
    if not doubts or value.dtype != "f32":
        return value
    return apply("where", chain("and", doubts, True), value, math.nan)


def _is_bound(test: Expr, steps: tuple[Index, ...]) -> bool:
    """Whether this is the outermost block that has all the loops that a test varies with."""
    loops = {x for x in reached(test) if x.role == "for"}
    return loops <= set(steps) and (not steps or steps[-1] in loops)
