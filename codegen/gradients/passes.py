"""Gives the forward and backward passes of an op their interfaces."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from codegen.gradients.forms import Derived, derived
from codegen.gradients.pieces import Workshop, finished, with_tensors
from codegen.ir.build import chain, const
from codegen.ir.cost import member_sizes
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Kernel, Store, Symbol, Tensor
from codegen.ir.op import Binding, Case, Op, Scalar, gradient_name
from codegen.ir.options import given
from codegen.ir.types import TYPES
from codegen.ir.walk import reads
from codegen.passes.common import unused

Feed = tuple[str, int]  # as the run-time code's `_Rule` has it


@dataclass(frozen=True)
class Training:
    op: Op
    forward: Op  # whose results are the op's, and then what it saves
    backward: Op
    feeds: tuple[Feed, ...]  # for each argument of `backward`
    gradients: Mapping[str, str]  # for each of its results, the input
    unordered: tuple[str, ...] = ()  # the tensors whose gradients atomics add up

    @property
    def saves(self) -> tuple[Tensor, ...]:
        """What the forward pass makes besides the op's results."""
        return self.forward.outputs[len(self.op.outputs) :]


def training(op: Op) -> Training:
    """Requires an op with a `grad` or a `backward` line. Raises SpecError."""
    assert op.gradient
    plain = replace(op, gradient=None, leaderboard=None)
    if backward := op.gradient.backward:
        return _by_hand(op, plain, backward)
    shop = Workshop(plain)
    floats = [x for x in op.outputs if x.type.has_gradient]
    seeds = {x: _seed(shop, x, optional=len(floats) > 1) for x in floats}
    inputs = [x for x in op.inputs if x.name in op.gradient.inputs]
    wants = {x: _want(shop, x) for x in inputs if len(inputs) > 1}
    flats = {x: _flat(shop, x) for x in inputs if x.sizes}
    results = {x: _result(shop, x, wants.get(x), flats.get(x)) for x in inputs}
    found = derived(plain, shop.names, seeds, results)
    read = {tensor.name for kernel in found.kernels for tensor in reads(kernel)}
    forward = _saving(plain, found.saves, read)
    fed = [*(_as_input(x) for x in forward.outputs if x.name in read), *seeds.values()]
    backward = _backward(plain, [*fed, *flats.values()], list(wants.values()), found)
    sources = {y.name: x.name for table in (seeds, wants, flats) for x, y in table.items()}
    backward = replace(_with_cases(backward, forward, sources), forward=forward)
    gradients = {result.name: x.name for x, result in results.items()}
    feeds = _feeds(op, forward, backward, sources)
    return Training(op, forward, backward, feeds, gradients, tuple(sorted(found.unordered)))


def _by_hand(op: Op, plain: Op, backward: Op) -> Training:
    taken = {x.name for x in backward.inputs}
    forward = _saving(plain, {}, taken)
    sources = {gradient_name(x.name): x.name for x in op.outputs}
    sources |= {f"want_{x.name}": x.name for x in op.inputs}
    backward = replace(backward, gradient=None, leaderboard=None)
    gradients = {x.name: x.name.removeprefix(gradient_name("")) for x in backward.outputs}
    return Training(op, forward, backward, _feeds(op, forward, backward, sources), gradients)


def _seed(shop: Workshop, result: Tensor, optional: bool) -> Tensor:
    name = shop.name(gradient_name(result.name))
    when = given(name) if optional or result.when else None
    return Tensor(name, "in", result.type, result.shape, when=when, leading=result.leading)


def _want(shop: Workshop, tensor: Tensor) -> Scalar:
    symbol = Symbol("bool", shop.name(f"want_{tensor.name}"), "option")
    return Scalar(symbol, TYPES["bool"], const(True))


def _flat(shop: Workshop, tensor: Tensor) -> Tensor:
    """An argument that is there for its length: that of a list of any shapes, end to end."""
    size = Symbol(tensor.shape[0].dtype, shop.name(f"{tensor.name}_total"), "dynamic")
    name = shop.name(f"{tensor.name}_flat")
    return Tensor(name, "in", tensor.type, (size,), when=tensor.when and given(name))


def _result(shop: Workshop, tensor: Tensor, want: Scalar | None, flat: Tensor | None) -> Tensor:
    tests = [x for x in (want.symbol if want else None, tensor.when) if x]
    name, when = shop.name(gradient_name(tensor.name)), chain("and", tests, True) if tests else None
    return Tensor(
        name, "out", tensor.type, (flat or tensor).shape, when=when, leading=tensor.leading
    )


def _as_input(tensor: Tensor) -> Tensor:
    when = tensor.when and given(tensor.name)
    return replace(tensor, role="in", zeroed=False, updated=False, most=None, when=when)


def _saving(op: Op, saves: Mapping[str, list[Store]], read: Collection[str]) -> Op:
    """The op, with each `tmp` and each added store that the backward pass reads as a result."""
    added = {name: [x for x in made if x.tensor.name in read] for name, made in saves.items()}
    kept = [x for x in op.tensors if x.role == "tmp" and x.name in read]
    extra = [*kept, *(x.tensor for made in added.values() for x in made)]
    if not extra:
        return op
    outs = {x.name: replace(x, role="out") for x in extra}
    kernels = (replace(x, body=(*x.body, *added.get(x.name, ()))) for x in op.kernels)
    tensors = (*(x for x in op.tensors if x not in kept), *outs.values())
    return replace(op, tensors=tensors, kernels=tuple(with_tensors(x, outs) for x in kernels))


def _backward(op: Op, fed: list[Tensor], wants: list[Scalar], found: Derived) -> Op:
    """It takes all of the op's arguments, since its sizes and types come from them."""
    every: list[Tensor | Scalar] = [*op.params, *fed, *wants]
    params = sorted(every, key=lambda x: bool(x.default if isinstance(x, Scalar) else x.when))
    tensors = (*(x for x in op.tensors if x.role == "in"), *fed, *found.results, *found.tensors)
    sizes = ((x, x.shape[0]) for x in fed if len(x.shape) == 1)
    bindings = [
        Binding(n, x, 0)
        for x, n in sizes
        if isinstance(n, Symbol) and n.kind == "dynamic" and n not in op.sizes
    ]
    groups = params, tensors, op.consts, op.sizes, op.types
    taken, kernels = [x.name for group in groups for x in group], list[Kernel]()
    for kernel in found.kernels:
        made = finished(with_tensors(kernel, {x.name: x for x in fed}), taken)
        kernels.append(replace(made, name=unused(kernel.name, (x.name for x in kernels))))
    givens = [x.when for x in fed if isinstance(x.when, Symbol)]
    own = [x for x in op.options if x.name.startswith("given(")]
    return replace(
        op,
        name=f"{op.name}_backward",
        params=tuple(params),
        tensors=tensors,
        bindings=(*op.bindings, *bindings),
        kernels=tuple(kernels),
        options=tuple(dict.fromkeys([*own, *givens, *op.options, *(x.symbol for x in wants)])),
        tolerances=tuple(x for x in op.tolerances if set(x.names) <= set(taken)),
        unvaried=(*givens, *found.settled),
        schedules=(),
        calls=(),
        used=(),
        comment=f"The gradients of {op.name}.",
    )


def _with_cases(backward: Op, forward: Op, sources: Mapping[str, str]) -> Op:
    """Each case wants every gradient, and has a seed for each result that it makes."""
    tensors = {x.name: x for x in forward.tensors}
    own = {
        x.name: tensors[sources.get(x.name, x.name)]
        for x in backward.inputs
        if x not in forward.inputs
    }

    def extended(case: Case) -> Case:
        absent = [name for name, x in own.items() if x.when and not evaluate(x.when, case.values)]
        options = (x for x in backward.options if x not in forward.options)
        implied = {x.name: x not in map(given, absent) for x in options}
        lists = (
            (x.size, own[x.tensor.name].sizes)
            for x in backward.bindings
            if x not in forward.bindings
        )
        totals = {size.name: sum(member_sizes(each, case)) for size, each in lists if each}
        sizes, implied = {**case.sizes, **totals}, {**case.implied, **implied}
        return replace(case, sizes=sizes, absent=(*case.absent, *absent), implied=implied)

    tests, benches = (tuple(map(extended, cases)) for cases in (backward.tests, backward.benches))
    return replace(backward, tests=tests, benches=benches)


def _feeds(op: Op, forward: Op, backward: Op, sources: Mapping[str, str]) -> tuple[Feed, ...]:
    """`sources` gives the result or the input that each further argument is about."""
    params, made = [x.name for x in op.params], [x.name for x in forward.outputs]
    read = {x.name for kernel in backward.kernels for x in reads(kernel)}

    def feed(param: Tensor | Scalar) -> Feed:
        name, is_scalar = param.name, isinstance(param, Scalar)
        if name in params:
            return "argument" if name in read or is_scalar else "shape", params.index(name)
        if name in made:
            return "made", made.index(name)
        if sources[name] in params:
            return "wanted" if is_scalar else "flat", params.index(sources[name])
        return "seed" if getattr(param, "when", None) else "zeros", made.index(sources[name])

    return tuple(map(feed, backward.params))
