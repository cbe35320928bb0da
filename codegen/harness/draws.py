"""Draws the inputs that `sample NAME = ...` lines describe."""

from collections.abc import Callable, Mapping

import torch

from codegen.ir.evaluate import evaluate
from codegen.ir.maths import Apply, Cast, Expr, Number
from codegen.ir.op import Draw, Sample
from codegen.ir.operators import OPERATORS
from codegen.ir.types import STORED, Type
from codegen.ir.walk import nodes
from codegen.runtime import arrays
from codegen.runtime.codes import _recode

_DRAWS = {"normal": torch.randn, "uniform": torch.rand}


def draw(
    sample: Sample,
    type: Type,
    shape: tuple[int, ...],
    values: Mapping[str, Number],
    types: Mapping[str, str],
    dtype_of: Callable[[str], torch.dtype],
) -> torch.Tensor:
    """On the default device, and not yet of its type. Raises ValueError if none can be drawn."""
    args = [_value(arg, shape, values, types, dtype_of) for arg in sample.args]
    if sample.kind == "value":
        return args[0].expand(shape).contiguous()
    if 0 in shape:
        return torch.empty(shape, dtype=torch.int64)
    ends = range(*map(int, args)) if sample.kind == "range" else range(int(args[0]) + 1)
    if problem := Sample.misfit(sample.name, ends, STORED[type.resolve(types)].values):
        raise ValueError(problem)
    drawn = torch.randint(ends.start, ends.stop, shape)
    if sample.kind == "offsets":
        drawn[..., -1], drawn[..., 0] = ends[-1], 0
        return drawn.sort().values
    return drawn


def _value(
    root: Expr,
    shape: tuple[int, ...],
    values: Mapping[str, Number],
    types: Mapping[str, str],
    dtype_of: Callable[[str], torch.dtype],
) -> torch.Tensor:
    """Operators are worked out as the reference spells them."""
    done: dict[Expr, torch.Tensor] = {}
    for node in nodes(root):
        args = [done[operand] for operand in node.operands]
        match node:
            case Draw(name=name):
                done[node] = _DRAWS[name](shape)
            case Cast(type=type):
                name = type.resolve(types)
                done[node] = _recode(args[0], name if STORED[name].coded else dtype_of(name))
            case Apply(op="mod", dtype="f32"):
                done[node] = arrays._float_remainder(*args)
            case Apply(op=op):
                form = str(OPERATORS[op].torch).format(*(f"args[{n}]" for n in range(len(args))))
                done[node] = eval(form, vars(arrays) | {"args": args})
            case _:
                number = evaluate(node, values, types)
                assert number is not None, f"{node} has no value in a sample"
                done[node] = arrays._tensor(number)
    return done[root]
