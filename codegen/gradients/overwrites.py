"""A store that a later one overwrites has no effect, and so no gradient."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from codegen.gradients.addresses import are_apart, decided
from codegen.gradients.pieces import Workshop
from codegen.ir.bounds import upper_bound
from codegen.ir.build import apply, const, convert, load
from codegen.ir.maths import Expr, For, Index, Kernel, Load, Statement, Store, Tensor
from codegen.ir.types import TYPES
from codegen.ir.walk import find, ordered, reached


@dataclass(frozen=True, eq=False)
class _Site:
    store: Store
    kernel: Kernel
    steps: tuple[Index, ...]  # of the loops around it

    @property
    def repeats(self) -> bool:
        """Whether it may be made to one element twice."""
        told = decided(self.store.subscripts, self.kernel.parallel)
        return not told.issuperset(self.steps) or self.ticket is not None

    @cached_property
    def ticket(self) -> Expr | None:
        """A number for each of the independent iterations that may share an element.

        Where loads decide the address, the spec is taken at its word that none do.
        """
        address = self.store.subscripts
        every = frozenset(self.kernel.parallel).union(self.steps, *map(reached, address))
        open_ = ordered(every - decided(address))
        if find(Load, *address, *open_) or self.kernel.positions or set(open_) <= set(self.steps):
            return None
        ticket: Expr = convert(const(0), "i64")
        for index in open_:
            count = upper_bound(apply("sub", index.hi, index.lo))
            if count is None:
                raise NotImplementedError(f"a store to `{self.store.tensor.name}` that may repeat")
            ticket = apply("add", apply("mul", ticket, count), apply("sub", index, index.lo))
        return ticket

    @property
    def stamps(self) -> tuple[Expr, ...]:
        return (self.ticket,) if self.ticket else self.steps


def survival(shop: Workshop, tensor: Tensor) -> dict[int, list[Expr]]:
    """By the identity of each store to a tensor, the tests that it is the last to its element.

    Unless the addresses prove it, the kernels run again and store who they are instead.
    """
    sites = [x for k in shop.op.kernels for x in _sites(k, k.body, ()) if x.store.tensor == tensor]
    hidden = [
        x for n, x in enumerate(sites) if any(_hides(y, x, m > n) for m, y in enumerate(sites))
    ]
    if not hidden:
        return {}
    if any(site.store.add for site in hidden):
        raise NotImplementedError(f"a `+=` to `{tensor.name}` that an `=` may overwrite")
    plain = [site for site in sites if not site.store.add]
    depth = max(len(site.stamps) for site in plain)
    marks = [
        shop.tmp(f"{tensor.name}_writer", TYPES["i64"], tensor.shape) for _ in range(depth + 1)
    ]
    stamps: dict[int, list[tuple[Tensor, Expr]]] = {
        id(site.store): list(zip(marks, (const(n), *site.stamps), strict=False))
        for n, site in enumerate(plain)
    }

    def stamped(body: Iterable[Statement]) -> Iterator[Statement]:
        for x in body:
            if isinstance(x, For):
                yield replace(x, body=tuple(stamped(x.body)), split=None)
            elif isinstance(x, Store):
                yield from (replace(x, tensor=t, value=v) for t, v in stamps.get(id(x), ()))

    for kernel in {id(site.kernel): site.kernel for site in plain}.values():
        name = f"{kernel.name}_writers"
        made = replace(kernel, name=name, body=tuple(stamped(kernel.body)), sites=(), comment="")
        shop.add(made, kernel.name, alone=True)
    return {
        id(x.store): [apply("eq", load(t, *x.store.subscripts), v) for t, v in stamps[id(x.store)]]
        for x in hidden
    }


def _sites(kernel: Kernel, body: Iterable[Statement], steps: tuple[Index, ...]) -> Iterator[_Site]:
    for statement in body:
        if isinstance(statement, For):
            yield from _sites(kernel, statement.body, (*steps, statement.index))
        elif isinstance(statement, Store):
            yield _Site(statement, kernel, steps)


def _hides(site: _Site, other: _Site, is_later: bool) -> bool:
    """Whether a store may overwrite what another has left."""
    if site.store.add:
        return False
    if site is other:
        return site.repeats
    looped = site.kernel is other.kernel and bool(site.steps) and site.steps[:1] == other.steps[:1]
    a, b = site.store, other.store
    opposed = (
        a.when
        and b.when
        and a.when.sized
        and (a.when is apply("not", b.when) or b.when is apply("not", a.when))
    )
    return (is_later or looped) and not opposed and not are_apart(a.subscripts, b.subscripts)
