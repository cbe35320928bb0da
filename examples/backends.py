"""Runs the examples on one back end. Left alone, each op picks its own, and on a CPU that is
the reference."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from types import ModuleType
from unittest import mock

_OPS = ("attention_padded", "rmsnorm", "gated_delta_rule", "gdn_decode")


@contextmanager
def running_on(backend: str, example: ModuleType) -> Iterator[None]:
    """`backend` is triton, helion or reference. On a CPU, kernels need TRITON_INTERPRET=1."""
    file = backend if backend == "reference" else f"{backend}_kernel"
    with ExitStack() as stack:
        for op in (op for op in _OPS if hasattr(example, op)):
            function = getattr(import_module(f"generated.{op}.{file}"), op)
            stack.enter_context(mock.patch.object(example, op, function))
        yield
