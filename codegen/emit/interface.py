"""What every generated file shares: the op's signature and the checks on its arguments."""

from dataclasses import dataclass

from codegen.emit.code import group, number
from codegen.emit.host import TORCH_TYPES, Host
from codegen.emit.names import Names, public, safe
from codegen.ir.limits import limits
from codegen.ir.maths import Symbol, Tensor
from codegen.ir.op import Op, Scalar
from codegen.ir.types import Type
from codegen.ir.walk import find


@dataclass(frozen=True)
class Argument:
    """`public` is its name in the signature, and `name` everywhere else."""

    public: str
    name: str
    declaration: str
    comment: str
    tensor: bool
    listed: bool = False
    inout: bool = False
    rank: int = 0
    shape: str = ""
    dtypes: str = ""  # the torch dtypes that are allowed, or the one that a result has
    python_type: str = ""  # of a scalar
    default: str | None = None


@dataclass(frozen=True)
class Interface:
    name: str  # the function that callers import
    function: str  # its name in the file, which differs only if `name` would hide a builtin
    comment: str
    arguments: list[Argument]
    results: list[Argument]
    consts: list[tuple[str, str]]
    sizes: list[tuple[str, str]]  # each with the expression that reads it
    types: list[tuple[str, str]]
    bounds: list[tuple[str, str]]  # a size that could come out negative, and the message
    requires: list[tuple[str, str]]  # a condition, and the message
    scalar_conditions: list[str]  # those conditions that read a scalar argument
    registered: bool = True  # whether the file gives PyTorch an operator, as `library.jinja` does

    @property
    def tensors(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.tensor]

    @property
    def scalars(self) -> list[Argument]:
        return [argument for argument in self.arguments if not argument.tensor]


def describe(op: Op, names: Names) -> Interface:
    """The view that `call.jinja` lays out."""
    host = Host(names)
    publics, requires = _public_names(op), (*op.requires, *limits(op))
    bound: dict[Type, str] = {}
    arguments = []
    for param in op.params:
        if isinstance(param, Scalar):
            arguments.append(_scalar(param, publics[param.name], host))
            continue
        dtypes = group([names[param.type.name]]) if param.type in bound else _allowed(param.type)
        arguments.append(_tensor(param, publics[param.name], host, dtypes))
        if param.type.generic:
            bound.setdefault(param.type, f"{names[param.name]}.dtype")
    return Interface(
        name=public(op.name),
        function=safe(op.name),
        comment=op.comment,
        arguments=arguments,
        results=[_tensor(t, t.name, host, host.dtype(t.type)) for t in op.outputs],
        consts=[(names[c.name], number(c.value).text) for c in op.consts if c.value is not None],
        sizes=[
            (names[b.size.name], f"{names[b.tensor.name]}.shape[{b.dim}]{_minus(b.offset)}")
            for b in op.bindings
        ],
        types=[(names[type.name], source) for type, source in bound.items()],
        bounds=[
            (
                names[b.size.name],
                repr(f"{b.tensor.name}.shape[{b.dim}] must be at least {b.offset}"),
            )
            for b in op.bindings
            if b.offset > 0
        ],
        requires=[
            (host.code(r.condition).text, repr(f"{op.name} requires {r.text}")) for r in requires
        ],
        scalar_conditions=[
            host.code(r.condition).text
            for r in requires
            if any(symbol.kind == "scalar" for symbol in find(Symbol, r.condition))
        ],
    )


def _public_names(op: Op) -> dict[str, str]:
    taken = {param.name for param in op.params}
    publics = {}
    for param in op.params:
        name = public(param.name)
        while name != param.name and name in taken:
            name += "_"
        taken.add(name)
        publics[param.name] = name
    return publics


def _minus(offset: int) -> str:
    return "" if offset == 0 else f" - {offset}" if offset > 0 else f" + {-offset}"


def _allowed(type: Type) -> str:
    if type.options == ("fp8",):
        return "_FP8"
    return group([TORCH_TYPES.get(option, "*_FP8") for option in type.options])


def _tensor(tensor: Tensor, public_name: str, host: Host, dtypes: str) -> Argument:
    sizes = [host.written(size).text for size in tensor.shape]
    first = f"[{sizes.pop(0)}]" if tensor.listed else ""
    return Argument(
        public=public_name,
        name=host.names[tensor.name],
        declaration=f"{tensor.type.name}{first}[{', '.join(sizes)}]",
        comment=tensor.comment,
        tensor=True,
        listed=tensor.listed,
        inout=tensor.role == "inout",
        rank=len(tensor.shape),
        shape=host.shape(tensor),
        dtypes=dtypes,
    )


def _scalar(scalar: Scalar, public_name: str, host: Host) -> Argument:
    return Argument(
        public=public_name,
        name=host.names[scalar.name],
        declaration=scalar.type.name,
        comment=scalar.comment,
        tensor=False,
        python_type={"f32": "float", "bool": "bool"}.get(scalar.symbol.dtype, "int"),
        default=host.code(scalar.default).text if scalar.default else None,
    )
