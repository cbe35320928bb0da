"""Checks any number of implementations of an op against one reference and one set of inputs."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from codegen.harness import modules, prepared
from codegen.harness.codes import elements
from codegen.harness.inputs import arguments, settled, whole
from codegen.harness.stages import Contents, Stages, State
from codegen.harness.tolerance import distance, element_shares, limits_by_name, share
from codegen.ir.demand import demands
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Kernel, Tensor
from codegen.ir.op import Case, Op
from codegen.ir.types import Limits
from codegen.ir.walk import reads, writes

Results = dict[str, torch.Tensor]

_TIE_SHIFTS = (-1, 1, -2, 2, -3, 3)
_INTEGER_POISON = 0x5B


@dataclass(frozen=True)
class Report:
    """`shares` holds each tensor's error over its tolerance, so above 1 fails."""

    shares: Mapping[str, float]
    problems: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.problems

    @property
    def share(self) -> float:
        return max(self.shares.values(), default=0.0)


class Checker:
    """Each kernel's reference reads the `tmp`s that the implementation made, if it shows them.

    The reference is computed once, up to the first kernel that reads one of those.
    """

    def __init__(self, op: Op, case: Case, reference: str, inputs: Mapping[str, Any]) -> None:
        self.op, self.case, self.inputs = op, settled(op, case, inputs), inputs
        self._stages = Stages(op, case, reference, inputs)
        self._limits = limits_by_name(op, self.case)
        self._computed: dict[str, State] = {}
        self._last_writer = {t.name: kernel.name for kernel in op.kernels for t in writes(kernel)}
        wanted = demands(op)
        self._idle = {  # absent, or of no use under these options
            t.name
            for t in op.tensors
            for test in (t.when, *wanted.get(t, ()))
            if test and not evaluate(test, self.case.values)
        }

    def check(self, module: ModuleType) -> Report:
        """Runs a generated kernel file once, and compares all that it writes."""
        return self.compare(self.run(module))

    def run(self, module: ModuleType) -> Results:
        """Every tensor that one call allocates or updates. Those not `= 0` start out as NaN."""
        made: Results = {}

        def allocate(name: str, shape: Any, dtype: torch.dtype, device: Any, zeroed: bool) -> Any:
            made[name] = junk(name, shape, dtype, device, zeroed)
            return made[name]

        with modules.allocating(module, allocate):
            returned = self.call(prepared.entry(module, self.op))
        return {name: x for name, x in made.items() if name not in self._idle} | returned

    def call(self, function: Callable[..., Any]) -> Results:
        """The outputs and `inout`s of any function that has the op's signature."""
        given = arguments(self.op, self.inputs)
        returned = function(*given)
        outputs = returned if isinstance(returned, tuple | list) else [returned]
        if self.op.outputs and len(outputs) != len(self.op.outputs):
            raise TypeError(f"{len(outputs)} values were returned, not {len(self.op.outputs)}")
        named = zip([*self.op.params, *self.op.outputs], [*given, *outputs], strict=False)
        written = ((p, x) for p, x in named if isinstance(p, Tensor) and p.role != "in")
        return {
            p.name: whole(p, x) for p, x in written if x is not None or p.name not in self._idle
        }

    def compare(self, results: Results, right: Results | None = None) -> Report:
        """With `right`, the reference says only which of those values are specified."""
        shares, problems = {}, []
        for tensor, got, want in self._pairs(results):
            if right is not None and tensor.name not in right:
                continue
            want = (
                want
                if right is None
                else self._opened(tensor, Contents(right[tensor.name], want.stored))
            )
            limits = self._limits[tensor.name]
            if not isinstance(got, torch.Tensor) or _form(got) != _form(want.values):
                shares[tensor.name] = math.inf
                problems.append(f"{tensor.name} is {_form(got)}, not {_form(want.values)}")
                break
            got, expected = _specified(got, want), _specified(want.values, want)
            shares[tensor.name] = share(got, expected, limits)
            if shares[tensor.name] > 1:
                problems.append(describe(tensor.name, got, expected, limits))
            elif tensor.role != "tmp" and _zeros_pass(expected, limits):
                problems.append(
                    f"the tolerance is too loose: {tensor.name} would pass as all zeros"
                )
        return Report(shares, tuple(problems))

    def _pairs(self, results: Results) -> Iterator[tuple[Tensor, Any, Contents]]:
        """Each tensor of `results` with what it should hold, once its last writer has run."""
        state, fed, pure = dict(self._stages.start), set[str](), True
        for kernel in self.op.kernels:
            pure = pure and not any(tensor.name in fed for tensor in reads(kernel))
            written = self._computed.get(kernel.name) if pure else None
            if written is None:
                written = self._stages.run(kernel, state)
            if pure:
                self._computed[kernel.name] = written
            done = [t for t in writes(kernel) if self._last_writer[t.name] == kernel.name]
            done = [tensor for tensor in done if tensor.name in results]
            got = {t.name: elements(results[t.name], t, self.case) for t in done}
            wanted = {t: self._opened(t, written[t.name]) for t in done}
            accepted = self._allow_ties(kernel, state, wanted, got)
            state |= written
            for tensor in done:
                yield tensor, got[tensor.name], accepted[tensor]
                state[tensor.name] = Contents(results[tensor.name])
                fed.add(tensor.name)

    def _allow_ties(
        self, kernel: Kernel, state: State, wanted: dict[Tensor, Contents], results: Results
    ) -> dict[Tensor, Contents]:
        """Moves each wanted element to the side of a near tie that the result is closest to."""
        comparable = all(_form(results[t.name]) == _form(x.values) for t, x in wanted.items())
        for shift in _TIE_SHIFTS if comparable and self._stages.tie_margin(kernel) else ():
            if all(self._within(tensor, results, want) for tensor, want in wanted.items()):
                break
            other = self._stages.run(kernel, state, shift)
            wanted = {
                t: _closer(results[t.name], x, self._opened(t, other[t.name]))
                for t, x in wanted.items()
            }
        return wanted

    def _opened(self, tensor: Tensor, contents: Contents) -> Contents:
        return Contents(elements(contents.values, tensor, self.case), contents.stored)

    def _within(self, tensor: Tensor, results: Results, want: Contents) -> bool:
        got, expected = _specified(results[tensor.name], want), _specified(want.values, want)
        return share(got, expected, self._limits[tensor.name]) <= 1


def junk(name: str, shape: Any, dtype: torch.dtype, device: Any, zeroed: bool) -> torch.Tensor:
    """An allocator whose tensors start out as NaN, unless they must be zeros."""
    filler = 0 if zeroed else math.nan if dtype.is_floating_point else _INTEGER_POISON
    return torch.empty(shape, dtype=dtype, device=device).fill_(filler)


def _form(x: Any) -> str:
    return f"{x.dtype}{list(x.shape)}" if isinstance(x, torch.Tensor) else type(x).__name__


def _wide(x: torch.Tensor) -> torch.Tensor:
    return x.float() if x.is_floating_point() else x


def _specified(x: torch.Tensor, want: Contents) -> torch.Tensor:
    """`x` with 0 wherever the reference stores nothing."""
    return _wide(x) if want.stored is None else _wide(x).masked_fill(~want.stored, 0)


def _closer(got: torch.Tensor, first: Contents, second: Contents) -> Contents:
    gaps = [distance(_specified(got, x), _specified(x.values, x)) for x in (first, second)]
    better = gaps[1] < gaps[0]
    values = torch.where(better, _wide(second.values), _wide(first.values)).to(got.dtype)
    if first.stored is None or second.stored is None:
        return Contents(values)
    return Contents(values, torch.where(better, second.stored, first.stored))


def _zeros_pass(want: torch.Tensor, limits: Limits) -> bool:
    # Against values that are not all 0, zeros have a relative error of 1.
    return limits.norm >= 1 and bool(want.any()) and share(want * 0, want, limits) <= 1


def describe(name: str, got: torch.Tensor, want: torch.Tensor, limits: Limits) -> str:
    shares = element_shares(got, want, limits)
    if not (count := int((shares > 1).sum())):
        error = share(got, want, limits) * limits.norm
        return f"{name} has a relative L2 error of {error:.2g}, over norm = {limits.norm:g}"
    at = tuple(int(i) for i in torch.unravel_index(shares.argmax(), shares.shape))
    worst = f"{name}{list(at)} is {got[at].item():.6g}, not {want[at].item():.6g}"
    return f"{worst}; {count} of {shares.numel()} elements are out of tolerance"
