"""`gencode tune`: measures configs for each `bench` line, and records the fastest right ones."""

import math
import os
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from codegen import driver, output
from codegen.harness import device as devices
from codegen.harness import modules
from codegen.harness.advice import advice
from codegen.harness.built import kernel_files
from codegen.harness.inputs import label
from codegen.harness.warm import Job
from codegen.ir.backends import BACKENDS, PRINTED
from codegen.ir.cost import op_cost
from codegen.ir.op import Case
from codegen.records import format as records
from codegen.records.fingerprint import fingerprint
from codegen.records.usable import usable
from codegen.tuning.problem import Problem
from codegen.tuning.space import Configs, Unit, space_of, units
from codegen.tuning.trial import Outcome, Subject, Trial, attempt
from codegen.tuning.workers import Failure, Workers

_WORKER_BYTES = 2**31  # a context, besides the tensors
_WORTH_IMBALANCE = 1.03


def run(
    spec_path: Path, *, budget: float, backends: Sequence[str] | None = None, backward: bool = False
) -> bool:
    """Tunes for about `budget` seconds and writes the record. False if some case has no config.

    With `backward`, it tunes the spec's derived backward pass, which has a record of its own.
    """
    if devices.prepare().type != "cuda":
        print("tuning needs a GPU")
        return False
    tuning = Tuning(spec_path, backends, backward)
    if not tuning.problems:
        print(f"{tuning.op.name}: nothing to tune; add a `bench` line that gives its sizes")
        return False
    try:
        with Workers(attempt, tuning.worker_count()) as workers:
            tuning.search(workers, budget)
    finally:  # Ctrl-C keeps what was found
        complete = tuning.save()
    return complete


class Tuning:
    def __init__(
        self, path: Path, backends: Sequence[str] | None = None, backward: bool = False
    ) -> None:
        text = path.read_text(encoding="utf-8-sig")
        build = driver.build(text, path=path)
        build = build.backward() if backward and build.backward else build
        self.op, self.plan, self.path = build.op, build.plan, path
        device = devices.prepare()
        controls = modules.controls(modules.load(build.files["triton_kernel.py"]))
        self.gpu = controls.gpu(device)
        entries, _ = usable(self.op, self.plan, records.read(path, self.op))
        earlier = [x for x in entries if x.arch == self.gpu.arch]
        files = kernel_files(build, backends)
        self.problems: list[Problem] = []
        for bench, case in enumerate(self.op.benches):
            subject = Subject(path, text, build.files["reference.py"], bench, backward)
            seeds = [x for x in earlier if (x.sizes, x.types) == (case.sizes, case.types)]
            for backend in [name for name in PRINTED if name in files]:
                pipelined = (
                    self._pipelined(files[backend], case) if BACKENDS[backend].pipelines else None
                )
                if pipelined == set():  # its file would run Triton's kernels, with their entry
                    continue
                seeds.sort(key=lambda x: (x.backend != backend, x.gpu != self.gpu.name))
                recorded = any((x.backend, x.gpu) == (backend, self.gpu.name) for x in seeds)
                earlier_configs = [x.configs for x in seeds]
                for kernels in self._units(controls, case, earlier_configs[:recorded]):
                    names = tuple(kernel.kernel.name for kernel in kernels)
                    first = Trial(subject, files[backend], names, {})
                    space = space_of(kernels, case, self.gpu.arch, pipelined or ())
                    self.problems.append(Problem(first, backend, space, earlier_configs, recorded))
        self._owners: dict[int, Problem] = {}

    def _pipelined(self, text: str, case: Case) -> set[str]:
        """The kernels that a call runs in their pipelined form."""
        controls = modules.controls(modules.load(text))
        plain: Configs = {kernel.kernel.name: {} for kernel in self.plan.kernels}
        launches: dict[str, Any] = {}
        for configs in {}, plain:  # with its wide forms, and without
            with controls.using(gpu=self.gpu, configs=configs):
                launches |= Job.of(self.op, case, "").launches(controls, self.gpu.fp8)
        return {name for name, launch in launches.items() if launch.config.get("pipelined")}

    def _units(self, controls: Any, case: Case, recorded: Sequence[Any]) -> list[Unit]:
        """The plain forms, and those that a call takes with its record or without, less what the
        case's options leave out."""
        launches: dict[str, Any] = {}
        plain: Configs = {kernel.kernel.name: {} for kernel in self.plan.kernels}
        for configs in [plain, {}, *recorded]:
            with controls.using(gpu=self.gpu, configs=configs):
                launches |= Job.of(self.op, case, "").launches(controls, self.gpu.fp8)
        busy = {name for name, x in launches.items() if x.shape(x.config).programs}
        forms = units([x for x in self.plan.every_form if x.kernel.name in launches])
        return [unit for unit in forms if any(x.kernel.name in busy for x in unit)]

    def worker_count(self) -> int:
        """One for each core, as far as the GPU has memory for their tensors."""
        largest = max(op_cost(self.op, case).bytes for case in self.op.benches)
        fitting = (torch.cuda.mem_get_info()[0] - 4 * largest) // (2 * largest + _WORKER_BYTES)
        return max(1, min(len(os.sched_getaffinity(0)), int(fitting)))

    def search(self, workers: Workers, budget: float) -> None:
        """The budget does not cut short the baselines of any case."""
        start = time.monotonic()
        form = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s{postfix}"
        with tqdm(desc=self.op.name, total=budget, bar_format=form, disable=None) as bar:
            while (now := time.monotonic() - start) < budget or not all(
                p.has_baselines for p in self.problems
            ):
                workers.assign(partial(self._choose, only_baselines=now >= budget))
                if not workers.busy:
                    break
                for trial, result in workers.poll(lambda trial: self._owners[id(trial)].to_beat):
                    failed = isinstance(result, Failure)
                    outcome = Outcome(trial.configs, problem=result.reason) if failed else result
                    self._owners.pop(id(trial)).record(outcome)
                bar.n = min(now, budget)
                bar.set_postfix(tried=sum(len(problem.outcomes) for problem in self.problems))

    def _choose(self, last: Trial | None, only_baselines: bool) -> Trial | None:
        """Shares trials out by the time at stake, and spares a worker new inputs where it can."""
        totals: Counter[tuple[Subject, str]] = Counter()
        for problem in (problem for problem in self.problems if problem.best):
            totals[problem.first.subject, problem.backend] += int(problem.to_beat * 1000)

        def spent(problem: Problem) -> float:
            total = totals[problem.first.subject, problem.backend]
            share = problem.to_beat * 1000 / total if problem.best and total else 1
            at_hand = last is not None and last.subject == problem.first.subject
            return (problem.started + (0 if at_hand else 8 * bool(problem.started))) / math.sqrt(
                share
            )

        for problem in sorted(self.problems, key=spent):
            siblings = (
                p
                for p in self.problems
                if p is not problem and p.first.kernels == problem.first.kernels
            )
            done = only_baselines and problem.has_baselines
            if not done and (trial := problem.propose(siblings)):
                self._owners[id(trial)] = problem
                return trial
        return None

    def save(self) -> bool:
        """Merges what was found into the record, and says how each case fared."""
        cases: dict[tuple[int, str], list[Problem]] = {}
        for problem in self.problems:
            cases.setdefault((problem.first.subject.bench, problem.backend), []).append(problem)
        found = {key: self._entry(*key, problems) for key, problems in cases.items()}
        entries = [entry for entry in found.values() if entry]
        if entries:
            path = records.path_for(self.path, self.op)
            text = records.read(self.path, self.op).dump(entries)
            output.apply([output.Change(path, "stale", "", text)])
            print(f"wrote {path}")
        self._advise(entries)
        return len(entries) == len(found)

    def _entry(self, bench: int, backend: str, problems: list[Problem]) -> records.Entry | None:
        case = self.op.benches[bench]
        tried = [outcome for problem in problems for outcome in problem.outcomes]
        where = f"  {backend:6}  {label(case)}"
        finished = all(problem.has_baselines for problem in problems)
        problems = self._faster_forms(problems)
        if failed := next((problem for problem in problems if not problem.best), None):
            reason = failed.outcomes[0].problem if failed.outcomes else "not reached"
            print(f"{where}: no config; {reason}")
            return None
        if not finished:
            print(f"{where}: stopped before the recorded config was tried, so that one stays")
            return None
        configs: dict[str, dict[str, int | str]] = {}
        for problem in problems:
            for kernel, knob in problem.space.choices:
                assert problem.best
                configs.setdefault(kernel, {})[knob] = problem.best.configs[kernel][knob]
        total = sum(problem.to_beat for problem in problems)
        before = sum(problem.outcomes[0].microseconds or math.nan for problem in problems)
        wrong = sum(bool(x.problem and x.microseconds) for x in tried)
        print(f"{where}: {total:.1f} us, from {before:.1f}; {len(tried)} tried, {wrong} wrong")
        maths = fingerprint(self.op)
        sizes, types = dict(case.sizes), dict(case.types)
        return records.Entry(
            self.gpu.name, self.gpu.arch, backend, sizes, types, maths, configs, round(total, 2)
        )

    def _faster_forms(self, problems: list[Problem]) -> list[Problem]:
        """Equal parts must win clearly, since other lengths may unbalance them."""
        for wide in (kernel.wide for kernel in self.plan.kernels if kernel.wide):
            plain, other = (
                [problem for problem in problems if problem.first.kernels[0] in names]
                for names in (wide.replaces, wide.names)
            )
            times = [sum(problem.to_beat for problem in form) for form in (plain, other)]
            slower = other if times[0] * _WORTH_IMBALANCE**wide.only_balances <= times[1] else plain
            problems = [problem for problem in problems if not other or problem not in slower]
        return problems

    def _advise(self, entries: list[records.Entry]) -> None:
        times = {(e.backend, f"{e.sizes} {e.types}"): e.microseconds for e in entries}
        on_gpu = devices.prepare().type == "cuda"
        if on_gpu and (better := advice(times, self.plan.choices["nvidia"].backend)):
            print(better)
