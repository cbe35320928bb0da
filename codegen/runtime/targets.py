"""The tables of types and targets, as generated files hold them."""

import typing

import torch

from codegen.runtime import printed


class _Target(typing.NamedTuple):
    vendor: str
    generation: int
    shared: int  # the bytes of shared memory that one program may use
    warp: int
    fp8: torch.dtype | None  # the flavour that it computes in
    traits: tuple[str, ...]
    pace: tuple[float, float]  # a multiprocessor's bytes and flops, over those of an H100's


_TARGETS: dict[str, _Target] = printed.value("_TARGETS", globals())
_FP8: tuple[torch.dtype, ...] = printed.value("_FP8", globals())
_TYPE_NAMES: dict[torch.dtype, str] = printed.value("_TYPE_NAMES", globals())


def _target(arch: str) -> _Target:
    return _TARGETS.get(arch) or _TARGETS["other"]


def _nearest(vendor: str, generation: int) -> _Target:
    """What stands in for a GPU that the table lacks: the last before it, or else the first."""
    known = [target for target in _TARGETS.values() if target.vendor == vendor]
    earlier = (target for target in known if target.generation <= generation)
    return max(earlier, key=lambda target: target.generation, default=known[0])


def _fp8(device: torch.device) -> torch.dtype:
    """The flavour of fp8 that the device computes in."""
    if device.type == "cuda" and torch.version.hip:
        arch = torch.cuda.get_device_properties(device).gcnArchName.partition(":")[0]
        return _target(arch).fp8 or torch.float8_e4m3fn
    return torch.float8_e4m3fn
