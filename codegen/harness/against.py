"""Calls a user's own function for an op, for `gencode verify --against`."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from codegen.emit.names import public
from codegen.harness import modules
from codegen.harness.built import summarise
from codegen.harness.checker import Results
from codegen.harness.codes import as_bytes
from codegen.harness.inputs import copied, named_consts, scalar_values, settled, torch_dtype, whole
from codegen.ir.cost import is_present, member_sizes, shape_of
from codegen.ir.maths import Tensor
from codegen.ir.op import Case, Op
from codegen.ir.types import STORED
from codegen.runtime.arrays import _round


class OracleError(Exception):
    """The function cannot be found or called, or what it gives does not fit the op."""


@dataclass(frozen=True)
class Oracle:
    name: str
    function: Callable[..., Any]

    @classmethod
    def load(cls, path: Path, name: str) -> "Oracle":
        """The file may import its neighbours, as a script may."""
        try:
            with mock.patch.object(sys, "path", [str(path.resolve().parent), *sys.path]):
                function = getattr(modules.load_file(path), name, None)
        except (Exception, SystemExit) as error:  # the user's code, which may raise anything
            raise OracleError(f"cannot import {path}: {summarise(error)}") from error
        if not callable(function):
            raise OracleError(f"{path} defines no function `{name}`")
        return cls(name, function)

    def results(
        self, op: Op, case: Case, inputs: Mapping[str, Any], device: torch.device
    ) -> Results:
        """Its outputs and `inout`s, on copies of the inputs, rounded to the op's types."""
        values = {**scalar_values(op, settled(op, case, inputs), inputs), **inputs}
        given = {param.name: copied(values.get(param.name)) for param in op.params}
        args, keywords = self._arguments(op, given, inputs)
        try:
            with torch.no_grad(), device:
                returned = self.function(*args, **keywords, **named_consts(self.function, op))
        except (Exception, SystemExit) as error:  # the user's code, which may raise anything
            raise OracleError(f"{self.name} raised {summarise(error)}") from error
        updated = [tensor for tensor in op.inputs if tensor.role == "inout"]
        outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
        outputs = [] if returned is None and len(op.outputs) != 1 else outputs
        if len(outputs) == len(op.outputs):
            outputs += [given[tensor.name] for tensor in updated]
        if len(outputs) != len(op.outputs) + len(updated):
            wanted = ", ".join(tensor.name for tensor in op.outputs) or "nothing"
            raise OracleError(f"{self.name} must return {wanted}, not {len(outputs)} value(s)")
        pairs = zip([*op.outputs, *updated], outputs, strict=True)
        case = settled(op, case, inputs)
        present = ((tensor, x) for tensor, x in pairs if is_present(tensor, case))
        return {t.name: self._conformed(whole(t, x), t, case, device) for t, x in present}

    def _arguments(
        self, op: Op, given: Mapping[str, Any], inputs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """By name if it has the op's names. It need not take a scalar that is at its default."""
        try:
            signature = inspect.signature(self.function)
        except ValueError:  # a builtin
            return [x for name, x in given.items() if name in inputs], {}
        named = {public(name): x for name, x in given.items()}
        named = {name: x for name, x in named.items() if name in signature.parameters}
        least = max(n for n, name in enumerate(given, 1) if name in inputs)
        values = list(given.values())
        ways: list[tuple[list[Any], dict[str, Any]]] = []
        ways += [([], named)] if all(public(name) in named for name in inputs) else []
        ways += [(values[:count], {}) for count in range(len(values), least - 1, -1)]
        for args, keywords in ways:
            try:
                signature.bind(*args, **keywords, **named_consts(self.function, op))
            except TypeError:
                continue
            return args, keywords
        raise OracleError(f"{self.name} must take the op's arguments: {', '.join(given)}")

    def _conformed(self, value: Any, tensor: Tensor, case: Case, device: torch.device) -> Any:
        dtype, shape = torch_dtype(tensor.type.resolve(case.types), device), shape_of(tensor, case)
        shape = (sum(member_sizes(tensor.sizes, case)),) if tensor.sizes else shape
        code = tensor.type.resolve(case.types)
        is_coded = STORED[code].coded and isinstance(value, torch.Tensor)
        if is_coded and (coded := as_bytes(value.to(device), code, shape)) is not None:
            return coded
        if not isinstance(value, torch.Tensor) or value.shape != shape:
            found = list(value.shape) if torch.is_tensor(value) else type(value).__name__
            wanted = f"{tensor.name} as a tensor of shape {list(shape)}"
            raise OracleError(f"{self.name} must give {wanted}, not {found}")
        value = value.to(device)
        if dtype.is_floating_point:
            return _round(value, dtype)
        return value.to(dtype) if value.to(dtype).eq(value).all() else value
