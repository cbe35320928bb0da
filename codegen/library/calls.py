"""Finds the library calls in an op, and says why others do not apply."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from codegen.ir.build import load
from codegen.ir.maths import Expr, Index, Kernel, Store, Tensor
from codegen.ir.op import Op, Require, Schedule
from codegen.ir.types import Type
from codegen.ir.walk import find, map_kernel, reads, rewriter, roots, stores, writes
from codegen.library import guards
from codegen.library.definitions import definitions
from codegen.library.patterns import Pattern, find_patterns
from codegen.library.search import Found, Miss, features, search
from codegen.library.unify import View
from codegen.passes.canonicalise import canonicalise
from codegen.passes.common import tensor_name, unused
from codegen.plan.backend import Offer
from codegen.plan.precision import allowed


@dataclass(frozen=True)
class Call:
    """The mappings go by the pattern's names."""

    pattern: Pattern
    form: Op
    kernel: str  # the one that it takes the place of
    absorbed: tuple[str, ...]  # earlier kernels whose work it does too
    rest: Kernel | None  # what is left of `kernel`, which reads the result
    result: View
    returns: Type
    inputs: Mapping[str, View]
    scalars: Mapping[str, Expr]
    conditions: tuple[Require, ...]
    modes: Mapping[str, str]  # the precision that all the sums over an input ask for
    splits: Mapping[str, list[tuple[Schedule, int]]]  # the last line that applies wins


def find_calls(op: Op, folders: Iterable[Path]) -> tuple[list[Call], Offer]:
    """At most one call for each kernel. `folders` are those that hold templates."""
    patterns, seen = find_patterns(folders), _features(op)
    calls: dict[str, Call] = {}
    misses: dict[str, list[Miss]] = {}
    canonical = None
    for pattern in patterns:
        for place, kernel in enumerate(op.kernels):
            if kernel.name in calls or any(
                seen[place].isdisjoint(x.split("|")) for x in pattern.needs
            ):
                continue
            canonical = canonical or canonicalise(op)
            for outcome in _outcomes(canonical, pattern, place):
                if isinstance(outcome, Call):
                    calls[kernel.name] = outcome
                    if outcome.rest:
                        tensors = (*canonical.tensors, outcome.result.tensor)
                        canonical = replace(canonical, tensors=tensors)
                    break
                misses.setdefault(pattern.call, []).append(outcome)
    found = [calls[kernel.name] for kernel in op.kernels if kernel.name in calls]
    used = {call.pattern.call for call in found}
    refused = {name: max(near).reason for name, near in misses.items() if name not in used}
    return found, Offer(tuple(map(_summary, found)), refused, tuple(p.call for p in patterns))


def _features(op: Op) -> list[set[str]]:
    """Those of each kernel, and of the kernels that it reads from."""
    made: dict[Tensor, set[str]] = {}
    found = []
    for kernel in op.kernels:
        found.append(features(kernel).union(*(made.get(tensor, ()) for tensor in reads(kernel))))
        made |= dict.fromkeys(writes(kernel), found[-1])
    return found


def _outcomes(op: Op, pattern: Pattern, place: int) -> Iterator[Call | Miss]:
    earlier = {kernel.name for kernel in op.kernels[:place]}
    defined = {t: x for t, x in definitions(op).items() if x.kernel.name in earlier}
    for found in search(pattern, op.kernels[place], defined):
        try:
            yield found if isinstance(found, Miss) else _call(op, found)
        except guards.Refused as refusal:
            yield Miss(2, 0, str(refusal))


def _call(op: Op, found: Found) -> Call:
    conditions = guards.conditions(op, found)
    result, rest = _cut(op, found)
    absorbed = {x.kernel.name: x.kernel for x in found.reading.inlined.values()}
    _check_unneeded(op, absorbed, found.kernel, rest)
    views, symbols = found.solution.tensors, guards.symbols(found)
    modes = {
        name: {allowed(op, line)[0] for line in found.reading.notes.precisions[view.tensor]}
        for name, view in views.items()
    }
    axes = {ours.data.name: theirs.data for ours, theirs in found.solution.variables.items()}
    return Call(
        pattern=found.pattern,
        form=found.form,
        kernel=found.kernel.name,
        absorbed=tuple(kernel.name for kernel in op.kernels if kernel.name in absorbed),
        rest=rest,
        result=result,
        returns=guards.result_type(found),
        inputs={t.name: views[t.name] for t in found.form.inputs if t.name in views},
        scalars={x.name: symbols[x.symbol] for x in found.form.scalars},
        conditions=tuple(conditions),
        modes={name: asked.pop() for name, asked in modes.items() if len(asked) == 1},
        splits={name: list(_splits(op, index)) for name, index in axes.items()},
    )


def _cut(op: Op, found: Found) -> tuple[View, Kernel | None]:
    """Where the result goes: straight to the kernel's tensor if that is all that it computes."""
    kernel, node = found.kernel, found.reading.node
    store, *others = stores(kernel)
    if not others and store.value is node and _defines(op, store, found.along):
        return View(store.tensor, tuple(map(store.subscripts.index, found.along))), None
    name = tensor_name(op, found.form.outputs[0].name)
    shape = tuple(index.hi for index in found.along)
    tensor = Tensor(name, "tmp", guards.result_type(found), shape)
    rest = map_kernel(kernel, rewriter(given={node: load(tensor, *found.along)}))
    name = unused(f"{kernel.name}_rest", (other.name for other in op.kernels))
    comment = f"What is left of {kernel.name} when {found.pattern.call} has made {tensor.name}."
    rest = replace(rest, name=name, origin=kernel.name, comment=comment)
    return View(tensor, tuple(range(len(shape)))), rest


def _defines(op: Op, store: Store, along: tuple[Index, ...]) -> bool:
    definition = definitions(op).get(store.tensor)
    indices = {at for at in store.subscripts if isinstance(at, Index)}
    type = store.tensor.type
    plain = type.compute == "f32" and all(row.bytes > 1 for row in type.stored)
    return bool(definition) and plain and not store.add and indices == set(along)


def _check_unneeded(
    op: Op, absorbed: Mapping[str, Kernel], old: Kernel, new: Kernel | None
) -> None:
    """The call makes none of the tensors in between, so nothing else may need them."""
    others = [k for k in op.kernels if k.name not in absorbed and k is not old]
    for tensor in (tensor for kernel in absorbed.values() for tensor in writes(kernel)):
        readers = [
            k.origin or k.name for k in [*others, *filter(None, [new])] if tensor in reads(k)
        ]
        if tensor.role != "tmp" or readers:
            user = f"kernel `{readers[0]}` reads" if readers else "the op returns"
            raise guards.Refused(f"it does not make `{tensor.name}`, which {user}")


def _splits(op: Op, index: Index) -> Iterator[tuple[Schedule, int]]:
    kernel = next(k for k in op.kernels if index in find(Index, *roots(k)))
    if isinstance(index.split, int):
        yield Schedule(kernel.name), index.split
    for line in op.schedules:
        if line.kernel == kernel.name and (count := line.splits.get(index.name)):
            yield line, count


def _summary(call: Call) -> str:
    kernels = [f"`{name}`" for name in call.absorbed]
    kernels.append(f"{'part of ' if call.rest else ''}`{call.kernel}`")
    listed = " and ".join(filter(None, [", ".join(kernels[:-1]), kernels[-1]]))
    prepared = ", on weights from `prepare`" if call.pattern.prepared else ""
    return f"{call.pattern.call} computes {listed}{prepared}"
