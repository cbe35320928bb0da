"""Traversal and rewriting of the Math IR, written once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from itertools import count
from typing import Any, TypeVar, cast

from codegen.ir.build import apply, chain, const
from codegen.ir.maths import (
    Apply,
    Carry,
    Expr,
    For,
    Index,
    Kernel,
    Let,
    Load,
    Over,
    Positions,
    State,
    Statement,
    Store,
    Tensor,
)

Node = TypeVar("Node", bound=Expr)
Rewrite = Callable[[Expr], Expr]


def ordered(indices: Iterable[Index]) -> tuple[Index, ...]:
    """Indices as they were declared. Sets of nodes have no stable order of their own."""
    return tuple(sorted(indices, key=lambda index: (index.order, index.full_name)))


def nodes(*roots: Expr, enter: Callable[[Expr], bool] = lambda _: True) -> Iterator[Expr]:
    """Every node under `roots` once, operands first. `enter` says whose operands are visited."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if enter(node):
                stack.extend((operand, False) for operand in reversed(node.operands))


def find(kind: type[Node], *roots: Expr) -> list[Node]:
    return [node for node in _under(roots) if isinstance(node, kind)]


@lru_cache(maxsize=512)
def _under(roots: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return tuple(nodes(*roots))


def statements(body: Iterable[Statement]) -> Iterator[Statement]:
    """The statements of a block and of the loops in it, in order."""
    for statement in body:
        yield statement
        if isinstance(statement, For):
            yield from statements(statement.body)


def stores(kernel: Kernel) -> list[Store]:
    return [statement for statement in statements(kernel.body) if isinstance(statement, Store)]


def expressions(statement: Statement) -> list[Expr]:
    """What a statement itself evaluates: nothing for a name, and not a loop's body."""
    match statement:
        case Store(subscripts=subscripts, value=value, when=when):
            return [*subscripts, value, *([when] if when else [])]
        case For(index=index, carries=carries):
            return [index, *(x for c in carries for x in (c.state, c.first, c.update))]
    return []


def roots(kernel: Kernel) -> list[Expr]:
    """Everything that a kernel evaluates."""
    found: list[Expr] = [*kernel.parallel, *(positions.value for positions in kernel.positions)]
    found += [kernel.guard] if kernel.guard else []
    return found + [x for statement in statements(kernel.body) for x in expressions(statement)]


def reads(kernel: Kernel) -> list[Tensor]:
    loaded = [load.tensor for load in find(Load, *roots(kernel))]
    return list(dict.fromkeys([*loaded, *(positions.ids for positions in kernel.positions)]))


def addresses(kernel: Kernel) -> list[tuple[Expr, ...]]:
    """The subscripts of each load and each store."""
    loaded = [load.subscripts for load in find(Load, *roots(kernel))]
    return loaded + [store.subscripts for store in stores(kernel)]


def writes(kernel: Kernel) -> list[Tensor]:
    return list(dict.fromkeys(store.tensor for store in stores(kernel)))


def flatten(op: str, node: Expr) -> list[Expr]:
    """The operands of a chain of one associative operator, such as the factors of a product."""
    if isinstance(node, Apply) and node.op == op:
        return [leaf for arg in node.args for leaf in flatten(op, arg)]
    return [node]


def either(conditions: Iterable[Expr]) -> Expr:
    """`a or b or c` with no repeats, or true if one is the opposite of another."""
    ways = dict.fromkeys(way for x in conditions for way in flatten("or", x))
    ways.pop(const(False), None)
    always = const(True) in ways or any(apply("not", way) in ways for way in ways)
    return const(True) if always else chain("or", ways, False)


def rebuild(node: Expr, operands: tuple[Expr, ...]) -> Expr:
    """`node` with other operands of the same types."""
    if operands == node.operands:
        return node
    match node:
        case Load():
            return replace(node, subscripts=operands)
        case Apply():
            return replace(node, args=operands)
        case State():
            along = ordered({index for operand in operands[1:] for index in operand.free})
            return replace(node, loop=cast(Index, operands[0]), along=along)
    names = [name for name, part in node.parts.items() if isinstance(part, Expr)]
    changes: dict[str, Any] = dict(zip(names, operands, strict=True))
    return replace(node, **changes)


def rewriter(
    rule: Rewrite = lambda node: node, given: Mapping[Expr, Expr] | None = None
) -> Rewrite:
    """A function that applies `rule` bottom-up, once for each node, and puts `given` nodes in."""
    done = dict(given or {})

    def rewrite(root: Expr) -> Expr:
        stack = [root]
        while stack:
            if (node := stack[-1]) in done:
                stack.pop()
            elif waiting := [x for x in node.operands if x not in done]:
                stack += reversed(waiting)
            else:
                done[node] = rule(rebuild(node, tuple([done[x] for x in node.operands])))
        return done[root]

    return rewrite


def substitute(root: Expr, index: Index, value: Expr) -> Expr:
    """`root` with `value` wherever `index` is free. Nothing is captured.

    An axis that would bind part of `value` is renamed. A scan along `index` runs along `value`
    instead, which must then be an axis.
    """
    brought = reached(value)

    @cache
    def visit(node: Expr) -> Expr:
        if node is index:
            return value
        if index not in reached(node):
            return node
        if isinstance(node, Over) and node.axis is index and not node.keeps_axis:
            return _changed(node, visit, in_scope=False)
        if isinstance(node, Over) and node.axis in brought:
            assert not node.keeps_axis, f"a scan would capture {node.axis.name}"
            return visit(_renamed(node, {*brought, *find(Index, node)}))
        return rebuild(node, tuple(map(visit, node.operands)))

    return visit(root)


def reached(node: Expr) -> frozenset[Index]:
    """The indices that a value varies with, directly or through ranges."""
    return node.free.union(*(reached(end) for index in node.free for end in index.operands))


def _renamed(node: Over, taken: set[Index]) -> Over:
    """The same operation, over a copy of its axis."""
    copies = (replace(node.axis, variant=f"inner{n or ''}") for n in count())
    fresh = next(axis for axis in copies if axis not in taken)
    return _changed(node, lambda x: substitute(x, node.axis, fresh), in_scope=True)


def _changed(node: Over, change: Rewrite, in_scope: bool) -> Over:
    """Rewrites either the axis and what it is bound in, or the other operands."""
    changes: dict[str, Any] = {
        name: change(part)
        for name, part in node.parts.items()
        if isinstance(part, Expr) and (name in ("axis", *node.scoped)) == in_scope
    }
    return replace(node, **changes)


def map_body(body: Iterable[Statement], rewrite: Rewrite) -> tuple[Statement, ...]:
    return tuple(_map_statement(statement, rewrite) for statement in body)


def _map_statement(statement: Statement, rewrite: Rewrite) -> Statement:
    match statement:
        case Let():
            return replace(statement, value=rewrite(statement.value))
        case Store():
            subscripts = tuple(map(rewrite, statement.subscripts))
            when = statement.when and rewrite(statement.when)
            return replace(
                statement, subscripts=subscripts, value=rewrite(statement.value), when=when
            )
        case For():
            carries = tuple(
                Carry(
                    cast(State, rewrite(carry.state)), rewrite(carry.first), rewrite(carry.update)
                )
                for carry in statement.carries
            )
            index, body = cast(Index, rewrite(statement.index)), map_body(statement.body, rewrite)
            return replace(statement, index=index, carries=carries, body=body)


def map_kernel(kernel: Kernel, rewrite: Rewrite) -> Kernel:
    """`kernel` with every expression rewritten. Its loop indices must stay indices."""

    def indices(old: Iterable[Index]) -> tuple[Index, ...]:
        return tuple(cast(Index, rewrite(index)) for index in old)

    return replace(
        kernel,
        parallel=indices(kernel.parallel),
        body=map_body(kernel.body, rewrite),
        positions=tuple(
            Positions(indices(p.indices), p.ids, rewrite(p.value)) for p in kernel.positions
        ),
        guard=kernel.guard and rewrite(kernel.guard),
        filters=tuple(map(rewrite, kernel.filters)),
    )
