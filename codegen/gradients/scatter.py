"""Turns the `+=` that a load's gradient is into a plain store, by exchanging indices."""

from dataclasses import dataclass, field, replace

from codegen.gradients.addresses import decided, exchange
from codegen.gradients.flows import same_size, within
from codegen.gradients.nests import Nest
from codegen.ir.algebra import expression, linear
from codegen.ir.bounds import at_most, below
from codegen.ir.build import apply, const, convert, extents, known
from codegen.ir.maths import Apply, Expr, Index, Load, Positions
from codegen.ir.walk import find, ordered, reached, substitute


@dataclass
class Scatter:
    """Adds a value to `subscripts` for each value of `kept`, after summing it over `summed`.

    The value was in terms of the nest's indices: `changes` puts others in their places, in order.
    """

    subscripts: tuple[Expr, ...]
    extents: tuple[Expr, ...]
    kept: list[Index]
    positions: list[Positions]
    summed: list[Index] = field(default_factory=list)  # the outermost first
    changes: list[tuple[Index, Expr]] = field(default_factory=list)
    tests: list[Expr] = field(default_factory=list)  # in the new indices
    equal: dict[Expr, Expr] = field(default_factory=dict)  # wherever those hold
    exclusive: bool = False  # no two values of `kept` have one address

    @property
    def covers(self) -> bool:
        """Whether each element gets one value."""
        used: list[Index] = []
        for at, extent in zip(self.subscripts, self.extents, strict=True):
            if not (isinstance(at, Index) and (spanning := _spanning(at, extent))):
                return False
            used += spanning
        return not self.positions and len(used) == len(self.kept) and set(used) == set(self.kept)

    def change(self, old: Index, new: Expr) -> None:
        self.changes.append((old, new))
        self.subscripts = tuple(substitute(x, old, new) for x in self.subscripts)
        self.tests = [substitute(x, old, new) for x in self.tests]

    def is_loose(self, index: Index) -> bool:
        """Whether nothing but the value and the address depends on an index."""
        grouped = any(index in (*x.indices, *x.value.free) for x in self.positions)
        return not grouped and not any(index in x.range_free for x in (*self.kept, *self.summed))


def _spanning(index: Index, extent: Expr) -> list[Index]:
    """The indices that take it through all of `0 .. extent`: itself, and any that counts chunks."""
    if known(index.lo) == 0 and same_size(index.hi, extent):
        return [index]
    match index.lo, index.hi:
        case Apply(op="mul", args=(Index() as chunk, size)), Apply(op="min", args=(end, last)):
            whole = known(chunk.lo) == 0 and same_size(chunk.hi, apply("cdiv", extent, size))
            fits = same_size(end, apply("add", index.lo, size)) and same_size(last, extent)
            return [chunk, index] if whole and fits and (known(size) or 0) > 0 else []
    return []


def as_written(nest: Nest, load: Load, indices: frozenset[Index]) -> Scatter:
    """With every index kept. They must be closed, and hold those of the address."""
    outer, groups = nest.within(indices)
    kept = [*outer, *ordered(indices - set(outer))]
    scatter = Scatter(load.subscripts, extents(load.tensor, load.subscripts), kept, list(groups))
    return _judged(scatter, nest)


def exchanged(nest: Nest, load: Load, indices: frozenset[Index]) -> Scatter:
    """With the indices that the address does not tell summed, as far as their ranges allow."""
    scatter = as_written(nest, load, indices)
    for dim in range(len(load.subscripts)):
        if not scatter.exclusive:
            _solve(scatter, dim)
    for outer in reversed(scatter.kept.copy()):
        if not _judged(scatter, nest).exclusive and outer not in _told(scatter, nest):
            _turn(scatter, outer)
    return _judged(scatter, nest)


def _told(scatter: Scatter, nest: Nest) -> set[Index]:
    found = decided(scatter.subscripts)
    for at, extent in zip(scatter.subscripts, scatter.extents, strict=True):
        if isinstance(at, Index):
            found |= {x for x in at.range_free if nest.parts_ways(at, extent, x)}
    return decided(scatter.subscripts, found | nest.implied(found))


def _judged(scatter: Scatter, nest: Nest) -> Scatter:
    scatter.exclusive = set(scatter.kept) <= _told(scatter, nest)
    return scatter


def _solve(scatter: Scatter, dim: int) -> None:
    """Makes a subscript an index of its own, if several iterations share its values."""
    at, extent = scatter.subscripts[dim], scatter.extents[dim]
    others = [x for n, x in enumerate(scatter.subscripts) if n != dim]
    told = decided(scatter.subscripts)
    open_ = [x for x in scatter.kept if x in at.free and x not in told]
    alone = all(scatter.is_loose(x) and not any(x in y.free for y in others) for x in open_)
    if not (open_ and alone and extent.sized and all(x.fixed for x in open_)):
        return
    old = open_[0]
    new = replace(
        old, name=f"{old.name}_at", lo=convert(const(0), old.dtype), hi=extent, split=None
    )
    if not (_grouped(scatter, at, old, new) or _shifted(scatter, at, open_, new)):
        return
    scatter.kept[scatter.kept.index(old)] = new
    scatter.subscripts = (*scatter.subscripts[:dim], new, *scatter.subscripts[dim + 1 :])


def _grouped(scatter: Scatter, at: Expr, old: Index, new: Index) -> bool:
    """`h // G` sums over a stretch of `h`, and `h % G` over every G-th."""
    match at:
        case Apply(op="floordiv" | "mod" as op, args=(x, size)) if x is old and size.sized:
            if known(old.lo) != 0 or not at_most(0, size):
                return False
        case _:
            return False
    if not below(0, size):  # a division by 0 gives 0, and leaves 0
        size = apply("where", apply("gt", size, 0), size, old.hi if op == "floordiv" else 1)
    member = replace(old, role="axis", by=old.by or 1, split=None)
    if op == "floordiv":
        start = apply("mul", new, size)
        count = replace(member, hi=apply("min", size, apply("sub", old.hi, start)))
        value = apply("add", start, count)
    else:
        count = replace(member, hi=apply("cdiv", apply("sub", old.hi, new), size))
        value = apply("add", apply("mul", count, size), new)
        scatter.tests += within(new, const(0), size)
    scatter.change(old, value)
    scatter.equal[substitute(at, old, value)] = new
    scatter.summed.append(count)
    return True


def _shifted(scatter: Scatter, at: Expr, open_: list[Index], new: Index) -> bool:
    """`t + w`, as in a convolution, gives `t` once `w` is chosen."""
    form, old = linear(at), open_[0]
    opaque = (x for x in form.atoms if not isinstance(x, Index))
    if len(open_) < 2 or old not in form.atoms or any(x.free.intersection(open_) for x in opaque):
        return False
    step = form.terms[old,]
    gap = expression((linear(new) - form + linear(old) * step) * (1 if step > 0 else -1))
    value = gap if abs(step) == 1 else apply("floordiv", gap, abs(step))
    scatter.change(old, value)
    scatter.tests += [apply("eq", apply("mod", gap, abs(step)), 0)] * (abs(step) != 1)
    scatter.tests += within(value, old.lo, old.hi)
    for index in open_[1:]:
        scatter.kept.remove(index)
        scatter.summed.append(index)
    return True


def _turn(scatter: Scatter, outer: Index) -> None:
    """Sums over an index that only the range of one subscript depends on."""
    inner = [x for x in scatter.kept if outer in x.range_free]
    grouped = any(outer in (*x.indices, *x.value.free) for x in scatter.positions)
    if grouped or len(inner) != 1 or any(outer in x.free for x in scatter.subscripts):
        return
    (old,) = inner
    if any(outer in x.range_free or old in x.range_free for x in scatter.summed):
        return
    loaded = any(outer in x.free for x in find(Load, *old.operands))
    if loaded or old not in scatter.subscripts or not scatter.is_loose(old):
        return
    hull = exchange(old, outer, old)
    extent = scatter.extents[scatter.subscripts.index(old)]
    lo, hi = hull.lo or convert(const(0), old.dtype), hull.hi or extent
    new = replace(old, name=f"{old.name}_at", lo=lo, hi=hi, by=old.by or outer.by, split=None)
    turned = exchange(old, outer, new)
    count = replace(outer, role="axis", lo=turned.first or outer.lo, hi=turned.end or outer.hi)
    scatter.change(old, new)
    scatter.tests += [] if turned.exact else [apply("ge", new, old.lo), apply("lt", new, old.hi)]
    scatter.change(outer, count)
    scatter.kept = [new if x is old else x for x in scatter.kept if x is not outer]
    scatter.summed.append(count)


def drivers_of(scatter: Scatter) -> set[Index]:
    """The kept indices that the range of a summed one varies with, which cannot be axes."""
    return {x for index in scatter.summed for x in reached(index)} & set(scatter.kept)
