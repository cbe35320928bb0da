"""A process that compiles, says so, and then answers requests. No wait for it is endless."""

import contextlib
import multiprocessing
from collections.abc import Callable
from typing import Any


class Process:
    def __init__(self, serve: Callable[..., None], *arguments: Any) -> None:
        """`serve` takes its end of a pipe, and then the arguments."""
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, *arguments))
        self._process.start()
        theirs.close()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()

    def ask(self, request: Any, seconds: float) -> Any:
        with contextlib.suppress(OSError):
            self.pipe.send(request)
        return self.receive(seconds)

    def receive(self, seconds: float) -> Any:
        """None if the process dies, or sends nothing in time."""
        try:
            return self.pipe.recv() if self.pipe.poll(max(seconds, 0)) else None
        except (EOFError, OSError):
            return None
