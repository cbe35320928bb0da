"""The reference's `i4`, `u4`, `fp4` and `e8m0`. A `kind` is one of those names, or a dtype."""

from typing import Any

import torch

from codegen.runtime.arrays import Index, Value, _Array, _cast, _Ragged, _tensor, _through, _widen
from codegen.runtime.facts import _HAS_GRADIENTS, _HAS_MEMBERS

_FP4 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def _values(kind: str, device: torch.device) -> torch.Tensor:
    """The value of each code."""
    if kind == "e8m0":
        return torch.tensor(
            [*(2.0**n for n in range(-127, 128)), float("nan")], dtype=torch.float32, device=device
        )
    if kind == "fp4":
        return torch.tensor([*_FP4, *(-x for x in _FP4)], dtype=torch.float32, device=device)
    return torch.tensor(
        [n - 16 * (kind == "i4" and n > 7) for n in range(16)], dtype=torch.int8, device=device
    )


def _encode(x: Value, kind: str) -> torch.Tensor:
    x = _tensor(x)
    if kind in ("i4", "u4"):
        return (x.long() & 15).to(torch.uint8)
    x, values = x.float().contiguous(), _values(kind, x.device)
    if kind == "e8m0":
        return torch.bucketize(x, values[:255]).masked_fill(x.isnan(), 255).to(torch.uint8)
    size, steps = x.abs().nan_to_num(6.0), (values[:7] + values[1:8]) / 2
    below, above = (torch.bucketize(size, steps, right=right) for right in (False, True))
    negative = x.signbit() & ~x.isnan()
    return (torch.where(below % 2 == 0, below, above) + 8 * negative).to(torch.uint8)


def _recode(x: Value, kind: Any) -> torch.Tensor:
    """A cast."""
    if not isinstance(kind, str):
        return _cast(x, kind)
    if _HAS_GRADIENTS and _tensor(x).requires_grad and kind in ("fp4", "e8m0"):
        return _through(x, _recode(_tensor(x).detach(), kind))
    codes = _encode(x, kind)
    return _widen(_values(kind, codes.device)[codes.int()])


def _unpack(tensor: torch.Tensor, kind: str) -> torch.Tensor:
    """The elements that a tensor of bytes holds."""
    codes = tensor.view(torch.uint8)
    if kind != "e8m0":
        codes = torch.stack((codes & 15, codes >> 4), -1).flatten(-2)
    return _values(kind, codes.device)[codes.int()]


class _Coded(_Array):
    """It reads the elements as they were when it was made."""

    def __init__(self, tensor: torch.Tensor, kind: str, *sizes: Any) -> None:
        memory = tensor if tensor.dtype == torch.uint8 else tensor.view(torch.uint8)
        super().__init__(memory, *sizes)
        self.source, self.kind = _unpack(tensor, kind), kind

    def store(
        self, subscripts: Value | tuple[Value, ...], value: Value, when: torch.Tensor | bool = True
    ) -> None:
        self._write(*self._select(subscripts, _encode(value, self.kind), when, ()), add=False)

    def _write(self, index: Index, value: torch.Tensor, add: bool) -> None:
        if self.kind == "e8m0":
            super()._write(index, value, add)
            return
        memory = self.tensor
        for odd in (0, 1):
            mine = index[-1] % 2 == odd
            at = (*(part[mine] for part in index[:-1]), index[-1][mine] // 2)
            memory[at] = memory[at] & 0xF0 >> 4 * odd | value[mine] << 4 * odd


class _RaggedCoded(_Coded, _Ragged):
    """A list of any shapes."""


def _array(tensor: torch.Tensor, kind: Any, *sizes: Any, snapshot: bool = False) -> _Array:
    coded, plain = (_RaggedCoded, _Ragged) if _HAS_MEMBERS and sizes else (_Coded, _Array)
    if isinstance(kind, str):
        return coded(tensor, kind, *sizes)
    return plain(tensor, *sizes, snapshot=snapshot)  # type: ignore[misc]
