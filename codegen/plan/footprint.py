"""What a program holds on the chip, as sums of tile shapes that the call evaluates."""

from collections import Counter
from dataclasses import dataclass

from codegen.ir import tile
from codegen.ir.build import const
from codegen.ir.maths import Expr, Tensor
from codegen.ir.tile import Access, Assign, Lanes, Loop, Matmul, Program, Value, Variable
from codegen.ir.types import Type

Shape = tuple[Expr, ...]
Operands = tuple[tuple[Shape, Type], ...]
_MOST_BLOCK_DIMS = 5


@dataclass(frozen=True)
class Footprint:
    """Estimates. A config that turns out too large at its launch gives way to the next."""

    held: tuple[Shape, ...]  # the results of dots, which stay in registers
    dots: tuple[tuple[Shape, Shape], ...]  # the rows and the columns of each
    plain: tuple[Shape, ...]  # the other tiles
    staged: tuple[Operands, ...]  # those that each loop loads ahead of their use
    shared: Operands  # operands that are loaded once


def footprint(program: Program) -> Footprint:
    """Requires a program that has not been tidied."""
    dots = tile.values_in(Matmul, program.body)
    of_dots = {_key(value.lanes) for dot in dots for value in (dot, *dot.args)}
    whole = (x for x in tile.values_in(Value, program.body) if not any(n.coarse for n in x.lanes))
    others = {_key(x.lanes): shape_of(x.lanes) for x in whole}
    plain = [shape for key, shape in others.items() if not any(key <= k for k in of_dots)]
    widest = [s for key, s in others.items() if s in plain and not any(key < k for k in others)]
    staged, shared = _operands(program, {key for key in of_dots if len(key) > 1})
    products = tuple(dict.fromkeys(map(sides, dots)))
    return Footprint(
        _held(program), products, tuple(dict.fromkeys(s for s in widest if s)), staged, shared
    )


def blocks(program: Program) -> dict[Tensor, Shape]:
    """The tensors that the copy engine can load for a loop of dots, each with its one block."""
    found: dict[Tensor, Shape] = {}
    for loop in tile.steps(program.body):
        if isinstance(loop, Loop) and tile.values_in(Matmul, loop.body):
            for access in tile.values_in(Access, loop.body):
                if access.corner and len(access.subscripts) <= _MOST_BLOCK_DIMS:
                    found.setdefault(access.tensor, block_shape(access))
    return found


def block_shape(access: Access) -> Shape:
    return tuple(at.lanes[0].size if at.lanes else const(1) for at in access.subscripts)


def _key(lanes: Lanes) -> frozenset[str]:
    return frozenset(lane.index.full_name for lane in lanes)


def shape_of(lanes: Lanes) -> Shape:
    return tuple(lane.size for lane in sorted(lanes, key=lambda lane: lane.index.order))


def sides(dot: Matmul) -> tuple[Shape, Shape]:
    a, b = (set(operand.lanes) for operand in dot.args[:2])
    rows, columns = (tuple(lane for lane in dot.lanes if lane not in other) for other in (b, a))
    return shape_of(rows), shape_of(columns)


def _held(program: Program) -> tuple[Shape, ...]:
    """One tile of each shape that a dot gives, or more where one loop carries several.

    A carried tile that is no dot's accumulator stands beside the result of the dot.
    """
    counts = Counter({shape_of(dot.lanes): 1 for dot in tile.values_in(Matmul, program.body)})
    for loop in (step for step in tile.steps(program.body) if isinstance(step, Loop)):
        assigns = [step for step in tile.steps(loop.body) if isinstance(step, Assign)]
        sources: dict[Value, Value] = {}
        for step in assigns:
            sources[step.target] = sources.get(step.args[0], step.args[0])
        inside = {shape_of(dot.lanes) for dot in tile.values_in(Matmul, loop.body)}
        carried = [x for x in sources if isinstance(x, Variable) and x.mutable]
        carried = [x for x in carried if shape_of(x.lanes) in inside]
        carried = list({sources[x]: x for x in carried}.values())  # an inner loop's may be ours
        beside = {shape_of(x.lanes) for x in carried if not isinstance(sources[x], Matmul)}
        counts |= Counter([*(shape_of(x.lanes) for x in carried), *beside])
    return tuple(counts.elements())


def _operands(
    program: Program, shapes: set[frozenset[str]]
) -> tuple[tuple[Operands, ...], Operands]:
    def loads(body: tuple[tile.Step, ...]) -> Operands:
        reads = (s.args[0] for s in body if isinstance(s, Assign))
        tiles = (x for x in reads if isinstance(x, Access) and _key(x.lanes) in shapes)
        return tuple((shape_of(x.lanes), x.tensor.type) for x in tiles)

    loops = [step for step in tile.steps(program.body) if isinstance(step, Loop)]
    in_loops = [loads(loop.body) for loop in loops if tile.values_in(Matmul, loop.body)]
    staged = tuple(dict.fromkeys(filter(None, in_loops)))
    return staged, () if staged else loads(program.body)[:2]
