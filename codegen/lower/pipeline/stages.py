"""Sorts one iteration of a loop of dots into what can run beside the next iteration's."""

from dataclasses import dataclass, field, replace

from codegen.ir import tile
from codegen.ir.tile import Access, Assign, Matmul, Step, Value, Variable
from codegen.ir.types import TYPES, Type
from codegen.lower.pipeline.common import Refusal, definitions, read_by, variables


@dataclass
class Stages:
    """An `early` dot needs no other. A `late` one adds to a total that nothing else in the loop
    reads, so it can wait for the next iteration. The steps keep their order within each list."""

    ahead: list[Step] = field(default_factory=list)  # loads, and what the early dots need
    early: list[Assign] = field(default_factory=list)
    middle: list[Step] = field(default_factory=list)
    totals: list[Step] = field(default_factory=list)  # what reads a total, to give a dot's start
    late: list[Assign] = field(default_factory=list)


def dot_of(step: Assign) -> Matmul:
    assert isinstance(step.args[0], Matmul)
    return step.args[0]


def is_fp8(dot: Matmul) -> bool:
    """The launch checks that a product which is scaled to be in fp8 really is."""
    return dot.product.scaled or dot.product.left == dot.product.right == TYPES["fp8"]


def read_as_stored(body: tuple[Step, ...]) -> tuple[Step, ...]:
    """A second operand that only widens a tile of fp8 becomes that tile, since the widening goes
    from one buffer to another. Requires a body that is `separated`."""
    values = definitions(body)

    def source(value: Value) -> Value | None:
        match values.get(value, value):
            case tile.Convert(type=Type(name="f16" | "bf16" | "f32"), args=(inner,)):
                return source(inner)
            case Access(tensor=tensor) if tensor.type == TYPES["fp8"]:
                return value
        return None

    def rule(value: Value) -> Value:
        if isinstance(value, Matmul) and (loaded := source(value.args[1])):
            return replace(value, args=(value.args[0], loaded, *value.args[2:]))
        return value

    return tile.map_steps(body, rule)


def separated(body: tuple[Step, ...]) -> tuple[Step, ...]:
    """With a step of its own for each dot, each of its two operands, and each loaded matrix."""
    done: list[Step] = []

    def named(value: Value, hint: str) -> Value:
        if isinstance(value, Variable):
            return value
        target = Variable(dtype=value.dtype, lanes=value.lanes, hint=hint)
        done.append(Assign(target=target, args=(value,)))
        return target

    def inner(value: Value, top: bool = False) -> Value:
        args = [inner(arg) for arg in value.args]
        if isinstance(value, Matmul):
            args[:2] = (named(arg, "operand") for arg in args[:2])
        value = value if tuple(args) == value.args else replace(value, args=tuple(args))
        if isinstance(value, Matmul) and is_fp8(value) and value.args[2:]:
            # Hopper's fp8 instruction sums in fewer bits than f32, so it gets one tile at a time.
            part = named(replace(value, args=value.args[:2]), "part")
            return tile.Elementwise(
                dtype="f32", lanes=value.lanes, args=(value.args[2], part), op="add"
            )
        if top:
            return value
        if isinstance(value, Access) and len(value.lanes) > 1:
            return named(value, f"{value.tensor.name}_tile")
        return named(value, "product") if isinstance(value, Matmul) else value

    for step in body:
        tops = isinstance(step, Assign | tile.Write)
        args = tuple(inner(arg, tops and not n) for n, arg in enumerate(step.args))
        done.append(replace(step, args=args, body=separated(step.body)))
    return tuple(done)


def sort(body: tuple[Step, ...]) -> Stages:
    """Requires a body that is `separated`."""
    if any(step.body for step in body):
        raise Refusal("a loop of products holds another loop")
    dots = [s for s in body if isinstance(s, Assign) and isinstance(s.args[0], Matmul)]
    stages = Stages(late=[dot for dot in dots if _is_late(dot, body)])
    stages.early = [dot for dot in dots if dot not in stages.late]
    loads = (step for step in body if _is_plain_load(step, body))
    ahead = needs([*stages.early, *loads], body)
    _check_early(stages.early, body)
    from_totals: set[Value] = {dot.target for dot in stages.late}
    for place, step in enumerate(body):
        reads = step.args[0].args[:2] if step in stages.late else step.args
        if variables(*reads) & from_totals:
            if step in dots or not isinstance(step, Assign) or step.target.mutable:
                raise Refusal("its loop reads a sum of products that is not yet complete")
            from_totals.add(step.target)
            stages.totals.append(step)
        elif step not in dots:
            (stages.ahead if step in ahead else stages.middle).append(step)
        put_off = step in stages.late or step in stages.totals
        if put_off and read_by([step]) & assigned(body[place + 1 :], stages.late):
            raise Refusal("its loop changes a var after a product has read it")
    return stages


def assigned(body: tuple[Step, ...], others: list[Assign] | None = None) -> set[Value]:
    """The variables that steps carry to the next iteration."""
    assigns = (step for step in body if isinstance(step, Assign) and step not in (others or ()))
    return {step.target for step in assigns if step.target.mutable}


def needs(wanted: list[Step], body: tuple[Step, ...]) -> list[Step]:
    """The steps that some steps depend on within one iteration, and those themselves."""
    found, read = list(wanted), read_by(wanted)
    for step in reversed(body):
        if isinstance(step, Assign) and step.target in read and not step.target.mutable:
            found.append(step)
            read |= read_by([step])
    return found


def _is_late(dot: Assign, body: tuple[Step, ...]) -> bool:
    later = body[body.index(dot) + 1 :]
    seen = dot.target in read_by(later) | assigned(later)
    return dot.target.mutable and len(dot_of(dot).args) > 2 and not seen


def _is_plain_load(step: Step, body: tuple[Step, ...]) -> bool:
    """Whether a step is a load that waits for nothing in the loop, so that dots can hide it."""
    if not (isinstance(step, Assign) and isinstance(step.args[0], Access)) or step.target.mutable:
        return False
    before = tuple(needs([step], body))
    return not (tile.values_in(Matmul, before) or read_by(before) & assigned(body))


def _check_early(early: list[Assign], body: tuple[Step, ...]) -> None:
    """An early dot may start from another's result, if nothing else reads that."""
    results = {dot.target for dot in early}
    for dot in early:
        a, b, *start = dot_of(dot).args
        chained = [x for x in start if x in results]
        own = Step(args=(a, b, *(x for x in start if x not in chained)))
        shared = set(chained) & read_by(step for step in body if step is not dot)
        if dot.target.mutable or shared or read_by(needs([own], body)) & (results | assigned(body)):
            raise Refusal("its products wait for each other, or for the last iteration")
