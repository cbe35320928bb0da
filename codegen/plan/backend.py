"""Decides which back end runs an op on each kind of device."""

from dataclasses import dataclass

from codegen.ir.op import Op


@dataclass(frozen=True)
class Choice:
    backend: str
    reason: str


def choose_backends(op: Op) -> dict[str, Choice]:
    """A choice for each target."""
    choices = {
        "nvidia": Choice("helion", "it is the default on NVIDIA"),
        "amd": Choice("triton", "no part of the op matches an aiter call"),
        "generic": Choice("triton", "it runs on any vendor's GPU"),
    }
    for target, backend in op.backends.items():
        if backend != "aiter":
            choices[target] = Choice(backend, f"the spec says `backend {target} = {backend}`")
    return choices
