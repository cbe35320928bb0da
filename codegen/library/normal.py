"""Math IR to the normal form, and values known at the call back again."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import permutations

from codegen.ir.build import apply, chain, const, known
from codegen.ir.maths import Apply, Cast, Expr, Index, Load, Reduce, Scan, Tensor
from codegen.ir.types import Type
from codegen.ir.walk import ordered
from codegen.library.definitions import Definition, is_unit
from codegen.library.terms import Algebra, Term, serial

Scope = Mapping[Index, Term]

_COMMUTATIVE = ("min", "max", "eq", "ne", "and", "or")


class Normaliser:
    """Reads the `inlined` tensors through their definitions, and the `absent` ones as 1.

    What the normal form leaves out is kept beside it: the `roundings` that were dropped, the
    `precision` lines of the sums over each tensor, and the lengths `assumed` not to be negative.
    """

    def __init__(
        self,
        algebra: Algebra,
        inlined: Mapping[Tensor, Definition] | None = None,
        absent: tuple[str, ...] = (),
    ) -> None:
        self._algebra, self._inlined, self._absent = algebra, inlined or {}, absent
        self._done: dict[tuple[object, ...], Term] = {}
        self.roundings: dict[Type, None] = {}
        self.precisions: dict[Tensor, set[str]] = defaultdict(set)
        self.assumed: dict[Term, None] = {}
        self.unseen = ""  # why a tensor could not be inlined, if one could not

    def open(self, index: Index, scope: Scope) -> tuple[Term, Scope]:
        """A variable for an index, and the scope inside its range."""
        algebra, lo = self._algebra, self.value(index.lo, scope)
        var = algebra.variable(index, algebra.subtract(self.value(index.hi, scope), lo))
        return var, {**scope, index: algebra.add(lo, algebra.product([var]))}

    def value(self, node: Expr, scope: Scope) -> Term:
        key = (node, *(scope.get(index) for index in ordered(node.free)))
        if key not in self._done:
            self._done[key] = self._value(node, scope)
        return self._done[key]

    def _value(self, node: Expr, scope: Scope) -> Term:
        algebra, number = self._algebra, known(node)
        if number is not None and math.isfinite(number):
            return algebra.number(number)
        match node:
            case Index() if node in scope:
                return scope[node]
            case Load():
                return self._load(node, scope)
            case Cast(type=type, value=value) if _keeps_value(type, value):
                self.roundings |= {type: None} if type.compute == "f32" else {}
                return self.value(value, scope)
            case Apply(op="where", args=(test, value, other)) if known(other) == 0:
                if self._is_empty_unless(test, self.value(value, scope), scope):
                    return self.value(value, scope)
                if not node.on_host:
                    return algebra.atom("where", *(self.value(x, scope) for x in node.args))
            case Apply(op=op, args=args):
                if term := self._arithmetic(op, [self.value(arg, scope) for arg in args], node):
                    return term
            case Reduce(op="sum", axis=axis):
                var, inner = self.open(axis, scope)
                body = self.value(node.body, inner)
                for factor in (x for mul in body.args for x in mul.args if x.kind == "load"):
                    if var.serial in factor.free:
                        self.precisions[factor.data[0]].add(node.precision or "dot")
                return algebra.total(var, body)
            case Scan(op="softmax", axis=axis) if axis in scope:
                var, inner = self.open(axis, scope)
                at = algebra.subtract(scope[axis], self.value(axis.lo, scope))
                body = self.value(node.body, inner)
                return algebra.atom("softmax", algebra.extents[var], body, at, var=var)
        if node.on_host:
            return algebra.atom("host", data=node)
        return algebra.atom(
            "other", *(scope[i] for i in ordered(node.free) if i in scope), data=node
        )

    def _arithmetic(self, op: str, args: list[Term], node: Expr) -> Term | None:
        algebra, first, last = self._algebra, args[0], args[-1]
        match op:
            case "add":
                return self._join(algebra.add(*args))
            case "sub":
                return algebra.subtract(*args)
            case "mul":
                return algebra.multiply(*args)
            case "neg":
                return algebra.multiply(first, algebra.number(-1))
            case "div":
                return algebra.multiply(first, algebra.reciprocal(last))
            case "pow" if last.constant in (-1, 1, 2):
                power = algebra.multiply(first, first) if last.constant == 2 else first
                return algebra.reciprocal(power) if last.constant == -1 else power
        if node.on_host:
            return None
        match op:
            case "rsqrt" | "pow" if op == "rsqrt" or last.constant == -0.5:
                return algebra.reciprocal(algebra.atom("sqrt", first))
            case "pow" if last.constant == 0.5:
                return algebra.atom("sqrt", first)
            case "silu":
                return algebra.multiply(first, algebra.atom("sigmoid", first))
            case "gt" | "ge":
                return algebra.atom("lt" if op == "gt" else "le", last, first)
        return algebra.atom(op, *(sorted(args, key=serial) if op in _COMMUTATIVE else args))

    def _is_empty_unless(self, test: Expr, value: Term, scope: Scope) -> bool:
        """Whether `value` is a multiple of a sum that has no terms where `test` fails."""
        if not (isinstance(test, Apply) and test.op in ("lt", "gt")):
            return False
        lo, hi = test.args if test.op == "lt" else reversed(test.args)
        extent = self._algebra.subtract(self.value(hi, scope), self.value(lo, scope))
        return all(
            any(x.kind == "sum" and x.args[0] is extent for x in mul.args) for mul in value.args
        )

    def _join(self, value: Term) -> Term:
        """Makes one sum of two that have the same body, where one starts as the other ends."""
        algebra = self._algebra
        sums = [(mul, x) for mul in value.args for x in mul.args if x.kind == "sum"]
        for (left, head), (right, tail) in permutations(sums, 2):
            lengths = head.args[0], tail.args[0]
            if left is right or _loads(head) != _loads(tail) or not all(x.on_host for x in lengths):
                continue
            if (rest := _without(algebra, left, head)) is not _without(algebra, right, tail):
                continue
            assert head.bound and tail.bound
            var = algebra.variable(head.bound.data, algebra.add(*lengths))
            body = algebra.substitute(head.args[1], {head.bound: algebra.product([var])})
            shifted = algebra.subtract(algebra.product([var]), lengths[0])
            if body is algebra.substitute(tail.args[1], {tail.bound: shifted}):
                self.assumed |= dict.fromkeys(lengths)
                kept = (
                    algebra.product(m.args, m.data) for m in value.args if m not in (left, right)
                )
                whole = algebra.multiply(rest, algebra.total(var, body))
                return self._join(algebra.add(*kept, whole))
        return value

    def _load(self, node: Load, scope: Scope) -> Term:
        tensor = node.tensor
        if tensor.name in self._absent:
            return self._algebra.number(1)
        pairs = enumerate(zip(node.subscripts, tensor.shape, strict=True))
        dims = tuple(dim for dim, pair in pairs if not is_unit(*pair))
        sizes = [self.value(tensor.shape[dim], {}) for dim in dims]
        at = [self.value(node.subscripts[dim], scope) for dim in dims]
        at = [_looked_up(x, size) for x, size in zip(at, sizes, strict=True)]
        extents = [x.alone and self._algebra.extents.get(x.alone) for x in at]
        definition = self._inlined.get(tensor) if extents == sizes else None
        if definition and (term := self._defined(definition, dict(zip(dims, at, strict=True)))):
            self.roundings |= {tensor.type: None} if tensor.type.compute == "f32" else {}
            return term
        if tensor in self._inlined:
            kept = _keeps_value(tensor.type, self._inlined[tensor].store.value)
            how = f"as {tensor.type.name}" if not kept else "where it may hold no computed value"
            how = how if definition else "over other ranges than those that it was written over"
            self.unseen = f"reads `{tensor.name}` {how}, and the call cannot"
        return self._algebra.atom("load", *at, data=(tensor, dims))

    def _defined(self, definition: Definition, at: dict[int, Term]) -> Term | None:
        """An element by its definition. An id that `positions` finds is the id tensor's element."""
        store, variables = definition.store, []
        if not _keeps_value(store.tensor.type, store.value):
            return None
        indices = {dim: x for dim, x in enumerate(store.subscripts) if isinstance(x, Index)}
        scope: Scope = {
            index: at.get(dim, self._algebra.number(0)) for dim, index in indices.items()
        }
        for index in definition.summed:
            var, scope = self.open(index, scope)
            variables.append(var)
        found = []
        for positions in definition.kernel.positions:
            assert isinstance(positions.value, Index)
            element = Load(positions.ids.type.compute, positions.ids, positions.indices)
            found.append(self.value(element, scope))
            bounded = self._algebra.atom("positions", found[-1], self.value(positions.value.hi, {}))
            scope = {**scope, positions.value: bounded}
        term = self.value(store.value, scope)
        # An id out of range stores nothing, which must leave what reading 0 there would give.
        if store.tensor.zeroed and not all(_vanishes(term, element) for element in found):
            return None
        for var in reversed(variables):
            term = self._algebra.total(var, term)
        return term


def to_expr(value: Term) -> Expr:
    """A value that is known at the call, as Math IR."""

    def product(mul: Term) -> Expr:
        above = [x.data for x in mul.args if x.kind == "host"]
        result = chain("mul", above + [const(mul.data)] * (mul.data != 1), 1)
        for factor in (x for x in mul.args if x.kind == "reciprocal"):
            result = apply("div", result, to_expr(factor.args[0]))
        return result

    total = chain("add", (product(mul) for mul in value.args if mul.args), 0)
    offset = sum(mul.data for mul in value.args if not mul.args)
    return apply("add" if offset > 0 else "sub", total, abs(offset)) if offset else total


def _loads(total: Term) -> set[object]:
    return {x.data for mul in total.args[1].args for x in mul.args if x.kind == "load"}


def _without(algebra: Algebra, mul: Term, factor: Term) -> Term:
    factors = list(mul.args)
    factors.remove(factor)
    return algebra.product(factors, mul.data)


def _keeps_value(type: Type, value: Expr) -> bool:
    """Whether a conversion does no more than round to 16 bits or more."""
    if type.compute == "f32":
        return all(row.bytes > 1 for row in type.stored)
    return value.dtype in ("i32", type.name) and type.name in ("i32", "i64")


def _looked_up(subscript: Term, size: Term) -> Term:
    """An id from `positions` is a plain lookup in a dimension that has just the same range."""
    atom = subscript.alone
    return atom.args[0] if atom and atom.kind == "positions" and atom.args[1] is size else subscript


def _vanishes(value: Term, element: Term) -> bool:
    """Whether `value` is 0 when the loads that `element` is a subscript of give 0."""
    return all(
        any(
            (x.kind == "load" and element in x.args)
            or (x.kind == "sum" and _vanishes(x.args[1], element))
            for x in mul.args
        )
        for mul in value.args
    )
