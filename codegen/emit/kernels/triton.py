"""Spells a program in Triton."""

from dataclasses import replace

from codegen.emit.code import Code, fill, group
from codegen.emit.kernels.printer import Printer, Source
from codegen.emit.kernels.symbols import Symbols
from codegen.ir import tile
from codegen.ir.bounds import length
from codegen.ir.build import apply, known
from codegen.ir.derived import identifier
from codegen.ir.maths import Symbol, Tensor
from codegen.ir.operators import spellings
from codegen.ir.ranges import Width, width
from codegen.ir.tile import Access, Counter, Lanes, Program, Value
from codegen.ir.types import STORED
from codegen.lower.counting import from_zero
from codegen.lower.operands import feed
from codegen.lower.tidy import tidy
from codegen.plan.footprint import block_shape, blocks
from codegen.planner import KernelPlan


class TritonPrinter(Printer):
    constexpr = "tl.constexpr"
    dtypes = {name: f"tl.{row.triton}" for name, row in STORED.items() if row.triton}
    block_scoped = True
    has_scaled_dot = True  # Helion's needs scales for both operands
    forms = (
        spellings(lambda row: row.triton)
        | {f"fold_{op}": f"tl.{op}({{0}}, {{1}})" for op in ("sum", "max", "min", "cumsum")}
        | {
            "fold_linear_scan": "tl.associative_scan(({2}, {0}), {1}, _in_turn)[1]",
            "take": "_take({0}, {2}, {1})",
            "iota": "tl.arange(0, {0})",
            "broadcast": "tl.broadcast_to({0}, {1})",
            "transpose": "tl.trans({0})",
            "permute": "tl.permute({0}, {1})",
        }
    )

    def __init__(self, plan: KernelPlan, symbols: Symbols, role: Program | None = None) -> None:
        """A `role` of the kernel's pipeline is printed in the place of its program."""
        if role:
            super().__init__(plan, symbols, role)
            return
        shapes = blocks(plan.program)

        def mark(value: Value) -> Value:
            if (
                isinstance(value, Access)
                and value.corner
                and shapes.get(value.tensor) == block_shape(value)
            ):
                return tile.Block(dtype=value.dtype, lanes=value.lanes, args=(value, *value.corner))
            return value

        program = feed(plan.printed)
        marked = replace(program, body=tile.map_steps(program.body, mark))
        super().__init__(plan, symbols, tidy(from_zero(marked)))
        shapes = {tensor: shape for tensor, shape in shapes.items() if tensor in self.tensors}
        self._turn = self.names.fresh("turn")
        self._blocks = {t: (self.names.fresh(f"{t.name}_blocks"), x) for t, x in shapes.items()}

    def source(self) -> Source:
        if self.symbols.in_sequence:
            self.line(f"_follow({self.symbols.extra('OVERLAP')})")
        self._grid()
        self.block(self.program.body)
        self.lines[:0] = self._widening()
        tensors = [self.names[tensor.name] for tensor in self.tensors]
        parameters = self.parameters(*tensors, *(name for name, _ in self._blocks.values()))
        parameters += [self._turn] * ("persistent" in self.plan.knobs)
        shapes = {tensor: shape for tensor, (_, shape) in self._blocks.items()}
        return Source("triton_dialect.jinja", self.tensors, parameters, self.lines, blocks=shapes)

    def _widening(self) -> list[str]:
        """Triton types an integer by its value, and one that fits in i32 may have no room left."""
        if not (names := self.symbols.integers()):
            return []
        index = self.symbols.index()
        casts = ", ".join(f"tl.cast({name}, {index})" for name in names)
        return [f"if {index} == tl.int64:", f"    {', '.join(names)} = {casts}"]

    def _grid(self) -> None:
        """Takes the program's number apart, the last index first."""
        grid = list(self.program.grid)
        if not any(self._is_used(counter) for counter in grid):
            return
        pid = self.local("pid")
        self.line(f"{pid} = {self.program_number()}")
        rest = Code(pid)
        if "group" in self.plan.knobs:
            pair, grid = grid[-2:], grid[:-2]
            places = [self.local(f"{identifier(counter.index)}_tile") for counter in pair]
            sizes = f"{self._count(pair[0])}, {self._count(pair[1])}, {self.symbols.extra('GROUP')}"
            self.line(f"{pid}, {', '.join(places)} = _grouped({pid}, {sizes})")
            for counter, place in zip(pair, places, strict=True):
                self._define(counter, Code(place))
        while any(self._is_used(counter) for counter in grid):
            counter = grid.pop()
            self._define(counter, fill("{0} % {1}", rest, self._count(counter)) if grid else rest)
            if any(self._is_used(counter) for counter in grid):
                self.line(f"{pid} //= {self._count(counter)}")

    def program_number(self) -> str:
        if "persistent" in self.plan.knobs:
            return f"tl.cast(_program({self._turn}), {self.symbols.index()})"
        return f"tl.program_id(0).to({self.symbols.index()})"

    def _is_used(self, counter: Counter) -> bool:
        return counter.start in self.used or counter.values in self.used

    def _count(self, counter: Counter) -> Code:
        count = length(counter.index)
        return self.size(apply("cdiv", count, counter.lane.size) if counter.lane else count)

    def _define(self, counter: Counter, place: Code) -> None:
        if counter.index in self.plan.layout.heaviest_last:
            place = fill("{0} - 1 - {1}", self._count(counter), place)
        start = fill("{0} * {1}", place, self.size(counter.lane.size)) if counter.lane else place
        if known(counter.index.lo) != 0:
            start = fill("{0} + {1}", self.size(counter.index.lo), start)
        if counter.start in self.used:
            self.line(f"{self.name(counter.start)} = {start}")
            start = self.code(counter.start)
        self._values(counter, start)

    def _values(self, counter: Counter, start: Code) -> None:
        if counter.lane and counter.values and counter.values in self.used:
            lanes = self.code(tile.Iota(dtype="i32", lanes=(counter.lane,)))
            self.line(f"{self.name(counter.values)} = {fill('{0} + {1}', start, lanes)}")

    def open_loop(self, loop: tile.Loop) -> None:
        counter, bounds = loop.counter, [self.code(arg).text for arg in loop.args]
        if counter.lane and len(bounds) == 2:
            bounds.append(self.size(counter.lane.size).text)
        if len(bounds) == 2 and bounds[0] == "0":
            bounds.pop(0)
        start = self.loop_name(
            counter.start.hint if self._is_used(counter) else None, counter.start
        )
        bounds += [f"num_stages={self.symbols.extra('STAGES')}"] if loop.recurrence else []
        kind = "tl.static_range" if loop.unrolled else "tl.range" if loop.recurrence else "range"
        self.line(f"for {start} in {kind}({', '.join(bounds)}):")
        self.indent(start)
        far = width(counter.index.lo) is Width.INDEX
        if far and self._is_used(counter):  # the interpreter gives a plain int
            self.line(f"{start} = tl.cast({start}, {self.symbols.index()})")
        self._values(counter, Code(start))

    def code(self, value: Value) -> Code:
        match value:
            case tile.Convert(type=None, args=(tile.Param(dtype="i32", symbol=symbol),)) if (
                symbol.kind in ("scalar", "dynamic", "size")
            ):
                return self.param(symbol)  # it has that type from the kernel's first lines on
            case tile.Block(args=(Access() as access, *corner)):
                starts = group([self.code(start).text for start in corner])
                blocks = f"{self._blocks[access.tensor][0]}, {starts}"
                flipped = next(x for x in access.subscripts if x.lanes).lanes != access.lanes[:1]
                blocks += ", TRANSPOSE=True" * flipped
                return Code(f"_load({self._address(access)}, {self.mask(access)}, {blocks})")
        return super().code(value)

    def is_copied(self, tensor: Tensor) -> str | None:
        return f"{self._blocks[tensor][0]} is not None" if tensor in self._blocks else None

    def form(self, value: Value, op: str) -> str:
        needs_tensor = op in ("log1p", "tanh", "softplus", "sortable") and not value.lanes
        return self.forms[op].format("tl.cast({0}, tl.float32)") if needs_tensor else self.forms[op]

    def param(self, symbol: Symbol) -> Code:
        code = super().param(symbol)
        return fill("tl.cast({0}, tl.int64)", code) if symbol.dtype == "i64" else code

    def cast(self, value: Value, dtype: str) -> Code:
        # A scalar may be a Python number.
        is_tensor = value.lanes or isinstance(value, Access)
        return fill("{0}.to({1})" if is_tensor else "tl.cast({0}, {1})", self.code(value), dtype)

    def full(self, value: Value, lanes: Lanes, dtype: str) -> Code:
        shape = group([self.extent(lane) for lane in lanes])
        if value.lanes:
            return fill("tl.broadcast_to({0}, {1})", self.aligned(value, lanes), shape)
        if isinstance(value, tile.Literal) and repr(value.value) in ("0", "0.0"):
            return fill("tl.zeros({0}, {1})", shape, dtype)
        return fill("tl.full({0}, {1}, {2})", shape, self.code(value), dtype)

    def _address(self, access: Access) -> str:
        subscripts = group([self.aligned(x, access.lanes).text for x in access.subscripts])
        return f"{self.names[access.tensor.name]}, {subscripts}"

    def _pointers(self, access: Access) -> str:
        pointers = f"_at({self._address(access)})"
        if {lane for x in access.subscripts for lane in x.lanes} == set(access.lanes):
            return pointers
        return f"{pointers} + tl.zeros({group([self.extent(x) for x in access.lanes])}, tl.int32)"

    def read(self, access: Access) -> Code:
        mask, zero = self.mask(access), "0.0" if access.dtype == "f32" else "0"
        args = [self._pointers(access), *[f"{mask}, {zero}"] * bool(mask), *self.hints(access)]
        return Code(f"tl.load({', '.join(args)})")

    def write(self, write: tile.Write, access: Access, value: Value) -> None:
        if write.fenced:
            self.line("tl.debug_barrier()")
        mask = self.mask(access)
        if write.add and mask and not any(x.lanes for x in access.masks):  # it may be a number
            mask = fill("tl.cast({0}, tl.int1)", mask)
        args = [self._pointers(access), self.aligned(value, access.lanes), mask]
        text = ", ".join(str(arg) for arg in args if arg)
        self.line(f'tl.atomic_add({text}, sem="relaxed")' if write.add else f"tl.store({text})")
