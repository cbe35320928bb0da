"""What every generated file shares: the op's signature and the checks on its arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from codegen.emit import sources
from codegen.emit.code import Level, group, number
from codegen.emit.features import needed
from codegen.emit.host import TORCH_TYPES, Host
from codegen.emit.names import Names, public, safe
from codegen.emit.sharding import ShardRule, shard_rules
from codegen.ir.build import chain
from codegen.ir.codes import is_coded, odd_widths
from codegen.ir.limits import limits
from codegen.ir.maths import Symbol, Tensor
from codegen.ir.op import Op, Scalar
from codegen.ir.options import given
from codegen.ir.types import STORED, Type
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
    option: bool = False  # kernels are compiled for each value of this scalar
    when: str = ""  # the test that a tensor is present, unless it always is
    dtype: str = ""  # of a tensor that stands in for it
    has_members: bool = False  # it is a list that is updated in place, or that holds any shapes
    sizes: str = ""  # of a list of any shapes
    packed: bool = False  # its elements may have 4 bits
    type: str = ""  # of a tensor, as the spec names it
    halves: tuple[str, ...] = ()  # the 16-bit floats among that type's options, as torch names them
    takes_f32: bool = False
    flat: str = ""  # if it has leading dimensions, the shape that kernels see
    also: str = ""  # after a comma, another dtype that it may have


@dataclass(frozen=True)
class Rule:
    """The arguments of the run-time code's `_Rule`, as Python."""

    forward: str
    backward: str
    graded: tuple[int, ...]
    feeds: tuple[tuple[str, int], ...]
    digest: str = ""  # changes with what the two passes take and give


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
    device: str  # the expression that reads it
    options: list[str]
    givens: list[tuple[str, str]]  # the options that are no argument, and their values
    selectors: list[Argument]  # the scalars that options come from
    leading: list[tuple[str, str]]  # the variables that hold leading dimensions
    members: list[tuple[str, str]]  # the sizes of each kind of list of any shapes, and its length
    features: tuple[str, ...]  # that templates must be able to express
    registered: bool = True  # whether the file gives PyTorch an operator, as `library.jinja` does
    embedded: bool = False  # it is a pass of the op that the file is for, which alone calls it
    graded: tuple[str, ...] = ()  # the inputs that get gradients
    rule: Rule | None = None  # how autograd comes by those
    # Its rules for DTensors. A pass has no use for them, so they are derived on demand.
    sharding: Callable[[], list[ShardRule]] = field(default=list, compare=False)

    @property
    def has_codes(self) -> bool:
        return any(x.also for x in (*self.arguments, *self.results))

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
    arguments = []
    for param in op.params:
        if isinstance(param, Scalar):
            arguments.append(_scalar(param, publics[param.name], host))
            continue
        dtypes = _dtypes(param, op.inputs[: op.inputs.index(param)], host)
        arguments.append(_tensor(param, publics[param.name], host, dtypes))
    selectors = {names[x.name] for x in op.selecting if isinstance(x, Scalar)}
    return Interface(
        name=public(op.name),
        function=safe(op.name),
        comment=op.comment,
        arguments=arguments,
        results=[_tensor(t, t.name, host, host.dtype(t.type)) for t in op.outputs],
        consts=[(names[c.name], number(c.value).text) for c in op.consts if c.value is not None],
        sizes=[(names[b.size.name], sources.size(b, names)) for b in op.bindings],
        types=[(names[x.name], sources.type_of(op, x, host)) for x in _generic(op)],
        bounds=[bound for b in op.bindings for bound in sources.bounds(b, names)],
        requires=[
            *((host.code(even).text, _odd(x, host)) for x, even in odd_widths(op.tensors)),
            *(
                (host.code(r.condition).text, repr(f"{op.name} requires {r.text}"))
                for r in requires
            ),
        ],
        scalar_conditions=[
            host.code(r.condition).text
            for r in requires
            if any(symbol.kind == "scalar" for symbol in find(Symbol, r.condition))
        ],
        device=sources.device(op, names),
        options=[names[option.name] for option in op.options],
        givens=[
            (names[given(x.name).name], f"{names[x.name]} is not None")
            for x in op.params
            if given(x.name) in op.options
        ],
        selectors=[x for x in arguments if x.name in selectors],
        leading=sources.leading(op, names),
        members=[(names[x.name], host.code(x.shape[0]).text) for x in op.tensors if x.is_sizes],
        features=tuple(needed(op)),
        graded=tuple(publics[name] for name in op.gradient.inputs) if op.gradient else (),
        sharding=lambda: shard_rules(op, host),
    )


def typed(tensor: Tensor, sizes: list[str]) -> str:
    """A tensor's type and shape as a spec has them, given its sizes as text."""
    if tensor.sizes:
        return f"{tensor.type.name}[{sizes[0]}][*{tensor.sizes.name}[e]]"
    first = f"[{sizes[0]}]" if tensor.listed else ""
    return f"{tensor.type.name}{first}[{'*' * tensor.leading}{', '.join(sizes[tensor.listed :])}]"


def _odd(tensor: Tensor, host: Host) -> str:
    problem = f"{tensor.name} has elements of 4 bits, so its last dimension must be even, not "
    return f"{problem!r} + str({host.code(tensor.shape[-1])})"


def _also(type: Type, host: Host) -> str:
    name = type.coded and STORED[type.coded].also
    tests = [host.code(test) for test in is_coded(type)]
    return "" if not name else f", *[torch.{name}] * ({tests[0]})" if tests else f", torch.{name}"


def _generic(op: Op) -> list[Type]:
    return list(dict.fromkeys(tensor.type for tensor in op.inputs if tensor.type.generic))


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


def _dtypes(tensor: Tensor, earlier: Sequence[Tensor], host: Host) -> str:
    """The first tensor of a generic type that a call passes chooses it for the rest."""
    choosers = [x for x in earlier if x.type == tensor.type and x.type.generic]
    if not choosers:
        return _allowed(tensor.type)
    chosen, tests = (
        group([host.names[tensor.type.name] + _also(tensor.type, host)]),
        [x.when for x in choosers if x.when],
    )
    if len(tests) < len(choosers):
        return chosen
    return f"{chosen} if {host.code(chain('or', tests, False))} else {_allowed(tensor.type)}"


def _allowed(type: Type) -> str:
    if type.options == ("fp8",):
        return "_FP8"
    others = [f"torch.{row.also}" for row in type.stored if row.also]
    return group([*(TORCH_TYPES.get(option, "*_FP8") for option in type.options), *others])


def _tensor(tensor: Tensor, public_name: str, host: Host, dtypes: str) -> Argument:
    sizes = [host.written(size).text for size in tensor.shape]
    flat = host.shape(tensor) if tensor.leading else ""
    return Argument(
        public=public_name,
        name=host.names[tensor.name],
        declaration=typed(tensor, sizes),
        comment=tensor.comment,
        tensor=True,
        listed=tensor.listed,
        inout=tensor.role == "inout",
        rank=len(tensor.shape),
        shape=sources.whole_shape(tensor, host),
        dtypes=dtypes,
        default="None" if tensor.when and tensor.role != "out" else None,
        when=host.code(tensor.when).at(Level.OR) if tensor.when else "",
        dtype=host.dtype(tensor.type),
        type=tensor.type.name,
        halves=tuple(TORCH_TYPES[x] for x in tensor.type.options if x in ("f16", "bf16")),
        takes_f32="f32" in tensor.type.options,
        flat=flat,
        has_members=tensor.has_members,
        sizes=host.names[tensor.sizes.name] if tensor.sizes else "",
        packed=tensor.type.packed,
        also=_also(tensor.type, host),
    )


def _scalar(scalar: Scalar, public_name: str, host: Host) -> Argument:
    return Argument(
        public=public_name,
        name=host.names[scalar.name],
        declaration=scalar.type.name,
        comment=scalar.comment,
        tensor=False,
        python_type={"f32": "float", "bool": "bool"}.get(scalar.symbol.dtype, "int"),
        default=host.code(scalar.default).at(Level.OR) if scalar.default else None,
        option=scalar.symbol.kind == "option",
    )
