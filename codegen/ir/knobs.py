"""The choices that a config makes for a kernel."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "tile", "split", "precision", "warps", "stages", "group", "tma", "persistent", "programs"
]


@dataclass(frozen=True)
class Knob:
    """Configs, records and generated files know it by its `key`."""

    kind: Kind
    subject: str = ""  # an index or a `precision` line, as the spec names it
    namesake: int = 1  # which of the kernel's indices of that name

    @property
    def written(self) -> str:
        """As a `schedule` has it, where a name stands for all the indices that share it."""
        return f"{self.kind} {self.subject}" if self.subject else self.kind

    @property
    def key(self) -> str:
        return numbered(self.written, self.namesake)


def numbered(name: str, namesake: int) -> str:
    return name if namesake == 1 else f"{name}#{namesake}"
