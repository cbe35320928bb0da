"""Prints one kernel as a function of the reference."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from codegen.emit.checks import Checker
from codegen.emit.code import Level, group
from codegen.emit.names import Names
from codegen.emit.reference.layout import Layout, Range, is_number, known_ahead
from codegen.emit.reference.values import Values
from codegen.emit.templates import comments
from codegen.ir import build
from codegen.ir.maths import (
    Cast,
    Const,
    Expr,
    For,
    Index,
    Kernel,
    Let,
    State,
    Statement,
    Store,
    Symbol,
)
from codegen.ir.op import Op
from codegen.ir.walk import expressions, find, ordered, reads, roots, statements, stores, writes

# Stands for the length of an axis that only the loop around it decides, when blocks are sized.
_ASSUMED_LENGTH = 256


@dataclass(frozen=True)
class Function:
    function: str
    comment: str
    parameters: list[str]
    lines: list[str]
    checks: list[Checker["Function"]] = field(default_factory=list)  # of bounds, to run before it


def function_name(kernel: Kernel) -> str:
    """The private function that computes `kernel`. It takes tensors under their Python names."""
    return f"_kernel_{kernel.name}"


def print_kernel(op: Op, kernel: Kernel, names: Names) -> Function:
    used = (*reads(kernel), *writes(kernel))
    tensors = [x for x in op.tensors if x in used or any(x == other.sizes for other in used)]
    symbols, types = find(Symbol, *roots(kernel)), [c.type for c in find(Cast, *roots(kernel))]
    known = (*op.consts, *op.sizes, *(s.symbol for s in op.scalars), *op.options)
    types += [tensor.type for tensor in tensors if tensor.type.coded]
    numbers = [x for x in dict.fromkeys(known) if x in symbols]
    declared = [
        x.name for xs in (tensors, numbers, [t for t in op.types if t in types]) for x in xs
    ]
    parameters = [names[name] for name in declared]
    parameters += ["_device"] if any(type.options == ("fp8",) for type in types) else []

    printer = _Printer(kernel, names)
    for tensor in (tensor for tensor in tensors if tensor in used):
        kind, name = "_Ragged" if tensor.sizes else "_Array", names[tensor.name]
        sizes = f", {names[tensor.sizes.name]}" if tensor.sizes else ""  # they are declared later
        snapshot = ", snapshot=True" if tensor in reads(kernel) and tensor in writes(kernel) else ""
        if tensor.type.coded:
            kind, sizes = "_array", f", {printer.values.host.kind(tensor.type)}{sizes}"
        printer.values.line(f"{name} = {kind}({name}{sizes}{snapshot})")
    printer.parallel()
    return Function(function_name(kernel), kernel.comment, parameters, printer.values.lines)


class _Printer:
    def __init__(self, kernel: Kernel, names: Names) -> None:
        self.kernel, self.names, self.layout = kernel, names, Layout(kernel)
        self.wanted = _named_values(kernel, self.layout)
        self.values = Values(self.layout, names, self.wanted)
        self.shapes = self.layout.largest_shapes()
        self.states = {x for x in self.layout.uses if isinstance(x, State)}
        adds = any(store.add for store in stores(kernel))
        leaders = {range_.indices[0] for range_ in self.layout.blocked}
        self.needed = {*self.layout.uses, *(leaders if adds else ())}
        self.needed |= {index for shape in self.shapes for index in shape}

    def parallel(self) -> None:
        values = self.values
        with ExitStack() as stack:
            for range_ in self.layout.looped:
                each = f"_each({self._range(range_)})"
                stack.enter_context(values.block(f"for {self._target(range_)} in {each}:"))
            if self.layout.blocked:
                blocks = self.names.fresh("blocks")
                ranges = ", ".join(map(self._range, self.layout.blocked))
                values.line(f"{blocks} = _Blocks({self.layout.first_dim}, {ranges})")
                targets = [self._target(range_) for range_ in self.layout.blocked]
                target = ", ".join(targets) if len(targets) > 1 else group(targets)
                stack.enter_context(values.block(f"for {target} in {blocks}:"))
                self._bound_memory(blocks)
            self._body(self.kernel.body)

    def _range(self, range_: Range) -> str:
        if positions := range_.positions:
            ids = self.names[positions.ids.name]
            return f"_positions({ids}.source, {self.values.code(positions.value)})"
        return self._bounds(range_.indices[0])

    def _bounds(self, index: Index) -> str:
        bounds = index.operands[1:] if build.known(index.lo) == 0 else index.operands
        return f"range({', '.join(self.values.code(bound).text for bound in bounds)})"

    def _variable(self, index: Index) -> str:
        return self.values.name(index, index.name) if index in self.needed else "_"

    def _target(self, range_: Range) -> str:
        variables = [self._variable(index) for index in range_.indices]
        return group(variables) if range_.positions else variables[0]

    def _bound_memory(self, blocks: str) -> None:
        indices = ordered({index for shape in self.shapes for index in shape})
        lengths = {index: self._length(index) for index in indices}
        shapes = (f"[{', '.join(lengths[index] for index in shape)}]" for shape in self.shapes)
        if self.shapes:
            with self.values.block(f"if {blocks}.split({', '.join(shapes)}):"):
                self.values.line("continue")

    def _length(self, index: Index) -> str:
        if index.role == "parallel":
            return self.values.bound[index]
        if not known_ahead(index):
            return str(_ASSUMED_LENGTH)
        if build.known(index.lo) == 0 and is_number(index.hi):
            return self.values.code(index.hi).text
        bounds = f"{self.values.code(index.lo)}, {self.values.code(index.hi)}"
        name = self.names.fresh(f"{index.name}_length")
        self.values.line(f"{name} = _longest({bounds})")
        return name

    def _body(self, body: tuple[Statement, ...]) -> None:
        for statement in body:
            for line in comments(statement.comment):
                self.values.line(line)
            match statement:
                case Let(value=value) if value in self.wanted:
                    self.values.code(value)
                case Store():
                    self._store(statement)
                case For():
                    self._loop(statement)

    def _store(self, store: Store) -> None:
        values, array = self.values, self.names[store.tensor.name]
        free = ordered({index for node in expressions(store) for index in node.free})
        axes = [index for index in free if index.role == "axis"]
        live = [f"{values.code(axis)}.live" for axis in axes if _needs_mask(axis, store)]
        subscripts = values.subscripts(store.subscripts)
        value = values.code(store.value, whole=True)
        conditions = live + ([values.code(store.when).at(Level.BIT_AND)] if store.when else [])
        if not (conditions or store.add):
            values.line(f"{array}[{subscripts}] = {value}")
            return
        arguments = [f"({subscripts})" if len(store.subscripts) > 1 else subscripts, value.text]
        if store.add:
            over = [*(range_.indices[0] for range_ in self.layout.blocked), *axes]
            arguments.append(f"over={group([values.code(index).text for index in over])}")
        arguments += [f"when={' & '.join(conditions)}"] if conditions else []
        values.line(f"{array}.{'add' if store.add else 'store'}({', '.join(arguments)})")

    def _loop(self, loop: For) -> None:
        values = self.values
        firsts = [values.tensor(carry.first, whole=True) for carry in loop.carries]
        variables = [values.name(carry.state, carry.state.name) for carry in loop.carries]
        for variable, first in zip(variables, firsts, strict=True):
            values.line(f"{variable} = {first}")
        each = f"_each({self._bounds(loop.index)})"
        counted = self.layout.uses[loop.index] > 1  # the loop itself is one use
        with values.block(f"for {self._variable(loop.index) if counted else '_'} in {each}:"):
            self._body(loop.body)
            updates = [values.tensor(carry.update, whole=True).text for carry in loop.carries]
            if updates:
                values.line(f"{', '.join(variables)} = {', '.join(updates)}")
        for carry, variable in zip(loop.carries, variables, strict=True):
            for state in self.states:
                if state.final and (state.name, state.loop) == (carry.state.name, loop.index):
                    values.bound[state] = variable


def _needs_mask(axis: Index, store: Store) -> bool:
    """Whether the axis's padding could land inside the tensor."""
    dims = zip(store.subscripts, store.tensor.shape, strict=True)
    return not any(at is axis and size is axis.hi for at, size in dims)


def _named_values(kernel: Kernel, layout: Layout) -> dict[Expr, str]:
    """The spec's name for each value that the code needs a variable for."""
    loops = [statement for statement in statements(kernel.body) if isinstance(statement, For)]
    carried = {x for loop in loops for c in loop.carries for x in (c.first, c.update)}
    named: dict[Expr, str] = {}
    for statement in statements(kernel.body):
        if isinstance(statement, Let):
            value = statement.value
            needed = layout.uses[value] > (value in carried)
            if needed and not isinstance(value, Const | Symbol | Index | State):
                named.setdefault(value, statement.name)
    return named
