"""An interpreter of the Math IR, one element at a time, that shares no code with the back ends."""

import itertools
import math
import operator
import struct
from dataclasses import dataclass, field

from codegen.ir.maths import (
    Apply,
    At,
    Cast,
    Const,
    For,
    Index,
    LinearScan,
    Load,
    Quantile,
    Rank,
    Reduce,
    Scan,
    Solve,
    State,
    Store,
    Symbol,
)
from codegen.ir.walk import ordered, statements

# Significant bits, the exponent of the smallest normal number, and the largest number.
_FORMATS = {"f16": (11, -14, 65504.0), "bf16": (8, -126, 255 * 2.0**120), "fp8": (4, -6, 448.0)}
_FORMATS["fp4"] = 2, 0, 6.0
_INTEGERS = {"i8": (-128, 8), "u8": (0, 8), "i32": (-(2**31), 32), "i64": (-(2**63), 64)}
_INTEGERS |= {"i4": (-8, 4), "u4": (0, 4)}


def _exp(x):
    return math.inf if x > 709 else math.exp(x)


def _sigmoid(x):
    return 1 / (1 + _exp(-x))


def philox(key, counter):
    """The four words of Philox4x32-10, for a key of 64 bits and a counter of 128."""
    words = [counter >> at & 0xFFFFFFFF for at in (0, 32, 64, 96)]
    keys = [key & 0xFFFFFFFF, key >> 32 & 0xFFFFFFFF]
    for _ in range(10):
        high0, low0 = divmod(words[0] * 0xD2511F53, 2**32)
        high2, low2 = divmod(words[2] * 0xCD9E8D57, 2**32)
        words = [high2 ^ words[1] ^ keys[0], low2, high0 ^ words[3] ^ keys[1], low0]
        keys = [(keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32]
    return words


def uniform(seed, n):
    return (philox(seed, n % 2**64)[0] >> 8) / 2**24


_PLAIN = "add sub mul neg pow lt le gt ge eq ne"
_MATHS = "exp2 log log2 log1p sqrt sin cos tanh erf"
# Right on the values that random specs give them, where no function meets a pole.
_OPERATORS = {
    **{name: getattr(operator, name) for name in _PLAIN.split()},
    **{name: getattr(math, name) for name in _MATHS.split()},
    "div": operator.truediv,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "cdiv": lambda a, b: -(-a // b) if b else 0,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "exp": _exp,
    "rsqrt": lambda x: x**-0.5,
    "abs": abs,
    "floor": lambda x: type(x)(math.floor(x)),
    "round": lambda x: type(x)(round(x)),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": lambda x: max(x, 0.0) + math.log1p(_exp(-abs(x))),
    "min": min,
    "max": max,
    "where": lambda condition, a, b: a if condition else b,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "invert": operator.invert,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "bits": lambda x: struct.unpack("i", struct.pack("f", x))[0],
    "from_bits": lambda n: struct.unpack("f", struct.pack("i", n))[0],
    "random": uniform,
}


@dataclass
class Array:
    """Elements by subscript. One that was never stored is absent."""

    shape: tuple
    elements: dict
    read: set = field(default_factory=set)
    unrounded: dict = field(default_factory=dict)  # the values that were stored
    present: bool = True
    sizes: list | None = None  # of the tensors in a list of any shapes

    def holds(self, at):
        inside = self.present and min(at, default=0) >= 0 and all(map(operator.lt, at, self.shape))
        return inside and (self.sizes is None or at[1] < self.sizes[at[0]])


def subscripts(shape):
    return itertools.product(*map(range, shape))


def round_to(type_name, x):
    if type_name == "bool":
        return bool(x)
    if type_name in _INTEGERS:
        lowest, bits = _INTEGERS[type_name]
        return (int(x) - lowest) % 2**bits + lowest
    x = struct.unpack("f", struct.pack("f", x))[0]
    if type_name == "f32" or math.isnan(x):
        return x
    if type_name == "e8m0":
        return next((2.0**n for n in range(-127, 128) if 2.0**n >= x), math.nan)
    bits, least, largest = _FORMATS[type_name]
    if math.isfinite(x):
        step = 2.0 ** (max(math.frexp(x)[1] - 1, least) - bits + 1)
        x = round(x / step) * step
    if abs(x) > largest:
        return math.copysign(largest if type_name in ("fp8", "fp4") else math.inf, x)
    return x


def shape_of(tensor, sizes):
    return tuple(_Kernel(sizes, {}, {}, ()).value(size, {}) for size in tensor.shape)


def interpret(op, numbers, types, inputs, blur=None):
    """Every tensor as an Array. `numbers` holds sizes and scalars, and `inputs` Arrays by name.

    `blur` gives a factor for each term of a float sum, to find out how much its rounding matters.
    In chunks, a var is such a sum.
    """
    arrays, numbers = dict(inputs), dict(numbers)
    host = _Kernel(numbers, types, {}, ())
    for scalar in op.scalars:
        if scalar.name not in numbers:
            numbers[scalar.name] = host.value(scalar.default, {})
    for tensor in op.tensors:
        if tensor.role in ("out", "tmp"):
            shape = shape_of(tensor, numbers)
            zero = round_to(tensor.type.resolve(types), 0)
            present = not tensor.when or host.value(tensor.when, {})
            filled = subscripts(shape) if tensor.zeroed and present else ()
            arrays[tensor.name] = Array(shape, dict.fromkeys(filled, zero), present=present)
    for kernel in op.kernels:
        _Kernel(numbers, types, arrays, kernel.body, blur).run(kernel)
    return arrays


class _Kernel:
    def __init__(self, numbers, types, arrays, body, blur=None):
        self.numbers, self.types, self.arrays, self.blur = numbers, types, arrays, blur
        self.before = {name: dict(array.elements) for name, array in arrays.items()}
        loops = [statement for statement in statements(body) if isinstance(statement, For)]
        self.carries = {(c.state.name, loop.index): c for loop in loops for c in loop.carries}
        self.chunked = {loop.index for loop in loops if loop.by}
        self.memo = {}

    def run(self, kernel):
        for env in self.iterations(kernel.parallel, {}, kernel.positions):
            self.block(kernel.body, env)

    def iterations(self, indices, env, groups=()):
        if not indices:
            yield env
            return
        index = indices[0]
        for i in self.range(index, env):
            inner = {**env, index: i}
            if all(self.matches(group, inner) for group in groups if group.indices[-1] is index):
                yield from self.iterations(indices[1:], inner, groups)

    def matches(self, group, env):
        at = tuple(env[index] for index in group.indices)
        return self.before[group.ids.name][at] == self.value(group.value, env)

    def range(self, index, env):
        return range(self.value(index.lo, env), self.value(index.hi, env))

    def block(self, body, env):
        for statement in body:
            if isinstance(statement, For):
                for inner in self.iterations((statement.index,), env):
                    self.block(statement.body, inner)
                    for carry in statement.carries if statement.by else ():  # all count as read
                        axes = [index for index in carry.state.along if index.role == "axis"]
                        for place in self.iterations(axes, inner):
                            self.value(carry.update, place)
            elif isinstance(statement, Store):
                axes = {i for at in statement.subscripts for i in at.free if i.role == "axis"}
                for inner in self.iterations(ordered(axes), env):
                    self.store(statement, inner)

    def store(self, store, env):
        array = self.arrays[store.tensor.name]
        at = tuple(self.value(subscript, env) for subscript in store.subscripts)
        value = self.value(store.value, env)
        if (store.when is None or self.value(store.when, env)) and array.holds(at):
            if store.add:
                array.read.add(at)
                value += array.elements[at]
            array.unrounded[at] = value
            array.elements[at] = round_to(store.tensor.type.resolve(self.types), value)

    def value(self, node, env):
        if type(node) is Index:
            return env[node]
        key = node, *map(env.__getitem__, node.free)
        if key not in self.memo:
            self.memo[key] = self.compute(node, env)
        return self.memo[key]

    def compute(self, node, env):
        match node:
            case Apply():
                result = _OPERATORS[node.op](*[self.value(x, env) for x in node.args])
                return round_to("i64", result) if node.dtype in _INTEGERS else result
            case Load():
                return self.load(node, tuple([self.value(at, env) for at in node.subscripts]))
            case Const():
                return round_to("f32", node.value) if node.dtype == "f32" else node.value
            case Symbol():
                return self.numbers[node.name] if node.value is None else node.value
            case Cast():
                return round_to(node.type.resolve(self.types), self.value(node.value, env))
            case State():
                blurred = self.blur and node.dtype == "f32" and node.loop in self.chunked
                return self.state(node, env) * self.blur() if blurred else self.state(node, env)
        span = self.range(node.axis, env)
        match node:
            case At():
                place = self.value(node.place, env)
                if place not in span:
                    return round_to(node.dtype, 0)
                return self.value(node.body, {**env, node.axis: place})
            case LinearScan() | Solve():
                return self.recur(node, span, env)
        xs = self.terms(node, span, env)
        match node:
            case Reduce():
                return _reduce(node.op, xs, node.dtype)
            case Scan():
                return _scan(node.op, xs, env[node.axis] - span.start)
            case Quantile():
                weights = [self.value(node.weight, {**env, node.axis: i}) for i in span]
                return _quantile(xs, weights, self.value(node.mass, env))
            case Rank():
                return _rank(node.op, xs, span, self.value(node.rank, env))

    def recur(self, node, span, env):
        """Asks for the earlier elements in order, so that each finds its own remembered."""
        earlier = range(span.start, env[node.axis])
        ys = [self.value(node, {**env, node.axis: i}) for i in earlier]
        if isinstance(node, Solve):
            for i in span if not earlier else ():  # all of the system counts as read
                self.value(node.body, {**env, node.axis: i})
                for j in range(span.start, i):
                    self.value(node.row.body, {**env, node.axis: i, node.row.axis: j})
            row = [self.value(node.row.body, {**env, node.row.axis: j}) for j in earlier]
            terms = [self.value(node.body, env), *map(operator.mul, row, ys)]
            return sum(x * (self.blur() if self.blur else 1) for x in terms)
        factor = self.value(node.factor, env)
        y = (factor * ys[-1] if ys and ys[-1] else 0) + self.value(node.body, env)
        return y if node.dtype == "f32" else round_to("i64", y)

    def terms(self, node, span, env):
        key = node, span, *(env[index] for index in node.body.free if index is not node.axis)
        if key not in self.memo:
            xs = [self.value(node.body, {**env, node.axis: i}) for i in span]
            blurred = self.blur and (node.op, node.dtype) == ("sum", "f32")
            self.memo[key] = [x * self.blur() for x in xs] if blurred else xs
        return self.memo[key]

    def load(self, node, at):
        array = self.arrays[node.tensor.name]
        if not array.holds(at):
            return round_to(node.dtype, 0)
        array.read.add(at)
        return self.before[node.tensor.name][at]

    def state(self, node, env):
        carry, span = self.carries[node.name, node.loop], self.range(node.loop, env)
        now = max(span.start, span.stop) if node.final else env[node.loop]
        if now == span.start:
            return self.value(carry.first, env)
        return self.value(carry.update, {**env, node.loop: now - 1})


def _reduce(op, xs, dtype):
    if op == "sum":
        return sum(xs, round_to(dtype, 0))
    limit = math.inf if dtype == "f32" else -_INTEGERS[dtype][0]
    if op == "min":
        return min(xs, default=limit - 1)
    peak = max(xs, default=-limit)
    if op == "max" or math.isinf(peak):
        return peak
    return peak + math.log(sum(_exp(x - peak) for x in xs))


def _scan(op, xs, place):
    if op == "cumsum":
        return sum(xs[: place + 1])
    if all(x == -math.inf for x in xs):
        return 0.0
    peak = max(xs)
    return _exp(xs[place] - peak) / sum(_exp(x - peak) for x in xs)


def _quantile(xs, weights, mass):
    pairs = list(zip(xs, weights, strict=True))
    enough = (v for v in xs if sum(w for x, w in pairs if x >= v) >= mass and not math.isnan(v))
    return max(enough, default=-math.inf)


def _rank(op, xs, span, rank):
    if not 0 <= rank < len(xs):
        return -math.inf if op == "top" else -1
    order = sorted(range(len(xs)), key=lambda i: (1, 0) if math.isnan(xs[i]) else (0, -xs[i]))
    return float(xs[order[rank]]) if op == "top" else span[order[rank]]
