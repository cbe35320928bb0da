"""Finds, on the device, which of a batch's ragged ranges a program works on."""

from dataclasses import dataclass

from codegen.ir.bounds import length
from codegen.ir.build import apply, const, known, reduce, scan
from codegen.ir.maths import Expr, Index, Kernel, Let
from codegen.ir.walk import substitute
from codegen.passes.common import index_name

# Work is balanced within each group of this many ranges. So a program's search is one short load
# however large the batch, and a group still has programs enough to fill a GPU.
GROUP = 128


def batch_index(ragged: Index) -> Index | None:
    """The plain `parallel` index that a range depends on, if it depends on no other."""
    match list(ragged.range_free):
        case [Index(role="parallel", by=None, fixed=True) as index]:
            return index
    return None


@dataclass(frozen=True)
class Found:
    member: Expr  # the value of the batch's index
    place: Expr  # among that member's slots
    exists: Expr
    names: tuple[Let, ...]


class Group:
    """The `number`-th group of a batch. Its methods take values that depend on `index`."""

    def __init__(self, kernel: Kernel, index: Index, number: Expr) -> None:
        name = index_name(kernel, "member")
        self._index, self._axis = (
            index,
            Index("i32", name, "axis", index.order, const(0), const(GROUP)),
        )
        skipped = apply("mul", number, GROUP)
        self._first = skipped if known(index.lo) == 0 else apply("add", index.lo, skipped)
        self._members = apply("add", self._first, self._axis)
        self.size = apply("min", apply("sub", length(index), skipped), GROUP)

    def total(self, value: Expr) -> Expr:
        return reduce("sum", self._axis, self._each(value))

    def find(self, slots: Expr, slot: Expr) -> Found:
        """Each member has some `slots`, and they are numbered in order. Whose is `slot`?"""
        index, each = self._index, self._each(slots)
        ends = scan("cumsum", self._axis, each)
        passed = apply("le", ends, slot)
        rank = reduce("sum", self._axis, passed)
        member = apply("min", apply("add", self._first, rank), apply("sub", index.hi, 1))
        member = apply("max", member, index.lo)
        before = reduce("sum", self._axis, apply("where", passed, each, 0))
        place = apply("max", apply("sub", slot, before), 0)
        names: dict[str, Expr] = {
            "members": self._members,
            "slots": each,
            "ends": ends,
            "passed": passed,
        }
        names |= {"members_passed": rank, "place": place, index.name: member}
        lets = tuple(Let(name, value) for name, value in names.items())
        return Found(member, place, apply("lt", rank, self.size), lets)

    def _each(self, value: Expr) -> Expr:
        real = apply("lt", self._members, self._index.hi)
        return apply("where", real, substitute(value, self._index, self._members), 0)
