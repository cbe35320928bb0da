import torch

from .. import dtypes
from ..double import need, need_tensor, record


def per_tensor_quant_hip(x, scale=None, quant_dtype=dtypes.i8, num_rows=None, num_rows_factor=1):
    record("per_tensor_quant_hip", locals())
    if quant_dtype not in (dtypes.fp8, dtypes.i8):
        raise ValueError(f"cannot quantise to {quant_dtype}")
    need(num_rows is None, "num_rows must be None")
    need_tensor("x", x, x.shape, dtypes.fp16, dtypes.bf16)
    largest = torch.finfo(quant_dtype).max if quant_dtype.is_floating_point else 127
    if scale is None:
        scale = x.float().abs().max().reshape(1) / largest
    need_tensor("scale", scale, [1], dtypes.fp32)
    need(0 < scale < float("inf"), f"a scale of {scale.item()} spoils every element")
    return (x.float() * scale.reciprocal()).clamp(-largest, largest).to(quant_dtype), scale
