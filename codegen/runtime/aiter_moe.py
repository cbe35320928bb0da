"""The call of the `moe_experts` pattern."""

from typing import Any

import torch
from torch import Tensor

from codegen.runtime.aiter_library import _Aiter

Packed = tuple[Tensor, Tensor, int]  # aiter's two weights, and the number of experts


def _moe_experts_refusal(
    aiter: _Aiter, x: Tensor, ids: Tensor, w_down: Tensor, **others: object
) -> str:
    if x.numel() * ids.shape[1] >= 2**31:
        return "fused_moe is only known to address fewer than 2 ** 31 elements"
    return "fused_moe needs gate and up weights under 4 GiB" if _moe_too_large(w_down) else ""


def _moe_too_large(w_down: Tensor) -> bool:
    """The gate and up weights go to aiter as one tensor, of twice this size."""
    return 2 * w_down.numel() * w_down.element_size() >= 2**32


def _moe_experts_pack(
    aiter: _Aiter,
    w_down: Tensor,
    w_gate: Tensor | None = None,
    w_up: Tensor | None = None,
    w_gate_up: Tensor | None = None,
) -> Packed | None:
    """The weights as [out, in], with the gate's rows first, in the order that aiter reads them."""
    from aiter.ops.shuffle import shuffle_weight

    experts, width, hidden = w_down.shape
    parts = [part for part in (w_gate, w_up, w_gate_up) if part is not None]
    alike = (experts, hidden, 2 * width // len(parts)), w_down.dtype, w_down.device
    if _moe_too_large(w_down) or any((x.shape, x.dtype, x.device) != alike for x in parts):
        return None
    if w_down.dtype not in (torch.float16, torch.bfloat16) or hidden % 128 or width % 64:
        return None
    w1 = shuffle_weight(torch.cat([part.mT for part in parts], 1).contiguous(), layout=(16, 16))
    return w1, shuffle_weight(w_down.mT.contiguous(), layout=(16, 16)), experts


def _moe_experts(
    aiter: _Aiter, packed: Packed, x: Tensor, ids: Tensor, weights: Tensor, gain: float
) -> Any:
    from aiter.fused_moe import fused_moe

    w1, w2, experts = packed
    ids, weights = _moe_distinct(ids, weights.float() * gain, experts)
    silu, plain = aiter.module.ActivationType.Silu, aiter.module.QuantType.No
    return fused_moe(x.contiguous(), w1, w2, weights, ids, activation=silu, quant_type=plain)


def _moe_distinct(ids: Tensor, weights: Tensor, experts: int) -> tuple[Tensor, Tensor]:
    """The same mixture over distinct experts that all exist, since aiter checks neither.

    Repeats add up. Their places, and those of ids out of range, go to experts of weight 0.
    """
    columns = torch.where((ids >= 0) & (ids < experts), ids, experts).long()
    table = weights.new_zeros(len(ids), experts + 1)
    chosen = table.scatter(1, columns, 1.0)[:, :experts].topk(ids.shape[1]).indices
    return chosen.int().contiguous(), table.scatter_add_(1, columns, weights).gather(1, chosen)
