"""Repairs the parts of Triton 3.6's interpreter that give other results than a GPU.

It misrounds to bf16 and fp8, multiplies bf16 matrices as integers, gives a comparison its operands'
type, cannot loop to a loaded bound on recent NumPy, and lacks libdevice. Arithmetic on bf16 stays
wrong: kernels compute in f32.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

# The types that NumPy lacks, which the interpreter holds as unsigned integers.
_PACKED = {
    "bf16": (torch.bfloat16, torch.uint16),
    "fp8e4nv": (torch.float8_e4m3fn, torch.uint8),
    "fp8e4b8": (torch.float8_e4m3fnuz, torch.uint8),
    "fp8e5": (torch.float8_e5m2, torch.uint8),
}
_LIBDEVICE = ("erf", "exp", "exp2", "log", "log1p", "log2", "rsqrt", "sqrt", "tanh")
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


def patch() -> None:
    """Call it once, with TRITON_INTERPRET=1 set before Triton was imported."""
    builder = interpreter.InterpreterBuilder
    plain_cast, plain_dot = builder.cast_impl, builder.create_dot
    plain_binary, plain_methods = builder.binary_op, interpreter._patch_lang_tensor

    def cast(self: Any, value: Any, target: Any, *_rounding: Any) -> Any:
        if target.scalar.name in _PACKED:
            return _pack(_unpack(value), target.scalar)
        return plain_cast(self, _unpack(value), target)

    def dot(self: Any, left: Any, right: Any, *options: Any) -> Any:
        return plain_dot(self, _unpack(left), _unpack(right), *options)

    def binary(self: Any, left: Any, right: Any, op: Any) -> Any:
        if op in _COMPARISONS:
            return interpreter.TensorHandle(op(left.data, right.data), tl.int1)
        return plain_binary(self, left, right, op)

    def methods(tensor_class: Any, scope: Any) -> None:
        plain_methods(tensor_class, scope)
        scope.set_attr(tensor_class, "__index__", lambda self: int(self.handle.data.item()))

    builder.cast_impl = builder.create_fp_to_fp = cast
    builder.create_dot, builder.binary_op = dot, binary
    interpreter._patch_lang_tensor = methods
    for name in _LIBDEVICE:
        setattr(libdevice, name, _elementwise(getattr(torch, name)))


def _to_torch(handle: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(handle.data))


def _unpack(handle: Any) -> Any:
    """A packed value as f32, and any other as it is."""
    if handle.dtype.scalar.name not in _PACKED:
        return handle
    dtype, _ = _PACKED[handle.dtype.scalar.name]
    return interpreter.TensorHandle(_to_torch(handle).view(dtype).float().numpy(), tl.float32)


def _pack(handle: Any, target: Any) -> Any:
    dtype, bits = _PACKED[target.name]
    values = _to_torch(handle)
    if bits == torch.uint8:
        largest = torch.finfo(dtype).max
        values = values.float().clamp(-largest, largest)
    return interpreter.TensorHandle(values.to(dtype).view(bits).numpy(), target)


def _elementwise(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        data = function(_to_torch(x.handle)).numpy()
        return tl.tensor(interpreter.TensorHandle(data, x.handle.dtype), x.type)

    return apply
