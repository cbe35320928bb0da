"""Every pipeline compiles for sm90 into the loop that it is meant to be."""

import re
import subprocess
from dataclasses import replace

import pytest
import triton

from codegen.harness.warm import Job
from codegen.ir.pipeline import Pipeline
from codegen.ir.targets import TARGETS
from tests.pipelines.specs import SPECS, built, with_test
from tests.pipelines.turned import Turned
from tests.support import example_build
from tests.support.offline import compiled, job_for, planned

pytestmark = pytest.mark.xdist_group("offline")
slow = pytest.mark.slow


def pipelines(build, bench=-1):
    kernels = compiled(job_for(build, "gluon", bench), "sm90")
    return [kernel for kernel in kernels if "setmaxnreg" in kernel.assembly]


def assembled(kernel, folder):
    """What ptxas says of a kernel, and its machine code."""
    tools, ptx, cubin = triton.knobs.nvidia, folder / "kernel.ptx", folder / "kernel.cubin"
    ptx.write_text(kernel.assembly)
    command = [tools.ptxas.path, "-v", "--gpu-name=sm_90a", ptx, "-o", cubin]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return said, subprocess.check_output([tools.cuobjdump.path, "-sass", cubin], text=True)


def loops_of_dots(code):
    """The instructions of each innermost one."""
    lines = {int(at, 16): text for at, text in re.findall(r"/\*(\w{4,5})\*/ +(.*?);", code)}
    jumps = ((re.match(r"@.* BRA .*0x(\w+)", text), at) for at, text in lines.items())
    spans = [range(int(jump[1], 16), at) for jump, at in jumps if jump]
    texts = {span: "\n".join(lines[at] for at in span[::16]) for span in spans}
    spans = [span for span in spans if "GMMA" in texts[span]]
    return [texts[x] for x in spans if not any(y != x and y.start in x for y in spans)]


def assert_sound(kernel, folder, serial=False):
    """What the roles have in common may wait on the stack, but a loop of dots hardly goes there."""
    said, code = assembled(kernel, folder)
    assert kernel.shared <= TARGETS["sm90"].shared and kernel.spills <= 128
    loops = loops_of_dots(code)
    assert len(loops) >= 2
    assert all(100 * len(re.findall("STL|LDL", loop)) < loop.count("\n") for loop in loops)
    assert "UTMALDG" in code and (serial or not re.search(r"C75\d\d", said))
    return code


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x != "matmul")) for x in SPECS])
def test_the_first_config_fits_and_its_dots_stay_asynchronous(name, tmp_path):
    build = built(SPECS[name])
    (kernel,) = pipelines(build)
    assert_sound(kernel, tmp_path)
    first = planned(job_for(build, "gluon"), "sm90")[kernel.kernel].config
    assert kernel.config in (first, first | {"stages": first["stages"] - 1})


@slow
@pytest.mark.parametrize(
    "name", ["attention", "attention_varlen", "matmul", "moe", "lora", "linear_cross_entropy"]
)
def test_every_pipeline_of_an_example_and_of_its_backward_pass(name, tmp_path):
    forward = example_build(name, trained=True)
    for build in forward, *([forward.backward()] if forward.backward else []):
        fitting = {x.kernel.name for x in build.plan.kernels if isinstance(x.pipeline, Pipeline)}
        kernels = pipelines(build, 0) if fitting else []
        assert bool(kernels) == bool(fitting)
        for kernel in kernels:
            # ptxas waits after each dot if a test of i64 picks the total, as in this one.
            assert_sound(kernel, tmp_path, serial=kernel.kernel == "score_grad_x_slab_7")


@slow
@pytest.mark.parametrize("name", ["matmul", "part of k", "rectified"])
def test_matrices_that_lie_by_columns(name, tmp_path):
    (kernel,) = compiled(Turned(**vars(job_for(built(SPECS[name]), "gluon"))), "sm90")
    assert_sound(kernel, tmp_path)


@slow
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("attention", "B = 1, H = 1, T = 1, D = 8"),
        ("attention_varlen", "B = 1, T = 90, H = 2, KH = 1, D = 16, window = 20, want_lse = true"),
        ("matmul", "M = 1, K = 8, N = 8"),
    ],
)
def test_the_smallest_sizes_compile(name, line):
    """Triton compiles in an argument that is 1."""
    build = built(with_test(name, line))
    job = Job.of(build.op, build.op.tests[0], build.files["gluon_kernel.py"])
    assert ["setmaxnreg" in kernel.assembly for kernel in compiled(job, "sm90")] == [True]


@slow
def test_a_softmax_runs_while_the_second_dot_does(tmp_path):
    (kernel,) = pipelines(built(SPECS["causal"]))
    code = assert_sound(kernel, tmp_path)
    beside = re.findall(r"DEPBAR.LE gsb0, 0x1(.*?)DEPBAR.LE gsb0, 0x0", code, re.DOTALL)
    assert not kernel.spills
    assert len(beside) == 4 and all(text.count("MUFU.EX2") >= 64 for text in beside)


@pytest.mark.parametrize("arch", ["sm80", pytest.param("sm100", marks=slow)])
def test_another_architecture_gets_tritons_config(arch):
    build = example_build("matmul")
    ours, plain = (planned(job_for(build, x), arch)["multiply"] for x in ("gluon", "triton"))
    assert ours.config == plain.config


@slow
@pytest.mark.parametrize(
    ("old", "new"),
    [('startswith("3.6.")', 'startswith("3.5.")'), ("arange convert_layout", "arange renamed")],
)
def test_a_triton_whose_gluon_differs_compiles_the_triton_form(old, new):
    job = job_for(built(SPECS["matmul"]), "gluon")
    assert old in job.text
    (kernel,) = compiled(replace(job, text=job.text.replace(old, new)), "sm90")
    assert "pipelined" not in kernel.config and "setmaxnreg" not in kernel.assembly
