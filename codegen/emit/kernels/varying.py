"""What must be worked out again when a dynamic size changes and the config does not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from codegen.emit.kernels.launch import Launch


@dataclass(frozen=True)
class Varying:
    settings: list[tuple[str, str]]  # those that the rest read
    programs: str
    reach: str
    constants: list[str]


def varying(launch: Launch, dynamic: Sequence[str]) -> Varying:
    constants = dict(launch.constants)
    programs, reach = dict(launch.estimates)["programs"], constants.pop("_reach", "0")
    changing = [text for text in constants.values() if _words(text).intersection(dynamic)]
    read = _words(programs, reach, *changing, *launch.sizes)
    settings = [(name, text) for name, text in launch.settings if name in read]
    return Varying(settings, programs, reach, changing)


def exact(launches: Sequence[Launch], dynamic: Sequence[str]) -> list[str]:
    """What must come out the same at a call's sizes as at those that its configs are picked for:
    the conditions of `schedule` lines, and any size that one tile has to cover."""
    conditions = [text for launch in launches for text, _ in launch.pins]
    whole = _words(*(text for x in launches for _, text in x.tiles if text.startswith('"whole"')))
    changing = [text for text in conditions if _words(text).intersection(dynamic)]
    return list(dict.fromkeys([*changing, *(name for name in dynamic if name in whole)]))


def _words(*texts: str) -> set[str]:
    return {word for text in texts for word in re.findall(r"\w+", text)}
