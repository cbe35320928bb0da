"""What a trial exercises, read from the compiler's own account of it and from its launches."""

import re

from codegen.ir import tile
from codegen.ir.derived import Weight
from codegen.ir.maths import Apply, Const, For, Index, Load, Over, Rank, Scan, Store
from codegen.ir.walk import find, nodes, roots, statements, stores
from tests.support.calling import launches


def _written(trial, kind):
    return [x for kernel in trial.build.op.kernels for x in find(kind, *roots(kernel))]


def _loops(trial):
    bodies = (statements(kernel.body) for kernel in trial.build.op.kernels)
    return [x for body in bodies for x in body if isinstance(x, For)]


def _lowered(trial, kind):
    return [x for plan in trial.build.plan.kernels for x in tile.values_in(kind, plan.program.body)]


def _steps(trial, kind):
    steps = (x for plan in trial.build.plan.kernels for x in tile.steps(plan.program.body))
    return [step for step in steps if isinstance(step, kind)]


def _divisions(trial, dtype):
    found = _written(trial, Apply)
    return [x for x in found if x.op in ("floordiv", "mod") and x.dtype.startswith(dtype)]


def _rebinds(outer, kind):
    return any(inner.axis.name == outer.axis.name for inner in find(kind, outer.body))


def _ranks_by_its_axis(node):
    return any(index.name == node.axis.name for index in node.rank.free)


def _updates(loop, moving):
    """Whether a loop stores to an `inout`, at an address that moves on with it or that does not."""
    inouts = (x for x in loop.body if isinstance(x, Store) and x.tensor.role == "inout")
    return any(any(loop.index in at.free for at in x.subscripts) == moving for x in inouts)


def _has_two_passes(trial):
    """Whether a loop of products is cut in two: an unmasked interior, and its edge."""
    loops = [x for x in _steps(trial, tile.Loop) if tile.values_in(tile.Matmul, x.body)]
    return len({x.counter.index for x in loops}) < len(loops)


def _types(trial):
    return {x.type.resolve(trial.case.types) for x in trial.calls[0].op.tensors}


def _sizes(trial):
    return {size for sizes in trial.case.calls for size in sizes.values()}


def _positions(trial):
    return [group.ids.role for kernel in trial.build.op.kernels for group in kernel.positions]


def _says(pattern):
    return lambda trial: re.search(pattern, trial.case.text)


def _notes(words):
    return lambda trial: any(words in note for note in trial.build.plan.notes)


FEATURES = {
    "nested axes": lambda t: any(find(Over, x.body) for x in _written(t, Over)),
    "an axis bound again": lambda t: any(_rebinds(x, Over) for x in _written(t, Over)),
    "a rank along its own axis": lambda t: any(map(_ranks_by_its_axis, _written(t, Rank))),
    "cumsum": lambda t: any(x.op == "cumsum" for x in _written(t, Scan)),
    "at": _says(r"\bat\("),
    "a value taken from its tiles": lambda t: _lowered(t, tile.Take),
    "quantile": _says(r"quantile\("),
    "a shortlist": lambda t: any("_pick" in x for p in t.build.plan.kernels for x in p.tiles),
    "linear_scan": _says(r"linear_scan\("),
    "a solve by its inverse": lambda t: _lowered(t, tile.Relabel) and "solve(" in t.case.text,
    "a solve by steps": lambda t: any("solution" in x.hint for x in _lowered(t, tile.Variable)),
    "a softmax scaled by a size": _says(r"softmax\(.* [*/] \(?(1 - )?N\d"),
    "a var": lambda t: any(loop.carries for loop in _loops(t)),
    "an inout updated step by step": lambda t: any(_updates(x, True) for x in _loops(t)),
    "an inout stored over and over": lambda t: any(_updates(x, False) for x in _loops(t)),
    "an atomic add": lambda t: any(x.add for k in t.build.op.kernels for x in stores(k)),
    "a store under `when`": _says(" when "),
    "a tmp": _says("tmp "),
    "positions": lambda t: "in" in _positions(t),
    "positions of an inout": lambda t: "inout" in _positions(t),
    "a causal range": lambda t: any(x.range_free and not find(Load, x) for x in _written(t, Index)),
    "a loaded range": lambda t: any(find(Load, x) for x in _written(t, Index)),
    "a gather": lambda t: any(
        isinstance(at, Load) for x in _written(t, Load) for at in x.subscripts
    ),
    "a size of 0": lambda t: 0 in _sizes(t),
    "a size of 1": lambda t: 1 in _sizes(t),
    "a dynamic size that changes": lambda t: t.case.calls[0] != t.case.calls[-1],
    "a large coefficient": lambda t: any(abs(x.value) >= 2**31 for x in _written(t, Const)),
    "a product of sizes and indices": _says(r"\b[Npac]\d+\)? \* \(?[Npac]\d"),
    "a divisor that may be 0": _says(r"(//|%) (\(\w+ - 1\)|n\d|\(shift)"),
    "a shift": _says("<<.*>>"),
    "the bits of a float": _says("from_bits"),
    "random": _says(r"random\("),
    "float // and %": lambda t: {x.op for x in _divisions(t, "f")} == {"floordiv", "mod"},
    **{name: lambda t, name=name: name in _types(t) for name in ("f16", "bf16", "fp8", "i64")},
    **{name: lambda t, name=name: name in _types(t) for name in ("i4", "u4", "fp4", "e8m0")},
    "a store of whole bytes": lambda t: _lowered(t, tile.Pack),
    "a staged store": lambda t: any("_apart" in x.kernel.name for x in t.build.plan.kernels),
    "a scale for each group": lambda t: _lowered(t, tile.Repeat),
    "weights in 16 bits": lambda t: _lowered(t, tile.Fuse),
    "bool": lambda t: "bool" in _types(t),
    "a generic type": lambda t: t.case.types,
    "a list of tensors": lambda t: any(x.listed for x in t.build.op.inputs),
    "an op call": lambda t: t.build.op.calls,
    "a list updated in place": lambda t: any(x.has_members for x in t.build.op.inputs),
    "whole tiles of a list": lambda t: _steps(t, tile.Else),
    "an absent tensor": lambda t: t.case.absent,
    "a result under `when`": lambda t: any(x.when for x in t.build.op.outputs),
    "variants of a kernel": lambda t: any("option" in x.kernel.name for x in t.build.plan.kernels),
    "rank 0": _says(r"parallel +\{"),
    "leading dimensions": _says(r"\[\*N"),
    "`out=`": lambda t: t.case.lent and t.build.op.outputs,
    "strides": lambda t: t.case.strided,
    "a split": lambda t: any(plan.part for plan in t.build.plan.kernels),
    "a wide form": lambda t: t.wide,
    "an online softmax": lambda t: any(
        isinstance(x, Weight) for plan in t.build.plan.kernels for x in nodes(*roots(plan.kernel))
    ),
    "a copy of an inout": lambda t: any(plan.copies for plan in t.build.plan.kernels),
    "a dot of a dot": lambda t: any(x.chained for x in _lowered(t, tile.Matmul)),
    "a dot with an accumulator": lambda t: any(x.args[2:] for x in _lowered(t, tile.Matmul)),
    "a recurrence of dots": lambda t: any(
        x.recurrence and tile.values_in(tile.Matmul, x.body) for x in _steps(t, tile.Loop)
    ),
    "a dot of integers": lambda t: any(x.dtype != "f32" for x in _lowered(t, tile.Matmul)),
    "a shuffled dot": lambda t: any(x.shuffled for x in _lowered(t, tile.Matmul)),
    "a renumbered dot": lambda t: (
        "dot = tf32\n" in t.case.text
        and any(x.along_rows or x.along_columns for x in _lowered(t, tile.Matmul))
    ),
    "a dot that is rounded and used again": _says(r"f16\(sum"),
    "an unmasked interior": _has_two_passes,
    "a recurrence in chunks, by a solve": _notes("by a solve"),
    "a recurrence in chunks, by a scan": _notes("by a scan"),
    "a split recurrence": lambda t: any("_chain" in x.kernel.name for x in t.build.plan.kernels),
    "a near miss of one": lambda t: t.build.plan.stepwise,
    "whole chunks": lambda t: _lowered(t, tile.IsEven),
}


def features(trial):
    return {name for name, holds in FEATURES.items() if holds(trial)}


def knobs(module):
    """The kinds of knob, with their values, in the configs that a generated file has run."""
    started = [x for by_kernel in launches(module) for x in by_kernel.values() if x.start]
    return {(knob.split()[0], value) for x in started for knob, value in x.config.items()}
