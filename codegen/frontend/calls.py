"""Checks an op call, and writes the op out among the kernels of the one that calls it.

Its kernels, `tmp`s and `precision` lines get the op's name in front of theirs. Its consts become
numbers, and its sizes, scalar arguments and generic types become the caller's.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from codegen.frontend import matching, syntax
from codegen.frontend.accesses import Access, Kind
from codegen.frontend.binding import bind
from codegen.frontend.codes import Code
from codegen.frontend.context import Context
from codegen.frontend.measure import value_at
from codegen.frontend.transplant import Transplant
from codegen.ir import build
from codegen.ir.bounds import at_most
from codegen.ir.maths import Index, Kernel, Store, Tensor
from codegen.ir.op import Call, Op, Require, Tolerance
from codegen.ir.walk import find, reads, roots, writes


def inline(
    call: syntax.OpCall, op: Op, order: int, spec: syntax.Spec, context: Context
) -> tuple[Op, list[Access]]:
    """`op` holds the kernels before the call, and gets the call's, with indices from `order`."""
    called = matching.callee(call, context)
    given = matching.match(call, called, context) if called else None
    transplant = bind(given, called, op, spec, context) if called and given is not None else None
    if not (called and transplant) or given is None:
        names = (x for arg in call.args if isinstance(x := getattr(arg, "value", arg), syntax.Name))
        context.report.doubtful.update(x.text for x in names if context.globals.get(x.text))
        return op, []
    kinds: dict[str, Kind] = {"in": "read", "inout": "add", "out": "store"}
    accesses = [
        Access(transplant(tensor), (), given[tensor.name].span, kind=kinds[tensor.role])
        for tensor in (*called.inputs, *called.outputs)
        if tensor.name in given
    ]
    settled = {access.tensor.name: access.tensor for access in accesses}
    op = replace(op, tensors=tuple(settled.get(x.name, x) for x in op.tensors))
    transplant.first_order = order
    op = _Inliner(call, called, op, transplant, spec, context).run()
    context.report.spend(len(transplant.made), call.span)
    for node in transplant.made.values():
        if not context.gauge.admit(node, call.span):
            break
    return op, accesses


def in_order(
    own: Sequence[Tolerance], brought: Sequence[Tolerance], declared: Collection[str]
) -> tuple[Tolerance, ...]:
    """A spec's own lines go first, but for the `tmp`s of the ops that it calls."""
    private, shared = (
        [
            replace(line, names=names)
            for line in brought
            if (names := tuple(x for x in line.names if (x in declared) == is_shared))
        ]
        for is_shared in (False, True)
    )
    return *private, *own, *shared


def next_order(kernels: Iterable[Kernel]) -> int:
    return 1 + max((x.order for kernel in kernels for x in find(Index, *roots(kernel))), default=-1)


class _Inliner:
    def __init__(
        self,
        call: syntax.OpCall,
        called: Op,
        op: Op,
        transplant: Transplant,
        spec: syntax.Spec,
        context: Context,
    ) -> None:
        self._call, self._called, self._op = call, called, op
        self._transplant, self._context = transplant, context
        earlier = sum(x.op.name == called.name for x in op.calls)
        self._prefix = called.name + f"_{earlier + 1}" * bool(earlier)
        self._kernel_names = {kernel.name for kernel in op.kernels}
        self._kernel_names |= {kernel.name.text for kernel in spec.all(syntax.Kernel)}
        self._line_names = {line.name.text for line in spec.all(syntax.Precision)}

    def run(self) -> Op:
        called, op, transplant = self._called, self._op, self._transplant
        lines = self._precision_lines()
        tmps = self._tmps()
        clearing = list(self._clearing())
        names = {x.name: self._fresh(x.name, self._kernel_names) for x in called.kernels}
        kernels = [self._kernel(kernel, names[kernel.name]) for kernel in called.kernels]
        record = Call(
            called,
            names,
            lines,
            {name: tensor.name for name, tensor in transplant.tensors.items()},
            transplant.values,
            transplant.types,
            self._call.span,
        )
        touched = {x for kernel in kernels for x in (*reads(kernel), *writes(kernel))}
        tmps = [tensor for tensor in tmps if tensor in touched]
        schedules = (replace(transplant(x), kernel=names[x.kernel]) for x in called.schedules)
        return replace(
            op,
            tensors=(*op.tensors, *tmps),
            requires=(*op.requires, *self._requires()),
            kernels=(*op.kernels, *clearing, *kernels),
            precisions=(
                *op.precisions,
                *(replace(x, name=lines[x.name]) for x in called.precisions),
            ),
            tolerances=(*op.tolerances, *self._tolerances()),
            schedules=(*op.schedules, *schedules),
            calls=(*op.calls, record),
        )

    def _fresh(self, name: str, taken: set[str]) -> str:
        name = f"{self._prefix}_{name}"
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    def _precision_lines(self) -> dict[str, str]:
        """The caller's `precision dot` must not reach the op's sums, so they name a line too."""
        theirs = [line.name for line in self._called.precisions]
        theirs += ["dot"] if "dot" in self._line_names and "dot" not in theirs else []
        taken = self._line_names | {x for call in self._op.calls for x in call.precisions.values()}
        theirs += [x for call in self._called.calls for x in call.precisions.values()]
        lines = {name: self._fresh(name, taken) for name in dict.fromkeys(theirs)}
        self._transplant.precisions = {None if x == "dot" else x: y for x, y in lines.items()}
        return lines

    def _tmps(self) -> list[Tensor]:
        """The op's own, and one that is never there for each optional tensor that is left out."""
        transplant, made = self._transplant, []
        taken = {*self._context.globals.entries, *(tensor.name for tensor in self._op.tensors)}
        for theirs in (x for x in self._called.tensors if x.name not in transplant.tensors):
            tensor = transplant.parts(replace(theirs, name=self._fresh(theirs.name, taken)))
            if theirs.role != "tmp":
                stand_in = replace(tensor, role="tmp", listed=False, leading=False, sizes=None)
                stand_in = (
                    replace(stand_in, when=build.const(False)) if theirs.is_sizes else stand_in
                )
                tensor = replace(stand_in, zeroed=True, updated=True)
            transplant.tensors[theirs.name] = tensor
            made.append(tensor)
        return made

    def _clearing(self) -> Iterator[Kernel]:
        """A kernel for each result that starts as zeros, where an earlier one has written it."""
        written = {tensor.name for kernel in self._op.kernels for tensor in writes(kernel)}
        for theirs in self._called.outputs:
            ours, zero = self._transplant(theirs), build.const(0)
            if theirs.zeroed and ours.name in written:
                order = self._transplant.first_order
                indices = [
                    Index(x.dtype, f"i{n}", "parallel", order + n, build.convert(zero, x.dtype), x)
                    for n, x in enumerate(ours.shape)
                ]
                indices[-1:] = [replace(index, by="auto") for index in indices[-1:]]
                self._transplant.first_order += len(indices)
                name = self._fresh(f"clear_{theirs.name}", self._kernel_names)
                body = (Store(ours, tuple(indices), zero, span=self._call.span),)
                yield Kernel(name, tuple(indices), body, span=self._call.span)

    def _kernel(self, kernel: Kernel, name: str) -> Kernel:
        first = self._call.comment if kernel is self._called.kernels[0] else ""
        comment = "\n".join(filter(None, [first, kernel.comment]))
        return replace(self._transplant(kernel), name=name, comment=comment)

    def _requires(self) -> Iterator[Require]:
        """Those that the call does not settle, and that no size is negative."""
        called, span = self._called, self._call.span
        sizes = (x.size for x in called.bindings if not at_most(0, self._transplant(x.size)))
        implied = [Require(build.apply("ge", size, 0), f"{size.name} >= 0") for size in sizes]
        for line in (*called.requires, *implied):
            condition = self._transplant(line.condition)
            if (holds := value_at(condition)) is None:
                yield Require(condition, f"{line.text} in {called.name}", span)
            elif not holds:
                message = f"`{called.name}` requires `{line.text}`, which is false for this call"
                self._context.report.add(Code.UNMET_REQUIRE, span, message, "change its arguments")

    def _tolerances(self) -> Iterator[Tolerance]:
        """They cover what the op writes."""
        floats = [
            x.name for x in self._called.tensors if x.role != "in" and x.type.compute == "f32"
        ]
        for line in self._called.tolerances:
            if names := [self._transplant.tensors[name].name for name in line.names or floats]:
                yield replace(self._transplant(line), names=tuple(names))


def with_marks(op: Op, context: Context) -> Op:
    """Notes on each `out` and `tmp` that a call needs it zeroed at first, or updates it."""
    tensors = {tensor.name: tensor for tensor in op.tensors}
    for call in op.calls:
        first = next(
            n for n, kernel in enumerate(op.kernels) if kernel.name in call.kernels.values()
        )
        written = {tensor.name for kernel in op.kernels[:first] for tensor in writes(kernel)}
        for theirs in call.op.tensors:
            ours = tensors.get(call.tensors[theirs.name])
            if ours and ours.role in ("out", "tmp"):
                zeroed = ours.zeroed or theirs.zeroed and ours.name not in written
                updated = ours.updated or theirs.in_place
                tensors[ours.name] = replace(ours, zeroed=zeroed, updated=updated)
    if tuple(tensors.values()) == op.tensors:
        return op
    for name in context.globals.names("tensor"):
        context.globals.entries[name].meaning = tensors.get(name)
    kernels = Transplant(tensors)(op.kernels)
    return replace(op, tensors=tuple(tensors.values()), kernels=kernels)
