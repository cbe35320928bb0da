"""The derived sharding rules, held to the reference on slices. test_distributed.py runs them."""

import random
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from codegen.diagnostics import SpecError
from codegen.emit import reference
from codegen.emit.templates import Templates
from codegen.frontend import read_op
from codegen.harness import modules
from codegen.harness.inputs import make_inputs
from codegen.plan import sharding as pass_module
from codegen.report.sharding import describe, summary
from tests.support import DEVICE, ROOT, SPECS, example, generate
from tests.support.calling import with_line
from tests.support.fuzz.cases import case_for
from tests.support.fuzz.trials import Call
from tests.support.shards import check_rules


def spec(lines, body, loops="m in M", axes="n in N"):
    kernel = f"kernel k {{\nparallel {loops} {{\naxis {axes}\n{body}\n}}\n}}"
    return f"op f {{\nin x: f32[M, N]\n{lines}\n{kernel}\n}}"


def sharded(op):
    rules = describe(op)["rules"]
    return " ".join(",".join(x["sizes"]) + "+" * bool(x["partial"]) for x in rules)


ROWS, SAME = "out y: f32[M]", "out y: f32[M, N]"
# A spec, and the sizes that shard. `+` marks a partial sum.
CASES = [
    (spec(SAME, "y[m, n] = 2 * x[m, n]"), "M N"),
    (spec(SAME, "y[m, n] = x[m, n] + m"), "N"),
    (spec(SAME, "y[m, n] = x[m, n] * random(1, n)"), "M"),
    (spec(SAME, "y[m, n] = x[m, n] / N"), "M"),
    (spec(SAME, "y[m, n] = x[m + 1, n]"), "N"),
    (spec(SAME, "y[m, n] = x[m // 2, n]"), "M N"),  # under a condition that no rows meet
    (spec(SAME, "y[m, n] = x[0, n]"), "N"),
    (spec(SAME, "y[m, n] = x[m, n] when n > 0"), "M"),
    (spec(SAME, "y[m, n] = cumsum(n: x[m, n])"), "M"),
    (spec(SAME, "y[m, n] = x[m, n] * sum(n: x[m, n])"), "M"),
    (spec(SAME, "y[m, n] = x[m, n]", "m in 1 .. M"), "N"),
    (spec(SAME, "y[m, n] = sum(j: x[m, j])", axes="n, j in N"), "M"),
    (spec(f"{SAME}\nin s: f32 = N", "y[m, n] = x[m, n] * s"), "M"),
    (spec(f"{SAME}\nin ids: i32[M]", "y[m, n] = x[ids[m], n]"), "N"),
    (spec(f"{SAME}\nrequire M > 2", "y[m, n] = x[m, n]"), "M N"),
    (spec(ROWS, "y[m] = -sum(n: x[m, n]) / 3 - sum(n: 1.0)"), "M N+"),
    (spec(ROWS, "y[m] = sum(n: x[m, n]) + 1"), "M"),
    (spec(ROWS, "y[m] = sum(n: x[m, n]) ** 2"), "M"),
    (spec(ROWS, "y[m] = sum(n: x[m, n]) * sum(n: x[m, n])"), "M"),
    (spec(ROWS, "y[m] = 1 / sum(n: x[m, n])"), "M"),
    (spec(ROWS, "y[m] = f16(sum(n: x[m, n]))"), "M"),
    (spec(ROWS, "y[m] = where(m > 0, sum(n: x[m, n]), 0)"), "N+"),
    (spec(ROWS, "y[m] = where(m > 0, sum(n: x[m, n]), 1)"), ""),
    (spec(ROWS, "y[m] = max(n: x[m, n])"), "M"),
    (spec("out y: i32[M]", "y[m] = sum(n: x[m, n])"), "M"),
    (spec("out y: fp8[M]", "y[m] = sum(n: x[m, n])"), "M"),
    (spec("out y: f32[N] = 0", "y[n] += x[m, n]"), "M+ N"),
    (spec("inout y: f32[N]", "y[n] += x[m, n]"), "N"),
    (spec("out y: f32[] = 0", "y[] += sum(n: x[m, n]) + 1"), "M+"),
    (spec(f"{ROWS}\nin ends: i32[M]", "y[m] = sum(n: x[m, n])", axes="n in ends[m]"), "M"),
    (spec(f"{SAME}\nin s: f32[M // 2]", "y[m, n] = x[m, n] * s[m // 2]"), "M N"),
    (spec(f"{SAME}\nin s: f32[G]", "y[m, n] = x[m, n] * s[m // (M // G)]"), "N M,G"),
    (spec(f"{SAME}\nin s: f32[G]", "y[m, n] = x[m, n] * s[m % G]"), "N"),
]
EXAMPLES = {
    "attention": "B H",
    "attention_varlen": "H,KH",
    "gated_delta_rule": "V B,S H,HV",
    "linear_cross_entropy": "M",
    "matmul": "M K+ N",
    "moe": "M",
    "paged_decode": "B H,KH",
    "residual_norm": "",
    "w4a16": "M K+ N",
}


def test_the_example_in_the_module():
    lines, shown = pass_module.__doc__.partition("Before:")[2].split("After:")
    listed = summary(describe(read_op(f"op example {{\n{lines.strip()}\n}}")[0]))
    assert " ".join(listed[1:]).split() == shown.partition("\n\n")[0].split()


def test_a_size_shards_only_if_nothing_needs_its_values():
    assert [(text, sharded(read_op(text)[0])) for text, _ in CASES] == CASES


def test_the_examples_shard_by_batch_and_by_heads():
    ops = {name: read_op(example(name, True), None, SPECS / "a.kdsl")[0] for name in EXAMPLES}
    assert {name: sharded(op) for name, op in ops.items()} == EXAMPLES


def test_a_replicated_result_that_has_a_gradient_keeps_a_size_whole():
    text = spec(f"{SAME}\nin w: f32[N]\nout z: f32[N]", "y[m, n] = x[m, n]")
    text = with_line(text, "kernel other {\nparallel n in N { z[n] = 2 * w[n] }\n}")
    assert sharded(read_op(text)[0]) == "M N"
    assert sharded(read_op(with_line(text, "grad x, w"))[0]) == "N"


@pytest.mark.parametrize(("scale", "sizes"), [("2", "M N"), ("2 / M", "N")])
def test_a_backward_op_has_to_shard_alike(scale, sizes, tmp_path):
    lines = "in grad_y: f32[M, N]\nout grad_x: f32[M, N]"
    backward = spec(lines, f"grad_x[m, n] = grad_y[m, n] * {scale}")
    (tmp_path / "back.kdsl").write_text(backward.replace("op f", "op back"))
    text = spec(f'{SAME}\nbackward "back.kdsl"', "y[m, n] = 2 * x[m, n]")
    assert sharded(read_op(text, None, tmp_path / "f.kdsl")[0]) == sizes


def test_groups_of_heads_shard_only_where_each_stays_on_one_device():
    text = spec(f"{SAME}\nin s: f32[G]\ngrad x, s", "y[m, n] = x[m, n] * s[m // (M // G)]")
    op, source = generate(text, "reference")
    module = modules.load(source)
    for rows, groups, count in ((8, 2, 2), (6, 3, 1), (8, 1, 1), (10, 4, 1), (2, 4, 1)):
        inputs = {"x": torch.randn(rows, 3, device=DEVICE), "s": torch.randn(groups, device=DEVICE)}
        assert len(check_rules(op, module, inputs, 2)) == count


@pytest.mark.slow
@pytest.mark.parametrize("text", [text for text, sizes in CASES if sizes], ids=lambda _: "")
def test_the_rules_of_small_specs_hold(text):
    op, source = generate(
        with_line(text, "test M = 6, N = 5" + ", G = 2" * ("[G]" in text)), "reference"
    )
    inputs = {
        x.name: torch.randint(0, 6, (6,), dtype=torch.int32, device=DEVICE)
        for x in op.inputs
        if x.type.name == "i32"
    }
    floats = replace(op, params=tuple(x for x in op.params if x.name not in inputs))
    inputs |= make_inputs(floats, op.tests[0], SPECS / "unsaved.kdsl", DEVICE)
    module = modules.load(source)
    assert [rule for devices in (2, 3, 4) for rule in check_rules(op, module, inputs, devices)]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in SPECS.glob("*.kdsl")))
def test_the_rules_of_the_examples_hold(name):
    op, source = generate(example(name, trained=True), "reference")
    module, checked = modules.load(source), set()
    for case in op.tests:
        inputs = make_inputs(op, case, SPECS / f"{name}.kdsl", DEVICE)
        checked.update(check_rules(op, module, inputs, 2))
    print(name, len(checked), "of", len(describe(op)["rules"]))
    assert bool(checked) == bool(describe(op)["rules"])


def check_seed(seed, templates):
    """How many rules were checked. Gradients are too, where the spec can have some."""
    case = case_for(seed)
    op, _ = read_op(case.text)
    if not describe(op)["rules"]:
        return 0
    call, layouts = Call(replace(case, poisoned=False), op, case.calls[0]), random.Random(seed)
    inputs = {x.name: call.argument(x, call.before[x.name], layouts) for x in op.inputs}
    graded = ", ".join(x.name for x in op.inputs if x.type.has_gradient)
    try:
        ops = [op, read_op(with_line(case.text, f"grad {graded}"))[0]]
    except SpecError:
        ops = [op]
    op = ops[-1] if sharded(ops[-1]) == sharded(op) else op
    module = modules.load(reference.render(op, templates))
    return sum(len(check_rules(op, module, inputs | case.scalars, n)) for n in (2, 3))


@pytest.mark.slow
@pytest.mark.parametrize("start", range(0, 400, 100))
def test_the_rules_of_random_specs_hold(start):
    templates = Templates()
    assert sum(check_seed(seed, templates) for seed in range(start, start + 100)) > 20


@pytest.mark.slow
def test_a_generated_package_does_not_import_dtensor():
    script = """
import sys, torch
before = set(sys.modules)
from generated.rmsnorm import rmsnorm
rmsnorm(torch.ones(2, 4), torch.ones(4))
assert not [name for name in set(sys.modules) - before if name.startswith("torch.distributed")]
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
