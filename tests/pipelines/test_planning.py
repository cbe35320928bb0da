"""Which kernels get a pipeline, and how the commands treat the back end."""

import json

import pytest

from codegen import driver
from codegen.emit.template_errors import TemplateError
from codegen.emit.templates import PACKAGED, Templates
from codegen.frontend import read_op
from codegen.harness.advice import advice
from codegen.planner import make_plan
from codegen.records.fingerprint import fingerprint
from codegen.report import facts, text
from codegen.tuning.space import space_of
from tests.pipelines.specs import SPECS, attention, built, product
from tests.support import build, only
from tests.support.calling import with_line
from tests.support.command import gencode

PLAIN = "in b: bf16[K, N]\n  out c: bf16[M, N]"
ASKED = with_line(SPECS["matmul"], "backend nvidia = gluon")
UNFIT = {
    "not f16, bf16 or fp8": product(
        "sum(k: a[m, k] * b[k, n])", "in b: f32[K, N]\n  out c: f32[M, N]"
    ),
    "`b` that is no rectangle": product(
        "sum(k: a[m, k] * b[rows[k], n])", f"in rows: i32[K]\n  {PLAIN}"
    ),
    "second operand of a product is computed": product(
        "sum(k: a[m, k] * bf16(abs(b[k, n])))", PLAIN
    ),
    "no product to run beside them": product(
        "sum(k: a[m, k] * b[k, n]) + sum(s: r[m, s, n])", f"in r: bf16[M, 4, N]\n  {PLAIN}"
    ).replace("axis k", "axis s in 4\n      axis k"),
    "in place": product("c[m, n] + sum(k: a[m, k] * b[k, n])", PLAIN.replace("out", "inout")),
    "lacks the rows": attention(more="out t: f32[B, H, D] = 0", store="t[b, h, d] += sum(j: z)"),
}


def explained(spec):
    op = read_op(spec)[0]
    return text.plan(facts.describe(op, make_plan(op)) | {"costs": []})


@pytest.mark.parametrize("reason", UNFIT)
def test_explain_says_why_a_kernel_keeps_its_triton_form(reason):
    (line,) = (x for x in explained(UNFIT[reason]).splitlines() if "in Gluon" in x)
    assert "keeps its Triton form" in line and reason in line


def test_explain_describes_a_pipeline():
    line = "a loader copies q, k, v; two consumers share i, and run arithmetic beside products"
    assert line in explained(SPECS["causal"])


def test_a_spec_asks_for_it_and_is_told_if_nothing_fits():
    assert "from .gluon_kernel import" in built(ASKED).files["__init__.py"]
    assert "gluon" not in built(SPECS["matmul"]).files["__init__.py"] and not built(ASKED).warnings
    assert "gluon_kernel.py" not in built(UNFIT["in place"]).files
    in_vain = built(with_line(UNFIT["in place"], "backend nvidia = gluon"))
    assert [x.code for x in in_vain.warnings] == ["W901"] and "gluon_kernel.py" in in_vain.files


def test_advice_names_the_best_back_end_if_it_gains_over_5_percent():
    times = {("helion", 1): 110.0, ("triton", 1): 104.0, ("gluon", 1): 100.0, ("helion", 2): 9.0}
    said = "Gluon measured 1.10x as fast as Helion: consider `backend nvidia = gluon`"
    assert [advice(times, x) for x in ("helion", "triton", "gluon")] == [said, None, None]


def test_what_the_tuner_may_choose_a_record_may_hold():
    plain = built(SPECS["causal"])
    case = plain.op.benches[0]
    choices = space_of(plain.plan.kernels, case, "sm90", {"attend"}).choices
    config = {knob: values[-1] for (_, knob), values in choices.items()}
    assert {
        "pipelined",
        "turns",
        "beside",
        "group",
        "stages",
    } < config.keys() and "warps" not in config
    entry = {"backend": "gluon", "sizes": case.sizes, "types": case.types, "microseconds": 1.0}
    entry |= {"maths": fingerprint(plain.op), "configs": {"attend": config}}
    record = {"version": 1, "gpus": {"NVIDIA H100": {"arch": "sm90", "entries": [entry]}}}
    with only("gluon"):
        tuned = driver.build(SPECS["causal"], tuning=json.dumps(record))
    assert not tuned.warnings and '"beside": 1' in tuned.files["gluon_kernel.py"]


@pytest.mark.slow
def test_an_edited_template_that_predates_pipelines_is_at_fault_only_if_they_are_asked_for(
    tmp_path,
):
    older = (PACKAGED / "configs.jinja").read_text().replace("{# supports: pipelines #}", "")
    (tmp_path / "configs.jinja").write_text(older)
    files = driver.build(SPECS["matmul"], templates=Templates(tmp_path)).files
    assert files.keys() == build(SPECS["matmul"]).files.keys() - {"gluon_kernel.py"}
    with pytest.raises(TemplateError, match="configs.jinja.*backend nvidia = gluon"):
        driver.build(ASKED, templates=Templates(tmp_path))


@pytest.mark.slow
def test_verify_and_diff_take_it_and_say_when_it_ran_triton(tmp_path, device):
    (spec := tmp_path / "matmul.kdsl").write_text(ASKED)
    done = gencode("verify", spec, "--backend", "gluon")
    assert done.code == 0 and "gluon" in done.out
    assert device.type == "cuda" or "it ran Triton: pipelines need a Hopper GPU" in done.out
    (other := tmp_path / "other.kdsl").write_text(ASKED.replace("= sum(", "= 2 * sum("))
    done = gencode("diff", spec, other, "--backend", "gluon", "--run")
    assert done.code == 0 and "(gluon_kernel.py)" in done.out and "c moved by 1" in done.out
