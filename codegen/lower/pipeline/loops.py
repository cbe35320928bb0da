"""Writes both roles of one loop of dots, which may come in several stretches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from codegen.ir import pipeline, tile
from codegen.ir.maths import Expr, Symbol
from codegen.ir.pipeline import Ring
from codegen.ir.ranges import may_overrun
from codegen.ir.tile import Assign, Loop, Step, Value, Variable
from codegen.ir.types import TYPES
from codegen.lower.pipeline.buffers import Buffers
from codegen.lower.pipeline.common import (
    Refusal,
    advance,
    compute,
    copied,
    define,
    number,
    row_of,
    size_of,
)
from codegen.lower.pipeline.stages import Stages, assigned, dot_of, sort
from codegen.lower.pipeline.strips import in_strips, of_one_strip, suits_strips
from codegen.lower.pipeline.thinning import thinned
from codegen.lower.pipeline.tiles import Tile, Tiles
from codegen.lower.pipeline.vectors import with_thin_vectors
from codegen.lower.shapes import convert

Body = tuple[Step, ...]


class DotLoop:
    """`held` has the tiles that were loaded before the loop. Its own are counted by `count`.

    A loop that only adds up products of loaded tiles issues each iteration's before the last one's
    have ended. In any other, the late dots lag by one iteration, and run beside the arithmetic on
    the early ones' results. Its first iteration has no late dots, so it stands before the loop.
    Several late dots do not lag, and then only the other consumer's dots run beside arithmetic.
    """

    def __init__(
        self, loops: Sequence[Loop], tiles: Tiles, held: Mapping[Value, Tile], turn: Variable
    ) -> None:
        thin = (with_thin_vectors(loop, tiles.rows) for loop in loops)
        self._firsts = {thinned(loop): first for first, loop in thin}  # what stands before each
        self._loops = loops = list(self._firsts)
        self._turn, self._rows = turn, tiles.rows
        self.count = define(f"{loops[0].counter.index.name}_count", number(0), True).target
        self._last = compute("sub", self.count, number(1))
        self._stages = {loop: sort(loop.body) for loop in loops}
        self._tiles, self._own = dict(held), dict[Loop, list[Tile]]()
        rings: list[Ring] = []
        for loop in reversed(loops):
            like = list(rings)
            own = [x for step in loop.body if (x := tiles.of(step, "looped", like))]
            if rings and {x.ring for x in own} != set(rings):
                raise Refusal("the masked tiles of its loop load other things than the rest")
            self._own[loop], rings = own, [x.ring for x in own]
            self._tiles |= {x.variable: x for x in own}
        self._general = general = self._stages[loops[-1]]
        self._buffers = Buffers(list(self._stages.values()), tiles, self._tiles)
        if not rings:
            raise Refusal("its loop of products loads no tile for them")
        if len({self._late_rings(loop) for loop in loops}) > 1:
            raise Refusal("the masked tiles of its loop are multiplied unlike the rest")
        self.overlapped = bool(general.early or general.totals) or any(
            dot.args[0] not in self._tiles or dot.args[2] is not step.target
            for step in general.late
            for dot in [dot_of(step)]
        )
        # Lagging keeps the late dots' operands in registers beside the early dots' results.
        self._lags = self.overlapped and (len(general.late) == 1 or not general.early)
        lane = loops[-1].counter.lane
        self._lags &= bool(general.late and lane and isinstance(lane.size, Symbol))
        self._lags &= not (tiles.by_columns or any(x.widened for x in self._tiles.values()))
        self.in_strips = not tiles.by_columns and all(
            suits_strips(stages, tiles.rows)
            and all(dot_of(step).args[0] in self._tiles for step in stages.early)
            and not any(x.read or x.ring.gathered for x in self._own[loop])
            for loop, stages in self._stages.items()
        )
        # By total: the first operand of its dot, if that is in registers, until it is used.
        self._kept = {
            step.target: define(
                "kept", self._buffers.operand(step, _zeros(dot_of(step).args[0])), True
            )
            for step in general.late
            if dot_of(step).args[0] not in self._tiles
        }
        # Only the last tile can reach past the loop's end, so a late one is cleared after the loop.
        last = loops[-1]
        self._cuts = {
            x.ring: (x.box.lanes.index(lane), define("real", size_of(lane), True))
            for x in self._late_tiles(last)
            for lane, _ in x.box.kept
            if self._lags and x not in self._now(last) and x.summed == {last.counter.lane}
            if lane in x.summed
        }

    @property
    def held(self) -> list[tuple[int, Expr]]:
        dots = [dot_of(step) for step in (*self._general.early, *self._general.late)]
        waiting = dots if self._lags else dots[: len(self._general.early)]
        read = [x for x in self._own[self._loops[-1]] if x.read]
        widths = (dot.lanes[1].size for dot in dots if not self._is_chained(dot))
        carried = (s.target for s in self._general.middle if isinstance(s, Assign))
        return [
            *((4, x.lanes[1].size) for x in carried if x.mutable and len(x.lanes) == 2),
            *((4, of_one_strip(x, self._rows) if self.in_strips else x) for x in widths),
            *((2, dot.lane.size) for dot in waiting if self._buffers.in_registers(dot)),
            *((2, x.box.lanes[1].size) for x in read),
        ]

    def loader(self, between: Body) -> list[Step]:
        def body(loop: Loop, first: bool) -> Body:
            own = {x.variable: x for x in self._own[loop]}
            late = self._late_tiles(loop) if self.overlapped else []
            fills = sorted(own.values(), key=lambda x: x in late and x not in self._now(loop))
            steps = (s for s in loop.body if isinstance(s, Assign))
            return *steps, *(x.fill(self.count) for x in fills), advance(self.count)

        return [*between, *self._walk(body)[0]]

    def consumer(self, between: Body) -> list[Step]:
        if self.overlapped:
            steps, any_tile = self._walk(self._overlapping)
            last = [tile.If(args=(any_tile,), body=self._drain())] if any_tile else []
            cuts = (step for _, step in self._cuts.values())
            staged = self._buffers.staged.values()
            return [*between, *staged, *self._kept.values(), *cuts, *steps, *last]
        first = define("first_count", self.count)
        busy = compute("gt", self.count, first.target)
        steps, _ = self._walk(lambda loop, _: self._chained(loop, busy))
        totals = tuple(step.target for step in self._general.late)
        releases = (x.release(self._last, busy) for x in self._late_tiles(self._loops[-1]))
        work = first, *steps, pipeline.Settle(args=totals, running=0), *releases
        return [*between, *self._unless_padding(work)]

    def _unless_padding(self, work: Body) -> Body:
        """A consumer that has no real rows only hands the tiles back."""
        box = next((x.box for x in self._own[self._loops[-1]] if x.box.height), None)
        carries = any(assigned(tuple(x.middle)) for x in self._stages.values())
        if carries or not (box and box.height):
            return work

        def idle(loop: Loop, first: bool) -> Body:
            skips = (pipeline.Skip(ring=x.ring, args=(self.count,)) for x in self._own[loop])
            return *skips, advance(self.count)

        start = row_of(box.lanes[0], pipeline.Half(dtype="i32"))
        has_rows = define("has_rows", compute("lt", start, box.height))
        otherwise = tile.Else(body=tuple(self._walk(idle)[0]), compiled=False)
        return has_rows, tile.If(args=(has_rows.target,), body=work), otherwise

    def _walk(self, body: Callable[[Loop, bool], Body]) -> tuple[list[Step], Value | None]:
        """The loops, and the test that they have a tile if the first is taken apart. Both roles get
        theirs here, so that they count the same tiles whatever the bounds."""
        loops, general = self._loops, self._loops[-1]
        if not self._lags:
            made = {x: replace(x, body=body(x, False), recurrence=False) for x in loops}
            return [step for x in loops for step in (*self._firsts[x], made[x])], None
        counter, lo, hi = general.counter, loops[0].args[0], general.args[1]
        assert counter.lane and counter.values
        size = size_of(counter.lane)
        any_tile = define(f"any_{counter.index.name}", compute("lt", lo, hi))
        start = compute("min", lo, compute("sub", hi, size)) if may_overrun(counter.index) else lo
        second = size if _is_zero(start) else compute("add", start, size)
        places = compute("add", counter.start, tile.Iota(dtype="i32", lanes=(counter.lane,)))
        head = (
            Assign(target=counter.start, args=(lo,)),
            Assign(target=counter.values, args=(places,)),
        )
        first = tile.If(args=(any_tile.target,), body=copied((*head, *body(general, True))))
        starts = [second, *(compute("max", loop.args[0], second) for loop in loops[1:])]
        rest = (
            replace(loop, args=(start, *loop.args[1:]), body=body(loop, False), recurrence=False)
            for loop, start in zip(loops, starts, strict=True)
        )
        before = (step for loop in loops for step in self._firsts[loop])
        return [*before, any_tile, first, *rest], any_tile.target

    def _chained(self, loop: Loop, busy: Value) -> Body:
        stages, own, late = self._stages[loop], self._own[loop], self._late_tiles(loop)
        return (
            *self._arrival(loop, own),
            *(step for x in own for step in x.load()),
            *(replace(step, args=(self._buffers.issue(step),)) for step in stages.late),
            *stages.middle,
            *(x.release(self.count) for x in own if x not in late),
            pipeline.Settle(args=tuple(x.target for x in stages.late), running=len(stages.late)),
            *(x.release(self._last, busy) for x in late),
            advance(self.count),
        )

    def _overlapping(self, loop: Loop, first: bool) -> Body:
        stages, own = self._stages[loop], self._own[loop]
        late, now = self._late_tiles(loop), self._now(loop)
        operands = {
            step: define("operand", self._buffers.operand(step, dot_of(step).args[0]))
            for step in stages.early
            if self._buffers.in_registers(dot_of(step))
        }
        firsts = {step: x.target for step, x in operands.items()}
        starts = {x for step in stages.early for x in dot_of(step).args[2:]}
        wanted = (*(s.target for s in stages.early if s.target not in starts), *firsts.values())
        lagging = self._lags and not first
        waits, issues, ends = self._late_dots(loop, self._last) if lagging else ([], [], [])
        dots = (
            *[pipeline.TakeTurn(args=(self._turn,))] * (not first),
            *(replace(s, args=(self._buffers.issue(s, firsts.get(s)),)) for s in stages.early),
            *waits,
            *issues,
            *[pipeline.PassTurn(), advance(self._turn)] * (not first),
            *[pipeline.Settle(args=wanted, running=len(issues))] * bool(wanted),
        )
        if self.in_strips:
            work = in_strips(self._rows, dots, stages)
            releases = (x.release(self.count) for x in own)
            return *self._arrival(loop, own), *work, *releases, advance(self.count)
        return (
            *self._arrival(loop, now),
            *operands.values(),
            *self._buffers.widen(stages),
            *dots,
            *(x.release(self.count) for x in now if not (x in late or x.read)),
            *(x.wait(self.count) for x in own if x.read and x not in now),
            *(step for x in own if x.read for step in x.load()),
            *stages.middle,
            *(x.release(self.count) for x in own if x.read and x not in late),
            *(pipeline.Beside(ring=x.ring, args=(self._last,)) for x in late[:1] if lagging),
            *ends,
            *stages.totals,
            *self._handover(stages),
            *(step for x in late if x not in now for step in self._cut(x)),
            *(step for x in self._late_dots(loop, self.count) for step in x if not self._lags),
            advance(self.count),
        )

    def _arrival(self, loop: Loop, tiles: list[Tile]) -> list[Step]:
        """What needs no dot, and the waits for some of the iteration's tiles."""
        own = {x.variable for x in self._own[loop]}
        ahead = [s for s in self._stages[loop].ahead if getattr(s, "target", None) not in own]
        if own & set(tile.values_in(Variable, tuple(ahead))):
            raise Refusal("it changes a loaded tile before its first product")
        arrivals = ((*x.clear(self.count), x.wait(self.count)) for x in tiles)
        return [*ahead, *(step for steps in arrivals for step in steps)]

    def _late_dots(self, loop: Loop, count: Value) -> tuple[list[Step], list[Step], list[Step]]:
        """For those of an iteration: the waits for their tiles, their issue, and their end."""
        late, tiles = self._stages[loop].late, self._late_tiles(loop)
        waits = {x.variable: define(f"late_{x.variable.hint}", x.filled(count)) for x in tiles}
        arrived: dict[Value, Value] = {x: wait.target for x, wait in waits.items()}
        issues: list[Step] = []
        for step in late:
            kept = self._kept.get(step.target)
            issue = self._buffers.issue(step, kept.target if kept else None, arrived)
            issues.append(
                replace(step, args=(replace(issue, args=(*issue.args[:2], step.target)),))
            )
        wanted = *(step.target for step in late), *(x.target for x in self._kept.values())
        ends = [pipeline.Settle(args=wanted, running=0), *(x.release(count) for x in tiles)]
        return list(waits.values()), issues, ends if late else []

    def _handover(self, stages: Stages) -> list[Step]:
        """Leaves the late dots their starts and first operands, once the last ones have ended."""
        steps: list[Step] = []
        for step in stages.late:
            a, _, start = dot_of(step).args
            steps += [Assign(target=step.target, args=(start,))] * (start is not step.target)
            if kept := self._kept.get(step.target):
                steps.append(replace(kept, args=(self._buffers.operand(step, a),)))
        return steps

    def _cut(self, late: Tile) -> list[Step]:
        clears = late.clear(self.count)
        if not (clears and late.ring in self._cuts):
            return clears
        real = reduce(lambda a, b: compute("min", a, b), (step.args[1] for step in clears))
        return [replace(self._cuts[late.ring][1], args=(convert(real, TYPES["i32"]),))]

    def _drain(self) -> Body:
        waits, issues, ends = self._late_dots(self._loops[-1], self._last)
        clears = (
            pipeline.Clear(ring=ring, args=(self._last, real.target), dim=dim)
            for ring, (dim, real) in self._cuts.items()
        )
        return *clears, *waits, *issues, *ends

    def _late_rings(self, loop: Loop) -> tuple[object, ...]:
        """What a stretch leaves for the next one to finish."""
        return tuple(
            (
                step.target,
                *(x in self._tiles and self._tiles[x].ring for x in dot_of(step).args[:2]),
            )
            for step in self._stages[loop].late
        )

    def _now(self, loop: Loop) -> list[Tile]:
        taken = self._taken_by(loop, self._stages[loop].early)
        return [x for x in self._own[loop] if x in taken or x.widened]

    def _late_tiles(self, loop: Loop) -> list[Tile]:
        return [x for x in self._taken_by(loop, self._stages[loop].late) if not x.widened]

    def _taken_by(self, loop: Loop, dots: list[Assign]) -> list[Tile]:
        operands = {x for step in dots for x in dot_of(step).args[:2]}
        return [x for x in self._own[loop] if x.variable in operands]

    def _is_chained(self, dot: tile.Matmul) -> bool:
        return any(step.target in dot.args[2:] for step in self._general.early)


def _zeros(like: Value) -> Value:
    zero = tile.Literal(dtype="f32", value=0.0)
    return tile.Arrange(dtype="f32", lanes=like.lanes, args=(zero,))


def _is_zero(value: Value) -> bool:
    return isinstance(value, tile.Literal) and value.value == 0
