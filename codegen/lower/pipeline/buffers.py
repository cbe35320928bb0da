"""Where the dots of one loop find their operands."""

from collections.abc import Mapping, Sequence

from codegen.ir import pipeline
from codegen.ir.pipeline import Ring
from codegen.ir.tile import Assign, Matmul, Step, Value
from codegen.ir.types import TYPES
from codegen.lower.pipeline.common import Refusal, define
from codegen.lower.pipeline.stages import Stages, dot_of, is_fp8
from codegen.lower.pipeline.tiles import Tile, Tiles


class Buffers:
    """A loaded operand stays in its ring. A computed first one is in registers, unless it is in fp8
    or a wide total fills them: then it is `staged` before the loop. A late dot's second operand may
    be widened from fp8 before the early dots, beside those of the other consumer."""

    def __init__(
        self, stages: Sequence[Stages], tiles: Tiles, loaded: Mapping[Value, Tile]
    ) -> None:
        self._tiles, self._loaded = tiles, loaded
        self.staged: dict[Value, Assign] = {}
        self._widened: dict[Step, Assign] = {}  # by the late dot
        self._wide_rings: dict[Value, Ring] = {}  # by its total, which all stretches share
        for each in stages:
            for step in (*each.early, *each.late):
                self._place(step, each)

    def in_registers(self, dot: Matmul) -> bool:
        return dot.args[0] not in self._loaded and dot.args[0] not in self.staged

    def widen(self, stages: Stages) -> list[Assign]:
        return [self._widened[step] for step in stages.late if step in self._widened]

    def operand(self, step: Assign, value: Value) -> Value:
        dot = dot_of(step)
        like = self._wide_rings.get(step.target, self._loaded[dot.args[1]].ring)
        lanes = dot.lanes[0], dot.lane
        return pipeline.Operand(
            dtype="f32", lanes=lanes, args=(value,), columns=dot.lanes[1], like=like
        )

    def issue(
        self, step: Assign, first: Value | None = None, arrived: Mapping[Value, Value] = {}
    ) -> pipeline.Issue:
        """`first` is an operand in registers. `arrived` has other buffers for loaded tiles."""
        dot = dot_of(step)
        (a, b, *start), second = dot.args, self._loaded[dot.args[1]]
        if not first:
            first = self.staged[a].target if a in self.staged else self._loaded[a].buffer
        buffer = self._own_part(dot, arrived.get(b, second.buffer))
        buffer = self._widened[step].target if step in self._widened else buffer
        return pipeline.Issue(
            dtype="f32",
            lanes=dot.lanes,
            args=(arrived.get(a, first), buffer, *start),
            turned=second.box.lanes[1] is dot.lane,
            in_fp8=is_fp8(dot),
        )

    def _place(self, step: Assign, stages: Stages) -> None:
        dot = dot_of(step)
        a, b = dot.args[:2]
        if not (second := self._loaded.get(b)):
            raise Refusal("the second operand of a product is computed, or is converted")
        if dot.lanes[1] not in b.lanes and second.box.lanes[0] is not dot.lane:
            raise Refusal("a wide total's columns do not run along its second operand")
        inner = (*stages.ahead, *stages.middle)
        is_fixed = step in stages.early and not any(getattr(x, "target", None) is a for x in inner)
        if is_fixed and a not in self._loaded and (is_fp8(dot) or self._tiles.by_columns):
            self._stage(dot, second)
        if second.widened and not is_fp8(dot) and step in stages.late and stages.early:
            self._widen(step, second)
        narrow = [x.ring.along is not None for x in (self._loaded.get(a), second) if x]
        if step not in self._widened and sum(narrow) + (a in self.staged) * narrow[
            -1
        ] != 2 * is_fp8(dot):
            raise Refusal("it multiplies fp8 by something other than a loaded tile of fp8")

    def _stage(self, dot: Matmul, second: Tile) -> None:
        a, lanes = dot.args[0], (dot.lanes[0], dot.lane)
        if a not in self.staged:
            ring = self._tiles.staging(second.ring, lanes)
            made = pipeline.Stage(dtype="f32", lanes=lanes, args=(a,), ring=ring)
            self.staged[a] = define("staged", made)

    def _widen(self, step: Assign, second: Tile) -> None:
        dot, sixteen = dot_of(step), (TYPES["f16"], TYPES["bf16"])
        types = [x for x in (dot.product.left, dot.product.right) if x in sixteen]
        if len(set(types)) != 1 or not self.in_registers(dot):
            return
        lanes = dot.lane, dot.lanes[1]
        if step.target not in self._wide_rings:
            self._wide_rings[step.target] = self._tiles.staging(second.ring, lanes, types[0])
        args = (self._own_part(dot, second.buffer),)
        made = pipeline.Widen(
            dtype="f32", lanes=lanes, args=args, ring=self._wide_rings[step.target]
        )
        self._widened[step] = define("widened", made)

    def _own_part(self, dot: Matmul, buffer: Value) -> Value:
        if dot.lanes[1] in buffer.lanes:
            return buffer
        return pipeline.Share(dtype="f32", lanes=(dot.lane, dot.lanes[1]), args=(buffer,))
