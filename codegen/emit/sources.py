"""Where a call reads its sizes, generic types and device from, as Python expressions."""

from collections.abc import Iterable, Iterator

from codegen.emit.code import group
from codegen.emit.host import Host
from codegen.emit.names import Names
from codegen.ir.codes import held_shape
from codegen.ir.maths import Symbol, Tensor
from codegen.ir.op import Binding, Op
from codegen.ir.types import TYPES, Type


def size(binding: Binding, names: Names) -> str:
    def read(b: Binding) -> str:
        name, rank = names[b.tensor.name], len(b.tensor.shape)
        if b.tensor.leading and not b.dim:
            return f"_count_leading({name}, {rank})"
        minus = "" if b.offset == 0 else f" - {b.offset}" if b.offset > 0 else f" + {-b.offset}"
        return f"{name}.shape[{_dim(b)}]{_per_byte(b, name)}{minus}"

    return _first([(b.tensor, read(b)) for b in (binding, *binding.others)], "0", names)


def bounds(binding: Binding, names: Names) -> Iterator[tuple[str, str]]:
    """The size, if it could come out negative, and the message."""
    short = [b for b in (binding, *binding.others) if b.offset > 0]
    texts = (f"{b.tensor.name}.shape[{_dim(b)}] must be at least {b.offset}" for b in short)
    if short:
        yield names[binding.size.name], repr(", and ".join(texts))


def type_of(op: Op, type: Type, host: Host) -> str:
    """One that only absent tensors have takes its first option."""
    form = "_byte_type({}.dtype)" if type.coded else "{}.dtype"
    reads = [(x, form.format(host.names[x.name])) for x in op.inputs if x.type == type]
    first = host.dtype(TYPES[type.options[0]]).replace("_device", device(op, host.names))
    return _first(reads, first, host.names)


def device(op: Op, names: Names) -> str:
    if op.inputs and not op.inputs[0].when:
        return f"{names[op.inputs[0].name]}.device"
    return f"_device_of({', '.join(names[x.name] for x in op.inputs)})"


def leading(op: Op, names: Names) -> list[tuple[str, str]]:
    """For each size with a `*`, the variable that holds its dimensions, and where they are read."""
    found: dict[str, list[tuple[Tensor, str]]] = {}
    for x in (x for x in op.inputs if x.leading):
        read = f"_leading({names[x.name]}, {len(x.shape)})"
        found.setdefault(_starred(x, names), []).append((x, read))
    return [(f"_{name}_dims", _first(x, group([name]), names)) for name, x in found.items()]


def whole_shape(tensor: Tensor, host: Host) -> str:
    """As the caller has it."""
    if not tensor.leading:
        return host.shape(tensor)
    dims, rest = f"_{_starred(tensor, host.names)}_dims", held_shape(tensor)[1:]
    return group([f"*{dims}", *(host.code(size).text for size in rest)]) if rest else dims


def _starred(tensor: Tensor, names: Names) -> str:
    assert isinstance(tensor.shape[0], Symbol)
    return names[tensor.shape[0].name]


def _per_byte(binding: Binding, name: str) -> str:
    type = binding.tensor.type
    if not type.packed or binding.dim < len(binding.tensor.shape) - 1:
        return ""
    return (
        f" * (2 if _byte_type({name}.dtype) == torch.uint8 else 1)" if type.options[1:] else " * 2"
    )


def _dim(binding: Binding) -> int:
    return binding.dim - len(binding.tensor.shape) * binding.tensor.leading


def _first(reads: Iterable[tuple[Tensor, str]], otherwise: str, names: Names) -> str:
    """What the first tensor that is present gives."""
    text = ""
    for tensor, read in reads:
        if not tensor.when:
            return text + read
        text += f"{read} if {names[tensor.name]} is not None else "
    return text + otherwise
