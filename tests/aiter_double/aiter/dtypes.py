import torch

from .double import gpu

i8, bf16, fp16, fp32 = torch.int8, torch.bfloat16, torch.float16, torch.float32


def __getattr__(name):
    if name == "fp8":
        return {"gfx942": torch.float8_e4m3fnuz, "gfx950": torch.float8_e4m3fn}.get(
            gpu.arch, torch.uint8
        )
    raise AttributeError(name)
