"""Random recurrences of the forms that run in chunks, however spelled, and near misses of them."""

from tests.support.fuzz.draft import Range

_STEPS = (5, 1, 4, 8, 9, 12, 17)
_SHORT = (2, 3, 1, 4, 5)
_MISSES = ("tanh({})", "max({}, -1)", "abs({})", "({0}) * sigmoid({0})")


class _Step:
    """Draws the parts of one step. Its loads lie along `loops`, and any further ones."""

    def __init__(self, draft, loops, i, d):
        self.draft, self.loops, self.i, self.d = draft, loops, i, d

    def load(self, *further, type=None):
        loops = [*self.loops, *further]
        if len(loops) > 1 and self.draft.chance(0.1):
            loops = loops[::-1]
        shape = [x.size for x in loops]
        name = self.draft.source("x", type or self.draft.float_type(), shape, "grid")
        return f"{name}[{', '.join(x.name for x in loops)}]"

    def product(self, *factors):
        factors = self.draft.shuffled([f"({x})" for x in factors if x])
        return " * ".join(factors) or "1"

    def sum(self, *terms):
        first, *others = self.draft.shuffled(terms)
        return first + "".join(f" {self.draft.pick('+', '-')} {x}" for x in others)

    def vector(self):
        """Short, so that feedback stays tame."""
        form = self.draft.pick("{} * 0.25", "{} / 4", "tanh({}) * 0.25", "sigmoid({}) - 0.5")
        return form.format(self.load(self.i))

    def decay(self, *further):
        forms = "exp(-abs({}))", "sigmoid({})", "{} * 0.5", "exp(-40 * abs({}))", "1 - sigmoid({})"
        form = self.draft.pick(*forms, "exp(where({} > 1, -inf, -0.25))", "0.75", "")
        return form.format(self.load(*further, type="f32")) if "{" in form else form

    def read(self, state):
        return f"sum({self.i.name}: {self.product(self.vector(), state)})"

    def term(self, state, columns):
        value = self.load(*columns)
        if self.draft.chance(0.45):
            value = self.sum(value, self.read(state))
        rate = f"sigmoid({self.load()})" if self.draft.chance(0.4) else ""
        return self.product(self.vector(), value, rate)

    def update(self, state, columns):
        """The lines that advance a var which is seen through sums."""
        draft, decay = self.draft, self.decay(*[self.i] * self.draft.chance(0.4))
        if draft.chance(0.5):
            draft.lines.append(f"{state} = {self.product(state, decay)}")
            decay = ""
        terms = [self.term(state, columns) for _ in range(draft.pick(1, 1, 1, 2))]
        value = self.sum(self.product(state, decay), *terms)
        if draft.chance(0.1):
            value = f"where({self.load(type='f32')} > -1, {value}, {draft.pick(state, '0')})"
        if draft.chance(0.12):
            value = draft.pick(*_MISSES).format(value)
        draft.lines.append(f"{state} = {value}")


def recurrence(kernel):
    """A matrix, at times with a normaliser or with a scan beside it."""
    draft = kernel.draft
    batch = [kernel.parallel(draft.whole(2), tiled=False)] if draft.chance(0.5) else []
    d = kernel.parallel(draft.whole(5, _SHORT), draft.chance(0.9), (4, 2, 16))
    i = draft.axis([], draft.whole(5, _SHORT), tiled=0, split=0)
    kinds = draft.pick(*[["matrix"]] * 4, ["scan"], ["matrix", "vector"], ["scan", "matrix"])
    states = {draft.fresh("state"): kind for kind in kinds}
    along = {"matrix": [i, d], "vector": [i], "scan": [d]}
    for state, kind in states.items():
        first = _Step(draft, batch, i, d).load(*along[kind]) if draft.chance(0.5) else "0"
        draft.lines.append(f"var {state} = {first}")
    with kernel.inside(_steps(draft, batch), chunked=1) as t:
        step, reads = _Step(draft, [*batch, t], i, d), []
        for state, kind in states.items():
            early = draft.chance(0.3)
            for reads_now in (early, not early):
                if reads_now:
                    reads.append(draft.fresh("v"))
                    draft.lines.append(
                        f"{reads[-1]} = {state if kind == 'scan' else step.read(state)}"
                    )
                elif kind == "scan":
                    kept = step.product(state, step.decay(*[d] * draft.chance(0.7)))
                    draft.lines.append(f"{state} = {step.sum(kept, step.load(d))}")
                else:
                    step.update(state, along[kind][1:])
        form = draft.pick("{}", "{}", "tanh({})") + draft.pick(" + {}", " / (1 + abs({}))") * (
            len(reads) > 1
        )
        kernel.store([], form.format(*reads))
    if draft.chance(0.6):
        state = draft.pick(*states)
        kernel.store([i] * (states[state] != "scan"), state)


def _steps(draft, batch):
    span = draft.whole(17, _STEPS)
    kind = draft.pick("whole", "whole", "whole", "later", "length", "offsets")
    if kind == "later":
        return Range(f"2 .. {span.size}", span.size, span.extent)
    if kind == "length":
        return Range(draft.integers(batch, -1, span.extent + 2), span.size, span.extent, False)
    return draft.offsets(batch[0], 17) if batch and kind == "offsets" else span
