"""Lowers a kernel's grid and statements."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import groupby, product

from codegen.ir import tile
from codegen.ir.build import apply, chain, known
from codegen.ir.codes import Encoded, held_shape
from codegen.ir.demand import conditions_of
from codegen.ir.derived import Gather, Iterate, Nth, is_lane, spans_member, worker
from codegen.ir.maths import (
    Expr,
    For,
    Index,
    Kernel,
    LinearScan,
    Load,
    Over,
    Scan,
    Statement,
    Store,
    Symbol,
)
from codegen.ir.ranges import largest, range_of
from codegen.ir.types import TYPES
from codegen.ir.walk import expressions, find, ordered, reads, rewriter, roots, statements, writes
from codegen.lower.accesses import Accesses
from codegen.lower.accumulators import shield
from codegen.lower.adds import gathered
from codegen.lower.dots import turned_loads
from codegen.lower.gathers import Gathers
from codegen.lower.loops import Loops
from codegen.lower.masks import Masks
from codegen.lower.naming import name_values
from codegen.lower.overlap import apart
from codegen.lower.packed import Packed
from codegen.lower.picks import picked_loads
from codegen.lower.prefetch import prefetch
from codegen.lower.reductions import Reductions
from codegen.lower.renumber import mark_renumbering
from codegen.lower.riders import Rider, Riders
from codegen.lower.scans import Scans
from codegen.lower.scopes import Scope
from codegen.lower.values import Values
from codegen.plan.grid import grid_order
from codegen.plan.layout import Layout
from codegen.plan.tiles import Tile


def lower(
    kernel: Kernel, layout: Layout, tiles: Mapping[str, Tile], grid: tuple[tile.Counter, ...] = ()
) -> tile.Program:
    """Requires a kernel that every pass has run on. The result still holds unused values.

    `grid` is that of another program of the kernel, if this one is to share it.
    """
    return _Statements(kernel, layout, tiles).program(grid)


def finish(program: tile.Program, held: bool = False) -> tile.Program:
    """Requires a program whose reads never see its own writes. It is `held` if it is a
    shortcut that holds looped axes whole."""
    return mark_renumbering(shield(prefetch(program, held)))


def _may_meet(a: Store, b: Store) -> bool:
    """Whether the order of two stores can matter."""
    if a.tensor != b.tensor or a.add and b.add:
        return False
    places = zip(map(known, a.subscripts), map(known, b.subscripts), strict=True)
    return all(x is None or y is None or x == y for x, y in places)


class _Statements:
    def __init__(self, kernel: Kernel, layout: Layout, tiles: Mapping[str, Tile]) -> None:
        names, self._body = name_values(kernel)
        self._grid = grid_order(kernel, layout)
        self._values = values = Values(layout, Masks(tiles), names, self._grid)
        self._loops = Loops(values)
        self._accesses = Accesses(values, turned_loads(roots(kernel), layout), picked_loads(kernel))
        self._riders = Riders(values.scopes, lambda store: self._inner([store]))
        self._reductions = Reductions(values, self._loops, self._riders, roots(kernel))
        scans = Scans(values, self._loops)
        values.rules = {
            Load: self._accesses.load,
            **Packed(values).rules,
            LinearScan: scans.linear_scan,
            Scan: scans.cumsum,
            Gather: Gathers(values, self._loops).lower,
            Iterate: self._loops.iterate,
            Nth: scans.nth,
            Over: self._reductions.lower,
        }
        self._kernel = kernel
        self._read = set(reads(kernel))
        self._enclosing: list[Index] = []  # the enclosing `for` indices

    def program(self, grid: tuple[tile.Counter, ...]) -> tile.Program:
        kernel, root = self._kernel, self._values.scopes.current
        shared = [index for index in kernel.parallel if self._values.layout.kind(index) == "shared"]
        counters = grid or tuple(map(self._values.new_counter, self._grid))
        root.counters = {counter.index: counter for counter in counters}
        if kernel.guard is None or kernel.guard.sized:
            self._share(shared)
        else:
            condition = self._values.value(kernel.guard)
            self._values.scopes.floor = 1
            with self._values.scopes.inside(Scope()) as scope:
                self._share(shared)
            self._values.scopes.emit(tile.If(args=(condition,), body=tuple(scope.body)))
        return tile.Program(counters, tuple(root.body), self._reach())

    def _reach(self) -> Expr | None:
        """The call looks at the kernel's tensors by itself, so their sizes are left out."""
        kernel = self._kernel
        seen = {size for tensor in (*reads(kernel), *writes(kernel)) for size in held_shape(tensor)}
        sizes = (x for x in find(Symbol, *roots(kernel)) if x.kind in ("size", "dynamic"))
        forms = [*self._values.integers.reach, *(range_of(x).up for x in sizes if x not in seen)]
        forms = [form for form in forms if not any(form == range_of(x).up for x in seen)]
        return largest(forms) if forms else None

    def _share(self, shared: list[Index]) -> None:
        """The workers take turns at the first range that is not known, and each walks the rest."""
        mine = worker(self._kernel)
        with ExitStack() as loops:
            for index in shared:
                lo, hi = self._values.masks.hull(index)
                if index is shared[0]:
                    size = self._values.masks.size(index) if is_lane(index) else None
                    skip, step = (apply("mul", x, size) if size else x for x in (mine, mine.hi))
                    start = skip if known(lo) == 0 else apply("add", lo, skip)
                    loops.enter_context(self._loops.loop(index, start, hi, step))
                else:
                    loops.enter_context(self._loops.loop(index))
            if row := self._member_row():
                self._whole_or_not(row)
            else:
                self._block(self._body)

    def _member_row(self) -> Index | None:
        """A tile of one tensor of a list, in a kernel that is short enough to be written twice."""
        kind, indices = self._values.layout.kind, find(Index, *roots(self._kernel))
        rows = (x for x in self._kernel.parallel if kind(x) == "single" and spans_member(x))
        return None if "looped" in map(kind, indices) else next(rows, None)

    def _whole_or_not(self, row: Index) -> None:
        """A mask that may end anywhere rules out vector accesses, so whole tiles go without."""
        values, bodies = self._values, []
        is_whole = values.value(apply("eq", apply("sub", row.hi, row.lo), values.masks.size(row)))
        for interior in (True, False):
            with values.scopes.inside(Scope(interior=interior, claims=row)) as scope:
                self._block(self._body)
            bodies.append(tuple(scope.body))
        values.scopes.emit(tile.If(args=(is_whole,), body=bodies[0]))
        values.scopes.emit(tile.Else(body=bodies[1], compiled=False))

    def _block(self, body: tuple[Statement, ...]) -> None:
        run: list[list[Store]] = []
        for group in self._groups(body):
            if isinstance(group, For):
                self._run(run)
                run = []
                self._enclosing.append(group.index)
                self._loops.for_loop(group, partial(self._block, group.body))
                self._enclosing.pop()
            else:
                run.append(group)
        self._run(run)

    def _run(self, groups: list[list[Store]]) -> None:
        """Stores with no `for` between them. Each is made in its turn, if it has found no ride."""
        riders, scope = self._riders, self._values.scopes.current
        free = (s for group in groups for s in group if self._nest(s) and not self._is_fenced(s))
        offered = {id(store): Rider(store, self._nest(store)[0], scope) for store in free}
        riders.waiting = list(offered.values())
        for group in groups:
            mine = [offered[id(store)] for store in group if id(store) in offered]
            for rider in mine:
                if rider in riders.waiting and (host := self._reductions.host(rider)):
                    self._values.value(host)
            gone = {id(rider.store) for rider in mine if rider not in riders.waiting}
            riders.waiting = [rider for rider in riders.waiting if rider not in mine]
            if left := [store for store in group if id(store) not in gone]:
                self._sweep(left)

    def _sweep(self, group: list[Store]) -> None:
        """Stores in the loops that they share."""
        nest, values = self._nest(group[0]), [x for store in group for x in expressions(store)]
        with ExitStack() as loops:
            for axis in nest[:1]:
                riders = self._riders.take(axis, values)
                loops.enter_context(self._loops.loop(axis))
                self._riders.write(riders)
            self._inner(group)

    def _inner(self, group: list[Store]) -> None:
        """The same, once the outermost loop is open."""
        with ExitStack() as loops:
            for axis in self._nest(group[0])[1:]:
                loops.enter_context(self._loops.loop(axis))
            steps = map(self._write, group)
            # An `inout` is read by all of a group before any of it is written.
            for write in list(steps) if group[0].tensor in self._read else steps:
                self._values.scopes.emit(write)

    def _groups(self, body: tuple[Statement, ...]) -> Iterator[For | list[Store]]:
        """Loops, and runs of stores that share their loops. A store to what is read goes last."""
        looped = {
            s.tensor
            for x in body
            if isinstance(x, For)
            for s in statements(x.body)
            if isinstance(s, Store)
        }

        def sinks(statement: Statement) -> bool:
            return isinstance(statement, Store) and statement.tensor in self._read - looped

        def key(statement: Statement) -> object:
            return (
                (self._nest(statement), sinks(statement))
                if isinstance(statement, Store)
                else id(statement)
            )

        effects = sorted((s for s in body if isinstance(s, Store | For)), key=sinks)
        for _, run in groupby(effects, key):
            group: list[Store] = []
            for statement in run:
                if isinstance(statement, For):
                    yield statement
                    continue
                earlier = (s.subscripts for s in group if s.tensor == statement.tensor)
                pairs = product(earlier, self._nest(statement))
                if not all(apart(place, statement.subscripts, axis) for place, axis in pairs):
                    yield group
                    group = []
                group.append(statement)
            if group:
                yield group

    def _nest(self, store: Store) -> tuple[Index, ...]:
        """The loops around a store. One that a `cumsum` runs along is innermost, and those
        that a reduction varies with are outermost, so that the others do not repeat it."""
        axes = {i for s in store.subscripts for i in s.free if i.role == "axis"}
        scanned = {scan.axis for scan in find(Scan, store.value, *store.subscripts)}
        looped = (axis for axis in ordered(axes) if self._values.layout.kind(axis) == "looped")
        costly = {axis for node in find(Over, store.value) for axis in node.free}
        if any(axis.range_free & axes for axis in axes):
            costly = set()
        return tuple(sorted(looped, key=lambda axis: (axis in scanned, axis not in costly)))

    def _write(self, store: Store) -> tile.Write:
        address = frozenset().union(*(s.free for s in store.subscripts))
        indices = list(dict.fromkeys([*self._kernel.parallel, *self._enclosing, *ordered(address)]))
        tests = [test for index in indices for test in self._values.varying(index)]
        tests += [store.when] if store.when else []
        across, value = [index for index in indices if is_lane(index)], store.value
        if store.add:
            value, tests, across = gathered(self._values, store, indices, tests)
        self._values.hints.setdefault(value, f"{store.tensor.name}_tile")
        coded = isinstance(value, Encoded)
        if isinstance(value, Encoded) and (
            pairs := value.pairs
        ):  # the even element stands for both
            even = rewriter(given={pairs.index: apply("mul", pairs, 2)})
            tests = [even(test) if pairs.index in test.free else test for test in tests]
        rounded = self._values.rounded(value, TYPES["u8"] if coded else store.tensor.type)
        target = self._accesses.access(store.tensor, store.subscripts, tests, across, coded)
        # A mask that is off removes a store, but neither a barrier nor one of Helion's atomics.
        fenced = self._is_fenced(store)
        settled = conditions_of(store, {}) if fenced or store.add else ()
        return tile.Write(
            args=(target, rounded),
            add=store.add,
            fenced=fenced,
            wanted=chain("and", settled, True) if settled else None,
            comment=store.comment,
        )

    def _is_fenced(self, store: Store) -> bool:
        """Whether a store must keep its place among the kernel's accesses."""
        others = (s for s in statements(self._body) if isinstance(s, Store) and s is not store)
        return store.tensor in self._read or any(_may_meet(store, other) for other in others)
