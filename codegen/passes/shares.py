"""How `split` divides an axis among programs, and where they leave their partial results."""

from dataclasses import dataclass, field, replace

from codegen.ir.bounds import length
from codegen.ir.build import apply, const, known, load
from codegen.ir.derived import Setting, tile_size
from codegen.ir.maths import Expr, Index, Kernel, Let, Statement, Store, Tensor
from codegen.ir.ranges import MARGIN, is_data
from codegen.ir.types import TYPES
from codegen.ir.walk import substitute
from codegen.passes.batches import GROUP, Group, batch_index
from codegen.passes.common import index_name

_HEAVIEST = 2**21  # tiles; a longer range gets no more parts than one of this length


@dataclass(frozen=True)
class Shares:
    part: Index  # in the grid of the kernel that stores partial results; one of their dimensions
    own: Index  # the values of the axis that one program takes
    count: Expr  # of the parts of one reduction, as that kernel knows it
    parts: Index  # in the kernel that merges, the axis over them
    place: Expr  # and where each lies
    statements: tuple[Statement, ...]
    # If `part` takes the place of a batch's index: that, and how a program finds its value.
    batch: dict[Expr, Expr] = field(default_factory=dict)
    guard: Expr | None = None
    tensors: tuple[Tensor, ...] = ()


def share_out(kernel: Kernel, axis: Index, count: Setting, table: str) -> Shares:
    """`table` is a name for a tensor, should one be needed."""
    name = index_name(kernel, "part")
    part = Index("i32", name, "parallel", axis.order, const(0), count, split=axis.split)
    if kernel.balanced and (batch := balanced_over(kernel, axis)):
        return _balanced(kernel, axis, batch, part, table)
    tile = tile_size(axis)
    share = apply("mul", apply("cdiv", length(axis), apply("mul", count, tile)), tile)
    parts = replace(part, role="axis", by="auto", split=None)
    return Shares(part, _own(axis, part, share), count, parts, parts, (Let("share", share),))


def balanced_over(kernel: Kernel, axis: Index) -> Index | None:
    """The index of the batch over which an axis's parts can be balanced."""
    ragged = axis.split == "auto" and is_data(axis) and kernel.guard is None
    return batch_index(axis) if ragged else None


def _own(axis: Index, part: Expr, share: Expr) -> Index:
    lo = apply("mul", part, share)
    lo = lo if known(axis.lo) == 0 else apply("add", axis.lo, lo)
    hi = apply("min", apply("add", lo, share), axis.hi)
    aligned = known(axis.lo) == 0 and is_data(axis.hi)
    if is_data(axis):  # a part that starts past the end then takes no more bits than the range
        lo = apply("min", lo, length(axis) if aligned else axis.hi)
    return replace(axis, lo=lo, hi=hi, split=None, aligned=aligned)


def _balanced(kernel: Kernel, axis: Index, batch: Index, even: Index, table: str) -> Shares:
    """All programs take equal shares, so a long range has more parts than a short one.

    The knob gives their mean number. Rounding up can add one to each range, so there are that many
    programs to spare, which leave at once.
    """
    mean, tile = even.hi, tile_size(axis)
    each = apply("add", mean, 1)
    part = replace(even, order=batch.order, hi=apply("mul", length(batch), each))
    in_group = apply("mul", each, GROUP)
    group = Group(kernel, batch, apply("floordiv", part, in_group))
    # The clamps keep each division in 32 bits: a wider one costs the kernel's loop registers.
    end = apply("min", apply("sub", length(axis), 1), 2**31 - MARGIN)
    last = apply("floordiv", apply("max", end, 0), tile)
    weight = apply("min", apply("add", last, 1), _HEAVIEST)
    programs = apply("max", apply("mul", group.size, mean), 1)
    total = group.total(weight)
    ideal = apply("max", apply("cdiv", total, programs), 1)
    # Rounding up makes more parts than were asked for. They would wait for a second wave, so the
    # shares grow to make room for them, by up to a third.
    spare = apply("sub", programs, group.total(apply("cdiv", weight, ideal)))
    room = apply("max", apply("add", programs, spare), apply("cdiv", apply("mul", programs, 3), 4))
    steps = apply("max", apply("cdiv", total, apply("max", room, 1)), ideal)
    count = apply("min", apply("max", apply("cdiv", weight, steps), 1), in_group)
    found = group.find(count, apply("mod", part, in_group))
    share = apply("mul", apply("add", apply("floordiv", last, count), 1), tile)

    spans = Tensor(table, "tmp", TYPES["i32"], (length(batch), const(2)), most=part.hi)
    row = batch if known(batch.lo) == 0 else apply("sub", batch, batch.lo)
    first, number = ((row, const(column)) for column in (0, 1))
    parts = replace(even, role="axis", hi=load(spans, *number), by="auto", split=None)
    mine = substitute(count, batch, found.member)
    statements: tuple[Statement, ...] = (
        *found.names,
        Let("ideal_steps", ideal),
        Let("steps", steps),
        Let("last_tile", last),
        Let("share", share),
        Let("parts", mine),
        Store(spans, first, apply("sub", part, found.place)),
        Store(spans, number, mine),
    )
    place = apply("add", load(spans, *first), parts)
    own = _own(axis, found.place, share)
    return Shares(
        part, own, mine, parts, place, statements, {batch: found.member}, found.exists, (spans,)
    )
