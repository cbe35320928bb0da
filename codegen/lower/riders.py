"""Lets a store ride in another statement's loop, where the two would compute the same values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from codegen.ir.maths import Expr, Index, Load, Over, Store
from codegen.ir.walk import expressions, nodes
from codegen.lower.scopes import Scope, Scopes


@dataclass(frozen=True, eq=False)
class Rider:
    """A store that may be made at any time between the `for` loops around it."""

    store: Store
    axis: Index  # of its outermost loop
    scope: Scope  # where that loop belongs

    def shares(self, others: Iterable[Expr]) -> bool:
        """Whether some load or reduction along its axis is also part of the others."""
        mine = {x for x in nodes(*expressions(self.store)) if isinstance(x, Load | Over)}
        return any(x in mine and self.axis in x.free for x in nodes(*others))


class Riders:
    def __init__(self, scopes: Scopes, write: Callable[[Store], None]) -> None:
        """`write` makes a store inside its outermost loop."""
        self._scopes, self._write = scopes, write
        self.waiting: list[Rider] = []

    def take(
        self, axis: Index, values: list[Expr], ready: Callable[[Rider], bool] = lambda _: True
    ) -> list[Rider]:
        """Those that go with a loop which is about to open here, and compute `values`."""
        here = (x for x in self.waiting if x.axis is axis and x.scope is self._scopes.current)
        taken = [rider for rider in here if ready(rider) and rider.shares(values)]
        self.waiting = [rider for rider in self.waiting if rider not in taken]
        return taken

    def write(self, riders: list[Rider]) -> None:
        for rider in riders:
            self._write(rider.store)
