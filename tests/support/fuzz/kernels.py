"""Random kernels: a `parallel` block of stores, additions, updates in place and recurrences."""

from contextlib import contextmanager

from tests.support.fuzz.draft import POINTS, TILES, Loop, Named, Range, room, steps_left
from tests.support.fuzz.expressions import Expressions

_OPTIONS = {
    "warps": (4, 1, 2, 8, 16),
    "stages": (1, 2, 3, 4),
    "group": (1, 2, 4, 8),
    "tma": (0, 1, 1),
    "persistent": (0, 1, 2),
    "programs": (1, 2, 3, 8),
}


class Kernel:
    """`scope` holds the loops around the current line, and `owners` those a store must name."""

    def __init__(self, draft, last):
        self.draft, self.last, self.make = draft, last, Expressions(draft)
        self.scope, self.owners, self.ranges, self.made, self.closing = [], [], [], [], []
        draft.lines, draft.axes, draft.values, draft.pins = [], [], [], []

    def write(self, fill):
        """The kernel's lines and its schedule's. `fill` gives it its loops and statements."""
        draft, name = self.draft, self.draft.fresh("k")
        fill(self)
        if not self.last and not self.made:
            self.store()
        draft.tmps += self.made
        if draft.chance(0.6):
            chosen = (knob for knob in _OPTIONS if draft.chance(0.5))
            draft.pins += [f"{knob} = {draft.pick(*_OPTIONS[knob])}" for knob in chosen]
        head = [f"kernel {name} {{", f"parallel {', '.join(self.ranges)} {{"]
        schedule = [f"schedule {name} {{ {', '.join(draft.pins)} }}"] if draft.pins else []
        return [*head, *draft.lines, *self.closing, "}", "}", *schedule]

    def anything(self):
        draft = self.draft
        for _ in range(draft.pick(1, 1, 2, 2, 2, 3)):
            if not self.closing:  # a store to the ids has to name every index
                draft.part(self._any_parallel)
        if draft.tmps:
            tmp = draft.tmps[-1]
            draft.name_value(self.make.read_tmp(tmp, self.scope), tmp.kind, self.scope)
        for _ in range(draft.pick(1, 1, 1, 2)):
            statements = [*[self.store] * 5, self.add, *[self.update, self.recur] * 2]
            draft.part(draft.pick(*statements))

    def _any_parallel(self):
        draft = self.draft
        tiled = draft.chance(0.6)
        most = min(room(self.scope) // 12, steps_left(self.scope) * 4 if tiled else 3)
        if len(self.scope) == 1 and draft.chance(0.2):
            self.positions(most, tiled, moves=draft.chance(0.3))
        elif len(self.scope) == 1 and draft.chance(0.15):
            self.owners = []
            self.parallel(draft.offsets(self.scope[0], most), tiled)
        else:
            self.parallel(draft.range(self.scope if draft.chance(0.4) else [], most), tiled)

    def parallel(self, span, tiled, tiles=TILES):
        loop, text = self.draft.loop("parallel", span, self.scope, tiled, tiles)
        self.ranges.append(text)
        return self._enter(loop)

    def positions(self, most, tiled, moves=False):
        """The places where some ids equal the first index. It may move them on to the next."""
        draft, value = self.draft, self.scope[0]
        tmps = [x for x in draft.tmps if x.kind == "integer" and len(x.loops) <= 2]
        tmps = [x for x in tmps if room(x.loops) * max(most, 8) >= POINTS]
        moves = moves and not tmps
        if tmps:
            ids, spans = tmps[-1].name, [Range("", x.size, x.extent) for x in tmps[-1].loops]
        else:
            spans = [draft.whole(most), *([draft.whole(3)] if draft.chance(0.4) else [])]
            shape, role = [span.size for span in spans], "inout" if moves else "in"
            type = draft.pick("i32", "i64")
            ids = draft.source("ids", type, shape, "integers", (-1, value.extent), role)
        self.owners = []
        steps = [-(-span.extent // (8 if tiled else 2)) or 1 for span in spans]
        loops = [
            self._enter(Loop(draft.fresh("p"), "parallel", span.size, span.extent, count, 4))
            for span, count in zip(spans, steps, strict=True)
        ]
        names = ", ".join(loop.name for loop in loops)
        by = f" by {draft.pick(4, 2, 16, 'auto')}" if tiled else ""
        self.ranges.append(
            f"{f'({names})' if loops[1:] else names} in positions({ids}, {value.name}){by}"
        )
        self.closing += [f"{ids}[{names}] = {value.name} + 1"] if moves else []
        return loops

    def _enter(self, loop):
        self.scope, self.owners = [*self.scope, loop], [*self.owners, loop]
        return loop

    @contextmanager
    def inside(self, span, chunked=0.0):
        """The block of a `for`. `chunked` is the probability that it has a `by`."""
        draft = self.draft
        outside = self.scope, self.owners, list(draft.axes), list(draft.values)
        loop, text = draft.loop("for", span, self.scope, tiled=False)
        if chunked and draft.chance(chunked):
            text += f" by {draft.pick(4, 4, 2, 8, 16)}"
            text += draft.pick("", "", "", " split 2", " split 4", " split auto")
        draft.lines.append(f"for {text} {{")
        yield self._enter(loop)
        draft.lines.append("}")
        self.scope, self.owners, draft.axes, draft.values = outside

    def _short_range(self, scope):
        most = min(4, room(scope), steps_left(scope))
        return self.draft.range(self.scope if self.draft.chance(0.4) else [], most)

    def _stored_axes(self, most=2):
        axes = []
        for _ in range(min(most, self.draft.pick(0, 1, 1, 1, 2)) if len(self.scope) < 3 else 0):
            if room([*self.scope, *axes]) >= 8:
                axes.append(self.draft.axis([*self.scope, *axes], split=0.1))
        return axes

    def _when(self, scope):
        return f" when {self.make.of('boolean', scope, 1)}" if self.draft.chance(0.12) else ""

    def _target(self, loop):
        """A subscript that takes different values of the loop to different places."""
        draft, i = self.draft, loop.name
        if not draft.chance(0.1):
            return i
        if draft.chance(0.3) and loop.role == "parallel":
            # Shifted, so that a read outside the table, which gives 0, is a dropped write.
            return f"{draft.source('order', 'i32', [loop.size], 'shuffle')}[{i}] - 1"
        return draft.pick(f"{i} + 1", f"{i} - 1", f"{loop.size} - 1 - {i}", f"{i} * 4294967296")

    def store(self, axes=None, value=None, kind="real", owners=None):
        """Stores `value`, or else anything, in a new tensor."""
        draft = self.draft
        axes = self._stored_axes() if axes is None else axes
        scope, loops = [*self.scope, *axes], [*(owners or self.owners), *axes]
        loops = draft.shuffled(loops) if draft.chance(0.5) else loops
        is_tmp = not self.last and not self.made
        if value is None:
            others = [] if is_tmp else ["boolean", "wide"]
            kind = draft.pick(*["real"] * 6, *["exact", "integer", "integer"] * 2, *others)
            value = self.make.of(kind, scope, draft.pick(1, 2, 2, 3) if kind == "real" else 2)
        if kind in ("integer", "wide"):
            type = draft.pick("i32", "i32", "i64", "i8", "i4", "u4")
        elif kind == "real" and is_tmp:
            type = "f32"  # rounding could go either way, which a later kernel would amplify
        else:
            type = "bool" if kind == "boolean" else draft.float_type()
        name, zeroed = draft.fresh("t" if is_tmp else "y"), is_tmp or draft.chance(0.3)
        type = draft.fitting(type, [loop.size for loop in loops])
        sizes = draft.shape(type, [loop.size for loop in loops])
        shape = f"[{', '.join(sizes)}]{' = 0' if zeroed else ''}"
        draft.declarations.append(f"{'tmp' if is_tmp else 'out'} {name}: {type}{shape}")
        self.made += [Named(name, kind, tuple(loops))] if is_tmp else []
        line = f"{name}[{', '.join(map(self._target, loops))}] = {value}{self._when(scope)}"
        draft.lines.append(line)

    def add(self):
        draft = self.draft
        axes = self._stored_axes(1)
        scope, kind = [*self.scope, *axes], draft.pick("real", "real", "integer")
        loop, type = draft.pick(*self.scope), "f32" if kind == "real" else "i32"
        span = draft.whole(8)
        gathered = draft.integers([loop], -1, span.extent) if draft.chance(0.6) else None
        subscripts = [gathered or f"{loop.name} // 2", *(axis.name for axis in axes)]
        shape = [span.size, *(axis.size for axis in axes)]
        if draft.chance(0.3):
            fill = "grid" if kind == "real" else "integers"
            name = draft.source("s", type, shape, fill, (-5, 5), role="inout")
        else:
            name = draft.fresh("y")
            draft.declarations.append(f"out {name}: {type}[{', '.join(shape)}] = 0")
        value = self.make.of(kind, scope, draft.pick(0, 1, 2))
        draft.lines.append(f"{name}[{', '.join(subscripts)}] += {value}{self._when(scope)}")

    def update(self, axes=None):
        """Reads an `inout` and overwrites it, at times in a loop. The old value may live on."""
        draft = self.draft
        axes = self._stored_axes(1) if axes is None else axes
        scope, loops = [*self.scope, *axes], [*self.owners, *axes]
        name = draft.source(
            "s",
            draft.float_type(),
            [x.size for x in loops],
            "grid",
            role="inout",
            listed=draft.chance(0.1),
        )
        at = [loop.name for loop in loops]
        element, outermost = f"{name}[{', '.join(at)}]", self.scope[-1].role != "for"
        if axes and outermost and draft.chance(0.3):
            at[-1] = draft.pick(f"{axes[-1].size} - 1 - {at[-1]}", f"{at[-1]} - 1", "0")
        old = draft.name_value(f"{name}[{', '.join(at)}]", "exact", scope)
        kept = f"{old} * 0.5"
        if axes and draft.chance(0.4):
            kept += f" - {draft.pick('sum', 'cumsum')}({axes[-1].name}: {old}) * 0.125"
        if outermost and draft.chance(0.4):
            with self.inside(self._short_range(scope), chunked=0.4):
                self._overwrite(element, kept, axes)
        else:
            self._overwrite(element, kept, axes)
        if draft.chance(0.4):
            self.store(axes, f"{old} + {self.make.of('real', scope, 1)}")

    def _overwrite(self, element, kept, axes):
        scope = [*self.scope, *axes]
        value = f"{kept} + {self.make.of('real', scope, self.draft.pick(0, 1))}"
        self.draft.lines.append(f"{element} = {value}{self._when(scope)}")

    def recur(self, axes=None):
        """A `for` that carries one or two vars, along `axes` at most."""
        draft = self.draft
        axes = [x for x in (self._stored_axes() if axes is None else axes) if x.bounded]
        along = [*self.scope, *axes]
        kinds = draft.pick(["real"], ["real"], ["real", "real"], ["real", "integer"])
        states = [Named(draft.fresh("state"), kind, tuple(along)) for kind in kinds]
        for state in states:
            first = self.make.of(state.kind, along) if draft.chance(0.5) else "0"
            draft.lines.append(f"var {state.name} = {first}")
        draft.values += states
        with self.inside(self._short_range(along), chunked=0.4):
            self._step(states, axes)
        self.store(axes, " - ".join(state.name for state in states))

    def _step(self, states, axes):
        draft, scope = self.draft, [*self.scope, *axes]
        if draft.chance(0.4):
            self.store(axes, f"{draft.pick(*states).name} + {self.make.of('real', scope)}")
        if draft.chance(0.25):
            draft.part(self.update, axes)
        if len(self.scope) < 4 and room(scope) > 12 and draft.chance(0.15):
            draft.part(self.recur, axes)
        for state in states:
            step = self.make.of(state.kind, scope, draft.pick(0, 1, 2))
            if state.kind == "integer":
                draft.lines.append(f"{state.name} = ({state.name} * 3 + {step}) % 7")
            else:
                draft.lines.append(
                    f"{state.name} = {draft.pick(*states).name} * 0.5 + tanh({step})"
                )
