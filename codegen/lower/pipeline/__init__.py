"""Shares a kernel's work between a loader and two consumers, where its loops' dots allow that.

for j:                                  loader:    for j: fill(k); fill(v)
  s = dot(q, load(k))
  p, shrink = f(s)              ==>     consumer:  s = dot(q, k[0]); p, shrink = f(s)
  o = dot(p, load(v), o * shrink)                  for j from 1:
                                                     issue s = dot(q, k[j])
                                                     issue o = dot(p, v[j - 1], o)
                                                     settle s; next, shrink = f(s)
                                                     settle o; p = next; o = o * shrink
                                                   o = dot(p, v[last], o)
"""

from dataclasses import replace

from codegen.ir import pipeline, tile
from codegen.ir.derived import Setting, is_lane
from codegen.ir.maths import Expr, Index
from codegen.ir.pipeline import Pipeline, Unfit
from codegen.ir.tile import Access, Assign, Lane, Loop, Matmul, Program, Step, Value
from codegen.lower.counting import from_zero
from codegen.lower.pipeline.columns import by_columns, too_wide
from codegen.lower.pipeline.common import Refusal, advance, define, number, read_by, renamed
from codegen.lower.pipeline.loops import Body, DotLoop
from codegen.lower.pipeline.stages import is_fp8, read_as_stored, separated
from codegen.lower.pipeline.tiles import Tile, Tiles
from codegen.lower.tidy import pruned, tidy

_SHARED = pipeline.Filled | pipeline.Stage | pipeline.Share | pipeline.Strip  # in shared memory
_OWN = (
    pipeline.Issue
    | pipeline.Read
    | pipeline.Operand
    | pipeline.Half
    | pipeline.Below
    | pipeline.Decay
    | pipeline.Spread
    | pipeline.Repeated
    | pipeline.InStrip
)
_PLAIN = (
    tile.Literal
    | tile.Param
    | tile.Flag
    | tile.Variable
    | tile.Elementwise
    | tile.Convert
    | tile.Arrange
    | tile.Iota
    | tile.Fold
    | pipeline.Address
    | Access
)


def pipelined(program: Program) -> Pipeline | Unfit:
    """Requires a program that has not been tidied. Guarantees that the two consumers together
    store what it does, and that each sum is taken in the same order."""
    try:
        program = replace(program, body=_live(program.body))
        rows, body = _rows(program), _live(read_as_stored(separated(program.body)))
        if wide := too_wide(body):
            body = by_columns(body, wide)
        assigns = (step for step in tile.steps(body) if isinstance(step, Assign))
        dots = (step.target for step in assigns if isinstance(step.args[0], Matmul))
        body = renamed(body, {dot: replace(dot, named=True) for dot in dots})
        return _Roles(replace(program, body=body), rows, bool(wide)).pipeline()
    except Refusal as refusal:
        return Unfit(str(refusal))


def _live(body: Body) -> Body:
    """Without dead steps. Where a list's rectangle starts is kept, though no step reads that."""

    def block(value: Value) -> Value:
        if isinstance(value, Access) and value.tensor.listed and value.corner:
            return tile.Block(dtype=value.dtype, lanes=value.lanes, args=(value, value.corner[0]))
        return value

    kept = pruned(tile.map_steps(body, block))
    return tile.map_steps(kept, lambda x: x.args[0] if isinstance(x, tile.Block) else x)


def _rows(program: Program) -> Lane:
    """The lane that the consumers share out."""
    dots = tile.values_in(Matmul, program.body)
    if not dots:
        raise Refusal("it has no matrix product")
    if any(dot.scaled or dot.unpacked or dot.shuffled or dot.dtype != "f32" for dot in dots):
        raise Refusal("it multiplies integers, or operands that have to be unpacked")
    if any(len(x.lanes) != 2 for dot in dots for x in (dot, *dot.args[:2])):
        raise Refusal("a product has more than rows, columns and terms")
    if len({(dot.lanes[1].size, is_fp8(dot)) for dot in dots}) > len(
        {x.lanes[1].size for x in dots}
    ):
        raise Refusal("only some of the products with the same columns are in fp8")
    rows = dots[0].lanes[0]
    if any(dot.lanes[0] is not rows for dot in dots):
        raise Refusal("its products do not all have the same rows")
    steps = list(tile.steps(program.body))
    looped = {step.counter.lane for step in steps if isinstance(step, Loop)}
    if rows in looped or not isinstance(rows.size, Setting):
        raise Refusal("the rows of its products are not a tile of a `parallel` index")
    writes = [step for step in steps if isinstance(step, tile.Write)]
    if any(x.tensor.in_place for x in tile.values_in(Access, program.body)) or any(
        write.fenced for write in writes
    ):
        raise Refusal("it updates a tensor in place, or stores to one place twice")
    if any(rows not in write.args[0].lanes for write in writes):
        raise Refusal("it stores a value that lacks the rows of its products")
    return rows


class _Roles:
    def __init__(self, program: Program, rows: Lane, by_columns: bool) -> None:
        self._program, self._rows, self._tiles = program, rows, Tiles(program, rows, by_columns)
        self._turn = define("turn", number(0), mutable=True).target
        self._counts = [self._turn]
        self._loops: list[DotLoop] = []
        self._skips = False  # some programs have nothing to do

    def pipeline(self) -> Pipeline:
        roles = self._block(self._program.body, {})
        loader, consumer = (tidy(from_zero(replace(self._program, body=x))) for x in roles)
        _check_consumer(consumer, self._rows)
        gathers = any(ring.gathered for ring in self._tiles.rings)
        if any(
            not isinstance(x, _PLAIN) or len(x.lanes) > 1 or (self._rows in x.lanes and not gathers)
            for x in tile.values_in(Value, loader.body)
        ):
            raise Refusal("what it loads depends on its rows, or on its products")
        held: list[tuple[int, Expr]] = max((loop.held for loop in self._loops), key=len)
        indices = [s.counter.index for s in tile.steps(self._program.body) if isinstance(s, Loop)]
        overlapped = any(loop.overlapped for loop in self._loops)
        return Pipeline(
            self._rows,
            tuple(self._tiles.rings),
            tuple(self._counts),
            loader,
            consumer,
            tuple(held),
            overlapped,
            not self._skips and all(x.fixed or not (overlapped or _moves(x)) for x in indices),
            self._tiles.by_columns,
            any(all(self._rows.index in end.free for end in (x.lo, x.hi)) for x in indices),
            all(loop.in_strips for loop in self._loops),
        )

    def _block(self, body: Body, outer: dict[Value, Tile]) -> tuple[Body, Body]:
        """The loader's steps and a consumer's. A tile is released after its last reader."""
        loader: list[Step] = []
        consumer: list[Step] = []
        held, counts = dict(outer), dict[Tile, tile.Variable]()
        units = _units(body)
        for place, unit in enumerate(units):
            if found := self._tiles.of(unit[0], "held"):
                count = define(f"{found.ring.tensor.name}_count", number(0), mutable=True).target
                self._counts.append(count)
                held[found.variable], counts[found] = found, count
                loader += unit[0], found.fill(count), advance(count)
                consumer += *found.clear(count), found.wait(count), *found.load()
            else:
                steps = self._unit(unit, held)
                loader += steps[0]
                consumer += steps[1]
            later = read_by(step for unit in units[place + 1 :] for step in unit)
            for done in [x for x in counts if x.variable not in later]:
                consumer += done.release(counts[done]), advance(counts.pop(done))
        return tuple(loader), tuple(consumer)

    def _unit(self, unit: Body, held: dict[Value, Tile]) -> tuple[list[Step], list[Step]]:
        step = unit[-1]
        if isinstance(step, tile.Write):
            return [], self._tiles.store(step)
        if not tile.values_in(Matmul, unit):
            loaded = (x.lanes for x in tile.values_in(Access, step.body))
            if isinstance(step, Loop) and any(len(x) > 1 and self._rows in x for x in loaded):
                raise Refusal("it loads tile after tile with no product to run beside them")
            return list(_without_writes(unit)), list(unit)
        if not step.body:
            raise Refusal("it has a product outside any loop")
        if not (isinstance(step, Loop) and _has_own_dots(step)):
            if isinstance(step, tile.Else):
                raise Refusal("it picks one of two ways to multiply")
            self._skips |= isinstance(step, tile.If)
            loader, consumer = self._block(step.body, held)
            return [replace(step, body=loader)], [replace(step, body=consumer)]
        if step.counter.start.dtype == "i64":
            raise Refusal("its loop of products counts in 64 bits")
        loops = [x for x in unit if isinstance(x, Loop)]
        between = tuple(x for x in unit if x not in loops)
        if any(not isinstance(x, Assign) or x.target.mutable for x in between):
            raise Refusal("it has work between the stretches of a loop")
        loop = DotLoop(loops, self._tiles, held, self._turn)
        self._loops.append(loop)
        self._counts.append(loop.count)
        return loop.loader(between), loop.consumer(between)


def _moves(index: Index) -> bool:
    """Whether its range differs from one tile of the grid to the next."""
    return any(is_lane(x) for x in index.range_free)


def _has_own_dots(loop: Loop) -> bool:
    return any(step.args and isinstance(step.args[0], Matmul) for step in loop.body)


def _units(body: Body) -> list[Body]:
    """Each step alone, but the stretches of a loop together with what stands between them."""
    units: list[Body] = []
    is_open = False
    for step in body:
        units.append((*units.pop(), step) if is_open else (step,))
        is_open = step.continued if isinstance(step, Loop) else is_open
    return units


def _without_writes(body: Body) -> Body:
    kept = (step for step in body if not isinstance(step, tile.Write))
    return tuple(replace(step, body=_without_writes(step.body)) for step in kept)


def _check_consumer(consumer: Program, rows: Lane) -> None:
    """A consumer sees only its own rows, and holds a matrix as a dot's result is laid out."""
    buffers = {
        step.target
        for step in tile.steps(consumer.body)
        if isinstance(step, Assign) and isinstance(step.args[0], _SHARED)
    }
    values = tile.values_in(Value, consumer.body)
    columns = {lane for x in values if rows in x.lanes for lane in x.lanes}
    for value in values:
        if value in buffers or isinstance(value, _SHARED):
            continue
        if not isinstance(value, _PLAIN | _OWN) or any(x.coarse for x in value.lanes):
            raise Refusal("it moves values between the places of a tile")
        if len(value.lanes) > 1 + (rows in value.lanes):
            raise Refusal("it computes on a tile that is not its rows by one other index")
        if isinstance(value, tile.Fold) and value.lane is rows:
            raise Refusal("it reduces across the rows of its products")
        if isinstance(value, tile.Fold) and value.lane in columns and value.lane in value.lanes:
            raise Refusal("it scans along the columns of a product")
