"""Rewrites one loop to take a chunk of its steps in each turn, a var at a time."""

import math
from collections.abc import Iterator
from dataclasses import replace

from codegen.ir.algebra import polynomial
from codegen.ir.build import (
    apply,
    at,
    const,
    convert,
    known,
    linear_scan,
    reduce,
    scan,
    whole_number,
)
from codegen.ir.derived import lanes
from codegen.ir.maths import Carry, Expr, For, Index, Let, Load, Reduce, State, Statement, Store
from codegen.ir.op import Op
from codegen.ir.typical import typical_tile
from codegen.ir.walk import Rewrite, expressions, find, map_body, nodes, ordered, rebuild, rewriter
from codegen.passes.chunks.chunk import Chunk, unwidened
from codegen.passes.chunks.form import Form, Obstacle, Read, affine, times, total
from codegen.passes.chunks.matrices import Matrices
from codegen.passes.common import nonempty

LONGEST = {"a solve": 64, "matrix products": 128, "a scan": 256}  # chunks, by how they are taken
_LARGEST_SCANNED = 256  # elements of a var, if a program is to hold its value at every step
_LEAST_TILE = 4


class Steps:
    """Raises Obstacle, whose node is one of the loop as it was written."""

    def __init__(self, op: Op, loop: For, chunk: Chunk, ruled: bool) -> None:
        self._op, self._chunk, self._ruled = op, chunk, ruled
        self._stores = [x for x in loop.body if isinstance(x, Store)]
        used = [x for store in self._stores for x in expressions(store)]
        used += [x for carry in loop.carries for x in (carry.state, carry.update)]
        _check(loop, used)
        self._now = {node: node for node in nodes(*used)}  # what each value has become
        self._waiting = list(loop.carries)
        self.methods: dict[str, str] = {}  # by var, one of LONGEST
        given: dict[Expr, Expr] = {x.state: replace(x.state, loop=chunk.step) for x in loop.carries}
        given[loop.index] = convert(chunk.step, loop.index.dtype)
        self._rewrite(rewriter(_plain_subscripts, given))
        carries = [self._take(self._next()) for _ in loop.carries]
        self.loop = For(
            chunk.number, tuple(carries), tuple(self._body(loop)), loop.comment, loop.span
        )

    def _rewrite(self, rewrite: Rewrite, only: list[Expr] | None = None) -> None:
        for written in self._now if only is None else only:
            self._now[written] = rewrite(self._now[written])

    def _as_written(self, node: Expr) -> Expr:
        """The largest part of a value that the spec has."""
        written = {now: before for before, now in reversed(self._now.items())}
        parts = [x for x in nodes(node, enter=lambda x: x not in written) if x in written]
        return written[max(parts, key=lambda x: len(x.free))] if parts else node

    def _next(self) -> Carry:
        """A var whose update reads no other that is still to be taken."""
        for carry in self._waiting:
            others = {x.state for x in self._waiting if x is not carry}
            if not (needed := [x for x in find(State, carry.update) if x in others]):
                self._waiting.remove(carry)
                return carry
        names = f"`{carry.state.name}` and `{needed[0].name}`"
        raise Obstacle(carry.update, f"is one of the updates by which {names} mix")

    def _uses(self) -> list[Expr]:
        used = [x for store in self._stores for x in expressions(store)]
        return [self._now[x] for x in (*used, *(carry.update for carry in self._waiting))]

    def _take(self, carry: Carry) -> Carry:
        state, update = self._now[carry.state], self._now[carry.update]
        assert isinstance(state, State)
        start, obstacles = replace(carry.state, loop=self._chunk.number), []
        for axis in self._summed(state, update):
            before = dict(self._now)
            try:
                return Carry(start, carry.first, self._by_matrices(state, update, axis, start))
            except Obstacle as obstacle:
                obstacles.append(Obstacle(self._as_written(obstacle.node), obstacle.reason))
                self._now = before
        try:
            return Carry(start, carry.first, self._by_scan(state, update, start))
        except Obstacle as obstacle:
            obstacles.append(Obstacle(self._as_written(obstacle.node), obstacle.reason))
        raise obstacles[0]

    def _summed(self, state: State, update: Expr) -> list[Index]:
        """The axes to try as the one along which the var's terms are vectors."""
        own, uses = lanes(state) - {self._chunk.step}, self._uses()
        if state.dtype != "f32":
            return []
        sums = [x for x in find(Reduce, update, *uses) if x.op == "sum" and x.axis in own]
        axes = [x.axis for x in sums if state in find(State, x.body)]
        unread = len(own) > 1 and state not in find(State, *uses)
        return list(dict.fromkeys(axes)) or list(ordered(own)[::-1] if unread else ())

    def _by_matrices(self, state: State, update: Expr, axis: Index, start: State) -> Expr:
        form, inside = Form(state, axis, self._chunk.step), set(nodes(update))
        form.find_decay(update)
        earlier = [written for written, node in self._now.items() if node in inside]
        later = [written for written, node in self._now.items() if node not in inside]
        self._rewrite(form.expose, earlier)
        form.find_terms(form.expose(update))
        self._rewrite(form.expose, later)
        for value in self._uses():
            form.check_hidden(value)
        matrices = Matrices(self._chunk, form, start, self._ruled)

        def chunked(node: Expr) -> Expr:
            return matrices.read(node) if isinstance(node, Read) and node.state is state else node

        if known(test := nonempty(axis)) is not True:  # an empty sum is 0, whatever is written
            sums = (x for x in form.sums if find(Read, x))
            self._rewrite(rewriter(given={x: apply("where", test, x, 0.0) for x in sums}))
        self._rewrite(rewriter(chunked))
        fed = any(term.reads for term in form.terms)
        self.methods[state.name] = "a solve" if fed else "matrix products"
        return matrices.update()

    def _by_scan(self, state: State, update: Expr, start: State) -> Expr:
        chunk, step = self._chunk, self._chunk.step
        form = affine(update, [state], lambda x: state in find(State, x), state.name)
        tiles = lanes(state) - {step}
        sizes = (typical_tile(self._op, x) if x.role == "axis" else _LEAST_TILE for x in tiles)
        if math.prod(sizes) > _LARGEST_SCANNED:
            raise Obstacle(update, "is too large to hold for every step of a chunk")
        factor, term = form.get(state), form.get(None, convert(const(0), state.dtype))
        is_first, last = apply("eq", step, step.lo), None
        if factor is None:
            after = term
        elif known(factor) == 1 and state.dtype == "f32":
            after = total([start, scan("cumsum", step, term)])
            last = total([start, reduce("sum", step, term)])
        else:
            term = apply("where", is_first, apply("add", times(factor, start), term), term)
            after = linear_scan(step, factor, term)
            after = after if after.dtype == state.dtype else whole_number(after)
        earlier = at(step, after, apply("sub", step, 1))
        self._rewrite(
            rewriter(given={state: apply("where", is_first, start, earlier), update: after})
        )
        self.methods[state.name] = "a scan"
        return last or chunk.at_last(after, step)

    def _body(self, loop: For) -> Iterator[Statement]:
        step = self._chunk.step
        for statement in loop.body:
            if isinstance(statement, Let) and statement.value not in self._now:
                continue
            (moved,) = map_body([statement], self._now.__getitem__)
            if isinstance(moved, Store):
                moved = replace(moved, subscripts=tuple(map(unwidened, moved.subscripts)))
            if isinstance(moved, Store) and not any(step in x.free for x in moved.subscripts):
                value = apply("where", moved.when, moved.value, 0) if moved.when else moved.value
                moved = replace(moved, value=reduce("sum", step, value), when=None)
            yield moved


def _plain_subscripts(node: Expr) -> Expr:
    is_load = isinstance(node, Load)
    return rebuild(node, tuple(map(unwidened, node.operands))) if is_load else node


def _check(loop: For, used: list[Expr]) -> None:
    """That the steps of a chunk could make their loads and stores in any order."""
    index = loop.index
    for inner in (x for x in loop.body if isinstance(x, For)):
        raise Obstacle(inner.index, "is the index of a `for` inside it")
    for axis in find(Index, *used):
        if index in axis.range_free:
            raise Obstacle(axis, "has a range that changes from step to step")
    for carry in loop.carries:
        if carry.state.dtype == "bool":
            raise Obstacle(carry.update, "is carried, and is no number")
    places: dict[str, Store] = {}
    for store in (x for x in loop.body if isinstance(x, Store)):
        first = places.setdefault(store.tensor.name, store)
        if store.add and first.add:
            continue
        pairs = zip(store.subscripts, first.subscripts, strict=True)
        if not any(mine is theirs and _moves_on(mine, index) for mine, theirs in pairs):
            raise Obstacle(
                store.value, f"may go to one place of `{store.tensor.name}` at two steps"
            )


def _moves_on(subscript: Expr, index: Index) -> bool:
    """Whether no two steps give a subscript the same value."""
    form = polynomial(subscript)
    others = (x for atom in form.atoms if atom is not index for x in atom.free)
    steady = all(x is not index and x.role != "axis" for x in others)
    return steady and bool(form.slope(index).constant)
