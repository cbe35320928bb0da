"""Takes a chunk's steps at once, by matrix products, for a var that is seen through sums."""

from dataclasses import replace
from itertools import repeat

from codegen.ir.build import apply, known, reduce, solve
from codegen.ir.derived import lanes
from codegen.ir.maths import Expr, Index, Load, State
from codegen.ir.types import Type
from codegen.ir.walk import find
from codegen.passes.chunks.chunk import Chunk, moved, narrowed
from codegen.passes.chunks.decays import decay_of
from codegen.passes.chunks.form import ONE, Form, Obstacle, Read, Term, times, total

_MOST_FEEDBACK = 4  # terms that read the state

Blocks = list[list[Expr]]


class Matrices:
    """`state` is the var at the start of a chunk. `ruled` products follow a `precision` line."""

    def __init__(self, chunk: Chunk, form: Form, state: State, ruled: bool) -> None:
        self._chunk, self._form, self._state, self._ruled = chunk, form, state, ruled
        self._is_scalar = form.axis not in form.decay.free
        fed = [term for term in form.terms if term.reads]
        if len(fed) > _MOST_FEEDBACK:
            reason = f"is one of over {_MOST_FEEDBACK} terms that feed `{state.name}` back"
            raise Obstacle(fed[-1].vector, reason)
        inputs = [x for term in form.terms for x in (term.vector, term.value)]
        self._inputs = inputs + [read.body for term in fed for read in term.reads]
        self._type = self._half(*self._inputs)
        self._decay = decay_of(chunk, form.decay, form.axis, self._type)
        self._plain, self._fed = [term for term in form.terms if not term.reads], fed
        comment = "What each step would write, if no step before it in the chunk had."
        sides = (total([term.value, *map(self._without_feedback, term.reads)]) for term in fed)
        self._sides = [chunk.named("residual", side, comment) for side in sides]
        blocks = [
            [chunk.named("feedback", total(self._scores(x, y) for x in term.reads)) for y in fed]
            for term in fed
        ]
        self._inverse = self._inverted(blocks)

    def read(self, read: Read) -> Expr:
        """At each step of the chunk.

        Its scores meet the inverse before they meet the residuals. Alike keys write large values
        that cancel, and those would lose the result if they were rounded one by one.
        """
        chunk, found = self._chunk, [self._without_feedback(read)]
        scores = [
            chunk.named("direct", narrowed(self._scores(read, x), self._type)) for x in self._fed
        ]
        for column, side in zip(zip(*self._inverse, strict=True), self._sides, strict=True):
            blocks = (narrowed(block, self._type) for block in column)
            found.append(self._mixed("scores", total(map(self._product, scores, blocks)), side))
        return total(found)

    def _without_feedback(self, read: Read) -> Expr:
        written = (self._mixed("scores", self._scores(read, x), x.value) for x in self._plain)
        return total([self._carried(read), *written])

    def update(self) -> Expr:
        """The state at the end of the chunk."""
        chunk, found = self._chunk, [times(self._state, self._decay.whole)]
        for term in self._plain:
            found.append(self._written(term, term.value, self._weight(term)))
        for term, row in zip(self._fed, self._inverse, strict=True):
            weight = self._weight(term)
            if self._is_scalar and not chunk.is_differentiated:
                row, weight = [times(x, chunk.at_later(weight)) for x in row], ONE
            solved = total(map(self._mixed, repeat("inverse"), row, self._sides))
            found.append(self._written(term, chunk.named("written", solved), weight))
        return total(found)

    def _weight(self, term: Term) -> Expr:
        return times(term.weight, self._decay.to_end)

    def _written(self, term: Term, value: Expr, weight: Expr) -> Expr:
        """What is left of a term's writes at the end of the chunk."""
        chunk = self._chunk
        if self._is_scalar:
            vector = narrowed(term.vector, self._type)
            value = times(value, chunk.named("write_weight", weight))
        else:
            vector = chunk.tile("writer", narrowed(times(term.vector, weight), self._type))
        return self._sum(chunk.step, vector, narrowed(value, self._type))

    def _half(self, *operands: Expr) -> Type | None:
        """The one 16-bit type among the tensors that the operands' tiles come from."""
        tiles = (x for x in find(Load, *operands) if lanes(x) - {self._chunk.step})
        types = {x.tensor.type for x in tiles if x.tensor.type.may_be_half}
        return types.pop() if len(types) == 1 and not self._ruled else None

    def _sum(self, axis: Index, left: Expr, right: Expr) -> Expr:
        return reduce("sum", axis, times(left, right), self._chunk.precision)

    def _carried(self, read: Read) -> Expr:
        """What a read sees of the state that the chunk began with."""
        chunk, type = self._chunk, self._half(read.body, *self._inputs)
        weight = times(read.weight, self._decay.from_start(read.op))
        if self._is_scalar:
            found = self._sum(read.axis, narrowed(read.body, type), self._state)
            return times(found, chunk.named("read_weight", weight))
        vector = chunk.tile("reader", narrowed(times(read.body, weight), type))
        return self._sum(read.axis, vector, self._state)

    def _scores(self, read: Read, term: Term) -> Expr:
        """How much a read sees of the value that a term wrote at each step up to its own."""
        chunk = self._chunk
        found = self._decay.weigh(read, term.vector, self._half(read.body, term.vector))
        gain, strength = chunk.named("gain", read.weight), chunk.named("strength", term.weight)
        found = chunk.named("weighted", times(found, chunk.at_later(gain), strength))
        order = "ge" if read.op == "after" else "gt"
        is_seen = apply(order, chunk.offset(chunk.later), chunk.offset(chunk.step))
        return apply("where", is_seen, found, 0.0)

    def _mixed(self, name: str, matrix: Expr, value: Expr) -> Expr:
        """A matrix times the values of all steps. One that is prepared is stored in whole rows."""
        chunk = self._chunk
        if known(value) == 0:
            return value
        if not chunk.is_ready(matrix):
            found = self._sum(chunk.step, chunk.named(name, narrowed(matrix, self._type)), value)
            return moved(chunk.later, found, chunk.step)
        rows = chunk.tile(name, narrowed(chunk.to_places(matrix, chunk.later), self._type))
        return chunk.from_places(self._sum(chunk.step, rows, value))

    def _product(self, left: Expr, right: Expr) -> Expr:
        chunk = self._chunk
        sides = moved(chunk.step, left, chunk.between), moved(chunk.later, right, chunk.between)
        return self._sum(chunk.between, *sides)

    def _inverted(self, blocks: Blocks) -> Blocks:
        """Of the identity less a matrix of blocks, each 0 from its diagonal on, by elimination."""
        if not blocks:
            return []
        chunk, (corner, *top), below = self._chunk, blocks[0], blocks[1:]
        product = self._product
        identity = apply("where", apply("eq", chunk.later, chunk.between), 1.0, 0.0)
        solution = solve(chunk.later, chunk.step, corner, identity, chunk.precision)
        solved = chunk.named("solved", replace(solution, narrow=self._type))
        first = moved(chunk.between, solved, chunk.step)
        down, across = [product(row[0], first) for row in below], [product(first, x) for x in top]
        rest = self._inverted(
            [
                [apply("add", x, product(left, y)) for x, y in zip(row[1:], top, strict=True)]
                for row, left in zip(below, down, strict=True)
            ]
        )
        column = [total(map(product, row, down)) for row in rest]
        row = [total(map(product, across, entries)) for entries in zip(*rest, strict=True)]
        first = total([first, *map(product, across, column)])
        return [[first, *row], *([x, *others] for x, others in zip(column, rest, strict=True))]
