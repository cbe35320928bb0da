"""Spells a program in Helion."""

from codegen.emit.code import Code, fill, group
from codegen.emit.host import TORCH_TYPES
from codegen.emit.kernels.helion_forms import Forms
from codegen.emit.kernels.printer import Printer, Source
from codegen.emit.kernels.symbols import Symbols
from codegen.ir import tile
from codegen.ir.build import known
from codegen.ir.maths import Expr, Symbol, Tensor
from codegen.ir.operators import OPERATORS, spellings
from codegen.ir.tile import Access, Counter, Lane, Lanes, Value
from codegen.ir.walk import find
from codegen.lower.counting import from_zero
from codegen.lower.operands import feed
from codegen.lower.tidy import tidy
from codegen.planner import KernelPlan

_ON_NUMBERS = {op: str(OPERATORS[op].python) for op in ("min", "max")}


class HelionPrinter(Printer):
    constexpr, dtypes = "hl.constexpr", TORCH_TYPES
    # Helion cannot print a loop that is left with nothing to do.
    unwanted = ("else:", '    hl.inline_triton("pass", args=(), output_like=None)')
    forms = spellings(lambda row: row.helion) | {
        "fold_sum": "torch.sum({0}, {1})",
        "fold_max": "torch.amax({0}, {1})",
        "fold_min": "torch.amin({0}, {1})",
        "fold_cumsum": "torch.cumsum({0}, {1})",
        "fold_linear_scan": "hl.associative_scan(_in_turn, ({2}, {0}), {1})[1]",
        "take": "_take({0}, {2}, {1})",
        "iota": "hl.arange({0})",
        "broadcast": "{0}.expand({1})",
        "transpose": "{0}.T",
        "permute": "{0}.permute({1})",
    }

    def __init__(self, plan: KernelPlan, symbols: Symbols) -> None:
        self._forms = Forms(from_zero(feed(plan.printed)))
        super().__init__(plan, symbols, tidy(self._forms.program))
        self._tiles: dict[Lane, str] = {}
        self._members: dict[Value, str] = {}  # a tile's `index` and `begin`
        self._beside: dict[tuple[Tensor, str], str] = {}  # the arguments that go with a tensor

    def source(self) -> Source:
        tensors = [name for tensor in self.tensors for name in self._arguments(tensor)]
        self._specialise()
        self._grid()
        self.block(self.program.body)
        loops = [s for s in tile.steps(self.plan.program.body) if isinstance(s, tile.Loop)]
        ahead = tuple(loop.recurrence for loop in loops if not loop.unrolled)
        parameters = self.parameters(*tensors)
        return Source(
            "helion_dialect.jinja",
            self.tensors,
            parameters,
            self.lines,
            self._forms.flat,
            recurrences=ahead * any(ahead),
        )

    def _arguments(self, tensor: Tensor) -> list[str]:
        name = self.names[tensor.name]
        roles = ["strides"] * (tensor in self._forms.flat) + ["table", "listed"] * tensor.listed
        self._beside |= {(tensor, role): self.names.fresh(f"{name}_{role}") for role in roles}
        return [name, *(self._beside[tensor, role] for role in roles)]

    def _specialise(self) -> None:
        """Compiles in the strides that no dynamic size changes, so that loads can be vectors."""
        strides = []
        for tensor in self.tensors:
            dims = (
                [0]
                if tensor in self._forms.flat
                else range(first_steady(tensor), len(tensor.shape))
            )
            strides += [f"{self.names[tensor.name]}.stride({dim})" for dim in dims]
        self.line(f"if {self.symbols.extra('STEADY')}:")
        self.line(f"    _fixed = hl.specialize({group(strides)})")

    def _grid(self) -> None:
        grid = self.program.grid
        los, his = ([self.size(getattr(c.index, end)).text for c in grid] for end in ("lo", "hi"))
        bounds = [his] if all(known(c.index.lo) == 0 for c in grid) else [los, his]
        tiled = any(counter.lane for counter in grid)
        sizes = [self.size(c.lane.size).text if c.lane else "1" for c in grid]
        texts = [x[0] if len(grid) == 1 else f"[{', '.join(x)}]" for x in [*bounds, sizes]]
        names = [self._bind(counter, tiled) for counter in grid]
        call = (
            f"hl.tile({', '.join(texts[:-1])}, block_size={texts[-1]})"
            if tiled
            else f"hl.grid({', '.join(texts[:-1])})"
        )
        self.line(f"for {', '.join(names)} in {call}:")
        self.indent()
        for counter, name in zip(grid, names, strict=True):
            if tiled and not counter.lane and counter.start in self.used:
                self.line(f"{self.name(counter.start)} = {name}.begin")

    def _bind(self, counter: Counter, tiled: bool) -> str:
        """The variable of a loop over tiles or over scalars."""
        if counter.lane and counter.values:
            name = self._tiles[counter.lane] = self.loop_name(counter.values.hint, counter.values)
            # Helion takes `t.index[:, None]` for a load, and gives it the mask of any equal tile.
            values = f"hl.tile_index({name})"
            self._members |= {counter.values: values, counter.start: f"{name}.begin"}
            return name
        hint = counter.start.hint if counter.start in self.used else None
        if tiled:
            return self.loop_name(hint and f"{hint}_tile", None)
        return self.loop_name(hint, counter.start)

    def open_loop(self, loop: tile.Loop) -> None:
        counter, bounds = loop.counter, [self.code(arg).text for arg in loop.args]
        if len(bounds) == 2 and bounds[0] == "0":
            bounds.pop(0)
        if counter.lane and counter.values in self._forms.tiles:
            name = self._bind(counter, tiled=True)
            call = f"hl.tile({', '.join(bounds)}, block_size={self.size(counter.lane.size)})"
        else:
            used = counter.start in self.used or counter.values in self.used
            name = self.loop_name(counter.start.hint if used else None, counter.start)
            call = f"hl.{'static_range' if loop.unrolled else 'grid'}({', '.join(bounds)})"
        self.line(f"for {name} in {call}:")
        self.indent(name)
        if (
            counter.lane
            and counter.values
            and counter.values in self.used - self._forms.tiles.keys()
        ):
            self.line(
                f"{self.name(counter.values)} = {name} + hl.arange({self.size(counter.lane.size)})"
            )

    def assign(self, target: tile.Variable, value: Value) -> None:
        """Helion gives a carried variable the storage of what it is assigned, unless that is a
        bare name. So what may be another value unchanged, such as `x.to(x.dtype)`, gets one."""
        is_name = isinstance(value, tile.Variable) and value not in self._members
        if target.mutable and not is_name and _may_alias(value):
            copy = tile.Variable(dtype=value.dtype, lanes=value.lanes, hint=f"new_{target.hint}")
            super().assign(copy, value)
            value = copy
        super().assign(target, value)

    def code(self, value: Value) -> Code:
        if value in self._members:
            return Code(self._members[value])
        code = super().code(value)
        if isinstance(value, tile.Fold) and value.dtype == "i32" and "sum" in value.op:
            return fill("{0}.to({1})", code, self.symbols.index())  # torch sums them in 64 bits
        return code

    def form(self, value: Value, op: str) -> str:
        return (
            _ON_NUMBERS[op]
            if op in _ON_NUMBERS and self._forms.is_number(value)
            else self.forms[op]
        )

    def size(self, node: Expr) -> Code:
        return self.symbols.in_kernel(node, {**self.forms, **_ON_NUMBERS})

    def extent(self, lane: Lane) -> str:
        return self._tiles.get(lane) or super().extent(lane)

    def width(self, lanes: Lanes) -> str:
        sizes = (
            f"{self._tiles[x]}.block_size" if x in self._tiles else self.extent(x) for x in lanes
        )
        return " * ".join(sizes)

    def cast(self, value: Value, dtype: str) -> Code:
        if self._forms.is_number(value):
            return fill("hl.full([], {0}, {1})", self.code(value), dtype)
        return fill("{0}.to({1})", self.code(value), dtype)

    def full(self, value: Value, lanes: Lanes, dtype: str) -> Code:
        shape = f"[{', '.join(map(self.extent, lanes))}]"
        if isinstance(value, tile.Literal) and repr(value.value) in ("0", "0.0"):
            return fill("hl.zeros({0}, {1})", shape, dtype)
        if self._forms.is_number(value):
            return fill("hl.full({0}, {1}, {2})", shape, self.code(value), dtype)
        if not lanes:
            return self.code(value)
        form = (
            "hl.full({0}, False, {1}) | {2}"
            if value.dtype == "bool"
            else "hl.zeros({0}, {1}) + {2}"
        )
        return fill(form, shape, dtype, self.aligned(value, lanes))

    def _subscripts(self, access: Access) -> str:
        if access.tensor in self._forms.flat:
            return self._offset(access).text
        tiles = self._forms.tiles
        return ", ".join(
            self._tiles[x.lanes[0]] if x in tiles else self.code(x).text for x in access.subscripts
        )

    def _offset(self, access: Access) -> Code:
        tensor = access.tensor
        subscripts = [self.aligned(x, access.lanes).text for x in access.subscripts]
        strides, index = self._beside[tensor, "strides"], self.symbols.index()
        offset = Code(f"_offset({strides}, {group(subscripts)})")
        if tensor.listed:
            table, listed = self._beside[tensor, "table"], self._beside[tensor, "listed"]
            first = self.code(access.subscripts[0])
            spread = self.spread(
                Code(f"{table}[{first}]"), access.subscripts[0].lanes, access.lanes
            )
            subscripts[0] = f"{spread} if {listed} else {subscripts[0]}"
            offset = Code(f"_member_offset({strides}, {group(subscripts)}, {listed})")
            index = f"torch.int64 if {listed} else {index}"
        spanned = {lane for x in access.subscripts for lane in x.lanes} == set(access.lanes)
        if spanned and not all(map(self._forms.is_number, access.subscripts)):
            return offset
        zeros = self.full(tile.Literal(dtype="i32", value=0), access.lanes, index)
        return fill("{0} + {1}", zeros, offset)

    def read(self, access: Access) -> Code:
        name, mask = self.names[access.tensor.name], self.mask(access)
        if options := [*[f"extra_mask={mask}"] * bool(mask), *self.hints(access)]:
            return Code(f"hl.load({name}, [{self._subscripts(access)}], {', '.join(options)})")
        return Code(f"{name}[{self._subscripts(access)}]")

    def write(self, write: tile.Write, access: Access, value: Value) -> None:
        if write.fenced:
            self.line('hl.inline_triton("tl.debug_barrier()", args=(), output_like=None)')
        name, mask = self.names[access.tensor.name], self.mask(access)
        at, code = self._subscripts(access), self.aligned(value, access.lanes)
        if write.add and mask:
            self.line(f"_add({name}, {at}, {code}, {mask})")
        elif write.add:
            self.line(f"hl.atomic_add({name}, [{at}], {code})")
        elif mask:
            self.line(f"hl.store({name}, [{at}], {code}, extra_mask={mask})")
        else:
            self.line(f"{name}[{at}] = {code}")


def _may_alias(value: Value) -> bool:
    wraps = isinstance(value, tile.Convert | tile.Arrange | tile.Relabel)
    if wraps or getattr(value, "op", None) == "same":
        return _may_alias(value.args[0])
    return isinstance(value, tile.Variable | tile.Iota)


def first_steady(tensor: Tensor) -> int:
    """The first dimension whose stride, in a contiguous tensor, depends on no dynamic size."""
    varying = [any(s.kind == "dynamic" for s in find(Symbol, size)) for size in tensor.shape]
    return max((dim for dim, dynamic in enumerate(varying) if dynamic), default=0)
