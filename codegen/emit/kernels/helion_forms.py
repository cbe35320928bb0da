"""Restates a program in the forms that Helion compiles correctly.

Helion keeps sizes and loop counters as symbolic Python numbers, masks the padding of its own
tiles, and reads several subscript tensors as an outer product or as one gather by their shapes.
"""

from dataclasses import replace

from codegen.ir import tile
from codegen.ir.maths import Tensor
from codegen.ir.operators import UNSIGNED, is_internal
from codegen.ir.tile import Access, Assign, Counter, Elementwise, Loop, Program, Step, Value
from codegen.lower.integers import widened
from codegen.lower.shapes import convert

_ON_SYMBOLS = {"add", "sub", "mul", "neg", "min", "max", "quotient", "remainder", "ceil_quotient"}
_WITH_NUMBERS = {"add", "sub", "mul", "div", "lt", "le", "gt", "ge", "eq", "ne", "and", "or"}
_BY_NUMBERS = {"floordiv", "mod", "cdiv", "quotient", "remainder", "ceil_quotient"}
_ON_CONSTANTS = _WITH_NUMBERS | _ON_SYMBOLS | _BY_NUMBERS


class Forms:
    def __init__(self, program: Program) -> None:
        loops = [s for s in tile.steps(program.body) if isinstance(s, Loop)]
        counters = [*program.grid, *(loop.counter for loop in loops)]
        stepped = {loop.counter for loop in loops if len(loop.args) > 2}
        self.tiles: dict[Value, Counter] = {
            c.values: c for c in counters if c.values and c not in stepped
        }
        self._numbers: set[Value] = {counter.start for counter in counters}
        self._constants: set[Value] = set()
        self._offsets: set[Value] = {x for c in counters for x in (c.start, c.values) if x}
        body = self._block(program.body)
        self.flat = _flat_tensors(body, self)
        self.program = replace(program, body=tile.map_steps(body, self._unmask))

    def is_number(self, value: Value) -> bool:
        """Whether a value is a Python number, perhaps symbolic, and not a tensor."""
        if isinstance(value, Elementwise):
            return all(map(self.is_number, value.args))
        return isinstance(value, tile.Literal | tile.Param | tile.Flag) or value in self._numbers

    def _is_constant(self, value: Value) -> bool:
        if isinstance(value, tile.Param):
            return value.symbol.kind not in ("scalar", "dynamic")
        if isinstance(value, Elementwise):
            return all(map(self._is_constant, value.args))
        return isinstance(value, tile.Literal | tile.Flag) or value in self._constants

    def _is_literal(self, value: Value) -> bool:
        """Whether a value is a number that holds no size, which may need more than 32 bits."""
        if isinstance(value, tile.Param):
            return value.symbol.kind in ("const", "option", "config")
        if isinstance(value, Elementwise):
            return all(map(self._is_literal, value.args))
        return isinstance(value, tile.Literal | tile.Flag)

    def _has_offset_type(self, value: Value) -> bool:
        """Whether an integer is sure to be 64 bits wide when offsets are."""
        match value:
            case tile.Convert(type=type):
                return type is None
            case tile.Iota() | tile.Fold(op="sum" | "cumsum"):
                return value.dtype == "i32"
            case Elementwise(op=op) if is_internal(op) and op not in UNSIGNED.values():
                return False
            case Elementwise(dtype="i32") | tile.Arrange(dtype="i32"):
                deciding = (x for x in value.args if bool(x.lanes) == bool(value.lanes))
                return any(map(self._has_offset_type, deciding))
        return value in self._offsets

    def _block(self, body: tuple[Step, ...]) -> tuple[Step, ...]:
        steps = []
        for step in body:
            args = tuple(tile.map_value(arg, self._restate) for arg in step.args)
            if isinstance(step, Assign) and not step.target.mutable:
                tests = self.is_number, self._is_constant, self._has_offset_type
                for test, known in zip(
                    tests, (self._numbers, self._constants, self._offsets), strict=True
                ):
                    known.update([step.target] if test(args[0]) else [])
            elif not (isinstance(step, Loop) or args and isinstance(args[0], tile.Fits)):
                args = tuple(map(self._tensor, args))
            steps.append(replace(step, args=args, body=self._block(step.body)))
        return tuple(steps)

    def _tensor(self, value: Value) -> Value:
        if not self.is_number(value):
            return value
        if value.dtype == "i32" and not self._is_literal(value):
            return convert(value, None)
        return tile.Arrange(dtype=value.dtype, args=(value,))

    def _restate(self, value: Value) -> Value:
        match value:
            case Elementwise(op=op, args=args):
                return replace(value, args=self._operands(op, args, value))
            case Access():
                subscripts = map(self._subscript, value.subscripts)
                return replace(value, args=(*subscripts, *map(self._tensor, value.masks)))
            case tile.Convert(args=(inner,), type=type) if type and {"fp8", "bf16"} & {
                *type.options
            }:
                return replace(value, args=(self._tensor(inner),))
            case tile.Convert(args=(inner,)) if inner.dtype == "f32" != value.dtype:
                return replace(value, args=(self._tensor(inner),))  # it must be truncated
        return value

    def _operands(self, op: str, args: tuple[Value, ...], value: Value) -> tuple[Value, ...]:
        if not value.lanes and not all(map(self.is_number, args)):
            # Beside a scalar tensor, Helion computes a symbol in 64 bits but believes it is 32.
            args = tuple(
                x if x.dtype == "f32" or self._is_constant(x) else self._tensor(x) for x in args
            )
        if args[-1].dtype in ("i32", "i64") and not is_internal(op) or op in UNSIGNED.values():
            args = self._promoted(args)
        if op in ("min", "max") and value.dtype == "f32":
            # Helion tests the first for NaN, which Triton's interpreter gets wrong for a scalar.
            args = tuple(sorted(args, key=lambda x: not x.lanes))
        first, *others = args
        if all(map(self.is_number, args)):
            exact = all(arg.dtype != "f32" for arg in args)
            if exact and (
                op in _ON_SYMBOLS
                and value.dtype == "i32"
                or op in _ON_CONSTANTS
                and self._is_constant(value)
            ):
                return args
        elif op in ("and", "or"):
            return tuple(sorted(args, key=self.is_number))
        elif op in _WITH_NUMBERS:
            return args
        if op in _WITH_NUMBERS | _BY_NUMBERS:
            return self._tensor(first), *others
        if op == "where" and isinstance(others[1], tile.Literal) and others[1].dtype != "bool":
            return self._tensor(first), self._tensor(others[0]), others[1]
        if op == "where" and isinstance(others[0], tile.Literal) and others[0].dtype != "bool":
            return self._tensor(first), others[0], self._tensor(others[1])
        return tuple(map(self._tensor, args))

    def _promoted(self, args: tuple[Value, ...]) -> tuple[Value, ...]:
        """torch gives a result the type of the tile among its operands, beside any scalar."""
        if any(arg.dtype == "i64" for arg in args):
            return tuple(widened(x) if x.dtype == "i32" and x.lanes else x for x in args)
        if all(x.lanes or x.dtype == "bool" or self._is_literal(x) for x in args):
            return args
        return tuple(
            convert(x, None) if x.lanes and x.dtype == "i32" and not self._has_offset_type(x) else x
            for x in args
        )

    def _subscript(self, value: Value) -> Value:
        """Helion multiplies a subscript by its stride in the subscript's own type."""
        small = isinstance(value, tile.Literal) and value.value in (0, 1)
        if small or value.dtype == "i32" and self._has_offset_type(value):
            return value
        return convert(value, None)

    def _unmask(self, value: Value) -> Value:
        """Drops the masks that Helion applies itself: those of a tile that is a subscript."""
        if not isinstance(value, Access) or value.tensor in self.flat:
            return value
        own = {x.lanes[0] for x in value.subscripts if x in self.tiles}
        kept = [
            (m, lane) for m, lane in zip(value.masks, value.bounds, strict=True) if lane not in own
        ]
        masks, bounds = tuple(m for m, _ in kept), tuple(lane for _, lane in kept)
        return replace(value, args=value.subscripts + masks, bounds=bounds)


def _flat_tensors(body: tuple[Step, ...], forms: Forms) -> frozenset[Tensor]:
    """The tensors with an access that plain subscripts cannot spell. It takes one offset."""
    added = [s.args[0] for s in tile.steps(body) if isinstance(s, tile.Write) and s.add]
    tiled = {counter.lane for counter in forms.tiles.values()}
    found = set()
    for access in tile.values_in(Access, body):
        tensors = [x for x in access.subscripts if not forms.is_number(x) and x not in forms.tiles]
        ranks = [len(x.lanes) for x in tensors]
        outer = tuple(lane for x in access.subscripts for lane in x.lanes) == access.lanes
        # Vectors are an outer product only if no scalar tensor stands among them. One alone is
        # given the dimensions of the tiles, which Triton 3.9 refuses for more than one.
        plain = outer and (ranks == [0] and len(access.lanes) <= 1 or set(ranks) <= {1})
        kinds = [bool(x.lanes) for x in access.subscripts if not forms.is_number(x)]
        trailing = kinds != sorted(kinds)  # a scalar tensor after a vector
        # Helion rewrites `tile.index + n`, and then misplaces it beside another vector.
        shifted = sum(ranks) > 1 and any(lane in tiled for x in tensors for lane in x.lanes)
        plain &= bool(access.subscripts)
        if not plain or trailing or shifted or access.tensor.listed or access in added:
            found.add(access.tensor)
    return frozenset(found)
