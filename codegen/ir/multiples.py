"""Proves that an integer is a multiple of another, and so that tiles line up with groups."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from codegen.ir.algebra import Polynomial, expression, linear
from codegen.ir.bounds import at_most
from codegen.ir.build import apply, const, known
from codegen.ir.derived import Coarse, drivers, is_lane, tile_size
from codegen.ir.guards import guards
from codegen.ir.maths import Apply, Cast, Expr, Index, Load
from codegen.ir.op import Op
from codegen.ir.ranges import may_overrun, may_wrap
from codegen.ir.walk import flatten, ordered


@dataclass(frozen=True)
class Multiples:
    """`facts` holds sizes, each with a number that divides it."""

    facts: frozenset[tuple[Expr, int]] = frozenset()

    @classmethod
    def of(cls, op: Op) -> "Multiples":
        """What every call has been checked for."""
        always = (x for x in op.tensors if x.type.packed and len(x.type.options) == 1)
        facts = {(tensor.shape[-1], 2) for tensor in always if not tensor.when}
        for test in (x for line in op.requires for x in flatten("and", line.condition)):
            match test:
                case Apply(op="eq", args=(Apply(op="mod", args=(size, by)), rest)):
                    if known(rest) == 0 and size.dtype != "f32" and known(by):
                        facts.add((size, int(known(by) or 0)))
        return cls(frozenset(facts))

    def with_even(self, size: Expr) -> "Multiples":
        return Multiples(self.facts | {(size, 2)})

    def divides(self, step: int, node: Expr, also: Iterable[Expr] = ()) -> bool:
        """Whether `node` is made of multiples of `step` and of those in `also`."""
        if node in also or any(node is size and by % step == 0 for size, by in self.facts):
            return True
        match node:
            case _ if known(node) is not None:
                return int(known(node) or 0) % step == 0
            case Load(tensor=sizes) if sizes.most:  # what is checked of one size is checked of all
                return self.divides(step, sizes.most, also)
            case Cast(dtype="i64", value=inner) if inner.dtype == "i32" and not node.type.generic:
                return self.divides(step, inner, also)
            case Apply(op="mul", args=args):
                return any(self.divides(step, arg, also) for arg in args)
            case Apply(op="add" | "sub" | "neg" | "min" | "max" | "same" | "where", args=args):
                return all(self.divides(step, arg, also) for arg in args[-2:])
        return False

    def coarse(self, node: Expr, step: int) -> tuple[Coarse, Expr] | None:
        """`node // step` by way of a Coarse, if no tile of an index in it starts within a group
        and then leaves it."""
        form = linear(node)
        for index in reversed(ordered(x for x in form.atoms if isinstance(x, Index))):
            rest = form - Polynomial.atom(index)
            if any(index in atom.free for atom in rest.atoms) or not self._lines_up(index, step):
                continue
            if all(c % step == 0 for c in rest.terms.values()):
                offset = expression(rest * Fraction(1, step))
            elif self.divides(step, expression(rest)):
                offset = apply("floordiv", expression(rest), step)
            else:
                continue
            if may_wrap(node) or any(index in drivers(other) for other in node.free):
                return None
            found = Coarse(
                index.dtype, index, step, self.divides(step, index.hi, _tile(index)[: step == 2])
            )
            return found, found if offset is const(0) else apply("add", offset, found)
        return None

    def guards(self, subscript: Expr, size: Expr) -> list[Expr]:
        """As `ir.guards`, but if `n` divides `N`, `i // n` lies in `N // n` as `i` in `N`."""
        match subscript, size:
            case Apply(op="floordiv", args=(at, step)), Apply(op="floordiv", args=(whole, by)):
                same = (known(step) or 0) > 0 and known(step) == known(by)
                if same and self.divides(int(known(step) or 0), whole):
                    return guards(at, whole)
                if same and not guards(at, whole):
                    exact = apply("eq", apply("mod", whole, step), 0)
                    return [apply("or", test, exact) for test in guards(subscript, size)]
        return guards(subscript, size)

    def _lines_up(self, index: Index, step: int) -> bool:
        starts = index.aligned or self.divides(step, index.lo, _tile(index))
        return is_lane(index) and starts and at_most(0, index.lo) and not may_overrun(index)


def _tile(index: Index) -> list[Expr]:
    """A tile is a power of two, and at least 2."""
    return [tile_size(index)] if index.by else []
