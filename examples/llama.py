"""Attention and RMSNorm for the Llama family."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from examples.glue import refuse_others
from generated.attention_padded import attention_padded
from generated.rmsnorm import rmsnorm


class RMSNorm(LlamaRMSNorm):
    def forward(self, hidden_states: Tensor) -> Tensor:
        y: Tensor = rmsnorm(hidden_states.flatten(0, -2), self.weight, self.variance_epsilon)
        return y.view(hidden_states.shape)


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    dropout: float = 0.0,
    is_causal: bool | None = None,
    **keywords: Any,
) -> tuple[Tensor, None]:
    refuse_others(keywords | {"dropout": dropout > 0})
    if not (getattr(module, "is_causal", True) if is_causal is None else is_causal):
        raise NotImplementedError("the generated attention is causal")
    if attention_mask is not None:
        if attention_mask.ndim != 2:
            raise NotImplementedError("the generated attention takes a mask of [batch, tokens]")
        key, value = (x[:, :, : attention_mask.shape[1]] for x in (key, value))
    return attention_padded(query, key, value, attention_mask, scaling), None


def key_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor,
    kv_offset: int,
    mask_function: Callable[..., Any],
    attention_mask: Tensor | None,
    device: torch.device,
    **_: Any,
) -> Tensor | None:
    """False at padding. It ends at the last query, since a static cache has room beyond that."""
    if mask_function is not causal_mask_function or kv_offset:
        raise NotImplementedError(
            "the generated attention takes a causal mask with padding, "
            "and no sliding window, packed sequences or other pattern"
        )
    end = int(q_offset) + q_length
    if attention_mask is not None:
        return F.pad(attention_mask, (0, end - attention_mask.shape[1]))
    return (
        None if end == kv_length else torch.ones(batch_size, end, dtype=torch.bool, device=device)
    )


LAYERS = {"LlamaRMSNorm": RMSNorm}  # for `register_patch_mapping`
AttentionInterface.register("gencode", attend)
AttentionMaskInterface.register("gencode", key_mask)
