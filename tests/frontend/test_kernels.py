"""The Math IR that statements become, and the reads and stores that are allowed."""

from dataclasses import replace

import pytest

from codegen.frontend import read_op
from codegen.ir.maths import For, Index, Load, Reduce, State
from codegen.ir.walk import find, roots, statements
from tests.frontend.support import SPECS, codes, read, spec


def loops(op):
    return [x for x in statements(op.kernels[0].body) if isinstance(x, For)]


def along(carry):
    return [index.name for index in carry.state.along]


def test_orders_are_unique_and_follow_the_text():
    kernels = read_op(SPECS["moe"])[0].kernels
    indices = find(Index, *(root for kernel in kernels for root in roots(kernel)))
    assert [x.order for x in sorted(indices, key=lambda x: x.span)] == list(range(len(indices)))


def test_positions_give_an_index_for_each_dimension():
    kernel = read_op(SPECS["moe"])[0].kernels[1]
    (found,) = kernel.positions
    assert (found.indices, found.value) == (kernel.parallel[1:3], kernel.parallel[0])
    assert [(x.hi, x.by) for x in found.indices] == [(size, "auto") for size in found.ids.shape]


def test_a_loaded_i64_bound_makes_an_i64_index():
    op = read("axis t in p[i] .. N by C split 4\ny[i] = sum(t: 1)", "in p: i64[M]\nconst C = 32")
    axis = op.kernels[0].body[0].value.axis
    assert (axis.dtype, axis.hi.dtype, axis.by, axis.split) == ("i64", "i64", 32, 4)


def test_several_axes_nest_and_argmax_is_rank_zero():
    body = read("axis a, b in N\ns = sum(a, b: x[a, b])\ny[i] = argmax(a: x[i, a])").kernels[0].body
    total, best = body[0].value, body[1].value
    assert (total.axis.name, total.body.axis.name) == ("a", "b")
    assert (best.op, best.rank.value, best.dtype) == ("argtop", 0, "i32")


def test_precision_rules_sums_written_in_the_statement_or_its_defs():
    op = read(
        "axis a, b, c in N\nother = sum(a: x[i, a])\ny[i] = other + sum(b: x[i, b]) + total(c, 1)",
        "def total(d, x) = sum(d: x)\nprecision y = tf32",
    )
    sums = find(Reduce, op.kernels[0].body[1].value)
    assert {x.axis.name: x.precision for x in sums} == {"a": None, "b": "y", "c": "y"}


def test_a_var_takes_the_type_and_axes_of_its_updates():
    (carry,) = loops(read_op(SPECS["deltanet_h"])[0])[0].carries
    assert (carry.state.dtype, carry.first.dtype, carry.update.dtype) == ("f32",) * 3
    assert along(carry) == ["b", "hd", "n", "d"]
    assert find(State, carry.update) == [carry.state]


def test_types_and_axes_pass_from_var_to_var():
    op = read(
        "axis d in N\nvar a = 0\nvar b = 0\nvar c = 0\nvar n = 0\n"
        "for t in N {\na = b\nb = c\nc = x[i, d]\nn = n + 1\n}\ny[i] = sum(d: a)"
    )
    carries = loops(op)[0].carries
    assert [(c.state.dtype, along(c)) for c in carries] == [("f32", ["i", "d"])] * 3 + [("i32", [])]
    assert op.kernels[0].body[-1].value.body is replace(carries[0].state, final=True)


def test_nested_loops_each_carry_the_var():
    op = read("var s = 0\nfor a in i {\nfor b in N {\ns = s + b\n}\n}\ny[i] = s")
    (outer,), (inner,) = (loop.carries for loop in loops(op))
    assert (inner.first, outer.update) == (outer.state, replace(inner.state, final=True))
    assert (along(outer), along(inner)) == (["i"], ["i", "a"])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("var n = 0\nfor t in N {\naxis d in n\ny[i] = sum(d: 1)\nn = n + 1\n}", []),
        ("var n = 0\nfor t in N {\ny[i] = x[i, n]\nn = n + 0.5\n}", ["E302"]),
        ("axis d in N\nvar n = 0\nfor t in N {\ny[i] = n\nn = d\n}", ["E501"]),
        ("axis d in N\naxis e in sum(d: x[i, d] > 0)\ny[i] = sum(e: 1)", []),
        ("for t in N {\na = 1\n}\ny[i] = a", ["E101"]),
        ("for t in N {\na = 1\n}\nfor t in N {\na = 2\ny[i] = a\n}", []),
        ("i = 1\ny[i] = 1", ["E102"]),
        ("axis x in N\ny[i] = sum(x: x[i, x])", ["E102"]),
    ],
)
def test_names_and_vars(body, expected):
    assert codes(spec(body)) == expected


@pytest.mark.parametrize(
    ("head", "body", "expected"),
    [
        ("i in M", "a = i + 1\ny[ids[a, 0]] = 1", []),
        ("c in M", "axis t in c * 4 .. c * 4 + 4\ny[t] = 1", []),
        ("c in M", "for t in c * 4 .. c * 4 + 4 { y[t] = 1 }", []),
        ("b in M, t in ids[b, 0] .. ids[b, 1] by 16", "y[t] = 1", []),
        ("e in N, (m, r) in positions(ids, e)", "y[m + r] = 1", []),
        ("e in N, (m, r) in positions(ids, 0)", "y[m + r] = 1", ["E507"]),
        ("e in N, (m, r) in positions(ids, e)", "y[m] = 1", ["E507"]),
        ("i in M, j in N", "y[i] = 1 when j == 0", ["E507"]),
        ("i in M, j in N", "s[i] += 1\ny[i + j] = 1", []),
    ],
)
def test_races(head, body, expected):
    assert codes(spec(body, "in ids: i32[M, N]\ninout s: f32[M]", head)) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("old = s[i, 0]\ns[i, 0] = old + 1\ny[i] = old", []),
        ("s[i, 0] = 1\nlate = s[i, 1]", ["E506"]),
        ("old = s[i, 0]\nfor c in N { s[i, c] = old }", []),
        ("for c in N { s[i, c + i] = s[i, c + i] * 2 }", []),
        ("for c in N { s[i, N - 1 - c] = s[i, N - 1 - c] * 2 }", []),
        ("for c in N { s[i, c] = s[i, c - 1] }", ["E506"]),
        ("for c in N { s[i, c // 2] = s[i, c // 2] }", ["E506"]),
        ("axis d in N\nfor c in N { s[i, c + d] = s[i, c + d] }", ["E506"]),
        ("var k = 0\nfor c in N {\ns[i, c + k] = s[i, c + k]\nk = k - 1\n}", ["E506"]),
        ("for a in N { for b in N { s[i, b] = s[i, b] } }", ["E506"]),
        ("for a in N { for b in N { s[i, a + b] = s[i, a + b] } }", ["E506"]),
        ("for a in N { for b in N { s[i, a * N + b] = s[i, a * N + b] } }", []),
        ("for c in N {\naxis t in c * C .. c * C + C\ns[i, t] = s[i, t]\n}", []),
        ("for c in N {\naxis t in c * C .. min((c + 1) * C, N)\ns[i, t] = s[i, t]\n}", []),
        ("for c in N {\naxis t in c * C .. c * C + C + 1\ns[i, t] = s[i, t]\n}", ["E506"]),
        ("for c in N {\naxis t in c * C .. N\ns[i, t] = s[i, t]\n}", ["E506"]),
        ("s[i, 0] = s[i + C, 0]", ["E508"]),
        ("s[i, 0] = s[i + 1, 1]", []),
        ("s[2 * i, 0] = s[2 * i + 1, 0]", []),
        ("axis d in N\ns[i, d] = s[i, d + 1]", []),
    ],
)
def test_reads_of_an_inout(body, expected):
    assert codes(spec(body + "\ny[i] = 0", "const C = 8\ninout s: f32[M, N]")) == expected


def test_sites_say_where_each_element_is_read_or_stored_to():
    body = "a = x[p[i], 0]\ny[p[i]] = a + x[p[i], 0]"
    (kernel,) = read(body, "in p: i32[M]").kernels
    places = [(load.tensor.name, span.line, span.column) for load, span in kernel.sites]
    assert sorted(places) == [
        *[("p", 7, 7), ("p", 8, 3), ("p", 8, 17)],
        *[("x", 7, 5), ("x", 8, 15), ("y", 8, 1)],
    ]
    assert set(find(Load, *roots(kernel))) <= {load for load, _ in kernel.sites}
    assert kernel == replace(kernel, sites=())
