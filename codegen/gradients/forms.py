"""Derives an op's backward kernels once for each form that its chunked loops can take."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product

from codegen.gradients.accounts import indices_of
from codegen.gradients.branches import in_branches
from codegen.gradients.derive import derive
from codegen.gradients.fusion import fused, in_loops
from codegen.gradients.gathers import in_sorted_order
from codegen.gradients.groups import in_turn, one_after_another
from codegen.gradients.heads import derive_by_heads
from codegen.gradients.overruns import has_room, without_overruns
from codegen.gradients.pieces import Workshop, needed, with_tensors
from codegen.gradients.rows import in_one_pass
from codegen.gradients.slabs import in_slabs
from codegen.ir.build import apply, chain, load
from codegen.ir.maths import Expr, For, Index, Kernel, Store, Symbol, Tensor
from codegen.ir.op import Op
from codegen.ir.walk import find, roots, statements, writes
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
        form = _settled(op, chosen) if loops else op
        shop = _workshop(form, names, chunked=bool(loops))
        made = derive_by_heads(shop, seeds, results)
        kernels = _kernels(shop, made)
        kernels += _without_room(shop, form, seeds, results)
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


def _kernels(shop: Workshop, results: list[Tensor]) -> list[Kernel]:
    wanted = [*results, *filter(None, [shop.overflow])]
    pieces = needed(in_loops(needed(shop.pieces, wanted)), wanted)
    kernels = in_one_pass(shop, in_slabs(shop, in_sorted_order(shop, fused(shop, pieces))))
    return [in_turn(shop, one_after_another(kernel)) for kernel in in_branches(kernels)]


def _without_room(
    first: Workshop, op: Op, seeds: Mapping[Tensor, Tensor], results: Mapping[Tensor, Tensor]
) -> list[Kernel]:
    """Kernels that make all the gradients again, in a call at which a var has had no room."""
    if first.overflow is None:
        return []
    shop = Workshop(op, tensors=first.tensors, names=first.names, saves=None, replays=True)
    spare = {
        x: replace(y, name=shop.name(f"{y.name}_again"), role="tmp", leading=False)
        for x, y in results.items()
    }
    made = derive(shop, seeds, spare)
    shop.tensors += made
    kernels, test = _kernels(shop, made), apply("gt", load(first.overflow), 0.0)
    for source, result in zip(made, results.values(), strict=True):
        at = indices_of(result)
        kernels.append(Kernel(result.name, at, (Store(result, at, load(source, *at)),)))
    return [replace(_guarded(x, test), name=f"{x.name}_again") for x in kernels]


def _guarded(kernel: Kernel, test: Expr) -> Kernel:
    """Integers are always made, since they may bound the loops of a kernel that loses its guard."""
    if all(x.type.compute != "f32" for x in writes(kernel)):
        return kernel
    guard = apply("and", kernel.guard, test) if kernel.guard else test
    return replace(only_when(kernel, {}, also=(test,)), guard=guard)


def _settled(op: Op, chosen: Mapping[Symbol, bool]) -> Op:
    kernels = (
        replace(settled(x, chosen), name=x.name + suffix(chosen), origin=x.name) for x in op.kernels
    )
    return replace(op, kernels=tuple(kernels))


def _workshop(op: Op, names: set[str], chunked: bool) -> Workshop:
    plain = without_overruns(op)
    shop = _in_chunks(plain, names) if chunked else Workshop(plain, names=names)
    shop.roomy = {x.origin or x.name for x in plain.kernels if has_room(x)}
    return shop


def _in_chunks(op: Op, names: set[str]) -> Workshop:
    """What chunking prepares is made again, so the forward pass saves nothing for it."""
    chunked = chunks(op, guarded=False)
    shop = Workshop(op, names=names, saves=None, slots=chunked.slots, chunked=chunked.changed)
    added = {
        x.name: replace(x, name=shop.name(x.name)) for x in chunked.op.tensors[len(op.tensors) :]
    }
    kernels = (with_tensors(kernel, added) for kernel in chunked.op.kernels)
    shop.op = replace(op, tensors=(*op.tensors, *added.values()), kernels=tuple(kernels))
    shop.tensors += added.values()
    shop.prepared = set() if chunked.slots else set(added.values())
    written = {x.order for kernel in op.kernels for x in find(Index, *roots(kernel))}
    every = (x for kernel in shop.op.kernels for x in find(Index, *roots(kernel)))
    shop.relabelled = frozenset(x.order for x in every if x.order not in written)
    for kernel in (x for x in shop.op.kernels if x.name not in {k.name for k in op.kernels}):
        shop.add(kernel, kernel.name)
    return shop


def _only_if(tensor: Tensor, tests: tuple[Expr, ...]) -> Tensor:
    every = [*filter(None, [tensor.when]), *tests]
    return replace(tensor, when=chain("and", every, True)) if tests else tensor
