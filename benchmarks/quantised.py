"""The peers of the specs with 4-bit tensors. Widening those to bf16 is not timed."""

import torch
import torch.nn.functional as F

from benchmarks import peers
from codegen.harness.inputs import Inputs
from codegen.runtime.codes import _unpack

_GROUP, _BLOCK = 128, 32


def _from_mxfp4(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    blocks = _unpack(codes, "fp4").unflatten(-1, (-1, _BLOCK))
    return torch.flatten(blocks * _unpack(scales, "e8m0")[..., None], -2).bfloat16()


def dense_int4(x: Inputs) -> peers.Call:
    groups = _unpack(x["w"], "u4").unflatten(-1, (-1, _GROUP)) - x["zero"][..., None]
    weight = (groups * x["scale"][..., None].float()).flatten(-2).to(x["x"].dtype)
    return lambda: F.linear(x["x"], weight)


def dense_mxfp4(x: Inputs) -> peers.Call:
    weight = _from_mxfp4(x["w"], x["scale"])
    return lambda: F.linear(x["x"], weight)


def int4pack(x: Inputs) -> peers.Call:
    """It has the even element in the high bits, and takes `(w - 8) * scale + offset`."""
    weight = torch._convert_weight_to_int4pack(x["w"] << 4 | x["w"] >> 4, 8)
    offset = (8 - x["zero"]) * x["scale"]
    pairs = torch.stack([x["scale"].T, offset.T], -1).contiguous()
    return lambda: torch._weight_int4pack_mm(x["x"], weight, _GROUP, pairs)


def flashinfer_mla(x: Inputs) -> peers.Call:
    cache = _from_mxfp4(x["kv"], x["kv_scale"][:, None])
    return peers.flashinfer_mla(x | {"kv": cache, "kv_scale": cache.new_ones(1)})
