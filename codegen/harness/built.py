"""What the harness needs of a compiled spec."""

import os
from collections.abc import Mapping, Sequence
from typing import Protocol

import torch

from codegen.ir.backends import BACKENDS, UNIVERSAL
from codegen.ir.op import Op


class Built(Protocol):
    @property
    def op(self) -> Op: ...

    @property
    def files(self) -> Mapping[str, str]: ...


def kernel_files(build: Built, backends: Sequence[str] | None = None) -> dict[str, str]:
    """The text of each back end's file. By default aiter's is among them on an AMD GPU, and
    Gluon's on Hopper, or wherever the spec picks it."""
    on_gpu = torch.cuda.is_available() and os.environ.get("TRITON_INTERPRET") != "1"
    on_amd = bool(torch.version.hip) and torch.cuda.is_available()
    on_hopper = on_gpu and not on_amd and torch.cuda.get_device_capability() == (9, 0)
    own = ["aiter"] * on_amd + ["gluon"] * (on_hopper or build.op.backends.get("nvidia") == "gluon")
    usual = [*UNIVERSAL, *(name for name in own if BACKENDS[name].filename in build.files)]
    return {backend: build.files[BACKENDS[backend].filename] for backend in backends or usual}


def summarise(error: BaseException) -> str:
    """An exception in one line. Compilers put the cause at the end of a long message."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" ^")]
    text = " ... ".join(lines if len(lines) < 3 else [lines[0], lines[-1]])
    return f"{type(error).__name__}: {text[:400]}"
