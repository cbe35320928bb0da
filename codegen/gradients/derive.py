"""Reverse mode: goes through an op's kernels from the last to the first."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from codegen.diagnostics import Diagnostic, SpecError
from codegen.gradients.accounts import Account
from codegen.gradients.flows import Flow, Sums, Tests, in_all, inside, masked, merged
from codegen.gradients.folds import Step
from codegen.gradients.keeping import Keeper
from codegen.gradients.loops import stages
from codegen.gradients.overwrites import survival
from codegen.gradients.pieces import Workshop
from codegen.gradients.placing import Placer
from codegen.gradients.replays import replayed
from codegen.gradients.sweep import axes_of, leaves
from codegen.ir.build import load
from codegen.ir.maths import Expr, For, Kernel, Load, Store, Tensor
from codegen.ir.op import Op
from codegen.ir.walk import find, reads, stores, writes


def derive(
    shop: Workshop, seeds: Mapping[Tensor, Tensor], results: Mapping[Tensor, Tensor]
) -> list[Tensor]:
    """Adds the pieces that make `results`, by input, from the `seeds` of the op's outputs.

    Returns the results as they must be declared. Raises SpecError for what has no rule.
    """
    op, active = shop.op, _active(shop.op, set(results))
    _check_order(op)
    _check_codes(op, active)
    accounts = {tensor: Account(shop, tensor) for tensor in op.tensors if tensor in active}
    alive: dict[Tensor, dict[int, list[Expr]]] = {}

    def seeder(store: Store) -> list[Step]:
        tensor, at = store.tensor, store.subscripts
        if tensor not in active:
            return []
        flows = [Flow(later)] if (later := accounts[tensor].read(at)) else []
        if seed := seeds.get(tensor):
            flows.append(Flow(load(seed, *at)).where(*filter(None, [seed.when])))
        if not flows:
            return []
        if tensor not in alive:
            alive[tensor] = survival(shop, tensor)
        tests = [
            *inside(tensor if later else replace(tensor, when=None), at),  # or it has no seed
            *filter(None, [store.when]),
            *alive[tensor].get(id(store), ()),
        ]
        return [Step(store.value, merged(flows).where(*tests), axes_of(*at))]

    def sizes(kernel: Kernel, element: Load) -> Tests:
        """A state that is empty gives its chunk's operands zeros, which would not stop a NaN."""
        if not shop.prepared.issuperset(writes(kernel)):
            return ()
        fed = (x.tensor for x in stores(kernel) if element in find(Load, x.value))
        return in_all([share.sized for x in fed if x in active for share, _ in accounts[x].shares])

    for kernel in reversed(op.kernels):
        if not active.intersection(reads(kernel)):
            continue
        sums, saves = (
            _sums(shop, kernel),
            shop.saves is not None and not any(isinstance(x, For) for x in kernel.body),
        )
        with _located(kernel):
            if shop.replays and any(isinstance(x, For) for x in kernel.body):
                for tensor, each in replayed(shop, kernel, seeder, sums, active.__contains__):
                    accounts[tensor].add(each, kernel)
                continue
            for stage in stages(shop, kernel, seeder, sums):
                found = leaves(seed.node for seed in stage.seeds)
                loads = [x for x in found if isinstance(x, Load) and x.tensor in active]
                placer = Placer(Keeper(shop, kernel, stage.nest, saves), stage.seeds, loads, sums)
                for element in loads:
                    if share := placer.share(element):
                        share = replace(share, value=masked(share.value, sizes(kernel, element)))
                        accounts[element.tensor].add(share, kernel)
    return [accounts[tensor].close(result) for tensor, result in results.items()]


def _active(op: Op, sources: set[Tensor]) -> set[Tensor]:
    """The float tensors that may depend on some inputs."""
    found = set(sources)
    for kernel in op.kernels:
        if found.intersection(reads(kernel)):
            found.update(x for x in writes(kernel) if x.type.compute == "f32")
    return found


def _check_order(op: Op) -> None:
    """The backward pass sees only the last values of a tensor."""
    read: set[Tensor] = set()
    for kernel in op.kernels:
        read.update(reads(kernel))
        for store in (x for x in stores(kernel) if x.tensor in read):
            message = f"`{store.tensor.name}` is written after it is read, so it has no gradient"
            remedy = "store the new values in another `tmp`, or write a `backward` op"
            raise SpecError([Diagnostic("E904", message, store.span, remedy)])


def _check_codes(op: Op, active: set[Tensor]) -> None:
    for tensor in (x for kernel in op.kernels for x in reads(kernel) if x in active):
        if tensor.type.coded:
            message = f"no gradient can go through `{tensor.name}`, which is stored as bytes"
            remedy = f"give it a wider type, and round with a cast: `{tensor.type.coded}(x)`"
            raise SpecError([Diagnostic("E904", message, tensor.span, remedy)])
    for tensor in (x for x in op.outputs if x in active and x.type.coded):
        if others := [x for x in tensor.type.options if x != tensor.type.coded]:
            message = (
                f"`{tensor.name}` has a gradient as {others[0]}, but none as {tensor.type.coded}"
            )
            remedy = f"take {tensor.type.coded} out of `{tensor.type.name}`, or the other options"
            raise SpecError([Diagnostic("E904", message, tensor.span, remedy)])


@contextmanager
def _located(kernel: Kernel) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        message = f"in `{kernel.name}`, there is no rule for the gradient of {error}"
        remedy = 'write that in another way, or give the op a `backward "file.kdsl"`'
        raise SpecError([Diagnostic("E904", message, kernel.span, remedy)]) from None


def _sums(shop: Workshop, kernel: Kernel) -> Sums:
    op = shop.op
    halves = {x.type for x in op.inputs if x.type.may_be_half}
    line = op.precision_lines(kernel.origin or kernel.name).get("dot")
    ruled = any(x.name == line for x in op.precisions)
    half = halves.pop() if len(halves) == 1 else None
    own = None if line == "dot" else line
    return Sums(frozenset(op.inputs), half, ruled, own, shop.relabelled)
