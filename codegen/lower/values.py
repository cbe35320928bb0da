"""Lowers expressions, each once, in the outermost scope that can hold it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from codegen.ir import build, maths, tile
from codegen.ir.build import Operand, apply, chain, known
from codegen.ir.derived import (
    Across,
    Even,
    InFp8,
    Repeated,
    TileStart,
    identifier,
    is_lane,
    label,
    lanes,
)
from codegen.ir.maths import Apply, Cast, Const, Expr, Index, Let, Load, Over, State, Symbol
from codegen.ir.operators import OPERATORS, is_internal
from codegen.ir.ranges import Width, range_of, width
from codegen.ir.tile import Counter, Lane, Lanes, Value, Variable
from codegen.ir.types import TYPES, Compute, Type
from codegen.ir.walk import find, ordered
from codegen.lower.integers import Integers, widened
from codegen.lower.masks import Masks
from codegen.lower.scopes import Scopes, state_key
from codegen.lower.shapes import Shapes, convert
from codegen.plan.layout import Layout

_LONGEST_REPEATED = 3  # nodes in a constant that is spelled out at each use


def neutral(op: str, dtype: Compute) -> maths.Number:
    """The value that leaves a reduction as it is."""
    if dtype == "f32":
        return {"sum": 0.0, "max": float("-inf"), "min": float("inf")}[op]
    limit: int = 2 ** (63 if dtype == "i64" else 31)
    return {"sum": 0, "max": -limit, "min": limit - 1}[op]


class Values:
    """Elementwise values and indices. `rules` lowers the other kinds of node."""

    def __init__(
        self, layout: Layout, masks: Masks, names: dict[Expr, Let], grid: list[Index]
    ) -> None:
        self.layout, self.masks, self.names = layout, masks, names
        self.scopes, self.shapes = Scopes(layout), Shapes(layout)
        self.integers = Integers(self.shapes, self.value, grid)
        self.rules: dict[type, Callable[[Any], Value]] = {}
        self.hints: dict[Expr, str] = {}
        self._paddings: set[Expr] = set()  # the tests that hide it, which keep their names
        self._stored_types: dict[Value, Type] = {}

    def value(self, node: Expr) -> Value:
        """A node in the type that arithmetic is done in."""
        stored = self.stored(node)
        return convert(stored, TYPES[node.dtype]) if stored in self._stored_types else stored

    def stored(self, node: Expr) -> Value:
        """A node, not yet widened if it is a load or a cast."""
        depth = self.scopes.home(node)
        assert depth is not None, f"{node} is used outside its loop"
        if node not in self.scopes.stack[depth].done:
            depth = max(depth, self.scopes.floor)
        with self.scopes.at(depth) as scope:
            if node not in scope.done:
                scope.done[node] = self._keep(node, self._lower(node))
            return scope.done[node]

    def define(self, value: Value, hint: str, named: bool = False, comment: str = "") -> Variable:
        target = Variable(dtype=value.dtype, lanes=value.lanes, hint=hint, named=named)
        self.scopes.emit(tile.Assign(target=target, args=(value,), comment=comment))
        return target

    def _keep(self, node: Expr, value: Value) -> Value:
        let = self.names.get(node)
        repeated = node.on_host and not let and len(list(tile.subtree(value))) <= _LONGEST_REPEATED
        if repeated or isinstance(value, Variable | tile.Literal | tile.Param):
            kept = value
        elif let:
            kept = self.define(value, let.name, named=True, comment=let.comment)
        else:
            named = isinstance(node, Load | Repeated) and bool(value.lanes)
            named |= node in self._paddings
            kept = self.define(value, self.hint(node), named)
        while isinstance(node, Repeated):
            node = node.value
        type = node.tensor.type if isinstance(node, Load) else getattr(node, "type", None)
        if type and not isinstance(node, maths.TypeIs) and type.options != (node.dtype,):
            self._stored_types[kept] = type
        return kept

    def hint(self, node: Expr) -> str:
        if node in self.names:
            return self.names[node].name
        if isinstance(node, Load):
            return f"{node.tensor.name}_{'tile' if lanes(node) else 'value'}"
        if isinstance(node, Repeated):
            return f"{find(Load, node)[-1].tensor.name}_each"
        if isinstance(node, Over) and node not in self.hints:
            return f"{node.op}_{label(node.axis)}"
        usual = "mask" if node.dtype == "bool" else "value" if node.dtype == "f32" else "index"
        return self.hints.get(node, usual)

    def comment(self, node: Expr) -> str:
        return self.names[node].comment if node in self.names else ""

    def hull(self, index: Index) -> tuple[Expr, Expr]:
        lo, hi = self.masks.hull(index)
        self.hints.setdefault(lo, f"{label(index)}_first")
        self.hints.setdefault(hi, f"{label(index)}_end")
        return lo, hi

    def _lower(self, node: Expr) -> Value:
        match node:
            case Const(value=value):
                return tile.Literal(dtype=node.dtype, value=value)
            case Symbol():
                if node.dtype == "i32":
                    self.integers.rely_on(range_of(node))
                return tile.Param(dtype=node.dtype, symbol=node)
            case InFp8(product=product):
                return tile.IsFp8(dtype="bool", product=product)
            case Even(size=size, tile=by):
                return tile.IsEven(dtype="bool", size=size, tile=by)
            case maths.TypeIs(type=type, option=option):
                return tile.Fits(dtype="bool", test=node, hint=f"{type.name}_is_{option}".upper())
            case Index():
                counter = self.counter(node)
                return _as_wide_as(node, counter.values or counter.start)
            case TileStart(index=index):
                return _as_wide_as(index, self.counter(index).start)
            case State():
                return self.scopes.owner(state_key(node)).states[state_key(node)]
            case Cast(type=type, value=inner):
                wraps = type.name == inner.dtype == "i32"
                return convert(self.value(inner), type) if wraps else self.rounded(inner, type)
            case Apply():
                return self._apply(node)
            case Across(op=op, value=inner):
                return self._across(op, inner)
        return next(rule for kind, rule in self.rules.items() if isinstance(node, kind))(node)

    def _apply(self, node: Apply) -> Value:
        op, args = node.op, node.args
        is_integer = args[-1].dtype in ("i32", "i64") and OPERATORS[op].typing != "fixed"
        if is_integer and (op == "same" or not is_internal(op)):
            return self.integers.operate(node)
        args = tuple(map(as_mask, args)) if OPERATORS[op].typing == "logic" else args
        return self.shapes.elementwise(op, node.dtype, *map(self.value, args))

    def rounded(self, node: Expr, type: Type) -> Value:
        """A node in a stored type."""
        stored = self.stored(node)
        if self._stored_types.get(stored) == type and type.name != "fp8":  # flavours may differ
            return stored
        if self._stored_types.get(stored) == TYPES["fp8"] and type.name == "f16":
            return convert(stored, type)
        if type.name == "bool" or type.compute != node.dtype and type.options != (type.compute,):
            node = build.convert(node, type.compute)
        value = self.value(node)
        return value if type.options == (value.dtype,) else convert(value, type)

    def new_counter(self, index: Index) -> Counter:
        """The grid's counters have the type of offsets, and any other that of its range."""
        name = identifier(index)
        wide = width(index) is Width.WIDE and self.layout.kind(index) != "grid"
        start = Variable(dtype="i64" if wide else "i32", hint=name, named=True)
        if not is_lane(index):
            return Counter(index, start)
        values = replace(start, lanes=(Lane(index, self.masks.size(index)),))
        return Counter(index, replace(start, hint=f"{name}_start"), values)

    def counter(self, index: Index) -> Counter:
        """An index's current values. One that is held whole is defined at its first use."""
        depth = self.scopes.depth(index)
        assert depth is not None, f"{index.name} is used outside its loop"
        for scope in self.scopes.stack[depth : max(depth, self.scopes.floor) + 1]:
            if index in scope.counters:
                return scope.counters[index]
        with self.scopes.at(max(depth, self.scopes.floor)) as scope:
            fresh, lo = self.new_counter(index), self.hull(index)[0]
            assert fresh.values
            values: Value = tile.Iota(dtype="i32", lanes=fresh.values.lanes)
            values = widened(values) if fresh.values.dtype == "i64" else values
            start = self.define(self.integers.bounds(index, [lo])[0], fresh.start.hint)
            if known(lo) != 0:
                values = self.shapes.elementwise("add", values.dtype, start, values)
            self.scopes.emit(tile.Assign(target=fresh.values, args=(values,)))
            scope.counters[index] = replace(fresh, start=start)
            return scope.counters[index]

    def lane(self, index: Index) -> Lane:
        lane = self.counter(index).lane
        assert lane, f"{index.name} is a scalar"
        return lane

    def lanes(self, node: Expr) -> Lanes:
        return tuple(map(self.lane, self.layout.in_order(lanes(node))))

    def _interior(self, index: Index) -> bool:
        return self.layout.kind(index) in ("looped", "single") and self.scopes.owner(index).interior

    def within(self, index: Index) -> list[Expr]:
        """The test that hides the padding of an index's tile, if it has any."""
        test = self.masks.within(index) if is_lane(index) and not self._interior(index) else None
        if test:
            self.hull(index)
            self._paddings.add(test)
            self.hints[test] = f"{identifier(index)}_ok"
        return [test] if test else []

    def within_lane(self, lane: Lane) -> list[Expr]:
        tests = self.within(lane.index)
        if not (tests and lane.coarse):
            return tests
        test = self.masks.within_groups(lane.coarse)
        self.hints[test] = f"{identifier(lane.index)}_groups_ok"
        return [test]

    def varying(self, index: Index) -> list[Expr]:
        return [] if self._interior(index) else self.masks.varying(index)

    def in_range(self, index: Index) -> list[Expr]:
        """The tests that an index is in its own range, for each real lane of other tiles."""
        return self.varying(index) + ([] if lanes(index.hi) else self.within(index))

    def select(self, tests: list[Expr], node: Expr, other: Operand) -> Expr:
        return apply("where", chain("and", tests, True), node, other) if tests else node

    def masked(self, op: str, axis: Index, body: Expr) -> Value:
        """The terms of a reduction. Those outside the axis's range count for nothing."""
        masked = self.select(self.in_range(axis), body, neutral(op, body.dtype))
        if masked is not body:
            self.hints[masked] = "masked"
        return self.value(masked)

    def _across(self, op: str, node: Expr) -> Value:
        tests = [t for i in ordered(lanes(node)) for t in self.within(i) + self.varying(i)]
        # A tile with no real lane gives a value far out of range, whose differences still fit.
        far = neutral(op, "i64" if width(node) is Width.WIDE else "i32") // 4
        value = self.value(self.select(tests, node, far))
        for lane in value.lanes:
            value = self.shapes.fold(op, value, lane)
        return value


def _as_wide_as(index: Index, value: Value) -> Value:
    return widened(value) if width(index) is Width.WIDE else value


def as_mask(test: Expr) -> Expr:
    """Triton's interpreter gives a comparison of scalar floats their type, which `&` refuses."""
    if isinstance(test, Apply) and test.args[0].dtype == "f32" and not lanes(test):
        return apply("ne", apply("where", test, 1, 0), 0)
    return test
