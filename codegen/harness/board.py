"""Calls a `custom_kernel(data)` as a leaderboard would, given the op's arguments."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Expr, Tensor
from codegen.ir.op import Leaderboard, Op, Scalar
from codegen.runtime.forms import _device_of

Place = tuple[int | str, ...]


def adapt(op: Op, kernel: Callable[[Any], Any]) -> Callable[..., Any]:
    """A function with the op's signature. Calls on the same arguments share one `data`."""
    last: list[Any] = [(), None]

    def function(*given: Any) -> Any:
        if list(map(id, given)) != list(map(id, last[0])):
            last[:] = given, make_data(op, given)
        result = kernel(last[1])
        return _outputs(op, op.leaderboard, result) if op.leaderboard and op.outputs else result

    return function


def make_data(op: Op, given: Sequence[Any]) -> Any:
    """What the `leaderboard` declaration describes, or else the tuple of the tensor arguments."""
    arguments = {param.name: x for param, x in zip(op.params, given, strict=True)}
    if op.leaderboard is None:
        return tuple(arguments[tensor.name] for tensor in op.inputs)
    shapes = {t.name: _shape(x, t) for t in op.inputs if (x := arguments[t.name]) is not None}
    sizes = {size.name: 0 for size in op.sizes}
    for b in (
        b for first in op.bindings for b in (first, *first.others) if b.tensor.name in shapes
    ):
        sizes[b.size.name] = shapes[b.tensor.name][b.dim] - b.offset
    device = _device_of(*given)
    leaves: list[tuple[Place, Any]] = []
    for item in op.leaderboard.data:
        value: Any
        if isinstance(item.value, Expr):
            value = evaluate(item.value, sizes)
        elif (value := arguments[item.value.name]) is None and isinstance(item.value, Scalar):
            value = item.value.default and evaluate(item.value.default, sizes)
        if item.counted:
            value = torch.arange(value, dtype=torch.int32, device=device)
        if item.spread:
            *outer, key = item.path
            leaves += [((*outer, str(key).replace("{}", str(n))), x) for n, x in enumerate(value)]
        else:
            leaves.append((item.path, value[None] if item.batched else value))
    return _nest(leaves)


def _shape(tensors: Any, declared: Tensor) -> tuple[int, ...]:
    listed = not isinstance(tensors, torch.Tensor)
    shape = (len(tensors), *tensors[0].shape) if listed else tuple(tensors.shape)
    packed = declared.type.packed and (tensors[0] if listed else tensors).dtype == torch.uint8
    return (*shape[:-1], shape[-1] * 2) if packed else shape


def _nest(leaves: Iterable[tuple[Place, Any]]) -> Any:
    """Positions make a tuple, with None where nothing stands, and strings make a dict."""
    groups: dict[Any, list[tuple[Place, Any]]] = {}
    for path, value in leaves:
        if not path:
            return value
        groups.setdefault(path[0], []).append((path[1:], value))
    parts = {key: _nest(inner) for key, inner in groups.items()}
    named = any(isinstance(key, str) for key in parts)
    return parts if named else tuple(map(parts.get, range(max(parts) + 1)))


def _outputs(op: Op, board: Leaderboard, result: Any) -> Any:
    found = {}
    for item in board.results:
        value = result[item.path[0]] if item.path else result
        if isinstance(item.value, Tensor):
            found[item.value] = value.flatten(0, 1) if item.batched else value
    outputs = tuple(found[tensor] for tensor in op.outputs)
    return outputs if len(outputs) > 1 else outputs[0]
