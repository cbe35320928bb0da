"""Finds the accesses that are rectangles, and how their masks differ from the tensor's edges."""

from dataclasses import dataclass, replace
from functools import reduce

from codegen.ir import tile
from codegen.ir.algebra import linear
from codegen.ir.build import chain, const, known
from codegen.ir.derived import is_lane
from codegen.ir.maths import Expr, Index, Symbol
from codegen.ir.pipeline import Address, Ring, Use
from codegen.ir.ranges import MARGIN
from codegen.ir.tile import Access, Elementwise, Lane, Lanes, Program, Value
from codegen.ir.walk import find, flatten
from codegen.lower.pipeline.common import compute, definitions, number, size_of

_MOST_DIMS = 5
_ALIGNED = 16  # elements of any type make whole 16-byte words


@dataclass(frozen=True)
class Box:
    """A rectangle; or with one of `dims`, rows that lie anywhere, and a `Scatter`'s corner."""

    access: Access
    lanes: Lanes  # the rows first, if it has them
    dims: tuple[int, ...]  # of the tensor, for each lane
    corner: tuple[Value, ...]  # along the tensor's other dimensions, and then along those
    kept: tuple[tuple[Lane, Value], ...]  # where a mask cuts a lane short inside the tensor
    conditions: tuple[Value, ...]  # the scalar masks, and that no lane starts before the tensor
    height: Value | None = None  # of rows that lie anywhere: how many are not padding, if data says

    def ring(self, use: Use, halved: Lane | None, multiplied: bool = False) -> Ring:
        steps = tuple(_steps(self.access.place[dim]) for dim in self.dims)
        sizes = tuple(lane.size for lane in self.lanes)
        is_halved = halved in self.lanes
        return Ring(self.access.tensor, use, self.dims, sizes, steps, is_halved, multiplied)

    @property
    def may_be_aligned(self) -> bool:
        """Whether its rows can start at multiples of 16 bytes, in a contiguous tensor."""
        last = len(self.access.place) - 1
        return last in self.dims and not any(known(x) for x in _steps(self.access.place[last]))


class Boxes:
    """Requires a program that has not been tidied."""

    def __init__(self, program: Program, rows: Lane) -> None:
        steps = list(tile.steps(program.body))
        self._values = definitions(program.body)
        counters = [*program.grid, *(s.counter for s in steps if isinstance(s, tile.Loop))]
        self._starts: dict[Value, Value] = {c.values: c.start for c in counters if c.values}
        self._rows = rows

    def box(self, access: Access) -> Box | None:
        tensor, subscripts = access.tensor, access.subscripts
        dims = [dim for dim, at in enumerate(subscripts) if at.lanes]
        starts = [self._start(at) for at in subscripts]
        if tensor.listed and access.corner:  # a subscript of a list is kept inside it
            starts[0] = access.corner[0]
        if (
            not len(dims) == len(access.lanes) == 2
            or {subscripts[dim].lanes for dim in dims} != {(lane,) for lane in access.lanes}
            or len(subscripts) > _MOST_DIMS
            or None in starts
            or (tensor.listed and (0 in dims or not access.corner))
            or tensor.type.coded
            or access.dtype != "f32"
        ):
            return None
        dims.sort(key=lambda dim: subscripts[dim].lanes != (self._rows,))
        order = [dim for dim in range(len(subscripts)) if dim not in dims] + dims
        corner = tuple(_near(start) for dim in order if (start := starts[dim]))
        kept, conditions = [], []
        for test in (test for mask in access.masks for test in self._tests(mask)):
            if not test.lanes:
                conditions.append(test)
            elif not (isinstance(test, Elementwise) and len(test.lanes) == 1):
                return None
            elif self._is_edge(test, access):
                conditions += [compute("ge", x, number(0)) for x in self._before(test)]
            elif count := self._count(test):
                kept += [] if access.corner else [(test.lanes[0], count)]
            else:
                return None
        lanes = tuple(subscripts[dim].lanes[0] for dim in dims)
        box = Box(access, lanes, tuple(dims), corner, tuple(kept), tuple(conditions))
        return box if box.may_be_aligned else None

    def by_rows(self, access: Access) -> Box | None:
        """Each row is a run along the tensor's last dimension, which only its edge cuts short."""
        *outer, last = access.subscripts
        tensor, rows, start = access.tensor, self._rows, self._start(last)
        if (
            not (start and len(last.lanes) == 1 and access.dtype == "f32")
            or {lane for x in outer for lane in x.lanes} != {rows}
            or rows in last.lanes
            or tensor.listed
            or tensor.type.coded
        ):
            return None
        of_rows, kept = [], size_of(last.lanes[0])
        for mask in access.masks:
            for test in self._tests(mask) if last.lanes[0] in mask.lanes else [mask]:
                if last.lanes[0] not in test.lanes:
                    of_rows.append(test)
                elif isinstance(test, Elementwise) and self._is_edge(test, access):
                    if not (count := self._count(test)):
                        return None
                    kept = count
                else:
                    return None
        if not any(test.lanes for test in of_rows):
            of_rows.append(compute("ge", tile.Iota(dtype="i32", lanes=(rows,)), number(0)))
        firsts = replace(access, lanes=(rows,), args=(*outer, start), bounds=(), corner=())
        address = Address(dtype="i64", lanes=(rows,), args=(firsts,))
        corner = address, reduce(lambda a, b: compute("and", a, b), of_rows), kept
        return Box(access, (rows, *last.lanes), (len(outer),), corner, (), (), self._height(access))

    def _height(self, access: Access) -> Value | None:
        masks = (
            x for x, lane in zip(access.masks, access.bounds, strict=True) if lane is self._rows
        )
        tests = (test for mask in masks for test in self._tests(mask))
        counts = (self._count(x) for x in tests if isinstance(x, Elementwise) and x.lanes)
        return None if self._rows.index.fixed else next(counts, None)

    def _resolved(self, value: Value) -> Value:
        while value in self._values:
            value = self._values[value]
        return value

    def _start(self, value: Value) -> Value | None:
        """The first of a lane's consecutive integers."""
        if not value.lanes:
            return value
        if value in self._starts:
            return self._starts[value]
        match self._values.get(value, value):
            case tile.Iota():
                return number(0)
            case tile.Variable() as other if other is not value:
                return self._start(other)
            case tile.Convert(dtype="i32" | "i64", type=type, args=(inner,)) as cast if (
                type is None or type.name == "i64"
            ):
                start = self._start(inner)
                return start and tile.Convert(dtype=cast.dtype, args=(start,), type=type)
            case Elementwise(op="add" | "sub" as op, args=(a, b)) if not b.lanes or (
                op == "add" and not a.lanes
            ):
                left, right = self._start(a), self._start(b)
                if op == "add" and isinstance(right, tile.Literal) and right.value == 0:
                    return left
                return left and right and compute(op, left, right)
        return None

    def _tests(self, mask: Value) -> list[Value]:
        """All of which hold where a mask does. A padding mask's scalar side only removes it."""
        match self._resolved(mask) if mask.lanes else mask:
            case Elementwise(op="and", args=args) if mask.lanes:
                return [test for arg in args for test in self._tests(arg)]
            case Elementwise(op="or", args=(padding, even)) if padding.lanes and not even.lanes:
                return self._tests(padding)
            case test:
                return [test]

    def _is_edge(self, test: Elementwise, access: Access) -> bool:
        """Whether a test is that a subscript lies inside the tensor."""
        if test.op not in ("lt", "ge") or test.args[0] not in access.subscripts:
            return False
        size = access.tensor.shape[access.subscripts.index(test.args[0])]
        match self._resolved(test.args[1]):
            case tile.Literal(value=value):
                return value == (known(size) if test.op == "lt" else 0)
            case tile.Param(symbol=symbol):
                return test.op == "lt" and symbol is size
        return False

    def _before(self, edge: Elementwise) -> list[Value]:
        start = self._start(edge.args[0])
        return [start] if start and edge.op == "ge" else []

    def _count(self, test: Elementwise) -> Value | None:
        """How many of a lane's first places pass a test that all the later ones fail."""
        if test.op not in ("lt", "short_of") or test.args[1].lanes:
            return None
        start = self._start(test.args[0])
        if isinstance(start, tile.Literal) and start.value == 0:
            return test.args[1]
        return start and _near(compute("sub", test.args[1], start))


def _near(start: Value) -> Value:
    """The copy engine takes 32 bits, so a start far outside any tensor is brought nearer."""
    if start.dtype != "i64":
        return start
    return compute("max", compute("min", start, number(2**31 - MARGIN)), number(-MARGIN))


def _steps(subscript: Expr) -> tuple[Expr, ...]:
    """For each term of where a tile starts, the factor that is compiled in, unless it is aligned
    for sure. A tile starts a whole number of tiles after its index does."""
    found: list[Expr] = []
    for atoms, times in linear(subscript).terms.items():
        factors = [factor for atom in atoms for factor in flatten("mul", atom)]
        if len(factors) == 1 and isinstance(factors[0], Index) and is_lane(factors[0]):
            found += _steps(factors[0].lo)
        elif times % _ALIGNED:
            fixed = [x for x in factors if is_fixed(x)]
            found.append(chain("mul", [*[const(times)] * (times != 1), *fixed], 1))
    return tuple(x for x in dict.fromkeys(found) if (known(x) or 1) % _ALIGNED)


def is_fixed(node: Expr) -> bool:
    """Whether a value is compiled in."""
    return node.sized and all(x.kind in ("size", "const", "config") for x in find(Symbol, node))
