"""Compiles kernels on all cores, so that later calls find them in Triton's disk cache."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import torch

from codegen.harness import modules
from codegen.harness.inputs import torch_dtype
from codegen.ir.cost import extents_of, member_sizes, per_item, with_members
from codegen.ir.maths import Tensor
from codegen.ir.op import Case, Op

# Starting workers takes about as long as compiling this many files.
_FEWEST_JOBS = 4


@dataclass(frozen=True)
class Job:
    """One call of a generated file. A tensor is given by its shape and type, and a list of any
    shapes by a shape for each tensor."""

    text: str
    op_name: str
    arguments: tuple[tuple[tuple[Any, ...], str] | bool | int | float | None, ...]
    selecting: tuple[int, ...]  # the places of those that `launches` takes

    @classmethod
    def of(cls, op: Op, case: Case, text: str) -> "Job":
        case = with_members(op, case)
        arguments = (
            None
            if param.name in case.absent
            else (_shape(param, case), param.type.resolve(case.types))
            if isinstance(param, Tensor)
            else case.scalars.get(param.name, None if param.default else 1)
            for param in op.params
        )
        return cls(text, op.name, tuple(arguments), tuple(map(op.params.index, op.selecting)))

    def blanks(self, fp8: str | torch.dtype | None, device: str = "meta") -> list[Any]:
        """The arguments, with tensors that hold nothing. `fp8` is the GPU's flavour."""

        def tensor(shape: tuple[int, ...], name: str) -> torch.Tensor:
            own = name == "fp8" and (getattr(torch, fp8) if isinstance(fp8, str) else fp8)
            dtype = own or torch_dtype(name, torch.device("cpu"))
            return torch.empty(shape, dtype=dtype, device=device)

        return self._made(tensor)

    def launches(self, controls: Any, fp8: str | torch.dtype | None) -> Any:
        """What a file's `__gencode__` plans for this call."""
        blanks = self.blanks(fp8)
        return controls.launches(*(blanks[at] for at in self.selecting))

    def zeros(self, device: torch.device) -> list[Any]:
        """The arguments, with tensors of zeros."""

        def zeros(shape: tuple[int, ...], type_name: str) -> Any:
            return torch.zeros(shape, dtype=torch_dtype(type_name, device), device=device)

        return self._made(zeros)

    def run(self, device: torch.device) -> None:
        modules.entry(modules.load(self.text), self.op_name)(*self.zeros(device))

    def _made(self, tensor: Callable[[tuple[int, ...], str], Any]) -> list[Any]:
        def made(shape: tuple[Any, ...], type_name: str) -> Any:
            if shape and isinstance(shape[0], tuple):
                return [tensor(member, type_name) for member in shape]
            return tensor(shape, type_name)

        return [made(*x) if isinstance(x, tuple) else x for x in self.arguments]


def _shape(tensor: Tensor, case: Case) -> tuple[Any, ...]:
    sizes = member_sizes(tensor.sizes, case) if tensor.sizes else ()
    return tuple((size // per_item(tensor, case),) for size in sizes) or extents_of(tensor, case)


def compile_cases(
    op: Op, cases: Iterable[Case], texts: Iterable[str], device: torch.device
) -> None:
    """Compiles each file for each case, where that saves time."""
    texts = list(texts)
    jobs = [Job.of(op, case, text) for case in cases for text in texts]
    if device.type == "cuda" and len(jobs) >= _FEWEST_JOBS:
        compile_jobs(jobs, device)


def compile_jobs(jobs: Sequence[Job], device: torch.device) -> None:
    """A job that fails is passed over: its error comes again when the kernel is really called."""
    workers = min(len(jobs), len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        wait([pool.submit(_work, job, device) for job in jobs])


def _work(job: Job, device: torch.device) -> None:
    try:
        job.run(device)
    finally:
        torch.cuda.empty_cache()
