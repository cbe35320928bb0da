"""Measures one config of a family at each of its sizes, in a worker process."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any
from unittest import mock

import torch

from benchmarks import peers
from benchmarks.model.families import FAMILIES, Config, Family
from codegen.harness import device as devices
from codegen.harness import modules, timing
from codegen.harness.inputs import Inputs, arguments, make_inputs
from codegen.ir.backends import BACKENDS
from codegen.ir.op import Case
from codegen.tuning.trial import recording

Line = dict[str, Any]

_SECONDS = 0.008
_DIGESTED = 2**15  # elements of a result
_PEERS: dict[str, Callable[[Inputs], timing.Call]] = {
    "matmul": peers.cublas,
    "attention": peers.flash,
}
_load = cache(modules.load)


class _TooLarge(Exception):
    pass


def attempt(
    task: tuple[str, Config, bool], take_turn: Callable[[], None], end_turn: Callable[[], None]
) -> list[Line]:
    """The default config, which is empty, also times the family's peer."""
    name, config, dry_run = task
    family, device = FAMILIES[name], devices.prepare()
    torch.set_num_threads(1)
    module = _load(family.build.files[BACKENDS[family.backend].filename])
    _start(device)
    rows = _inputs(name, dry_run, take_turn, end_turn)
    kernels = [kernel.kernel.name for kernel in family.build.plan.kernels]
    timed = kernels[kernels.index(family.kernel) :][: 1 + family.kernel.endswith("_parts")]
    own = {knob: x for knob, x in config.items() if not knob.startswith("then ")}
    then = {knob.removeprefix("then "): x for knob, x in config.items() if knob not in own}
    with modules.controls(module).using(configs=dict(zip(timed, (own, then), strict=False))):
        began = time.monotonic()
        try:
            binaries = [_compile(family, module, x, timed if config else []) for _, x in rows]
        except _TooLarge as error:
            return [{"problem": "too much shared memory", "shared": error.args[0]}]
        compiling = round(time.monotonic() - began, 1)
        take_turn()
        lines = []
        for (case, inputs), compiled in zip(rows, binaries, strict=True):
            line = {"sizes": dict(case.sizes), "compiling": compiling}
            line |= _measure(family, module, inputs, timed, compiled)
            if not config and family.spec in _PEERS and device.type == "cuda":
                line["peer_us"] = _time(_PEERS[family.spec](inputs))
            lines.append(line)
        return lines


@cache
def _start(device: torch.device) -> None:
    """Makes the context, and loads the kernels that a turn needs, before the first."""
    _digest([torch.randn(8, device=device).half()])


def _inputs(
    name: str, dry_run: bool, take_turn: Callable[[], None], end_turn: Callable[[], None]
) -> list[tuple[Case, Inputs]]:
    rows = _held(name)
    if not rows:
        take_turn()
        family = FAMILIES[name]
        for case in family.build.op.tests[:1] if dry_run else family.cases():
            rows.append((case, _make(family, case)))
        if devices.prepare().type == "cuda":
            torch.cuda.synchronize()
        end_turn()
    return rows


@lru_cache(maxsize=1)
def _held(name: str) -> list[tuple[Case, Inputs]]:
    return []


def _make(family: Family, case: Case) -> Inputs:
    """Small normal floats stand in for a sample, which may be slow, unless it gives integers."""
    op = family.build.op
    if op.sample and all(x.type.compute == "f32" for x in op.inputs):
        inputs = make_inputs(replace(op, sample=None), case, family.path, devices.prepare())
        return {name: x * 0.03 for name, x in inputs.items()}
    inputs = make_inputs(op, case, family.path, devices.prepare())
    if family.transposed:
        inputs[family.transposed] = inputs[family.transposed].mT.contiguous().mT
    return inputs


def _launches(family: Family, module: Any, inputs: Inputs) -> Any:
    return modules.controls(module).launches(*(inputs[x.name] for x in family.build.op.inputs))


def _compile(family: Family, module: Any, inputs: Inputs, pinned: list[str]) -> list[Any]:
    """The binary of each kernel that a call starts. None of them is run."""
    import triton

    run, binaries = triton.JITFunction.run, []
    room = _launches(family, module, inputs)[family.kernel].gpu.shared

    def compile_only(kernel: Any, *args: Any, **options: Any) -> Any:
        binary = run(kernel, *args, **options | {"warmup": True})
        if binary.metadata.shared > room:
            if pinned and f"_{pinned[0]}_" in f"{binary.name}_":
                raise _TooLarge(binary.metadata.shared)
            raise triton.OutOfResources(binary.metadata.shared, room, "shared memory")
        binaries.extend([] if options.get("warmup") else [binary])
        return binary

    op = family.build.op
    with mock.patch.object(triton.JITFunction, "run", compile_only):
        modules.entry(module, op.name)(*(inputs.get(param.name) for param in op.params))
    return binaries


def _measure(
    family: Family, module: Any, inputs: Inputs, timed: list[str], binaries: list[Any]
) -> Line:
    op, launches = family.build.op, _launches(family, module, inputs)
    given = arguments(op, inputs)
    with recording(launches[name] for name in timed) as calls:
        made = modules.entry(module, op.name)(*given)
    results = [x for x in (made if isinstance(made, tuple) else [made]) if x is not None]
    line: Line = {
        "digest": _digest(results or [x for x in given if isinstance(x, torch.Tensor)][-1:]),
        "configs": {name: launches[name].config for name in timed},
        "us": _time(lambda: [call() for call in calls]),
    }
    if len(calls) > 1:
        line["first_us"] = _time(calls[0])
    mine = [x for x in binaries if f"_{family.kernel}_" in f"{x.name}_"]
    for binary in mine[:1]:  # the driver gives the first two when it loads a kernel
        line["registers"] = getattr(binary, "n_regs", None)
        line["spills"] = getattr(binary, "n_spills", None)
        line["shared"] = binary.metadata.shared
    return line


def _time(call: timing.Call) -> float | None:
    return round(timing.graph_us(call, _SECONDS), 2) if devices.prepare().type == "cuda" else None


def _digest(results: list[torch.Tensor]) -> list[float]:
    """The norm of some elements, then sums of them with weights that look random."""
    lines = (x.flatten() for x in results)
    some = torch.cat([x[:: len(x) // _DIGESTED | 1].float() for x in lines])
    places = torch.arange(len(some), device=some.device)
    sums = [(some * (places * step).sin()).sum() for step in (0.7, 1.9, 2.3)]
    return list(torch.stack([some.square().sum().sqrt(), *sums]).tolist())
