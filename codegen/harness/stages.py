"""Runs a generated reference one kernel at a time."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from codegen.emit.names import Names
from codegen.harness import modules
from codegen.harness.codes import elements
from codegen.harness.inputs import arguments
from codegen.harness.tolerance import DEFAULTS
from codegen.ir.maths import Cast, Kernel, Load, Rank
from codegen.ir.op import Case, Op
from codegen.ir.walk import find, nodes, roots, writes

_WIDEST_TIE = 4e-2
_NARROWED_PRODUCT = 2e-3  # relative noise under a `precision` line


@dataclass(frozen=True)
class Contents:
    """A tensor's values, and which of them are specified; None if all are."""

    values: torch.Tensor
    stored: torch.Tensor | None = None


State = dict[str, Contents]


class Stages:
    """The reference at one set of inputs. `start` holds what its kernels write, before any runs."""

    def __init__(self, op: Op, case: Case, text: str, inputs: Mapping[str, Any]) -> None:
        self._op, self._case, self._names = op, case, Names.of(op)
        module = modules.load(text)
        self._controls = modules.controls(module)
        self._calls: dict[str, dict[str, Any]] = {}
        recorders = {
            kernel.name: partial(self._record, kernel.name, self._controls.kernel(kernel.name))
            for kernel in op.kernels
        }
        with self._controls.using(kernels=recorders):
            modules.entry(module, op.name)(*arguments(op, inputs))
        self.start: State = {}
        for kernel in op.kernels:
            for tensor in writes(kernel):
                values = self._calls[kernel.name][self._names[tensor.name]]
                whole = tensor.zeroed or tensor.role == "inout"
                like = elements(values, tensor, case)
                stored = None if whole else torch.zeros_like(like, dtype=torch.bool)
                self.start[tensor.name] = Contents(values, stored)

    def _record(self, name: str, function: Callable[..., None], *args: Any) -> None:
        self._calls[name] = dict(inspect.signature(function).bind(*args).arguments)

    def run(self, kernel: Kernel, state: State, shift: int = 0) -> State:
        """What `kernel` writes. With `shift`, an `argtop` takes that neighbour in a near tie."""
        written = {tensor.name: _clone(state[tensor.name]) for tensor in writes(kernel)}
        current = {self._names[name]: x.values for name, x in (state | written).items()}
        call = {k: current.get(k, v) for k, v in self._calls[kernel.name].items()}
        masks = {id(x.values): x.stored for x in written.values()}

        def mark(tensor: torch.Tensor, index: Any) -> None:
            if (mask := masks[id(tensor)]) is not None:
                mask[index] = True

        rerank = partial(_shifted, shift, self.tie_margin(kernel)) if shift else None
        with (
            self._controls.using(written=mark, rerank=rerank),
            next(iter(written.values())).values.device if written else torch.device("cpu"),
            torch.no_grad(),
        ):
            self._controls.kernel(kernel.name)(**call)
        return written

    def tie_margin(self, kernel: Kernel) -> float:
        """The relative gap that rounding could close in a kernel's `argtop`; 0 if all are exact."""
        bodies = [x.body for x in find(Rank, *roots(kernel)) if x.op == "argtop"]
        bodies = [x for x in bodies if x.dtype == "f32" and not isinstance(x, Load)]
        if not bodies:
            return 0.0
        types = [x.type for x in nodes(*bodies) if isinstance(x, Cast)]
        types += [x.tensor.type for x in find(Load, *bodies)]
        names = {"f32", *(type.resolve(self._case.types) for type in types)}
        margin = 2 * max(DEFAULTS[name].rel for name in names & DEFAULTS.keys())
        return min(_WIDEST_TIE, max(margin, _NARROWED_PRODUCT if self._op.precisions else 0))


def _shifted(
    shift: int, margin: float, rank: Any, ranked: Callable[[Any], Any], x: torch.Tensor, axis: Any
) -> Any:
    """The rank `shift` further on, wherever its value is within `margin` of this one's."""
    if not x.is_floating_point():
        return rank
    (here, _, exists), (there, _, also) = ranked(rank), ranked(rank + shift)
    total = x.nan_to_num(0, 0, 0).abs().sum(axis.along, keepdim=True)
    scale = torch.maximum(here.abs(), total / axis.length.clamp(min=1))
    gap = (here - there).abs()
    return rank + shift * (exists & also & gap.isfinite() & (gap <= margin * scale))


def _clone(contents: Contents) -> Contents:
    stored = None if contents.stored is None else contents.stored.clone()
    return Contents(contents.values.clone(), stored)
