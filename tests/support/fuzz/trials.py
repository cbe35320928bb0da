"""Runs a case on random inputs, and holds each back end to the scalar interpreter."""

import math
import random
import re
import sys
import traceback
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import torch

from codegen.frontend import read_op
from codegen.harness import modules
from codegen.harness.codes import packed
from codegen.harness.inputs import torch_dtype
from codegen.ir.options import given
from codegen.ir.types import STORED
from codegen.runtime.codes import _unpack
from tests.support import DEVICE, build, only
from tests.support.calling import load
from tests.support.fuzz.arguments import leading
from tests.support.fuzz.called import build_caller
from tests.support.fuzz.slopes import check_gradients, trained
from tests.support.scalar import Array, interpret, round_to, shape_of, subscripts

# What f32 and the GPU's functions may cost, over 1 + a result's largest value.
_NOISE = {"reference": 1e-6, "triton": 1e-4, "helion": 1e-4}
# What a term of a sum may lose, if the spec names this type or mode.
_ROUNDING = {"bf16x3": 2**-15, "tf32": 2**-10, "f16": 2**-10, "bf16": 2**-7, "fp8": 2**-7}
_SCALED_FP8, _F32 = 2**-3, 2**-21
_MARGIN = 3


def faults(case, backends):
    """What went wrong, by back end. The generator and the compiler are to blame for the rest."""
    try:
        with only(*backends):
            trial = Trial(case)
    except Exception as error:
        return {"compiler": _describe(error)}
    found = {}
    for backend in backends:
        try:
            trial.check(backend)
            if backend != "reference" and trial.trained:
                check_gradients(trial.trained, trial.calls, backend)
        except Exception as error:
            found[backend] = _describe(error)
    return found


def _describe(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {place.name}: {str(error)[-1500:]}"


class Trial:
    def __init__(self, case):
        op, _ = read_op(case.text)
        self.case, self.build = case, build_caller(case, op) if case.called else build(case.text)
        self.calls = [Call(case, op, sizes) for sizes in case.calls]

    @cached_property
    def trained(self):
        return trained(self.case)

    def values(self):
        arrays = (call.after[x.name] for call in self.calls for x in call.results)
        return {value for array in arrays for value in array.elements.values()}

    @property
    def wide(self):
        """For half the cases, configs that pick the wide forms, which small sizes never would."""
        forms = [x.wide for x in self.build.plan.kernels if x.wide and self.case.data % 2]
        return {
            x.kernel.name: {x.parts.knob.key: 1 << self.case.data % 3} if x.parts else {}
            for form in forms
            for x in form.kernels
        }

    def check(self, backend):
        """Raises unless the back end gives the interpreter's results. Returns its module."""
        name = "reference.py" if backend == "reference" else f"{backend}_kernel.py"
        module = load(self.build.files[name])
        if self.case.small_blocks:
            module._BLOCK = 64
        wide = backend != "reference" and self.wide
        try:
            with modules.controls(module).using(configs=wide) if wide else nullcontext():
                for call in self.calls:
                    call.check(modules.entry(module, self.build.op.name), backend)
        finally:
            del sys.modules[module.__name__]
        return module


class Call:
    def __init__(self, case, op, sizes):
        self.case, self.op, rng = case, op, random.Random(case.data)
        self.numbers = sizes = sizes | case.scalars
        sizes |= {given(x.name).name: x.name not in case.absent for x in op.inputs}
        for first in op.bindings:
            if all(x.tensor.name in case.absent for x in (first, *first.others)):
                sizes[first.size.name] = 0
        passed = {x.type.name for x in op.inputs if x.name not in case.absent}
        self.types = {name: x for name, x in case.types.items() if name in passed}
        self.before = {}
        for tensor in op.inputs:
            self.before[tensor.name] = self._filled(tensor, rng)
        self.results = [x for x in op.tensors if x.role in ("out", "inout")]
        self.after = self._interpret()

    def _filled(self, tensor, rng):
        fill, *limits = self.case.fills[tensor.name]
        if tensor.sizes and tensor.sizes.name not in self.before:
            most = self.numbers.get(tensor.sizes.most.name, limits[0])
            sizes = _fill(shape_of(tensor.sizes, self.numbers), rng, "integers", 0, most)
            self.before[tensor.sizes.name] = sizes
            self.numbers[tensor.sizes.most.name] = max(sizes.elements.values(), default=0)
        array = _fill(shape_of(tensor, self.numbers), rng, fill, *limits)
        if tensor.type.resolve(self.types) == "fp4":
            array.elements = {at: round_to("fp4", x) for at, x in array.elements.items()}
        array.present = tensor.name not in self.case.absent
        array.sizes = tensor.sizes and list(self.before[tensor.sizes.name].elements.values())
        array.elements = {at: x for at, x in array.elements.items() if array.holds(at)}
        return array

    def _interpret(self, blur=None):
        inputs = {
            name: replace(x, elements=dict(x.elements), read=set(), unrounded={})
            for name, x in self.before.items()
        }
        return interpret(self.op, self.numbers, self.types, inputs, blur)

    @cached_property
    def _blurred(self):
        """The results when every term of every sum is off by as much as rounding may make it."""
        words = re.findall(r"\w+", self.case.text)
        step = max(_ROUNDING.get(word, _F32) for word in words)
        step = _SCALED_FP8 if "dot = fp8" in self.case.text else step
        rng = random.Random(0)
        blurs = [lambda: 1 + step, *[lambda: 1 + rng.choice((step, -step))] * 3]
        return [self._interpret(blur) for blur in blurs]

    def check(self, function, backend):
        layouts = random.Random(self.case.data)
        passed = {x.name: self.argument(x, self.before[x.name], layouts) for x in self.op.inputs}
        blanks = [replace(self.after[x.name], elements={}) for x in self.op.outputs]
        lent = [self.argument(*x, layouts) for x in zip(self.op.outputs, blanks, strict=True)]
        extra = {"out": lent} if lent and self.case.lent else {}
        returned = function(**passed, **self.case.scalars, **extra)
        outputs = returned if isinstance(returned, tuple) else [returned]
        got = passed | {x.name: y for x, y in zip(self.op.outputs, outputs, strict=False)}
        for tensor in self.results:
            assert (got[tensor.name] is not None) == self.after[tensor.name].present, tensor.name
            if got[tensor.name] is not None:
                self._compare(tensor, self._as_seen(tensor, got[tensor.name]), backend)

    def _whole_shape(self, tensor, shape):
        dims = leading(shape[0], random.Random(self.case.data)) if tensor.leading else shape[:1]
        passed = (x for x in self.op.inputs if x.leading and x.name not in self.case.absent)
        return (*dims, *shape[1:]) if any(passed) else shape

    def _as_seen(self, tensor, got):
        """With the spec's dimensions. A list of any shapes is padded."""
        shape, name = self.after[tensor.name].shape, tensor.type.resolve(self.types)
        parts = got if isinstance(got, list) else [got]
        assert all(part.dtype == torch_dtype(name, DEVICE) for part in parts)
        if STORED[name].coded:
            got = [_unpack(x, name) for x in got] if got is parts else _unpack(got, name)
        if isinstance(got, list):
            whole = got[0].new_empty(shape)
            for row, part in zip(whole, got, strict=True):
                (row[: part.numel()] if tensor.sizes else row).copy_(part)
            return whole
        assert got.shape == self._whole_shape(tensor, shape)
        return got.reshape(shape)

    def argument(self, tensor, array, rng):
        if not array.present:
            return None
        name = tensor.type.resolve(self.types)
        dtype = torch_dtype(name, DEVICE)
        has_nan = dtype.is_floating_point or name == "e8m0"
        poison = self.case.poisoned and has_nan and tensor.role == "in"
        read, known = self.after[tensor.name].read, array.elements
        values = [
            math.nan if poison and at not in read else known.get(at, 1)
            for at in subscripts(array.shape)
        ]
        dense = torch.tensor(values, dtype=torch.float64)
        dense = dense.reshape(self._whole_shape(tensor, array.shape))
        dense = packed(dense, name) if STORED[name].coded else dense.to(dtype)
        kinds = ["contiguous"] * 2 + ["permuted", "gaps"] * self.case.strided
        kind, layout = rng.choice(kinds), rng.random()
        if array.sizes:
            parts = zip(dense, array.sizes, strict=True)
            return [_lay_out(part[:size], rng.choice(kinds), rng) for part, size in parts]
        if tensor.listed and len(dense) and rng.random() < 0.7:
            return [_lay_out(part, kind, random.Random(layout)) for part in dense]
        return _lay_out(dense, kind, random.Random(layout))

    def _compare(self, tensor, got, backend):
        """An element must be the rounding of something near its true value."""
        want, type_name = self.after[tensor.name], tensor.type.resolve(self.types)
        assert got.shape == want.shape
        flat = (got.float() if got.is_floating_point() else got).flatten().tolist()
        found = dict(zip(subscripts(want.shape), flat, strict=True))
        wrong = [at for at, x in want.elements.items() if found[at] != x]

        def beyond(slack):
            ends = ((at, want.unrounded.get(at, want.elements[at])) for at in wrong)
            return [
                at
                for at, x in ends
                if not round_to(type_name, x - slack) <= found[at] <= round_to(type_name, x + slack)
            ]

        if wrong and got.is_floating_point():
            sizes = (abs(x) for x in want.elements.values() if math.isfinite(x))
            noise = _NOISE[backend] * (1 + max(sizes, default=0))
            wrong = beyond(noise)
            if wrong and backend != "reference":
                wrong = beyond(noise + _MARGIN * self._spread(tensor.name))
        shown = (
            f"{tensor.name}{list(at)} is {found[at]}, not {want.elements[at]}" for at in wrong[:4]
        )
        assert not wrong, f"{len(wrong)} of {len(want.elements)} differ: {'; '.join(shown)}"

    def _spread(self, name):
        true = self.after[name].unrounded
        gaps = (abs(x - true[at]) for run in self._blurred for at, x in run[name].unrounded.items())
        return max(filter(math.isfinite, gaps), default=0)


def _fill(shape, rng, fill, *limits):
    count = math.prod(shape)
    if fill == "grid":
        values = [n / 4 for n in rng.choices(range(-8, 9), k=count)]
    elif fill == "powers":
        values = [2.0**n for n in rng.choices(range(-3, 2), k=count)]
    elif fill == "flags":
        values = [rng.random() < 0.6 for _ in range(count)]
    elif fill == "shuffle":
        values = rng.sample(range(1, count + 1), count)
    else:
        values = [rng.randint(*limits) for _ in range(count)]
        values = sorted(values) if fill == "offsets" else values
    return Array(shape, dict(zip(subscripts(shape), values, strict=True)))


def _lay_out(dense, kind, rng):
    """The tensor on the device: contiguous, with its dimensions permuted, or with gaps."""
    order = list(range(dense.ndim))
    if kind == "permuted":
        rng.shuffle(order)
    strides, step = [0] * dense.ndim, rng.choice([1, 2]) if kind == "gaps" else 1
    for dim in reversed(order):
        strides[dim] = step
        step *= max(1, dense.shape[dim]) + (rng.choice([0, 3]) if kind == "gaps" else 0)
    offset = rng.choice([0, 1]) if kind == "gaps" else 0
    filler = math.nan if dense.is_floating_point() else 77
    buffer = torch.full((step + offset,), filler, device=DEVICE).to(dense.dtype)
    return buffer.as_strided(dense.shape, strides, offset).copy_(dense)
