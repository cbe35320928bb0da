"""Random expressions whose values are tame, so that any mismatch is a fault.

Inputs are small multiples of 1/4. An `exact` expression has the same value in f32 as in float64,
and only those reach comparisons, roundings and ranks. A `real` one is smooth and small.
"""

_SMOOTH = (
    "exp(min({}, 1))",
    "exp2(-abs({}))",
    "log(1 + abs({}))",
    "log2(2 + tanh({}))",
    "log1p(abs({}))",
    "sqrt(1 + abs({}))",
    "rsqrt(1 + {} ** 2)",
    "(1 + abs({})) ** -0.5",
    *(f"{name}({{}})" for name in ("sin", "cos", "tanh", "erf", "sigmoid", "silu", "softplus")),
    "(-{})",
)
_PAIRS = (
    "({} + {})",
    "({} - {})",
    "({} * {} * 0.5)",
    "({} / (1 + abs({})))",
    "min({}, {})",
    "max({}, {})",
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
)
_EXACT = (
    "({} + {})",
    "({} - {})",
    "floor({} * {} * 0.5)",
    "round({} + {})",
    "({} // 0.75 + {} % 0.75)",
    "max({}, {})",
)


class Expressions:
    """Each method takes the loops that the value may use, and how deep it may nest."""

    def __init__(self, draft):
        self.draft = draft

    def of(self, kind, scope, depth):
        return getattr(self, kind)(scope, depth)

    def subscript(self, loop):
        draft, i = self.draft, loop.name
        if draft.chance(0.8):
            return i
        if draft.chance(0.4):
            return draft.integers([loop], -1, draft.sizes[loop.size])
        return draft.pick(f"{i} + 1", f"{i} - 1", f"{i} // 2", f"2 * {i}", f"{loop.size} - 1 - {i}")

    def load(self, loops):
        """A float input along exactly these loops."""
        draft = self.draft
        loops = draft.random.sample(list(loops), len(loops))
        shape = tuple(loop.size for loop in loops) or ("1",)
        old = [x.name for x in draft.sources if (x.role, x.fill, x.shape) == ("in", "grid", shape)]
        if len(loops) > 1 and draft.chance(0.15):
            return self.mixed_load(loops)
        if old and draft.chance(0.4):
            name = draft.pick(*old)
        else:
            listed = len(loops) > 1 and draft.chance(0.04)
            name = draft.source("x", draft.float_type(), shape, "grid", listed=listed)
        return f"{name}[{', '.join(map(self.subscript, loops)) or 0}]"

    def mixed_load(self, loops):
        """A load with two loops in one subscript, as in a convolution, and at times one in two."""
        draft, (a, b, *rest) = self.draft, loops
        i, j = a.name, b.name
        if draft.chance(0.3):
            mixed = draft.integers([a, b], -1, draft.sizes[a.size])
        else:
            mixed = draft.pick(
                f"{i} + {j} - 1", f"{i} - {j}", f"{i} // 2 + {j} % 3", f"2 * {i} + {j}"
            )
        rest += [draft.pick(a, b)] if draft.chance(0.25) else []
        dims = [(a.size, mixed), *((loop.size, self.subscript(loop)) for loop in rest)]
        shape, subscripts = zip(*draft.random.sample(dims, len(dims)), strict=True)
        return f"{draft.source('x', draft.float_type(), shape, 'grid')}[{', '.join(subscripts)}]"

    def earlier(self, kinds, scope):
        """A named value or a `tmp` of one of these kinds, at times."""
        draft = self.draft
        values = [x for x in draft.values if x.kind in kinds and set(x.loops) <= set(scope)]
        tmps = [x for x in draft.tmps if x.kind in kinds]
        if values and draft.chance(0.4):
            return draft.pick(*values).name
        return self.read_tmp(draft.pick(*tmps), scope) if tmps and draft.chance(0.3) else None

    def read_tmp(self, tmp, scope):
        alike = ([x for x in scope if x.size == loop.size] or scope for loop in tmp.loops)
        return f"{tmp.name}[{', '.join(self.subscript(self.draft.pick(*x)) for x in alike)}]"

    def leaf_loops(self, scope):
        """Some loops, nearly always with the innermost among them."""
        loops = self.draft.some(scope, 3)
        return loops if scope[-1] in loops or self.draft.chance(0.1) else [*loops[:2], scope[-1]]

    def over(self, scope):
        """An axis to reduce, new or not, and the scope of the reduction's body."""
        draft = self.draft
        old = [x for x in draft.axes if x in scope or draft.sizes[x.size] <= draft.room(scope)]
        axis = draft.pick(*old) if old and draft.chance(0.4) else draft.axis(scope)
        return axis, [*(loop for loop in scope if loop != axis), axis]

    def integer(self, scope, depth):
        draft = self.draft
        if depth <= 0:
            loop = draft.pick(*scope)
            if found := self.earlier({"integer"}, scope):
                return found
            if draft.chance(0.25):
                return self.integer_pair(scope, 0)
            if draft.chance(0.5):
                return draft.integers(self.leaf_loops(scope), draft.pick(-5, 0), 6)
            return draft.pick(loop.name, loop.name, loop.size, "3")
        kind = draft.pick("pair", "pair", "pair", "where", "cast", "reduce", "rank", "scan")
        if kind == "where":
            sides = (self.integer(scope, depth - 1) for _ in range(2))
            return f"where({self.boolean(scope, depth - 1)}, {', '.join(sides)})"
        if kind == "cast":
            return f"{draft.pick('i32', 'i64', 'i8')}({self.exact(scope, 0)} * 1.5)"
        if kind == "reduce":
            axis, inner = self.over(scope)
            form = draft.pick("sum({})", "sum({} > 1)", "max(max({}), -9)", "min(min({}), 9)")
            return form.format(f"{axis.name}: {self.integer(inner, depth - 1)}")
        if kind == "rank":
            return self.rank(draft.pick("argmax", "argtop"), scope, depth)
        if kind == "scan" and (axes := [loop for loop in scope if loop.role == "axis"]):
            return f"cumsum({draft.pick(*axes).name}: {self.integer(scope, depth - 1)})"
        return self.integer_pair(scope, depth - 1)

    def integer_pair(self, scope, depth):
        return self.draft.pick(*_INTEGER).format(*(self.integer(scope, depth) for _ in range(2)))

    def rank(self, op, scope, depth):
        axis, inner = self.over(scope)
        place = self.draft.pick("0", "1", "2", f"abs({self.draft.pick(*scope).name})")
        body = self.exact(inner, depth - 1)
        return f"{op}({axis.name}: {body}{'' if op == 'argmax' else f', {place}'})"

    def boolean(self, scope, depth):
        draft = self.draft
        if depth > 0 and draft.chance(0.5):
            form = draft.pick("({} and {})", "({} or {})", "({} and not {})")
            return form.format(*(self.boolean(scope, depth - 1) for _ in range(2)))
        if draft.chance(0.2):
            loops = self.leaf_loops(scope)
            name = draft.source("flag", "bool", [loop.size for loop in loops], "flags")
            return f"{name}[{', '.join(map(self.subscript, loops))}]"
        kind, compare = draft.pick("integer", "exact"), draft.pick("<", "<=", ">", ">=", "==", "!=")
        return f"({self.of(kind, scope, 0)} {compare} {self.of(kind, scope, 0)})"

    def exact(self, scope, depth):
        draft = self.draft
        if depth <= 0:
            return self.earlier({"exact"}, scope) or self.load(self.leaf_loops(scope))
        kind = draft.pick("pair", "pair", "cast", "integer", "extreme", "top", "load")
        if kind == "load":
            return self.exact(scope, 0)
        if kind == "cast":
            return f"{draft.narrow or 'f32'}({self.load(self.leaf_loops(scope))} * 1.1162109375)"
        if kind == "integer":
            return f"({self.integer(scope, depth - 1)} % 9 / 4)"
        if kind == "extreme":
            axis, inner = self.over(scope)
            form = draft.pick("max(max({}), -3)", "min(min({}), 3)")
            return form.format(f"{axis.name}: {self.exact(inner, depth - 1)}")
        if kind == "top":
            return f"max({self.rank('top', scope, depth)}, -3)"
        return draft.pick(*_EXACT).format(self.exact(scope, depth - 1), self.exact(scope, 0))

    def real(self, scope, depth):
        draft = self.draft
        if depth <= 0:
            if draft.chance(0.08):
                return draft.pick("0.3", "gain", "HALF")
            return self.earlier({"real"}, scope) or self.exact(scope, 0)
        form = draft.pick(
            *(self.smooth, self.pair, self.select, self.exact, self.scan, self.attend),
            *(self.reduction, self.reduction, self.product, self.product, self.product),
        )
        text = form(scope, depth)
        return draft.name_value(text, "real", scope) if draft.chance(0.4) else text

    def smooth(self, scope, depth):
        if self.draft.chance(0.1):
            return f"blend({self.real(scope, depth - 1)}, {self.real(scope, 0)})"
        return self.draft.pick(*_SMOOTH).format(self.real(scope, depth - 1))

    def pair(self, scope, depth):
        return self.draft.pick(*_PAIRS).format(*(self.real(scope, depth - 1) for _ in range(2)))

    def select(self, scope, depth):
        condition = self.boolean(scope, 1)
        return f"where({condition}, {self.real(scope, depth - 1)}, {self.real(scope, 0)})"

    def reduction(self, scope, depth):
        draft = self.draft
        axis, inner = self.over(scope)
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
        return form.format(f"{', '.join(axes)}: {self.real(inner, depth - 1)}")

    def scan(self, scope, depth):
        axes = [loop for loop in scope if loop.role == "axis"]
        if not axes:
            return self.attend(scope, depth)
        axis = self.draft.pick(*axes)
        if self.draft.chance(0.5):
            return self.softmax(axis, scope, depth)
        return f"(cumsum({axis.name}: {self.real(scope, depth - 1)}) * 0.125)"

    def softmax(self, axis, scope, depth):
        body = self.real(scope, depth - 1)
        if self.draft.chance(0.25):
            body = f"where({self.boolean(scope, 0)}, {body}, -inf)"
        return f"softmax({axis.name}: {body})"

    def sides(self, scope):
        """An axis to sum, and the loops of two operands: some shared, the others dealt out."""
        axis, inner = self.over(scope)
        sides = [], []
        for n, loop in enumerate(self.draft.random.sample(inner[:-1], len(inner) - 1)):
            for side in sides if self.draft.chance(0.2) else [sides[n % 2]]:
                side.append(loop)
        return axis, [*sides[0], axis], [*sides[1], axis]

    def product(self, scope, depth):
        draft = self.draft
        axis, left, right = self.sides(scope)
        axes = [axis.name]
        if draft.chance(0.15):
            both = draft.axis([*(loop for loop in scope if loop != axis), axis])
            axes, left, right = [both.name, *axes], [both, *left], [both, *right]
        first = self.real(left, depth - 1) if draft.chance(0.5) else self.load(left)
        factors = [first, self.load(right)]
        if draft.chance(0.35):
            loops = draft.pick([axis], left, right, scope)
            factors.append(f"sigmoid({self.real(loops, 0)})")
        draft.random.shuffle(factors)
        return f"(sum({', '.join(axes)}: {' * '.join(factors)}) * 0.125)"

    def attend(self, scope, depth):
        axis, left, right = self.sides(scope)
        return f"sum({axis.name}: {self.softmax(axis, left, depth)} * {self.load(right)})"
