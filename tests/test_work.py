"""The generated code's flops and bytes, and the warning where they are far above the least."""

import json
import re

import pytest

from codegen.cli import main
from codegen.frontend import read_op
from codegen.planner import make_plan
from codegen.planner.work import work_of
from tests.support import EXAMPLES, SPECS
from tests.support.calling import edited, example

NUCLEUS = """op nucleus {
  dynamic B
  in logits: f32[B, V]
  out count: i32[B]
  kernel pick {
    parallel b in B {
      axis v, r in V
      p = softmax(v: logits[b, v])
      sorted = top(v: p, r)
      count[b] = sum(r: cumsum(r: sorted) < 0.9)
    }
  }
  test B = 2, V = 50
  bench B = 64, V = 100000
}
"""


def unbenched(text):
    return re.sub(r"(?m)^ *bench .*\n", "", text)


def warned(text):
    return [x.span.line for x in make_plan(read_op(text)[0]).warnings if x.code == "W903"]


def costs(name, configs):
    op, _ = read_op(example(name))
    return [work.cost for work in work_of(make_plan(op), op.benches[0], configs)]


@pytest.mark.parametrize("change", [str, unbenched])
def test_a_sort_by_repeated_passes_is_named_by_its_line(change):
    assert warned(change(NUCLEUS)) == [9]
    assert warned(change(edited(NUCLEUS, "axis v, r in V", "axis v in V, r in 8"))) == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_no_example_warns(name):
    assert warned(example(name)) == warned(unbenched(example(name))) == []


@pytest.mark.parametrize("reduction", ["sum(", "max("])
def test_a_product_of_small_tiles_does_not_warn(reduction):
    assert warned(edited(example("matmul"), "sum(", reduction).replace("by auto", "by 16")) == []


def test_a_product_reads_each_operand_once_for_each_tile_of_the_other():
    config = {"tile m": 128, "tile n": 64, "tile k": 32}
    cost, n = costs("matmul", {"multiply": config})[0], 4096
    assert cost.flops == 2 * n**3
    assert cost.bytes == 2 * n * n * (n // 128 + n // 64 + 1)


def test_causal_attention_counts_half_of_the_square():
    (cost,) = costs("attention", {"attend": {"tile i": 64, "tile j": 64}})
    assert cost.flops == pytest.approx(2 * 4 * 32 * 4096**2 * 128, rel=0.1)


def test_explain_sets_the_two_side_by_side(capsys):
    assert main(["explain", str(SPECS / "rmsnorm.kdsl"), "--no-compile", "--json"]) == 0
    cost = json.loads(capsys.readouterr().out)["costs"][0]
    assert cost["bytes"] <= cost["generated"]["bytes"] < 2 * cost["bytes"]
    assert cost["generated"]["kernels"]["normalise"]["bytes"] == cost["generated"]["bytes"]
