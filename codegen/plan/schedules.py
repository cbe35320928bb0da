"""Turns `schedule` lines into pinned choices, and warns of hints that cannot be followed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from codegen.diagnostics import Diagnostic, Span
from codegen.ir.derived import label
from codegen.ir.maths import Expr, Index, Kernel, Symbol
from codegen.ir.op import Op, Schedule
from codegen.ir.walk import find, roots
from codegen.plan.tiles import Tile

Config = dict[str, int | str]  # by the words of a schedule, as in "tile n" or "warps"


@dataclass(frozen=True)
class Pin:
    arch: str | None
    when: Expr | None
    config: Config


def follows(kernel: Kernel) -> str:
    """The kernel of the spec whose schedule applies to this one."""
    return kernel.name if kernel.origin is None else kernel.origin


def choosable(tiles: Mapping[str, Tile]) -> dict[str, Tile]:
    return {n: t for n, t in tiles.items() if isinstance(t.size, Symbol) and t.kind != "resident"}


def pins(op: Op, kernel: Kernel, tiles: Mapping[str, Tile], knobs: tuple[str, ...]) -> list[Pin]:
    """`knobs` are the other choices that the kernel has, such as "split t" and "warps"."""
    found = []
    for line in (line for line in op.schedules if line.kernel == follows(kernel)):
        config: Config = {}
        for name, tile in choosable(tiles).items():
            if size := line.tiles.get(name.partition("#")[0]):
                config[f"tile {name}"] = max(size, tile.least)
        others = {f"split {name}": count for name, count in line.splits.items()} | dict(
            line.options
        )
        config |= {knob: value for knob, value in others.items() if knob in knobs}
        found += [Pin(line.arch, line.when, config)] if config else []
    return found


def unfollowed(line: Schedule, configs: list[Config]) -> Iterator[Diagnostic]:
    """`configs` holds what the line pins in each kernel that follows it."""
    wanted = {f"tile {name}": size for name, size in line.tiles.items()}
    wanted |= {f"split {name}": count for name, count in line.splits.items()} | dict(line.options)
    for knob, value in wanted.items():
        got = [v for c in configs for key, v in c.items() if key.partition("#")[0] == knob]
        if not got:
            message = f"`{knob}` is ignored: kernel `{line.kernel}` has no such choice"
            yield _warning(
                message, line.span, "run `gencode explain` to see the choices that it has"
            )
        elif value not in got:
            yield _raised(f"{knob} = {value}", got[0], line.span)


def ignored_hints(written: Kernel, tiles: list[Tile], splits: set[str]) -> Iterator[Diagnostic]:
    """Warnings for the `by` and `split` of a spec's kernel, given what was made of it."""
    for index in find(Index, *roots(written)):
        if index.split not in (None, 1) and index.name not in splits:
            message = f"`split` is ignored: no reduction over `{index.name}` can be shared out"
            remedy = (
                "it needs a result with a fixed place: no `for`, `var`, `top` or `cumsum` in it"
            )
            yield _warning(message, index.span, remedy)
    for tile in tiles:
        by, name = tile.index.by, label(tile.index)
        if isinstance(by, int) and tile.given is None:
            message = f"`by {by}` is ignored: `{name}` is held whole, since a var lies along it"
            yield _warning(message, tile.index.span, "remove the `by`")
        elif isinstance(by, int) and tile.given and tile.given > max(by, 2):
            yield _raised(f"by {by}", tile.given, tile.index.span)


def _raised(hint: str, size: int | str, span: Span) -> Diagnostic:
    message = f"`{hint}` is raised to {size}, the least that its matrix product takes"
    return _warning(message, span, f"ask for {size} or more")


def _warning(message: str, span: Span, remedy: str) -> Diagnostic:
    return Diagnostic("W901", message, span, remedy)
