"""Looks for a pattern among a kernel's values, reading a `tmp` through its definition."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, islice

from codegen.ir.maths import Expr, Index, Kernel, Load, Tensor
from codegen.ir.op import Op
from codegen.ir.walk import find, nodes, ordered, roots, stores
from codegen.library.definitions import Definition, is_plain
from codegen.library.normal import Normaliser, Scope
from codegen.library.patterns import Pattern, result_of
from codegen.library.terms import Algebra, Term, TooLarge, atoms
from codegen.library.unify import Solution, Unifier
from codegen.library.wording import operator_of

_MOST_VALUES = 32  # of a kernel
_MOST_READINGS = 16  # of a value


@dataclass(frozen=True)
class Reading:
    """A value in normal form, with some of the tensors that it loads replaced by their values."""

    node: Expr
    variables: tuple[Term, ...]
    inlined: Mapping[Tensor, Definition]
    term: Term
    notes: Normaliser


@dataclass(frozen=True)
class Found:
    pattern: Pattern
    form: Op
    kernel: Kernel
    reading: Reading
    solution: Solution
    along: tuple[Index, ...]  # the spec's index for each dimension of the call's result


@dataclass(frozen=True, order=True)
class Miss:
    """The greater of two is the nearer."""

    likeness: float
    progress: int
    reason: str


def features(kernel: Kernel) -> set[str]:
    """Its operators, with `ragged` for a loaded range and `gather` for a loaded subscript."""
    found = {"gather"} if kernel.positions else set()
    for node in nodes(*roots(kernel), enter=lambda node: not node.on_host):
        if isinstance(node, Index) and find(Load, node):
            found.add("ragged")
        elif isinstance(node, Load):
            inside = nodes(*node.subscripts, enter=lambda x: not isinstance(x, Index))
            found |= {"gather" for x in inside if isinstance(x, Load)}
        elif not node.on_host:
            found.add(getattr(node, "op", ""))
    return found


def search(
    pattern: Pattern, kernel: Kernel, defined: Mapping[Tensor, Definition]
) -> Iterator[Found | Miss]:
    """Every comparison, from the kernel's largest values down. `defined` are earlier tensors."""
    if kernel.positions:
        reason = "has `positions`, and matches only as a part of a later kernel that reads it"
        yield Miss(-2, 0, f"kernel `{kernel.name}` {reason}")
        return
    algebra, counts = Algebra(), range(len(pattern.optional) + 1)
    absences = [absent for n in counts for absent in combinations(pattern.optional, n)]
    for form in pattern.forms():
        store = result_of(form)
        wanted = [_read(algebra, store.value, {}, absent) for absent in absences]
        rank = len(store.value.free)
        yield Miss(-1, 0, f"kernel `{kernel.name}` has no value along just {rank} indices from 0")
        for node in islice(_values(kernel, pattern.partial, rank), _MOST_VALUES):
            readings = islice(_readings(algebra, node, defined), _MOST_READINGS)
            for theirs, ours in ((x, y) for x in readings for y in wanted):
                unifier = Unifier(algebra, ours.variables, theirs.variables)
                if solution := unifier.solve(ours.term, theirs.term):
                    stands = {var.data: solution.variables[var].data for var in ours.variables}
                    along = tuple(stands[at] for at in store.subscripts if at in stands)
                    yield Found(pattern, form, kernel, theirs, solution, along)
                else:
                    yield _miss(ours.term, theirs, unifier, kernel)


def _values(kernel: Kernel, partial: bool, rank: int) -> Iterator[Expr]:
    stored = [store.value for store in stores(kernel)]
    for node in reversed(list(nodes(*stored))) if partial else stored:
        if node.dtype == "f32" and len(node.free) == rank and all(map(is_plain, node.free)):
            yield node


def _read(
    algebra: Algebra, node: Expr, inlined: Mapping[Tensor, Definition], absent: tuple[str, ...] = ()
) -> Reading:
    notes, variables = Normaliser(algebra, inlined, absent), []
    scope: Scope = {}
    for index in ordered(node.free):
        var, scope = notes.open(index, scope)
        variables.append(var)
    return Reading(node, tuple(variables), inlined, notes.value(node, scope), notes)


def _readings(
    algebra: Algebra, node: Expr, defined: Mapping[Tensor, Definition]
) -> Iterator[Reading]:
    """The value as it stands, then with ever more of its tensors inlined."""
    pending: list[dict[Tensor, Definition]] = [{}]
    for inlined in pending:
        try:
            reading = _read(algebra, node, inlined)
        except TooLarge:
            continue
        yield reading
        for tensor in (atom.data[0] for atom in atoms(reading.term) if atom.kind == "load"):
            if tensor in defined and all(x.keys() != {*inlined, tensor} for x in pending):
                pending.append(inlined | {tensor: defined[tensor]})


def _operators(term: Term) -> Counter[str]:
    return Counter(operator_of(x) for x in atoms(term) if x.kind != "var" and not x.on_host)


def _miss(ours: Term, theirs: Reading, unifier: Unifier, kernel: Kernel) -> Miss:
    """Nearest is the value that has most of the call's operators, and then the fewest others."""
    wanted, found = _operators(ours), _operators(theirs.term)
    shared = (wanted & found).total()
    likeness = shared / wanted.total() * (0.9 + 0.1 * shared / max(found.total(), 1))
    place = f"kernel `{kernel.name}`"
    if theirs.notes.unseen:
        return Miss(likeness + 0.2, 0, f"{place} {theirs.notes.unseen}")
    if theirs.inlined:
        place += f", with {' and '.join(f'`{t.name}`' for t in theirs.inlined)} written out,"
    if extra := sorted(found.keys() - wanted.keys() - {"load", "positions"}):
        words = " and ".join(f"`{word}`" for word in extra)
        return Miss(likeness, unifier.progress, f"{place} uses {words}, which the call does not")
    return Miss(likeness, unifier.progress, f"{place} {unifier.why()}")
