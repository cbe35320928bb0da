"""GENCODE_CHECK_BOUNDS: reports a loaded subscript that lies outside its tensor."""

import os
from collections.abc import Sequence

import torch

from codegen.runtime.facts import _OP_NAME


def _checks_bounds() -> bool:
    return os.environ.get("GENCODE_CHECK_BOUNDS", "0") not in ("", "0")


def _can_wait(device: torch.device) -> bool:
    """Whether the host may read a result now. While a CUDA graph is captured it may not."""
    return device.type != "cuda" or not torch.cuda.is_current_stream_capturing()


def _blank_report(sites: int, device: torch.device) -> torch.Tensor:
    return torch.full((sites,), -(2**63), dtype=torch.int64, device=device)


def _raise_strays(report: torch.Tensor, sites: Sequence[tuple[int | str, str, int, int]]) -> None:
    """A site is a line or a used file's, a tensor, one of its dimensions, and that one's size."""
    for value, (line, name, dim, size) in zip(report.tolist(), sites, strict=True):
        if value != -(2**63):
            place = line if isinstance(line, str) else f"line {line} of its spec"
            raise IndexError(
                f"{_OP_NAME}, {place}: the subscript {value} is out of range for "
                f"dimension {dim} of {name}, which has size {size}"
            )
