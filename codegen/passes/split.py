"""Shares a reduction among programs, and merges their results.

Before:
    in  x: f32[M, N]
    out y: f32[M]
    kernel k {
      parallel m in M {
        axis n in N by 64 split 4
        y[m] = sum(n: x[m, n])
      }
    }

After:
    tmp k_sum: f32[M, <split n of k_parts>]
    kernel k_parts:
      parallel m in M
      parallel part in <split n of k_parts> split 4
      share = cdiv(N, <split n of k_parts> * <tile n>) * <tile n>
      axis n in part * share .. min(part * share + share, N) by 64
      k_sum[m, part] = sum(n: x[m, n])
    kernel k:
      parallel m in M
      axis part in <split n of k_parts> by auto
      y[m] = sum(part: k_sum[m, part])
"""

from dataclasses import replace

from codegen.ir.bounds import length
from codegen.ir.build import apply, const, known, load, reduce, whole_number
from codegen.ir.derived import part_count, tile_size, weight_of
from codegen.ir.maths import (
    Expr,
    For,
    Index,
    Kernel,
    Let,
    Over,
    Reduce,
    Scan,
    State,
    Statement,
    Store,
    Symbol,
    Tensor,
)
from codegen.ir.op import Op
from codegen.ir.ranges import is_data, range_of
from codegen.ir.types import TYPES
from codegen.ir.walk import (
    find,
    map_kernel,
    nodes,
    ordered,
    reads,
    rewriter,
    roots,
    statements,
    stores,
    substitute,
)
from codegen.passes.common import index_name, tensor_name, unused


def split(op: Op) -> Op:
    """Makes a kernel that stores partial results for each round of reductions over a split axis,
    and leaves the rest of the kernel to merge them in a fixed order.

    A reduction stays whole if its result has no fixed place: when it varies with a `for` index,
    a `var`, tiled `positions` or an index with loaded bounds, or holds a `cumsum` along its axis.
    Where the call chooses a single part, that part stores the results and no merge is launched.
    """
    kernels: list[Kernel] = []
    for whole in op.kernels:
        rest, stages = whole, []
        while ready := _ready(rest):
            name = unused(f"{whole.name}_parts", (k.name for k in [*op.kernels, *kernels]))
            stages.append(_Stage(op, rest, name, ready))
            op, rest = stages[-1].op, stages[-1].rest
            kernels.append(stages[-1].kernel)
        if stages and _only_merges(rest):
            rest = _spread(rest)
            if len(stages) == 1 and stages[0].can_finish():
                kernels[-1], rest = stages[0].finishing(), replace(rest, guard=stages[0].several)
        kernels.append(rest)
    return replace(op, kernels=tuple(kernels))


def _splittable(node: Reduce) -> bool:
    return (
        node.axis.split not in (None, 1)
        and all(map(_has_place, node.free))
        and not find(State, node)
        and not any(scan.axis is node.axis for scan in find(Scan, node))
    )


def _has_place(index: Index) -> bool:
    """Whether an index means the same to the kernel that merges, which has tiles of its own."""
    tiled = any(symbol.kind == "config" for symbol in find(Symbol, index.hi))
    return index.role != "for" and index.fixed and not tiled


def _ready(kernel: Kernel) -> list[Reduce]:
    """The reductions over one split axis that wait for no other."""
    pending = [node for node in find(Reduce, *roots(kernel)) if _splittable(node)]
    ready = [node for node in pending if not set(nodes(*node.operands)).intersection(pending)]
    return [node for node in ready if node.axis is ready[0].axis]


class _Stage:
    """One round: `kernel` stores the partial results, and `rest` is what remains."""

    def __init__(self, op: Op, whole: Kernel, name: str, ready: list[Reduce]) -> None:
        self.op, self._whole, self._axis = op, whole, ready[0].axis
        axis, self._count = self._axis, part_count(name, self._axis)
        part = index_name(whole, "part")
        self._part = Index(
            "i32", part, "parallel", axis.order, const(0), self._count, split=axis.split
        )
        self._parts = replace(self._part, role="axis", by="auto", split=None)
        tile = tile_size(axis)
        share = apply("mul", apply("cdiv", length(axis), apply("mul", self._count, tile)), tile)
        lo = apply("mul", self._part, share)
        lo = lo if known(axis.lo) == 0 else apply("add", axis.lo, lo)
        hi = apply("min", apply("add", lo, share), axis.hi)
        if aligned := known(axis.lo) == 0 and is_data(axis.hi):
            lo = apply("min", lo, length(axis))  # which fits in as few bits as the range
        self._own = replace(axis, lo=lo, hi=hi, split=None, aligned=aligned)
        self._stores: dict[Expr, Store] = {}

        merged: dict[Expr, Expr] = {node: self._merge(node) for node in ready}
        self.rest = map_kernel(whole, rewriter(given=merged))
        used = {index for node in ready for index in node.free}
        parallel = (*(index for index in whole.parallel if index in used), self._part)
        lets = [s for s in statements(whole.body) if isinstance(s, Let)]
        body: list[Statement] = [replace(let, value=self._narrow(let.value)) for let in lets]
        body += [Let("share", share), *self._stores.values()]
        self.kernel = Kernel(
            name, parallel, tuple(body), comment=whole.comment, span=whole.span, origin=whole.name
        )
        self.several = apply("gt", self._count, 1)

    def can_finish(self) -> bool:
        """Whether a single part could make the stores of the whole kernel, at no cost to many."""
        whole, written = self._whole, list(stores(self._whole))
        return (
            self._axis.split == "auto"
            and whole.guard is None
            and self.kernel.parallel[:-1] == whole.parallel
            and self._axis not in find(Index, *roots(self.rest))
            and not any(store.add or store.tensor in reads(whole) for store in written)
        )

    def finishing(self) -> Kernel:
        """`kernel`, but storing the final results in place of its own if it is the only part."""
        alone = apply("eq", self._count, 1)
        shares = rewriter(given={node: store.value for node, store in self._stores.items()})
        final = [
            replace(store, when=apply("and", store.when, alone) if store.when else alone)
            for store in stores(map_kernel(self._whole, shares))
        ]
        body = (
            replace(x, when=self.several) if isinstance(x, Store) else x for x in self.kernel.body
        )
        return replace(self.kernel, body=(*body, *final))

    def _narrow(self, node: Expr) -> Expr:
        return substitute(node, self._axis, self._own)

    def _merge(self, node: Reduce) -> Expr:
        partial = self._saved(node)
        if weight := weight_of(node):
            tops = self._saved(reduce("max", self._axis, weight.body))
            partial = apply("mul", replace(weight, axis=self._parts, body=tops), partial)
        return reduce(node.op, self._parts, partial)

    def _saved(self, node: Reduce) -> Expr:
        """Stores this program's share of `node`, and returns the load of all the shares."""
        along = ordered(node.free)
        outer = sum(index.role == "parallel" for index in along)
        along = tuple(sorted(along, key=lambda index: index.role != "parallel"))
        at = [i if known(i.lo) == 0 else apply("sub", i, i.lo) for i in along]
        if node not in self._stores:
            sizes = [length(index) for index in along]
            name = tensor_name(self.op, f"{self._whole.name}_{node.op}")
            shape = (*sizes[:outer], self._count, *sizes[outer:])
            wide = node.dtype == "i32" and not range_of(node).is_i32
            tensor = Tensor(name, "tmp", TYPES["i64" if wide else node.dtype], shape)
            self.op = replace(self.op, tensors=(*self.op.tensors, tensor))
            share = replace(node, axis=self._own, body=self._narrow(node.body))
            self._stores[node] = Store(tensor, (*at[:outer], self._part, *at[outer:]), share)
        shares = load(self._stores[node].tensor, *at[:outer], self._parts, *at[outer:])
        return shares if shares.dtype == node.dtype else whole_number(shares)


def _only_merges(kernel: Kernel) -> bool:
    reduced = {node.axis for node in find(Over, *roots(kernel))}
    tensors = [*reads(kernel), *(store.tensor for store in stores(kernel))]
    return (
        all(isinstance(axis.hi, Symbol) and axis.hi.kind == "config" for axis in reduced)
        and not any(isinstance(statement, For) for statement in kernel.body)
        and len(set(tensors)) == len(tensors)  # or the order of its accesses matters
    )


def _spread(kernel: Kernel) -> Kernel:
    """Gives a kernel that only merges its own tiles: it has far less to do than the parts had."""
    stored = [frozenset().union(*(s.free for s in store.subscripts)) for store in stores(kernel)]
    promoted = [i for i in ordered(frozenset.intersection(*stored)) if i.role == "axis" and i.fixed]

    def retile(node: Expr) -> Expr:
        if not (isinstance(node, Index) and node.fixed):
            return node
        if node in promoted:
            return replace(node, role="parallel", by="auto", split=None)
        if node.role == "parallel" and node.by:
            return replace(node, by=None if promoted else "auto")
        return node

    spread = map_kernel(replace(kernel, parallel=(*kernel.parallel, *promoted)), rewriter(retile))
    return replace(spread, comment="Merges the parts.", origin="")
