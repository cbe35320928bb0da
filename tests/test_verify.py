"""Each rule of the verifier fires on IR that breaks it, and substitution captures nothing."""

from dataclasses import replace

import pytest

from codegen.ir.build import apply, const, load, rank, reduce, scan
from codegen.ir.derived import Weight
from codegen.ir.maths import (
    Apply,
    Carry,
    Cast,
    For,
    Index,
    Kernel,
    Load,
    Positions,
    Reduce,
    State,
    Store,
    Symbol,
    Tensor,
)
from codegen.ir.op import Op
from codegen.ir.types import TYPES
from codegen.ir.verify import Malformed, Verifier, breaches
from codegen.ir.walk import substitute

N, ZERO, ONE = Symbol("i32", "N", "size"), const(0), const(1.0)
X, S, T, Y = (
    Tensor(name, role, TYPES["f32"], (N,))
    for name, role in dict(x="in", s="inout", t="tmp", y="out").items()
)
M, P, C, A, B = (
    Index("i32", name, role, order, ZERO, N)
    for order, (name, role) in enumerate(
        dict(m="parallel", p="parallel", c="for", a="axis", b="axis").items()
    )
)
VAR = State("f32", "v", C, (M,))
FINAL = replace(VAR, final=True)
WEIGHT = Weight("f32", "weight", A, load(X, A), ONE)


def kernel(*body, name="k", parallel=(M,), **others):
    return Kernel(name, parallel, body, **others)


def store(value, to=Y):
    return Store(to, (M,), value)


def loop(*body, first=ONE, update=VAR, index=C):
    return For(index, (Carry(VAR, first, update),), body)


def op(*kernels):
    return Op("op", (X, S), (X, S, T, Y), (), (), (), (), kernels)


SOUND = op(
    kernel(
        loop(store(VAR, S), update=apply("add", VAR, load(X, C))),
        store(apply("add", FINAL, reduce("sum", A, WEIGHT)), T),
        name="first",
    ),
    kernel(Store(Y, (A,), apply("add", load(T, A), load(S, M))), guard=apply("lt", M, 3)),
)

BROKEN_KERNELS = {
    "the range of m uses p": kernel(parallel=(replace(M, hi=P), P)),
    "its header uses p": kernel(guard=apply("lt", P, 1)),
    "its header uses c": kernel(positions=(Positions((M,), X, C),)),
    "the store to y uses a": kernel(store(load(X, A))),
    "the store to y uses c": kernel(loop(), store(load(X, C))),
    "the store to y uses p": kernel(Store(Y, (replace(A, hi=P),), ONE)),
    "the store to y uses b": kernel(store(reduce("sum", A, load(X, B)))),
    "the store to s uses a": kernel(store(rank("top", A, load(X, A), A), S)),
    "the store to t uses a": kernel(store(scan("cumsum", A, load(X, A)), T)),
    "the loop over c uses p": kernel(For(replace(C, hi=P), (), ())),
    "the loop over c uses c": kernel(loop(first=load(X, C))),
    "the loop over c uses a": kernel(loop(update=load(X, A))),
    "the var v changes its type": kernel(loop(first=ZERO)),
    "the store to y reads the var v where": kernel(store(FINAL), loop()),
    "the store to s reads the var v where": kernel(loop(store(FINAL, S))),
    "the store to t reads the var v where": kernel(loop(), store(VAR, T)),
    "a weight stands outside a sum": kernel(Store(Y, (A,), apply("mul", WEIGHT, 2))),
    "a weight stands in a `max`": kernel(store(reduce("max", A, WEIGHT))),
    "`add` makes f32 of f32, i32": kernel(store(Apply("f32", "add", (ONE, M)))),
    "`neg` makes f32 of f32, f32": kernel(store(Apply("f32", "neg", (ONE, ONE)))),
    "`exp` makes i32 of i32": kernel(store(Apply("i32", "exp", (M,)))),
    "`lt` makes i32 of i32, i32": kernel(store(Apply("i32", "lt", (M, N)))),
    "`and` makes i32 of i32, i32": kernel(store(Apply("i32", "and", (M, N)))),
    "`where` makes f32 of i32, f32, f32": kernel(store(Apply("f32", "where", (M, ONE, ONE)))),
    "a load does not fit x": kernel(store(Load("i32", X, (M,)))),
    "a load does not fit s": kernel(store(Load("f32", S, (M, M)))),
    "a load does not fit t": kernel(store(Load("f32", T, (ONE,)))),
    "a cast to f16 gives i32": kernel(store(Cast("i32", TYPES["f16"], ONE))),
    "the range of m is not of integers": kernel(parallel=(replace(M, hi=ONE),)),
    "`sum` runs over the parallel index p": kernel(store(reduce("sum", P, ONE))),
    "`sum` makes i32 of f32": kernel(store(Reduce("i32", "sum", A, ONE))),
    "`k` reads t, which does not hold": kernel(store(load(T, M))),
    "`k` may not make its store to x": kernel(store(ONE, X)),
    "`k` may not make its store to z": kernel(store(ONE, replace(Y, name="z"))),
    "`k` may not make its store to y": kernel(Store(Y, (M, M), ONE)),
}


def test_sound_ir_breaks_no_rule():
    assert list(breaches(SOUND, SOUND)) == []


@pytest.mark.parametrize("words", BROKEN_KERNELS)
def test_a_rule_fires(words):
    broken = op(BROKEN_KERNELS[words])
    assert words in "; ".join(breaches(broken, broken))


def test_a_kernel_may_not_read_the_result_that_it_writes():
    broken = op(kernel(store(ONE, T), name="first"), kernel(store(load(T, M), T)))
    assert list(breaches(broken, broken)) == ["`k` reads t, which does not hold what it should"]


def test_a_piece_of_a_kernel_may_not_read_what_an_earlier_piece_stored():
    verifier, early, late = Verifier(), store(ONE, S), store(load(S, M))
    verifier("check", op(kernel(late, early)))
    verifier("harmless", op(kernel(late, name="k_parts"), kernel(early)))
    with pytest.raises(Malformed, match="^after harmful: `k` reads s, which does not hold"):
        verifier("harmful", op(kernel(early, name="k_parts"), kernel(late)))


def test_a_bound_axis_is_not_substituted():
    total = reduce("sum", A, load(X, A))
    assert substitute(apply("div", load(X, A), total), A, B) is apply("div", load(X, B), total)


def test_a_rank_is_substituted_but_not_the_values_that_it_ranks():
    assert substitute(rank("top", A, load(X, A), A), A, B) is rank("top", A, load(X, A), B)


@pytest.mark.parametrize("brought", [A, replace(B, hi=A)], ids=["itself", "in a range"])
def test_an_axis_is_renamed_before_a_value_brings_it_in(brought):
    got = substitute(rank("top", A, load(X, apply("add", A, M)), A), M, brought)
    assert got.axis is not A and got.axis.operands == A.operands
    assert got is rank("top", got.axis, load(X, apply("add", got.axis, brought)), A)
    assert got.free == {A, brought}


def test_a_new_name_is_not_one_that_is_in_use():
    once = substitute(reduce("sum", A, apply("add", A, M)), M, A)
    twice = substitute(reduce("sum", A, apply("add", A, M)), M, apply("mul", A, once.axis))
    assert twice.free == {A, once.axis} and twice.axis not in twice.free


def test_an_axis_whose_range_uses_the_index_moves_with_it():
    def causal(end):
        axis = replace(A, hi=apply("add", end, 1))
        return reduce("sum", axis, load(X, axis))

    assert substitute(causal(M), M, P) is causal(P)
    assert causal(P).free == {P}


def test_a_scan_follows_its_axis_and_refuses_to_capture():
    assert substitute(scan("cumsum", A, load(X, A)), A, B) is scan("cumsum", B, load(X, B))
    with pytest.raises(AssertionError, match="a scan would capture a"):
        substitute(scan("cumsum", A, load(X, M)), M, A)
