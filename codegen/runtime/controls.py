"""`__gencode__` in a kernel file: all that the tuner and the harness may do to one."""

import contextlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from codegen.runtime.checks import Listed
from codegen.runtime.configs import Config
from codegen.runtime.facts import _CALLS_LIBRARY, _HAS_PIPELINES
from codegen.runtime.gpu import _describe, _Gpu
from codegen.runtime.replacing import _replacing

if TYPE_CHECKING:

    def _launcher(*tensors: Listed) -> Any:
        """The templates define it: it checks a call's tensors, and plans its launches."""


class _Controls:
    """What gencode's tuner and harness may do to this file."""

    def gpu(self, device: torch.device) -> _Gpu:
        return _describe(device)

    def launches(self, *tensors: Listed) -> Any:
        """The launches of a call on these tensors, by kernel."""
        return _launcher(*tensors).launches

    if _CALLS_LIBRARY:

        def prepare(self) -> Any:
            """The function that lays out the weights, if there is one."""
            return globals().get("_with_packs")

        def refusals(self) -> list[str]:
            """Why the calls so far did not reach the library."""
            return sorted(globals()["_WARNED"] - {globals()["_EMPTY"]})

    def using(
        self,
        gpu: tuple[str, str, int, int] | None = None,
        configs: Mapping[str, Config] | None = None,
        allocate: Callable[..., torch.Tensor] | None = None,
    ) -> contextlib.AbstractContextManager[None]:
        """A context in which calls take these for the GPU, the tuned configs and the allocator."""
        parts: dict[str, Any] = {"_allocate": allocate} if allocate else {}
        if gpu:
            other = _Gpu(*gpu)
            parts["_describe"] = lambda device: other
            parts["_fp8"] = lambda device: other.fp8 or torch.float8_e4m3fn
        if configs is not None:
            parts["_tuned"] = lambda *sizes: configs
        if gpu or configs is not None:
            parts |= {"_LAUNCHERS": {}, "_PLANS": {}, "_VARIANTS": {}, "_recent": None}
        return _replacing(globals(), parts)

    if _HAS_PIPELINES:

        def unpipelined(self) -> list[str]:
            """Why kernels that have a pipeline ran in their Triton form, in the calls so far."""
            return sorted(globals()["_UNPIPELINED"])


__gencode__ = _Controls()
