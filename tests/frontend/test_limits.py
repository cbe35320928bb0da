"""Past the stated limits a spec is refused at once, and below them the work is linear."""

import sys
import time

import pytest

from codegen.frontend import limits, read_op
from tests.frontend.support import SPECS, codes, spec


def chain(first, step, length):
    """`length` lines, each made from `step` with its number as k and the one before as j."""
    return "\n".join([first, *(step.format(k=k, j=k - 1) for k in range(1, length + 1))]) + "\n"


def shift_register(length):
    names = chain("var s0 = 0", "var s{k} = 0", length)
    return names + "for c in N {\n" + chain("", "s{j} = s{k}", length) + f"s{length} = 0.5\n}}\n"


PAST_A_LIMIT = {
    "file": ("E801", spec() + "#" * limits.CHARACTERS),
    "literal": ("E801", spec("y[i] = " + "9" * 5000)),
    "indices": ("E801", spec(chain("", "axis a{k} in N", 200) + "y[i] = 1")),
    "blocks": ("E802", spec("for c in N {" * 1000 + "}" * 1000)),
    "signs": ("E802", spec("y[i] = " + "-" * 5000 + "1")),
    "powers": ("E802", spec("y[i] = " + "2 ** " * 5000 + "1")),
    "long sum": ("E802", spec("y[i] = " + "i + " * 5000 + "1")),
    "names": ("E802", spec(chain("a0 = x[i, 0]", "a{k} = exp(a{j})", 500) + "y[i] = a500")),
    "nested defs": (
        "E802",
        spec("y[i] = g500(1)", chain("def g0(v) = v", "def g{k}(v) = g{j}(v)", 500)),
    ),
    "doubling defs": (
        "E803",
        spec("y[i] = g60(i)", chain("def g0(v) = v", "def g{k}(v) = g{j}(v) + g{j}(v + 1)", 60)),
    ),
    "squarings": ("E803", spec(chain("a0 = x[i, 0]", "a{k} = a{j} * a{j}", 99) + "y[i] = a99")),
    "tower": ("E803", spec(declarations="require " + "(" * 20 + "N" + " ** 63)" * 20 + " > 0")),
    "huge const": ("E307", spec("y[i] = A ** 63 * 1.0", "const A = 1000000")),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_spec_past_a_limit_is_refused_at_once(name):
    code, text = PAST_A_LIMIT[name]
    start = time.process_time()
    assert set(codes(text)) == {code}
    assert time.process_time() - start < 3


def test_all_work_is_counted(monkeypatch):
    monkeypatch.setattr(limits, "WORK", 5000)
    assert codes(spec(shift_register(100) + "y[i] = s0")) == ["E803"]


@pytest.mark.parametrize(
    "text",
    [
        spec("y[i] = " + "i + " * 350 + "1"),
        spec("y[i] = " + "exp(" * 99 + "1" + ")" * 99),
        spec("y[i] = " + "i32(x[0, " * 49 + "0" + "])" * 49),
        spec("axis d in N\ny[i] = " + "sum(d: " * 99 + "1" + ")" * 99),
        spec("y[i] = g95(1)", chain("def g0(v) = v", "def g{k}(v) = g{j}(v)", 95)),
        spec(declarations=chain("const C2000 = 1", "const C{j} = C{k} + 1", 2000)),
        spec(chain("a0 = x[i, 0]", "a{k} = a{j} * (1.5 - a{j} * a{j})", 50) + "y[i] = a50"),
        spec(shift_register(40) + "y[i] = s0"),
    ],
    ids=["sum", "calls", "loads", "sums", "defs", "consts", "newton", "vars"],
)
def test_a_spec_near_a_limit_fits_the_default_stack(text):
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    try:
        assert codes(text) == []
    finally:
        sys.setrecursionlimit(before)


def test_work_is_linear_in_the_size_of_the_spec():
    text = SPECS["moe"]
    start, end = text.index("  kernel "), text.index("  grad ")

    def calls(copies):
        kernels = [text[start:end].replace("kernel ", f"kernel k{k}_") for k in range(copies)]
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            read_op(text[:end] + "".join(kernels[1:]) + text[end:])
        finally:
            sys.setprofile(None)
        return len(events)

    read_op(text)
    assert calls(10) < 10 * calls(1)
