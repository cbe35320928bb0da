"""Picks out the entries of a record that apply to a spec, and says why the others do not."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from codegen.diagnostics import Diagnostic
from codegen.ir.backends import BACKENDS, PRINTED
from codegen.ir.op import Op
from codegen.ir.pipeline import SWITCHES
from codegen.ir.targets import TARGETS
from codegen.plan.schedules import usual_values
from codegen.planner import KernelPlan, Plan
from codegen.records.fingerprint import fingerprint
from codegen.records.format import Entry, Record, name_for, shown

# Tuning runs on any GPU, so these are all that exist, and any of the latest generations.
_ARCH = re.compile(r"sm(7[025]|8[06-9]|90|1\d\d)|gfx(90[068ac]|94[0-2]|950|1\d\d[\da-f])|cpu|xpu")
_STALE = '"maths" is not the spec\'s: its values, types or consts changed after they were tuned'
_MOST_WARNINGS = 10


class _Values(NamedTuple):
    allowed: Collection[object]
    phrase: str


def _one_of(allowed: Collection[object]) -> _Values:
    return _Values(allowed, " or ".join(map(shown, allowed)))


def _between(least: int, most: int) -> _Values:
    return _Values(range(least, most + 1), f"from {least} to {most}")


def _powers(least: int, most: int) -> _Values:
    allowed = [1 << n for n in range(most.bit_length()) if least <= 1 << n]
    return _Values(allowed, f"a power of two from {least} to {most}")


_SIZES = _between(0, 2**63 - 1)
_FEW = {"tma": (0, 1), "persistent": (0, 1, 2, 4, 8, 16, 32)}
_OF_PIPELINES = dict.fromkeys(("pipelined", *SWITCHES), _one_of((0, 1))) | {
    "group": _between(1, 1024)
}


def usable(op: Op, plan: Plan, record: Record) -> tuple[list[Entry], list[Diagnostic]]:
    """The entries to generate with, in the order of their keys, and warnings of all the rest."""
    maths, entries = fingerprint(op), record.entries
    kept: dict[object, Entry] = {}
    places: dict[str, list[str]] = defaultdict(list)  # of the entries that a reason rules out
    numbers: Counter[str] = Counter()
    for entry in entries:
        numbers[entry.gpu] += 1
        reason = next(_faults(op, plan, maths, entry), None)
        if reason is None and entry.key in kept:
            reason = 'an earlier entry has the same "backend", "sizes" and "types"'
        if reason:
            places[reason].append(f"entry {numbers[entry.gpu]} of {shown(entry.gpu)}")
        else:
            kept[entry.key] = entry
    found = [
        (
            f"{len(where)} of the {len(entries)} entries in {name_for(op)} are ignored: {reason}",
            "run `gencode tune` again" if reason == _STALE else f"correct or delete {where[0]}",
        )
        for reason, where in places.items()
    ]
    found += [
        (f"the key {shown(key)} in {name_for(op)} is ignored", "correct or delete it")
        for key in record.unknown_keys
    ]
    found += [
        (
            f"the key {shown(key)} in {name_for(op)} is repeated, and its last value is used",
            "keep one",
        )
        for key in record.repeated_keys
    ]
    if len(found) > _MOST_WARNINGS:
        message = f"{name_for(op)} has {len(found) - _MOST_WARNINGS} more faults"
        found[_MOST_WARNINGS:] = [(message, "correct those above, then run again")]
    warnings = [Diagnostic("W902", message, op.span, remedy) for message, remedy in found]
    return sorted(kept.values(), key=lambda entry: entry.key), warnings


def applies(op: Op, plan: Plan, maths: str, entry: Entry) -> bool:
    """Whether an entry is of this op, and sets only what this plan's kernels have."""
    return not any(_faults(op, plan, maths, entry))


def _faults(op: Op, plan: Plan, maths: str, entry: Entry) -> Iterator[str]:
    """Only the first is sure to be true."""
    if not entry.gpu.strip() or not entry.gpu.isprintable():
        yield f'"gpus" has {shown(entry.gpu)}, which names no GPU'
    if entry.arch not in TARGETS and not (entry.arch.isascii() and _ARCH.fullmatch(entry.arch)):
        yield _wrong('"arch"', entry.arch, 'an architecture, such as "sm90" or "gfx942"')
    if entry.backend not in PRINTED:
        yield _wrong('"backend"', entry.backend, _one_of(PRINTED).phrase)
    if entry.maths != maths:
        yield _STALE
    sizes = {size.name: _SIZES for size in op.sizes}
    types = {type.name: _one_of(type.options) for type in op.types}
    for field, given, wanted in ('"sizes"', entry.sizes, sizes), ('"types"', entry.types, types):
        yield from _misfits(field, given, wanted)
        yield from (f"{field} lacks {shown(name)}" for name in wanted if name not in given)
    kernels = {kernel.kernel.name: kernel for kernel in plan.every_form}
    for name, config in entry.configs.items():
        if name not in kernels:
            yield f'"configs" has {shown(name)}, and the spec has no such kernel'
        else:
            choices = _choices(kernels[name], entry.arch)
            if BACKENDS[entry.backend].pipelines:
                choices |= _OF_PIPELINES
            yield from _misfits(f"the config of {shown(name)}", config, choices)


def _choices(kernel: KernelPlan, arch: str) -> dict[str, _Values]:
    """What a config may set."""
    choices = {}
    for key, knob in kernel.knobs.items():
        if knob.kind == "precision":
            choices[key] = _one_of(kernel.precisions[knob.subject])
        elif knob.kind in _FEW:
            choices[key] = _one_of(_FEW[knob.kind])
        else:
            phrased = _between if knob.kind in ("stages", "group") else _powers
            choices[key] = phrased(*usual_values(knob, kernel.tiles, arch))
    return choices


def _misfits(
    field: str, given: Mapping[str, object], wanted: Mapping[str, _Values]
) -> Iterator[str]:
    for name, value in given.items():
        if name not in wanted:
            yield f"{field} has {shown(name)}, which the spec does not"
        elif value not in wanted[name].allowed:
            yield _wrong(f"{shown(name)} in {field}", value, wanted[name].phrase)


def _wrong(field: str, value: object, wanted: str) -> str:
    return f"{field} is {shown(value)}, and must be {wanted}"
