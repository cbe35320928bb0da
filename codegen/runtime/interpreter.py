"""Repairs the parts of Triton's interpreter that give other results than a GPU."""

from collections.abc import Callable
from typing import Any

import torch


def _repair_interpreter() -> None:
    """Triton's interpreter misrounds to bf16 and fp8, multiplies bf16 matrices as integers, gives
    a comparison its operands' type, cannot loop to a loaded bound on recent NumPy, leaves a float
    argument a Python number, and lacks libdevice. Arithmetic on bf16 stays wrong: kernels use f32.
    """
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime import interpreter

    for name in ("erf", "exp", "exp2", "fmod", "log", "log1p", "log2", "rsqrt", "sqrt", "tanh"):
        setattr(libdevice, name, _interpreted(getattr(torch, name)))
    builder = interpreter.InterpreterBuilder
    if hasattr(builder, "repaired"):
        return
    plain_cast, plain_dot = builder.cast_impl, builder.create_dot
    plain_binary, plain_methods = builder.binary_op, interpreter._patch_lang_tensor
    plain_argument = interpreter._implicit_cvt
    comparisons = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
    # The types that NumPy lacks, which the interpreter holds as unsigned integers.
    packed = {
        "bf16": torch.bfloat16,
        "fp8e4nv": torch.float8_e4m3fn,
        "fp8e4b8": torch.float8_e4m3fnuz,
        "fp8e5": torch.float8_e5m2,
    }

    def unpack(value: Any) -> Any:
        if value.dtype.scalar.name not in packed:
            return value
        values = torch.tensor(value.data, device="cpu").view(packed[value.dtype.scalar.name])
        return interpreter.TensorHandle(values.float().numpy(), tl.float32)

    def cast(self: Any, value: Any, target: Any, *rounding: Any) -> Any:
        if target.scalar.name not in packed:
            return plain_cast(self, unpack(value), target)
        dtype, values = packed[target.scalar.name], torch.tensor(unpack(value).data, device="cpu")
        if dtype.itemsize == 1:
            values = values.float().clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
        bits = values.to(dtype).view(torch.uint8 if dtype.itemsize == 1 else torch.uint16)
        return interpreter.TensorHandle(bits.numpy(), target.scalar)

    def dot(self: Any, left: Any, right: Any, *options: Any) -> Any:
        return plain_dot(self, unpack(left), unpack(right), *options)

    def binary(self: Any, left: Any, right: Any, op: Any) -> Any:
        if op.__name__ in comparisons:
            return interpreter.TensorHandle(op(left.data, right.data), tl.int1)
        return plain_binary(self, left, right, op)

    def methods(tensor_class: Any, scope: Any) -> None:
        plain_methods(tensor_class, scope)
        scope.set_attr(tensor_class, "__index__", lambda self: int(self.handle.data.item()))

    def argument(value: Any) -> Any:
        if type(value) is not float:
            return plain_argument(value)
        data = torch.tensor([value], dtype=torch.float32, device="cpu").numpy()
        return tl.tensor(interpreter.TensorHandle(data, tl.float32), tl.float32)

    builder.cast_impl = builder.create_fp_to_fp = cast
    builder.create_dot, builder.binary_op, builder.repaired = dot, binary, True
    interpreter._patch_lang_tensor, interpreter._implicit_cvt = methods, argument
    # As on a GPU, an inf or a NaN is a value like any other, and no cause for a warning.
    quietly = interpreter.np.errstate(all="ignore")
    interpreter.GridExecutor.__call__ = quietly(interpreter.GridExecutor.__call__)


def _interpreted(function: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    """A function of torch's, on the interpreter's tensors."""
    import triton.language as tl
    from triton.runtime import interpreter

    def apply(*args: Any) -> Any:
        data = function(*(torch.tensor(x.handle.data, device="cpu") for x in args)).numpy()
        dtype, shaped = args[0].handle.dtype, any(x.type.is_block() for x in args)
        kind = tl.block_type(dtype, list(data.shape)) if shaped else dtype
        return tl.tensor(interpreter.TensorHandle(data, dtype), kind)

    return apply
