"""Tries one candidate, in a worker process: compiles it, then times it and checks it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from codegen.frontend import read_op
from codegen.gradients import training
from codegen.harness import device as devices
from codegen.harness import modules, timing
from codegen.harness.checker import Checker
from codegen.harness.inputs import arguments, make_inputs, selecting
from codegen.harness.offline import usage
from codegen.ir.cost import op_cost
from codegen.ir.walk import stores
from codegen.tuning.space import Configs

_MOST_SPILLED = 400  # bytes a thread; a little spilling can pay
_MOST_HELD = 256  # accumulator elements a thread: more cannot be in registers
_KEPT_BYTES = 2**28  # of the inputs of other cases, which a worker may come back to
_REPEATS = 4
_WORTH_CHECKING = 0.99
# A mode that rounds more than the spec's first must leave room for inputs unlike the sample.
_ROUNDER_SHARE = 0.8


@dataclass(frozen=True)
class Subject:
    """One `bench` line of a spec."""

    path: Path
    text: str
    reference: str
    bench: int
    backward: bool = False  # of its derived backward pass


@dataclass(frozen=True)
class Trial:
    subject: Subject
    source: str  # the generated file
    kernels: tuple[str, ...]  # those that are timed
    configs: Configs  # empty for the model's


@dataclass(frozen=True)
class Outcome:
    """A candidate is `accepted` once it has been checked. One that cannot win is only timed."""

    configs: Configs
    microseconds: float | None = None
    accepted: bool = False
    problem: str = ""


class _Pruned(Exception):
    pass


class _Bench:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.op = subject, read_op(subject.text, path=subject.path)[0]
        self.op = training(self.op).backward if subject.backward else self.op
        self.case = self.op.benches[subject.bench]
        self.inputs = make_inputs(self.op, self.case, subject.path, devices.prepare())
        self.bytes = op_cost(self.op, self.case).bytes
        self.arguments = arguments(self.op, self.inputs)

    @cached_property
    def checker(self) -> Checker:
        return Checker(self.op, self.case, self.subject.reference, self.inputs)


_benches: dict[Subject, _Bench] = {}
_load = lru_cache(maxsize=8)(modules.load)


def attempt(trial: Trial, take_turn: Callable[[], float], end_turn: Callable[[], None]) -> Outcome:
    """The GPU is used only in a turn. Taking one returns the time that the candidate must beat."""
    devices.prepare()
    if trial.subject not in _benches:
        take_turn()
        while sum(bench.bytes for bench in _benches.values()) > _KEPT_BYTES:
            del _benches[max(_benches, key=lambda subject: _benches[subject].bytes)]
        _benches[trial.subject] = _Bench(trial.subject)
        _release()
        end_turn()
    bench, module = _benches[trial.subject], _load(trial.source)
    named: Configs = {name: {} for name in trial.kernels}  # it decides on a wide form
    with modules.controls(module).using(configs=named | trial.configs):
        try:
            configs, launches = _compile(bench, module, trial)
        except _Pruned as reason:
            return Outcome(trial.configs, problem=str(reason))
        best = take_turn()
        try:
            return _measure(bench, module, configs, launches, best)
        finally:
            _release()


def _release() -> None:
    """Leaves the GPU idle, and its memory to the other workers."""
    if devices.prepare().type == "cuda":
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def _compile(bench: _Bench, module: Any, trial: Trial) -> tuple[Configs, dict[str, Any]]:
    """Compiles the candidate's kernels without running any."""
    import triton

    planned = modules.controls(module).launches(*selecting(bench.op, bench.arguments))
    launches = {name: planned[name] for name in trial.kernels}
    gpu, run = next(iter(launches.values())).gpu, triton.JITFunction.run
    for launch in launches.values() if trial.configs else ():
        shape, config = launch.shape(launch.config), launch.config
        if not config.get("pipelined") and (
            shape.held > _MOST_HELD * 32 * config["warps"]
            or shape.staged * (config["stages"] - 1) > gpu.shared
        ):
            raise _Pruned("too large to compile")

    def compile_only(kernel: Any, *args: Any, **options: Any) -> Any:
        binary = run(kernel, *args, **options | {"warmup": True})
        mine = trial.configs and any(f"_{name}_" in f"{binary.name}_" for name in trial.kernels)
        if binary.metadata.shared > gpu.shared:
            if mine:
                raise _Pruned("too much shared memory")
            raise triton.OutOfResources(binary.metadata.shared, gpu.shared, "shared memory")
        if mine and usage(binary)[1] > _MOST_SPILLED:
            raise _Pruned("spills registers")
        return binary

    with mock.patch.object(triton.JITFunction, "run", compile_only):
        modules.entry(module, bench.op.name)(*bench.arguments)
    return {name: dict(launch.config) for name, launch in launches.items()}, launches


@contextmanager
def recording(launches: Iterable[Any]) -> Iterator[list[Callable[[], None]]]:
    """Gives a list that gains a call for each start of these launches, which repeats it."""
    calls: list[Callable[[], None]] = []

    def record(start: Callable[..., None], *args: Any) -> None:
        calls.append(partial(start, *args))
        start(*args)

    with ExitStack() as stack:
        for launch in (launch for launch in launches if launch.start):
            stack.enter_context(mock.patch.object(launch, "start", partial(record, launch.start)))
        yield calls


def _measure(
    bench: _Bench, module: Any, configs: Configs, launches: dict[str, Any], best: float
) -> Outcome:
    with recording(launches.values()) as calls:
        modules.entry(module, bench.op.name)(*bench.arguments)

    def replay() -> None:
        for call in calls:
            call()

    microseconds = _time(replay, 0.014)
    if microseconds < best * _WORTH_CHECKING:
        microseconds = _time(replay, 0.04)  # the first figure may have been luck
    if microseconds >= best * _WORTH_CHECKING:
        return Outcome(configs, microseconds)
    problem = _check(bench, module, configs)
    return Outcome(configs, microseconds, not problem, problem)


def _time(call: Callable[[], None], seconds: float) -> float:
    if devices.prepare().type == "cuda":
        return timing.graph_us(call, seconds)
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


def _check(bench: _Bench, module: Any, configs: Configs) -> str:
    """Why a candidate may not be kept, or nothing."""
    op, results = bench.op, bench.checker.run(module)
    report = bench.checker.compare(results)
    if not report.passed:
        return report.problems[0]
    first = {f"precision {line.name}": line.modes[0] for line in op.precisions}
    rounder = any(first.get(knob, x) != x for c in configs.values() for knob, x in c.items())
    if rounder and report.share > _ROUNDER_SHARE:
        return f"its precision uses {report.share:.2f} of the tolerance"
    if any(store.add for kernel in op.kernels for store in stores(kernel)):
        return ""  # atomics add in any order
    for _ in range(_REPEATS):
        again = bench.checker.run(module)
        if not all(torch.equal(_bits(again[name]), _bits(x)) for name, x in results.items()):
            return "two runs gave different bits"
    return ""


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().flatten().view(torch.uint8)
