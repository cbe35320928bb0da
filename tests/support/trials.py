"""Runs a random spec on random inputs, and compares a back end with the scalar interpreter."""

import itertools
import math
import random
from functools import cache

import torch

from codegen.frontend import read_op
from codegen.harness.inputs import torch_dtype
from tests.support import DEVICE
from tests.support.random_specs import random_spec
from tests.support.scalar import Array, interpret, subscripts

# Over 1 + the largest value, by the narrowest type: a product may round its operands to 16 bits.
_NOISE = {None: 1e-4, "f16": 3e-3, "bf16": 2e-2, "fp8": 2e-2}
_REFERENCE_NOISE = 1e-6
_FP8_STEP = 1 / 8
_FEWEST_VALUES = 8


@cache
def trial(seed):
    """The seed's first spec whose results are varied enough to show a fault, or that is empty."""
    for attempt in itertools.count():
        found = Trial(random_spec(f"{seed}/{attempt}"))
        results = (found.after[x.name] for x in found.op.tensors if x.role in ("out", "inout"))
        values = {value for array in results for value in array.elements.values()}
        if len(values) >= _FEWEST_VALUES or (attempt == 0 and 0 in found.spec.sizes.values()):
            return found


class Trial:
    def __init__(self, spec):
        self.spec, self.random = spec, random.Random(spec.seed)
        self.op, _ = read_op(spec.text)
        self.types = {"X": self.random.choice(["f32", spec.narrow, spec.narrow])}
        self.before = {source.name: self._fill(source) for source in spec.sources}
        inputs = {name: Array(x.shape, dict(x.elements)) for name, x in self.before.items()}
        self.after = interpret(self.op, spec.sizes, self.types, inputs)
        self.poisoned = self.random.random() < 0.5

    def __str__(self):
        sizes = {size.name: self.spec.sizes[size.name] for size in self.op.sizes}
        types = self.types if self.op.types else ""
        unread = ", with NaN in the elements that nothing reads" if self.poisoned else ""
        return f"seed {self.spec.seed}, {sizes} {types}{unread}\n{self.spec.text}"

    def check(self, function, exact=False):
        """Raises AssertionError unless `function` gives the interpreter's results."""
        layouts = random.Random(self.spec.seed)
        given = {tensor.name: self._argument(tensor, layouts) for tensor in self.op.inputs}
        returned = function(*given.values())
        outputs = returned if isinstance(returned, tuple) else [returned]
        results = given | {x.name: got for x, got in zip(self.op.outputs, outputs, strict=False)}
        for tensor in self.op.tensors:
            if tensor.role in ("out", "inout"):
                self._compare(tensor, results[tensor.name], exact)

    def _fill(self, source):
        terms = (size.split(" + ") for size in source.shape)
        shape = tuple(sum(int(self.spec.sizes.get(x, x)) for x in xs) for xs in terms)
        count, rng = math.prod(shape), self.random
        if source.fill == "grid":
            values = [rng.randint(-8, 8) / 4 for _ in range(count)]
        elif source.fill == "flags":
            values = [rng.random() < 0.6 for _ in range(count)]
        elif source.fill == "shuffle":
            values = rng.sample(range(1, count + 1), count)
        else:
            values = [rng.randint(*source.limits) for _ in range(count)]
            values = sorted(values) if source.fill == "offsets" else values
        return Array(shape, dict(zip(subscripts(shape), values, strict=True)))

    def _argument(self, tensor, rng):
        array, dtype = (
            self.before[tensor.name],
            torch_dtype(tensor.type.resolve(self.types), DEVICE),
        )
        poison = self.poisoned and dtype.is_floating_point and tensor.role == "in"
        read = self.after[tensor.name].read
        values = [math.nan if poison and at not in read else x for at, x in array.elements.items()]
        dense = torch.tensor(values, dtype=torch.float64).reshape(array.shape).to(dtype)
        if tensor.listed and len(dense) and rng.random() < 0.7:
            layout = rng.random()
            return [_lay_out(part, random.Random(layout)) for part in dense]
        return _lay_out(dense, rng)

    def _compare(self, tensor, got, exact):
        want, type_name = self.after[tensor.name], tensor.type.resolve(self.types)
        assert (got.shape, got.dtype) == (want.shape, torch_dtype(type_name, DEVICE))
        flat = (got.float() if got.is_floating_point() else got).flatten().tolist()
        found = dict(zip(subscripts(want.shape), flat, strict=True))
        scale = 1 + max((abs(x) for x in want.elements.values() if math.isfinite(x)), default=0)
        noise = _REFERENCE_NOISE if exact else _NOISE[self.spec.narrow]
        allowed = noise * scale if got.is_floating_point() else 0
        step = _FP8_STEP if type_name == "fp8" and not exact else 0
        wrong = [
            f"{tensor.name}{list(at)} is {found[at]}, not {x}"
            for at, x in sorted(want.elements.items())
            if not (found[at] == x or abs(found[at] - x) <= allowed + step * abs(x))
        ]
        assert not wrong, f"{len(wrong)} of {len(want.elements)} differ: {'; '.join(wrong[:4])}"


def _lay_out(dense, rng):
    """The tensor on the device: contiguous, with its dimensions permuted, or with gaps."""
    kind = rng.choice(["contiguous", "contiguous", "permuted", "gaps"])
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
