"""The algebra, the prover and the ranges, against brute force on random integer expressions."""

import itertools
import math
import random
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from codegen.ir.algebra import Polynomial, expression, polynomial
from codegen.ir.bounds import at_most, below, length, simplify, upper_bound, widest
from codegen.ir.build import apply, cast, const, convert, load, reduce
from codegen.ir.evaluate import evaluate
from codegen.ir.limits import limits
from codegen.ir.maths import Apply, Cast, Index, Kernel, Load, Reduce, Store, Symbol, Tensor
from codegen.ir.op import Op
from codegen.ir.operators import OPERATORS
from codegen.ir.ranges import MARGIN, Width, count, is_data, may_wrap, range_of, width
from codegen.ir.types import TYPES
from codegen.ir.walk import nodes

M, N, K = Symbol("i32", "M", "size"), Symbol("i32", "N", "dynamic"), Symbol("i32", "k", "scalar")
ROW = Index("i32", "i", "parallel", 0, const(0), M, by=4)
TABLES = [Tensor(name, "in", TYPES[name], (N,)) for name in ("i8", "u8", "i32")]
OUT = Tensor("y", "out", TYPES["i64"], (M,))
BINARY = ["add", "sub"] * 3 + ["mul", "floordiv", "cdiv", "mod", "min", "max"]
SMALL = range(-2, 6)
LARGE = [*SMALL, 46341, 2**20, 2**30, 2**31 - MARGIN - 1, 1 - 2**31, 2**40]


def expressions(draw, depth, leaves, literals):
    def inner(*more):
        return expressions(draw, depth - 1, [*leaves, *more], literals)

    kind = draw(st.integers(0, 19)) if depth else 0
    if kind < 3:
        return draw(st.sampled_from(leaves) | st.sampled_from(literals).map(const))
    if kind < 14:
        return apply(draw(st.sampled_from(BINARY)), inner(), inner())
    if kind < 19:
        a, b = inner(), inner()
        forms = [apply("neg", a), apply("abs", a), apply("pow", a, 2), apply("pow", a, 3)]
        forms += [
            apply("where", apply("lt", a, 2), a, b),
            convert(apply("lt", a, b), "i32"),
            *(cast(TYPES[name], a) for name in ("i8", "i64")),
            Cast("i32", TYPES["i32"], a),
            *(load(table, a) for table in TABLES),
        ]
        return draw(st.sampled_from(forms))
    lo = inner()
    axis = Index("i32", "a", "axis", 1 + depth, lo, apply("min", inner(), apply("add", lo, 3)))
    return reduce(draw(st.sampled_from(["sum", "max", "min"])), axis, inner(axis))


@st.composite
def cases(draw, literals):
    """An index whose range varies with a tiled one, and two values."""
    lo, hi = (expressions(draw, 1, [ROW, M, N, K], literals) for _ in range(2))
    column = Index("i32", "j", "parallel", 1, lo, hi)
    leaves = [ROW, column, M, N, K]
    return column, expressions(draw, 3, leaves, literals), expressions(draw, 1, leaves, literals)


def value(node, at):
    """With Python's integers, which never wrap."""
    if node in at:
        return at[node]
    match node:
        case Apply(op=op, args=args):
            return OPERATORS[op].evaluate(*(value(arg, at) for arg in args))
        case Cast(value=inner) if node.dtype == "i64":
            return int(value(inner, at))
        case Cast(type=type, value=inner):
            return (value(inner, at) - type.values.start) % len(type.values) + type.values.start
        case Load(tensor=table, subscripts=(where,)):
            place, held = value(where, at), table.type.values
            return (held[0], held[-1], 1)[place % 3] if 0 <= place < at[N] else 0
        case Reduce(op="sum", axis=axis, body=body):
            return sum(value(body, at | {axis: n}) for n in span(axis, at))
        case Reduce(op=op, axis=axis, body=body):
            terms = [value(body, at | {axis: n}) for n in span(axis, at)]
            empty = TYPES[node.dtype].values[0 if op == "max" else -1]
            return (max if op == "max" else min)(terms, default=empty)
    return node.value


def span(index, at):
    return range(value(index.lo, at), value(index.hi, at))


def ends(values):
    return {*values[:1], *values[-1:]}


def calls(numbers):
    sizes = [n for n in numbers if n >= 0]
    every = list(itertools.product(sizes, sizes, numbers))
    return [dict(zip((M, N, K), x, strict=True)) for x in random.Random(0).sample(every, 12)]


def points(column, call):
    rows = (call | {ROW: i} for i in ends(span(ROW, call)))
    return [at | {column: j} for at in rows for j in ends(span(column, at))]


def total(form, at):
    terms = form.terms.items()
    return sum(c * math.prod(value(atom, at) for atom in product) for product, c in terms)


def sweep(check, strategy, examples):
    """Runs a check, and counts what it yields."""
    seen = Counter()

    @settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def run(case):
        seen.update(["cases", *set(check(*case))])

    run()
    return {name: times / seen["cases"] for name, times in seen.items()}


sweeps = pytest.mark.parametrize("examples", [50, pytest.param(1200, marks=pytest.mark.slow)])
SMALL_CALLS, LARGE_CALLS = calls(SMALL), calls(LARGE)


@sweeps
def test_a_polynomial_has_the_value_of_its_expression(examples):
    def check(column, a, b):
        x, y = polynomial(a), polynomial(b)
        assert not (x - x).terms and ((x + y) * (x - y)).terms == (x * x - y * y).terms
        for at in points(column, SMALL_CALLS[0]) + points(column, SMALL_CALLS[1]):
            p, q = value(a, at), value(b, at)
            assert total(x, at) == value(simplify(a), at) == p
            assert value(expression(x * y - y + 3), at) == p * q - q + 3
            assert value(expression(x * Fraction(2, 3)), at) == 2 * p // 3
            yield "compared"
        for atom in x.atoms if x.degree == 1 else ():
            assert atom not in (x - x.slope(atom) * Polynomial.atom(atom)).atoms

    assert sweep(check, cases(SMALL), examples)["compared"] > 0.2


@sweeps
def test_what_is_proved_is_true(examples):
    def check(column, a, b):
        everywhere = [at for call in SMALL_CALLS for at in points(column, call)]
        for x, y in (a, b), (b, a), (const(0), a), (a, M), (a, column.hi), (column.lo, a):
            gaps = [value(y, at) - value(x, at) for at in everywhere]
            weak, strict = at_most(x, y), below(x, y)
            assert not weak or min(gaps, default=0) >= 0
            assert not strict or min(gaps, default=1) > 0
            yield from ["proved"] * (weak and len(set(gaps)) > 1)
        if bound := upper_bound(a):
            assert bound.sized and all(value(a, at) <= value(bound, at) for at in everywhere)
            yield from ["bounded"] * (not a.sized and bool(everywhere))
        if bound := widest(column):
            for call in SMALL_CALLS:
                taken = [j for i in span(ROW, call) for j in ends(span(column, call | {ROW: i}))]
                assert not taken or max(taken) - min(taken) < value(bound, call)
                yield from ["spanned"] * (not column.fixed and bool(taken))

    shares = sweep(check, cases(SMALL), examples)
    assert min(shares["proved"], shares["bounded"], shares["spanned"]) > 0.05


@pytest.mark.parametrize(
    "at",
    [
        apply("sub", apply("sub", M, 1), ROW),
        apply("mul", apply("floordiv", ROW, 4), 4),
        apply("min", apply("add", ROW, 1), apply("sub", M, 1)),
        apply("max", apply("min", load(TABLES[2], ROW), apply("sub", M, 1)), 0),
    ],
    ids=["mirrored", "rounded", "next", "clamped"],
)
def test_a_usual_subscript_is_proved_to_be_inside(at):
    assert at_most(0, at) and below(at, M)
    assert not at_most(2, at) and not below(at, N)


@sweeps
def test_a_value_lies_in_its_range_and_fits_its_width(examples):
    def check(column, a, b):
        outside = [x for x in nodes(column, a, b) if x.dtype != "bool" and x.free <= {ROW, column}]
        for at in (at for call in LARGE_CALLS for at in points(column, call)):
            if any(abs(value(x, at)) >= 2**63 for x in outside):
                continue
            assert min(value(length(column), at), 2**64) <= total(count(column), at)
            for node in outside:
                got, bounds = value(node, at), range_of(node)
                assert -total(bounds.down, at) <= got <= total(bounds.up, at)
                if width(node) is Width.SMALL and max(at[M], at[N]) < 2**31 - MARGIN:
                    assert -(2**31) <= got < 2**31
                    yield "narrow"
                yield from ["wide"] * (abs(got) > 2**31)

    shares = sweep(check, cases(LARGE), examples)
    assert shares["narrow"] > 0.3 and shares["wide"] > 0.2


@sweeps
def test_a_call_is_refused_if_its_own_arithmetic_passes_64_bits(examples):
    def check(column, a, b):
        stored = apply("floordiv", apply("mul", a, b), 3)
        kernel = Kernel("k", (ROW, column), (Store(OUT, (ROW,), stored),))
        conditions = [x.condition for x in limits(Op("op", (), (OUT,), (), (), (), (), (kernel,)))]
        for call in LARGE_CALLS:
            named = {symbol.name: number for symbol, number in call.items()}
            if not all(evaluate(condition, named) for condition in conditions):
                yield "refused"
            elif not is_data(stored) and not may_wrap(stored):
                for at in points(column, call):
                    assert -(2**63) <= value(a, at) * value(b, at) < 2**63
                    yield "accepted"

    shares = sweep(check, cases(LARGE), examples)
    assert shares["refused"] > 0.1 and shares["accepted"] > 0.2
