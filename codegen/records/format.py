"""The `.tune.json` format: the configs that were measured fastest, by GPU, back end and sizes.

This checks a record's structure. Whether its values make sense is for `usable`.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codegen.diagnostics import Diagnostic, SpecError
from codegen.ir.op import Op

VERSION = 1

_DEPTH = 32
_DIGITS = 100
_SHOWN = 60  # characters of a value, in a message
_RECORD_KEYS = {"gpus": dict, "version": object}
_GPU_KEYS = {"arch": str, "entries": list}
_ENTRY_KEYS = {
    "backend": str,
    "configs": dict,
    "maths": str,
    "microseconds": object,
    "sizes": dict,
    "types": dict,
}
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "a whole number"}
_TOO_DEEP = f"its brackets nest more than {_DEPTH} deep"


@dataclass(frozen=True)
class Entry:
    gpu: str
    arch: str
    backend: str
    sizes: dict[str, int]
    types: dict[str, str]
    maths: str  # the fingerprint of the op that was measured
    configs: dict[str, dict[str, int | str]]  # by kernel, in the words of a schedule
    microseconds: float  # or whatever a file has there: generating does not use it

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for two entries of the same case."""
        types, sizes = sorted(self.types.items()), sorted(self.sizes.items())
        return self.gpu, self.backend, tuple(types), tuple(sizes)


@dataclass(frozen=True)
class Record:
    """All that a file holds, whether or not it applies to the op. Each object's keys are sorted."""

    document: dict[str, Any]
    repeated_keys: tuple[str, ...] = ()  # the last value of each is the one that counts

    @classmethod
    def empty(cls) -> "Record":
        return cls({"gpus": {}, "version": VERSION})

    @property
    def entries(self) -> list[Entry]:
        return [
            Entry(gpu=name, arch=gpu["arch"], **entry)
            for name, gpu in self.document["gpus"].items()
            for entry in gpu["entries"]
        ]

    @property
    def unknown_keys(self) -> list[str]:
        """Those outside the entries, where they do no harm."""
        keys = [key for key in self.document if key not in _RECORD_KEYS]
        keys += [x for gpu in self.document["gpus"].values() for x in gpu if x not in _GPU_KEYS]
        return list(dict.fromkeys(keys))

    def dump(self, measured: Iterable[Entry]) -> str:
        """The file, with these entries in the place of those for the same cases."""
        latest = {entry.key: entry for entry in measured}
        entries = [*(entry for entry in self.entries if entry.key not in latest), *latest.values()]
        gpus = {name: gpu | {"entries": []} for name, gpu in self.document["gpus"].items()}
        for entry in latest.values():
            gpus[entry.gpu] = gpus.get(entry.gpu, {"entries": []}) | {"arch": entry.arch}
        for entry in sorted(entries, key=lambda entry: entry.key):
            gpus[entry.gpu]["entries"].append({key: getattr(entry, key) for key in _ENTRY_KEYS})
        return json.dumps(self.document | {"gpus": gpus}, indent=1, sort_keys=True) + "\n"


class _Fault(Exception):
    """What is wrong with a record, in its own terms."""


def name_for(op: Op) -> str:
    return f"{op.name}.tune.json"


def path_for(spec: Path, op: Op) -> Path:
    return spec.with_name(name_for(op))


def read(spec: Path, op: Op) -> Record:
    """The record beside a spec, which is empty if there is no file."""
    path = path_for(spec, op)
    return parse(path.read_bytes(), op) if path.exists() else Record.empty()


def parse(text: str | bytes, op: Op) -> Record:
    repeated: list[str] = []
    try:
        return Record(_checked(_load(text, repeated)), tuple(sorted(set(repeated))))
    except _Fault as fault:
        message = f"{name_for(op)} cannot be read: {fault}"
        remedy = "correct or restore the file, or delete it and run `gencode tune` again"
        raise SpecError([Diagnostic("E902", message, op.span, remedy)]) from None


def shown(value: object) -> str:
    """A value as the record spells it, safe and short enough for a message."""
    text = json.dumps(value)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def _load(text: str | bytes, repeated: list[str]) -> Any:
    def sorted_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        repeated.extend(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        return dict(sorted(dict(pairs).items()))

    text = text.removeprefix("\ufeff") if isinstance(text, str) else text
    try:
        document = json.loads(text, object_pairs_hook=sorted_object, parse_int=_integer)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise _Fault(f"it is not JSON at {place}" if error.doc.strip() else "it is empty") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _Fault(f"line {line} is not UTF-8") from None
    except RecursionError:
        raise _Fault(_TOO_DEEP) from None
    _check_depth(document, _DEPTH)
    return document


def _integer(digits: str) -> int:
    if len(digits) > _DIGITS:
        raise _Fault(f"a number has more than {_DIGITS} digits")
    return int(digits)


def _check_depth(value: object, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise _Fault(_TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, room - 1)


def _checked(document: Any) -> Any:
    _expect(document, dict, "the record")
    if (version := document.get("version", VERSION)) != VERSION:
        raise _Fault(f"it has version {shown(version)}, and this gencode reads {VERSION}")
    _check_keys(document, _RECORD_KEYS, "the record")
    for name, gpu in document["gpus"].items():
        _check_keys(gpu, _GPU_KEYS, f"the GPU {shown(name)}")
        for number, entry in enumerate(gpu["entries"], 1):
            _check_entry(entry, f"entry {number} of {shown(name)}")
    return document


def _check_entry(entry: Any, place: str) -> None:
    _expect(entry, dict, place)
    if extra := [key for key in entry if key not in _ENTRY_KEYS]:
        keys = ", ".join(_ENTRY_KEYS)
        raise _Fault(f"{place} has the key {shown(extra[0])}, and an entry's keys are {keys}")
    _check_keys(entry, _ENTRY_KEYS, place)
    for key, kind in ("sizes", int), ("types", str), ("configs", dict):
        for name, value in entry[key].items():
            _expect(value, kind, f'{shown(name)} in the "{key}" of {place}')
    for config in entry["configs"].values():
        for choice, value in config.items():
            kind = str if choice.startswith("precision ") else int
            _expect(value, kind, f'{shown(choice)} in the "configs" of {place}')


def _check_keys(value: Any, kinds: Mapping[str, type], place: str) -> None:
    _expect(value, dict, place)
    for key, kind in kinds.items():
        if key not in value:
            raise _Fault(f'{place} lacks the key "{key}"')
        _expect(value[key], kind, f'"{key}" in {place}')


def _expect(value: object, kind: type, place: str) -> None:
    if kind is not object and type(value) is not kind:
        raise _Fault(f"{place} must be {_KINDS[kind]}, and is {shown(value)}")
