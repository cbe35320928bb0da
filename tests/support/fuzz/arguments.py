"""The forms of a random spec's arguments and results, and the kernels that need such forms."""

import re
from dataclasses import replace

from tests.support.fuzz.draft import Range, room


def members(kernel):
    """A kernel over the elements of lists of any shapes."""
    draft = kernel.draft
    member = kernel.parallel(draft.whole(3), tiled=draft.chance(0.1))
    longest, sizes = draft.whole(20), draft.fresh("S")
    span = Range(f"{sizes}[{member.name}]", longest.size, longest.extent, bounded=False)
    axes = [draft.axis(kernel.scope, span)] if draft.chance(0.3) else []
    loop = axes[0] if axes else kernel.parallel(span, tiled=True)
    scope, shape = [*kernel.scope, *axes], [member.size, f"*{sizes}[e]"]
    read, updated = (
        draft.source(prefix, draft.float_type(), shape, "grid", (longest.extent,), role, True)
        for prefix, role in (("x", "in"), ("s", "inout"))
    )
    element = f"{updated}[{member.name}, {loop.name}]"
    at = ", ".join(map(kernel.make.subscript, (member, loop)))
    value = draft.name_value(f"{read}[{at}] + {element}", "exact", scope)
    if draft.chance(0.5):
        draft.pick(kernel.add, lambda: kernel.store(axes, value))()
    draft.lines.append(f"{element} = {value} + {kernel.make.of('real', scope, 1)}")


def alone(kernel):
    """A kernel with no index, whose result has rank 0."""
    draft = kernel.draft
    axis = draft.axis([], draft.whole(room([]) // 20))
    body = kernel.make.of("real", [axis], draft.pick(0, 1, 2))
    kernel.store([], f"sum({axis.name}: {body}) * 0.125")


def vary(draft):
    """Makes some tensors optional, and gives some leading dimensions. Returns the absent ones."""
    absent, tests = [], ["option", "not option"]
    if draft.chance(0.3):
        for n, source in enumerate(draft.sources):
            if draft.chance(0.3):
                draft.sources[n] = replace(source, default=" = none")
                absent += [source.name] if draft.chance(0.5) else []
                tests.append(f"given({source.name})")
        for n in range(len(draft.declarations)):
            draft.declarations[n] += f" when {draft.pick(*tests)}" if draft.chance(0.3) else ""
    firsts = [x.shape[0] for x in draft.sources if x.shape and not x.listed]
    if (firsts := [x for x in firsts if x in draft.sizes.keys() - draft.even]) and draft.chance(
        0.2
    ):
        size = draft.pick(*firsts)
        for n, source in enumerate(draft.sources):
            if source.shape[:1] == (size,) and not source.listed:
                draft.sources[n] = replace(source, shape=(f"*{size}", *source.shape[1:]))
        for n, line in enumerate(draft.declarations):
            draft.declarations[n] = re.sub(rf"\[{size}\b", f"[*{size}", line)
    return absent


def leading(count, rng):
    """Dimensions that have so many elements."""
    first = rng.choice([n for n in range(1, count + 1) if count % n == 0] or [2])
    return rng.choice([(count,), (first, count // first), () if count == 1 else (1, count)])
