"""FLA's chunked layers, and the figures beside the times that recurrences are judged by."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.peers import Call
from codegen.harness.gradients import floats, seeds_for
from codegen.harness.inputs import Inputs

_CONFIGS = 6  # of each of FLA's kernels, where tuning them all takes minutes
_STEPS, _TRAINED_STEPS = 512, 160  # on which errors are measured


def _options(x: Inputs) -> dict[str, Any]:
    names = "initial_state", "output_final_state", "cu_seqlens"
    options = {name: x[name] for name in names if x.get(name) is not None}
    ends = options.get("cu_seqlens")
    if ends is not None and not ends[-1]:  # the zeros that a peer is compiled on
        options["cu_seqlens"] = torch.arange(len(ends), device=ends.device)
    return options


def _cut_configs() -> None:
    from triton.runtime import Autotuner, KernelInterface

    for name, module in list(sys.modules.items()):
        slow = name.startswith(("fla.ops.gla", "fla.ops.kda"))
        for kernel in list(vars(module).values()) if slow else ():
            while isinstance(kernel, KernelInterface):
                if isinstance(kernel, Autotuner) and len(kernel.configs) > _CONFIGS:
                    likely = [x for x in kernel.configs if x.num_warps > 1 and x.num_stages < 4]
                    kernel.configs = likely[:: -(-len(likely) // _CONFIGS)] or kernel.configs
                kernel = getattr(kernel, "fn", None)


def fla_gated_delta_rule(x: Inputs) -> Call:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    options = _options(x)
    return lambda: chunk_gated_delta_rule(x["q"], x["k"], x["v"], x["g"], x["beta"], **options)


def fla_mamba2(x: Inputs) -> Call:
    """It is given the gates, and the values already scaled by their steps."""
    from fla.ops.simple_gla import chunk_simple_gla

    values, gates = (x["x"] * x["dt"][..., None]).to(x["x"].dtype), x["dt"] * x["rate"]
    options = _options(x) | {"scale": 1.0, "state_v_first": True}
    return lambda: chunk_simple_gla(x["out_of"], x["into"], values, gates, **options)


def fla_gla(x: Inputs) -> Call:
    from fla.ops.gla import chunk_gla

    _cut_configs()
    return lambda: chunk_gla(x["q"], x["k"], x["v"], x["g"])[0]


def fla_kda(x: Inputs) -> Call:
    from fla.ops.kda import chunk_kda

    _cut_configs()
    options = _options(x)
    return lambda: chunk_kda(x["q"], x["k"], x["v"], x["g"], x["beta"], **options)


def _start(x: Inputs, steps: int) -> Inputs:
    """Of the first sequence, in f32 and on the CPU, where so many small steps are quicker."""
    ends = x.get("cu_seqlens")
    steps = steps if ends is None else min(steps, int(ends[1]))
    start = {name: value for name, value in x.items() if name != "cu_seqlens"}
    for name, value in start.items():
        if isinstance(value, torch.Tensor):
            cut = [] if value.ndim < 2 else [1] if name == "initial_state" else [1, steps]
            start[name] = value[tuple(map(slice, cut))].cpu().float()
    return start


def exact(reference: Callable[..., Any], x: Inputs) -> torch.Tensor:
    """The first result for the start of the first sequence, with no rounding to 16 bits."""
    return floats(reference(**_start(x, _STEPS)))[0]


def error(got: torch.Tensor, want: torch.Tensor) -> float:
    """Relative, in L2, over as much of `got` as there is of `want`."""
    gap = (got[tuple(map(slice, want.shape))].cpu().double() - want).norm() / want.norm()
    return float(gap.nan_to_num(1, 1))


def gradient_error(
    prepare: Callable[[Inputs], Call],
    reference: Callable[..., Any],
    names: Sequence[str],
    x: Inputs,
) -> float:
    """The largest, where only the start of the first sequence gets a gradient."""
    start, names = _start(x, _TRAINED_STEPS), [name for name in names if name in x]
    ours, theirs = ({name: y[name].detach().requires_grad_() for name in names} for y in (x, start))
    got, want = floats(prepare(x | ours)())[0], floats(reference(**start | theirs))[0]
    seed, padded = seeds_for([want])[0].to(got.dtype), torch.zeros_like(got)
    padded[tuple(map(slice, seed.shape))] = seed
    found = torch.autograd.grad(got, list(ours.values()), padded)
    return max(map(error, found, torch.autograd.grad(want, list(theirs.values()), seed.float())))
