"""The stores of a backward pass as it is put together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from codegen.gradients.flows import has_product
from codegen.ir.build import const
from codegen.ir.maths import Expr, For, Index, Kernel, Load, Reduce, Statement, Store, Tensor
from codegen.ir.op import Op
from codegen.ir.types import TYPES, Type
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
    prepared: set[Tensor] = field(default_factory=set)  # of which a loop loads all that is stored
    relabelled: frozenset[int] = frozenset()  # the orders of the axes that chunking has added
    slots: dict[str, Slots] | None = None  # by kernel, where the call does not know its chunks
    sorts: dict[object, tuple[Tensor, ...]] = field(default_factory=dict)
    unordered: set[str] = field(default_factory=set)  # the tensors whose gradients atomics add up
    names: set[str] = field(default_factory=set)
    roomy: set[str] = field(default_factory=set)  # kernels that pass `has_room`
    overflow: Tensor | None = None  # counts the iterations that have no room for a var
    replays: bool = False  # no var is kept

    def chunked_kernel(self, name: str) -> Kernel | None:
        found = (x for x in self.op.kernels if x.name == name)
        return next((x for x in found if (x.origin or x.name) in self.chunked), None)

    def alarm(self, when: Expr) -> Store:
        """A store that says that a var has no room."""
        self.overflow = self.overflow or self.tmp("overflow", TYPES["f32"], (), zeroed=True)
        return Store(self.overflow, (), const(1.0), add=True, when=when)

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


def finished(kernel: Kernel, taken: Iterable[str]) -> Kernel:
    """With an axis for each `parallel` index that is summed, and a name for each index."""
    sums = [x for x in find(Reduce, *roots(kernel)) if x.axis.role == "parallel"]
    outer = {
        x.axis
        for x in sums
        if any(x.axis in y.free for y in find(Reduce, x.body) if y in sums or has_product(y))
    }
    # A summed index goes last, so that it gives the columns of the products that lie along it.
    inner = sorted(ordered(find(Index, *roots(kernel))), key=lambda x: x.role == "parallel")
    indices = list(dict.fromkeys([*kernel.parallel, *inner]))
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
