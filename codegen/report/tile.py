"""Prints the Tile IR. A tile's lanes follow its name, as in `score{i, j}`."""

from collections.abc import Iterator

from codegen.emit.code import Code, Level, applied, number
from codegen.emit.names import Names
from codegen.emit.notation import listed
from codegen.ir import tile
from codegen.ir.tile import Access, Counter, Program, Step, Value, Variable
from codegen.report.maths import expression

_LONGEST_INLINED = 60


def lines(program: Program) -> list[str]:
    printer = _Printer()
    return [*(f"grid {printer.counter(x)}" for x in program.grid), *printer.block(program.body)]


def guards(program: Program) -> list[tuple[str, list[str]]]:
    """Each access that has masks for more than a last tile's padding, with their conditions."""
    steps = list(tile.steps(program.body))
    stored = {step.args[0] for step in steps if isinstance(step, tile.Write)}
    counters = [*program.grid, *(step.counter for step in steps if isinstance(step, tile.Loop))]
    indices = {x: c.index.full_name for c in counters for x in (c.start, c.values) if x}
    printer = _Summary({s.target: s.args[0] for s in steps if isinstance(s, tile.Assign)}, indices)
    found = {}
    for access in tile.values_in(Access, program.body):
        masks = (m for m, lane in zip(access.masks, access.bounds, strict=True) if lane is None)
        if conditions := [printer.code(mask).at(Level.AND) for mask in masks]:
            found[f"{'write' if access in stored else 'read'} {printer.place(access)}"] = conditions
    return list(found.items())


class _Printer:
    def __init__(self) -> None:
        self._scope = Names()
        self._names: dict[Variable, str] = {}

    def _name(self, variable: Variable) -> str:
        if variable not in self._names:
            self._names[variable] = self._scope.fresh(variable.hint)
        return self._names[variable]

    def counter(self, counter: Counter) -> str:
        if counter.values is None or counter.lane is None:
            return self._name(counter.start)
        values, size = self._name(counter.values), expression(counter.lane.size)
        return f"{values} = {self._name(counter.start)} + iota({size})"

    def block(self, body: tuple[Step, ...]) -> Iterator[str]:
        for step in body:
            yield self._step(step)
            yield from (f"  {line}" for line in self.block(step.body))

    def _step(self, step: Step) -> str:
        args = [self.code(arg) for arg in step.args]
        match step:
            case tile.Assign(target=target):
                lanes = listed(lane.index.full_name for lane in target.lanes)
                return f"{self._name(target)}{f'{{{lanes}}}' if lanes else ''} = {args[0]}"
            case tile.Write(add=add, fenced=fenced):
                return f"{'fence; ' * fenced}{args[0]} {'+=' if add else '='} {args[1]}"
            case tile.Loop(counter=counter):
                by = f" by {args[2]}" if args[2:] else ""
                return f"loop {self.counter(counter)} over {args[0]} .. {args[1]}{by}:"
        return f"{type(step).__name__.lower()} {listed(args)}".rstrip() + ":"

    def place(self, access: Access) -> str:
        return f"{access.tensor.name}[{listed(map(self.code, access.subscripts))}]"

    def code(self, value: Value) -> Code:
        if isinstance(value, Access):
            masks = listed(map(self.code, value.masks))
            return Code(self.place(value) + (f".mask({masks})" if masks else ""))
        args = [self.code(arg) for arg in value.args]
        match value:
            case Variable():
                return Code(self._name(value))
            case tile.Literal():
                return Code(str(value.value), number(value.value).level)
            case tile.Param():
                return Code(expression(value.symbol))
            case tile.Fits():
                return Code(expression(value.test))
            case tile.IsEven():
                return Code(f"even({expression(value.size)}, {expression(value.tile)})")
            case tile.Elementwise():
                return applied(value.op, args)
            case tile.Convert():
                return Code(f"{value.type.name if value.type else 'offset'}({args[0]})")
            case tile.Fold():
                return Code(f"{value.op}({value.lane.index.full_name}: {listed(args[::-1])})")
            case tile.Take():
                return Code(f"take({value.lane.index.full_name}: {listed(args)})")
            case tile.Matmul():
                return Code(f"dot({value.lane.index.full_name}: {listed(args)})")
            case tile.Iota():
                return Code(f"iota({expression(value.lanes[0].size)})")
        lanes = listed(lane.index.full_name for lane in value.lanes)
        return Code(f"{type(value).__name__.lower()}{{{lanes}}}({listed(args)})")


class _Summary(_Printer):
    """Prints a value in the spec's terms, with the compiler's own variables spelled out."""

    def __init__(self, values: dict[Variable, Value], indices: dict[Variable, str]) -> None:
        super().__init__()
        self._values = values
        self._done = {variable: Code(name) for variable, name in indices.items()}

    def code(self, value: Value) -> Code:
        if isinstance(value, Access):
            return Code(self.place(value))
        if not isinstance(value, Variable):
            return super().code(value)
        if value not in self._done:
            self._done[value] = Code(value.hint)
            if value in self._values and not (value.named or value.mutable):
                code = self.code(self._values[value])
                self._done[value] = code if len(code.text) <= _LONGEST_INLINED else Code("...")
        return self._done[value]
