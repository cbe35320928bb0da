"""What a generated package needs to choose a back end."""

import functools
import warnings

import torch

from codegen.runtime.facts import _OP_NAME


def _is_on_gpu(weights: object) -> bool:
    first = weights[0] if isinstance(weights, (list, tuple)) and weights else weights
    return isinstance(first, torch.Tensor) and first.is_cuda


@functools.cache
def _helion_imports() -> bool:
    """Some of its releases fail to, on some releases of torch or Python. It warns once."""
    try:
        import helion.language  # noqa: F401
    except Exception as error:  # noqa: BLE001, RUF100
        reason = f"Helion does not import ({type(error).__name__}: {error})"
        warnings.warn(f"{_OP_NAME} runs its Triton kernels: {reason}", stacklevel=5)
        return False
    return True
