"""What is known of a kernel's vars, whose types and axes depend on assignments further down."""

from collections.abc import Iterable

from codegen.diagnostics import Span
from codegen.ir import build
from codegen.ir.maths import Expr, Index
from codegen.ir.types import Compute


class Assumptions:
    """Facts that only grow. A kernel is checked again until a pass relied on none that grew.

    A var goes by the span of its declaration, and an index by its order: both outlast a pass.
    """

    def __init__(self) -> None:
        self.settled = True
        self._dtypes: dict[Span, Compute] = {}
        self._along: dict[tuple[Span, int], frozenset[int]] = {}

    def assigned(self, var: Span, value: Expr) -> Expr:
        """`value` in the var's type, which is the widest of all that is assigned to it."""
        before = self._dtypes.get(var)
        self._dtypes[var] = dtype = build.common([value], before or "bool")
        self.settled &= before in (None, dtype)
        return build.convert(value, dtype)

    def enter(self, var: Span, loop: Index, indices: Iterable[Index]) -> list[int]:
        """The indices that a var lies along in `loop`, given those that it has on entering."""
        key = (var, loop.order)
        self._along[key] = self._along.get(key, frozenset()) | {x.order for x in indices}
        return sorted(self._along[key])

    def leave(self, var: Span, loop: Index, update: Expr) -> None:
        """Notes what a var holds at the end of an iteration."""
        key = (var, loop.order)
        outside = {index.order for index in update.free if index.order < loop.order}
        self.settled &= outside <= self._along[key]
        self._along[key] |= outside
