"""Runs many random specs, each in a worker process. See docs/testing.md."""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from codegen.tuning.workers import Failure, Workers
from tests.support.fuzz.cases import Case, case_for, shrink


def attempt(task, take_turn, end_turn):
    """A fault may break a GPU's context. Reported in a turn, it has the worker replaced."""
    from tests.support import DEVICE
    from tests.support.fuzz.trials import faults

    found = faults(*task[1:])
    report = "\n".join(f"{backend}: {problem}" for backend, problem in found.items())
    if found and DEVICE.type == "cuda":
        take_turn()
    return Failure(report) if found else None


def outcomes(workers, tasks):
    """Each task, which is a name, a case and its back ends, with what went wrong or None."""
    tasks = iter(tasks)
    workers.assign(lambda last: next(tasks, None))
    while workers.busy:
        yield from ((task, x and x.reason) for task, x in workers.poll(lambda task: None))
        workers.assign(lambda last: next(tasks, None))


def backends_for(seed, options):
    return ["reference", "triton", *["helion"] * (seed % options.helion_every == 0)]


def run(workers, options):
    start, texts, counts, failed = time.monotonic(), set(), Counter(), []
    tasks = ((seed, case_for(seed), backends_for(seed, options)) for seed in options.seeds)
    for done, ((seed, case, backends), problem) in enumerate(outcomes(workers, tasks), 1):
        counts.update(backends)
        texts.add(case.text)
        if problem:
            failed.append(seed)
            print(
                f"seed {seed}: {problem[:300]}\n  {save(case, seed, problem, options)}", flush=True
            )
        if done % 100 == 0 or done == len(options.seeds):
            each = ", ".join(f"{count} on {backend}" for backend, count in counts.items())
            seconds = time.monotonic() - start
            print(f"{len(texts)} distinct specs ({each}) in {seconds:.0f} s: {len(failed)} failed")
            sys.stdout.flush()
    return bool(failed)


def save(case, name, problem, options):
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / f"{name}.txt").write_text(f"{case}\n\n{problem}\n")
    (path := options.out / f"{name}.json").write_text(case.dumps())
    return path


def replay(workers, options):
    tasks = [(x, Case.loads(x.read_text()), backends_for(0, options)) for x in options.files]
    problems = [(task[0], problem) for task, problem in outcomes(workers, tasks)]
    print("\n".join(f"{path}: {problem or 'right'}" for path, problem in problems))
    return any(problem for _, problem in problems)


def shrink_seeds(workers, options):
    def problem_of(case, backends):
        ((_, problem),) = outcomes(workers, [(None, case, backends)])
        return problem or ""

    for seed in options.seeds:
        backends = backends_for(0, options)
        if not (first := problem_of(case_for(seed), backends)):
            print(f"seed {seed}: right")
            continue
        kind = first.split(": ")[:2]  # the back end, and what it raised where
        backends = [x for x in backends if x == kind[0]] if kind[1:] else backends

        def fails(case, backends=backends, kind=kind):
            return problem_of(case, backends).split(": ")[:2] == kind

        small = shrink(seed, fails, options.seconds)
        problem = problem_of(small, backends)
        print(f"{small}\n{problem}\n  {save(small, f'{seed}-small', problem, options)}", flush=True)


def seeds(text):
    spans = (part.split("-") for part in text.split(","))
    return [seed for span in spans for seed in range(int(span[0]), int(span[-1]) + 1)]


def main(words=None):
    parser = argparse.ArgumentParser("python -m tests.support.fuzz", description=__doc__)
    commands = parser.add_subparsers(required=True)
    running = commands.add_parser("run", help="try each seed, and save the cases that fail")
    shrinking = commands.add_parser("shrink", help="make the case of each failing seed small")
    replaying = commands.add_parser("replay", help="try saved cases again")
    for command, function in (running, run), (shrinking, shrink_seeds), (replaying, replay):
        command.set_defaults(function=function, jobs=1, helion_every=1)
        command.add_argument("--timeout", type=float, default=120, help="seconds for one case")
    for command in running, shrinking:
        command.add_argument("seeds", type=seeds, help="as in 7,100-399")
        command.add_argument("--out", type=Path, default=Path("build/fuzz"))
    running.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    running.add_argument("--helion-every", type=int, default=1, metavar="N", help="every Nth seed")
    shrinking.add_argument("--seconds", type=float, default=60, help="for each seed")
    replaying.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args(words)
    with (
        tempfile.TemporaryDirectory() as folder,  # for the generated files
        mock.patch.dict(os.environ, TMPDIR=folder, OMP_NUM_THREADS="1"),
        Workers(attempt, options.jobs, options.timeout) as workers,
    ):
        return int(bool(options.function(workers, options)))
