"""Random expressions whose values are tame, so that any mismatch is a fault.

Inputs are small multiples of 1/4. An `exact` expression has the same value in f32 as in float64,
and only those reach comparisons, roundings and ranks. A `real` one is smooth and small. An
`integer` is small too, but a `wide` one needs up to 64 bits.
"""

import math
from dataclasses import replace

from tests.support.fuzz.draft import room

_SMOOTH = (
    "(-{})",
    "exp(min({}, 1))",
    "exp2(-abs({}))",
    "log(1 + abs({}))",
    "log2(2 + tanh({}))",
    "log1p(abs({}))",
    "sqrt(1 + abs({}))",
    "rsqrt(1 + {} ** 2)",
    "(1 + abs({})) ** -0.5",
    *(f"{name}({{}})" for name in ("sin", "cos", "tanh", "erf", "sigmoid", "silu", "softplus")),
)
_PAIRS = (
    "({} + {})",
    "({} - {})",
    "({} * {} * 0.5)",
    "({} / (1 + abs({})))",
    "min({}, {})",
    "max({}, {})",
    "blend({}, {})",
)
_INTEGER = (
    "({} + {})",
    "({} - {})",
    "({} * {} % 7)",
    "(({} - {}) // 3)",
    "(({} - {}) % -3)",
    "({} // (1 + abs({})))",
    "({} % (2 + abs({})))",
    "cdiv({} - {}, 2)",
    "min({}, {})",
    "max({}, -{})",
    "(({} - {}) ** 2 % 5)",
    "({} & ~{})",
    "({} ^ {} | 2)",
    "(({} << 29 ^ {} << 3) >> 28 & 0xB)",
    "(({} << ({} & 31)) % 7)",
    "(-{} >> ({} & 3))",
    "(bits({} + 0.5) >> 21 & 7 ^ {})",
    "i32(random({}, {} << 31) * 8)",
)
_EXACT = (
    "({} + {})",
    "({} - {})",
    "floor({} * {} * 0.5)",
    "round({} + {})",
    "({} // 0.75 + {} % 0.75)",
    "max({}, {})",
    "(({} - {}) // 0.1 / 16)",  # the rounded quotient is often whole where the true one is not
    "({} % -1.25 + {} // -0.2 / 8)",
    "from_bits(bits({} + {}) & 0x7FC00000)",
)
_LARGE = (1073741824, 2147483647, 4294967296, 1000003, -2147483648, 3000000019)
_NARROWED = ("({} % 7)", "({} // 1073741824 % 5)", "min({}, 6) % 11", "where({} > 0, 2, 5)")
_NARROWED += "({} >> 29 & 7)", "(({} << 7 ^ 5) % 7)", "i32(random(3, {}) * 4)"
_MOVED = ("{i} + 1", "{i} - 1", "{i} // 2", "2 * {i}", "{size} - 1 - {i}")
_FAR = ("{i} * 1073741824", "{i} * 4294967296", "{i} * 3000000019 // 3000000019")


class Expressions:
    """Each method takes the loops that the value may use, and how deep it may nest."""

    def __init__(self, draft):
        self.draft = draft

    def of(self, kind, scope, depth=0):
        if not scope:
            return "option" if kind == "boolean" else "shift"
        return self.draft.part(getattr(self, f"_{kind}"), scope, depth)

    def subscript(self, loop):
        draft = self.draft
        if not draft.chance(0.15):
            return loop.name
        if draft.chance(0.4):
            return draft.integers([loop], -1, loop.extent)
        forms = _FAR if draft.chance(0.15) else _MOVED
        return draft.pick(*forms).format(i=loop.name, size=loop.size)

    def load(self, loops):
        """A float input along exactly these loops."""
        draft = self.draft
        loops = draft.shuffled(loops)
        if len(loops) > 1 and draft.chance(0.1):
            return self._mixed_load(loops)
        shape = tuple(loop.size for loop in loops) or ("1",)
        old = [x.name for x in draft.sources if (x.role, x.fill, x.shape) == ("in", "grid", shape)]
        if old and draft.chance(0.4):
            name = draft.pick(*old)
        else:
            listed = len(loops) > 1 and draft.chance(0.06)
            name = draft.source("x", draft.float_type(), shape, "grid", listed=listed)
        return f"{name}[{', '.join(map(self.subscript, loops)) or 0}]"

    def _mixed_load(self, loops):
        """A load with two loops in one subscript, as in a convolution, and at times one in two."""
        draft, (a, b, *rest) = self.draft, loops
        if draft.chance(0.3):
            mixed = draft.integers([a, b], -1, a.extent)
        else:
            form = draft.pick("{} + {} - 1", "{} - {}", "{} // 2 + {} % 3", "2 * {} + {}")
            mixed = form.format(a.name, b.name)
        rest += [draft.pick(a, b)] if draft.chance(0.25) else []
        dims = [(a.size, mixed), *((loop.size, self.subscript(loop)) for loop in rest)]
        shape, subscripts = zip(*draft.shuffled(dims), strict=True)
        return f"{draft.source('x', draft.float_type(), shape, 'grid')}[{', '.join(subscripts)}]"

    def _earlier(self, kind, scope):
        """A named value or a `tmp` of this kind, at times."""
        draft = self.draft
        values = [x for x in draft.values if x.kind == kind and set(x.loops) <= set(scope)]
        tmps = [x for x in draft.tmps if x.kind == kind]
        if values and draft.chance(0.4):
            return draft.pick(*values).name
        return self.read_tmp(draft.pick(*tmps), scope) if tmps and draft.chance(0.3) else None

    def read_tmp(self, tmp, scope):
        alike = ([x for x in scope if x.size == loop.size] or scope for loop in tmp.loops)
        return f"{tmp.name}[{', '.join(self.subscript(self.draft.pick(*x)) for x in alike)}]"

    def _leaf_loops(self, scope):
        """Up to three loops, nearly always with the innermost among them."""
        others = self.draft.shuffled(scope[:-1], self.draft.pick(0, 1, 1, 2, 2))
        return others if self.draft.chance(0.06) and others else [*others, scope[-1]]

    def _over(self, scope):
        """An axis to reduce, and the scope of the body. It may be one that is bound already."""
        draft = self.draft
        old = [x for x in draft.axes if x in scope or x.extent <= room(scope)]
        axis = draft.pick(*old) if old and draft.chance(0.45) else draft.axis(scope)
        return axis, [*(loop for loop in scope if loop != axis), axis]

    def _integer(self, scope, depth):
        draft = self.draft
        kinds = "leaf", "pair", "pair", "where", "cast", "reduce", "rank", "scan", "wide", "divide"
        kinds += "wide", "divide", "at"
        kind = draft.pick(*kinds) if depth > 0 or draft.chance(0.15) and depth == 0 else "leaf"
        if kind == "leaf":
            return self._earlier("integer", scope) or self._whole_number(scope)
        if kind == "where":
            sides = [self.of("integer", scope, depth - 1) for _ in range(2)]
            return f"where({self.of('boolean', scope, depth - 1)}, {', '.join(sides)})"
        if kind == "cast":
            return f"{draft.pick('i32', 'i64', 'i8')}({self.of('exact', scope)} * 1.5)"
        if kind == "wide":
            return f"({draft.pick(*_NARROWED).format(self.of('wide', scope))})"
        if kind == "divide":  # by something that is often 0
            loop = draft.pick(*scope)
            by = draft.pick(f"({loop.name} - 1)", draft.integers([loop], -1, 2), "(shift + 2)")
            form = draft.pick("({} // {})", "({} % {})", "cdiv({}, {})")
            return form.format(self.of("integer", scope, depth - 1), by)
        if kind == "reduce" and depth > 0:
            axis, inner = self._over(scope)
            form = draft.pick("sum({})", "sum({} > 1)", "max(max({}), -9)", "min(min({}), 9)")
            return form.format(f"{axis.name}: {self.of('integer', inner, depth - 1)}")
        if kind == "at" and depth > 0:
            return self._moved(scope, depth, draft.pick("integer", "integer", "boolean"))
        if kind == "rank" and depth > 0:
            return self._rank(draft.pick("argmax", "argtop"), scope, depth)
        if kind == "scan" and depth > 0 and (axes := [x for x in scope if x.role == "axis"]):
            return f"cumsum({draft.pick(*axes).name}: {self.of('integer', scope, depth - 1)})"
        return draft.pick(*_INTEGER).format(*(self.of("integer", scope, depth - 1) for _ in "ab"))

    def _whole_number(self, scope):
        draft = self.draft
        if draft.chance(0.5):
            return draft.integers(self._leaf_loops(scope), draft.pick(0, -5), 6)
        loop = draft.pick(*scope)
        return draft.pick(loop.name, loop.name, loop.name, f"({loop.size})", "3", "shift")

    def _wide(self, scope, depth):
        """Exact where sizes, indices and scalars make it. With a load in it, it may wrap."""
        draft = self.draft
        loops = [draft.pick(*scope) for _ in range(draft.pick(1, 2, 2, 3))]
        factors = [draft.pick(x.name, x.name, f"({x.size})", "shift") for x in loops]
        factors.append(str(draft.pick(*_LARGE)))
        if draft.chance(0.25):
            factors = [draft.integers(loops[:1], -5, 6), *factors]
            factors += [str(draft.pick(*_LARGE))] if draft.chance(0.3) else []
            return f"({' * '.join(factors)})"
        return f"({' * '.join(draft.shuffled(factors))} + {draft.pick(*scope).name})"

    def _rank(self, op, scope, depth):
        draft = self.draft
        axis, inner = self._over(scope)
        body = self.of("exact", inner, depth - 1)
        if op == "argmax":
            return f"argmax({axis.name}: {body})"
        loop = axis if axis in scope and draft.chance(0.6) else draft.pick(*scope)
        place = draft.pick("0", "1", "2", "5", *[f"abs({loop.name})"] * 2)
        return f"{op}({axis.name}: {body}, {place})"

    def _boolean(self, scope, depth):
        draft = self.draft
        if depth > 0 and draft.chance(0.4):
            form = draft.pick("({} and {})", "({} or {})", "({} and not {})")
            return form.format(*(self.of("boolean", scope, depth - 1) for _ in range(2)))
        if draft.chance(0.1):
            return "option"
        if draft.chance(0.2):
            loops = self._leaf_loops(scope)
            name = draft.source("flag", "bool", [loop.size for loop in loops], "flags")
            return f"{name}[{', '.join(map(self.subscript, loops))}]"
        kind, compare = draft.pick("integer", "exact"), draft.pick("<", "<=", ">", ">=", "==", "!=")
        return f"({self.of(kind, scope, -1)} {compare} {self.of(kind, scope, -1)})"

    def _exact(self, scope, depth):
        draft = self.draft
        kinds = "leaf", *["pair"] * 3, "cast", "integer", "extreme", "top", "quantile"
        kind = draft.pick(*kinds) if depth > 0 else "leaf"
        if kind == "leaf":
            return self._earlier("exact", scope) or self.load(self._leaf_loops(scope))
        if kind == "cast":
            return f"{draft.narrow or 'f32'}({self.load(self._leaf_loops(scope))} * 1.1162109375)"
        if kind == "integer":
            return f"({self.of('integer', scope, depth - 1)} % 9 / 4)"
        if kind == "extreme":
            axis, inner = self._over(scope)
            form = draft.pick("max(max({}), -3)", "min(min({}), 3)")
            return form.format(f"{axis.name}: {self.of('exact', inner, depth - 1)}")
        if kind == "quantile":
            axis, inner = self._over(scope)
            weight = draft.pick(None, "exact", "integer", "boolean")
            weight = f"abs({self.of(weight, inner, -1)})" if weight else "1"
            mass = self.of(draft.pick("integer", "exact"), scope, -1) if scope else "1.5"
            body = self.of("exact", inner, depth - 1)
            return f"max(quantile({axis.name}: {body}, {weight}, {mass}), -3)"
        if kind == "top":
            return f"max({self._rank('top', scope, depth)}, -3)"
        form = draft.pick(*_EXACT)
        return form.format(self.of("exact", scope, depth - 1), self.of("exact", scope))

    def _real(self, scope, depth):
        draft = self.draft
        if depth <= 0:
            return self._leaf(scope, depth)
        form = draft.pick(
            *(self._leaf, self._smooth, self._pair, self._select, self._exact, self._scan),
            *(self._attend, *[self._rebound, self._reduction, self._product] * 2),
            *(self._moved, self._solved),
        )
        text = form(scope, depth)
        return draft.name_value(text, "real", scope) if draft.chance(0.3) else text

    def _leaf(self, scope, depth):
        draft = self.draft
        if not draft.chance(0.1):
            return self._earlier("real", scope) or self._exact(scope, 0)
        if draft.chance(0.3):
            return f"tanh({self.of('wide', scope)} / 1e10)"
        if draft.chance(0.3):
            return f"{draft.source('x', draft.float_type(), [], 'grid')}[]"
        return draft.pick("0.3", "gain", "HALF")

    def _smooth(self, scope, depth):
        return self.draft.pick(*_SMOOTH).format(self.of("real", scope, depth - 1))

    def _pair(self, scope, depth):
        return self.draft.pick(*_PAIRS).format(*(self.of("real", scope, depth - 1) for _ in "ab"))

    def _select(self, scope, depth):
        sides = self.of("real", scope, depth - 1), self.of("real", scope)
        return f"where({self.of('boolean', scope, 1)}, {', '.join(sides)})"

    def _reduction(self, scope, depth):
        draft = self.draft
        axis, inner = self._over(scope)
        axes = [axis.name]
        form = draft.pick(
            *["(sum({}) * 0.125)"] * 2,
            "max(max({}), -3)",
            "min(min({}), 3)",
            "max(logsumexp({}), -3)",
        )
        if "logsumexp" not in form and draft.chance(0.15):
            inner = [*inner, draft.axis(inner)]
            axes.append(inner[-1].name)
        return form.format(f"{', '.join(axes)}: {self.of('real', inner, depth - 1)}")

    def _rebound(self, scope, depth):
        """A reduction with another over the same axis inside it."""
        draft = self.draft
        axis, inner = self._over(scope)
        forms = ["sum({a}: {}) / 8", "max({a}: {})", "cumsum({a}: {}) / 8", "softmax({a}: {})"]
        forms += ["top({a}: {}, abs({a}))"] * 2 + ["argtop({a}: {}, abs({a})) / 8"]
        nested = draft.pick(*forms).format(self.of("exact", inner, depth - 1), a=axis.name)
        form = draft.pick("(sum({}) * 0.125)", "(sum({}) * 0.125)", "max(max({}), -3)")
        return form.format(f"{axis.name}: max({nested}, -3) * {self.of('real', inner)}")

    def _scan(self, scope, depth):
        axes = [loop for loop in scope if loop.role == "axis"]
        if not axes:
            return self._attend(scope, depth)
        axis, body = self.draft.pick(*axes), self.of("real", scope, depth - 1)
        if self.draft.chance(0.25):
            return f"(linear_scan({axis.name}: tanh({self.of('real', scope)}), {body}) * 0.125)"
        if self.draft.chance(0.5):
            return f"(cumsum({axis.name}: {body}) * 0.125)"
        return self.softmax(axis, scope, body)

    def _moved(self, scope, depth, kind="real"):
        axis, inner = self._over(scope)
        body = self.of(kind, inner, depth - 1)
        if self.draft.chance(0.3):
            body = f"cumsum({axis.name}: {body})" + " / 8" * (kind == "real")
        return f"(at({axis.name}: {body}, {self._place(scope)}) + 0)"

    def _place(self, scope):
        draft = self.draft
        if draft.chance(0.3):
            return self.of("integer", scope)
        loop = draft.pick(*scope)
        return draft.pick("{i}", "{i}", *_MOVED).format(i=loop.name, size=loop.size)

    def _solved(self, scope, depth):
        draft = self.draft
        span = draft.range(scope, math.isqrt(room(scope)))
        if not span.bounded or span.extent**2 > room(scope):
            return self._moved(scope, depth)
        if draft.chance(0.5):  # a length that consts bound is inverted
            lo, _, hi = span.text.rpartition(" .. ")
            span = replace(span, text=f"{lo or 0} .. min({hi}, {lo or 0} + {span.extent + 1})")
        i, j = (draft.axis(scope, span, tiled=0.1) for _ in "ij")
        matrix = f"tanh({self.of('real', [*draft.shuffled(scope, 1), i, j], depth - 1)})"
        body = self.of("real", [*scope, i], depth - 1)
        y = f"solve({i.name}, {j.name}: {matrix} / {span.extent + 1}, {body})"
        if draft.chance(0.3):
            return f"at({i.name}: {y}, {self._place(scope)})"
        return f"(sum({i.name}: {y} * {self.load([i])}) * 0.125)"

    def softmax(self, axis, scope, body):
        draft = self.draft
        if draft.chance(0.4):  # it may be 0 or negative
            size = draft.size(4, (2, 1, 0, 3))
            body += draft.pick(" * gain", f" * {size}", f" / ({size} + 1)", f" * (1 - {size})")
        if draft.chance(0.25):
            body = f"where({self.of('boolean', scope)}, {body}, -inf)"
        return f"softmax({axis.name}: {body})"

    def _sides(self, scope):
        """An axis to sum, and the loops of two operands: some shared, the others dealt out."""
        axis, inner = self._over(scope)
        sides = [], []
        for n, loop in enumerate(self.draft.shuffled(inner[:-1])):
            for side in sides if self.draft.chance(0.2) else [sides[n % 2]]:
                side.append(loop)
        return axis, [*sides[0], axis], [*sides[1], axis]

    def _product(self, scope, depth):
        draft = self.draft
        axis, left, right = self._sides(scope)
        axes = [axis.name]
        if draft.chance(0.15):
            both = draft.axis([*(loop for loop in scope if loop != axis), axis])
            axes, left, right = [both.name, *axes], [both, *left], [both, *right]
        first = self.of("real", left, depth - 1) if draft.chance(0.5) else self.load(left)
        factors = [first, self.load(right)]
        factors += [self.of("real", draft.pick(left, right, scope))] if draft.chance(0.3) else []
        return f"(sum({', '.join(axes)}: {' * '.join(draft.shuffled(factors))}) * 0.125)"

    def _attend(self, scope, depth):
        axis, left, right = self._sides(scope)
        weights = self.softmax(axis, left, self.of("real", left, depth - 1))
        return f"sum({axis.name}: {weights} * {self.load(right)})"
