"""FLA's chunked layers, and the figures beside the times that recurrences are judged by."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.peers import Call
from codegen.harness.inputs import Inputs

_CONFIGS = 6  # of each of FLA's kernels, where tuning them all takes minutes
_PREFIX = 2048  # steps, on which errors are measured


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


def peak_scratch(call: Call, device: torch.device) -> int:
    """The most bytes that a call holds at once, beyond those that it returns."""
    if device.type != "cuda":
        return 0
    torch.cuda.reset_peak_memory_stats()
    results = call()
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del results
    return scratch


def unrounded(reference: Callable[..., Any], x: Inputs) -> torch.Tensor:
    """The first result for the start of the first sequence, with no rounding to 16 bits."""
    ends = x.get("cu_seqlens")
    steps = _PREFIX if ends is None else min(_PREFIX, int(ends[1]))
    start = {name: value for name, value in x.items() if name != "cu_seqlens"}
    for name, value in start.items():
        if isinstance(value, torch.Tensor) and value.ndim > 1:
            start[name] = (value[:1] if name == "initial_state" else value[:1, :steps]).float()
    found = reference(**start)
    return (found[0] if isinstance(found, tuple) else found).double()  # type: ignore[no-any-return]


def error(results: Any, exact: torch.Tensor) -> float:
    """Relative, in L2."""
    first = results[0] if isinstance(results, tuple) else results
    return float((first[:1, : exact.shape[1]] - exact).norm() / exact.norm())
