"""The configs that calls would pick on a GPU that need not be there. Nothing is compiled."""

from collections.abc import Sequence

import torch

from codegen.driver import Build
from codegen.harness import modules
from codegen.harness.inputs import torch_dtype
from codegen.harness.warm import Job
from codegen.ir.backends import BACKENDS
from codegen.ir.op import Case
from codegen.ir.targets import TARGETS
from codegen.planner.work import Configs


def picked(build: Build, cases: Sequence[Case], arch: str) -> list[Configs | None]:
    """For each case. None where the GPU cannot run it."""
    target = TARGETS[arch]
    backend = BACKENDS[BACKENDS[build.plan.choices[target.vendor].backend].kernels]
    controls = modules.controls(modules.load(build.files[backend.filename]))

    def dtype(name: str) -> torch.dtype:
        own = name == "fp8" and target.fp8
        return getattr(torch, own) if own else torch_dtype(name, torch.device("cpu"))

    def configs(case: Case) -> Configs | None:
        job = Job.of(build.op, case, "")
        tensors = (
            torch.empty(x[0], dtype=dtype(x[1]), device="meta") if isinstance(x, tuple) else x
            for x in (job.arguments[at] for at in job.selecting)
        )
        try:
            return {name: launch.config for name, launch in controls.launches(*tensors).items()}
        except (TypeError, ValueError):
            return None

    with controls.using(gpu=(target.name, target.arch, target.sms, target.shared)):
        return list(map(configs, cases))
