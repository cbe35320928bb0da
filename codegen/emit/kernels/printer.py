"""Prints a Tile IR program. A back end adds its table of spellings, its loops and its accesses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from codegen.emit.code import Code, fill, group, number
from codegen.emit.kernels.symbols import Symbols
from codegen.emit.templates import comments
from codegen.ir import tile
from codegen.ir.maths import Expr, Symbol, Tensor
from codegen.ir.tile import Access, Lane, Lanes, Program, Step, Value, Variable
from codegen.ir.types import Type
from codegen.ir.walk import find
from codegen.planner import KernelPlan


@dataclass(frozen=True)
class Source:
    """A kernel as a template lays it out."""

    dialect: str  # the template that has its decorator
    tensors: list[Tensor]
    parameters: list[str]
    body: list[str]
    flat: frozenset[Tensor] = frozenset()  # tensors that it takes as one dimension, with strides
    blocks: Mapping[Tensor, tuple[Expr, ...]] = field(default_factory=dict)  # for the copy engine
    recurrences: tuple[bool, ...] = ()  # for each loop, where a config has to name them by place


class Printer(ABC):
    forms: Mapping[str, str]
    dtypes: Mapping[str, str]  # by our name
    constexpr: str
    block_scoped = False
    unwanted: tuple[str, ...] = ()  # lines after the `if` around a store that an option leaves out
    has_scaled_dot = False

    def __init__(self, plan: KernelPlan, symbols: Symbols, program: Program) -> None:
        self.plan, self.symbols, self.program = plan, symbols, program
        self.names = symbols.scope
        self.used = set(tile.values_in(Variable, program.body))
        self.lines: list[str] = []
        self._depth = 0
        self._variables: dict[Value, str] = {}
        self._released: list[list[str]] = [[]]
        self._ended: list[str] = []  # the names of finished blocks that are still taken
        for symbol in find(Symbol, program.reach) if program.reach else ():
            if symbol.kind == "scalar":  # the launcher finds it among the kernel's arguments
                symbols.symbol(symbol)
        accessed = {access.tensor for access in tile.values_in(Access, program.body)}
        self.tensors = [tensor for tensor in symbols.tensors if tensor in accessed]

    @abstractmethod
    def source(self) -> Source: ...

    @abstractmethod
    def open_loop(self, loop: tile.Loop) -> None: ...

    @abstractmethod
    def read(self, access: Access) -> Code: ...

    @abstractmethod
    def write(self, write: tile.Write, access: Access, value: Value) -> None: ...

    @abstractmethod
    def full(self, value: Value, lanes: Lanes, dtype: str) -> Code: ...

    @abstractmethod
    def cast(self, value: Value, dtype: str) -> Code: ...

    def line(self, text: object) -> None:
        self.lines.append("    " * self._depth + str(text))

    def indent(self, *names: str) -> None:
        """Starts a block, whose own the given names are."""
        self._depth += 1
        self._released.append(list(names))

    def dedent(self, step: Step) -> None:
        """Ends a block. Its names may be used again if the back end forgets them there."""
        self._depth -= 1
        names = self._released.pop()
        if self.block_scoped and isinstance(step, tile.Loop) and not step.unrolled:
            self.names.release(names)
        else:
            self._ended += names

    def name(self, variable: Variable) -> str:
        if variable not in self._variables:
            self._variables[variable] = self.local(variable.hint)
        return self._variables[variable]

    def loop_name(self, hint: str | None, variable: Variable | None) -> str:
        """The variable of a loop that is about to start; without a hint, an unused one."""
        name = self.names.fresh(hint) if hint else "_"
        if variable:
            self._variables[variable] = name
        return name

    def local(self, hint: str) -> str:
        self._released[-1].append(self.names.fresh(hint))
        return self._released[-1][-1]

    def block(self, body: tuple[Step, ...]) -> None:
        for step in body:
            for comment in comments(step.comment):
                self.line(comment)
            match step:
                case tile.Assign(target=target, args=(value,)):
                    self.assign(target, value)
                case tile.Write(args=(Access() as access, value), wanted=Expr() as wanted):
                    self.line(f"if {self.symbols.flag(wanted, 'WANTED')}:")
                    self.indent()
                    self.write(step, access, value)
                    self.dedent(step)
                    for line in self.unwanted:
                        self.line(line)
                case tile.Write(args=(Access() as access, value)):
                    self.write(step, access, value)
                case tile.Effect():
                    self.effect(step)
                case tile.Loop():
                    self.open_loop(step)
                case tile.If(args=(condition,)):
                    self.line(f"if {self.code(condition)}:")
                    self.indent()
                case tile.Else():
                    self.names.release(self._ended if step.compiled else ())
                    self.line("else:")
                    self.indent()
            if step.body:
                self.block(step.body)
                self.dedent(step)

    def effect(self, step: tile.Effect) -> None:
        raise AssertionError(f"cannot print {step}")

    def assign(self, target: Variable, value: Value) -> None:
        code = self.code(value)
        self.line(f"{self.name(target)} = {code}")

    def code(self, value: Value) -> Code:
        match value:
            case tile.Literal():
                return number(value.value)
            case tile.Param(symbol=symbol):
                return self.param(symbol)
            case tile.IsFp8(product=product):
                return fill('{0} == "fp8"', self.symbols.mode(self.plan.modes[product]))
            case tile.IsEven():
                return Code(self.symbols.even(value.size, value.tile))
            case tile.Fits(test=test):
                return Code(self.symbols.flag(test, value.hint))
            case Variable():
                return Code(self.name(value))
            case tile.Elementwise(op=op, args=args):
                return fill(self.form(value, op), *(self.aligned(arg, value.lanes) for arg in args))
            case tile.Convert(type=type, args=(inner,)):
                if type and "fp8" in type.options:
                    return fill("_saturate({0}, {1})", self.code(inner), self.dtype(type))
                return self.cast(inner, self.dtype(type) if type else self.symbols.index())
            case tile.Arrange(args=(inner,)):
                if inner.lanes and set(inner.lanes) == set(value.lanes):
                    return self.aligned(inner, value.lanes)
                if isinstance(inner, tile.Convert) and not (inner.type or inner.lanes):
                    return self.full(inner.args[0], value.lanes, self.symbols.index())
                return self.full(inner, value.lanes, self.dtype(value.dtype))
            case tile.Iota(lanes=(lane,)):
                return fill(self.forms["iota"], self.size(lane.size))
            case tile.Fold(args=(inner, *others)) | tile.Take(args=(inner, *others)):
                form = self.forms[f"fold_{value.op}" if isinstance(value, tile.Fold) else "take"]
                position = str(inner.lanes.index(value.lane))
                return fill(form, self.code(inner), position, *map(self.code, others))
            case tile.Relabel(args=(inner,)):
                return self.code(inner)
            case tile.Repeat() | tile.Unpack() | tile.Pack() | tile.Fuse() | tile.Power():
                return self._packed(value)
            case tile.Matmul():
                return self._matmul(value)
            case Access():
                return self.read(value)
        raise AssertionError(f"cannot print {value}")

    def form(self, value: Value, op: str) -> str:
        return self.forms[op]

    def param(self, symbol: Symbol) -> Code:
        name = Code(self.symbols.symbol(symbol))
        return (
            fill("{0} != 0", name) if symbol.dtype == "bool" and symbol.kind == "scalar" else name
        )

    def size(self, node: Expr) -> Code:
        """A size, or an expression of sizes, inside the kernel."""
        return self.symbols.in_kernel(node, self.forms)

    def extent(self, lane: Lane) -> str:
        """A lane as an entry of a shape."""
        return self.size(lane.size).text

    def dtype(self, type: Type | str) -> str:
        if isinstance(type, Type) and (type.generic or type.name == "fp8"):
            return self.symbols.type(type)
        return self.dtypes[type.name if isinstance(type, Type) else type]

    def aligned(self, value: Value, lanes: Lanes) -> Code:
        """A value with its lanes in this order, and a dimension of 1 for each that it lacks."""
        return self.spread(self.code(value), value.lanes, lanes)

    def spread(self, code: Code, own: Lanes, lanes: Lanes) -> Code:
        order = [own.index(lane) for lane in lanes if lane in own]
        if order == [1, 0]:
            code = fill(self.forms["transpose"], code)
        elif order != sorted(order):
            code = fill(self.forms["permute"], code, group([str(n) for n in order]))
        if not own or len(own) == len(lanes):
            return code
        spread = ", ".join(":" if lane in own else "None" for lane in lanes)
        return fill(f"{{0}}[{spread}]", code)

    def mask(self, access: Access) -> Code | None:
        joined = None
        for mask in access.masks:
            code = self.aligned(mask, access.lanes)
            joined = fill("{0} & {1}", joined, code) if joined else code
        return joined

    def hints(self, access: Access) -> list[str]:
        return [f'eviction_policy="evict_{access.evicted}"'] * bool(access.evicted)

    def _packed(self, value: Value) -> Code:
        first, shape = value.args[0], [self.width((lane,)) for lane in value.lanes]
        code = self.code(first)
        match value:
            case tile.Fuse(op=op):
                rest = [self.aligned(arg, value.lanes).text for arg in value.args[1:]]
                rest = {"add": ["None", *rest], "mul": [*rest, "None"]}.get(op, rest)
                return Code(f"_fma({code}, {', '.join(rest)})")
            case tile.Power():
                return Code(f"_powers({code}, {self.symbols.extra('PAIRS')})")
            case tile.Pack():
                return fill("_bytes({0}.reshape({1}))", code, group([*shape, "2"]))
            case tile.Unpack(half=Type() as half):
                pairs = self.symbols.extra("PAIRS")
                function = "_halves_across" if value.across else "_halves_of"
                flags = [pairs, self.symbols.extra("SHUFFLE")] if value.across else [pairs]
                args = [code.text, f'"{value.code}"', self.dtype(half), *flags]
                code = Code(f"{function}({', '.join(args)})")
            case tile.Unpack():
                code = Code(f"_nibbles({code})")
            case _:
                code = self._repeated(code, first.lanes, value.lanes)
        return fill("{0}.reshape({1})", code, group(shape))

    def _repeated(self, code: Code, own: Lanes, lanes: Lanes) -> Code:
        """With a dimension for the members of a group, after the one for the groups."""
        at = next(n for n, lane in enumerate(own) if lane is not lanes[n])
        shape, places = [self.width((lane,)) for lane in own], [":"] * len(own)
        count = shape[at] if shape[at].isalnum() else f"({shape[at]})"
        shape.insert(at + 1, f"{self.width((lanes[at],))} // {count}")
        places.insert(at + 1, "None")
        return fill(
            self.forms["broadcast"], fill(f"{{0}}[{', '.join(places)}]", code), group(shape)
        )

    def _matmul(self, dot: tile.Matmul) -> Code:
        a, b, *start = dot.args
        batch = tuple(lane for lane in dot.lanes if lane in a.lanes and lane in b.lanes)
        rows, columns = (
            tuple(x for x in dot.lanes if x in s.lanes and x not in batch) for s in (a, b)
        )
        mode = self.symbols.mode(self.plan.modes[dot.product])
        extra = [self.symbols.fp8()] if self.symbols.uses_fp8 else []
        if len(dot.lanes) == 2:
            flips = "a" * (a.lanes[0] is dot.lane and not dot.shuffled)
            flips += "b" * (b.lanes[1] is dot.lane)
            function = "_dot"
            if dot.shuffled:
                function, extra = "_shuffled_dot", [*extra, self.symbols.extra("SHUFFLE")]
            elif dot.scaled and self.has_scaled_dot:
                flags = map(self.symbols.extra, ("SHUFFLE", "SCALED"))
                function, extra = (
                    "_scaled_dot",
                    [*extra, *flags, *map(self._blocks_of, dot.scaled, (rows, columns))],
                )
            elif dot.unpacked:
                shuffle = self.symbols.extra("SHUFFLE")
                function, extra = "_unpacked_dot", [*extra, shuffle, f'"{dot.unpacked}"']
            elif renumbered := self._renumbered(dot):
                function, extra = "_renumbered_dot", [*extra, *renumbered]
            extra += [f'transpose="{flips}"'] if flips else []
            operands = [self.code(a), self.code(b), self.code(start[0]) if start else "None"]
            return Code(f"{function}({', '.join(map(str, [*operands, mode, *extra]))})")
        depth = (dot.lane,)
        merged = [self._merged(a, batch, rows, depth), self._merged(b, batch, depth, columns)]
        total = self._merged(start[0], batch, rows, columns) if start else "None"
        code = Code(f"_dot({', '.join(map(str, [*merged, total, mode, *extra]))})")
        if max(map(len, (batch, rows, columns))) == 1:
            return code
        return fill("{0}.reshape({1})", code, group([self.width((lane,)) for lane in dot.lanes]))

    def _blocks_of(self, parts: tuple[Value, ...], own: Lanes) -> str:
        """An operand's bytes and scales, each with the terms last."""
        orders = ((*own, *(lane for lane in x.lanes if lane not in own)) for x in parts)
        return group([x.text for x in map(self.aligned, parts, orders)]) if parts else "None"

    def _renumbered(self, dot: tile.Matmul) -> list[str]:
        """The arguments of `_renumbered_dot`, if it can pay.

        Triton lays a tile out in shared memory to suit the dot, but the copy engine has one layout.
        """
        terms = "True" if dot.chained else dot.along_rows and self.is_copied(dot.along_rows)
        if not ((terms or dot.along_columns) and self.plan.may_use(dot.product, "tf32")):
            return []
        return [f"terms={terms or False}", f"columns={dot.along_columns}"]

    def is_copied(self, tensor: Tensor) -> str | None:
        """The test that the copy engine (TMA) loads a tensor, where a kernel can know."""
        return None

    def _merged(self, value: Value, *groups: Lanes) -> Code:
        """A value with one dimension for each group of lanes that is not empty."""
        code = self.aligned(value, sum(groups, ()))
        if max(map(len, groups)) == 1:
            return code
        return fill("{0}.reshape({1})", code, group([self.width(g) for g in groups if g]))

    def width(self, lanes: Lanes) -> str:
        """The number of elements that some lanes span."""
        return " * ".join(self.size(lane.size).text for lane in lanes)

    def parameters(self, *tensors: str) -> list[str]:
        """The kernel's parameters. They are known only once its body has been printed."""
        runtime, fixed = self.symbols.parameters()
        return [*tensors, *runtime, *(f"{name}: {self.constexpr}" for name in fixed)]
