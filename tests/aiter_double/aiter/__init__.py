"""A strict stand-in for AMD's aiter, on any device.

It has the real signatures and computes real results. It raises on every breach of the real
contract, also where aiter would abort, corrupt memory or give wrong numbers in silence.
"""

import enum

from . import dtypes
from .ops.attention import get_mla_metadata_info_v1, get_mla_metadata_v1
from .ops.quant import per_tensor_quant_hip
from .ops.rmsnorm import rms_norm

ActivationType = enum.Enum("ActivationType", "Silu Gelu Swiglu")
QuantType = enum.Enum("QuantType", "No per_Tensor per_Token")

__all__ = [
    "ActivationType",
    "QuantType",
    "dtypes",
    "get_mla_metadata_info_v1",
    "get_mla_metadata_v1",
    "per_tensor_quant_hip",
    "rms_norm",
]
