"""Checks a kernel's statements, and turns them into Math IR."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from codegen.frontend import expressions, syntax
from codegen.frontend.accesses import Access, Kind
from codegen.frontend.bits import assignable
from codegen.frontend.codes import Code
from codegen.frontend.context import KERNEL, Context
from codegen.frontend.ranges import Indices, axes_of, hints
from codegen.frontend.report import listing
from codegen.frontend.scope import Entry
from codegen.frontend.variables import Assumptions
from codegen.ir import build
from codegen.ir.maths import Carry, Expr, For, Index, Kernel, Let, State, Statement, Store, Tensor


@dataclass(frozen=True)
class CheckedKernel:
    """A kernel without its faulty statements, and what the checks across statements need."""

    kernel: Kernel
    indices: Indices
    accesses: list[Access]


def check_kernel(
    node: syntax.Kernel, first_order: int, ruled: Collection[str], context: Context
) -> CheckedKernel | None:
    """`ruled` holds the names that have a `precision` line."""
    block = _parallel_block(node, context)
    if block is None:
        return None
    assumptions, mark = Assumptions(), context.report.mark()
    while True:
        checked = _Pass(Indices(first_order), assumptions, ruled).kernel(node, block, context)
        if assumptions.settled:
            return checked
        assumptions.settled = True
        context.report.rewind(mark)


def _parallel_block(node: syntax.Kernel, context: Context) -> syntax.Block | None:
    blocks = [x for x in node.body if isinstance(x, syntax.Block) and x.keyword == "parallel"]
    others = [x for x in node.body if x not in blocks[:1] and not isinstance(x, syntax.Broken)]
    message = "a kernel holds one `parallel` block, and nothing else"
    if not node.body or others and not blocks:
        remedy = "put its statements in `parallel i in N { ... }`"
        context.report.add(Code.MISPLACED, node.span, message, remedy)
    elif others:
        remedy = "move this into that block, or into a kernel of its own"
        context.report.add(Code.MISPLACED, others[0].span, message, remedy)
    return blocks[0] if blocks and not others else None


class _Pass:
    """One walk over a kernel, under the present assumptions about its vars."""

    def __init__(self, indices: Indices, assumptions: Assumptions, ruled: Collection[str]) -> None:
        self._indices, self._assumptions, self._ruled = indices, assumptions, ruled
        self._accesses: list[Access] = []
        self._loops: tuple[Index, ...] = ()

    def kernel(self, node: syntax.Kernel, block: syntax.Block, outer: Context) -> CheckedKernel:
        context = replace(outer, place=KERNEL, scope=outer.scope.child(), reads=[])
        indices = self._indices
        parallel = [x for loop in block.loops for x in indices.declare(loop, "parallel", context)]
        self._note_reads(context)
        self._accesses += [
            Access(found.ids, found.indices, found.indices[0].span) for found in indices.positions
        ]
        body = self._body(block.body, context)
        kernel = Kernel(
            node.name.text,
            tuple(parallel),
            body,
            tuple(indices.positions),
            comment="\n".join(filter(None, [node.comment, block.comment])),
            span=node.span,
            sites=tuple((build.load(x.tensor, *x.subscripts), x.span) for x in self._accesses),
        )
        return CheckedKernel(kernel, indices, self._accesses)

    def _note_reads(self, context: Context) -> None:
        for load, span in context.reads:
            self._accesses.append(Access(load.tensor, load.subscripts, span, self._loops))
        context.reads.clear()

    def _body(self, body: tuple[syntax.Statement, ...], context: Context) -> tuple[Statement, ...]:
        checked = []
        for node in body:
            checked.append(self._statement(node, context))
            self._note_reads(context)
        return tuple(filter(None, checked))

    def _statement(self, node: syntax.Statement, context: Context) -> Statement | None:
        match node:
            case syntax.Assign():
                return self._assign(node, self._for_name(node.name, context))
            case syntax.Store():
                return self._store(node, self._for_name(node.target.name, context))
            case syntax.Block(keyword="for") if sum(len(loop.names) for loop in node.loops) == 1:
                return self._for(node, context.inside(context.scope.child()))
            case syntax.Block():
                self._misplaced(node, context.inside(context.scope.child()))
            case syntax.Axes():
                for loop in node.loops:
                    self._indices.declare(loop, "axis", context)
        return None

    def _for_name(self, name: syntax.Name, context: Context) -> Context:
        return replace(context, precision=name.text) if name.text in self._ruled else context

    def _misplaced(self, node: syntax.Block, context: Context) -> None:
        if node.keyword == "for":
            message, remedy = "a `for` has one index", "nest one `for` in another"
        else:
            message = "a `parallel` block cannot stand in another block"
            remedy = "add its indices to the kernel's `parallel` line"
        context.report.add(Code.MISPLACED, node.span, message, remedy)
        for loop in node.loops:
            for name in loop.names:
                context.scope.declare(name, "index")
        self._body(node.body, context)

    def _assign(self, node: syntax.Assign, context: Context) -> Let | None:
        value = expressions.value(node.value, context)
        entry = context.scope.get(node.name.text)
        if node.var or not entry or entry.kind != "var":
            entry = context.scope.declare(node.name, "var" if node.var else "value")
        if value and entry.kind == "var":
            value = self._assumptions.assigned(entry.span, assignable(value, context))
        entry.meaning = value
        context.report.note(node.name.span, value)
        return Let(node.name.text, value, node.comment, node.span) if value else None

    def _store(self, node: syntax.Store, context: Context) -> Store | None:
        target = expressions.element(node.target, context)
        value = expressions.value(node.value, context)
        when = expressions.condition(node.when, context) if node.when else None
        self._note_reads(context)
        entry = context.scope.get(node.target.name.text)
        if entry and isinstance(entry.meaning, Tensor):
            _check_target(node, entry.meaning, context)
        if target is None:
            return None
        kind: Kind = "add" if node.add else "store"
        self._accesses.append(
            Access(target.tensor, target.subscripts, node.target.span, self._loops, kind)
        )
        _check_axes(target, value, node.value, "value", context)
        if node.when:
            _check_axes(target, when, node.when, "condition", context)
        if value is None:
            return None
        tensor, subscripts = target.tensor, target.subscripts
        return Store(tensor, subscripts, value, node.add, when, node.comment, node.span)

    def _for(self, node: syntax.Block, context: Context) -> For:
        by, split = hints(node.loops[0], "for", context)
        (index,) = self._indices.declare(node.loops[0], "for", context)
        self._note_reads(context)
        entered = []
        for last, entry in _assigned_vars(node, context):
            if isinstance(first := entry.meaning, Expr):
                orders = self._assumptions.enter(entry.span, index, first.free | index.range_free)
                along = tuple(self._indices.by_order[order] for order in orders)
                entry.meaning = state = State(first.dtype, last.name.text, index, along)
                entered.append((last, entry, state, first))
        context.report.spend(len(entered), node.span)
        self._loops += (index,)
        body = self._body(node.body, context)
        self._loops = self._loops[:-1]
        carries = [self._leave(*each, context) for each in entered]
        return For(index, tuple(filter(None, carries)), body, node.comment, node.span, by, split)

    def _leave(
        self, last: syntax.Assign, entry: Entry, state: State, first: Expr, context: Context
    ) -> Carry | None:
        """Ends a var's part in a loop. `last` is the loop's last assignment to it."""
        update, entry.meaning = entry.meaning, None
        if not isinstance(update, Expr):
            return None
        self._assumptions.leave(entry.span, state.loop, update)
        if inner := [axis.name for axis in axes_of(update) if axis.order > state.loop.order]:
            message = (
                f"`{state.name}` is carried through the `for` over `{state.loop.name}`, "
                f"but lies along {listing(inner, 'and')}, declared inside it"
            )
            remedy = "declare the axis before the `for`, or reduce over it"
            context.report.add(Code.VAR_ALONG_INNER_AXIS, last.span, message, remedy)
            return None
        entry.meaning = replace(state, final=True)
        return Carry(state, first, update)


def _assigned_vars(loop: syntax.Block, context: Context) -> list[tuple[syntax.Assign, Entry]]:
    """The vars from outside a loop that it assigns, as declared, each with its last assignment."""
    assigns = [x for x in syntax.statements(loop.body) if isinstance(x, syntax.Assign)]
    last = {assign.name.text: assign for assign in assigns if not assign.var}
    found = [(assign, context.scope.get(name)) for name, assign in last.items()]
    variables = [(assign, entry) for assign, entry in found if entry and entry.kind == "var"]
    return sorted(variables, key=lambda pair: pair[1].span)


def _check_target(node: syntax.Store, tensor: Tensor, context: Context) -> None:
    span, name = node.target.span, tensor.name
    if tensor.role == "in":
        remedy = "declare it `inout` to update it in place, or store to an `out`"
        context.report.add(Code.WRITE_TO_INPUT, span, f"`{name}` is an input", remedy)
    elif node.add and tensor.type.options not in (("f32",), ("i32",)):
        message = f"`+=` needs an f32 or i32 tensor, and `{name}` is {tensor.type.name}"
        remedy = "add into an f32 `tmp`, and convert it in a later kernel"
        context.report.add(Code.BAD_ADD, span, message, remedy)
    elif node.add and not tensor.zeroed and tensor.role != "inout":
        message = f"`+=` adds to `{name}`, which starts with unspecified values"
        context.report.add(Code.BAD_ADD, span, message, "end its declaration with `= 0`")


def _check_axes(
    target: Expr, value: Expr | None, node: syntax.Expr, what: str, context: Context
) -> None:
    if value and (missing := [axis.name for axis in axes_of(value) if axis not in target.free]):
        message = f"this {what} lies along {listing(missing, 'and')}, which the subscripts lack"
        remedy = f"reduce it, as in `sum({', '.join(missing)}: ...)`, or use a subscript for it"
        context.report.add(Code.MISSING_AXIS, node.span, message, remedy)
