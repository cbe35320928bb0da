"""The GPU of a call, and what it can do."""

import typing

import torch
import triton

from codegen.runtime.targets import _FP8, _TARGETS, _nearest, _target


class _Gpu(typing.NamedTuple):
    name: str
    arch: str
    sms: int
    shared: int  # the bytes of shared memory that one program may use

    @property
    def fp8(self) -> torch.dtype | None:
        """The flavour that it computes in, if it has one."""
        return _target(self.arch).fp8

    @property
    def since_hopper(self) -> bool:
        """Such a GPU can overlap a launch with the kernel before it."""
        return _has(self, "overlap")


def _has(gpu: _Gpu, trait: str) -> bool:
    return trait in _target(gpu.arch).traits


def _describe(device: torch.device) -> _Gpu:
    if triton.knobs.runtime.interpret:
        return _Gpu("interpreter", "cpu", 4, _target("cpu").shared)
    if device.type in ("cpu", "meta"):
        raise ValueError(f"the tensors are on {device}: use a GPU, or set TRITON_INTERPRET=1")
    gpu = torch.get_device_module(device).get_device_properties(device)
    if device.type != "cuda":
        return _Gpu(gpu.name, device.type, 64, _target(device.type).shared)
    if torch.version.hip:
        arch = gpu.gcnArchName.partition(":")[0]
        like = _nearest("amd", int(arch[3:], 16))._replace(shared=_target("other").shared)
        shared = _TARGETS.setdefault(arch, like).shared
    else:
        arch, shared = f"sm{gpu.major}{gpu.minor}", gpu.shared_memory_per_block_optin
        _TARGETS.setdefault(arch, _nearest("nvidia", 10 * gpu.major + gpu.minor))
    return _Gpu(gpu.name, arch, gpu.multi_processor_count, shared)


def _check_fp8(name: str, dtype: torch.dtype, gpu: _Gpu) -> None:
    if dtype in _FP8 and (not gpu.fp8 or dtype != gpu.fp8 and not _has(gpu, "any_fp8")):
        raise TypeError(f"{name} is {dtype}, which {gpu.arch} lacks")


def _mode(gpu: _Gpu, default: str, wanted: str = "tf32x3", scaled: bool = False) -> str:
    """What a product is multiplied as. A GPU that lacks a mode uses a more exact one."""
    if wanted == "fp8":
        if scaled and gpu.fp8:
            return "fp8"
        wanted = "tf32x3"
    mode = wanted if default == "f32" or wanted == "ieee" and default != "i8" else default
    if mode in ("tf32", "tf32x3") and not _has(gpu, mode):
        return "bf16x3" if mode == "tf32" else "ieee"
    return f"{mode}_native" if mode in ("tf32", "bf16x3") and _has(gpu, "native_rounding") else mode


def _check_grid(gpu: _Gpu, programs: int, warps: int) -> None:
    most = 2**31 - 1
    if _has(gpu, "thread_limit"):
        most = (2**32 - 1) // (warps * _target(gpu.arch).warp)
    if programs > most:
        advice = "give a `parallel` index a larger `by`, or split the call"
        raise ValueError(f"{gpu.arch} launches at most {most} programs, not {programs}: {advice}")
