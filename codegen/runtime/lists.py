"""Lists that are updated in place, or whose tensors have any shapes: their checks and copies."""

import math
from builtins import id as _id
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from codegen.runtime.checks import _as_bytes, _byte_type, _check, _check_rank
from codegen.runtime.facts import _HAS_ABSENT, _HAS_CODES
from codegen.runtime.forms import _write_back

# By the name of their sizes: the first list that has them, and the shapes of its tensors.
Shapes = dict[str, tuple[str, list[tuple[int, ...]]]]
Addresses = tuple[int, ...]


def _check_members(
    name: str, tensors: Any, sizes: str, known: Shapes, packed: bool = False
) -> torch.Tensor:
    """Checks a list of any shapes. Returns a view of its length by its largest size.

    If it is `packed` and holds bytes, each is two elements along the last dimension.
    """
    first = tensors
    if isinstance(tensors, (list, tuple)):
        if not tensors:
            raise ValueError(f"{name} is an empty list, which has no type: pass an empty tensor")
        first = tensors[0]
        for i, tensor in enumerate(tensors):
            _check_rank(f"{name}[{i}]", tensor, getattr(tensor, "ndim", 0))
            _check(f"{name}[{i}]", tensor, tensor.shape, (first.dtype,), first.device)
        shapes = [tuple(tensor.shape) for tensor in tensors]
    else:
        _check_rank(name, tensors, max(getattr(tensors, "ndim", 0), 1))
        shapes = [tuple(tensors.shape[1:])] * len(tensors)
    per_item, of = 1, ""
    if packed and _byte_type(first.dtype) == torch.uint8:
        if () in shapes:
            raise ValueError(f"{name}[{shapes.index(())}] has 4-bit elements, but no dimension")
        shapes = [(*shape[:-1], 2 * shape[-1]) for shape in shapes]
        per_item, of = 2, ", in elements of 4 bits"
    other, wanted = known.setdefault(sizes, (name, shapes))
    if len(shapes) != len(wanted):
        raise ValueError(f"{name} must have {len(wanted)} tensors like {other}, not {len(shapes)}")
    for i, (shape, theirs) in enumerate(zip(shapes, wanted, strict=True)):
        if shape != theirs:
            raise ValueError(
                f"{name}[{i}] must have shape {theirs} like {other}[{i}], not {shape}{of}"
            )
    largest = max(map(math.prod, shapes), default=0)
    if largest > 2**31 - 2**20:
        raise ValueError(f"each tensor of {name} must have at most 2**31 - 2**20 elements")
    return first.new_empty(()).expand(len(shapes), largest // per_item)  # type: ignore[no-any-return]


def _member_sizes(known: Shapes, sizes: str, count: int) -> tuple[int, ...]:
    if _HAS_ABSENT and sizes not in known:
        return (0,) * count
    return tuple(map(math.prod, known[sizes][1]))


def _to_members(name: str, tensors: Any) -> list[torch.Tensor]:
    """The operator cannot tell a stacked tensor from a list of one, so it takes its slices."""
    if not isinstance(tensors, (list, tuple)):
        _check_rank(name, tensors, max(getattr(tensors, "ndim", 0), 1))
        return [tensors[i] for i in range(len(tensors))]
    for i, tensor in enumerate(tensors):
        _check_rank(f"{name}[{i}]", tensor, getattr(tensor, "ndim", 0))
    return list(tensors)


def _joined(tensors: Any) -> torch.Tensor:
    """The elements of a list or a stacked tensor, in one line."""
    parts = tensors if isinstance(tensors, (list, tuple)) else [tensors]
    return torch.cat([part.reshape(-1) for part in parts])


def _write_apart(given: Any, joined: torch.Tensor) -> None:
    """Gives each tensor of a list its share of what a reference made of them all."""
    if given is None or given is joined:  # a stacked tensor was updated as it is
        return
    parts = given if isinstance(given, (list, tuple)) else [given]
    shares = joined.reshape(-1).split([part.numel() for part in parts])
    for part, share in zip(parts, shares, strict=True):
        part.detach().copy_(share.view(part.shape))


class _Members(list[torch.Tensor]):
    """A list as a launch takes it. If its shapes differ, the largest stands for them all."""

    def __init__(self, tensors: Any, largest: int | None, addresses: Addresses | None) -> None:
        super().__init__(tensors if largest is None else [tensors[largest].flatten()])
        self.tensors, self.largest = tensors, largest
        self.addresses = addresses or tuple(map(torch.Tensor.data_ptr, tensors))

    def clone(self) -> "_Members":
        return _Members([tensor.clone() for tensor in self.tensors], self.largest, None)


class _Listing:
    """Hands lists that are laid out like one example to kernels, which take one set of strides."""

    def __init__(self, example: Any, flat: bool) -> None:
        self.flat, self.largest, self.copied = flat, None, list[int]()
        if isinstance(example, (list, tuple)):
            if flat:
                self.largest = max(range(len(example)), key=lambda i: example[i].numel())
            if flat or len({tensor.stride() for tensor in example}) > 1:
                self.copied = [i for i, x in enumerate(example) if not x.is_contiguous()]

    def open(self, given: Any, addresses: Mapping[int, Addresses]) -> Any:
        """`addresses` may hold those of the list, by its identity."""
        if _HAS_CODES and given is not None:
            given = _as_bytes(given)
        if not isinstance(given, (list, tuple)):
            return given[..., None].flatten(1) if self.flat and given is not None else given
        if not self.copied:
            return _Members(given, self.largest, addresses.get(_id(given)))
        tensors = list(given)
        for i in self.copied:
            tensors[i] = given[i].new_empty(given[i].shape).copy_(given[i].detach())
        return _Members(tensors, self.largest, None)

    def close(self, given: Any, used: Any) -> None:
        """Gives the caller's tensors what the kernels left in any copies."""
        if _HAS_CODES and given is not None:
            given = _as_bytes(given)
        for i in self.copied:
            given[i].detach().copy_(used.tensors[i])
        if isinstance(given, torch.Tensor):
            _write_back(given, used)


def _recalled(launchers: Sequence[Any], selection: tuple[Any, ...], *tensors: Any) -> Any:
    """One of the latest launchers that takes these arguments. Its guard is quicker than its key."""
    for run in launchers[:-9:-1]:
        if getattr(run, "selection", ()) == selection and run.fits(*tensors):
            return run
    return None
