"""A gradient on its way down a value, and the sums and masks that it passes through."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations

from codegen.ir.algebra import polynomial
from codegen.ir.bounds import at_most, below
from codegen.ir.build import Operand, apply, cast, chain, const, extents, known, reduce
from codegen.ir.derived import lanes
from codegen.ir.maths import Apply, Expr, Index, Load, Reduce, Tensor
from codegen.ir.types import Type
from codegen.ir.walk import either, find, flatten
from codegen.passes.common import Factor, factors, nonempty, partition, product
from codegen.passes.contract import stored_type

Tests = tuple[Expr, ...]


@dataclass(frozen=True)
class Flow:
    """The gradient is `value` where all the tests hold. Elsewhere it is 0, whatever `value` is."""

    value: Expr
    tests: Tests = ()
    precision: str | None = None  # the line that rules the product which it came through

    def times(self, factor: Operand) -> "Flow":
        is_one = (known(factor) if isinstance(factor, Expr) else factor) == 1
        return self if is_one else self.of(apply("mul", self.value, factor))

    def of(self, value: Expr) -> "Flow":
        return replace(self, value=value)

    def where(self, *tests: Expr) -> "Flow":
        more = (x for test in tests for x in flatten("and", test) if known(x) is not True)
        return replace(self, tests=tuple(dict.fromkeys([*self.tests, *more])))

    def along(self, indices: Iterable[Index]) -> "Flow":
        """Without the tests that hold wherever these have values."""
        certain = set(map(nonempty, indices))
        return replace(self, tests=tuple(x for x in self.tests if x not in certain))

    def parted(self, index: Index) -> tuple[Tests, "Flow"]:
        """The tests that vary with an index, and the flow without them."""
        inner = tuple(test for test in self.tests if index in test.free)
        return inner, replace(self, tests=tuple(x for x in self.tests if x not in inner))

    @property
    def masked(self) -> Expr:
        return masked(self.value, self.tests)


def merged(flows: Sequence[Flow]) -> Flow:
    for a, b in combinations(flows, 2):  # both sides of one `where`
        only = [x for x in (*a.tests, *b.tests) if (x in a.tests) != (x in b.tests)]
        alike = a.value is b.value and len(only) == 2 and len(a.tests) == len(b.tests)
        if alike and any(x is apply("not", y) for x, y in permutations(only)):
            both = replace(a, tests=tuple(x for x in a.tests if x not in only))
            return merged([both, *(x for x in flows if x is not a and x is not b)])
    shared = in_all([flow.tests for flow in flows])
    rests = [tuple(x for x in flow.tests if x not in shared) for flow in flows]
    value = chain("add", map(masked, (flow.value for flow in flows), rests), 0.0)
    total = Flow(value, shared, next(filter(None, (flow.precision for flow in flows)), None))
    return total.where(either(chain("and", rest, True) for rest in rests))


def in_all(groups: Sequence[Tests]) -> Tests:
    return tuple(x for first in groups[:1] for x in first if all(x in tests for tests in groups))


def nonzero(value: Expr) -> Expr:
    return apply("ne", value, 0.0)


def inside(tensor: Tensor, subscripts: tuple[Expr, ...]) -> list[Expr]:
    """That an element exists, as far as that is not certain."""
    tests = flatten("and", tensor.when) if tensor.when else []
    for at, extent in zip(subscripts, extents(tensor, subscripts), strict=True):
        tests += within(at, const(0), extent)
    return tests


def within(at: Expr, lo: Expr, hi: Expr) -> list[Expr]:
    tests = [] if at_most(lo, at) else [apply("ge", at, lo)]
    return tests + ([] if below(at, hi) else [apply("lt", at, hi)])


def masked(value: Expr, tests: Iterable[Expr], otherwise: float = 0.0) -> Expr:
    """`value`, and 0 where a test fails. One that it passes by itself is left out."""
    parts = [x for x in factors(value) if known(x.value) is None or x.divides]
    if not otherwise and len(parts) == 1 and not parts[0].divides:
        alone = parts[0].value
        own = inside(alone.tensor, alone.subscripts) if isinstance(alone, Load) else []
        own += [nonempty(alone.axis)] if isinstance(alone, Reduce) and alone.op == "sum" else []
        tests = [test for test in tests if test not in (*own, nonzero(alone))]
    tests = list(tests)
    return apply("where", chain("and", tests, True), value, otherwise) if tests else value


def same_size(a: Expr, b: Expr) -> bool:
    return polynomial(a) == polynomial(b)


def is_product(axis: Index, body: Expr) -> bool:
    """Whether a sum of `body` over `axis` is a product of matrices."""
    shapes = [lanes(part.value) - {axis} for part in factors(body) if axis in part.value.free]
    return any(a - b and b - a for a, b in combinations(shapes, 2))


def products(*values: Expr) -> set[Reduce]:
    return {x for x in find(Reduce, *values) if x.op == "sum" and is_product(x.axis, x.body)}


def has_product(node: Expr) -> bool:
    return bool(products(node))


@dataclass(frozen=True)
class Sums:
    """Makes the sums of one kernel's gradients."""

    given: frozenset[Tensor]  # the op's inputs
    half: Type | None  # the 16-bit type of those, for products that only `tmp`s feed
    ruled: bool  # a `precision` line decides instead
    line: str | None = None  # if the kernel is a called op's, what stands for its `dot`
    relabelled: frozenset[int] = frozenset()  # axes whose moves miss nothing but zeros, by order

    def total(self, flow: Flow, index: Index) -> Flow:
        tests, rest = flow.parted(index)
        terms = self.terms(replace(flow, tests=_with_loaded(flow, tests, index)), index)
        value = reduce("sum", index, terms, flow.precision or self.line)
        found = rest.of(value).where(*[nonzero(value)] * bool(tests))
        # A later product may put that test on one operand alone, but not one of the sizes.
        return found.where(nonempty(index)) if index.fixed or not tests else found

    def terms(self, flow: Flow, index: Index) -> Expr:
        """Its masked value, in a form whose sum over `index` is a dot if any is."""
        value = flow.value
        match value:
            case Apply(op="add" | "sub" as op) if any(
                is_product(index, x) for x in flatten(op, value)
            ):
                return apply(op, *(self.terms(flow.of(x), index) for x in value.args))
        if not is_product(index, value):
            return flow.masked
        costly = _costly(value, index)
        along, others = partition(
            factors(value),
            lambda part: (
                index in part.value.free
                or any(lanes(x) >= lanes(part.value) > set() for x in costly)
            ),
        )
        sides = _sides(along)
        hosts = {test: _hosts(test, sides) for test in flow.tests}
        if not all(hosts.values()):
            return flow.masked
        sides = [masked(side, (x for x in hosts if side in hosts[x])) for side in sides]
        if len(sides) == 2 and not (self.ruled or flow.precision) and (half := self._half(sides)):
            sides = [x if stored_type(x) == half else cast(half, x) for x in sides]
        return product([*map(Factor, sides), *others], "f32")

    def _half(self, sides: list[Expr]) -> Type | None:
        """The 16-bit type in which to multiply, unless an operand is an input of another type."""
        types = {x.tensor.type for x in find(Load, *sides) if x.tensor.type.may_be_half}
        half = next(iter(types)) if len(types) == 1 else None if types else self.half
        raw = (x for x in sides if isinstance(x, Load) and x.tensor in self.given)
        return half if all(x.tensor.type == half for x in raw) else None


def _hosts(test: Expr, sides: list[Expr]) -> list[Expr]:
    """The operands that take a test. It may widen one, if a batch of products is left."""
    if found := [side for side in sides if lanes(test) <= lanes(side)]:
        return found
    pairs = permutations(sides) if len(sides) == 2 else ()
    fitting = (a for a, b in pairs if lanes(a) <= lanes(test) and lanes(b) - lanes(test))
    return [*fitting][:1]


def _costly(value: Expr, index: Index) -> list[Expr]:
    """The factors along an index that have a product in them."""
    return [x.value for x in factors(value) if index in x.value.free and has_product(x.value)]


def _with_loaded(flow: Flow, tests: Tests, index: Index) -> Tests:
    """A costly operand takes in all that it can, so that two products share one operand."""
    costly = _costly(flow.value, index) if is_product(index, flow.value) else []
    fitting = (x for x in flow.tests if any(lanes(y) >= lanes(x) for y in costly))
    more = {x for x in fitting if lanes(x) and any(lanes(y) for y in find(Load, x))}
    return tuple(x for x in flow.tests if x in tests or x in more)


def _sides(parts: list[Factor]) -> list[Expr]:
    """One product for each largest tile. A smaller factor spares a side that is a bare load."""
    shapes = list(dict.fromkeys(lanes(part.value) for part in parts))
    widest = [shape for shape in shapes if not any(shape < other for other in shapes)]
    sides = {shape: [x for x in parts if lanes(x.value) == shape] for shape in widest}

    def is_bare(shape: frozenset[Index]) -> bool:
        return len(sides[shape]) == 1 and isinstance(sides[shape][0].value, Load)

    for part in (x for x in parts if lanes(x.value) not in sides):
        sides[min((x for x in widest if lanes(part.value) < x), key=is_bare)].append(part)
    return [product(side, "f32") for side in sides.values()]
