"""Between the elements of a coded type and the bytes that hold them."""

from typing import Any

import torch

from codegen.ir.cost import extents_of, per_item
from codegen.ir.maths import Tensor
from codegen.ir.op import Case
from codegen.ir.types import STORED
from codegen.runtime.checks import _byte_type
from codegen.runtime.codes import _encode, _unpack, _values


def packed(values: torch.Tensor, code: str) -> torch.Tensor:
    codes = _encode(values, code)
    return codes[..., ::2] | codes[..., 1::2] << 4 if STORED[code].bytes < 1 else codes


def as_bytes(given: torch.Tensor, code: str, shape: tuple[int, ...]) -> torch.Tensor | None:
    """Of a user's tensor, which holds the bytes or the elements. None if it has neither shape."""
    halved = (*shape[:-1], shape[-1] // 2) if STORED[code].bytes < 1 else shape
    if _byte_type(given.dtype) == torch.uint8 and given.shape == halved:
        return given.view(torch.uint8)
    return packed(given, code) if given.shape == shape else None


def element_shape(given: torch.Tensor, tensor: Tensor, case: Case) -> tuple[int, ...]:
    """Of a user's tensor whose shape is its own choice. Bytes are taken to be packed."""
    factor = per_item(tensor, case) if _byte_type(given.dtype) == torch.uint8 else 1
    return *given.shape[:-1], *(size * factor for size in given.shape[-1:])


def elements(x: Any, tensor: Tensor, case: Case) -> Any:
    """What a result holds. One that has not the form of its declaration is left as it is."""
    code = tensor.type.resolve(case.types)
    fits = isinstance(x, torch.Tensor) and x.dtype == torch.uint8
    fits = fits and (x.ndim == 1 if tensor.sizes else x.shape == extents_of(tensor, case))
    return _unpack(x, code) if STORED[code].coded and fits else x


def usual_sample(code: str, shape: tuple[int, ...]) -> torch.Tensor:
    """Any value of 4 bits is as likely as another. A scale lies from 1/8 to 2."""
    if code == "e8m0":
        return torch.exp2(torch.randint(-3, 2, shape).float())
    return _values(code, torch.get_default_device())[torch.randint(16, shape, dtype=torch.int32)]
