"""Spares a loop of dots some of the instructions that it would spend on each element."""

from dataclasses import replace

from codegen.ir import pipeline, tile
from codegen.ir.ranges import may_overrun
from codegen.ir.tile import Access, Assign, Elementwise, Loop, Matmul, Step, Value, Variable
from codegen.ir.types import TYPES, Type
from codegen.lower.pipeline.common import compute, definitions, number, variables
from codegen.lower.pipeline.stages import assigned, is_fp8


def thinned(loop: Loop) -> Loop:
    """Requires a loop that is `separated`."""
    return _with_cheap_masks(replace(loop, body=_with_decays(_rounded_once(loop.body))))


def _with_cheap_masks(loop: Loop) -> Loop:
    """A mask on the loop's index, as a test that needs only where the tile starts."""
    counter = loop.counter

    def cheap(value: Value) -> Value:
        match value:
            case tile.Elementwise(op="lt" | "ge" as op, args=(index, bound)) if (
                index is counter.values
                and counter.lane
                and counter.lane not in bound.lanes
                and bound.dtype != "f32"
                and not may_overrun(counter.index)
            ):
                args: tuple[Value, Value] = counter.start, bound
                below = pipeline.Below(
                    dtype="bool", lanes=value.lanes, args=args, lane=counter.lane
                )
                return below if op == "lt" else replace(value, op="not", args=(below,))
            case tile.Elementwise(op="short_of", args=(index, bound)) if (
                index is counter.values and counter.lane and not bound.lanes
            ):
                args = number(0), compute("sub", bound, counter.start)
                return pipeline.Below(dtype="bool", lanes=value.lanes, args=args, lane=counter.lane)
        return value

    is_load = (step.args and isinstance(step.args[0], tile.Access) for step in loop.body)
    pairs = zip(loop.body, tile.map_steps(loop.body, cheap), is_load, strict=True)
    return replace(loop, body=tuple(old if keep else new for old, new, keep in pairs))


def _rounded_once(body: tuple[Step, ...]) -> tuple[Step, ...]:
    """A first operand in registers is rounded to the second's type as it is laid out, in pairs. So
    it need not be before."""
    values, carried = definitions(body), assigned(body)

    def unrounded(value: Value, like: Type) -> Value | None:
        match values.get(value, value):
            case tile.Convert(type=type, args=(inner,)) if type == like:
                source = values.get(inner, inner)
                is_computed = isinstance(source, tile.Elementwise) and inner.dtype == "f32"
                return inner if is_computed and not variables(inner) & carried else None
            case tile.Convert(type=type, args=(inner,)) if type == TYPES["f32"]:
                return unrounded(inner, like)
            case tile.Elementwise(op="where", args=(test, a, tile.Literal(value=0) as zero)) as x:
                found = None if variables(test) & carried else unrounded(a, like)
                return found and replace(x, args=(test, found, zero))
        return None

    done: list[Step] = []
    for step in body:
        if step.args and isinstance(dot := step.args[0], Matmul) and not is_fp8(dot):
            second = values.get(dot.args[1])
            if isinstance(second, Access) and (first := unrounded(dot.args[0], second.tensor.type)):
                named = Variable(dtype="f32", lanes=first.lanes, hint="operand")
                done.append(Assign(target=named, args=(first,)))
                step = replace(step, args=(replace(dot, args=(named, *dot.args[1:])),))
        done.append(step)
    return tuple(done)


def _with_decays(body: tuple[Step, ...]) -> tuple[Step, ...]:
    """Marks the weights of an online softmax whose scores come straight from a dot."""
    values = definitions(body)

    def is_product(value: Value) -> bool:
        match values.get(value, value):
            case Elementwise(op="where", args=(_, kept, tile.Literal())):
                return is_product(kept)
            case Elementwise(op="mul", args=(scaled, scale)) if not scale.lanes:
                return is_product(scaled)
            case found:
                return isinstance(found, Matmul)

    def rule(value: Value) -> Value:
        if not (isinstance(value, Elementwise) and value.op == "exp2"):
            return value
        match values.get(value.args[0], value.args[0]):
            case Elementwise(op="mul", args=(gap, scale)) if not scale.lanes:
                match values.get(gap, gap):
                    case Elementwise(op="sub", args=(x, top)) if (
                        is_product(x)
                        and top.lanes == x.lanes[:1]
                        and top in values
                        and not variables(x, top, scale) & assigned(body)
                    ):
                        return pipeline.Decay(dtype="f32", lanes=x.lanes, args=(x, top, scale))
        return value

    return tile.map_steps(body, rule)
