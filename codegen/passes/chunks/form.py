"""Finds the form of a recurrence's step by collecting terms, however it is spelled.

    state = decay * state + the sum of some terms, each a vector along `axis` times a value

The values may depend on the state through sums over that axis, and so may all else in the loop.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

from codegen.ir.build import apply, chain, const, convert, known
from codegen.ir.derived import lanes
from codegen.ir.maths import Apply, Expr, Index, Over, Reduce, State
from codegen.ir.walk import Rewrite, find, ordered, rewriter
from codegen.passes.common import Factor, factors, partition, product

_MOST_TERMS = 16
ONE, ZERO = const(1.0), const(0.0)

Affine = dict[Expr | None, Expr]  # what each unknown is multiplied by, and under None the rest
Outer = tuple[list[Factor], list[Factor]]  # the factors along the summed axis, and the others


class Obstacle(Exception):
    """What keeps a loop from running in chunks. `reason` follows the node in a sentence."""

    def __init__(self, node: Expr, reason: str) -> None:
        self.node, self.reason = node, reason


@dataclass(frozen=True, eq=False)
class Read(Over):
    """`weight * sum(axis: body * state)`. `op` says when in the step it sees the state: `before`
    it, `faded` by the decay, or `after` it."""

    state: State
    weight: Expr

    scoped = ("body", "state")


@dataclass(frozen=True)
class Term:
    """Adds `vector * weight * (value + the sum of reads)` to the state."""

    vector: Expr
    weight: Expr  # one number for each step
    value: Expr
    reads: tuple[Read, ...]


def times(*parts: Expr) -> Expr:
    """A product without its factors of 1."""
    kept = [x for x in parts if known(x) != 1]
    if len(kept) == 2 and known(kept[0]) == -1 and kept[0].dtype == kept[1].dtype:
        return apply("neg", kept[1])
    return chain("mul", kept, 1.0) if kept or not parts else parts[0]


def total(parts: Iterable[Expr]) -> Expr:
    """A sum without its terms of 0."""
    found: Expr | None = None
    for part in (x for x in parts if known(x) != 0):
        if isinstance(part, Apply) and part.op == "neg" and found:
            found = apply("sub", found, part.args[0])
        else:
            found = apply("add", found, part) if found else part
    return found or ZERO


def affine(root: Expr, unknowns: Iterable[Expr], varies: Callable[[Expr], bool], of: str) -> Affine:
    """`varies` says whether a node depends on an unknown. Raises Obstacle, which names `of`."""
    unknown = set(unknowns)

    @cache
    def visit(node: Expr) -> Affine:
        if node in unknown:
            return {node: convert(const(1), node.dtype)}
        match node:
            case _ if not varies(node):
                return {None: node} if known(node) != 0 else {}
            case Apply(op="add" | "sub" as op, args=(a, b)):
                left, right = visit(a), visit(b)
                merged = {x: apply(op, left[x], y) for x, y in right.items() if x in left}
                signed = {x: y if op == "add" else apply("neg", y) for x, y in right.items()}
                return left | signed | merged
            case Apply(op="neg", args=(a,)):
                return {x: apply("neg", y) for x, y in visit(a).items()}
            case Apply(op="mul", args=(a, b)) if not varies(a):
                return {x: times(a, y) for x, y in visit(b).items()}
            case Apply(op="mul", args=(a, b)) if not varies(b):
                return {x: times(y, b) for x, y in visit(a).items()}
            case Apply(op="div", args=(a, b)) if not varies(b):
                return {x: apply("div", y, b) for x, y in visit(a).items()}
            case Apply(op="where", args=(test, a, b)) if not varies(test):
                left, right = visit(a), visit(b)
                sides = {x: (left.get(x, const(0)), right.get(x, const(0))) for x in left | right}
                return {
                    x: y if y is z else apply("where", test, y, z) for x, (y, z) in sides.items()
                }
        raise Obstacle(node, f"is not linear in `{of}`")

    return visit(root)


class Form:
    """Of one var. `step` is the axis that stands for the loop's index."""

    def __init__(self, state: State, axis: Index, step: Index) -> None:
        self.state, self.axis, self._step = state, axis, step
        self._holds: dict[Expr, bool] = {}
        self._after: Expr | None = None
        self.expose: Rewrite = rewriter(self._as_reads)  # turns the sums of the state into Reads
        self.decay: Expr = ONE
        self.terms: list[Term] = []
        self.sums: set[Expr] = set()  # what `expose` has made of each sum of the state

    def find_decay(self, update: Expr) -> None:
        """Comes before `expose`. Like it, and all below, it raises Obstacle."""
        state, axis = self.state, self.axis
        self.decay = self._affine(update).get(state, ZERO)
        if state in find(State, self.decay):
            raise Obstacle(self.decay, f"multiplies `{state.name}`, and depends on it")
        if beyond := self._beyond(self.decay):
            raise Obstacle(self.decay, f"is a decay along `{beyond}`, and not only `{axis.name}`")
        self._fading = Counter(x for side in self._outer(self.decay)[0] for x in side)

    def find_terms(self, after: Expr) -> None:
        """`after` is the update, exposed. It must come before the values that use it are."""
        self.terms = self._terms(self._affine(after).get(None, ZERO))
        self._after = after

    def holds_state(self, node: Expr) -> bool:
        """Whether a value depends on the state other than through a sum over the axis."""
        if node not in self._holds:
            summed = isinstance(node, Reduce | Read) and node.axis is self.axis
            summed = summed and getattr(node, "op", "") not in ("max", "min", "logsumexp")
            inside = not summed and any(map(self.holds_state, node.operands))
            self._holds[node] = node is self.state or inside
        return self._holds[node]

    def check_hidden(self, value: Expr) -> None:
        """Requires an exposed value, which may then see the state only through Reads."""
        if self.holds_state(value):
            self._affine(value)
            name = self.state.name
            raise Obstacle(value, f"needs all of `{name}` at each step, and not only sums of it")

    def _affine(self, node: Expr) -> Affine:
        unknowns = [self.state, *filter(None, [self._after])]
        held = (x for x in unknowns if self.holds_state(x))
        return affine(node, held, self.holds_state, self.state.name)

    def _beyond(self, node: Expr) -> str:
        """The name of a lane of a value, other than the step and the summed axis."""
        return next((x.name for x in ordered(lanes(node) - {self._step, self.axis})), "")

    def _is_vector(self, node: Expr) -> bool:
        return not self._beyond(node) and self.state not in find(State, node)

    def _is_number(self, part: Factor) -> bool:
        return self._is_vector(part.value) and self.axis not in part.value.free

    def _as_reads(self, node: Expr) -> Expr:
        is_sum = isinstance(node, Reduce) and node.op == "sum" and node.axis is self.axis
        if not (isinstance(node, Reduce) and is_sum and self.holds_state(node.body)):
            return node
        form, found = self._affine(node.body), []
        rest = form.pop(None, None)
        for unknown, coefficient in form.items():
            for along, others in self._outer(coefficient):
                found.append(self._read(along, others, unknown is self._after))
        try:
            for along, others in self._outer(rest) if rest else ():
                found.append(times(replace(node, body=_product(along)), _product(others)))
        except Obstacle:  # as when it holds another var
            found.append(replace(node, body=rest or ZERO))
        self.sums.add(exposed := total(found))
        return exposed

    def _read(self, along: list[Factor], others: list[Factor], after: bool) -> Expr:
        when, parts = "after" if after else "before", Counter([*along, *others])
        if not after and not self._fading - parts:
            when, parts = "faded", parts - self._fading
        along, others = partition(parts.elements(), lambda x: self.axis in x.value.free)
        weight, outside = partition(others, self._is_number)
        read = Read("f32", when, self.axis, _product(along), self.state, _product(weight))
        return times(read, _product(outside))

    def _outer(self, node: Expr) -> list[Outer]:
        """A value as a sum of products, of a vector along the axis and what is not along it."""
        found = self._outer_products(node)
        if len(found) > _MOST_TERMS:
            raise Obstacle(node, f"has over {_MOST_TERMS} terms")
        return found

    def _outer_products(self, node: Expr) -> list[Outer]:
        if self.axis not in node.free:
            return [([], [x for x in factors(node) if known(x.value) != 1])]
        is_vector, minus = self._is_vector(node), Factor(const(-1.0))
        match node:
            case Apply(op="mul", args=(a, b)):
                return [(p + r, q + s) for p, q in self._outer(a) for r, s in self._outer(b)]
            case Apply(op="div", args=(a, b)) if self.axis not in b.free:
                return [(p, [*q, Factor(b, divides=True)]) for p, q in self._outer(a)]
            case Apply(op="div", args=(a, b)) if self._is_vector(b):
                return [([*p, Factor(b, divides=True)], q) for p, q in self._outer(a)]
            case Apply(op="neg", args=(a,)):
                return [(p, [*q, minus]) for p, q in self._outer(a)]
            case Apply(op="add" | "sub" as op, args=(a, b)) if not is_vector:
                return self._outer(a) + self._outer(b if op == "add" else apply("neg", b))
            case Apply(op="where", args=(test, a, b)) if self.axis not in test.free:
                match self._outer(a), self._outer(b):
                    case [(p, q)], [(r, s)] if Counter(p) == Counter(r):
                        return [(p, [Factor(apply("where", test, _product(q), _product(s)))])]
        if is_vector:
            return [([Factor(node)], [])]
        if isinstance(node, Apply) and node.op == "where":
            test, a, b = node.args
            if self._is_vector(test) or self.axis not in test.free:
                return self._only_if(test, a) + self._only_if(apply("not", test), b)
        other = f"`{self._beyond(node)}`" if self._beyond(node) else f"`{self.state.name}`"
        raise Obstacle(node, f"is no product of a factor in `{self.axis.name}` and one in {other}")

    def _only_if(self, test: Expr, node: Expr) -> list[Outer]:
        """Both sides are selected, so that a NaN in either has no effect where the test fails."""

        def selected(parts: list[Factor], fits: bool) -> list[Factor]:
            return [Factor(apply("where", test, _product(parts), 0.0))] if fits else parts

        along, across = self._is_vector(test), self.axis not in test.free
        found = self._outer(node) if known(node) != 0 else []
        return [(selected(p, along), selected(q, across)) for p, q in found]

    def _terms(self, added: Expr) -> list[Term]:
        """Products with one vector are one term."""
        groups: dict[frozenset[tuple[Factor, int]], list[Outer]] = {}
        for along, others in self._outer(added) if known(added) != 0 else ():
            groups.setdefault(frozenset(Counter(along).items()), []).append((along, others))
        return [self._term(group) for group in groups.values()]

    def _term(self, group: list[Outer]) -> Term:
        shared = Counter(filter(self._is_number, group[0][1]))
        for _, others in group:
            shared &= Counter(others)
        value = total(_product((Counter(others) - shared).elements()) for _, others in group)
        reads = [x for x in find(Read, value) if x.state is self.state]
        form = affine(value, reads, lambda x: self.state in find(State, x), self.state.name)
        weighted = (self._weighted(x, form[x]) for x in reads if x in form)
        vector, weight = _product(group[0][0]), _product(shared.elements())
        return Term(vector, weight, form.get(None, ZERO), tuple(weighted))

    def _weighted(self, read: Read, factor: Expr) -> Read:
        if beyond := self._beyond(factor):
            name = self.state.name
            raise Obstacle(factor, f"feeds `{name}` back at a rate that varies along `{beyond}`")
        vector, weight = read.body, times(factor, read.weight)
        if tests := _needs(factor):
            test = chain("and", tests, True)
            vector, weight = (apply("where", test, x, 0.0) for x in (vector, weight))
        return replace(read, body=vector, weight=weight)


def _product(parts: Iterable[Factor]) -> Expr:
    signs, others = partition(parts, lambda part: known(part.value) == -1)
    found = product(others, "f32")
    return apply("neg", found) if len(signs) % 2 else found


def _needs(factor: Expr) -> list[Expr]:
    """The tests without which a factor is a literal 0."""
    match factor:
        case Apply(op="where", args=(test, a, b)) if known(b) == 0:
            return [test, *_needs(a)]
        case Apply(op="where", args=(test, a, b)) if known(a) == 0:
            return [apply("not", test), *_needs(b)]
        case Apply(op="mul" | "neg", args=args):
            return [test for arg in args for test in _needs(arg)]
        case Apply(op="div", args=(a, _)):
            return _needs(a)
    return []
