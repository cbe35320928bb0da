"""Derives an op's backward kernels once for each form that its chunked loops can take."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product

from codegen.gradients.derive import derive
from codegen.gradients.groups import in_turn
from codegen.gradients.overruns import without_overruns
from codegen.gradients.pieces import Workshop, fused, needed, with_tensors
from codegen.gradients.rows import in_one_pass
from codegen.gradients.slabs import in_slabs
from codegen.ir.build import apply, chain
from codegen.ir.maths import Expr, For, Kernel, Store, Symbol, Tensor
from codegen.ir.op import Op
from codegen.ir.walk import find, statements, writes
from codegen.passes.chunks import chunks
from codegen.passes.unwanted import only_when
from codegen.passes.variants import settled, suffix

_MOST_OPTIONS = 3


@dataclass
class Derived:
    results: list[Tensor]
    kernels: list[Kernel] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    saves: dict[str, list[Store]] = field(default_factory=dict)  # by the forward kernel
    unordered: set[str] = field(default_factory=set)
    settled: tuple[Symbol, ...] = ()  # the options that its forms go by


def derived(
    op: Op, names: set[str], seeds: Mapping[Tensor, Tensor], results: Mapping[Tensor, Tensor]
) -> Derived:
    """`names` are taken. A call launches the kernels of one form. Raises SpecError."""
    loops = [x for k in op.kernels for x in statements(k.body) if isinstance(x, For) and x.by]
    ranged = find(Symbol, *(loop.index for loop in loops))
    options = tuple(x for x in ranged if x in op.options)[:_MOST_OPTIONS]
    found = Derived(list(results.values()), settled=options)
    for values in product((True, False), repeat=len(options)):
        chosen = dict(zip(options, values, strict=True))
        shop = (
            _workshop(op, chosen, names) if loops else Workshop(without_overruns(op), names=names)
        )
        made = derive(shop, seeds, results)
        kernels = in_one_pass(shop, in_slabs(shop, fused(needed(shop.pieces, made))))
        kernels = [in_turn(shop, kernel) for kernel in kernels]
        pairs = zip(found.results, made, strict=True)
        found.results = [replace(x, zeroed=x.zeroed or y.zeroed) for x, y in pairs]
        tests = tuple(x if chosen[x] else apply("not", x) for x in options)
        written = {x for kernel in kernels for x in writes(kernel)}
        found.tensors += [_only_if(x, tests) for x in shop.tensors if x in written]
        found.kernels += [only_when(x, {}, also=tests) if tests else x for x in kernels]
        found.saves |= shop.saves or {}
        found.unordered |= shop.unordered
    declared = {x.name: x for x in (*found.results, *found.tensors)}
    found.kernels = [with_tensors(kernel, declared) for kernel in found.kernels]
    return found


def _workshop(op: Op, chosen: Mapping[Symbol, bool], names: set[str]) -> Workshop:
    """What chunking prepares is made again, so the forward pass saves nothing for it."""
    kernels = (
        replace(settled(x, chosen), name=x.name + suffix(chosen), origin=x.name) for x in op.kernels
    )
    plain = without_overruns(replace(op, kernels=tuple(kernels)))
    chunked = chunks(plain, guarded=False)
    shop = Workshop(op, names=names, saves=None, slots=chunked.slots, chunked=chunked.changed)
    added = {
        x.name: replace(x, name=shop.name(x.name)) for x in chunked.op.tensors[len(op.tensors) :]
    }
    kernels = (with_tensors(kernel, added) for kernel in chunked.op.kernels)
    shop.op = replace(op, tensors=(*op.tensors, *added.values()), kernels=tuple(kernels))
    shop.tensors += added.values()
    for kernel in (x for x in shop.op.kernels if x.name not in {k.name for k in plain.kernels}):
        shop.add(kernel, kernel.name, alone=True)
    return shop


def _only_if(tensor: Tensor, tests: tuple[Expr, ...]) -> Tensor:
    every = [*filter(None, [tensor.when]), *tests]
    return replace(tensor, when=chain("and", every, True)) if tests else tensor
