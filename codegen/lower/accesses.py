"""Lowers loads, and the targets of stores, with the masks that keep them inside their tensors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from codegen.ir import tile
from codegen.ir.algebra import linear
from codegen.ir.bounds import at_most
from codegen.ir.build import apply, extents, known
from codegen.ir.codes import Byte, is_coded
from codegen.ir.derived import Coarse, TileStart, is_lane, lanes
from codegen.ir.guards import guards
from codegen.ir.maths import Apply, Expr, Index, Load, Tensor
from codegen.ir.ranges import MARGIN, Width, may_wrap, width
from codegen.ir.tile import Lane, Value
from codegen.ir.walk import flatten, reached
from codegen.lower.integers import narrowed
from codegen.lower.picks import Tests
from codegen.lower.values import Values, as_mask


class Accesses:
    def __init__(self, values: Values, turned: set[Expr], picked: Mapping[Expr, Tests]) -> None:
        self._values = values
        self._turned = turned  # loads to make with their lanes reversed
        self._picked = picked  # loads to make only where some tests hold

    def access(
        self,
        tensor: Tensor,
        subscripts: tuple[Expr, ...],
        tests: Sequence[Expr] = (),
        across: Iterable[Index] = (),
        coded: bool = False,
    ) -> tile.Access:
        """A tile of a tensor, where `tests` hold. It also spans the lanes in `across`.

        If it is `coded`, it is one of bytes, which its subscripts count.
        """
        values = self._values
        tests = [*tests, *(x if coded else apply("not", x) for x in is_coded(tensor.type))]
        place, shape = subscripts, (sizes := extents(tensor, subscripts))
        if coded and tensor.type.packed:
            place = *subscripts[:-1], _element(subscripts[-1])
            shape = *shape[:-1], apply("floordiv", shape[-1], 2)
        address = [values.value(at) for at in _in_table(tensor, subscripts)]
        order = [lane for value in address for lane in value.lanes]
        across = [index for index in across if all(lane.index is not index for lane in order)]
        order = list(dict.fromkeys([*order, *map(values.lane, across)]))
        masks: list[tuple[Expr, Lane | None]]
        masks = [(test, lane) for lane in order for test in values.within_lane(lane)]
        inside = []
        for subscript, size, *element in zip(subscripts, shape, place, sizes, strict=True):
            padded = values.within(subscript) if isinstance(subscript, Index) else []
            if padded and (both := values.masks.within_both(subscript, size)):
                masks = [mask for mask in masks if mask[0] not in padded]
                inside.append(both)
            elif guards(*element):
                inside += guards(subscript, size)
        exists = flatten("and", tensor.when) if tensor.when else []
        exists = [x for x in exists if not any(x in flatten("and", test) for test in tests)]
        for test in inside:
            values.hints.setdefault(test, f"in_{tensor.name}")
        masks += [(test, None) for test in [*inside, *map(as_mask, tests), *exists]]
        masks = [mask for mask in dict.fromkeys(masks) if known(mask[0]) is not True]
        return tile.Access(
            dtype="i32" if coded else tensor.type.compute,
            lanes=tuple(order),
            args=(*address, *(values.value(test) for test, _ in masks)),
            tensor=tensor,
            bounds=tuple(lane for _, lane in masks),
            indices=frozenset().union(*map(reached, subscripts)),
            place=place,
        )

    def load(self, load: Load) -> Value:
        tests = self._picked.get(load, ())
        access = self.access(load.tensor, load.subscripts, tests, coded=isinstance(load, Byte))
        if load in self._turned:
            access = replace(access, lanes=access.lanes[::-1])
        if load in self._picked or not self._is_block(load):
            return access
        corner = map(_corner, load.subscripts, load.tensor.shape)
        return replace(access, corner=tuple(narrowed(self._values.value(at)) for at in corner))

    def _is_block(self, load: Load) -> bool:
        tiled = [
            (at, n) for at, n in zip(load.subscripts, load.tensor.shape, strict=True) if lanes(at)
        ]
        return (
            len(tiled) == len(lanes(load)) == 2
            and isinstance(last := load.subscripts[-1], Index)
            and is_lane(last)
            and _is_aligned(last.lo)
            and not load.tensor.in_place
            and not (load.tensor.when or load.tensor.sizes or load.tensor.type.coded)
            and load.dtype == "f32"
            and all(
                isinstance(at, Index)
                and (not self._values.within(at) or self._values.masks.reaches(at, n))
                for at, n in tiled
            )
        )


def _element(byte: Expr) -> Expr:
    """The subscript of the elements that an access to bytes stands for."""
    match byte:
        case Coarse(index=index):
            return index
        case Apply(op="add", args=(offset, Coarse(index=index))):
            return apply("add", apply("mul", offset, 2), index)
        case Apply(op="floordiv", args=(element, _)):
            return element
    return apply("mul", byte, 2)


def _is_aligned(start: Expr) -> bool:
    """The copy engine starts a row at a multiple of 16 bytes."""
    return all(times % 16 == 0 for times in linear(start).terms.values())


def _corner(subscript: Expr, size: Expr) -> Expr:
    """The copy engine takes 32 bits, so one that is far outside the tensor is brought nearer."""
    start = TileStart(subscript.dtype, subscript) if isinstance(subscript, Index) else subscript
    if width(start) is Width.SMALL or at_most(0, subscript) and at_most(subscript, size):
        return start
    return apply("max", apply("min", start, size), -MARGIN)


def _in_table(tensor: Tensor, subscripts: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """A list's table of pointers is read without a mask, so its subscript is clamped."""
    if not tensor.listed:
        return subscripts
    first, last = subscripts[0], apply("sub", tensor.shape[0], 1)
    if lanes(first) or may_wrap(first) or not at_most(first, last):
        first = apply("min", first, last)
    if lanes(first) or may_wrap(first) or not at_most(0, subscripts[0]):
        first = apply("max", first, 0)
    return first, *subscripts[1:]
