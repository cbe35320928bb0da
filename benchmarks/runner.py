"""Compiles in many processes at once, then measures in one at a time.

A crash or a hang costs one cell: its process is replaced, and the figures are saved as they come.
"""

import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from benchmarks import results, suites, worker
from benchmarks.process import Process
from benchmarks.results import Cell, Figures, Row, Table
from benchmarks.suites import Options, Ours
from benchmarks.worker import RowKey
from codegen.harness.inputs import label
from codegen.ir.cost import op_cost

_COMPILE_SECONDS = 180
_START_SECONDS = 60
_CELL_SECONDS = 180  # FLA tunes again
_MOST_CRASHES = 2  # of one column, before its other cells are given up
_MOST_WORKERS = 16


class _Worker:
    def __init__(self, options: Options, rows: Sequence[RowKey]) -> None:
        self.options = options
        self._start(rows)

    def _start(self, rows: Sequence[RowKey]) -> None:
        self.process = Process(worker.serve, self.options, rows)
        self.setup: str | None = None

    def restart(self) -> None:
        self.process.stop()
        self._start(())

    def ready(self, seconds: float) -> bool:
        self.setup = self.setup or self.process.receive(seconds)
        return self.setup is not None

    def ask(self, request: Any) -> Any:
        """None if the process dies, or does not answer in time."""
        return self.process.ask(request, _CELL_SECONDS) if self.ready(_START_SECONDS) else None


def run(names: Sequence[str], options: Options, figures: Figures, saved: Path | None) -> None:
    """Replaces the tables of the named suites in `figures`, each once all its rows are done."""
    os.environ.setdefault("FLA_CACHE_RESULTS", "0")  # or it would keep choices made on a busy GPU
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # there is a worker on each core
    start, keys = time.monotonic(), _rows(names, options)
    shares = _share_out(keys, options)
    workers = [_Worker(options, share) for share in shares]
    owners = {key: one for share, one in zip(shares, workers, strict=True) for key in share}
    crashes: Counter[tuple[str, str]] = Counter()
    try:
        _await_compiles(workers, min(_COMPILE_SECONDS, options.seconds / 2))
        _log(f"compiled in {time.monotonic() - start:.0f} s")
        for suite in names:
            rows = []
            for key in (key for key in keys if key[0] == suite):
                if time.monotonic() - start > options.seconds:
                    return _log(f"out of time: {suite} and the suites after it are as they were")
                rows.append(_measure_row(owners[key], key, crashes))
            figures[suite] = Table(owners[suite, 0].setup or "", rows)
            if saved:
                results.save(figures, saved)
        _log(f"finished in {time.monotonic() - start:.0f} s")
    finally:
        for one in workers:
            one.process.stop()


def _rows(names: Sequence[str], options: Options) -> list[RowKey]:
    return [(name, n) for name in names for n in range(len(suites.cases(name, options)))]


def _share_out(keys: Sequence[RowKey], options: Options) -> list[list[RowKey]]:
    """Shares of about as many kernels each."""

    def weight(key: RowKey) -> int:
        return len(suites.build(key[0]).op.kernels) * len(suites.columns(*key, options))

    count = min(len(keys), len(os.sched_getaffinity(0)), _MOST_WORKERS)
    shares: list[list[RowKey]] = [[] for _ in range(count)]
    for key in sorted(keys, key=weight, reverse=True):
        min(shares, key=lambda share: sum(map(weight, share))).append(key)
    # FlashInfer takes long to build, and holds up all who wait for it, so those rows go last.
    return [sorted(share, key=lambda key: key[0].startswith("mla")) for share in shares]


def _await_compiles(workers: Sequence[_Worker], seconds: float) -> None:
    """Returns once no process uses the GPU. One that fails starts again, with nothing compiled."""
    deadline = time.monotonic() + seconds
    compiling = {one.process.pipe: one for one in workers}
    while compiling:
        finished = wait(list(compiling), max(0, deadline - time.monotonic()))
        for pipe in [pipe for pipe in compiling if pipe in finished or not finished]:
            one = compiling.pop(pipe)
            if not one.ready(0):
                _log("a process crashed or ran out of time while compiling")
                one.restart()
    for one in workers:
        one.ready(_START_SECONDS)


def _measure_row(owner: _Worker, key: RowKey, crashes: Counter[tuple[str, str]]) -> Row:
    suite, case = key[0], suites.cases(key[0], owner.options)[key[1]]
    cost = op_cost(suites.build(suite).op, case)
    row = Row(dict(case.sizes), dict(case.types), cost.flops, cost.bytes)
    row.note = suites.shape(*key, owner.options).note
    for column in suites.columns(*key, owner.options):
        lost = Cell(isinstance(column, Ours), problem="its process crashed or hung")
        if crashes[suite, column.name] >= _MOST_CRASHES:
            cell = Cell(lost.ours, problem="not tried, after crashes at other shapes")
        else:
            cell, fit = owner.ask((key, column.name)) or (lost, False)
            if not fit:
                crashes[suite, column.name] += 1
                owner.restart()
        row.cells[column.name] = cell
        timed = "" if cell.us is None else f"{cell.us:.1f} us "
        _log(f"{suite} {label(case)}: {column.name}: {timed}{cell.problem}")
    owner.ask(None)
    return row


def _log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
