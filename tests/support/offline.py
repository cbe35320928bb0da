"""What a generated file would do on a GPU that is not there."""

import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from unittest import mock

from codegen.harness import modules
from codegen.harness.offline import compile_job
from codegen.harness.warm import Job
from codegen.ir.targets import TARGETS


def job_for(build, backend, bench=-1):
    return Job.of(build.op, build.op.benches[bench], build.files[f"{backend}_kernel.py"])


def planned(job, arch):
    """Each kernel's launch, with its first choice of config. Nothing is compiled."""
    target = TARGETS[arch]
    controls = modules.controls(modules.load(job.text))
    with controls.using(gpu=(target.name, target.arch, target.sms, target.shared)):
        return job.launches(controls, target.fp8)


@cache
def compiled(job, arch):
    """The kernels that a call launches, as Triton compiles them."""
    with mock.patch.dict(os.environ, TRITON_INTERPRET="0"):
        return _compiler().submit(compile_job, job, TARGETS[arch]).result()


@cache
def _compiler():
    """One process serves every test, since starting it takes as long as many a compile."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), gc.freeze)
