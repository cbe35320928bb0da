"""Spells device functions with the macros and words of a `*_dialect.jinja`."""

from dataclasses import dataclass
from typing import Any

from jinja2.runtime import Macro
from jinja2.utils import Cycler


@dataclass(frozen=True)
class Dialect:
    """`modules` are the template in use, and then the package's, for what an older one lacks."""

    modules: tuple[object, ...]

    def word(self, name: str) -> str:
        found = self._find(name)
        return f"{self._find('library')}.{name}" if found is None else str(found)

    def call(self, name: str, args: list[str]) -> str | None:
        macro = self._find(name)
        return str(macro(*args)) if isinstance(macro, Macro) else None

    def last_dot(self, first: bool) -> str:
        branch = Cycler(*["if"] * first, *["elif"] * 9)
        return str(self._find("last_dot")(branch))

    def _find(self, name: str) -> Any:
        return next((vars(x)[name] for x in self.modules if name in vars(x)), None)
