"""A random spec while it is being written: its sizes, tensors, and the names in scope."""

import math
import random
from dataclasses import dataclass

# The most iterations of any nest of loops, which keeps the scalar interpreter quick.
WORK = 4000
_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 19, 20, 32, 33, 40, 70)


@dataclass(frozen=True)
class Loop:
    """An index. Its values lie in or near `0 .. size`, where `size` is a name."""

    name: str
    size: str
    role: str


@dataclass(frozen=True)
class Source:
    """An input. `fill` is "grid", "flags", "offsets", "shuffle" or "integers", with `limits`."""

    name: str
    role: str
    type: str
    shape: tuple
    fill: str
    limits: tuple = ()
    listed: bool = False


@dataclass(frozen=True)
class Named:
    """A value or a `tmp`. `kind` is "real", "exact" or "integer"; `loops` are what it may use."""

    name: str
    kind: str
    loops: tuple


class Draft:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sizes, self.sources, self.declarations = {}, [], []
        self.lines, self.axes, self.values, self.tmps = [], [], [], []
        self.unbounded = set()  # the loops with loaded bounds, which no var may lie along
        self.counts = {}
        self.narrow = self.pick(None, None, None, None, "f16", "bf16", "fp8")
        self.generic = self.narrow in ("f16", "bf16") and self.chance(0.4)
        self.may_be_empty = self.chance(0.1)
        self.one_tile = self.pick(None, None, None, 4, 16)  # a compiler may confuse equal tiles

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def some(self, items, most):
        """One or more of `items`, if there are any, in any order."""
        count = max(self.random.randint(1, most), self.random.randint(1, most))
        return self.random.sample(list(items), min(len(items), count))

    def fresh(self, prefix):
        self.counts[prefix] = self.counts.get(prefix, 0) + 1
        return f"{prefix}{self.counts[prefix]}"

    def room(self, scope):
        """How long one more loop inside `scope` may be."""
        return WORK // math.prod(max(1, self.sizes[loop.size]) for loop in scope)

    def size(self, most):
        old = [name for name, value in self.sizes.items() if value <= most]
        if old and self.chance(0.25):
            return self.pick(*old)
        name = self.fresh("N")
        value = self.pick(*(n for n in _SIZES if n <= max(2, most)))
        self.sizes[name] = 0 if self.may_be_empty and self.chance(0.3) else value
        return name

    def float_type(self):
        if self.narrow and self.chance(0.7):
            return "X" if self.generic else self.narrow
        return "f32"

    def source(self, prefix, type, shape, fill, limits=(), role="in", listed=False):
        """The name of a new input."""
        source = Source(self.fresh(prefix), role, type, tuple(shape), fill, limits, listed)
        self.sources.append(source)
        return source.name

    def integers(self, loops, lo, hi):
        """A load, along `loops`, of new integers from `lo` to `hi`, both included."""
        type = self.pick("i32", "i32", "i64", "i8", "u8" if lo >= 0 else "i32")
        name = self.source("n", type, [x.size for x in loops] or ["1"], "integers", (lo, hi))
        return f"{name}[{', '.join(x.name for x in loops) or 0}]"

    def offsets(self, loop, size):
        """A loaded range for each value of `loop`. They lie side by side within `0 .. size`."""
        shape, limits = [f"{loop.size} + 1"], (0, self.sizes[size])
        name = self.source("off", self.pick("i32", "i64"), shape, "offsets", limits)
        return f"{name}[{loop.name}] .. {name}[{loop.name} + 1]"

    def range(self, scope, most):
        """The text of a range that may use the loops in `scope`, and the size that bounds it."""
        outer = [loop for loop in scope if loop.role != "axis"]
        size = self.size(most)
        if not outer or self.chance(0.6):
            return self.pick(*[size] * 5, f"1 .. {size}", f"{size} - 1"), size
        loop = self.pick(*outer)
        i, kind = loop.name, self.pick("causal", "causal", "window", "chunk", "offsets", "length")
        if kind == "causal" and self.sizes[loop.size] <= most:
            return self.pick(f"{i} + 1", f"{i} + 1", i, f"{i} .. {loop.size}"), loop.size
        if kind == "window":
            return f"{i} - 2 .. {i} + 1", loop.size
        if kind == "chunk":
            return f"{i} * 4 .. min({i} * 4 + 4, {size})", size
        if kind == "offsets":
            return self.offsets(loop, size), size
        return self.integers([loop], 0, self.sizes[size]), size

    def tiling(self):
        return f" by {self.one_tile or self.pick('auto', 'auto', 2, 4, 8, 16, 16, 32)}"

    def axis(self, scope, reduced=True):
        """Declares an axis in the current block."""
        text, size = self.range(scope, self.room(scope))
        if self.chance(0.5):
            text += self.tiling()
            text += f" split {self.pick('auto', 2, 4)}" if reduced and self.chance(0.3) else ""
        axis = Loop(self.fresh("a"), size, "axis")
        self.note_range(axis, text)
        self.lines.append(f"axis {axis.name} in {text}")
        self.axes.append(axis)
        return axis

    def note_range(self, loop, text):
        if "[" in text or self.unbounded.intersection(text.split()):
            self.unbounded.add(loop.name)

    def name_value(self, text, kind, scope):
        name = self.fresh("v")
        self.lines.append(f"{name} = {text}")
        self.values.append(Named(name, kind, tuple(scope)))
        return name
