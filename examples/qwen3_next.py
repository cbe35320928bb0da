"""The gated delta rule and its decode step for Qwen3-Next."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import Cache
from transformers.activations import ACT2FN
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextGatedDeltaNet

from examples.glue import refuse_others
from generated.gated_delta_rule import gated_delta_rule
from generated.gdn_decode import gdn_decode


class GatedDeltaNet(Qwen3NextGatedDeltaNet):
    """The stock layer's weights and cache. The ops share each key head, so none is copied."""

    def forward(
        self,
        hidden_states: Tensor,
        cache_params: Cache | None = None,
        attention_mask: Tensor | None = None,
        output_attentions: bool = False,  # this layer has none to give
        **keywords: Any,
    ) -> Tensor:
        refuse_others(keywords)
        x, cache, layer = hidden_states, cache_params, self.layer_idx
        if attention_mask is not None:
            x = x.masked_fill(attention_mask[..., None] == 0, 0)
        *qkv, z, b, a = self.fix_query_key_value_ordering(self.in_proj_qkvz(x), self.in_proj_ba(x))
        resumed = cache is not None and cache.has_previous_state(layer)
        state = cache.layers[layer].recurrent_states[0] if cache is not None and resumed else None
        q, k, v = self._convolve(qkv, cache)
        log_rate, bias = self.A_log.float(), self.dt_bias.float()

        if state is not None and x.shape[1] == 1:  # it updates the cache in place
            slots = torch.arange(len(x), dtype=torch.int32, device=x.device)
            o = gdn_decode(*(t[:, 0] for t in (q, k, v, a, b)), log_rate, bias, slots, state)
        else:
            g = -log_rate.exp() * F.softplus(a + bias)
            options = {"output_final_state": cache is not None, "use_qk_l2norm_in_kernel": True}
            o, state = gated_delta_rule(q, k, v, g, b.sigmoid(), initial_state=state, **options)
            if cache is not None:
                cache.update_recurrent_state(state, layer)

        y: Tensor = self.out_proj(self.norm(o.view(z.shape), z).flatten(2))
        return y

    def _convolve(self, parts: list[Tensor], cache: Cache | None) -> list[Tensor]:
        """Mixes each channel over its last few tokens, of which the cache has the earlier ones."""
        x = torch.cat([part.flatten(2) for part in parts], 2).mT
        new = x.shape[2]
        if cache is not None:
            x = cache.update_conv_state(x, self.layer_idx, conv_kernel_size=self.conv_kernel_size)
        y = ACT2FN[self.activation](self.conv1d(x)[..., x.shape[2] - new : x.shape[2]])
        mixed = y.mT.contiguous().split([self.key_dim, self.key_dim, self.value_dim], 2)
        return [one.view(part.shape) for one, part in zip(mixed, parts, strict=True)]


LAYERS = {"Qwen3NextGatedDeltaNet": GatedDeltaNet}  # for `register_patch_mapping`
