"""Turns weights of 4 bits into 16-bit floats two at a time, without passing through f32.

Before:
    in  w: i4[M]
    in  s: bf16[M]
    out y: bf16[M]
    kernel k {
      parallel m in M by 64 {
        y[m] = w[m] * s[m]
      }
    }

After:
    kernel k:
      parallel m in M by 64
      y[m] = bf16(Fused(Fused(Unpacked(i4, m per 2, w[m per 2]), bf16(-136.0)), s[m]))
"""

from dataclasses import replace

from codegen.ir.build import apply, cast, chain, const, convert, extents, known
from codegen.ir.codes import Byte, Fused, Unpacked
from codegen.ir.derived import Coarse, Dot, drivers, lanes
from codegen.ir.maths import Apply, Cast, Expr, For, Load, Statement, Store
from codegen.ir.multiples import Multiples
from codegen.ir.op import Op
from codegen.ir.ranges import Range, range_of
from codegen.ir.types import TYPES, Type
from codegen.ir.walk import map_kernel, rewriter

_EXACT = 256  # bf16 holds every integer up to this
_BF16 = TYPES["bf16"]


def halves(op: Op) -> Op:
    """Requires dots. Finds `(w - zero) * scale + bias`, or a part of it, where a cast, a store or a
    dot rounds it to 16 bits. Every step but the last is exact there, so it is rounded only once."""
    matcher = _Matcher(op)
    kernels = (replace(kernel, body=matcher.stores(kernel.body)) for kernel in op.kernels)
    return replace(op, kernels=tuple(map_kernel(k, rewriter(matcher.rewrite)) for k in kernels))


def pairs_of(load: Load, multiples: Multiples) -> tuple[Coarse, Byte] | None:
    """The bytes of a load of 4 bits, if a tile holds both elements of each."""
    *outer, last = load.subscripts
    found = multiples.with_even(load.tensor.shape[-1]).coarse(last, 2)
    others = frozenset().union(*(at.free for at in outer))
    if not found or found[0].index in others.union(*map(drivers, others)):
        return None
    return found[0], Byte("i32", load.tensor, (*outer, found[1]))


def power_of(load: Load, multiples: Multiples, beside: Load | None = None) -> Expr:
    """A load of e8m0, which is 0 outside its tensor, unless it scales one that is 0 there."""

    def tests(x: Load) -> list[Expr]:
        dims = zip(x.subscripts, extents(x.tensor, x.subscripts), strict=True)
        return [
            *(t for dim in dims for t in multiples.guards(*dim)),
            *filter(None, [x.tensor.when]),
        ]

    inside = [test for test in tests(load) if not beside or test not in tests(beside)]
    value = Apply("f32", "from_e8m0", (Byte("i32", load.tensor, load.subscripts),))
    return apply("where", chain("and", inside, True), value, 0.0) if inside else value


def _is_half(type: Type | None) -> bool:
    return bool(type and type.may_be_half and set(type.options) <= {"f16", "bf16", "f32"})


class _Matcher:
    def __init__(self, op: Op) -> None:
        self._multiples = Multiples.of(op)
        self._modes = {line.name: line.modes for line in op.precisions}

    def stores(self, body: tuple[Statement, ...]) -> tuple[Statement, ...]:
        done = []
        for statement in body:
            if isinstance(statement, For):
                statement = replace(statement, body=self.stores(statement.body))
            elif isinstance(statement, Store):
                type, value = statement.tensor.type, statement.value
                if _is_half(type) and self._affine(value, type):
                    statement = replace(statement, value=cast(type, value))
            done.append(statement)
        return tuple(done)

    def rewrite(self, node: Expr) -> Expr:
        if isinstance(node, Cast) and _is_half(node.type):
            return replace(node, value=self._affine(node.value, node.type) or node.value)
        if not isinstance(node, Dot) or node.dtype != "f32":
            return node
        left, right = node.product.left, node.product.right
        if {"ieee", "fp8"} & set(self._modes.get(node.product.precision or "", ())):
            return node
        sides = self._side(node.body, left, right), self._side(node.right, right, left)
        return replace(node, body=sides[0], right=sides[1])

    def _side(self, side: Expr, own: Type | None, other: Type | None) -> Expr:
        """The other operand decides what this one is rounded to."""
        if own not in (None, TYPES["fp4"]) or other is None:
            return side
        if other == TYPES["fp8"] or own == other:
            return self._affine(side, _BF16) or side
        return _is_half(other) and self._affine(side, other) or side

    def _affine(self, node: Expr, half: Type) -> Expr | None:
        if found := self._exact(node, half):
            return found
        if not (isinstance(node, Apply) and node.dtype == "f32"):
            return None
        for value, other in (node.args, node.args[::-1]) if node.op in ("add", "mul") else ():
            held = _held(other, half) if lanes(other) <= lanes(value) else None
            inner = held and (self._exact if node.op == "mul" else self._affine)(value, half)
            if inner and node.op == "mul":
                if isinstance(other, Load) and other.tensor.type == TYPES["e8m0"]:
                    weight = value if isinstance(value, Load) else None
                    held = cast(_BF16, power_of(other, self._multiples, weight))
                return Fused("f32", inner, held, None)
            if isinstance(inner, Fused) and not inner.term:
                return replace(inner, term=held)
        return None

    def _exact(self, node: Expr, half: Type) -> Expr | None:
        """A weight, less a zero if that is an integer."""
        node = _bare(node)
        if isinstance(node, Cast | Fused | Unpacked):  # a cast within has been rewritten
            inner = node.value if isinstance(node, Cast) and node.type == half else None
            return inner if _is_exact(inner) else None
        weight, zero = node, convert(const(0), "i32")
        if isinstance(node, Apply) and node.op == "sub":
            weight, zero = map(_bare, node.args)
        if not (isinstance(weight, Load) and weight.tensor.type.options in _FOUR_BITS):
            return None
        found, code = pairs_of(weight, self._multiples), weight.tensor.type.options[0]
        if not found or not lanes(zero) <= lanes(weight) or zero.dtype == "f32":
            return None
        unpacked = Unpacked("f32", *found, code, half)
        if code == "fp4":
            return unpacked if known(zero) == 0 else None
        value: Expr = unpacked
        base = const(unpacked.base)
        if not _is_small(range_of(weight) + -range_of(zero)):
            return None
        both = apply("add", zero, base)
        for term in [both] if _is_small(range_of(both)) else [base, zero]:
            value = Fused("f32", value, None, cast(half, apply("neg", term)))
        return value if _is_small(range_of(zero)) else None


_FOUR_BITS = (("i4",), ("u4",), ("fp4",))


def _is_exact(node: Expr | None) -> bool:
    if isinstance(node, Fused):
        return node.factor is None and _is_exact(node.value)
    return isinstance(node, Unpacked)


def _is_small(bounds: Range) -> bool:
    return bounds.size.constant is not None and bounds.size.constant <= _EXACT


def _bare(node: Expr) -> Expr:
    """The integer that a float is made from, if it is."""
    if isinstance(node, Cast) and node.type.name == "f32":
        return node.value
    number = known(node)
    if isinstance(number, float) and number.is_integer() and abs(number) <= _EXACT:
        return const(int(number))
    return node


def _held(node: Expr, half: Type) -> Expr | None:
    """A value in a 16-bit type that holds it exactly. e8m0 needs the range of bf16."""
    type = node.tensor.type if isinstance(node, Load) else getattr(node, "type", None)
    if type == half:
        return node
    if type in (TYPES["fp8"], TYPES["e8m0"]):
        return cast(half if type.name == "fp8" else _BF16, convert(node, "f32"))
    return None
