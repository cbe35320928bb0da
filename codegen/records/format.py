"""The `.tune.json` format: the configs that were measured fastest, by GPU, back end and sizes."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from codegen.diagnostics import Diagnostic, SpecError
from codegen.ir.op import Op

VERSION = 1


@dataclass(frozen=True)
class Entry:
    gpu: str
    arch: str
    backend: str
    sizes: dict[str, int]
    types: dict[str, str]
    maths: str  # the fingerprint of the op that was measured
    configs: dict[str, dict[str, int | str]]  # by kernel, in the words of a schedule
    microseconds: float

    @property
    def key(self) -> tuple[object, ...]:
        return self.gpu, self.backend, sorted(self.types.items()), sorted(self.sizes.items())


def path_for(spec: Path, op: Op) -> Path:
    return spec.with_name(f"{op.name}.tune.json")


def parse(text: str, op: Op) -> list[Entry]:
    """Every entry of a record, whether or not it still applies to `op`."""
    try:
        record = json.loads(text)
        if record["version"] != VERSION:
            raise ValueError(
                f"it has version {record['version']}, and this gencode reads {VERSION}"
            )
        return [
            _checked(Entry(gpu=gpu, arch=found["arch"], **entry))
            for gpu, found in record["gpus"].items()
            for entry in found["entries"]
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"the key {error} is missing" if isinstance(error, KeyError) else error
        message = f"{op.name}.tune.json cannot be read: {problem}"
        remedy = "restore the file, or delete it and run `gencode tune` again"
        raise SpecError([Diagnostic("E902", message, op.span, remedy)]) from error


def _checked(entry: Entry) -> Entry:
    texts = [entry.arch, entry.backend, entry.maths, *entry.types.values()]
    numbers = list(entry.sizes.values())
    for config in entry.configs.values():
        for knob, value in config.items():
            (texts if knob.startswith("precision ") else numbers).append(value)  # type: ignore[arg-type]
    if not all(isinstance(x, str) for x in texts) or not all(type(x) is int for x in numbers):
        raise ValueError("an entry holds a value of the wrong type")
    return entry


def dump(entries: Iterable[Entry]) -> str:
    """A record of these entries. Of two for the same case, the later one stays."""
    gpus: dict[str, dict[str, object]] = {}
    latest = {repr(entry.key): entry for entry in entries}.values()
    for gpu in sorted({entry.gpu for entry in latest}):
        mine = sorted((entry for entry in latest if entry.gpu == gpu), key=lambda entry: entry.key)
        rows = [{k: v for k, v in vars(e).items() if k not in ("gpu", "arch")} for e in mine]
        gpus[gpu] = {"arch": mine[0].arch, "entries": rows}
    return json.dumps({"version": VERSION, "gpus": gpus}, indent=1, sort_keys=True) + "\n"
