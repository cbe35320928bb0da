"""The configs that calls would pick on a GPU that need not be there. Nothing is compiled."""

from collections.abc import Sequence

from codegen.driver import Build
from codegen.harness import modules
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

    def configs(case: Case) -> Configs | None:
        try:
            launches = Job.of(build.op, case, "").launches(controls, target.fp8)
            return {name: launch.config for name, launch in launches.items()}
        except (TypeError, ValueError):
            return None

    with controls.using(gpu=(target.name, target.arch, target.sms, target.shared)):
        return list(map(configs, cases))
