"""The call of the `rms_norm` pattern."""

from typing import Any

import torch

from codegen.runtime.aiter_library import _Aiter


def _rms_norm_refusal(aiter: _Aiter, x: torch.Tensor, **others: object) -> str:
    if x.numel() >= 2**31:
        return "rms_norm is only known to address fewer than 2 ** 31 elements"
    if x.element_size() == 2 and x.shape[-1] % 2 and x.shape[-1] <= 8192:
        return "rms_norm runs over into the next row when 16-bit rows have an odd width"
    return ""


def _rms_norm(
    aiter: _Aiter, x: torch.Tensor, eps: float, weight: torch.Tensor | None = None
) -> Any:
    weight = x.new_ones(x.shape[-1]) if weight is None else weight.contiguous()
    return aiter.module.rms_norm(x.contiguous().view(-1, x.shape[-1]), weight, eps).view(x.shape)
