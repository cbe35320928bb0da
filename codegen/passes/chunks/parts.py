"""Shares a loop's chunks among programs.

A part's effect on a var is affine. One kernel runs each part from 0, and in further columns from
the identity without its inputs. A second chains these few maps. Then each runs from its true start.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from codegen.diagnostics import Diagnostic
from codegen.ir.bounds import length
from codegen.ir.build import apply, at, chain, const, convert, known, load, reduce
from codegen.ir.derived import is_lane, part_count
from codegen.ir.maths import (
    Apply,
    Carry,
    Cast,
    Expr,
    For,
    Index,
    Kernel,
    Let,
    Load,
    Over,
    Reduce,
    State,
    Statement,
    Store,
)
from codegen.ir.op import Op
from codegen.ir.types import TYPES
from codegen.ir.walk import (
    expressions,
    find,
    map_kernel,
    ordered,
    rewriter,
    roots,
    statements,
    stores,
    writes,
)
from codegen.passes.chunks.form import ONE, ZERO, Obstacle, times, total
from codegen.passes.chunks.scratch import from_zero, scratch, without_idle_names
from codegen.passes.common import index_name, unused

_MOST_PARTS = 32  # under `split auto`: they are chained one after another
_LINEAR = ("sum", "at", "cumsum", "linear_scan", "solve")  # in their body
_RUNS = "What each part of `{}` makes of a state of 0, and what it does to the state before it."
_CHAIN = "The state that each part of `{}` starts with."


def split_chunks(op: Op) -> tuple[Op, list[Diagnostic]]:
    """Requires chunks. Follows each `split` of a `for` that gives a number, or warns."""
    kernels, warnings = list[Kernel](), []
    for kernel in op.kernels:
        loops = (x for x in statements(kernel.body) if isinstance(x, For))
        made = [kernel]
        for loop in [x for x in loops if isinstance(x.split, int) and x.split > 1][:1]:
            try:
                op, made = in_parts(op, kernel)
            except Obstacle as obstacle:
                message = f"`split` is ignored: {obstacle.reason}"
                warnings.append(Diagnostic("W901", message, loop.index.span, "remove the `split`"))
        kernels += made
    return replace(op, kernels=tuple(kernels)), warnings


@dataclass(frozen=True)
class _Effect:
    """The vars that find what a part does to one: from 0, and a factor. If it is a matrix along
    `axis`, the first has that in further columns."""

    carries: tuple[Carry, ...]
    axis: Index | None = None


def in_parts(op: Op, kernel: Kernel) -> tuple[Op, list[Kernel]]:
    """The op with more tensors, and the kernels that take this one's place. Raises Obstacle."""
    loop = _only_loop(kernel)
    effects = [_effect(kernel, carry) for carry in loop.carries]
    steps = (x for x in ordered(find(Index, *roots(kernel))) if loop.index in x.range_free)
    step = next(steps, loop.index)
    count = apply("min", part_count(kernel.name, step), _MOST_PARTS)
    count = const(loop.split) if isinstance(loop.split, int) else count
    order = max(index.order for index in find(Index, *roots(kernel))) + 1
    part = Index("i32", index_name(kernel, "part"), "parallel", order, const(0), count)
    tiled = [index for index in kernel.parallel if index.by]
    grid = (*(index for index in kernel.parallel if not index.by), part, *tiled)

    def tensor(word: str, state: State, axis: Index | None = None) -> Load:
        nonlocal op
        lanes = sorted(filter(is_lane, state.along), key=lambda index: index in tiled)
        indices = [*(index for index in grid if not index.by), *lanes]
        shape = [_with_matrix(x, [axis]) if axis and x in tiled else length(x) for x in indices]
        op, made = scratch(op, kernel, f"{state.name}_{word}", TYPES["f32"], shape)
        return load(made, *map(from_zero, indices))

    ends = [[tensor("after", x.state, effect.axis) for x in effect.carries] for effect in effects]
    starts = [tensor("start", carry.state) for carry in loop.carries]
    made = [
        _runs(replace(kernel, parallel=grid), loop, part, effects, [x for y in ends for x in y]),
        _chain(kernel, loop, part, effects, list(zip(starts, ends, strict=True))),
        _again(replace(kernel, parallel=grid), loop, part, starts),
    ]
    for place, (word, comment) in enumerate((("parts", _RUNS), ("chain", _CHAIN))):
        name = unused(f"{kernel.name}_{word}", (x.name for x in op.kernels))
        made[place] = replace(made[place], name=name, comment=comment.format(kernel.name))
    origin = kernel.origin or kernel.name
    return op, [without_idle_names(replace(x, origin=origin)) for x in made]


def _only_loop(kernel: Kernel) -> For:
    """Raises unless its parts could run in any order."""
    loop, *others = (x for x in statements(kernel.body) if isinstance(x, For))
    if others or not loop.carries or kernel.positions or not all(x.fixed for x in kernel.parallel):
        needs = "one `for`, with a var, and `parallel` ranges that the sizes decide"
        raise Obstacle(loop.index, f"it needs a kernel with {needs}")
    axes = [x for carry in loop.carries for x in carry.state.along if x.role == "axis"]
    outside = {x.tensor for x in kernel.body if isinstance(x, Store)}
    inside = {x.tensor for x in loop.body if isinstance(x, Store)}
    used = [x for store in stores(kernel) for x in expressions(store)]
    loads = find(Load, loop.index, *used, *(carry.update for carry in loop.carries))
    for access in (x for x in loads if x.tensor in writes(kernel)):
        if access.tensor in outside or not any(loop.index in x.range_free for x in access.free):
            raise Obstacle(
                access, f"one part could read `{access.tensor.name}` after another stores it"
            )
    if outside & inside or not all(axis.fixed for axis in axes):
        raise Obstacle(
            loop.index, "a var has a loaded length, or stores in and after the loop may meet"
        )
    return loop


def _effect(kernel: Kernel, carry: Carry) -> _Effect:
    state = carry.state
    if state.dtype != "f32" or any(x is not state for x in find(State, carry.update)):
        raise Obstacle(state, f"`{state.name}` is no float, or depends on another var")
    linear = _with_inputs(carry.update, state, lambda _: ZERO)
    sums = (x for x in find(Reduce, linear) if x.axis in state.along)
    axis = next((x.axis for x in sums if state in find(State, x.body)), None)
    along = rewriter(given={state: ONE})(linear).free - {state.loop} | state.loop.range_free
    if axis is None:
        factor = State("f32", f"{state.name}_factor", state.loop, ordered(along))
        scaled = Carry(factor, ONE, rewriter(given={state: factor})(linear))
        return _Effect((replace(carry, first=ZERO), scaled))
    tiled = [index for index in kernel.parallel if index.by]
    lanes = {*filter(is_lane, state.along), *tiled} - {axis}
    if len(tiled) != 1 or lanes != {*tiled} or known(tiled[0].lo) != 0 or along & lanes:
        raise Obstacle(state, f"`{state.name}` needs one tiled `parallel` index for its columns")
    column, wider = tiled[0], replace(state, along=ordered({*state.along, *tiled}))
    first = apply("where", apply("eq", apply("add", from_zero(axis), column.hi), column), 1.0, 0.0)
    is_own = apply("lt", column, column.hi)
    update = _with_inputs(carry.update, state, lambda x: apply("where", is_own, x, 0.0))
    return _Effect((Carry(wider, first, rewriter(given={state: wider})(update)),), axis)


def _with_matrix(columns: Index, axes: list[Index]) -> Expr:
    return apply("add", columns.hi, chain("max", list(map(length, axes)), 0))


def _with_inputs(update: Expr, state: State, change: Callable[[Expr], Expr]) -> Expr:
    """An affine value, with a change to each term that the var has no part in."""

    def varies(node: Expr) -> bool:
        return state in find(State, node)

    @cache
    def visit(node: Expr) -> Expr:
        if node is state or not varies(node):
            return state if node is state else change(node)
        match node:
            case Apply(op="add", args=(a, b)):
                return total([visit(a), visit(b)])
            case Apply(op="sub", args=(a, b)):
                return total([visit(a), apply("neg", visit(b))])
            case Apply(op="where", args=(test, a, b)) if not varies(test):
                return apply("where", test, visit(a), visit(b))
            case Apply(op="mul" | "div" | "neg" as op, args=args):
                varying = [place for place, x in enumerate(args) if varies(x)]
                if varying == [0] or varying == [1] and op == "mul":
                    return replace(node, args=tuple(visit(x) if varies(x) else x for x in args))
            case Cast(dtype="f32", value=value):
                return replace(node, value=visit(value))
            case Over(op=op) if op in _LINEAR and not any(
                varies(x) for x in node.operands if x is not node.body
            ):
                return replace(node, body=visit(node.body))
        raise Obstacle(node, f"a chunk is not linear in `{state.name}`")

    return visit(update)


def _own(kernel: Kernel, loop: Index, part: Index) -> Kernel:
    """With only the chunks of one part."""
    share = apply("cdiv", loop.hi, part.hi)
    first = apply("mul", part, share)
    ends = first, apply("min", apply("add", first, share), loop.hi)
    lo, hi = (convert(end, loop.dtype) for end in ends)
    kernel = replace(kernel, body=(Let("share", share), *kernel.body))
    return map_kernel(kernel, rewriter(given={loop: replace(loop, lo=lo, hi=hi)}))


def _along(kernel: Kernel, indices: list[Index]) -> Kernel:
    def rule(node: Expr) -> Expr:
        return (
            replace(node, along=ordered({*node.along, *indices}))
            if isinstance(node, State)
            else node
        )

    return map_kernel(kernel, rewriter(rule))


def _store(kernel: Kernel, place: Load, value: Expr) -> Store:
    """Of the iterations that have the same value for a place, the first stores it."""
    tests = [apply("eq", x, x.lo) for x in kernel.parallel if x not in place.free]
    return Store(
        place.tensor, place.subscripts, value, when=chain("and", tests, True) if tests else None
    )


def _runs(
    kernel: Kernel, loop: For, part: Index, effects: list[_Effect], places: list[Load]
) -> Kernel:
    carries = tuple(carry for effect in effects for carry in effect.carries)
    names = tuple(x for x in loop.body if isinstance(x, Let))
    body: list[Statement] = [x for x in kernel.body if isinstance(x, Let)]
    body.append(For(loop.index, carries, names, span=loop.span))
    for carry, place in zip(carries, places, strict=True):
        body.append(_store(kernel, place, replace(carry.state, final=True)))
    made = _along(_own(replace(kernel, body=tuple(body)), loop.index, part), [part])
    given: dict[Expr, Expr] = {part: replace(part, split="auto")} if loop.split == "auto" else {}
    if axes := [effect.axis for effect in effects if effect.axis]:
        columns = kernel.parallel[-1]
        given[columns] = replace(columns, hi=_with_matrix(columns, axes))
    return map_kernel(made, rewriter(given=given))


def _chain(
    kernel: Kernel,
    loop: For,
    part: Index,
    effects: list[_Effect],
    places: list[tuple[Load, list[Load]]],
) -> Kernel:
    turn, carries, body = replace(part, role="for"), [], []
    in_turn = rewriter(given={part: turn})
    for number, (carry, effect, (first, ends)) in enumerate(
        zip(loop.carries, effects, places, strict=True)
    ):
        start, end, last = map(in_turn, (first, ends[0], ends[-1]))
        assert isinstance(start, Load) and isinstance(end, Load)
        along = ordered({*carry.state.along, *(x for x in kernel.parallel if not x.by)})
        state = State("f32", carry.state.name, turn, along)
        kept = times(state, last)
        if axis := effect.axis:
            name = index_name(kernel, f"{axis.name}_before")
            before = replace(axis, name=name, order=part.order + 1 + number, by="auto")
            column = apply("add", kernel.parallel[-1].hi, from_zero(before))
            matrix = load(end.tensor, *end.subscripts[:-1], column)
            if kernel.parallel[-1] not in along:  # it is the same in all columns
                end = load(end.tensor, *end.subscripts[:-1], const(0))
            kept = reduce("sum", before, times(matrix, at(axis, state, before)))
        carries.append(Carry(state, carry.first, total([kept, end])))
        body.append(_store(kernel, start, state))
    return replace(kernel, body=(For(turn, tuple(carries), tuple(body), span=loop.span),))


def _again(kernel: Kernel, loop: For, part: Index, starts: list[Load]) -> Kernel:
    """The last part makes the stores that are outside the loop."""
    is_last = apply("eq", part, apply("sub", part.hi, 1))

    def mine(statement: Statement) -> Statement:
        if isinstance(statement, For):
            carries = (replace(x, first=y) for x, y in zip(loop.carries, starts, strict=True))
            return replace(loop, carries=tuple(carries), split=None)
        if isinstance(statement, Store):
            when = apply("and", statement.when, is_last) if statement.when else is_last
            return replace(statement, when=when)
        return statement

    made = _own(replace(kernel, body=tuple(map(mine, kernel.body))), loop.index, part)
    return _along(made, [index for index in kernel.parallel if not index.by])
