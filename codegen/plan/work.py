"""What one program does, as sums of tile shapes that the call's cost model evaluates."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from codegen.ir import tile
from codegen.ir.build import apply, chain, const, known
from codegen.ir.derived import Product, Setting, is_lane
from codegen.ir.maths import Expr, Kernel, Tensor
from codegen.ir.tile import Access, Convert, Elementwise, Fold, Loop, Matmul, Program, Step, Write
from codegen.ir.types import Type
from codegen.ir.walk import find, flatten
from codegen.plan.footprint import Shape, shape_of, sides
from codegen.plan.lengths import mean_length

_SLOW = {"exp2", "log", "log2", "log1p", "tanh", "sigmoid", "silu", "rsqrt", "sqrt", "div", "erf"}
_SLOW_WEIGHT = 4
_WORD = 8  # what larger groups share, such as a scale, is too little to set the pace


@dataclass
class Phase:
    """The body of a loop, or all that is in none. The counters go by the shapes of tiles."""

    turns: Expr
    floats: bool  # only operations on them count
    loads: Counter[tuple[Shape, Type]] = field(default_factory=Counter)
    stores: Counter[tuple[Shape, Type]] = field(default_factory=Counter)
    operations: Counter[Shape] = field(default_factory=Counter)
    folds: Counter[Shape] = field(default_factory=Counter)  # by the shapes of their results
    dots: list[tuple[Shape, Shape, Shape, Product]] = field(default_factory=list)  # m, n, depth
    waits: bool = False  # each turn for the one before
    unfolded: Counter[Shape] = field(default_factory=Counter)  # totals of its tile's shape


@dataclass(frozen=True)
class Work:
    phases: tuple[Phase, ...]
    tensors: tuple[Tensor, ...]
    runs: tuple[tuple[Expr, Type], ...]  # the neighbouring elements in each of its largest accesses


def work(kernel: Kernel, program: Program) -> Work:
    """Requires a program that has not been tidied."""
    accesses = [x for x in tile.values_in(Access, program.body) if x.lanes and x.subscripts]
    rank = max((len(x.lanes) for x in accesses), default=0)
    runs = (
        (x.subscripts[-1].lanes[-1].size, x.tensor.type)
        for x in accesses
        if len(x.lanes) == rank and x.subscripts[-1].lanes and not _is_partial(x)
        if not any(lane.coarse and lane.coarse.step > _WORD for lane in x.lanes)
    )
    # Beside floats, integers are mostly addresses and masks, which cost little.
    floats = any(x.dtype == "f32" for x in accesses)
    phases = _phases(kernel, program.body, Phase(const(1), floats))
    return Work(
        tuple(phase for phase in phases if phase.loads or phase.stores or phase.operations),
        tuple(dict.fromkeys(x.tensor for x in accesses)),
        tuple(dict.fromkeys(runs)),
    )


def _is_partial(access: Access) -> bool:
    """Whether it runs along the parts of a split, which are few and in the cache."""
    return bool(find(Setting, access.tensor.shape[-1]))


def _phases(kernel: Kernel, body: tuple[Step, ...], phase: Phase) -> list[Phase]:
    phases, ends = [phase], set[tile.Value]()
    for step in _flattened(body):
        if not isinstance(step, Loop):
            _count(step, phase)
            continue
        # A range may be cut into loops with and without masks. The first stands for them all.
        if step.args[0] not in ends or not isinstance(step.args[0], tile.Variable):
            turns = _turns(kernel, step)
            turns = turns if known(phase.turns) == 1 else apply("mul", phase.turns, turns)
            waits = step.recurrence and not step.blockwise
            inner = Phase(turns, phase.floats, waits=waits, unfolded=_unfolded(step))
            phases += _phases(kernel, step.body, inner)
        ends.add(step.args[1])
    return phases


def _unfolded(loop: Loop) -> Counter[Shape]:
    totals = (x.target for x in loop.body if isinstance(x, tile.Assign) and x.target.mutable)
    return Counter(shape_of(x.lanes) for x in totals if loop.counter.lane in x.lanes)


def _flattened(body: tuple[Step, ...]) -> Iterator[Step]:
    """Conditions are taken to hold, and the programs that share a range to take a turn each."""
    for step in body:
        once = isinstance(step, Loop) and (step.unrolled or step.counter.index.role == "parallel")
        if once or isinstance(step, tile.If):
            yield from _flattened(step.body)
        else:
            yield step


def _turns(kernel: Kernel, loop: Loop) -> Expr:
    index, lane = loop.counter.index, loop.counter.lane
    length = mean_length(kernel, index)
    return apply("cdiv", length, lane.size) if lane and is_lane(index) else length


def _count(step: Step, phase: Phase) -> None:
    target = step.args[0] if isinstance(step, Write) else None
    for value in tile.subtree(*step.args):
        shape = shape_of(value.lanes)
        match value:
            case Access() if shape:
                moved = phase.stores if value is target else phase.loads
                moved[shape, value.tensor.type] += 1
            case Matmul():
                batch = set(value.args[0].lanes) & set(value.args[1].lanes)
                phase.dots.append((*sides(value), shape_of(tuple(batch)), value.product))
            case Fold():
                phase.operations[shape_of(value.args[0].lanes)] += 1
                phase.folds[shape] += 1
            case Elementwise() if shape and (value.dtype == "f32" or not phase.floats):
                phase.operations[shape] += _SLOW_WEIGHT if value.op in _SLOW else 1
            case tile.Unpack():
                phase.operations[shape] += 2
            case Convert(dtype="f32") | tile.Fuse() | tile.Pack() if shape:
                phase.operations[shape] += 1


def busy_programs(kernel: Kernel, program: Program, counts: list[Expr], parts: Expr | None) -> Expr:
    """A balanced split launches a spare part for each range, which mostly leaves at once.
    Each turn of a list's workers counts as a program."""
    programs = chain("mul", [kernel.turns, *counts[1:]] if kernel.turns else counts, 1)
    if parts and any(c.index.split and flatten("mul", c.index.hi)[1:] for c in program.grid):
        return apply("floordiv", apply("mul", programs, parts), apply("add", parts, 1))
    return programs
