"""`gencode bench`: times the kernels, and any other implementations, at the `bench` lines."""

import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from codegen.harness import board, modules, prepared, timing, warm
from codegen.harness import device as devices
from codegen.harness.advice import advice
from codegen.harness.built import Built, kernel_files, summarise
from codegen.harness.checker import Checker, Report
from codegen.harness.inputs import SampleError, arguments, label
from codegen.harness.verify import checker_for
from codegen.ir.backends import NVIDIA_DEFAULT
from codegen.ir.cost import op_cost
from codegen.ir.op import Case, Op

Function = Callable[..., Any]


@dataclass(frozen=True)
class Row:
    """One implementation at one case. `error` is a share of the tolerance, so above 1 fails."""

    case: str
    name: str
    ours: bool = True
    us: float | None = None
    graph: bool = True
    error: float | None = None
    tb_per_s: float = 0.0
    tflop_per_s: float = 0.0
    memory_bound: bool = True
    roofline: float = 0.0
    problem: str = ""


def run(
    build: Built,
    spec_path: Path,
    *,
    backends: Sequence[str] | None = None,
    against: Sequence[Path] = (),
    as_json: bool = False,
) -> bool:
    """True if everything ran, and our kernels met the tolerance. A rival's error is only shown."""
    op = build.op
    try:
        device = _gpu(op)
        rivals = {str(path): _rival(op, Path(path)) for path in against}
    except _CannotBench as error:
        print(f"gencode bench: {error}", file=sys.stderr)
        return False
    files = kernel_files(build, backends)
    warm.compile_cases(op, op.benches, files.values(), device)
    widths = max(len(label(case)) for case in op.benches), max(map(len, [*files, *rivals]))
    if not as_json:
        print(f"{op.name} on {devices.describe(device)}", flush=True)
    rows = []
    for case in op.benches:
        for row in _measure_case(build, Path(spec_path), case, files, rivals, device):
            rows.append(row)
            if not as_json:
                print(f"  {row.case:{widths[0]}}  {row.name:{widths[1]}}  {_show(row)}", flush=True)
    times = {(x.name, x.case): x.us for x in rows if x.ours and x.us and not x.problem}
    better = advice(times, op.backends.get("nvidia", NVIDIA_DEFAULT))
    if as_json:
        record = {"op": op.name, "gpu": devices.describe(device), "rows": list(map(asdict, rows))}
        print(json.dumps(record | ({"advice": better} if better else {}), indent=2))
    elif better:
        print(better)
    return all(row.us is not None and not (row.ours and row.problem) for row in rows)


class _CannotBench(Exception):
    pass


def _gpu(op: Op) -> torch.device:
    if not op.benches:
        raise _CannotBench(f"{op.name} has no `bench` line; add one that gives its sizes")
    device = devices.prepare()
    if device.type != "cuda":
        raise _CannotBench("timing needs a GPU, and none is in use; `gencode verify` runs without")
    return device


def _rival(op: Op, path: Path) -> Function:
    """A file's `custom_kernel`, as a function with the op's signature."""
    try:
        kernel = getattr(modules.load_file(path), "custom_kernel", None)
    except Exception as error:  # the user's code, which may raise anything
        raise _CannotBench(f"cannot import {path}: {summarise(error)}") from error
    if not callable(kernel):
        raise _CannotBench(f"{path} must define custom_kernel(data)")
    return board.adapt(op, kernel)


def _measure_case(
    build: Built,
    spec_path: Path,
    case: Case,
    files: Mapping[str, str],
    rivals: Mapping[str, Function],
    device: torch.device,
) -> Iterator[Row]:
    try:
        checker = checker_for(build, spec_path, case, device)
    except (SampleError, RuntimeError) as error:  # an earlier kernel may have broken the device
        yield Row(label(case), "inputs", problem=str(error))
        return
    for name in [*files, *rivals]:
        try:
            if name in files:
                module = modules.load(files[name])
                function, report = prepared.entry(module, build.op), checker.check(module)
            else:
                function, report = rivals[name], checker.compare(checker.call(rivals[name]))
            yield _time(checker, name, name in files, function, report)
        except Exception as error:  # a kernel's compiler may raise anything
            yield Row(label(case), name, name in files, problem=summarise(error))


def _time(checker: Checker, name: str, ours: bool, function: Function, report: Report) -> Row:
    call = partial(function, *arguments(checker.op, checker.inputs))
    graph = ours or not timing.waits_for_host(call)
    us = timing.graph_us(call) if graph else timing.eager_us(call)
    cost, roofline = op_cost(checker.op, checker.case), timing.roofline()
    return Row(
        case=label(checker.case),
        name=name,
        ours=ours,
        us=us,
        graph=graph,
        error=report.share if math.isfinite(report.share) else None,
        tb_per_s=cost.bytes / us / 1e6,
        tflop_per_s=cost.flops / us / 1e6,
        memory_bound=roofline.memory_bound(cost),
        roofline=roofline.floor_us(cost) / us,
        problem="; ".join(report.problems),
    )


def _show(row: Row) -> str:
    if row.us is None:
        return f"FAIL  {row.problem}"
    rate = f"{row.tb_per_s:5.2f} TB/s   " if row.memory_bound else f"{row.tflop_per_s:5.0f} TFLOP/s"
    error = math.inf if row.error is None else row.error
    parts = [f"{row.us:9.1f} us", f"error {error:.2f}", rate, f"{row.roofline:4.0%} of roofline"]
    parts += [] if row.graph else ["(no graph: it waits for the host)"]
    parts += [f"{'FAIL' if row.ours else 'note'}: {row.problem}"] if row.problem else []
    return "  ".join(parts)
