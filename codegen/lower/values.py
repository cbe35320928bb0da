"""Lowers expressions, each once, in the outermost scope that can hold it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace

from codegen.ir import maths, tile
from codegen.ir.bounds import at_most
from codegen.ir.build import Operand, apply, chain, convert, known
from codegen.ir.derived import Across, Even, InFp8, TileStart, identifier, is_lane, label, lanes
from codegen.ir.maths import Apply, Cast, Const, Expr, Index, Let, Load, Over, State, Symbol
from codegen.ir.operators import UNSIGNED
from codegen.ir.tile import Counter, Lane, Lanes, Value, Variable
from codegen.ir.types import TYPES, Compute, Type
from codegen.ir.walk import find, ordered
from codegen.lower.masks import Masks, guards
from codegen.lower.scopes import Scopes, state_key
from codegen.plan.layout import Layout

_LONGEST_REPEATED = 3  # nodes in a constant that is spelled out at each use


def neutral(op: str, dtype: Compute) -> maths.Number:
    """The value that leaves a reduction as it is."""
    if dtype == "f32":
        return {"sum": 0.0, "max": float("-inf"), "min": float("inf")}[op]
    limit: int = 2 ** (63 if dtype == "i64" else 31)
    return {"sum": 0, "max": -limit, "min": limit - 1}[op]


class Values(ABC):
    """Elementwise values and memory accesses. A subclass adds the reductions."""

    def __init__(self, layout: Layout, masks: Masks, names: dict[Expr, Let]) -> None:
        self.layout, self.masks, self.names = layout, masks, names
        self.scopes = Scopes(layout)
        self.hints: dict[Expr, str] = {}
        self.transposed: set[Expr] = set()  # loads to make with their lanes reversed
        self._stored_types: dict[Value, Type] = {}

    @abstractmethod
    def _over(self, node: Over) -> Value: ...

    def value(self, node: Expr) -> Value:
        """A node in the type that arithmetic is done in."""
        stored = self.stored(node)
        return self.convert(stored, TYPES[node.dtype]) if stored in self._stored_types else stored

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
            named = isinstance(node, Load) and bool(value.lanes)
            named |= self.hints.get(node, "").endswith("_ok")
            kept = self.define(value, self.hint(node), named)
        type = node.tensor.type if isinstance(node, Load) else getattr(node, "type", None)
        if type and type.options != (node.dtype,):
            self._stored_types[kept] = type
        return kept

    def hint(self, node: Expr) -> str:
        if node in self.names:
            return self.names[node].name
        if isinstance(node, Load):
            return f"{node.tensor.name}_{'tile' if lanes(node) else 'value'}"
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
                return tile.Param(dtype=node.dtype, symbol=node)
            case InFp8(product=product):
                return tile.IsFp8(dtype="bool", product=product)
            case Even(size=size, tile=by):
                return tile.IsEven(dtype="bool", size=size, tile=by)
            case Index():
                counter = self.counter(node)
                return self._widen(counter.values or counter.start)
            case TileStart(index=index):
                return self._widen(self.counter(index).start)
            case State():
                return self.scopes.owner(state_key(node)).states[state_key(node)]
            case Load():
                return self._load(node)
            case Cast(type=type, value=inner):
                return self.rounded(inner, type)
            case Apply(op="offset", args=(inner,)):
                return tile.Convert(
                    dtype=node.dtype,
                    lanes=self.value(inner).lanes,
                    args=(self.value(inner),),
                    type=None,
                )
            case Apply(op=op, args=args):
                if op in UNSIGNED and all(at_most(0, arg) for arg in args):
                    op = UNSIGNED[op]
                args = tuple(map(_as_mask, args)) if op in ("and", "or", "not") else args
                return self.elementwise(op, node.dtype, *map(self.value, args))
            case Across(op=op, value=inner):
                return self._across(op, inner)
            case Over():
                return self._over(node)
        raise AssertionError(f"cannot lower {node}")

    def _widen(self, value: Value) -> Value:
        """Counters and literals are 32 bits wide unless they are told otherwise."""
        return self.convert(value, TYPES["i64"]) if value.dtype == "i64" else value

    def rounded(self, node: Expr, type: Type) -> Value:
        """A node in a stored type."""
        stored = self.stored(node)
        if self._stored_types.get(stored) == type and type.name != "fp8":  # flavours may differ
            return stored
        if self._stored_types.get(stored) == TYPES["fp8"] and type.name == "f16":
            return self.convert(stored, type)
        if type.name == "bool" or type.compute != node.dtype and type.options != (type.compute,):
            node = convert(node, type.compute)
        value = self.value(node)
        return value if type.options == (node.dtype,) else self.convert(value, type)

    def convert(self, value: Value, type: Type) -> Value:
        return tile.Convert(dtype=type.compute, lanes=value.lanes, args=(value,), type=type)

    def elementwise(self, op: str, dtype: Compute, *args: Value) -> Value:
        """Keeps the order of an operand that has all the lanes, which spares a transposition."""
        if op == "where" and all(isinstance(arg, tile.Literal) for arg in args[1:]):
            args = (args[0], self._widen(args[1]), args[2])
        every = dict.fromkeys(lane for arg in args for lane in arg.lanes)
        whole = [arg.lanes for arg in args if len(arg.lanes) == len(every)]
        order = self.in_order(every)
        order = whole[-1] if whole and order not in whole else order
        return tile.Elementwise(dtype=dtype, lanes=order, args=args, op=op)

    def in_order(self, unordered: Iterable[Lane]) -> Lanes:
        by_index = {lane.index: lane for lane in unordered}
        return tuple(by_index[index] for index in self.layout.in_order(frozenset(by_index)))

    def arrange(self, value: Value, order: Lanes) -> Value:
        if value.lanes == order and order:
            return value
        return tile.Arrange(dtype=value.dtype, lanes=order, args=(value,))

    def fold(self, op: str, value: Value, lane: Lane) -> Value:
        if lane not in value.lanes:
            value = self.arrange(value, self.in_order([*value.lanes, lane]))
        left = tuple(other for other in value.lanes if other is not lane or op == "cumsum")
        return tile.Fold(dtype=value.dtype, lanes=left, args=(value,), op=op, lane=lane)

    def new_counter(self, index: Index) -> Counter:
        name = identifier(index)
        if not is_lane(index):
            return Counter(index, Variable(dtype=index.dtype, hint=name, named=True))
        lane = Lane(index, self.masks.size(index))
        start = Variable(dtype=index.dtype, hint=f"{name}_start", named=True)
        return Counter(
            index, start, Variable(dtype=index.dtype, lanes=(lane,), hint=name, named=True)
        )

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
            values: Value = tile.Iota(dtype=index.dtype, lanes=fresh.values.lanes)
            start = self.define(self.value(lo), fresh.start.hint)
            if known(lo) != 0:
                values = self.elementwise("add", index.dtype, start, values)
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
        return self.layout.kind(index) == "looped" and self.scopes.owner(index).interior

    def within(self, index: Index) -> list[Expr]:
        """The test that hides the padding of an index's tile, if it has any."""
        test = self.masks.within(index) if is_lane(index) and not self._interior(index) else None
        if test:
            self.hull(index)
            self.hints[test] = f"{identifier(index)}_ok"
        return [test] if test else []

    def varying(self, index: Index) -> list[Expr]:
        return [] if self._interior(index) else self.masks.varying(index)

    def in_range(self, index: Index) -> list[Expr]:
        """The tests that an index is in its own range, for each real lane of other tiles."""
        return self.varying(index) + ([] if lanes(index.hi) else self.within(index))

    def select(self, tests: list[Expr], node: Expr, other: Operand) -> Expr:
        return apply("where", chain("and", tests, True), node, other) if tests else node

    def _across(self, op: str, node: Expr) -> Value:
        tests = [t for i in ordered(lanes(node)) for t in self.within(i) + self.varying(i)]
        # A tile with no real lane gives a value far out of range, whose differences still fit.
        value = self.value(self.select(tests, node, neutral(op, node.dtype) // 4))
        for lane in value.lanes:
            value = self.fold(op, value, lane)
        return value

    def access(
        self,
        tensor: maths.Tensor,
        subscripts: tuple[Expr, ...],
        tests: Iterable[Expr] = (),
        across: Iterable[Index] = (),
    ) -> tile.Access:
        """A tile of a tensor, where `tests` hold. It also spans the lanes in `across`."""
        safe = tuple(map(self._widened, subscripts))
        address = tuple(map(self.value, _in_table(tensor, safe)))
        order = [lane for value in address for lane in value.lanes]
        order = list(dict.fromkeys([*order, *map(self.lane, across)]))
        masks: list[tuple[Expr, Lane | None]]
        masks = [(test, lane) for lane in order for test in self.within(lane.index)]
        inside = []
        for subscript, tested, size in zip(subscripts, safe, tensor.shape, strict=True):
            padded = self.within(subscript) if isinstance(subscript, Index) else []
            if padded and (both := self.masks.within_both(subscript, size)):
                masks = [mask for mask in masks if mask[0] not in padded]
                inside.append(both)
            else:
                inside += guards(subscript, tested, size)
        self.hints.update({test: f"in_{tensor.name}" for test in inside if test not in self.hints})
        masks += [(test, None) for test in [*inside, *map(_as_mask, tests)]]
        masks = [mask for mask in dict.fromkeys(masks) if known(mask[0]) is not True]
        return tile.Access(
            dtype=tensor.type.compute,
            lanes=tuple(order),
            args=(*address, *(self.value(test) for test, _ in masks)),
            tensor=tensor,
            bounds=tuple(lane for _, lane in masks),
        )

    def _load(self, load: Load) -> Value:
        access = self.access(load.tensor, load.subscripts)
        if load in self.transposed:
            access = replace(access, lanes=access.lanes[::-1])
        if not self._is_block(load):
            return access
        starts = (
            TileStart(at.dtype, at) if isinstance(at, Index) else at for at in load.subscripts
        )
        return replace(access, corner=tuple(map(self.value, starts)))

    def _is_block(self, load: Load) -> bool:
        tiled = [
            (at, n) for at, n in zip(load.subscripts, load.tensor.shape, strict=True) if lanes(at)
        ]
        last = load.subscripts[-1]
        return (
            len(tiled) == len(lanes(load)) == 2
            and isinstance(last, Index)
            and is_lane(last)
            and known(last.lo) == 0
            and load.tensor.role != "inout"
            and load.dtype == "f32"
            and all(
                isinstance(at, Index) and (not self.within(at) or self.masks.reaches(at, n))
                for at, n in tiled
            )
        )

    def _widened(self, node: Expr, depth: int = 8) -> Expr:
        """A subscript whose products are made in the type of offsets, or i64 if data decides."""
        if not isinstance(node, Apply) or node.dtype != "i32" or node.sized or not depth:
            return node
        if node.op in ("add", "sub"):
            return apply(node.op, *(self._widened(arg, depth - 1) for arg in node.args))
        if node.op != "mul":
            return node
        a, b = sorted((self._widened(arg, depth - 1) for arg in node.args), key=lambda x: x.sized)
        if find(Load, node) or any(symbol.kind == "scalar" for symbol in find(Symbol, node)):
            return apply("mul", convert(a, "i64"), b)
        if any(self.layout.kind(index) == "grid" for index in node.free):
            return node  # grid indices have the type of offsets already
        return apply("mul", Apply("i32", "offset", (a,)), b)


def _as_mask(test: Expr) -> Expr:
    """Triton's interpreter gives a comparison of scalar floats their type, which `&` refuses."""
    if isinstance(test, Apply) and test.args[0].dtype == "f32" and not lanes(test):
        return apply("ne", apply("where", test, 1, 0), 0)
    return test


def _in_table(tensor: maths.Tensor, subscripts: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """A list's table of pointers is read without a mask, so its subscript is clamped."""
    if not tensor.listed:
        return subscripts
    first, last = subscripts[0], apply("sub", tensor.shape[0], 1)
    if lanes(first) or not at_most(first, last):
        first = apply("min", first, last)
    if lanes(first) or not at_most(0, subscripts[0]):
        first = apply("max", first, 0)
    return first, *subscripts[1:]
