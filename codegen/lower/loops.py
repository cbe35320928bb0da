"""Lowers the loops: over an axis in tiles, and `for` with the vars that it carries."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.bounds import at_most
from codegen.ir.build import apply, known
from codegen.ir.derived import Iterate
from codegen.ir.maths import Carry, Expr, For, Index
from codegen.ir.tile import Lanes, Value, Variable
from codegen.ir.types import Type
from codegen.lower.scopes import Scope, state_key
from codegen.lower.shapes import arrange, convert
from codegen.lower.values import Values

_MOST_UNROLLED = 8


class Loops:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._holders: dict[Variable, Type | None] = {}

    @contextmanager
    def loop(
        self,
        index: Index,
        *bounds: Expr,
        scope: Scope | None = None,
        comment: str = "",
        continued: bool = False,
    ) -> Iterator[Scope]:
        """Opens a loop over `bounds`, by default the whole of an index's range."""
        bounds = bounds or self._values.hull(index)
        lo, hi, *stride = bounds
        if lo.on_host and hi.on_host and not at_most(lo, hi):  # Helion refuses such a range
            hi = apply("max", hi, lo)
        args = (*self._values.integers.bounds(index, [lo, hi]), *map(self._values.value, stride))
        scope = scope or Scope()
        counter = scope.counters.setdefault(index, self._values.new_counter(index))
        with self._values.scopes.inside(scope):
            yield scope
        step = tile.Loop(
            counter=counter, args=args, body=tuple(scope.body), comment=comment, continued=continued
        )
        values, inner = [known(bound) for bound in bounds], list(tile.steps(step.body))
        if (
            index.variant == "each"
            and counter.start.dtype == "i32"
            and None not in values
            and not any(s.body for s in inner)
        ):
            step = replace(step, unrolled=0 < (values[1] or 0) - (values[0] or 0) <= _MOST_UNROLLED)
        simple = not any(s.body or isinstance(s, tile.Write) and s.fenced for s in inner)
        if scope.states and simple and tile.values_in(tile.Matmul, step.body):
            step = replace(step, recurrence=True, blockwise=_is_blockwise(step))
        self._values.scopes.emit(step)

    def carried(
        self, node: Expr, first: Value, order: Lanes, hint: str, comment: str = ""
    ) -> Variable:
        """A variable that a loop will update, and that is wide enough for `node`."""
        holder = self._values.integers.holder(node)
        dtype = holder.compute if holder else "i32"
        target = Variable(dtype=dtype, lanes=order, hint=hint, named=True, mutable=True)
        self._holders[target] = holder
        self.update(target, first, comment)
        return target

    def update(self, target: Variable, value: Value, comment: str = "") -> None:
        # A variable keeps its type, and an integer made from an index has that of offsets.
        holder = self._holders[target]
        typed = holder and isinstance(value, tile.Literal | tile.Matmul)
        if value.dtype in ("i32", "i64") and not (typed and value.dtype == target.dtype):
            value = convert(value, holder)
        if target.lanes or not any(
            isinstance(x, Variable) and x.mutable for x in tile.subtree(value)
        ):
            value = arrange(value, target.lanes)
        self._values.scopes.emit(tile.Assign(target=target, args=(value,), comment=comment))

    def iterate(self, node: Iterate) -> Value:
        """It takes no step if no lane needs its result."""
        lo, hi = self._values.hull(node.axis)
        if known(node.needed) is not True:
            hi = self._values.masks.extreme("max", apply("where", node.needed, hi, lo))
        loop = For(node.axis, (Carry(node.previous, node.first, node.body),), ())
        self.for_loop(loop, lambda: None, lo, hi)
        return self._values.scopes.current.states[state_key(node.previous, final=True)]

    def for_loop(self, loop: For, body: Callable[[], None], *bounds: Expr) -> None:
        targets = []
        for carry in loop.carries:
            first, order = self._values.value(carry.first), self._values.lanes(carry.state)
            targets.append(self.carried(carry.state, first, order, carry.state.name))
        with self.loop(loop.index, *bounds, comment=loop.comment) as scope:
            for carry, target in zip(loop.carries, targets, strict=True):
                scope.states[state_key(carry.state)] = target
            body()
            updates = []
            for carry in loop.carries:
                update = self._values.select(
                    self._values.varying(loop.index), carry.update, carry.state
                )
                # Copied first, since another var's update may read this one.
                updates.append(
                    self._values.define(self._values.value(update), f"next_{carry.state.name}")
                )
            for target, value in zip(targets, updates, strict=True):
                self.update(target, value)
        for carry, target in zip(loop.carries, targets, strict=True):
            self._values.scopes.current.states[state_key(carry.state, final=True)] = target


def _is_blockwise(loop: tile.Loop) -> bool:
    """Whether a loop stores nothing, and multiplies nothing that it carries."""
    carried: set[Value] = set()

    def waits(*values: Value) -> bool:
        inside = tile.subtree(*values)
        return any(x in carried or isinstance(x, Variable) and x.mutable for x in inside)

    for step in loop.body:
        dots = tile.values_in(tile.Matmul, (step,))
        if not isinstance(step, tile.Assign) or any(waits(*dot.args[:2]) for dot in dots):
            return False
        carried.update([step.target] if waits(*step.args) else [])
    return True
