"""Shared memory, registers and spills, from compiling for GPUs that need not be there."""

from collections.abc import Sequence

from codegen.driver import Build
from codegen.harness import offline
from codegen.harness.warm import Job
from codegen.ir.backends import BACKENDS
from codegen.ir.op import Case
from codegen.ir.targets import TARGETS
from codegen.report.facts import Facts


def compile_for(build: Build, case: Case, archs: Sequence[str]) -> list[Facts]:
    """Compiles the planner's choice for each architecture, with the config of a real call."""
    backends = [_backend(build, arch) for arch in archs]
    work = [
        (Job.of(build.op, case, build.files[BACKENDS[backend].filename]), TARGETS[arch])
        for arch, backend in zip(archs, backends, strict=True)
    ]
    return [
        {
            "arch": arch,
            "backend": backend,
            "shared_limit": TARGETS[arch].shared,
            "spill_unit": "registers" if TARGETS[arch].vendor == "amd" else "bytes",
            "problem": outcome.strip() if isinstance(outcome, str) else None,
            "kernels": [] if isinstance(outcome, str) else list(map(_usage, outcome)),
        }
        for arch, backend, outcome in zip(archs, backends, offline.compile_all(work), strict=True)
    ]


def _backend(build: Build, arch: str) -> str:
    """A library's kernels cannot be compiled here, so our own Triton stands in for them."""
    return BACKENDS[build.plan.choices[TARGETS[arch].vendor].backend].kernels


def _usage(compiled: offline.Compiled) -> Facts:
    return {
        "name": compiled.kernel,
        "config": dict(compiled.config),
        "shared": compiled.shared,
        "registers": compiled.registers,
        "spills": compiled.spills,
    }
