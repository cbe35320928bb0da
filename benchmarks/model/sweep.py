"""Times many configs of many kernels, and writes a line of JSON for each config and size.

A worker on each core compiles, and they take turns on the GPU. A crash or a hang costs one config.
"""

import argparse
import json
import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.model.families import FAMILIES, Config
from benchmarks.model.trial import Line, attempt
from codegen.tuning.workers import Failure, Workers

Task = tuple[str, Config, bool]  # a family's name, a config, and whether this is a dry run

_TURN_SECONDS = 20.0
_STAY_SECONDS = 4  # a worker stays with its family, whose inputs it holds, while so far ahead
_AGREEMENT = 0.05


class Sweep:
    """Gives each family its share of the time."""

    def __init__(self, names: list[str], dry_run: bool, most: int | None) -> None:
        self.dry_run, self.most = dry_run, most
        self.queues = {name: FAMILIES[name].configs() for name in names}
        self.spent: dict[str, float] = dict.fromkeys(names, 0.0)
        self.tried: Counter[str] = Counter()
        self.running: dict[int, tuple[Task, float]] = {}
        self.digests: dict[str, list[float]] = {}

    def choose(self, last: Task | None) -> Task | None:
        def progress(name: str) -> float:
            busy = sum(2.0 for task, _ in self.running.values() if task[0] == name)
            stay = _STAY_SECONDS if last and last[0] == name else 0
            return (self.spent[name] + busy - stay) / FAMILIES[name].share

        for name in sorted(self.queues, key=progress):
            config = next(self.queues[name], None)
            if config is not None and self.tried[name] != self.most:
                self.tried[name] += 1
                task = name, config, self.dry_run
                self.running[id(task)] = task, time.monotonic()
                return task
            del self.queues[name]
        return None

    def lines(self, task: Task, result: list[Line] | Failure) -> list[Line]:
        """`differs` marks a result that is not that of the first config timed at its sizes."""
        name, config, _ = task
        self.spent[name] += time.monotonic() - self.running.pop(id(task))[1]
        lines: list[Line] = [{"problem": result.reason}] if isinstance(result, Failure) else result
        for line in lines:
            if digest := line.pop("digest", None):
                first = self.digests.setdefault(f"{name} {line['sizes']}", digest)
                gaps = (abs(a - b) for a, b in zip(digest, first, strict=True))
                line["differs"] = not all(gap <= _AGREEMENT * first[0] for gap in gaps)
        return [{"family": name, "asked": config} | line for line in lines]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model.sweep", description=__doc__)
    add: Any = parser.add_argument
    add("file", type=Path, help="the lines are appended to it")
    add("--seconds", type=float, default=300, help="when to stop")
    add("--only", default="", metavar="WORD", help="the families that are named with it")
    add("--most", type=int, metavar="N", help="configs of each family")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    add("--dry-run", action="store_true", help="use the `test` lines, on any device")
    args = parser.parse_args(argv)
    deadline = time.monotonic() + args.seconds
    sweep = Sweep([name for name in FAMILIES if args.only in name], args.dry_run, args.most)
    workers = Workers(attempt, args.jobs, turn_patience=_TURN_SECONDS)
    with args.file.open("a") as file, workers:
        while time.monotonic() < deadline:
            workers.assign(sweep.choose)
            if not workers.busy:
                break
            for task, result in workers.poll(lambda task: None):
                file.writelines(json.dumps(line) + "\n" for line in sweep.lines(task, result))
                file.flush()
    print(f"tried {sweep.tried.total()} configs:", dict(sweep.tried))


if __name__ == "__main__":
    main()
