"""The open loops of a program, and the rule that puts each node in the outermost one it can."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from codegen.ir.derived import Iterate
from codegen.ir.maths import Expr, Index, Over, State
from codegen.ir.tile import Counter, Step, Value, Variable
from codegen.ir.walk import nodes
from codegen.plan.layout import Layout

StateKey = tuple[str, int, bool]
Need = Index | StateKey


def state_key(state: State, final: bool | None = None) -> StateKey:
    return state.name, state.loop.order, state.final if final is None else final


def _binds(node: Over) -> bool:
    """Whether a node walks its axis itself. A sum over a `parallel` index is of one tile."""
    return not node.keeps_axis and node.axis.role != "parallel"


@dataclass(eq=False)
class Scope:
    """The body of the grid or of a loop, while it is being filled."""

    body: list[Step] = field(default_factory=list)
    counters: dict[Index, Counter] = field(default_factory=dict)
    states: dict[StateKey, Variable] = field(default_factory=dict)
    done: dict[Expr, Value] = field(default_factory=dict)
    interior: bool = False  # every lane of this loop's tiles is in range
    totals: dict[Expr, Variable] = field(default_factory=dict)  # running sums, kept between tiles
    claims: Index | None = None  # the `single` index whose tile this branch defines


class Scopes:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.stack = [Scope()]
        self.floor = 0  # nothing new is placed outside this scope
        self._needs: dict[Expr, frozenset[Need]] = {}

    @property
    def current(self) -> Scope:
        return self.stack[-1]

    def emit(self, step: Step) -> None:
        self.current.body.append(step)

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        self.stack.append(scope)
        yield scope
        self.stack.pop()

    @contextmanager
    def at(self, depth: int) -> Iterator[Scope]:
        """Steps out to an enclosing scope. What is emitted lands before the loops still open."""
        whole = self.stack
        self.stack = whole[: depth + 1]
        yield self.current
        self.stack = whole

    def home(self, node: Expr) -> int | None:
        """The depth of the outermost scope that has all that `node` needs, if one is open."""
        depths = [self.depth(need) for need in self.needs(node)]
        return None if None in depths else max((d for d in depths if d), default=0)

    def depth(self, need: Need) -> int | None:
        for depth, scope in enumerate(self.stack):
            if scope.claims is need:
                return depth
        if isinstance(need, Index) and self._layout.kind(need) in ("resident", "single"):
            depths = [self.home(need.lo), self.home(need.hi)]
            return None if None in depths else max(d or 0 for d in depths)
        for depth in reversed(range(len(self.stack))):
            if need in self.stack[depth].counters or need in self.stack[depth].states:
                return depth
        return None

    def owner(self, need: Need) -> Scope:
        depth = self.depth(need)
        assert depth is not None, f"{need} is used outside its loop"
        return self.stack[depth]

    def needs(self, root: Expr) -> frozenset[Need]:
        """The indices and vars that must be defined to compute a node."""
        known = self._needs
        for node in nodes(root, enter=lambda node: node not in known):
            if node in known:
                continue
            if isinstance(node, Index):
                known[node] = frozenset([node])
            elif isinstance(node, State):
                known[node] = frozenset([state_key(node), *node.along])
            elif isinstance(node, Over) and _binds(node):
                inner = frozenset().union(*(known[x] for x in node.operands)) - {node.axis}
                inner -= {state_key(node.previous)} if isinstance(node, Iterate) else set()
                known[node] = inner.union(*(known[x] for x in node.outer))
            else:
                known[node] = frozenset().union(*(known[x] for x in node.operands))
        return known[root]
