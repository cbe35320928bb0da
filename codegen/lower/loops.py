"""Lowers the loops: over an axis in tiles, and `for` with the vars that it carries."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.build import known
from codegen.ir.maths import Expr, For, Index
from codegen.ir.tile import Lanes, Value, Variable
from codegen.ir.types import TYPES
from codegen.lower.scopes import Scope, state_key
from codegen.lower.values import Values

_MOST_UNROLLED = 8


class Loops(Values):
    @contextmanager
    def loop(
        self, index: Index, *bounds: Expr, scope: Scope | None = None, comment: str = ""
    ) -> Iterator[Scope]:
        """Opens a loop over `bounds`, by default the whole of an index's range."""
        bounds = bounds or self.hull(index)
        args = tuple(map(self.value, bounds))
        scope = scope or Scope()
        counter = scope.counters.setdefault(index, self.new_counter(index))
        with self.scopes.inside(scope):
            yield scope
        step = tile.Loop(counter=counter, args=args, body=tuple(scope.body), comment=comment)
        values, inner = [known(bound) for bound in bounds], list(tile.steps(step.body))
        if index.variant == "each" and None not in values and not any(s.body for s in inner):
            step = replace(step, unrolled=0 < (values[1] or 0) - (values[0] or 0) <= _MOST_UNROLLED)
        simple = not any(s.body or isinstance(s, tile.Write) and s.fenced for s in inner)
        if scope.states and simple and tile.values_in(tile.Matmul, step.body):
            step = replace(step, recurrence=True)
        self.scopes.emit(step)

    def carried(self, first: Value, order: Lanes, hint: str, comment: str = "") -> Variable:
        """A variable that a loop will update."""
        target = Variable(dtype=first.dtype, lanes=order, hint=hint, named=True, mutable=True)
        self.update(target, first, comment)
        return target

    def update(self, target: Variable, value: Value, comment: str = "") -> None:
        # An integer made from an index has the type of offsets, which may be wider.
        if value.dtype in ("i32", "i64") and not isinstance(value, tile.Literal | tile.Matmul):
            value = self.convert(value, TYPES[target.dtype])
        if target.lanes or not any(
            isinstance(x, Variable) and x.mutable for x in tile.subtree(value)
        ):
            value = self.arrange(value, target.lanes)
        self.scopes.emit(tile.Assign(target=target, args=(value,), comment=comment))

    def for_loop(self, loop: For, body: Callable[[], None]) -> None:
        targets = []
        for carry in loop.carries:
            first, order = self.value(carry.first), self.lanes(carry.state)
            targets.append(self.carried(first, order, carry.state.name))
        with self.loop(loop.index, comment=loop.comment) as scope:
            for carry, target in zip(loop.carries, targets, strict=True):
                scope.states[state_key(carry.state)] = target
            body()
            updates = []
            for carry in loop.carries:
                update = self.select(self.varying(loop.index), carry.update, carry.state)
                # Copied first, since another var's update may read this one.
                updates.append(self.define(self.value(update), f"next_{carry.state.name}"))
            for target, value in zip(targets, updates, strict=True):
                self.update(target, value)
        for carry, target in zip(loop.carries, targets, strict=True):
            self.scopes.current.states[state_key(carry.state, final=True)] = target
