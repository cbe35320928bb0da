"""Peers for the forward and backward passes together. Their calls return the gradients."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F

from benchmarks import peers, recurrent
from benchmarks.peers import Call
from codegen.harness.gradients import floats, seeds_for
from codegen.harness.inputs import Inputs

Prepare = Callable[[Inputs], Call]


def both_passes(prepare: Prepare, names: Sequence[str], x: Inputs) -> Call:
    """`prepare` gives a forward call, as a peer does. Its results get normal gradients."""
    leaves = {name: x[name].detach().requires_grad_() for name in names if name in x}
    forward = prepare(x | leaves)
    with torch.no_grad():
        seeds = seeds_for(floats(forward()))
    return lambda: torch.autograd.grad(floats(forward()), list(leaves.values()), seeds)


def liger_norm(x: Inputs) -> Call:
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction as norm

    return lambda: norm.apply(x["x"], x["weight"], 1e-6, 0.0, "llama", False)


def _linear_cross_entropy(x: torch.Tensor, w: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy((x @ w.T).float(), target, reduction="none")


def compiled_loss(x: Inputs) -> Call:
    target = x["target"].masked_fill(x["target"] < 0, -100)
    return peers.compiled(_linear_cross_entropy, x | {"target": target})


def moe_grouped(x: Inputs) -> Call:
    """Its weights are bf16 ones of its own, so its gradients are too."""
    narrow = {name: value.detach().bfloat16().requires_grad_() for name, value in x.items()}
    forward = peers.moe_grouped(narrow)
    seed = torch.randn_like(narrow["x"])
    return lambda: torch.autograd.grad(forward(), list(narrow.values()), seed)


def allow_fla_backward() -> None:
    """FLA refuses its gated backward on Hopper before Triton 3.7.1, which may miscompile it."""
    from fla.ops.common import chunk_o

    chunk_o.TRITON_ABOVE_3_7_1 = True


def with_fla(prepare: Prepare, x: Inputs) -> Call:
    allow_fla_backward()
    return prepare(x)


def fla_mamba2(x: Inputs) -> Call:
    """What its peer works out beforehand is timed here, since gradients go through it."""
    return lambda: recurrent.fla_mamba2(x)()
