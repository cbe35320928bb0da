"""Estimates the arithmetic and the memory traffic that an op needs at given sizes.

Sums count 1 flop for each term, or 2 when the terms are products; elementwise work is free.
Bytes count each element that is touched once. Neither depends on tiling.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean

from codegen.ir import build
from codegen.ir.codes import held_shape
from codegen.ir.evaluate import evaluate, picked
from codegen.ir.maths import Apply, Expr, Index, Kernel, Load, Reduce, Store, Tensor
from codegen.ir.op import Case, Op
from codegen.ir.types import STORED
from codegen.ir.walk import find, flatten, rewriter, roots, stores

_SAMPLES = 32
_SHARES = (1, 3, 1024, 4, 16, 101)  # as a model's matrices and vectors have


@dataclass(frozen=True)
class Cost:
    flops: int
    bytes: int


def op_cost(op: Op, case: Case) -> Cost:
    """The least that any implementation does: `tmp` tensors need not reach memory."""
    counters = [Iterations(kernel, case) for kernel in op.kernels]
    visible = [tensor for tensor in op.tensors if tensor.role != "tmp"]
    return Cost(sum(counter.flops() for counter in counters), _traffic(counters, visible, case))


def kernel_cost(op: Op, kernel: Kernel, case: Case) -> Cost:
    """One kernel's cost, with the `tmp` tensors that it reads and writes."""
    counter = Iterations(kernel, case)
    return Cost(counter.flops(), _traffic([counter], op.tensors, case))


def shape_of(tensor: Tensor, case: Case) -> tuple[int, ...]:
    return tuple(int(_value(size, case) or 0) for size in tensor.shape)


def member_sizes(sizes: Tensor, case: Case) -> tuple[int, ...]:
    """Of a list of any shapes: a sample's, or else unequal ones of which the first is largest."""
    if sizes.name in case.members:
        return case.members[sizes.name]
    largest = int(sizes.most and _value(sizes.most, case) or 0)
    return tuple(largest // _SHARES[n % len(_SHARES)] for n in range(shape_of(sizes, case)[0]))


def with_members(op: Op, case: Case) -> Case:
    """The case with even sizes for the lists whose elements may have 4 bits."""
    packed = (x.sizes for x in op.inputs if x.sizes and x.type.packed)
    even = {x.name: tuple(size & -2 for size in member_sizes(x, case)) for x in packed}
    return replace(case, members=even | dict(case.members))


def per_item(tensor: Tensor, case: Case) -> int:
    """How many of a tensor's elements are one to torch."""
    return 2 if STORED[tensor.type.resolve(case.types)].bytes < 1 else 1


def _mean_shape(tensor: Tensor, case: Case) -> tuple[float, ...]:
    if tensor.sizes is None:
        return shape_of(tensor, case)
    sizes = member_sizes(tensor.sizes, case)
    return len(sizes), sum(sizes) / max(len(sizes), 1)


def extents_of(tensor: Tensor, case: Case) -> tuple[int, ...]:
    """The shape that torch has, which counts bytes where two elements share one."""
    return tuple(int(_value(size, case) or 0) for size in held_shape(tensor))


def is_present(tensor: Tensor, case: Case) -> bool:
    """True unless the case is known to leave it out."""
    return not tensor.when or _value(tensor.when, case) is not False


def _value(node: Expr, case: Case) -> float | None:
    return evaluate(node, case.values, case.types)


def _traffic(counters: list["Iterations"], tensors: Iterable[Tensor], case: Case) -> int:
    total = 0.0
    for tensor in (tensor for tensor in tensors if is_present(tensor, case)):
        size = math.prod(_mean_shape(tensor, case))
        for kind in (Load, Store):
            touched = sum(counter.touched(tensor, kind) for counter in counters)
            total += min(size, touched) * STORED[tensor.type.resolve(case.types)].bytes
    return round(total)


class Iterations:
    """Counts one kernel's iterations, from the mean length of each range."""

    def __init__(self, kernel: Kernel, case: Case) -> None:
        self.kernel, self.case = kernel, case
        self.accesses: list[Load | Store] = [*find(Load, *roots(kernel)), *stores(kernel)]
        self.groups = {index: group for group in kernel.positions for index in group.indices}
        self._lengths: dict[Index, float] = {}

    def flops(self) -> int:
        sums = [node for node in find(Reduce, *roots(self.kernel)) if node.op == "sum"]
        return round(
            sum(
                self.iterations(node.body.free | {node.axis})
                * min(2, len(flatten("mul", node.body)))
                for node in sums
            )
        )

    def touched(self, tensor: Tensor, kind: type) -> float:
        if kind is Load and any(group.ids == tensor for group in self.kernel.positions):
            return math.inf
        accesses = (x for x in self.accesses if x.tensor == tensor and isinstance(x, kind))
        return sum(self.iterations(i for at in x.subscripts for i in at.free) for x in accesses)

    def iterations(self, indices: Iterable[Index]) -> float:
        """How many values `indices` take together, with the indices that their ranges use."""
        return math.prod(sorted(self.length(index) for index in self._closure(indices)))

    def _closure(self, indices: Iterable[Index]) -> set[Index]:
        found: set[Index] = set()
        waiting = list(indices)
        while waiting:
            if (index := waiting.pop()) not in found:
                found.add(index)
                group = self.groups.get(index)
                waiting += [*group.indices, *group.value.free] if group else index.range_free
        return found

    def length(self, index: Index) -> float:
        if index not in self._lengths:
            self._lengths[index] = self._mean_length(index)
        return self._lengths[index]

    def _mean_length(self, index: Index) -> float:
        if group := self.groups.get(index):
            # Every position is taken to hold one of the values that are looked for.
            share = math.prod(shape_of(group.ids, self.case)) / (
                self.iterations(group.value.free) or 1
            )
            return share if index is group.indices[0] else 1
        ranges = [self._bounds(index, (n + 0.5) / _SAMPLES) for n in range(_SAMPLES)]
        if None in ranges:
            return min(self._extents(index), default=1)
        return fmean(max(0, hi - lo) for lo, hi in filter(None, ranges))

    def _bounds(self, index: Index, fraction: float) -> tuple[int, int] | None:
        """The range when each index that it uses is `fraction` of the way through its own.

        Such an index counts from 0 if its own range is loaded.
        """
        given: dict[Expr, Expr] = {}
        for other in index.range_free:
            if bounds := self._bounds(other, fraction):
                given[other] = build.const(int(bounds[0] + fraction * (bounds[1] - bounds[0])))
            elif other not in self.groups:
                given[other.operands[0]] = build.const(0)
                given[other] = build.const(int(fraction * self.length(other)))
        lo, hi = (_value(rewriter(self._picked, given)(x), self.case) for x in index.operands)
        return None if lo is None or hi is None else (int(lo), int(hi))

    def _extents(self, index: Index) -> Iterable[float]:
        """Lengths of a loaded range if, over all iterations, it covers a tensor that it indexes."""
        for access in self.accesses:
            sizes = _mean_shape(access.tensor, self.case)
            for at, size in zip(access.subscripts, sizes, strict=True):
                if step := self._step(at, index):
                    rest = (x for x in access.subscripts if x is not at)
                    others = {i for x in rest for i in self._used(x)}
                    sharers = self.iterations(index.range_free - others)
                    yield size * step / (sharers or 1)

    def _picked(self, node: Expr) -> Expr:
        return picked(node, self.case.values, self.case.types)

    def _used(self, subscript: Expr) -> frozenset[Index]:
        """Its free indices, less those that only an unpicked side has."""
        indices: dict[Expr, Expr] = {index: index for index in subscript.free}
        return rewriter(self._picked, indices)(subscript).free

    def _step(self, subscript: Expr, index: Index) -> float | None:
        """How many values of the index fall on one element, for `i + x` and `i // n + x`."""
        for term in flatten("add", subscript):
            if term is index:
                return 1
            if isinstance(term, Apply) and term.op == "floordiv" and term.args[0] is index:
                return _value(term.args[1], self.case)
        return None
