"""The stores of a backward pass as it is put together, and the kernels that they fall into."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from codegen.gradients.flows import has_product, is_product
from codegen.ir.maths import Expr, For, Index, Kernel, Load, Reduce, Statement, Store, Tensor
from codegen.ir.op import Op
from codegen.ir.types import Type
from codegen.ir.walk import find, map_kernel, ordered, reads, rewriter, roots, writes
from codegen.passes.chunks.staging import Slots
from codegen.passes.common import unused


@dataclass(eq=False)
class Piece:
    """A kernel, which may yet join others on the same grid that come from the same `source`."""

    kernel: Kernel
    source: str
    alone: bool = False


@dataclass
class Workshop:
    """All that the derivation of one op has made so far."""

    op: Op
    pieces: list[Piece] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    saves: dict[str, list[Store]] | None = field(default_factory=dict)  # by the forward kernel
    large: list[Tensor] = field(default_factory=list)  # operands that should not be stored whole
    chunked: set[str] = field(default_factory=set)  # kernels, by their names in the spec
    slots: dict[str, Slots] | None = None  # by kernel, where the call does not know its chunks
    sorts: dict[object, tuple[Tensor, ...]] = field(default_factory=dict)
    unordered: set[str] = field(default_factory=set)  # the tensors whose gradients atomics add up
    names: set[str] = field(default_factory=set)

    def name(self, wanted: str) -> str:
        op = self.op
        groups = op.params, op.tensors, op.consts, op.sizes, op.types
        name = unused(wanted, {*self.names, *(x.name for group in groups for x in group)})
        self.names.add(name)
        return name

    def tmp(
        self,
        wanted: str,
        type: Type,
        shape: Sequence[Expr],
        zeroed: bool = False,
        when: Expr | None = None,
    ) -> Tensor:
        self.tensors.append(Tensor(self.name(wanted), "tmp", type, tuple(shape), zeroed, when=when))
        return self.tensors[-1]

    def add(self, kernel: Kernel, source: str, alone: bool = False) -> Piece:
        self.pieces.append(Piece(kernel, source, alone))
        return self.pieces[-1]


def needed(pieces: Sequence[Piece], results: Iterable[Tensor]) -> list[Piece]:
    """Those that the results depend on, each with no other stores."""
    wanted, kept = set(results), list[Piece]()
    for piece in reversed(pieces):
        if wanted.intersection(writes(piece.kernel)):
            kernel = replace(piece.kernel, body=_only(piece.kernel.body, wanted))
            kept.insert(0, replace(piece, kernel=kernel))
            wanted.update(reads(kept[0].kernel))
    return kept


def _only(body: Iterable[Statement], tensors: set[Tensor]) -> tuple[Statement, ...]:
    inner = (replace(x, body=_only(x.body, tensors)) if isinstance(x, For) else x for x in body)
    return tuple(x for x in inner if not isinstance(x, Store) or x.tensor in tensors)


def fused(pieces: Sequence[Piece]) -> list[Kernel]:
    """Each piece joins the first kernel on its grid that comes after all that it depends on."""
    done: list[Piece] = []
    for piece in pieces:
        after = max(
            (n + 1 for n, x in enumerate(done) if _depends(piece.kernel, x.kernel)), default=0
        )
        host = next((x for x in done[after:] if _fits(piece, x)), None)
        if host is None:
            done.append(replace(piece))
        else:
            name = piece.kernel.name if "grad" not in host.kernel.name else host.kernel.name
            body = (*host.kernel.body, *piece.kernel.body)
            host.kernel = replace(host.kernel, name=name, body=body)
    names: list[str] = []
    for piece in done:
        names.append(unused(piece.kernel.name, names))
    return [replace(x.kernel, name=name, origin=None) for x, name in zip(done, names, strict=True)]


def _depends(kernel: Kernel, earlier: Kernel) -> bool:
    clash = {x.tensor for x in kernel.body if isinstance(x, Store) and x.add}
    clash |= {x.tensor for x in earlier.body if isinstance(x, Store) and x.add}
    written = set(writes(earlier))
    return bool(written.intersection(reads(kernel)) or written & clash & set(writes(kernel)))


def _fits(piece: Piece, host: Piece) -> bool:
    a, b = piece.kernel, host.kernel
    same = (piece.source, a.parallel, a.positions) == (host.source, b.parallel, b.positions)
    ours, theirs = map(_products, (a, b))
    gains = not (ours and theirs) or bool(ours & theirs)  # or it only crowds the registers
    return same and gains and not (piece.alone or host.alone)


def _products(kernel: Kernel) -> set[Reduce]:
    return {x for x in find(Reduce, *roots(kernel)) if is_product(x.axis, x.body)}


def finished(kernel: Kernel, taken: Iterable[str]) -> Kernel:
    """With an axis for each `parallel` index that is summed, and a name for each index."""
    sums = [x for x in find(Reduce, *roots(kernel)) if x.axis.role == "parallel"]
    outer = {
        x.axis
        for x in sums
        if any(x.axis in y.free for y in find(Reduce, x.body) if y in sums or has_product(y))
    }
    indices = list(dict.fromkeys([*kernel.parallel, *ordered(find(Index, *roots(kernel)))]))
    names, made = list(taken), dict[Expr, Expr]()
    places = {index: order for order, index in enumerate(indices)}
    for index in find(Index, *roots(kernel)):  # each after those of its range
        rewrite = rewriter(given=made)
        new = replace(index, lo=rewrite(index.lo), hi=rewrite(index.hi), order=places[index])
        if index.role == "parallel" and index not in kernel.parallel:
            new = replace(new, role="axis", by=index.by or (1 if index in outer else "auto"))
        names.append(unused(index.name.removesuffix("_at"), names))
        made[index] = replace(new, name=names[-1], namesake=1, variant="")
    return map_kernel(kernel, rewriter(given=made))


def with_tensors(kernel: Kernel, tensors: Mapping[str, Tensor]) -> Kernel:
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
