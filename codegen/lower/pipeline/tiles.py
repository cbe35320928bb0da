"""The loads that go through rings, and the stores that go through a buffer."""

from dataclasses import dataclass, replace
from functools import reduce

from codegen.ir import pipeline, tile
from codegen.ir.pipeline import Ring, Use
from codegen.ir.tile import Access, Assign, Lane, Lanes, Matmul, Program, Step, Value, Variable
from codegen.ir.types import Type
from codegen.lower.pipeline.boxes import Box, Boxes, is_fixed
from codegen.lower.pipeline.common import Refusal, compute, define, number, row_of, variables
from codegen.lower.pipeline.stages import is_fp8


@dataclass(frozen=True)
class Tile:
    """A load that the loader makes."""

    variable: Variable  # that held it in the Tile IR
    box: Box
    ring: Ring
    summed: frozenset[Lane]  # by the dots that take it
    read: bool  # it is wanted in registers too
    buffer: Variable
    widened: bool = False  # a dot takes it from another buffer, in 16 bits

    def fill(self, count: Value) -> Step:
        return pipeline.Fill(ring=self.ring, args=(count, *self.box.corner))

    def filled(self, count: Value) -> Value:
        lanes = self.box.lanes
        return pipeline.Filled(dtype="f32", lanes=lanes, args=(count,), ring=self.ring)

    def wait(self, count: Value) -> Assign:
        return Assign(target=self.buffer, args=(self.filled(count),))

    def clear(self, count: Value) -> list[Step]:
        """Padding along a lane that no dot sums stays in the padding of the result."""
        return [
            pipeline.Clear(ring=self.ring, args=(count, kept), dim=self.box.lanes.index(lane))
            for lane, kept in self.box.kept
            if lane in self.summed
        ]

    def load(self) -> list[Step]:
        value: Value = pipeline.Read(dtype="f32", lanes=self.box.lanes, args=(self.buffer,))
        if self.box.kept:
            mask = reduce(lambda a, b: compute("and", a, b), self.box.access.masks)
            zero = tile.Literal(dtype="f32", value=0.0)
            value = tile.Elementwise(
                dtype="f32", lanes=value.lanes, args=(mask, value, zero), op="where"
            )
        return [Assign(target=self.variable, args=(value,))] if self.read else []

    def release(self, *count_and_condition: Value) -> Step:
        return pipeline.Release(
            ring=self.ring, args=count_and_condition, read=self.read or self.widened
        )


class Tiles:
    """Requires a program that is `separated`."""

    def __init__(self, program: Program, rows: Lane, by_columns: bool) -> None:
        self._boxes, self.rows, self.by_columns = Boxes(program, rows), rows, by_columns
        self._halved = None if by_columns else rows
        self._dots = tile.values_in(Matmul, program.body)
        self._read: set[Value] = set()
        for step in tile.steps(program.body):
            is_dot = step.args and isinstance(step.args[0], Matmul)
            self._read |= variables(*(step.args[0].args[2:] if is_dot else step.args))
        self.rings: list[Ring] = []

    def of(self, step: Step, use: Use, like: list[Ring] | None = None) -> Tile | None:
        """None if the consumers make the load themselves. It takes the first ring `like` it."""
        if not isinstance(step, Assign) or step.target.mutable:
            return None
        access, target = step.args[0], step.target
        if not isinstance(access, Access):
            return None
        options = access.tensor.type.options
        takers = [dot for dot in self._dots if target in dot.args[:2]]
        wideners = [x for x in takers if options == ("fp8",) and not is_fp8(x)]
        summed = frozenset(dot.lane for dot in takers if dot not in wideners)
        streamed = use == "looped" and self.rows in access.lanes and not access.tensor.when
        streamed &= "fp8" not in access.tensor.type.options
        box = self._boxes.box(access) if takers or streamed else None
        if summed and not (box or self.by_columns) and is_fixed(access.tensor.shape[-1]):
            box = self._boxes.by_rows(access)
            box = box if box and box.may_be_aligned else None
        if summed and not ({"f16", "bf16"} & set(options) or options == ("fp8",)):
            raise Refusal(f"it multiplies `{access.tensor.name}`, which is not f16, bf16 or fp8")
        if takers and not box:
            raise Refusal(f"it multiplies a tile of `{access.tensor.name}` that is no rectangle")
        if not box:
            return None
        ring = box.ring(use, self._halved, bool(summed))
        if summed and options == ("fp8",):
            if len(summed) > 1:
                raise Refusal(f"it sums the fp8 tile of `{ring.tensor.name}` along both its sides")
            ring = replace(ring, along=box.lanes.index(next(iter(summed))))
        if wideners:
            if use != "looped" or ring.along == 0 or any(x.lane in box.lanes[1:] for x in wideners):
                raise Refusal(f"it would have to turn a tile of `{ring.tensor.name}` to widen it")
            ring = replace(ring, along=1)
        ring = self._ring(ring, like or [])
        hint = f"{access.tensor.name}_buffer" if target in self._read else target.hint
        buffer = replace(target, lanes=box.lanes, hint=hint, named=True)
        summed |= {dot.lane for dot in wideners}
        return Tile(target, box, ring, summed, target in self._read, buffer, bool(wideners))

    def staging(self, beside: Ring, lanes: Lanes, widened: Type | None = None) -> Ring:
        """For an operand with these lanes, in the type of another ring's tensor or a wider one."""
        sizes, halved = tuple(lane.size for lane in lanes), self._halved in lanes
        along = None if widened or beside.along is None else 1
        ring = Ring(beside.tensor, "staged", (0, 1), sizes, (), halved, True, along, widened)
        return self._ring(ring, [])

    def _ring(self, ring: Ring, others: list[Ring]) -> Ring:
        for other in others:
            if vars(other) == vars(ring):
                others.remove(other)
                return other
        self.rings.append(ring)
        return ring

    def store(self, write: tile.Write) -> list[Step]:
        """By the copy engine, wherever the masks hide nothing inside the tensor."""
        access, value = write.args
        assert isinstance(access, Access)
        if write.add or write.wanted or "fp8" in access.tensor.type.options or not value.lanes[1:]:
            return [write]
        box = None if access.tensor.listed or self.by_columns else self._boxes.box(access)
        if not box or box.dims[1] != len(access.subscripts) - 1:
            return [self._by_threads(write)]
        # The launch checks that rows end with whole words, once for all of its dynamic sizes.
        if any(lane is not self.rows for lane, _ in box.kept) or not is_fixed(
            access.tensor.shape[-1]
        ):
            return [self._by_threads(write)]
        ring = self._ring(box.ring("stored", self.rows), [])
        end = row_of(self.rows, compute("add", pipeline.Half(dtype="i32"), number(1)))
        tests = [compute("ge", kept, end) for _, kept in box.kept]
        tests += box.conditions
        if not tests:
            return [pipeline.Put(ring=ring, args=(value, *box.corner), comment=write.comment)]
        stored = define("stored", value)
        put = pipeline.Put(ring=ring, args=(stored.target, *box.corner))
        whole = tile.If(args=(reduce(lambda a, b: compute("and", a, b), tests),), body=(put,))
        masked = self._by_threads(replace(write, args=(access, stored.target), comment=""))
        return [
            replace(stored, comment=write.comment),
            whole,
            tile.Else(body=(masked,), compiled=False),
        ]

    def _by_threads(self, write: tile.Write) -> Step:
        access, value = write.args
        assert isinstance(access, Access)
        if not (box := self._boxes.by_rows(access)):
            return write
        args = value, *box.corner
        return pipeline.Scatter(tensor=access.tensor, args=args, comment=write.comment)
