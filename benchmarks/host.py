"""Times the CPU's share of calls outside a CUDA graph: `python -m benchmarks.host`."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from threading import Barrier, Lock
from typing import Any

import torch

from benchmarks.results import ROOT
from codegen.harness import modules, timing

_COMPILE_SECONDS = 180
_Figures = Iterator[tuple[str, float]]  # what was timed, and microseconds


def _tensor(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def _steady_us(function: Callable[..., Any], *arguments: Any) -> float:
    call = partial(function, *arguments)
    for _ in range(3):
        call()
    return timing.host_us(call)


def _resized_us(function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> float:
    """The median of calls whose sizes are each met for the first time."""
    times = []
    for arguments in calls:
        start = time.perf_counter()
        function(*arguments)
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times)


def _rmsnorm(rmsnorm: Callable[..., Any], odd: int) -> _Figures:
    x, weight = _tensor(1280, 1024), _tensor(1024)
    yield "rmsnorm", _steady_us(rmsnorm, x, weight)
    calls = [(x[:rows], weight) for rows in range(1026 - odd, 1280, 2)]
    yield "rmsnorm, new size", _resized_us(rmsnorm, calls)


def _attention(attention: Callable[..., Any], odd: int) -> _Figures:
    yield "attention", _steady_us(attention, *(_tensor(1, 4, 1280, 64) for _ in "qkv"))
    calls = [[_tensor(1, 4, length, 64) for _ in "qkv"] for length in range(1154 - odd, 1280, 2)]
    yield "attention, new size", _resized_us(attention, calls)


def _moe(moe: Callable[..., Any], odd: int, listed: bool) -> _Figures:
    routed = [_tensor(32, 256, 256) for _ in range(3)]
    weights = [[x.clone() for x in w] for w in routed] if listed else routed
    shared = [_tensor(256, 256) for _ in range(3)]
    us = _steady_us(moe, _tensor(64, 256), _tensor(32, 256), *weights, *shared)
    yield "moe, 96 listed weights" if listed else "moe", us


_JOBS: list[tuple[str, Callable[[Callable[..., Any], int], _Figures]]] = [
    ("rmsnorm", _rmsnorm),
    ("attention", _attention),
    ("moe", partial(_moe, listed=False)),
    ("moe", partial(_moe, listed=True)),
]


def _lines(backend: str, job: int, compiled: Barrier, turn: Lock) -> str:
    """Compiles on odd sizes beside the other jobs, and then times even ones alone."""
    name, measure = _JOBS[job]
    module = modules.load_file(ROOT / "generated" / name / f"{backend}_kernel.py")
    list(measure(modules.entry(module, name), 1))
    compiled.wait()
    with turn:
        figures = list(measure(modules.entry(module, name), 0))
    return "\n".join(f"{what:24} {backend:7} {us:7.1f}" for what, us in figures)


def main() -> int:
    """Each job has a process of its own, since compiling takes nearly all the time."""
    if not torch.cuda.is_available():
        print("timing needs a GPU", file=sys.stderr)
        return 1
    work = [(backend, job) for backend in ("triton", "helion") for job in range(len(_JOBS))]
    print(f"{torch.cuda.get_device_name():32} {'µs':>7}")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(work), context) as pool:
        shared = manager.Barrier(len(work), timeout=_COMPILE_SECONDS), manager.Lock()
        for lines in [pool.submit(_lines, *job, *shared) for job in work]:
            print(lines.result(), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
