"""Spells a pipeline in Gluon. Arithmetic is spelled as in Triton, but every tile has a layout."""

import re
from dataclasses import dataclass

from codegen.emit.code import Code, Level, fill, group
from codegen.emit.kernels.printer import Source
from codegen.emit.kernels.symbols import Symbols
from codegen.emit.kernels.triton import TritonPrinter
from codegen.emit.names import Names
from codegen.ir import pipeline, tile
from codegen.ir.derived import Setting, identifier
from codegen.ir.maths import Expr
from codegen.ir.pipeline import CONSUMERS, STRIP, Pipeline, Ring
from codegen.ir.tile import Access, Lane, Lanes, Program, Step, Value
from codegen.planner import KernelPlan

_CHOICES = ("_STAGES", "_AHEAD", "_TURNS", "_BESIDE", "_PERSISTENT", "_BAND", "_TURNED")
_SLOTS = {"looped": "_STAGES", "held": "_AHEAD"}


@dataclass(frozen=True)
class Function:
    parameters: list[str]
    body: list[str]


@dataclass(frozen=True)
class Pipelined:
    """A kernel's pipelined form, as a template lays it out."""

    functions: dict[str, Function]  # by the end of their names
    boxes: list[str]
    held: str
    condition: str  # empty if it has none
    options: str  # the last arguments of its `_Pipeline`


def describe_pipeline(
    plan: KernelPlan, form: Pipeline, symbols: Symbols, plain: Source
) -> Pipelined:
    """`symbols` has printed `plain`, the kernel's Triton form, whose arguments this one takes."""
    runtime, fixed = symbols.parameters()
    names = symbols.names.child()
    names.take([*runtime, *fixed])
    rings = {ring: _Named(ring, names) for ring in form.rings}
    tensors = [names[tensor.name] for tensor in plain.tensors]
    constants = [*fixed, *_CHOICES]
    blocks = (named.blocks for ring, named in rings.items() if ring.is_described)
    given = [*tensors, *blocks, *runtime, *constants, "_programs"]
    shared = [*given, *(x.buffers for x in rings.values()), "_turns", "_HALF"]

    def function(parameters: list[str], body: list[str]) -> Function:
        typed = (x + ": tl.constexpr" * (x in constants or x == "_HALF") for x in parameters)
        return Function(list(typed), body)

    functions, calls = {}, {}
    for role, program in ("loader", form.loader), ("consumer", form.consumer):
        body = RolePrinter(plan, form, symbols, program, rings, names.child()).role()
        words = set(re.findall(r"\w+", " ".join(x.partition("#")[0] for x in body)))
        calls[role] = [name for name in shared if name in words]
        functions[role] = function(calls[role], body)
    functions["pipeline"] = function(given, _setup(plan, form, symbols, rings, calls))
    assert symbols.parameters() == (runtime, fixed), "the two forms share their arguments"
    assert isinstance(form.rows.size, Setting)
    flags = {"overlapped": form.overlapped, "even": form.even, "banded": plan.is_banded}
    flags |= {"by_columns": form.by_columns, "windowed": form.windowed, "tall": form.tall}
    return Pipelined(
        functions,
        [_box(ring, symbols, plain) for ring in form.rings],
        " + ".join(f"{n} * {symbols.code(size).text}" for n, size in form.held),
        symbols.code(form.condition).at(Level.NOT) if form.condition else "",
        ", ".join([f'"{form.rows.size.knob.key}"', *(f"{x}=True" for x in flags if flags[x])]),
    )


class _Named:
    def __init__(self, ring: Ring, names: Names) -> None:
        self.blocks = names.fresh(f"{ring.tensor.name}_blocks")
        kind = {"stored": "out", "staged": "stage"}.get(ring.use, "ring")
        self.buffers = names.fresh(f"{ring.tensor.name}_{kind}")


def _loader_warps(form: Pipeline) -> int:
    return 4 if any(ring.gathered for ring in form.rings) else 1


def _setup(
    plan: KernelPlan,
    form: Pipeline,
    symbols: Symbols,
    rings: dict[Ring, _Named],
    calls: dict[str, list[str]],
) -> list[str]:
    """The kernel itself, which makes the rings and starts the roles."""
    lines = []
    for n, (ring, named) in enumerate(rings.items()):
        parts = CONSUMERS if ring.halved else 1
        rows, columns = (symbols.in_kernel(x, RolePrinter.forms).text for x in ring.sizes)
        dtype = f"{symbols.names[ring.tensor.name]}[0].dtype.element_ty"
        if ring.use == "staged":
            dtype = RolePrinter.dtypes[ring.widened.name] if ring.widened else dtype
            made = f"_staging({dtype}, {rows}{f' // {CONSUMERS}' * ring.halved}, {columns})"
        elif ring.gathered:
            made = f"_ring_of_rows({dtype}, {_SLOTS[ring.use]}, {rows}, {columns})"
        elif ring.use in _SLOTS:
            made = f"_ring({named.blocks}, {_SLOTS[ring.use]}, {parts}, _TURNED & {1 << n})"
        else:
            made = f"_buffers({named.blocks}, {parts}, False)"
        lines.append(f"{named.buffers} = {made}")
    lines += [f"_turns = _barriers({CONSUMERS}, 1)"] * ("_turns" in calls["consumer"])
    name = plan.kernel.name
    roles = [
        f"(_{name}_consumer, {group([*calls['consumer'][:-1], f'tl.constexpr({half})'])})"
        for half in range(CONSUMERS)
    ]
    roles.append(f"(_{name}_loader, {group(calls['loader'])})")
    # Three groups of warps share 504 registers a thread. A loader of scalars needs the fewest.
    has_tiles = any(x.lanes for x in tile.values_in(Value, form.loader.body))
    warps = _loader_warps(form)
    registers = [224, 56] if warps > 1 else [232, 40] if has_tiles else [240, 24]
    start = f"_gl.warp_specialize([{', '.join(roles)}], [4, {warps}], {registers})"
    barriers = [f"{x.buffers}[1:]" for ring, x in rings.items() if ring.use in _SLOTS]
    barriers += ["(_turns,)"] * ("_turns" in calls["consumer"])
    return [*lines, "_gl.fence_async_shared()", start, f"_keep({' + '.join(barriers)})"]


def _box(ring: Ring, symbols: Symbols, plain: Source) -> str:
    def sizes(nodes: tuple[Expr, ...]) -> str:
        return group([symbols.code(node).text for node in nodes])

    dtype = symbols.dtype(ring.widened or ring.tensor.type) if ring.along is None else "_gpu.fp8"
    fields = [str(plain.tensors.index(ring.tensor)), dtype]
    fields += f'"{ring.use}"', repr(ring.dims), sizes(ring.sizes)
    fields += [group([sizes(x) for x in ring.steps])] * any(ring.steps)
    fields += ["halved=True"] * ring.halved + ["multiplied=True"] * ring.multiplied
    fields += [f"along={ring.along}"] * (ring.along is not None)
    return f"_Box({', '.join(fields)})"


class RolePrinter(TritonPrinter):
    """A matrix always has its rows first, and is laid out as the result of a dot with its columns.
    A vector is laid out to suit the first such matrix that has its lane."""

    forms = {**TritonPrinter.forms, "tanh": "_tanh({0})"}

    def __init__(
        self,
        plan: KernelPlan,
        form: Pipeline,
        symbols: Symbols,
        program: Program,
        rings: dict[Ring, _Named],
        names: Names,
    ) -> None:
        super().__init__(plan, symbols, program)
        self.names, self._form, self._rings = names, form, rings
        self._loads = program is form.loader  # then it has all of the rows
        matrices = (x.lanes for x in tile.values_in(Value, program.body) if form.rows in x.lanes)
        self._columns = [lane for x in matrices for lane in x if lane is not form.rows]
        self._issues = tile.values_in(pipeline.Issue, program.body)
        self._layouts: dict[str, str] = {}  # the name of each

    def role(self) -> list[str]:
        if self.symbols.in_sequence:
            self.line(f"_follow({self.symbols.extra('OVERLAP')})")
        for count in (count for count in self._form.counts if count in self.used):
            self.line(f"{self.name(count)} = 0")
        self.line("for _wave in range(_waves(_programs) if _PERSISTENT else 1):")
        self.indent()
        self._grid()
        self.block(self.program.body)
        puts = any(isinstance(step, pipeline.Put) for step in tile.steps(self.program.body))
        layouts = (f"{name}: {self.constexpr} = {text}" for text, name in self._layouts.items())
        return [*layouts, *self.lines, *["_gl.store_wait(0)"] * puts]

    def program_number(self) -> str:
        if not self.plan.is_banded:
            return "_in_wave(_wave)"
        return f"_banded(_in_wave(_wave), _programs, {self._count(self.program.grid[-1])}, _BAND)"

    def dedent(self, step: Step) -> None:
        """Triton forgets the names under a condition that is a variable, as it does a loop's."""
        names = self._released[-1]
        super().dedent(step)
        if isinstance(step, tile.If) and isinstance(step.args[0], tile.Variable):
            self.names.release(names)
            self._ended = [name for name in self._ended if name not in names]
        elif not isinstance(step, tile.Loop) or step.unrolled:
            return
        # The first tile of a loop has the counter of its last stretch.
        self._variables = {x: name for x, name in self._variables.items() if name not in names}

    def effect(self, step: tile.Effect) -> None:
        args = [self.code(arg).text for arg in step.args]
        match step:
            case pipeline.Fill(ring=ring) if ring.gathered:
                self.line(f"_gather({self._rings[ring].buffers}, {', '.join(args)})")
            case pipeline.Scatter(tensor=tensor):
                self.line(f"_scatter({self.names[tensor.name]}, {', '.join(args[1:])}, {args[0]})")
            case pipeline.Fill(ring=ring):
                named = self._rings[ring]
                self.line(f"_fill({named.buffers}, {named.blocks}, {args[0]}, {group(args[1:])})")
            case pipeline.Clear(ring=ring, dim=dim):
                self.line(
                    f"_clear({self._rings[ring].buffers}, {args[0]}, _HALF, {args[1]}, {dim})"
                )
            case pipeline.Release(ring=ring):
                args += ["READ=True"] * step.read
                self.line(f"_release({self._rings[ring].buffers}, {', '.join(args)})")
            case pipeline.Skip(ring=ring):
                self.line(f"_filled({self._rings[ring].buffers}, {args[0]}, _HALF)")
                self.line(f"_release({self._rings[ring].buffers}, {args[0]}, READ=True)")
            case pipeline.Put(ring=ring):
                named, corner = self._rings[ring], group(args[1:])
                self.line(f"_put({named.buffers}, {named.blocks}, _HALF, {corner}, {args[0]})")
            case pipeline.Settle():
                names = ", ".join(args)
                self.line(f"{names} = _gl.warpgroup_mma_wait({step.running}, [{names}])")
            case pipeline.Beside(ring=ring):
                self.line(f"_stay_beside({self._rings[ring].buffers}, {args[0]}, _BESIDE)")
            case pipeline.TakeTurn():
                self.line(f"_take_turn(_turns, {args[0]}, _HALF, _TURNS)")
            case pipeline.PassTurn():
                self.line("_pass_turn(_turns, _HALF, _TURNS)")

    def code(self, value: Value) -> Code:
        rows = self._form.rows
        match value:
            case pipeline.Filled(ring=ring, args=(count,)):
                form = "_gathered({0}, {1}, _HALF)" if ring.gathered else "_filled({0}, {1}, _HALF)"
                return fill(form, self._rings[ring].buffers, self.code(count))
            case pipeline.Read(args=(buffer,)):
                return fill("{0}.load({1})", self.code(buffer), self._layout(value.lanes))
            case pipeline.Operand(args=(inner,)):
                whole = inner if len(inner.lanes) == 2 else _spanning(inner, value.lanes)
                rest = self._rings[value.like].buffers, self._layout((rows, value.columns))
                return fill("_as_operand({0}, {1}, {2})", self.code(whole), *rest)
            case pipeline.Issue():
                a, b, *start = map(self.code, value.args)
                b = fill("{0}.permute((1, 0))", b) if value.turned else b
                return Code(f"_issue({', '.join(map(str, [a, b, *start]))})")
            case pipeline.Address(args=(Access() as access,)):
                return Code(self._pointers(access))
            case pipeline.Stage(ring=ring):
                args = [
                    self._rings[ring].buffers,
                    "_HALF",
                    *(self.code(x).text for x in value.args),
                ]
                function = "_widened" if isinstance(value, pipeline.Widen) else "_staged"
                return Code(f"{function}({', '.join(args)})")
            case pipeline.Share(args=(buffer,), lanes=(_, lane)):
                return fill("{0}.slice(_HALF * {1}, {1}, 1)", self.code(buffer), self.extent(lane))
            case pipeline.Strip():
                return fill(f"{{0}}.slice({{1}} * {STRIP}, {STRIP})", *map(self.code, value.args))
            case pipeline.Repeated(args=(product,)):
                rest = self.extent(rows), self._layout(value.lanes)
                return fill("_repeated({0}, {1}, {2})", self.code(product), *rest)
            case pipeline.InStrip(args=(strip,)):
                return fill(f"{{0}} // {STRIP} == {{1}}", self._places(rows), self.code(strip))
            case pipeline.Spread(args=(inner,)):
                layout = self._layout(value.lanes)
                return fill("_gl.convert_layout({0}, {1})", self.code(inner), layout)
            case pipeline.Decay():
                return fill(
                    "_decay({0}, {1}, {2})", *(self.aligned(x, value.lanes) for x in value.args)
                )
            case pipeline.Half():
                return Code("_HALF")
            case pipeline.Below(lane=lane, args=(start, bound)):
                sides = self.code(start), self.aligned(bound, value.lanes)
                rest = self.extent(lane), self._layout((lane,))
                return fill("_below({0}, {1}, {2}, {3})", *sides, *rest)
            case tile.Iota(lanes=(lane,)):
                places = self._places(lane)
                half = fill("_HALF * {0}", Code(f"({self.extent(lane)})"))
                return fill("{0} + {1}", places, half) if self._is_halved(lane) else places
            case tile.Fold(args=(inner,), lanes=(lane,)) if lane is rows:
                folded = fill(self.forms[f"fold_{value.op}"], self.code(inner), "1")
                if self._is_first(value.lane):
                    return folded
                return fill("_gl.convert_layout({0}, {1})", folded, self._layout((rows,)))
        return super().code(value)

    def extent(self, lane: Lane) -> str:
        size = self.size(lane.size)
        return fill(f"{{0}} // {CONSUMERS}", size).text if self._is_halved(lane) else size.text

    def _places(self, lane: Lane) -> Code:
        return Code(f"_gl.arange(0, {self.extent(lane)}, {self._layout((lane,))})")

    def _is_halved(self, lane: Lane) -> bool:
        return lane is self._form.rows and not (self._loads or self._form.by_columns)

    def spread(self, code: Code, own: Lanes, lanes: Lanes) -> Code:
        if len(own) in (0, len(lanes)):
            return code
        if own != (self._form.rows,):
            return fill("{0}[None, :]", code)
        if self._is_first(self._ordered(lanes)[1]):
            return fill("{0}[:, None]", code)
        return fill("_down({0}, {1})", code, self._layout(lanes))

    def full(self, value: Value, lanes: Lanes, dtype: str) -> Code:
        if not lanes:
            return self.cast(value, dtype)
        shape = self._shape(lanes)
        if value.lanes:
            return fill("tl.broadcast_to({0}, {1})", self.aligned(value, lanes), shape)
        return fill(
            "_gl.full({0}, {1}, {2}, {3})", shape, self.code(value), dtype, self._layout(lanes)
        )

    def _pointers(self, access: Access) -> str:
        pointers = f"_at({self._address(access)})"
        if {lane for x in access.subscripts for lane in x.lanes} == set(access.lanes):
            return pointers
        zero = tile.Literal(dtype="i32", value=0)
        return f"{pointers} + {self.full(zero, access.lanes, 'tl.int32')}"

    def _ordered(self, lanes: Lanes) -> Lanes:
        return tuple(sorted(lanes, key=lambda lane: lane is not self._form.rows))

    def _shape(self, lanes: Lanes) -> str:
        return group([self.extent(lane) for lane in self._ordered(lanes)])

    def _is_first(self, columns: Lane) -> bool:
        first = self._columns[0]
        return columns.size is first.size and self._in_fp8(columns) == self._in_fp8(first)

    def _in_fp8(self, columns: Lane) -> bool:
        return any(x.in_fp8 and x.lanes[1].size is columns.size for x in self._issues)

    def _layout(self, lanes: Lanes) -> str:
        rows, last = self._form.rows, self._ordered(lanes)[-1]
        hint = identifier(last.index).upper()
        if len(lanes) == 2:
            bits = ", 8" * self._in_fp8(last)
            text, hint = f"_result_layout({self.extent(last)}{bits})", f"BY_{hint}"
        elif last is rows and self._loads:
            text = "_gl.SliceLayout(1, _piece_layout(16))"
        elif last is rows:
            text = f"_gl.SliceLayout(1, {self._layout((rows, self._columns[0]))})"
        elif last in self._columns:
            text = f"_gl.SliceLayout(0, {self._layout((rows, last))})"
        else:
            warps = _loader_warps(self._form) if self._loads else 4
            text, hint = f"_gl.BlockedLayout([1], [32], [{warps}], [0])", "OTHERS"
        if text not in self._layouts:
            self._layouts[text] = self.names.fresh(hint if len(lanes) == 2 else f"ALONG_{hint}")
        return self._layouts[text]


def _spanning(value: Value, lanes: Lanes) -> Value:
    return tile.Arrange(dtype=value.dtype, lanes=lanes, args=(value,))
