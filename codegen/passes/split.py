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
from codegen.ir.build import apply, known, load, reduce, whole_number
from codegen.ir.derived import label, part_count, weight_of
from codegen.ir.maths import (
    Expr,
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
from codegen.ir.ranges import range_of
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
from codegen.passes.common import tensor_name, unused
from codegen.passes.shares import share_out
from codegen.passes.spread import is_unordered, spread, spreadable


def split(op: Op) -> Op:
    """Makes a kernel that stores partial results for each round of reductions over a split axis,
    and leaves the rest of the kernel to merge them in a fixed order.

    A reduction stays whole if its result has no fixed place: when it varies with a `for` index,
    a `var`, tiled `positions` or an index with loaded bounds, or holds a `cumsum` along its axis.
    Where `split auto` comes to a single part, that part stores the results, with no merge.
    """
    kernels: list[Kernel] = []
    for whole in op.kernels:
        rest, stages = whole, []
        while ready := _ready(rest):
            name = unused(f"{whole.name}_parts", (k.name for k in [*op.kernels, *kernels]))
            stages.append(_Stage(op, rest, name, ready))
            op, rest = stages[-1].op, stages[-1].rest
            kernels.append(stages[-1].kernel)
        reduced = {node.axis for node in find(Over, *roots(rest))}
        if stages and reduced <= {stage.shares.parts for stage in stages} and is_unordered(rest):
            rest = _spread(rest)
            if len(stages) == 1 and stages[0].can_finish():
                several = apply("gt", stages[0].shares.parts.hi, 1)
                kernels[-1], rest = stages[0].finishing(), replace(rest, guard=several)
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
        self._whole, self._axis = whole, ready[0].axis
        table = tensor_name(op, f"{whole.name}_spans")
        self.shares = shares = share_out(whole, self._axis, part_count(name, self._axis), table)
        self.op = replace(op, tensors=(*op.tensors, *shares.tensors))
        self._stores: dict[Expr, Store] = {}

        merged: dict[Expr, Expr] = {node: self._merge(node) for node in ready}
        self.rest = map_kernel(whole, rewriter(given=merged))
        used = {index for node in ready for index in node.free}
        self._parallel = tuple(index for index in whole.parallel if index in used)
        parallel = [shares.part if index in shares.batch else index for index in self._parallel]
        lets = [s for s in statements(whole.body) if isinstance(s, Let)]
        body: list[Statement] = [replace(let, value=self._narrow(let.value)) for let in lets]
        self._kernel = Kernel(
            name,
            tuple(dict.fromkeys([*parallel, shares.part])),
            (*body, *shares.statements, *self._stores.values()),
            guard=_both(shares.guard, whole.guard if whole.guard and whole.guard.sized else None),
            comment=whole.comment,
            span=whole.span,
            origin=whole.origin or whole.name,
        )
        self.kernel = map_kernel(self._kernel, rewriter(given=shares.batch))

    def can_finish(self) -> bool:
        """Whether a single part could make the stores of the whole kernel, at no cost to many."""
        whole, written = self._whole, list(stores(self._whole))
        return (
            self._axis.split == "auto"
            and whole.guard is None
            and self._parallel == whole.parallel
            and self._axis not in find(Index, *roots(self.rest))
            and not any(store.add or store.tensor in reads(whole) for store in written)
        )

    def finishing(self) -> Kernel:
        """`kernel`, but storing the final results in place of its own if it is the only part."""
        alone, several = (apply(op, self.shares.count, 1) for op in ("eq", "gt"))
        shares = rewriter(given={node: store.value for node, store in self._stores.items()})
        final = [
            replace(store, when=apply("and", store.when, alone) if store.when else alone)
            for store in stores(map_kernel(self._whole, shares))
        ]
        partial = list(self._stores.values())
        body = (replace(x, when=several) if x in partial else x for x in self._kernel.body)
        finishing = replace(self._kernel, body=(*body, *final))
        return map_kernel(finishing, rewriter(given=self.shares.batch))

    def _narrow(self, node: Expr) -> Expr:
        return substitute(node, self._axis, self.shares.own)

    def _merge(self, node: Reduce) -> Expr:
        partial = self._saved(node)
        if weight := weight_of(node):
            tops = self._saved(reduce("max", self._axis, weight.body))
            partial = apply("mul", replace(weight, axis=self.shares.parts, body=tops), partial)
        return reduce(node.op, self.shares.parts, partial)

    def _saved(self, node: Reduce) -> Expr:
        """Stores this program's share of `node`, and returns the load of all the shares."""
        along = ordered(node.free - self.shares.batch.keys())
        outer = sum(index.role == "parallel" for index in along)
        along = tuple(sorted(along, key=lambda index: index.role != "parallel"))
        if (
            outer == len(along) > 1
            and along[-1].by
            and any(x.type.packed for x in reads(self._whole))
        ):
            outer -= 1  # beside so few bytes of input, scattered partial results would show
        at = [i if known(i.lo) == 0 else apply("sub", i, i.lo) for i in along]
        if node not in self._stores:
            sizes = [length(index) for index in along]
            name = tensor_name(self.op, f"{self._whole.name}_{node.op}")
            shape = (*sizes[:outer], self.shares.part.hi, *sizes[outer:])
            wide = node.dtype == "i32" and not range_of(node).is_i32
            tensor = Tensor(name, "tmp", TYPES["i64" if wide else node.dtype], shape)
            self.op = replace(self.op, tensors=(*self.op.tensors, tensor))
            share = replace(node, axis=self.shares.own, body=self._narrow(node.body))
            self._stores[node] = Store(tensor, (*at[:outer], self.shares.part, *at[outer:]), share)
        shares = load(self._stores[node].tensor, *at[:outer], self.shares.place, *at[outer:])
        return shares if shares.dtype == node.dtype else whole_number(shares)


def _both(a: Expr | None, b: Expr | None) -> Expr | None:
    return apply("and", a, b) if a and b else a or b


def _spread(kernel: Kernel) -> Kernel:
    """Gives a kernel that only merges its own tiles: it has far less to do than the parts had."""
    axes = spreadable(kernel)

    def retile(node: Expr) -> Expr:
        if isinstance(node, Index) and node.fixed and node.role == "parallel" and node.by:
            inner = any(label(node) == label(axis) for axis in axes)
            return replace(node, by=None if axes and not inner else "auto")
        return node

    retiled = map_kernel(spread(kernel, axes), rewriter(retile))
    return replace(retiled, comment="Merges the parts.", origin="")
