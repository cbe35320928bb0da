"""Takes the steps of a `for ... by` a chunk at a time.

Before:
    in  k, q: f32[T, 8]
    in  v: f32[T, V]
    out o: f32[T, V]
    kernel scan {
      parallel d in V by auto {
        axis i in 8
        var state = 0
        for t in T by 16 {
          state = state + k[t, i] * v[t, d]
          o[t, d] = sum(i: q[t, i] * state)
        }
      }
    }

After:
    tmp scan_scores: f32[cdiv(T, 16), 16, 16]
    kernel scan_prepare {
      parallel chunk in cdiv(T, 16) {
        start = chunk * 16
        stop = min(start + 16, T)
        axis t in start .. stop
        axis p in 16
        axis s in start .. stop
        axis i in 8
        alike = sum(i: at(t: q[t, i], s) * k[t, i])
        scores = at(s: where(s - start >= t - start, alike, 0.0), start + p)
        scan_scores[chunk, t - start, p] = scores
      }
    }
    kernel scan {
      parallel d in V by auto {
        axis i in 8
        var state = 0.0
        axis p in 16
        for chunk in cdiv(T, 16) {
          start = chunk * 16
          stop = min(start + 16, T)
          axis t in start .. stop
          scores = scan_scores[chunk, t - start, p]
          o[t, d] = sum(i: q[t, i] * state) + at(p: sum(t: scores * v[t, d]), t - start)
          state = state + sum(t: k[t, i] * v[t, d])
        }
      }
    }
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from codegen.diagnostics import Diagnostic, Span
from codegen.ir.build import apply, convert
from codegen.ir.derived import drivers
from codegen.ir.maths import Expr, For, Index, Kernel, Let, Reduce, Statement, Store
from codegen.ir.op import Op
from codegen.ir.walk import expressions, find, map_kernel, nodes, rewriter, roots, statements
from codegen.passes.chunks.chunk import Chunk
from codegen.passes.chunks.form import Obstacle
from codegen.passes.chunks.scratch import without_idle_names
from codegen.passes.chunks.staging import Slots, clamped, grid_of, slots_of, stage
from codegen.passes.chunks.steps import LONGEST, Steps
from codegen.passes.chunks.unroll import unrolled
from codegen.passes.common import unused
from codegen.passes.spread import spread, spreadable_in_loops

_USUAL = 64
_REST = "`{}` a step at a time, for ranges that overlap or overrun, which its scratch cannot hold."


@dataclass(frozen=True)
class Stepwise:
    """A loop that stays as it is, since `node` of `kernel` is what `reason` says."""

    kernel: Kernel
    loop: Index
    node: Expr
    reason: str
    span: Span


@dataclass
class Chunked:
    op: Op
    changed: set[str] = field(default_factory=set)  # kernels, by their names in the spec
    stepwise: list[Stepwise] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    slots: dict[str, Slots] | None = None  # by kernel, if the caller is to see that they fit


def chunks(op: Op, fused: bool = False, guarded: bool = True) -> Chunked:
    """Requires an op before the other passes, and gives one that a spec could have written.

    No `for` has a `by` any more, and one over chunks has a `split`, for `parts.py`. Unless `fused`,
    what no state goes into is moved to a kernel of its own, before the one that keeps the name.
    Unless `guarded`, nothing takes the steps of a range that its scratch cannot hold.
    """
    result = Chunked(op, slots=None if guarded else {})
    for kernel in op.kernels:
        while loop := next((x for x in _loops(kernel) if x.by), None):
            kernel = _take(result, kernel, loop, fused)
    return result


def _loops(kernel: Kernel) -> list[For]:
    """Inner ones first."""
    return [x for x in statements(kernel.body) if isinstance(x, For)][::-1]


def _take(result: Chunked, kernel: Kernel, loop: For, fused: bool) -> Kernel:
    """Puts what becomes of a kernel in the op, and returns the part that keeps its name."""
    made, failures = None, []
    for tiled in _tilings(kernel, loop) if loop.by != 1 else ():
        mine = unrolled(next(x for x in _loops(tiled) if x.index.order == loop.index.order))
        tiled = _with(tiled, mine, mine)
        try:
            made = _chunked(result, tiled, mine, fused)
            break
        except Obstacle as obstacle:
            span = _where(mine, obstacle.node)
            failures.append(Stepwise(tiled, mine.index, obstacle.node, obstacle.reason, span))
    if made is None:
        result.stepwise += failures[:1]
        made = [_with(kernel, loop, replace(loop, by=None, split=None))]
    made = list(map(without_idle_names, made))
    kernels = (x for k in result.op.kernels for x in (made if k.name == kernel.name else [k]))
    result.op = replace(result.op, kernels=tuple(kernels))
    return made[-1]


def _tilings(kernel: Kernel, loop: For) -> Iterator[Kernel]:
    """The kernel with other tiles, best first. A program takes one sequence, and a tile of what
    its state is never summed over."""
    along = {x for carry in loop.carries for x in carry.state.along}
    ranged = {x.order for x in drivers(loop.index)}
    axes = [x for x in spreadable_in_loops(kernel) if x in along]
    kernel = _untiled(spread(kernel, axes), ranged)
    tiled = [x.order for x in kernel.parallel if x.by and x.order in {y.order for y in along}]
    if len(tiled) > 1 and any(x.role == "axis" and x not in axes for x in along):
        yield from (_untiled(kernel, set(tiled) - {kept}) for kept in reversed(tiled))
    yield kernel


def _untiled(kernel: Kernel, orders: set[int]) -> Kernel:
    for group in kernel.positions:
        together = {index.order for index in group.indices}
        orders = orders | together if orders & together else orders

    def rule(node: Expr) -> Expr:
        return replace(node, by=None) if isinstance(node, Index) and node.order in orders else node

    return map_kernel(kernel, rewriter(rule))


def _where(loop: For, node: Expr) -> Span:
    """The first statement of a loop that has a value."""
    for statement in loop.body:
        used = [statement.value] if isinstance(statement, Let) else expressions(statement)
        if node in nodes(*used):
            return statement.span
    return loop.index.span


def _chunked(result: Chunked, kernel: Kernel, loop: For, fused: bool) -> list[Kernel]:
    numbered = loop.index.fixed or len(_loops(kernel)) == 1 and grid_of(kernel, loop) is not None
    if result.slots is not None and not numbered:
        raise Obstacle(loop.index, "has chunks that cannot be numbered")
    size = min(loop.by if isinstance(loop.by, int) else _USUAL, max(LONGEST.values()))
    chunk, steps = _steps(result, kernel, loop, size, fused=True)
    method = min(steps.methods.values(), key=LONGEST.__getitem__, default="a scan")
    if isinstance(loop.by, int) and loop.by > LONGEST[method]:
        message = f"`by {loop.by}` is lowered to {LONGEST[method]}, the most for {method}"
        remedy = f"ask for {LONGEST[method]} or less"
        result.warnings.append(Diagnostic("W901", message, loop.index.span, remedy))
    size, staged = min(size, LONGEST[method]), None
    for alone in (True,) if fused or method == "a scan" else (False, True):
        chunk, steps = _steps(result, kernel, loop, size, alone)
        body = (*steps.loop.body, *chunk.names.values())
        taken = replace(steps.loop, body=body, split=loop.split or "auto")
        made = [_with(kernel, loop, taken)]
        if staged := stage(result.op, made[0], loop, taken, chunk):
            break
    result.changed.add(kernel.origin or kernel.name)
    ways = ", ".join(f"`{name}` by {how}" for name, how in steps.methods.items())
    note = f"`{kernel.name}` takes {chunk.size} steps of `{loop.index.name}` at once"
    result.notes.append(note + f": {ways}" * bool(ways))
    if staged:
        result.op = replace(result.op, tensors=(*result.op.tensors, *staged.tensors))
        made = [staged.prepare, _with(made[0], taken, staged.loop)]
    if result.slots is not None:
        if not loop.index.fixed:
            result.slots[kernel.name] = slots_of(made[-1], loop, chunk)
    elif staged and staged.slots:
        name = unused(f"{kernel.name}_rest", (x.name for x in result.op.kernels))
        rest = _with(kernel, loop, replace(loop, by=None, split=None))
        rest = replace(rest, name=name, comment=_REST.format(kernel.name), origin=made[0].origin)
        made[1:] = [
            _only_if(rest, loop.index, apply("not", staged.slots.fits), staged.slots),
            _only_if(made[1], chunk.number, staged.slots.fits, staged.slots),
        ]
    return made


def _steps(
    result: Chunked, kernel: Kernel, loop: For, size: int, fused: bool
) -> tuple[Chunk, Steps]:
    op, alone = result.op, len(_loops(kernel)) == 1
    grid = grid_of(kernel, loop) if not fused and (alone or loop.index.fixed) else None
    index = loop.index if grid is None or loop.index.fixed else clamped(loop)
    chunk = Chunk.of(index, size, find(Index, *roots(kernel)))
    chunk.grid, chunk.is_differentiated = grid, result.slots is not None
    used = [x for statement in statements([loop]) for x in expressions(statement)]
    chunk.precision = next(filter(None, (x.precision for x in find(Reduce, *used))), None)
    ruled = bool(chunk.precision) or "dot" in op.precision_lines(kernel.origin or kernel.name)
    return chunk, Steps(op, loop, chunk, ruled)


def _with(kernel: Kernel, old: For, new: For) -> Kernel:
    """With one loop in another's place. What follows it sees the new one's vars."""

    def put(statement: Statement) -> Statement:
        if not isinstance(statement, For):
            return statement
        is_old = statement.index.order == old.index.order
        return new if is_old else replace(statement, body=tuple(map(put, statement.body)))

    finals = [replace(carry.state, final=True) for carry in old.carries]
    given: dict[Expr, Expr] = {x: replace(x, loop=new.index) for x in finals}
    return map_kernel(replace(kernel, body=tuple(map(put, kernel.body))), rewriter(given=given))


def _only_if(kernel: Kernel, index: Index, test: Expr, slots: Slots) -> Kernel:
    """Requires a kernel whose one loop is over `index`. Programs that fail the test do nothing."""

    def guarded(statement: Statement) -> Statement:
        if not isinstance(statement, Store):
            return statement
        return replace(
            statement, when=apply("and", statement.when, test) if statement.when else test
        )

    emptied = replace(index, hi=convert(apply("where", test, index.hi, index.lo), index.dtype))
    kernel = replace(kernel, body=(*slots.names, *map(guarded, kernel.body)))
    return map_kernel(kernel, rewriter(given={index: emptied}))
