"""A process that compiles some rows' kernels, then measures their cells when it is asked to.

It measures what it compiled, since much of Helion's work is cached only in memory.
"""

import contextlib
import copy
import gc
import importlib.metadata
import math
import time
import warnings
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from multiprocessing.connection import Connection
from typing import Any

import torch

from benchmarks import peers, recurrent, suites, training
from benchmarks.results import RECURRENT, TRAINED, Cell
from benchmarks.suites import Column, Options, Ours, Peer
from codegen.harness import device as devices
from codegen.harness import modules, timing
from codegen.harness.built import summarise
from codegen.harness.checker import Checker, Report
from codegen.harness.gradients import floats
from codegen.harness.inputs import Inputs, arguments, make_inputs
from codegen.harness.warm import Job

RowKey = tuple[str, int]  # a suite, and the number of one of its cases

_LIBRARIES = ("torch", "triton", "helion", "fla-core", "flashinfer-python")
_MOST_GAP = 2e-2  # in relative L2: twice the tolerance of bf16, since both sides round
_MOST_ERROR = 1e-2  # of a recurrence, against its reference
_module = cache(modules.load)


def serve(pipe: Connection, options: Options, rows: Sequence[RowKey]) -> None:
    """Sends the setup once `rows` are compiled. Then answers each (row, column) with a Cell and
    whether the process is still fit for use, and each None, after freeing its memory, with None.
    """
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    device = devices.prepare()
    for key in rows:
        with contextlib.suppress(torch.OutOfMemoryError):  # the other workers hold memory too
            _Bench(key, options, device).warm()
        if not _release(device):
            return
    pipe.send(_setup(device))
    bench = None
    with contextlib.suppress(EOFError):
        while True:
            request = pipe.recv()
            if request is None:
                bench = None
                _release(device)
                pipe.send(None)
                continue
            bench = bench or _Bench(request[0], options, device)
            pipe.send((bench.measure(request[1]), _release(device)))


def _release(device: torch.device) -> bool:
    """Gives back unused memory. False after a fault that breaks all later use of the GPU."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
    except RuntimeError:
        return False
    return True


def _setup(device: torch.device) -> str:
    parts = [devices.describe(device)]
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            parts.append(f"{name} {importlib.metadata.version(name)}")
    return ", ".join(parts)


class _Bench:
    """One row: a spec at one case."""

    def __init__(self, key: RowKey, options: Options, device: torch.device) -> None:
        self.suite, self.device = key[0], device
        self.op, self.case = suites.build(self.suite).op, suites.cases(self.suite, options)[key[1]]
        self.change = suites.shape(*key, options).change
        self.columns = {column.name: column for column in suites.columns(*key, options)}

    def warm(self) -> None:
        """Calls every column on zeros, which take less memory and time than the sample."""
        zeros = zip(self.op.params, Job.of(self.op, self.case, "").zeros(self.device), strict=True)
        inputs: Inputs = {param.name: x for param, x in zeros if param in self.op.inputs}
        inputs = self.change(inputs)
        for column in self.columns.values():
            with contextlib.suppress(Exception):  # it comes again when the cell is measured
                self._call(column, inputs | dict(self.case.scalars))()

    def measure(self, name: str) -> Cell:
        column = self.columns[name]
        try:
            if self.suite in (*TRAINED, *RECURRENT):
                return self._long(column)
            return self._peer(column) if isinstance(column, Peer) else self._ours(column)
        except Exception as error:  # a library or a kernel's compiler may raise anything
            return Cell(isinstance(column, Ours), problem=summarise(error))

    @cached_property
    def _sample(self) -> Inputs:
        return self.change(make_inputs(self.op, self.case, suites.path_of(self.suite), self.device))

    @cached_property
    def _checker(self) -> Checker:
        reference = suites.build(self.suite).files["reference.py"]
        return Checker(self.op, self.case, reference, self._sample)

    @cached_property
    def _reference(self) -> Callable[..., Any]:
        return modules.entry(_module(suites.build(self.suite).files["reference.py"]), self.op.name)

    @cached_property
    def _exact(self) -> torch.Tensor:
        return recurrent.exact(self._reference, self._sample)

    def _inputs(self, column: Ours, inputs: Inputs) -> Inputs:
        listed = [tensor.name for tensor in self.op.inputs if tensor.listed and column.listed]
        return inputs | {name: list(inputs[name]) for name in listed}

    def _forward(self, column: Ours, inputs: Inputs) -> timing.Call:
        function = modules.entry(_module(column.text), self.op.name)
        return partial(function, *arguments(self.op, self._inputs(column, inputs)))

    def _call(self, column: Column, inputs: Inputs) -> timing.Call:
        if isinstance(column, Peer):
            peers.retune_fla()
            return column.prepare(inputs)
        if self.suite in TRAINED and self.op.gradient:
            forward = partial(self._forward, column)
            return training.both_passes(forward, self.op.gradient.inputs, inputs)
        return self._forward(column, inputs)

    def _long(self, column: Column) -> Cell:
        """The reference has no time or no room for these sizes, so the first peer stands in for it.
        It does check the start of a recurrence."""
        call, extra = self._call(column, self._sample), dict[str, float]()
        extra["peak"], extra["scratch"] = _peak_bytes(call, self.device)
        if self.suite in RECURRENT:
            extra["error"] = recurrent.error(floats(call())[0], self._exact)
        us = self._time(call, not isinstance(column, Peer) or column.graph)
        if isinstance(column, Peer):
            return Cell(False, us, extra=extra)
        if self.op.gradient and self.suite in (f"{name}_training" for name in RECURRENT):
            forward, names = partial(self._forward, column), self.op.gradient.inputs
            extra["error"] = recurrent.gradient_error(forward, self._reference, names, self._sample)
        problem = "it is far from the reference" * (extra.get("error", 0) > _MOST_ERROR)
        first = next((x for x in self.columns.values() if isinstance(x, Peer)), None)
        if first and first.checked:
            with contextlib.suppress(ImportError):
                extra["gap"] = max(map(_gap, floats(call()), floats(first.prepare(self._sample)())))
                problem = problem or f"it is far from {first.name}" * (extra["gap"] > _MOST_GAP)
        return Cell(True, us, None, problem, extra)

    def _ours(self, column: Ours) -> Cell:
        checker = copy.copy(self._checker)
        checker.inputs = self._inputs(column, dict(checker.inputs))
        made = checker.run(_module(column.text))
        report = checker.compare(made)
        roles = {tensor.name: tensor.role for tensor in self.op.tensors}
        extra: dict[str, float] = {
            "scratch": sum(x.nbytes for k, x in made.items() if roles.get(k, "tmp") == "tmp"),
        }
        inputs = dict(self._sample)
        extra |= suites.EXTRAS[self.suite](inputs, made) if self.suite in suites.EXTRAS else {}
        del made
        call = self._call(column, inputs)
        return Cell(
            True, self._time(call, graph=True), _error(report), "; ".join(report.problems), extra
        )

    def _peer(self, column: Peer) -> Cell:
        call = self._call(column, dict(self._sample))
        report = None
        if column.checked:
            report = self._checker.compare(self._checker.call(lambda *_: call()))
        else:
            call()
        return Cell(False, self._time(call, column.graph), _error(report) if report else None)

    def _time(self, call: timing.Call, graph: bool) -> float:
        if self.device.type != "cuda":
            return _wall_us(call)
        return round(timing.graph_us(call) if graph else timing.eager_us(call), 3)


def _gap(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    gap = (ours.float() - theirs.float()).norm() / theirs.float().norm()
    return round(float(gap.nan_to_num(1, 1)), 5)


def _peak_bytes(call: timing.Call, device: torch.device) -> tuple[int, int]:
    """The most that a compiled call holds beyond its inputs, and beyond its results too."""
    call()
    if device.type != "cuda":
        return 0, 0
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before, results = torch.cuda.memory_allocated(), call()
    most, after = torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated()
    del results
    return most - before, most - after


def _wall_us(call: timing.Call) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


def _error(report: Report) -> float | None:
    return round(report.share, 3) if math.isfinite(report.share) else None
