"""The tests that keep an access inside its tensor."""

from codegen.ir.bounds import at_most, below
from codegen.ir.build import apply, chain
from codegen.ir.maths import Expr
from codegen.ir.ranges import may_wrap


def guards(subscript: Expr, size: Expr) -> list[Expr]:
    """The test that keeps a subscript inside its dimension, unless it is certain to pass."""
    exact = not may_wrap(subscript)
    ends = [] if exact and at_most(0, subscript) else [apply("ge", subscript, 0)]
    ends += [] if exact and below(subscript, size) else [apply("lt", subscript, size)]
    return [chain("and", ends, True)] if ends else []
