"""A random spec while it is being drawn: its sizes, tensors and loops, and the names in scope.

Hypothesis shrinks each draw towards 0, so the first option of every choice is the simplest.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache

from hypothesis import strategies as st

# The most that a nest of loops may have: of elements, which the scalar interpreter visits one by
# one; of steps, which Triton's interpreter does; and of lanes in a tile, which a GPU must hold.
POINTS, STEPS, LANES = 1500, 20, 16384
SIZES = (2, 3, 1, 4, 5, 7, 8, 9, 12, 16, 17, 20, 32, 33, 40, 64, 70)
TILES = (4, 2, 8, 16, 16, 32, 64)


@dataclass(frozen=True)
class Loop:
    """An index with up to `extent` values, which lie in or near `0 .. size`."""

    name: str
    role: str
    size: str
    extent: int
    steps: int
    lanes: int
    bounded: bool = True  # the sizes bound its length, so a var may lie along it


@dataclass(frozen=True)
class Range:
    text: str
    size: str
    extent: int
    bounded: bool = True


@dataclass(frozen=True)
class Source:
    """An input. `fill` is grid, flags, offsets, shuffle, powers or integers, with `limits`."""

    name: str
    role: str
    type: str
    shape: tuple
    fill: str
    limits: tuple = ()
    listed: bool = False
    default: str = ""


@dataclass(frozen=True)
class Named:
    """A value or a `tmp`. `kind` is "real", "exact" or "integer"; `loops` are what it may use."""

    name: str
    kind: str
    loops: tuple


_below = cache(lambda count: st.integers(0, count - 1))


@st.composite
def _pending(draw, draft):
    draft.draw = draw
    return draft.pending()


class Draft:
    def __init__(self, draw):
        self.draw, self.pending, self._part = draw, None, _pending(self)
        self.sizes, self.sources, self.declarations, self.tmps = {}, [], [], []
        self.lines, self.axes, self.values, self.pins = [], [], [], []  # of the current kernel
        self.counts = Counter()
        self.narrow = self.pick(None, None, None, None, "f16", "bf16", "bf16", "fp8", "fp4")
        self.generic = self.narrow in ("f16", "bf16", "fp4") and self.chance(0.3)
        self.even = set()  # the sizes that tensors of 4 bits end with
        self.may_be_empty = self.chance(0.12)
        self.one_tile = self.pick(None, None, None, 4, 16)  # a compiler may confuse equal tiles

    def below(self, count):
        return self.draw(_below(count)) if count > 1 else 0

    def chance(self, probability):
        return self.below(64) >= 64 - round(64 * probability)

    def pick(self, *options):
        return options[self.below(len(options))]

    def shuffled(self, items, count=None):
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in left[:count]]

    def part(self, function, *arguments):
        """Makes the draws of a call one unit, which shrinking can clear, or swap for one inside."""
        self.pending = lambda: function(*arguments)
        return self.draw(self._part)

    def fresh(self, prefix):
        self.counts[prefix] += 1
        return f"{prefix}{self.counts[prefix]}"

    def size(self, most, options=SIZES):
        """The name of a size, new or not."""
        old = [name for name, value in self.sizes.items() if value <= most]
        if old and options is SIZES and self.chance(0.25):
            return self.pick(*old)
        name = self.fresh("N")
        value = self.pick(*(n for n in options if n <= max(options[0], most)))
        self.sizes[name] = 0 if self.may_be_empty and self.chance(0.25) else value
        return name

    def whole(self, most, options=SIZES):
        size = self.size(most, options)
        return Range(size, size, self.sizes[size])

    def float_type(self):
        if self.narrow and self.chance(0.8):
            return "X" if self.generic else self.narrow
        return "f32"

    def is_packed(self, type):
        return (self.narrow if type == "X" else type) in ("fp4", "i4", "u4")

    def fitting(self, type, sizes):
        """The type, or a wider one if the shape has no last dimension to pack along."""
        if self.is_packed(type) and (not sizes or "*" in sizes[-1]):
            return "i8" if type in ("i4", "u4") else "f32"
        return type

    def shape(self, type, sizes):
        """With a last dimension that is even, if the type may have 4 bits."""
        if not self.is_packed(type):
            return tuple(sizes)
        if self.sizes.get(sizes[-1], 1) % 2:
            return (*sizes[:-1], f"2 * cdiv({sizes[-1]}, 2)")
        self.even.add(sizes[-1])
        return tuple(sizes)

    def source(self, prefix, type, shape, fill, limits=(), role="in", listed=False):
        """The name of a new input."""
        type = self.fitting(type, shape[listed:])
        source = Source(
            self.fresh(prefix), role, type, self.shape(type, shape), fill, limits, listed
        )
        self.sources.append(source)
        return source.name

    def integers(self, loops, lo, hi):
        """A load, along `loops`, of new integers from `lo` to `hi`, both included."""
        type = self.pick("i32", "i32", "i64", "i8", "u8" if lo >= 0 else "i32")
        if hi < 8 and self.chance(0.15):
            type = "u4" if lo >= 0 else "i4"
        name = self.source("n", type, [x.size for x in loops] or ["1"], "integers", (lo, hi))
        return f"{name}[{', '.join(x.name for x in loops) or 0}]"

    def offsets(self, loop, most):
        """A loaded range for each value of `loop`. They lie side by side."""
        span = self.whole(most)
        shape, limits = [f"{loop.size} + 1"], (0, span.extent)
        name = self.source("off", self.pick("i32", "i64"), shape, "offsets", limits)
        text = f"{name}[{loop.name}] .. {name}[{loop.name} + 1]"
        return Range(text, span.size, span.extent, bounded=False)

    def range(self, scope, most):
        """A range of up to `most` values, which may depend on the loops in `scope`."""
        outer = [loop for loop in scope if loop.role != "axis"]
        if outer and self.chance(0.4):
            return self.ragged(self.pick(*outer), most)
        span = self.whole(most)
        form = self.pick(*["{0}"] * 11, "1 .. {0}", "1 .. {0}", "{0} - 1", "{0} - 1", _WIDE_BOUND)
        return Range(form.format(span.size), span.size, span.extent)

    def ragged(self, loop, most):
        i, kind = loop.name, self.pick("causal", "causal", "window", "chunk", "offsets", "length")
        if kind == "causal" and loop.extent <= most:
            optional = f"where(option, {i} + 1, {loop.size})"
            text = self.pick(f"{i} + 1", f"{i} + 1", i, f"{i} .. {loop.size}", optional)
            return Range(text, loop.size, loop.extent, loop.bounded)
        if kind == "window":
            return Range(f"{i} - 2 .. {i} + 1", loop.size, 3, loop.bounded)
        if kind == "offsets":
            return self.offsets(loop, most)
        span = self.whole(most)
        if kind == "chunk":
            return Range(f"{i} * 4 .. min({i} * 4 + 4, {span.size})", span.size, 4, loop.bounded)
        length = self.integers([loop], 0, span.extent)
        if self.chance(0.3):
            return Range(f"min({length}, {span.size})", span.size, span.extent)
        return Range(length, span.size, span.extent, bounded=False)

    def loop(self, role, span, scope, tiled, tiles=TILES):
        """A new index, and its declaration. Its tile is set by `by`, a schedule, or heuristics."""
        name, by = self.fresh({"axis": "a", "parallel": "p", "for": "c"}[role]), ""
        lanes = 1 << span.extent.bit_length() if role == "axis" else 1
        if tiled:
            lanes = self.one_tile or self.pick(*tiles)
            while lanes > 2 and lanes * math.prod(x.lanes for x in scope) > LANES:
                lanes //= 2
            while span.extent > lanes * max(1, steps_left(scope)):
                lanes *= 2
            how = self.pick("by", "by", "auto", "pinned")
            by = f" by {lanes if how == 'by' else 'auto'}"
            self.pins += [f"tile {name} = {lanes}"] if how == "pinned" else []
        steps = max(1, -(-span.extent // lanes))
        loop = Loop(name, role, span.size, span.extent, steps, lanes, span.bounded)
        return loop, f"{name} in {span.text}{by}"

    def axis(self, scope, span=None, tiled=0.5, split=0.3, tiles=TILES):
        """Declares an axis in the current block. `tiled` and `split` are probabilities."""
        span = span or self.range(scope, room(scope))
        axis, text = self.loop("axis", span, scope, self.chance(tiled), tiles)
        if " by " in text and self.chance(split):
            text += f" split {self.pick(2, 'auto', 4)}"
            if text.endswith("auto") and self.chance(0.6):
                self.pins.append(f"split {axis.name} = {self.pick(1, 2, 4)}")
        self.lines.append(f"axis {text}")
        self.axes.append(axis)
        return axis

    def name_value(self, text, kind, scope):
        name = self.fresh("v")
        self.lines.append(f"{name} = {text}")
        self.values.append(Named(name, kind, tuple(scope)))
        return name


_WIDE_BOUND = "min({0} * 1073741824 * 3, {0})"


def room(scope):
    """How long one more loop inside `scope` may be."""
    return POINTS // math.prod(max(1, loop.extent) for loop in scope)


def steps_left(scope):
    return STEPS // math.prod(loop.steps for loop in scope)
