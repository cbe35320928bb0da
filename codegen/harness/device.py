"""Chooses where kernels run: on the GPU, or else on the CPU under Triton's interpreter."""

import os
import sys
from functools import cache

import torch


@cache
def prepare() -> torch.device:
    """The device for kernel arguments. Call it before anything imports Triton.

    TRITON_INTERPRET=1 selects the interpreter even where there is a GPU.
    """
    interpreting = os.environ.get("TRITON_INTERPRET") == "1"
    if torch.cuda.is_available() and not interpreting:
        return torch.device("cuda", torch.cuda.current_device())
    if "triton" in sys.modules and not interpreting:
        raise RuntimeError("there is no GPU: set TRITON_INTERPRET=1 before importing triton")
    os.environ["TRITON_INTERPRET"] = "1"
    return torch.device("cpu")


def describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU interpreter"
