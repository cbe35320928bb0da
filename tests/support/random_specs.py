"""Seeded random specs that cover the language, at sizes small enough to interpret."""

import re
from dataclasses import dataclass

from tests.support.draft import Draft, Loop, Named
from tests.support.expressions import Expressions

_MOST_PROGRAMS = 24


@dataclass(frozen=True)
class RandomSpec:
    """`narrow` is the one type below f32 that it uses, if any. `sizes` includes the consts."""

    seed: int | str
    text: str
    sizes: dict
    sources: list
    narrow: str | None


def random_spec(seed):
    draft = Draft(seed)
    count = draft.pick(1, 1, 1, 1, 2, 2, 3)
    kernels = [_Kernel(draft, last=n == count - 1).write() for n in range(count)]
    lines = [
        "op fuzz {",
        *_declarations(draft, "\n".join(sum(kernels, []))),
        *sum(kernels, []),
        "}",
    ]
    depth, text = 0, ""
    for line in lines:
        depth -= line == "}"
        text += f"{'  ' * depth}{line}\n"
        depth += line.endswith("{")
    return RandomSpec(seed, text, draft.sizes, draft.sources, draft.narrow)


def _declarations(draft, body):
    if not draft.sources or (draft.generic and all(x.type != "X" for x in draft.sources)):
        draft.source("x", "X" if draft.generic else "f32", ["1"], "grid")
    dims = {size.split()[0] for source in draft.sources for size in source.shape}
    lines = [f"const {name} = {n}" for name, n in draft.sizes.items() if name not in dims]
    lines += ["const HALF = 0.5"] if "HALF" in body else []
    lines += [f"type X = f32 | {draft.narrow}"] if draft.generic else []
    if dynamic := [name for name in draft.sizes if name in dims and draft.chance(0.4)]:
        lines.append(f"dynamic {', '.join(dynamic)}")
    for x in draft.sources:
        shape = ", ".join(x.shape)
        shape = shape.replace(", ", "][", 1) if x.listed else shape
        lines.append(f"{x.role} {x.name}: {x.type}[{shape}]")
    lines += ["in gain: f32 = 0.75"] if "gain" in body else []
    lines += draft.declarations
    lines += ["def blend(p, q) = p * 0.75 + tanh(q)"] if "blend" in body else []
    if re.search(r"\bsum\(", body) and draft.chance(0.15):
        lines.append(f"precision dot = {draft.pick('ieee', 'tf32x3', 'bf16x3')}")
    return lines


class _Kernel:
    """`scope` holds the loops around the current line, and `owners` those a store must name."""

    def __init__(self, draft, last):
        self.draft, self.last, self.make = draft, last, Expressions(draft)
        self.scope, self.owners, self.made = [], [], []
        self.programs = 1
        draft.lines, draft.axes, draft.values = [], [], []

    def write(self):
        draft = self.draft
        ranges = [self.parallel_range() for _ in range(draft.pick(1, 1, 2, 2, 2, 3))]
        if draft.tmps:
            tmp = draft.tmps[-1]
            draft.name_value(self.make.read_tmp(tmp, self.scope), tmp.kind, self.scope)
        if draft.chance(0.25):
            self.loop([draft.axis(self.scope, reduced=False)] if draft.chance(0.6) else [])
        else:
            for _ in range(draft.pick(1, 1, 1, 2)):
                draft.pick(*[self.store] * 5, self.add, self.update)()
        if not self.last and not self.made:
            self.store()
        draft.tmps += self.made
        head = [f"kernel {draft.fresh('k')} {{", f"parallel {', '.join(ranges)} {{"]
        return [*head, *draft.lines, "}", "}"]

    def parallel_range(self):
        draft = self.draft
        tiled = draft.chance(0.6)
        most = min(
            draft.room(self.scope) // 12, _MOST_PROGRAMS // self.programs * (4 if tiled else 1)
        )
        by = draft.tiling() if tiled else ""
        if len(self.scope) == 1 and draft.chance(0.2):
            return self.positions(most) + by
        if len(self.scope) == 1 and draft.chance(0.15):
            size = draft.size(most)
            text, self.owners = draft.offsets(self.scope[0], size), []
        else:
            text, size = draft.range(self.scope if draft.chance(0.3) else [], most)
        self.programs *= max(1, draft.sizes[size] // (4 if tiled else 1))
        draft.note_range(loop := self.enter("p", size, "parallel"), text)
        return f"{loop.name} in {text}{by}"

    def positions(self, most):
        draft, value = self.draft, self.scope[0]
        tmps = [x for x in draft.tmps if x.kind == "integer" and len(x.loops) <= 2]
        if tmps:
            ids, sizes = tmps[-1].name, [loop.size for loop in tmps[-1].loops]
        else:
            sizes = [draft.size(most), *([draft.size(3)] if draft.chance(0.5) else [])]
            limits = -1, draft.sizes[value.size]
            ids = draft.source("ids", draft.pick("i32", "i64"), sizes, "integers", limits)
        self.owners = []
        names = ", ".join(self.enter("p", size, "parallel").name for size in sizes)
        return f"{f'({names})' if len(sizes) > 1 else names} in positions({ids}, {value.name})"

    def enter(self, prefix, size, role):
        loop = Loop(self.draft.fresh(prefix), size, role)
        self.scope, self.owners = [*self.scope, loop], [*self.owners, loop]
        return loop

    def stored_axes(self):
        axes = []
        for _ in range(self.draft.pick(0, 1, 1, 1, 2) if len(self.scope) < 3 else 0):
            if self.draft.room([*self.scope, *axes]) >= 8:
                axes.append(self.draft.axis([*self.scope, *axes], reduced=False))
        return axes

    def when(self, scope):
        return f" when {self.make.boolean(scope, 1)}" if self.draft.chance(0.15) else ""

    def target(self, loop):
        """A subscript that takes different values of the loop to different places."""
        draft, i = self.draft, loop.name
        if draft.chance(0.85):
            return i
        if draft.chance(0.3) and loop.role == "parallel":
            # Shifted, so that a read outside the table, which gives 0, is a dropped write.
            return f"{draft.source('order', 'i32', [loop.size], 'shuffle')}[{i}] - 1"
        return draft.pick(f"{i} + 1", f"{i} - 1", f"{loop.size} - 1 - {i}")

    def store(self, axes=None, value=None):
        draft = self.draft
        axes = self.stored_axes() if axes is None else axes
        scope, loops = [*self.scope, *axes], [*self.owners, *axes]
        draft.random.shuffle(loops)
        kind = "real" if value else draft.pick(*["real"] * 6, "exact", "integer", "boolean")
        is_tmp = not self.last and not self.made
        kind = "integer" if is_tmp and kind == "boolean" else kind
        value = value or self.make.of(kind, scope, draft.pick(1, 2, 2, 3) if kind == "real" else 2)
        type = {"integer": draft.pick("i32", "i32", "i64", "i8"), "boolean": "bool"}.get(kind)
        # Rounding an inexact value could go either way, which a later kernel would amplify.
        type = type or ("f32" if is_tmp and kind == "real" else draft.float_type())
        name, zeroed = draft.fresh("t" if is_tmp else "y"), is_tmp or draft.chance(0.3)
        shape = f"[{', '.join(loop.size for loop in loops)}]{' = 0' if zeroed else ''}"
        draft.declarations.append(f"{'tmp' if is_tmp else 'out'} {name}: {type}{shape}")
        self.made += [Named(name, kind, tuple(loops))] if is_tmp else []
        line = f"{name}[{', '.join(map(self.target, loops))}] = {value}{self.when(scope)}"
        draft.lines.append(line)

    def add(self):
        draft = self.draft
        axes = self.stored_axes()[:1]
        scope, kind = [*self.scope, *axes], draft.pick("real", "real", "integer")
        loop, type = draft.pick(*self.scope), "f32" if kind == "real" else "i32"
        size = draft.size(8)
        gathered = draft.integers([loop], -1, draft.sizes[size]) if draft.chance(0.6) else None
        subscripts = [gathered or f"{loop.name} // 2", *(axis.name for axis in axes)]
        shape = [size, *(axis.size for axis in axes)]
        if draft.chance(0.3):
            fill = "grid" if kind == "real" else "integers"
            name = draft.source("s", type, shape, fill, (-5, 5), role="inout")
        else:
            name = draft.fresh("y")
            draft.declarations.append(f"out {name}: {type}[{', '.join(shape)}] = 0")
        value = self.make.of(kind, scope, draft.pick(0, 1, 2))
        draft.lines.append(f"{name}[{', '.join(subscripts)}] += {value}{self.when(scope)}")

    def update(self):
        """Reads an `inout` and overwrites it, and at times uses the old value afterwards."""
        draft = self.draft
        axes = self.stored_axes()[:1]
        scope, loops = [*self.scope, *axes], [*self.owners, *axes]
        shape = [loop.size for loop in loops]
        name = draft.source("s", draft.float_type(), shape, "grid", role="inout")
        element = f"{name}[{', '.join(loop.name for loop in loops)}]"
        old = draft.name_value(element, "exact", scope)
        value = f"{old} * 0.5 + {self.make.real(scope, 1)}"
        if axes and draft.chance(0.5):
            value += f" - sum({axes[0].name}: {old}) * 0.125"
        draft.lines.append(f"{element} = {value}{self.when(scope)}")
        if draft.chance(0.4):
            self.store(axes, f"{old} + {self.make.real(scope, 1)}")

    def loop(self, axes):
        """A `for` that carries one or two vars, along `axes` at most."""
        axes = [axis for axis in axes if axis.name not in self.draft.unbounded]
        draft, along = self.draft, [*self.scope, *axes]
        states = [draft.fresh("state") for _ in range(draft.pick(1, 1, 2))]
        for state in states:
            first = self.make.real(along, 0) if draft.chance(0.5) else "0"
            draft.lines.append(f"var {state} = {first}")
        draft.values += [Named(state, "real", tuple(along)) for state in states]
        outside = self.scope, self.owners, list(draft.axes), list(draft.values)
        text, size = draft.range(self.scope if draft.chance(0.5) else [], min(5, draft.room(along)))
        draft.lines.append(f"for {self.enter('c', size, 'for').name} in {text} {{")
        if draft.chance(0.5):
            self.store(axes, f"{draft.pick(*states)} + {self.make.real([*self.scope, *axes], 0)}")
        if len(self.scope) < 4 and draft.room([*self.scope, *axes]) > 12 and draft.chance(0.15):
            self.loop(axes)
        for state in states:
            step = self.make.real([*self.scope, *axes], draft.pick(0, 1, 2))
            draft.lines.append(f"{state} = {draft.pick(*states)} * 0.5 + tanh({step})")
        draft.lines.append("}")
        self.scope, self.owners, draft.axes, draft.values = outside
        self.store(axes, " - ".join(states))
