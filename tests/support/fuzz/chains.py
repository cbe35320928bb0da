"""Random kernels with the shapes that the fast paths look for: products, and chains of them."""

from tests.support.fuzz.draft import Range

_TILES = (16, 16, 32, 64, 64, 8)
_SHORT = (2, 3, 1, 4, 8, 8)  # a multiple of 8 suits the copy engine in any type
_MEDIUM = (3, 1, 5, 8, 8, 16, 16, 17, 20)
_LONG = (3, 8, 16, 17, 24, 32, 33, 40)


def _batch(kernel, probability=0.3):
    draft = kernel.draft
    return [kernel.parallel(draft.whole(2), tiled=False)] if draft.chance(probability) else []


def _operand(kernel, *loops, type=None):
    """Most often a plain rectangle, which runs along either of its last two loops."""
    draft = kernel.draft
    if type is None and draft.chance(0.2):
        return kernel.make.load(loops)
    loops = [*loops[:-2], *draft.shuffled(loops[-2:])]
    fill = ("integers", (-5, 6)) if type == "i8" else ("grid",)
    name = draft.source("x", type or draft.float_type(), [x.size for x in loops], *fill)
    return f"{name}[{', '.join(x.name for x in loops)}]"


def _dot(kernel, axis, left, right, type=None):
    a, b = (_operand(kernel, *side, axis, type=type) for side in (left, right))
    return f"sum({axis.name}: {a} * {b})"


def _chunks(draft):
    """The range of the chunks of a length, and a function from a chunk to its own range."""
    width = draft.pick(4, 16, 8)
    length = draft.whole(2 * width + 3, (width + 1, width, 2 * width, 1, 2 * width + 3))
    count = f"cdiv({length.size}, {width})"

    def rows(chunk):
        start = f"{chunk.name} * {width}"
        return Range(f"{start} .. min({start} + {width}, {length.size})", length.size, width)

    return Range(count, count, -(-length.extent // width)), rows


def _finish(kernel, axes, value, owners=None):
    """Stores a value, at times with something more done to it."""
    draft, scope = kernel.draft, [*kernel.scope, *axes]
    if draft.chance(0.25):
        value = f"{value} {draft.pick('+', '*')} {kernel.make.of('real', scope)}"
    kernel.store(axes, value, owners=owners)


def product(kernel):
    """A matrix product: batched, grouped by ids, split, of integers, or rounded and used again."""
    draft = kernel.draft
    batch = _batch(kernel, 0.4)
    if batch and draft.chance(0.5):
        rows = kernel.positions(12, tiled=True)
    else:
        rows = [*batch, kernel.parallel(draft.whole(20, _MEDIUM), True, _TILES)]
    columns = [*batch, kernel.parallel(draft.whole(20, _MEDIUM), True, _TILES)]
    k = draft.axis(kernel.scope, draft.whole(24, _LONG), tiled=0.8, tiles=_TILES)
    kind = draft.pick("plain", "plain", "two", "rounded", "rounded", "integers")
    if kind == "integers":
        return kernel.store([], _dot(kernel, k, rows, columns, "i8"), "integer")
    value = _dot(kernel, k, rows, columns)
    if kind == "two":
        value = f"({value} {draft.pick('+', '-', '* 0.125 *')} {_dot(kernel, k, rows, columns)})"
    if kind == "rounded":
        value = f"silu({draft.pick('bf16', 'f16')}({value}))"
    _finish(kernel, [], value)


def quantised(kernel):
    """Weights of 4 bits with a scale for each group, in a product or by themselves."""
    draft = kernel.draft
    m, n = (kernel.parallel(draft.whole(20, _MEDIUM), True, _TILES) for _ in "mn")
    k = draft.axis(kernel.scope, draft.whole(40, _LONG), tiled=0.8, tiles=_TILES)
    group, type = draft.pick(8, 2, 4, 16, 32), draft.pick("u4", "i4", "fp4")

    def tensor(type, fill, limits=(), by=1):
        along = draft.pick(f"cdiv({k.size}, {by})", f"{k.size} // {by}") if by > 1 else k.size
        dims = [(n.size, n.name), (along, f"{k.name} // {by}" if by > 1 else k.name)]
        shape, at = zip(*draft.shuffled(dims), strict=True)
        return f"{draft.source('w', type, shape, fill, limits)}[{', '.join(at)}]"

    if type == "fp4":
        weight = tensor(type, "grid")
    else:
        zero = tensor(draft.pick("u4", "i8", "u8"), "integers", (0, 7), group)
        weight = f"({tensor(type, 'integers', (0 if type == 'u4' else -8, 7))} - {zero})"
    half = draft.pick("bf16", "f16")
    weight += f" * {tensor(draft.pick(half, 'e8m0', 'fp8', 'f32'), 'powers', by=group)}"
    weight += f" + {tensor(half, 'grid', by=group)}" if draft.chance(0.2) else ""
    weight = f"{draft.pick('', half)}({weight})"
    if draft.chance(0.2):
        return kernel.store([k], weight, "exact")
    _finish(kernel, [], f"sum({k.name}: {_operand(kernel, m, k, type=half)} * {weight})")


def attention(kernel):
    """Scores from one product weigh the terms of another, over all keys or a ragged range."""
    draft = kernel.draft
    batch = _batch(kernel)
    i = kernel.parallel(draft.whole(9 if batch else 20, _MEDIUM), True, _TILES)
    ragged = draft.chance(0.6)
    keys = draft.ragged(draft.pick(i, *kernel.scope), 24) if ragged else draft.whole(24, _LONG)
    if draft.chance(0.3):
        e, axes = kernel.parallel(draft.whole(8, _SHORT), True, _TILES), []
    else:
        axes = [e := draft.axis([], draft.whole(8, _SHORT), tiled=0.1, split=0)]
    j = draft.axis([*batch, i], keys, tiled=0.85, tiles=_TILES)
    d = draft.axis([], draft.whole(8, _SHORT), tiled=0.15, split=0)
    score = draft.name_value(
        f"{_dot(kernel, d, [*batch, i], [*batch, j])} * 0.25", "real", [*batch, i, j]
    )
    weights = _weights(kernel, score, batch, i, j)
    _finish(kernel, axes, f"sum({j.name}: {weights} * {_operand(kernel, *batch, j, e)})")
    if draft.chance(0.25):
        kernel.store([], f"max(logsumexp({j.name}: {score}), -9)")


def _weights(kernel, score, batch, i, j):
    draft, kind = kernel.draft, kernel.draft.pick("plain", "softmax", "softmax", "decay", "silu")
    if kind == "softmax":
        return kernel.make.softmax(j, [*batch, i, j], score)
    if kind == "decay":
        g = draft.source("g", "f32", [x.size for x in (*batch, i)], "grid")
        gates = (f"{g}[{', '.join(x.name for x in (*batch, at))}]" for at in (i, j))
        return f"where({i.name} >= {j.name}, {score} * exp(({' - '.join(gates)}) / 4), 0)"
    return f"silu({score})" if kind == "silu" else score


def decoding(kernel):
    """A few heads share a wide cache, which may be paged, and which gives both keys and values."""
    draft = kernel.draft
    b = kernel.parallel(draft.whole(2), tiled=False)
    heads = draft.pick(2, 1, 3)
    h = kernel.parallel(Range(str(heads), str(heads), heads), True, (16, 8))
    keys = draft.offsets(b, 7) if draft.chance(0.7) else draft.whole(7)
    t = draft.axis([], keys, tiled=1, split=0.5, tiles=(16, 32))
    width = str(draft.pick(8, 72, 72, 72))
    d, e = (draft.axis([], Range(width, width, int(width)), tiled=0, split=0) for _ in range(2))
    type = "fp8" if draft.chance(0.6) else draft.float_type()
    cache = draft.source("x", type, [t.size, width], "grid")
    row = draft.integers([t], 0, t.extent) if draft.chance(0.3) else t.name
    query = _operand(kernel, b, h, d, type=draft.pick(type, "bf16"))
    score = f"sum({d.name}: {query} * {cache}[{row}, {d.name}]) * 0.0625"
    value = f"sum({t.name}: softmax({t.name}: {score}) * {cache}[{row}, {e.name}])"
    kernel.store([e], value)


def within_chunks(kernel):
    """Each chunk attends to itself, and adds a product with a state of its own."""
    draft = kernel.draft
    count, rows = _chunks(draft)
    c = kernel.parallel(count, tiled=False)
    n = kernel.parallel(draft.whole(8, _SHORT), True, _TILES)
    i, j = (draft.axis([], rows(c), tiled=0.1, split=0) for _ in range(2))
    d = draft.axis([], draft.whole(4, _SHORT), tiled=0.15, split=0)
    score = draft.name_value(f"{_dot(kernel, d, [i], [j])} * 0.25", "real", [c, i, j])
    value = f"sum({j.name}: {_weights(kernel, score, [], i, j)} * {_operand(kernel, j, n)})"
    if draft.chance(0.7):
        value = f"({value} + {_dot(kernel, d, [i], [c, n])} * sigmoid({_operand(kernel, i)}))"
    _finish(kernel, [i], value, owners=[n])


def across_chunks(kernel):
    """A matrix that passes from chunk to chunk is an operand of one product, and sums another."""
    draft = kernel.draft
    batch = _batch(kernel, 0.2)
    n = kernel.parallel(draft.whole(8, _SHORT), True, _TILES)
    d = draft.axis([], draft.whole(8, _SHORT), tiled=0, split=0)
    count, rows = _chunks(draft)
    state, kept = draft.fresh("state"), None
    if draft.chance(0.4):
        shape, at = zip(*((x.size, x.name) for x in (*batch, d, n)), strict=True)
        kept = f"{draft.source('s', 'f32', shape, 'grid', role='inout')}[{', '.join(at)}]"
    draft.lines.append(f"var {state} = {kept or 0}")
    with kernel.inside(count) as c:
        t = draft.axis([], rows(c), tiled=0.1, split=0)
        if draft.chance(0.5):
            kernel.store([d], state)
        recalled = f"sum({d.name}: {_operand(kernel, *batch, t, d)} * {state}) * 0.125"
        fresh = f"{_operand(kernel, *batch, t, n)} - {recalled}"
        fresh = draft.name_value(fresh, "real", [*kernel.scope, t])
        if draft.chance(0.6):
            kernel.store([t], fresh, owners=[*batch, n])
        gate = f" * sigmoid({_operand(kernel, t)})" if draft.chance(0.5) else ""
        decay = f"sigmoid({_operand(kernel, c)})" if draft.chance(0.5) else "0.5"
        step = f"sum({t.name}: {_operand(kernel, *batch, t, d)} * {fresh}{gate})"
        draft.lines.append(f"{state} = {state} * {decay} + {step}")
    if kept:
        draft.lines.append(f"{kept} = {state}")
    else:
        kernel.store([d], state)
