"""Worker processes that compile side by side and take turns on the GPU.

A worker that crashes or hangs is replaced, at the cost of the one task that it held.
"""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

# It gets a task, a function that waits for a turn and returns its grant, and one that ends a turn.
Work = Callable[[Any, Callable[[], Any], Callable[[], None]], Any]


@dataclass(frozen=True)
class Failure:
    reason: str


@dataclass(eq=False)
class _Worker:
    process: BaseProcess
    pipe: Connection
    task: Any = None
    last: Any = None  # the task before, whose inputs it still holds
    deadline: float = float("inf")


@dataclass
class Workers:
    """`patience` is the seconds that a task may spend in one turn, or between two."""

    work: Work
    count: int
    patience: float = 90.0
    turn_patience: float | None = None  # a shorter one for turns, which hold up all the others
    _workers: list[_Worker] = field(default_factory=list)
    _waiting: list[_Worker] = field(default_factory=list)
    _turn: _Worker | None = None

    def __enter__(self) -> "Workers":
        self._workers = [self._start() for _ in range(self.count)]
        return self

    def __exit__(self, *error: object) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()

    @property
    def busy(self) -> bool:
        return any(worker.task is not None for worker in self._workers)

    def assign(self, choose: Callable[[Any], Any]) -> None:
        """Gives each idle worker the task that `choose` picks, given the worker's last."""
        for worker in self._workers:
            if worker.task is None and (task := choose(worker.last)) is not None:
                worker.task, worker.deadline = task, time.monotonic() + self.patience
                worker.pipe.send(task)

    def poll(self, grant: Callable[[Any], Any], seconds: float = 0.2) -> Iterator[tuple[Any, Any]]:
        """Waits a moment, and yields each task that has ended, with its result or a Failure."""
        ready = wait([worker.pipe for worker in self._workers if worker.task is not None], seconds)
        for worker in list(self._workers):
            if worker.pipe in ready:
                yield from self._receive(worker)
            elif time.monotonic() > worker.deadline:
                yield self._replace(worker), Failure("it hung")
        if self._turn is None and self._waiting:
            self._turn = self._waiting.pop(0)
            self._turn.deadline = time.monotonic() + (self.turn_patience or self.patience)
            self._turn.pipe.send(grant(self._turn.task))

    def _receive(self, worker: _Worker) -> Iterator[tuple[Any, Any]]:
        try:
            kind, result = worker.pipe.recv()
        except (EOFError, OSError):
            yield self._replace(worker), Failure("it crashed")
            return
        had_turn = self._turn is worker
        self._turn = None if had_turn else self._turn
        worker.deadline = time.monotonic() + self.patience if kind == "pause" else float("inf")
        if kind == "wait":
            self._waiting.append(worker)
        elif isinstance(result, Failure) and had_turn:  # it may have broken its context on the GPU
            yield self._replace(worker), result
        elif kind == "done":
            worker.last, worker.task = worker.task, None
            yield worker.last, result

    def _start(self) -> _Worker:
        context = multiprocessing.get_context("spawn")
        mine, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self.work), daemon=True)
        process.start()
        theirs.close()
        return _Worker(process, mine)

    def _replace(self, worker: _Worker) -> Any:
        worker.process.kill()
        worker.process.join()
        self._turn = None if self._turn is worker else self._turn
        self._waiting = [other for other in self._waiting if other is not worker]
        self._workers[self._workers.index(worker)] = self._start()
        return worker.task


def _serve(pipe: Connection, work: Work) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which saves first

    with open(os.devnull, "w") as quiet:  # compilers print pages about a candidate that they refuse
        os.dup2(quiet.fileno(), 1)
        os.dup2(quiet.fileno(), 2)

    def take_turn() -> Any:
        pipe.send(("wait", None))
        return pipe.recv()

    while True:
        task = pipe.recv()
        try:
            result = work(task, take_turn, lambda: pipe.send(("pause", None)))
        except Exception as error:  # a kernel's compiler may raise anything
            result = Failure(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
        pipe.send(("done", result))
