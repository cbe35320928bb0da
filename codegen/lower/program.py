"""Lowers a kernel's grid and statements."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import groupby

from codegen.ir import tile
from codegen.ir.build import apply, convert, known, reduce
from codegen.ir.derived import PROGRAMS, WORKER, Nth, drivers, is_lane, lanes
from codegen.ir.maths import Expr, For, Index, Kernel, Load, Over, Scan, Statement, Store, Symbol
from codegen.ir.ranges import largest, range_of
from codegen.ir.walk import find, ordered, reads, roots, statements, writes
from codegen.lower.accesses import Accesses
from codegen.lower.dots import turned_loads
from codegen.lower.loops import Loops
from codegen.lower.masks import Masks
from codegen.lower.naming import name_values
from codegen.lower.reductions import Reductions
from codegen.lower.scans import Scans
from codegen.lower.scopes import Scope
from codegen.lower.values import Values
from codegen.plan.grid import grid_order
from codegen.plan.layout import Layout
from codegen.plan.tiles import Tile


def lower(kernel: Kernel, layout: Layout, tiles: Mapping[str, Tile]) -> tile.Program:
    """Requires a kernel that every pass has run on. The result still holds unused values."""
    return _Statements(kernel, layout, tiles).program()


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
        self._accesses = Accesses(values, turned_loads(roots(kernel), layout))
        scans = Scans(values, self._loops)
        values.rules = {
            Load: self._accesses.load,
            Scan: scans.cumsum,
            Nth: scans.nth,
            Over: Reductions(values, self._loops, roots(kernel)).lower,
        }
        self._kernel = kernel
        self._read = set(reads(kernel))
        self._enclosing: list[Index] = []  # the enclosing `for` indices

    def program(self) -> tile.Program:
        kernel, root = self._kernel, self._values.scopes.current
        shared = [index for index in kernel.parallel if self._values.layout.kind(index) == "shared"]
        root.counters = {
            i: self._values.new_counter(i) for i in self._grid + [WORKER] * bool(shared)
        }
        counters = tuple(root.counters.values())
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
        seen = {size for tensor in (*reads(kernel), *writes(kernel)) for size in tensor.shape}
        sizes = (x for x in find(Symbol, *roots(kernel)) if x.kind in ("size", "dynamic"))
        forms = [*self._values.integers.reach, *(range_of(x).up for x in sizes if x not in seen)]
        forms = [form for form in forms if not any(form == range_of(x).up for x in seen)]
        return largest(forms) if forms else None

    def _share(self, shared: list[Index]) -> None:
        """The workers take turns at the first range that is not known, and each walks the rest."""
        with ExitStack() as loops:
            for index in shared:
                lo, hi = self._values.masks.hull(index)
                if index is shared[0]:
                    size = self._values.masks.size(index) if is_lane(index) else None
                    skip, step = (apply("mul", x, size) if size else x for x in (WORKER, PROGRAMS))
                    loops.enter_context(self._loops.loop(index, apply("add", lo, skip), hi, step))
                else:
                    loops.enter_context(self._loops.loop(index))
            self._block(self._body)

    def _block(self, body: tuple[Statement, ...]) -> None:
        for group in self._groups(body):
            if isinstance(group, For):
                self._enclosing.append(group.index)
                self._loops.for_loop(group, lambda loop=group: self._block(loop.body))  # type: ignore[misc]
                self._enclosing.pop()
                continue
            with ExitStack() as loops:
                for axis in self._nest(group[0]):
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
                if self._nest(statement) and any(s.tensor == statement.tensor for s in group):
                    yield group
                    group = []
                group.append(statement)
            if group:
                yield group

    def _nest(self, store: Store) -> tuple[Index, ...]:
        """The loops around a store. One that a `cumsum` runs along is innermost."""
        axes = {i for s in store.subscripts for i in s.free if i.role == "axis"}
        scanned = {scan.axis for scan in find(Scan, store.value, *store.subscripts)}
        looped = (axis for axis in ordered(axes) if self._values.layout.kind(axis) == "looped")
        return tuple(sorted(looped, key=lambda axis: axis in scanned))

    def _write(self, store: Store) -> tile.Write:
        address = frozenset().union(*(s.free for s in store.subscripts))
        indices = list(dict.fromkeys([*self._kernel.parallel, *self._enclosing, *ordered(address)]))
        tests = [test for index in indices for test in self._values.varying(index)]
        tests += [store.when] if store.when else []
        across, value = [index for index in indices if is_lane(index)], store.value
        if store.add:
            # Lanes that add to one element are summed first, and make one atomic between them.
            needed = address.union(*map(drivers, indices))
            for index in [index for index in across if index not in needed]:
                inner = [test for test in tests if index in lanes(test)]
                value = reduce(
                    "sum",
                    index,
                    self._values.select(inner, convert(value, store.tensor.type.compute), 0),
                )
                tests = [test for test in tests if test not in inner]
                across.remove(index)
        self._values.hints.setdefault(value, f"{store.tensor.name}_tile")
        rounded = self._values.rounded(value, store.tensor.type)
        target = self._accesses.access(store.tensor, store.subscripts, tests, across)
        others = (s for s in statements(self._body) if isinstance(s, Store) and s is not store)
        fenced = store.tensor in self._read or any(_may_meet(store, other) for other in others)
        return tile.Write(
            args=(target, rounded), add=store.add, fenced=fenced, comment=store.comment
        )
