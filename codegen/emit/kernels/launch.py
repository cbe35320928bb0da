"""What a kernel's launcher is laid out from: its choices, its constants and its arguments."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from codegen.emit.checks import Checker
from codegen.emit.code import Code, Level, fill, group
from codegen.emit.host import Host
from codegen.emit.kernels.gluon import Pipelined
from codegen.emit.kernels.printer import Source
from codegen.emit.kernels.symbols import Symbols
from codegen.emit.kernels.work import describe_work, elements, in_bytes
from codegen.emit.names import Names
from codegen.ir.bounds import length
from codegen.ir.build import apply, chain
from codegen.ir.derived import PROGRAMS, Setting
from codegen.ir.maths import Expr, Index, Load, Symbol, Tensor, TypeIs
from codegen.ir.tile import Loop, Matmul, steps, values_in
from codegen.ir.walk import find, flatten, roots
from codegen.plan.precision import Mode
from codegen.plan.schedules import Config, Pin
from codegen.plan.tiles import CHAINED_COLUMNS, Tile
from codegen.plan.work import busy_programs
from codegen.planner import KernelPlan

_DEFAULTS: Config = {"stages": 3, "group": 8, "tma": 0, "persistent": 0}
_SWITCHES = ("tma", "persistent")
_IN_RECURRENCE: Config = {"stages": 4, "tma": "if padded"}


@dataclass(frozen=True)
class Launch:
    name: str
    comment: str
    source: Source
    tiles: list[tuple[str, str]]  # a knob, and the arguments of its `_Tile`
    defaults: Config
    switches: tuple[str, ...]  # those of them that the cost model may turn on
    given: Config  # what `by` and `split` ask for
    pins: list[tuple[str, Config]]  # a condition, and what it pins
    fill: tuple[str, str] | None  # the knob that fills the GPU, and a bound on the work it divides
    settings: list[tuple[str, str]]  # the variables that a config sets
    sizes: list[str]
    constants: list[tuple[str, str]]
    estimates: list[tuple[str, str]]
    work: list[tuple[str, str]]  # a condition, and what the programs do under it
    modes: list[str]
    index: str | None
    steady: str | None
    stages: str | None
    recurrences: tuple[bool, ...]
    flatten: bool  # a persistent grid may fuse its loop with the kernel's one loop
    grid_rank: int
    tensors: list[str]
    layouts: list[str]  # for each tensor: its dynamic dimensions, and how the kernel takes it
    scalars: list[str]
    copies: list[tuple[str, str]]
    shares: tuple[str, str] | None  # the variable that later kernels read a split count from
    checks: list[Checker["Launch"]] = field(default_factory=list)  # of bounds, to run before it
    spared: dict[str, str] = field(default_factory=dict)  # a copy, and when it is not needed
    # If its kernel of the spec has two forms: whether more of the first follows, or else both.
    continued: bool = False
    plain: "Form | None" = None
    wide: "Form | None" = None
    pipeline: Pipelined | None = None
    opens: list[str] = field(default_factory=list)  # the tensors that no earlier launch takes
    closes: list[str] = field(default_factory=list)  # the `tmp`s that no later one does


@dataclass(frozen=True)
class Form:
    launches: list[Launch]
    allocations: list[tuple[object, ...]]  # that only they need


def describe_launch(plan: KernelPlan, source: Source, symbols: Symbols) -> Launch:
    names, part, parts = symbols.names, plan.part, plan.parts
    estimates = _estimates(plan, symbols)
    if source.blocks:
        shapes = (
            f"{source.tensors.index(tensor)}: {group([symbols.code(size).text for size in shape])}"
            for tensor, shape in source.blocks.items()
        )
        estimates.append(("blocks", f"{{{', '.join(shapes)}}}"))
    tiles = {t.size.knob.key: t for t in plan.tiles.values() if isinstance(t.size, Setting)}
    given: Config = {knob: tile.given for knob, tile in tiles.items() if tile.given}
    if part and parts and isinstance(part.split, int):
        given[parts.knob.key] = part.split
    defaults: Config = {f"precision {name}": modes[0] for name, modes in plan.precisions.items()}
    scalars = [s for s in symbols.symbols if s.kind == "scalar"]
    flatten = [isinstance(s, Loop) for s in steps(plan.program.body) if s.body] == [True]
    # Programs that take turns need work of equal length, and gain only if their loops are fused.
    fused = flatten and all(s.counter.index.fixed for s in plan.program.body if isinstance(s, Loop))
    switches = () if _is_crowded(plan) else _SWITCHES[: 1 + fused]
    return Launch(
        name=plan.kernel.name,
        comment=plan.kernel.comment,
        source=source,
        tiles=[(knob, _tile(tile, symbols)) for knob, tile in tiles.items()],
        defaults=defaults | _launch_options(plan),
        switches=tuple(knob for knob in switches if knob in plan.knobs),
        given=given,
        pins=[(_condition(pin, symbols), pin.config) for pin in plan.pins],
        fill=_fill(plan, symbols),
        settings=_settings(plan, symbols),
        sizes=[*symbols.ordered("dynamic"), *map(str, map(symbols.code, symbols.derived))],
        constants=_constants(symbols) + _reach(plan, symbols),
        estimates=estimates,
        work=describe_work(
            plan, symbols, busy_programs(plan.kernel, plan.program, _counts(plan), parts)
        ),
        modes=list(symbols.modes.values()),
        index=symbols.extras.get("INDEX"),
        steady=symbols.extras.get("STEADY"),
        stages=symbols.extras.get("STAGES"),
        recurrences=source.recurrences,
        flatten=flatten,
        grid_rank=len(plan.program.grid),
        tensors=[names[tensor.name] for tensor in source.tensors],
        layouts=[_layout(tensor, source) for tensor in source.tensors],
        scalars=[
            f"int({name})"
            if any(s.dtype == "bool" and names[s.name] == name for s in scalars)
            else name
            for name in symbols.ordered("scalar")
        ],
        copies=[(names[copy.name], names[tensor.name]) for tensor, copy in plan.copies.items()],
        shares=(symbols.code(parts).text, parts.knob.key) if parts else None,
        spared=_spared(plan, symbols),
    )


class _Configured(Host):
    """Spells a choice as an entry of a launch's config."""

    def __init__(self, names: Names, launch: str) -> None:
        super().__init__(names)
        self._launch = launch

    def code(self, node: Expr) -> Code:
        if isinstance(node, Setting):
            return Code(f'{self._launch}.config["{node.knob.key}"]')
        return super().code(node)


def _spared(plan: KernelPlan, symbols: Symbols) -> dict[str, str]:
    """A config may give way to a smaller one until it has started once."""
    if plan.shortcut is None:
        return {}
    launch = f'_launches["{plan.kernel.name}"]'
    test = _Configured(symbols.names, launch).code(plan.shortcut.condition)
    copies = (symbols.names[plan.copies[tensor].name] for tensor in plan.shortcut.spared)
    return dict.fromkeys(copies, f"{launch}.start and {test.at(Level.AND)}")


def _is_crowded(plan: KernelPlan) -> bool:
    """Whether a recurrence has too many dots for TMA, whose tiles would pass through registers."""
    loops = (step for step in steps(plan.program.body) if isinstance(step, Loop))
    dots = (
        values_in(Matmul, loop.body) for loop in loops if loop.recurrence and not loop.blockwise
    )
    return any(len(found) > 2 for found in dots)


def _launch_options(plan: KernelPlan) -> Config:
    """A recurrence has no other work to hide its loads behind, so it runs further ahead."""
    loops = (step for step in steps(plan.program.body) if isinstance(step, Loop))
    options = _DEFAULTS | (_IN_RECURRENCE if any(loop.recurrence for loop in loops) else {})
    return {knob: value for knob, value in options.items() if knob in plan.knobs}


def _tile(tile: Tile, symbols: Symbols) -> str:
    least = str(tile.least)
    if tile.least_scaled and "SCALED" in symbols.extras:
        least = f'{tile.least_scaled} if _has(_gpu, "scaled_dot") else {least}'
    extent = symbols.code(tile.extent).text if tile.extent else "None"
    role = {"resident": "whole", "looped": "loop"}.get(tile.kind, "grid")
    flags = ", wide=True" * tile.contiguous + f", least_16={CHAINED_COLUMNS}" * tile.chained
    return f'"{role}", {extent}, {least}, {tile.most}{flags}'


def _condition(pin: Pin, symbols: Symbols) -> str:
    tests = [fill("_gpu.arch == {0}", f'"{pin.arch}"')] if pin.arch else []
    tests += [symbols.code(pin.when)] if pin.when else []
    return " and ".join(test.at(2 if len(tests) > 1 else 0) for test in tests)


def _fill(plan: KernelPlan, symbols: Symbols) -> tuple[str, str] | None:
    if "programs" in plan.knobs:
        return "programs", "None"
    if plan.parts is None:
        return None
    knob = plan.parts.knob
    loads = find(Load, *roots(plan.kernel))
    sizes = [
        size
        for load in loads
        for at, size in zip(load.subscripts, load.tensor.shape, strict=True)
        if isinstance(at, Index) and (at.name, at.namesake) == (knob.subject, knob.namesake)
    ]
    return knob.key, symbols.code(sizes[0]).text if sizes else "None"


def _settings(plan: KernelPlan, symbols: Symbols) -> list[tuple[str, str]]:
    sizes = [tile.size for tile in plan.tiles.values()]
    sizes += [PROGRAMS] * ("programs" in plan.knobs)
    chosen = [x for x in dict.fromkeys([*sizes, plan.parts]) if isinstance(x, Setting)]
    settings = [(symbols.config(x), f'_config["{x.knob.key}"]') for x in chosen]
    return settings + [(name, _mode(mode, symbols)) for mode, name in symbols.modes.items()]


def _mode(mode: Mode, symbols: Symbols) -> str:
    *cases, (_, last) = mode.defaults
    default = Code(f'"{last}"')
    for options, name in reversed([case for case in cases if case[1] != last]):
        tests = (
            TypeIs("bool", type, option) for type, option in zip(mode.types, options, strict=True)
        )
        test = symbols.code(chain("and", tests, True))
        default = Code(f'"{name}" if {test} else {default}')
    wanted = f', _config["precision {mode.precision}"]' if mode.precision else ""
    return f"_mode(_gpu, {default}{wanted}{', scaled=True' * mode.scaled})"


def _constants(symbols: Symbols) -> list[tuple[str, str]]:
    same = [
        *symbols.ordered("const", "size", "option", "config"),
        *symbols.types.values(),
        *symbols.modes.values(),
    ]
    extras = {"FP8": "_gpu.fp8", "OVERLAP": "_gpu.since_hopper", "GROUP": '_config["group"]'}
    extras["PAIRS"] = '_target(_gpu.arch).vendor == "nvidia"'
    extras["SCALED"] = '_has(_gpu, "scaled_dot")'
    extras["SHUFFLE"] = '_has(_gpu, "slow_fp8_transpose")'
    return [
        *((name, name) for name in same),
        *((name, symbols.code(test).text) for test, name in symbols.evens.items()),
        *((symbols.extras[usual], x) for usual, x in extras.items() if usual in symbols.extras),
    ]


def _reach(plan: KernelPlan, symbols: Symbols) -> list[tuple[str, str]]:
    """What the type of offsets must hold: a number, or a function of the kernel's scalars."""
    reach = plan.printed.reach
    if reach is None:
        return []
    varies = any(symbol.kind == "scalar" for symbol in find(Symbol, reach))
    head = f"lambda {', '.join(symbols.ordered('scalar'))}: " * varies
    return [("_reach", head + symbols.code(reach).text)]


def _counts(plan: KernelPlan) -> list[Expr]:
    """Of the programs along each dimension of the grid."""
    return [
        apply("cdiv", length(c.index), c.lane.size) if c.lane else length(c.index)
        for c in plan.program.grid
    ]


def _estimates(plan: KernelPlan, symbols: Symbols) -> list[tuple[str, str]]:
    programs, guard = chain("mul", _counts(plan), 1), plan.kernel.guard
    if guard and (sized := [x for x in flatten("and", guard) if x.sized]):
        programs = apply("where", chain("and", sized, True), programs, 0)
    needs, count = plan.footprint, partial(elements, symbols)
    estimates = {
        "programs": symbols.code(programs).text,
        "held": " + ".join(map(count, needs.held)),
        "dots": group([f"({count(m)}, {count(n)})" for m, n in needs.dots]) * bool(needs.dots),
        "plain": _largest(map(count, needs.plain)),
        "staged": _largest(in_bytes(symbols, Counter(x)) for x in needs.staged),
        "shared": in_bytes(symbols, Counter(needs.shared)),
        "unpacks": "True"
        * ({x.unpacked for x in values_in(Matmul, plan.program.body)} == {"terms"}),
    }
    return [(name, text) for name, text in estimates.items() if text]


def _largest(amounts: Iterable[str]) -> str:
    found = list(dict.fromkeys(amounts))
    return f"max({', '.join(found)})" if len(found) > 1 else "".join(found)


def _layout(tensor: Tensor, source: Source) -> str:
    sizes = enumerate(tensor.shape)
    dynamic = [
        str(dim) for dim, size in sizes if any(s.kind == "dynamic" for s in find(Symbol, size))
    ]
    flags = ", flat=True" * (tensor in source.flat) + ", listed=True" * tensor.listed
    return f"_Layout({group(dynamic)}{flags})"
