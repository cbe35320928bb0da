"""Holds a generated file's sharding rules to its own results, by slicing the arguments by hand."""

import torch

from codegen.harness import modules
from codegen.harness.gradients import floats, seeds_for
from codegen.ir.op import Scalar


def check_rules(op, module, inputs, devices):
    """Raises unless every rule that fits these inputs is right. Returns the marks of each."""
    function, given = modules.entry(module, op.name), [inputs.get(x.name) for x in op.params]
    listed = (getattr(x, "listed", False) for x in op.params)
    passed = [[x] if y and torch.is_tensor(x) else x for x, y in zip(given, listed, strict=True)]
    rules = [marks for marks, _ in module._sharding(devices, *passed)[1]]
    if not rules:
        return []
    whole, seeds, slopes = _run(op, function, given)
    for marks in rules:
        for leading in range(_leading_dims(marks, [*given, *whole[: len(op.outputs)]])):
            dims = [leading if str(mark)[0] == "*" else mark for mark in marks]
            _check(op, function, given, dims, devices, (whole, seeds, slopes))
    return rules


def _leading_dims(marks, values):
    pairs = zip(marks, values, strict=True)
    starred = [(mark, x) for mark, x in pairs if str(mark)[0] == "*"]
    counts = [x.ndim - len(mark) + 1 for mark, x in starred if x is not None]
    return min(counts, default=0) if starred else 1


def _check(op, function, given, dims, devices, truth):
    whole, seeds, slopes = truth
    taken, made = dims[: len(given)], dims[len(given) :]
    runs = [
        _run(
            op,
            function,
            [_part(x, dim, n, devices) for x, dim in zip(given, taken, strict=True)],
            [_part(x, dim, n, devices) for x, dim in zip(seeds, made, strict=True)],
        )
        for n in range(devices)
    ]
    updated = [dim for x, dim in zip(op.params, taken, strict=True) if _is_inout(x)]
    for at, (want, dim) in enumerate(zip(whole, [*made, *updated], strict=True)):
        _compare([run[0][at] for run in runs], dim, want, f"result {at} under {dims}")
    for at, want in slopes.items():
        dim = "+" if taken[at] is None else taken[at]
        _compare([run[2][at] for run in runs], dim, want, f"gradient {at} under {dims}")


def _is_inout(param):
    return not isinstance(param, Scalar) and param.role == "inout"


def _each(change, x):
    return [change(y) for y in x] if isinstance(x, list) else change(x) if torch.is_tensor(x) else x


def _part(value, dim, n, devices):
    """As DTensor cuts it: the last parts may be short or empty."""

    def cut(x):
        length = x.shape[dim]
        step = -(-length // devices)
        start = min(n * step, length)
        return x.narrow(dim, start, min(step, length - start))

    return _each(cut, value) if isinstance(dim, int) else value


def _run(op, function, given, seeds=None):
    """The results and each `inout`; the results' seeds; and the gradients by place."""
    given = [_each(lambda x: x.detach().clone(), x) for x in given]
    names = op.gradient.inputs if op.gradient else ()
    graded = [at for at, x in enumerate(op.params) if x.name in names and given[at] is not None]
    leaves = {at: given[at] if isinstance(given[at], list) else [given[at]] for at in graded}
    every = [x.requires_grad_() for tensors in leaves.values() for x in tensors]
    returned = function(*given)
    results = list(returned) if isinstance(returned, tuple) else [returned] * len(op.outputs)
    if seeds is None:
        seeds = [(seeds_for(floats(x)) or [None])[0] for x in results]
    pairs = [(x, seed) for x, seed in zip(results, seeds, strict=True) if seed is not None]
    if every and pairs:
        torch.autograd.backward(*zip(*pairs, strict=True))
    slopes = {at: _each(lambda x: x.grad, given[at]) for at in graded if pairs}
    updated = [x for x, param in zip(given, op.params, strict=True) if _is_inout(param)]
    return [*results, *updated], seeds, slopes


def _compare(parts, dim, want, what):
    if want is None:
        assert all(part is None for part in parts), what
    elif isinstance(want, list):
        for at, member in enumerate(want):
            _compare([part[at] for part in parts], dim, member, what)
    else:
        # Each part, and the whole, is rounded once.
        step = torch.finfo(want.dtype).eps + 1e-6 if want.is_floating_point() else 0
        parts, want = [x.detach().double() for x in parts], want.detach().double()
        sizes = sum(x.nan_to_num(0, 0, 0).abs().max() for x in (*parts, want) if x.numel())
        if dim == "+":
            parts = [sum(parts)]
        for got in [torch.cat(parts, dim)] if isinstance(dim, int) else parts:
            assert got.shape == want.shape, what
            near = torch.isclose(got, want, rtol=0, atol=step * float(sizes), equal_nan=True)
            assert near.all(), f"{what}: {int((~near).sum())} of {near.numel()} differ"
