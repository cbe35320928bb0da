"""Gives the forward and backward passes of an op their interfaces."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from codegen.diagnostics import Diagnostic, SpecError
from codegen.gradients.derive import derive
from codegen.gradients.pieces import Workshop, finished, fused, needed
from codegen.ir.build import chain, const
from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Expr, For, Kernel, Load, Statement, Store, Symbol, Tensor
from codegen.ir.op import Case, Op, Scalar, gradient_name
from codegen.ir.options import given
from codegen.ir.types import TYPES
from codegen.ir.walk import map_kernel, reads, rewriter, writes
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
    if ragged := next((x for x in inputs if x.sizes), None):
        message = f"there is no rule for the gradient of `{ragged.name}`, a list of any shapes"
        raise SpecError([Diagnostic("E904", message, op.gradient.span, "write a `backward` op")])
    wants = {x: _want(shop, x) for x in inputs if len(inputs) > 1}
    results = derive(shop, seeds, {x: _result(shop, x, wants.get(x)) for x in inputs})
    kernels = fused(needed(shop.pieces, results))
    read = {tensor for kernel in kernels for tensor in reads(kernel)}
    forward = _saving(plain, shop.saves, read)
    made = {x.name: _as_input(x) for x in forward.outputs if x.name in {y.name for y in read}}
    written = {tensor for kernel in kernels for tensor in writes(kernel)}
    fed = [*made.values(), *seeds.values()]
    backward = _backward(
        plain,
        fed,
        list(wants.values()),
        [*results, *(x for x in shop.tensors if x in written)],
        kernels,
    )
    backward = _with_cases(backward, forward, {x.name: y.name for y, x in seeds.items()})
    feeds = _feeds(
        op,
        forward,
        backward,
        {x.name: y.name for y, x in seeds.items()},
        {x.name: y.name for y, x in wants.items()},
    )
    gradients = {result.name: x.name for result, x in zip(results, inputs, strict=True)}
    return Training(op, forward, backward, feeds, gradients, tuple(sorted(shop.unordered)))


def _by_hand(op: Op, plain: Op, backward: Op) -> Training:
    taken = {x.name for x in backward.inputs}
    forward = _saving(plain, {}, {x for x in op.tensors if x.name in taken})
    seeds = {gradient_name(x.name): x.name for x in op.outputs}
    backward = replace(backward, gradient=None, leaderboard=None)
    gradients = {x.name: x.name.removeprefix(gradient_name("")) for x in backward.outputs}
    return Training(op, forward, backward, _feeds(op, forward, backward, seeds, {}), gradients)


def _seed(shop: Workshop, result: Tensor, optional: bool) -> Tensor:
    name = shop.name(gradient_name(result.name))
    when = given(name) if optional or result.when else None
    return Tensor(name, "in", result.type, result.shape, when=when, leading=result.leading)


def _want(shop: Workshop, tensor: Tensor) -> Scalar:
    symbol = Symbol("bool", shop.name(f"want_{tensor.name}"), "option")
    return Scalar(symbol, TYPES["bool"], const(True))


def _result(shop: Workshop, tensor: Tensor, want: Scalar | None) -> Tensor:
    tests = [x for x in (want.symbol if want else None, tensor.when) if x]
    name, when = shop.name(gradient_name(tensor.name)), chain("and", tests, True) if tests else None
    return Tensor(name, "out", tensor.type, tensor.shape, when=when, leading=tensor.leading)


def _as_input(tensor: Tensor) -> Tensor:
    when = tensor.when and given(tensor.name)
    return replace(tensor, role="in", zeroed=False, updated=False, most=None, when=when)


def _saving(op: Op, saves: Mapping[str, list[Store]], read: Collection[Tensor]) -> Op:
    """The op, with each `tmp` and each added store that the backward pass reads as a result."""
    added = {name: [x for x in made if x.tensor in read] for name, made in saves.items()}
    kept = [x for x in op.tensors if x.role == "tmp" and x in read]
    extra = [*kept, *(x.tensor for made in added.values() for x in made)]
    if not extra:
        return op
    outs = {x.name: replace(x, role="out") for x in extra}
    kernels = (replace(x, body=(*x.body, *added.get(x.name, ()))) for x in op.kernels)
    tensors = (*(x for x in op.tensors if x not in kept), *outs.values())
    return replace(op, tensors=tensors, kernels=tuple(_with_tensors(x, outs) for x in kernels))


def _with_tensors(kernel: Kernel, tensors: Mapping[str, Tensor]) -> Kernel:
    """With these in the places of their namesakes."""

    def new(tensor: Tensor) -> Tensor:
        return tensors.get(tensor.name, tensor)

    def block(body: Iterable[Statement]) -> tuple[Statement, ...]:
        inner = (replace(x, body=block(x.body)) if isinstance(x, For) else x for x in body)
        return tuple(replace(x, tensor=new(x.tensor)) if isinstance(x, Store) else x for x in inner)

    def rule(node: Expr) -> Expr:
        return replace(node, tensor=new(node.tensor)) if isinstance(node, Load) else node

    kernel = map_kernel(replace(kernel, body=block(kernel.body)), rewrite := rewriter(rule))
    sites = ((rewrite(element), span) for element, span in kernel.sites)
    return replace(
        kernel,
        positions=tuple(replace(x, ids=new(x.ids)) for x in kernel.positions),
        sites=tuple((x, span) for x, span in sites if isinstance(x, Load)),
    )


def _backward(
    op: Op, fed: list[Tensor], wants: list[Scalar], own: list[Tensor], kernels: list[Kernel]
) -> Op:
    """It takes all of the op's arguments, since its sizes and types come from them."""
    params = sorted(
        [*op.params, *fed, *wants],
        key=lambda x: bool(getattr(x, "default", None) or getattr(x, "when", None)),
    )
    tensors = (*(x for x in op.tensors if x.role == "in"), *fed, *own)
    groups = params, tensors, op.consts, op.sizes, op.types
    taken, names = [x.name for group in groups for x in group], list[str]()
    for kernel in kernels:
        names.append(unused(kernel.name, names))
    inputs = {x.name: x for x in fed}
    givens = [x for x in op.options if x.name.startswith("given(")] + [
        x.when for x in fed if isinstance(x.when, Symbol)
    ]
    return replace(
        op,
        name=f"{op.name}_backward",
        params=tuple(params),
        tensors=tensors,
        kernels=tuple(
            replace(finished(_with_tensors(x, inputs), taken), name=name)
            for x, name in zip(kernels, names, strict=True)
        ),
        options=tuple(dict.fromkeys([*givens, *op.options, *(x.symbol for x in wants)])),
        tolerances=tuple(x for x in op.tolerances if not x.names or set(x.names) <= set(taken)),
        unvaried=tuple(x for x in givens if x not in op.options),
        schedules=(),
        calls=(),
        used=(),
        comment=f"The gradients of {op.name}.",
    )


def _with_cases(backward: Op, forward: Op, seeds: Mapping[str, str]) -> Op:
    """Each case wants every gradient, and has a seed for each result that it makes."""
    made = {x.name: x.when for x in forward.outputs}

    def extended(case: Case) -> Case:
        tests = {x.name: made.get(seeds.get(x.name, x.name)) for x in backward.inputs}
        absent = [name for name, test in tests.items() if test and not evaluate(test, case.values)]
        implied = {
            x.name: x not in map(given, absent)
            for x in backward.options
            if x not in forward.options
        }
        return replace(case, absent=(*case.absent, *absent), implied={**case.implied, **implied})

    tests, benches = (tuple(map(extended, cases)) for cases in (backward.tests, backward.benches))
    return replace(backward, tests=tests, benches=benches)


def _feeds(
    op: Op, forward: Op, backward: Op, seeds: Mapping[str, str], wants: Mapping[str, str]
) -> tuple[Feed, ...]:
    """`seeds` and `wants` give the result or the input that each such argument is for."""
    params, made = [x.name for x in op.params], [x.name for x in forward.outputs]
    read = {x.name for kernel in backward.kernels for x in reads(kernel)}

    def feed(param: Tensor | Scalar) -> Feed:
        name = param.name
        if name in wants:
            return "wanted", params.index(wants[name])
        if name in params:
            return "argument" if name in read or isinstance(
                param, Scalar
            ) else "shape", params.index(name)
        if name in made:
            return "made", made.index(name)
        return "seed" if getattr(param, "when", None) else "zeros", made.index(seeds[name])

    return tuple(map(feed, backward.params))
