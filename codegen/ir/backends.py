"""The back ends, and the kinds of device that each can serve."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Backend:
    name: str
    serves: tuple[str, ...]
    kernels: str  # the back end whose printer spells its own kernels
    pipelines: bool = False  # it gives kernels a pipelined form, and has a file only if one fits

    @property
    def filename(self) -> str:
        return f"{self.name}_kernel.py"

    @property
    def template(self) -> str:
        return f"{self.filename}.jinja"

    @property
    def is_library(self) -> bool:
        """Whether it calls a vendor's kernels, and so has a file only where a pattern matches."""
        return self.kernels != self.name


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("helion", ("nvidia",), "helion"),
        Backend("triton", ("nvidia", "amd", "generic"), "triton"),
        Backend("gluon", ("nvidia",), "gluon", pipelines=True),
        Backend("aiter", ("amd",), "triton"),
    )
}
# Those with kernels of their own, and so with tuning records.
PRINTED = tuple(name for name, backend in BACKENDS.items() if not backend.is_library)
# Those that every op has.
UNIVERSAL = tuple(name for name in PRINTED if not BACKENDS[name].pipelines)
NVIDIA_DEFAULT = "helion"
# For each kind of device, the back ends that a spec may ask for, the most specialised first.
SERVED = {
    device: tuple(
        backend.name
        for backend in sorted(BACKENDS.values(), key=lambda backend: len(backend.serves))
        if device in backend.serves
    )
    for device in BACKENDS["triton"].serves
}


def own_kernels(backends: Sequence[str] | None) -> list[str] | None:
    """Those that serve the backward passes of these."""
    return list(dict.fromkeys(BACKENDS[name].kernels for name in backends)) if backends else None
