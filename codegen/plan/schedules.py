"""Turns `schedule` lines into pinned choices, and warns of hints that cannot be followed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from codegen.diagnostics import Diagnostic, Span
from codegen.ir.derived import Setting, label
from codegen.ir.knobs import Knob
from codegen.ir.maths import Expr, Index, Kernel
from codegen.ir.op import Op, Schedule
from codegen.ir.targets import TARGETS
from codegen.ir.walk import find, roots
from codegen.plan.tiles import Tile

Config = dict[str, int | str]  # by a knob's key

_THREADS = 1024  # in a program, at most
_USUAL = {"stages": (1, 16), "tma": (0, 1), "persistent": (0, 32)}
_COUNTS = 1, 2**16  # of programs


@dataclass(frozen=True)
class Pin:
    arch: str | None
    when: Expr | None
    values: Mapping[Knob, int]

    @property
    def config(self) -> Config:
        return {knob.key: value for knob, value in self.values.items()}


def follows(kernel: Kernel) -> str:
    """The kernel of the spec whose schedule applies to this one."""
    return kernel.name if kernel.origin is None else kernel.origin


def choosable(tiles: Mapping[str, Tile]) -> dict[Knob, Tile]:
    sizes = ((tile.size, tile) for tile in tiles.values() if tile.kind != "resident")
    return {size.knob: tile for size, tile in sizes if isinstance(size, Setting)}


def usual_values(knob: Knob, tiles: Mapping[str, Tile], arch: str | None) -> tuple[int, int]:
    """The least and the most that make sense. They are well past what the search tries."""
    if knob.kind == "tile":
        tile = choosable(tiles)[knob]
        return tile.least, 4 * max(tile.most, 256)
    if knob.kind == "warps":
        return 1, _THREADS // (TARGETS[arch].warp if arch in TARGETS else 32)
    return _USUAL.get(knob.kind, _COUNTS)


def _followed(knob: Knob, value: int, least: int, most: int) -> int:
    """The nearest value that can run. A large one may only be slow, and Triton takes 0 stages."""
    value = min(value, most) if knob.kind in ("warps", "group") else value
    return value if knob.kind == "stages" else max(value, least)


def pins(op: Op, kernel: Kernel, tiles: Mapping[str, Tile], options: Iterable[Knob]) -> list[Pin]:
    """`options` are the choices that the kernel has besides its tiles."""
    knobs = [*choosable(tiles), *options]
    found = []
    for line in (line for line in op.schedules if line.kernel == follows(kernel)):
        values = {
            knob: _followed(knob, value, *usual_values(knob, tiles, line.arch))
            for written, value in line.values.items()
            for knob in knobs
            if knob.written == written
        }
        found += [Pin(line.arch, line.when, values)] if values else []
    return found


def unfollowed(
    line: Schedule, followed: Sequence[tuple[Pin, Mapping[str, Tile]]]
) -> Iterator[Diagnostic]:
    """`followed` holds what the line pins in each kernel that follows it, and that one's tiles."""
    for written, value in line.values.items():
        found = [(k, pin, x) for pin, x in followed for k in pin.values if k.written == written]
        got = [pin.values[knob] for knob, pin, _ in found]
        most = max((usual_values(knob, x, line.arch)[1] for knob, _, x in found), default=0)
        hint = f"{written} = {value}"
        if not got:
            message = f"`{written}` is ignored: kernel `{line.kernel}` has no such choice"
            yield _warning(
                message, line.span, "run `gencode explain` to see the choices that it has"
            )
        elif value > most:
            fate = "is far more than" if value in got else f"is lowered to {most}, the most that"
            yield _warning(f"`{hint}` {fate} a GPU can use", line.span, f"ask for {most} or less")
        elif not value and value not in got:
            message = f"`{hint}` is raised to 1, the least that does any work"
            yield _warning(message, line.span, "ask for 1 or more")
        elif value not in got:
            yield _raised(hint, got[0], line.span)


def ignored_hints(written: Kernel, tiles: list[Tile], splits: set[str]) -> Iterator[Diagnostic]:
    """Warnings for the `by` and `split` of a spec's kernel, given what was made of it."""
    # An axis that a pass puts in another's place has its order.
    shared = {tile.index.order for tile in tiles if tile.index.name in splits}
    for index in find(Index, *roots(written)):
        if index.split not in (None, 1) and index.name not in splits and index.order not in shared:
            message = f"`split` is ignored: no reduction over `{index.name}` can be shared out"
            remedy = "it needs a result with a fixed place: no `for`, `var` or scan in it"
            yield _warning(message, index.span, remedy)
    for tile in tiles:
        by, name = tile.index.by, label(tile.index)
        if isinstance(by, int) and tile.given is None:
            reason = tile.index.held or "a var lies along it"
            message = f"`by {by}` is ignored: `{name}` is held whole, since {reason}"
            yield _warning(message, tile.index.span, "remove the `by`")
        elif isinstance(by, int) and tile.given and tile.given > max(by, 2):
            yield _raised(f"by {by}", tile.given, tile.index.span)


def _raised(hint: str, size: int | str, span: Span) -> Diagnostic:
    message = f"`{hint}` is raised to {size}, the least that its matrix product takes"
    return _warning(message, span, f"ask for {size} or more")


def _warning(message: str, span: Span, remedy: str) -> Diagnostic:
    return Diagnostic("W901", message, span, remedy)
