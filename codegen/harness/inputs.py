"""Makes the arguments for a `test` or `bench` line."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from codegen.emit import reference
from codegen.emit.names import public
from codegen.emit.templates import Templates
from codegen.harness import modules
from codegen.harness.codes import as_bytes, element_shape, usual_sample
from codegen.harness.draws import draw
from codegen.ir import options
from codegen.ir.build import const
from codegen.ir.cost import member_sizes, per_item, shape_of, with_members
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Number, Tensor
from codegen.ir.op import Case, Op, Sample, Scalar
from codegen.ir.types import STORED
from codegen.runtime.lists import _joined
from codegen.runtime.targets import _FP8, _fp8

# By name: tensors, lists of tensors and numbers. What takes its default is absent.
Inputs = dict[str, Any]


class SampleError(Exception):
    """The inputs for a case cannot be made. The message says what to change."""


def make_inputs(op: Op, case: Case, spec_path: Path, device: torch.device, seed: int = 0) -> Inputs:
    """What the spec's `sample` gives, in the declared types, and normal floats for the rest."""
    if op.forward:
        return _after_forward(op, op.forward, case, spec_path, device, seed)
    with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
        torch.manual_seed(seed)
        given = {**_sample(op, case, spec_path), **case.scalars}
        shapes = _member_shapes(op, case, given)
        lines = {line.name: line for line in op.samples if line.name not in case.scalars}
        inputs: Inputs = {}
        passed = (param for param in op.params if param.name not in case.absent)
        for param in sorted(passed, key=lambda param: isinstance(param, Tensor)):
            case = settled(op, case, inputs) if isinstance(param, Tensor) else case
            line, values = lines.get(param.name), scalar_values(op, case, inputs)
            if isinstance(param, Tensor) and param.sizes and shapes[param.sizes.name]:
                inputs[param.name] = [
                    _tensor(x, _drawn(line, x, case, values) if line else part, case, device)
                    for x, part in _members(param, shapes[param.sizes.name], given.get(param.name))
                ]
                continue
            if line:
                given[param.name] = _drawn(line, param, case, values)
            if isinstance(param, Tensor):
                inputs[param.name] = _tensor(param, given.pop(param.name, None), case, device)
            elif param.name in given or param.default is None:
                inputs[param.name] = _number(param, given.get(param.name))
    return {param.name: inputs[param.name] for param in op.params if param.name in inputs}


def _after_forward(
    op: Op, forward: Op, case: Case, spec_path: Path, device: torch.device, seed: int
) -> Inputs:
    """A backward pass takes what its forward pass made of the sample, and normal gradients."""
    inputs = make_inputs(forward, case, spec_path, device, seed)
    function = modules.entry(modules.load(reference.render(forward, Templates())), forward.name)
    made = function(*arguments(forward, inputs))
    named = zip(forward.outputs, made if len(forward.outputs) > 1 else [made], strict=True)
    inputs |= {tensor.name: x for tensor, x in named if x is not None}
    with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
        torch.manual_seed(seed + 1)
        for tensor in (x for x in op.inputs if x.name not in (*inputs, *case.absent)):
            inputs[tensor.name] = _tensor(tensor, None, case, device)
    return {param.name: inputs[param.name] for param in op.params if param.name in inputs}


def arguments(op: Op, inputs: Mapping[str, Any]) -> list[Any]:
    """The arguments of one call. Each `inout` is a copy, so `inputs` can be used again."""
    return [
        copied(inputs.get(param.name))
        if isinstance(param, Tensor) and param.role == "inout"
        else inputs.get(param.name)
        for param in op.params
    ]


def selecting(op: Op, given: Sequence[Any]) -> list[Any]:
    """Of a call's arguments, those that a file's `launches` takes."""
    return [given[op.params.index(param)] for param in op.selecting]


def settled(op: Op, case: Case, inputs: Mapping[str, Any]) -> Case:
    """The case with the options that a sample's scalars decide, and the sizes of its lists."""
    found = {
        x.sizes.name: tuple(part.numel() * per_item(x, case) for part in inputs[x.name])
        for x in op.inputs
        if x.sizes and x.name in inputs
    }
    case = replace(case, members={**case.members, **found})
    values = case.values | {options.given(x.name).name: x.name in inputs for x in op.scalars}
    for scalar in (scalar for scalar in op.scalars if scalar.symbol in op.options):
        default = scalar.default and evaluate(scalar.default, values)
        values[scalar.name] = bool(inputs.get(scalar.name, default))
    return replace(case, implied={option.name: bool(values[option.name]) for option in op.options})


def torch_dtype(type_name: str, device: torch.device) -> torch.dtype:
    """A stored type, with fp8 in the device's flavour."""
    if name := STORED[type_name].torch:
        dtype: torch.dtype = getattr(torch, name)
        return dtype
    return _fp8(device)


def scalar_values(op: Op, case: Case, inputs: Mapping[str, Any]) -> dict[str, Number]:
    """The sizes and the scalar arguments of a call, those that take their defaults included."""
    values = case.values
    values |= {scalar.name: inputs[scalar.name] for scalar in op.scalars if scalar.name in inputs}
    for scalar in op.scalars:
        if scalar.default and (value := evaluate(scalar.default, values, case.types)) is not None:
            values.setdefault(scalar.name, value)
    return values


def named_consts(function: Callable[..., Any], op: Op) -> dict[str, Any]:
    """The consts that a user's function has parameters for."""
    try:
        wanted = inspect.signature(function).parameters
    except ValueError:  # a builtin
        return {}
    return {const.name: const.value for const in op.consts if const.name in wanted}


def label(case: Case) -> str:
    return " ".join(f"{name}={value}" for name, value in case.settings.items()) or "(no sizes)"


def copied(value: Any) -> Any:
    """Of any argument. Unlike `clone`, keeps the gaps between a strided tensor's elements."""
    if isinstance(value, torch.Tensor):
        if 0 in value.stride():  # an expanded tensor cannot be written
            return value.clone()
        return value.new_empty_strided(value.shape, value.stride()).copy_(value)
    return list(map(copied, value)) if isinstance(value, list) else value


def whole(tensor: Tensor, value: Any) -> Any:
    """A list as a reference holds it: stacked, or if it may have any shapes, end to end."""
    if tensor.sizes and value is not None:
        return _joined(value)
    return torch.stack(value) if tensor.listed and isinstance(value, list) else value


def _member_shapes(op: Op, case: Case, given: Mapping[str, Any]) -> dict[str, list[Any]]:
    """For each kind of list of any shapes: those of the first that the sample gives, or lines."""
    case = with_members(op, case)
    found: dict[str, list[Any]]
    found = {x.name: [(n,) for n in member_sizes(x, case)] for x in op.tensors if x.is_sizes}
    for tensor in reversed(op.inputs):
        if tensor.sizes and (parts := given.get(tensor.name)) is not None:
            if not (isinstance(parts, list | tuple) and all(map(torch.is_tensor, parts))):
                raise SampleError(f"the sample's {tensor.name} is not a list of tensors")
            if len(parts) != (count := shape_of(tensor, case)[0]):
                raise SampleError(f"the sample's {tensor.name} has {len(parts)} items, not {count}")
            found[tensor.sizes.name] = [element_shape(part, tensor, case) for part in parts]
    return found


def _members(tensor: Tensor, shapes: list[Any], given: Any) -> Iterator[tuple[Tensor, Any]]:
    """Each tensor of such a list as if it were declared alone, with what the sample gives."""
    for n, shape in enumerate(shapes):
        alone = Tensor(tensor.name, tensor.role, tensor.type, tuple(map(const, shape)))
        yield alone, given[n] if given else None


def _drawn(
    line: Sample, param: Tensor | Scalar, case: Case, values: Mapping[str, Number]
) -> torch.Tensor:
    shape = shape_of(param, case) if isinstance(param, Tensor) else ()
    try:
        dtype_of = partial(torch_dtype, device=torch.get_default_device())
        return draw(line, param.type, shape, values, case.types, dtype_of)
    except ValueError as error:
        raise SampleError(f"{error}: change its `sample` line, or the sizes") from error


def _sample(op: Op, case: Case, spec_path: Path) -> Mapping[str, Any]:
    if op.sample is None:
        return {}
    path = spec_path.parent / op.sample
    if not path.is_file():
        raise SampleError(f"the sample file {path} does not exist")
    where = f"{op.name}() in {path}"
    try:
        function = getattr(modules.load_file(path), public(op.name), None)
        given = function and function(
            **_sizes_for(function, op, case), **named_consts(function, op)
        )
    except Exception as error:  # the user's code, which may raise anything
        raise SampleError(f"{where} raised {type(error).__name__}: {error}") from error
    if function is None:
        raise SampleError(f"{path} must define {op.name}({', '.join(case.sizes)})")
    if not isinstance(given, Mapping):
        raise SampleError(f"{where} must return a dict of inputs, not {type(given).__name__}")
    if unknown := [name for name in given if name not in {param.name for param in op.params}]:
        raise SampleError(f"{where} returns {unknown[0]!r}, which is not an input of the op")
    return given


def _sizes_for(function: Callable[..., Any], op: Op, case: Case) -> dict[str, int]:
    """A function that makes its own lists need not take the largest size in them."""
    sizes = {name: size for name, size in case.sizes.items() if name.isidentifier()}
    for tensor in (tensor for tensor in op.tensors if tensor.is_sizes):
        if tensor.name in inspect.signature(function).parameters:
            sizes[tensor.name] = max(member_sizes(tensor, case), default=0)
    return sizes


def _tensor(tensor: Tensor, given: Any, case: Case, device: torch.device) -> Any:
    type, shape = tensor.type.resolve(case.types), shape_of(tensor, case)
    if given is None and STORED[type].coded:
        given = usual_sample(type, shape)
    if given is None:
        if not STORED[type].is_float:
            remedy = f"give its range, as in `sample {tensor.name} = 0 .. 100`"
            raise SampleError(f"{tensor.name} is not a float tensor: {remedy}")
        given = torch.randn(shape)
    if tensor.listed and isinstance(given, list | tuple):
        if len(given) != shape[0]:
            raise SampleError(f"the sample's {tensor.name} has {len(given)} items, not {shape[0]}")
        return [_cast(tensor.name, part, shape[1:], type, device) for part in given]
    return _cast(tensor.name, given, shape, type, device)


def _cast(
    name: str, given: Any, shape: tuple[int, ...], type: str, device: torch.device
) -> torch.Tensor:
    try:
        value = torch.as_tensor(given, device=device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SampleError(f"the sample's {name} is not a tensor: {error}") from error
    if STORED[type].coded and (coded := as_bytes(value, type, shape)) is not None:
        return coded
    dtype = torch_dtype(type, device)
    if value.shape != shape:
        raise SampleError(f"the sample's {name} has shape {tuple(value.shape)}, not {shape}")
    if dtype not in _FP8:
        return value.to(dtype)
    largest = torch.finfo(dtype).max
    return value if value.dtype in _FP8 else value.float().clamp(-largest, largest).to(dtype)


def _number(scalar: Scalar, given: Any) -> bool | int | float:
    dtype = scalar.symbol.dtype
    if given is None and dtype != "f32":
        raise SampleError(f"{scalar.name} has no default: set it on this line, or in a `sample`")
    kind = float if dtype == "f32" else bool if dtype == "bool" else int
    try:
        return kind(torch.randn(()) if given is None else given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SampleError(f"the sample's {scalar.name} is not a number: {error}") from error
