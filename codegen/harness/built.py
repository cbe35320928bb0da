"""What the harness needs of a compiled spec."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from codegen.ir.op import Op

BACKENDS = ("helion", "triton")


class Built(Protocol):
    @property
    def op(self) -> Op: ...

    @property
    def files(self) -> Mapping[str, str]: ...


def kernel_files(build: Built, backends: Sequence[str] | None = None) -> dict[str, str]:
    """The text of each back end's file."""
    return {backend: build.files[f"{backend}_kernel.py"] for backend in backends or BACKENDS}


def summarise(error: BaseException) -> str:
    """An exception in one line. Compilers put the cause at the end of a long message."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" ^")]
    text = " ... ".join(lines if len(lines) < 3 else [lines[0], lines[-1]])
    return f"{type(error).__name__}: {text[:400]}"
