"""Finds AMD's aiter, and decides whether a call goes to it."""

import functools
import importlib.machinery
import importlib.util
import inspect
import typing
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

from codegen.runtime.facts import _OP_NAME


class _Aiter(typing.NamedTuple):
    problem: str  # why it cannot be used, if it cannot
    module: typing.Any = None
    arch: str = ""
    units: int = 0  # the GPU's compute units


def _open_aiter(load: Callable[[], Any], names: Sequence[str], arch: str, units: int) -> _Aiter:
    """An unrelated package has the same name, and the real one raises without an AMD GPU."""
    if not arch.startswith("gfx") and not triton.knobs.runtime.interpret:
        return _Aiter("aiter needs an AMD GPU")
    try:
        found = importlib.util.find_spec("aiter")
        if found is None:
            return _Aiter("aiter is not installed (see https://github.com/ROCm/aiter)")
        folders = list(found.submodule_search_locations or ())
        find = importlib.machinery.PathFinder.find_spec
        if not (find("mla", folders) and find("fused_moe", folders)):
            return _Aiter("the installed `aiter` is not AMD's (see https://github.com/ROCm/aiter)")
        module, built_for = load(), _aiter_arch()
    except Exception as error:  # noqa: BLE001, as importing it runs programs and compilers
        return _Aiter(f"aiter cannot be imported ({type(error).__name__}: {error})")
    if missing := [name for name in names if not hasattr(module, name)]:
        return _Aiter(f"this aiter lacks {', '.join(missing)}")
    if arch.startswith("gfx") and arch != built_for:
        return _Aiter(f"aiter is set up for {built_for}, and the tensors are on {arch}")
    return _Aiter("", module, built_for, units)


def _aiter_arch() -> str:
    """Releases before v0.1.13 have only `get_gfx`."""
    from aiter.jit.utils import chip_info

    return str((getattr(chip_info, "get_gfx_runtime", None) or chip_info.get_gfx)())


@functools.cache
def _aiter_takes(function: Callable[..., Any], parameter: str) -> bool:
    """aiter does not state its version."""
    found = inspect.getfullargspec(inspect.unwrap(function))
    return parameter in found.args + found.kwonlyargs or found.varkw is not None


_EMPTY = "a tensor is empty"
_WARNED = {_EMPTY}  # the reasons that need no more words


def _unless(condition: object, reason: str) -> str:
    return "" if condition else reason


def _use_aiter(refusal: str) -> bool:
    """aiter aborts the process on input that it cannot take, so nothing is left for it to check."""
    if refusal and refusal not in _WARNED:
        _WARNED.add(refusal)
        warnings.warn(f"{_OP_NAME} runs its Triton kernels: {refusal}", stacklevel=5)
    return not refusal


def _example_of(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Stands for a tensor that the op has yet to make."""
    return torch.empty(shape, dtype=dtype, device="meta")
