"""Fits the cost model's constants to a sweep, and says how good its choices are."""

import argparse
import gzip
import json
import math
import re
import statistics
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.model.families import FAMILIES, Family
from benchmarks.results import ROOT
from codegen.harness import modules
from codegen.harness.warm import Job
from codegen.ir.op import Case
from codegen.ir.targets import TARGETS
from codegen.runtime import model
from codegen.runtime.gpu import _Gpu

SWEEP = Path(__file__).with_name("h100.jsonl.gz")

_TARGET = TARGETS["sm90"]
_GPU = _Gpu(_TARGET.name, _TARGET.arch, _TARGET.sms, _TARGET.shared)
_OF_REGISTERS: tuple[str, ...] = ("registers", "held", "plain", "addresses", "values", "moved")
_OF_REGISTERS += "left", "right", "widened"
_NOISE_US = 3.0  # added to both sides of a ratio, since short times are mostly noise
_FEW_SPILLS = 20  # registers
_KEPT = 30  # of a problem's configs, for the fit: the fastest, and some of all the rest
_load = cache(modules.load)


@dataclass
class Sample:
    line: dict[str, Any]
    config: dict[str, Any]
    shape: Any
    work: Any

    @property
    def us(self) -> float:
        return float(self.line["us"])

    @property
    def needs(self) -> tuple[float, int]:
        return model._needs(_GPU, self.shape, self.work, self.config)

    @property
    def estimate(self) -> float:
        return model._microseconds(_GPU, self.work, self.config, *self.needs)


@dataclass
class Problem:
    """One family at one set of sizes. `arguments` are those of its `_candidates`."""

    name: str
    arguments: tuple[Any, ...]
    samples: list[Sample]

    @property
    def held_out(self) -> bool:
        return zlib.crc32(self.name.replace(", Helion", "").encode()) % 4 == 0

    def regret(self) -> float:
        """The time of the measured config that the model likes best, over the least."""
        return (self.pick.us + _NOISE_US) / (self.samples[0].us + _NOISE_US)

    @property
    def pick(self) -> Sample:
        """A launch passes over a config that spills."""
        return min(self.samples, key=lambda x: ((x.line["spills"] or 0) > _FEW_SPILLS, x.estimate))


def planned(family: Family, case: Case) -> tuple[Any, ...]:
    """What the generated file passes to `_candidates` for the family's kernel."""
    op, module, calls = family.build.op, _load(family.build.files["triton_kernel.py"]), []
    original = module._candidates

    def spy(*arguments: Any) -> Any:
        calls.append(arguments)
        return original(*arguments)

    controls = modules.controls(module)
    plain: dict[str, Any] = {kernel.kernel.name: {} for kernel in family.build.plan.kernels}
    with controls.using(gpu=_GPU, configs=plain), mock.patch.object(module, "_candidates", spy):
        launches = Job.of(op, case, "").launches(controls, _GPU.fp8)
    return calls[list(launches).index(family.kernel)]


def read(path: Path) -> list[Problem]:
    lines = defaultdict(list)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        for line in map(json.loads, file):
            if line.get("us") and not line["differs"]:
                lines[line["family"], tuple(line["sizes"].items())].append(line)
    problems = []
    for (name, sizes), group in lines.items():
        family = FAMILIES[name]
        arguments = planned(family, Case(dict(sizes), family.cases()[0].types))
        configs = [line["configs"][family.kernel] for line in group]
        samples = [
            Sample(line, config, arguments[2](config), arguments[3](config))
            for line, config in zip(group, configs, strict=True)
        ]
        label = " ".join([name, *(f"{size}={n}" for size, n in sizes)])
        problems.append(Problem(label, arguments, sorted(samples, key=lambda x: x.us)))
    return sorted(problems, key=lambda problem: problem.name)


def _solve(names: Sequence[str], errors: Callable[[], list[float]], rounds: int) -> None:
    """Damped Gauss-Newton steps in the logarithms of some constants, which change in place."""

    def at(point: Any) -> Any:
        model._FIT.update(zip(names, map(float, np.exp(point)), strict=True))
        found = np.array(errors())
        return found / (1 + (found / 0.2) ** 2) ** 0.25  # large errors count for less

    point, damping = np.log([model._FIT[name] for name in names]), 0.05
    now = at(point)
    for _ in range(rounds):
        slopes = np.stack([(at(point + 0.05 * e) - now) / 0.05 for e in np.eye(len(names))], 1)
        for _ in range(6):
            step = np.linalg.solve(slopes.T @ slopes + damping * np.eye(len(names)), slopes.T @ now)
            then = at(point - step.clip(-1, 1))
            if then @ then < now @ now:
                point, now, damping = point - step.clip(-1, 1), then, max(damping / 3, 0.02)
                break
            damping *= 5
    at(point)


def fit(problems: Sequence[Problem], rounds: int) -> None:
    """Times count relative to the others of their problem, and the fast ones count most."""
    kept = [
        x.samples[: _KEPT // 2] + x.samples[_KEPT // 2 :: max(len(x.samples) * 2 // _KEPT, 1)]
        for x in problems
    ]
    compiled = [x for group in kept for x in group[::2] if x.line.get("registers")]

    def registers() -> list[float]:
        return [math.log(x.needs[0] / (x.line["registers"] + x.line["spills"])) for x in compiled]

    _solve(_OF_REGISTERS, registers, rounds)
    needs = [[x.needs for x in group] for group in kept]

    def times() -> list[float]:
        errors = []
        for group, needed in zip(kept, needs, strict=True):
            measured = np.array([x.us for x in group]) + _NOISE_US
            guessed = [
                model._microseconds(_GPU, x.work, x.config, *need) + _NOISE_US
                for x, need in zip(group, needed, strict=True)
            ]
            gaps = np.log(guessed / measured)
            weights = measured[0] / np.minimum(measured, measured * np.exp(gaps - gaps[:5].mean()))
            weights = weights.clip(0, 1.5)
            errors += list(weights * (gaps - 0.8 * np.average(gaps, weights=weights)))
        return errors

    _solve([name for name in model._FIT if name not in _OF_REGISTERS], times, rounds)


def _summary(what: str, problems: Sequence[Problem]) -> str:
    regrets = sorted(problem.regret() for problem in problems)
    figures = statistics.geometric_mean(regrets), statistics.median(regrets), regrets[-1]
    return "{}: {} shapes, regret {:.3f} by geometric mean, median {:.3f}, worst {:.2f}".format(
        what, len(regrets), *figures
    )


def _save() -> None:
    path = ROOT / "codegen" / "runtime" / "model.py"
    items = [f'"{name}": {value:.3g},' for name, value in model._FIT.items()]
    rows = ["    " + " ".join(items[n : n + 4]) + "\n" for n in range(0, len(items), 4)]
    table = f"_FIT = {{\n{''.join(rows)}}}  # fmt: skip\n"
    path.write_text(re.sub(r"(?ms)^_FIT = \{.*?^\}[^\n]*\n", table, path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model.fit", description=__doc__)
    add = parser.add_argument
    add("file", type=Path, nargs="?", default=SWEEP, help="what the sweep wrote")
    add("--rounds", type=int, default=8, help="0 only judges the constants as they are")
    add("--save", action="store_true", help="write the constants into the model")
    args = parser.parse_args()
    problems = read(args.file)
    fitted = [problem for problem in problems if not problem.held_out]
    fit(fitted, args.rounds)
    for problem in problems:
        print(f"{problem.regret():5.2f}  {problem.name}{' (held out)' * problem.held_out}")
    print(_summary("fitted", fitted))
    print(_summary("held out", [problem for problem in problems if problem.held_out]))
    if args.save:
        _save()


if __name__ == "__main__":
    main()
