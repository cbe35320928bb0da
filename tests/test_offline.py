"""Every example compiles for real GPUs, with a config that fits their shared memory."""

import os
import subprocess
import sys

import pytest

from codegen import driver
from codegen.harness.offline import compile_all
from codegen.harness.warm import Job
from codegen.ir.targets import TARGETS
from tests.support import ROOT, SPECS
from tests.support.calling import example

NAMES = sorted(path.stem for path in SPECS.glob("*.kdsl"))
PLACES = [("triton", "sm90"), ("triton", "gfx942"), ("triton", "gfx950"), ("helion", "sm90")]
WORK = [(name, backend, arch) for name in NAMES for backend, arch in PLACES]
WORK += [("mla_decode", backend, "sm89") for backend in ("triton", "helion")]


@pytest.fixture(scope="module")
def outcomes():
    builds = {name: driver.build_file(SPECS / f"{name}.kdsl") for name in NAMES}

    def job(name, backend):
        op = builds[name].op
        return Job.of(op, op.benches[-1], builds[name].files[f"{backend}_kernel.py"])

    work = [(job(name, backend), TARGETS[arch]) for name, backend, arch in WORK]
    return dict(zip(WORK, compile_all(work), strict=True))


@pytest.mark.xdist_group("offline")  # one worker compiles them all
@pytest.mark.parametrize("name, backend, arch", WORK)
def test_it_compiles_and_fits(outcomes, name, backend, arch):
    kernels = outcomes[name, backend, arch]
    assert not isinstance(kernels, str), kernels
    assert kernels and all(kernel.shared <= TARGETS[arch].shared for kernel in kernels)
    assert all(arch.replace("sm", "sm_") in kernel.assembly for kernel in kernels)


@pytest.mark.xdist_group("offline")
@pytest.mark.parametrize("backend", ["triton", "helion"])
def test_rounding_a_sum_does_not_serialise_its_loop(outcomes, backend, tmp_path):
    import triton

    (kernel,) = (x for x in outcomes["moe", backend, "sm90"] if x.kernel == "expert_up")
    (tmp_path / "kernel.ptx").write_text(kernel.assembly)
    command = [triton.knobs.nvidia.ptxas.path, "-v", "--gpu-name=sm_90a", "kernel.ptx"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "wgmma" in kernel.assembly and "are serialized" not in report.stderr


def test_wide_loads_survive_a_list_of_weights_and_a_size_of_one():
    lora, chunks = (driver.build(example(name)) for name in ("lora", "deltanet_o"))
    as_lists = """
_call_stacked = _call
_table = lambda tensors, base: (tensors[0].new_empty(len(tensors), dtype=torch.int64), 16)
def _call(*args):
    return _call_stacked(*(list(x) if getattr(x, "ndim", 0) == 3 else x for x in args))
"""
    jobs = [
        Job.of(lora.op, lora.op.benches[0], lora.files["triton_kernel.py"] + as_lists),
        Job.of(chunks.op, chunks.op.benches[0], chunks.files["helion_kernel.py"]),
    ]
    listed, single = compile_all([(job, TARGETS["sm90"]) for job in jobs])
    assert "ld.global.b16" not in listed[-1].assembly
    assert "cp.async.ca" not in single[0].assembly  # the copy of under 16 bytes


def test_the_kernels_around_aiter_compile(tmp_path):
    text = driver.build_file(SPECS / "mla_decode.kdsl").files["aiter_kernel.py"]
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
