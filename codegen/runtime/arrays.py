"""The reference's tensors, and its arithmetic on their elements."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from codegen.runtime.bounds import _checks_bounds
from codegen.runtime.facts import _HAS_ABSENT, _HAS_CHECKS, _HAS_GRADIENTS, _LACKING
from codegen.runtime.targets import _FP8

Value = torch.Tensor | float  # a number stands for a tensor without dimensions
Index = tuple[torch.Tensor, ...]

_BLOCK = 2**25


class _Blocks:
    """The product of some ranges, a block at a time. The first range lies along `dim`."""

    def __init__(self, dim: int, *ranges: Any) -> None:
        self.dim = dim
        self.waiting = [ranges] if all(map(len, ranges)) else []

    def __iter__(self) -> Iterator[list[Any]]:
        while self.waiting:
            self.block = self.waiting.pop()
            lengths = [len(part) for part in self.block]
            if max(lengths) > _BLOCK:
                self._halve(lengths.index(max(lengths)))
            else:
                yield [self._index(part, self.dim + n) for n, part in enumerate(self.block)]

    def split(self, *shapes: Sequence[torch.Tensor | int]) -> bool:
        """Halves the block if one of `shapes`, each a list of indices and lengths, is too big."""
        for shape in shapes:
            indices = [x for x in shape if isinstance(x, torch.Tensor) and len(x) > 1]
            size = math.prod(len(x) if isinstance(x, torch.Tensor) else x for x in shape)
            if indices and size > _BLOCK:
                self._halve(-indices[0].ndim - self.dim)
                return True
        return False

    def _halve(self, n: int) -> None:
        part = self.block[n]
        for half in part[len(part) // 2 :], part[: len(part) // 2]:
            self.waiting.append((*self.block[:n], half, *self.block[n + 1 :]))

    def _index(self, part: range | torch.Tensor, dim: int) -> torch.Tensor | list[torch.Tensor]:
        if isinstance(part, range):
            return _lay(torch.arange(part.start, part.stop), dim)
        return [_lay(column, dim) for column in part.T]


class _Array:
    """A tensor as the language sees it: loads widen, stores round, and outside it all is 0."""

    def __init__(self, tensor: torch.Tensor, snapshot: bool = False) -> None:
        if "reference_bounds" in _LACKING and _HAS_CHECKS and _checks_bounds():
            raise RuntimeError(_LACKING["reference_bounds"])
        self.tensor = tensor
        self.source = tensor.clone() if snapshot else tensor
        if _HAS_GRADIENTS and _is_traced(tensor):
            self.source = _exact(tensor).clone() if snapshot else _exact(tensor)

    def __getitem__(self, subscripts: Value | tuple[Value, ...]) -> torch.Tensor:
        index, inside = self._locate(subscripts)
        if not self.source.numel():
            return _widen(self.source.new_zeros(inside.shape))
        if _HAS_GRADIENTS and _is_traced(self.source):
            return torch.where(inside, self.source[index].double(), 0)
        found = _widen(_bits(self.source)[index].view(self.source.dtype))
        return torch.where(inside, found, torch.zeros((), dtype=found.dtype))

    def __setitem__(self, subscripts: Value | tuple[Value, ...], value: Value) -> None:
        self.store(subscripts, value)

    def store(
        self, subscripts: Value | tuple[Value, ...], value: Value, when: torch.Tensor | bool = True
    ) -> None:
        rounding = _round
        if _HAS_GRADIENTS and _is_traced(self.tensor):
            rounding = _cast
        index, value = self._select(subscripts, rounding(value, self.tensor.dtype), when, ())
        self._write(index, value, add=False)

    def add(
        self,
        subscripts: Value | tuple[Value, ...],
        value: Value,
        over: Index,
        when: torch.Tensor | bool = True,
    ) -> None:
        """Adds once for each value of the indices in `over`."""
        value = _tensor(value).to(_widen(self.tensor.new_zeros(())).dtype)
        self._write(*self._select(subscripts, value, when, over), add=True)

    def _locate(self, subscripts: Value | tuple[Value, ...]) -> tuple[Index, torch.Tensor]:
        subscripts = subscripts if isinstance(subscripts, tuple) else (subscripts,)
        if _HAS_ABSENT and not subscripts:  # the stand-in for an absent number has a dimension
            subscripts = (0,) * self.tensor.ndim
        index, inside = [], _tensor(True)
        for at, size in zip(map(_tensor, subscripts), self.source.shape, strict=True):
            index.append(at.clamp(0, size - 1))
            inside = inside & (at >= 0) & (at < size)
        return tuple(index), inside

    def _select(
        self,
        subscripts: Value | tuple[Value, ...],
        value: torch.Tensor,
        when: torch.Tensor | bool,
        over: Index,
    ) -> tuple[Index, torch.Tensor]:
        index, inside = self._locate(subscripts)
        keep, *parts = torch.broadcast_tensors(inside & when, _bits(value), *index, *over)
        parts = parts[: 1 + len(index)]
        if not (keep.ndim and keep.all()):
            parts = [part[keep] for part in parts]
        return tuple(parts[1:]), parts[0]

    def _write(self, index: Index, value: torch.Tensor, add: bool) -> None:
        tensor = self.tensor
        if not value.numel():
            return
        if _HAS_GRADIENTS and _is_traced(tensor):
            tensor = _exact(tensor)
        if not index:
            tensor, index = tensor[None], (torch.zeros_like(value, dtype=torch.int64),)
        if _HAS_GRADIENTS and _is_traced(tensor):
            tensor.index_put_(index, value if add else _once_each(tensor, index, value), add)
        elif add:
            tensor.copy_(_widen(tensor).index_put_(index, value, accumulate=True))
        else:
            _bits(tensor)[index] = value


class _Ragged(_Array):
    """A list of tensors of these sizes, which lie end to end in one line."""

    def __init__(self, line: torch.Tensor, sizes: torch.Tensor, snapshot: bool = False) -> None:
        super().__init__(line, snapshot)
        self.sizes, self.starts = _Array(sizes), _Array(sizes.cumsum(0) - sizes)

    def _locate(self, subscripts: Any) -> tuple[Index, torch.Tensor]:
        member, at = map(_tensor, subscripts)
        inside = (at >= 0) & (at < self.sizes[member])
        return super()._locate(torch.where(inside, self.starts[member] + at, -1))


def _tensor(x: Value) -> torch.Tensor:
    if isinstance(x, torch.Tensor):
        return x
    return torch.full((), x, dtype=torch.float64 if isinstance(x, float) else None)


def _bits(x: torch.Tensor) -> torch.Tensor:
    """fp8 as bytes, since few operations take it."""
    return x.view(torch.uint8) if x.dtype in _FP8 else x


def _widen(x: torch.Tensor) -> torch.Tensor:
    if x.is_floating_point():
        return (x.float() if x.dtype in _FP8 else x).double()
    return x if x.dtype == torch.bool else x.long()


def _round(x: Value, dtype: torch.dtype) -> torch.Tensor:
    x = _tensor(x)
    if dtype in _FP8:
        return x.float().clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype)
    if dtype.is_floating_point:
        return x.float().to(dtype)
    return x != 0 if dtype == torch.bool else x.long().to(dtype)


def _cast(x: Value, dtype: torch.dtype) -> torch.Tensor:
    if _HAS_GRADIENTS and dtype.is_floating_point and _tensor(x).requires_grad:
        return _through(x, _widen(_round(_tensor(x).detach(), dtype)))
    return _widen(_round(x, dtype))


def _once_each(tensor: torch.Tensor, index: Index, value: torch.Tensor) -> torch.Tensor:
    """Of the values for one element, only one gets its gradient. PyTorch would give it to all."""
    flat = sum((at * step for at, step in zip(index, tensor.stride(), strict=True)), index[0] * 0)
    places, which = flat.unique(return_inverse=True)
    order = torch.arange(flat.numel()).reshape(flat.shape)
    last = places.new_zeros(len(places)).scatter_reduce(0, which.flatten(), order.flatten(), "amax")
    return torch.where(last[which] == order, value, value.detach())


def _is_traced(tensor: torch.Tensor) -> bool:
    return torch.is_grad_enabled() and tensor.is_floating_point()


def _exact(tensor: Any) -> Any:
    """What stands for a tensor while autograd traces a call, so that no gradient is rounded."""
    if not hasattr(tensor, "exact"):
        tensor.exact = _widen(tensor)
    return tensor.exact


class _Through(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None


def _through(x: Value, value: torch.Tensor) -> torch.Tensor:
    """`value`, whose gradient goes to `x`."""
    return _Through.apply(x, value)  # type: ignore[no-any-return]


def _where(condition: Value, a: Value, b: Value) -> torch.Tensor:
    return torch.where(_tensor(condition), _tensor(a), _tensor(b))


def _floordiv(a: Value, b: Value) -> torch.Tensor:
    a, b = _tensor(a), _tensor(b)
    if _HAS_GRADIENTS:
        a, b = a.detach(), b.detach()
    if a.is_floating_point():  # it jumps at each multiple, so it takes the f32 that kernels have
        return torch.floor_divide(_cast(a, torch.float32), _cast(b, torch.float32))
    return torch.where(b == 0, 0, a // torch.where(b == 0, 1, b))


def _mod(a: Value, b: Value) -> torch.Tensor:
    return _tensor(a) % torch.where(_tensor(b) == 0, 1, b)


def _float_remainder(a: Value, b: Value) -> torch.Tensor:
    a, b = _cast(a, torch.float32), _cast(b, torch.float32)
    rest = torch.fmod(a.float(), b.float()).double()
    return torch.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _softplus(x: torch.Tensor) -> torch.Tensor:
    if _HAS_GRADIENTS and x.requires_grad:  # at 0, the other form has a kink in each term
        return torch.nn.functional.softplus(x, threshold=40)
    return x.clamp(min=0) + torch.log1p(torch.exp(-x.abs()))


def _to_bits(x: Value) -> torch.Tensor:
    return _tensor(x).float().view(torch.int32).long()


def _from_bits(n: Value) -> torch.Tensor:
    return _tensor(n).int().view(torch.float32).double()


def _random(seed: Value, n: Value) -> torch.Tensor:
    """The top 24 bits of the first word of Philox4x32-10, keyed by `seed`, at the counter `n`."""
    seed, n, word = _tensor(seed).long(), _tensor(n).long(), 0xFFFFFFFF
    a, b, c, e = n & word, n >> 32, n & 0, n & 0
    for turn in range(10):
        low, high = seed + turn * 0x9E3779B9, (seed >> 32) + turn * 0xBB67AE85
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, e = (q >> 32 ^ b ^ low) & word, q, (p >> 32 ^ e ^ high) & word, p
    return (a >> 8).double() * 2.0**-24


def _lay(vector: torch.Tensor, dim: int) -> torch.Tensor:
    return vector.reshape(-1, *[1] * (-dim - 1))
