"""Calls on DTensors: each device runs the op on its own part, under one rule for each mesh axis.

A rule places each argument and then each result. It shards a dimension, which is counted from the
end, or with "*" any one leading dimension; a dot then follows for each further one. "+" is a
partial sum, and None is replicated.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from codegen.runtime.facts import _HAS_ABSENT, _HAS_INOUT, _LACKING, _OP_NAME
from codegen.runtime.gradients import _as_tuple, _refilled, _tensors_in
from codegen.runtime.operators import _gradient_sources, _mark_changed, _refuse_gradient


def _call_distributed(*arguments: Any) -> Any:
    """The templates define this, unless an edited copy is from before DTensors."""
    raise RuntimeError(_LACKING["sharding"])


def _any_of(module: str, name: str, arguments: Sequence[Any]) -> bool:
    """Nothing is of a class whose module has not been imported."""
    kind = getattr(sys.modules.get(module), name, None)
    for x in arguments if kind else ():
        for member in x if isinstance(x, (list, tuple)) else (x,):
            if kind in type(member).__mro__:  # `isinstance` is slow to say no for a tensor
                return True
    return False


def _any_dtensor(*arguments: Any) -> bool:
    return _any_of("torch.distributed.tensor", "DTensor", arguments)


def _any_distributed(*arguments: Any) -> bool:
    """Whether some tensor has no memory of its own: it is a DTensor, or is still on its way."""
    module = "torch.distributed._functional_collectives"  # which DTensor imports
    return module in sys.modules and (
        _any_dtensor(*arguments) or _any_of(module, "AsyncCollectiveTensor", arguments)
    )


def _refuse_sharded_out(*arguments: Any) -> None:
    if _any_dtensor(*arguments):
        raise NotImplementedError(f"{_OP_NAME} takes no `out=` with DTensors: use what it returns")


def _sharded(
    operator: Any, rules: Callable[..., Any], updated: Sequence[int], *arguments: Any
) -> Any:
    """`updated` has the places of the `inout` arguments.

    `rules(parts, *arguments)` checks a call, and gives its results' forms and the rules that fit
    it, each with whether it needs equal parts.
    """
    if not _any_dtensor(*arguments):
        return operator(*arguments)
    tensors = [x for argument in arguments for x in _tensors_in(argument)]
    mesh = _mesh_of(tensors)
    if _HAS_INOUT and _gradient_sources(tensors):
        _refuse_gradient(tensors)
    changed = [at in updated for at, x in enumerate(arguments) for _ in _tensors_in(x)]
    shapes, chosen = _choose_rules(mesh, rules, arguments, changed)
    places = list(zip(*chosen, strict=True))
    moved = [_placed(x, place) for x, place in zip(tensors, places, strict=False)]
    parts = (_part_of(x, chosen) for x in moved)
    made = operator(*(_refilled(x, parts) for x in arguments))
    if _HAS_INOUT:
        for x, used, is_changed in zip(tensors, moved, changed, strict=True):
            if is_changed and used is not x:
                x.to_local().copy_(_placed(used, x.placements).to_local())
            if is_changed:
                _mark_changed(x)
        if not shapes:
            return None
    found = zip(_as_tuple(made), shapes, places[len(tensors) :], strict=True)
    results = tuple(_whole_of(x, mesh, shape, place) for x, shape, place in found)
    return results if len(results) > 1 else results[0]


def _mesh_of(tensors: Sequence[Any]) -> Any:
    if not all(map(_any_dtensor, tensors)):
        remedy = "wrap the others with DTensor.from_local, or unwrap these with to_local"
        raise TypeError(f"only some of the tensors of {_OP_NAME} are DTensors: {remedy}")
    if any(x.device_mesh != tensors[0].device_mesh for x in tensors):
        raise ValueError(f"the DTensors of {_OP_NAME} must be on one device mesh")
    return tensors[0].device_mesh


def _choose_rules(
    mesh: Any, rules: Callable[..., Any], arguments: Sequence[Any], changed: Sequence[bool]
) -> tuple[list[Any], list[list[Any]]]:
    """The results' shapes, and for each mesh axis the placements that move the fewest bytes.

    Each axis divides what those before it leave. Every device must choose alike, so this goes by
    the largest part, and once parts are unequal it takes no rule that needs equal ones.
    """
    tensors = [x for argument in arguments for x in _tensors_in(argument)]
    left, equal, wholes, chosen = [list(x.shape) for x in tensors], True, [], []
    for axis, count in enumerate(mesh.shape):
        pairs = zip(left, tensors, strict=True)
        blanks = (torch.empty(shape, dtype=x.dtype, device="meta") for shape, x in pairs)
        forms, found = rules(count, *(_refilled(x, blanks) for x in arguments))
        wholes.append([form and form[0] for form in forms.values()])
        fitting = [rule for rule, needs_equal in found if equal or not needs_equal]
        ways = list(_placements(fitting, arguments, wholes[0]))
        costs = [
            sum(_moved(*each, axis) for each in zip(tensors, way, changed, strict=False))
            for way in ways
        ]
        chosen.append(ways[costs.index(min(costs))])
        for shape, place in zip(left, chosen[-1], strict=False):
            if place.is_shard():
                equal = equal and shape[place.dim] % count == 0
                shape[place.dim] = -(-shape[place.dim] // count)
    return wholes[0], chosen


def _placements(
    rules: Sequence[Any], arguments: Sequence[Any], shapes: Sequence[Any]
) -> Iterator[list[Any]]:
    """For each tensor among the arguments, and then each result. The first way replicates all."""
    kinds = sys.modules["torch.distributed.tensor"]
    ranks = [[x.ndim for x in _tensors_in(argument)] for argument in arguments]
    ranks += [[len(shape or ())] for shape in shapes]
    yield [kinds.Replicate() for each in ranks for _ in each]
    for rule in rules:
        marks = [(mark, rank) for mark, each in zip(rule, ranks, strict=True) for rank in each]
        starred = [rank - len(mark) + 1 for mark, rank in marks if str(mark)[0] == "*" and rank]
        for leading in range(min(starred, default=0) if "*" in (str(x)[0] for x in rule) else 1):
            yield [
                kinds.Partial()
                if mark == "+"
                else kinds.Shard(leading if isinstance(mark, str) else rank + mark)
                if mark and rank
                else kinds.Replicate()
                for mark, rank in marks
            ]


def _moved(tensor: Any, wanted: Any, is_changed: bool, axis: int) -> int:
    """In proportion to the bytes that it takes to place a tensor so, and an `inout` back again."""
    held = tensor.placements[axis]
    if _HAS_INOUT and is_changed and held.is_partial():
        raise ValueError(f"{_OP_NAME} cannot update a partial sum in place: redistribute it first")
    if held == wanted or held.is_replicate() and not is_changed:
        return 0
    size = tensor.numel() * tensor.element_size()
    return int(size * (1 + wanted.is_replicate()) * (1 + held.is_partial()))


def _placed(tensor: Any, placements: Sequence[Any]) -> Any:
    if tensor.placements == placements:
        return tensor
    if tensor.requires_grad and not torch.is_grad_enabled():
        # Or autograd would call `detach_`, which in inference mode DTensor has no rule for.
        part = tensor.to_local().detach()
        tensor = _whole_of(part, tensor.device_mesh, tensor.shape, tensor.placements)
    return tensor.redistribute(placements=placements)


def _part_of(tensor: Any, chosen: Sequence[Sequence[Any]]) -> Any:
    """Where devices share the work, each finds only its share of a replicated input's gradient."""
    partial = sys.modules["torch.distributed.tensor"].Partial()
    slopes = [
        partial if place.is_replicate() and not all(x.is_replicate() for x in way) else place
        for place, way in zip(tensor.placements, chosen, strict=True)
    ]
    return tensor.to_local(grad_placements=tuple(slopes))


def _whole_of(part: Any, mesh: Any, shape: Any, placements: Sequence[Any]) -> Any:
    if _HAS_ABSENT and shape is None:
        return part
    stride = tuple(math.prod(shape[at + 1 :]) for at in range(len(shape)))
    return sys.modules["torch.distributed.tensor"].DTensor.from_local(
        part.contiguous(), mesh, placements, shape=torch.Size(shape), stride=stride
    )
