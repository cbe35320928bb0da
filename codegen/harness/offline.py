"""Compiles a generated file for a GPU that is not there, and reports what its kernels need.

It takes over Triton's driver and launcher, so it needs a process of its own, in which
TRITON_INTERPRET is not set: use `compile_all`, or call `compile_job` in a worker.
"""

import multiprocessing
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

from codegen.harness import modules
from codegen.harness.warm import Job
from codegen.ir.targets import Target


@dataclass(frozen=True)
class Compiled:
    kernel: str
    config: Mapping[str, int | str]
    shared: int  # bytes
    registers: int
    spills: int  # bytes of stack on NVIDIA, registers on AMD
    assembly: str  # PTX or AMDGCN


Outcome = list[Compiled] | str  # the kernels in launch order, or why there are none


def compile_all(work: Sequence[tuple[Job, Target]]) -> list[Outcome]:
    workers = max(1, min(len(work), len(os.sched_getaffinity(0))))
    context = multiprocessing.get_context("spawn")
    with (
        mock.patch.dict(os.environ, TRITON_INTERPRET="0"),
        ProcessPoolExecutor(workers, context) as pool,
    ):
        return list(pool.map(_outcome, work))


def _outcome(work: tuple[Job, Target]) -> Outcome:
    try:
        return compile_job(*work)
    except Exception as error:  # a kernel's compiler may raise anything
        return f"{type(error).__name__}: {error}"


def compile_job(
    job: Job, target: Target, record: Mapping[str, Any] | None = None
) -> list[Compiled]:
    """Makes the call on tensors without memory. `record` stands in for the tuned configs."""
    import triton

    module = modules.load(job.text)
    controls, gpu = modules.controls(module), (target.name, target.arch, target.sms, target.shared)
    binaries: list[Any] = []
    # Helion cannot lower reductions of meta tensors. Memory that is never touched is free.
    arguments = job.blanks(target.fp8, "cpu" if "helion" in vars(module) else "meta")
    triton.runtime.driver.set_active(_driver(target))
    run = partial(_compile_only, triton.JITFunction.run, target, binaries)
    with (
        controls.using(gpu=gpu, configs=record),
        mock.patch.object(
            triton.JITFunction, "run", lambda *args, **options: run(*args, **options)
        ),
    ):
        modules.entry(module, job.op_name)(*arguments)
        launches = controls.launches(*(arguments[at] for at in job.selecting))
    started = [(name, launch) for name, launch in launches.items() if launch.start]
    return [
        Compiled(name, dict(launch.config), binary.metadata.shared, *usage(binary))
        for (name, launch), binary in zip(started, binaries, strict=True)
    ]


def _driver(target: Target) -> SimpleNamespace:
    from triton.backends.compiler import GPUTarget

    backend = {"amd": ("hip", target.arch), "nvidia": ("cuda", target.generation)}[target.vendor]
    gpu = GPUTarget(*backend, target.warp)
    return SimpleNamespace(
        get_current_target=lambda: gpu,
        get_current_device=lambda: target.arch,
        get_current_stream=lambda device: 0,
    )


def _compile_only(run: Any, target: Target, binaries: list[Any], *args: Any, **options: Any) -> Any:
    """A launch as far as the point where a real one finds that the kernel does not fit."""
    import triton

    binary = run(*args, **options | {"warmup": True})
    if binary.metadata.shared > target.shared:
        raise triton.OutOfResources(binary.metadata.shared, target.shared, "shared memory")
    if not options.get("warmup"):  # that one only looks for spills
        binaries.append(binary)
    return binary


def usage(binary: Any) -> tuple[int, int, str]:
    """The registers, spills and assembly of a compiled kernel."""
    import triton

    from codegen.runtime.vetting import _spills

    def count(pattern: str, text: str) -> int:
        return sum(int(number) for number in re.findall(pattern, text))

    if "amdgcn" in binary.asm:
        text = binary.asm["amdgcn"]
        return count(r"\.vgpr_count:\s+(\d+)", text), _spills(binary), text
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(binary.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return count(r"REG:(\d+)", report), count(r"STACK:(\d+)", report), binary.asm["ptx"]
