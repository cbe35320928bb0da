"""`__gencode__` in a reference: all that the harness may do to one."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from codegen.runtime.arrays import Index, Value, _Array
from codegen.runtime.codes import _Coded
from codegen.runtime.facts import _USED
from codegen.runtime.folds import Axis, _argtop, _pad, _ranked
from codegen.runtime.replacing import _replacing


def _watched(kind: Any, written: Any) -> Any:
    class Watched(kind):  # type: ignore[misc]
        def _write(self, index: Index, value: torch.Tensor, add: bool) -> None:
            super()._write(index, value, add)
            if value.numel():
                written(self.tensor, index)

    return Watched


class _Controls:
    """What gencode's harness may do to this file."""

    def kernel(self, name: str) -> Any:
        return globals()[f"_kernel_{name}"]

    def using(
        self,
        kernels: Mapping[str, Callable[..., None]] | None = None,
        written: Any = None,
        rerank: Callable[..., Value] | None = None,
    ) -> contextlib.AbstractContextManager[None]:
        """A context with other kernels, a witness of each store, or other ranks for `argtop`."""
        parts: dict[str, Any] = {f"_kernel_{name}": x for name, x in (kernels or {}).items()}
        if written:
            parts["_Array"] = _watched(_Array, written)
        if "_array" in _USED and written:
            parts["_Coded"] = _watched(_Coded, written)
        if "_argtop" in _USED and rerank:
            plain = _argtop

            def argtop(axis: Axis, x: Value, rank: Value) -> torch.Tensor:
                ranked = functools.partial(_ranked, axis, x)
                return plain(axis, x, rerank(rank, ranked, _pad(axis, x, 0), axis))

            parts["_argtop"] = argtop
        return _replacing(globals(), parts)


__gencode__ = _Controls()
