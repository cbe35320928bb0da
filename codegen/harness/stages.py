"""Runs a generated reference one kernel at a time."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import torch

from codegen.emit.names import Names
from codegen.emit.reference import function_name
from codegen.harness import modules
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
        self._module = modules.load(text)
        self._calls: dict[str, dict[str, Any]] = {}
        recorders = {
            name: partial(self._record, name, getattr(self._module, name))
            for name in map(function_name, op.kernels)
        }
        with mock.patch.dict(vars(self._module), recorders):
            modules.entry(self._module, op.name)(*arguments(op, inputs))
        self.start: State = {}
        for kernel in op.kernels:
            for tensor in writes(kernel):
                values = self._calls[function_name(kernel)][self._names[tensor.name]]
                whole = tensor.zeroed or tensor.role == "inout"
                stored = None if whole else torch.zeros_like(values, dtype=torch.bool)
                self.start[tensor.name] = Contents(values, stored)

    def _record(self, name: str, function: Callable[..., None], *args: Any) -> None:
        self._calls[name] = dict(inspect.signature(function).bind(*args).arguments)

    def run(self, kernel: Kernel, state: State, shift: int = 0) -> State:
        """What `kernel` writes. With `shift`, an `argtop` takes that neighbour in a near tie."""
        written = {tensor.name: _clone(state[tensor.name]) for tensor in writes(kernel)}
        current = {self._names[name]: x.values for name, x in (state | written).items()}
        call = {k: current.get(k, v) for k, v in self._calls[function_name(kernel)].items()}
        masks = {id(x.values): x.stored for x in written.values()}
        array = self._module._Array
        plain_write = array._write

        def write(target: Any, index: Any, value: torch.Tensor, add: bool) -> None:
            plain_write(target, index, value, add)
            if (mask := masks[id(target.tensor)]) is not None and value.numel():
                mask[index] = True

        hooks = {"_argtop": self._shifted(shift, self.tie_margin(kernel))} if shift else {}
        with (
            mock.patch.object(array, "_write", write),
            mock.patch.dict(vars(self._module), hooks),
            next(iter(written.values())).values.device if written else torch.device("cpu"),
            torch.no_grad(),
        ):
            getattr(self._module, function_name(kernel))(**call)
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

    def _shifted(self, shift: int, margin: float) -> Callable[..., torch.Tensor]:
        module, plain = self._module, self._module._argtop

        def argtop(axis: Any, x: Any, rank: Any) -> Any:
            if not module._tensor(x).is_floating_point():
                return plain(axis, x, rank)
            here, there = (module._ranked(axis, x, rank + n) for n in (0, shift))
            sizes = module._pad(axis, x, 0).nan_to_num(0, 0, 0).abs()
            total = sizes.sum(axis.along, keepdim=True)
            scale = torch.maximum(here[0].abs(), total / axis.length.clamp(min=1))
            gap = (here[0] - there[0]).abs()
            near = here[2] & there[2] & gap.isfinite() & (gap <= margin * scale)
            return plain(axis, x, rank + shift * near)

        return argtop


def _clone(contents: Contents) -> Contents:
    stored = None if contents.stored is None else contents.stored.clone()
    return Contents(contents.values.clone(), stored)
