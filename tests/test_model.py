"""The configs that the cost model chooses, and what a launch does with one that spills."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import triton

from benchmarks.results import spec_path
from codegen import driver
from codegen.harness.warm import Job
from codegen.ir.op import Case
from codegen.records import format as records
from codegen.records.fingerprint import fingerprint
from codegen.runtime import vetting
from tests.support.calling import with_line
from tests.support.offline import compiled, planned

MATMUL = {"M": 4096, "K": 4096, "N": 4096}


def job(name, sizes, text=None, tuning=None):
    build = driver.build(text or spec_path(name).read_text(), tuning=tuning)
    case = Case(sizes, {type.name: type.options[0] for type in build.op.types})
    return Job.of(build.op, case, build.files["triton_kernel.py"])


def first_launch(name, arch="sm90", **sizes):
    return next(iter(planned(job(name, sizes), arch).values()))


@pytest.mark.parametrize(
    "name, sizes, measured",
    [
        ("matmul", MATMUL, {"tile m": 128, "tile n": 256, "warps": 8, "tma": 1, "persistent": 1}),
        ("attention", {"B": 2, "H": 8, "T": 4096, "D": 256}, {"tile i": 64, "tile j": 64}),
        ("deltanet_h", {"B": 4, "T": 2048, "H": 16, "K": 128, "V": 128}, {"warps": 4}),
        ("rmsnorm", {"M": 4096, "N": 7168}, {"tile n": 8192}),
        ("column_sum", {"M": 256, "N": 65536}, {"tile n": 64, "split m": 1}),
        ("mla_decode", {"B": 4, "H": 16, "D": 576, "N": 2**15}, {"tile hd": 16, "split t": 32}),
    ],
)
def test_the_model_chooses_what_was_fastest_on_an_h100(name, sizes, measured):
    assert measured.items() <= first_launch(name, **sizes).config.items()


def test_later_configs_need_ever_less_shared_memory():
    launch = first_launch("matmul", "gfx942", **MATMUL)
    found = [launch.config, *launch.like.choices]
    needs = [launch.shape(config).staged * config["stages"] for config in found]
    assert needs == sorted(set(needs), reverse=True) and needs[0] <= 65536
    assert (found[-1]["stages"], found[-1]["tile m"], found[0]["tma"]) == (1, 16, 0)


@pytest.mark.parametrize("tile, agrees", [(128, True), (16, False)])
def test_a_record_serves_other_sizes_only_if_the_model_agrees(tile, agrees):
    op = driver.build(spec_path("matmul").read_text()).op
    config = {"tile m": tile, "tile n": 2 * tile, "tile k": 64, "warps": 8, "stages": 4}
    config |= {"group": 4, "tma": 1, "persistent": 1}
    entry = records.Entry(
        "a GPU", "sm90", "triton", MATMUL, {"X": "f16"}, fingerprint(op), {"multiply": config}, 1
    )
    record = records.parse('{"version": 1, "gpus": {}}', op).dump([entry])

    def group(rows):
        tuned = job("matmul", MATMUL | {"M": rows}, tuning=record)
        return planned(tuned, "sm90")["multiply"].config["group"]

    assert (group(4096), group(8192)) == (4, 4 if agrees else 8)


@pytest.mark.parametrize("registers, gives_way", [(70, True), (2, False)])
def test_a_config_that_spills_gives_way_unless_the_spill_costs_less(registers, gives_way):
    text = with_line(spec_path("matmul").read_text(), "schedule multiply { persistent = 0 }")
    launch, runs = planned(job("matmul", MATMUL, text), "sm90")["multiply"], []

    def run(warmup):
        runs.append(warmup)
        return SimpleNamespace(asm={"amdgcn": f".vgpr_spill_count: {registers}"})

    with pytest.raises(triton.OutOfResources):
        vetting._Vetted(SimpleNamespace(run=run), launch.config).run(warmup=False)
    after = next(launch.like.choices)
    held = [launch.shape(config).held / config["warps"] for config in (launch.config, after)]
    assert runs == [True] and (held[1] < held[0]) == gives_way


@pytest.mark.parametrize("rows", [1, 16, 64])
def test_a_thin_product_of_4_bit_weights_gets_the_plain_instructions(rows):
    config = first_launch("w4a16", M=rows, K=4096, N=4096).config
    assert (config["warps"] == 2) == (config["tile n"] == 32) == (rows <= 16)


def test_long_rows_get_all_threads_and_are_still_shared_if_they_are_few():
    config = first_launch("rmsnorm", M=1024, N=32768).config
    assert [config[x] for x in ("tile m", "tile n", "warps")] == [1, 8192, 32]
    assert "normalise_wide" in planned(job("rmsnorm", {"M": 32, "N": 131072}), "sm90")


def test_a_persistent_grid_is_the_first_thing_given_up_for_a_spill():
    launch = first_launch("matmul", **MATMUL)
    launch.config.spills = 70
    assert launch.config["persistent"] and next(launch.like.choices) == launch.config | {
        "persistent": 0
    }


def test_a_default_gives_way_when_the_compiled_kernel_spills():
    text = with_line(spec_path("rmsnorm").read_text(), "schedule normalise { tile m = 4 }")
    plain = job("rmsnorm", {"M": 2048, "N": 16384}, text)
    # With a model that sees too few registers, the first choice holds four whole rows.
    blind = replace(plain, text=plain.text + '\n_FIT["moved"] /= 10\n')
    assert planned(blind, "sm90")["normalise"].config["tile n"] == 16384
    (kernel,) = compiled(blind, "sm90")
    assert kernel.spills == 0 and kernel.config["tile n"] < 16384


@pytest.mark.slow
@pytest.mark.parametrize("batch, heads, tokens", [(32, 128, 2**17), (4, 16, 4096)])
def test_a_small_spill_does_not_cost_a_product_its_rows(batch, heads, tokens):
    sizes = {"B": batch, "H": heads, "D": 576, "N": tokens}
    parts, _ = compiled(job("mla_decode", sizes), "sm90")
    assert parts.config["tile t"] == 64 and parts.spills <= 64


def test_a_pinned_tile_gives_way_if_triton_takes_none_so_large():
    text = """op outer {
      in x: f32[N]
      out y: f32[N, N]
      kernel k { parallel m in N by 2048, n in N by 2048 { y[m, n] = x[m] * x[n] } }
    }"""
    config = planned(job("outer", {"N": 4096}, text), "sm90")["k"].config
    assert config["tile m"] * config["tile n"] == 2**20


@pytest.mark.slow
def test_the_shipped_constants_choose_well_at_shapes_that_they_were_not_fitted_to():
    from statistics import geometric_mean

    from benchmarks.model import fit

    problems = [problem for problem in fit.read(fit.SWEEP) if problem.held_out]
    assert geometric_mean(problem.regret() for problem in problems) < 1.1
