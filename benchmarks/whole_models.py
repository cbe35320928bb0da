"""Times prefill and a training step of the models in examples/, beside the stock path and FLA."""

import argparse
import math
import os
import sys
import time
from collections.abc import Sequence

import torch

from benchmarks import layers
from benchmarks.layers import Job
from benchmarks.process import Process
from codegen.harness import device as devices

_COLUMNS = {
    "llama": ("stock", "Triton", "Helion"),
    "qwen3_next": ("stock", "Triton", "Helion", "FLA"),
}
_TASKS = ("prefill", "training")
_COMPILING = 0.65  # its share of the time
_MOST_GAP = 0.1  # in relative L2: both sides round to bf16 in every layer
_LOST = "its process crashed or ran out of time"

_Result = tuple[list[float], float] | str  # a sample and microseconds, or a problem


def measure(jobs: Sequence[Job], tiny: bool, seconds: float) -> dict[Job, _Result]:
    """Compiles in a process for each job, and then times one at a time."""
    os.environ.setdefault("FLA_CACHE_RESULTS", "0")  # or it would keep choices made on a busy GPU
    start = time.monotonic()
    processes = {job: Process(layers.serve, job, tiny) for job in jobs}
    results: dict[Job, _Result] = {}
    samples = {}
    try:
        for job, process in processes.items():
            sample = process.receive(start + _COMPILING * seconds - time.monotonic())
            if isinstance(sample, list):
                samples[job] = sample
            else:
                results[job] = sample or f"{_LOST} while compiling"
                process.stop()
        # FLA tunes again on the quiet GPU, so it goes last, with the time that is left.
        for job in sorted(samples, key=lambda job: job.column == "FLA"):
            left = start + seconds - time.monotonic()
            us = processes[job].ask(True, left if job.column == "FLA" else min(left, seconds / 8))
            results[job] = (samples[job], us) if isinstance(us, float) else us or _LOST
            processes[job].stop()
    finally:
        for process in processes.values():
            process.stop()
    return {job: results[job] for job in jobs}


def _line(job: Job, results: dict[Job, _Result], timed: bool) -> tuple[str, bool]:
    """What is said of a job, and whether it ran and agrees with the stock model."""
    result, stock = results[job], results[job._replace(column="stock")]
    if isinstance(result, str):
        return result, False
    text = f"{result[1] / 1e3:8.2f} ms" if timed else "ran"
    if isinstance(stock, str):
        return f"{text}  unchecked", False
    if job.column == "stock":
        return text, True
    gap = math.dist(result[0], stock[0]) / math.hypot(*stock[0])
    text += f"  {stock[1] / result[1]:5.2f}x" if timed else ""
    return f"{text}  gap {gap:.1e}" + ("" if gap < _MOST_GAP else "  WRONG"), gap < _MOST_GAP


def main(argv: list[str] | None = None) -> int:
    """1 if one of our columns did not run, or was not shown to agree with the stock model."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whole_models", description=__doc__)
    add = parser.add_argument
    add("--model", choices=list(_COLUMNS), help="by default, both")
    add("--task", choices=_TASKS, help="by default, both")
    add("--skip", action="append", default=[], choices=("Triton", "Helion", "FLA"), help="a column")
    add("--seconds", type=float, default=105, help="after which every process is stopped")
    add("--dry-run", action="store_true", help="try tiny models on any device, and give no times")
    args = parser.parse_args(argv)
    if not 0 < args.seconds <= 86400:
        parser.error("--seconds must be over 0, and at most a day")
    if not (args.dry_run or torch.cuda.is_available()):
        parser.error("timing needs a GPU; --dry-run does without")
    jobs = [
        Job(model, task, column)
        for model in ([args.model] if args.model else _COLUMNS)
        for task in ([args.task] if args.task else _TASKS)
        for column in _COLUMNS[model]
        if column not in args.skip
    ]
    print(f"On {devices.describe(devices.prepare())}, in bf16", flush=True)
    results, failed = measure(jobs, args.dry_run, args.seconds), False
    for job in jobs:
        text, good = _line(job, results, not args.dry_run)
        print(f"{job.model:11} {job.task:9} {job.column:7} {text}")
        failed |= not good and job.column != "FLA"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
