"""Every example compiles for real GPUs, with a config that fits their shared memory."""

import os
import subprocess
import sys

import pytest

from codegen.harness.warm import Job
from codegen.ir.targets import TARGETS
from tests.support import NAMES, ROOT, build, example_build
from tests.support.calling import example, with_line
from tests.support.offline import compiled, job_for, planned
from tests.support.ptx import overwritten_operands

pytestmark = pytest.mark.xdist_group("offline")  # one process compiles for them all

PLACES = [("triton", "sm90"), ("triton", "gfx942"), ("triton", "gfx950"), ("helion", "sm90")]
WORK = [(name, backend, arch) for name in NAMES for backend, arch in PLACES]
WORK += [("mla_decode", backend, "sm89") for backend in ("triton", "helion")]

# Each kind of kernel once, and each place at least once. The rest are slow.
QUICK = {
    *((name, "triton", "sm90") for name in ("attention", "mla_decode", "rmsnorm", "w4a16")),
    ("matmul", "triton", "gfx942"),
    ("deltanet_h", "triton", "gfx950"),
    ("matmul", "helion", "sm90"),
}


@pytest.mark.parametrize(
    "name, backend, arch",
    [pytest.param(*work, marks=[pytest.mark.slow] * (work not in QUICK)) for work in WORK],
)
def test_it_compiles_and_its_first_config_fits(name, backend, arch):
    """A config that did not fit would cost a compile, and then give way to a smaller one."""
    job = job_for(example_build(name), backend)
    kernels, launches = compiled(job, arch), planned(job, arch)
    assert kernels and all(kernel.config == launches[kernel.kernel].config for kernel in kernels)
    assert all(arch.replace("sm", "sm_") in kernel.assembly for kernel in kernels)
    assert not any(overwritten_operands(kernel.assembly) for kernel in kernels)


@pytest.mark.slow
@pytest.mark.parametrize("backend, arch", PLACES)
@pytest.mark.parametrize("name", [x for x in NAMES if example(x) != example(x, trained=True)])
def test_a_backward_pass_compiles(name, backend, arch):
    assert compiled(job_for(example_build(name, trained=True).backward(), backend), arch)


def test_a_config_that_does_not_fit_gives_way_to_a_smaller_one():
    greedy = "schedule multiply { tile m = 64, tile n = 64, tile k = 64, stages = 6 }"
    job = job_for(build(with_line(example("matmul"), greedy)), "triton", 0)
    (kernel,) = compiled(job, "gfx942")
    assert planned(job, "gfx942")["multiply"].config["stages"] == 6
    assert kernel.config["stages"] < 6 and kernel.shared <= TARGETS["gfx942"].shared


@pytest.mark.slow_on_helion
@pytest.mark.parametrize("backend", ["triton", "helion"])
def test_rounding_a_sum_does_not_serialise_its_loop(backend, tmp_path):
    import triton

    kernels = compiled(job_for(example_build("moe"), backend), "sm90")
    (kernel,) = (x for x in kernels if x.kernel == "expert_up")
    (tmp_path / "kernel.ptx").write_text(kernel.assembly)
    command = [triton.knobs.nvidia.ptxas.path, "-v", "--gpu-name=sm_90a", "kernel.ptx"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "wgmma" in kernel.assembly and "are serialized" not in report.stderr


@pytest.mark.slow
def test_wide_loads_survive_a_list_of_weights_and_a_size_of_one():
    lora, chunks = (build(example(name)) for name in ("lora", "deltanet_o"))
    as_lists = """
_call_stacked, _launcher_stacked = _call, _launcher
_listed = lambda args: (list(x) if getattr(x, "ndim", 0) == 3 else x for x in args)
_table = lambda tensors, base: (tensors[0].new_empty(len(tensors), dtype=torch.int64), 16)
_call = lambda *args: _call_stacked(*_listed(args))
_launcher = lambda *args: _launcher_stacked(*_listed(args))
"""
    jobs = [
        Job.of(lora.op, lora.op.benches[0], lora.files["triton_kernel.py"] + as_lists),
        Job.of(chunks.op, chunks.op.benches[0], chunks.files["helion_kernel.py"]),
    ]
    listed, single = (compiled(job, "sm90") for job in jobs)
    assert "ld.global.b16" not in listed[-1].assembly
    assert "cp.async.ca" not in single[0].assembly  # the copy of under 16 bytes


@pytest.mark.slow
def test_the_kernels_around_aiter_compile(tmp_path):
    text = example_build("mla_decode").files["aiter_kernel.py"]
    (path := tmp_path / "aiter_kernel.py").write_text(text, encoding="utf-8")
    result = subprocess.run(
        [sys.executable, ROOT / "tests" / "aiter_double" / "compile_helpers.py", path],
        env=os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    rows = [line.split() for line in result.stdout.splitlines()]
    assert len(rows) == 12 and all(int(used) <= TARGETS[arch].shared for arch, _, used in rows)
