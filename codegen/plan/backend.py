"""Decides which back end runs an op on each kind of device."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from codegen.diagnostics import Diagnostic
from codegen.ir.backends import NVIDIA_DEFAULT
from codegen.ir.op import Op

_UNMATCHED = "no part of the op matches an aiter call"


@dataclass(frozen=True)
class Choice:
    backend: str
    reason: str
    brief: str | None = None  # where only `explain` gives the whole reason


@dataclass(frozen=True)
class Offer:
    """What aiter can do of an op, in words."""

    matched: tuple[str, ...] = ()
    refused: Mapping[str, str] = field(default_factory=dict)  # the near misses, by call
    tried: tuple[str, ...] = ()

    @property
    def reason(self) -> str:
        if self.matched:
            return "; ".join(self.matched)
        if self.refused:
            return "; ".join(f"not aiter's {call}: {why}" for call, why in self.refused.items())
        tried = f" ({', '.join(self.tried)})" if self.tried else ""
        return f"no part of the op resembles an aiter call{tried}"


def choose_backends(op: Op, offer: Offer) -> dict[str, Choice]:
    """A choice for each kind of device."""
    brief = None if offer.matched else _UNMATCHED
    choices = {
        "nvidia": Choice(NVIDIA_DEFAULT, "it is the default on NVIDIA"),
        "amd": Choice("aiter" if offer.matched else "triton", offer.reason, brief),
        "generic": Choice("triton", "it runs on any vendor's GPU"),
    }
    for target, backend in op.backends.items():
        if backend != "aiter":
            choices[target] = Choice(backend, f"the spec says `backend {target} = {backend}`")
    return choices


def unmet_backends(op: Op, offer: Offer) -> Iterator[Diagnostic]:
    if op.backends.get("amd") == "aiter" and not offer.matched:
        message = f"`backend amd = aiter` is ignored: {_UNMATCHED}"
        yield Diagnostic("W901", message, op.span, "remove the line, or ask `gencode explain` why")


def unpipelined(op: Op) -> Iterator[Diagnostic]:
    """For an op none of whose kernels fits a pipeline."""
    if op.backends.get("nvidia") == "gluon":
        message = "`backend nvidia = gluon` runs only Triton kernels: none fits a pipeline"
        yield Diagnostic("W901", message, op.span, "remove the line, or ask `gencode explain` why")
